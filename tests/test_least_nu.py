"""`NuSVC` where ν is too small for a pair to have a model."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.datasets import make_classification
from sklearn.svm import SVC

import svmopt
from svmopt import NuSVC
from svmopt.solving.history import Recorder

y = np.where(np.arange(120) % 2, 1.0, -1.0)
X = np.random.default_rng(0).standard_normal((120, 3)) + 0.4 * y[:, None]


def limit(X, weights):
    """The largest ν at which the reduced convex hulls meet, as a linear programme."""
    equalities = (y[:, None] * np.c_[X, np.ones(len(y))]).T
    bounds = np.c_[0 * weights, weights]
    found = linprog(-np.ones(len(y)), A_eq=equalities, b_eq=0 * equalities[:, 0], bounds=bounds)
    return -found.fun / weights.sum()


def fit_and_nu(estimator, *data):
    with pytest.warns(svmopt.SvmoptWarning, match="is too small") as caught:
        estimator.fit(*data)
    assert len(caught) == 1
    return float(re.search(r"at most ([\d.]+)", str(caught[0].message))[1])


@pytest.mark.parametrize("weights", [np.ones(120), np.arange(120) % 3 * 50.0])
@pytest.mark.parametrize("units", [1, 1e4, np.array([1, 1, 1e-2])])
def test_the_nu_is_near_the_least_and_certified(units, weights):
    fitted = NuSVC(nu=0.05, kernel="linear")
    nu = fit_and_nu(fitted, X * units, y, weights)
    assert limit(X, weights) - 1e-4 <= nu <= 1.02 * limit(X, weights)
    assert fitted.gap_ <= 1e-6
    assert fitted.fit_status_ == 0
    assert fitted.nu == 0.05
    margins = y * fitted.decision_function(X * units)
    assert np.average(margins < 1 - 1e-6, weights=weights) <= nu + 1e-4
    assert np.average(margins < 1 + 1e-6, weights=weights) >= nu - 1e-4


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_a_kernel_gets_a_model_too(kernel):
    fitted = NuSVC(nu=0.05, kernel=kernel, coef0=1)
    fit_and_nu(fitted, X[:, :1], y)
    assert fitted.gap_ <= 1e-6
    hardly_penalised = SVC(C=100, kernel=kernel, coef0=1).fit(X[:, :1], y)
    assert fitted.score(X[:, :1], y) >= hardly_penalised.score(X[:, :1], y) - 0.05


def test_the_raised_model_has_probabilities():
    fitted = NuSVC(nu=0.05, kernel="linear", probability=True, random_state=0)
    fit_and_nu(fitted, X, y)
    assert np.mean((fitted.predict_proba(X)[:, 1] > 0.5) == (y > 0)) > 0.65


def test_the_other_pairs_keep_their_nu(tmp_path):
    A = np.r_[X, X[:60] + 9]
    labels = np.r_[y, np.full(60, 2)]
    fitted = NuSVC(nu=0.1, kernel="linear", decision_function_shape="ovo")
    nu = fit_and_nu(fitted, A, labels)
    assert_allclose(fitted.nu_, [nu, 0.1, 0.1], rtol=1e-3)
    svmopt.save(fitted, tmp_path / "model")
    for copy in (svmopt.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert copy.set_params(nu=0.9).nu_.tolist() == fitted.nu_.tolist()
    pair = labels > 0
    alone = svmopt.solve(svmopt.nu_classification(A[pair], labels[pair] == 1, 0.1))
    assert_allclose(fitted.decision_function(A)[:, 2], alone.decision_function(A), atol=1e-6)


def test_where_no_nu_has_a_model_the_heavier_class_wins():
    A = np.tile(X[:10], (3, 1))
    with pytest.warns(svmopt.SvmoptWarning) as caught:
        fitted = NuSVC(nu=0.2, kernel="linear").fit(A, np.arange(30) < 10)
    assert "too small" in str(caught[0].message)
    assert not fitted.predict(A).any()


def test_solve_still_raises():
    A, labels = make_classification(flip_y=0.5, random_state=0, n_features=4)
    with pytest.raises(svmopt.InputError, match="nu is too small"):
        svmopt.solve(svmopt.nu_classification(A, labels, 0.05))


def overlapping():
    """Rows that a smooth kernel separates, but only by a margin of 1e-6 or less."""
    labels = np.resize([1.0, -1.0], 600)
    return np.random.default_rng(0).standard_normal((600, 3)) + 0.8 * labels[:, None], labels


def test_a_nu_whose_model_is_beyond_float64_is_too_small():
    fitted = NuSVC(nu=0.01, gamma=0.03)
    assert fit_and_nu(fitted, *overlapping()) > 0.01
    assert fitted.gap_ <= 1e-6


def test_a_wrong_estimate_does_not_raise_nu(monkeypatch):
    note = Recorder.note
    monkeypatch.setattr(Recorder, "note", lambda self, k, primal, _: note(self, k, primal, 0.0))
    fitted = NuSVC(nu=0.4).fit(*overlapping())
    assert (fitted.nu_, fitted.fit_status_) == ([0.4], 0)


def test_rows_with_fill_values_get_a_model():
    filled = np.where(np.arange(120)[:, None] % 3, X[:, :1], 9.96920997e36)
    fitted = NuSVC(nu=0.05, kernel="linear")
    with pytest.warns(svmopt.SvmoptWarning):
        fitted.fit(filled, y)
    assert fitted.nu_ > 0.05
    assert np.isfinite(fitted.decision_function(filled)).all()
