"""Many pairs: the compiled batch against the certificate, its hand-over, and the threads."""

import itertools
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel

import svmopt
from svmopt import SVC
from svmopt.arrays.threads import use_threads
from svmopt.model.reduction import by_output
from svmopt.training import jobs
from svmopt.training.parameters import Parameters
from svmopt.training.train import train


def blobs(n, k, spread=3.0, d=4):
    return make_blobs(n, d, centers=k, cluster_std=spread, random_state=0)


def check_certificates(fitted, X, y, weights, **params):
    """Each pair's certificate is the one that `certify` gives its coefficients and intercept."""
    coef = by_output(
        fitted.model_.expansion.coef, fitted.n_support_, len(fitted.intercept_)
    ).toarray()
    for pair, (i, j) in enumerate(itertools.combinations(fitted.classes_, 2)):
        rows, dual_coef = (y == i) | (y == j), np.zeros(len(y))
        dual_coef[fitted.support_] = coef[:, pair]
        problem = svmopt.classification(
            X[rows], y[rows] == i, sample_weight=weights[rows], **params
        )
        judged = svmopt.certify(problem, dual_coef=dual_coef[rows], b=fitted.intercept_[pair])
        own = fitted.certificates_[pair]
        assert own.gap <= fitted.tol
        assert own.gap == pytest.approx(judged.gap, rel=1e-3, abs=1e-12)
        assert own.primal == pytest.approx(judged.primal, rel=1e-11)
        assert own.dual == pytest.approx(judged.dual, rel=1e-11)
        assert own.kkt == pytest.approx(judged.kkt, rel=1e-3, abs=1e-12)


@pytest.mark.parametrize(
    ("n", "kernel"), [(60, "rbf"), (60, "poly"), (60, "linear"), (1500, "rbf"), (1500, "poly")]
)
@pytest.mark.parametrize("C", [0.01, 1, 30])
def test_the_batch_certifies_as_certify_does(solves, n, kernel, C):
    X, y = blobs(n, 4)
    X /= 10 if kernel == "linear" else 1
    X[::7] = X[1::7][: len(X[::7])]  # duplicates, some in different classes
    weights = np.random.default_rng(0).integers(0, 3, n) * 0.7
    params = {"kernel": kernel, "C": C, "gamma": 0.005 if kernel == "poly" else 0.05, "coef0": 1}
    fitted = SVC(**params).fit(X, y, weights)
    assert not solves
    check_certificates(fitted, X, y, weights, **params)


