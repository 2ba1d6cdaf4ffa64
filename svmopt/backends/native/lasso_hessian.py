"""The stored Hessian of a lasso subproblem, on which lasso_faces.py solves it."""

import math
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.deadline import Deadline
from svmopt.arrays.intrinsics import add_gram
from svmopt.arrays.jit import jit
from svmopt.arrays.rows import Raw, Rows, when_sparse
from svmopt.backends.native.lasso import Slots, unpacked
from svmopt.backends.native.lasso_faces import MOST_FACES, Workspace, next_face

_BATCH = 128  # rows in one BLAS update of the Hessian
_BLAS_RATE = 40  # of a Hessian's n·d², or of a subproblem's d³, that is done in a nanosecond
_GATHERING = 1.0  # nanoseconds for each entry of a row
_SOLVING = 10.0  # nanoseconds for each entry of the Hessian, in sweeps and copies
_LONGEST_CALL = 2e8  # nanoseconds between chances for Ctrl-C


def _batched_cost(entries: float, order: int) -> float:
    """Of one row: gathering it, and its share of a product."""
    return _GATHERING * entries + order / 2 + order**2 / _BLAS_RATE


def _scattered_cost(entries: float) -> float:
    return _GATHERING * entries + entries**2 / 2


def hessian_cost(rows: int, entries: float, order: int, solves: int = 1) -> float:
    """Rough nanoseconds to sum rows of so many entries, and to solve subproblems on them."""
    summing = rows * min(_scattered_cost(entries), _batched_cost(entries, order))
    return summing + solves * order**2 * (order / _BLAS_RATE + _SOLVING)


def _gather(X: Raw, i: int, features: Index, slots: Slots, factor: float, out: Array) -> None:
    """out = factor·x_i, on the working features."""
    x = X[i]
    for slot in range(len(features)):
        out[slot] = factor * x[np.uint64(features[slot])]


@when_sparse(_gather)
def _gather_sparse(
    X: Raw, i: int, features: Index, slots: Slots, factor: float, out: Array
) -> None:
    values, columns, starts = X
    for slot in range(len(features)):
        out[slot] = 0.0
    for position in range(starts[i], starts[i + 1]):
        slot = slots[columns[position]]
        if slot >= 0:
            out[slot] = factor * values[position]


@jit
def _add_batches(
    X: Raw, rows: Index, weights: Array, features: Index, slots: Slots, batch: Array, H: Array
) -> None:
    """H += Σ weights·a·aᵀ in the upper triangle, where a is a row of A."""
    for sign in (1.0, -1.0):
        size = 0
        for r in range(len(rows)):
            if sign * weights[rows[r]] > 0.0:
                root = math.sqrt(sign * weights[rows[r]])
                batch[size, len(H) - 1] = root  # a feature takes its place if there is no intercept
                _gather(X, rows[r], features, slots, root, batch[size])
                size += 1
            if size == _BATCH or (size and r == len(rows) - 1):
                add_gram(batch, size, sign, H)
                size = 0


@jit
def _add_scattered(
    X: Raw, rows: Index, weights: Array, slots: Slots, ones: bool, places: Any, a: Array, H: Array
) -> None:
    """The same for thin rows. `ones` says whether there is an intercept."""
    values, columns, starts = X
    for i in rows:
        count = np.uint64(0)
        for position in range(starts[i], starts[i + 1]):
            slot = slots[columns[position]]
            places[count] = slot
            a[count] = values[position]
            count += np.uint64(slot >= 0)
        places[count] = len(H) - 1
        a[count] = 1.0
        count += np.uint64(ones)
        for first in range(count):
            line = H[places[first]]
            factor = weights[i] * a[first]
            for second in range(first, count):
                line[places[second]] += factor * a[second]


@jit
def _changed_rows(H: Array, held: Array, weights: Array, rows: Index, change: Array) -> int:
    """List the rows to add to H, and with what weights. H is cleared if that leaves fewer."""
    saved = 0
    for i in range(len(held)):
        saved += int(weights[i] != held[i]) - int(weights[i] != 0.0)
    if saved > 0:
        for r in range(len(H)):
            for c in range(len(H)):
                H[r, c] = 0.0
    count = 0
    for i in range(len(held)):
        change[i] = weights[i] if saved > 0 else weights[i] - held[i]
        held[i] = weights[i]
        rows[np.uint64(count)] = i
        count += change[i] != 0.0
    return count


class LassoHessian:
    """AᵀSA on some features, which follows S by the rows that enter and leave."""

    def __init__(
        self, X: Rows, features: Index, slots: Slots, intercepts: int, entries: float
    ) -> None:
        self.X = X
        self.features = features
        self.order = len(features) + intercepts
        self.slots = slots
        self._thin = X.sparse and _scattered_cost(entries) < _batched_cost(entries, self.order)
        self.H = np.zeros((self.order, self.order))
        self.weights = np.zeros(X.n)  # the S that H holds
        self._space = Workspace.empty(self.order)
        self._batch = np.empty((_BATCH, self.order))

    def update(self, weights: Array, deadline: Deadline) -> None:
        """Take these weights of the rows, from nothing if that is less work."""
        change = np.empty(len(weights))
        rows = np.empty(len(weights), np.intp)
        rows = rows[: _changed_rows(self.H, self.weights, weights, rows, change)]
        size = _BATCH + int(_LONGEST_CALL * _BLAS_RATE / self.order**2)
        for first in range(0, len(rows), size):
            if not (first and deadline.passed):
                self._add(rows[first : first + size], change)

    def _add(self, rows: Index, change: Array) -> None:
        X = self.X
        if self._thin:
            places = np.empty(self.order + 1, np.uint32)
            ones = self.order > len(self.features)
            values = self._space.scratch[0]
            _add_scattered(X.raw, rows, change, self.slots, ones, places, values, self.H)
        else:
            _add_batches(X.raw, rows, change, self.features, self.slots, self._batch, self.H)

    def solve(self, lasso: Array, deadline: Deadline) -> None:
        """Write the subproblem's solution to its `step`."""
        self._space.slopes[:] = unpacked(lasso).gradient
        most = 1 + int(_LONGEST_CALL / self.order**2)
        gain = 0.0
        for _ in range(MOST_FACES):
            gain, solved = next_face(self.H, lasso, tuple(self._space), most, gain)
            if solved or deadline.passed:
                return
