"""Rows of X, dense or sparse, for compiled loops; and the passes over X built on them.

A loop takes `raw(X)` and reads it through `span`, `entry`, `dot` and `add_row`, so it is
written once and compiled for each layout.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, Matrix
from svmopt.arrays.intrinsics import prefetch
from svmopt.arrays.jit import OPTIONS, inner, jit
from svmopt.arrays.threads import spread
from svmopt.errors import InputError

Raw: TypeAlias = Any  # a 2-D array, or CSR's (data, indices, indptr)
F = TypeVar("F", bound=Callable[..., Any])

LARGEST_NORM = 1e100  # of a row, squared; objectives multiply several of these

_LINE = 8  # float64 values in a cache line
_DENSE_AHEAD = 8 * _LINE  # values of a row to prefetch; the processor follows on by itself
_SPARSE_AHEAD = 6 * _LINE

# Rough nanoseconds in a pass, by which it is shared out among threads.
_DENSE_VALUE_COST = 0.25
_SPARSE_VALUE_COST = 0.6
_ROW_COST = 2.0

# `combine` keeps a sum for each piece of the rows.
_MOST_PIECES = 16
_PIECE_COST = 1e6  # nanoseconds, at least: enough for a thread
_VALUES_A_SUM = 16  # at least, so that adding up the pieces' sums costs little
_PADDING = 2 * _LINE  # after each piece's sum, so that no two threads write to one cache line


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. Loops compile once for it, whether or not the caller's is writable."""
    view = array.view()
    view.setflags(write=False)
    return view


def largest_size(values: Array) -> float:
    """‖values‖∞, or NaN if one is. On a short vector, `max` takes several times as long."""
    sizes = np.abs(values)
    return float(sizes.item(sizes.argmax())) if sizes.size else 0.0


def frozen_matrix(X: Matrix) -> Matrix:
    """A read-only view of a matrix, dense or sparse."""
    if isinstance(X, np.ndarray):
        return frozen(X)
    X = copy.copy(X)
    X.data = frozen(X.data)
    X.indices = frozen(X.indices)
    X.indptr = frozen(X.indptr)
    return X


def raw(X: Matrix) -> Raw:
    """X as compiled loops take it. Unsigned indices spare numba a test for negative ones."""
    if isinstance(X, np.ndarray):
        return frozen(X)
    indices = np.ascontiguousarray(X.indices, np.int32).view(np.uint32)
    return frozen(X.data), frozen(indices), frozen(X.indptr.astype(np.uint64))


def when_sparse(dense_version: Callable[..., Any]) -> Callable[[F], F]:
    """Make the decorated function the body of `dense_version` for a sparse first argument."""

    def register(sparse_version: F) -> F:
        @overload(dense_version, jit_options={**OPTIONS, "forceinline": True}, strict=False)
        def choose(*arguments: Any) -> Any:
            return dense_version if isinstance(arguments[0], types.Array) else sparse_version

        return sparse_version

    return register


def span(X: Raw, i: int) -> tuple[Any, Any]:
    """The range of positions at which row i has entries."""
    return np.uint64(0), np.uint64(X.shape[1])


@when_sparse(span)
def _sparse_span(X: Raw, i: int) -> tuple[Any, Any]:
    return X[2][i], X[2][i + 1]


def entry(X: Raw, i: int, position: Any) -> tuple[Any, float]:
    """(column, value) at a position of row i."""
    return position, X[i, position]


@when_sparse(entry)
def _sparse_entry(X: Raw, i: int, position: Any) -> tuple[Any, float]:
    return X[1][position], X[0][position]


def prefetch_row(X: Raw, i: int) -> None:
    """Start loading a row that is about to be read out of order."""
    for k in range(0, min(X.shape[1], _DENSE_AHEAD), _LINE):
        prefetch(X, i * X.shape[1] + k)


@when_sparse(prefetch_row)
def _prefetch_sparse_row(X: Raw, i: int) -> None:
    start = np.intp(X[2][i])
    for k in range(0, _SPARSE_AHEAD, _LINE):
        prefetch(X[0], start + k)
        prefetch(X[1], start + k)


@inner
def dot(X: Raw, i: int, w: Array) -> float:
    """x_i · w."""
    total = 0.0
    start, stop = span(X, i)
    for position in range(start, stop):
        column, value = entry(X, i, position)
        total += value * w[column]
    return total


