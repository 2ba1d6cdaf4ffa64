"""Strategies that draw awkward SVM problems."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from hypothesis import strategies as st

from svmopt.arrays.checks import Array
from svmopt.errors import InputError
from svmopt.problems import tasks as table
from svmopt.problems.losses import LOSSES
from svmopt.problems.tasks import Target
from svmopt.testing.case import Case
from svmopt.testing.troubles import TROUBLES

TASKS = tuple(name for name, task in table.TASKS.items() if not (task.joint or task.stated))
WITH_C = tuple(name for name in TASKS if "nu" not in table.TASKS[name].parameters)
SQUARED = tuple(name for losses in LOSSES.values() for name in losses if losses[name].curvature)
L1_RATIOS = (1.0, 0.5, 1.0, 0.1, 0.95)
KERNELS = ("linear", "rbf", "poly")
INTERCEPTS = ("free", "penalized", "none")
_FEW = st.integers(2, 40)  # rows
_TROUBLE_RATE = 0.35  # of each kind, so that most cases have one or two
_RIDGES = (0.1, 1.0, 0.01)  # of K's mean diagonal, in the fit that a hard tube is built around
_ROOM = (1.1, 1.01, 1.5)  # that tube's half-width, over the fit's largest residual

Losses: TypeAlias = str | Sequence[str]  # one, or some to draw from
Ratios: TypeAlias = float | Sequence[float]


class _Models(NamedTuple):
    """What may be drawn. The loss "hinge" stands for each task's own plain loss."""

    tasks: Sequence[str]
    kernels: Sequence[str]
    intercepts: Sequence[str]
    loss: Losses
    l1_ratio: Ratios

    def draw_task(self, draw: st.DrawFn) -> tuple[str, dict[str, Any]]:
        """A task, with the options that state its loss and its penalty."""
        loss = self.loss if isinstance(self.loss, str) else draw(st.sampled_from(self.loss))
        ratio = self.l1_ratio
        ratio = draw(st.sampled_from(ratio)) if isinstance(ratio, Sequence) else ratio
        options: dict[str, Any] = {} if loss == "hinge" else {"loss": loss}
        if ratio:
            options["l1_ratio"] = ratio
        able = tasks_with(loss, self.tasks, l1=bool(ratio))
        if not able:
            stated = ", ".join(f"{name}={value!r}" for name, value in options.items())
            raise InputError(f"none of the tasks {list(self.tasks)} takes {stated}")
        return draw(st.sampled_from(able)), options

    def draw_kernel(self, draw: st.DrawFn, options: dict[str, Any]) -> str:
        """A kernel that goes with these options."""
        if "l1_ratio" not in options:
            return draw(st.sampled_from(self.kernels))
        if "linear" not in self.kernels:
            raise InputError(f"none of the kernels {list(self.kernels)} takes an L1 penalty")
        return "linear"


def tasks_with(loss: str, tasks: Sequence[str], l1: bool = False) -> list[str]:
    """Those of the tasks that take this loss, and if asked, an L1 penalty."""
    if loss == "hinge" and not l1:
        return list(tasks)
    return [task for task in tasks if task in LOSSES and loss in ("hinge", *LOSSES[task])]


def _at_stiffness(draw: st.DrawFn, case: Case, stiffness: float) -> Case:
    """The case with the C that gives this stiffness. A squared hinge may state it as lam."""
    C = stiffness / case.problem().qp.stiffness
    if "loss" in case.options and case.target is Target.LABELS and draw(st.booleans()):
        return case.but(lam=1 / (2 * C * case.weights.sum()))
    return case.but(C=C)


def _decades(low: float, high: float) -> st.SearchStrategy[float]:
    halves = st.integers(math.ceil(2 * math.log10(low)), math.floor(2 * math.log10(high)))
    return halves.map(lambda half: 10 ** (half / 2))


