"""`LinearSVC`, `LinearSVR` and `l1_min_c`, against scikit-learn's and against their definitions."""

import inspect
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import svmopt
from svmopt.arrays.rows import Rows
from svmopt.backends.native import finite_newton
from svmopt.problems.training_set import training_set
from svmopt.qp.certificate import bounds
from svmopt.qp.outputs import NO_COEF, Offer, Output, Outputs, measure_output
from svmopt.training.parameters import Parameters

rng = np.random.default_rng(0)
CODES = np.arange(120) % 4
X = (rng.standard_normal((120, 6)) + np.eye(6)[CODES] * 1.5) * (rng.random((120, 6)) < 0.45)
LABELS = {"two": np.where(CODES < 1, "yes", "no"), "four": CODES * 10}
TARGETS = X @ np.arange(6.0) + 3 + rng.standard_normal(120)
WEIGHTS = rng.integers(0, 4, 120).astype(float)
EXACT = {"tol": 1e-10, "max_iter": 10**6, "random_state": 0}
LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])


def assert_same_model(ours, theirs):
    for name in ("coef_", "intercept_"):
        assert type(getattr(ours, name)) is type(getattr(theirs, name))
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-4)


@pytest.mark.parametrize("name", ["LinearSVC", "LinearSVR", "l1_min_c"])
def test_the_parameters_and_defaults_are_scikit_learns(name):
    ours, theirs = (inspect.signature(getattr(each, name)).parameters for each in (svmopt, svm))
    for key, parameter in theirs.items():
        assert ours[key].kind == parameter.kind
        assert key == "tol" or ours[key].default == parameter.default


@pytest.mark.parametrize("name", ["LinearSVC", "LinearSVR"])
def test_scikit_learns_checks_pass(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_estimator(getattr(svmopt, name)())


@LAYOUTS
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "hinge", "C": 0.3},
        {"penalty": "l1", "C": 0.2},
        {"fit_intercept": False},
        {"intercept_scaling": 7.5, "class_weight": "balanced"},
        {"intercept_scaling": 0.2, "loss": "hinge", "class_weight": "balanced"},
    ],
    ids=str,
)
def test_a_classifier_is_liblinears(layout, labels, options):
    rows, y = layout(X), LABELS[labels]
    ours = svmopt.LinearSVC(tol=1e-10, **options).fit(rows, y, WEIGHTS)
    theirs = svm.LinearSVC(**EXACT, **options).fit(rows, y, WEIGHTS)
    assert_same_model(ours, theirs)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    assert ours.gap_ <= 1e-10
    assert 0 <= svmopt.audit(theirs, rows, y, WEIGHTS).gap < 1e-6
    theirs.coef_, theirs.intercept_ = ours.coef_.copy(), ours.intercept_  # the hinge has ties
    np.testing.assert_array_equal(ours.predict(rows), theirs.predict(rows))
    theirs.coef_[-1] += 0.3
    assert svmopt.audit(theirs, rows, y, WEIGHTS).gap > 1e-2


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("factor", [5.0, 0.0])
def test_a_class_weight_is_not_on_the_rest(loss, factor):
    y = LABELS["four"]
    options = {"loss": loss, "class_weight": {10: factor}}
    weighted = svmopt.LinearSVC(tol=1e-10, **options).fit(X, y)
    plain = svmopt.LinearSVC(tol=1e-10, loss=loss).fit(X, y)
    np.testing.assert_allclose(weighted.coef_[[0, 2, 3]], plain.coef_[[0, 2, 3]], atol=1e-4)
    if factor:
        assert_same_model(weighted, svm.LinearSVC(**EXACT, **options).fit(X, y))
    else:
        assert weighted.decision_function(X)[:, 1].max() < -0.5


@LAYOUTS
@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize(
    "options", [{}, {"epsilon": 0.7, "intercept_scaling": 3.0}, {"fit_intercept": False}], ids=str
)
def test_a_regression_is_liblinears(layout, loss, options):
    rows = layout(X)
    ours = svmopt.LinearSVR(loss=loss, tol=1e-11, **options).fit(rows, TARGETS, WEIGHTS)
    theirs = svm.LinearSVR(loss=loss, **EXACT, **options).fit(rows, TARGETS, WEIGHTS)
    assert_same_model(ours, theirs)
    np.testing.assert_allclose(ours.predict(rows), theirs.predict(rows), atol=1e-3)
    assert 0 <= svmopt.audit(theirs, rows, TARGETS, WEIGHTS).gap < 1e-6
    theirs.coef_ += 0.3
    assert svmopt.audit(theirs, rows, TARGETS, WEIGHTS).gap > 1e-3


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_free_intercept_follows_the_rows(loss):
    y = LABELS["four"]
    near, far = (
        svmopt.LinearSVC(loss=loss, intercept="free", tol=1e-9).fit(rows, y)
        for rows in (X, X + 1e4)
    )
    scores = near.decision_function(X)
    np.testing.assert_allclose(far.decision_function(X + 1e4), scores, atol=1e-3)
    np.testing.assert_allclose((X + 1e4) @ far.coef_.T + far.intercept_, scores, atol=1e-3)


