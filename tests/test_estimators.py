"""The five estimators: scikit-learn's contract, its numbers, and where they do better."""

import contextlib
import math
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import svmopt
from svmopt import SVC, SVCCV, SVR, InputError, NuSVC, NuSVR, OneClassSVM
from svmopt.arrays.checks import dense

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


def scaled(load, step=1):
    X, y = load(return_X_y=True)
    return scale(X)[::step], y[::step]


WINE, CANCER = scaled(load_wine), scaled(load_breast_cancer, 3)
DIABETES = scaled(load_diabetes, 3)[0], scale(scaled(load_diabetes, 3)[1])
DIGITS = load_digits().data[:400] / 16, load_digits().target[:400]
DATA = {"SVC": WINE, "NuSVC": WINE, "SVR": DIABETES, "NuSVR": DIABETES, "OneClassSVM": WINE}


def scores(estimator, X):
    return getattr(estimator, "decision_function", estimator.predict)(X)


# On these three checks' data, one class holds under a quarter of the weight.
INFEASIBLE = (
    "check_class_weight_classifiers",
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
)


PROBABILISTIC = [SVC(probability=True), NuSVC(probability=True)]


@parametrize_with_checks([SVC(), NuSVC(), SVR(), NuSVR(), OneClassSVM(), SVCCV(), *PROBABILISTIC])
def test_scikit_learn_contract(estimator, check):
    name = check.func.__name__
    if isinstance(estimator, NuSVC) and name in INFEASIBLE:
        with pytest.raises(ValueError, match=r"nu = 0\.5 is infeasible"):
            check(estimator)
        if "sample_weight" in name:
            check(clone(estimator).set_params(nu=0.2))
    elif (
        isinstance(estimator, NuSVC) and estimator.probability and name == "check_classifiers_train"
    ):
        # Near a boundary the likeliest class is not `predict`'s, in scikit-learn's NuSVC too.
        with pytest.raises(AssertionError, match=r"Mismatched elements: \d / "):
            check(estimator)
    else:
        check(estimator)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix], ids=["dense", "sparse"])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize(
    ("name", "data", "params"),
    [
        ("SVC", CANCER, {"class_weight": "balanced"}),
        ("SVC", WINE, {"class_weight": {0: 3, 2: 0.1}, "decision_function_shape": "ovo"}),
        ("SVC", DIGITS, {"C": 2}),
        ("NuSVC", CANCER, {"nu": 0.3}),
        ("NuSVC", WINE, {"nu": 0.3}),
        ("SVR", DIABETES, {"epsilon": 0.2}),
        ("NuSVR", DIABETES, {"nu": 0.4, "C": 0.5}),
        ("OneClassSVM", (WINE[0] + 1, None), {"nu": 0.3}),
    ],
)
def test_matches_scikit_learn(name, data, params, kernel, layout):
    X, y = layout(data[0]), data[1]
    params = {"kernel": kernel, "coef0": 1, **params}
    ours = getattr(svmopt, name)(**params).fit(X, y)
    theirs = getattr(svm, name)(tol=1e-10, **params).fit(X, y)

    def close(mine, other):  # LIBSVM keeps its kernel values in float32
        mine, other = dense(mine), dense(other)
        assert mine.shape == other.shape
        assert_allclose(mine, other, rtol=0, atol=5e-5 * max(1, abs(other).max()))

    new = layout(data[0][::3] * 0.9)
    close(scores(ours, new), scores(theirs, new))
    close(ours.predict(new), theirs.predict(new))
    for exact in ("support_", "shape_fit_", "fit_status_", "n_features_in_"):
        assert_array_equal(getattr(ours, exact), getattr(theirs, exact))
    # On sparse rows, scikit-learn leaves n_support_ uninitialised unless the model has classes.
    counts = theirs.n_support_ if name.endswith("SVC") else [len(theirs.support_)]
    assert_array_equal(ours.n_support_, counts)
    optional = ["coef_", "class_weight_", "classes_", "offset_"]
    for attribute in ["support_vectors_", "dual_coef_", "intercept_", *optional]:
        assert hasattr(ours, attribute) == hasattr(theirs, attribute)
        if hasattr(theirs, attribute):
            mine, other = getattr(ours, attribute), getattr(theirs, attribute)
            assert sp.issparse(mine) == sp.issparse(other)
            close(mine, other)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    assert len(ours.certificates_) == len(ours.intercept_)
    assert 0 <= ours.gap_ == max(each.gap for each in ours.certificates_) <= 1e-6


