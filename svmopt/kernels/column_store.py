"""Columns of a Gram matrix in one precision, on a fixed set of rows, within a fixed room."""

from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.jit import jit
from svmopt.arrays.threads import spread
from svmopt.kernels.engines import Tiled
from svmopt.kernels.lines import combination

_FETCH_COST = 3.0  # rough nanoseconds for a value that is fetched alone
_MIRROR_COST = 10.0  # or from across the columns
_RECENT = 3  # requests; a solver comes back to a free variable within so many
_BATCH = 512  # columns that are computed at once; the next batch copies what it shares with them
_PIECE = 2048  # rows that a thread computes at once
_LINES_AT_ONCE = 16  # that are filled side by side, from columns that are read across


@jit
def _scatter(values: Any, down: Index, across: Index, out: Any) -> None:
    """out[down[r], across[c]] = values[r, c]."""
    for r in range(len(down)):
        line = out[down[r]]
        for c in range(len(across)):
            line[np.uint64(across[c])] = values[r, c]


@jit
def _fetch(lines: Any, slots: Index, places: Index, down: Index, across: Index, out: Any) -> None:
    """out[down[r], across[c]] = lines[slots[r], places[c]]."""
    for r in range(len(down)):
        line = lines[slots[r]]
        target = out[down[r]]
        for c in range(len(across)):
            target[np.uint64(across[c])] = line[np.uint64(places[c])]


@jit
def _fetch_mirrored(
    lines: Any, places: Index, slots: Index, down: Index, across: Index, out: Any
) -> None:
    """out[down[r], across[c]] = lines[slots[c], places[r]]."""
    for top in range(0, len(down), _LINES_AT_ONCE):
        for c in range(len(across)):
            line = lines[slots[c]]
            column = np.uint64(across[c])
            for r in range(top, min(top + _LINES_AT_ONCE, len(down))):
                out[np.uint64(down[r]), column] = line[np.uint64(places[r])]


def _mirror(lines: Any, places: Index, slots: Index, down: Index, across: Index, out: Any) -> None:
    """`_fetch_mirrored`, on all threads."""

    def work(start: int, stop: int) -> None:
        _fetch_mirrored(lines, places[start:stop], slots, down[start:stop], across, out)

    spread(work, len(down), len(down) * len(across) * _FETCH_COST, grain=_LINES_AT_ONCE)


