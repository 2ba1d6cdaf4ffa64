"""Walk the rows of a Dask array or data frame a partition at a time.

Dask is optional, so it is imported only once one of its collections has been met.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Index, refuse_masked
from svmopt.errors import InputError

RowFunction = Callable[
    [Any], NDArray[Any]
]  # from rows in memory to a value, or a row of them, for each


def is_lazy(X: Any) -> bool:
    """Whether X is a Dask array, data frame or series."""
    return hasattr(X, "__dask_graph__") and hasattr(X, "npartitions")


def _is_array(X: Any) -> bool:
    return hasattr(X, "numblocks")


def _whole_rows(X: Any) -> Any:
    """X with each row in one partition."""
    if X.ndim != 2:
        raise InputError(f"X must have two dimensions (rows, features), not {X.ndim}")
    return X.rechunk({1: -1}) if _is_array(X) and X.numblocks[1] > 1 else X


def in_memory(part: Any) -> Any:
    """A computed partition, with those of the `sparse` package turned into SciPy's."""
    return part.to_scipy_sparse() if hasattr(type(part), "to_scipy_sparse") else part


def _on_rows(function: RowFunction, empty: NDArray[Any], part: Any) -> NDArray[Any]:
    return function(in_memory(part)) if part.shape[0] else empty


def _on_frame(function: RowFunction, empty: Any, part: Any) -> Any:
    values = function(part) if len(part) else empty.to_numpy()
    return type(empty)(values, index=part.index, dtype=empty.dtype if empty.ndim == 1 else None)


def map_rows(function: RowFunction, X: Any, dtype: Any, columns: int = 1) -> Any:
    """`function` of X's rows, not yet computed: a Dask array, or for a frame a series or frame."""
    X = _whole_rows(X)
    wide = columns > 1
    empty = np.empty((0, columns) if wide else 0, dtype)
    if _is_array(X):
        shape = {"chunks": (X.chunks[0], (columns,))} if wide else {"drop_axis": 1}
        return X.map_blocks(partial(_on_rows, function, empty), meta=empty, **shape)
    import pandas as pd

    like = pd.DataFrame(empty) if wide else pd.Series(empty)
    meta = dict(like.dtypes) if wide else (None, like.dtype)
    return X.map_partitions(partial(_on_frame, function, like), meta=meta)


def _partitions(X: Any) -> list[Any]:
    if _is_array(X):
        return list(X.to_delayed(optimize_graph=False).ravel())
    # Full optimisation joins the partitions of narrow selections, so X and y would part ways.
    return list(X.simplify().to_delayed(optimize_graph=False))


def _known_lengths(X: Any) -> tuple[int, ...] | None:
    return X.chunks[0] if _is_array(X) and not np.isnan(X.shape[0]) else None


def _length(part: Any) -> int:
    return int(part.shape[0])


def _joined(*pieces: tuple[Any, int, int]) -> NDArray[Any]:
    for part, _, _ in pieces:
        refuse_masked(part, "y")
    slices = [np.asarray(part)[start:stop] for part, start, stop in pieces]
    return np.concatenate(slices) if slices else np.empty(0)


def paired(X: Any, y: Any) -> list[tuple[Any, Any]]:
    """The partitions of X, each with its rows' entries of y, as delayed values.

    Rows are matched by position. Where X and y have equally many partitions of unknown
    length they are taken to match, and whoever computes a pair must check that.
    """
    X = _whole_rows(X)
    refuse_masked(y, "y")
    y = y if is_lazy(y) else np.asarray(y)
    if y.ndim != 1 and y.shape[1:] != (1,):
        raise InputError("y must have one dimension, or be a single column")
    rows = _partitions(X)
    labels = _partitions(y) if is_lazy(y) else [y]
    ours = _known_lengths(X)
    theirs = _known_lengths(y) if is_lazy(y) else (len(y),)
    if len(rows) == len(labels) and (ours is None or theirs is None or ours == theirs):
        return list(zip(rows, labels, strict=True))

    wanted, given = _boundaries(ours or _lengths(rows), theirs or _lengths(labels))
    spans = itertools.pairwise(wanted)
    cut = [
        _cut(labels, given, start, stop) if is_lazy(y) else y[start:stop] for start, stop in spans
    ]
    return list(zip(rows, cut, strict=True))


def _lengths(parts: list[Any]) -> list[Any]:
    from dask.delayed import delayed

    return [delayed(_length)(part) for part in parts]


def _boundaries(of_rows: Sequence[Any], of_labels: Sequence[Any]) -> tuple[Index, Index]:
    """From the partitions' lengths, which may be delayed: where each begins, and the last ends."""
    from dask.base import compute

    of_rows, of_labels = compute(of_rows, of_labels)  # type: ignore[no-untyped-call]
    wanted = np.cumsum([0, *of_rows])
    given = np.cumsum([0, *of_labels])
    if wanted[-1] != given[-1]:
        raise InputError(f"y has length {given[-1]}, but {wanted[-1]} values are needed")
    return wanted, given


def _cut(labels: list[Any], given: Index, start: int, stop: int) -> Any:
    """y[start:stop] as a delayed value, from partitions of y that have these boundaries."""
    from dask.delayed import delayed

    overlapping = np.flatnonzero((given[1:] > start) & (given[:-1] < stop))
    pieces = [(labels[k], max(start - given[k], 0), stop - given[k]) for k in overlapping]
    return delayed(_joined)(*pieces)


def _hits(score: Callable[[Any, Any], float], part: Any, labels: Any) -> tuple[int, int]:
    n = max(part.shape[0], len(labels))
    return round(score(in_memory(part), labels) * n) if n else 0, n


def lazy_accuracy(score: Callable[[Any, Any], float], X: Any, y: Any) -> float:
    """The accuracy on all rows, from `score` on each partition."""
    from dask.base import compute
    from dask.delayed import delayed

    work = delayed(partial(_hits, score))
    counts = compute(*(work(*pair) for pair in paired(X, y)))  # type: ignore[no-untyped-call]
    right, n = np.sum(counts, axis=0)
    if not n:
        raise InputError("X has no rows")
    return float(right / n)
