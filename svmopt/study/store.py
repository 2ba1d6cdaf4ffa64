"""The study file: CSV with one line a row, only ever added to. See docs/study-files.md."""

import contextlib
import csv
import io
import json
import math
import os
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from filelock import FileLock, Timeout

from svmopt.arrays.atomic import replacing
from svmopt.errors import InputError
from svmopt.study.row import Key, Place, Reading, Row, plain
from svmopt.study.samples import without_points

FORMAT = 3
_MARK = "svmopt_study"  # heads the first column, which holds each line's format
_COLUMNS = [item.name for item in fields(Row)]
_NEEDED = ("problem", "backend", "tol", "status")
_BEGINNING = re.compile(rb"\W{0,8}svmopt_study\W")  # after a byte order mark, quotes or an index

# A spreadsheet may split a line at another separator than the comma, so a cell may begin after any.
_CELL_START = r"""(?<![^\s,;|:"])"""
_FORMULA = r"(?='*[-=+@])"  # quotes that are there already get one more, so that it can be undone
_NEEDS_QUOTE = re.compile(f"^(?=')|{_CELL_START}{_FORMULA}")
_ADDED_QUOTE = re.compile(f"^'|{_CELL_START}'{_FORMULA}")
_ADDED_IN_FORMAT_1 = re.compile("^'")
# JSON has escapes of its own, with which it stays JSON.
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_FORMULA_SIGN = re.compile(f"{_CELL_START}[-=+@]")


def _reading(values: list[Any]) -> Reading:
    reading = Reading(*values)  # earlier formats have its first three
    return reading._replace(metrics=tuple(reading.metrics))


def _truth(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]  # a spreadsheet writes TRUE


_PARSERS: dict[Any, Callable[[str], Any]] = {
    str: str,
    float: lambda text: float(text) if text else math.nan,
    bool: _truth,
    int | None: lambda text: int(text.removesuffix(".0")) if text else None,  # as pandas writes
    tuple[float, ...]: lambda text: tuple(json.loads(text)),
    tuple[Reading, ...]: lambda text: tuple(map(_reading, json.loads(text))),
    bool | None: lambda text: _truth(text) if text else None,
    dict[str, Any]: json.loads,
    dict[str, float]: json.loads,
}
_PARSER_OF = {item.name: _PARSERS[item.type] for item in fields(Row)}


def cell(value: Any) -> str:
    """A value as CSV text. Text that a spreadsheet would take for a formula gets a quote."""
    if isinstance(value, str):
        return _NEEDS_QUOTE.sub("'", value)
    if isinstance(value, bool | tuple | dict):
        text = json.dumps(value, separators=(",", ":"), default=plain)
        return _JSON_STRING.sub(_without_formulas, text)
    return "" if value is None or value != value else str(value)


def _without_formulas(string: re.Match[str]) -> str:
    return _FORMULA_SIGN.sub(lambda sign: f"\\u{ord(sign[0]):04x}", string[0])


