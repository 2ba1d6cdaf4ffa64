"""The test of a kernel's definiteness, and `definite=True`."""

import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import svmopt
from svmopt import SVC, SVCCV, SVR, InputError, NuSVC, NuSVR, OneClassSVM
from svmopt.kernels import definite, gram
from svmopt.kernels.gram import Gram

N = 900
X = np.random.default_rng(0).standard_normal((N, 30))
y = X[:, :3].argmax(axis=1)
FULL = rbf_kernel(X)
LOW = X @ X.T


@pytest.fixture
def factored(monkeypatch):
    """The rows of each Cholesky factor that is made by the tile."""
    sizes = []
    pivots = definite._pivots

    def counted(engine, n, shift):
        sizes.append(n)
        return pivots(engine, n, shift)

    monkeypatch.setattr(definite, "_pivots", counted)
    return sizes


@pytest.mark.parametrize("K", [FULL, LOW, np.ones((N, N))], ids=["full", "low", "ones"])
def test_only_a_high_rank_needs_the_whole_factor(factored, K):
    assert Gram.of_matrix(K).definite is True
    assert (N in factored) == (K is FULL)


@pytest.mark.parametrize("places", [(N - 1, N - 2), (0, N - 1), (400, 700)])
def test_a_remainder_with_nothing_on_its_diagonal_is_seen(places):
    K = LOW.copy()
    K[places] = K[places[::-1]] = K[places] + 1e-7
    assert np.linalg.eigvalsh(K)[0] < -5e-8
    assert Gram.of_matrix(K).definite is False


def test_a_saturated_sigmoid_needs_no_factor(factored):
    A = X + 3
    assert svmopt.one_class(A, kernel="sigmoid", gamma=1).qp.gram.definite is True
    assert not factored
    A[-1] = np.r_[np.full(15, 6), np.zeros(15)]
    A[-2] = 6 - A[-1]  # each is near all rows but the other
    assert svmopt.one_class(A, kernel="sigmoid", gamma=1).qp.gram.definite is False


@pytest.mark.parametrize("least", [-1e-8, 1e-8])
def test_the_factor_by_tiles_sees_the_least_eigenvalue(least):
    K = FULL + (least - np.linalg.eigvalsh(FULL)[0]) * np.eye(N)
    assert Gram.of_matrix(K).definite is (least > 0)


def test_a_function_is_tested_without_its_matrix():
    A = np.random.default_rng(0).standard_normal((2500, 10))
    operator = svmopt.one_class(A, kernel=rbf_kernel).qp.gram
    tracemalloc.start()
    try:
        assert operator.definite
        assert tracemalloc.get_traced_memory()[1] < 0.5 * 8 * 2500**2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("backend", ["auto", "smo"])
def test_few_pairs_share_one_test_and_so_do_folds(factored, backend):
    assert SVC(kernel="precomputed", backend=backend).fit(FULL, y).gap_ <= 1e-6
    assert factored == [200, N]
    factored.clear()
    SVCCV(kernel="precomputed", Cs=[1, 2], backend=backend).fit(FULL[:150, :150], y[:150] > 0)
    assert factored == [150, 150]  # for the search, and for the final model


def test_a_class_of_large_values_does_not_hide_the_fault_of_another():
    sizes = np.where(y == 0, 1e6, 1.0)
    K = LOW * np.outer(sizes, sizes)
    i, j = (y == 1).argmax(), (y == 2).argmax()
    K[i, j] = K[j, i] = K[i, j] + 0.01
    fitted = SVC(kernel="precomputed", C=1e-8).fit(K, y)
    assert fitted.model_.fits[2].status == "stationary"


@pytest.mark.parametrize("estimator", [SVC, NuSVC, SVR, NuSVR, OneClassSVM, SVCCV])
@pytest.mark.parametrize("kernel", ["precomputed", rbf_kernel])
def test_an_estimator_takes_the_users_word(monkeypatch, tmp_path, estimator, kernel):
    A = FULL[:90, :90] if kernel == "precomputed" else X[:90]
    labels = np.arange(90) % 6
    tested = estimator(kernel=kernel).fit(A, labels)
    assert not any(certificate.assumed_definite for certificate in tested.certificates_)
    monkeypatch.delattr(gram, "is_definite")
    monkeypatch.delattr(definite, "_test_pairs")
    copies = [estimator(kernel=kernel, definite=True).fit(A, labels)]
    copies.append(pickle.loads(pickle.dumps(copies[0])))
    if kernel == "precomputed":
        svmopt.save(copies[0], tmp_path / "model")
        copies.append(svmopt.load(tmp_path / "model"))
    for fitted in copies:
        assert fitted.definite
        assert fitted.gap_ <= 1e-6
        assert all(certificate.assumed_definite is True for certificate in fitted.certificates_)


def test_a_solution_says_what_was_assumed(tmp_path):
    K = FULL[:50, :50] - 0.5 * np.eye(50)
    problem = svmopt.classification(K, y[:50] > 0, kernel="precomputed", definite=True)
    solution = svmopt.solve(problem)
    svmopt.save(solution, tmp_path / "model")
    for each in (solution, pickle.loads(pickle.dumps(solution)), svmopt.load(tmp_path / "model")):
        assert each.status == "optimal"
        assert each.certificate.assumed_definite
        assert each.raw.certificate.assumed_definite
    assert svmopt.certify(problem, dual_coef=solution.dual_coef).assumed_definite


def test_nothing_is_assumed_of_a_formula():
    for kernel, status in (("rbf", "optimal"), ("sigmoid", "stationary")):
        (fit,) = SVC(kernel=kernel, definite=True).fit(X[:80], y[:80] > 0).model_.fits
        assert (fit.status, fit.certificate.assumed_definite) == (status, False)
    with pytest.raises(InputError, match="definite must be True or False"):
        SVC(definite="no").fit(X, y)
