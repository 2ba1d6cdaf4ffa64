"""Optima at or near f = 0, where a relative gap says too little. See docs/certificate.md.

If C is tiny, or one target is huge, most of the objective is loss that no model can remove, and
f = 0 has a small gap already. If the optimum is 0 itself, no point has a small relative gap.
"""

import math

import numpy as np

from svmopt.arrays.checks import EPS, Array
from svmopt.arrays.jit import inner
from svmopt.arrays.rows import frozen
from svmopt.qp.canonical import Canonical, Kind
from svmopt.qp.intercept import intercepts
from svmopt.qp.loss import loss_and_complementarity
from svmopt.qp.scores import Scores
from svmopt.qp.terms import MarginSums

_SMALL_GAIN = 0.1  # of the objective
# ‖f‖² = βᵀKβ is summed from terms whose root mean square is spread², and is lost in their rounding.
_CANCELLED = 16 * EPS
_NEAR_ZERO_ROWS = 1e-12  # of `norm_scale`², for a point that has all but reached rows that are 0
_LEAST_SHARE = 1e-10  # of the mean β², that a row with no multiplier counts for in a feature's size
_WHOLE_NUMBERS = 2**50  # sums of them are exact below this


def constant_objective(qp: Canonical, beta: Array, b: Array) -> float:
    """The objective of f = 0 with these intercepts."""
    margins = qp.p + qp.by_group(b)
    loss, _ = loss_and_complementarity(margins, 0.0, frozen(beta), qp.lo, qp.hi, qp.curvature)
    return float(loss + qp.sums @ b)


def constant_fits(qp: Canonical) -> bool:
    """Whether f = 0 may have no loss at all, which is then worth a certificate."""
    if qp.kind is Kind.GENERAL:
        return not qp.sums.any()
    if not (qp.tube or "margins" in qp.variants):
        return False
    p = qp.without_constraints(qp.p)
    upper = qp.without_constraints(qp.hi) > 0
    return bool(p[upper].min() >= p[~upper].max())


def best_constant(qp: Canonical, beta: Array) -> float:
    """The objective of the best model with f = 0. β is any feasible point."""
    if qp.hard:
        return math.inf
    if qp.textbook and qp.curvature is None:
        positive = float(qp.hi.sum())
        negative = -float(qp.lo.sum())
        # An intercept satisfies the heavier class, and the other pays twice.
        paid = 2 * min(positive, negative) if len(qp.sums) else positive + negative
        return qp.margin_scale * paid
    return constant_objective(qp, beta, intercepts(qp, beta, qp.p))


@inner
def yardstick(primal: float, constant: float, square: float) -> float:
    """What P − D must be small beside, if f is to be right as well as the objective.

    Where f gains little on the `best_constant`, only that gain says anything about f. At the
    optimum the gain is at least ½‖f‖², by strong convexity.
    """
    gain = max(constant - primal, square / 2)
    return abs(primal) if gain >= _SMALL_GAIN * abs(primal) else gain / 2


def is_nothing(qp: Canonical, scores: Scores) -> bool:
    """Whether p = 0, and f is 0 to rounding: by cancellation, or as β rests on rows that are 0."""
    if not qp.homogeneous or qp.penalty.l1 or (qp.curvature is not None and qp.sums.any()):
        return False
    on_zero_rows = _rests_on_zero_rows(qp)
    # On such rows f = 0 is exact, and the question is only whether the point came near it.
    least = _NEAR_ZERO_ROWS * qp.norm_scale**2 if on_zero_rows else _CANCELLED * scores.spread**2
    if scores.w is None or scores.combination is None:
        return abs(scores.square) <= least
    squares = np.maximum(scores.w**2, scores.combination**2)
    if on_zero_rows or squares.sum() > least:
        return bool(squares.sum() <= least)
    # A feature in small units must vanish on its own scale too.
    X = qp.gram.rows
    shares = scores.coef**2 + _LEAST_SHARE * (scores.coef @ scores.coef) / X.n
    return bool((squares <= _CANCELLED * (shares @ (X.matrix * X.matrix))).all())


def _rests_on_zero_rows(qp: Canonical) -> bool:
    """Whether the rows with φ(x) = 0 can make up every group's sum by themselves."""
    if qp.gram.kernel.name == "rbf" or qp.gram.roots.all():
        return False
    room = qp.group_totals(np.where(qp.by_variable(qp.gram.roots) == 0, qp.width, 0.0))
    return bool((room >= np.abs(qp.sums) * (1 - 8 * EPS)).all())


def has_no_terms(qp: Canonical, beta: Array, scores: Scores, sums: MarginSums) -> bool:
    """Whether every term of P and of D is 0, as when all targets lie within the tube."""
    if sums.loss or sums.complementarity or scores.mass or scores.square:
        return False
    return not (beta * qp.p).sum()


def is_exact(qp: Canonical, scores: Scores, margins: Array) -> bool:
    """Whether f = 0 and the hinge loss is a sum of whole numbers, which rounds nowhere."""
    small = qp.cost * qp.m < _WHOLE_NUMBERS
    if not (qp.textbook and qp.curvature is None and small) or scores.errors.any():
        return False
    return bool(np.isin(margins, (-2, -1, 0, 1, 2)).all() and not (qp.width % 1).any())
