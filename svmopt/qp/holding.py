"""Complete f with the intercept that its user will hold, so that this very model is judged."""

import math
from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import EPS, Array
from svmopt.arrays.layout import exact_sum
from svmopt.arrays.rows import largest_size
from svmopt.qp.canonical import Canonical, Kind
from svmopt.qp.intercept import intercepts
from svmopt.qp.scores import Scores, margins_of, sums_over

_INSIDE = 8  # errors by which a one-class boundary is moved out, so that its rows score inside
_NO_DEARER = 2e-13  # of R; at the same price, a model with no loss at all is the safer one


class Held(NamedTuple):
    """A model's intercepts, in the canonical QP's terms and in the user's."""

    b: Array  # one for each group
    unit: float  # ρ, which a ν classifier is divided by; otherwise 1
    intercept: float  # of the decision function, which scores rows less their centre
    growth: float = 1.0  # what f was multiplied by, to clear all margins
    violation: float = 0.0  # of a hard margin before that; 1 for a ν classifier with ρ ≤ 0


class _Scaled(NamedTuple):
    """A choice of intercepts, and a factor to multiply them and f by."""

    b: Array
    growth: float = 1.0
    violation: float = 0.0


def grain(w: Array | None, shift: Array | None, intercept: float) -> float:
    """How far `representable` can move an intercept."""
    if w is None or shift is None:
        return math.ulp(intercept) / 2
    return 1.5 * math.ulp(intercept) + math.ulp(float(intercept - w @ shift))


def representable(w: Array, shift: Array, intercept: float) -> float:
    """The nearest intercept for centred rows that some float64 b gives for the user's rows."""
    return exact_sum([exact_sum([intercept], w, -shift)], w, shift)


def growth_to_clear(shortfall: float) -> float:
    """The factor that lifts a classifier's margin from 1 − `shortfall` to 1; 1 if none does."""
    return 1 / (1 - shortfall) if 0 < shortfall < 1 else 1.0


def hold(
    qp: Canonical, beta: Array, scores: Scores, given: Array | None, rounded: bool
) -> tuple[Scores, Held]:
    """Choose b unless it is `given`, and scale the model if that clears its margins cheaply.

    Unless b is `rounded` already, it is then moved to where float64 can hold it for the user.
    """
    b, growth, violation = _choose(qp, beta, scores, given)
    if growth != 1:
        scores = scores.scaled(growth)
        b = b * growth
    if qp.kind is Kind.ENCLOSURE and given is None:
        b = b + _INSIDE * (scores.errors[beta > 0].max() + EPS * abs(b[0]))
    unit = float(b[1] - b[0]) / 2 if qp.kind is Kind.NU_CLASSIFIER else 1.0
    if unit <= 0:
        unit = 1.0
        violation = 1.0
    if scores.extended is not None and (growth != 1 or unit != 1):  # the coefficients round anew
        scores = Scores.of(qp, scores.coef, None).in_extended_precision(scores.extended, unit)
    mean = sum(b.tolist()) / max(len(b), 1) / unit
    intercept = mean + qp.level
    if not rounded:
        intercept, moved = _rounded(qp, scores.w, unit, mean)
        b = b + moved if moved else b
    return scores, Held(b, unit, intercept, growth, violation)


def _rounded(qp: Canonical, w: Array | None, unit: float, mean: float) -> tuple[float, float]:
    """The decision function's intercept, and how far rounding it has moved the margins."""
    intercept = mean + qp.level
    shift = qp.gram.shift
    if w is None or shift is None:
        return intercept, intercept - qp.level - mean
    w = w / unit
    intercept = representable(w, shift, intercept)
    users_b = exact_sum([intercept], w, -shift)
    return intercept, unit * exact_sum([users_b, -qp.level, -mean], w, shift)


def _choose(qp: Canonical, beta: Array, scores: Scores, given: Array | None) -> _Scaled:
    """The intercepts and the scale that give the least primal value.

    A margin short by δ costs C·δ, but scaling the model until none is short costs only δ‖f‖².
    """
    if given is not None and not qp.hard:
        return _Scaled(given)
    unbiased = qp.by_variable(scores.values) + qp.p
    if qp.hard and (qp.constraints or qp.soft is not None):
        return _between_hard_margins(qp, beta, scores, unbiased, given)
    if qp.hard:
        return _separating(qp, scores, unbiased, given)[0]
    plain = _Scaled(intercepts(qp, beta, unbiased))
    if not qp.separating or 2 * beta.max() > qp.cost:
        return plain
    scaled, needed = _separating(qp, scores, unbiased, None)
    if needed >= 1 or not (scaled.growth * np.abs(beta) <= qp.width).all():
        return plain
    rounding = 2 * grain(scores.w, qp.gram.shift, float(scaled.b.sum()))
    sums = sums_over(qp, beta, *margins_of(qp, scores, plain.b, rounding))
    square = abs(scores.square)
    penalty = qp.penalty.value(scores.w, square)
    price = (scaled.growth**2 - 1) * penalty  # or less, for an L1 part
    cheaper = price < sums.loss + sums.loss_error + _NO_DEARER * penalty
    return _Scaled(scaled.b, scaled.growth) if cheaper else plain


def _between_hard_margins(
    qp: Canonical, beta: Array, scores: Scores, unbiased: Array, given: Array | None
) -> _Scaled:
    """Where only some margins are hard: the best intercepts of those that keep them clear."""
    hard = np.ones(qp.m, bool) if qp.soft is None else ~qp.soft
    hard[qp.of_constraints] = False
    b = given
    if b is None:  # among such intercepts, the hard margins' price plays no part
        b = intercepts(qp.with_equal_costs(2 * largest_size(beta) or 1.0), beta, unbiased)
        rounding = 2 * grain(scores.w, qp.gram.shift, largest_size(b) + qp.level)
        edges = 2 * qp.sign * margins_of(qp, scores, b, rounding)[1] - unbiased
        for g in range(len(b)):
            member = hard & (qp.group == g)
            floor = edges.max(where=member & (qp.hi > 0), initial=-np.inf)
            ceiling = edges.min(where=member & (qp.lo < 0), initial=np.inf)
            b[g] = min(max(b[g], floor), ceiling) if floor <= ceiling else (floor + ceiling) / 2
    short = (-qp.sign * (unbiased + qp.by_group(b))).max(where=hard, initial=0.0)
    return _Scaled(b, 1.0, float(short) / qp.margin_scale)


def _separating(
    qp: Canonical, scores: Scores, unbiased: Array, given: Array | None
) -> tuple[_Scaled, float]:
    """The model with b midway between the two sides, and what its worst margin lacks."""
    positive = qp.hi > 0
    lowest = unbiased.min(where=positive, initial=np.inf)
    highest = unbiased.max(where=~positive, initial=-np.inf)
    b = np.full(len(qp.sums), -(lowest + highest) / 2) if given is None else given
    level = float(b.sum())
    violation = float(max(-(lowest + level), highest + level, 0.0)) / qp.margin_scale
    if not qp.separating:  # no scaling brings a row into a tube, or up to a margin of 0
        return _Scaled(b, 1.0, violation), math.inf

    # Each margin must stay clear when the scaled model is rounded, and be seen to.
    rounding = 2 * grain(scores.w, qp.gram.shift, level)
    margins, errors = margins_of(qp, scores, b, rounding)
    lacks = 2 * errors + 4 * scores.jitter - qp.sign * margins
    needed = float(lacks.max() / qp.margin_scale if qp.textbook else (lacks / np.abs(qp.p)).max())
    return _Scaled(b, growth_to_clear(needed), violation), needed
