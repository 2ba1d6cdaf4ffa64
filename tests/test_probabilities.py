"""Probabilities, held against general optimisers, brute force, scikit-learn and LIBSVM."""

import itertools
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from libsvm import svmutil
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import svm
from sklearn.datasets import dump_svmlight_file, load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

import svmopt
from svmopt import SVC, InputError, NuSVC
from svmopt.model.calibration import Calibration
from svmopt.training.sigmoids import fit_sigmoids
from tests import commands
from tests.commands import numbers

run = commands.run

# LIBSVM stops coupling at a residual of 0.005 / k, which leaves about twice that in p.
LIBSVMS_ERROR = 6e-3


def blobs(k, n=240):
    """Overlapping classes of unequal size, with nine test rows for each training row."""
    centres = 1.6 * np.eye(4)[:k] + 3
    sizes = 10 * n * np.arange(2, k + 2) // np.arange(2, k + 2).sum()
    X, y = make_blobs(sizes, centers=centres, random_state=k)
    return X[:n], y[:n], X[n:], y[n:]


def scikit_learns(ours, X, y):
    params = ours.get_params()
    for name in ("backend", "intercept", "time_limit", "definite", "tol"):
        del params[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return getattr(svm, type(ours).__name__)(**params | {"random_state": 0}).fit(X, y)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("k", [3, 4, 9])
@pytest.mark.parametrize("spread", [1, 100])
def test_coupling_solves_its_least_squares_problem(k, spread):
    pairs = list(itertools.combinations(range(k), 2))
    scores = spread * np.random.default_rng(k).standard_normal((20, len(pairs)))
    found = Calibration(-np.ones(len(pairs)), np.zeros(len(pairs)))(scores)
    assert found.min() > 0
    for p, row in zip(found, expit(scores).clip(1e-7, 1 - 1e-7), strict=True):
        residuals = np.zeros((len(pairs), k))
        for line, (i, j), r in zip(residuals, pairs, row, strict=True):
            line[[i, j]] = 1 - r, -r
        kkt = np.block([[residuals.T @ residuals, np.ones((k, 1))], [np.ones(k), 0]])
        assert_allclose(p, np.linalg.solve(kkt, np.eye(k + 1)[k])[:k], atol=1e-12)


@pytest.mark.parametrize("apart", [0.5, 10])
def test_a_sigmoid_has_the_greatest_likelihood(apart):
    rng = np.random.default_rng(0)
    positive = np.arange(50) >= 35
    f = rng.standard_normal(50) + apart * positive
    weights = rng.uniform(0.1, 1, 50)
    target = np.where(positive, 16 / 17, 1 / 37)

    def loss(sigmoid):
        z = sigmoid[0] * f + sigmoid[1]
        return weights @ (target * np.logaddexp(0, z) + (1 - target) * np.logaddexp(0, -z))

    found = fit_sigmoids(f[None], weights, np.array([0, 35, 50]), np.array([[1, 0]]))
    assert_allclose([*found.A, *found.B], minimize(loss, [0, 0], tol=1e-9).x, atol=1e-4)


CASES = {
    "rbf": SVC(),
    "linear": SVC(kernel="linear"),
    "poly": SVC(kernel="poly", degree=2),
    "penalized": SVC(intercept="penalized"),
    "linear-penalized": SVC(kernel="linear", intercept="penalized"),
    "class-weights": SVC(class_weight={0: 4}),
    "osqp": SVC(backend="osqp"),
    "nu": NuSVC(nu=0.55),
    "overfitted": SVC(C=1000, gamma=1.0),  # its own training scores would claim certainty
}


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("estimator", CASES.values(), ids=CASES)
def test_the_log_loss_is_libsvms_and_the_model_is_unchanged(estimator, k):
    X, y, new, truth = blobs(k)
    kind = type(estimator)
    ours = kind(**estimator.get_params() | {"probability": True}).fit(X, y)
    plain = kind(**estimator.get_params()).fit(X, y)
    assert_array_equal(ours.decision_function(new), plain.decision_function(new))
    p = ours.predict_proba(new)
    assert_allclose(p.sum(axis=1), 1)
    assert_allclose(ours.predict_log_proba(new), np.log(p))
    theirs = scikit_learns(ours, X, y).predict_proba(new)
    assert log_loss(truth, p) < 1.05 * log_loss(truth, theirs)


def test_ten_classes_are_not_made_unsure_by_their_number():
    X, y = load_digits(return_X_y=True)
    ours = SVC(probability=True).fit(X[::3], y[::3])
    mine, theirs = (
        log_loss(y[1::3], each.predict_proba(X[1::3]))
        for each in (ours, scikit_learns(ours, X[::3], y[::3]))
    )
    assert mine < 0.8 * theirs


@pytest.mark.parametrize("k", [2, 4])
def test_the_sigmoids_have_scikit_learns_signs(k):
    X, y, new, _ = blobs(k)
    ours = SVC(probability=True, class_weight={0: 5}).fit(X, y)
    assert abs(ours.probB_).max() > 0.3
    theirs = scikit_learns(ours, X, y)
    theirs._probA = ours.probA_
    theirs._probB = ours.probB_
    assert_allclose(ours.predict_proba(new), theirs.predict_proba(new), atol=LIBSVMS_ERROR)


@pytest.mark.parametrize("k", [2, 3])
def test_the_form_of_the_kernel_changes_nothing(k):
    X, y, new, _ = blobs(k)
    expected = SVC(probability=True, gamma=0.25).fit(X, y).predict_proba(new)
    for kernel, train, test in (
        ("rbf", sp.csr_array(X), sp.csr_array(new)),
        ("precomputed", rbf_kernel(X), rbf_kernel(new, X)),
        (rbf_kernel, X, new),
    ):
        model = SVC(probability=True, kernel=kernel, gamma=0.25).fit(train, y)
        assert_allclose(model.predict_proba(test), expected, atol=0.02)


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("sizes", [(1, 1), (2, 1), (2, 2), (4, 4), (1, 1, 1), (1, 2, 3), (4,) * 4])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_few_rows_are_enough(kind, sizes, kernel):
    centres = 10 * np.eye(4)[: len(sizes)]
    X, y = make_blobs(sizes, centers=centres, random_state=0)
    options = {"nu": 0.4} if kind is NuSVC else {}
    p = kind(probability=True, kernel=kernel, **options).fit(X, y).predict_proba(centres)
    assert_array_equal(p.argmax(axis=1), np.arange(len(sizes)))


def test_probabilities_never_run_against_the_scores():
    y = np.arange(12) % 2
    for seed in range(10):
        X = np.random.default_rng(seed).standard_normal((12, 3))
        assert SVC(probability=True).fit(X, y).probA_ < 0


def test_rows_that_say_nothing_get_the_classes_shares():
    y = np.arange(400) % 4 == 0
    with pytest.warns(svmopt.TrivialModelWarning):
        model = SVC(probability=True).fit(np.ones((400, 2)), y)
    assert_allclose(model.predict_proba([[1, 1]]), [[0.75, 0.25]], atol=0.01)


def test_sample_weights_count_and_class_weights_do_not():
    X, y, new, _ = blobs(2)
    share = y.mean()
    by_class = SVC(probability=True, class_weight={1: 4}).fit(X, y)
    assert by_class.predict_proba(X)[:, 1].mean() == pytest.approx(share, abs=0.03)
    weights = np.where(y == 1, 4.0, 1.0)
    by_row = SVC(probability=True).fit(X, y, weights)
    mean = np.average(by_row.predict_proba(X)[:, 1], weights=weights)
    assert mean == pytest.approx(np.average(y, weights=weights), abs=0.03)
    scaled = SVC(probability=True, C=1024).fit(X, y, weights / 1024)
    assert_allclose(scaled.predict_proba(new), by_row.predict_proba(new), atol=0.01)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_rows_of_no_weight_are_left_out(kernel):
    X, y, new, _ = blobs(4)
    kept = (y != 1) & (np.arange(len(y)) % 5 > 0)
    weighted = SVC(probability=True, kernel=kernel).fit(X, y, kept.astype(float))
    without = SVC(probability=True, kernel=kernel).fit(X[kept], y[kept])
    assert_allclose(weighted.predict_proba(new), without.predict_proba(new), atol=1e-3)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_a_weight_is_so_many_copies_in_any_order(k, layout):
    X, y, new, _ = blobs(k)
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 6, len(y))
    copies = rng.permutation(np.arange(len(y)).repeat(counts))
    weighted = SVC(probability=True).fit(layout(X), y, counts)
    repeated = SVC(probability=True).fit(layout(X[copies]), y[copies])
    assert_allclose(repeated.predict_proba(new), weighted.predict_proba(new), atol=1e-6)


