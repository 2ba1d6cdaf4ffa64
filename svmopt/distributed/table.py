"""The labelled rows as Dask holds them, and a pass over them."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, as_matrix
from svmopt.arrays.layout import far_centre
from svmopt.arrays.lazy import in_memory, is_lazy, paired
from svmopt.arrays.rows import checked_rows
from svmopt.distributed.access import require
from svmopt.distributed.partition import Plan, Summarise, summaries
from svmopt.errors import InputError, TooLargeError

MAX_FEATURES = 10_000  # as many rows may lie on the margin, and the driver must hold them all
FAN_IN = 8  # summaries that one task merges, and so holds at once

Merge = Callable[[Sequence[Any], int], Any]  # from summaries and a budget of rows to one summary


@dataclass(frozen=True)
class Readers:
    """In place of X and y: for each partition, two calls that read its rows and its labels.

    The task that needs them makes the calls, so Dask never has rows to move between workers.
    """

    pairs: list[tuple[partial[Any], partial[Any]]]
    shape: tuple[int, int]


def _on_partition(function: Callable[..., Any], number: int, *parts: Any) -> Any:
    """Call the function, and say in an error about the input where its row numbers count from."""
    values = [part() if isinstance(part, partial) else in_memory(part) for part in parts]
    try:
        return function(*values)
    except InputError as error:
        raise type(error)(f"in partition {number}: {error}") from None


def _task(function: Callable[..., Any], number: int, *parts: Any) -> Any:
    name = getattr(function, "func", function).__name__.strip("_")
    task = require("dask").delayed(partial(_on_partition, function))
    return task(number, *parts, dask_key_name=f"{name}-{uuid.uuid4().hex}")


def _merged(merge: Merge, budgets: list[int], *parts: list[Any]) -> list[Any]:
    """Each output's summary of all these parts, of which some may be empty."""
    by_output = zip(*filter(None, parts), strict=True)
    return list(map(merge, by_output, budgets))


def _glance(X: Any) -> tuple[Array | None, float]:
    rows = checked_rows(as_matrix(X))
    return far_centre(rows), max(1.0, rows.size / rows.n)


@dataclass(frozen=True, eq=False)
class Table:
    """Partitions of rows with their labels, and what a first look has shown."""

    pairs: list[tuple[Any, Any]]
    n: int
    d: int
    shift: Array | None  # taken from every row, so that sums of rows keep their digits
    width: float  # about how many values a row stores
    scheduler: Any

    def sweep(self, plans: Sequence[Plan], summarise: Summarise, merge: Merge) -> Any:
        """One pass over all rows, for a summary of each plan.

        Sums follow a fixed tree, whichever worker does what.
        """
        dask = require("dask")
        shared = dask.delayed(tuple(plans), traverse=False)
        merging = dask.delayed(partial(_merged, merge, [plan.budget for plan in plans]))
        level = [
            _task(partial(summaries, summarise), number, *pair, number, shared)
            for number, pair in enumerate(self.pairs)
        ]
        while len(level) > 1:
            level = [merging(*level[k : k + FAN_IN]) for k in range(0, len(level), FAN_IN)]
        return level[0].compute(scheduler=self.scheduler)


def _feature_count(X: Any) -> int:
    """The number of features, if it is one that can be trained on."""
    d = X.shape[1]
    if np.isnan(d):
        raise InputError("X has an unknown number of features; call X.compute_chunk_sizes()")
    if d > MAX_FEATURES:
        raise TooLargeError(
            f"X has {d:,} features, and distributed training takes at most {MAX_FEATURES:,}; "
            "use svmopt.solve on one machine"
        )
    return int(d)


def survey(X: Any, y: Any, look: Callable[[Any], Any], scheduler: Any) -> tuple[Table, Any]:
    """Check the shapes, and read one partition of X. Also what `look` finds in each of y."""
    dask = require("dask")
    if not (is_lazy(X) or isinstance(X, Readers)):
        raise InputError(
            f"X must be a Dask array or data frame, not {type(X).__name__}; "
            "for rows that are in memory, use svmopt.solve"
        )
    pairs = X.pairs if isinstance(X, Readers) else paired(X, y)
    d = _feature_count(X)
    tasks = [_task(look, number, labels) for number, (_, labels) in enumerate(pairs)]
    found = dask.compute(*tasks, scheduler=scheduler)
    lengths = [part.rows for part in found]
    if not any(lengths):
        raise InputError("y has no labels, so there are no rows to train on")
    largest = int(np.argmax(lengths))
    shift, width = _task(_glance, largest, pairs[largest][0]).compute(scheduler=scheduler)
    return Table(pairs, sum(lengths), d, shift, width, scheduler), found
