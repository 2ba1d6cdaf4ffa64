"""Quantile regression, and monotone and fair models, against ReHLine, to a gap of 1e-6.

Both solve one problem, with a penalised intercept, which is the only kind that ReHLine has. It gets
every advantage: its arrays are made off the clock, it has the better of two orders of sweeping, it
is stopped at about the first pass that is accurate enough, and its w may break a constraint a
little. svmopt runs at its defaults, from arrays in memory to a certified answer.
"""

import argparse
import importlib.util
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

import svmopt
from benchmarks import data
from benchmarks.cases import BUILT_IN, HELD_OUT, STANDARD, Case, Model, loaded
from benchmarks.race import certified, ours, repeated, told
from benchmarks.tables import figure, print_table, seconds, shape, versions
from svmopt.qp.programme import verdict_on
from svmopt.study.processes.payload import Payload
from svmopt.study.processes.timing import Timing

GAP = 1e-6
MOST = 30.0  # ReHLine is stopped at this many times svmopt's time
_FAIR_SHARE = 0.1  # of the covariance that the model has without constraints
_SWEEPS = ({"shrink": 1}, {"shrink": 0, "coordinate_order": "random"})
_BISECTIONS = 3  # of the number of passes, which is then within an eighth of the least
_NO_TOL = 1e-13  # so that the count of passes stops it
_MOST_PASSES = 2**30
_FEW_FEATURES = 100  # up to here both solvers are quicker with a dense A


def positive(X: Any, y: Any) -> tuple[Any, Any]:
    """w ≥ 0."""
    return -sp.eye_array(X.shape[1], format="csr"), np.zeros(X.shape[1])


def signs(X: Any, y: Any) -> tuple[Any, Any]:
    """Monotone in each feature, in the direction in which that alone goes with y."""
    directions = np.where(X.T @ (y - y.mean()) > 0, 1.0, -1.0)
    return sp.diags_array(-directions, format="csr"), np.zeros(X.shape[1])


def ordered(X: Any, y: Any) -> tuple[Any, Any]:
    """w_1 ≤ w_2 ≤ …, which is what ReHLine calls monotonic."""
    d = X.shape[1]
    return sp.eye_array(d - 1, d, format="csr") - sp.eye_array(d - 1, d, k=1), np.zeros(d - 1)


def fair(X: Any, y: Any) -> tuple[Any, Any]:
    """A band on the score's covariance with the feature that follows y the most closely."""
    means = np.ravel(X.mean(axis=0))
    squares = np.ravel((X.multiply(X) if sp.issparse(X) else X * X).mean(axis=0))
    spreads = np.sqrt(np.maximum(squares - means**2, 0.0))
    column = int(np.argmax(np.abs(X.T @ (y - y.mean())) / np.where(spreads, spreads, np.inf)))
    z = np.ravel(data.densified(X[:, [column]])) - means[column]
    row = X.T @ z / len(y)
    free = svmopt.solve(svmopt.classification(X, y), tol=1e-3, warn=False)
    return np.array([row, -row]), np.full(2, _FAIR_SHARE * abs(row @ free.w))


@dataclass(frozen=True)
class Variant(Model):
    """A model, with the rule that gives it constraints once the rows are known."""

    rule: Callable[[Any, Any], tuple[Any, Any]] | None = None

    def on(self, X: Any, y: Any) -> Model:
        """The model with its constraints written out."""
        if self.rule is None:
            return Model(self.task, self.keywords)
        A, h = self.rule(X, y)
        A = data.densified(A) if X.shape[1] <= _FEW_FEATURES else A
        return Model(self.task, self.keywords | {"constraints": (A, h)})

    def __str__(self) -> str:
        what = self.rule.__name__ if self.rule else f"τ={self.keywords['quantile']}"
        return f"{what} C={self.keywords['C']}"


def quantile(tau: float, C: float = 1) -> Variant:
    """Quantile regression."""
    return Variant("regression", {"C": C, "epsilon": 0.0, "quantile": tau})


def under(rule: Any, C: float = 1) -> Variant:
    """Classification under constraints."""
    return Variant("classification", {"C": C}, rule)


