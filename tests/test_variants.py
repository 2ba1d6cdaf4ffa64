"""Quantiles, margins for each row, constraints and `canonical`, against plain CVXPY statements."""

import itertools
import math
import pickle

import cvxpy as cp
import numpy as np
import pytest
import qpsolvers
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

import svmopt
from svmopt.testing.case import Case
from svmopt.testing.contract import solved

RANDOM = np.random.default_rng(0)
N, D = 50, 5
X = RANDOM.standard_normal((N, D)) + np.array([0, 1, 0, -2, 0])
t = X @ [1, -1, 0.5, 0.2, 0] + RANDOM.standard_normal(N)
y = np.where(t > np.quantile(t, 0.6), 1, -1)
WEIGHTS = np.arange(N) % 4 * 1.0
EACH = RANDOM.uniform(0, 1, N)
# w_1 ≥ 0, w_0 ≤ w_2, a band of no width, and a plane that w = 0 is outside.
A = np.array(
    [[0, -1, 0, 0, 0], [1, 0, -1, 0, 0], [1, 2, 3, 4, 5], [-1, -2, -3, -4, -5], [0, 0, 1, 0, 3]]
)
H = np.array([0, 0, 0.3, -0.3, -0.2])
GENERAL = ("cvxopt", "osqp", "cvxpy", "qpsolvers")
TIGHT = {"tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9}

VARIANTS = {
    "margins": ("classification", y, {"margin": 2 * EACH - 0.2}),
    "one margin": ("classification", y, {"margin": 0.25}),
    "quantile": ("regression", t, {"quantile": 0.8, "epsilon": 0.0}),
    "epsilons": ("regression", t, {"epsilon": EACH}),
    "constrained classes": ("classification", y, {"constraints": (A, H)}),
    "all at once": ("regression", t, {"quantile": 0.3, "epsilon": EACH, "constraints": (A, H)}),
}
SETTINGS = {
    "plain": {},
    "weights": {"sample_weight": WEIGHTS, "intercept": "penalized"},
    "squared": {"squared": True, "intercept": "none"},
    "squared, free": {"squared": True},
    "elastic net": {"l1_ratio": 0.5},
    "L1": {"l1_ratio": 1.0, "intercept": "penalized"},
    "rbf": {"kernel": "rbf", "gamma": 0.2},
}


def case_of(variant, setting="plain", **more):
    task, target, options = VARIANTS[variant]
    options = {"C": 0.7} | options | SETTINGS[setting] | more
    if options.pop("squared", False):
        options["loss"] = "squared_hinge" if target is y else "squared_epsilon_insensitive"
    if setting == "weights" and target is y:
        options["class_weight"] = {1: 3.0}
    return Case(task, X, target, options)


def by_cvxpy(case):
    """The optimum, from the model as a paper would write it."""
    get = case.options.get
    features = X if get("kernel") is None else np.linalg.cholesky(rbf_kernel(X, gamma=get("gamma")))
    w, b = cp.Variable(features.shape[1]), cp.Variable()
    f = features @ w + b * (get("intercept") != "none")
    u = case.weights * (np.where(y > 0, 3.0, 1.0) if get("class_weight") else 1.0)
    power = cp.square if get("loss") else lambda short: short
    if case.task == "classification":
        loss = u @ power(cp.pos(get("margin", 1) - cp.multiply(y, f)))
    else:
        tau, epsilon = get("quantile", 0.5), get("epsilon")
        loss = 2 * tau * u @ power(cp.pos(t - f - epsilon))
        loss += 2 * (1 - tau) * u @ power(cp.pos(f - t - epsilon))
    model = cp.hstack([w, b]) if get("intercept") == "penalized" else w
    r = get("l1_ratio", 0)
    objective = r * cp.norm1(model) + (1 - r) / 2 * cp.sum_squares(model) + get("C") * loss
    held = [A @ w <= H] if get("constraints") else []
    return cp.Problem(cp.Minimize(objective), held).solve("CLARABEL", **TIGHT)


@pytest.mark.parametrize(
    ("variant", "setting"),
    [
        (variant, setting)
        for variant, setting in itertools.product(VARIANTS, SETTINGS)
        if not (setting == "rbf" and "constraints" in VARIANTS[variant][2])
    ],
)
def test_each_backend_finds_the_optimum_of_a_plain_statement(variant, setting):
    case = case_of(variant, setting)
    optimum = by_cvxpy(case)
    for backend in ("auto", *GENERAL):
        solution = solved(case, backend)
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(optimum, rel=2e-6), backend
        assert solution.certificate.dual <= optimum * (1 + 1e-8)


@pytest.mark.parametrize("variant", VARIANTS)
def test_sparse_rows_far_rows_and_a_sparse_A_change_nothing(variant):
    case = case_of(variant)
    best = solved(case)
    more = {}
    if "constraints" in case.options:
        more["constraints"] = sp.hstack([A, sp.csr_array((len(A), 4000))]), H
    wide = solved(case.but(sp.hstack([X, sp.csr_array((N, 4000))], format="csr"), **more))
    far = solved(case.but(X + np.array([1e6, 0, -1e7, 0, 0])))
    assert_allclose(wide.w[:D], best.w, atol=2e-3)
    assert_allclose(far.w, best.w, atol=2e-3)
    assert wide.status == far.status == "optimal"


def test_a_quantile_has_its_share_of_the_targets_below_it():
    rows = RANDOM.standard_normal((4000, 3))
    targets = rows[:, 0] + RANDOM.exponential(size=4000)
    for tau in (0.05, 0.9):
        solution = svmopt.solve(svmopt.regression(rows, targets, epsilon=0, quantile=tau))
        assert abs(np.mean(targets < solution.predict(rows)) - tau) <= 5 / 4000


# A canonical problem with three groups, two-sided and empty boxes, some curvature and hard margins.
M = 70
ROWS = RANDOM.integers(0, N, M)
GROUPS = np.arange(M) % 4 - 1
SUMS = np.array([0.5, 0, -1])
P = RANDOM.standard_normal(M)
LO = np.resize([0, -1, -0.5, 0, 0, -2, 0], M).astype(float)
HI = np.resize([1, 0, 2, 0, 0.5, 0, 1], M).astype(float)
CURVATURE = np.resize([0, 0, 0, 0, 2, 1, 0], M).astype(float)
HI[[4, 6, 13]] = math.inf
STATED = {"p": P, "lo": LO, "hi": HI, "curvature": CURVATURE, "groups": GROUPS, "sums": SUMS}


def canonical_case(**more):
    return Case("canonical", X, np.zeros(N), STATED | {"rows": ROWS} | more)


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "gamma": 0.2}, {"l1_ratio": 0.5}])
def test_canonical_is_the_qp_that_it_states(options):
    features = np.linalg.cholesky(rbf_kernel(X, gamma=0.2)) if "kernel" in options else X
    r = options.get("l1_ratio", 0)
    beta = cp.Variable(M)
    beyond = cp.pos(cp.abs(features[ROWS].T @ beta) - r)
    objective = cp.sum_squares(beyond) / (2 - 2 * r) + P @ beta + CURVATURE @ beta**2 / 2
    sums = [cp.sum(beta[g == GROUPS]) == SUMS[g] for g in range(3)]
    boxes = [beta >= LO, beta[math.inf > HI] <= HI[math.inf > HI]]
    optimum = -cp.Problem(cp.Minimize(objective), boxes + sums).solve("CLARABEL", **TIGHT)
    for backend in ("auto", *GENERAL):
        solution = solved(canonical_case(**options), backend, tol=1e-8)
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(optimum, rel=1e-7)
        assert_allclose(solution.intercepts, [each.dual_value for each in sums], atol=1e-3)
        assert solution.b == 0
        assert_array_equal(solution.predict(X), solution.decision_function(X))


