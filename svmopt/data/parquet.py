"""Parquet files, alone or as a folder, for `read_data` and for Dask alike."""

import contextlib
import math
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from svmopt.arrays import arrow
from svmopt.arrays.checks import Array
from svmopt.arrays.memory import require_memory
from svmopt.arrays.threads import thread_count
from svmopt.data.columns import Columns
from svmopt.data.dataset import Dataset, Query, Schema
from svmopt.data.labels import as_numbers
from svmopt.data.source import folded, shown
from svmopt.errors import InputError

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"  # what writers name the folder of an empty cell
_TRUTHS = {"true": True, "false": False}
# Values decoded at once. One thread keeps them in its cache; several need enough to share.
_BATCH_VALUES = 2**17
_SHARED_BATCH_VALUES = 2**24
_BATCH_ROWS = 1024  # at least, however wide the table


@dataclass(frozen=True)
class ParquetFile:
    """A file, with the columns that the names of its folders hold, as in `year=2024/`."""

    path: Path
    constants: Mapping[str, Any] = field(default_factory=dict)

    @contextlib.contextmanager
    def opened(self, mapped: bool = False) -> Iterator[Any]:
        """pyarrow's reader. It gets an open file, as it would take some names for URLs."""
        if self.path.exists() and not self.path.is_file():
            raise InputError(f"{self.path} cannot be read as Parquet: it is not a regular file")
        opener = pa.memory_map if mapped else pa.OSFile
        try:
            with opener(os.fsencode(self.path.absolute())) as file:
                yield pq.ParquetFile(file, pre_buffer=False)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"{self.path} cannot be read as Parquet: {error}") from None

    def survey(self, query: Query) -> tuple[Schema, list[int]]:
        """The columns that `query` chooses, and the number of rows in each row group."""
        with self.opened() as file:
            stored = file.schema_arrow
            sizes = [file.metadata.row_group(k).num_rows for k in range(file.num_row_groups)]
        index = (stored.pandas_metadata or {}).get("index_columns", [])
        # pandas's index is no column, unless it is asked for by name.
        asked = {folded(name) for name in query.names()} if index else set()
        names = [name for name in stored.names if name not in index or folded(name) in asked]
        outside = [name for name in self.constants if name not in stored.names]
        columns = Columns(self.path, len(names + outside), names + outside, ordered=not outside)
        return columns.choose(query).schema, sizes


@dataclass(frozen=True)
class RowGroups:
    """Some consecutive row groups of a file."""

    file: ParquetFile
    groups: range
    first: int  # the number, in the file, of their first row
    rows: int
    threaded: bool = False  # whether to read them on all cores; Dask has threads of its own

    def features(self, names: Sequence[str]) -> Array:
        """These columns as a matrix."""
        shape = self.rows, len(names)
        # Arrow's pool reuses pages, where NumPy would fault in new ones; a worker must free them.
        pooled = pa.allocate_buffer(8 * math.prod(shape)) if self.threaded else None
        X = np.ndarray(shape, np.float64, pooled)
        done = 0
        for table in self._tables(names):
            out = X[done : done + table.num_rows]
            arrow.as_rows(table, self._place(names, done), out, self.threaded)
            done += table.num_rows
        return X

    def labels(self, name: str, numeric: bool = False, gaps: bool = False) -> NDArray[Any]:
        """A column as labels or as numbers. With `gaps`, an empty cell is "" or NaN."""
        if numeric and not gaps:
            return self.features([name])[:, 0]
        column = pa.concat_tables(self._tables([name])).column(0)
        labels = arrow.as_labels(column, None if gaps else self._place([name], 0))
        if numeric and labels.dtype == object:
            return np.array([_number_or_nan(label) for label in labels])
        return labels.astype(float) if numeric else labels

    def has_text(self, name: str) -> bool:
        """Whether a column's labels are text. No rows are read."""
        with self.file.opened() as file:
            stored = file.schema_arrow
        if name not in stored.names:
            return isinstance(self.file.constants[name], str)
        return arrow.is_text(stored.field(name).type)

    def _place(self, names: Sequence[str], before: int) -> arrow.Place:
        first = self.first + before + 1
        return lambda row, k: f"{self.file.path}, row {first + row}, column {shown(names[k])}"

    def _tables(self, names: Sequence[str]) -> Iterator[Any]:
        values = _SHARED_BATCH_VALUES if self.threaded else _BATCH_VALUES
        size = max(_BATCH_ROWS, values // len(names))
        threads = self.threaded and self.rows * len(names) > _BATCH_VALUES and thread_count() > 1
        with self.file.opened(mapped=self.threaded) as file:
            present = set(file.schema_arrow.names)
            stored = [name for name in dict.fromkeys(names) if name in present]
            outside = set(names) - present
            for batch in file.iter_batches(size, self.groups, stored, use_threads=threads):
                table = pa.Table.from_batches([batch])
                for name in outside:
                    constant = pa.repeat(self.file.constants[name], batch.num_rows)
                    table = table.append_column(name, constant)
                yield table.select(names)


def _number_or_nan(label: Any) -> float:
    try:
        return float(label)
    except ValueError:
        return np.nan


def read_parquet(path: Path, query: Query) -> Iterator[Dataset]:
    """The table in each of the `parquet_files`, with the columns of the first."""
    for file in parquet_files(path):
        data = _read_file(file, query)
        query = replace(query, like=query.like or data.schema)
        yield data


def _read_file(file: ParquetFile, query: Query) -> Dataset:
    schema, sizes = file.survey(query)
    assert schema.features is not None
    count = sum(sizes)
    if not count:
        return Dataset(np.empty((0, schema.n_features)), None, schema)
    require_memory(2 * count * schema.n_features, f"reading {file.path}", "train on its folder")
    whole = RowGroups(file, range(len(sizes)), 0, count, threaded=True)
    X = whole.features(schema.features)
    y = None if schema.target is None else whole.labels(schema.target, query.numeric, query.gaps)
    return Dataset(X, y, schema)


def parquet_files(path: Path) -> list[ParquetFile]:
    """The file at this path, or those of a folder."""
    return _in_folder(path) if path.is_dir() else [ParquetFile(path)]


def _in_folder(folder: Path) -> list[ParquetFile]:
    """The Parquet files in a folder and below it, with part.2 before part.10."""

    def natural(path: Path) -> list[Any]:
        return [int(s) if k % 2 else s for k, s in enumerate(re.split(r"(\d+)", path.as_posix()))]

    paths = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in (".parquet", ".parq", ".pq")
        and path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not paths:
        raise InputError(f"{folder} is a folder with no Parquet files in it")
    paths.sort(key=natural)
    cells = [_folder_cells(path.relative_to(folder)) for path in paths]
    names = {name for row in cells for name in row}
    values = {name: _values({row[name] for row in cells if name in row}) for name in names}
    return [
        ParquetFile(path, {name: values[name][text] for name, text in row.items()})
        for path, row in zip(paths, cells, strict=True)
    ]


def _folder_cells(path: Path) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
    return {urllib.parse.unquote(name): urllib.parse.unquote(text) for name, text in pairs}


def _values(texts: set[str]) -> dict[str, Any]:
    """What the texts of one column mean. They are taken together, so that all files agree."""
    filled = sorted(texts - {_NULL_FOLDER})
    values: list[Any] = filled
    if all(text.lower() in _TRUTHS for text in filled):
        values = [_TRUTHS[text.lower()] for text in filled]
    elif (numbers := as_numbers(filled)) is not None:
        values = numbers.tolist()
    return {_NULL_FOLDER: None, **dict(zip(filled, values, strict=True))}
