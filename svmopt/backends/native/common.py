"""What the native solvers share."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.layout import mean_centre
from svmopt.arrays.rows import Rows, frozen
from svmopt.backends.base import Backend, Request, Step
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.certificate import ROUNDING_GAP
from svmopt.qp.constrained import centred
from svmopt.qp.intercept import intercepts
from svmopt.qp.loss import Curvature, Groups
from svmopt.qp.programme import Programme

Positions: TypeAlias = NDArray[np.uint32]  # unsigned, which spares numba a test for negative ones

# `tuple(record)`, of a named tuple. numba takes a microsecond to check the names of each one that
# Python hands it, so a loop that is called often takes this, and first puts the names back.
Fields: TypeAlias = tuple[Any, ...]

_FACTOR_COPIES = 6  # of an n×n matrix: K, its factor, and a solver's own of that size
_WORTH_CENTRING = 0.1  # of a mean squared row; a smaller squared centre slows nothing
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples fill [0, 1) more evenly than any other number's

_FIRST_AIM = 0.9  # of the tolerance, which leaves room for the certificate's rounding allowance
_NEAR_MISS = 2  # what the aim is divided by after a refusal that a little more work may cure
_WIDE_MISS = 100  # and after any other
_LOWEST_AIM = ROUNDING_GAP / 8  # an estimate below this is only rounding
_MOST_FAILURES = 4  # refusals in a row that do not halve the error
# Where the optimum may be 0, a ‖f‖² of this share of its scale is worth a certificate:
_VANISHED = 1e-15  # at once
_VANISHED_PER_GAP = 1e-9  # but at most this, for each unit of the aim


@dataclass(frozen=True)
class Native(Backend):
    """A compiled solver."""

    native = True
    exact_bounds = True
    accepts: ClassVar[tuple[str, ...]] = ("curvature", "groups", "margins", "quantile")


@dataclass(frozen=True)
class OnFeatures(Native):
    """A solver for linear models. It takes a kernel through a factor K = FFᵀ, which is dense.

    It keeps an intercept for each group, and a last one, always 0, for the variables in none.
    """

    limits = "stops within one iteration, but not while it factors a kernel matrix"

    def check(self, qp: Canonical) -> None:
        if not qp.gram.linear:
            self.require_matrices(qp, qp.gram.n, _FACTOR_COPIES)


def centred_features(qp: Canonical) -> Rows:
    """The features less their mean, where that is free: a first-order method needs it."""
    X = qp.gram.features()
    if not qp.centrable:
        return X
    centre = mean_centre(
        qp.stacked.top if qp.constraints else X, worth=_WORTH_CENTRING * float(X.norms.mean())
    )
    return centred(qp, X, centre)


def best_intercepts(qp: Canonical, X: Rows, beta: Array, w: Array) -> Array:
    """The intercepts that suit w on these features. β is feasible."""
    return intercepts(qp, beta, qp.by_variable(X.times(w)) + qp.p)


def separable_part(qp: Canonical, beta: Array) -> float:
    """pᵀβ + ½ Σ c·β²: the canonical objective, but for its term in Xᵀβ."""
    return float(beta.dot(qp.p if qp.curvature is None else qp.p + qp.curvature * beta / 2))


def scattered(count: int) -> Array:
    """`count` numbers spread evenly over [0, 1), in an order that no periodic data follows."""
    return np.asarray(np.modf(np.arange(count) * _GOLDEN)[0])


class Goal:
    """The estimated gap at which a solver next asks for a certificate, and when it gives up."""

    def __init__(self, qp: Programme, request: Request) -> None:
        self.request = request
        self.gap = _FIRST_AIM * request.tol
        self.best = math.inf  # the least error that a certificate has shown
        self.failures = 0
        self.zero = -math.inf
        if qp.homogeneous:
            self.zero = min(_VANISHED / request.tol, _VANISHED_PER_GAP) * qp.norm_scale**2

    def near(self, difference: float, objective: float, square: float) -> bool:
        """Whether an estimate of P − D is worth a certificate. `square` is ‖f‖².

        An optimum of 0 shows no relative gap, so there ‖f‖ must have all but vanished.
        """
        return difference <= self.gap * abs(objective) or abs(square) <= self.gap * self.zero

    @staticmethod
    def step(point: Point, iterations: int, over: bool, at_limit: bool) -> Step:
        """A copy of the solver's point, offered because it is near or because the run is `over`."""
        point = Point(point.beta.copy(), None if point.w is None else point.w.copy())
        return Step(point, iterations, "stopped" if over else "converged", not over, at_limit)

    def missed(self) -> bool:
        """Aim lower after a refusal. False once refusals have stopped bringing progress."""
        verdict = self.request.verdict
        error = math.inf if verdict is None else verdict.error
        self.failures = 0 if error < self.best / 2 else self.failures + 1
        self.best = min(self.best, error)
        # A near miss needs a small step. A gap that was met but says too little needs a long one.
        near_miss = error > self.request.tol and not self.failures
        lower = self.gap / _NEAR_MISS if near_miss else min(self.gap, error) / _WIDE_MISS
        self.gap = max(lower, _LOWEST_AIM)
        return self.failures < _MOST_FAILURES


