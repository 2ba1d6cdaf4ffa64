"""One rule for all of a study's solvers, their own clock, and what a row records of them."""

import importlib.metadata
import json
import math
import time
from dataclasses import dataclass, replace

import clarabel
import numpy as np
import osqp
import pytest
import qpsolvers
import scipy.sparse as sp

import svmopt
from svmopt.backends import TABLE, Backend, Point, Step, resolve
from svmopt.backends.adapters import scikit
from svmopt.problems.problem import Origin
from svmopt.solving import run as driver
from svmopt.solving.excused import excused
from svmopt.study.measuring import measure, referee, scoring
from svmopt.testing import Oracle
from tests.known import clouds

X, y = clouds(60, 3)
APART = X + 3 * y[:, None]
TEST = clouds(50, 3, seed=1)
PROBLEM = replace(svmopt.classification(X, y), origin=Origin("clouds", {}, TEST))
RULES = referee.Rules(60.0, 1, 1, None, polish=False, assist=True, reruns=0)


def row(backend, problem=PROBLEM, tol=1e-6, reference=None, **rules):
    rules = replace(RULES, **rules)
    backend = resolve(backend)
    reference = reference or measure.reference(problem, rules)
    result = referee.run(problem, backend, tol, rules, reference)
    return measure.prepare(problem, backend) | measure.describe(result)


def exactly(qp):
    stated = qpsolvers.Problem(qp.P, qp.q, qp.G, qp.h, qp.A, qp.b, qp.lb, qp.ub)
    found = qpsolvers.solve_problem(stated, "piqp", eps_abs=1e-11, eps_duality_gap_abs=1e-11)
    return found.x, np.maximum(found.z, 0)


@svmopt.backend(form="primal", accepts="multiclass")
def nearing(qp, shows=True, pause=0.0):
    """Its x nears the optimum much sooner than its z does."""
    x, z = exactly(qp)
    for k in range(1, 120):
        time.sleep(pause)
        near = x * (1 + 0.5**k)
        yield (near, z * (1 - 0.9**k)) if shows else near


HIDING = nearing.with_options(shows=False)
KINDS = {
    "soft": lambda: PROBLEM,
    "by lam": lambda: svmopt.classification(X, y, lam=0.01),
    "in stages": lambda: svmopt.classification(APART, y, 1e7),
    "hard": lambda: svmopt.classification(APART, y, math.inf),
    "loss alone": lambda: svmopt.classification(X, y, lam=0),
    "regression": lambda: svmopt.regression(X, y + X[:, 0]),
    "nu": lambda: svmopt.nu_classification(X, y, 0.8),
    "joint": lambda: svmopt.crammer_singer(X, np.digitize(X[:, 0] + y, [-1, 1])),
}


@pytest.mark.parametrize("kind", KINDS)
def test_under_objective_multipliers_change_nothing(kind):
    problem = KINDS[kind]()
    shown, hidden = (row(each, problem, 1e-4, criterion="objective") for each in (nearing, HIDING))
    assert shown["status"] == "optimal"
    for name in ("status", "iterations", "gap", "error", "objective", "dual"):
        assert shown[name] == hidden[name]
    assert [each.gap for each in shown["history"]] == [each.gap for each in hidden["history"]]
    assert (math.isnan(hidden["kkt"]), hidden["support"]) == (True, None)
    assert shown["iterations"] < row(nearing, problem, 1e-4)["iterations"] or kind == "loss alone"


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("backend", ["auto", "subgradient", "osqp:form=dual", "libsvm"])
def test_under_objective_every_solver_meets_the_same_bound(backend, kernel):
    problem = svmopt.classification(X, y, kernel=kernel)
    oracle = Oracle("classification", X, y, kernel=kernel)
    optimum = oracle.examine(svmopt.solve(problem, "cvxopt", tol=1e-11)).primal
    found = row(backend, problem, 1e-2, criterion="objective")
    assert optimum * (1 - 1e-10) <= found["reference"] <= optimum
    assert found["dual"] == found["reference"]
    expected = 1 - found["reference"] / found["objective"]
    assert found["gap"] == found["error"] == pytest.approx(expected, abs=1e-15)
    assert (found["status"], found["gap"] <= 1e-2) == ("optimal", True)
    own = row(backend, problem, 1e-2)
    assert own["error"] == pytest.approx(1 - optimum / own["objective"], abs=1e-10)


