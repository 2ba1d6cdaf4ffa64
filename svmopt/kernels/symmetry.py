"""A user's matrix of kernel values, made exactly symmetric."""

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import jit
from svmopt.arrays.rows import frozen
from svmopt.arrays.threads import spread
from svmopt.errors import InputError

_SQUARE = 32  # rows; a square of so many and its mirror image fit the first-level cache
_ENTRY_COST = 1.0  # rough nanoseconds


@jit
def _unevenness(K: Array, first: int, last: int) -> float:
    """The largest |K[i, j] − K[j, i]| in these rows, on and below the diagonal's squares."""
    largest = 0.0
    for top in range(first, last, _SQUARE):
        for left in range(0, top + _SQUARE, _SQUARE):
            for i in range(np.uint64(top), np.uint64(min(top + _SQUARE, last))):
                for j in range(np.uint64(left), np.uint64(min(left + _SQUARE, len(K)))):
                    largest = max(largest, abs(K[i, j] - K[j, i]))
    return largest


@jit
def _average(K: Array, first: int, last: int, out: Array) -> None:
    for top in range(first, last, _SQUARE):
        for left in range(0, len(K), _SQUARE):
            for i in range(np.uint64(top), np.uint64(min(top + _SQUARE, last))):
                for j in range(np.uint64(left), np.uint64(min(left + _SQUARE, len(K)))):
                    out[i, j] = (K[i, j] + K[j, i]) / 2


def symmetric(K: Array, precision: float) -> Array:
    """K, or its mean with its transpose. It is refused unless half its digits already agree."""
    K = frozen(K)
    cost = K.size * _ENTRY_COST
    found: list[float] = []
    spread(lambda first, last: found.append(_unevenness(K, first, last)), len(K), cost / 2)
    uneven = max(found)
    if not uneven:
        return K
    least_size = uneven / precision**0.5  # of the largest entry, which is seldom off the diagonal
    if least_size > K.diagonal().max() and least_size > max(K.max(), -K.min()):
        raise InputError(f"the kernel matrix is not symmetric: entries differ by {uneven:.3g}")
    mean = np.empty(K.shape)
    spread(lambda first, last: _average(K, first, last, mean), len(K), cost)
    return mean
