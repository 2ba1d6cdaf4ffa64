"""Split LIBSVM text or a text table into numbers, in one compiled pass."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from svmopt.core.arrays import Array
from svmopt.core.jit import inner, jit
from svmopt.core.threads import spread

LABEL = -1  # the index of a token that has none

_TAB, _LF, _CR, _SPACE, _HASH, _POINT, _COLON, _QUOTE = b'\t\n\r #.:"'
_LARGEST_INDEX = 2**31 - 1
_SHARE = 2**18  # bytes of a table that a thread takes at a time
_PLUS, _MINUS, _ZERO, _A, _E, _Z, _LOWER_CASE = b"+-0aez "
_TRUE, _FALSE = int.from_bytes(b"true"), int.from_bytes(b"false")
_POWERS = np.array([float(10**k) for k in range(23)])  # all exact
_SATURATED, _HALF = 10**17, 2**31 - 1

# 10^k is (mantissa / 2⁶²) · scale, with the mantissa cut to 62 bits. No result is subnormal.
_REACH = 250
_TENS = [Fraction(10) ** k for k in range(-_REACH, _REACH + 1)]
_TWOS = [math.frexp(ten)[1] for ten in _TENS]
_MANTISSAS = np.array(
    [int(ten * Fraction(2) ** (62 - k)) for ten, k in zip(_TENS, _TWOS, strict=True)]
)
_SCALES = np.ldexp(1.0, _TWOS)


@inner
def _digit(text: Any, at: int) -> Any:
    """10 or more for any other byte. An unsigned index is not tested for being negative."""
    return text[np.uintp(at)] ^ _ZERO


@inner
def _digits(text: Any, at: int, number: int) -> tuple[int, int, int]:
    """Append the digits at `at` to `number`, and count those left off lest it overflow."""
    while _digit(text, at) < 10 and number < _SATURATED:
        at, number = at + 1, number * 10 + _digit(text, at)
    kept = at
    while _digit(text, at) < 10:
        at += 1
    return at, number, at - kept


@inner
def _sign(text: Any, at: int) -> tuple[int, int]:
    return at + ((text[at] == _PLUS) | (text[at] == _MINUS)), 1 - 2 * (text[at] == _MINUS)


@inner
def _rounded(whole: int, power: int, cut: bool) -> float:
    """whole · 10^power, correctly rounded, or else NaN. If `cut`, whole has lost a fraction.

    A whole number up to 2⁵³ and a power of ten up to 10²² are exact, so their product or quotient
    is rounded only once (Clinger, 1990). Otherwise the product is bracketed in 62-bit integers,
    and nearly always both ends round to the same float.
    """
    if whole <= 2**53 and abs(power) <= 22:
        return float(whole * _POWERS[power] if power >= 0 else whole / _POWERS[-power])
    if whole == 0 or abs(power) > _REACH:
        return np.nan
    unit = 1
    while whole * unit < 2**61:
        unit *= 2
    a, b = whole * unit, _MANTISSAS[power + _REACH]
    low = (a >> 31) * (b >> 31) + (((a >> 31) * (b & _HALF) + (a & _HALF) * (b >> 31)) >> 31)
    if float(low) != float(low + 3 + unit * cut):  # a unit each for b and the two parts left off
        return np.nan
    return float(float(low) * _SCALES[power + _REACH] / unit)


@inner
def _decimal(text: Any, start: int, point: int) -> tuple[int, float]:
    """The end of the number at `start`, and its value: correctly rounded, or else NaN."""
    first, sign = _sign(text, start)
    at, whole, power = _digits(text, first, 0)
    count, dropped = at - first, 0
    cut = power > 0
    if text[at] == point:
        first = at + 1
        at, whole, dropped = _digits(text, first, whole)
        count, power = count + at - first, power + dropped + first - at
    if text[at] | _LOWER_CASE == _E:
        first, direction = _sign(text, at + 1)
        at, exponent, _ = _digits(text, first, 0)
        count, power = min(count, at - first), power + direction * exponent
    return at, sign * _rounded(whole, power, cut or dropped > 0) if count else np.nan


@inner
def _truth(text: Any, start: int) -> tuple[int, float]:
    """The end of the word at `start`, and 1 for true, 0 for false, or else NaN."""
    at, word = start, 0
    while _A <= text[at] | _LOWER_CASE <= _Z and at < start + 5:
        at, word = at + 1, word * 256 + (text[at] | _LOWER_CASE)
    return at, 1.0 if word == _TRUE else 0.0 if word == _FALSE else np.nan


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
        colon, index, _ = _digits(text, at, 0)
        if colon > at and text[colon] == _COLON and not _ends_token(text[colon + 1]):
            keys[count], at = min(index, _LARGEST_INDEX), colon + 1
        end, values[count] = _decimal(text, at, _POINT)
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
    return (byte == separator) | (byte == _LF) | ((byte == _TAB) & (separator == _SPACE))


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
                end, value = _decimal(text, start, point)
                if end == start:
                    end, value = _truth(text, start)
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
    block = rows.encode() + b"\n"
    # Between quotation marks, a line may end without ending its row.
    near = () if '"' in rows else range(_SHARE, len(block), _SHARE)
    cuts = sorted({0, len(block), *(block.index(b"\n", at) + 1 for at in near)})
    parts: list[Any] = [None] * (len(cuts) - 1)
    options = ord(separator), ord(mark), wanted, -1 if label is None else label

    def work(start: int, stop: int) -> None:
        for k in range(start, stop):
            text = np.frombuffer(block, np.uint8)[cuts[k] : cuts[k + 1]]
            most = int(np.count_nonzero(text == _LF) * np.count_nonzero(wanted))
            # A cell takes at least a byte, however many lines are empty.
            outs: list[Any] = [np.empty(min(most, len(text))), *np.empty((2, len(text)), np.uint8)]
            counts = _split(text, *options, *outs)
            if counts[0] >= 0:
                parts[k] = [out[:count] for out, count in zip(outs, counts, strict=True)]

    spread(work, len(parts), 2.0 * len(block), grain=1)
    if None in parts:
        return None
    values, names, rare = map(np.concatenate, zip(*parts, strict=True))
    return values, _lines(names), _lines(rare)


def _lines(text: Any) -> list[str]:
    return str(text.data, "utf-8").split("\n")[:-1]
