"""The joint multiclass SVM: its answers, its bounds, its backends and its stored models."""

import math
import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.svm import LinearSVC

import svmopt
from svmopt.arrays.deadline import Deadline
from svmopt.arrays.rows import Rows
from svmopt.backends.native.joint import descent, system
from svmopt.backends.request import Monitor, Request
from svmopt.cli import main
from svmopt.study import samples
from svmopt.testing import JointOracle

X, Y = load_iris(return_X_y=True)
X, Y = X[::3], Y[::3]
NAMES = np.array(["setosa", "versicolor", "virginica"])[Y]
WEIGHTS = np.arange(50) % 4 / 2
PROBLEM = svmopt.crammer_singer(X, Y)

FORMS = ("dual", "primal", "factored")
GENERAL = ("cvxopt", "cvxpy", "osqp", "qpsolvers:piqp")
BACKENDS = ("auto", "newton", "coordinate", *GENERAL)
IN_EACH_FORM = [
    f"{name}{',' if ':' in name else ':'}form={form}" for name in GENERAL for form in FORMS
]


def assert_truthful(solution, oracle, tol=1e-6):
    """The bounds hold, in extended precision, for the very model that is returned."""
    primal = oracle.primal(solution.w, solution.b)
    dual = oracle.dual(solution.dual_coef)
    assert oracle.infeasibility(solution.dual_coef) < 1e-14
    assert solution.certificate.dual <= dual
    assert primal <= solution.certificate.primal
    if solution.status == "optimal":
        assert primal - dual <= tol * primal


def assert_solved(solution, oracle, tol=1e-6):
    assert solution.status == "optimal"
    assert_truthful(solution, oracle, tol)


def by_cvxpy(X, y, costs):
    """The optimum and its weights, from the problem as the paper states it."""
    own = np.eye(y.max() + 1)[y]
    W = cp.Variable((own.shape[1], X.shape[1]))
    scores = X @ W.T
    slacks = cp.max(scores + 1 - own, axis=1) - cp.sum(cp.multiply(own, scores), axis=1)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(W) / 2 + costs @ slacks))
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, canon_backend="SCIPY")
    return problem.value, W.value


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("k", [2, 3, 7])
@pytest.mark.parametrize("C", [0.25, 10])
def test_one_unit_vector_for_each_class(backend, k, C):
    # By symmetry W = a·(I − 11ᵀ/k)·k/(k − 1), whose margins are a·k/(k − 1), with a ≤ C.
    a = min(C, (k - 1) / k)
    W = a * (k * np.eye(k) - 1) / (k - 1)
    problem = svmopt.crammer_singer(np.eye(k), range(k), C, intercept="none")
    solution = svmopt.solve(problem, backend, tol=1e-9)
    assert solution.objective == pytest.approx((W**2).sum() / 2 + C * k * (1 - a * k / (k - 1)))
    assert_allclose(solution.w, W, atol=1e-4)
    assert_allclose(solution.dual_coef, W, atol=1e-4)
    assert_array_equal(solution.b, np.zeros(k))
    assert solution.margin == pytest.approx(1 / np.linalg.norm(W), rel=1e-4)


@pytest.mark.parametrize("backend", [*BACKENDS[:3], *IN_EACH_FORM])
def test_every_backend_and_form_agrees_with_a_plain_statement(backend):
    optimum, W = by_cvxpy(np.c_[X, np.ones(50)], Y, 2 * WEIGHTS)
    solution = svmopt.solve(svmopt.crammer_singer(X, Y, 2, sample_weight=WEIGHTS), backend)
    assert_solved(solution, JointOracle(X, Y, 2, sample_weight=WEIGHTS))
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
    assert_allclose(np.c_[solution.w, solution.b], W, atol=math.sqrt(2e-6 * optimum))


