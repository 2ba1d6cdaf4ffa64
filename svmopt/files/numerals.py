"""Compiled readers of one number in an array of bytes, which must end in a line feed."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from svmopt.core.jit import inner

_PLUS, _MINUS, _ZERO, _NINE, _A, _E, _Z, _LOWER_CASE = b"+-09aez "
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
def digits(text: Any, at: int, number: int) -> tuple[int, int, int]:
    """Append the digits at `at` to `number`, and count those left off lest it overflow."""
    dropped = 0
    while _ZERO <= text[at] <= _NINE:
        if number < _SATURATED:
            number = number * 10 + (text[at] - _ZERO)
        else:
            dropped += 1
        at += 1
    return at, number, dropped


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
def decimal(text: Any, start: int, point: int) -> tuple[int, float]:
    """The end of the number at `start`, and its value: correctly rounded, or else NaN."""
    first, sign = _sign(text, start)
    at, whole, power = digits(text, first, 0)
    count, dropped = at - first, 0
    cut = power > 0
    if text[at] == point:
        first = at + 1
        at, whole, dropped = digits(text, first, whole)
        count, power = count + at - first, power + dropped + first - at
    if text[at] | _LOWER_CASE == _E:
        first, direction = _sign(text, at + 1)
        at, exponent, _ = digits(text, first, 0)
        count, power = min(count, at - first), power + direction * exponent
    return at, sign * _rounded(whole, power, cut or dropped > 0) if count else np.nan


@inner
def truth(text: Any, start: int) -> tuple[int, float]:
    """The end of the word at `start`, and 1 for true, 0 for false, or else NaN."""
    at, word = start, 0
    while _A <= text[at] | _LOWER_CASE <= _Z and at < start + 5:
        at, word = at + 1, word * 256 + (text[at] | _LOWER_CASE)
    return at, 1.0 if word == _TRUE else 0.0 if word == _FALSE else np.nan
