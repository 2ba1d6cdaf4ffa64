"""The feasible α nearest to a given one, in a few passes over the variables.

It is β = clip(z − t_g, lo, hi), for the t_g at which group g meets its sum. That sum falls as t
grows, and is piecewise linear, so Newton's method finds t in a few steps; bisection guards it
(Cominetti, Mascarenhas and Silva, 2014).
"""

import math
from typing import Any

import numpy as np

from svmopt.arrays.checks import EPS, Array, as_vector
from svmopt.arrays.jit import inner, jit
from svmopt.arrays.rows import frozen
from svmopt.qp.feasible import repair
from svmopt.qp.joint import Joint
from svmopt.qp.loss import Groups
from svmopt.qp.programme import Programme

_MOST_STEPS = 2200  # bisection narrows any range of float64 to two neighbours in fewer
_MET = 4 * EPS  # of Σ|β|; a sum that is this near needs no further step
_NEARLY_MET = 1e-13  # the same, where t has no digits left; beyond it β is repaired


class Projection:
    """Called with α, it returns the nearest α that is in the boxes and meets the sums."""

    def __init__(self, qp: Programme) -> None:
        self.qp = qp
        self.shape = (qp.m,)
        if isinstance(qp, Joint):  # each row is a block, whose α sum to its cost
            block = np.ones(qp.k), np.full(qp.k, np.inf), np.zeros(qp.k, np.uint8)
            self.arrays = tuple(map(frozen, (*block, qp.costs)))
        else:
            self.arrays = frozen(qp.sign), frozen(qp.width), qp.group, qp.sums

    def __call__(self, x: Any) -> Array:
        qp = self.qp
        plain = type(x) is np.ndarray and x.dtype == np.float64 and x.shape == self.shape
        alpha = x.copy() if plain else as_vector(x, qp.m, "x").copy()
        if _project(alpha, *self.arrays):
            return alpha
        as_vector(x, qp.m, "x")  # which says so, if x is not finite
        if isinstance(qp, Joint):
            return qp.multipliers(qp.repair(qp.coefficients(alpha.reshape(-1, qp.k)))[0]).ravel()
        return np.abs(repair(qp, qp.sign * alpha)[0])


@inner
def _sum_at(
    alpha: Array, sign: Array, width: Array, group: Groups, g: int, t: float
) -> tuple[float, float, float]:
    """Group g's Σβ and Σ|β| at this t, and how many of its variables are inside their boxes."""
    total = size = free = 0.0
    for j in range(len(alpha)):
        moved = alpha[j] - sign[j] * t
        member = 1.0 if group[j] == g else 0.0
        value = moved if moved > 0.0 else 0.0
        value = member * (value if value < width[j] else width[j])
        total += sign[j] * value
        size += value
        free += member if (moved > 0.0) & (moved < width[j]) else 0.0
    return total, size, free


@inner
def _level(
    alpha: Array, sign: Array, width: Array, group: Groups, g: int, wanted: float, reach: float
) -> tuple[float, bool]:
    """The t within ±`reach` at which group g sums to `wanted`, and whether it does to rounding."""
    low = -reach
    high = reach
    t = excess = size = 0.0
    for _ in range(_MOST_STEPS):
        total, size, free = _sum_at(alpha, sign, width, group, g, t)
        excess = total - wanted
        if abs(excess) <= _MET * size:
            break
        low = t if excess > 0.0 else low
        high = high if excess > 0.0 else t
        newton = t + excess / free
        following = newton if low < newton < high else low / 2 + high / 2
        if newton == t or not low < following < high:
            break
        t = following
    return t, abs(excess) <= _NEARLY_MET * size


@inner
def _project_block(alpha: Array, sign: Array, width: Array, group: Groups, sums: Array) -> bool:
    """Project in place. False if α is not finite, or if rounding leaves a sum unmet."""
    bulk = 0.0
    for j in range(len(alpha)):
        bulk += abs(alpha[j])
    met = bulk < math.inf
    for g in range(len(sums)):
        # Each box has 0 at one end, so at either end of this range the sum has been passed.
        t, found = _level(alpha, sign, width, group, g, sums[g], 2 * (bulk + abs(sums[g])))
        met &= found
        for j in range(len(alpha)):
            alpha[j] -= sign[j] * t if group[j] == g else 0.0
    for j in range(len(alpha)):
        value = alpha[j] if alpha[j] > 0.0 else 0.0
        alpha[j] = value if value < width[j] else width[j]
    return met


@jit
def _project(alpha: Array, sign: Array, width: Array, group: Groups, sums: Array) -> bool:
    """The same for one block after another. They are alike but for their sums."""
    size = len(sign)
    blocks = len(alpha) // size
    groups = len(sums) // blocks
    met = True
    for k in range(blocks):
        own = sums[k * groups : (k + 1) * groups]
        met &= _project_block(alpha[k * size : (k + 1) * size], sign, width, group, own)
    return met
