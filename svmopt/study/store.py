"""The study file: CSV with one line a row, only ever added to. See docs/comparing.md."""

import contextlib
import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from svmopt.arrays.atomic import replacing
from svmopt.errors import InputError
from svmopt.study.row import Reading, Row
from svmopt.study.samples import without_points

FORMAT = 2
_MARK = "svmopt_study"  # heads the first column, which holds each line's format
_COLUMNS = [item.name for item in fields(Row)]

# A spreadsheet may split a line at another separator than the comma, so a cell may begin after any.
_CELL_START = r"""(?<![^\s,;|:"])"""
_FORMULA = r"(?='*[-=+@])"  # quotes that are there already get one more, so that it can be undone
_NEEDS_QUOTE = re.compile(f"^(?=')|{_CELL_START}{_FORMULA}")
_ADDED_QUOTE = {1: re.compile("^'"), 2: re.compile(f"^'|{_CELL_START}'{_FORMULA}")}  # by format


def _reading(values: list[Any]) -> Reading:
    return Reading(*(tuple(value) if isinstance(value, list) else value for value in values))


_PARSERS: dict[Any, Callable[[str], Any]] = {
    str: str,
    float: lambda text: float(text or "nan"),
    bool: {"true": True, "false": False}.__getitem__,
    int | None: lambda text: int(text) if text else None,
    tuple[float, ...]: lambda text: tuple(json.loads(text)),
    tuple[Reading, ...]: lambda text: tuple(map(_reading, json.loads(text))),
    bool | None: {"true": True, "false": False, "": None}.__getitem__,
    dict[str, Any]: json.loads,
    dict[str, float]: json.loads,
}
_PARSER_OF = {item.name: _PARSERS[item.type] for item in fields(Row)}


def cell(value: Any) -> str:
    """A value as CSV text. Text that a spreadsheet would take for a formula gets a quote."""
    if isinstance(value, str):
        return _NEEDS_QUOTE.sub("'", value)
    if isinstance(value, bool | tuple | dict):
        return json.dumps(value, separators=(",", ":"))
    return "" if value is None or value != value else str(value)


def _line(cells: list[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()


def is_study(path: Path) -> bool:
    """Whether there is a study file at this path."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MARK) + 1) == f"{_MARK},".encode()


def read(path: Path) -> tuple[list[str], list[Row], int]:
    """The columns, the rows, and the length in bytes without a last line that was cut short."""
    if not is_study(path):
        fault = "is not a study file, and is left as it is" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}")
    whole, end, _ = path.read_bytes().rpartition(b"\n")
    lines = csv.reader(line.decode() for line in whole.split(b"\n"))
    rows = []
    try:
        columns = next(lines)[1:]
        for version, *cells in filter(None, lines):
            if int(version) > FORMAT:
                raise InputError(f"{path} is in format {version}; upgrade svmopt to read it")
            rows.append(_row(int(version), columns, cells))
        if not columns or set(columns) - set(_COLUMNS):
            raise ValueError("unknown columns")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, csv.Error) as error:
        raise InputError(
            f"{path}, line {lines.line_num}, is damaged ({error}); delete that line to go on"
        ) from None
    return columns, rows, len(whole) + len(end)


def _row(version: int, columns: list[str], cells: list[str]) -> Row:
    quote = _ADDED_QUOTE[version]
    texts = [quote.sub("", text) if "'" in text else text for text in cells]
    named = zip(columns, texts, strict=True)
    return Row(**{name: _PARSER_OF[name](text) for name, text in named})


class Store:
    """A study file that is open for more rows."""

    def __init__(self, file: BinaryIO, columns: list[str], rows: list[Row]) -> None:
        self._file = file
        self._columns = columns
        self._by_key = {row.key: row for row in rows}
        self._latest = {row.place: row.key for row in rows}

    def recall(self, key: str) -> Row | None:
        """The row of this very run, if there is one."""
        row = self._by_key.get(key)
        if row is None or row.status == "unavailable":  # it may have been installed since
            return None
        if self._latest[row.place] != key:  # a reader takes the last row for each place
            self.add(row)
        return row

    def add(self, row: Row) -> None:
        """Put a row on the disk, without the training rows in its sketch."""
        row = replace(row, sketch=without_points(row.sketch))
        self._file.write(_line([str(FORMAT), *(cell(getattr(row, c)) for c in self._columns)]))
        self._file.flush()
        os.fsync(self._file.fileno())


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Store]:
    """Open or begin a study file, for one writer at a time."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and (path.stat().st_size or not path.is_file()) and not is_study(path):
        raise InputError(f"{path} is not a study file, and is left as it is")
    real = path.resolve()
    try:
        held = FileLock(real.with_name(f".{real.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise InputError(f"another study is writing to {path}") from None
    with held:
        if not path.exists() or not path.stat().st_size:
            with replacing(path) as draft:
                draft.write_bytes(_line([_MARK, *_COLUMNS]))
        columns, rows, length = read(path)
        with path.open("r+b") as file:
            file.truncate(length)
            file.seek(length)
            yield Store(file, columns, rows)
