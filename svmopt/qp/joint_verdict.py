"""The terms of the certificate for the joint multiclass problem. See docs/certificate.md.

For any W and any feasible β, in the letters of joint.py,

    P − D = ½‖W − βᵀX‖² + Σ_i Σ_k α_ik·(ξ_i − v_ik)

which is stationarity and complementarity again, and no term is negative.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import EPS, Array, Index
from svmopt.arrays.jit import inner, jit
from svmopt.arrays.rows import frozen
from svmopt.qp.canonical import Point
from svmopt.qp.certificate import Certificate, bounds
from svmopt.qp.holding import growth_to_clear
from svmopt.qp.joint import Joint
from svmopt.qp.rounding import (
    combination_error,
    direct_dual_error,
    inner_product_noise,
    margin_error,
    row_sum_error,
    stationarity_error,
)
from svmopt.qp.ruling import Ruling
from svmopt.qp.terms import MarginSums, Residuals, Terms

_REPAIRED = 1e-10  # an infeasibility from which the given point and its repair have own residuals


@dataclass(frozen=True, eq=False)
class JointVerdict(Ruling):
    """A ruling, with the model and the repaired multipliers that it is about.

    Its members are those of `Verdict`, and mean the same.
    """

    qp: Joint
    beta: Array
    w: Array
    scores: Array  # (rows, classes)
    residuals: Residuals  # of the repaired model

    def __post_init__(self) -> None:
        for array in (self.beta, self.w, self.scores):
            array.setflags(write=False)

    @property
    def b(self) -> None:
        """No intercept is free. A penalised one is the last column of w."""

    @property
    def point(self) -> Point:
        """The model, as a start for a backend."""
        return Point(self.beta, self.w)

    @property
    def repaired(self) -> Certificate:
        """The same bounds, with the residuals of the model that is returned."""
        return bounds(self.terms._replace(residuals=self.residuals))


class _Scored(NamedTuple):
    """A model, and its score for each row and class."""

    w: Array
    values: Array
    errors: Array

    @classmethod
    def of(cls, qp: Joint, w: Array) -> "_Scored":
        X = qp.gram.rows
        noise = EPS * inner_product_noise(X.size / X.n, X.sparse)
        values, errors = zip(*(X.times_with_sizes(each, noise) for each in w), strict=True)
        return cls(w, np.column_stack(values), np.column_stack(errors))


class _Multipliers(NamedTuple):
    """β, and what follows from it alone."""

    beta: Array
    combination: Array  # βᵀX
    mass: float  # as in `Scores`
    spread: float
    drift: float

    @classmethod
    def of(cls, qp: Joint, beta: Array) -> "_Multipliers":
        lengths = np.abs(beta).sum(axis=1) * qp.gram.roots
        mass = float(lengths.sum())
        # The rounding of a row's own sum counts as k more terms.
        drift = combination_error(int(np.count_nonzero(lengths)) + qp.k, mass)
        return cls(beta, qp.combine(beta), mass, math.sqrt(lengths @ lengths), drift)


def judge_joint(qp: Joint, point: Point, as_held: bool = False) -> JointVerdict:
    """Certify a point. Unless it is judged `as_held`, its w may be scaled to clear its margins."""
    beta, infeasibility = qp.repair(point.beta)
    dual = _Multipliers.of(qp, beta)
    model = _Scored.of(qp, dual.combination if point.w is None else point.w.copy())
    terms, shortfall = _measure(qp, model, dual)
    growth = 1.0 if as_held else growth_to_clear(shortfall)
    # A margin short by δ costs C·δ, but scaling the model until none is short costs only δ‖W‖².
    if (
        growth > 1
        and (growth**2 - 1) * terms.penalty < terms.margins.loss + terms.margins.loss_error
    ):
        model = _Scored(*(growth * part for part in model))
        terms, _ = _measure(qp, model, dual)
    repaired = given = terms.residuals
    if infeasibility > _REPAIRED:
        given = _measure(qp, model, _Multipliers.of(qp, point.beta))[0].residuals
    terms = terms._replace(residuals=given._replace(dual_feasibility=infeasibility))
    return JointVerdict(
        terms, bounds(terms), qp.costs.sum, qp, beta, model.w, model.values, repaired
    )


def _measure(qp: Joint, model: _Scored, dual: _Multipliers) -> tuple[Terms, float]:
    """The terms of P and of P − D, and what the worst margin lacks to be seen to be met."""
    rows = np.empty((len(MarginSums._fields), qp.gram.n))
    shortfall = _row_terms(
        model.values,
        model.errors,
        frozen(np.ascontiguousarray(dual.beta)),
        qp.codes,
        qp.costs,
        np.empty((2, qp.k)),
        rows,
    )
    sums = MarginSums(*rows.sum(axis=1).tolist())  # pairwise, which rounds less than runs do
    square = _square(model.w)
    norm = math.sqrt(square)
    apart = math.sqrt(_square(model.w - dual.combination))
    residual = apart and apart / max(norm, dual.spread, apart)
    terms = Terms(
        margins=sums,
        summands=qp.gram.n + model.w.size,
        penalty=square / 2,
        square=square,
        mass=dual.mass,
        residuals=Residuals(residual, 0.0, 0.0, sums.complementarity),
        own_w=True,
        stationarity=apart**2 / 2,
        stationarity_error=stationarity_error(apart, dual.drift, 1.0),
        direct_dual=_direct_dual(qp, dual),
        floor=3 * sums.complementarity_error + (4 * EPS * dual.spread) ** 2,
        visible=min(dual.spread, qp.norm_scale),
    )
    return terms, shortfall


def _square(values: Array) -> float:
    return float(np.square(values).sum())


def _direct_dual(qp: Joint, dual: _Multipliers) -> float:
    """A lower bound on D = Σ β_{i,y_i} − ½‖βᵀX‖², summed as it stands."""
    total = float(dual.beta[qp.own].sum())
    square = (math.sqrt(_square(dual.combination)) + dual.drift) ** 2
    error = direct_dual_error(qp.gram.n + dual.combination.size, abs(total) + square)
    return total - square / 2 - error - row_sum_error(qp.k) * abs(total)


@inner
def _violations(scores: Array, errors: Array, own: int, v: Array, e: Array) -> float:
    """Put one row's v in `v`, and their errors in `e`. Returns the most that any may lack."""
    shortfall = -math.inf
    for j in range(len(scores)):
        v[j] = 0.0
        e[j] = 0.0
        if j != own:
            v[j] = 1.0 + scores[j] - scores[own]
            e[j] = margin_error(errors[j] + errors[own], 1.0, abs(scores[j]) + abs(scores[own]))
            shortfall = max(shortfall, v[j] + 4 * e[j])
    return shortfall


