"""One criterion and one bound for all, seeds and metrics, and how they fare across a resume."""

import json
import logging
import math
import os
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import metrics as theirs

import svmopt
from svmopt import Comparison, InputError
from svmopt.study import store
from svmopt.study.measuring import measure
from svmopt.study.processes.watchdog import Watchdog
from svmopt.study.processes.worker import Began, Excused
from svmopt.study.results import findings
from svmopt.study.row import Reading, Row
from svmopt.study.stating import named_metrics
from svmopt.study.stating.parameters import parameters_of
from tests.in_process import jobs  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.usefixtures("jobs")

y = np.where(np.arange(60) % 3, 1, -1)
X = np.random.default_rng(0).standard_normal((60, 3)) + 0.5 * y[:, None]
SPLIT = X[:40], y[:40], X[40:], y[40:]
PROBLEMS = svmopt.grid({"d": SPLIT}, C=[1, 2])
FIRST = {"d, C=1": PROBLEMS["d, C=1"]}


@svmopt.backend(form="primal")
def primal(qp, multipliers=True):
    x = np.zeros(len(qp.q))
    return (x, np.zeros(len(qp.h))) if multipliers else x


@svmopt.backend
def random_point(qp, seed=99, spread=1.0):
    return qp.project(spread * np.random.default_rng(seed).random(len(qp.q)))


HIDDEN = primal.with_options(multipliers=False)


@pytest.fixture
def study(tmp_path):
    def study(backends, problems=PROBLEMS, **options):
        return svmopt.compare(problems, backends, reruns=0, out=study.out, **options).rows

    study.out = tmp_path / "rows.csv"
    return study


@pytest.mark.parametrize(
    ("backends", "intercept", "criterion", "probes"),
    [
        (["auto", "cvxopt", random_point], "free", "gap", 0),
        (["auto", primal], "free", "gap", 1),
        (["auto", HIDDEN], "free", "objective", 1),
        (["auto", "liblinear"], "none", "objective", 1),
        (["auto", "liblinear"], "free", "gap", 2),  # which it refuses, so it is no entrant
    ],
)
def test_the_default_criterion(study, jobs, backends, intercept, criterion, probes):
    problems = svmopt.grid({"d": (X, y)}, C=[1, 2], intercept=intercept)
    assert {row.criterion for row in study(backends, problems)} == {criterion}
    assert (jobs.count("gives_multipliers"), jobs.count("reference")) == (probes, 2)
    jobs.clear()
    assert {row.criterion for row in study(backends, problems)} == {criterion}
    assert not jobs


def test_a_criterion_that_was_asked_for_earlier_does_not_decide_the_default(study):
    backends = {"auto": "auto", "hidden": HIDDEN}
    asked = study(backends, FIRST, criterion="gap")
    assert [row.status for row in asked] == ["optimal", "unsupported"]
    assert [row.multipliers for row in study(backends, FIRST)] == ["", "no"]
    assert [(row.backend, row.criterion) for row in Comparison.load(study.out).rows] == [
        (backend, criterion) for backend in backends for criterion in ("gap", "objective")
    ]
    study(primal, FIRST, criterion="objective")
    assert study(primal, FIRST)[0].criterion == "gap"


@pytest.mark.parametrize("criterion", ["gap", "objective"])
def test_one_bound_judges_a_problem_across_resumes(study, jobs, monkeypatch, criterion):
    [first] = study("cvxopt", FIRST, criterion=criterion)
    find = measure.reference

    def reference(problem, rules):
        found = find(problem, rules)
        return replace(found, bound=0.5 * found.bound)

    monkeypatch.setattr(measure, "reference", reference)
    same, other = study("osqp", criterion=criterion)
    assert (same.reference, same.status) == (first.reference, "optimal")
    assert same.error == pytest.approx(
        (same.objective - first.reference) / same.objective, rel=1e-3
    )
    assert other.error > 0.4
    jobs.clear()
    study("osqp", PROBLEMS | svmopt.grid({"d": SPLIT}, C=[3]), criterion=criterion)
    assert jobs.count("reference") == 1


def test_a_stored_bound_above_the_optimum_certifies_nothing(study):
    [row] = study("auto", FIRST, criterion="objective")
    study.out.write_text(study.out.read_text().replace(repr(row.reference), "100.0"))
    with pytest.raises(InputError, match="above the optimum"):
        study(HIDDEN, FIRST, criterion="objective")