class ColumnStore:
    """K[rows, j] for the columns j that were used last. What it lacks comes from `engine`."""

    def __init__(self, engine: Tiled, rows: Index, dtype: Any, room: float) -> None:
        n = engine.A.n
        self.engine = engine
        self.rows = rows
        self.dtype = dtype
        self.place = np.full(n, -1)  # of each row, in a line
        self.place[rows] = np.arange(len(rows))
        self.slot = np.full(n, -1)  # the line of each column
        capacity = min(len(rows), int(room / (len(rows) * np.dtype(dtype).itemsize)))
        self.lines = np.empty((capacity, len(rows)), dtype)  # it takes memory only as it is filled
        self.owner = np.full(capacity, -1)  # the column in each line
        self.used = np.zeros(capacity, np.int64)  # when each line last was
        self.capacity = capacity  # of the lines, that may be used
        self.clock = 0
        self._misfits = 0  # requests in a row that found no room but in lines still in use

    @property
    def room(self) -> int:
        """The bytes that the store may come to take."""
        return int(self.lines[: self.capacity].nbytes)

    @property
    def thrashes(self) -> bool:
        """Whether the columns that are asked for again and again do not fit."""
        return self._misfits >= _RECENT

    def give_up(self, share: float) -> None:
        """Renounce this share of the lines that have never been used."""
        self.capacity -= int(share * (self.capacity - np.count_nonzero(self.used)))

    def _admit(self, columns: Index) -> None:
        """Hold as many of these columns as there is room for, in place of the longest unused."""
        self.clock += 1
        slots = self.slot[columns]
        self.used[slots[slots >= 0]] = self.clock
        wanted = np.unique(columns[(slots < 0) & (self.place[columns] >= 0)])
        if not len(wanted):
            self._misfits = 0
            return
        slots = self.used[: self.capacity].argsort(kind="stable")[: len(wanted)]
        slots = slots[self.used[slots] < self.clock]
        evicted = self.owner[slots]
        in_use = (evicted >= 0) & (self.used[slots] > self.clock - _RECENT)
        self._misfits = self._misfits + 1 if len(slots) < len(wanted) or in_use.any() else 0
        self.slot[evicted[evicted >= 0]] = -1
        self.owner[slots] = -1
        self.used[slots] = self.clock
        batches = -(-len(slots) // _BATCH)
        for batch in np.array_split(np.arange(len(slots)), batches) if batches else ():
            self._fill(wanted[batch], slots[batch])

    def _fill(self, columns: Index, slots: Index) -> None:
        """Compute these columns into these lines. K is symmetric, so others hold part of them."""
        dear = self.engine.cost * self.lines.itemsize / 8 > _MIRROR_COST
        shared = (self.slot[self.rows] >= 0) & dear
        copied = shared.nonzero()[0]
        computed = (~shared).nonzero()[0]
        sources = self.slot[self.rows[copied]]
        _mirror(self.lines, self.place[columns], sources, slots, copied, self.lines)

        def work(start: int, stop: int) -> None:
            for first in range(start, stop, _PIECE):
                places = computed[first : min(stop, first + _PIECE)]
                values = self.engine.block(columns, self.rows[places], self.dtype)
                _scatter(values, slots, places, self.lines)

        spread(work, len(computed), len(computed) * len(columns) * self.engine.cost, grain=256)
        self.slot[columns] = slots
        self.owner[slots] = columns

    def product(self, rows: Index, columns: Index, coef: Array) -> Array:
        """`Engine.product`. The columns are held from then on."""
        self._admit(columns)
        held = self.slot[columns] >= 0
        inside = self.place[rows] >= 0
        sums = combination(self.lines, self.slot[columns[held]], coef[held])
        out: Array = sums[self.place[rows]]
        if not held.all():
            out[inside] += self.engine.product(
                rows[inside], columns[~held], coef[~held], self.dtype
            )
        if not inside.all():
            out[~inside] = self.engine.product(rows[~inside], columns, coef, self.dtype)
        return out

    def block(self, rows: Index, columns: Index, out: Any) -> None:
        """Fill the first columns of `out`. No column is added for it."""
        held_rows, other_rows, stray_rows = self._sorted_out(rows)
        held_columns, other_columns, stray_columns = self._sorted_out(columns)
        placed = (self.place[columns] >= 0).nonzero()[0]
        slots = self.slot[rows[held_rows]]
        places = self.place[columns[placed]]

        def work(start: int, stop: int) -> None:
            _fetch(self.lines, slots[start:stop], places, held_rows[start:stop], placed, out)

        spread(work, len(slots), len(slots) * len(places) * _FETCH_COST)
        if rows is columns:  # what has just been fetched is nearer at hand
            _mirror(out, other_rows, held_columns, other_rows, held_columns, out)
        else:
            sources = self.slot[columns[held_columns]]
            _mirror(
                self.lines, self.place[rows[other_rows]], sources, other_rows, held_columns, out
            )
        unknown = (
            (other_rows, other_columns),
            (stray_rows, placed),
            (np.arange(len(rows)), stray_columns),
        )
        for down, across in unknown:
            if len(down) and len(across):
                _scatter(
                    self.engine.block(rows[down], columns[across], self.dtype), down, across, out
                )

    def _sorted_out(self, index: Index) -> tuple[Index, Index, Index]:
        """The positions of those that have a line, only a place, and neither."""
        kinds = (self.slot[index] < 0).astype(int) + (self.place[index] < 0)
        return (kinds == 0).nonzero()[0], (kinds == 1).nonzero()[0], (kinds == 2).nonzero()[0]
