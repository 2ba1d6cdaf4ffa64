"""`smo` and `auto` with curvature and any groups; kernel engines, and when values are stored."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.svm import SVC

import svmopt
from svmopt.backends import resolve
from svmopt.kernels.engines import Stored
from svmopt.kernels.gram import Gram
from svmopt.kernels.storing import Demand, worth_storing
from svmopt.problems.training_set import training_set
from svmopt.qp.canonical import Canonical, Kind
from svmopt.solving.run import drive
from svmopt.solving.settings import Settings
from tests.known import clouds

GAMMA = 0.5
TIGHT = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}


def general(n, copies, sums, ungrouped, curved):
    """K, and a problem on it with random p and boxes, whose variables take the groups in turn."""
    random = np.random.default_rng(n)
    X = random.standard_normal((n, 3))
    m = n * copies
    group = np.arange(m) % (len(sums) + ungrouped)
    upper = np.arange(m) // (len(sums) + ungrouped) % 2 == 0
    costs = random.uniform(1, 3, m)
    # With curvature, some boxes still have two ends.
    widths = np.where(curved & (random.random(m) < 0.8), np.inf, costs)
    qp = Canonical(
        training_set(X, kernel="rbf", gamma=GAMMA).gram,
        p=random.standard_normal(m) - np.where(upper, 0.5, -0.5),
        lo=np.where(upper, 0.0, -widths),
        hi=np.where(upper, widths, 0.0),
        group=group.astype(np.uint8),
        sums=np.array(sums, float),
        cost=float(costs.max()),
        kind=Kind.GENERAL,
        curvature=0.5 / costs if curved else None,
    )
    return np.tile(rbf_kernel(X, gamma=GAMMA), (copies, copies)), qp


def least_by_cvxpy(K, qp):
    beta = cp.Variable(qp.m)
    Q = K if qp.curvature is None else K + np.diag(qp.curvature)
    above = np.isfinite(qp.lo)
    below = np.isfinite(qp.hi)
    constraints = [beta[above] >= qp.lo[above], beta[below] <= qp.hi[below]]
    constraints += [cp.sum(beta[qp.group == g]) == total for g, total in enumerate(qp.sums)]
    objective = cp.quad_form(beta, cp.psd_wrap(Q)) / 2 + qp.p @ beta
    return cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL", **TIGHT)


@pytest.mark.parametrize("curved", [False, True])
@pytest.mark.parametrize(
    ("n", "copies", "sums", "ungrouped"),
    [
        (40, 1, (2, 0, -5), True),
        (40, 3, (2, 0, -5), False),
        (400, 1, (2, 0, -5), True),
        (100, 3, (), True),
        (400, 1, (0.5, 0, -0.5, 0) * 25, True),
    ],
)
def test_any_groups_reach_the_optimum_that_cvxpy_finds(n, copies, sums, ungrouped, curved):
    K, qp = general(n, copies, sums, ungrouped, curved)
    optimum = -least_by_cvxpy(K, qp)
    for backend in ("smo", "smo:memory=1", "auto"):  # 1 MiB makes it choose working sets
        run = drive(qp, resolve(backend), Settings(tol=1e-8, polish=False))
        assert run.status == "optimal"
        assert run.best.certificate.primal == pytest.approx(optimum, rel=1e-7)
        totals = [run.best.beta[qp.group == g].sum() for g in range(len(sums))]
        assert_allclose(totals, sums, atol=1e-11)


def test_more_groups_than_a_working_set_would_have_places():
    K, qp = general(2100, 1, (0.5, 0, -0.5, 0, 0) * 51, False, curved=True)
    run = drive(qp, resolve("smo:memory=1"), Settings(tol=1e-8, polish=False))
    assert run.status == "optimal"
    beta = run.best.beta
    gradient = K @ beta + qp.p + qp.curvature * beta + run.best.b[qp.group]
    assert np.abs(beta - np.clip(beta - gradient, qp.lo, qp.hi)).max() < 1e-2


@pytest.mark.parametrize("C", [1e-4, 1, 100])
@pytest.mark.parametrize("n", [80, 1500])  # one block in float64; working sets in float32
def test_the_squared_hinge_is_libsvms_hard_margin_on_k_plus_a_diagonal(n, C):
    X, y = clouds(n, 4)
    weights = 1.0 + np.arange(n) % 3
    K = rbf_kernel(X, gamma=GAMMA)
    oracle = SVC(C=1e12, kernel="precomputed", tol=1e-8).fit(K + np.diag(0.5 / (C * weights)), y)
    problem = svmopt.classification(
        X, y, C, loss="squared_hinge", kernel="rbf", gamma=GAMMA, sample_weight=weights
    )
    solution = svmopt.solve(problem, "smo", tol=1e-11, polish=False)
    assert solution.status == "optimal"
    assert_allclose(solution.decision_function(X), oracle.decision_function(K), atol=1e-3)


@pytest.mark.parametrize("C", [1e-9, 1e-3, 1, 1e3, 1e6])
@pytest.mark.parametrize("decades", [0, 8])
def test_auto_solves_the_squared_hinge_at_any_cost_with_rows_that_contradict(C, decades):
    X, y = clouds(60, 4)
    X[:5] = X[5:10]  # K alone has no curvature along these pairs, and no box holds them
    y[:5] = -y[5:10]
    weights = 10 ** np.linspace(-decades, 0, 60)[np.arange(60) * 7 % 60]
    problem = svmopt.classification(
        X, y, C, loss="squared_hinge", kernel="rbf", gamma=GAMMA, sample_weight=weights
    )
    solution = svmopt.solve(problem)
    assert solution.status == "optimal"
    K = rbf_kernel(X, gamma=GAMMA)
    beta = solution.dual_coef
    square = beta @ K @ beta
    primal = square / 2 + C * weights @ np.maximum(1 - y * (K @ beta + solution.b), 0) ** 2
    dual = y @ beta - square / 2 - (beta**2 / (4 * C * weights)).sum()
    assert primal - dual <= 1e-6 * primal


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "precomputed", "callable"])
def test_every_engine_gives_the_values_of_scikit_learn(kernel, sparse, stored):
    random = np.random.default_rng(0)
    X = random.random((300, 1200)) * (random.random((300, 1200)) < 1 / np.arange(1, 1201))
    name = "rbf" if kernel in ("precomputed", "callable") else kernel
    K = pairwise_kernels(X, metric=name, filter_params=True, gamma=GAMMA, coef0=0.3, degree=3)
    given = K if kernel == "precomputed" else sp.csr_array(X) if sparse else X
    kernel = (lambda A, B: rbf_kernel(A, B, GAMMA)) if kernel == "callable" else kernel
    gram = training_set(given, kernel=kernel, gamma=GAMMA, coef0=0.3, intercept="penalized").gram
    taken = random.permutation(300)[:280]
    gram = (gram.stored() if stored else gram).take(taken)
    gram = gram if callable(kernel) else pickle.loads(pickle.dumps(gram))
    K = K[taken][:, taken] + 1
    rows = random.integers(0, 280, 150)
    columns = random.integers(0, 280, 270)
    coef = random.random(270)
    assert_allclose(gram.diagonal, K.diagonal(), rtol=1e-13)
    assert_allclose(gram.block(rows, columns), K[rows][:, columns], rtol=1e-13)
    assert_allclose(gram.product(rows, columns, coef), K[rows][:, columns] @ coef, rtol=1e-13)
    part = Stored.of_part(gram.engine, np.unique(rows), np.float32)
    assert_allclose(part.block(rows, rows[:9]), K[rows][:, rows[:9]], rtol=1e-5)


@pytest.mark.parametrize(
    ("demand", "cost", "memory", "expected"),
    [
        (Demand(1024, 100 * 1024**2), 10, 8, True),
        (Demand(1025, 100 * 1025**2), 10, 8, False),  # a little over 8 MiB
        (Demand(1024, 100 * 1024**2, copies=2), 10, 8, False),
        (Demand(1024, 100 * 1024**2, copies=2, dtype=np.float32), 10, 8, True),
        (Demand(1024, 1024**2), 1000, 8, False),  # each value is read once
        (Demand(1024, 1e6 * 1024**2), 0.5, 8, False),  # computing is as quick as fetching
        (Demand(100, 100, calls=1000), 0.5, 8, True),
        (Demand.whole(1024), 0.5, 8, True),
        (Demand.whole(1025), 0.5, 8, False),
        (Demand.whole(10**7), 10, 1e15, False),  # no machine has that free
    ],
)
def test_values_are_stored_only_if_they_fit_and_save_time(demand, cost, memory, expected):
    assert worth_storing(demand, cost, memory) is expected


def test_a_path_computes_dear_values_once_within_its_memory(monkeypatch):
    formed = []
    full = Gram.full
    monkeypatch.setattr(Gram, "full", lambda gram: formed.append(gram.n) or full(gram))
    problem = svmopt.classification(*clouds(400, 300), kernel="rbf")
    svmopt.path(problem, [0.1, 1, 10], "smo:memory=1")
    assert formed == []
    svmopt.path(problem, [0.1, 1, 10], "smo")
    assert formed == [400]