def test_under_objective_multipliers_do_not_even_choose_the_models_scale():
    """A model short of its margins is scaled up, unless its multipliers are at their bounds."""

    @svmopt.backend(form="primal")
    def shrunk(qp, shows=True):
        x = 0.99 * exactly(qp)[0]
        return (x, np.full(len(qp.h), 1e3)) if shows else x

    problem = svmopt.classification(APART, y, 100)
    both = shrunk, shrunk.with_options(shows=False)
    shown, hidden = (row(each, problem, criterion="objective") for each in both)
    assert shown["objective"] == hidden["objective"]


def test_a_solver_learns_nothing_of_the_reference():
    seen = []

    @dataclass(frozen=True)
    class Prying(Backend):
        name = "prying"

        def run(self, qp, request):
            yield Step(Point(np.empty(0), np.ones(3)), 1)
            seen.append(request.verdict.beta)

    row(Prying(), criterion="objective")
    assert not np.any(seen[0])


@pytest.mark.parametrize("backend", [HIDING, "liblinear"])
def test_under_gap_nothing_is_lent(backend):
    problem = svmopt.classification(X, y, intercept="penalized")
    with pytest.raises(svmopt.UnsupportedError, match=r'no multipliers.*criterion="objective"'):
        row(backend, problem)
    assert row(backend, problem, criterion="objective")["status"] == "optimal"


def test_the_probe_tells_who_gives_multipliers():
    plain = svmopt.classification(X, y, intercept="none")
    backends = nearing, HIDING, "liblinear", "subgradient", "cvxpy", "libsvm"
    answers = [measure.gives_multipliers(plain, resolve(each), RULES) for each in backends]
    assert answers == [True, False, False, True, True, None]


def test_a_row_says_when_the_reference_is_too_loose_to_decide():
    tight = measure.reference(PROBLEM, RULES)
    loose = replace(tight, bound=0.999 * tight.bound)
    good = row("auto", reference=loose, criterion="objective")
    assert (good["status"], good["message"][:9]) == ("inaccurate", "undecided")
    assert row("auto", tol=1e-2, reference=loose, criterion="objective")["status"] == "optimal"
    poor = svmopt.backend(lambda qp: qp.ub / 2)
    assert not row(poor, reference=loose, criterion="objective")["message"]


def test_problems_that_have_no_bound():
    indefinite = svmopt.classification(X, y, kernel="sigmoid", gamma=1.0)
    found = row("smo", indefinite, criterion="objective")
    assert (found["status"], math.isnan(found["error"])) == ("stationary", True)
    assert "indefinite" in found["message"]
    with pytest.raises(svmopt.SvmoptError, match="not separable"):
        row(HIDING, svmopt.classification(X, y, math.inf), criterion="objective")


def test_certifying_is_on_neither_the_clock_nor_the_limit(monkeypatch):
    """The test's own clock: a step takes 1 s, and certificate k takes 100·k s."""
    now = [0.0]
    calls = []

    def slow(*arguments, certify=driver.verdict_on):
        calls.append(0)
        now[0] += 100.0 * len(calls)
        return certify(*arguments)

    @svmopt.backend
    def ticking(qp):
        while True:
            now[0] += 1.0
            yield qp.lb

    reference = measure.reference(PROBLEM, RULES)
    for module in ("solving.run", "arrays.deadline", "solving.history", "backends.adapters.custom"):
        monkeypatch.setattr(f"svmopt.{module}.clock", lambda: now[0])
    monkeypatch.setattr(driver, "verdict_on", slow)
    before = excused()
    found = row(ticking, reference=reference, time_limit=40)
    assert (found["status"], found["iterations"], found["seconds"]) == ("time_limit", 40, 40)
    assert all(each.seconds == each.iteration for each in found["history"])
    assert found["certify_seconds"] == now[0] - 40
    assert excused() > before


