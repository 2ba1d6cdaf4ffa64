"""Train on Parquet files, each read where it is needed and never by the driver."""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from svmopt.arrays.checks import Array
from svmopt.data.dataset import Query, Schema
from svmopt.data.parquet import ParquetFile, RowGroups, parquet_files
from svmopt.distributed.access import connected, require
from svmopt.distributed.solving import solve
from svmopt.distributed.table import Readers
from svmopt.errors import InputError
from svmopt.model.expansion import Expansion
from svmopt.model.scaling import Moments, Scaling
from svmopt.problems.tasks import Target, task_named
from svmopt.solving.solution import Solution

_PARTITION_VALUES = 2**22  # row groups are joined until they hold this many: 32 MiB


@dataclass(frozen=True)
class _Partition:
    """Some rows, and their file's own spelling of the columns' names."""

    rows: RowGroups
    features: Sequence[str]
    target: str
    numeric: bool  # whether the target is a quantity

    def X(self, scaling: Scaling | None = None) -> Array:
        X = self.rows.features(self.features)
        return X if scaling is None else scaling(X, overwrite=True)

    def y(self) -> NDArray[Any]:
        return self.rows.labels(self.target, self.numeric)


def _partitions(file: ParquetFile, like: Schema, numeric: bool) -> Iterator[_Partition]:
    own, sizes = file.survey(Query(like.target, like=like))
    assert own.features is not None
    assert own.target is not None
    width = own.n_features + 1
    start = first = rows = 0
    for stop, size in enumerate(sizes, 1):
        rows += size
        if rows and (stop == len(sizes) or (rows + sizes[stop]) * width > _PARTITION_VALUES):
            groups = RowGroups(file, range(start, stop), first, rows)
            yield _Partition(groups, own.features, own.target, numeric)
            start = stop
            first += rows
            rows = 0


def _files(source: Any) -> list[ParquetFile]:
    paths = [source] if isinstance(source, str | os.PathLike) else source
    files = [file for path in paths for file in parquet_files(Path(path).absolute())]
    if not files:
        raise InputError("there are no Parquet files to train on")
    return files


def _columns(file: ParquetFile, target: str | None, features: Sequence[str] | None) -> Schema:
    """The target is found as `read_data` finds it, whichever features are picked."""
    if target is None or features is None:
        usual = file.survey(Query(target))[0]
        target = usual.target
        features = usual.features if features is None else features
    if not features or target in features:
        raise InputError(f"the features must be one or more columns other than {target!r}")
    return file.survey(Query(target, like=Schema(len(features), list(features))))[0]


def _in_one_spelling(weights: Mapping[Any, Any], text: bool) -> Any:
    """Of class weights that name each label both as text and as a value, the labels' own kind."""
    own = {label: weight for label, weight in weights.items() if isinstance(label, str) == text}
    return own if 2 * len(own) >= len(weights) else weights


def _scaling(parts: list[_Partition], width: int, client: Any) -> Scaling:
    """The scaling that standardises each column, from one pass."""
    name = f"rows-{uuid.uuid4().hex}"
    chunks = tuple(part.rows.rows for part in parts), (width,)
    graph = {(name, k, 0): (partial(part.X),) for k, part in enumerate(parts)}
    X = require("dask.array").Array(graph, name, chunks, float)
    mean, deviation = require("dask").compute(X.mean(axis=0), X.std(axis=0), scheduler=client)
    return Moments(X.shape[0], mean, deviation).scaling()


def train_parquet(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    target: str | None = None,
    C: float = 1.0,
    *,
    task: str = "classification",
    features: Sequence[str] | None = None,
    scale: bool = False,
    scheduler: str | None = None,
    client: Any = None,
    class_weight: Any = None,
    **options: Any,
) -> tuple[Solution, list[str], str]:
    """`solve` on Parquet files or a folder of them; also the features' and the target's names.

    By default the target is the one that `read_data` picks, and the features are all the others.
    With `scale` the certificate is that of standardised columns, but the model takes rows as they
    are. `scheduler` is the address of a cluster, whose workers must see the same paths.
    """
    require("dask")
    files = _files(source)
    schema = _columns(files[0], target, features)
    numeric = task_named(task).target is Target.NUMBERS
    parts = [part for file in files for part in _partitions(file, schema, numeric)]
    if not parts:
        raise InputError("the Parquet files have no rows")
    assert schema.features is not None
    assert schema.target is not None

    weights = class_weight
    if isinstance(weights, Mapping):
        weights = _in_one_spelling(weights, text=parts[0].rows.has_text(parts[0].target))
    with connected(scheduler, client) as cluster:
        scaling = _scaling(parts, schema.n_features, cluster) if scale else None
        pairs = [(partial(part.X, scaling), partial(part.y)) for part in parts]
        X = Readers(pairs, (sum(part.rows.rows for part in parts), schema.n_features))
        solution = solve(X, None, C, task=task, class_weight=weights, client=cluster, **options)
    solution = replace(solution, features=tuple(schema.features))
    if scaling is not None:
        solution = replace(solution, expansion=Expansion.of(scaling.folded_into(solution.function)))
    return solution, [*schema.features], schema.target
