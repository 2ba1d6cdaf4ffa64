"""`judge`: repair a point, measure it, and certify it. It never sees a solver."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.rows import largest_size
from svmopt.qp.canonical import Canonical, Kind, Point
from svmopt.qp.certificate import Certificate, bounds
from svmopt.qp.degenerate import best_constant, constant_objective, is_nothing
from svmopt.qp.feasible import into_ball, repair
from svmopt.qp.holding import Held, hold
from svmopt.qp.measure import Candidate, measure, measure_nothing, residuals_as_given
from svmopt.qp.ruling import BLUR, Ruling
from svmopt.qp.scores import Scores, margins_of
from svmopt.qp.screening import screened_scores
from svmopt.qp.terms import Residuals, Terms

USUAL_TOL = 1e-6  # the gap that is worth extended precision, where the caller names no tolerance
_REPAIRED = 1e-10  # an infeasibility from which the given point and its repair have own residuals
_ON_CONSTRAINT = 1e-6  # of a margin; a constraint with a multiplier and less room is active
_ROUNDING_MOVE = 1e-12  # of w; a w that is this near to meeting the constraints breaks none
_MUCH_WORSE = 1.3  # than f, for a constant near the best: well past `yardstick`'s small gain


@dataclass(frozen=True, eq=False)
class Verdict(Ruling):
    """A ruling, with the repaired model that it is about. Its arrays are read-only.

    The residuals in `certificate` are those of the point as it was given.
    """

    qp: Canonical
    beta: Array
    scored: Scores
    held: Held
    residuals: Residuals  # of the repaired model

    def __post_init__(self) -> None:
        for array in (self.beta, self.w, self.b, self.scores):
            if array is not None:
                array.setflags(write=False)

    @property
    def repaired(self) -> Certificate:
        """The same bounds, with the residuals of the model that is returned."""
        if self.residuals is self.terms.residuals:
            return self.certificate
        return bounds(self.terms._replace(residuals=self.residuals))

    @property
    def w(self) -> Array | None:
        """A linear model's own weights."""
        return self.scored.w

    @property
    def b(self) -> Array:
        """The intercept of each group."""
        return self.held.b

    @property
    def scores(self) -> Array:
        """f on each row, without the intercept."""
        return self.scored.values

    @property
    def point(self) -> Point:
        """The model, as a start for a backend."""
        return Point(self.beta, self.w, self.b)

    @property
    def gradient(self) -> Array:
        """That of the canonical QP: f + p + c·β for each variable."""
        qp = self.qp
        gradient = qp.by_variable(self.scores) + qp.p
        return gradient if qp.curvature is None else gradient + qp.curvature * self.beta

    @property
    def blurred(self) -> bool:
        if self.vanished:
            return False
        if self.terms.infeasible:  # rounding alone may be what breaks a hard margin
            _, errors = margins_of(self.qp, self.scored, self.b)
            return self.held.violation < 1 and bool(BLUR * errors.max() > self.qp.margin_scale)
        return super().blurred

    def _gains_much(self) -> bool:
        if not self.qp.tube:
            return False
        mean = constant_objective(self.qp, self.beta, self.b + self.scores.mean())
        return mean > _MUCH_WORSE * self.certificate.primal


def judge(
    qp: Canonical, point: Point, tol: float = USUAL_TOL, rounded: bool = False, as_is: bool = False
) -> Verdict:
    """Certify a point. Its intercepts are chosen here unless it brings its own.

    More digits are computed if rounding is what keeps the point from `tol`; with an infinite
    `tol`, never. `rounded` says that b comes from a float64 in the user's own terms. w is moved to
    meet the constraints, unless the point has its own and that is to be judged `as_is`.
    """
    beta, infeasibility = repair(qp, qp.netted(point.beta))
    ball = None if qp.penalty.l2 else into_ball(qp, beta)
    if ball is not None:
        beta = ball.beta
        infeasibility = max(infeasibility, 1 - ball.scale)
    screened = screened_scores(qp, beta, point.b)
    if screened is not None:
        verdict = _judged(qp, point, beta, screened, infeasibility, math.inf, rounded)
        if tol == math.inf or _is_clear(verdict, tol):
            return verdict
    tol = tol if ball is None else math.inf
    coef = qp.by_row(beta)
    if not qp.constraints:
        scores = Scores.of(qp, coef, point.w, ball)
        return _judged(qp, point, beta, scores, infeasibility, tol, rounded)
    given = qp.penalty.weights(qp.gram.rows.combine(coef)) if point.w is None else point.w
    w = given if as_is and point.w is not None else within_constraints(qp, beta, given)
    verdict = _judged(qp, point, beta, Scores.of(qp, coef, w, ball), infeasibility, tol, rounded)
    moved = largest_size(w - given) > _ROUNDING_MOVE * largest_size(w)
    return _with_violation(verdict, given) if moved or verdict.terms.infeasible else verdict


