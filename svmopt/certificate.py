"""The judge: bounds on the optimum, from the data and a point alone. See docs/certificate.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from svmopt.core.arrays import EPS, Array
from svmopt.core.canonical import Canonical, Point, bound_for
from svmopt.core.feasible import intercepts, repair
from svmopt.core.gram import Gram
from svmopt.core.jit import jit
from svmopt.core.kernels import CANCELLATION
from svmopt.core.rows import frozen

ROUNDING_GAP = 1e-14  # a relative gap that float64 cannot be expected to better


@dataclass(frozen=True)
class Certificate:
    """dual ≤ optimum ≤ primal, and how far a point is from the KKT conditions.

    `gap` is (primal − dual) / max(|primal|, |dual|), and `radius` bounds ‖f − f*‖. With an
    indefinite kernel there is no bound: `dual` is −∞, and `gap` and `radius` are ∞.
    The four residuals are relative, and describe the point as it was given.
    """

    primal: float
    dual: float
    gap: float
    radius: float
    stationarity: float  # w against Xᵀβ
    primal_feasibility: float  # the worst violation of a hard margin
    dual_feasibility: float  # β against its box and sums
    complementarity: float  # β against the margins

    @property
    def kkt(self) -> float:
        """The largest of the four residuals."""
        return max(
            self.stationarity, self.primal_feasibility, self.dual_feasibility, self.complementarity
        )

    def in_units(self, unit: float) -> "Certificate":
        """The certificate of the objective times `unit`."""
        return (
            self if unit == 1 else replace(self, primal=self.primal * unit, dual=self.dual * unit)
        )


def relative_gap(primal: float, dual: float, difference: float | None = None) -> float:
    """(primal − dual) / max(|primal|, |dual|), with 0/0 = 0. `difference` may be more exact."""
    difference = primal - dual if difference is None else difference
    if not math.isfinite(difference):
        return math.inf
    return difference / max(abs(primal), abs(dual)) if difference and (primal or dual) else 0.0


@jit
def loss_terms(
    slopes: Array, b: Array, beta: Array, lo: Array, hi: Array, group: NDArray[np.uint8]
) -> tuple[float, float, float]:
    """With m = slopes + b: the loss, the complementarity Σ|loss_j + β_j·m_j|, and Σ|β·slopes|."""
    loss = slack = size = 0.0
    first, second = (b[0], b[-1]) if len(b) else (0.0, 0.0)
    for j in range(len(slopes)):
        margin = slopes[j] + (second if group[j] else first)
        wanted = bound_for(margin, lo[j], hi[j])
        loss -= wanted * margin
        slack += abs((beta[j] - wanted) * margin)
        size += abs(beta[j] * slopes[j])
    return loss, slack, size


@dataclass(frozen=True, eq=False)
class Verdict:
    """A certificate, with the repaired model that it is about."""

    qp: Canonical
    certificate: Certificate  # its residuals are those of the point as it was given
    repaired: Certificate  # the same bounds, with the residuals of the model below
    beta: Array
    w: Array | None
    b: Array
    scores: Array  # f on each row, without the intercept
    norm: float  # ‖f‖
    spread: float  # sqrt(Σ β²·K_jj): what ‖f‖ would be with no cancellation
    error: float  # the gap; for an indefinite kernel the same sum, which measures stationarity
    at_floor: bool  # whether rounding is all that is left of the gap
    vanished: bool = False  # the optimum is 0 and the model is f = 0, whatever β is

    @property
    def point(self) -> Point:
        """The model, as a start for a backend."""
        return Point(self.beta, self.w, self.b)

    @property
    def slopes(self) -> Array:
        """f + p for each variable."""
        return self.qp.by_variable(self.scores) + self.qp.p

    @cached_property
    def informative(self) -> bool:
        """Whether the gap is small enough to tell this model from f = 0."""
        if self.certificate.radius < self.norm or not self.qp.gram.definite:
            return True
        qp, primal = self.qp, self.certificate.primal
        if math.isinf(qp.widest):
            return True
        b = intercepts(qp, self.beta, qp.p)
        constant = loss_terms(qp.p, b, frozen(self.beta), qp.lo, qp.hi, qp.group)[0] + qp.sums @ b
        return bool(constant - primal > math.sqrt(max(self.error, ROUNDING_GAP)) * abs(primal))

    @property
    def trivial(self) -> bool:
        """Whether the optimum is shown to be f = 0, as nearly as makes any difference."""
        if self.vanished or self.informative:
            return self.vanished
        visible = min(self.spread, self.qp.norm_scale)
        return self.at_floor or self.norm + self.certificate.radius <= 1e-3 * visible

    def meets(self, tol: float) -> bool:
        """Whether this model may be called solved at the tolerance."""
        return self.error <= tol and (self.informative or self.trivial)


def judge(qp: Canonical, point: Point) -> Verdict:
    """Certify a point. Its intercepts are chosen here unless it brings its own."""
    gram = qp.gram
    beta, infeasibility = repair(qp, point.beta)
    coef = qp.by_row(beta)
    spread = math.sqrt(abs((coef * coef) @ gram.diagonal))
    w = None
    if gram.linear:
        w_beta = gram.rows.combine(coef)
        w = w_beta if point.w is None else point.w
        scores, square, dual_square = gram.rows.times(w), float(w @ w), float(w_beta @ w_beta)
    else:
        scores = gram.times(coef)
        square = dual_square = float(coef @ scores)

    if qp.homogeneous and point.b is None and _is_nothing(qp, coef, dual_square, spread):
        return _vanished(qp, beta, infeasibility)

    slopes = qp.by_variable(scores) + qp.p
    # How far rounding alone may put a computed margin from its true value.
    blur = EPS * math.sqrt(gram.largest) * (math.sqrt(square) if gram.linear else spread)
    b, growth, violation = _feasible_model(qp, beta, slopes, point.b, abs(square), blur)
    if growth != 1:
        scores, b, square = scores * growth, b * growth, square * growth**2
        slopes = scores + qp.p
        if w is None:  # a kernel model is its coefficients
            beta = beta * growth
        else:
            w = w * growth

    loss, slack, size = loss_terms(slopes, b, frozen(beta), qp.lo, qp.hi, qp.group)
    primal = square / 2 + loss + float(qp.sums @ b)
    if qp.sums.any():  # the loss and s·b cancel, and the sums are met only to rounding
        size = 8 * (size + float(np.abs(qp.sums) @ np.abs(b)))
        primal += EPS * size / 4
    # P − D as a sum of non-negative terms, with an allowance for the rounding in them.
    if w is None:
        doubt = _kernel_rounding(0.0, spread**2, kernel_noise(gram))  # in ‖f‖², so in both bounds
        primal, rounding, apart = primal + doubt, EPS * size + 2 * doubt, 0.0
    else:
        doubt = 0.0
        rounding, apart = EPS * size + (EPS * spread) ** 2, _length(w - w_beta)
    if math.inf > qp.widest * blur > 1e-12 * abs(primal):  # a loss of 0 may be luck
        margins = slopes + (b[qp.group] if len(b) else 0.0)
        rounding += _length(qp.width * np.maximum(blur - np.abs(margins), 0.0))
    difference = slack + rounding + apart * (apart / 2 + EPS * spread)
    dual = primal - difference
    if not abs(primal) < 1e3 * abs(dual):  # the subtraction has lost digits
        dual = -(square if w is None else dual_square) / 2 - float(qp.p @ beta)
        dual = min(dual - doubt - 4 * EPS * float(np.abs(qp.p) @ np.abs(beta)), primal)
    error = relative_gap(primal, dual, difference)
    if not (size or loss or square or coef.any()):
        return _vanished(qp, beta, infeasibility, b)

    norm = math.sqrt(abs(square))
    bounds = (dual, error, math.sqrt(2 * difference)) if gram.definite else _NO_BOUND

    def certificate(w_of_beta: Array | None, slack: float, infeasibility: float) -> Certificate:
        off = 0.0 if w is None or w_of_beta is None else _length(w / growth - w_of_beta)
        residuals = off and off / max(norm, spread, off), violation, infeasibility
        return Certificate(primal, *bounds, *residuals, relative_gap(primal, dual, slack))

    given = repaired = certificate(None if w is None else w_beta, slack, infeasibility)
    if infeasibility > 1e-10 or growth != 1:
        repaired = replace(
            given, primal_feasibility=violation * (growth == 1), dual_feasibility=0.0
        )
    if infeasibility > 1e-10:
        slack = loss_terms(slopes, b, frozen(point.beta), qp.lo, qp.hi, qp.group)[1]
        w_given = None if w is None else gram.rows.combine(qp.by_row(point.beta))
        given = certificate(w_given if point.w is not None else None, slack, infeasibility)
    at_floor = error <= ROUNDING_GAP or difference <= 4 * rounding
    return Verdict(qp, given, repaired, beta, w, b, scores, norm, spread, error, at_floor)


_NO_BOUND = -math.inf, math.inf, math.inf


def _length(vector: Array) -> float:
    return math.sqrt(vector @ vector)


def kernel_noise(gram: Gram) -> float:
    """The error of a computed kernel value, in units of its last place."""
    if gram.kernel.name != "rbf":
        return 2.0
    return 2.0 + min(CANCELLATION, gram.kernel.gamma * float(gram.rows.norms.sum()) / gram.n)


def _is_nothing(qp: Canonical, coef: Array, square: float, spread: float) -> bool:
    """Whether f is 0 to rounding: through cancellation, or as β rests on rows that are 0."""
    if abs(square) > 16 * EPS * max(spread, 1e-5 * qp.norm_scale) ** 2:
        return False
    if not qp.gram.linear:
        return True
    X = qp.gram.rows  # a feature in small units must vanish on its own scale too
    sizes = (coef * coef + 1e-10 * (coef @ coef) / X.n) @ (X.matrix * X.matrix)
    return bool((X.combine(coef) ** 2 <= 16 * EPS * sizes).all())


def _kernel_rounding(size: float, squares: float, noise: float) -> float:
    return EPS * (size + noise * squares)


def plain_certificate(terms: Sequence[float], noise: float, tol: float) -> Certificate | None:
    """The certificate of a kernel classifier that plainly meets `tol`; None leaves it to `judge`.

    It serves callers with thousands of tiny problems. `terms` are ‖f‖², Σβ²·K_jj, the three
    `loss_terms`, and the relative infeasibility, all summed anew from β in float64.
    """
    square, squares, loss, slack, size, infeasibility = terms
    primal, difference = square / 2 + loss, slack + _kernel_rounding(size, squares, noise)
    if difference > min(tol, 1e-3) * primal or not 2 * difference < square or infeasibility > 1e-13:
        return None
    bounds = primal - difference, difference / primal, math.sqrt(2 * difference)
    return Certificate(primal, *bounds, 0.0, 0.0, infeasibility, slack / primal)


def _vanished(qp: Canonical, beta: Array, infeasibility: float, b: Array | None = None) -> Verdict:
    """The verdict where both bounds are 0 to rounding: f = 0 is exact."""
    bounds = (0.0, 0.0, 0.0) if qp.gram.definite else _NO_BOUND
    repaired = Certificate(0.0, *bounds, 0.0, 0.0, 0.0, 0.0)
    given = replace(repaired, dual_feasibility=infeasibility)
    w = np.zeros(qp.gram.rows.d) if qp.gram.linear else None
    b = np.zeros(len(qp.sums)) if b is None else b
    return Verdict(qp, given, repaired, beta, w, b, np.zeros(qp.gram.n), 0.0, 0.0, 0.0, True, True)


def _feasible_model(
    qp: Canonical, beta: Array, slopes: Array, given: Array | None, square: float, blur: float
) -> tuple[Array, float, float]:
    """Intercepts, a factor to scale (f, b) by, and the worst violation of a hard margin.

    A margin short by δ costs C·δ, but scaling the model until none is short costs only δ‖f‖².
    """
    hard = math.isinf(qp.widest)
    b = given if given is not None or hard else intercepts(qp, beta, slopes)
    if not hard and (given is not None or not qp.separating or 2 * beta.max() > qp.widest):
        assert b is not None
        return b, 1.0, 0.0
    positive = qp.hi > 0
    ends = slopes.min(where=positive, initial=np.inf), slopes.max(where=~positive, initial=-np.inf)
    centred = np.full(len(qp.sums), -(ends[0] + ends[1]) / 2) if given is None else given
    level = float(centred.sum())
    short = float(max(-(ends[0] + level), ends[1] + level)) / qp.margin_scale
    needed = short + 8 * (EPS + (blur + EPS * abs(level)) / qp.margin_scale)
    growth = 1 / (1 - needed) if 0 < needed < 1 else 1.0
    if b is None or hard:
        return centred, growth, max(short, 0.0)
    loss = loss_terms(slopes, b, frozen(beta), qp.lo, qp.hi, qp.group)[0]
    cheaper = (growth**2 - 1) * square / 2 < loss + qp.widest * blur + 1e-13 * square
    if needed < 1 and cheaper and (growth * np.abs(beta) <= qp.width).all():
        return centred, growth, 0.0
    return b, 1.0, 0.0
