"""Parquet files, alone or as a folder."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from svmopt.core.arrays import require_memory
from svmopt.core.errors import InputError
from svmopt.files.columns import Columns
from svmopt.files.dataset import Dataset, Query
from svmopt.files.engine import as_double, connection, first_fault, literal, stacked
from svmopt.files.source import shown

_AS_THEY_ARE = ("boolean", "float", "double", "tinyint", "smallint", "integer", "bigint")


def parquet_files(folder: Path) -> list[Path]:
    """The Parquet files in a folder and below it, with part.2 before part.10."""

    def natural(file: Path) -> list[Any]:
        return [int(s) if k % 2 else s for k, s in enumerate(re.split(r"(\d+)", file.as_posix()))]

    files = [
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in (".parquet", ".parq", ".pq")
        and file.is_file()
        and not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{folder} is a folder with no Parquet files in it")
    return sorted(files, key=natural)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import duckdb

    try:
        with connection() as database:
            yield database.sql(f"FROM read_parquet({literal(path)}, hive_partitioning = false)")
    except (duckdb.Error, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}"
        ) from None


def parquet_columns(path: Path) -> Columns:
    """The columns of a file, without reading its rows."""
    with _opened(path) as table:
        return Columns(path, len(table.columns), table.columns)


def read_parquet(path: Path, query: Query) -> Dataset:
    """The table in one file."""
    with _opened(path) as table:
        columns = Columns(path, len(table.columns), table.columns)
        choice, count = columns.choose(query), table.shape[0]
        require_memory(2 * count * len(choice.features), f"reading {path}", "train on its folder")
        used = choice.features + ([] if choice.target is None else [choice.target])
        wanted = [as_double(f"#{k + 1}") for k in used]
        if choice.target is not None and not query.numeric:
            kind = table.types[choice.target].id.removeprefix("u")
            if kind != "decimal":
                wanted[-1] = f"#{choice.target + 1}" + "::VARCHAR" * (kind not in _AS_THEY_ARE)
        selection = ", ".join(f"{value} AS v{k}" for k, value in enumerate(wanted))
        values = list(table.select(selection).fetchnumpy().values())
        checked = [
            np.asarray(column)
            if column.dtype.kind == "f" and not np.ma.is_masked(column)
            else np.where(np.ma.getmaskarray(column), np.nan, 0)
            for column in values
        ]
        if query.gaps and choice.target is not None:
            checked.pop()
            if np.ma.is_masked(values[-1]):
                values[-1] = values[-1].astype(object).filled("")
        if fault := first_fault(checked):
            row, column = fault[0], used[fault[1]]
            [(cell,)] = table.select(f"#{column + 1}::VARCHAR").limit(1, row).fetchall()
            cause = f"{shown(cell)} is not a finite number" if cell else "the cell is empty"
            raise InputError(f"{path}, row {row + 1}, {columns.title(column)}: {cause}")
    y = None if choice.target is None else np.asarray(values.pop())
    return Dataset(stacked(values), y, choice.schema)
