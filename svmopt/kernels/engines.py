"""Where kernel values come from: compiled tiles, the user's function, or a stored matrix.

Everything else asks an engine only for a `block` of values, or for its `product` with a vector.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, Index, as_floats, dense
from svmopt.arrays.jit import jit
from svmopt.arrays.rows import Rows, frozen
from svmopt.arrays.threads import spread
from svmopt.errors import InputError
from svmopt.kernels import tiles
from svmopt.kernels.formula import CANCELLATION, Kernel
from svmopt.kernels.lines import RUN, combination

# Rough nanoseconds for one float64 value:
_VALUE_COST = 0.5  # to finish it from an inner product, or to fetch it from memory
_DENSE_COST = 0.02  # and for each feature of a row
_SPARSE_COST = 0.04  # or for each entry of a sparse one
DEAR = 2.0  # a value that costs less is computed again about as soon as it is copied

_BAND = 512  # rows of a symmetric block that are computed as far as the diagonal, and mirrored

_MANY_ROWS = 1000  # from which reading a stored line whole is quicker than gathering from it,
_MOST_OF_A_LINE = 0.3  # if they are this share of it

_PART_VALUES = 2**19  # held at once by a thread, where values pass through NumPy
_PART_ROWS = 1024  # of such a part, if it is narrow
_DIAGONAL_ROWS = 256  # a function gives whole blocks, so its diagonal comes from small ones


class Engine(ABC):
    """A matrix K of kernel values, which need never be formed."""

    cost: float  # rough nanoseconds for one float64 value

    @abstractmethod
    def block(self, rows: Index, columns: Index, dtype: Any = np.float64, out: Any = None) -> Any:
        """K[rows][:, columns], in a new array or in the first columns of `out`.

        A `dtype` of float32 allows values of that precision.
        """

    @abstractmethod
    def product(self, rows: Index, columns: Index, coef: Any, dtype: Any = np.float64) -> Array:
        """K[rows][:, columns] @ coef in bounded memory; `dtype` is that of the values."""

    def estimate(self, rows: Index, columns: Index, coef: Array, dtype: Any) -> Array:
        """A solver's `product`. Rows that were far from their margins may get float32 values."""
        return self.product(rows, columns, coef, dtype)

    @abstractmethod
    def diagonal(self) -> Array:
        """K[i, i], if K is a Gram matrix."""

    @abstractmethod
    def take(self, rows: Index, X: Any) -> "Engine":
        """The engine of a Gram matrix's `rows`. X holds just those, unless K is precomputed."""


class _Computed(Engine):
    """K[i, j] = kernel(A[i], B[j]), computed each time.

    In a `product`, `coef` may be a matrix, dense or sparse, with a column for each output. The
    sums are then taken in float64, whatever the values are.
    """

    def __init__(self, kernel: Kernel, A: Rows, B: Rows) -> None:
        self.kernel = kernel
        self.A = A
        self.B = B
        self.cost = _VALUE_COST + (_SPARSE_COST if A.sparse else _DENSE_COST) * A.size / A.n

    @abstractmethod
    def _fill(self, rows: Index, columns: Index, dtype: Any, out: Any) -> None:
        """Write the values, less the kernel's offset, to the first columns of `out`."""

    def block(self, rows: Index, columns: Index, dtype: Any = np.float64, out: Any = None) -> Any:
        out = np.empty((len(rows), len(columns)), dtype) if out is None else out
        values = out[:, : len(columns)]
        if values.size:
            self._fill(rows, columns, dtype, out)
        if self.kernel.offset:
            values += self.kernel.offset
        return values

    def _by_blocks(self, rows: Index, columns: Index, coef: Any, dtype: Any, out: Array) -> None:
        """out = `product`, from one block after another."""
        for part in _parts(0, len(rows), len(columns)):
            out[part] = self.block(rows[part], columns, dtype) @ coef

    def take(self, rows: Index, X: Any) -> Engine:
        return type(self)(self.kernel, X, X)


class Tiled(_Computed):
    """A kernel that has a formula, computed by tiles.py on all threads."""

    def __init__(self, kernel: Kernel, A: Rows, B: Rows) -> None:
        super().__init__(kernel, A, B)
        self._formula = _compiled_formula(kernel, min(A.largest, B.largest))

    def _fill(self, rows: Index, columns: Index, dtype: Any, out: Any) -> None:
        symmetric = rows is columns and self.A is self.B and self.cost > DEAR
        if not symmetric or len(rows) < 2 * _BAND:
            self._fill_all(rows, columns, dtype, out)
            return
        for start in range(0, len(rows), _BAND):
            band = slice(start, min(start + _BAND, len(rows)))
            self._fill_all(rows[band], columns[: band.stop], dtype, out[band])
            out[:start, band] = out[band, :start].T

    def _fill_all(self, rows: Index, columns: Index, dtype: Any, out: Any) -> None:
        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            tiles.sweep(self.A, rows[part], self.B, columns, self._formula, out[part], None, dtype)

        spread(work, len(rows), len(rows) * len(columns) * self.cost)

    def product(self, rows: Index, columns: Index, coef: Any, dtype: Any = np.float64) -> Array:
        out = np.zeros((len(rows), *coef.shape[1:]))

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            if coef.ndim > 1:
                self._by_blocks(rows[part], columns, coef, dtype, out[part])
                return
            tiles.sweep(self.A, rows[part], self.B, columns, self._formula, out[part], coef, dtype)
            if self.kernel.offset:
                out[part] += self.kernel.offset * coef.sum()

        if len(rows) and len(columns):
            spread(work, len(rows), len(rows) * len(columns) * self.cost)
        return out

    def diagonal(self) -> Array:
        return self.kernel.diagonal(self.A.norms)


