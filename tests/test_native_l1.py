"""`proximal`, against closed forms, other solvers and the KKT conditions."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from sklearn.linear_model import ElasticNet

import svmopt

LOSSES = ["hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive"]
INTERCEPTS = ["free", "penalized", "none"]
EPSILON = 0.1


def rows(n, d, density=1.0, seed=0):
    """X, and targets that depend on its first five features."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n, d)) * (random.random((n, d)) < density)
    targets = X[:, :5].sum(axis=1) + 0.5 + 0.5 * random.standard_normal(n)
    return (X if density == 1 else sp.csr_array(X)), targets


def problem_of(X, targets, C, loss, l1_ratio=1.0, **options):
    options |= {"loss": loss, "l1_ratio": l1_ratio}
    if "hinge" in loss:
        return svmopt.classification(X, np.sign(targets), C, **options)
    return svmopt.regression(X, targets, C, EPSILON, **options)


def solved(problem, **options):
    """The solver's own work."""
    solution = svmopt.solve(problem, "proximal", polish=False, warn=False, **options)
    assert solution.status == "optimal"
    return solution


def shortfalls(X, targets, loss, solution):
    scores = X @ solution.w + solution.b
    if "hinge" in loss:
        return np.maximum(1 - np.sign(targets) * scores, 0)
    return np.maximum(abs(targets - scores) - EPSILON, 0)


def assert_optimal(X, targets, C, loss, r, intercept, weights, solution):
    """Weak duality, from the problem's statement alone."""
    power = 2 if "squared" in loss else 1
    beta = solution.dual_coef
    w = solution.w
    v = X.T @ beta
    if intercept == "penalized":
        w = np.append(w, solution.b)
        v = np.append(v, beta.sum())
    primal = r * abs(w).sum() + (1 - r) * w @ w / 2
    primal += C * weights @ shortfalls(X, targets, loss, solution) ** power
    dual = (
        beta @ np.sign(targets) if "hinge" in loss else beta @ targets - EPSILON * abs(beta).sum()
    )
    assert "hinge" not in loss or (beta * targets >= 0).all()
    assert intercept != "free" or abs(beta.sum()) <= 1e-12 * abs(beta).sum()
    if power == 2:
        dual -= (beta**2 / (4 * C * weights)).sum()
    else:
        assert (abs(beta) <= C * weights * (1 + 1e-12)).all()
    if r == 1:
        assert abs(v).max() <= 1 + 1e-9
    else:
        dual -= (np.maximum(abs(v) - r, 0) ** 2).sum() / (2 * (1 - r))
    assert primal - dual <= 1e-6 * primal
    assert not w[abs(v) < 0.9 * r].any()


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("loss", LOSSES)
def test_random_problems_reach_the_tolerance(loss, intercept):
    for seed in range(25):
        random = np.random.default_rng(seed)
        n, d = random.choice([12, 40, 150]), random.choice([5, 20, 120])
        X, targets = rows(n, d, seed=seed)
        targets[:2] = 1, -1
        X[-3:] = X[2:5]
        X[:, -1] = X[:, 0]
        X *= 10 ** random.uniform(-1.5, 1.5, d if seed % 2 else 1)
        weights = 10 ** random.uniform(-1, 1, n)
        C = 10 ** random.uniform(-4, 3)
        r = random.choice([0.01, 0.5, 1, 1])
        problem = problem_of(X, targets, C, loss, r, intercept=intercept, sample_weight=weights)
        assert_optimal(X, targets, C, loss, r, intercept, weights, solved(problem))


@pytest.mark.parametrize("intercept", ["free", "penalized"])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "shape",
    [(600, 3000, 0.01), (3000, 100, 0.04), (1000, 40, 0.4), (1500, 150, 1.0), (30, 2000, 1.0)],
    ids=["columns", "thin rows", "batches of sparse rows", "a growing set", "wide"],
)
def test_each_way_to_solve_a_subproblem(shape, loss, intercept):
    X, targets = rows(*shape)
    solution = solved(problem_of(X, targets, 1.0, loss, intercept=intercept))
    assert_optimal(X, targets, 1.0, loss, 1, intercept, np.ones(len(targets)), solution)
    assert solution.iterations <= (40 if "squared" in loss else 300)


