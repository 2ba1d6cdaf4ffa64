"""Many small problems on shared rows, stated at once, and a backend's answers to them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, Index
from svmopt.kernels.gram import Gram
from svmopt.qp.terms import MarginSums, Residuals, Terms

_SUM_ROUNDING = 1e-13  # of Σ|β|; what some thousands of moves in pairs leave of its sums


@dataclass(frozen=True, eq=False)
class Pairwise:
    """The hinge classifier with a free intercept, for each pair of classes at each C.

    `order` lists the rows of `gram` by class, and class c is order[starts[c] : starts[c + 1]].
    With a `nu` it is the ν classifier, whose one C is 1.
    """

    gram: Gram
    order: Index
    starts: Index
    weights: Array  # of the rows in `order`
    pairs: Index  # (pairs, 2); the first class is the positive one
    Cs: Array  # (Cs, pairs), falling
    nu: float | None = None


class Measured(NamedTuple):
    """What `measure` would find of a problem's point, as a compiled loop can write it.

    Each field is a number, or an array with one for each of many problems.
    """

    loss: Any  # this and the next four are `MarginSums`
    complementarity: Any
    loss_error: Any
    product_error: Any
    complementarity_error: Any
    variables: Any  # their number; 0 for a problem that was not finished
    square: Any  # ‖f‖²
    mass: Any  # Σ |β|·‖φ(x)‖
    infeasibility: Any  # what β lacks of its sums, over Σ |β|
    constant: Any  # the objective of the best model with f = 0
    # These are 0 but for a ν classifier:
    sums: Any  # s·b
    sums_size: Any  # Σ |s_g·b_g|
    violation: Any  # 1 if ρ ≤ 0

    @property
    def feasible(self) -> Any:
        """Whether there is a point, and it needs no repair. Only then has it `terms`."""
        return (self.variables > 0) & (self.infeasibility < _SUM_ROUNDING)

    def terms(self, definite: bool = True) -> Terms:
        """Those of the certificate."""
        return Terms(
            MarginSums._make(self[:5]),
            self.variables,
            self.square / 2,
            self.square,
            self.mass,
            Residuals(0.0, self.violation, self.infeasibility, self.complementarity),
            sums=self.sums,
            sums_size=self.sums_size,
            definite=definite,
        )


class Answers(NamedTuple):
    """A point of each problem of a `Pairwise`, and what was measured of it."""

    solver: str  # who did the work
    coef: Array  # (Cs, classes − 1, rows of `order`), in LIBSVM's layout
    b: Array  # (Cs, pairs)
    iterations: Array  # (Cs, pairs)
    measured: Array  # (Cs, pairs, the fields of `Measured`)
    definite: NDArray[np.bool_]  # (pairs,), whether its own K is positive semidefinite