@pytest.mark.parametrize("intercept", ["penalized", "none"])
def test_it_is_the_model_that_scikit_learn_fits(intercept):
    settings = {"fit_intercept": intercept == "penalized", "tol": 1e-9, "max_iter": 10**6}
    theirs = LinearSVC(multi_class="crammer_singer", C=0.5, random_state=0, **settings)
    theirs.fit(X, NAMES)
    problem = svmopt.crammer_singer(X, NAMES, 0.5, intercept=intercept)
    ours = svmopt.solve(problem, tol=1e-12)
    assert_allclose(ours.w, theirs.coef_, atol=1e-5)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.score(X, NAMES) == theirs.score(X, NAMES)
    assert svmopt.certify(problem, w=theirs.coef_, b=theirs.intercept_ + np.zeros(3)).gap < 1e-7


def test_two_classes_are_the_hinge_at_twice_the_cost():
    y = Y == 1
    joint = svmopt.solve(svmopt.crammer_singer(X, y, 3), tol=1e-12)
    plain = svmopt.solve(svmopt.classification(X, y, 6, intercept="penalized"), tol=1e-12)
    assert joint.objective == pytest.approx(plain.objective / 2, rel=1e-11)
    assert_allclose(joint.w, [-plain.w / 2, plain.w / 2], atol=1e-5)
    assert_array_equal(joint.predict(X), plain.predict(X))


def test_a_weight_is_so_many_copies_of_a_row():
    counts = np.arange(50) % 3
    weighted = svmopt.crammer_singer(X, Y, sample_weight=counts, class_weight={2: 2})
    copies = counts * np.where(Y == 2, 2, 1)
    repeated = svmopt.crammer_singer(X.repeat(copies, axis=0), Y.repeat(copies))
    one, other = (svmopt.solve(problem, tol=1e-12) for problem in (weighted, repeated))
    assert_allclose(one.w, other.w, atol=1e-5)
    assert one.dual_coef.shape == (50, 3)
    assert counts[one.support].all()
    assert_allclose(one.dual_coef.T @ X, one.w, atol=1e-5)


@pytest.mark.parametrize("load", [load_digits, load_wine])
@pytest.mark.parametrize("C", [1e-3, 1, 1e6])
def test_auto_solves_unscaled_data(load, C):
    X, y = load(return_X_y=True)
    assert_solved(svmopt.solve(svmopt.crammer_singer(X, y, C)), JointOracle(X, y, C))


@pytest.mark.parametrize("backend", ["auto", "auto:memory=1", "newton", "coordinate", "osqp"])
def test_wide_sparse_rows(backend):
    rng = np.random.default_rng(0)
    X = sp.csr_matrix(rng.random((120, 300)) * (rng.random((120, 300)) < 0.02))
    X = sp.vstack([X, X[:20], sp.csr_matrix((2, 300))], format="csr")
    y = rng.integers(12, size=142)
    solution = svmopt.solve(svmopt.crammer_singer(X, y, 5, intercept="none"), backend)
    assert_solved(solution, JointOracle(X, y, 5, intercept="none"))
    assert_allclose(solution.decision_function(X), X @ solution.w.T)


@pytest.mark.parametrize("sparse", [False, True])
def test_each_way_solves_the_newton_system(sparse, monkeypatch):
    rng = np.random.default_rng(0)
    rows = np.arange(0, 50, 5)
    free = rng.permuted(np.arange(4) < rng.integers(2, 5, (10, 1)), axis=1)
    face = system.Face(rows, free, rng.random(10))
    H = np.eye(16)
    for x, S, sigma in zip(X[rows], free, face.sigmas, strict=True):
        H += sigma * np.kron(np.diag(S) - np.outer(S, S) / S.sum(), np.outer(x, x))
    right = rng.standard_normal((4, 4))
    held = Rows(sp.csr_array(X) if sparse else X)
    monkeypatch.setattr(system, "_RESIDUAL", 1e-12)
    for found in (
        system.by_features(held, face, right),
        system.by_rows(held, face, right),
        system.by_gradients(held, face, right, 100, lambda: False)[0],
    ):
        assert_allclose(H @ found.ravel(), right.ravel(), atol=1e-9)