@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
def test_canonical_restates_quantile_regression_with_one_variable_a_row(kernel):
    rows = X @ X.T if kernel == "precomputed" else X + 1e4
    built = svmopt.solve(svmopt.regression(rows, t, 2, 0, quantile=0.25, kernel=kernel), tol=1e-9)
    stated = svmopt.solve(
        svmopt.canonical(rows, -t, -3, 1, intercept="free", kernel=kernel), tol=1e-9
    )
    assert_allclose(stated.predict(rows), built.predict(rows), atol=1e-4)
    assert_allclose(stated.dual_coef, built.dual_coef, atol=1e-4)
    assert stated.intercepts.tolist() == [stated.b]


EVERY = {name: case_of(name) for name in ("margins", "quantile", "all at once")} | {
    "constraints": case_of("constrained classes", "weights"),
    "canonical": canonical_case(hi=np.minimum(HI, 3), curvature=0),
}


@pytest.mark.parametrize("name", EVERY)
def test_backends_that_know_only_the_classic_models_refuse(name):
    @svmopt.backend(form="dual")
    def mine(qp):
        return qpsolvers.solve_qp(qp.P, qp.q, A=qp.A, b=qp.b, lb=qp.lb, ub=qp.ub, solver="piqp")

    problem = EVERY[name].problem()
    for backend in ("libsvm", "liblinear", mine):
        with pytest.raises(svmopt.UnsupportedError, match=r'does not take .* use backend="auto"'):
            svmopt.solve(problem, backend)
    willing = svmopt.backend(mine, accepts=problem.qp.extensions)
    assert svmopt.solve(problem, willing).objective == pytest.approx(solved(EVERY[name]).objective)


