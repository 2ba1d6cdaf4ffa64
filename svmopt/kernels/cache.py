"""An engine that computes each value once, for rows so long that a value costs more than a read.

A solver's products fill a store of float32 columns on all the rows. The certificate reads those
too, and fills a second store with float64 values among the rows near their margins.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.layout import mean_centre
from svmopt.arrays.memory import fits_in_memory, free_memory
from svmopt.arrays.rows import Rows
from svmopt.kernels.column_store import ColumnStore
from svmopt.kernels.engines import Engine, Tiled
from svmopt.kernels.gram import Gram
from svmopt.kernels.lines import READ_COST

_FIRST_SHARE = 0.75  # of the memory, for the store that is asked for first; the other has the rest,
_OF_UNUSED = 0.9  # and this share of what the first has not used
_OF_FREE = 0.5  # the most that is taken of the memory that is free


class Cached(Engine):
    """The values of a `Tiled` Gram matrix, kept within `memory` MiB. One thread may use it."""

    def __init__(self, engine: Tiled, memory: float) -> None:
        self._double = engine
        self._room = memory * 2**20
        if not fits_in_memory(self._room / 8 / _OF_FREE):
            self._room = _OF_FREE * free_memory()
        self._stores: dict[Any, ColumnStore] = {}

    @cached_property
    def single(self) -> Tiled:
        """The source of float32 values. Dense rows are centred, and rounded once."""
        X = self._double.A
        kernel = self._double.kernel
        if X.sparse:
            return self._double
        centre = mean_centre(X)
        rounded = np.empty(X.matrix.shape, np.float32)
        np.subtract(X.matrix, 0.0 if centre is None else centre, out=rounded, casting="same_kind")
        rows = Rows(rounded)
        return Tiled(kernel, rows, rows)

    @property
    def holds_single(self) -> bool:
        """Whether a solver has asked for float32 columns."""
        return np.float32 in self._stores

    @property
    def cost(self) -> float:  # type: ignore[override]
        """That of a value which is held, as most are that a solver asks for."""
        thrashes = any(store.thrashes for store in self._stores.values())
        return self._double.cost if thrashes else 3 * READ_COST

    def _source(self, dtype: Any) -> Tiled:
        return self.single if dtype is np.float32 else self._double

    def _store_for(self, rows: Index, dtype: Any) -> ColumnStore:
        """A new store, if the last one's rows are mostly others, or too many for its room."""
        store = self._stores.get(dtype)
        if store is not None:
            held = np.count_nonzero(store.place[rows] >= 0)
            elsewhere = 2 * held < len(rows) and 2 * len(rows) > len(store.rows)
            wasteful = store.thrashes and 2 * len(rows) < len(store.rows)
            if not (elsewhere or wasteful):
                return store
        self._stores.pop(dtype, None)
        room = _FIRST_SHARE * self._room
        for other in self._stores.values():
            other.give_up(_OF_UNUSED)
            room = self._room - other.room
        self._stores[dtype] = ColumnStore(self._source(dtype), np.unique(rows), dtype, room)
        return self._stores[dtype]

    def _held_as(self, dtype: Any) -> Any:
        """The certificate can use float32 only for RBF, and no value is to be computed twice."""
        return dtype if self._double.kernel.name == "rbf" else np.float64

    def block(self, rows: Index, columns: Index, dtype: Any = np.float64, out: Any = None) -> Any:
        store = self._stores.get(self._held_as(dtype))
        if store is None:
            return self._source(self._held_as(dtype)).block(rows, columns, dtype, out)
        out = np.empty((len(rows), len(columns)), dtype) if out is None else out
        store.block(rows, columns, out)
        return out[:, : len(columns)]

    def product(self, rows: Index, columns: Index, coef: Any, dtype: Any = np.float64) -> Array:
        if not (len(rows) and len(columns)):
            return np.zeros((len(rows), *coef.shape[1:]))
        return self._store_for(rows, self._held_as(dtype)).product(rows, columns, coef)

    def estimate(self, rows: Index, columns: Index, coef: Array, dtype: Any) -> Array:
        if dtype is np.float32 or len(self._stores) < 2:
            return self.product(rows, columns, coef, dtype)
        near = self._stores[np.float64].place[rows] >= 0
        out = np.empty(len(rows))
        for some, precision in ((near, np.float64), (~near, np.float32)):
            if some.any():
                out[some] = self._stores[precision].product(rows[some], columns, coef)
        return out

    def diagonal(self) -> Array:
        return self._double.diagonal()

    def take(self, rows: Index, X: Any) -> Engine:
        return self._double.take(rows, X)


def cached(gram: Gram, memory: float) -> Gram:
    """The operator with a cache of `memory` MiB, unless it has one or its values are not tiled."""
    return replace(gram, engine=Cached(gram.engine, memory)) if type(gram.engine) is Tiled else gram
