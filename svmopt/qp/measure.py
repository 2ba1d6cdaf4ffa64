"""`measure`: the terms of the certificate, from the data and a model alone."""

import math
from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import EPS, Array
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.degenerate import has_no_terms, is_exact
from svmopt.qp.holding import Held
from svmopt.qp.rounding import direct_dual_error, stationarity_error
from svmopt.qp.scores import Scores, margins_of, sums_over
from svmopt.qp.terms import MarginSums, Residuals, Terms

_LOST_DIGITS = 1e3  # P over D, from which D is better summed by itself than taken from P


class Candidate(NamedTuple):
    """A model as its user will hold it, with multipliers that have been made feasible."""

    beta: Array
    scores: Scores
    held: Held
    infeasibility: float  # how far the multipliers had to move, relative to their size


def measure(qp: Canonical, candidate: Candidate) -> Terms:
    """The terms of P and of P − D."""
    beta, scores, held, infeasibility = candidate
    margins, errors = margins_of(qp, scores, held.b)
    sums = sums_over(qp, beta, margins, errors)
    if has_no_terms(qp, beta, scores, sums):
        return measure_nothing(qp, candidate)

    square = scores.square
    penalty = qp.penalty.value(scores.w, square)
    apart, stationarity, stationarity_doubt = _stationarity(qp, scores)
    products = (qp.sums * held.b).tolist()
    objective = penalty + sums.loss + sum(products)
    dual = objective - sums.complementarity - stationarity
    far = not abs(objective) + sums.loss_error < _LOST_DIGITS * abs(dual)
    residual = _stationarity_residual(qp, candidate, scores.combination, square, apart)
    return Terms(
        margins=sums,
        summands=qp.m + (0 if scores.w is None else len(scores.w)),
        penalty=penalty,
        square=square,
        mass=scores.mass,
        residuals=Residuals(residual, held.violation, infeasibility, sums.complementarity),
        own_w=scores.w is not None,
        stationarity=stationarity,
        stationarity_error=stationarity_doubt,
        modulus=qp.penalty.l2,
        sums=sum(products),
        sums_size=sum(map(abs, products)),
        direct_dual=_direct_dual(qp, beta, scores) if far else -math.inf,
        definite=bool(qp.gram.definite),
        exact=not square and is_exact(qp, scores, margins),
        floor=_rounding_floor(qp, scores, sums, objective) + _floor_of_level(qp, candidate),
        visible=min(scores.spread, qp.norm_scale),
    )


def measure_nothing(qp: Canonical, candidate: Candidate) -> Terms:
    """The terms where both bounds are 0 to rounding, and the model is taken to be f = 0."""
    return Terms(
        margins=MarginSums(0.0, 0.0, 0.0, 0.0, 0.0),
        summands=qp.m,
        penalty=0.0,
        square=0.0,
        mass=0.0,
        residuals=Residuals(0.0, 0.0, candidate.infeasibility, 0.0),
        direct_dual=_direct_dual(qp, candidate.beta, candidate.scores),
        definite=bool(qp.gram.definite),
        modulus=qp.penalty.l2,
        vanished=True,
    )


def residuals_as_given(qp: Canonical, point: Point, candidate: Candidate) -> Residuals:
    """The residuals of a point's own multipliers, where repair has moved them."""
    _, scores, held, infeasibility = candidate
    sums = sums_over(qp, point.beta, *margins_of(qp, scores, held.b))
    combination = None if point.w is None else qp.gram.rows.combine(qp.by_row(point.beta))
    stationarity = _stationarity_residual(qp, candidate, combination, scores.square, None)
    return Residuals(stationarity, held.violation, infeasibility, sums.complementarity)


def _distance(one: Array, other: Array) -> float:
    difference = one - other
    return math.sqrt(difference @ difference)