@pytest.mark.parametrize("name", NAMES)
def test_takes_scikit_learn_parameters(name):
    params = getattr(svm, name)().get_params()
    assert set(getattr(svmopt, name)().get_params()) - set(params) == {
        "backend",
        "intercept",
        "time_limit",
        "definite",
    }
    assert getattr(svmopt, name)(**params).fit(*DATA[name]).gap_ <= params["tol"]


def test_tied_votes_go_as_in_scikit_learn():
    X, y = DIGITS[0][:, [20, 43]] + np.linspace(0, 0.1, 400)[:, None], DIGITS[1]
    grid = np.random.default_rng(0).uniform(0, 1, (3000, 2))
    predictions = []
    for break_ties in (False, True):
        params = {"C": 10, "break_ties": break_ties}
        predictions.append(SVC(**params).fit(X, y).predict(grid))
        assert_array_equal(predictions[-1], svm.SVC(tol=1e-9, **params).fit(X, y).predict(grid))
    assert (predictions[0] != predictions[1]).any()


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("name", NAMES)
def test_weights_equal_repeated_rows(name, kernel):
    X, y = DATA[name][0] + 1, DATA[name][1]
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    estimator = getattr(svmopt, name)(kernel=kernel)
    if name.endswith("SVC"):
        estimator.set_params(class_weight="balanced")
    weighted = clone(estimator).fit(X, y, sample_weight=weights)
    repeated = clone(estimator).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(scores(weighted, X), scores(repeated, X), rtol=1e-7, atol=1e-7)
    assert_array_equal(X[weighted.support_], weighted.support_vectors_)
    assert weights[weighted.support_].all()


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize(("data", "gone"), [(WINE, 0), (WINE, 1), (DIGITS, 4)])
def test_a_class_of_zero_weight_is_removed(kind, data, gone):
    X, y = data
    removed = kind().fit(X[y != gone], y[y != gone])
    for fitted in (
        kind().fit(X, y, sample_weight=y != gone),
        kind(class_weight={gone: 0}).fit(X, y),
    ):
        assert_array_equal(fitted.classes_, removed.classes_)
        assert_array_equal(fitted.support_, np.flatnonzero(y != gone)[removed.support_])
        assert_allclose(fitted.decision_function(X), removed.decision_function(X), atol=1e-8)


def test_nu_classifier_honours_class_weights():
    X, y = CANCER
    by_class = NuSVC(nu=0.2, gamma=0.05, class_weight={0: 3}).fit(X, y)
    by_row = NuSVC(nu=0.2, gamma=0.05).fit(X, y, sample_weight=np.where(y == 0, 3, 1))
    assert_allclose(by_class.decision_function(X), by_row.decision_function(X), atol=1e-8)


@pytest.mark.parametrize("name", NAMES)
def test_precomputed_and_callable_kernels(name):
    (X, y), kind = DATA[name], getattr(svmopt, name)
    weights, K = np.arange(len(y)) % 3, rbf_kernel(X, gamma=0.1)
    expected = scores(kind(gamma=0.1).fit(X, y, weights), X)
    assert_allclose(scores(kind(kernel="precomputed").fit(K, y, weights), K), expected, atol=1e-7)
    single = kind(kernel="precomputed").fit(K.astype(np.float32), y, weights)
    assert single.gap_ <= 1e-6
    own = kind(kernel=lambda A, B: rbf_kernel(A, B, gamma=0.1)).fit(X, y, weights)
    assert_allclose(scores(own, X), expected, atol=1e-7)


def test_cross_validation_cuts_a_precomputed_kernel_both_ways():
    X, y = WINE
    by_matrix = cross_val_score(SVC(kernel="precomputed"), rbf_kernel(X, gamma=0.1), y)
    assert_array_equal(by_matrix, cross_val_score(SVC(gamma=0.1), X, y))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("intercept", ["free", "penalized", "none"])