@pytest.mark.parametrize(("name", "intercept"), [("libsvm", "free"), ("liblinear", "none")])
def test_a_trial_run_is_not_charged(name, intercept, monkeypatch):
    problem = svmopt.classification(X, y, 10, intercept=intercept)
    rules = {"criterion": "objective", "assist": False}
    unhurried = row(name, problem, **rules)
    kind = type(resolve(name))
    state, fitted, fits = kind.state, scikit._fitted, []
    monkeypatch.setattr(kind, "state", lambda *given: replace(state(*given), iteration_seconds=9))
    monkeypatch.setattr(scikit, "_fitted", lambda *given: fits.append(0) or fitted(*given))
    hurried = row(name, problem, **rules)
    assert len(fits) > 1
    for field in ("iterations", "solver_iterations", "attempts", "gap"):
        assert hurried[field] == unhurried[field]


def test_metrics_are_those_of_each_readings_own_model():
    def objective(model, *_):
        return model.w @ model.w / 2 + np.maximum(1 - y * model.decision_function(X), 0).sum()

    metrics = {"own": objective, "accuracy": lambda model, X, y: model.score(X, y)}
    rules = replace(RULES, criterion="objective", metrics=metrics)
    found = row(HIDING, criterion="objective", metrics=metrics)
    reference = measure.reference(PROBLEM, rules)
    reruns = measure.rerun(PROBLEM, resolve("cvxopt"), 1e-6, rules, reference, [1, 3])
    assert (len(found["history"]) > 10, len(reruns)) == (True, 2)
    for reading in (*found["history"], *reruns):
        assert 1 - reference.bound / reading.metrics[0] == pytest.approx(reading.error, abs=1e-11)
    assert found["metrics"]["accuracy"] == svmopt.solve(PROBLEM).score(*TEST)


def test_a_metric_that_fails_loses_nothing_else():
    metrics = {"bad": lambda *_: 1 / 0, "many": lambda _, X, y: y, "rows": lambda _, X, y: len(y)}
    found = row(nearing, metrics=metrics, tol=1e-3)
    assert found["status"] == "optimal"
    np.testing.assert_equal(found["metrics"], {"bad": math.nan, "many": math.nan, "rows": 50})
    assert "metric 'bad' failed, not the solver (ZeroDivisionError" in found["message"]


def test_a_long_history_is_thinned_and_slow_metrics_are_cut_short(monkeypatch):
    @dataclass(frozen=True)
    class Chatty(Backend):
        name = "chatty"

        def run(self, qp, request):
            return (Step(Point(qp.hi / (k + 2)), k) for k in range(1, 501))

    monkeypatch.setattr(scoring, "_HISTORY_SECONDS", -1.0)
    history = row(Chatty(), metrics={"one": lambda *_: 1})["history"]
    assert 30 <= len(history) <= 61
    assert (history[0].iteration, history[-1].iteration) == (1, 500)
    assert [each.metrics for each in history] == [()] * (len(history) - 1) + [(1.0,)]


@pytest.mark.parametrize("backend", [*TABLE, "cvxpy:osqp", "qpsolvers:piqp", nearing])
def test_every_backend_reports_its_solver(backend):
    problem = svmopt.classification(X, y, intercept="none" if backend == "liblinear" else "free")
    found = row(backend, problem, 1e-2, criterion="objective")
    assert json.loads(json.dumps(found["settings"], allow_nan=False)) == found["settings"] != {}
    assert 0 < found["solver_seconds"] <= found["seconds"]
    # qpsolvers does not pass on Clarabel's count.
    assert found["solver_iterations"] == (None if backend == "qpsolvers" else found["iterations"])
    assert found["own_kkt_solver"] is (backend != "cvxopt")


