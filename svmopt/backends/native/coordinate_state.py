"""The state of `coordinate`, and its steps between two calls of the compiled loop."""

import math

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.layout import mean_squares
from svmopt.arrays.rows import frozen
from svmopt.backends.native import coordinate_loops as loops
from svmopt.backends.native.caps import Caps
from svmopt.backends.native.common import (
    Variables,
    best_intercepts,
    centred_features,
    separable_part,
)
from svmopt.backends.native.coordinate_pacing import Constant, LongConstraints
from svmopt.backends.native.face import descend_face
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.constrained import unconstrained
from svmopt.qp.feasible import repair

_SUM_ROUNDING = 1e-14  # of the largest multiplier; a sum that is nearer than this is met
_UNCAPPED = 2  # cycles
# Clipped weights add no curvature. Over-relaxed, a step on this share of ‖x‖² descends if none is.
_LEAST_UNCLIPPED = 0.62

# Costs are rough nanoseconds.
_CALL_COST = 1e5  # of first sweeps in one call of the loop, beside which Python's share is small
_CALL_SHARE = 0.25  # of the cycles so far: the most that one call can run past the goal
_VISIT_PASSES = 3  # a visit reads its row out of order, and adds it to w,
_VISIT_COST = 10  # and takes its step

# Shrinking. Visits are counted in passes over all variables.
_FRESH = 8  # passes, within which the shrunk variables are trusted to be still at rest

# Conjugate gradients.
_CRAWLING = 2000  # cycles; a problem that suits the method needs some dozens
_FACE_SHARE = 8  # cycles so far for each step of conjugate gradients, which then cost less
_SLOW = 12  # cycles; with curvature, a problem that no outliers hold back needs fewer
_OUTLIER = 0.1  # of a margin; few rows are so far short where C is large enough for them to be slow
_FEW_OUTLIERS = 1 / 8  # of the variables; more are not what is slow, and steps on them cost much
_OUTLIER_STEPS = 30  # their eigenvalues cluster at c, so more steps save no cycles


