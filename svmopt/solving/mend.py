"""Move an exact model's margins just clear of what rounding can do to them.

A row on its margin that rounding leaves short by δ costs C·u·δ. Asking every row for δ more
costs only α·δ, which is far less where C is large.
"""

from dataclasses import replace

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.holding import grain
from svmopt.qp.scores import margins_of
from svmopt.qp.verdict import Verdict, judge
from svmopt.solving.active_set import ActiveSet
from svmopt.solving.polish import BOLD_ROUNDS, Budget, guess_bounds


def mend(near: Verdict, tol: float, budget: Budget) -> Verdict | None:
    """The mended model; None unless rounding at the hinge's kink is what keeps up the gap."""
    qp = near.qp
    if qp.curvature is not None or (near.terms.infeasible and qp.separating):
        return None
    clearance = _clearance(near)
    clearance[qp.of_constraints] = 0.0  # the certificate clears those by itself
    on_margin = (near.beta > qp.lo) & (near.beta < qp.hi) & (clearance > 0)
    if not (qp.hard or near.excess <= 4 * qp.width[on_margin] @ clearance[on_margin]):
        return None
    strict = replace(qp, p=qp.p - qp.sign * clearance)
    point = _step_to_margins(strict, replace(near, qp=strict), budget)
    return None if point is None else judge(qp, point, tol)


def _clearance(near: Verdict) -> Array:
    """For each variable, what rounding b and the model can take from its margin, twice over."""
    qp = near.qp
    held = near.held
    w = None if near.w is None else near.w / held.unit
    _, errors = margins_of(qp, near.scored, near.b)
    if w is None:
        errors += qp.by_variable(near.scored.jitter)
    return 2 * errors + held.unit * grain(w, qp.gram.shift, held.intercept)


def _step_to_margins(qp: Canonical, near: Verdict, budget: Budget) -> Point | None:
    """One step on the free variables, with the intercepts that put them on their margins."""
    guess = guess_bounds(near, exact=True)
    if not (guess.free.any() and budget.pays_for_round(qp, guess)):
        return None
    state = ActiveSet(qp, near, *guess)
    state.w = near.w
    for _ in range(BOLD_ROUNDS):
        if state.descend(bold=False):
            break
    free = state.free.nonzero()[0]
    if not (state.finite and len(free)):
        return None
    X = None if state.w is None else qp.gram.rows.matrix[qp.row_of(free)]
    gradient = state.gradient(free, X)
    b = near.b.copy()
    for g in range(len(b)):
        if (member := qp.group[free] == g).any():
            b[g] = -np.median(gradient[member])
    return Point(state.beta, state.w, b)
