"""`newton`: a semismooth Newton augmented Lagrangian method, for up to a few thousand features.

The method is that of Yan and Li, "An efficient augmented Lagrangian method for support vector
machine" (Optimization Methods and Software, 2020). A variable with curvature and an infinite box
needs no smoothing, so on the squared hinge it is the finite Newton method of Keerthi and DeCoste,
"A modified finite Newton method for fast solution of large scale linear SVMs" (JMLR, 2005).

It departs from both in these ways:
- The Newton system is solved by a Cholesky factor, not by conjugate gradients, and the Hessian is
  updated only by the rows that enter or leave it. So neither C nor the features' units matter much.
- The intercepts are not penalised, and each variable's σ is in proportion to its box.
- The start comes from the same method on a sample, and a round touches only the variables whose
  margins are near enough to matter.
- The last digits of a plain hinge take many steps that each move a few variables. So once few are
  inside their boxes, the active-set method of pivoting.py finishes. Where it is likely to be
  quicker, that method goes first, from a start by coordinate descent.

lagrangian.py has the rounds, newton_loops.py the steps of one, and hessian.py their linear algebra.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from svmopt.arrays.memory import require_memory
from svmopt.arrays.rows import Rows
from svmopt.backends.base import Request, Step
from svmopt.backends.native.caps import Caps
from svmopt.backends.native.common import Goal, Intercept, OnFeatures, Variables
from svmopt.backends.native.joint import lagrangian as joint_lagrangian
from svmopt.backends.native.lagrangian import Lagrangian
from svmopt.backends.native.newton_cost import usual_cost
from svmopt.backends.native.pivoting import Pivoting, Start
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.feasible import repair
from svmopt.qp.joint import MULTICLASS, Joint

_STEPS = 5000  # in all, unless the user says otherwise; a usual run takes some dozens
_HESSIAN_COPIES = 5  # the Hessian, its factor, a basis, and K and its factor if the rows are wide
_PIVOTING_H = 0.5  # a wider band leaves many variables on the wrong bound
# The stiffness up to which the Hessian's identity part outlasts rounding,
_LINEAR_REACH = 1e13
_KERNEL_REACH = 1e10  # and up to which f can be had from β, with no w of its own


@dataclass(frozen=True)
class Newton(OnFeatures):
    """Semismooth Newton steps on the primal. Neither C nor the features' units slow it much."""

    name = "newton"
    accepts = (*OnFeatures.accepts, "constraints", "mixed", MULTICLASS)
    limits = "stops between factorisations, which take seconds above order 5,000"

    def reach(self, qp: Canonical) -> float:
        return _LINEAR_REACH if qp.gram.linear else _KERNEL_REACH

    def check(self, qp: Canonical) -> None:
        super().check(qp)
        if qp.gram.linear and MULTICLASS not in qp.extensions:
            order = min(qp.gram.n, qp.gram.rows.d)
            what = f"backend newton, with a Hessian of order {order:,},"
            require_memory(_HESSIAN_COPIES * order**2, what, 'use backend="coordinate"')

    def run_joint(self, qp: Joint, request: Request) -> Iterator[Step]:
        return joint_lagrangian.run(qp, request)

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        own = qp.gram.linear and qp.gram.rows.d <= qp.gram.n
        X = qp.gram.rows if own else qp.gram.factor()  # wide rows: work in their span
        variables = Variables.of(qp)
        pivoting = None
        if request.max_iter is None and _has_vertex(qp):
            caps = Caps(qp, variables, qp.of_constraints, X.d)
            pivoting = Pivoting(
                X, caps.variables, Intercept(0.0, len(qp.sums) > 0), qp, caps.loose()
            )
        run = _Run(qp, X, request, own, pivoting)
        if pivoting is not None and _suits_sweeps(qp) and not (request.start or request.spent(0)):
            yield from run.pivot(pivoting.swept(usual_cost(X, qp.m)))
        yield from run.rounds(Lagrangian(qp, X, variables, qp.of_constraints))


def _has_vertex(qp: Canonical) -> bool:
    """Whether this is a plain hinge or tube, with at most one intercept for all rows."""
    one_intercept = len(qp.sums) == 0 or (len(qp.sums) == 1 and qp.centrable)
    return qp.curvature is None and one_intercept and not (qp.hard or qp.homogeneous)


def _suits_sweeps(qp: Canonical) -> bool:
    """They give every variable the intercept, and crawl on a constraint that couples all rows."""
    return not qp.constraints or not (len(qp.sums) or len(qp.polyhedron.general))


@dataclass
class _Run:
    """Its w is offered only if X is the problem's `own` rows."""

    qp: Canonical
    X: Rows
    request: Request
    own: bool
    pivoting: Pivoting | None
    pivoted: int = 0  # steps that were not Newton's

    def pivot(self, start: Start | None, steps: int = 0) -> Iterator[Step]:
        """Offer the optimum, if pivots find it from this start after so many Newton steps."""
        if start is None or self.pivoting is None:
            return
        beta = repair(self.qp, start.beta)[0]
        w = self.pivoting.finish(start._replace(beta=beta))
        self.pivoted = self.pivoting.steps
        if w is not None:
            point = Point(beta, w[:-1] if self.own else None)
            yield Step(point, self.pivoted + steps, "converged", claimed=True)

    def _pivots_can_finish(self, state: Lagrangian) -> bool:
        if self.pivoting is None or self.request.spent(0):
            return False
        narrow = state.reached and state.last_h <= _PIVOTING_H * state.unit
        return narrow and self.pivoting.can_finish(state.interior)

    def rounds(self, state: Lagrangian) -> Iterator[Step]:
        """Newton steps. Pivots get one chance to finish, and leave the state as it was."""
        request = self.request
        if request.start is None:
            state.start_from_sample(request)
        else:
            state.start_from(request.start, self.own)
        goal = Goal(self.qp, request)
        limit = request.max_iter or _STEPS
        while True:
            state.round(goal.gap, limit - state.steps)
            request.note(self.pivoted + state.steps, state.primal, state.primal - state.gap)
            near = goal.near(state.gap, state.primal, state.square)
            if not near and self._pivots_can_finish(state):
                yield from self.pivot(Start(state.beta, *state.near_first()), state.steps)
                self.pivoting = None
            at_limit = state.steps >= limit
            over = at_limit or request.spent(state.steps)
            if over or state.stalled or near:
                point = Point(state.beta, state.theta[: self.X.d] if self.own else None)
                yield goal.step(point, self.pivoted + state.steps, over, at_limit)
                if over or not goal.missed():
                    return
                state.resume()
