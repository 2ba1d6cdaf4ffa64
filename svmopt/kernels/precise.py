"""Lines of a tile that are always finished in float64: RBF on far-apart rows, and the sigmoid."""

from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.intrinsics import exp_nonpositive
from svmopt.arrays.jit import inner
from svmopt.arrays.rows import Raw, add_row, entry, span, when_sparse
from svmopt.kernels.formula import CANCELLATION

_NEGLIGIBLE = 50.0  # exp(−50) is far below the rounding of any sum that holds a k(x, x)
_DISTANCE_ERROR = 1e-12  # of ‖a‖² + ‖b‖²; a bound on the rounding of ‖a‖² + ‖b‖² − 2a·b
_SMALL_ARGUMENT = 0.65  # of tanh; below it Lambert's fraction is exact to rounding
_SATURATED = 19.1  # from here on, tanh rounds to 1


class Precise(NamedTuple):
    """What these lines need beyond a tile's own scratch space."""

    gamma: float
    least: float  # the exponent below which a value is 0
    difference: Array  # of two sparse rows; zeros between uses

    @classmethod
    def of(cls, gamma: float, features: int, dtype: Any) -> "Precise":
        """For values that will be held in `dtype`. Subnormal ones would slow down their users."""
        least = -_NEGLIGIBLE if dtype == np.float32 else -np.inf
        return cls(gamma, least, np.zeros(features))


@inner
def _take_squares(X: Raw, i: int, difference: Array) -> float:
    """Σ difference² over row i's columns, which are set to 0."""
    total = 0.0
    start, stop = span(X, i)
    for position in range(start, stop):
        k = entry(X, i, position)[0]
        total += difference[k] * difference[k]
        difference[k] = 0.0
    return total


def _distance(A: Raw, i: int, B: Raw, j: int, difference: Array) -> float:
    """‖A[i] − B[j]‖², from the rows' difference."""
    total = 0.0
    for k in range(A.shape[1]):
        apart = A[i, k] - B[j, k]
        total += apart * apart
    return total


@when_sparse(_distance)
def _sparse_distance(A: Raw, i: int, B: Raw, j: int, difference: Array) -> float:
    add_row(A, i, 1.0, difference)
    add_row(B, j, -1.0, difference)
    return _take_squares(A, i, difference) + _take_squares(B, j, difference)


@inner
def _is_doubtful(exponent: float, size: float) -> bool:
    """Whether an exponent has lost digits to terms of this size, and its value may count."""
    return (size > CANCELLATION) & (exponent > -_NEGLIGIBLE - _DISTANCE_ERROR * size)


@inner
def finish_far_rbf(
    line: Array, own: float, other: Array, A: Raw, i: int, B: Raw, columns: Index, precise: Precise
) -> None:
    """Turn the inner products of A[i] and B[columns] into RBF values.

    `own` and `other` are −gamma·‖x‖² of the row and of the columns.
    """
    gamma, least, difference = precise
    doubtful = 0
    for c in range(len(columns)):
        line[c] = 2 * gamma * line[c] + (own + other[c])
        doubtful += _is_doubtful(line[c], -(own + other[c]))
    if doubtful:
        for c in range(len(columns)):
            if _is_doubtful(line[c], -(own + other[c])):
                line[c] = -gamma * _distance(A, i, B, columns[c], difference)
    for c in range(len(columns)):
        value = exp_nonpositive(line[c])
        line[c] = value if line[c] > least else 0.0


@inner
def finish_sigmoid(line: Array, width: int, gamma: float, coef0: float) -> None:
    """Turn a line of inner products t into tanh(gamma·t + coef0), in a loop that vectorises.

    tanh |x| = (1 − e) / (1 + e) with e = exp(−2|x|). That cancels near 0, where the eighth
    convergent of Lambert's continued fraction x / (1 + x² / (3 + x² / (5 + …))) takes over.
    """
    unsaturated = 0
    for c in range(width):
        line[c] = gamma * line[c] + coef0
        unsaturated += line[c] < _SATURATED
    if not unsaturated:  # as is usual on unscaled rows
        for c in range(width):
            line[c] = 1.0
        return
    for c in range(width):
        x = line[c]
        size = abs(x)
        s = x * x
        e = exp_nonpositive(-2 * size)
        odd = size * (2027025 + s * (270270 + s * (6930 + s * 36)))
        even = 2027025 + s * (945945 + s * (51975 + s * (630 + s)))
        small = size < _SMALL_ARGUMENT
        value = (odd if small else 1 - e) / (even if small else 1 + e)
        line[c] = value if x >= 0 else -value
