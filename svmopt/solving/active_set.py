"""The steps of a primal active-set method on the canonical QP.

See Nocedal and Wright, Numerical Optimization, 2nd edition, section 16.5.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import EPS, Array, Index, Matrix
from svmopt.arrays.rows import largest_size
from svmopt.qp.canonical import Canonical
from svmopt.qp.verdict import Verdict
from svmopt.solving.face import Face

Mask = NDArray[np.bool_]

_REFINEMENTS = 3  # solves with one factor, each clearing the rounding of the last
_SETTLED = 1e-5  # a relative step whose own rounding no refinement could better
_ON_BOUND = 1e-13  # of the largest multiplier; a row on the margin may have no weight at all
_RUNAWAY = 1e3  # times the multipliers; such a step means that the face has no minimum
_LEADING = 0.3  # of a runaway step's longest entry; those variables go to their bounds
_TOGETHER = 1 + 1e-9  # variables that meet their bounds this nearly at once all stop
_LARGEST = 1e100  # whose square can still be summed


def bounded(values: Array | None) -> bool:
    """Whether these values are numbers whose squares can be summed."""
    return values is None or largest_size(values) < _LARGEST


class _Move(NamedTuple):
    step: Array
    target: Array  # β + step, exactly on a bound where it `stopped`
    stopped: Mask


def _to_first_bound(beta: Array, step: Array, ends: Array, outside: Mask) -> _Move:
    shares = np.full(len(step), np.inf)
    shares[outside] = (ends - beta)[outside] / step[outside]
    stopped = shares <= shares.min() * _TOGETHER
    step = step * shares.min()
    return _Move(step, np.where(stopped, ends, beta + step), stopped)


def _to_all_bounds(beta: Array, step: Array, ends: Array, outside: Mask) -> _Move:
    longest = np.abs(step).max()
    runaway = longest > _RUNAWAY * np.abs(beta).max()
    stopped = outside & (np.abs(step) > _LEADING * longest) if runaway else outside
    target = np.where(stopped, ends, beta if runaway else beta + step)
    return _Move(target - beta, target, stopped)


class ActiveSet:
    """β and the mask of its free variables, both changed in place."""

    def __init__(self, qp: Canonical, near: Verdict, beta: Array, free: Mask) -> None:
        self.qp = qp
        self.beta = beta
        self.free = free
        # w moves with β rather than being summed anew, so that its margins can be made exact.
        self.w = qp.gram.rows.combine(qp.by_row(beta)) if qp.gram.linear else None
        self.judged = near  # the last point whose scores are known on all rows

    @property
    def finite(self) -> bool:
        """Whether the steps so far have left numbers that can be judged."""
        return bounded(self.beta) and bounded(self.w)

    def gradient(self, free: Index, X: Matrix | None) -> Array:
        """f + p + c·β for some variables. X holds their rows, if the kernel is linear."""
        qp = self.qp
        if X is not None:
            scores = X @ self.w
        else:
            change = qp.by_row(self.beta - self.judged.beta)
            moved = change.nonzero()[0]
            rows = qp.row_of(free)
            scores = self.judged.scores[rows]
            if len(moved):
                scores += qp.gram.product(rows, moved, change[moved])
        gradient: Array = scores + qp.p[free]
        return gradient if qp.curvature is None else gradient + qp.curvature[free] * self.beta[free]

    def _lacks(self) -> Array | None:
        """What each group's sum is short of, if any is. Such a group gets a free variable."""
        qp = self.qp
        beta = self.beta
        lacks = qp.sums - qp.group_totals(beta)
        rounding = 8 * EPS * np.abs(beta).sum()
        if largest_size(lacks) <= rounding:
            return None
        lacks[np.abs(lacks) <= rounding] = 0.0
        for g in lacks.nonzero()[0]:
            if not (self.free & (qp.group == g)).any():
                able = (qp.group == g) & (beta < qp.hi if lacks[g] > 0 else beta > qp.lo)
                self.free[np.where(able, self.judged.gradient * lacks[g], np.inf).argmin()] = True
        return lacks

    def _newton_step(self, face: Face, free: Index, lacks: Array | None) -> Array:
        step = np.zeros(len(free))
        gradient = self.gradient(free, face.X)
        if lacks is not None:
            for lack, member in zip(lacks, face.members, strict=True):
                step[member] = lack / max(1, member.sum())
            gradient += face.times(step)
        return step - face.solve(gradient)

    def descend(self, bold: bool) -> bool:
        """Step to the face's minimum. False if bounds came first; those variables stay on them.

        A careful step stops at the first bound, and never loses ground. A `bold` one puts all
        the variables that look wrong on their bounds at once.
        """
        qp = self.qp
        lacks = self._lacks()
        free = self.free.nonzero()[0]
        if not len(free):
            return True
        face = Face(qp, free)
        lo = qp.lo[free]
        hi = qp.hi[free]
        cut_short = _to_all_bounds if bold else _to_first_bound
        for refinement in range(_REFINEMENTS):
            beta = self.beta[free]
            step = self._newton_step(face, free, None if refinement else lacks)
            target = beta + step
            stopped = (target < lo) | (target > hi)
            blocked = np.count_nonzero(stopped)
            if blocked:
                step, target, stopped = cut_short(beta, step, np.where(step > 0, hi, lo), stopped)
            self.beta[free] = target
            if face.X is not None:
                self.w = self.w + face.X.T @ step
            if blocked:
                self.free[free[stopped]] = False
                return False
            size = largest_size(target)
            if largest_size(step) <= _SETTLED * min(size, qp.margin_scale / qp.gram.scale):
                break
        target = np.where(hi - target < _ON_BOUND * size, hi, target)
        self.beta[free] = np.where(target - lo < _ON_BOUND * size, lo, target)
        return True

    def release(self) -> bool:
        """Free the bound variables that most break their KKT conditions; False if none does."""
        qp = self.qp
        gradient = self.judged.gradient
        if qp.constraints:  # the judged w has been moved to meet them, which hides the broken ones
            assert self.w is not None
            gradient = gradient + qp.by_variable(qp.gram.rows.times(self.w) - self.judged.scores)
        b = self.judged.b.copy()
        for g in range(len(b)):
            on_margin = self.free & (qp.group == g)
            if on_margin.any():
                b[g] = -gradient[on_margin].mean()
        reduced = gradient + qp.by_group(b)
        violations = np.where(self.beta > qp.lo, reduced, -reduced) * ~self.free
        self.free |= (violations > 0) & (violations >= violations.max() / 2)
        return bool(violations.max() > 16 * EPS * qp.margin_scale)