def _scored_documents(n: int, d: int) -> data.Data:
    X, _ = data.documents(n, d)
    rng = np.random.default_rng(1)
    return X, X @ rng.standard_normal(d) + 0.3 * rng.standard_normal(n)


_MADE = {
    "diabetes progression": partial(data.bundled, "diabetes"),
    "surface": partial(data.surface, 50_000, 20),
    "broad surface": partial(data.surface, 3_000, 200),
    "scored documents": partial(_scored_documents, 10_000, 50_000),
    "breast_cancer": partial(data.bundled, "breast_cancer"),
    "digits": partial(data.bundled, "digits"),
    "tall gaussians": partial(data.gaussians, 50_000, 20),
    "wide gaussians": partial(data.gaussians, 100, 5_000),
    "documents": partial(data.documents, 10_000, 50_000),
}
# A set's name, whether to standardise it, and its models. ReHLine needs dense rows standardised.
_TUNED = [
    ("diabetes progression", True, [quantile(0.9), quantile(0.25, 100)]),
    ("surface", False, [quantile(0.9), quantile(0.1, 0.01)]),
    ("broad surface", False, [quantile(0.75, 0.1)]),
    ("scored documents", False, [quantile(0.9)]),
    ("housing_scale", False, [quantile(0.1), quantile(0.9, 10)]),
    ("cadata", True, [quantile(0.95), quantile(0.25, 0.01)]),
    ("breast_cancer", False, [under(signs), under(ordered), under(fair)]),
    ("digits", False, [under(signs, 0.1), under(fair)]),
    ("tall gaussians", False, [under(ordered), under(fair, 0.01)]),
    ("wide gaussians", False, [under(positive), under(ordered), under(fair)]),
    ("documents", False, [under(positive), under(signs), under(fair)]),
    ("heart_scale", False, [under(positive), under(fair, 10)]),
    ("german.numer", True, [under(signs), under(fair)]),
    ("a9a", False, [under(positive), under(signs), under(ordered, 0.1), under(fair)]),
    ("ijcnn1", False, [under(signs), under(fair)]),
]
# No solver is tuned on these. If one ever is, they must be replaced.
_HELD_OUT = [
    ("abalone", True, [quantile(0.1), quantile(0.75, 10)]),
    ("cpusmall", True, [quantile(0.9), quantile(0.05, 0.1)]),
    ("australian", True, [under(signs), under(fair)]),
    ("splice", True, [under(ordered), under(fair, 0.1)]),
    ("phishing", False, [under(signs), under(fair)]),
    ("w8a", False, [under(signs), under(fair, 0.1)]),
    ("leu", False, [under(positive), under(fair)]),
    ("news20", False, [under(signs), under(fair)]),
]


def cases(args: argparse.Namespace) -> Iterator[Case]:
    """The cases, as far as their sets are at hand."""
    files = {name: partial(data.read, path) for name, path in data.files(args.data).items()}
    for table, group in ((_TUNED, STANDARD), (_HELD_OUT, HELD_OUT)):
        for name, scale, models in table:
            if read := _MADE.get(name) or files.get(name):
                own = BUILT_IN if name in _MADE else group
                yield from (Case(name, read, each, own, scale=scale) for each in models)


def rehline_arrays(X: Any, y: Any, model: Model) -> dict[str, Any]:
    """Its loss is Σ max(0, U·f + V), and its constraints are A·w + b ≥ 0."""
    C, ones = model.keywords["C"], np.ones(len(y))
    rows = sp.hstack([X, ones[:, None]], format="csr") if sp.issparse(X) else np.c_[X, ones]
    if model.task == "regression":
        tau = model.keywords["quantile"]
        slopes = 2 * C * np.array([[-tau], [1 - tau]])
        return {"X": rows, "U": slopes * ones, "V": -slopes * y}
    A, h = model.keywords["constraints"]
    zeros = np.zeros((len(h), 1))
    A = sp.hstack([-A, zeros], format="csr") if sp.issparse(A) else np.c_[-A, zeros]
    return {"X": rows, "U": -C * y[None], "V": C * ones[None], "A": A, "b": h}


