"""Two sets of rows, one above the other, each in its own layout."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Matrix, dense
from svmopt.arrays.layout import SPARSE_LINEAR, as_layout
from svmopt.arrays.rows import Raw, Rows, frozen, frozen_matrix, raw

_SMALL = 2**16  # entries, which are held densely however many are 0


class Stacked(Rows):
    """`top` over `bottom`. They are copied into one matrix only if someone asks for that."""

    def __init__(self, top: Rows, bottom: Rows) -> None:
        self.top = top
        self.bottom = bottom
        self.n = top.n + bottom.n
        self.d = top.d
        whole = self.n * self.d
        filled = top.size + (bottom.size if bottom.sparse else np.count_nonzero(bottom.matrix))
        self.sparse = bool(filled < SPARSE_LINEAR * whole) and (top.sparse or whole > _SMALL)
        self.size = int(filled) if self.sparse else whole
        self.cost = top.cost + bottom.cost
        self.norms = frozen(np.concatenate([top.norms, bottom.norms]))
        self.largest = max(top.largest, bottom.largest)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stacked, (self.top, self.bottom)

    @cached_property
    def matrix(self) -> Matrix:
        """All the rows."""
        if not self.sparse:
            return frozen(np.concatenate([dense(self.top.matrix), dense(self.bottom.matrix)]))
        top = as_layout(self.top.matrix, sparse=True)
        bottom = as_layout(self.bottom.matrix, sparse=True)
        values = np.concatenate([top.data, bottom.data])
        columns = np.concatenate([top.indices, bottom.indices])
        index = np.int32 if len(values) < 2**31 else np.int64
        later = bottom.indptr[1:].astype(index) + top.nnz
        starts = np.concatenate([top.indptr, later], dtype=index)
        return frozen_matrix(sp.csr_array((values, columns, starts), shape=(self.n, self.d)))

    @cached_property
    def raw(self) -> Raw:
        """All the rows, as compiled loops take them."""
        return raw(self.matrix)

    def times(self, w: Array) -> Array:
        return np.concatenate([self.top.times(w), self.bottom.times(w)])

    def times_with_sizes(self, w: Array, factor: float) -> tuple[Array, Array]:
        parts = self.top.times_with_sizes(w, factor), self.bottom.times_with_sizes(w, factor)
        values, sizes = map(np.concatenate, zip(*parts, strict=True))
        return values, sizes

    def combine(self, coef: Array) -> Array:
        return self.top.combine(coef[: self.top.n]) + self.bottom.combine(coef[self.top.n :])