def test_a_row_has_the_settings_of_the_last_attempt(monkeypatch):
    given, make = [], clarabel.DefaultSolver
    monkeypatch.setattr(clarabel, "DefaultSolver", lambda *all: given.append(all[-1]) or make(*all))
    tight = row("cvxpy:max_step_fraction=0.3,form=dual", tol=1e-9)
    assert (len(given), tight["form"]) == (tight["attempts"], "dual")
    assert {"tol_gap_rel", "max_step_fraction", "tol_infeas_abs"} <= set(tight["settings"])
    for name, value in tight["settings"].items():
        assert getattr(given[-1], name) == value
    tightened = row("osqp")["settings"]
    assert tightened["eps_abs"] < 1e-3
    assert tightened["scaling"] == 10  # its default, which nobody set
    assert row("cvxopt:structured=false")["own_kkt_solver"]
    assert row(HIDING, criterion="objective")["settings"] == {"shows": False, "pause": 0.0}


@pytest.mark.parametrize(
    ("backend", "package"), [("cvxpy:scs", "scs"), ("qpsolvers:highs", "highspy")]
)
def test_a_version_names_the_inner_solver(backend, package):
    assert f"{package} {importlib.metadata.version(package)}" in resolve(backend).version()


@pytest.mark.parametrize("backend", ["osqp:", "cvxpy:osqp,", "qpsolvers:osqp,"])
def test_polish_off_is_off_in_osqp_unless_the_user_set_it(backend, monkeypatch):
    polishing, solve = [], osqp.OSQP.solve

    def spied(self, *arguments, **options):
        polishing.append(bool(self.settings.polishing))
        return solve(self, *arguments, **options)

    monkeypatch.setattr(osqp.OSQP, "solve", spied)
    assert svmopt.solve(PROBLEM, backend, polish=False, tol=1e-7).status == "optimal"
    assert set(polishing) == {False}
    polishing.clear()
    svmopt.solve(PROBLEM, f"{backend}polishing=true", polish=False)
    assert set(polishing) == {True}


def test_options_vary_and_the_rest_stays():
    named = svmopt.backend(nearing, name="mine", shows=False)
    for varied in (named.with_options(pause=1.0), svmopt.backend(named, pause=1.0)):
        assert (varied.name, varied.form, varied.accepts) == ("mine", "primal", ("multiclass",))
        assert varied.settings == {"shows": False, "pause": 1.0}
    assert resolve("cvxpy:scs,form=dual").with_options(alpha=1) == resolve(
        "cvxpy:scs,form=dual,alpha=1"
    )
    for backend in (named, resolve("smo")):
        with pytest.raises(svmopt.InputError, match="no option 'paws'"):
            backend.with_options(paws=1)
    seeded = svmopt.backend(lambda qp, seed=0: qp.lb), "subgradient", "liblinear", "osqp", named
    assert [resolve(each).takes_seed for each in seeded] == [True, True, True, False, False]


def _negated(qp):
    (qp.P.data if sp.issparse(qp.P) else qp.P[0])[:2] *= -1
    return qp


@pytest.mark.parametrize("form", ["dual", "primal", "factored"])
@pytest.mark.parametrize(
    ("edit", "block"), [(_negated, "P"), (lambda qp: replace(qp, q=qp.q * 2), "q")]
)
def test_an_edited_qp_refuses_to_certify(form, edit, block):
    qp = svmopt.to_qp(PROBLEM, form)
    x = np.zeros(len(qp.q))
    assert replace(qp, q=qp.q.copy()).certify(x) == qp.certify(x)
    with pytest.raises(svmopt.InputError, match=rf"edited \({block}\)"):
        edit(qp).certify(x)
    with pytest.raises(svmopt.SolverError, match="edited"):
        svmopt.solve(PROBLEM, svmopt.backend(lambda qp: edit(qp).certify(x), form=form))