def rehline(arrays: dict[str, Any], passes: int, sweeps: dict[str, Any]) -> Any:
    """w and then b, after so many passes."""
    from rehline import ReHLine_solver

    result = ReHLine_solver(**arrays, **sweeps, max_iter=passes, tol=_NO_TOL, verbose=0)
    return np.array(result.beta)


def judge_of(X: Any, y: Any, model: Model) -> Callable[[Timing], bool]:
    """Whether a w is accurate: as it is and nearly feasible, or once svmopt has made it so."""
    problem = model.problem(X, y)
    best = svmopt.solve(problem, tol=1e-9, warn=False)
    if best.certificate.gap > GAP / 20:  # a loose bound would fail ReHLine, and flatter svmopt
        raise RuntimeError(f"no optimum to judge ReHLine by: {best}")
    beta = problem.variables(best.dual_coef, best.constraint_coef)[0]
    free = Model(model.task, model.keywords | {"constraints": None}).problem(X, y)

    def accurate(run: Timing) -> bool:
        if not run.ok:
            raise RuntimeError(f"ReHLine did not finish: {run.status}, {run.message}")
        w, b = run.value[:-1], run.value[-1]
        moved = verdict_on(problem.qp, problem.primal_point(beta, w, b)).certificate
        own = svmopt.certify(free, dual_coef=best.dual_coef, w=w, b=b).primal
        as_it_is = moved.primal_feasibility <= GAP and own <= best.objective * (1 + GAP)
        return bool(as_it_is or moved.gap <= GAP)

    return accurate


def rehline_seconds(args: argparse.Namespace, X: Any, y: Any, model: Model, cap: float) -> float:
    """Its best time to an accurate answer; infinite if that is beyond the cap."""
    accurate = judge_of(X, y, model)
    arrays = Payload.of(rehline_arrays(X, y, model))
    best = math.inf
    for sweeps in _SWEEPS:
        timed = partial(repeated, args, "peers", rehline, arrays, warmup=False)
        timed(1, sweeps, repeats=1)  # which imports it
        passes = 1
        while not accurate(run := timed(passes, sweeps, repeats=1)):
            passes *= 2
            if run.best > min(cap, best) or passes > _MOST_PASSES:
                break
        else:
            low = passes // 2
            for _ in range(_BISECTIONS):
                middle = (low + passes + 1) // 2
                enough = accurate(timed(middle, sweeps, repeats=1))
                low, passes = (low, middle) if enough else (middle, passes)
            best = min(best, timed(passes, sweeps, budget=0.3).best)
    return best


def race(args: argparse.Namespace, case: Case, X: Any, y: Any) -> tuple[dict[str, Any], float]:
    """A line of the table, and ReHLine's time over svmopt's: 0 if svmopt fell short."""
    default = case.model.on(X, y)
    model = Model(default.task, default.keywords | {"intercept": "penalized"})
    timing = ours(args, X, y, model)
    row = {"case": case.name, "shape": shape(X), "svmopt": told(timing)}
    row["with a free intercept"] = told(ours(args, X, y, default))
    if not certified(timing):
        return row, 0.0
    cap = min(args.cap, MOST * timing.best)
    theirs = rehline_seconds(args, X, y, model, cap)
    ratio = (theirs if theirs < math.inf else cap) / timing.best
    over = "over " * (theirs == math.inf)
    row["ReHLine"] = over + seconds(ratio * timing.best)
    return row | {"faster by": over + figure(ratio)}, min(ratio, MOST)


def run(args: argparse.Namespace) -> None:
    """Race both variants, on the sets that the solvers were tuned on and on the others."""
    print(f"Peer: {versions('rehline')}.\n")
    if importlib.util.find_spec("rehline") is None:
        return
    tables: dict[str, list[tuple[dict[str, Any], float]]] = {}
    for case, X, y in loaded(args, cases(args)):
        title = "Constraints" if case.model.rule else "Quantiles"
        title += ", held out" * (case.group == HELD_OUT)
        tables.setdefault(title, []).append(race(args, case, X, y))
    for title, results in sorted(tables.items()):
        rows, ratios = zip(*results, strict=True)
        mean = math.prod(ratios) ** (1 / len(ratios))
        note = f"Geometric mean, counting none above {MOST:g}: {figure(mean)}."
        print_table(title, rows, f"{note} Worst: {figure(min(ratios))}.")