@st.composite
def cases(draw, decades):
    """The builder's arguments. C and the unit of X range over so many decades each way."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    k = draw(st.integers(2, 6))
    n = draw(st.integers(k, 30))
    d = draw(st.integers(1, 8))
    y = np.append(np.arange(k), rng.integers(k, size=n - k))
    X = rng.standard_normal((n, d)) + draw(st.sampled_from([0, 1, 5])) * rng.random((k, d))[y]
    X = X.round() if draw(st.booleans()) else X  # ties, repeated rows and rows that are 0
    X *= rng.random((n, d)) < draw(st.sampled_from([1, 0.3]))
    X *= 10 ** draw(st.floats(-decades / 2, decades / 2))
    weights = np.append(rng.random(k) + 0.1, rng.integers(4, size=n - k))
    keywords = {
        "C": 10 ** draw(st.floats(-decades, decades)),
        "intercept": draw(st.sampled_from(["penalized", "none"])),
        "sample_weight": weights if draw(st.booleans()) else None,
        "class_weight": draw(st.sampled_from([None, "balanced", {1: 0.3}])),
    }
    return sp.csr_array(X) if draw(st.booleans()) else X, y, keywords


@pytest.mark.parametrize("backend", BACKENDS)
@given(case=cases(decades=1))
def test_every_backend_solves_ordinary_problems(backend, case):
    X, y, keywords = case
    solution = svmopt.solve(svmopt.crammer_singer(X, y, **keywords), backend, warn=False)
    assert_solved(solution, JointOracle(X, y, **keywords))


@given(case=cases(decades=4))
def test_auto_solves_stiff_and_slack_problems(case):
    X, y, keywords = case
    solution = svmopt.solve(svmopt.crammer_singer(X, y, **keywords), warn=False)
    assert_solved(solution, JointOracle(X, y, **keywords))


@given(case=cases(decades=12), steps=st.sampled_from([1, 5, 300]))
def test_the_bounds_hold_at_any_scale_and_down_to_rounding(case, steps):
    X, y, keywords = case
    problem = svmopt.crammer_singer(X, y, **keywords)
    solution = svmopt.solve(problem, tol=1e-15, max_iter=steps, warn=False)
    assert_truthful(solution, JointOracle(X, y, **keywords), tol=1e-15)


@given(case=cases(decades=2), noise=st.sampled_from([1e-9, 1e-3, 1]))
def test_certify_measures_any_point(case, noise):
    X, y, keywords = case
    problem = svmopt.crammer_singer(X, y, **keywords)
    best = svmopt.solve(problem, tol=1e-12, warn=False)
    rng = np.random.default_rng(0)
    w, b, coef = (
        part * (1 + noise * rng.standard_normal(part.shape))
        for part in (best.w, best.b, best.dual_coef)
    )
    certificate = svmopt.certify(problem, w=w, b=b, dual_coef=coef)
    oracle = JointOracle(X, y, **keywords)
    slack = 1e-10 * certificate.primal
    assert 0 <= certificate.primal - oracle.primal(w, b) < slack
    assert 0 <= oracle.dual(coef) - certificate.dual < slack + 1e-10 * abs(certificate.dual)
    apart = np.linalg.norm(np.c_[w - best.w, b - best.b])
    assert apart <= certificate.radius + best.certificate.radius


def test_the_bound_allows_for_scores_that_cancel():
    far = X + 1e7
    w = np.array([[1, -1, 1, -1], [0.3, 0.1, -0.7, 0.3], [-1, 0.9, 0.2, -0.1]])
    for scale in np.linspace(0.1, 2, 20):
        problem = svmopt.crammer_singer(far, Y, intercept="none")
        certificate = svmopt.certify(problem, w=scale * w, dual_coef=np.zeros((50, 3)))
        assert JointOracle(far, Y).primal(scale * w, np.zeros(3)) <= certificate.primal


def test_certify_takes_each_part_of_a_solution():
    solution = svmopt.solve(PROBLEM, tol=1e-13)
    for parts in (["dual_coef"], ["alpha"], ["w", "b"], ["w", "dual_coef"], ["b", "dual_coef"]):
        certificate = svmopt.certify(PROBLEM, **{name: getattr(solution, name) for name in parts})
        assert certificate.gap < 1e-8
        assert certificate.kkt < 1e-8
    beyond = svmopt.certify(PROBLEM, w=solution.w, b=solution.b, dual_coef=2 * solution.dual_coef)
    assert min(beyond.dual_feasibility, beyond.stationarity) > 1e-3  # as it was given


def test_a_model_with_no_wrong_row_is_scaled_unless_it_is_the_users_own():
    problem = svmopt.crammer_singer(np.eye(2), [0, 1], 1e12, intercept="none")
    short = (np.eye(2) - 0.5) * (1 - 1e-9)
    assert svmopt.to_qp(problem).certify([0, short[0, 0], short[0, 0], 0]).gap < 1e-12
    assert svmopt.certify(problem, w=short, dual_coef=short).primal == pytest.approx(2000.5, 1e-5)


@pytest.mark.parametrize("backend", BACKENDS[:4])
def test_rows_that_say_nothing_give_a_trivial_model(backend):
    with pytest.warns(svmopt.TrivialModelWarning):
        solution = svmopt.solve(svmopt.crammer_singer(np.ones((6, 2)), [0, 1, 2] * 2), backend)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(6)


@pytest.mark.parametrize("backend", ["cvxopt", "cvxpy"])
def test_a_general_solver_reaches_a_huge_cost_in_stages(backend):
    solution = svmopt.solve(svmopt.crammer_singer(X, Y, 1e12), backend)
    assert_solved(solution, JointOracle(X, Y, 1e12))


@pytest.mark.parametrize("form", FORMS)
def test_a_form_has_the_optimum_of_the_problem(form):
    qp = svmopt.to_qp(PROBLEM, form)
    x = cp.Variable(len(qp.q))
    bounded = np.isfinite(qp.lb)
    rules = [qp.G @ x <= qp.h] if form == "primal" else [qp.A @ x == qp.b, x[bounded] >= 0]
    objective = cp.quad_form(x, qp.P, assume_PSD=True) / 2 + qp.q @ x
    value = cp.Problem(cp.Minimize(objective), rules).solve(cp.CLARABEL)
    assert abs(value) == pytest.approx(by_cvxpy(np.c_[X, np.ones(50)], Y, np.ones(50))[0])
    assert qp.certify(x.value, rules[0].dual_value).gap < 1e-5


def test_a_function_gets_it_only_if_it_accepts_it():
    def projected_gradient(qp):
        x = qp.project(np.zeros(len(qp.q)))
        while True:
            x = qp.project(x - (qp.P @ x + qp.q) / np.trace(qp.P))
            yield x

    rows = [[1, 0], [0, 1], [-1, -1], [1, 1]]
    problem = svmopt.crammer_singer(rows, [0, 1, 2, 2])
    willing = svmopt.backend(projected_gradient, accepts="multiclass")
    assert_solved(svmopt.solve(problem, willing), JointOracle(rows, [0, 1, 2, 2]))
    refusal = r'joint multiclass loss; (if it can, .*"multiclass", or else )?use .*"auto"'
    for backend in (svmopt.backend(projected_gradient), "smo", "subgradient", "libsvm"):
        with pytest.raises(svmopt.UnsupportedError, match=refusal):
            svmopt.solve(problem, backend)


@pytest.mark.parametrize("backend", ["auto", "newton", "coordinate"])
@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ({"time_limit": 0}, "time_limit"),
        ({"max_iter": 2}, "iteration_limit"),
        ({"callback": lambda _: True}, "inaccurate"),
    ],
)
def test_a_limit_gives_the_point_so_far(backend, limit, status):
    with pytest.warns(svmopt.NotConvergedWarning):
        solution = svmopt.solve(svmopt.crammer_singer(100 * X, Y), backend, **limit)
    assert solution.status == status
    assert solution.iterations <= 2
    assert_truthful(solution, JointOracle(100 * X, Y))


@pytest.mark.parametrize("backend", ["newton", "coordinate", *IN_EACH_FORM[6:9]])
def test_a_warm_start_saves_iterations(backend):
    cold = svmopt.solve(PROBLEM, backend)
    exact = svmopt.solve(PROBLEM, tol=1e-13)
    for start in (exact, exact.dual_coef):
        assert svmopt.solve(PROBLEM, backend, warm_start=start).iterations <= cold.iterations / 3


def test_a_path():
    Cs = [10, 0.1, 1, 1e4]
    for C, solution in zip(Cs, svmopt.path(PROBLEM, Cs), strict=True):
        assert_solved(solution, JointOracle(X, Y, C))


@pytest.mark.parametrize("y", [NAMES, Y == 1])
def test_a_solution_is_saved_and_pickled(y, tmp_path):
    solution = svmopt.solve(pickle.loads(pickle.dumps(svmopt.crammer_singer(X, y))))
    svmopt.save(solution, tmp_path / "model")
    for copy in (svmopt.load(tmp_path / "model"), pickle.loads(pickle.dumps(solution))):
        for name in ("w", "b", "dual_coef", "classes"):
            assert_array_equal(getattr(copy, name), getattr(solution, name), strict=True)
        assert copy.certificate == solution.certificate
        scores = X @ solution.w.T + solution.b
        assert_array_equal(copy.predict(X), np.unique(y)[scores.argmax(axis=1)])


def test_the_command_predicts_with_it(tmp_path, capsys):
    solution = svmopt.solve(svmopt.crammer_singer(X, NAMES))
    svmopt.save(solution, tmp_path / "model")
    np.savetxt(tmp_path / "rows.csv", X, delimiter=",")
    main(["predict", str(tmp_path / "model"), str(tmp_path / "rows.csv")])
    assert capsys.readouterr().out.split() == list(solution.predict(X))


def test_descent_pauses_within_a_sweep_and_goes_on_as_if_it_had_not(monkeypatch):
    whole = svmopt.solve(PROBLEM, "coordinate", tol=1e-3)
    monkeypatch.setattr(descent, "_SLICE_WORK", 0.0)
    assert_array_equal(svmopt.solve(PROBLEM, "coordinate", tol=1e-3).dual_coef, whole.dual_coef)

    looks = iter(range(1000))
    monkeypatch.setattr(Deadline, "passed", property(lambda _: next(looks) > 5))
    (last,) = descent.run(PROBLEM.qp, Request(tol=1e-6))
    assert 0 < last.point.beta.any(axis=1).sum() <= 5


def test_no_factorisation_begins_that_would_end_after_the_deadline(monkeypatch):
    face = system.Face(np.arange(50), np.ones((50, 3), bool), np.ones(50))
    solver = system.System(PROBLEM.qp.gram.rows, 3, math.inf)
    solver.iterations = 10**6  # as if conjugate gradients had crawled
    monkeypatch.setattr(system, "_solved", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        solver.solve(face, np.ones((3, 5)), Monitor(Deadline()))
    assert not solver.solve(face, np.ones((3, 5)), Monitor(Deadline.after(0))).any()


def test_a_study_compares_its_backends(tmp_path):
    problems = svmopt.grid({"iris": (X[:, :2], NAMES)}, "crammer_singer", C=[1.0])
    options = {"repeats": 1, "reruns": 0, "out": tmp_path / "rows.csv"}
    result = svmopt.compare(problems, ["newton", "cvxopt", "libsvm"], **options)
    exact = svmopt.solve(problems["iris, C=1"], tol=1e-12)
    assert [row.status for row in result.rows] == ["optimal", "optimal", "unsupported"]
    for row in result.rows[:2]:
        assert row.dual <= exact.objective == pytest.approx(row.objective, rel=1e-6)
        assert row.support == len(exact.support) < 50
    assert "The optimal models agree" in str(result)
    assert svmopt.compare(problems, ["newton"], **options).rows == result.rows[:1]
    result.report(tmp_path / "report.html")
    with pytest.raises(svmopt.InputError, match="crammer_singer has no parameter 'kernel'"):
        svmopt.grid({"iris": (X, Y)}, "crammer_singer", kernel="rbf")


def test_a_study_counts_the_labels_that_differ():
    good, poor = (svmopt.solve(PROBLEM.with_C(C)) for C in (1, 1e-4))
    texts = [samples.predictions(PROBLEM, solution) for solution in (good, poor)]
    share = np.mean(good.predict(X) != poor.predict(X))
    assert samples.disagreement(*texts, "crammer_singer", 50) == share > 0


def test_what_cannot_take_it_says_so(tmp_path):
    solution = svmopt.solve(svmopt.crammer_singer(X[:, :2], Y))
    for call in (
        lambda: svmopt.save(solution, tmp_path / "model", format="libsvm"),
        lambda: svmopt.plot_boundary(solution, X[:, :2]),
    ):
        with pytest.raises(svmopt.InputError, match=r"crammer_singer|a score for each class"):
            call()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": np.zeros(50)}, "only one class"),
        ({"sample_weight": Y == 1}, "only one class .* weight is not zero"),
        ({"y": Y[1:]}, "y has length 49"),
        ({"y": X[:, 0]}, "fractions"),
        ({"y": np.array([1, "a"] * 25, object)}, "no order"),
        ({"X": X * np.nan}, "NaN"),
        ({"C": 0}, "C must be positive"),
        ({"C": math.inf}, "C must be a finite"),
        ({"intercept": "free"}, '"penalized" or "none"'),
        ({"sample_weight": -WEIGHTS}, "negative"),
        ({"class_weight": {1: 0}}, "class weight is zero"),
        ({"class_weight": {1: 1e300}}, "largest class weight"),
        ({"class_weight": {7: 2}}, "names 7"),
    ],
)
def test_bad_input_is_named(change, cause):
    with pytest.raises(svmopt.InputError, match=cause):
        svmopt.crammer_singer(**{"X": X, "y": Y, **change})


@pytest.mark.parametrize(
    ("keywords", "parts", "cause"),
    [
        ({}, {"w": np.zeros((4, 3))}, r"w must have the shape \(3, 4\)"),
        ({}, {"w": np.zeros((3, 4))}, "give b with w"),
        ({}, {"dual_coef": np.zeros(50)}, r"shape \(50, 3\)"),
        ({}, {"dual_coef": np.full((50, 3), np.nan)}, "NaN"),
        ({"intercept": "none"}, {"w": np.zeros((3, 4)), "b": np.ones(3)}, "b must be 0"),
        ({"sample_weight": WEIGHTS}, {"alpha": np.ones((50, 3))}, "weight is zero"),
    ],
)
def test_certify_names_a_bad_model(keywords, parts, cause):
    with pytest.raises(svmopt.InputError, match=cause):
        svmopt.certify(svmopt.crammer_singer(X, Y, **keywords), **parts)


@pytest.mark.parametrize("y", [NAMES, Y == 1])
def test_linear_svc_fits_it_as_scikit_learn_does(y, tmp_path):
    settings = {"multi_class": "crammer_singer", "intercept_scaling": 3, "class_weight": "balanced"}
    theirs = LinearSVC(**settings, tol=1e-9, max_iter=10**6, random_state=0).fit(X, y)
    svmopt.save(svmopt.LinearSVC(**settings, tol=1e-12).fit(X, y), tmp_path / "model")
    ours = svmopt.load(tmp_path / "model")
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)
    assert_array_equal(ours.predict(X), theirs.predict(X))
