"""`certify` and `to_qp`: judge an answer that was found elsewhere."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from svmopt.arrays.checks import Array, as_floats, as_number, as_vector
from svmopt.arrays.deadline import Deadline
from svmopt.arrays.memory import allocating
from svmopt.backends import resolve
from svmopt.errors import InputError
from svmopt.problems.constraints import in_users_terms
from svmopt.problems.joint import JointProblem
from svmopt.problems.problem import Problem
from svmopt.problems.stated import StatedProblem
from svmopt.qp.canonical import Canonical, Kind, Point
from svmopt.qp.certificate import Certificate
from svmopt.qp.feasible import repair
from svmopt.qp.forms import NO_MULTIPLIERS, QP, explicit
from svmopt.qp.intercept import intercepts
from svmopt.qp.programme import verdict_on
from svmopt.qp.verdict import within_constraints
from svmopt.solving.least_loss import drive_to_least_loss
from svmopt.solving.run import reference_multipliers
from svmopt.solving.settings import Settings
from svmopt.solving.solve import check_problem

_SAME_SUM = 1e-9  # of Σα; what another program's rounding may leave between b and Σβ
_LEAST_LOSS_GAP = 1e-9  # for the run that finds a large enough C


@allocating
def to_qp(problem: Problem, form: str = "dual") -> QP:
    """The problem as explicit matrices in the user's own units: "dual", "primal" or "factored"."""
    qp, unit = _canonical(problem)
    scales = problem.constraint_scales
    if scales is None:
        stated = replace(qp, gram=qp.gram.uncentred())
        certifier = partial(_certificate, qp, unit)
    else:
        stated = in_users_terms(qp, problem.data, scales)
        certifier = partial(_rescaled_certificate, qp, unit, scales)
    return replace(explicit(stated, form), certifier=certifier).sealed()


@allocating
def certify(
    problem: Problem,
    *,
    alpha: Any = None,
    dual_coef: Any = None,
    w: Any = None,
    b: Any = None,
    constraint_coef: Any = None,
) -> Certificate:
    """Judge a model, given as a `Solution` would hold it, without trusting its source.

    Give `alpha` or `dual_coef`, one for each row; or `w`; or both. Without `b`, the best
    intercept is taken. Without multipliers, the dual bound is one that svmopt computes, and so
    are the constraints' multipliers without `constraint_coef`. A given `w` that breaks a
    constraint has an infinite objective.
    """
    qp, unit = _canonical(problem)
    _check_given(problem, alpha, dual_coef, w)
    if constraint_coef is not None and (
        problem.constraint_scales is None or (alpha is None and dual_coef is None)
    ):
        raise InputError("constraint_coef needs a problem with constraints, and alpha or dual_coef")
    if isinstance(problem, JointProblem):
        return _certificate(qp, unit, problem.point_of(alpha, dual_coef, w, b), held=True)
    beta, rho = _multipliers(problem, alpha, dual_coef, constraint_coef)
    return _certificate(qp, unit, _point(problem, qp, beta, rho, w, b), held=True)


def _point(problem: Problem, qp: Canonical, beta: Array, rho: float, w: Any, b: Any) -> Point:
    """The canonical point of the user's w and b, either of which may be None."""
    several = qp.kind is Kind.GENERAL and len(qp.sums) > 1
    each_b = as_vector(b, len(qp.sums), "b") if several and b is not None else None
    if several:
        b = None
    elif b is not None:
        b = as_number(as_floats(b, "b").item() if np.size(b) == 1 else b, "b") * rho
    if w is not None:
        w = as_vector(np.ravel(as_floats(w, "w")), problem.data.n_features, "w") * rho
    elif qp.gram.linear and b is not None:
        w = qp.penalty.weights(qp.gram.rows.combine(qp.by_row(beta)))
        w = (within_constraints(qp, beta, w) if qp.constraints else w)[: problem.data.n_features]
    point = problem.primal_point(beta, w, _intercept(problem, beta, w, b))
    if each_b is not None:
        point = replace(point, b=each_b)
    elif point.b is not None and qp.kind is Kind.NU_CLASSIFIER:
        point = replace(point, b=point.b + np.array([-rho, rho]))
    elif point.b is not None and qp.kind is Kind.NU_TUBE:
        point = _with_best_tube(qp, point)
    return point


