"""The direction of finite_newton.py by conjugate gradients, with no Hessian.

This is the truncated Newton step of Hsia, Chiang and Lin, "Preconditioned conjugate gradient
methods in truncated Newton frameworks for large-scale linear classification" (ACML, 2018).
A product reads only the rows that have a loss. Where those are few and sparse, some dozens of
products cost less than one Cholesky factor does.
"""

from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import inner
from svmopt.arrays.rows import Raw, add_row, dot, entry, span
from svmopt.backends.native.common import Positions
from svmopt.backends.native.finite_newton_rows import MEMBERS, State, has_loss, inner_product
from svmopt.backends.native.hessian import Hessian

_FORCING = 0.15  # of the gradient, left in the residual; a truer direction saves too few steps
_DIAGONAL = 0.1  # of the rows' diagonal, in the preconditioner; all of it would scatter the 1s of I
_ROW_READS = 8  # entries that it costs as much to begin a row as to read


class Krylov(NamedTuple):
    """The iteration's vectors, and the rows that have a loss."""

    residual: Array
    search: Array
    product: Array
    scaling: Array  # the inverse of the preconditioner
    slopes: Array
    rows: Positions
    reads_left: Array  # one number: the entries of X that products may still read

    @classmethod
    def empty(cls, n: int, d: int, reads: float) -> "Krylov":
        """For n rows of d features."""
        return cls._make(
            [*np.empty((4, d + 1)), np.empty(n), np.empty(n, np.uint32), np.array([reads])]
        )


@inner
def _gather(X: Raw, constant: float, state: State, krylov: Krylov) -> tuple[int, float]:
    """List the rows with a loss, and precondition. Returns their number, and a product's reads."""
    diagonal = krylov.scaling
    for k in range(len(diagonal)):
        diagonal[k] = 0.0
    count = 0
    for m in range(int(state.tally[MEMBERS])):
        krylov.rows[count] = state.rows[m]
        krylov.slopes[count] = state.slopes[m]
        count += has_loss(state, m)
    reads = float(len(diagonal))
    for r in range(count):
        start, stop = span(X, krylov.rows[r])
        for position in range(start, stop):
            column, value = entry(X, krylov.rows[r], position)
            diagonal[column] += krylov.slopes[r] * value * value
        diagonal[len(diagonal) - 1] += krylov.slopes[r] * constant**2
        reads += stop - start + _ROW_READS
    for k in range(len(diagonal)):
        krylov.scaling[k] = 1 / (1 + _DIAGONAL * diagonal[k])
    return count, reads


@inner
def _multiply(X: Raw, constant: float, krylov: Krylov, count: int) -> None:
    """product = the Hessian times `search`."""
    search = krylov.search
    product = krylov.product
    d = len(search) - 1
    for k in range(d + 1):
        product[k] = search[k]
    b = constant * search[d]
    total = 0.0
    for r in range(count):
        factor = krylov.slopes[r] * (dot(X, krylov.rows[r], search) + b)
        add_row(X, krylov.rows[r], factor, product)
        total += factor
    product[d] += constant * total


@inner
def truncated_direction(
    X: Raw, constant: float, state: State, hessian: Hessian, krylov: Krylov
) -> float:
    """Fill in the direction, and return its squared Newton decrement."""
    residual, search, product, scaling = krylov[:4]
    direction = hessian.direction
    count, reads = _gather(X, constant, state, krylov)
    square = 0.0
    for k in range(len(direction)):
        direction[k] = 0.0
        residual[k] = -hessian.gradient[k]
        search[k] = scaling[k] * residual[k]
        square += search[k] * residual[k]
    enough = _FORCING**2 * square
    decrement = 0.0
    while square > enough and krylov.reads_left[0] > 0.0:
        _multiply(X, constant, krylov, count)
        krylov.reads_left[0] -= reads
        step = square / inner_product(search, product)
        decrement += step * square
        last = square
        square = 0.0
        for k in range(len(direction)):
            direction[k] += step * search[k]
            residual[k] -= step * product[k]
            square += scaling[k] * residual[k] ** 2
        for k in range(len(direction)):
            search[k] = scaling[k] * residual[k] + square / last * search[k]
    return decrement
