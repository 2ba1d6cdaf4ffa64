"""`newton`, `coordinate` and `subgradient` with curvature, and with any number of groups."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import svmopt
from svmopt.arrays.rows import Rows
from svmopt.backends import resolve
from svmopt.backends.native.common import Variables
from svmopt.backends.native.face import descend_face
from svmopt.kernels.gram import Gram
from svmopt.qp.canonical import Canonical, Point
from svmopt.solving.run import drive
from svmopt.solving.settings import Settings

TOLERANCE = {
    "newton": 1e-6,
    "coordinate": 1e-6,
    "subgradient": 1e-2,
    "subgradient:stochastic=false": 1e-2,
}
LOSSES = ["hinge", "squared", "huber"]


def noisy(n, d, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, np.sign(X @ rng.standard_normal(d) + 0.3 + noise * rng.standard_normal(n))


def squared_hinge(X, y, stiffness, **keywords):
    """The problem at the C that gives this stiffness."""
    unit = svmopt.classification(X, y, 1.0, **keywords).qp.stiffness
    return svmopt.classification(X, y, stiffness / unit, loss="squared_hinge", **keywords)


def general(n, loss, seed=0, groups=3, sparse=False, cost=0.5):
    """Rows, and a QP on them with some groups, whose sums are not 0, and variables in none."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 4)) * (rng.random((n, 4)) < 0.7)
    group = (np.arange(n) // 2 % (groups + 1)).astype(np.uint8)
    sign = np.where(np.arange(n) % 2, 1.0, -1.0)
    X[:, 0] += sign * (0.5 + 0.2 * group / groups)
    costs = cost * rng.uniform(0.3, 1, n)
    ends = sign * (np.inf if loss == "squared" else costs)
    sums = np.bincount(group, sign * costs * rng.random(n))[:groups]
    qp = Canonical(
        Gram.of_features(Rows(sp.csr_matrix(X) if sparse else X)),
        p=-sign * rng.uniform(0.5, 1.5, n) + np.cos(group),
        lo=np.minimum(ends, 0),
        hi=np.maximum(ends, 0),
        group=group,
        sums=sums,
        cost=costs.max(),
        curvature=None if loss == "hinge" else 0.5 / costs,
    )
    return X, qp


def objective(X, qp, beta):
    curved = 0 if qp.curvature is None else qp.curvature @ beta**2
    return (np.sum((X.T @ beta) ** 2) + curved) / 2 + qp.p @ beta


def by_cvxpy(X, qp):
    """The least value of the QP, and its β."""
    beta = cp.Variable(qp.m)
    value = cp.sum_squares(X.T @ beta) / 2 + qp.p @ beta
    if qp.curvature is not None:
        value += qp.curvature @ cp.square(beta) / 2
    low = np.isfinite(qp.lo)
    high = np.isfinite(qp.hi)
    rules = [beta[low] >= qp.lo[low], beta[high] <= qp.hi[high]]
    rules += [cp.sum(beta[qp.group == g]) == total for g, total in enumerate(qp.sums)]
    return cp.Problem(cp.Minimize(value), rules).solve(cp.CLARABEL), beta.value


def check_against_cvxpy(X, qp, backend, **settings):
    tol = TOLERANCE[backend]
    run = drive(qp, resolve(backend), Settings(tol, polish=False, **settings))
    assert run.status == "optimal"
    beta = run.best.beta
    assert ((qp.lo <= beta) & (beta <= qp.hi)).all()
    assert np.bincount(qp.group, beta)[: len(qp.sums)] == pytest.approx(qp.sums, abs=1e-9)
    least = by_cvxpy(X, qp)[0]
    assert objective(X, qp, beta) == pytest.approx(least, rel=1.1 * tol)
    assert run.best.certificate.primal == pytest.approx(-least, rel=1.1 * tol)
    return run


@pytest.mark.parametrize("backend", TOLERANCE)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("groups", "sparse"), [(3, False), (3, True), (1, False), (12, False)])
def test_groups_and_ungrouped_variables(backend, loss, groups, sparse):
    check_against_cvxpy(*general(80, loss, groups=groups, sparse=sparse), backend)