@jit
def _row_terms(
    scores: Array,
    errors: Array,
    beta: Array,
    codes: Index,
    costs: Array,
    scratch: Array,
    out: Array,
) -> float:
    """Each row's share of the fields of `MarginSums`, as a column of `out`.

    If each v_j is off by up to e_j, ξ rises by at most max_j [e_j − (ξ − v_j)]. The row's
    complementarity is c·ξ − Σ α·v, so with j for the new largest v it rises by at most
    (c − α_j)·e_j − c·(ξ − v_j) + Σ_{l ≠ j} α_l·e_l.
    """
    k = scores.shape[1]
    v = scratch[0]
    e = scratch[1]
    unmet = row_sum_error(k)
    shortfall = -math.inf
    for i in range(len(codes)):
        own = codes[i]
        cost = costs[i]
        shortfall = max(shortfall, _violations(scores[i], errors[i], own, v, e))
        slack = 0.0
        for j in range(k):
            slack = max(slack, v[j])
        bracket = abs(cost - beta[i, own]) * slack
        product = rise = 0.0
        turn = -cost * slack
        for j in range(k):
            if j != own:
                alpha = abs(beta[i, j])
                room = slack - v[j]
                bracket += alpha * room
                product += alpha * e[j]
                rise = max(rise, e[j] - room)
                turn = max(turn, (cost - 2 * alpha) * e[j] - cost * room)
        # An exactly feasible β is this one, with each row scaled by up to `unmet`.
        infeasible = unmet * (cost * slack + bracket)
        out[0, i] = cost * slack
        out[1, i] = bracket
        out[2, i] = cost * (rise + unmet * slack)
        out[3, i] = product + 2 * infeasible
        out[4, i] = max(product + turn, 0.0) + 2 * infeasible
    return shortfall