def _stationarity(qp: Canonical, scores: Scores) -> tuple[float, float, float]:
    """‖w − ∇R*(Xᵀβ)‖, the bracket R(w) + R*(Xᵀβ) − w·Xᵀβ, and its error."""
    penalty = qp.penalty
    if scores.w is None or scores.combination is None:
        return 0.0, 0.0, stationarity_error(0.0, scores.drift, penalty.l2)
    gap = penalty.l1_gap(scores.w, scores.combination)
    if not penalty.l2:  # the bracket is linear in Xᵀβ
        return 0.0, gap, scores.drift * float(np.abs(scores.w).sum())
    apart = _distance(scores.w, penalty.weights(scores.combination))
    error = stationarity_error(apart, scores.drift, penalty.l2)
    return apart, penalty.l2 * apart**2 / 2 + gap, error


def _stationarity_residual(
    qp: Canonical,
    candidate: Candidate,
    combination: Array | None,
    square: float,
    apart: float | None,
) -> float:
    """w, before any scaling, against Xᵀβ. `apart` is their distance after it, if that is known."""
    scores = candidate.scores
    growth = candidate.held.growth
    if scores.w is None or combination is None:
        return 0.0
    if not qp.penalty.l2:  # w is not a function of Xᵀβ, so this is the bracket's share of R
        gap = qp.penalty.l1_gap(scores.w, combination)
        return gap and gap / max(gap, qp.penalty.value(scores.w, square))
    if apart is None or growth != 1:
        apart = _distance(scores.w / growth, qp.penalty.weights(combination))
    return apart and apart / max(math.sqrt(square), scores.spread, apart)


def _direct_dual(qp: Canonical, beta: Array, scores: Scores) -> float:
    """A lower bound on D = −R*(Xᵀβ) − pᵀβ − ½ Σ c·β², summed as it stands."""
    modulus = qp.penalty.l2
    if scores.combination is None:
        norm = math.sqrt(abs(scores.square) + float(np.abs(scores.coef) @ scores.errors))
    else:
        w = qp.penalty.weights(scores.combination)
        norm = modulus * math.sqrt(w @ w)
    square = (norm + scores.drift) ** 2 / modulus if modulus else 0.0
    if qp.curvature is not None:
        square += float((qp.curvature * beta * beta).sum())
    products = qp.p * beta
    # β meets its sums only to rounding, which the optimal b multiplies.
    size = float(np.abs(products).sum()) + square + norm * scores.mass
    return -square / 2 - float(products.sum()) - direct_dual_error(qp.m, size)


def _floor_of_level(qp: Canonical, candidate: Candidate) -> float:
    """What rounding an intercept far from 0 costs the hinges that are on their margins.

    It counts for w = 0 under pure L1, where no radius can show that to be the optimum.
    """
    if qp.penalty.l2 or not qp.level or qp.curvature is not None or candidate.scores.square:
        return 0.0
    margins = qp.p + qp.by_group(candidate.held.b)
    grain = math.ulp(candidate.held.intercept)
    return grain * float(qp.width.sum(where=(np.abs(margins) <= grain) & (qp.width < np.inf)))


def _rounding_floor(qp: Canonical, scores: Scores, sums: MarginSums, objective: float) -> float:
    """The P − D that a solver working in float64 cannot be expected to better.

    It is an estimate, and decides only when to stop trying: a few times the error of the
    complementarity, and the effect of rounding each coefficient.
    """
    if not qp.penalty.l2:  # the scaling into the ball takes its share of the whole objective
        return 3 * (sums.complementarity_error + objective * (scores.drift / qp.penalty.l1 + EPS))
    if scores.w is not None:
        return 3 * sums.complementarity_error + (4 * EPS * scores.spread) ** 2 / qp.penalty.l2
    if scores.extended is not None:
        return 3 * sums.complementarity_error + 16 * EPS * scores.spread**2
    # The errors of a kernel's values mostly cancel, where the bound has them add up.
    return sums.complementarity_error * scores.spread / scores.mass if scores.mass else 0.0