@pytest.mark.parametrize("C", [0.2, 10, 1e7, math.inf])
def test_the_hinge_is_the_linear_programme(C):
    X, targets = rows(30, 80)
    y = np.sign(targets)[:, None]
    slacks = np.eye(30) * math.isfinite(C)
    costs = np.r_[np.ones(160), 0, 0, np.full(30, min(C, 1e7))]
    best = linprog(costs, -np.c_[y * X, -y * X, y, -y, slacks], -np.ones(30))
    solution = solved(problem_of(X, targets, C, "hinge"))
    assert solution.objective == pytest.approx(best.fun, rel=1e-6)
    assert_array_equal(solution.w != 0, best.x[:80] + best.x[80:160] > 1e-9)
    assert solution.iterations <= 100


@pytest.mark.parametrize("r", [0.3, 1])
def test_a_squared_tube_of_no_width_is_the_elastic_net(r):
    X, targets = rows(50, 100)
    theirs = ElasticNet(alpha=1 / (2 * 0.1 * 50), l1_ratio=r, tol=1e-12).fit(X, targets)
    problem = svmopt.regression(X, targets, 0.1, 0, loss=LOSSES[3], l1_ratio=r)
    solution = solved(problem, tol=1e-11)
    assert_allclose(solution.w, theirs.coef_, atol=1e-5)
    assert_array_equal(solution.w != 0, theirs.coef_ != 0)


@pytest.mark.parametrize("r", [0.5, 1])
@pytest.mark.parametrize(("loss", "slope"), [("hinge", 1), ("squared_hinge", 2)])
def test_the_first_weight_appears_at_the_least_useful_C(loss, slope, r):
    X, targets = rows(60, 90)
    pulls = slope * abs(np.sign(targets) @ X)
    for factor, support in [(1e-6, []), (0.999, []), (1.001, [pulls.argmax()])]:
        problem = problem_of(X, targets, factor * r / pulls.max(), loss, r, intercept="none")
        assert_array_equal(np.flatnonzero(solved(problem).w), support)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_that_dwarfs_the_penalty_is_certified(loss):
    """The rounding of Xᵀβ is then far more than 1e-6 of l1."""
    X, targets = rows(3000, 5)
    order = targets.argsort()
    C = 1e9 if "squared" in loss else 1e6
    solved(problem_of(X[order], targets[order], C, loss))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_path_gives_the_same_optima_in_fewer_steps(loss):
    X, targets = rows(300, 200)
    Cs = np.geomspace(0.02, 0.2, 12)
    warm = svmopt.path(problem_of(X, targets, 1.0, loss), Cs, polish=False, warn=False)
    cold = [solved(problem_of(X, targets, C, loss)) for C in Cs]
    assert_allclose([s.objective for s in warm], [s.objective for s in cold], rtol=2e-6)
    assert sum(s.iterations for s in warm) < sum(s.iterations for s in cold)


@pytest.mark.parametrize("loss", LOSSES)
def test_limits_end_a_run_with_true_bounds(loss):
    problem = problem_of(*rows(200, 300), 1.0, loss)
    optimum = solved(problem).objective
    for limit, status in [({"max_iter": 2}, "iteration_limit"), ({"time_limit": 0}, "time_limit")]:
        solution = svmopt.solve(problem, polish=False, warn=False, **limit)
        assert solution.status == status
        assert solution.iterations <= 2
        assert solution.certificate.dual <= optimum <= solution.certificate.primal


def test_the_thread_count_changes_nothing():
    problem = problem_of(*rows(20000, 120), 0.01, "squared_hinge")
    assert_array_equal(solved(problem, threads=1).w, solved(problem, threads=2).w)


def test_an_l1_penalty_with_several_intercepts_is_refused_by_proximal_and_solved_by_auto():
    X, scores = rows(20, 5)
    problem = svmopt.canonical(X, scores, -1, 1, groups=np.arange(20) % 2, l1_ratio=1)
    with pytest.raises(svmopt.UnsupportedError, match="at most one intercept"):
        svmopt.solve(problem, "proximal")
    assert svmopt.solve(problem).objective == pytest.approx(
        svmopt.solve(problem, "cvxopt").objective
    )


@pytest.mark.parametrize("C", [0.01, 360, 1e7])
def test_the_intercept_is_found_where_no_feature_helps(C):
    problem = svmopt.classification(np.zeros((3, 1)), [1, -1, -1], C, l1_ratio=0.9)
    assert solved(problem).objective == pytest.approx(2 * C, rel=1e-6)