def _check_given(problem: Problem, alpha: Any, dual_coef: Any, w: Any) -> None:
    if alpha is not None and dual_coef is not None:
        raise InputError("give alpha or dual_coef, not both")
    if alpha is None and dual_coef is None and w is None:
        raise InputError("certify needs alpha, dual_coef or w")
    if w is None and not problem.qp.penalty.l2:
        raise InputError("under a pure L1 penalty the multipliers do not fix the model; give w")
    if w is not None and not problem.qp.gram.linear:
        raise InputError("w describes only a linear model; give dual_coef")


def _intercept(problem: Problem, beta: Array, w: Array | None, b: float | None) -> float | None:
    """The user's b, checked against the problem's kind of intercept. None leaves it open."""
    if problem.data.intercept == "none" and b:
        raise InputError(f'b must be 0 with intercept="none", not {b:g}')
    if problem.data.intercept != "penalized":
        return b
    if w is None and b is not None and abs(b - beta.sum()) > _SAME_SUM * np.abs(beta).sum():
        raise InputError("a kernel model's penalised intercept must be the sum of dual_coef")
    if w is None or b is not None:
        return b
    if not len(beta):
        raise InputError("a penalised intercept is part of the model; give b with w")
    return float(problem.qp.without_constraints(beta).sum())


def _canonical(problem: Problem) -> tuple[Canonical, float]:
    """The problem's QP and its objective's unit. For lam = 0, the QP at a large enough C."""
    check_problem(problem)
    if problem.lam != 0:
        return problem.qp, problem.unit
    run, _ = drive_to_least_loss(problem.qp, resolve("auto"), Settings(tol=_LEAST_LOSS_GAP))
    return cast(Canonical, run.qp), run.settings.unit


def _multipliers(
    problem: Problem, alpha: Any, dual_coef: Any, constraint_coef: Any
) -> tuple[Array, float]:
    data = problem.data
    n = data.n_rows
    if alpha is not None:
        if problem.qp.tube or isinstance(problem, StatedProblem):
            raise InputError(f"alpha has lost the signs that {problem.task} needs; give dual_coef")
        dual_coef = as_vector(alpha, n, "alpha").copy()
        dual_coef[slice(None) if data.kept is None else data.kept] *= problem.qp.sign[: data.gram.n]
    if dual_coef is None:
        if problem.qp.kind is Kind.NU_CLASSIFIER:
            raise InputError("w alone does not fix the scale of a nu classifier; give dual_coef")
        return NO_MULTIPLIERS, 1.0
    dual_coef = problem.checked_coef(dual_coef, "dual_coef")
    if isinstance(problem, StatedProblem):
        return problem.variables(dual_coef)
    if np.count_nonzero(data.pick(dual_coef)) < np.count_nonzero(dual_coef):
        raise InputError("a row whose weight is zero has a multiplier that is not")
    qp = problem.qp
    if constraint_coef is not None:
        constraint_coef = as_vector(constraint_coef, qp.constraints, "constraint_coef")
    beta, rho = problem.variables(dual_coef, constraint_coef)
    if qp.constraints and constraint_coef is None:
        beta[qp.of_constraints] = reference_multipliers(qp, Deadline())[qp.of_constraints]
    return beta, rho


def _with_best_tube(qp: Canonical, point: Point) -> Point:
    """Split a ν-regression's one intercept in two, by the best tube about it."""
    assert point.b is not None
    beta = repair(qp, point.beta if len(point.beta) else qp.centre())[0]
    scores = qp.gram.times(qp.by_row(beta)) if point.w is None else qp.gram.rows.times(point.w)
    # With the lower side mirrored, the tube's half-width is the intercept of a single group.
    total = np.abs(qp.sums).sum(keepdims=True)
    zeros = np.zeros(qp.m)
    mirrored = Canonical(qp.gram, zeros, zeros, qp.width, zeros.astype(np.uint8), total, qp.cost)
    margins = qp.sign * (qp.by_variable(scores) + qp.p + point.b[0])
    return replace(point, b=point.b + intercepts(mirrored, np.abs(beta), margins) * [1, -1])


def _rescaled_certificate(qp: Canonical, unit: float, scales: Array, point: Point) -> Certificate:
    """The same for a point whose multipliers go with the constraints as the user scaled them."""
    beta = point.beta.copy()
    if len(beta):
        beta[qp.of_constraints] /= scales
    return _certificate(qp, unit, replace(point, beta=beta))


def _certificate(qp: Canonical, unit: float, point: Point, held: bool = False) -> Certificate:
    if not len(point.beta):
        point = replace(point, beta=reference_multipliers(qp, Deadline()))
    return verdict_on(qp, point, held=held).certificate.in_units(unit).assuming(qp.gram.assumed)
