"""The Newton system of `newton`: its generalised Hessian, kept up by rows, and its solution.

With a_j = (x_j, e_g) for a variable of group g, the Hessian in θ = (w, b) is
diag(I, 0) + Σ σ_j·a_j·a_jᵀ over the variables that are inside their boxes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array
from svmopt.arrays.intrinsics import add_gram, cholesky, cholesky_solve
from svmopt.arrays.jit import inner
from svmopt.arrays.rows import Raw, when_sparse
from svmopt.backends.native.common import Positions

_BATCH = 128  # rows in one BLAS update: enough for its full speed, and they stay in cache
# A ridge, relative to the diagonal, makes up for the rounding of the updates. The identity counts
# in that diagonal, since the updates may cancel to 0 there and not beside it.
_FIRST_RIDGE = 1e-15  # a few rounding errors
_RIDGE_GROWTH = 30.0  # after each factorisation that fails
_LAST_RIDGE = 1e15  # a matrix that fails even then is not finite


class Hessian(NamedTuple):
    """The system's arrays. All but the factor have a last place for the variables in no group."""

    matrix: Array  # Σ σ·a·aᵀ: the upper triangle for w, and then a row for each intercept
    free: NDArray[np.int64]  # the number of variables of each group that are in it
    factor: Array  # upper triangular
    batch: Array  # dense rows on their way to BLAS
    gradient: Array
    direction: Array

    @classmethod
    def empty(cls, d: int, order: int, sparse: bool, real: type = np.float64) -> "Hessian":
        """For d features and order − d intercepts. Its sums are of the type `real`."""
        return cls(
            np.empty((order + 1, order + 1), real),
            np.empty(order + 1 - d, np.int64),
            np.zeros((order, order)),
            np.empty((0 if sparse else _BATCH, d), real),
            np.zeros(order + 1),
            np.zeros(order + 1),
        )


@inner
def clear(H: Array, free: NDArray[np.int64]) -> None:
    """Take every variable out."""
    for r in range(len(H)):
        for c in range(len(H)):
            H[r, c] = 0.0
    for g in range(len(free)):
        free[g] = 0


def add_outer(X: Raw, rows: Positions, weights: Array, sign: float, H: Array, batch: Array) -> None:
    """H += sign · Σ weights·x·xᵀ, in the upper triangle."""
    for first in range(0, len(rows), _BATCH):
        size = min(_BATCH, len(rows) - first)
        for r in range(size):
            root = np.sqrt(weights[first + r])
            x = X[rows[first + r]]
            for k in range(len(x)):
                batch[r, k] = root * x[k]
        add_gram(batch, size, sign, H)


@when_sparse(add_outer)
def _add_sparse_outer(
    X: Raw, rows: Positions, weights: Array, sign: float, H: Array, batch: Array
) -> None:
    values, columns, starts = X
    for r in range(len(rows)):
        stop = starts[rows[r] + 1]
        for a in range(starts[rows[r]], stop):
            line = H[columns[a]]
            factor = sign * weights[r] * values[a]
            for b in range(a, stop):
                line[columns[b]] += factor * values[b]


@inner
def factor_with_least_ridge(fill: Callable[..., None], source: Any, U: Array) -> None:
    """Factor what fill(*source, ridge, U) puts in U, with the least ridge that rounding allows."""
    ridge = _FIRST_RIDGE
    while ridge < _LAST_RIDGE:
        fill(*source, ridge, U)
        if cholesky(U):
            return
        ridge *= _RIDGE_GROWTH


@inner
def _fill(H: Array, free: NDArray[np.int64], extra: Array, ridge: float, U: Array) -> None:
    d = len(H) - len(free)
    for r in range(d):
        source = H[r, r:d]
        target = U[r, r:d]
        for c in range(len(source)):
            target[c] = source[c]
        U[r, r] = (1.0 + abs(H[r, r])) * (1.0 + ridge) + extra[r]
    for r in range(d, len(U)):
        for c in range(r):
            U[c, r] = H[r, c] if free[r - d] else 0.0
        U[r, r] = abs(H[r, r]) * (1.0 + ridge) if free[r - d] else extra[r]


@inner
def factorise(H: Array, free: NDArray[np.int64], extra: Array, U: Array) -> None:
    """Put the Hessian's Cholesky factor in U.

    `extra` is added to the diagonal for w, and is the diagonal for a group with no free variable.
    """
    factor_with_least_ridge(_fill, (H, free, extra), U)


@inner
def newton_direction(U: Array, gradient: Array, direction: Array) -> float:
    """Solve for the direction with the factor U, and return the squared Newton decrement."""
    for c in range(len(U)):
        direction[c] = -gradient[c]
    cholesky_solve(U, direction)
    decrement = 0.0
    for c in range(len(U)):
        decrement -= gradient[c] * direction[c]
    return decrement