@st.composite
def _rows(
    draw: st.DrawFn, classes: bool, counts: st.SearchStrategy[int]
) -> tuple[Array, Array, np.random.Generator]:
    """Rows of about unit size, and their labels or targets. Rows 0 and 1 differ in class."""
    n = draw(counts)
    d = draw(st.integers(1, 6) | st.integers(1, 50))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    rank = draw(st.just(d) | st.integers(1, d))
    X = random.standard_normal((n, rank))
    y = np.where(random.random(n) < draw(st.sampled_from([0.5, 0.2, 0.0])), 1.0, -1.0)
    y[:2] = 1, -1
    X[:, 0] += y * draw(st.sampled_from([0.5, 0.0, 2.0, 6.0]))  # from overlapping to separable
    y = y if classes else X[:, 0] + draw(st.sampled_from([0.5, 0.0])) * random.standard_normal(n)
    X = X if rank == d else X @ random.standard_normal((rank, d)) / math.sqrt(rank)
    if draw(st.booleans()):  # a lattice has ties and zeros
        X = np.round(X)
    copies = random.integers(0, n, (2, draw(st.sampled_from([0, 1, n // 2]))))
    copies = copies[:, copies[0] > 1]
    X[copies[0]] = X[copies[1]]
    if draw(st.booleans()):  # otherwise the duplicates may contradict each other
        y[copies[0]] = y[copies[1]]
    return X, y, random


@st.composite
def _unit_cases(
    draw: st.DrawFn, models: _Models, counts: st.SearchStrategy[int] = _FEW
) -> tuple[Case, np.random.Generator]:
    task, options = models.draw_task(draw)
    X, y, random = draw(_rows(table.task_named(task).target is Target.LABELS, counts))
    options["kernel"] = models.draw_kernel(draw, options)
    if options["kernel"] == "poly":
        options |= {"degree": draw(st.integers(1, 3)), "coef0": draw(st.sampled_from([1.0, 0.0]))}
    if draw(st.booleans()):
        weights = random.integers(0, 4, len(y)).astype(float)
        weights[:2] += 1
        options["sample_weight"] = weights
    case = Case(task, X, y, options)
    if case.takes("nu"):
        options["nu"] = case.largest_nu * draw(st.sampled_from([0.5, 0.1, 0.9, 1.0]))
    else:
        options["intercept"] = draw(st.sampled_from(models.intercepts))
    if case.takes("epsilon"):
        options["epsilon"] = draw(st.sampled_from([0.1, 0.0, 1.0]))
    return case, random


@st.composite
def cases(
    draw: st.DrawFn,
    *,
    tasks: Sequence[str] = TASKS,
    kernels: Sequence[str] = KERNELS,
    intercepts: Sequence[str] = INTERCEPTS,
    loss: Losses = "hinge",
    l1_ratio: Ratios = 0.0,
    stiffness: tuple[float, float] = (1e-4, 1e4),
) -> Case:
    """Problems with X at any scale from 1e-6 to 1e6, and C·mean(K_ii) within `stiffness`.

    They have separable and overlapping classes, duplicates, rank deficiency, more features than
    rows, a single row in a class, and weights with zeros.
    """
    case, _ = draw(_unit_cases(_Models(tasks, kernels, intercepts, loss, l1_ratio)))
    # A constant in the kernel has a unit of its own, so beside it a scale would be mixed units.
    if case.options.get("intercept") != "penalized" or case.options["kernel"] != "linear":
        case = case.but(X=case.X * draw(st.just(1.0) | _decades(1e-6, 1e6)))
    if not case.takes("C"):
        return case
    return _at_stiffness(draw, case, draw(_decades(*stiffness)))


@st.composite
def overlapping_cases(
    draw: st.DrawFn,
    *,
    tasks: Sequence[str] = WITH_C,
    kernels: Sequence[str] = KERNELS,
    intercepts: Sequence[str] = INTERCEPTS,
    loss: Losses = "hinge",
    l1_ratio: Ratios = 0.0,
    stiffness: tuple[float, float] = (1, 100),
) -> Case:
    """Problems like people's own: 20 to 300 rows, a few correlated features, and noisy labels."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = int(20 * 15 ** random.random())
    d = int(random.integers(1, 9))
    X = random.standard_normal((n, d)) @ (np.eye(d) + 0.3 * random.standard_normal((d, d)))
    y = X @ random.standard_normal(d) + draw(st.sampled_from([0, 1])) * X[:, 0] ** 2
    y = y / y.std() + random.uniform(0.5, 1) * random.standard_normal(n)
    models = _Models(tasks, kernels, intercepts, loss, l1_ratio)
    task, options = models.draw_task(draw)
    if table.task_named(task).target is Target.LABELS:
        y = np.where(y > np.quantile(y, draw(st.sampled_from([0.5, 0.7]))), 1.0, -1.0)
    options["kernel"] = models.draw_kernel(draw, options)
    options["intercept"] = draw(st.sampled_from(intercepts))
    if options["kernel"] == "poly":
        options |= {"degree": draw(st.integers(2, 3)), "coef0": 1.0}
    if draw(st.booleans()):
        options["sample_weight"] = random.integers(1, 4, n).astype(float)
    case = Case(task, X + draw(st.sampled_from([0, 1])) * random.standard_normal(d), y, options)
    wanted = stiffness[0] * (stiffness[1] / stiffness[0]) ** random.random()
    return _at_stiffness(draw, case, wanted)


@st.composite
def troubled_cases(
    draw: st.DrawFn,
    *,
    rows: tuple[int, int] = (10, 300),
    tasks: Sequence[str] = TASKS,
    kernels: Sequence[str] = KERNELS,
    intercepts: Sequence[str] = INTERCEPTS,
    loss: Losses = "hinge",
    l1_ratio: Ratios = 0.0,
) -> Case:
    """Problems with what real tables have, on which float64 loses digits, and C up to 1e6.

    They have fill values, Unix times, targets far from 0, and repeated rows with wide weights.
    Each doubling of the number of `rows` is equally likely. From 1,000 rows up, the solvers
    sample, screen, shrink, and use float32 and threads.
    """
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    count = round(rows[0] * (rows[1] / rows[0]) ** random.random())
    case, _ = draw(_unit_cases(_Models(tasks, kernels, intercepts, loss, l1_ratio), st.just(count)))
    for trouble in TROUBLES:
        case = trouble(case, random) if random.random() < _TROUBLE_RATE else case
    return case.but(C=draw(_decades(1e-4, 1e6))) if case.takes("C") else case


@st.composite
def wild_cases(
    draw: st.DrawFn,
    *,
    tasks: Sequence[str] = TASKS,
    kernels: Sequence[str] = KERNELS,
    intercepts: Sequence[str] = INTERCEPTS,
    loss: Losses = "hinge",
    l1_ratio: Ratios = 0.0,
) -> Case:
    """Problems that float64 may not be able to solve, but that must get a truthful status.

    Beyond `cases`: features from 1e-8 to 1e8, in mixed units, with large offsets and constant
    columns; a huge target; C from 1e-10 to 1e12, and the hard margin.
    """
    case, random = draw(_unit_cases(_Models(tasks, kernels, intercepts, loss, l1_ratio)))
    X = case.X.copy()
    y = case.y.copy()
    d = X.shape[1]
    if draw(st.booleans()):
        X[:, random.integers(d)] = draw(st.sampled_from([0.0, 1.0]))
    X += draw(st.sampled_from([0.0, 0.0, 1e3, 1e8])) * (random.random(d) < 0.7)
    X *= 10.0 ** random.integers(-8, 9, d) if draw(st.booleans()) else draw(_decades(1e-8, 1e8))
    if case.target is Target.NUMBERS:
        y = y * draw(st.just(1.0) | _decades(1e-6, 1e6)) + draw(st.sampled_from([0.0, 1e6]))
        y[0] += draw(st.sampled_from([0.0, 0.0, 1e9]))
    case = case.but(X=X, y=y)
    if case.options["kernel"] == "rbf":
        case = case.but(gamma=draw(st.sampled_from(["scale", 1.0])))
    if not case.takes("C"):
        return case
    hard = st.just(math.inf) if case.target is Target.LABELS else st.nothing()
    return case.but(C=draw(_decades(1e-10, 1e12) | hard))


@st.composite
def hard_tubes(draw: st.DrawFn, regressions: st.SearchStrategy[Case]) -> Case:
    """Those regressions at an infinite C, in a tube that some model is known to fit in.

    That model is a ridge regression, and the tube is a little wider than its largest residual.
    """
    case = draw(regressions)
    K = case.problem().qp.gram.full()
    y = case.y[case.weights > 0]
    y = y - np.median(y) if case.options.get("intercept", "free") == "free" else y
    ridge = draw(st.sampled_from(_RIDGES)) * (K.diagonal().mean() or 1.0)
    residuals = np.linalg.solve(K / ridge + np.eye(len(K)), y)
    epsilon = draw(st.sampled_from(_ROOM)) * float(np.abs(residuals).max())
    return case.but(C=math.inf, epsilon=epsilon)
