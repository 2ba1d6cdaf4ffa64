"""What the native solvers share."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from svmopt.backends.base import Backend, Request
from svmopt.certificate import ROUNDING_GAP
from svmopt.core.arrays import Array
from svmopt.core.canonical import Canonical, Point
from svmopt.core.layout import mean_centre, shifted
from svmopt.core.rows import Rows


@dataclass(frozen=True)
class Native(Backend):
    """A compiled solver."""

    native = True
    exact_bounds = True
    limits = "stops within one iteration"


@dataclass(frozen=True)
class OnFeatures(Native):
    """A solver for linear models. It takes a kernel through a factor K = FFᵀ, which is dense."""

    def check(self, qp: Canonical) -> None:
        if not qp.gram.linear:
            self.require_matrices(qp, qp.gram.n, 5)


def centred_features(qp: Canonical) -> Rows:
    """The features less their mean, where that is free: a first-order method needs it."""
    X = qp.gram.features()
    centre = mean_centre(X) if qp.shiftable else None
    return X if centre is None or not centre.any() else Rows(shifted(X.matrix, centre))


def offered(qp: Canonical, X: Rows, beta: Array, w: Array) -> Point:
    """A point to certify. Its w means something only if X is the problem's own rows."""
    return Point(beta.copy(), w.copy() if X is qp.gram.X else None)


class Goal:
    """The estimated gap at which a solver next asks for a certificate, and when it gives up."""

    def __init__(self, qp: Canonical, request: Request) -> None:
        self.zero = -math.inf
        if qp.homogeneous:
            self.zero = min(1e-15 / request.tol, 1e-9) * qp.margin_scale**2 / qp.gram.scale
        self.request, self.gap = request, 0.9 * request.tol
        self.best, self.failures = math.inf, 0

    def near(self, difference: float, objective: float, square: float) -> bool:
        """Whether an estimate of P − D is worth a certificate. `square` is ‖f‖².

        An optimum of 0 shows no relative gap, so there ‖f‖ must have all but vanished.
        """
        return difference <= self.gap * abs(objective) or square <= self.gap * self.zero

    def missed(self) -> bool:
        """Aim lower after a refusal. False once refusals have stopped bringing progress."""
        verdict = self.request.verdict
        error = math.inf if verdict is None else verdict.error
        self.failures = 0 if error < self.best / 2 else self.failures + 1
        self.best = min(self.best, error)
        # A gap that was met but says too little needs a real step; a near miss, a small one.
        factor = 0.01 if error <= self.request.tol or self.failures else 0.5
        self.gap = max(
            min(self.gap, error if factor < 0.5 else math.inf) * factor, ROUNDING_GAP / 8
        )
        return self.failures < 4


class Variables(NamedTuple):
    """The canonical QP's vectors, or a weighted sample of them, as compiled loops take them."""

    rows: Any  # unsigned, which spares numba a test for negative indices
    group: Any
    p: Array
    lo: Array
    hi: Array

    @classmethod
    def of(cls, qp: Canonical) -> "Variables":
        """All of a problem's variables."""
        rows: Any = np.arange(qp.gram.n, dtype=np.uint32)
        return cls(qp.by_variable(rows), qp.group, qp.p, qp.lo, qp.hi)
