"""The intercepts that make the primal value least, for a given f."""

import math

import numpy as np

from svmopt.arrays.checks import EPS, Array
from svmopt.arrays.jit import jit
from svmopt.arrays.rows import frozen
from svmopt.qp.canonical import Canonical
from svmopt.qp.loss import Groups, maximiser

_TIE = 1e-13  # of the total weight; a quantile that is met this nearly is an interval
_CROSSED = 16 * EPS  # of a margin; an exact point's bracket may be the wrong way round by this
_LAST_STEP = 1e-8  # of a row's shortfall; a shorter step changes P by less than its rounding
_MOST_STEPS = 100  # Newton's method needs a few; bisection alone would need about this many


@jit
def kkt_bracket(
    gradient: Array, beta: Array, lo: Array, hi: Array, group: Groups, g: int
) -> tuple[float, float]:
    """In group g, the least b that lets no β rise, and the largest that lets none fall.

    `gradient` is that of the canonical QP. At the optimum the first is at most the second.
    """
    floor = -np.inf
    ceiling = np.inf
    for j in range(len(beta)):
        rises = -gradient[j] if (group[j] == g) & (beta[j] < hi[j]) else -np.inf
        falls = -gradient[j] if (group[j] == g) & (beta[j] > lo[j]) else np.inf
        floor = rises if rises > floor else floor
        ceiling = falls if falls < ceiling else ceiling
    return floor, ceiling


def intercepts(qp: Canonical, beta: Array, unbiased: Array) -> Array:
    """The best b for the margins `unbiased` = f + p: the midpoint, if an interval is best.

    The primal value's slope in b_g is s_g less the sum of the multipliers that the margins ask
    for. β must be feasible, and serves only to find its root sooner.
    """
    root = _by_quantile if qp.curvature is None else _by_newton
    beta = frozen(beta)
    unbiased = frozen(unbiased)
    return np.array([root(qp, beta, unbiased, g) for g in range(len(qp.sums))], float)


def _by_quantile(qp: Canonical, beta: Array, unbiased: Array, g: int) -> float:
    """For the hinge the root is a weighted quantile, among the rows that break KKT at β."""
    floor, ceiling = kkt_bracket(unbiased, beta, qp.lo, qp.hi, qp.group, g)
    if floor <= ceiling + _CROSSED * qp.margin_scale:
        if floor == -np.inf:
            return ceiling
        return floor if ceiling == np.inf else (floor + ceiling) / 2
    near = (unbiased >= -floor) & (unbiased <= -ceiling) & (qp.group == g)
    which = near.nonzero()[0]
    which = which[(-unbiased[which]).argsort()]
    hi = qp.hi[which]
    passed = (hi - qp.lo[which]).cumsum()
    wanted = (hi - beta[which]).sum()
    tie = _TIE * passed[-1]
    first, last = which[passed[:-1].searchsorted((wanted - tie, wanted + tie))]
    return float(-(unbiased[first] + unbiased[last]) / 2)


@jit
def _asked_of_group(
    unbiased: Array, b: float, lo: Array, hi: Array, curvature: Array, group: Groups, g: int
) -> tuple[float, float]:
    """The sum of the multipliers that group g's margins ask for, and its rate of fall in b."""
    total = 0.0
    rate = 0.0
    for j in range(len(unbiased)):
        asked = maximiser(unbiased[j] + b, lo[j], hi[j], curvature[j]) if group[j] == g else 0.0
        total += asked
        rate += 1.0 / curvature[j] if (asked > lo[j]) & (asked < hi[j]) else 0.0
    return total, rate


def _by_newton(qp: Canonical, beta: Array, unbiased: Array, g: int) -> float:
    """With curvature the slope is piecewise linear: Newton's method, kept within a bracket."""
    assert qp.curvature is not None
    # At the optimum, every row with a multiplier has m + c·β = 0.
    largest = (np.abs(beta) * (qp.group == g)).argmax()
    if not beta[largest]:
        floor, ceiling = kkt_bracket(unbiased, beta, qp.lo, qp.hi, qp.group, g)
        if floor <= ceiling:  # no row has a loss anywhere in between, so curvature plays no part
            return _by_quantile(qp, beta, unbiased, g)
    shortfall = float(qp.curvature[largest] * beta[largest])
    b = -float(unbiased[largest]) - shortfall
    low = -math.inf
    high = math.inf
    stride = qp.margin_scale + EPS * abs(b)
    for _ in range(_MOST_STEPS):
        total, rate = _asked_of_group(unbiased, b, qp.lo, qp.hi, qp.curvature, qp.group, g)
        surplus = total - float(qp.sums[g])
        rounding = EPS * (abs(b) + qp.margin_scale)
        negligible = _LAST_STEP * abs(shortfall) + rounding
        if abs(surplus) <= rate * negligible:
            return b + surplus / rate if rate else b
        low, high = (b, high) if surplus > 0 else (low, b)
        stride *= 2
        if high - low <= rounding:  # at the kink of a variable that has no curvature
            break
        b += surplus / rate if rate else math.copysign(stride, surplus)
        if not low < b < high:
            b = (low + high) / 2
    return b