def test_dual_and_the_seed_change_no_model():
    y = LABELS["four"]
    plain = svmopt.LinearSVC().fit(X, y)
    for dual in (True, False):
        other = svmopt.LinearSVC(dual=dual, random_state=3).fit(X, y)
        np.testing.assert_array_equal(other.coef_, plain.coef_)


def test_only_a_small_max_iter_is_a_limit():
    y = LABELS["two"]
    with pytest.warns(ConvergenceWarning, match="iteration_limit"):
        assert svmopt.LinearSVC(max_iter=1, C=100).fit(X * 10 + 5, y).n_iter_ == 1
    slow = svmopt.LinearSVC(loss="hinge", C=10, backend="smo").fit(X * 3, y)
    assert slow.n_iter_ > 1000
    assert slow.gap_ <= 1e-6


def test_a_model_holds_no_rows_and_pickles():
    rows = np.tile(X, (50, 1))
    model = svmopt.LinearSVC().fit(rows, np.tile(LABELS["four"], 50))
    pickled = pickle.dumps(model)
    assert len(pickled) < 4000
    assert not hasattr(model, "support_vectors_")
    assert not hasattr(model, "predict_proba")
    back = pickle.loads(pickled)
    np.testing.assert_array_equal(back.decision_function(X), model.decision_function(X))
    assert back.certificates_ == model.certificates_


@LAYOUTS
@pytest.mark.parametrize("labels", LABELS)
def test_sparsify_and_densify_keep_the_scores(layout, labels):
    model = svmopt.LinearSVC(penalty="l1", C=0.05).fit(X, LABELS[labels])
    coef, scores = model.coef_, model.decision_function(X)
    assert model.sparsify().coef_.nnz == np.count_nonzero(coef) < coef.size
    np.testing.assert_allclose(model.decision_function(layout(X)), scores, atol=1e-12)
    np.testing.assert_array_equal(model.densify().coef_, coef)


def test_assigned_weights_are_used_and_lose_the_certificate():
    model = svmopt.LinearSVC().fit(X, LABELS["four"])
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0, 0] = 1
    with pytest.raises(svmopt.InputError, match="shape"):
        model.coef_ = np.ones((3, 6))
    model.coef_ = np.eye(6)[:4]
    model.intercept_ = np.arange(4.0)
    back = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(back.decision_function(X), X[:, :4] + np.arange(4))
    assert np.isnan(back.gap_)


@LAYOUTS
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"intercept_scaling": 0.1}])
def test_l1_min_c_is_where_the_first_weight_appears(layout, labels, options):
    rows, y = layout(X), LABELS[labels]
    C = svmopt.l1_min_c(rows, y, **options)
    for loss in ("squared_hinge", "log"):
        ours, theirs = (each.l1_min_c(rows, y, loss=loss, **options) for each in (svmopt, svm))
        assert ours == pytest.approx(theirs, rel=1e-12)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        below, above = (
            svmopt.LinearSVC(penalty="l1", C=C * factor, **options).fit(rows, y)
            for factor in (0.99, 1.01)
        )
    assert not below.coef_.any()
    assert not np.any(below.intercept_)
    assert above.coef_.any() or np.any(above.intercept_)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "l3"},
        {"loss": "log"},
        {"dual": "yes"},
        {"multi_class": "ovo"},
        {"intercept": "big"},
        {"intercept_scaling": 0},
        {"fit_intercept": "no"},
        {"max_iter": 0.5},
        {"C": 0},
        {"tol": -1},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(svmopt.InputError, match=next(iter(options))):
        svmopt.LinearSVC(**options).fit(X, LABELS["four"])


def test_the_batch_of_pairs_takes_only_the_plain_hinge():
    data = training_set(X)
    assert Parameters(kernel="linear").batches(data, 10)
    assert not Parameters(kernel="linear", loss="squared_hinge").batches(data, 10)
    assert not Parameters(kernel="linear", l1_ratio=0.5).batches(data, 10)


