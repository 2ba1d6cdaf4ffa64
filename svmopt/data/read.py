"""`read_data`: one file, a folder, or several files that must agree."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack, overload

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import MAX_FEATURES, as_count
from svmopt.arrays.memory import allocating
from svmopt.data.dataset import Dataset, Query, Schema
from svmopt.data.formats import read_files
from svmopt.data.precomputed import own_columns
from svmopt.data.source import FilePath, as_path
from svmopt.data.svmlight import numbered_from
from svmopt.errors import InputError, SvmoptWarning, TooLargeError

Pair = tuple[Any, Any]


class Options(TypedDict, total=False):
    """The keywords of `read_data`."""

    columns: Sequence[str] | None
    ignore: Sequence[str | int]
    n_features: int | None
    zero_based: bool | None
    header: bool | None
    decimal: str | None
    precomputed: bool


@overload
def read_data(path: FilePath, target: str | int | None = None, **_: Unpack[Options]) -> Pair: ...
@overload
def read_data(
    path: list[Any] | tuple[Any, ...], target: str | int | None = None, **_: Unpack[Options]
) -> list[Pair]: ...
def read_data(
    path: FilePath | Sequence[FilePath],
    target: str | int | None = None,
    *,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str | int] = (),
    n_features: int | None = None,
    zero_based: bool | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    precomputed: bool = False,
) -> Pair | list[Pair]:
    """(X, y) from a LIBSVM, CSV, TSV or Parquet file. X is CSR for LIBSVM, and otherwise dense.

    A list of files, the training file first, gives a list of (X, y) with the same features.
    In a table, `target` is the name or position of y, `ignore` lists columns to leave out, and
    `columns` names the features to take, in order. With `columns` or `n_features`, a file need have
    no target, and y is then None. `n_features` pads or cuts a LIBSVM file to a training file's
    width. `zero_based`, `header` and `decimal` ("." or ",") settle what is otherwise detected.
    `precomputed` says that the rows are kernel values, which LIBSVM text begins with `0:serial`.
    """
    paths: list[Any] = list(path) if isinstance(path, list | tuple) else [path]
    if not paths:
        raise InputError("the list of files is empty")
    like = _wanted(columns, n_features)
    ignored = [ignore] if isinstance(ignore, str) else list(ignore)
    query = Query(target, ignored, header, decimal, zero_based, like, precomputed=precomputed)
    pairs = [(data.X, data.y) for data in read_alike(paths, query)]
    return pairs if isinstance(path, list | tuple) else pairs[0]


def read_alike(paths: list[Any], query: Query) -> list[Dataset]:
    """The contents of a training file, and of any others with its features."""
    like = query.like
    with allocating:
        sets = _read_together(paths, query)
    if like and query.zero_based is None and len(sets) == 1:
        _warn_if_either(sets[0], like.n_features, paths[0])
    sets = _aligned(sets, paths, like)
    if query.precomputed and len(sets) > 1 and sets[0].serials is not None:
        order = own_columns(sets[0], paths[0])
        sets = [replace(data, X=data.X[:, order]) for data in sets]
    return sets


def _wanted(columns: Sequence[str] | None, n_features: int | None) -> Schema | None:
    if columns is not None:
        names = [columns] if isinstance(columns, str) else [str(name) for name in columns]
        return Schema(len(names), names)
    if n_features is None:
        return None
    width = as_count(n_features, "n_features")
    if width > MAX_FEATURES:
        raise TooLargeError(f"n_features is past the limit of {MAX_FEATURES:,}")
    return Schema(width)


def _read_together(paths: list[Any], query: Query) -> list[Dataset]:
    """The first file, and the others with its columns and its kind of label."""
    first = read_whole(paths[0], query)
    # The first file has settled the target and what to ignore, and a later one may lack both.
    later = replace(query, target=None, ignore=(), like=first.schema, together=True)
    sets = [first]
    for path in paths[1:]:
        data = read_whole(path, later)
        if first.y is not None and first.y.dtype == object and data.typed is not None:
            data = replace(data, y=np.array(data.typed, object)[data.codes])
        sets.append(data)
    return sets


def _warn_if_either(data: Dataset, width: int, path: Any) -> None:
    """A file that has neither the index 0 nor the last index from 1 may count from either."""
    unsettled = data.schema.first_index == 1 and sp.issparse(data.X) and data.X.nnz
    if unsettled and data.X.shape[1] != width:
        warnings.warn(
            f"{path} is read with indices from 1, but could count from 0; give zero_based, or "
            "read it with its training file, as in read_data([train, test])",
            SvmoptWarning,
            stacklevel=4,
        )


def _aligned(sets: list[Dataset], paths: list[Any], like: Schema | None) -> list[Dataset]:
    """LIBSVM text with one first index and one width. A table's width cannot change."""
    if any(data.schema.first_index == 0 for data in sets):
        sets = [
            replace(data, X=numbered_from(data.X, -1)) if data.schema.first_index else data
            for data in sets
        ]
    fixed = [data.X.shape[1] for data in sets if not sp.issparse(data.X)]
    width = like.n_features if like else next(iter(fixed), max(data.X.shape[1] for data in sets))
    for data, path in zip(sets, paths, strict=True):
        if sp.issparse(data.X):
            data.X.resize(data.X.shape[0], width)
        elif data.X.shape[1] != width:
            raise InputError(f"{path} has {data.X.shape[1]:,} values in a row, not {width:,}")
    return sets


def read_whole(path: FilePath, query: Query) -> Dataset:
    """The contents of a file, or of a folder of Parquet files."""
    return joined(list(read_parts(path, query)))


def read_parts(path: FilePath, query: Query) -> Iterator[Dataset]:
    """The contents of a file, or of each file in a folder of Parquet files."""
    path = as_path(path)
    empty = True
    if query.decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {query.decimal!r}')
    for data in read_files(path, query):
        if data.X.shape[0]:
            empty = False
            yield data
    if empty:
        raise InputError(f"{path} has no rows")


def joined(parts: list[Dataset]) -> Dataset:
    """The parts of a folder as one."""
    if len(parts) == 1:
        return parts[0]
    targets = [part.y for part in parts if part.y is not None]
    if 0 < len(targets) < len(parts):
        raise InputError("only some of the folder's files have the target column")
    y = np.concatenate(targets) if targets else None
    return Dataset(np.concatenate([part.X for part in parts]), y, parts[0].schema)
