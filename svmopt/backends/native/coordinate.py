"""`coordinate`: dual coordinate descent, for sparse and wide data.

The method, with its shuffled sweeps and its shrinking, is that of Hsieh, Chang, Lin, Keerthi and
Sundararajan, "A dual coordinate descent method for large-scale linear SVM" (ICML, 2008).

It departs from that in these ways:
- The intercepts are not penalised. Each group's sum is held by the method of multipliers: a
  variable's gradient uses b + ρ·(Σβ − s), and b takes that value after each cycle.
- What converges slowly in text is a few nearly equal rows. So in a cycle each sweep is followed by
  two over its worst violators, and so on for three levels. Steps are over-relaxed.
- A run that crawls gets conjugate gradients now and then (face.py). With curvature, so do the few
  rows with the largest losses, much sooner.
- It stops at a duality gap, not at a size of the projected gradient.
- Constraints that only bound single weights are no variables: w is Xᵀβ clipped to those bounds.
- On short sparse rows a penalised intercept takes proximal steps (coordinate_pacing.py).

coordinate_state.py has the method's state, and coordinate_loops.py its sweeps.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

from svmopt.backends.base import Request, Step
from svmopt.backends.native.common import Goal, OnFeatures
from svmopt.backends.native.coordinate_state import Descent, DescentInBox
from svmopt.backends.native.joint import descent as joint_descent
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.joint import MULTICLASS, Joint

_REACH = 1e5  # a stiffness beyond which a start from a smaller C saves more than it costs
_STALENESS = 0.7  # a sweep measures each variable before its step, so the gap is less by its end

# Costs are rough nanoseconds.
_WORK = 3e10  # that a run gets, unless the user says otherwise
_MOST_CYCLES = 10**6  # the same, for a problem so small that its visits cost less than its cycles


@dataclass(frozen=True)
class Coordinate(OnFeatures):
    """Shuffled sweeps over the dual variables. It slows as C grows and on unscaled features."""

    name = "coordinate"
    accepts = (*OnFeatures.accepts, "constraints", "mixed", MULTICLASS)

    def reach(self, qp: Canonical) -> float:
        return _REACH

    def run_joint(self, qp: Joint, request: Request) -> Iterator[Step]:
        return joint_descent.run(qp, request)

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        start = request.start
        cycles = visits = 0
        if qp.constraints and qp.polyhedron.is_box:
            in_box = DescentInBox(qp, start)
            if not (yield from _steps(in_box, Goal(qp, request), request)):
                return
            start = Point(in_box.beta)
            cycles, visits = in_box.cycles, in_box.visits
        descent = Descent(qp, start)
        descent.cycles, descent.visits = cycles, visits
        yield from _steps(descent, Goal(qp, request), request)


def _steps(descent: Descent, goal: Goal, request: Request) -> Generator[Step, None, bool]:
    """Run it to its end. Returns whether that came early, for want of conjugate gradients."""
    limit = request.max_iter or _MOST_CYCLES
    while True:
        descent.advance(limit)
        gap, dual, square = descent.estimates()
        request.note(descent.cycles, dual + gap, dual)
        at_limit = descent.cycles >= limit or (not request.max_iter and descent.work > _WORK)
        over = at_limit or request.spent(descent.cycles, descent.work)
        near = goal.near(_STALENESS * gap, dual, square)
        if over or (near and descent.fresh):
            yield goal.step(descent.point, descent.cycles, over, at_limit)
            if over or not goal.missed():
                return False
        if descent.cycles >= descent.face_due:
            if descent.box is not None:
                return True
            descent.descend_face()  # by now a certificate costs little, and estimates may stall
            yield Step(descent.point, descent.cycles)
        elif descent.cycles >= descent.outliers_due:
            descent.descend_outliers()
        if near or descent.stale:
            descent.unshrink()