def primal(model, rows, signs, output, costs):
    """The squared hinge's objective, in long double."""
    w, b = model.coef_[output].astype(np.longdouble), model.intercept_[output]
    scores = (rows.toarray() if sp.issparse(rows) else rows).astype(np.longdouble) @ w + b
    loss = (costs * np.maximum(0, 1 - signs * scores) ** 2).sum()
    return (w @ w + (b / model.intercept_scaling) ** 2) / 2 + loss


def classes_on(n, d, k, density=1.0, dtype=float, scale=1):
    random = np.random.default_rng(1)
    y = np.arange(n) % k  # a period that a sample must not follow
    rows = random.standard_normal((n, d)) + random.standard_normal((k, d))[y] * 2 / d**0.5 + 0.5
    if density < 1:
        rows = sp.csr_matrix(rows * (random.random((n, d)) < density) / (d * density) ** 0.5)
    return (scale * rows).astype(dtype), y


@pytest.fixture
def together(monkeypatch):
    """Refuse `solve`, so that only the method for many outputs can give a model."""
    monkeypatch.setattr("svmopt.training.jobs.solve", None)


SHAPES = {
    "tall": lambda: classes_on(6000, 8, 5),
    "float32": lambda: classes_on(1500, 8, 3, dtype=np.float32),
    "a Hessian in float32": lambda: classes_on(3000, 160, 3),
    "wide": lambda: classes_on(60, 500, 4),
    "sparse": lambda: classes_on(3000, 40, 3, density=0.2),
    "thin": lambda: classes_on(600, 300, 2, density=0.03, scale=5),
    "text of two classes": lambda: classes_on(500, 3000, 2, density=0.01),
    "text in float32": lambda: classes_on(500, 3000, 3, density=0.01, dtype=np.float32),
    "text": lambda: classes_on(500, 3000, 18, density=0.01),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("tol", [1e-2, 1e-6])
@pytest.mark.usefixtures("together")
def test_outputs_solved_together_are_certified_on_the_model_returned(shape, tol):
    rows, y = SHAPES[shape]()
    weights = np.arange(len(y)) % 7 / 3
    options = {"C": 0.5, "intercept_scaling": 2.0, "class_weight": {1: 3.0}}
    model = svmopt.LinearSVC(tol=tol, **options).fit(rows, y, weights)
    exact = svm.LinearSVC(dual=False, **EXACT, **options).fit(rows, y, weights)
    for output, certificate in enumerate(model.certificates_):
        own = output if y.max() > 1 else 1
        signs = np.where(y == own, 1, -1)
        costs = 0.5 * weights * np.where((y == 1) & (own == 1), 3, 1)
        reached = primal(model, rows, signs, output, costs)
        assert reached <= certificate.primal <= reached * (1 + 1e-11)
        assert certificate.dual <= primal(exact, rows, signs, output, costs)
        assert certificate.primal - certificate.dual <= tol * certificate.primal


@pytest.mark.parametrize("epsilon", [0.0, 0.5])
@pytest.mark.parametrize("given", [False, True])
def test_a_poor_point_measures_as_it_does_on_the_built_problem(epsilon, given):
    random = np.random.default_rng(2)
    rows = np.tile(X, (40, 1))
    y, weights = np.tile(TARGETS, 40), np.tile(WEIGHTS, 40)
    options = {"loss": "squared_epsilon_insensitive", "intercept": "penalized"}
    problem = svmopt.regression(rows, y, 0.01, epsilon, sample_weight=weights, **options)
    best = svmopt.solve(problem)
    w = np.append(best.w, best.b) + 0.01 * random.standard_normal(7)
    residuals = y - rows @ w[:-1] - w[-1]
    asked = 0.02 * weights * (residuals - np.clip(residuals, -epsilon, epsilon))
    coef = best.dual_coef * 1.01 if given else asked
    outputs = Outputs(Rows(rows), [Output(y, weights, 1.0, np.nan, 0.01, 0.01, epsilon)])
    ours = bounds(measure_output(outputs, 0, Offer(w, coef if given else NO_COEF, 1, ""))[0])
    built = svmopt.certify(problem, dual_coef=coef, w=w[:-1], b=w[-1])
    assert 1e-5 < built.gap < 1
    for name in ("primal", "dual", "gap", "radius", "complementarity"):
        assert getattr(ours, name) == pytest.approx(getattr(built, name), rel=1e-8, abs=1e-12)


@pytest.mark.parametrize("epsilon", [0.0, 0.5])
@pytest.mark.parametrize("l1", [False, True])
def test_a_poor_point_of_a_plain_tube_or_under_l1_measures_as_built(epsilon, l1):
    rows = np.tile(X, (40, 1))
    y = np.tile(TARGETS, 40)
    weights = np.tile(WEIGHTS, 40)
    options = {"loss": "squared_epsilon_insensitive", "l1_ratio": 1} if l1 else {}
    problem = svmopt.regression(
        rows, y, 0.01, epsilon, sample_weight=weights, intercept="penalized", **options
    )
    best = svmopt.solve(problem)
    w = np.append(best.w, best.b) + 0.01 * np.random.default_rng(2).standard_normal(7)
    coef = best.dual_coef * (1.01 if l1 else 0.99)  # outside the ball, or inside the boxes
    output = Output(y, weights, 1.0, np.nan, 0.01, 0.01, epsilon)
    outputs = Outputs(Rows(rows), [output], squared=l1, l1=l1)
    ours = bounds(measure_output(outputs, 0, Offer(w, coef, 1, ""))[0])
    built = svmopt.certify(problem, dual_coef=coef, w=w[:-1], b=w[-1])
    assert 1e-5 < built.gap < 1
    for name in ("primal", "dual", "gap", "radius"):
        assert getattr(ours, name) == pytest.approx(getattr(built, name), rel=1e-6)


def test_multipliers_outside_their_boxes_give_no_bound():
    output = Output(TARGETS, np.ones(120), 1.0, np.nan, 0.01, 0.01, 0.0)
    best = svmopt.solve(svmopt.regression(X, TARGETS, 0.01, 0.0, intercept="penalized"))
    offer = Offer(np.append(best.w, best.b), best.dual_coef * 1.5, 1, "")
    terms, _ = measure_output(Outputs(Rows(X), [output], squared=False), 0, offer)
    assert bounds(terms).dual <= best.certificate.primal


@pytest.mark.parametrize("layout", [np.asarray, np.float32, sp.csr_matrix])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LinearSVC", {"loss": "hinge", "class_weight": {10: 3.0}}),
        ("LinearSVC", {"penalty": "l1", "class_weight": {10: 3.0}}),
        ("LinearSVC", {"penalty": "l1", "fit_intercept": False}),
        ("LinearSVR", {}),
        ("LinearSVR", {"epsilon": 0.7, "fit_intercept": False}),
    ],
    ids=str,
)
@pytest.mark.usefixtures("together")
def test_the_plain_losses_and_l1_need_no_built_problem(layout, name, options):
    rows = X.astype(np.float32).astype(float)
    y = LABELS["four"] if name == "LinearSVC" else TARGETS
    options = {"C": 0.1, "intercept_scaling": 2.0, **options}
    ours = getattr(svmopt, name)(**options).fit(layout(rows), y, WEIGHTS)
    theirs = getattr(svm, name)(**EXACT, **options).fit(rows, y, WEIGHTS)
    assert_same_model(ours, theirs)
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert ours.gap_ <= 1e-6