def test_copies_do_not_vouch_for_each_other():
    X = np.random.default_rng(0).standard_normal((300, 20))
    y = np.arange(300) % 2  # which only memory can predict
    model = SVC(probability=True, C=100).fit(X.repeat(3, axis=0), y.repeat(3))
    assert model.predict_proba(X).max() < 0.9  # held out one by one, they give 0.99


@pytest.mark.parametrize(("copies", "wrong"), [(20, 0), (5, 1)])
def test_rows_that_recur_by_themselves_do(copies, wrong):
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    y = np.array([0, 1, 1, 0]).repeat(copies)
    y[:wrong] = 1
    p = SVC(probability=True).fit(X.repeat(copies, axis=0), y).predict_proba(X)
    assert p[range(4), [0, 1, 1, 0]].min() > 0.7


def test_the_folds_are_seeded_without_the_global_generator():
    X, y, _, _ = blobs(3)
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    seeds = (None, 0, np.random.RandomState(0), 1, np.random.default_rng(0))
    A = [SVC(probability=True, random_state=seed).fit(X, y).probA_.tolist() for seed in seeds]
    assert A[0] == A[1] == A[2] != A[3] != A[4]
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@pytest.mark.parametrize("k", [2, 3])
def test_a_limit_leaves_probabilities_and_a_warning(k):
    X, y, new, _ = blobs(k)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = SVC(probability=True, time_limit=0).fit(X, y)
    assert_allclose(model.predict_proba(new).sum(axis=1), 1)
    with pytest.warns(ConvergenceWarning, match="iteration_limit") as caught:
        model = SVC(probability=True, C=100, max_iter=3).fit(X, y)
    assert any("in calibration" in str(each.message) for each in caught)
    assert_allclose(model.predict_proba(new).sum(axis=1), 1)