def test_rows_that_lacked_a_bound_are_run_again(study, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(measure, "reference", lambda *_: 1 / 0)
        [unjudged] = study("auto", FIRST, criterion="objective")
        [own] = study("auto", FIRST, criterion="gap")
    assert (unjudged.status, "no reference bound" in unjudged.message) == ("error", True)
    assert (own.status, math.isnan(own.error)) == ("optimal", True)
    assert study("auto", FIRST, criterion="objective")[0].status == "optimal"


def test_seeds_go_to_the_backends_that_take_one_and_have_none(study):
    backends = ["auto", random_point, random_point.with_options(seed=1), "subgradient:seed=0"]
    rows = study(backends, FIRST, seeds=3, tol=0.1)
    assert [row.seed for row in rows] == [None, 0, 1, 2, 1, 0]
    assert [row.settings["seed"] for row in rows[1:]] == [0, 1, 2, 1, 0]
    assert len({row.objective for row in rows[1:4]}) == 3
    assert rows[2].objective == rows[4].objective
    assert not any("seed" in row.choices for row in rows)


def test_more_seeds_add_rows_and_those_of_an_earlier_solver_go(study, jobs):
    def seeds_after(backend, seeds):
        jobs.clear()
        study({"ours": backend}, FIRST, seeds=seeds)
        return jobs.count("run"), [row.seed for row in Comparison.load(study.out).rows]

    assert seeds_after(random_point, None) == (1, [None])
    assert seeds_after(random_point, 2) == (2, [0, 1])
    assert seeds_after(random_point, [1, 2**60 + 1]) == (1, [0, 1, 2**60 + 1])
    assert seeds_after(random_point.with_options(spread=2), 1) == (1, [0])
    assert seeds_after(random_point, 2) == (0, [0, 1])


def test_the_key_covers_the_metrics_the_test_set_and_the_inner_solver(study, jobs, monkeypatch):
    def runs(metric, data=SPLIT):
        jobs.clear()
        study("cvxpy:clarabel", svmopt.grid({"d": data}), metrics={"m": metric})
        return jobs.count("run")

    assert [runs(lambda *_: 1), runs(lambda *_: 1), runs(lambda *_: 2)] == [1, 0, 1]
    assert runs(lambda *_: 1, (*SPLIT[:3], -SPLIT[3])) == 1
    monkeypatch.setattr(svmopt.backends.CVXPY, "version", lambda _: "clarabel 99")
    assert runs(lambda *_: 1) == 1


def test_a_row_names_its_data_and_parameters_with_or_without_a_grid(study):
    [made] = svmopt.grid({"d": SPLIT}, lam=0.1, kernel="linear", gamma=2.0).values()
    problems = {
        "grid": made,
        "moved": made.with_C(3),
        "bare": svmopt.classification(X, y, 2, kernel="rbf", gamma=0.5),
    }
    plain = {"loss": "hinge", "l1_ratio": 0}
    assert [(row.data, row.parameters) for row in study("auto", problems)] == [
        ("d", {"lam": 0.1, "kernel": "linear"}),
        ("d", {"C": 3, "kernel": "linear"}),
        ("bare", {"C": 2, "kernel": "rbf", "gamma": 0.5, "intercept": "free"} | plain),
    ]


@pytest.mark.parametrize(
    ("task", "given"),
    [
        ("classification", {"loss": "squared_hinge", "l1_ratio": 0.25, "margin": 0.5}),
        ("regression", {"epsilon": 0.3, "quantile": 0.9, "loss": "epsilon_insensitive"}),
        ("regression", {"epsilon": 0, "quantile": 0.2, "loss": "squared_epsilon_insensitive"}),
        ("one_class", {"nu": 0.3}),
        ("nu_classification", {"nu": 0.15}),
        ("nu_regression", {"nu": 0.7, "C": 3}),
    ],
)
def test_a_problem_with_no_grid_shows_what_its_builder_was_given(task, given):
    targets = {"one_class": ()}.get(task, (X[:, 0] + 7 if "regression" in task else y,))
    build = partial(getattr(svmopt, task), X, *targets, sample_weight=1 + np.arange(60) % 4)
    assert given.items() <= parameters_of(build(**given)).items()
    if "nu" not in given:
        assert (
            given.items() <= parameters_of(build(**given, constraints=([[1, 0, 0]], [1]))).items()
        )
        each = "epsilon" if task == "regression" else "margin"
        assert parameters_of(build(**{each: np.linspace(1, 2, 60)}))[each] == "per row"


@pytest.mark.parametrize(
    ("criterion", "keywords", "time_limit", "seconds"),
    [
        ("gap", {}, 4, 4),
        ("gap", {}, math.inf, 30),
        ("gap", {"lam": 0}, 4, 12),
        ("objective", {}, 4, 12),
    ],
)
def test_a_reference_that_decides_nothing_gets_little_time(
    study, monkeypatch, criterion, keywords, time_limit, seconds
):
    allowed = []
    find = measure.reference_of
    monkeypatch.setattr(measure, "reference_of", lambda p, s: allowed.append(s) or find(p, s))
    problem = svmopt.classification(X, y, **keywords)
    study("auto", problem, criterion=criterion, time_limit=time_limit)
    assert allowed == [seconds]


@pytest.mark.parametrize("layout", [np.array, sp.csr_array])
def test_a_metric_cannot_change_the_test_set_for_the_others(study, layout):
    def flips(model, X_test, y_test):
        X_test *= -1
        return 0

    problems = svmopt.grid({"d": (layout(X[:40]), y[:40], layout(X[40:]), y[40:])})
    [row] = study("auto", problems, metrics=[flips, "accuracy"], repeats=2)
    model = svmopt.solve(problems["d"])
    assert model.score(-X[40:], y[40:]) != model.score(X[40:], y[40:]) == row.metrics["accuracy"]


def test_a_metric_of_two_arguments_is_refused_before_anything_runs(study, jobs):
    with pytest.raises(InputError, match=r"f1_score must be a function f\(model, X_test, y_test"):
        study("auto", metrics=[theirs.f1_score])
    assert not jobs


def test_a_short_run_that_showed_every_iterate_keeps_its_own_history(jobs):
    best = np.abs(svmopt.solve(*FIRST.values()).dual_coef)

    @svmopt.backend(form="data")
    def three_steps(data):
        yield from ({"alpha": share * best} for share in (0.1, 0.5, 1))

    [row] = svmopt.compare(FIRST, three_steps).rows
    assert (row.history_source, len(row.history), "rerun" in jobs) == ("iterates", 3, False)


def test_rows_of_two_versions_of_a_solver_are_pointed_out(study):
    def warned():
        stored = Comparison.load(study.out)
        texts = repr(stored), " ".join(findings.findings(stored.rows))
        return ["mine stands for 2 versions" in text for text in texts]

    study({"mine": random_point}, seeds=2, tol=[0.1, 0.01])
    assert warned() == [False, False]
    edited = {"mine": random_point.with_options(spread=0.5)}
    study(edited, FIRST, seeds=2, tol=[0.1, 0.01])
    assert warned() == [True, True]
    study(edited, seeds=2, tol=[0.1, 0.01])
    assert warned() == [False, False]


def test_each_model_has_its_own_default_metric():
    targets = X[:40], X[:40, 0], X[40:], X[40:, 0]
    problems = {
        "accuracy": svmopt.grid({"d": SPLIT})["d"],
        "r2": svmopt.grid({"d": targets}, "regression")["d"],
        "pinball": svmopt.grid({"d": targets}, "regression", quantile=0.9)["d"],
        "inliers": svmopt.grid({"d": (X, None, X, None)}, "one_class", kernel="rbf")["d"],
        "none": svmopt.classification(X, y),
    }
    for row in svmopt.compare(problems, "auto", reruns=0).rows:
        assert ("".join(row.metrics) or "none") == row.problem
        assert all(map(math.isfinite, row.metrics.values()))


def test_the_named_metrics_are_scikit_learns():
    targets = X[:, 0] + X[::-1, 1]
    split = X[:40], targets[:40], X[40:], targets[40:]
    problems = FIRST | svmopt.grid({"r": split}, "regression", quantile=0.8)
    names = ["accuracy", "balanced_accuracy", "auc", "r2", "rmse", "mae", "pinball"]
    found = {}
    for name, own in named_metrics.of_problems(problems, named_metrics.checked(names)).items():
        model = svmopt.solve(problems[name])
        found |= {key: metric(model, *problems[name].origin.test) for key, metric in own.items()}
    classifier = svmopt.solve(FIRST["d, C=1"])
    labels = y[40:], classifier.predict(X[40:])
    numbers = targets[40:], svmopt.solve(problems["r"]).predict(X[40:])
    expected = [theirs.accuracy_score(*labels), theirs.balanced_accuracy_score(*labels)]
    expected += [theirs.roc_auc_score(y[40:], classifier.decision_function(X[40:]))]
    expected += [theirs.r2_score(*numbers), theirs.root_mean_squared_error(*numbers)]
    expected += [
        theirs.mean_absolute_error(*numbers),
        theirs.mean_pinball_loss(*numbers, alpha=0.8),
    ]
    assert found == pytest.approx(dict(zip(names, expected, strict=True)))


@pytest.mark.parametrize(
    ("problems", "options", "cause"),
    [
        (FIRST, {"criterion": "dual"}, "criterion must be"),
        (FIRST, {"seeds": 0}, "seeds must be at least 1"),
        (FIRST, {"seeds": []}, "seeds has no values"),
        (FIRST, {"seeds": [1, -1]}, "seeds must be at least 0"),
        (FIRST, {"metrics": {"m": 3}}, "a metric is a function"),
        (FIRST, {"metrics": "acuracy"}, "or one of accuracy"),
        (FIRST, {"metrics": ["auc", "r2"]}, "r2 suits none"),
        (svmopt.classification(X, y), {"metrics": "auc"}, "need a test set"),
    ],
)
def test_bad_rules_are_refused_before_anything_runs(jobs, problems, options, cause):
    with pytest.raises(InputError, match=cause):
        svmopt.compare(problems, "auto", **options)
    assert not jobs


def test_each_row_is_logged_and_nothing_is_printed(study, caplog, capsys):
    with caplog.at_level(logging.INFO, "svmopt.study"):
        study(random_point, FIRST, seeds=1)
        study(random_point, FIRST, seeds=2)
    assert caplog.messages[2] == "runs: 2, of which 1 are stored; criterion: gap"
    assert caplog.messages[3].startswith("2/2 d, C=1; random_point; tol 1e-06; seed 1: inaccurate")
    assert capsys.readouterr() == ("", "")


def test_excused_time_puts_off_a_kill_and_spares_no_memory():
    def lives(polls, excused, memory=None):
        watchdog = Watchdog(os.getpid(), 1.0, memory)
        watchdog.hear(Began(0), 0)
        watchdog.hear(Excused(excused), 0)
        return not any(watchdog.hear(None, 0.1) for _ in range(polls))

    assert [lives(9, 0), lives(11, 0), lives(29, 2), lives(31, 2)] == [True, False, True, False]
    assert not lives(1, 2, memory=1)


def test_json_cells_come_back_exactly_and_hold_no_formula(tmp_path):
    texts = {"=a": "=1", "b": 'x;"@y', "'c": "a -b\\", "d": "'+1"}
    numbers = {"nan": math.nan, "low": -math.inf, "high": math.inf}
    row = Row("p", "b", 1e-6, "error", parameters=texts, choices=texts, metrics=numbers)
    row = replace(row, settings={"inner": texts}, history=(Reading(1, 2.0, 3.0, 4.0, (math.nan,)),))
    with store.opened(out := tmp_path / "rows.csv") as file:
        file.add(row)
    assert repr(astuple(Comparison.load(out).rows[0])) == repr(astuple(row))
    assert row in {row}
    assert json.loads(store.cell(texts)) == texts
    assert not set(store.cell(texts)) & set("=@-")


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_file_is_converted_whole_or_not_at_all(study, monkeypatch, version):
    fixture = Path(__file__).parent / "data" / f"study-format-{version}.csv"
    header, *lines = fixture.read_bytes().splitlines(keepends=True)
    study.out.write_bytes(before := b"".join([header, *lines, *lines]))
    earlier = store.read(study.out)[1]
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            study("auto", FIRST)
    assert study.out.read_bytes() == before
    [row] = study("auto", FIRST)
    assert repr(list(map(astuple, store.read(study.out)[1]))) == repr(
        list(map(astuple, [*earlier, row]))
    )
    assert [row.criterion for row in Comparison.load(study.out).rows] == ["", "", "gap"]
