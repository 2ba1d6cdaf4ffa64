"""The driver: limits, warm starts, history, special optima, threads and the adapters' manners."""

import math
import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import pairwise_kernels
from threadpoolctl import threadpool_info

import svmopt
from tests.known import BACKENDS, NATIVE, SIX, clouds

X, y = clouds()
LARGER = clouds(400, 6)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("limit", "status"), [({"max_iter": 2}, "iteration_limit"), ({"time_limit": 0}, "time_limit")]
)
def test_a_limit_warns_and_returns_a_certified_point(backend, limit, status):
    problem = svmopt.classification(*LARGER, 10)
    with pytest.warns(svmopt.NotConvergedWarning, match=status):
        solution = svmopt.solve(problem, backend, tol=1e-9, polish=False, **limit)
    assert solution.status == status
    assert solution.iterations <= limit.get("max_iter", math.inf)
    assert solution.certificate.dual <= svmopt.solve(problem).objective <= solution.objective


@pytest.mark.parametrize(
    "backend", [*BACKENDS, "cvxpy:osqp", "cvxpy:scs", "cvxpy:highs", "cvxpy:cvxopt"]
)
def test_a_solve_is_silent_and_leaves_settings_alone(backend, capfd):
    import cvxopt.solvers

    def settings():
        threads = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
        return dict(cvxopt.solvers.options), signal.getsignal(signal.SIGINT), np.geterr(), threads

    svmopt.backends.resolve(backend).load()
    problem = svmopt.classification(X, y)
    before = settings()
    solution = svmopt.solve(problem, backend, threads=1)
    assert settings() == before
    assert capfd.readouterr() == ("", "")
    assert solution.backend == backend.partition(":")[0].replace("auto", "newton")
    assert_allclose(solution.objective, 17.94593569, rtol=1e-9)


@pytest.mark.parametrize("backend", ["cvxopt", "cvxopt:structured=false,", "osqp", "cvxpy"])
@pytest.mark.parametrize("form", ["dual", "primal", "factored"])
@pytest.mark.parametrize("assist", [True, False])
def test_every_adapter_takes_every_form(backend, form, assist):
    chosen = f"{backend}{':' * (':' not in backend)}form={form}"
    soft = svmopt.solve(svmopt.nu_regression(X, X[:, 0] + y), chosen, assist=assist)
    assert_allclose(soft.w, svmopt.solve(svmopt.nu_regression(X, X[:, 0] + y)).w, atol=1e-8)
    hard = svmopt.solve(svmopt.classification(*SIX, math.inf), chosen, assist=assist)
    assert_allclose(hard.w, [0.25, -0.25], atol=1e-9)


def test_a_solvers_own_settings_reach_it_and_its_claim_is_not_trusted():
    problem = svmopt.classification(*LARGER)
    loose = svmopt.backends.OSQP(eps_abs=0.1, eps_rel=0.1, polishing=False)
    solution = svmopt.solve(problem, loose, polish=False, warn=False)
    assert (solution.raw.status, solution.raw.claimed) == ("solved", True)
    assert (solution.status, solution.attempts) == ("inaccurate", 1)
    assert svmopt.solve(problem, "cvxopt:maxiters=3", polish=False, warn=False).iterations == 3


def test_polish_leaves_the_backends_own_result_visible():
    solution = svmopt.solve(svmopt.classification(*LARGER), "cvxopt", tol=1e-4)
    assert solution.certificate.gap < 1e-13 < 1e-8 < solution.raw.certificate.gap <= 1e-4
    assert np.count_nonzero((solution.alpha > 0) & (solution.alpha < 1)) <= 7