def test_each_pair_is_the_builders_model(kernel, intercept):
    X, y = WINE[0] + 100 * (intercept == "free"), WINE[1]  # far enough out to be centred
    params = {"kernel": kernel, "gamma": 0.1, "intercept": intercept}
    fitted = SVC(decision_function_shape="ovo", **params).fit(X, y)
    for pair, (i, j) in enumerate([(0, 1), (0, 2), (1, 2)]):
        rows = (y == i) | (y == j)
        solution = svmopt.solve(svmopt.classification(X[rows], y[rows] == i, **params))
        expected = solution.decision_function(X)
        assert_allclose(fitted.decision_function(X)[:, pair], expected, atol=1e-7)
        assert fitted.intercept_[pair] == pytest.approx(solution.b, rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("backend", ["smo", "newton", "cvxopt", "osqp"])
def test_a_named_backend_runs(backend):
    X, y = WINE
    fitted = SVC(backend=backend).fit(X, y)
    assert {fit.backend for fit in fitted.model_.fits} == {backend}
    assert_allclose(fitted.decision_function(X), SVC().fit(X, y).decision_function(X), atol=1e-6)


def test_frames_text_labels_and_pipelines():
    names = [f"feature {i}" for i in range(13)]
    frame, y = pd.DataFrame(WINE[0], columns=names), pd.Series(WINE[1]).map(dict(enumerate("cab")))
    fitted = SVC(class_weight={"a": 2}).fit(frame, y.astype("category"))
    assert fitted.feature_names_in_.tolist() == names
    assert fitted.classes_.tolist() == ["a", "b", "c"]
    assert fitted.class_weight_.tolist() == [2, 1, 1]
    assert fitted.score(frame, y) > 0.99
    with pytest.raises(InputError, match="feature names should match"):
        fitted.predict(frame[names[::-1]])
    assert not hasattr(fitted.fit(WINE[0], y), "feature_names_in_")

    grid = {"svc__C": [0.01, 1], "svc__kernel": ["linear", "rbf"]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), kind()), grid, cv=3).fit(frame, y).cv_results_
        for kind in (SVC, svm.SVC)
    )
    assert_array_equal(ours["mean_test_score"], theirs["mean_test_score"])


def test_calibration_gives_probabilities():
    X, y = WINE
    ours, theirs = (
        CalibratedClassifierCV(estimator, ensemble=False).fit(X, y).predict_proba(X)
        for estimator in (SVC(), svm.SVC(tol=1e-10))
    )
    assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("name", [*NAMES, "SVCCV"])
def test_a_pickle_holds_no_rows_but_the_support_vectors(name, kernel):
    X, y = DATA.get(name, WINE)
    X = X + np.random.default_rng(0).uniform(1, 1.01, X.shape)
    fitted = getattr(svmopt, name)(kernel=kernel).fit(X, y)
    before, stored = scores(fitted, X), pickle.dumps(fitted)
    found = [i for i, row in enumerate(X) if row.tobytes() in stored]
    assert found == sorted(fitted.support_)
    assert len(found) < len(X)
    assert_array_equal(scores(pickle.loads(stored), X), before)


def test_either_layout_predicts_and_nothing_is_changed():
    X, y = DIGITS
    halves = sp.csr_array(X / 2)
    doubled = sp.csr_array((halves.data.repeat(2), halves.indices.repeat(2), 2 * halves.indptr))
    doubled.resize(X.shape)
    data = doubled.data.copy()
    on_dense, on_sparse = SVC().fit(X, y), SVC().fit(doubled, y)
    assert_allclose(on_dense.decision_function(doubled), on_sparse.decision_function(X), atol=1e-8)
    assert_array_equal(doubled.data, data)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("limit", "status"), [({"max_iter": 1}, "iteration_limit"), ({"time_limit": 0}, "time_limit")]
)
def test_a_limit_gives_one_convergence_warning(name, limit, status):
    with pytest.warns(ConvergenceWarning, match=status) as caught:
        fitted = getattr(svmopt, name)(**limit).fit(*DATA[name])
    assert len(caught) == 1
    assert issubclass(caught[0].category, svmopt.NotConvergedWarning)
    assert fitted.fit_status_ == 1
    assert fitted.gap_ > 1e-6
    assert np.isfinite(scores(fitted, DATA[name][0])).all()


def test_a_trivial_model_says_so():
    X, y = DIABETES
    with pytest.warns(svmopt.TrivialModelWarning):
        fitted = SVR(epsilon=100).fit(X, y)
    assert fitted.support_vectors_.shape == (0, 10)
    assert_allclose(fitted.predict(X), (y.min() + y.max()) / 2)