@pytest.mark.parametrize(
    ("n", "params", "cache_size"),
    [(1800, {"C": 1, "gamma": 1.0}, 1), (150, {"C": 1e7, "gamma": 1e-3}, 200)],
    ids=["no room", "slow"],
)
def test_what_the_batch_cannot_prove_goes_to_solve(solves, n, params, cache_size):
    X, y = blobs(n, 3, spread=8.0)
    fitted = SVC(cache_size=cache_size, **params).fit(X, y)
    assert len(solves) == 3
    assert fitted.gap_ <= 1e-6
    named = SVC(backend="newton", **params).fit(X[:150], y[:150]) if n == 150 else None
    other = named or svm.SVC(tol=1e-8, **params).fit(X, y)
    assert_allclose(fitted.decision_function(X), other.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_linear_pairs_from_the_batch_and_from_solve_make_one_model(solves, layout):
    X, y = blobs(400, 5, spread=1.5)
    X[y == 4] = X[y == 0] + np.random.default_rng(0).normal(
        0.5, 1, (80, 4)
    )  # one pair overlaps, and is slow for SMO
    params = {"kernel": "linear", "C": 100, "decision_function_shape": "ovo"}
    fitted = SVC(**params).fit(layout(X), y)
    assert 0 < len(solves) < 10
    named = SVC(backend="newton", **params).fit(X, y)
    assert_allclose(fitted.decision_function(X), named.decision_function(X), atol=1e-5)
    assert_allclose(fitted.coef_ @ np.eye(4), named.coef_, atol=1e-6)


def test_an_interval_of_intercepts_gives_its_middle(solves):
    X, y = blobs(90, 3)
    params = {"C": 1e-3 / 3, "decision_function_shape": "ovo"}
    fitted = SVC(**params).fit(X, y)
    assert not solves
    assert_allclose(np.abs(fitted.dual_coef_), 1e-3 / 3, rtol=0)
    assert_allclose(fitted.intercept_, svm.SVC(**params).fit(X, y).intercept_, atol=1e-9)


@pytest.mark.parametrize("params", [{}, {"backend": "smo"}, {"kernel": "linear"}])
def test_threads_and_cache_size_leave_the_model_alone(params):
    X, y = blobs(1600, 4, spread=2.0)
    with use_threads(1):
        alone = SVC(**params).fit(X, y)
    with use_threads(3):
        together = SVC(**params).fit(X, y)
        cramped = SVC(cache_size=2, **params).fit(X, y)
    assert_allclose(together.dual_coef_, alone.dual_coef_, atol=1e-9)
    assert_allclose(cramped.decision_function(X), alone.decision_function(X), atol=1e-6)


def test_a_hundred_classes(monkeypatch):
    X, y = blobs(600, 100, spread=1.0)
    ours, theirs = SVC(C=10).fit(X, y), svm.SVC(C=10, tol=1e-10).fit(X, y)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
    assert sp.issparse(ours.model_.function.coef)
    widest, score = [], type(ours.model_.function).__call__
    monkeypatch.setattr(
        type(ours.model_.function), "__call__", lambda f, X: widest.append(len(X)) or score(f, X)
    )
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert max(widest) < len(X)  # not every row's 4,950 scores at once
    X[500] = np.inf
    with pytest.raises(svmopt.InputError, match="row 500"):
        ours.predict(X)


def test_a_kernel_function_is_asked_for_each_value_once():
    (X, y), asked, threads = blobs(300, 5), [], set()

    def kernel(A, B):
        asked.append(len(A) * len(B))
        threads.add(threading.get_ident())
        return rbf_kernel(A, B, gamma=0.1)

    SVC(kernel=kernel).fit(X, y)
    assert sum(asked) < 1.02 * 300**2
    assert threads == {threading.get_ident()}


def test_pairs_that_overrun_their_share_of_the_time_go_on(monkeypatch):
    X, y = blobs(90, 3)
    shares, solve = [], jobs.solve

    def first_is_slow(problem, *arguments, time_limit, **options):
        shares.append(time_limit)
        return solve(problem, *arguments, time_limit=time_limit * (len(shares) > 1), **options)

    monkeypatch.setattr(jobs, "solve", first_is_slow)
    fitted = SVC(backend="smo", time_limit=6e5).fit(X, y)
    assert shares == pytest.approx([2e5, 3e5, 6e5, 6e5], rel=1e-3)
    assert fitted.gap_ <= 1e-6


@pytest.mark.parametrize("error", [KeyboardInterrupt, svmopt.SolverError])
def test_an_error_on_one_thread_ends_the_fit(monkeypatch, error):
    X, y = blobs(4000, 8)
    calls, solve = itertools.count(), jobs.solve

    def failing(*arguments, **options):
        if next(calls) == 1:
            raise error
        return solve(*arguments, **options)

    monkeypatch.setattr(jobs, "solve", failing)
    with use_threads(2), pytest.raises(error):
        SVC(backend="smo").fit(X, y)
    assert next(calls) < 28


@pytest.mark.parametrize("backend", ["auto", "smo"])
def test_progress_is_told_of_each_pair(backend):
    told = []
    train(Parameters(backend=backend), *blobs(80, 4), progress=told.append)
    assert told == [6] * 6


@pytest.mark.parametrize("make", [lambda: svmopt.SVC(kernel="linear"), svmopt.LinearSVC])
def test_sparse_rows_are_scored_by_common_and_rare_features_alike(make):
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, 401)  # as of words
    X = sp.csr_array(rng.random((120, 400)) * (rng.random((120, 400)) < shares))
    model = make().fit(X[:60], np.arange(60) % 12)
    expected = X.toarray() @ sp.csr_array(model.coef_).toarray().T + model.intercept_
    for rows in (X, sp.csc_matrix(X), X[[0]]):
        found = model.model_.decision_function(rows)
        np.testing.assert_allclose(found, expected[: len(found)], atol=1e-12)
    np.testing.assert_array_equal(model.predict(X), model.predict(X.toarray()))
    with pytest.raises(svmopt.InputError, match="NaN"):
        model.predict(X * np.nan)
    with pytest.raises(svmopt.InputError, match="399 features"):
        model.predict(X[:, 1:])