class Intercept(NamedTuple):
    """How a model with at most one intercept has it."""

    constant: float  # one more feature of every row, if it is penalised; or else 0
    free: bool  # whether it holds Σβ at 0


class Variables(NamedTuple):
    """The canonical QP's vectors, or a weighted sample of them, as compiled loops take them."""

    rows: Positions
    group: Groups
    p: Array
    lo: Array
    hi: Array
    curvature: Curvature

    @classmethod
    def of(cls, qp: Canonical) -> "Variables":
        """All of a problem's variables."""
        rows: Any = np.arange(qp.gram.n, dtype=np.uint32)
        return cls(frozen(qp.by_variable(rows)), qp.group, qp.p, qp.lo, qp.hi, qp.curvature)

    def every(self, stride: int) -> "Variables":
        """One in so many."""
        return Variables._make(
            None if vector is None else frozen(vector[::stride].copy()) for vector in self
        )

    def costs(self, unit: float) -> Array:
        """About the loss of each variable, per unit of margin, when its margin is a `unit` short.

        For the hinge and its square, with a unit of 1, that is C·u.
        """
        width = self.hi - self.lo
        if self.curvature is None:
            return width
        with np.errstate(divide="ignore"):
            return np.minimum(width, unit / 2 / self.curvature)

    def sample(
        self, size: int, unit: float, groups: int, constraints: slice = slice(0, 0)
    ) -> "Variables":
        """Up to `size` variables, drawn by their `costs` and scaled up to stand for all.

        Each sign is drawn apart and keeps its total cost, and so is each of the first `groups`
        groups, so that the sums can still be met. The `constraints` follow, all of them.
        """
        sides = self.hi, self.lo
        if self.curvature is not None:
            costs = self.costs(unit)
            sides = np.minimum(self.hi, costs), np.maximum(self.lo, -costs)
        always = np.arange(constraints.start, constraints.stop)
        if len(always):
            sides = sides[0].copy(), sides[1]
            sides[0][constraints] = 0.0
        count = max(size // (2 * groups + 2), 1)
        marks = (np.arange(count) + scattered(count)) / count
        draws = [
            _draw(side * (self.group == g) if groups else side, marks)
            for g in range(groups + 1)
            for side in sides
        ]
        draws.append((always, np.ones(len(always))))
        picked, factors = map(np.concatenate, zip(*draws, strict=True))
        return Variables(
            rows=frozen(self.rows[picked]),
            group=frozen(self.group[picked]),
            p=frozen(self.p[picked]),
            lo=frozen(self.lo[picked] * factors),
            hi=frozen(self.hi[picked] * factors),
            curvature=None if self.curvature is None else frozen(self.curvature[picked] / factors),
        )


def _draw(costs: Array, marks: Array) -> tuple[Index, Array]:
    """Those at these shares of the running total, and factors for them that restore the total.

    The costs all have one sign, which may be either.
    """
    running = costs.cumsum()
    np.abs(running, out=running)
    total = running[-1]
    if not total:
        return np.empty(0, np.intp), np.empty(0)
    hits = running.searchsorted(marks * total, "right")
    picked = hits[np.diff(hits, prepend=-1) > 0]
    own = np.abs(costs[picked])
    raised = np.maximum(own, total / len(marks))
    return picked, raised * (total / raised.sum()) / own