def test_hard_margin_and_indefinite_kernel():
    X, y = WINE
    hard = SVC(C=math.inf, kernel="linear", decision_function_shape="ovo").fit(X, y)
    assert hard.decision_function(X[y == 0])[:, 0].min() == pytest.approx(1)
    with pytest.raises(svmopt.NotSeparableError, match="classes 0 and 1"):
        SVC(C=math.inf, kernel="linear").fit(X[:, :1], y)
    assert SVC(kernel="sigmoid").fit(X, y).gap_ == math.inf


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"C": 0}, "C must be positive"),
        ({"C": 1e300}, "C must be between"),
        ({"tol": -1}, "tol must be positive"),
        ({"cache_size": 0}, "cache_size must be positive"),
        ({"max_iter": -2}, "max_iter must be at least"),
        ({"time_limit": "soon"}, "time_limit must be a number"),
        ({"kernel": "gauss"}, "unknown kernel"),
        ({"backend": "fast"}, "unknown backend"),
        ({"shrinking": "yes"}, "shrinking must be True or False"),
        ({"decision_function_shape": "ova"}, "decision_function_shape must be"),
        ({"class_weight": {"0": 2}}, "class_weight names '0'"),
        ({"class_weight": {0: 0, 1: 0}}, "only one class"),
        ({"class_weight": "even"}, "class_weight must be"),
    ],
)
def test_a_refused_fit_leaves_the_last_one_whole(params, message):
    X, y = WINE
    fitted = SVC().fit(X, y)
    before, defaults = fitted.decision_function(X), fitted.get_params()
    with pytest.raises(InputError, match=message):
        fitted.set_params(**params).fit(pd.DataFrame(X[:, :3], columns=list("abc")), y)
    assert_array_equal(fitted.set_params(**defaults).decision_function(X), before)


def test_bad_data_is_named():
    X, y = WINE
    holed = X.copy()
    holed[7, 2] = np.nan
    for data, message in [
        ((holed, y), "NaN, first in row 7"),
        ((X, y[1:]), "y has length 177"),
        ((X, y + 0.5), "continuous"),
        ((X, np.where(y == 2, np.nan, y)), "y contains NaN"),
        ((X, np.array(["a", 1] * 89, object)), "no order|Unknown label type"),
        ((X, y.astype(bytes)), "labels in y are bytes"),
        ((X, y, -np.ones(len(y))), "sample_weight is negative"),
    ]:
        with pytest.raises(InputError, match=message):
            SVC().fit(*data)
    with pytest.raises(InputError, match=r"infeasible.*classes 1 and 2"):
        NuSVC(nu=0.99).fit(X, y)
    with pytest.raises(NotFittedError):
        SVC().predict(X)


def test_the_record_needs_no_scikit_learn():
    code = (
        "import sys; from svmopt.training.train import Parameters, train\n"
        "import svmopt.training.search\n"
        "model = train(Parameters(), [[0], [1], [5], [6], [10], [11]], list('aabbcc'))\n"
        "print(*model.predict([[10], [0]]), 'sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "c a False\n"


@pytest.mark.parametrize("name", NAMES)
def test_the_record_is_the_whole_state(name):
    X, y = DATA[name]
    fitted = getattr(svmopt, name)().fit(X, y)
    rebuilt = type(fitted).from_model(fitted.model_, **fitted.get_params())
    assert vars(rebuilt) == vars(fitted)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix], ids=["dense", "sparse"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("name", NAMES)
def test_no_edit_of_an_attribute_reaches_the_model(name, kernel, layout):
    X, y = layout(DATA[name][0] + 1), DATA[name][1]
    fitted = getattr(svmopt, name)(kernel=kernel).fit(X, y)
    before = scores(fitted, X)
    stored = pickle.dumps(fitted)
    arrays = ["support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"]
    for attribute in arrays + ["coef_"] * (kernel == "linear"):
        values = getattr(fitted, attribute)
        with contextlib.suppress(ValueError):
            (values.data if sp.issparse(values) else values)[...] += 1
    assert pickle.dumps(fitted) == stored
    assert_array_equal(scores(fitted, X), before)


@pytest.mark.parametrize("layout", [sp.csr_matrix, sp.csr_array])
def test_sparse_attributes_have_scikit_learns_type(layout):
    X, y = layout(CANCER[0]), CANCER[1]
    settings = [{}, {"sparse_interface": "sparray"}]
    for setting in settings if "sparse_interface" in sklearn.get_config() else settings[:1]:
        with sklearn.config_context(**setting):
            ours, theirs = (kind(kernel="linear").fit(X, y) for kind in (SVC, svm.SVC))
            for name in ("coef_", "dual_coef_", "support_vectors_"):
                assert type(getattr(ours, name)) is type(getattr(theirs, name))


def test_an_infinite_C_is_a_hard_tube():
    X, y = DIABETES
    fitted = SVR(C=math.inf, epsilon=0.2, gamma=1).fit(X, y)
    assert abs(fitted.predict(X) - y).max() == pytest.approx(0.2, abs=1e-6)
    assert fitted.gap_ <= 1e-6
    with pytest.raises(svmopt.NotSeparableError):
        SVR(C=math.inf, kernel="linear").fit(X, y)