def test_probabilities_are_there_only_if_asked_for():
    X, y, _, _ = blobs(2)
    for estimator in (SVC(), NuSVC(probability="deprecated"), svmopt.SVCCV(), svmopt.LinearSVC()):
        assert not hasattr(estimator, "predict_proba")
        assert not hasattr(estimator, "predict_log_proba")
    with pytest.raises(NotFittedError):
        SVC(probability=True).predict_proba(X)
    plain = SVC().fit(X, y)
    assert plain.probA_.shape == plain.probB_.shape == (0,)
    with pytest.raises(NotFittedError, match="fitted with probability=False"):
        plain.set_params(probability=True).predict_proba(X)
    with pytest.raises(InputError, match="probability must be True or False"):
        SVC(probability="yes").fit(X, y)
    with pytest.raises(InputError, match="seed"):
        SVC(probability=True, random_state="one").fit(X, y)


def libsvms_probabilities(path, X):
    """With the classes in order."""
    model = svmutil.svm_load_model(path)
    p = svmutil.svm_predict([], X.tolist(), model, "-b 1 -q")[2]
    return np.array(p)[:, np.argsort(model.get_labels())]


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_probabilities_are_stored(k, kernel):
    X, y, new, _ = blobs(k)
    model = SVC(probability=True, kernel=kernel, class_weight={0: 5}).fit(X, y)
    p = model.predict_proba(new[:50])
    svmopt.save(model, "own")
    svmopt.save(model, "theirs", format="libsvm")
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(new[:50]), p)
    assert_array_equal(svmopt.load("own").predict_proba(new[:50]), p)
    assert_allclose(svmopt.load("theirs").predict_proba(new[:50]), p, atol=1e-10)
    assert_allclose(libsvms_probabilities("theirs", new[:50]), p, atol=LIBSVMS_ERROR)


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (2, 0, 1)])
def test_libsvms_own_probabilities_are_read_and_written_back(order):
    X, y, new, _ = blobs(len(order))
    rows = np.concatenate([np.flatnonzero(y == label) for label in order])
    trained = svmutil.svm_train(y[rows].tolist(), X[rows].tolist(), "-b 1 -w0 5 -q")
    svmutil.svm_save_model("theirs", trained)
    expected = libsvms_probabilities("theirs", new[:50])
    model = svmopt.load("theirs")
    p = model.predict_proba(new[:50])[:, model.classes_.argsort()]
    assert_allclose(p, expected, atol=LIBSVMS_ERROR)
    svmopt.save(model, "again", format="libsvm")
    assert_allclose(libsvms_probabilities("again", new[:50]), expected, atol=1e-10)
    Path("cut").write_text(Path("theirs").read_text().replace("probB", "probB 1"))
    with pytest.raises(InputError, match="probA and probB"):
        svmopt.load("cut")


@pytest.mark.parametrize("options", ["", "--format libsvm", "--scale --cv 3"])
def test_the_command_gives_probabilities(run, options):
    X, y, _, _ = blobs(3)
    dump_svmlight_file(X, y, "data")
    assert "with probabilities" in run(f"train data model --kernel rbf --probability {options}")[0]
    out, err = run("predict model data --probabilities")
    assert err.startswith("probabilities of:\t0\t1\t2\naccuracy")
    assert_allclose(numbers(out), svmopt.load("model").predict_proba(X), atol=1e-10)
    assert_allclose(numbers(out), SVC(probability=True).fit(X, y).predict_proba(X), atol=0.15)


def test_the_command_refuses_probabilities_that_it_cannot_give(run):
    dump_svmlight_file(*blobs(2)[:2], "data")
    assert "no effect" in run("train data model --task regression --probability", fails=True)[1]
    assert "ovo" in run("train data model --l1-ratio 1 --probability", fails=True)[1]
    run("train data model")
    assert "--probability" in run("predict model data --probabilities", fails=True)[1]
    run("train data model --loss squared_hinge --multi-class ovo --probability")
    assert numbers(run("predict model data --probabilities")[0]).shape == (240, 2)
