"""The solvers behind CVXPY and qpsolvers: each reaches the gap unless it is itself at fault."""

import warnings

import numpy as np
import pytest
import qpsolvers

import svmopt
from tests.known import clouds

X, y = clouds(30)


def unpolished(problem, backend, **options):
    return svmopt.solve(problem, backend, polish=False, warn=False, **options)


def assert_reaches_the_gap(problem, backend, tol=1e-6):
    solution = unpolished(problem, backend, tol=tol)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(svmopt.solve(problem).objective, rel=tol + 1e-6)
    return solution


def stalling(seed, features):
    """A ν-regression with no tube. On some of these Clarabel's steps lose their digits."""
    rows = clouds(20, features, seed)[0]
    return svmopt.nu_regression(rows, rows[:, 0], C=100, nu=1.0, kernel="rbf")


@pytest.mark.parametrize("backend", ["cvxpy", "qpsolvers"])
def test_clarabel_gets_past_a_stall(backend):
    for seed in range(21):
        assert_reaches_the_gap(stalling(seed, features=1 + seed % 3 * 8), backend)


def test_a_users_own_tolerance_gets_one_attempt_even_if_it_stalls():
    solution = unpolished(stalling(0, 2), "qpsolvers:tol_gap_abs=0,tol_gap_rel=0", tol=1e-15)
    assert (solution.attempts, solution.raw.claimed) == (1, False)


@pytest.mark.parametrize("backend", ["cvxpy:max_iter=2", "cvxopt:maxiters=2"])
def test_a_users_own_iteration_limit_is_no_stall(backend):
    solution = unpolished(stalling(0, 2), backend)
    assert (solution.attempts, solution.status) == (1, "iteration_limit")


def test_a_cone_solver_is_tightened():
    problem = svmopt.classification(X, y, 10, kernel="rbf")
    assert assert_reaches_the_gap(problem, "cvxpy:cvxopt", tol=1e-5).attempts > 1


@pytest.mark.parametrize("seed", range(4))
def test_a_cone_solver_takes_a_kernel_of_low_rank(seed):
    problem = svmopt.classification(*clouds(40, 1, seed), kernel="rbf")
    assert_reaches_the_gap(problem, "cvxpy:cvxopt", tol=1e-4)


def test_a_cone_solver_reaches_a_small_gap_on_a_linear_problem():
    assert_reaches_the_gap(svmopt.classification(X, y, 10), "cvxpy:cvxopt", tol=1e-8)


@pytest.mark.parametrize(
    "problem",
    [
        lambda: svmopt.classification(X, y, 10),
        lambda: svmopt.classification(X + 3 * y[:, None], y, np.inf),
        lambda: svmopt.regression(X, y, 10, kernel="rbf"),
        lambda: svmopt.nu_classification(X, X[:, 0] > np.sort(X[:, 0])[6], 7 / 15),
    ],
)
def test_a_solver_that_needs_a_definite_matrix_takes_a_singular_one(problem):
    assert assert_reaches_the_gap(problem(), "qpsolvers:quadprog").iterations > 1


def test_highs_gets_a_ridge_where_it_gives_up_without_one():
    for C in (1, 1.4, 2, 4):
        options = {"kernel": "rbf", "intercept": "penalized"}
        problem = svmopt.regression([[-1.0], [0.0]], [-0.32, 0.79], C, **options)
        assert_reaches_the_gap(problem, "qpsolvers:highs")


@pytest.mark.xfail(strict=True, reason="ADMM ends at its iteration limit, at a gap of 3.6e-6")
def test_osqp_solves_a_linear_program_with_no_polishing_of_its_own():
    rows, signs = clouds(40, 5, 52)
    problem = svmopt.regression(rows, rows[:, 0] + signs, np.inf, 1.2, l1_ratio=1)
    assert_reaches_the_gap(problem, "osqp")


def test_a_solver_of_linear_programs_is_refused():
    with pytest.raises(svmopt.UnsupportedError, match=r"quadratic program to scipy.*clarabel"):
        svmopt.solve(svmopt.classification(X, y), "cvxpy:scipy")


def test_other_peoples_warnings_pass_while_qpsolvers_runs(monkeypatch):
    solve_problem = qpsolvers.solve_problem

    def beside_a_warning(*arguments, **options):
        warnings.warn("from a neighbour", stacklevel=1)
        return solve_problem(*arguments, **options)

    monkeypatch.setattr(qpsolvers, "solve_problem", beside_a_warning)
    with pytest.warns(UserWarning, match="neighbour"):
        svmopt.solve(svmopt.classification(X, y), "qpsolvers")
