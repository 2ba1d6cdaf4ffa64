"""The w that is returned meets A·w ≤ h, and the certificate is true of that very w."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import svmopt
from benchmarks import data as made
from svmopt.backends import resolve
from svmopt.testing import (
    Case,
    assert_solves,
    canonical_cases,
    cases,
    troubled_cases,
    varied,
    wild_cases,
)
from svmopt.testing.claims import confirmed
from svmopt.testing.contract import assert_survives, assert_truthful, solved
from svmopt.testing.strategies import L1_RATIOS, SQUARED, WITH_C
from tests.models_drawn import seeded

RANDOM = np.random.default_rng(1)
D = 8
X = RANDOM.standard_normal((120, D))
y = np.where(X @ [2, -1, 1, -2, 0.5, 3, -1, 1] + RANDOM.standard_normal(120) > 0, 1, -1)
SIGNS = -np.eye(D)
ORDER = np.eye(D - 1, D) - np.eye(D - 1, D, 1)
ROW = X.T @ (X[:, 5] - X[:, 5].mean()) / len(X)
BAND = np.array([ROW, -ROW])
BACKENDS = ["auto", "coordinate", "cvxopt", "cvxopt:form=dual", "osqp", "cvxpy"]


def exact_excess(A, h, w):
    """A·w − h, in rational arithmetic."""
    products = (sum(Fraction(a) * Fraction(x) for a, x in zip(row, w, strict=True)) for row in A)
    return [value - Fraction(bound) for value, bound in zip(products, h, strict=True)]


def under(A, h, **options):
    return Case("classification", X, y, {"constraints": (A, np.zeros(len(A)) + h), **options})


@pytest.mark.parametrize(
    ("backend", "polish"),
    [*((each, True) for each in BACKENDS), ("auto", False), ("coordinate", False)],
)
def test_a_monotone_model_has_exact_zeros_and_ties(backend, polish):
    for A in (SIGNS, ORDER):
        w, b = cp.Variable(D), cp.Variable()
        objective = cp.sum_squares(w) / 2 + cp.sum(cp.pos(1 - cp.multiply(y, X @ w + b)))
        cp.Problem(cp.Minimize(objective), [A @ w <= 0]).solve("CLARABEL")
        active = A @ w.value > -1e-5
        solution = solved(under(A, 0), backend, polish=polish)
        assert 1 < active.sum() < len(A)
        assert_array_equal(np.sign(A @ solution.w), active - 1)
        assert solution.status == "optimal"


@pytest.mark.parametrize("limit", [None, 1, 3])
@pytest.mark.parametrize("backend", BACKENDS)
def test_where_there_is_room_the_constraints_hold_exactly_even_at_a_limit(backend, limit):
    A = np.vstack([BAND, BAND / 3, SIGNS[:4], ORDER[4:], -3 * np.eye(D)[[7]]])
    h = np.r_[0.1, 0.1, 0.1 / 3, 0.1 / 3, np.zeros(7), -0.1]
    solution = solved(under(A, h), backend, max_iter=limit, polish=limit is None)
    assert max(exact_excess(A, h, solution.w)) <= 0
    assert (A @ solution.w <= h).all()
    assert math.isfinite(solution.objective)
    assert limit or solution.status == "optimal"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("level", [0.0, 0.1])
def test_a_band_of_no_width_is_met_to_rounding(backend, level):
    A = np.vstack([BAND, [ROW] * 9, SIGNS])
    h = np.r_[level, -level, [level] * 9, np.zeros(D)]
    solution = solved(under(A, h), backend)
    size = np.abs(ROW) @ np.abs(solution.w) + level
    assert solution.status == "optimal"
    assert max(exact_excess(A, h, solution.w)) <= 2 * (D + 2) * 2.0**-52 * size
    assert solution.w.min() == 0


def test_multipliers_that_the_two_sides_of_an_equality_share_cost_the_bound_nothing():
    problem = under(BAND, 0).problem()
    best = svmopt.solve(problem)
    model = {"dual_coef": best.dual_coef, "w": best.w, "b": best.b}
    assert svmopt.certify(problem, **model, constraint_coef=best.constraint_coef + 1e9).gap < 1e-9


def test_constraints_that_leave_some_weights_only_0_give_exactly_that():
    A = np.zeros((3, D))
    A[:, :2] = [1, 0.3], [-0.7, 1], [-0.2, -1.1]
    for backend in BACKENDS:
        solution = solved(under(A, 0), backend, polish=False)
        assert (solution.status, *solution.w[:2]) == ("optimal", 0, 0)


def test_the_multipliers_are_the_prices_of_the_constraints_in_the_users_units():
    A, h = np.array([1e6 * ROW, 1e-3 * SIGNS[1]]), np.array([1e5, 0])
    solution = solved(under(A, h), tol=1e-10)
    assert_allclose(
        solution.w, X.T @ solution.dual_coef - A.T @ solution.constraint_coef, atol=1e-8
    )
    step = np.array([1.0, 1e-9])
    gain = solution.objective - solved(under(A, h + step), tol=1e-10).objective
    assert gain == pytest.approx(solution.constraint_coef @ step, rel=1e-3)


@pytest.mark.parametrize(("A", "h"), [(SIGNS, 0), (ORDER, 0), (BAND, 0.1), (BAND, 0)])
def test_a_given_w_that_breaks_a_constraint_by_a_hair_has_no_finite_objective(A, h):
    problem = under(A, h).problem()
    best = svmopt.solve(problem)
    active = A[best.constraint_coef.argmax()]
    certificate = svmopt.certify(problem, w=best.w + 1e-13 * active, b=best.b)
    assert certificate.primal == certificate.gap == math.inf
    assert 0 < certificate.primal_feasibility < 1e-11
    assert certificate.dual == pytest.approx(best.objective)


def test_the_backends_own_violation_is_reported_though_the_model_is_moved_inside():
    @svmopt.backend(form="primal", accepts="constraints")
    def heedless(qp):
        free = svmopt.solve(svmopt.classification(X, y))
        return np.r_[free.w, free.b, np.zeros(len(X))]

    solution = solved(under(SIGNS, 0), heedless)
    assert (solution.status, solution.w.min()) == ("inaccurate", 0)
    assert solution.raw.certificate.primal_feasibility > 0.1
    assert solution.certificate.primal_feasibility == 0


@pytest.mark.parametrize(
    ("A", "h", "rows"),
    [
        (np.vstack([SIGNS, np.ones(D)]), np.r_[np.zeros(D), -1], r"\[0, 1, 2, 3, 4, 5, \.\.\.\]"),
        (np.vstack([SIGNS[0], BAND]), [0, 0.1, -0.1 - 1e-12], r"\[1, 2\]"),
        (np.vstack([SIGNS[0], ORDER[0], -SIGNS[1]]), [-1, 0, 0.5], r"\[0, 1, 2\]"),
        (np.vstack([ROW, np.zeros(D)]), [1, -1], r"\[1\]"),
    ],
)
def test_infeasible_constraints_are_named_when_the_problem_is_built(A, h, rows):
    with pytest.raises(svmopt.InputError, match=f"infeasible .* rows {rows}"):
        svmopt.classification(X, y, constraints=(A, h))


def test_one_row_a_number_and_a_frame_state_constraints_and_stay_as_they_are():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    A = pd.DataFrame([ROW], columns=frame.columns)
    named = svmopt.solve(svmopt.classification(frame, y, constraints=(A, [0.1])))
    assert_array_equal(named.w, svmopt.solve(svmopt.classification(X, y, constraints=(ROW, 0.1))).w)
    assert_array_equal(A, [ROW])
    with pytest.raises(svmopt.InputError, match="A must have the columns of X"):
        svmopt.classification(frame, y, constraints=(A[frame.columns[::-1]], 0.1))


@pytest.mark.parametrize("task", WITH_C)
@pytest.mark.parametrize("shape", ["tall", "wide", "wide and sparse"])
def test_large_problems_are_solved_under_each_kind_of_constraint(shape, task):
    random = np.random.default_rng(0)
    n, d = (4000, 10) if shape == "tall" else (60, 600)
    rows = random.standard_normal((n, d)) * (random.random((n, d)) < 1 - 0.9 * ("sparse" in shape))
    scores = rows @ random.standard_normal(d) / d**0.5 + random.standard_normal(n) / 2
    target = scores if task == "regression" else np.sign(scores)
    band = np.outer([1, -1], rows.T @ (scores - scores.mean()) / n)
    box = sp.vstack([-sp.eye_array(d), sp.eye_array(d), sp.eye_array(d)])
    rows = sp.csr_array(rows) if "sparse" in shape else rows
    for constraints in ((box, np.repeat([0, 0.25, 2**-4], d)), (band, np.full(2, 0.01))):
        for backend in ("auto", "coordinate") if n < d else ("auto",):
            case = Case(task, rows, target, {"C": 0.1, "constraints": constraints})
            assert solved(case, backend, polish=False).status == "optimal"


@pytest.mark.parametrize("task", WITH_C)
@pytest.mark.parametrize("bounded", [False, True])
def test_a_long_chain_of_orders_is_solved_on_its_pools(bounded, task):
    random = np.random.default_rng(0)
    d = 1500
    rows = random.standard_normal((40, d))
    scores = rows @ np.linspace(-1, 1, d) / 20 + random.standard_normal(40)
    A, h = sp.eye_array(d - 1, d) - sp.eye_array(d - 1, d, k=1), np.zeros(d - 1)
    if bounded:  # the last weight is at most 1/64, and the mean at least 0.001
        A = sp.vstack([A, sp.eye_array(1, d, k=d - 1), np.full((1, d), -1 / d)])
        h = np.r_[h, 2**-6, -1e-3]
    case = Case(
        task, rows, scores if task == "regression" else np.sign(scores), {"constraints": (A, h)}
    )
    solution = svmopt.solve(case.problem(), polish=False, max_iter=2000)
    assert confirmed(case, solution, 1e-6).gap <= 1e-6
    assert (np.diff(solution.w) >= 0).all()
    assert 1 < len(set(solution.w)) < 100


def test_under_pure_l1_an_optimum_of_0_is_told_though_the_targets_are_far_from_0():
    rows = X[:40, :1]
    targets = 1e6 - rows[:, 0] + X[:40, 1]
    problem = svmopt.regression(rows, targets, 17, quantile=0.99, l1_ratio=1, constraints=([-1], 0))
    with pytest.warns(svmopt.TrivialModelWarning):
        solution = svmopt.solve(problem)
    assert (solution.status, *solution.w) == ("optimal", 0)


def test_under_pure_l1_bounds_may_hold_w_far_from_where_the_rows_want_it():
    box = np.vstack([np.eye(D), SIGNS]), np.repeat([0.3, -0.1], D)
    options = {"C": 49, "l1_ratio": 1, "intercept": "penalized", "constraints": box}
    assert solved(Case("classification", X[:4] + 1e4, y[:4], options)).status == "optimal"


def test_hinges_beside_a_squared_loss_are_not_screened_away():
    random = np.random.default_rng(4)
    rows = 1.0 * (random.random((4000, 60)) < np.geomspace(0.5, 0.001, 60))
    labels = np.sign(rows @ random.standard_normal(60) + random.standard_normal(4000))
    band = np.outer([1, -1], rows.T @ (rows[:, 0] - rows[:, 0].mean()) / 4000), 1e-3
    options = {"loss": "squared_hinge", "l1_ratio": 0.9, "constraints": band}
    assert solved(Case("classification", rows, labels, options), polish=False).iterations < 100


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("kind", ["none", "signs", "band"])
def test_a_penalised_intercept_does_not_slow_the_sweeps_of_short_sparse_rows(kind, loss):
    rows, labels = made.documents(2500, 3000, words=20)
    band = np.outer([1, -1], rows.T @ labels / len(labels))
    constraints = {"none": None, "signs": (-sp.eye_array(3000), 0), "band": (band, 0.01)}[kind]
    cycles = {}
    for intercept in ("free", "penalized"):
        options = {"loss": loss, "intercept": intercept, "constraints": constraints}
        solution = svmopt.solve(
            svmopt.classification(rows, labels, **options), "coordinate", polish=False
        )
        assert solution.status == "optimal"
        cycles[intercept] = solution.iterations
    assert cycles["penalized"] <= 1.3 * cycles["free"]


LOSSES = {"tasks": WITH_C, "loss": ("hinge", "hinge", *SQUARED)}


@pytest.mark.parametrize("backend", ["auto", "newton", "cvxopt", "qpsolvers"])
@seeded(30)
@given(varied(cases(stiffness=(1e-3, 1e2), kernels=["linear", "linear", "rbf"], **LOSSES)))
def test_the_variants_are_solved(backend, case):
    assert_solves(case, backend)


@pytest.mark.parametrize(
    "backend", ["smo", "coordinate", "proximal", "subgradient", "osqp", "cvxpy"]
)
@seeded(10)
@given(varied(cases(stiffness=(1e-3, 1e1), **LOSSES), ["quantile", "margins"]))
def test_quantiles_and_margins_are_solved_by_the_other_backends(backend, case):
    assert_solves(case, backend, resolve(backend).default_tol)


@seeded(30)
@given(varied(cases(stiffness=(1e-3, 1e2), l1_ratio=L1_RATIOS, **LOSSES)))
def test_the_variants_are_solved_under_l1(case):
    assert_solves(case, "auto")


@pytest.mark.parametrize("backend", ["auto", "cvxopt"])
@seeded(40)
@given(st.data(), st.booleans())
def test_canonical_problems_are_solved(backend, data, hard):
    rows = cases(stiffness=(1e-3, 1e2), tasks=["regression"], l1_ratio=(0, 0, 0, 0.5, 1))
    assert_solves(data.draw(canonical_cases(rows, hard)), backend)


@pytest.mark.parametrize("backend", ["auto", "coordinate", "cvxopt", "osqp"])
@pytest.mark.parametrize("strategy", [wild_cases, troubled_cases])
@seeded(10)
@given(data=st.data())
def test_no_backend_lies_or_breaks_on_wild_variants(backend, strategy, data):
    case = data.draw(varied(strategy(kernels=["linear", "linear", "rbf"], **LOSSES)))
    assert_survives(case, backend, time_limit=0.05)


@seeded(20)
@given(canonical_cases(wild_cases(tasks=["regression"]), hard=True))
def test_auto_does_not_lie_on_wild_canonical_problems(case):
    assert_truthful(case, solved(case, time_limit=0.05), 1e-6)
