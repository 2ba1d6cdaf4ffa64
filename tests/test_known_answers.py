"""Inputs with known answers, on every backend at its default settings and without polish."""

import inspect
import math

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import svmopt
from svmopt.testing.claims import assert_agree, assert_kkt
from svmopt.testing.strategies import Case
from tests.known import BACKENDS, SEVEN, SIX, SIXTEEN, clouds, hinge_objective

X, y = clouds()
EXACT = {"rtol": 0, "atol": 1e-9}


def assert_own_point_is_near(answer, backend, builder, data, options):
    """Without polish, the backend gives the same answer to its own tolerance."""
    tol = svmopt.backends.resolve(backend).default_tol
    problem = builder(*data, **options)
    if backend == "subgradient" and 1e11 < problem.qp.stiffness < math.inf:
        tol = 0.1  # it ends at 0.03 here, eleven decades past its range
    own = svmopt.solve(problem, backend, tol=tol, polish=False)
    assert (own.status, own.polished) == ("optimal", False)
    assert_allclose(own.objective, answer.objective, rtol=tol / (1 - tol))
    if options.get("lam") != 0:  # which the oracle does not take
        given = dict(inspect.signature(builder).bind(*data).arguments)
        rows, labels = given.pop("X"), np.asarray(given.pop("y", answer.dual_coef))
        case = Case(builder.__name__, rows, labels, given | options)
        assert_kkt(case, own, tol)
        assert_agree(case, own, answer, (tol, 1e-9))


@pytest.fixture(params=BACKENDS)
def fit(request):
    def solved(*data, builder=svmopt.classification, **options):
        solution = svmopt.solve(builder(*data, **options), request.param)
        assert solution.status == "optimal"
        assert_own_point_is_near(solution, request.param, builder, data, options)
        return solution

    return solved


@pytest.mark.parametrize("scale", [1, 100])
def test_six_points(fit, scale):
    solution = fit(SIX[0] * scale, SIX[1], math.inf)
    assert_allclose(solution.w * scale, [0.25, -0.25], **EXACT)
    assert_allclose([solution.b, solution.margin / scale], [-0.75, 8**0.5], **EXACT)
    assert_allclose(solution.alpha * scale**2, [1 / 16, 0, 0, 0, 0, 1 / 16], **EXACT)
    assert solution.support.tolist() == [0, 5]


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_seven_points(fit, order):
    solution = fit(SEVEN[0][order], SEVEN[1][order], 10)
    assert_allclose([*solution.w, solution.b], [0.25, -0.25, -0.75], **EXACT)
    assert_allclose(solution.alpha[order], [5, 0, 6.3125, 1.3125, 0, 0, 10], **EXACT)
    assert_allclose(solution.objective, 22.5625, **EXACT)


def test_seven_points_have_no_hard_margin(fit):
    with pytest.raises(svmopt.NotSeparableError, match="at float64 precision"):
        fit(*SEVEN, math.inf)


@pytest.mark.parametrize(
    ("lam", "model", "objective"),
    [
        (0.1, [-1 / 2, 1 / 3, 1], 221 / 720),
        (1e-3, [-4 / 7, 2 / 7, 11 / 7], 15 / 56 + 0.02 / 49),
        (0, [-4 / 7, 2 / 7, 11 / 7], 15 / 56),
    ],
)
def test_sixteen_points(fit, lam, model, objective):
    solution = fit(*SIXTEEN, lam=lam)
    assert_allclose([*solution.w, solution.b, solution.objective], [*model, objective], **EXACT)


def test_sixteen_points_take_the_middle_of_an_interval_of_intercepts(fit):
    solution = fit(*SIXTEEN, lam=1e4)
    assert_allclose(solution.w, [-1.09375e-4, 2.5e-5], rtol=1e-9)
    assert_allclose(solution.objective, 0.99987412109375, **EXACT)
    f = SIXTEEN[0] @ solution.w
    assert_allclose(solution.b, -(f[:8].max() + f[8:].min()) / 2, **EXACT)


def test_sixteen_points_with_a_penalised_intercept(fit):
    solution = fit(*SIXTEEN, lam=0.1, intercept="penalized")
    assert_allclose([*solution.w, solution.b], [-0.5215969, 0.4345550, 0.3049738], atol=5e-8)
    assert_allclose(solution.objective, 0.3434309555, **EXACT)
    assert_allclose(fit(*SIXTEEN, lam=1e-3, intercept="penalized").objective, 0.2707346939, **EXACT)


def test_constant_steps_follow_the_hinge_and_not_the_perceptron():
    problem = svmopt.classification(*SIXTEEN, lam=1e-3, intercept="penalized")
    backend = "subgradient:stochastic=false,learning_rate=0.1"
    solution = svmopt.solve(problem, backend, max_iter=10_000, tol=1e-9, polish=False, warn=False)
    assert (solution.status, solution.iterations) == ("iteration_limit", 10_000)

    rows, w, mean = np.c_[SIXTEEN[0], np.ones(16)] * SIXTEEN[1][:, None], np.zeros(3), np.zeros(3)
    losses = []
    for k in range(1, 21):
        w = w - 0.1 * (2e-3 * w - rows[rows @ w < 1].sum(axis=0) / 16)
        mean += 2 / (k + 1) * (w - mean)
        losses.append(np.maximum(0, 1 - rows @ mean).mean() + 1e-3 * mean @ mean)
    history = solution.history[~solution.history.certified]
    assert history.iteration.tolist() == list(range(1, 10_001))
    assert_allclose(history.primal[:20], losses, rtol=1e-9)
    assert 0.2707346939 <= solution.objective < 0.29  # the perceptron's rule ends at 0.579


