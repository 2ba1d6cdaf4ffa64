"""CSV, TSV and their kin: what the text in a cell means."""

import itertools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmopt.core.arrays import Array
from svmopt.core.errors import InputError
from svmopt.files.body import Body
from svmopt.files.columns import Columns
from svmopt.files.dataset import Dataset, Query
from svmopt.files.engine import first_fault, stacked
from svmopt.files.layout import find_layout, is_number
from svmopt.files.source import decoded, shown

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # thousands, or three decimals
_THOUSANDS = re.compile(r"[-+]?\d{1,3}([.,'’\s]\d{3})+([.,]\d+)?")
# Lines of numbers, none with a leading zero.
_WHOLES = re.compile(r"(?:[-+]?(?:0|[1-9][0-9]*+)\n)*+")
_NUMBERS = re.compile(
    r"(?:[-+]?(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?\n)*+"
)
_MISSING = {"?", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"}


def read_delimited(blocks: Iterator[bytes], path: Path, query: Query) -> Dataset:
    """The table in a file's blocks."""
    texts = (decoded(block, path) for block in blocks)
    head = ""
    while head.count("\n") < 10 and (text := next(texts, None)) is not None:
        head += text
    layout = find_layout(head, path, query)
    if not layout.sample:
        raise InputError(f"{path} has a header but no rows")
    columns = Columns(path, layout.width, layout.header)
    choice = columns.choose(query)
    target, count = choice.target, len(choice.features)
    numeric = choice.features + ([target] if query.numeric and target is not None else [])
    label, strict = None if query.numeric else target, count if query.gaps else len(numeric)
    with tempfile.TemporaryDirectory(prefix="svmopt-") as folder:
        head = "".join(head.split("\n", layout.lines_before)[layout.lines_before :])
        body = Body.copied(itertools.chain([head], texts), Path(folder, "rows"), layout, columns)
        values, typed, decimal = _cells(body, numeric, strict, label, query.decimal)
        y = values[count] if len(values) > count else None
        if typed is not None and label is not None:
            y = _labels(body, typed, label, decimal, query.gaps)
    return Dataset(stacked(values[:count]), y, choice.schema, typed)


def _cells(
    body: Body, numeric: list[int], strict: int, label: int | None, asked: str | None
) -> tuple[list[Array], NDArray[Any] | None, str]:
    """The columns of numbers, of which the first `strict` have no gap; the labels; and the mark."""
    sample = body.layout.sample
    seen = [(k, cells[k]) for cells in sample for k in numeric if k < len(cells)]
    marked = {
        mark: {k for k, cell in seen if mark in cell and is_number(cell)} for mark in (".", ",")
    }
    # Where the first rows have whole numbers only, either mark may follow.
    marks = [asked] if asked else [mark for mark in marked if marked[mark]][:1] or list(marked)
    for decimal in marks:
        values, typed = body.fetch(numeric, label, decimal)
        if (fault := first_fault(values[:strict])) is None:
            break
        place, cell = body.cell(fault[0], numeric[fault[1]])
        if decimal == marks[-1] or not is_number(cell):
            raise InputError(f"{place}: {_fault(cell, decimal)}")
    if not asked and (decimal == "," or body.layout.separator == ";"):
        pairs = zip(numeric, values, strict=True)
        _refuse_doubt(body, [k for k, v in pairs if k in marked[decimal] or (v != v.round()).any()])
    return values, typed, decimal


def _fault(cell: str, decimal: str) -> str:
    if not cell:
        return "the cell is empty"
    if is_number(cell) and (other := "," if decimal == "." else ".") in cell:
        return (
            f"{shown(cell)} has {other!r}, but the decimal mark is {decimal!r}; "
            "use one mark, and no separator of thousands"
        )
    if _THOUSANDS.fullmatch(cell):
        return f"{shown(cell)} has a separator of thousands; save the numbers without it"
    if cell in _MISSING or not any(map(str.isalpha, cell)) or is_number(cell):
        return f"{shown(cell)} is not a finite number"
    return (
        f"{shown(cell)} is not a number; if this is no feature, name it with --target or --ignore"
    )


def _refuse_doubt(body: Body, marked: list[int]) -> None:
    """Refuse a file in which every mark could be a separator of thousands, as in 1,234."""
    doubt = None
    for line, cells in body.rows() if marked else ():
        for k in marked:
            if _GROUPED.fullmatch(cells[k]):
                doubt = doubt or f"{body.place(line, k)}: {shown(cells[k])}"
            elif "," in cells[k] or "." in cells[k]:
                return
    if doubt:
        raise InputError(
            f"{doubt} could have three decimals or a separator of thousands; save the numbers "
            "without separators, or name the decimal mark with --decimal (decimal= in Python)"
        )


def _labels(body: Body, typed: NDArray[Any], column: int, decimal: str, gaps: bool) -> NDArray[Any]:
    """Numbers, unless that would lose a leading zero or make two labels one; else the text."""
    names = dict.fromkeys(typed.tolist())
    missing = names.keys() & {"", *_MISSING}
    known = [name for name in names if name not in missing] if missing else list(names)
    text = "\n".join([*known, ""])
    if "," in text and (decimal == "," or not all(map(_GROUPED.fullmatch, known))):
        text = text if "." in text else text.replace(",", ".")
    lines = text.split("\n")[:-1]
    numeric = len(lines) == len(known) > 0 and _NUMBERS.fullmatch(text) is not None
    if not gaps and ("" in missing or (missing and numeric and len(known) > 1)):
        row = int(np.isin(typed, list(missing) if numeric else [""]).argmax())
        place, cell = body.cell(row, column)
        raise InputError(f"{place}: {_fault(cell, decimal)}")
    if missing or not numeric:
        return typed
    values = np.array(lines, float)
    if _WHOLES.fullmatch(text):
        if np.abs(values).max() >= 2**53:  # an identifier, whose digits a float would lose
            return typed
        values = values.astype(np.int64)
    if len(np.unique(values)) < len(values):
        return typed
    if len(values) == len(typed):
        return values
    codes = dict(zip(known, itertools.count()))
    return values[np.fromiter(map(codes.__getitem__, typed), np.intp, len(typed))]