class Descent:
    """The method's state."""

    def __init__(self, qp: Canonical, start: Point | None, box: loops.Box = None) -> None:
        self.qp = qp
        self.box = box
        self.X = centred_features(qp)
        self.long = LongConstraints(qp)
        self.constant = Constant(qp, self.X) if Constant.slows(qp) else None
        self.state = loops.State.empty(qp.m, self.X.d)
        self.v = self.state.w if box is None else box[0]  # Xᵀβ
        self.multipliers = loops.Multipliers(*np.zeros((5, len(qp.sums) + 1)))
        self.multipliers.rho[:-1] = self._rho()
        self.caps = Caps(qp, Variables.of(qp), qp.of_constraints, self.X.d)
        self._fields = tuple(self.state), tuple(self.multipliers)
        self.visit_cost = _VISIT_PASSES * self.X.cost / self.X.n + _VISIT_COST
        self.cycles = 0
        self.visits = 0
        self.face_due = _CRAWLING
        self.outliers_due = math.inf if qp.curvature is None else _SLOW
        self.active = qp.m  # the variables that are not shrunk come first in `state.order`
        self.unshrunk_at = 0  # visits
        # Of the last sweep over the active variables:
        self.swept_all = True
        self.worst = 0.0  # violation
        self.complementarity = 0.0
        if start is None:
            self.multipliers.excess[:-1] = -qp.sums
        else:
            self.state.beta[:] = repair(qp, start.beta)[0]
            self._follow_beta()

    def _rho(self) -> float:
        diagonal = float(self.X.norms.mean())
        if self.qp.curvature is not None:
            diagonal += 1 / float((1 / self.qp.curvature[self.qp.curvature > 0]).mean())
        return max(loops.RHO, 1 / self.X.n) * (diagonal or 1.0)

    def _follow_beta(self) -> None:
        """Make w and the intercepts those of a feasible β."""
        qp = self.qp
        beta = self.state.beta
        self.caps.follow(beta)
        self._set_w(self.X.combine(qp.by_row(beta)))
        self.multipliers.excess[:-1] = qp.group_totals(beta) - qp.sums
        self.multipliers.b[:-1] = best_intercepts(qp, self.X, beta, self.state.w)

    def _set_w(self, v: Array) -> None:
        """Make w the one that goes with v = Xᵀβ."""
        self.v[:] = v
        if self.constant is not None:
            self.v[-1] = self.constant.restart(float(v[-1]))
        if self.box is not None:
            np.clip(self.v, *self.box[1:], out=self.state.w)

    def _variables(self) -> Variables:
        """Those of the next steps. The first cycles show how large the caps must be."""
        variables = self.caps.loose() if self.cycles < _UNCAPPED else self.caps.variables
        return variables if self.constant is None else variables._replace(p=frozen(self.constant.p))

    def _norms(self) -> Array:
        """The rows' squares, as the next steps take them."""
        norms = self.X.norms if self.constant is None else self.constant.norms
        return self.long.paced(norms, self.state.beta)

    @property
    def beta(self) -> Array:
        """The multipliers of the whole problem."""
        return self.state.beta

    @property
    def point(self) -> Point:
        """A copy of β; and of w, where its intercept is not quite Σβ."""
        w = None if self.constant is None else np.append(self.state.w[:-1], self.constant.b)
        return Point(self.beta.copy(), w)

    @property
    def work(self) -> float:
        """Rough nanoseconds so far."""
        return self.visits * self.visit_cost

    @property
    def fresh(self) -> bool:
        """Whether the shrunk variables were seen so lately that the estimates hold for all."""
        return self.swept_all or self.visits - self.unshrunk_at < _FRESH * self.qp.m

    @property
    def stale(self) -> bool:
        """Whether it is time to see them again."""
        return self.visits - self.unshrunk_at > loops.UNSHRINK * self.qp.m or not self.active

    def unshrink(self) -> None:
        """Make every variable active."""
        self.active = self.qp.m
        self.unshrunk_at = self.visits

    def advance(self, limit: int) -> None:
        """Run some cycles, to at most `limit` in all."""
        affordable = _CALL_COST / (self.visit_cost * self.active + 1)
        count = min(limit - self.cycles, 1 + int(min(_CALL_SHARE * self.cycles, affordable)))
        rounding = _SUM_ROUNDING * float(np.abs(self.state.beta).max())
        self.swept_all = self.active == self.qp.m
        self.active, visits, self.worst, self.complementarity = loops.cycles(
            self.X.raw if self.constant is None else self.constant.raw,
            frozen(self._norms()),
            self.box,
            (self.long.rows.start, self.long.rows.stop),
            tuple(self._variables()),
            *self._fields,
            self.active,
            rounding,
            count,
        )
        self.cycles += count
        self.visits += visits
        if self.constant is not None:
            self.v[-1] = self.state.w[-1] = self.constant.step(float(self.v[-1]))
        if self.caps.follow(self.state.beta):
            self.complementarity = math.inf  # it was that of too low a price

    def estimates(self) -> tuple[float, float, float]:
        """P − D, D and ‖w‖²."""
        qp = self.qp
        beta = self.state.beta
        w = self.state.w
        square = float(w.dot(w))
        conjugate = square / 2 if self.box is None else float(w.dot(self.v)) - square / 2  # R*
        gap = self.complementarity
        scalable = qp.separating and qp.curvature is None and self.box is None
        if scalable and np.abs(beta).max() < qp.cost / 2:
            gap = min(gap, self.worst * square / qp.margin_scale)  # the model can be scaled
        gap += float(np.abs(self.multipliers.excess[:-1]).sum()) * qp.margin_scale
        if self.constant is not None:
            conjugate += (self.constant.total**2 - w[-1] ** 2) / 2
            gap += (self.constant.total - self.constant.b) ** 2 / 2
        return gap, -conjugate - separable_part(qp, beta), square

    def descend_face(self) -> None:
        """Take steps of conjugate gradients, and do so again after half as many cycles more."""
        beta = self.state.beta
        beta[:] = repair(self.qp, beta)[0]
        descend_face(self.qp, self.X, beta, np.arange(len(beta)), self.cycles // _FACE_SHARE)
        self._follow_beta()
        self.face_due = self.cycles + self.cycles // 2
        self.unshrink()

    def descend_outliers(self) -> None:
        """The same for the variables whose margins are far short, where there is curvature.

        Equal rows with opposite labels have multipliers that cancel in w, so only c holds them,
        and a step closes a share of about c/‖x‖² of their way. The hinge has them on a bound.
        """
        qp = self.qp
        assert qp.curvature is not None
        beta = self.state.beta
        outliers = np.flatnonzero(np.abs(beta) * qp.curvature > _OUTLIER * qp.margin_scale)
        if len(outliers) <= _FEW_OUTLIERS * qp.m:
            descend_face(qp, self.X, beta, outliers, _OUTLIER_STEPS)
            self._set_w(self.X.combine(qp.by_row(beta)))
        self.outliers_due = self.cycles + self.cycles // 2


class DescentInBox(Descent):
    """The same, where each constraint bounds one weight. Its `qp` is the problem without them.

    That minimises over the constraints' multipliers exactly, at every step.
    """

    def __init__(self, qp: Canonical, start: Point | None) -> None:
        self.whole = qp
        box = np.zeros(qp.gram.rows.d), *qp.polyhedron.limits
        start = None if start is None else Point(qp.without_constraints(start.beta))
        super().__init__(unconstrained(qp), start, box)
        squares = mean_squares(self.X)
        squares[-1] *= self.constant is None
        self.shares = squares / (squares.sum() or 1.0)  # of ‖x‖², in each feature
        self.outliers_due = math.inf
        if start is None:
            self._set_w(self.v)

    def _norms(self) -> Array:
        unclipped = float(self.shares @ (self.state.w == self.v))
        return max(unclipped, _LEAST_UNCLIPPED) * super()._norms()

    @property
    def beta(self) -> Array:
        multipliers = self.whole.polyhedron.box_multipliers(self.v)
        first = self.whole.of_constraints.start
        return np.concatenate([self.state.beta[:first], multipliers, self.state.beta[first:]])
