"""`proximal`: proximal Newton steps, for a linear model with an L1 penalty.

A squared loss is piecewise quadratic, so each step solves a lasso on the rows that have a loss
(Yuan, Ho and Lin, 2012; Lee, Sun and Saunders, 2014), over a working set of features. The hinge is
brought to that form by the augmented Lagrangian method (Rockafellar, 1976): it is smoothed over a
band of margins about the last multipliers, which are updated as the band narrows.

proximal_state.py has the steps, feature_set.py the working set, and lasso.py the subproblem.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from svmopt.backends.base import Request, Step
from svmopt.backends.native.common import Goal
from svmopt.backends.native.newton import Newton
from svmopt.backends.native.proximal_state import ProximalState
from svmopt.errors import UnsupportedError
from svmopt.qp.canonical import Canonical, Point

_STEPS = 5000  # in all, unless the user says otherwise; a usual run takes some dozens


@dataclass(frozen=True)
class Proximal(Newton):
    """Proximal Newton steps under an L1 penalty. With no L1 part the method is `newton`."""

    name = "proximal"
    accepts = ("curvature", "groups", "l1", "margins", "quantile")

    def check(self, qp: Canonical) -> None:
        if not qp.penalty.l1:
            super().check(qp)
        elif len(qp.sums) and not (len(qp.sums) == 1 and qp.shiftable):
            raise UnsupportedError(
                "under an L1 penalty, backend proximal takes at most one intercept for all rows; "
                'use backend="cvxopt"'
            )

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        if not qp.penalty.l1:
            for step in super().run(qp, request):
                yield replace(step, solver=Newton.name)
            return
        state = ProximalState(qp, request.start, request.monitor.deadline)
        goal = Goal(qp, request)
        limit = request.max_iter or _STEPS
        for steps in range(1, limit + 1):
            state.iterate(goal.gap)
            request.note(steps, state.primal, state.primal - state.gap)
            over = steps == limit or request.spent(steps)
            if over or state.stalled or state.within(goal.gap):
                yield goal.step(Point(state.loss.beta, state.w), steps, over, steps == limit)
                if over or not goal.missed():
                    return
                state.resume()
