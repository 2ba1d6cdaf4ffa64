"""An engine that holds each class's own block of K, which every pair with that class reads."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.kernels.engines import Engine, Stored, Tiled

_MOST_RUNS = 2  # of one class, that rows may come in; a pair's have no more


class ByClass(Tiled):
    """`Tiled`, but that row i is row `index[i]` of the stored block `own[codes[i]]`."""

    def __init__(self, engine: Tiled, own: Sequence[Stored], codes: Index, index: Index) -> None:
        super().__init__(engine.kernel, engine.A, engine.B)
        self._plain = engine
        self._own = own
        self._codes = codes
        self._index = index

    @classmethod
    def of(cls, engine: Tiled, codes: Index) -> "ByClass":
        """Compute the blocks of rows with these classes."""
        own = []
        index = np.empty(len(codes), np.intp)
        for code in range(codes.max() + 1):
            rows = np.flatnonzero(codes == code)
            index[rows] = np.arange(len(rows))
            own.append(Stored(engine.block(rows, rows), index[rows]))
        return cls(engine, own, codes, index)

    def block(self, rows: Index, columns: Index, dtype: Any = np.float64, out: Any = None) -> Any:
        ends = [0, *(1 + np.flatnonzero(np.diff(self._codes[rows]))).tolist(), len(rows)]
        if rows is not columns or not len(rows) or len(ends) > _MOST_RUNS + 1:
            return self._plain.block(rows, columns, dtype, out)
        out = np.empty((len(rows), len(rows)), dtype) if out is None else out
        for start, stop in itertools.pairwise(ends):
            run = rows[start:stop]
            across: Array = self._plain.block(run, rows[:start], dtype, out[start:stop])
            out[:start, start:stop] = across.T
            index = self._index[run]
            out[start:stop, start:stop] = self._own[self._codes[run[0]]].block(index, index)
        return out[:, : len(rows)]

    def take(self, rows: Index, X: Any) -> Engine:
        return ByClass(Tiled(self.kernel, X, X), self._own, self._codes[rows], self._index[rows])
