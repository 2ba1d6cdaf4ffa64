"""CSV, TSV and their kin."""

import csv
import io
import itertools
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from svmopt.core.arrays import Array, require_memory
from svmopt.core.errors import InputError
from svmopt.files.columns import Columns
from svmopt.files.dataset import Dataset, Query
from svmopt.files.engine import as_double, connection, first_fault, literal, quoted, stacked
from svmopt.files.layout import Layout, Row, filled_width, find_layout, is_number, rows
from svmopt.files.source import decoded, shown

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # thousands, or three decimals
_PADDED = re.compile(r"[-+]?0\d")
_WHOLE = re.compile(r"[-+]?\d+")
_ASK = "say which is the decimal mark with --decimal (decimal= in Python)"


@dataclass(frozen=True)
class _Body:
    """A table's rows of data, copied as plain text to a file that DuckDB can read."""

    file: Path
    layout: Layout
    columns: Columns
    has_quotes: bool
    longest: int  # no row has more bytes

    def rows(self) -> Iterator[Row]:
        with self.file.open(encoding="utf-8", newline="") as lines:
            try:
                for line, cells in rows(lines, self.layout.separator):
                    yield line + self.layout.lines_before, cells
            except csv.Error:
                self.refuse_quotes()

    def refuse_quotes(self) -> NoReturn:
        raise InputError(f"{self.columns.path} has a quotation mark that is not closed or doubled")

    def place(self, line: int, column: int) -> str:
        return f"{self.columns.path}, line {line}, {self.columns.title(column)}"


def read_delimited(blocks: Iterator[bytes], path: Path, query: Query) -> Dataset:
    """The table in a file's blocks."""
    texts = (decoded(block, path) for block in blocks)
    head = ""
    while head.count("\n") < 10 and (text := next(texts, None)) is not None:
        head += text
    layout = find_layout(head, path, query)
    columns = Columns(path, layout.width, layout.header)
    choice = columns.choose(query)
    target = choice.target
    numeric = choice.features + ([target] if query.numeric and target is not None else [])
    labels = None if query.numeric else target
    with tempfile.TemporaryDirectory(prefix="svmopt-") as folder:
        head = "".join(head.split("\n", layout.lines_before)[layout.lines_before :])
        body = _copied(itertools.chain([head], texts), Path(folder, "rows"), layout, columns)
        values, typed, decimal = _cells(body, numeric, labels, query.decimal)
    y = values.pop() if len(numeric) > len(choice.features) else None
    if typed is not None:
        y = typed_labels(typed, query.decimal or decimal)
    return Dataset(stacked(values), y, choice.schema, typed)


def typed_labels(typed: NDArray[Any], decimal: str | None) -> NDArray[Any]:
    """Labels as numbers, unless that would lose a leading zero or make two labels one."""
    names = list(dict.fromkeys(typed.tolist()))
    if not all(
        is_number(name) and not name.isalpha() and not _PADDED.match(name) for name in names
    ):
        return typed
    if decimal != "," and any(_GROUPED.fullmatch(name) and "," in name for name in names):
        return typed
    kind = int if all(map(_WHOLE.fullmatch, names)) else float
    if kind is int and max(map(len, names)) > 18:
        return typed
    values = {name: kind(name.replace(",", ".")) for name in names}
    if len(set(values.values())) < len(names):
        return typed
    return np.fromiter(map(values.__getitem__, typed), kind, len(typed))


def _copied(texts: Iterator[str], file: Path, layout: Layout, columns: Columns) -> _Body:
    has_quotes, longest, lines = False, 0, 0
    with file.open("w", encoding="utf-8", newline="") as copy:
        for text in texts:
            if layout.separator == " ":  # columns may be aligned with more spaces
                text = "".join(" ".join(line.split()) + "\n" for line in io.StringIO(text))
            has_quotes, longest = has_quotes or '"' in text, max(longest, 4 * len(text))
            lines += text.count("\n")
            require_memory(3 * lines * layout.width, f"reading {columns.path}", "use fewer rows")
            copy.write(text)
    return _Body(file, layout, columns, has_quotes, longest)


def _cells(
    body: _Body, numeric: list[int], labels: int | None, asked: str | None
) -> tuple[list[Array], NDArray[Any] | None, str | None]:
    """The columns of numbers, the labels as text, and the decimal mark if any was seen."""
    seen = [cells[k] for cells in body.layout.sample for k in numeric if k < len(cells)]
    marks = [mark for mark in ".," if any(mark in cell and is_number(cell) for cell in seen)]
    decimal = asked or (marks[0] if marks else ".")
    for last_try in (bool(asked or marks), True):
        values, typed, even = _fetch(body, numeric, labels, decimal)
        fault = first_fault([*values, even])
        if fault is None:
            break
        line, cells = next(itertools.islice(body.rows(), fault[0], None), (0, []))
        _refuse_uneven(body, line, cells, labels)
        column = numeric[min(fault[1], len(numeric) - 1)]
        if last_try or not is_number(cells[column]):
            raise InputError(f"{body.place(line, column)}: {_fault(cells[column], decimal)}")
        decimal = ","  # the first rows had whole numbers only
    if not len(even):
        raise InputError(f"{body.columns.path} has a header but no rows")
    if not asked and (decimal == "," or body.layout.separator == ";"):
        _refuse_doubt(body, [k for k, v in zip(numeric, values, strict=True) if (v % 1).any()])
    return values, typed, decimal