@pytest.mark.parametrize("backend", TOLERANCE)
@pytest.mark.parametrize("loss", LOSSES)
def test_groups_from_a_start(backend, loss):
    X, qp = general(60, loss)
    _, other = general(60, loss, cost=0.4)
    start = drive(other, resolve("newton"), Settings(1e-6)).best
    check_against_cvxpy(X, qp, backend, start=start.point)
    check_against_cvxpy(X, qp, backend, start=Point(start.beta))


@pytest.mark.parametrize("loss", LOSSES)
def test_newton_on_enough_groups_and_rows_for_a_sample(loss):
    run = check_against_cvxpy(*general(4000, loss, groups=5), "newton")
    assert run.iterations < 60


@pytest.mark.parametrize("loss", LOSSES)
def test_a_sample_keeps_the_cost_of_each_group_and_sign(loss):
    _, qp = general(4000, loss, groups=40)
    whole = Variables.of(qp)
    sample = whole.sample(500, 1.0, groups=40)
    assert len(sample.p) <= 500

    def totals(v):
        costs = v.hi - v.lo if loss == "hinge" else 0.5 / v.curvature
        return np.bincount(2 * v.group + (v.hi > 0), costs)

    assert totals(sample) == pytest.approx(totals(whole))


@pytest.mark.parametrize("loss", LOSSES)
def test_conjugate_gradients_solve_the_optimal_face(loss):
    X, qp = general(60, loss)
    least, beta = by_cvxpy(X, qp)
    room = np.minimum(beta - qp.lo, qp.hi - beta)
    free = np.flatnonzero(room > 1e-4)
    push = np.random.default_rng(0).uniform(-1, 1, len(free))
    for g in range(len(qp.sums)):
        push[qp.group[free] == g] -= push[qp.group[free] == g].mean()
    beta[free] += push * room[free].min() / 3
    before = objective(X, qp, beta) - least
    descend_face(qp, Rows(X), beta, free, 100)
    assert abs(objective(X, qp, beta) - least) < before / 20
    assert np.bincount(qp.group, beta)[:3] == pytest.approx(qp.sums, abs=1e-7)


def primal_by_cvxpy(X, y, costs, intercept):
    w = cp.Variable(X.shape[1])
    b = cp.Variable()
    short = cp.pos(1 - cp.multiply(y, X @ w + b * (intercept != "none")))
    penalty = cp.sum_squares(w) + cp.square(b) * (intercept != "free")
    return cp.Problem(cp.Minimize(penalty / 2 + costs @ cp.square(short))).solve(cp.CLARABEL)


@pytest.mark.parametrize("backend", TOLERANCE)
@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
@pytest.mark.parametrize("shape", [(60, 4), (15, 40)])
def test_the_squared_hinge_is_the_stated_objective(backend, intercept, shape):
    X, y = noisy(*shape)
    weights = np.random.default_rng(1).uniform(0.1, 1, len(y))
    problem = svmopt.classification(
        X, y, 0.2, loss="squared_hinge", intercept=intercept, sample_weight=weights
    )
    solution = svmopt.solve(problem, backend, polish=False)
    expected = primal_by_cvxpy(X, y, 0.2 * weights, intercept)
    assert solution.status == "optimal"
    assert solution.certificate.primal == pytest.approx(expected, rel=1.1 * TOLERANCE[backend])


@pytest.mark.parametrize(
    ("backend", "stiffness"),
    [
        *(("newton", stiffness) for stiffness in (1e-8, 1, 1e6, 1e12)),
        *(("coordinate", stiffness) for stiffness in (1e-8, 1, 100)),
        *((name, stiffness) for name in list(TOLERANCE)[2:] for stiffness in (1e-8, 1, 10)),
    ],
)
@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("spread", [0, 4])
def test_the_squared_hinge_over_each_solver_s_range(backend, stiffness, noise, spread):
    X, y = noisy(50, 5, noise=noise)
    X[40:] = X[:10]
    y[40:] = y[:10]
    weights = 10 ** np.random.default_rng(2).uniform(-spread, spread, len(y))
    problem = squared_hinge(X, y, stiffness, sample_weight=weights)
    assert svmopt.solve(problem, backend, polish=False).status == "optimal"


