"""Turn the rows of a text table into numbers and labels, a piece at a time.

The compiled scanner takes each piece that is plain. What it turns down is read cell by cell,
which passes over blank rows and names the first fault.
"""

import array
import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from svmopt.core.arrays import Array
from svmopt.core.errors import InputError
from svmopt.files.columns import Columns
from svmopt.files.layout import Layout, Row, filled_width, is_number, rows
from svmopt.files.scanner import table
from svmopt.files.source import shown

MISSING = {"", "?", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"}

_THOUSANDS = re.compile(r"[-+]?\d{1,3}([.,'’\s]\d{3})+([.,]\d+)?")
_TRUTHS = {"true": 1.0, "false": 0.0}
_SWAP = bytes.maketrans(b".,", b",.")


@dataclass(frozen=True)
class Piece:
    """Some whole rows of a table."""

    text: str
    lines_before: int


@dataclass(frozen=True)
class Cells:
    """Which cells of a table are wanted."""

    layout: Layout
    columns: Columns
    numeric: list[int]
    label: int | None  # a column that is wanted as text

    def read(self, piece: Piece, decimal: str) -> tuple[Array, list[str]]:
        """The numbers, a row for each row, and the labels."""
        return self._at_once(piece.text, decimal) or self._one_by_one(piece, decimal)

    def rows(self, piece: Piece) -> Iterator[Row]:
        """The rows that are not blank, with their lines in the file."""
        width, line = self.layout.width, 0
        try:
            for line, cells in rows(io.StringIO(piece.text), self.layout.separator, strict=True):
                count = len(cells) if len(cells) < width else max(width, filled_width(cells))
                if count != width:
                    raise InputError(
                        f"{self.columns.path}, line {piece.lines_before + line}: the row that "
                        f"begins {shown(cells[0])} has {count} cell{'s' * (count > 1)}, but the "
                        f"table has {width} columns"
                    )
                yield piece.lines_before + line, cells
        except csv.Error as error:
            raise InputError(
                f"{self.columns.path}, after line {piece.lines_before + line}: a quotation mark "
                f"is not closed or not doubled ({error})"
            ) from None

    def place(self, line: int, column: int) -> str:
        """Where a cell is, in words."""
        return f"{self.columns.path}, line {line}, {self.columns.title(column)}"

    def places(self, piece: Piece, labels: set[str]) -> dict[str, str]:
        """Where each of some labels is first found."""
        found: dict[str, str] = {}
        for line, cells in self.rows(piece) if labels else ():
            if self.label is not None and cells[self.label] in labels:
                found.setdefault(cells[self.label], self.place(line, self.label))
        return found

    @cached_property
    def _wanted(self) -> Any:
        return np.isin(np.arange(self.layout.width), self.numeric)

    @cached_property
    def _order(self) -> Any:
        """From the numeric columns as they stand in the file to the order asked for."""
        ranks = np.unique(self.numeric, return_inverse=True)[1]
        return slice(None) if (np.diff(ranks) == 1).all() else ranks

    def _at_once(self, text: str, decimal: str) -> tuple[Array, list[str]] | None:
        separator = self.layout.separator
        if decimal == separator:
            return None
        if (found := table(text, separator, decimal, self._wanted, self.label)) is None:
            return None
        values, labels, rare = found
        if rare:
            values[np.isnan(values)] = [number(cell, decimal) for cell in rare]
        if not np.isfinite(values).all():
            return None
        values = values.reshape(-1, np.count_nonzero(self._wanted))
        return values[:, self._order], list(map(str.strip, labels))

    def _one_by_one(self, piece: Piece, decimal: str) -> tuple[Array, list[str]]:
        values, labels = array.array("d"), []
        for line, cells in self.rows(piece):
            row = [number(cells[k], decimal) for k in self.numeric]
            if not all(map(math.isfinite, row)):
                column = self.numeric[int(np.isfinite(row).argmin())]
                refuse(self.place(line, column), cells[column], decimal)
            values.extend(row)
            labels += [] if self.label is None else [cells[self.label]]
        return np.array(values).reshape(-1, len(self.numeric)), labels


def _swapped(text: str) -> str:
    """Commas for points and points for commas, so that a point among decimal commas fails."""
    return text.encode().translate(_SWAP).decode()


def number(cell: str, decimal: str) -> float:
    """A cell's value, or NaN."""
    try:
        return math.nan if "_" in cell else float(_swapped(cell) if decimal == "," else cell)
    except ValueError:
        return _TRUTHS.get(cell.lower(), math.nan)


def refuse(place: str, cell: str, decimal: str) -> NoReturn:
    """Say why a cell is no number."""
    other = "," if decimal == "." else "."
    if not cell:
        raise InputError(f"{place}: the cell is empty")
    if is_number(cell) and other in cell:
        fault = f"has {other!r}, but the decimal mark is {decimal!r}; use no separator of thousands"
    elif _THOUSANDS.fullmatch(cell):
        fault = "has a separator of thousands; save the numbers without it"
    elif cell in MISSING or is_number(cell) or cell.lower().lstrip("+-") in ("inf", "infinity"):
        fault = "is not a finite number"
    elif any(map(str.isalpha, cell)):
        fault = "is not a number; if this is no feature, name it with --target or --ignore"
    else:
        fault = f"is not a plain number, typed like -1234{decimal}5"
    raise InputError(f"{place}: {shown(cell)} {fault}")
