"""`audit`, against scikit-learn's conventions."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline

import svmopt
from svmopt.testing import JointOracle

rng = np.random.default_rng(0)
classes = rng.choice(4, 90, p=[0.3, 0.2, 0.3, 0.2])
X = rng.standard_normal((90, 3)) + 2.5 * np.eye(4, 3)[classes] + 1
TARGETS = {
    "two": np.array(["no", "yes"])[classes % 2],
    "four": np.array([7, -1, 3, 5])[classes],
    "real": X @ [1.0, -2.0, 0.5] + rng.standard_normal(90),
    "none": None,
}
WEIGHTS = rng.integers(0, 4, 90) * np.where(np.abs(X[:, 0]) > 1, 2.0, 1.0)
MODELS = [
    (svm.SVC, {"C": 3}, "two"),
    (svm.SVC, {"class_weight": "balanced"}, "two"),
    (svm.SVC, {"class_weight": {7: 3.0, 3: 0.5}}, "four"),
    (svm.NuSVC, {"nu": 0.6}, "two"),
    (svm.NuSVC, {"nu": 0.6}, "four"),
    (svm.SVR, {"C": 2, "epsilon": 0.4}, "real"),
    (svm.NuSVR, {"C": 2, "nu": 0.3}, "real"),
    (svm.OneClassSVM, {"nu": 0.2}, "none"),
]


def hinge(scores, positive):
    return np.maximum(1 - np.where(positive, scores, -scores), 0)


@pytest.mark.parametrize(("make", "options", "target"), MODELS)
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize(("layout", "weights"), [(np.asarray, None), (sp.csr_matrix, WEIGHTS)])
def test_a_tight_fit_passes_and_a_spoiled_one_fails(make, options, target, kernel, layout, weights):
    rows, y = layout(X), TARGETS[target]
    model = make(kernel=kernel, degree=2, coef0=1.0, tol=1e-7, max_iter=10**6, **options).fit(
        rows, y, weights
    )
    certificate = svmopt.audit(model, rows, y, weights)
    assert 0 <= certificate.gap < 1e-4  # LIBSVM's kernel values are float32
    assert certificate.dual_feasibility < 1e-9
    model.intercept_[-1] += 1 + abs(model.intercept_[-1])
    assert svmopt.audit(model, rows, y, weights).gap > 1e-2


def test_the_primal_value_is_that_of_the_models_own_scores():
    y, weights = TARGETS["two"], np.where(WEIGHTS > 0, WEIGHTS, -1)  # negative ones drop rows too
    model = svm.SVC(C=3, tol=0.5, class_weight="balanced").fit(X, y, weights)
    coef, positive = model.dual_coef_[0], y == "yes"
    square = coef @ (model.decision_function(model.support_vectors_) - model.intercept_)
    costs = 3 * WEIGHTS * 45 / np.where(positive, positive.sum(), (~positive).sum())
    certificate = svmopt.audit(model, X, y, weights)
    assert certificate.primal == pytest.approx(
        square / 2 + costs @ hinge(model.decision_function(X), positive), rel=1e-9
    )
    assert certificate.dual == pytest.approx(np.abs(coef).sum() - square / 2, rel=1e-9)
    assert certificate.gap > 1e-3


def test_a_false_convergence_is_exposed():
    y = np.where(np.arange(40) % 2, 1.0, -1.0)
    far = np.random.default_rng(0).standard_normal((40, 2)) + 0.5 * y[:, None] + 1e5
    certificate = svmopt.audit(svm.SVC(kernel="linear").fit(far, y), far, y)
    assert certificate.dual <= 17.94593569 < certificate.primal / 2


@pytest.mark.parametrize("function", [False, True])
def test_own_kernels_and_their_fault_with_zero_weights(function):
    x, y = np.array([[9.0], [-1.0], [1.0], [-9.0]]), np.array([1, -1, 1, -1])
    kernel, rows = ((lambda A, B: A @ B.T), x) if function else ("precomputed", x @ x.T)
    assert svmopt.audit(svm.SVC(kernel=kernel).fit(rows, y), rows, y).gap < 1e-9

    weights = np.array([0.0, 1, 1, 1])
    model = svm.SVC(kernel=kernel).fit(rows, y, weights)
    scores = model.decision_function(rows)
    slope = (scores[2] - scores[1]) / 2
    certificate = svmopt.audit(model, rows, y, weights)
    assert certificate.primal == pytest.approx(slope**2 / 2 + weights @ hinge(scores, y > 0))
    assert certificate.dual == pytest.approx(0.5)


@pytest.mark.parametrize("target", ["two", "four"])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize(
    "options",
    [{}, {"fit_intercept": False}, {"intercept_scaling": 4.0, "class_weight": "balanced"}],
)
def test_linear_svc_is_held_to_its_penalised_problem(target, layout, options):
    rows, y = layout(X), TARGETS[target]
    model = svm.LinearSVC(loss="hinge", C=0.5, tol=1e-9, max_iter=10**7, random_state=0, **options)
    assert 0 <= svmopt.audit(model.fit(rows, y, WEIGHTS), rows, y, WEIGHTS).gap < 1e-8
    model.coef_[-1] += 0.3
    assert svmopt.audit(model, rows, y, WEIGHTS).gap > 1e-2


@pytest.mark.parametrize("target", ["two", "four"])
@pytest.mark.parametrize(
    "options",
    [{}, {"fit_intercept": False}, {"intercept_scaling": 4.0, "class_weight": "balanced"}],
)
@pytest.mark.parametrize("library", [svm, svmopt])
def test_crammer_and_singers_model_is_held_to_its_one_problem(target, options, library):
    y = TARGETS[target]
    options = options | {"multi_class": "crammer_singer", "tol": 1e-9, "random_state": 0}
    model = library.LinearSVC(C=0.1, max_iter=10**6, **options).fit(X, y)
    assert 0 <= svmopt.audit(model, X, y).gap < 1e-7
    model.coef_ = model.coef_ * 1.5
    assert svmopt.audit(model, X, y).gap > 1e-2


def test_the_joint_primal_value_is_that_of_the_model_as_it_is():
    y = TARGETS["four"]
    weights = {"sample_weight": WEIGHTS, "class_weight": {7: 3.0}}
    model = svm.LinearSVC(multi_class="crammer_singer", tol=1, class_weight={7: 3.0})
    model.fit(X, y, WEIGHTS)
    primal = JointOracle(X, y, **weights).primal(model.coef_, model.intercept_)
    assert svmopt.audit(model, X, y, WEIGHTS).primal == pytest.approx(primal, rel=1e-12)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (svmopt.LinearSVC(multi_class="crammer_singer", class_weight={7: 3.0}), "four"),
        (svmopt.LinearSVC(intercept="free", class_weight="balanced"), "four"),
        (svmopt.LinearSVR(intercept="free", epsilon=0.3), "real"),
    ],
)
def test_our_own_linear_estimators_are_audited(model, target):
    y = TARGETS[target]
    weights = WEIGHTS * (y != 3)
    model.fit(X, y, weights)
    assert 0 <= svmopt.audit(model, X, y, weights).gap <= 1e-6
    model.intercept_ = model.intercept_ + np.eye(len(model.intercept_))[0]
    assert svmopt.audit(model, X, y, weights).gap > 1e-2


def test_nu_svc_is_held_to_the_class_weights_that_it_ignores():
    y = TARGETS["two"]
    plain, weighted = (
        svm.NuSVC(class_weight=w, tol=1e-6).fit(X, y) for w in (None, {"yes": 2, "no": 1})
    )
    np.testing.assert_array_equal(plain.dual_coef_, weighted.dual_coef_)
    assert svmopt.audit(plain, X, y).gap < 1e-2 < svmopt.audit(weighted, X, y).gap


def test_a_nu_too_small_for_the_data_is_exposed():
    noise = np.arange(90) % 2  # the optimum is f = 0, and NuSVC scales up its rounding errors
    model = svm.NuSVC(kernel="linear", nu=0.3).fit(X, noise)
    assert svmopt.audit(model, X, noise).gap > 0.9


def test_an_indefinite_kernel_gets_no_bound_and_an_empty_model_an_exact_one():
    y = TARGETS["two"]
    assert svmopt.audit(svm.SVC(kernel="sigmoid").fit(X, y), X, y).gap == np.inf
    for rows in (X, sp.csr_matrix(X)):
        wide = svm.SVR(epsilon=100).fit(rows, TARGETS["real"])
        assert svmopt.audit(wide, rows, TARGETS["real"]).gap == 0


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (SGDClassifier(), "not SGDClassifier"),
        (svm.LinearSVR(), "LinearSVR is not fitted"),
        (make_pipeline(svm.SVC()), "not Pipeline.*last step"),
        (svm.LinearSVC(), "LinearSVC is not fitted"),
        (svm.LinearSVC(loss="hinge", multi_class="crammer_singer"), "not fitted"),
        (svmopt.SVC(), "carry their certificates"),
        (svm.SVC(), "not fitted"),
    ],
)
def test_other_models_are_refused_by_name(model, cause):
    with pytest.raises(svmopt.InputError, match=cause):
        svmopt.audit(model, X, TARGETS["two"])


def test_other_data_are_refused():
    y = TARGETS["four"]
    model = svm.SVC().fit(X, y, WEIGHTS)
    for arguments, cause in [
        ((X, y), "not these rows"),
        ((X + 1, y, WEIGHTS), "not these rows"),
        ((X[:50], y[:50], WEIGHTS[:50]), "shape"),
        ((X, y[::-1], WEIGHTS), "other labels"),
        ((X, y + 1, WEIGHTS), "no class"),
        ((X,), "needs the y"),
    ]:
        with pytest.raises(svmopt.InputError, match=cause):
            svmopt.audit(model, *arguments)
    with pytest.raises(svmopt.UnsupportedError, match="zero weight"):
        svmopt.audit(svm.SVC().fit(X, y, y != 3), X, y, y != 3)


def test_a_frame_with_swapped_columns_is_refused():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    fitted = svm.LinearSVC(loss="hinge", max_iter=10**6).fit(frame, TARGETS["two"])
    with pytest.raises(svmopt.InputError, match="trained on"):
        svmopt.audit(fitted, frame[["b", "a", "c"]], TARGETS["two"])
