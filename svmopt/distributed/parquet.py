"""Train on Parquet files, each read where it is needed and never by the driver."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmopt.core.arrays import Array
from svmopt.core.errors import InputError
from svmopt.distributed.access import connected, require
from svmopt.distributed.table import Readers
from svmopt.distributed.training import solve
from svmopt.files.parquet import parquet_files
from svmopt.solving.solution import Solution

_PARTITION_VALUES = 2**22  # row groups are joined until they hold this many: 32 MiB
_BATCH_VALUES = 2**17  # turned from columns into rows at once, so that it happens in the cache


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with require("pyarrow.parquet").ParquetFile(path) as file:
            yield file
    except (require("pyarrow").ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


@dataclass(frozen=True)
class _Piece:
    """Some row groups of a file: one partition."""

    path: Path
    groups: range
    first: int  # the number, in the file, of its first row
    rows: int

    def _refuse(self, row: int, column: str) -> InputError:
        place = f"{self.path}, row {self.first + row + 1}, column {column!r}"
        return InputError(f"{place}: the cell is empty, NaN or infinite")

    def _numbers(self, batch: Any, column: str) -> Any:
        try:
            return batch[column].cast("float64", safe=False).to_numpy(zero_copy_only=False)
        except require("pyarrow").ArrowException as error:
            raise InputError(f"{self.path}, column {column!r} is not numeric: {error}") from None

    def features(self, names: list[str], scaling: tuple[Array, Array] | None = None) -> Array:
        X, done = np.empty((self.rows, len(names))), 0
        with _opened(self.path) as file:
            size = max(1024, _BATCH_VALUES // len(names))
            for batch in file.iter_batches(size, self.groups, names, use_threads=False):
                block = np.array([self._numbers(batch, name) for name in names]).T
                if not np.isfinite(block).all():
                    row, column = np.argwhere(~np.isfinite(block))[0]
                    raise self._refuse(done + row, names[column])
                X[done : done + len(block)] = (
                    (block - scaling[0]) / scaling[1] if scaling else block
                )
                done += len(block)
        return X

    def labels(self, name: str, kind: Any) -> NDArray[Any]:
        with _opened(self.path) as file:
            column = file.read_row_groups(self.groups, [name], use_threads=False)[name].cast(kind)
        missing = column.is_null(nan_is_null=True).to_numpy()
        if missing.any():
            raise self._refuse(int(missing.argmax()), name)
        return np.asarray(column.to_numpy())


def _pieces(path: Path, columns: list[str]) -> Iterator[_Piece]:
    with _opened(path) as file:
        present = set(file.schema_arrow.names)
        sizes = [file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)]
    if absent := [name for name in columns if name not in present]:
        raise InputError(f"{path} has no column {absent[0]!r}")
    start = first = rows = 0
    for stop, size in enumerate(sizes, 1):
        rows += size
        if rows and (stop == len(sizes) or (rows + sizes[stop]) * len(columns) > _PARTITION_VALUES):
            yield _Piece(path, range(start, stop), first, rows)
            start, first, rows = stop, first + rows, 0


def _label_type(stored: Any) -> Any:
    """Labels are booleans, whole numbers or floats where the column is, and otherwise text."""
    arrow = require("pyarrow")
    stored = stored.value_type if arrow.types.is_dictionary(stored) else stored
    if arrow.types.is_floating(stored) or arrow.types.is_decimal(stored):
        return arrow.float64()
    if arrow.types.is_integer(stored):
        return arrow.int64()
    return stored if arrow.types.is_boolean(stored) else arrow.large_string()


def _in_one_spelling(weights: Any, text: bool) -> Any:
    """Of class weights that name each label both as text and as a value, the labels' own kind."""
    if not isinstance(weights, Mapping):
        return weights
    own = {label: weight for label, weight in weights.items() if isinstance(label, str) == text}
    return own if 2 * len(own) >= len(weights) else weights


def _scaling(pieces: list[_Piece], features: list[str], client: Any) -> tuple[Array, Array]:
    """Each column's mean and standard deviation, from one pass."""
    name, chunks = f"rows-{uuid.uuid4().hex}", (tuple(p.rows for p in pieces), (len(features),))
    graph = {(name, k, 0): (partial(p.features, features),) for k, p in enumerate(pieces)}
    X = require("dask.array").Array(graph, name, chunks, float)
    moments = X.mean(axis=0), X.std(axis=0), X.min(axis=0) < X.max(axis=0)
    mean, spread, varied = require("dask").compute(*moments, scheduler=client)
    return mean, np.where(varied & (spread > 0), spread, 1.0)  # a constant's spread is rounding


def _unscaled(solution: Solution, mean: Array, spread: Array) -> Solution:
    """A solution on standardised columns, as a model of the columns themselves."""
    scaled = solution.function
    shift = mean if scaled.shift is None else mean + spread * scaled.shift
    return replace(solution, function=replace(scaled, coef=scaled.coef / spread, shift=shift))


def train_parquet(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    target: str | None = None,
    C: float = 1.0,
    *,
    features: Sequence[str] | None = None,
    scale: bool = False,
    scheduler: str | None = None,
    client: Any = None,
    class_weight: Any = None,
    **options: Any,
) -> tuple[Solution, list[str], str]:
    """`solve` on Parquet files or a folder of them; also the features' and the target's names.

    By default the target is the last column, and the features are all the others. With `scale`
    the certificate is that of standardised columns, but the model takes rows as they are.
    `scheduler` is the address of a cluster, whose workers must see the files at the same paths.
    """
    if isinstance(source, str | os.PathLike):
        source = parquet_files(Path(source)) if Path(source).is_dir() else [source]
    paths = [Path(path).absolute() for path in source]
    if not paths:
        raise InputError("there are no Parquet files to train on")
    with _opened(paths[0]) as file:
        schema = file.schema_arrow
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = [name for name in schema.names if name not in index]
    target = names[-1] if target is None else target
    features = [name for name in names if name != target] if features is None else list(features)
    if not features or target in features:
        raise InputError(f"the features must be one or more columns other than {target!r}")
    pieces = [piece for path in paths for piece in _pieces(path, [*features, target])]
    if not pieces:
        raise InputError("the Parquet files have no rows")

    kind = _label_type(schema.field(target).type)
    weights = _in_one_spelling(class_weight, kind == "large_string")
    with connected(scheduler, client) as cluster:
        scaling = _scaling(pieces, features, cluster) if scale else None
        pairs = [
            (partial(p.features, features, scaling), partial(p.labels, target, kind))
            for p in pieces
        ]
        X = Readers(pairs, (sum(p.rows for p in pieces), len(features)))
        solution = solve(X, None, C, class_weight=weights, client=cluster, **options)
    return _unscaled(solution, *scaling) if scaling else solution, features, target
