"""Canonical QPs that no builder states, through each form and adapter, against plain CVXPY."""

import functools
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import svmopt
from svmopt.backends import Request, resolve
from svmopt.backends.adapters import cvxopt_kkt
from svmopt.qp.canonical import Kind, Point
from svmopt.qp.forms import FORMS, explicit
from svmopt.solving.run import drive
from svmopt.solving.settings import Settings
from tests.known import clouds

X, y = clouds(24, 3)
HINGE = svmopt.classification(X, y, 2.0, intercept="none").qp
CURVATURE = 0.5 + np.arange(24) % 3
THREE_GROUPS = {  # and six variables in none
    "kind": Kind.GENERAL,
    "group": (np.arange(24) // 6).astype(np.uint8),
    "sums": np.array([0.5, 0.0, -1.0]),
}


def unbounded(which):
    return {
        "lo": np.where(which & (y < 0), -np.inf, HINGE.lo),
        "hi": np.where(which & (y > 0), np.inf, HINGE.hi),
    }


PROBLEMS = {
    "groups": replace(HINGE, **THREE_GROUPS),
    "curved groups": replace(HINGE, **THREE_GROUPS, **unbounded(True), curvature=CURVATURE),
    "curved in a box": replace(HINGE, **THREE_GROUPS, curvature=CURVATURE / 4),
    "two hard rows": replace(HINGE, **THREE_GROUPS, **unbounded(np.isin(np.arange(24), [2, 19]))),
}
ADAPTERS = [
    *(f"{name}:form={form}" for name in ("cvxopt", "osqp", "cvxpy", "qpsolvers") for form in FORMS),
    "cvxopt:form=primal,structured=false",
    "cvxpy:cvxopt,form=primal",  # as a cone, with a root of P
]


def by_cvxpy(qp):
    """The optimum of the canonical QP, its β, and the multipliers of its sums."""
    beta = cp.Variable(qp.m)
    objective = cp.sum_squares(qp.gram.rows.matrix[qp.row_of(np.arange(qp.m))].T @ beta) / 2
    objective += qp.p @ beta
    if qp.curvature is not None:
        objective += qp.curvature @ cp.square(beta) / 2
    sums = [cp.sum(beta[qp.group == g]) == total for g, total in enumerate(qp.sums)]
    lower = np.isfinite(qp.lo)
    upper = np.isfinite(qp.hi)
    box = [beta[lower] >= qp.lo[lower], beta[upper] <= qp.hi[upper]]
    optimum = cp.Problem(cp.Minimize(objective), sums + box).solve("CLARABEL")
    return -optimum, beta.value, np.array([float(each.dual_value) for each in sums])


@functools.cache
def answer(name):
    return by_cvxpy(PROBLEMS[name])


@pytest.mark.parametrize("backend", ADAPTERS)
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_general_adapters_own_point_is_the_optimum(name, backend):
    (step,) = resolve(backend).run(PROBLEMS[name], Request(tol=1e-7, tighten=False))
    assert step.claimed
    assert_allclose(X.T @ step.point.beta, X.T @ answer(name)[1], atol=1e-2)


@pytest.mark.parametrize("backend", ADAPTERS)
@pytest.mark.parametrize("name", ["groups", "curved groups", "curved in a box"])
def test_the_general_adapters_take_any_groups_and_curvature(name, backend):
    optimum, beta, _ = answer(name)
    run = drive(PROBLEMS[name], resolve(backend), Settings(tol=1e-6, polish=False))
    assert run.status == "optimal"
    assert run.best.certificate.primal == pytest.approx(optimum, rel=2e-6)
    assert_allclose(run.best.w, X.T @ beta, atol=1e-2)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_optimum_is_a_feasible_start_with_the_optimal_value(name, form):
    optimum, beta, b = answer(name)
    qp = explicit(PROBLEMS[name], form)
    x, _ = qp.start(Point(beta, X.T @ beta, b))
    value = x @ (qp.P @ x) / 2 + qp.q @ x
    assert value == pytest.approx(optimum if form == "primal" else -optimum, rel=1e-6)
    assert qp.G is None or (qp.G @ x - qp.h).max() < 1e-6
    assert qp.A is None or abs(qp.A @ x - qp.b).max() < 1e-6


def test_liblinear_takes_a_tube_with_curvature():
    tube = svmopt.regression(X, X[:, 0] + y, 2.0, 0.3, intercept="none").qp
    lo = np.where(tube.lo < 0, -np.inf, 0.0)
    hi = np.where(tube.hi > 0, np.inf, 0.0)
    qp = replace(tube, lo=lo, hi=hi, curvature=np.tile(CURVATURE, 2))
    run = drive(qp, resolve("liblinear"), Settings(tol=1e-6, polish=False))
    assert run.best.certificate.primal == pytest.approx(by_cvxpy(qp)[0], rel=2e-6)


WIDE = np.c_[X, X[:, :2] / 2]  # the last two features are never worth their price
SPARSE_FORMS = [("primal", 1.0), ("primal", 0.9), ("factored", 0.9)]


def sparse_problem(l1_ratio, loss="squared_hinge"):
    return svmopt.classification(WIDE, y, 2.0, loss=loss, l1_ratio=l1_ratio, intercept="none")


@functools.cache
def sparse_answer(l1_ratio, loss="squared_hinge"):
    """The optimum, w and α, from the textbook's statement."""
    w = cp.Variable(5)
    slack = cp.Variable(24, nonneg=True)
    margins = cp.multiply(y, WIDE @ w) >= 1 - slack
    penalty = l1_ratio * cp.norm1(w) + (1 - l1_ratio) * cp.sum_squares(w) / 2
    losses = cp.sum(slack) if loss == "hinge" else cp.sum_squares(slack)
    optimum = cp.Problem(cp.Minimize(penalty + 2 * losses), [margins]).solve("CLARABEL")
    return optimum, w.value, margins.dual_value


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("l1_ratio", [0.9, 1.0])
@pytest.mark.parametrize(
    "backend",
    ["cvxopt", "osqp", "cvxpy", "cvxpy:cvxopt", "qpsolvers", "qpsolvers:piqp", "subgradient"],
)
def test_l1_gives_exact_zeros_at_default_settings(backend, l1_ratio, loss):
    solution = svmopt.solve(sparse_problem(l1_ratio, loss), backend)
    optimum = sparse_answer(l1_ratio, loss)[0]
    assert solution.objective == pytest.approx(optimum, rel=resolve(backend).default_tol)
    assert solution.w[:3].any()
    assert not solution.w[3:].any()


@pytest.mark.parametrize(
    "backend",
    ["liblinear", "subgradient", "subgradient:stochastic=false", "subgradient:learning_rate=0.01"],
)
def test_a_proximal_step_gives_exact_zeros_with_no_polish(backend):
    solution = svmopt.solve(sparse_problem(1.0), backend, polish=False)
    assert solution.objective == pytest.approx(
        sparse_answer(1.0)[0], rel=resolve(backend).default_tol
    )
    assert not solution.w[3:].any()


@pytest.mark.parametrize("backend", ["cvxopt", "osqp", "cvxpy", "qpsolvers"])
def test_the_general_adapters_take_the_elastic_net_in_the_factored_form(backend):
    solution = svmopt.solve(sparse_problem(0.9), f"{backend}:form=factored", polish=False)
    assert solution.objective == pytest.approx(sparse_answer(0.9)[0], rel=2e-6)


@pytest.mark.parametrize(("form", "l1_ratio"), SPARSE_FORMS)
def test_a_sparse_optimum_goes_into_a_form_and_back(form, l1_ratio):
    optimum, w, alpha = sparse_answer(l1_ratio)
    qp = svmopt.to_qp(sparse_problem(l1_ratio), form)
    x, z = qp.start(Point(y * alpha, w, np.empty(0)))
    value = x @ (qp.P @ x) / 2 + qp.q @ x
    assert value == pytest.approx(optimum if form == "primal" else -optimum, rel=1e-5)
    assert (qp.lb <= x).all()
    assert qp.A is None or abs(qp.A @ x - qp.b).max() < 1e-4
    assert qp.certify(x, z).gap < 1e-4


@pytest.mark.parametrize(("form", "l1_ratio"), [("dual", 0.5), ("dual", 1.0), ("factored", 1.0)])
def test_a_form_that_an_l1_penalty_lacks_is_refused(form, l1_ratio):
    with pytest.raises(svmopt.UnsupportedError, match=r'L1 penalty; use form="primal"'):
        svmopt.to_qp(sparse_problem(l1_ratio), form)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_under_l1_cvxopts_structured_steps_are_the_plain_ones_from_a_small_factor(
    loss, monkeypatch
):
    orders = set()
    cholesky = cvxopt_kkt._cholesky
    monkeypatch.setattr(cvxopt_kkt, "_cholesky", lambda H: orders.add(len(H)) or cholesky(H))
    qp = svmopt.classification(WIDE, y, loss=loss, l1_ratio=0.5).qp
    structured, plain = (
        next(resolve(f"cvxopt:structured={each},maxiters=3").run(qp, Request(tol=1e-6)))
        for each in (True, False)
    )
    assert_allclose(structured.point.w, plain.point.w, rtol=1e-8)
    assert orders == {WIDE.shape[1] + 1}
