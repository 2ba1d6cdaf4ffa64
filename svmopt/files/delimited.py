"""CSV, TSV and their kin: which mark is the decimal one, and whether labels are numbers."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmopt.core.errors import InputError
from svmopt.core.memory import require_memory
from svmopt.files.cells import MISSING, Cells, Piece, number, refuse
from svmopt.files.columns import Columns
from svmopt.files.dataset import Dataset, Query
from svmopt.files.layout import find_layout, is_number
from svmopt.files.source import count_lines, decoded, shown

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # thousands, or three decimals
# Lines of numbers, none with a leading zero.
_WHOLE = r"(?:0|[1-9][0-9]*+)"
_WHOLES = re.compile(rf"(?:[-+]?{_WHOLE}\n)*+")
_NUMBERS = re.compile(rf"(?:[-+]?(?:{_WHOLE}(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?\n)*+")


def read_delimited(blocks: Iterator[bytes], path: Path, query: Query) -> Dataset:
    """The table in a file's blocks."""
    texts, head = (decoded(block, path) for block in blocks), ""
    while head.count("\n") < 10 and (text := next(texts, None)) is not None:
        head += text
    layout = find_layout(head, path, query)
    if not layout.sample:
        raise InputError(f"{path} has a header but no rows")
    columns = Columns(path, layout.width, layout.header)
    choice = columns.choose(query)
    as_text = query.gaps or not query.numeric
    targets = [] if choice.target is None or as_text else [choice.target]
    cells = Cells(layout, columns, choice.features + targets, choice.target if as_text else None)
    mark = _Mark(cells, query.decimal)

    count = len(choice.features)
    X, numbers, filled = np.empty((0, count)), [], 0
    labels: list[str] = []
    absent: dict[str, str] = {}
    head = "".join(head.split("\n", layout.lines_before)[layout.lines_before :])
    for piece in _pieces(itertools.chain([head], texts), layout.lines_before):
        values, typed = cells.read(piece, mark.after(piece))
        if filled + len(values) > len(X):
            more = len(values) + len(X) // 8
            require_memory(max(more * count, X.size), f"reading {path}", "use fewer rows")
            X.resize((len(X) + more, count), refcheck=False)  # in place, so X is never held twice
        X[filled : filled + len(values)] = values[:, :count]
        filled += len(values)
        numbers.append(values[:, count:].ravel().copy())
        labels += typed
        if not query.gaps:
            absent |= cells.places(piece, MISSING.intersection(typed) - absent.keys())
    mark.refuse_doubt()
    X.resize((filled, count), refcheck=False)
    if cells.label is None:
        y = np.concatenate(numbers) if targets else None
        return Dataset(X, y, choice.schema)
    if query.numeric:  # a mark that the features do not show may be either
        marks = [mark.decimal] if mark.proven else [".", ","]
        y = np.fmax.reduce([[number(label, one) for label in labels] for one in marks])
        return Dataset(X, y, choice.schema)
    return Dataset(X, _labels(labels, absent, mark.decimal), choice.schema, labels)


def _pieces(texts: Iterator[str], lines_before: int) -> Iterator[Piece]:
    """The texts, joined where one ends inside quotation marks."""
    pending, inside = [], False
    for text in texts:
        pending.append(text)
        inside ^= '"' in text and text.count('"') % 2 == 1
        if not inside:
            yield (piece := Piece("".join(pending), lines_before))
            pending, lines_before = [], lines_before + count_lines(piece.text.encode())
        require_memory(len(pending) * len(text), "a quotation that never ends", "close it")
    if pending:
        yield Piece("".join(pending), lines_before)


class _Mark:
    """The decimal mark, which the first cell that can mean only one thing decides."""

    def __init__(self, cells: Cells, asked: str | None) -> None:
        self.cells, self.decimal, self.proven = cells, asked or ".", asked is not None
        self.doubt: tuple[str, str] | None = None  # the place and text of the first like 1,234

    def after(self, piece: Piece) -> str:
        """The mark to read this piece with."""
        separator, text = self.cells.layout.separator, piece.text
        if self.proven or not ("." in text or ("," in text and (separator != "," or '"' in text))):
            return self.decimal
        for line, row in self.cells.rows(piece):
            for k in self.cells.numeric:
                if ("." in row[k] or "," in row[k]) and is_number(row[k]):
                    self._meet(row[k], line, k)
                    if self.proven:
                        return self.decimal
        return self.decimal

    def _meet(self, cell: str, line: int, column: int) -> None:
        mark = "," if "," in cell else "."
        # Points group thousands only where commas are decimal, and so semicolons separate.
        if not _GROUPED.fullmatch(cell) or (mark == "." and self.cells.layout.separator != ";"):
            if self.doubt and mark != self.decimal:
                refuse(*self.doubt, mark)
            self.decimal, self.proven = mark, True
        elif self.doubt is None:
            self.decimal, self.doubt = mark, (self.cells.place(line, column), cell)

    def refuse_doubt(self) -> None:
        """Refuse a file in which every mark could be a separator of thousands."""
        if self.doubt and not self.proven:
            raise InputError(
                f"{self.doubt[0]}: {shown(self.doubt[1])} could have three decimals or a separator "
                "of thousands; save the numbers without separators, or name the decimal mark "
                "with --decimal (decimal= in Python)"
            )


def _labels(labels: list[str], absent: dict[str, str], decimal: str) -> NDArray[Any]:
    """Numbers, unless that would lose a leading zero or make two labels one; else the text.

    `absent` has the place of each word like NA, which is a class only among other words.
    """
    names = [name for name in dict.fromkeys(labels) if name not in absent]
    text = "\n".join([*names, ""])
    if (
        "," in text
        and "." not in text
        and (decimal == "," or not all(map(_GROUPED.fullmatch, names)))
    ):
        text = text.replace(",", ".")
    lines = text.split("\n")[:-1]
    numeric = len(lines) == len(names) and _NUMBERS.fullmatch(text) is not None
    for cell, place in absent.items():
        if not cell or (numeric and len(names) > 1):
            refuse(place, cell, decimal)
    values = np.array(lines if numeric and not absent else [], float)
    if numeric and _WHOLES.fullmatch(text):  # a float would lose the digits of a long identifier
        values = values[np.abs(values) < 2**53].astype(np.int64)
    if absent or len(np.unique(values)) < len(names):
        return np.array(labels, object)
    if len(names) == len(labels):
        return values
    codes = dict(zip(names, itertools.count()))
    return values[np.fromiter(map(codes.__getitem__, labels), np.intp, len(labels))]
