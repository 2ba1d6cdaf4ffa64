"""DuckDB, held to local files."""

import contextlib
import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from svmopt.core.arrays import Array

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}


@contextlib.contextmanager
def connection() -> Iterator[Any]:
    """A private database in memory, which downloads nothing and prints nothing."""
    import duckdb

    with duckdb.connect(config=_SETTINGS) as database:
        database.execute("SET enable_progress_bar = false")
        try:
            yield database
        except RuntimeError as error:  # how DuckDB passes on Ctrl-C
            if isinstance(error.__cause__, KeyboardInterrupt):
                raise error.__cause__ from None
            raise


def quoted(text: str) -> str:
    """Text as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def literal(path: Path) -> str:
    """An SQL string that DuckDB takes for this one file, and not for a pattern or a URL."""
    return quoted(glob.escape(str(path.absolute())))


def as_double(expression: str) -> str:
    """SQL for a value as a number, or NaN."""
    return f"coalesce(try_cast({expression} AS DOUBLE), 'nan'::DOUBLE)"


def stacked(columns: list[Array]) -> Array:
    """Columns as a C-ordered matrix, copied in pieces that stay in the cache."""
    X = np.empty((len(columns[0]), len(columns)))
    step = max(2048, 2**16 // len(columns))
    for start in range(0, len(X), step):
        X[start : start + step] = np.array([column[start : start + step] for column in columns]).T
    return X


def first_fault(columns: list[Array]) -> tuple[int, int] | None:
    """The row and column of the first value that is not finite."""
    faults = [(np.isfinite(column), k) for k, column in enumerate(columns)]
    return min(((int(good.argmin()), k) for good, k in faults if not good.all()), default=None)