@pytest.mark.parametrize("C", [0.1, 1e4])
@pytest.mark.usefixtures("together")
def test_thin_rows_need_a_factor_only_where_conjugate_gradients_are_slow(monkeypatch, C):
    factored = []
    plain = finite_newton._with_hessian
    monkeypatch.setattr(finite_newton, "_with_hessian", lambda *a: factored.append(1) or plain(*a))
    rows, y = SHAPES["thin"]()
    y = np.random.default_rng(0).permutation(y)  # so that the rows are barely separable
    assert svmopt.LinearSVC(C=C).fit(rows, y).gap_ <= 1e-6
    assert bool(factored) == (C > 1)


@pytest.mark.parametrize(("k", "fit_intercept"), [(2, True), (2, False), (3, True)])
@pytest.mark.usefixtures("together")
def test_a_plain_hinge_on_text_with_equal_and_empty_rows_is_liblinears(k, fit_intercept):
    rows, y = classes_on(300, 3000, k, density=0.01)
    rows = sp.vstack([rows, rows[:20], 0 * rows[:2]], format="csr")
    y = np.concatenate([y, y[:10], y[11:23]])
    weights = np.arange(len(y)) % 7 / 3
    options = {"loss": "hinge", "C": 0.5, "fit_intercept": fit_intercept, "class_weight": {1: 3.0}}
    ours = svmopt.LinearSVC(**options).fit(rows, y, weights)
    theirs = svm.LinearSVC(**EXACT, **options).fit(rows, y, weights)
    assert {fit.backend for fit in ours.model_.fits} == {"coordinate"}
    distances = np.linalg.norm(ours.coef_ - theirs.coef_, axis=1)
    primals = np.array([certificate.primal for certificate in ours.certificates_])
    assert (distances**2 / 2 <= 1e-6 * primals).all()  # by strong convexity