def _fetch(
    body: _Body, numeric: list[int], labels: int | None, decimal: str
) -> tuple[list[Array], NDArray[Any] | None, Array]:
    """Numbers (NaN where there is none), labels, and NaN for each row that has the wrong width."""
    import duckdb

    width, sample = body.layout.width, body.layout.sample
    names = [f"c{k}" for k in range(width + 1)]  # the last is for what a long row has too much
    wanted = []
    for k in numeric:
        # Swapping the marks makes a point fail where commas are decimal.
        cell = names[k] if decimal == "." else f"replace(replace({names[k]}, '.', '?'), ',', '.')"
        if any(k < len(cells) and cells[k].isalpha() for cells in sample):
            truths = "WHEN 'true' THEN '1' WHEN 'false' THEN '0'"
            cell = f"CASE lower(trim({cell})) {truths} ELSE {cell} END"
        wanted.append(as_double(cell))
    label = "'none'" if labels is None else f"trim({names[labels]})"
    even = f"{names[-2]} IS NOT NULL AND trim(coalesce({names[-1]}, '')) = '' AND {label} != ''"
    wanted += [as_double(f"CASE WHEN {even} THEN 0 END"), *([] if labels is None else [label])]
    blank = f"regexp_full_match(concat({', '.join(names)}), '[\\s\\pZ]*')"
    statement = f"""
        SELECT {", ".join(f"{value} AS v{k}" for k, value in enumerate(wanted))}
        FROM read_csv({literal(body.file)}, auto_detect = false, header = false,
            columns = {{{", ".join(f"{name}: 'VARCHAR'" for name in names)}}},
            delim = {quoted(body.layout.separator)}, quote = '"', escape = '"', new_line = '\\n',
            nullstr = chr(1), null_padding = true, parallel = {not body.has_quotes},
            max_line_size = {max(body.longest, 2**21)}, hive_partitioning = false)
        WHERE CASE WHEN {names[numeric[0]]} >= '+' AND {names[numeric[0]]} < '~' THEN true
            ELSE NOT {blank} END"""
    try:
        with connection() as database:
            values = list(database.sql(statement).fetchnumpy().values())
    except duckdb.InvalidInputException:
        for line, cells in body.rows():
            _refuse_uneven(body, line, cells, labels)
        body.refuse_quotes()
    typed = None if labels is None else np.asarray(values.pop())
    return values[:-1], typed, values[-1]


def _refuse_uneven(body: _Body, line: int, cells: list[str], labels: int | None) -> None:
    width = body.layout.width
    if not cells:
        body.refuse_quotes()
    if len(cells) < width or filled_width(cells) > width:
        count = len(cells) if len(cells) < width else filled_width(cells)
        raise InputError(
            f"{body.columns.path}, line {line}: the row that begins {shown(cells[0])} has "
            f"{count} cells, but the table has {width} columns"
        )
    if labels is not None and not cells[labels]:
        raise InputError(f"{body.place(line, labels)}: the cell is empty")


def _fault(cell: str, decimal: str) -> str:
    if not cell:
        return "the cell is empty"
    if is_number(cell) and (other := "," if decimal == "." else ".") in cell:
        return (
            f"{shown(cell)} has {other!r}, but the decimal mark is {decimal!r}; "
            "use one mark, and no separator of thousands"
        )
    if re.fullmatch(r"[-+]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?", cell):
        return f"{shown(cell)} has a separator of thousands; save the numbers without it"
    advice = "; if this is no feature, name it with --target or --ignore"
    return f"{shown(cell)} is not a finite number" + advice * any(map(str.isalpha, cell))


def _refuse_doubt(body: _Body, fractional: list[int]) -> None:
    """Refuse a file in which every mark could be a separator of thousands, as in 1,234."""
    doubt = None
    for line, cells in body.rows() if fractional else ():
        for k in fractional:
            if _GROUPED.fullmatch(cells[k]):
                doubt = doubt or f"{body.place(line, k)}: {shown(cells[k])}"
            elif "," in cells[k] or "." in cells[k]:
                return
    if doubt:
        raise InputError(f"{doubt} could have decimals or a separator of thousands; {_ASK}")
