"""Strategies that draw small, awkward SVM problems."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from svmopt.core.arrays import Array
from svmopt.problems import builders
from svmopt.problems.problem import Problem

TASKS = ("classification", "regression", "one_class", "nu_classification", "nu_regression")
KERNELS = ("linear", "rbf", "poly")
INTERCEPTS = ("free", "penalized", "none")


@dataclass(frozen=True, eq=False)
class Case:
    """The arguments of a builder."""

    task: str
    X: Any
    y: Array
    options: dict[str, Any]

    def __repr__(self) -> str:
        options = {name: np.asarray(value).tolist() for name, value in self.options.items()}
        X = self.X if isinstance(self.X, np.ndarray) else self.X.toarray()
        return (
            f"Case({self.task!r}, np.array({X.tolist()}), np.array({self.y.tolist()}), {options})"
        )

    @property
    def weights(self) -> Array:
        """Each row's weight."""
        return np.asarray(self.options.get("sample_weight", np.ones(len(self.y))), dtype=float)

    def problem(self) -> Problem:
        """Build it."""
        data = (self.X,) if self.task == "one_class" else (self.X, self.y)
        built: Problem = getattr(builders, self.task)(*data, **self.options)
        return built

    def but(self, X: Any = None, y: Any = None, **options: Any) -> "Case":
        """This case with other data or options."""
        X, y = self.X if X is None else X, self.y if y is None else y
        return replace(self, X=X, y=y, options=self.options | options)


def _decades(low: float, high: float) -> st.SearchStrategy[float]:
    halves = st.integers(math.ceil(2 * math.log10(low)), math.floor(2 * math.log10(high)))
    return halves.map(lambda half: 10 ** (half / 2))


@st.composite
def _rows(draw: st.DrawFn, classes: bool) -> tuple[Array, Array, np.random.Generator]:
    """Rows of about unit size, and their labels or targets. Rows 0 and 1 differ in class."""
    n, d = draw(st.integers(2, 40)), draw(st.integers(1, 6) | st.integers(1, 50))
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
    draw: st.DrawFn, tasks: Sequence[str], kernels: Sequence[str], intercepts: Sequence[str]
) -> tuple[Case, np.random.Generator]:
    task = draw(st.sampled_from(tasks))
    X, y, random = draw(_rows(classes=task.endswith("classification")))
    options: dict[str, Any] = {"kernel": draw(st.sampled_from(kernels))}
    if options["kernel"] == "poly":
        options |= {"degree": draw(st.integers(1, 3)), "coef0": draw(st.sampled_from([1.0, 0.0]))}
    if draw(st.booleans()):
        weights = random.integers(0, 4, len(y)).astype(float)
        weights[:2] += 1
        options["sample_weight"] = weights
    case = Case(task, X, y, options)
    if task in ("classification", "regression"):
        options["intercept"] = draw(st.sampled_from(intercepts))
    else:
        most = 1.0
        if task == "nu_classification":
            most = (
                2 * min(case.weights[y > 0].sum(), case.weights[y < 0].sum()) / case.weights.sum()
            )
        options["nu"] = most * draw(st.sampled_from([0.5, 0.1, 0.9, 1.0]))
    if task == "regression":
        options["epsilon"] = draw(st.sampled_from([0.1, 0.0, 1.0]))
    return case, random


def _has_C(case: Case) -> bool:
    return case.task not in ("one_class", "nu_classification")


@st.composite
def cases(
    draw: st.DrawFn,
    *,
    tasks: Sequence[str] = TASKS,
    kernels: Sequence[str] = KERNELS,
    intercepts: Sequence[str] = INTERCEPTS,
    stiffness: tuple[float, float] = (1e-4, 1e4),
) -> Case:
    """Problems with X at any scale from 1e-6 to 1e6, and C·mean(K_ii) within `stiffness`.

    They have separable and overlapping classes, duplicates, rank deficiency, more features than
    rows, a single row in a class, and weights with zeros.
    """
    case, _ = draw(_unit_cases(tasks, kernels, intercepts))
    # A constant in the kernel has a unit of its own, so beside it a scale would be mixed units.
    if case.options.get("intercept") != "penalized" or case.options["kernel"] != "linear":
        case = case.but(X=case.X * draw(st.just(1.0) | _decades(1e-6, 1e6)))
    if not _has_C(case):
        return case
    return case.but(C=draw(_decades(*stiffness)) / case.problem().qp.stiffness)


@st.composite
def wild_cases(
    draw: st.DrawFn,
    *,
    tasks: Sequence[str] = TASKS,
    kernels: Sequence[str] = KERNELS,
    intercepts: Sequence[str] = INTERCEPTS,
) -> Case:
    """Problems that float64 may not be able to solve, but that must get a truthful status.

    Beyond `cases`: features from 1e-8 to 1e8, in mixed units, with large offsets and constant
    columns; a huge target; C from 1e-10 to 1e12, and the hard margin.
    """
    case, random = draw(_unit_cases(tasks, kernels, intercepts))
    X, y, d = case.X.copy(), case.y.copy(), case.X.shape[1]
    if draw(st.booleans()):
        X[:, random.integers(d)] = draw(st.sampled_from([0.0, 1.0]))
    X += draw(st.sampled_from([0.0, 0.0, 1e3, 1e8])) * (random.random(d) < 0.7)
    X *= 10.0 ** random.integers(-8, 9, d) if draw(st.booleans()) else draw(_decades(1e-8, 1e8))
    if case.task.endswith("regression"):
        y = y * draw(st.just(1.0) | _decades(1e-6, 1e6)) + draw(st.sampled_from([0.0, 1e6]))
        y[0] += draw(st.sampled_from([0.0, 0.0, 1e9]))
    case = case.but(X=X, y=y)
    if case.options["kernel"] == "rbf":
        case = case.but(gamma=draw(st.sampled_from(["scale", 1.0])))
    if not _has_C(case):
        return case
    hard = st.just(math.inf) if case.task == "classification" else st.nothing()
    return case.but(C=draw(_decades(1e-10, 1e12) | hard))