@pytest.mark.parametrize("name", EVERY)
def test_a_solution_is_certified_again_and_stored_whole(name, tmp_path):
    problem = EVERY[name].problem()
    best = svmopt.solve(pickle.loads(pickle.dumps(problem)), tol=1e-10)
    b = best.b if best.intercepts is None else best.intercepts
    known = {"dual_coef": best.dual_coef, "constraint_coef": best.constraint_coef}
    for model in (known, known | {"b": b}, known | {"w": best.w, "b": b}, {"w": best.w, "b": b}):
        certificate = svmopt.certify(problem, **model)
        assert certificate.gap < 1e-8
        assert certificate.primal == pytest.approx(best.objective)
    assert svmopt.certify(problem, dual_coef=best.dual_coef).gap < 1e-8
    svmopt.save(best, tmp_path / "model")
    for copy in (svmopt.load(tmp_path / "model"), pickle.loads(pickle.dumps(best))):
        assert_array_equal(copy.decision_function(X), best.decision_function(X))
        assert_array_equal(copy.constraint_coef, best.constraint_coef)
        assert_array_equal(copy.intercepts, best.intercepts)


@pytest.mark.parametrize("form", ["dual", "primal", "factored"])
@pytest.mark.parametrize("name", EVERY)
def test_each_explicit_form_has_the_optimum_and_certifies_it(name, form):
    case = EVERY[name].but(X + 30 * (name != "canonical"))
    qp = svmopt.to_qp(case.problem(), form)
    matrices = [None if each is None else sp.csc_matrix(each) for each in (qp.P, qp.G, qp.A)]
    stated = qpsolvers.Problem(
        matrices[0], qp.q, matrices[1], qp.h, matrices[2], qp.b, qp.lb, qp.ub
    )
    found = qpsolvers.solve_problem(stated, "piqp", eps_abs=1e-11)
    value = found.x @ (qp.P @ found.x) / 2 + qp.q @ found.x
    assert value * (1 if form == "primal" else -1) == pytest.approx(solved(case).objective, 1e-5)
    assert qp.certify(found.x, found.z).gap < 1e-5
    if form == "primal" and "constraints" in case.options:  # they are as the user gave them
        first = np.count_nonzero(case.weights)
        assert_array_equal(qp.G.toarray()[first : first + len(A), :D], A)
        assert_array_equal(qp.h[first : first + len(A)], H)


@pytest.mark.parametrize("backend", ["auto", "coordinate", "osqp"])
@pytest.mark.parametrize("name", EVERY)
def test_paths_and_warm_starts_end_where_cold_solves_do(name, backend):
    case = EVERY[name]
    Cs = [0.02, 0.1, 0.3]
    for C, solution in zip(Cs, svmopt.path(case.problem(), Cs, backend), strict=True):
        boxes = {key: C * case.options[key] for key in ("lo", "hi", "sums") if key in case.options}
        cold = solved(case.but(**boxes or {"C": C}))
        assert solution.objective == pytest.approx(cold.objective, rel=2e-6)
    for start in (solution, solution.dual_coef):
        warm = solved(case, backend, warm_start=start)
        assert warm.objective == pytest.approx(solved(case).objective, rel=2e-6)


def test_a_study_takes_every_variant():
    problems = {name: case.problem() for name, case in EVERY.items()}
    rows = svmopt.compare(problems, ["auto", "libsvm"], repeats=1).rows
    assert {row.status for row in rows if row.backend == "auto"} == {"optimal"}
    assert {row.status for row in rows if row.backend == "libsvm"} == {"unsupported"}


@pytest.mark.parametrize("backend", ["auto", "cvxopt"])
def test_hard_margins_go_with_margins_and_constraints(backend):
    labels = np.where(X[:, 0] + X[:, 2] > 0, 1, -1)
    options = {"C": math.inf, "margin": EACH - 0.1, "constraints": (A[:2], 0)}
    w, b = cp.Variable(D), cp.Variable()
    held = [cp.multiply(labels, X @ w + b) >= EACH - 0.1, A[:2] @ w <= 0]
    optimum = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2), held).solve("CLARABEL")
    solution = solved(Case("classification", X, labels, options), backend)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(optimum, rel=2e-6))
    with pytest.raises(svmopt.NotSeparableError, match="hard margin and constraint"):
        svmopt.solve(
            svmopt.classification(X, labels, math.inf, constraints=(np.eye(D), 0)), backend
        )


