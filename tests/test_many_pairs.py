"""Very many small pairs stay in the batch, whatever the kernel, the task or the limit."""

import itertools
import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel

import svmopt
from svmopt import SVC, NuSVC
from svmopt.arrays import deadline
from svmopt.arrays.threads import use_threads
from svmopt.backends.native import batch
from svmopt.model.reduction import by_output
from svmopt.testing import Case
from tests.known import assert_estimator_is_truthful

X, y = make_blobs(160, 4, centers=16, cluster_std=3, random_state=0)
X /= X.std()
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(y))


def certified_apart(fitted, A, build, **params):
    """What `certify` makes of each pair of a fit on the rows A."""
    count = len(fitted.intercept_)
    coef = np.zeros((len(y), count))
    expansion = fitted.model_.expansion
    coef[fitted.support_] = by_output(expansion.coef, fitted.n_support_, count).toarray()
    for pair, (i, j) in enumerate(itertools.combinations(fitted.classes_, 2)):
        rows = (y == i) | (y == j)
        own = A[rows][:, rows] if params.get("kernel") == "precomputed" else A[rows]
        problem = build(own, y[rows] == i, sample_weight=WEIGHTS[rows], **params)
        yield svmopt.certify(problem, dual_coef=coef[rows, pair], b=fitted.intercept_[pair])


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed", rbf_kernel, "sigmoid"])
@pytest.mark.parametrize(
    ("estimator", "build", "own"),
    [(SVC, svmopt.classification, {"C": 3}), (NuSVC, svmopt.nu_classification, {"nu": 0.7})],
)
def test_certificates_are_those_of_certify(solves, kernel, estimator, build, own):
    A = rbf_kernel(X) if kernel == "precomputed" else X
    params = {"kernel": kernel, "gamma": 0.02, **own}
    fitted = estimator(**params).fit(A, y, WEIGHTS)
    assert not solves
    apart = certified_apart(fitted, A, build, **params)
    for fit, judged in zip(fitted.model_.fits, apart, strict=True):
        assert fit.status == ("optimal" if judged.gap <= 1e-6 else "stationary")
        assert judged.kkt <= 1e-6
        for name in ("primal", "dual", "gap", "kkt"):
            expected = pytest.approx(getattr(judged, name), rel=1e-9, abs=1e-10)
            assert getattr(fit.certificate, name) == expected
        assert fit.certificate.radius == pytest.approx(judged.radius, abs=1e-5)


@pytest.mark.parametrize(
    ("task", "own"), [("classification", {"C": 3.0}), ("nu_classification", {"nu": 0.7})]
)
@pytest.mark.parametrize("limit", [{}, {"max_iter": 2}, {"time_limit": 0}])
def test_the_oracle_confirms_them_at_any_limit(solves, task, own, limit):
    case = Case(task, X, y, {"kernel": "rbf", "gamma": 0.3, **own})
    fitted = assert_estimator_is_truthful(case, **limit)
    assert not solves
    reason = {"max_iter": "iteration_limit", "time_limit": "time_limit"}
    short = {fit.status for fit in fitted.model_.fits} - {"optimal"}
    assert short == {reason[name] for name in limit}
    assert fitted.n_iter_.max() <= limit.get("max_iter", 1000)


@pytest.mark.parametrize("kernel", ["poly", "linear"])
def test_separable_pairs_stay_in_the_batch_however_stiff(solves, kernel):
    A, labels = make_blobs(120, 8, centers=4, random_state=0)
    case = Case("classification", 100 * A, labels, {"kernel": kernel, "gamma": 1.0, "C": 1e4})
    assert assert_estimator_is_truthful(case).gap_ <= 1e-9
    assert not solves


def test_a_max_iter_that_is_never_reached_changes_nothing(solves):
    for rows in (y < 4, y >= 0):
        limited = SVC(max_iter=10**30).fit(X[rows], y[rows])
        assert (limited.dual_coef_ == SVC().fit(X[rows], y[rows]).dual_coef_).all()
    assert not solves
    with pytest.warns(svmopt.NotConvergedWarning, match="iteration_limit"):
        assert SVC(max_iter=3).fit(X[y < 4], y[y < 4]).n_iter_.tolist() == [3] * 6


def test_each_pair_has_the_status_of_its_own_block(solves):
    K = rbf_kernel(X)
    i, j = (y == 2).argmax(), (y == 5).argmax()
    K[i, j] = K[j, i] = 1.5
    for rows in (y < 6, y >= 0):
        fitted = SVC(kernel="precomputed").fit(K[rows][:, rows], y[rows])
        pairs = itertools.combinations(fitted.classes_, 2)
        for pair, fit in zip(pairs, fitted.model_.fits, strict=True):
            assert fit.status == ("stationary" if pair == (2, 5) else "optimal")
            assert (fit.certificate.dual == -np.inf) == (pair == (2, 5))
    assert not solves


@pytest.mark.parametrize(("name", "last"), [("SVC", 26), ("NuSVC", 39)])
def test_pairs_share_blocks_where_the_matrix_is_not_stored(solves, name, last):
    A, labels = make_blobs(800, 4, centers=40, cluster_std=3, random_state=0)
    labels = np.minimum(labels, last)  # which for `SVC` makes one class that is not small
    threads = []

    def kernel(A, B):
        threads.append(threading.get_ident())
        return rbf_kernel(A, B, gamma=0.05)

    with use_threads(2):
        fitted = getattr(svmopt, name)(kernel=kernel, cache_size=2).fit(A, labels)
    assert not solves
    assert set(threads) == {threading.get_ident()}
    assert len(threads) < len(fitted.intercept_)
    theirs = getattr(svm, name)(gamma=0.05, tol=1e-10).fit(A, labels)
    assert_allclose(fitted.intercept_, theirs.intercept_, atol=1e-4)
    assert_allclose(fitted.decision_function(A), theirs.decision_function(A), atol=1e-4)


@pytest.mark.parametrize(
    ("tick", "limit", "handed_over"), [(1e-4, 1, False), (1e-4, 15e-4, False), (1, 15, True)]
)
def test_solve_gets_pairs_only_if_there_is_time_for_it(
    solves, monkeypatch, tick, limit, handed_over
):
    """The clock moves only as the batch works, on 30 lots of four pairs."""
    lots = []
    advance = batch.advance_by_blocks
    monkeypatch.setattr(batch, "advance_by_blocks", lambda *all: lots.append(1) or advance(*all))
    monkeypatch.setattr(deadline, "clock", lambda: tick * len(lots))
    with use_threads(1), warnings.catch_warnings(action="ignore"):
        fitted = SVC(C=30, time_limit=limit).fit(X, y)
    assert bool(solves) == handed_over
    assert fitted.fit_status_ == (limit < 1)
    assert np.mean(fitted.predict(X) == SVC(C=30).fit(X, y).predict(X)) > 0.9


def test_the_folds_of_a_nu_classifier_have_its_own_costs():
    rows = y < 4
    params = {"nu": 0.3, "gamma": 0.01, "probability": True}
    batched = NuSVC(**params).fit(X[rows], y[rows])
    apart = NuSVC(backend="smo", **params).fit(X[rows], y[rows])
    assert_allclose(batched.probA_, apart.probA_, rtol=0.2)