@pytest.mark.parametrize("backend", TOLERANCE)
def test_the_squared_hinge_through_a_kernel_s_factor(backend):
    problem = squared_hinge(*noisy(40, 2), 5, kernel="rbf")
    assert svmopt.solve(problem, backend, polish=False).status == "optimal"


@pytest.mark.parametrize("sparse", [False, True])
def test_newton_takes_few_steps_on_a_tall_squared_hinge(sparse):
    X, y = noisy(40_000, 6)
    problem = squared_hinge(sp.csr_matrix(X) if sparse else X, y, 10)
    solution = svmopt.solve(problem, "newton", polish=False)
    assert solution.status == "optimal"
    assert solution.iterations <= 6


@pytest.mark.parametrize("stiffness", [1e6, 1e12])
def test_newton_on_rare_features_in_mixed_units(stiffness):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 20)) * (rng.random((500, 20)) < np.geomspace(0.005, 1, 20))
    y = np.sign(X @ rng.standard_normal(20) + 0.3 * rng.standard_normal(500))
    problem = squared_hinge(sp.csr_matrix(X * 10 ** rng.uniform(-3, 3, 20)), y, stiffness)
    solution = svmopt.solve(problem, "newton", polish=False)
    assert solution.status == "optimal"
    assert solution.iterations < 40


def test_coordinate_is_not_held_back_by_equal_rows_with_opposite_labels():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 3000)) * (rng.random((600, 3000)) < 0.01)
    y = rng.choice([-1.0, 1.0], 600)
    X[:30] = X[30:60]
    y[:30] = -y[30:60]
    solution = svmopt.solve(squared_hinge(sp.csr_matrix(X), y, 1000), "coordinate", polish=False)
    assert solution.status == "optimal"
    assert solution.iterations < 100  # single steps need about as many cycles as the stiffness


@pytest.mark.parametrize("backend", list(TOLERANCE)[2:])
def test_one_long_row_does_not_make_subgradient_diverge(backend):
    X, y = noisy(400, 3)
    X[0] *= 100
    y[0] *= -1
    solution = svmopt.solve(squared_hinge(X, y, 3), backend, polish=False)
    assert solution.status == "optimal"


def test_a_constant_rate_is_gradient_descent_on_the_mean_squared_hinge():
    X, y = noisy(30, 3)
    lam = 0.05
    rate = 0.1
    w = np.zeros(3)
    mean = np.zeros(3)
    for k in range(1, 6):
        short = np.maximum(1 - y * (X @ w), 0)
        w -= rate * (2 * lam * w - 2 * X.T @ (y * short) / len(y))
        mean += 2 / (k + 1) * (w - mean)
    problem = svmopt.classification(X, y, lam=lam, loss="squared_hinge", intercept="none")
    backend = f"subgradient:stochastic=false,learning_rate={rate}"
    solution = svmopt.solve(problem, backend, tol=1e-12, max_iter=5, polish=False, warn=False)
    assert solution.w == pytest.approx(mean)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("C", [1e4, 1e6])
def test_newtons_rounds_solve_separable_rows_in_boxes_far_wider_than_the_multipliers(seed, C):
    rng = np.random.default_rng(seed)
    X = 50 * rng.random((600, 4)) @ rng.random((4, 16)) + 8 * rng.standard_normal((600, 16))
    X = np.rint(X).clip(0, 100)
    scores = X @ rng.standard_normal(16)
    problem = svmopt.classification(X, scores > np.median(scores), C)
    solution = svmopt.solve(problem, "newton", max_iter=5000)  # a limit rules out pivots and stages
    assert solution.status == "optimal"
    assert solution.iterations <= 200
