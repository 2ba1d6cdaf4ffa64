"""Parquet files, alone or as a folder."""

import contextlib
import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from svmopt.core.arrays import Array
from svmopt.core.errors import InputError
from svmopt.core.memory import require_memory
from svmopt.files.columns import Columns
from svmopt.files.dataset import Dataset, Query
from svmopt.files.source import shown

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}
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


def connection() -> Any:
    """A private database in memory, which downloads nothing, writes nothing and prints nothing."""
    import duckdb

    database = duckdb.connect(config=_SETTINGS)
    database.execute("SET enable_progress_bar = false")
    return database


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import duckdb

    # Absolute and escaped, the name cannot be taken for a URL or a pattern.
    name = glob.escape(str(path.absolute())).replace("'", "''")
    try:
        with connection() as database:
            yield database.sql(f"FROM read_parquet('{name}', hive_partitioning = false)")
    except (duckdb.Error, UnicodeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} cannot be read as Parquet: {cause}") from None
    except RuntimeError as error:  # how DuckDB passes on Ctrl-C
        raise (
            error.__cause__ if isinstance(error.__cause__, KeyboardInterrupt) else error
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
        wanted = [f"coalesce(try_cast(#{k + 1} AS DOUBLE), 'nan'::DOUBLE)" for k in used]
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
        if fault := _first_fault(checked):
            row, column = fault[0], used[fault[1]]
            [(cell,)] = table.select(f"#{column + 1}::VARCHAR").limit(1, row).fetchall()
            cause = f"{shown(cell)} is not a finite number" if cell else "the cell is empty"
            raise InputError(f"{path}, row {row + 1}, {columns.title(column)}: {cause}")
    y = None if choice.target is None else np.asarray(values.pop())
    return Dataset(_stacked(values), y, choice.schema)


def _stacked(columns: list[Array]) -> Array:
    """Columns as a C-ordered matrix, copied in pieces that stay in the cache."""
    X = np.empty((len(columns[0]), len(columns)))
    step = max(2048, 2**16 // len(columns))
    for start in range(0, len(X), step):
        X[start : start + step] = np.array([column[start : start + step] for column in columns]).T
    return X


def _first_fault(columns: list[Array]) -> tuple[int, int] | None:
    """The row and column of the first value that is not finite."""
    finite = ((np.isfinite(column), k) for k, column in enumerate(columns))
    return min(((int(good.argmin()), k) for good, k in finite if not good.all()), default=None)
