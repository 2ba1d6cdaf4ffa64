"""`@svmopt.backend(form="data")`, `qp.project`, and the contract on a backend that refuses."""

import math
import pickle
import tracemalloc

import numpy as np
import pytest
import qpsolvers
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from sklearn.metrics.pairwise import pairwise_kernels

import svmopt
from svmopt.arrays.checks import dense
from svmopt.testing import check_backend
from tests.known import clouds

X, y = clouds(30, 3)
targets = X @ [1.0, -2.0, 0.5] + y
weights = np.arange(30) % 3


@svmopt.backend(form="data", accepts="curvature")
def textbook(data, gives=("alpha",)):
    """The dual as a textbook states it, from nothing but `data`."""
    n = len(data.y)
    K = data.kernel(slice(None), slice(None)) + (data.intercept == "penalized")
    if data.task == "classification":
        S, q = np.diag(data.y), -np.ones(n)
    else:
        S, q = np.c_[np.eye(n), -np.eye(n)], data.epsilon - np.r_[data.y, -data.y]
    costs = np.resize(data.C * data.weights, len(q))
    squared = data.loss.startswith("squared")
    P = S.T @ K @ S + squared * np.diag(0.5 / costs)
    sums = {"A": S.sum(axis=0)[None], "b": np.zeros(1)} if data.intercept == "free" else {}
    box = {"lb": 0 * costs, "ub": costs + (math.inf if squared else 0)}
    x = qpsolvers.solve_qp(P, q, **sums, **box, solver="piqp", eps_abs=1e-10, eps_rel=1e-12)
    coef = S @ x
    model = {"alpha": x if data.task == "classification" else coef}
    if "w" in gives:
        model |= {"w": coef @ data.X, "b": coef.sum() * (data.intercept == "penalized")}
    return {key: model[key] for key in gives}


def given(problem):
    seen = []

    @svmopt.backend(form="data", accepts=["curvature", "l1"])
    def look(data):
        seen.append(data)
        return {"w": np.zeros(3), "b": 0} if data.linear else {"alpha": 0 * data.y}

    svmopt.solve(problem, look, warn=False)
    (data,) = seen
    return data


