"""Split LIBSVM text into numbers, in one compiled pass."""

from typing import Any

import numpy as np

from svmopt.core.arrays import Array
from svmopt.core.jit import inner, jit

LABEL = -1  # the index of a token that has none

_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _COLON = b"\t\n\r #+-.09:"
_EXPONENTS = tuple(b"eE")
_POWERS = np.array([float(10**k) for k in range(23)])  # all exact
_LARGEST_INDEX = 2**31 - 1
_SATURATED = 10**17


@inner
def _ends_token(byte: int) -> bool:
    return byte in (_SPACE, _LF, _CR, _TAB, _HASH)


@inner
def _digits(text: Any, at: int, number: int) -> tuple[int, int]:
    """Append the digits at `at` to `number`, which stops growing before it overflows."""
    while _ZERO <= text[at] <= _NINE:
        number = min(number, _SATURATED) * 10 + (text[at] - _ZERO)
        at += 1
    return at, number


@inner
def _sign(text: Any, at: int) -> tuple[int, int]:
    return at + int(text[at] in (_PLUS, _MINUS)), 1 - 2 * int(text[at] == _MINUS)


@inner
def _decimal(text: Any, start: int) -> tuple[int, float]:
    """The end of the number at `start`, and its value: correctly rounded, or else NaN.

    A whole number up to 2⁵³ and a power of ten up to 10²² are exact, so their product or quotient
    is rounded only once (Clinger, 1990).
    """
    first, sign = _sign(text, start)
    at, whole = _digits(text, first, 0)
    count, power = at - first, 0
    if text[at] == _POINT:
        point = at + 1
        at, whole = _digits(text, point, whole)
        count, power = count + at - point, point - at
    if text[at] in _EXPONENTS:
        first, direction = _sign(text, at + 1)
        at, exponent = _digits(text, first, 0)
        count, power = min(count, at - first), power + direction * exponent
    if count == 0 or whole > 2**53 or abs(power) > 22 or not _ends_token(text[at]):
        return at, np.nan
    return at, sign * (whole * _POWERS[power] if power >= 0 else whole / _POWERS[-power])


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
        colon, index = _digits(text, at, 0)
        if colon > at and text[colon] == _COLON and not _ends_token(text[colon + 1]):
            keys[count], at = min(index, _LARGEST_INDEX), colon + 1
        end, values[count] = _decimal(text, at)
        if np.isnan(values[count]):
            end = at
            while not _ends_token(text[end]):
                rare[copied] = text[end]
                end, copied = end + 1, copied + 1
            rare[copied] = _SPACE
            copied += 1
        at, count = end, count + 1
    return count, rows, copied


def tokens(block: bytes) -> tuple[Any, Array, Any, Any, list[bytes]]:
    """Each token's index, value and place in the block; each row's first token; and rare values.

    A value that has too many digits, or is no number, is left as NaN and listed as text.
    """
    text = np.frombuffer(block + b"\n", np.uint8)
    most = len(text) // 2 + 1
    keys, values, rare = np.empty(most, np.int32), np.empty(most), np.empty_like(text)
    places, starts = np.empty(most, np.intp), np.empty(most, np.intp)
    count, rows, copied = _scan(text, keys, values, places, starts, rare)
    texts = rare[:copied].tobytes().split(b" ")[:-1]
    return keys[:count], values[:count], places[:count], starts[:rows], texts