@pytest.mark.parametrize("backend", ["auto", "cvxopt"])
def test_an_unbounded_canonical_problem_is_refused_and_one_with_no_loss_is_trivial(backend):
    lo, hi = np.where(y < 0, -math.inf, 0), np.where(y > 0, math.inf, 0)
    with pytest.raises(svmopt.InputError, match="unbounded"):
        svmopt.solve(svmopt.canonical(X, -y, lo, hi, sums=0), backend)
    for problem in (svmopt.canonical(X, EACH, 0, 1), svmopt.classification(X, y, margin=0)):
        with pytest.warns(svmopt.TrivialModelWarning):
            assert svmopt.solve(problem, backend).objective == 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: svmopt.regression(X, t, quantile=1), "quantile must be above 0 and below 1"),
        (lambda: svmopt.regression(X, t, quantile=[0.1, 0.9]), "quantile must be a number"),
        (lambda: svmopt.regression(X, t, epsilon=EACH - 0.5), "epsilon must be at least 0"),
        (lambda: svmopt.regression(X, t, epsilon=EACH[1:]), "epsilon has length 49"),
        (lambda: svmopt.classification(X, y, margin=EACH * math.nan), "margin contains NaN"),
        (lambda: svmopt.classification(X, y, margin=1e60), "too large"),
        (lambda: svmopt.classification(X, y, margin=2, lam=0), "lam = 0 is for a margin of 1"),
        (lambda: svmopt.classification(X, y, constraints=A), r"a pair \(A, h\)"),
        (lambda: svmopt.classification(X, y, constraints=(A[:, 1:], H)), "A has 4 columns"),
        (lambda: svmopt.classification(X, y, constraints=(A, H[1:])), "h has length 4"),
        (lambda: svmopt.classification(X, y, constraints=(A * math.nan, H)), "A contains NaN"),
        (lambda: svmopt.regression(X, t, constraints=(A, H), kernel="rbf"), 'kernel="linear"'),
        (lambda: svmopt.canonical(X, t[1:], 0, 1), "p has length 49"),
        (lambda: svmopt.canonical(X, t, 1, 0), "lo must not be above hi"),
        (lambda: svmopt.canonical(X, t, y * 0.5, 1), f"must hold 0.* variable {y.argmax()} "),
        (lambda: svmopt.canonical(X, t, 0, 0), "every box holds only 0"),
        (lambda: svmopt.canonical(X, t, math.nan, 1), "lo contains NaN"),
        (lambda: svmopt.canonical(X, t, -math.inf, math.inf), "needs curvature"),
        (lambda: svmopt.canonical(X, t, 0, 1, curvature=-1), "curvature must be between 0"),
        (lambda: svmopt.canonical(X, t, 0, 1, sums=51), "group 0 is infeasible.* from 0 to 50"),
        (lambda: svmopt.canonical(X, t, 0, 1, sums=-1), "group 0 is infeasible"),
        (lambda: svmopt.canonical(X, t, 0, 1, groups=y + 1), "group 1 has no variable"),
        (lambda: svmopt.canonical(X, t, 0, 1, groups=y > 0, sums=[1]), "sums has length 1"),
        (lambda: svmopt.canonical(X, t, 0, 1, groups=EACH), "groups must hold whole numbers"),
        (lambda: svmopt.canonical(X, 1, 0, 1, rows=[0, N]), "rows must hold .* 0 to 49"),
        (lambda: svmopt.canonical(X, 1, 0, 1, rows=y > 0), "not a mask"),
        (lambda: svmopt.canonical(X, t, 0, 1, sums=1, intercept="free"), "groups and sums, or"),
        (lambda: svmopt.canonical(X, t, 0, 1, sums=1, l1_ratio=1), "every sum must be 0"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(svmopt.InputError, match=message):
        build()


def test_the_classic_values_state_the_classic_problems():
    nothing = np.zeros((0, D)), []
    assert not svmopt.classification(X, y, margin=np.ones(N), constraints=nothing).qp.extensions
    assert not svmopt.regression(X, t, epsilon=np.full(N, 0.3), quantile=0.5).qp.extensions


@pytest.mark.parametrize("estimator", [svmopt.SVR, svmopt.LinearSVR])
def test_an_estimator_takes_one_epsilon_for_all_rows(estimator):
    with pytest.raises(svmopt.InputError, match="epsilon must be a number"):
        estimator(epsilon=np.full(3, 0.1)).fit(np.eye(3), [1, 2, 3])