def _compiled_formula(kernel: Kernel, norm: float) -> tiles.Formula:
    """The kernel as tiles take it, where one row of each pair has ‖x‖² ≤ `norm`."""
    if kernel.name == "linear":
        return tiles.Formula(1.0, 0.0, 1)
    if kernel.name == "poly":
        return tiles.Formula(kernel.gamma, kernel.coef0, kernel.degree)
    if kernel.name == "sigmoid":
        return tiles.Formula(kernel.gamma, kernel.coef0, tiles.SIGMOID)
    far = kernel.gamma * norm > CANCELLATION
    return tiles.Formula(kernel.gamma, 0.0, tiles.FAR_RBF if far else tiles.RBF)


class Called(_Computed):
    """The user's function, which runs only on the user's thread."""

    def _fill(self, rows: Index, columns: Index, dtype: Any, out: Any) -> None:
        assert self.kernel.function is not None
        values = self.kernel.function(self.A.matrix[rows], self.B.matrix[columns])
        values = as_floats(dense(values) if hasattr(values, "toarray") else values, "the kernel")
        if values.shape != (len(rows), len(columns)):
            raise InputError(
                f"the kernel function returned shape {values.shape} for {len(rows)} and "
                f"{len(columns)} rows; it must return one value for each pair of rows"
            )
        if not np.isfinite(values).all():
            raise InputError("the kernel function returned NaN or infinity")
        out[:, : len(columns)] = values

    def product(self, rows: Index, columns: Index, coef: Any, dtype: Any = np.float64) -> Array:
        out = np.zeros((len(rows), *coef.shape[1:]))
        self._by_blocks(rows, columns, coef, np.float64, out)
        return out

    def diagonal(self) -> Array:
        pieces = np.array_split(np.arange(self.A.n), 1 + self.A.n // _DIAGONAL_ROWS)
        return np.concatenate([self.block(rows, rows).diagonal() for rows in pieces])


def computed(kernel: Kernel, A: Rows, B: Rows) -> Engine:
    """The engine that computes kernel(A[i], B[j]). With a formula, A and B have one layout."""
    return Tiled(kernel, A, B) if kernel.function is None else Called(kernel, A, B)


def _parts(start: int, stop: int, width: int) -> list[slice]:
    """Cut a range of rows so that each part, `width` wide, stays near _PART_VALUES."""
    step = tiles.HEIGHT if width * _PART_ROWS > _PART_VALUES else _PART_ROWS
    return [slice(first, min(stop, first + step)) for first in range(start, stop, step)]


@jit
def _gather(K: Array, rows: Index, columns: Index, out: Array) -> None:
    for r in range(len(rows)):
        line = K[rows[r]]
        for c in range(len(columns)):
            out[r, c] = line[np.uint64(columns[c])]


@jit
def _gather_product(
    K: Array, rows: Index, columns: Index, coef: Array, run: Array, out: Array
) -> None:
    for first in range(0, len(columns), RUN):
        for r in range(len(rows)):
            run[r] = 0.0
        for c in range(first, min(first + RUN, len(columns))):
            line = K[columns[c]]  # K is symmetric, and its rows are contiguous
            factor = coef[c]
            for r in range(len(rows)):
                run[r] += factor * line[np.uint64(rows[r])]
        for r in range(len(rows)):
            out[r] += run[r]


class Stored(Engine):
    """K = matrix[index][:, index], for a symmetric matrix. Values keep the matrix's own type."""

    cost = _VALUE_COST

    def __init__(self, matrix: Array, index: Index) -> None:
        self.matrix = frozen(matrix)
        self.index = frozen(index)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.matrix, self.index)

    @classmethod
    def of_part(cls, engine: Engine, rows: Index, dtype: Any) -> "Stored":
        """The values among some `rows` of a Gram matrix. It must be asked for no others."""
        index = np.zeros(rows.max() + 1, np.intp)
        index[rows] = np.arange(len(rows))
        return cls(engine.block(rows, rows, dtype), index)

    def block(self, rows: Index, columns: Index, dtype: Any = np.float64, out: Any = None) -> Any:
        out = np.empty((len(rows), len(columns)), self.matrix.dtype) if out is None else out
        i = self.index[rows]
        j = self.index[columns]

        def work(start: int, stop: int) -> None:
            _gather(self.matrix, i[start:stop], j, out[start:stop])

        spread(work, len(i), len(i) * len(j) * self.cost)
        return out[:, : len(columns)]

    def product(self, rows: Index, columns: Index, coef: Any, dtype: Any = np.float64) -> Array:
        i = self.index[rows]
        j = self.index[columns]
        if len(rows) > max(_MANY_ROWS, _MOST_OF_A_LINE * len(self.matrix)):
            return combination(self.matrix, j, coef).take(i)
        coef = frozen(coef)
        run = np.empty(len(rows))
        out = np.zeros(len(rows))

        def work(start: int, stop: int) -> None:
            _gather_product(self.matrix, i[start:stop], j, coef, run[start:stop], out[start:stop])

        spread(work, len(i), len(i) * len(j) * self.cost)
        return out

    def diagonal(self) -> Array:
        return np.asarray(self.matrix.diagonal()[self.index])

    def take(self, rows: Index, X: Any) -> Engine:
        return Stored(self.matrix, self.index[rows])