@inner
def dot_and_size(X: Raw, i: int, w: Array) -> tuple[float, float]:
    """x_i · w, and |x_i| · |w|, which its rounding is in proportion to."""
    total = size = 0.0
    start, stop = span(X, i)
    for position in range(start, stop):
        column, value = entry(X, i, position)
        product = value * w[column]
        total += product
        size += abs(product)
    return total, size


@inner
def add_row(X: Raw, i: int, factor: float, w: Array) -> None:
    """w += factor · x_i."""
    start, stop = span(X, i)
    for position in range(start, stop):
        column, value = entry(X, i, position)
        w[column] += factor * value


@jit
def _norms(X: Raw, first: int, last: int, out: Array) -> None:
    for i in range(first, last):
        total = 0.0
        start, stop = span(X, i)
        for position in range(start, stop):
            _, value = entry(X, i, position)
            total += value * value
        out[i] = total


@jit
def _scores(X: Raw, w: Array, first: int, last: int, out: Array) -> None:
    for i in range(first, last):
        out[i] = dot(X, i, w)


@jit
def _scores_and_sizes(
    X: Raw, w: Array, factor: float, first: int, last: int, out: Array, sizes: Array
) -> None:
    for i in range(first, last):
        out[i], size = dot_and_size(X, i, w)
        sizes[i] = factor * size


@jit
def _combine(X: Raw, coef: Array, first: int, last: int, out: Array) -> None:
    for i in range(first, last):
        if coef[i] != 0.0:
            add_row(X, i, coef[i], out)


class Rows:
    """A read-only matrix, with the passes over it that solvers and the certificate share."""

    def __init__(self, X: Matrix) -> None:
        self.matrix = frozen_matrix(X)
        self.raw = raw(X)
        self.n, self.d = (int(size) for size in X.shape)
        self.sparse = not isinstance(X, np.ndarray)
        self.size = int(X.size)  # stored values
        value_cost = _SPARSE_VALUE_COST if self.sparse else _DENSE_VALUE_COST
        self.cost = value_cost * self.size + _ROW_COST * self.n  # of a pass
        self.norms = np.empty(self.n)  # squared
        spread(lambda a, b: _norms(self.raw, a, b, self.norms), self.n, self.cost)
        self.norms.setflags(write=False)
        self.largest = float(self.norms.max(initial=0.0))

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.matrix,)

    def times(self, w: Array) -> Array:
        """X @ w."""
        out = np.empty(self.n)
        w = frozen(np.ascontiguousarray(w))
        spread(lambda a, b: _scores(self.raw, w, a, b, out), self.n, self.cost)
        return out

    def times_with_sizes(self, w: Array, factor: float) -> tuple[Array, Array]:
        """X @ w, and factor · |X| @ |w|."""
        out = np.empty(self.n)
        sizes = np.empty(self.n)
        w = frozen(np.ascontiguousarray(w))

        def work(first: int, last: int) -> None:
            _scores_and_sizes(self.raw, w, factor, first, last, out, sizes)

        spread(work, self.n, self.cost)
        return out, sizes

    def combine(self, coef: Array) -> Array:
        """X.T @ coef, summed in fixed pieces so that no thread count changes the result."""
        worthwhile = min(self.cost / _PIECE_COST, self.size / (_VALUES_A_SUM * self.d))
        pieces = int(max(1, min(_MOST_PIECES, worthwhile)))
        size = math.ceil(self.n / pieces)
        sums = np.zeros((pieces, self.d + _PADDING))

        def work(first: int, last: int) -> None:
            for k in range(first, last):
                _combine(self.raw, frozen(coef), k * size, min(self.n, (k + 1) * size), sums[k])

        spread(work, pieces, self.cost if pieces > 1 else 0, grain=1)
        total: Array = sums[0] if pieces == 1 else sums.sum(axis=0)
        return total[: self.d]


def checked_rows(X: Matrix, name: str = "X") -> Rows:
    """`Rows` of a user's matrix, with NaN, infinity and malformed sparse input refused."""
    if not isinstance(X, np.ndarray):
        try:
            X.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"{name} is not a valid sparse matrix: {error}") from None
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    rows = Rows(X)
    if not rows.largest <= LARGEST_NORM:
        i = int(np.argmin(rows.norms <= LARGEST_NORM))
        values = X[[i]].data if rows.sparse else X[i]
        if np.isfinite(values).all():
            raise InputError(f"{name} has values too large to train on, first in row {i}; scale it")
        kind = "NaN" if np.isnan(values).any() else "infinity"
        raise InputError(f"{name} contains {kind}, first in row {i}")
    return rows