@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
@pytest.mark.parametrize("squared", ["", "squared_"])
@pytest.mark.parametrize(
    ("kernel", "gives"),
    [("rbf", ["alpha"]), ("linear", ["alpha"]), ("linear", "wb"), ("linear", ["w", "b", "alpha"])],
)
def test_a_function_of_the_data_solves_the_users_problem(kernel, gives, squared, intercept):
    options = {"kernel": kernel, "intercept": intercept, "sample_weight": weights}
    for problem in (
        svmopt.classification(X, y, 2, loss=f"{squared}hinge", class_weight={1: 3}, **options),
        svmopt.regression(X, targets, 2, 0.3, loss=f"{squared}epsilon_insensitive", **options),
    ):
        solution = svmopt.solve(problem, textbook.with_options(gives=gives), polish=False)
        assert (solution.status, solution.backend) == ("optimal", "textbook")
        assert solution.objective == pytest.approx(svmopt.solve(problem).objective, rel=2e-6)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("intercept", ["free", "penalized"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_it_gets_the_users_own_numbers_once(kernel, intercept, layout):
    far = X + np.array([1e6, 0, 0])
    options = {"kernel": kernel, "gamma": 0.5, "intercept": intercept}
    data = given(svmopt.regression(layout(far), targets + 1e7, 1e9, 0.25, **options))
    assert sp.issparse(data.X) == (layout is sp.csr_array)
    assert_array_equal(dense(data.X), far)
    assert_allclose(data.y, targets + 1e7, rtol=1e-15)
    assert (data.C, data.epsilon, set(data.weights)) == (1e9, pytest.approx(0.25), {1})
    assert not (data.X.data if sp.issparse(data.X) else data.X).flags.writeable
    K = far @ far.T if kernel == "linear" else pairwise_kernels(X, metric="rbf", gamma=0.5)
    for rows, columns in [([3, 1], slice(2, 9)), (4, y > 0), (slice(None), -1), (2, 5), ([], [1])]:
        assert_allclose(data.kernel(rows, columns), K[rows][..., columns], rtol=1e-8, strict=True)


def test_labels_are_signs_and_weightless_rows_are_left_out():
    data = given(
        svmopt.classification(X, np.where(y > 0, "b", "a"), lam=0.5, sample_weight=weights)
    )
    assert_array_equal(np.c_[data.X, data.y], np.c_[X, y][weights > 0])
    assert_allclose(data.weights, weights[weights > 0])
    assert_allclose(data.C, 1 / weights.sum())
    K = X @ X.T
    data = given(svmopt.classification(K, y, kernel="precomputed", intercept="penalized"))
    assert data.X is None
    assert_allclose(data.kernel([0, 2], [1]), K[[0, 2]][:, [1]])


def test_no_kernel_matrix_is_formed():
    rows, labels = clouds(3000, 3)
    problem = svmopt.classification(rows, labels, kernel="rbf")
    few = svmopt.backend(lambda data: {"alpha": data.kernel(0, slice(None))}, form="data")
    svmopt.solve(svmopt.classification(X, y, kernel="rbf"), few, warn=False)  # compiles
    tracemalloc.start()
    svmopt.path(problem, [1, 2], few, warn=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000**2 / 10


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (lambda: svmopt.one_class(X), "one-class or nu"),
        (lambda: svmopt.nu_regression(X, targets), "one-class or nu"),
        (lambda: svmopt.classification(X, y, math.inf), "infinite C"),
        (lambda: svmopt.classification(X, y, lam=0), "lam = 0"),
        (lambda: svmopt.classification(X, y, l1_ratio=1), "L1 penalty"),
        (lambda: svmopt.crammer_singer(X, y), "multiclass"),
        (lambda: svmopt.regression(X, targets, quantile=0.9), "quantile"),
        (lambda: svmopt.classification(X, y, constraints=(-np.eye(3), np.zeros(3))), "constraints"),
    ],
)
def test_it_says_what_it_refuses(problem, cause):
    willing = svmopt.backend(textbook, accepts=["multiclass", "quantile", "constraints", "groups"])
    with pytest.raises(svmopt.UnsupportedError, match=cause):
        svmopt.solve(problem(), willing)


@pytest.mark.parametrize(
    ("junk", "options", "cause"),
    [
        (np.zeros(3), {}, r"dict\(w=, b=\).*ndarray"),
        ({"b": 1}, {}, "neither w nor alpha"),
        ({"w": np.zeros(3), "bias": 0}, {}, "'bias'"),
        ({"w": np.zeros(4)}, {}, "length 4, but 3"),
        ({"alpha": np.full(30, np.nan)}, {}, "NaN"),
        ({"w": np.zeros(3)}, {"kernel": "rbf"}, "give alpha"),
        ({"w": np.zeros(3)}, {"intercept": "penalized"}, "give b"),
        ({"w": np.zeros(3), "b": 1}, {"intercept": "none"}, "b must be 0"),
    ],
)
def test_junk_is_a_solver_error(junk, options, cause):
    mine = svmopt.backend(lambda data: junk, form="data", name="mine")
    with pytest.raises(svmopt.SolverError, match=f"mine .* data form: .*{cause}"):
        svmopt.solve(svmopt.classification(X, y, **options), mine)


def test_it_serves_a_pickled_estimator():
    labels = np.digitize(targets, [-1, 1])
    fitted = pickle.loads(pickle.dumps(svmopt.SVC(backend=textbook))).fit(X, labels)
    expected = svmopt.SVC().fit(X, labels).decision_function(X)
    assert_allclose(fitted.decision_function(X), expected, atol=1e-4)


def test_the_contract_skips_what_is_refused_but_not_everything():
    check_backend("liblinear", examples=3, loss="hinge", stiffness=(0.1, 1))

    @svmopt.backend
    def picky(qp):
        if qp.A is not None:
            raise svmopt.UnsupportedError("no intercepts, thank you")
        return qp.lb

    with pytest.raises(AssertionError, match="has not reached"):
        check_backend(picky, examples=4, tasks=["classification"])
    with pytest.raises(AssertionError, match=r"nothing was checked.*thank you"):
        check_backend(picky, examples=1, tasks=["regression"], intercepts=["free"])


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e3])
@pytest.mark.parametrize(
    "problem",
    [
        lambda: svmopt.classification(X, y, sample_weight=weights + 0.5),
        lambda: svmopt.classification(X, y, loss="squared_hinge"),
        lambda: svmopt.classification(X, y, constraints=(-np.eye(3), np.zeros(3))),
        lambda: svmopt.nu_regression(X, targets, nu=0.3),
        lambda: svmopt.one_class(X, 1.0),
        lambda: svmopt.crammer_singer(X, weights, sample_weight=weights + 1),
    ],
)
def test_project_finds_the_nearest_feasible_point(problem, scale):
    qp = svmopt.to_qp(problem())
    far = scale * np.random.default_rng(0).standard_normal(len(qp.q))
    kept = far.copy()
    x = qp.project(far)
    assert_array_equal(far, kept)
    assert ((qp.lb <= x) & (x <= qp.ub)).all()
    assert_allclose(qp.A @ x, qp.b, atol=1e-13 * x.sum())
    # It is the nearest if no feasible direction leads towards `far`.
    bounds = np.c_[qp.lb, np.minimum(qp.ub, 1e4)]
    towards = (far - x) / np.abs(far - x).max()
    best = linprog(-towards, A_eq=qp.A, b_eq=qp.b, bounds=bounds)
    assert -best.fun - towards @ x <= 1e-9 * max(x.sum(), 1)


def test_project_meets_the_sums_from_very_far_and_refuses_nan():
    qp = svmopt.to_qp(svmopt.one_class(X, 0.31))
    assert qp.project(1e18 * X[:, 0]).sum() == pytest.approx(0.31 * 30, rel=1e-14)
    for junk in (np.full(30, np.nan), np.full(30, -np.inf), np.zeros(29)):
        with pytest.raises(svmopt.InputError, match=r"NaN|length"):
            qp.project(junk)