def _line(cells: list[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()


def _line_of(row: Row) -> bytes:
    return _line([str(FORMAT), *(cell(getattr(row, name)) for name in _COLUMNS)])


def is_study(path: Path) -> bool:
    """Whether there is a study file at this path."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_BEGINNING.match(file.read(2 * len(_MARK))))


def read(path: Path) -> tuple[list[str], list[Row], int]:
    """The columns, the rows, and the length in bytes without a last line that was cut short."""
    if not is_study(path):
        fault = "is not a study file, and is left as it is" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}")
    content = path.read_bytes()
    whole, end, last = content.rpartition(b"\n")
    lines = csv.reader(line.decode("utf-8-sig") for line in whole.split(b"\n"))
    try:
        mark, *columns = next(lines) or [""]
        if end and mark != _MARK:
            raise InputError(
                f"its first column must be {_MARK}; save it with commas between the cells, decimal "
                "points and no index"
            )
        rows = [_row(columns, cells) for cells in lines if any(map(str.strip, cells))]
        _check_columns(columns)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise InputError(
            f"{path}, line {lines.line_num}, is damaged ({error}); mend or delete that line"
        ) from None
    if unended := _unended(columns, last):
        return columns, [*rows, unended], len(content)
    return columns, rows, len(whole) + len(end)


def _check_columns(columns: list[str]) -> None:
    if unknown := [name for name in columns if name not in _PARSER_OF]:
        raise InputError(f"its column {unknown[0]!r} is not a study's; remove it")
    if missing := [name for name in _NEEDED if name not in columns]:
        raise InputError(f"it is damaged, and has no column {missing[0]!r}")


def _row(columns: list[str], line: list[str]) -> Row:
    version, *cells = line
    if not version.isdecimal():
        raise ValueError(f"its format is {reprlib.repr(version)}")
    if int(version) > FORMAT:
        raise InputError(f"it is in format {version}; upgrade svmopt to read it")
    _check_columns(columns)
    if len(cells) != len(columns):
        raise ValueError(f"it has {len(line)} cells, and the heading {len(columns) + 1}")
    quote = _ADDED_IN_FORMAT_1 if int(version) == 1 else _ADDED_QUOTE
    values = {}
    for name, text in zip(columns, cells, strict=True):
        parse = _PARSER_OF[name]
        try:
            values[name] = parse(quote.sub("", text) if parse is str and "'" in text else text)
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"its {name} is {reprlib.repr(text)}") from None
    if not values["tol"] > 0:
        raise ValueError("it has no tol")
    return Row(**values)


def _unended(columns: list[str], line: bytes) -> Row | None:
    """The row of a last line that lacks only its end, as an editor may leave it. `key` is last."""
    try:
        row = _row(columns, next(csv.reader([line.decode()])))
    except (ValueError, csv.Error):
        return None
    key = Key.of(row.key)
    whole = 0 < len(key.problem) == len(key.backend) and key.seed == cell(row.seed)
    return row if whole else None


def current(rows: Iterable[Row]) -> list[Row]:
    """Of a file's lines, those that no later one has replaced.

    A place has current rows under each criterion: the last line, and the other seeds of that same
    run. A row from before there were criteria gives way to any that has one.
    """
    runs: dict[Place, dict[str, _Run]] = {}
    for row in rows:
        _note(runs, row)
    return [row for place in runs.values() for run in place.values() for row in run.rows.values()]


class _Run(NamedTuple):
    """One backend on one problem under one set of rules, with a row for each seed."""

    key: str
    rows: dict[int | None, Row]


def _note(runs: dict[Place, dict[str, _Run]], row: Row) -> None:
    place = runs.setdefault(row.place, {})
    if row.criterion:
        place.pop("", None)
    key = Key.of(row.key).run
    if row.criterion not in place or place[row.criterion].key != key:
        place[row.criterion] = _Run(key, {})
    place[row.criterion].rows[row.seed] = row


class Store:
    """A study file that is open for more rows."""

    def __init__(self, file: BinaryIO, rows: list[Row]) -> None:
        self._file = file
        # A solver that was unavailable may have been installed since.
        self._by_key = {row.key: row for row in rows if row.status != "unavailable"}
        bounded = (row for row in rows if not math.isnan(row.reference))
        self._references = {Key.of(row.key).problem: row.reference for row in bounded}
        self._runs: dict[Place, dict[str, _Run]] = {}
        for row in rows:
            _note(self._runs, row)

    def find(self, key: str) -> Row | None:
        """The row of this very run, if there is one."""
        return self._by_key.get(key)

    def reference(self, key: str) -> float | None:
        """The bound by which the file's rows of this run's problem were judged, if it has any."""
        return self._references.get(Key.of(key).problem)

    def keep(self, row: Row) -> None:
        """Make a row that was found a current one again, if it is not."""
        run = self._runs[row.place].get(row.criterion)
        if run is None or run.rows.get(row.seed) is not row:
            self.add(row)

    def add(self, row: Row) -> None:
        """Put a row on the disk, without the training rows in its sketch."""
        self._file.write(_line_of(replace(row, sketch=without_points(row.sketch))))
        self._file.flush()
        os.fsync(self._file.fileno())
        _note(self._runs, row)


def check_place(path: Path) -> None:
    """Refuse a path at which rows cannot be kept."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and (path.stat().st_size or not path.is_file()) and not is_study(path):
        raise InputError(f"{path} is not a study file, and is left as it is")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Store]:
    """Open or begin a study file, for one writer at a time. An earlier format is converted."""
    check_place(path)
    real = path.resolve()
    try:
        held = FileLock(real.with_name(f".{real.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise InputError(f"another study is writing to {path}") from None
    with held:
        begun = path.exists() and path.stat().st_size
        columns, rows, length = read(path) if begun else ([], [], 0)
        if columns != _COLUMNS:
            with replacing(path) as draft:
                lines = [_line([_MARK, *_COLUMNS]), *map(_line_of, rows)]
                length = draft.write_bytes(b"".join(lines))
        with path.open("r+b") as file:
            file.truncate(length)
            file.seek(length - 1)
            if file.read(1) != b"\n":
                file.write(b"\n")
            yield Store(file, rows)
