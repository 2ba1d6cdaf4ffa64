"""What large kernel fits add: the column cache, two precisions, and Newton's finish of SMO."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import svmopt
from svmopt.backends import resolve
from svmopt.backends.native.growing_factor import GrowingFactor
from svmopt.backends.native.proximal_face import ProximalStep, Subproblem
from svmopt.kernels import tiles
from svmopt.kernels.by_class import ByClass
from svmopt.kernels.cache import cached
from svmopt.problems.training_set import training_set
from svmopt.qp.canonical import Point
from svmopt.qp.scores import Scores
from svmopt.qp.verdict import judge
from svmopt.solving.run import drive
from svmopt.solving.settings import Settings
from svmopt.testing import Case
from svmopt.testing.claims import confirmed


def long_rows(n, d=120, seed=0):
    """Two classes in a few directions of many, far from the origin."""
    random = np.random.default_rng(seed)
    hidden = random.standard_normal((n, 5))
    X = hidden @ random.standard_normal((5, d)) + 0.1 * random.standard_normal((n, d)) + 3
    return X, np.where(np.sin(hidden[:, 0]) + hidden[:, 1] > 0.2 * hidden[:, 2] ** 2, 1, -1)


def exact_rbf(A, B, gamma):
    """From differences, in extended precision."""
    A = A.astype(np.longdouble)
    return np.array([np.exp(-gamma * ((a - B) ** 2).sum(axis=1)) for a in A])


@pytest.mark.parametrize("memory", [0.001, 0.3, 50])  # no column, a few, and all
@pytest.mark.parametrize("d", [120, 600])  # with 600, float64 values are copied across columns
def test_a_cache_gives_the_same_values_whatever_it_holds(d, memory):
    X, _ = long_rows(400, d)
    gamma = 0.2 / d
    K = rbf_kernel(X, gamma=gamma) + 1
    gram = cached(training_set(X, kernel="rbf", gamma=gamma, intercept="penalized").gram, memory)
    random = np.random.default_rng(0)
    for _ in range(60):
        dtype, rtol = [(np.float32, 1e-5), (np.float64, 1e-13)][random.integers(2)]
        rows = random.integers(400, size=random.choice([0, 5, 150, 900]))
        columns = random.integers(400, size=random.choice([0, 7, 120]))
        coef = random.random((len(columns), *[(), (2,)][random.integers(2)]))
        part = K[rows][:, columns]
        assert_allclose(gram.product(rows, columns, coef, dtype), part @ coef, rtol)
        assert_allclose(gram.block(columns, rows, dtype), part.T, rtol)
        assert_allclose(gram.block(rows, rows, dtype), K[rows][:, rows], rtol)
        assert sum(store.room for store in gram.engine._stores.values()) <= memory * 2**20


@pytest.mark.parametrize("sparse", [False, True])
def test_pairs_read_their_classes_own_blocks(sparse):
    random = np.random.default_rng(0)
    X = random.random((1300, 900)) * (random.random((1300, 900)) < (0.1 if sparse else 1))
    codes = np.minimum(random.integers(20, size=1300), 2)  # the last class takes several bands
    gram = training_set(sp.csr_array(X) if sparse else X, kernel="rbf", gamma=0.01).gram
    shared = type(gram)(gram.kernel, ByClass.of(gram.engine, codes), gram.rows)
    pair = np.concatenate([np.flatnonzero(codes == 2)[1:], np.flatnonzero(codes == 0)])
    for rows in (pair, random.permutation(pair)):
        assert_allclose(shared.take(rows).full(), rbf_kernel(X[rows], gamma=0.01), rtol=1e-13)


def test_many_classes_of_text_agree_with_libsvm():
    random = np.random.default_rng(0)
    y = np.arange(1200) % 4
    topics = 0.012 + 0.012 * (random.random((4, 4000)) < 0.3)
    X = sp.csr_matrix(random.random((1200, 4000)) < topics[y], dtype=float)
    ours = svmopt.SVC(C=10, cache_size=8, decision_function_shape="ovo").fit(X, y)
    theirs = SVC(C=10, tol=1e-7, decision_function_shape="ovo").fit(X, y)
    assert ours.gap_ <= 1e-6
    assert_allclose(ours.decision_function(X[:50]), theirs.decision_function(X[:50]), atol=1e-4)


def worst_case_rows(kind):
    """Rows whose float32 roundings do not cancel: equal entries, which all round one way."""
    random = np.random.default_rng(1)
    if kind == "far":
        return random.standard_normal((300, 2)) @ random.standard_normal((2, 450)) + 1e3
    levels = random.uniform(1, 1.3, (300, 1)) * random.choice([-1, 1], (300, 1))
    X = levels * np.ones(3000 if kind == "sparse" else 199)
    return sp.hstack([X, sp.csr_array((300, 30_000))], "csr") if kind == "sparse" else X


@pytest.mark.parametrize("size", [0.1, 5])  # gamma·‖x‖²
@pytest.mark.parametrize("kind", ["equal", "sparse", "far"])
def test_each_float32_score_is_within_its_error(kind, size):
    X = worst_case_rows(kind)
    full = X[:, :3000].toarray() if kind == "sparse" else X
    gamma = size / full.var(axis=0).sum()
    y = np.where(full[:, 0] > np.median(full[:, 0]), 1, -1)
    qp = svmopt.classification(X, y, kernel="rbf", gamma=gamma).qp
    gram = cached(qp.gram, 50)
    beta = drive(qp, resolve("smo"), Settings(tol=1e-6)).best.beta
    support = np.flatnonzero(beta)
    gram.product(np.arange(300), support, beta[support], np.float32)
    scores = judge(replace(qp, gram=gram), Point(beta), np.inf).scored
    truth = exact_rbf(full, full[support], gamma) @ scores.coef[support]
    off = np.abs(scores.values - truth)
    assert np.count_nonzero(off > 1e-9) > 10  # those rows were cleared in float32
    assert (off <= scores.errors).all()
    assert off[support].max() < 1e-10


WIDE = {
    "classifier": ("classification", {"C": 10}),
    "no intercept": ("classification", {"C": 10, "intercept": "none"}),
    "penalised": ("classification", {"C": 3, "intercept": "penalized", "loss": "squared_hinge"}),
    "nu": ("nu_classification", {"nu": 0.1}),
    "regression": ("regression", {"C": 1, "epsilon": 0.7}),
    "one class": ("one_class", {"nu": 0.05}),
}


@pytest.mark.parametrize("backend", ["auto", "smo:memory=3"])
@pytest.mark.parametrize("name", WIDE)
def test_the_oracle_confirms_a_certificate_in_two_precisions(name, backend):
    task, options = WIDE[name]
    X, y = long_rows(3100, 90)
    case = Case(task, X, y, {"kernel": "rbf", "gamma": 0.001, **options})
    problem = case.problem()
    errors = drive(problem.qp, resolve(backend), Settings(tol=1e-6)).best.scored.errors
    assert np.count_nonzero(errors > 1e-7) > 1000
    solution = svmopt.solve(problem, backend)
    assert solution.status == "optimal"
    confirmed(case, solution, 1e-6)


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 1e-4), (np.float64, 1e-12)])
def test_a_factor_that_grew_solves_its_system(dtype, atol):
    X, _ = long_rows(700, 30)
    H = rbf_kernel(X, gamma=0.05) + np.eye(700)
    factor = GrowingFactor(dtype)
    for start, stop in pairwise([0, 256, 257, 500, 700]):
        rows = H[start:stop].astype(dtype)
        assert factor.append(rows[:, :start].copy(), rows[:, start:stop].copy())
    places = np.arange(100, 700, 2)
    sides = np.eye(700, dtype=dtype)[places]
    factor.forward(sides, places)
    assert_allclose(sides, np.linalg.inv(np.linalg.cholesky(H)).T[places], atol=atol)
    assert_allclose(factor.backward(sides[7]), np.linalg.inv(H)[places[7]], atol=atol)
    assert not factor.append(np.full((1, 700), 9, dtype), np.ones((1, 1), dtype))


@pytest.mark.parametrize("sums", [0, 1, 2])
def test_a_proximal_step_is_feasible_and_optimal_on_its_face(sums):
    random = np.random.default_rng(sums)
    X = random.standard_normal((300, 4))
    H = rbf_kernel(X, gamma=0.5) + 0.1 * np.eye(300)
    lo = -random.uniform(-0.3, 1, 300).clip(0, 1)
    gradient = 0.05 * random.standard_normal(300)
    group = np.minimum(np.arange(300) % 3, sums)
    engine = training_set(X, kernel="rbf", gamma=0.5).gram.engine
    problem = Subproblem(
        engine, np.arange(300), gradient, np.full(300, 0.1), lo, lo + 1, group, sums
    )
    step = ProximalStep(problem, np.float64, lambda: False).run()
    assert ((lo <= step) & (step <= lo + 1)).all()
    free = (lo < step) & (step < lo + 1)
    assert (free != (lo < 0)).sum() > 20
    slope = gradient + H @ step
    for g in range(sums):
        assert abs(step[group == g].sum()) < 1e-11
        slope[group == g] -= slope[free & (group == g)].mean()
    assert np.abs(slope[free]).max() < 1e-11
    assert ProximalStep(problem, np.float64, lambda: True).run() is None


STIFF = {
    "classifier": ("classification", {"C": 1000}),
    "no intercept": ("classification", {"C": 1000, "intercept": "none"}),
    "squared hinge": ("classification", {"C": 1000, "loss": "squared_hinge"}),
    "small nu": ("nu_classification", {"nu": 0.1}),
    "regression": ("regression", {"C": 100}),
    "nu regression": ("nu_regression", {"C": 100}),
}


def stiff(name):
    task, options = STIFF[name]
    random = np.random.default_rng(0)
    X = random.standard_normal((1100, 5))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.5 * random.standard_normal(1100)
    y = y if "regression" in task else np.sign(y)
    return Case(task, X, y, {"kernel": "rbf", "gamma": 0.2, **options})


@pytest.mark.parametrize("name", STIFF)
def test_auto_finishes_a_stiff_problem_by_newton_in_a_fraction_of_the_moves(name):
    case = stiff(name)
    solution = svmopt.solve(case.problem(), polish=False)
    assert (solution.status, solution.backend) == ("optimal", "smo+newton")
    confirmed(case, solution, 1e-6)
    limit = 2 * solution.iterations
    alone = svmopt.solve(case.problem(), "smo", max_iter=limit, polish=False, warn=False)
    assert (alone.status, alone.backend) == ("iteration_limit", "smo")


def test_the_finish_keeps_to_its_memory_and_to_one_answer():
    problem = stiff("regression").problem()
    assert svmopt.solve(problem, "auto:memory=1", tol=1e-3).backend == "smo"
    one, two = (svmopt.solve(problem, threads=count).dual_coef for count in (1, 2))
    assert_array_equal(one, two)


def test_a_path_computes_its_columns_once(monkeypatch):
    problem = svmopt.classification(*long_rows(3100, 90), kernel="rbf", gamma=0.001)
    sweep = tiles.sweep
    counts = []

    def counted(A, rows, B, columns, *rest):
        counts.append(len(rows) * len(columns))
        sweep(A, rows, B, columns, *rest)

    monkeypatch.setattr(tiles, "sweep", counted)
    Cs = [4, 5, 6, 7, 8, 9]
    solutions = svmopt.path(problem, Cs)
    assert {solution.status for solution in solutions} == {"optimal"}
    # Without a cache, the certificates alone would take this many.
    assert sum(counts) < sum(3100 * len(solution.support) for solution in solutions) / 2


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("d", [24, 380, 6000])
def test_float64_scores_of_long_rows_of_equal_entries_are_within_their_errors(d, sparse, kernel):
    full = np.random.default_rng(d).uniform(1, 1.3, (100, 1)) * np.ones(d)
    X = sp.hstack([full, sp.csr_array((100, 10 * d))], "csr") if sparse else full
    y = np.where(np.arange(100) % 2, 1, -1)
    qp = svmopt.classification(X, y, kernel=kernel, gamma=5 / d, intercept="none").qp
    coef = np.eye(100)[1]
    scores = Scores.of(qp, coef, None)
    exact = full.astype(np.longdouble)
    truth = exact @ exact[1] if kernel == "linear" else exact_rbf(full[1:2], full, 5 / d)[0]
    assert (np.abs(scores.values - truth) <= scores.errors).all()
