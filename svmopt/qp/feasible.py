"""Make β feasible: move it into its box, and onto its sums."""

import math
from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import EPS, Array, Index
from svmopt.arrays.jit import jit
from svmopt.arrays.rows import Raw, entry, frozen, largest_size, span
from svmopt.qp.canonical import Canonical
from svmopt.qp.loss import Groups

# A variable that is left a rounding error short of its bound would pass for free, and fix b.
# It is put on the bound if it is within all three of these:
_OF_LARGEST = 1e-14  # of the largest multiplier
_OF_BOX = 1e-9  # of its own box
_OF_MARGIN = 1e-10  # of a margin, in what that does to the scores
_CANCELLED = 1e-12  # what is left of a multiplier that was taken away whole
_SUM_ROUNDING = 4 * EPS  # of Σ|β|; a sum that is met this nearly is left alone
# In each β·x: 4 for what β may lack of its sum, and half each for centring x, for adding a row's
# two variables, for the product, and for scaling β and the total.
_PRODUCT_ROUNDINGS = 7
_LEAST_SUM = 1e-200  # keeps the reciprocal of a sum's last digit finite


@jit
def _clip_group(
    given: Array, lo: Array, hi: Array, group: Groups, g: int, snap: float, grid: float, beta: Array
) -> tuple[float, float, float, float, float]:
    """Clip group g. Returns its sum in two parts, its size, its free room, and the amount clipped.

    Thousands of equal terms would all round the same way. So each is split into a whole number of
    steps of `grid`, which are summed exactly, and a rest that is too small to matter (Rump, Ogita
    and Oishi, 2008).
    """
    steps = rest = size = room = clipped = 0.0
    per_step = 1 / grid
    for j in range(len(given)):
        near = min(snap, _OF_BOX * (hi[j] - lo[j]))
        value = hi[j] if given[j] > hi[j] - near else given[j]
        value = lo[j] if value < lo[j] + near else value
        beta[j] = value if group[j] == g else beta[j]
        inside = 1.0 if group[j] == g else 0.0
        whole = np.rint(value * per_step)
        steps += inside * whole
        rest += inside * (value - whole * grid)
        size += inside * abs(value)
        room += inside * min(value - lo[j], hi[j] - value)
        clipped += inside * abs(value - given[j])
    return steps * grid, rest, size, room, clipped


def repair(qp: Canonical, given: Array) -> tuple[Array, float]:
    """A feasible β near `given`, and the distance to it relative to their size.

    Where the free variables can make up a group's sum, the others stay exactly at their bounds.
    """
    beta = np.zeros(qp.m)
    harmless = _OF_MARGIN * qp.margin_scale / qp.gram.largest
    largest = largest_size(given)
    snap = min(_OF_LARGEST * largest, harmless)
    grid = 4 * math.ulp(max(largest * qp.m, _LEAST_SUM))
    moved = sizes = 0.0
    cancelled = False
    groups = len(qp.sums)
    for g in range(groups + (not qp.all_grouped)):
        total, rest, size, room, clipped = _clip_group(
            frozen(given), qp.lo, qp.hi, qp.group, g, snap, grid, beta
        )
        lack = qp.sums[g] - total - rest if g < groups else 0.0
        moved += clipped + abs(lack)
        sizes += size
        if abs(lack) > _SUM_ROUNDING * size:
            _make_up(qp, beta, g, lack, room)
            cancelled |= abs(lack) > size / 4 and np.abs(beta[qp.group == g]).sum() < size / 2
    if cancelled:  # the sums must hold to the rounding of what is left, not of what was given
        beta = repair(qp, beta)[0]
    return beta, float(moved / (sizes + moved)) if moved else 0.0


def _make_up(qp: Canonical, beta: Array, g: int, lack: float, room: float) -> None:
    """Add `lack` to the sum of group g, in place."""
    which, shares = _movable(qp, beta, g, lack, room)
    if shares.any():
        moved = beta[which] + shares * (lack / shares.sum())
        moved[np.abs(moved) < _CANCELLED * np.abs(beta[which])] = 0.0
        beta[which] = np.minimum(np.maximum(moved, qp.lo[which]), qp.hi[which])


def _movable(qp: Canonical, beta: Array, g: int, lack: float, room: float) -> tuple[Index, Array]:
    """Who moves, and in what shares: the free variables, else those in the way, else all."""
    member = qp.group == g
    if room >= abs(lack):
        which = np.flatnonzero((beta > qp.lo) & (beta < qp.hi) & member)
        return which, np.minimum(beta[which] - qp.lo[which], qp.hi[which] - beta[which])
    which = np.flatnonzero((beta * lack < 0) & member)
    shares = np.abs(beta[which])
    if shares.sum() >= abs(lack) * (1 - _CANCELLED):
        return which, shares
    which = np.flatnonzero(member)
    shares = np.abs((qp.hi if lack > 0 else qp.lo)[which] - beta[which])
    return which, np.where(shares == np.inf, abs(lack), shares)


@jit
def _combine_with_errors(X: Raw, coef: Array, total: Array, errors: Array) -> None:
    """Xᵀ·coef with Wilkinson's running error bound, in units of EPS."""
    for i in range(len(coef)):
        if coef[i] != 0.0:
            start, stop = span(X, i)
            for position in range(start, stop):
                column, value = entry(X, i, position)
                product = coef[i] * value
                total[column] += product
                errors[column] += abs(total[column]) / 2 + _PRODUCT_ROUNDINGS * abs(product)


class InBall(NamedTuple):
    """Multipliers with ‖Xᵀβ‖∞ ≤ l1, as a pure L1 penalty asks."""

    beta: Array
    combination: Array  # Xᵀβ
    error: float  # of any one entry of that
    scale: float  # what β was multiplied by


def into_ball(qp: Canonical, beta: Array) -> InBall:
    """Scale a feasible β down until Xᵀβ is surely in the ball. Every group's sum must be 0."""
    X = qp.gram.rows
    combination, errors = np.zeros((2, X.d))
    _combine_with_errors(X.raw, frozen(qp.by_row(beta)), combination, errors)
    largest = float((np.abs(combination) + EPS * errors).max())
    scale = qp.penalty.l1 / largest if largest > qp.penalty.l1 else 1.0
    return InBall(beta * scale, combination * scale, EPS * float(errors.max()) * scale, scale)