def within_constraints(qp: Canonical, beta: Array, w: Array) -> Array:
    """w, moved to meet the constraints, and exactly onto those that β shows to be active."""
    own = qp.of_constraints
    margins, _ = qp.polyhedron.margins(w)
    # Without its multiplier's push, an active constraint would be broken.
    push = np.minimum(beta[own] * qp.gram.rows.norms[own], _ON_CONSTRAINT * qp.margin_scale)
    return qp.polyhedron.entered(w, margins < push)


def _with_violation(verdict: Verdict, given: Array) -> Verdict:
    """The verdict, with the most by which the `given` w breaks a constraint among its residuals."""
    qp = verdict.qp
    short = -float(qp.polyhedron.certified_margins(given)[0].min())
    residuals = verdict.terms.residuals
    violation = short / (short + qp.margin_scale) if short > 0 else 0.0
    if violation <= residuals.primal_feasibility:
        return verdict
    terms = verdict.terms._replace(residuals=residuals._replace(primal_feasibility=violation))
    repaired = terms.residuals if terms.infeasible else verdict.residuals
    return replace(verdict, terms=terms, certificate=bounds(terms), residuals=repaired)


def _judged(
    qp: Canonical,
    point: Point,
    beta: Array,
    scores: Scores,
    infeasibility: float,
    tol: float,
    rounded: bool,
) -> Verdict:
    """The verdict on the repaired β, from its scores."""
    if qp.kind is Kind.NU_TUBE:  # a row's two variables may be huge, and cancel
        scores = scores.summing_to(0.0)
    if point.b is None and is_nothing(qp, scores):
        nothing = Held(np.zeros(len(qp.sums)), 1.0, qp.level)
        candidate = Candidate(beta, scores, nothing, infeasibility)
        return _verdict(qp, point, candidate, measure_nothing(qp, candidate))

    def with_scores(scores: Scores) -> Verdict:
        scores, held = hold(qp, beta, scores, point.b, rounded)
        grows = scores.w is None and held.growth != 1  # a kernel model is its coefficients
        candidate = Candidate(beta * held.growth if grows else beta, scores, held, infeasibility)
        return _verdict(qp, point, candidate, measure(qp, candidate))

    verdict = with_scores(scores)
    if tol == math.inf or _is_clear(verdict, tol):
        return verdict
    total = float(qp.sums.sum()) if qp.all_grouped else None
    for sharper in scores.sharpened(_rows_in_doubt(verdict), total):
        verdict = with_scores(sharper)
        if _is_clear(verdict, tol):
            break
    return verdict


def _is_clear(verdict: Verdict, tol: float) -> bool:
    """Whether more digits could not change the ruling."""
    return verdict.meets(tol) or not verdict.blurred


def _rows_in_doubt(verdict: Verdict) -> Index:
    """The rows whose scores may enter a bound: those with a multiplier, a loss, or nearly one."""
    qp = verdict.qp
    support = verdict.beta != 0
    margins, errors = margins_of(qp, verdict.scored, verdict.b)
    near = qp.sign * margins < BLUR * (errors + errors.max(where=support, initial=0.0))
    return np.flatnonzero(qp.by_row(near | support))


def _verdict(qp: Canonical, point: Point, candidate: Candidate, terms: Terms) -> Verdict:
    beta, scores, held, infeasibility = candidate
    repaired = terms.residuals
    if terms.vanished:
        w = None if scores.w is None else np.zeros_like(scores.w)
        scores = replace(scores, values=np.zeros(qp.gram.n), w=w)
    elif infeasibility > _REPAIRED:
        terms = terms._replace(residuals=residuals_as_given(qp, point, candidate))
    if held.growth != 1:
        repaired = repaired._replace(primal_feasibility=0.0, dual_feasibility=0.0)
    elif infeasibility > _REPAIRED or terms.vanished:
        repaired = repaired._replace(dual_feasibility=0.0)
    constant = partial(best_constant, qp, beta)
    return Verdict(terms, bounds(terms), constant, qp, beta, scores, held, repaired)