@pytest.mark.parametrize(
    ("scale", "shift", "C", "objective"),
    [
        (1, 0, 1, 17.94593569),
        (1, 1e5, 1, 17.94593569),
        (100, 0, 1, 17.30921162),
        (1e3, 0, 1, 17.30914596),
        (1e6, 0, 1, 17.30914530),
        (1, 0, 1e4, 173092.11616),
        (1, 0, 1e-4, 0.003993162587),
    ],
)
def test_scales_and_offsets(fit, scale, shift, C, objective):
    rows = X * scale + shift
    solution = fit(rows, y, C)
    assert_allclose(solution.objective, objective, rtol=1e-9)
    assert_allclose(hinge_objective(rows, y, C, solution.w, solution.b), objective, rtol=1e-9)
    assert 0 <= solution.certificate.gap < 1e-9
    if scale == C == 1:
        assert_allclose(solution.w, [0.820472, 0.735087], atol=1e-6)


@pytest.mark.parametrize("backend", ["cvxopt", "osqp", "cvxpy"])
@pytest.mark.parametrize(("scale", "objective"), [(100, 17.30921162), (1e6, 17.30914530)])
def test_the_dual_form_at_large_scales(backend, scale, objective):
    solution = svmopt.solve(svmopt.classification(X * scale, y), f"{backend}:form=dual")
    assert_allclose(solution.objective, objective, rtol=1e-9)


def test_two_points_far_from_the_origin(fit):
    rows = [[1e5], [1e5 + 1]]
    assert_allclose(fit(rows, [-1, 1], 10).decision_function(rows), [-1, 1], **EXACT)
    solution = fit([[99], [101]], [-1, 1])
    assert_allclose([*solution.w, solution.b], [1, -100], **EXACT)


def test_a_zero_weight_with_a_precomputed_kernel(fit):
    x = np.array([9.0, -1, 1, -9])
    K = np.outer(x, x)
    solution = fit(K, np.sign(x), kernel="precomputed", sample_weight=[0, 1, 1, 1])
    assert_allclose(solution.decision_function(K), x, **EXACT)
    assert solution.support.tolist() == [1, 2]


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_weights_equal_repeated_rows_with_gamma_scale(fit, class_weight):
    counts = np.where(abs(X[:, 0]) > 1, 5, 1)
    options = {"kernel": "rbf", "class_weight": class_weight}
    weighted = fit(X, y, sample_weight=counts, **options)
    repeated = fit(X.repeat(counts, axis=0), y.repeat(counts), **options)
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), **EXACT)


def _long_indices(rows):
    matrix = sp.csr_array(rows)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


@pytest.mark.parametrize(
    "convert", [np.int32, np.float32, np.ndarray.tolist, np.asfortranarray, _long_indices]
)
def test_any_type_of_the_same_values(fit, convert):
    rows = np.round(4 * X)
    assert_allclose(fit(convert(rows), y, 0.1).w, fit(rows, y, 0.1).w, **EXACT)


def test_one_class_at_a_tiny_nu_rejects_no_training_row(fit):
    solution = fit(X, 1e-5, builder=svmopt.one_class, kernel="rbf", gamma=0.1)
    assert (solution.predict(X) == 1).all()
    assert solution.predict([[30, 30]]) == -1


@pytest.mark.parametrize("backend", sorted(set(BACKENDS) - {"auto", "smo"}))
def test_convex_backends_refuse_an_indefinite_kernel(backend):
    problem = svmopt.classification([[1, 2], [2, 1]], [-1, 1], kernel="precomputed")
    with pytest.raises(svmopt.UnsupportedError, match=r"indefinite.*smo"):
        svmopt.solve(problem, backend)


@pytest.mark.parametrize("backend", ["auto", "smo"])
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_sigmoid_kernel_is_only_stationary(backend, order):
    rows, labels = clouds(270, 13)
    problem = svmopt.classification(rows[order], labels[order], 100, kernel="sigmoid")
    solution = svmopt.solve(problem, backend)
    certificate = solution.certificate
    assert (solution.status, solution.backend) == ("stationary", "smo")
    assert (certificate.dual, certificate.gap) == (-math.inf, math.inf)
    assert certificate.kkt < 1e-6


@pytest.mark.parametrize("backend", sorted(set(BACKENDS) - {"auto", "smo"}))
def test_a_kernel_matrix_that_cannot_fit_is_refused(backend):
    problem = svmopt.classification(*clouds(400_000), kernel="rbf")
    with pytest.raises(svmopt.TooLargeError, match=r"400,000 rows.*smo"):
        svmopt.solve(problem, backend)
