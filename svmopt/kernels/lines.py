"""Combinations of whole lines of stored kernel values, at the speed of memory."""

from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.jit import jit
from svmopt.arrays.rows import frozen
from svmopt.arrays.threads import spread

RUN = 64  # terms that are summed apart, so that a long sum's rounding stays small
READ_COST = 0.3  # rough nanoseconds for a value
_PIECE = 2048  # places that a thread takes at once, so that its sums stay in the cache


@jit
def _combine(
    lines: Any, slots: Index, coef: Array, first: int, last: int, run: Array, out: Array
) -> None:
    """out[k] += Σ coef[k]·lines[slots] on these places, summed in float64 and by runs.

    The number of slots is a multiple of 4.
    """
    width = last - first
    for start in range(0, len(slots), RUN):
        for k in range(len(coef)):
            for r in range(width):
                run[k, r] = 0.0
        stop = min(start + RUN, len(slots))
        for c in range(start, stop, 4):  # four streams from memory, and a quarter of the stores
            line0 = lines[slots[c], first:last]
            line1 = lines[slots[c + 1], first:last]
            line2 = lines[slots[c + 2], first:last]
            line3 = lines[slots[c + 3], first:last]
            for k in range(len(coef)):
                f0, f1, f2, f3 = coef[k, c], coef[k, c + 1], coef[k, c + 2], coef[k, c + 3]
                total = run[k]
                for r in range(width):
                    total[r] += f0 * line0[r] + f1 * line1[r] + f2 * line2[r] + f3 * line3[r]
        for k in range(len(coef)):
            target = out[k, first:last]
            for r in range(width):
                target[r] += run[k, r]


def combination(lines: Any, slots: Index, coef: Array) -> Array:
    """lines[slots].T @ coef, for a vector or a matrix `coef`."""
    width = lines.shape[1]
    spare = -len(slots) % 4
    slots = np.concatenate([slots, slots[:1].repeat(spare)])
    factors = np.zeros((*(coef.shape[1:] or (1,)), len(slots)))
    factors[:, : len(coef)] = coef.T
    out = np.zeros((len(factors), width))
    lines = frozen(lines)

    def work(start: int, stop: int) -> None:
        run = np.empty((len(factors), _PIECE))
        for first in range(start, stop, _PIECE):
            _combine(lines, slots, factors, first, min(stop, first + _PIECE), run, out)

    spread(work, width, width * len(slots) * READ_COST)
    return out.T.reshape(width, *coef.shape[1:])