@pytest.mark.parametrize("backend", [*NATIVE, "osqp:check_termination=1"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_warm_start_saves_iterations(backend, kernel):
    problem = svmopt.classification(*LARGER, kernel=kernel)
    cold = svmopt.solve(problem, backend)
    warm = svmopt.solve(problem, backend, warm_start=cold)
    assert warm.iterations < cold.iterations
    assert_allclose(warm.objective, cold.objective, rtol=2e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("build", [svmopt.classification, svmopt.regression, svmopt.nu_regression])
def test_a_path_gives_each_Cs_own_optimum_in_the_order_asked(build, kernel):
    Cs = [10, 0.1, 1, 10]
    data = LARGER[0], LARGER[1] + LARGER[0][:, 0] * (build is not svmopt.classification)
    for C, solution in zip(Cs, svmopt.path(build(*data, kernel=kernel), Cs), strict=True):
        alone = svmopt.solve(build(*data, C, kernel=kernel))
        assert_allclose(solution.objective, alone.objective, rtol=2e-6)


def test_the_history_the_callback_and_the_display_tell_one_story(capsys):
    lines = []
    solution = svmopt.solve(svmopt.classification(*LARGER), callback=lines.append, verbose=True)
    history = solution.history
    assert [line.primal for line in lines] == history.primal.tolist()
    assert (np.diff(history.seconds) >= 0).all()
    assert history[-1].certified
    assert (history[-1].primal, history[-1].gap) == (solution.objective, solution.certificate.gap)
    out, err = capsys.readouterr()
    assert not out
    assert f"{solution.objective:.10g}" in err.splitlines()[-1]


@pytest.mark.parametrize("backend", [*NATIVE, "subgradient", "auto"])
def test_a_callback_can_stop_a_solve(backend):
    problem = svmopt.classification(*LARGER, 10)
    solution = svmopt.solve(problem, backend, callback=lambda _: True, polish=False, warn=False)
    assert solution.status == "inaccurate"
    assert len(solution.history) == 2


@pytest.mark.parametrize(
    "backend", ["smo", "subgradient", "osqp:form=dual,rho=1e-6,adaptive_rho=0"]
)
def test_ctrl_c_interrupts_a_long_solve(backend):
    problem = svmopt.classification(*clouds(1500, 4), 1e4)
    timer = threading.Timer(0.02, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))

    def start_once(_):
        if timer.ident is None:
            timer.start()

    limits = {"tol": 1e-15, "max_iter": 10**9, "time_limit": 60}
    try:
        with pytest.raises(KeyboardInterrupt):
            svmopt.solve(problem, backend, polish=False, callback=start_once, **limits)
    finally:
        timer.cancel()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_tiny_C_still_gives_the_right_direction(backend):
    solution = svmopt.solve(svmopt.classification(X, y, 1e-10), backend)
    assert_allclose(solution.w, 1e-10 * y @ X, rtol=1e-6)


@pytest.mark.parametrize("backend", ["auto", "cvxopt", "smo"])
def test_one_huge_target_does_not_hide_the_model(backend):
    targets = X @ [2.0, -1.0]
    usual = svmopt.solve(svmopt.regression(X, np.r_[100, targets[1:]]))
    solution = svmopt.solve(svmopt.regression(X, np.r_[1e9, targets[1:]]), backend)
    assert_allclose(solution.w, usual.w, atol=1e-4)


@pytest.mark.parametrize(
    "problem",
    [
        svmopt.regression(X, y, epsilon=2),
        svmopt.nu_regression(X, np.full(40, 3.0), kernel="rbf"),
        svmopt.one_class(X, 0.3),
        svmopt.one_class(np.r_[abs(X[:9]), [[0, 0]]], 0.1, kernel="poly", degree=2),
        svmopt.classification([[-1], [0], [1]], [0, 1, 0]),
    ],
)
@pytest.mark.parametrize("backend", ["auto", "smo", "cvxopt", "osqp"])
def test_a_trivial_optimum_is_optimal_with_a_warning(problem, backend):
    with pytest.warns(svmopt.TrivialModelWarning):
        solution = svmopt.solve(problem, backend)
    assert solution.status == "optimal"
    assert np.ptp(solution.decision_function(X[:, : problem.data.n_features])) < 1e-9


def test_a_kernel_problem_at_its_rounding_floor_says_so():
    problem = svmopt.classification(X, y, 1e14, kernel="poly", degree=2)
    with pytest.warns(svmopt.NotConvergedWarning, match="scale X, lower C"):
        assert svmopt.solve(problem).status == "inaccurate"


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_hard_margin_needs_only_that_no_two_classes_share_a_point(kernel):
    rows, labels = [[0, 0], [1, 1], [1, 1], [3, 0]], [0, 0, 1, 1]
    with pytest.raises(svmopt.NotSeparableError):
        svmopt.solve(svmopt.classification(rows, labels, math.inf, kernel=kernel))
    rows[2] = [1.001, 1]
    solution = svmopt.solve(svmopt.classification(rows, labels, math.inf, kernel=kernel))
    assert (solution.decision_function(rows) * [-1, -1, 1, 1] >= 1 - 1e-8).all()


@pytest.mark.parametrize(
    "kernel",
    [
        {"kernel": "rbf", "gamma": 0.3},
        {"kernel": "rbf", "gamma": 3e4},
        {"kernel": "poly", "gamma": 0.3, "degree": 4, "coef0": 1.0},
        {"kernel": "sigmoid", "gamma": 0.01, "coef0": 0.5},
    ],
)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_kernel_values_match_their_definitions(kernel, layout):
    rows = sp.random_array((700, 40), density=0.12, rng=0).toarray()
    rows[1] = rows[0] + 1e-3 * (rows[0] != 0)
    options = dict(kernel)
    K = pairwise_kernels(rows, metric=options.pop("kernel"), **options)
    gram = svmopt.one_class(layout(rows), **kernel).qp.gram
    coef, everyone = np.sin(np.arange(700.0)), np.arange(700)
    assert_allclose(gram.full(), K, rtol=1e-9, atol=1e-14)
    assert_allclose(gram.times(coef), K @ coef, rtol=1e-9, atol=1e-11)
    if kernel["gamma"] < 1:
        assert_allclose(gram.block(everyone, everyone, np.float32), K, rtol=1e-5)


def test_callable_precomputed_and_named_kernels_agree():
    def kernel(A, B):
        return (A @ B.T + 1) ** 2

    options = {"intercept": "penalized"}
    named = svmopt.classification(X, y, kernel="poly", degree=2, gamma=1, coef0=1, **options)
    expected = svmopt.solve(named).decision_function(X[:5] + 1)
    called = svmopt.solve(svmopt.classification(X, y, kernel=kernel, **options))
    given = svmopt.solve(svmopt.classification(kernel(X, X), y, kernel="precomputed", **options))
    assert_allclose(called.decision_function(X[:5] + 1), expected, atol=1e-8)
    assert_allclose(given.decision_function(kernel(X[:5] + 1, X)), expected, atol=1e-8)


def _large_problems():
    rows, labels = clouds(9000, 12)
    words = sp.random_array((4000, 9000), density=0.003, rng=0, format="csr")
    return {
        "newton": svmopt.classification(
            rows, labels, sample_weight=1.0 + 500 * (np.arange(9000) % 97 == 0)
        ),
        "smo": svmopt.nu_regression(rows[:3000], rows[:3000, 0] * labels[:3000], kernel="rbf"),
        "coordinate": svmopt.classification(words, words @ np.sin(np.arange(9000)) > 0),
    }


@pytest.mark.parametrize("backend", NATIVE)
def test_auto_picks_by_shape_and_threads_change_no_digit(backend):
    problem = _large_problems()[backend]
    one, many = (svmopt.solve(problem, threads=threads) for threads in (1, 3))
    assert (one.status, one.backend) == ("optimal", backend)
    assert_array_equal(one.dual_coef, many.dual_coef)


def test_auto_hands_over_when_smo_is_slow():
    problem = svmopt.classification(*clouds(300, 2), 1e4, kernel="rbf")
    solution = svmopt.solve(problem, polish=False)
    assert (solution.status, solution.backend) == ("optimal", "newton")


def test_smo_keeps_to_a_small_memory_budget():
    import tracemalloc

    problem = svmopt.classification(*clouds(4000, 30), kernel="rbf")
    roomy = svmopt.solve(problem, "smo")
    tracemalloc.start()
    tight = svmopt.solve(problem, "smo:memory=2", threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(tight.objective, roomy.objective, rtol=2e-6)
    assert peak < 4 * 2**20  # the whole matrix is 122 MiB


def _objective(backend):
    problem = svmopt.classification(
        *clouds(1200, 8), kernel="rbf" if backend == "smo" else "linear"
    )
    return svmopt.solve(problem, backend).objective


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forked_processes_get_the_same_answers():
    backends = ["smo", "newton", "osqp", "cvxopt"] * 2
    expected = list(map(_objective, backends))
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(_objective, backends)), expected, rtol=1e-9)
    method = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert_allclose(pool.map(_objective, backends), expected, rtol=1e-9)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_interval_of_intercepts_survives_rounding_in_the_weights(backend):
    rows, labels = X[:33], np.arange(33) % 3 == 0
    problem = svmopt.classification(rows, labels, 1e-3, class_weight="balanced")
    solution = svmopt.solve(problem, backend)
    f = rows @ solution.w
    assert_allclose(solution.b, -(f[labels].max() + f[~labels].min()) / 2, atol=1e-12)


def test_an_indefinite_one_class_problem_becomes_stationary():
    problem = svmopt.one_class(clouds(60, 3)[0], kernel="sigmoid", gamma=2, coef0=-1)
    assert svmopt.solve(problem).status == "stationary"


@pytest.mark.parametrize("seed", range(8))
def test_a_loss_of_zero_at_huge_C_does_not_rest_on_lucky_rounding(seed):
    rows, labels = clouds(12, 5, seed)
    rows = 1e5 + rows + 2 * labels[:, None]
    options = {"kernel": "poly", "gamma": 0.01, "C": 1e4}
    solution = svmopt.solve(svmopt.classification(rows, labels, **options), warn=False)
    exact = np.vectorize(Fraction)
    K = (exact(0.01) * (exact(rows) @ exact(rows).T)) ** 3
    margins = exact(labels) * (K @ exact(solution.dual_coef) + Fraction(solution.b))
    assert solution.status != "optimal" or min(margins) >= 1


def test_newton_is_not_trapped_by_rows_that_it_left_out():
    random = np.random.default_rng(1)
    columns = (300 * random.random((8000, 6)) ** 4).astype(int)  # a few common, many rare
    rows = sp.csr_array((np.ones(48_000), columns.ravel(), np.r_[:48_001:6]), shape=(8000, 300))
    problem = svmopt.classification(rows, rows @ random.standard_normal(300) > 0, 100)
    solution = svmopt.solve(problem, "newton", polish=False, max_iter=600)
    assert_allclose(solution.objective, svmopt.solve(problem, "cvxopt").objective, rtol=1e-6)


@pytest.mark.parametrize("C", [1e3, math.inf])
def test_a_callback_stops_auto_in_any_stage(C):
    problem = svmopt.classification(*LARGER, C, kernel="rbf")
    solution = svmopt.solve(problem, callback=lambda _: True, polish=False, warn=False)
    assert solution.history.certified.tolist() == [False, True]


def test_polish_does_not_go_on_with_a_solve_that_a_callback_stopped_early(monkeypatch):
    monkeypatch.setattr("svmopt.solving.finish.polish", lambda *_: pytest.fail("it was polished"))
    problem = svmopt.nu_classification(*LARGER, 0.01, kernel="rbf", gamma=0.003)
    solution = svmopt.solve(problem, callback=lambda line: line.dual > -1e-5, warn=False)
    assert (solution.status, solution.polished) == ("inaccurate", False)


@pytest.mark.parametrize("unit", [1e6, 1e9])
def test_a_feature_in_small_units_is_not_taken_for_rounding(unit):
    rows = np.c_[X[:, 0] * unit, 1 + abs(X[:, 1]) / 10]
    problem = svmopt.one_class(rows, 0.5)
    solution = svmopt.solve(problem, warn=False)
    assert solution.certificate.dual <= svmopt.certify(problem, w=[0, 20]).primal < -100


def test_the_least_loss_is_not_taken_on_trust():
    rows = np.c_[y + X[:, 0] / 100, X[:, 1]]  # separable, so the least loss is 0
    rows[1, 0] = 1e10
    solution = svmopt.solve(svmopt.classification(rows, y, lam=0), warn=False)
    assert solution.certificate.dual == 0
    assert solution.status != "optimal" or solution.score(rows, y) == 1