def test_a_wrong_offer_is_not_believed():
    class Careless(type(svmopt.backends.resolve("auto"))):
        def run_outputs(self, outputs, some, request, settles):
            assert not settles(some[0], Offer(np.full(7, 0.1), NO_COEF, 1, "careless"))

    y = LABELS["four"]
    model = svmopt.LinearSVC(backend=Careless()).fit(X, y)
    assert_same_model(model, svm.LinearSVC(**EXACT).fit(X, y))


def test_text_that_sweeps_cannot_finish_goes_on_singly():
    rows, y = classes_on(300, 3000, 3, density=0.01)
    assert svmopt.LinearSVC(tol=1e-12).fit(rows, y).gap_ <= 1e-12


@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"loss": "hinge", "C": 1e-4}], ids=str)
def test_float32_rows_are_not_copied(options):
    rows, y = classes_on(20_000, 100, 2, dtype=np.float32)
    model = svmopt.LinearSVC(**options).fit(rows, y)
    tracemalloc.start()
    model.fit(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2
    rows[7, 3] = np.nan
    with pytest.raises(svmopt.InputError, match="NaN, first in row 7"):
        model.fit(rows, y)


def test_sparse_float32_rows_are_not_copied_unless_their_checks_would_round():
    rows, y = classes_on(10_000, 200, 2, density=0.45, dtype=np.float32)
    model = svmopt.LinearSVC().fit(rows, y)
    tracemalloc.start()
    model.fit(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * rows.nnz / 2
    huge = sp.csr_matrix(np.float32([[1e20, 0, 0], [0, 1e20, 0]]))
    assert svmopt.LinearSVC(C=1e-40).fit(huge, [0, 1]).gap_ <= 1e-6
    twice = sp.csr_matrix((np.float32([1, 1e-8, 1]), [0, 0, 1], [0, 2, 3]), (2, 3))
    single = svmopt.LinearSVC().fit(twice, [0, 1])
    double = svmopt.LinearSVC().fit(np.array([[1 + 1e-8, 0, 0], [0, 1, 0]]), [0, 1])
    np.testing.assert_allclose(single.coef_, double.coef_, rtol=1e-12)


@pytest.mark.parametrize("shape", ["tall", "text"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_time_limit_gives_a_model_and_a_warning(shape, loss):
    rows, y = SHAPES[shape]()
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = svmopt.LinearSVC(loss=loss, time_limit=0).fit(rows, y)
    assert model.gap_ > 1e-6
    assert model.predict(rows).shape == y.shape


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_class_with_no_weight_is_left_out(loss):
    y = LABELS["four"]
    weighted = svmopt.LinearSVC(loss=loss, tol=1e-10).fit(X, y, y != 10)
    np.testing.assert_array_equal(weighted.classes_, [0, 20, 30])
    assert_same_model(weighted, svmopt.LinearSVC(loss=loss, tol=1e-10).fit(X[y != 10], y[y != 10]))


@LAYOUTS
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"intercept_scaling": 3.0}])
def test_crammer_singer_is_liblinears(layout, labels, options):
    rows, y = layout(X), LABELS[labels]
    options = {"multi_class": "crammer_singer", "C": 0.3, **options}
    ours = svmopt.LinearSVC(tol=1e-10, **options).fit(rows, y)
    assert_same_model(ours, svm.LinearSVC(**EXACT, **options).fit(rows, y))
    assert len(ours.certificates_) == 1
    assert ours.gap_ <= 1e-10


def test_crammer_singer_takes_a_class_weight_as_its_rows_weights():
    y = LABELS["four"]
    joint = svmopt.LinearSVC(multi_class="crammer_singer", tol=1e-10)
    copies = np.repeat(np.arange(120), WEIGHTS.astype(int) * np.where(y == 10, 2, 1))
    repeated = pickle.loads(pickle.dumps(joint.fit(X[copies], y[copies])))
    assert_same_model(joint.set_params(class_weight={10: 2}).fit(X, y, WEIGHTS), repeated)
