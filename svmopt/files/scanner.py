"""Split LIBSVM text or a text table into numbers, in one compiled pass."""

from typing import Any

import numpy as np

from svmopt.core.arrays import Array
from svmopt.core.jit import inner, jit
from svmopt.files.numerals import decimal, digits, truth

LABEL = -1  # the index of a token that has none

_TAB, _LF, _CR, _SPACE, _HASH, _POINT, _COLON, _QUOTE = b'\t\n\r #.:"'
_LARGEST_INDEX = 2**31 - 1


@inner
def _ends_token(byte: int) -> bool:
    return byte in (_SPACE, _LF, _CR, _TAB, _HASH)


@inner
def _copy(text: Any, start: int, end: int, out: Any, at: int) -> int:
    """Add text[start:end] to `out` as a line."""
    for k in range(end - start):
        out[at + k] = text[start + k]
    out[at + end - start] = _LF
    return at + end - start + 1


@jit
def _scan(
    text: Any, keys: Any, values: Array, places: Any, starts: Any, rare: Any
) -> tuple[int, int, int]:
    """Fill the arrays that `tokens` describes, and count their entries. `text` ends in LF."""
    at = count = rows = copied = 0
    fresh = True
    while at < len(text):
        if text[at] == _HASH:
            while text[at] != _LF and text[at] != _CR:
                at += 1
        if _ends_token(text[at]):
            fresh |= text[at] == _LF or text[at] == _CR
            at += 1
            continue
        starts[rows] = count
        rows, fresh = rows + fresh, False
        places[count], keys[count] = at, LABEL
        colon, index, _ = digits(text, at, 0)
        if colon > at and text[colon] == _COLON and not _ends_token(text[colon + 1]):
            keys[count], at = min(index, _LARGEST_INDEX), colon + 1
        end, values[count] = decimal(text, at, _POINT)
        if np.isnan(values[count]) or not _ends_token(text[end]):
            while not _ends_token(text[end]):
                end += 1
            values[count], copied = np.nan, _copy(text, at, end, rare, copied)
        at, count = end, count + 1
    return count, rows, copied


def tokens(block: bytes) -> tuple[Any, Array, Any, Any, list[bytes]]:
    """Each token's index, value and place in the block; each row's first token; and rare values.

    A value that is hard to round, or is no number, is left as NaN and listed as text.
    """
    text = np.frombuffer(block + b"\n", np.uint8)
    most = len(text) // 2 + 1
    keys, values, rare = np.empty(most, np.int32), np.empty(most), np.empty_like(text)
    places, starts = np.empty(most, np.intp), np.empty(most, np.intp)
    count, rows, copied = _scan(text, keys, values, places, starts, rare)
    texts = rare[:copied].tobytes().split(b"\n")[:-1]
    return keys[:count], values[:count], places[:count], starts[:rows], texts


@inner
def _blank(byte: int, separator: int) -> bool:
    return byte == _SPACE or (byte == _TAB and separator != _TAB)


@inner
def _ends_cell(byte: int, separator: int) -> bool:
    return byte == separator or byte == _LF or (byte == _TAB and separator == _SPACE)


@inner
def _closing(text: Any, at: int, anything: bool) -> int:
    """The end of a quotation, or -1. Only with `anything` may it hold line ends and quotes."""
    while at < len(text) - 1 and (anything or text[at] != _LF):
        if text[at] == _QUOTE and not (anything and text[at + 1] == _QUOTE):
            return at
        at += 1 + (text[at] == _QUOTE)
    return -1


@jit
def _split(
    text: Any,
    separator: int,
    point: int,
    wanted: Any,
    label: int,
    values: Array,
    names: Any,
    rare: Any,
) -> tuple[int, int, int]:
    """Fill the arrays that `table` describes, and count their entries; or give -1 for a count."""
    at = count = named = copied = 0
    while at < len(text):
        if text[at] == _LF:
            at += 1
            continue
        for k in range(len(wanted)):
            while text[at] == _SPACE or (text[at] == _TAB and separator == _SPACE):
                at += 1
            if separator == _SPACE and text[at] == _LF:  # spaces at the end set off no cell
                return -1, 0, 0
            quoted = text[at] == _QUOTE
            start = end = at + quoted
            if quoted:
                at = _closing(text, start, not wanted[k] and k != label)
                if at < 0:
                    return -1, 0, 0
            value = np.nan
            if wanted[k]:
                end, value = decimal(text, start, point)
                if end == start:
                    end, value = truth(text, start)
            if not quoted:
                at = end
                while not _ends_cell(text[at], separator):
                    at += 1
            while end < at and _blank(text[end], separator):
                end += 1
            if wanted[k]:
                if np.isnan(value) or end != at:
                    value, copied = np.nan, _copy(text, start, at, rare, copied)
                values[count] = value
                count += 1
            if k == label:
                named = _copy(text, start, at, names, named)
            at += quoted
            if not _ends_cell(text[at], separator) or (text[at] == _LF and k + 1 < len(wanted)):
                return -1, 0, 0
            at += text[at] != _LF
        while text[at] == separator or _blank(text[at], separator):
            at += 1
        if text[at] != _LF:
            return -1, 0, 0
    return count, named, copied


def table(
    rows: str, separator: str, mark: str, wanted: Any, label: int | None
) -> tuple[Array, list[str], list[str]] | None:
    """The values in the columns marked `wanted`, the cells of the column `label`, and rare values.

    A rare value is left as NaN, as in `tokens`. The result is None if any row is not plain.
    """
    text = np.frombuffer(rows.encode() + b"\n", np.uint8)
    lines = np.count_nonzero(text == _LF)
    values = np.empty(min(len(text), lines * np.count_nonzero(wanted)))  # a cell takes a byte
    names, rare = np.empty_like(text), np.empty_like(text)
    marks, column = (ord(separator), ord(mark)), -1 if label is None else label
    count, named, copied = _split(text, *marks, wanted, column, values, names, rare)
    if count < 0:
        return None
    return values[:count], _lines(names[:named]), _lines(rare[:copied])


def _lines(text: Any) -> list[str]:
    return str(text.data, "utf-8").split("\n")[:-1]
