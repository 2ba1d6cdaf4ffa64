"""`grid` and `compare`: truthful rows, whatever the backends do."""

import faulthandler
import math
import os
import subprocess
import sys
import time
from dataclasses import dataclass

import nbclient
import nbformat
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize

import svmopt
from svmopt import InputError
from svmopt.backends import Backend
from svmopt.cli import main
from svmopt.study import samples
from svmopt.study.measuring import measure, referee

y = np.where(np.arange(40) % 2, 1.0, -1.0)
X = np.random.default_rng(0).standard_normal((40, 2)) + 0.5 * y[:, None]
OPTIMUM, MARGIN = 17.94593569, 1 / math.hypot(0.820472, 0.735087)


@pytest.fixture(scope="module")
def rows():
    """One study, in which the honest backends come after all the others."""

    def hangs(qp):
        time.sleep(1e6)

    def aborts(qp):
        faulthandler.disable()
        os.abort()

    def lies(qp):
        return qp.ub / 2

    def cheats(qp):
        qp.q[:] = 0
        return qp.lb

    def junk(qp):
        return np.full(len(qp.q), np.nan)

    def raises(qp):
        raise RuntimeError("two\nlines")

    def gorges(qp):
        held = np.ones(2**26)
        time.sleep(1e6)
        return held

    def crawls(qp):
        while True:
            yield qp.lb

    @dataclass(frozen=True)
    class Absent(Backend):
        name, modules = "absent", ("no_such_solver",)

    own = map(svmopt.backend, [hangs, aborts, lies, cheats, junk, raises, gorges, crawls])
    backends = [*own, Absent(), "liblinear", "auto", "cvxopt", "osqp:form=dual"]
    problem = svmopt.classification(X, y)
    result = svmopt.compare(problem, backends, time_limit=1.5, repeats=2, memory=300)
    return {row.backend: row for row in result.rows}


@pytest.mark.parametrize(
    ("backend", "status", "said"),
    [
        ("hangs", "time_limit", "killed after"),
        ("aborts", "error", "SIGABRT" if os.name == "posix" else "exited"),
        ("junk", "error", "NaN"),
        ("raises", "error", "RuntimeError: two lines"),
        ("gorges", "out_of_memory", "300 MiB"),
        ("absent", "unavailable", "no_such_solver"),
        ("liblinear", "unsupported", "intercept"),
    ],
)
def test_a_failure_is_one_truthful_row(rows, backend, status, said):
    row = rows[backend]
    assert (row.status, row.solved, row.claimed) == (status, False, False)
    assert said in row.message
    assert math.isnan(row.gap)


@pytest.mark.parametrize("backend", ["lies", "cheats"])
def test_a_false_claim_is_refused(rows, backend):
    row = rows[backend]
    assert (row.status, row.claimed, row.claim_held) == ("inaccurate", True, False)
    assert row.dual <= OPTIMUM < row.objective
    assert row.gap > 0.1


def test_a_run_that_is_out_of_time_keeps_its_best_point_and_is_not_repeated(rows):
    row = rows["crawls"]
    assert (row.status, row.objective, len(row.times)) == ("time_limit", 40, 1)
    assert row.history_source == "iterates"


@pytest.mark.parametrize(
    ("backend", "form"), [("auto", ""), ("cvxopt", "primal"), ("osqp:form=dual", "dual")]
)
def test_the_study_goes_on_to_certified_rows(rows, backend, form):
    row, exact = rows[backend], svmopt.solve(svmopt.classification(X, y))
    assert (row.status, row.form, row.options) == ("optimal", form, backend)
    assert row.gap <= 1e-6
    assert row.objective == pytest.approx(OPTIMUM, rel=1e-6)
    assert row.margin == pytest.approx(MARGIN, rel=1e-2)
    assert row.support == len(exact.support)
    assert len(row.times) == 2
    assert row.seconds == min(row.times) == row.build_seconds + row.solve_seconds
    assert row.version == svmopt.backends.resolve(backend).version()
    assert (row.threads, row.n_rows, row.n_features) == (1, 40, 2)
    assert np.__version__ in row.software


def test_a_solver_without_iterates_gets_a_history_from_reruns(rows):
    row = rows["cvxopt"]
    iterations, _, gaps, *_ = zip(*row.history, strict=True)
    assert row.history_source == "reruns"
    assert list(iterations) == sorted(set(iterations))
    assert (iterations[-1], gaps[-1]) == (row.iterations, row.gap)
    assert gaps[0] > 1e-2


def test_the_table_shows_each_row_and_why_it_failed(rows):
    text = str(svmopt.Comparison(rows.values()))
    assert text.splitlines()[2].split() == [
        *("backend", "status", "gap", "KKT", "objective", "margin", "support", "time")
    ]
    assert 'lies: claimed success ("returned") at a gap of' in text
    assert "hangs: killed after" in text


WEIGHTS = np.arange(40) % 3
PROBLEMS = {
    "far": lambda: (svmopt.classification(X + 1e5, y), X + 1e5),
    "penalized": lambda: (svmopt.classification(X, y, intercept="penalized"), X),
    "sparse": lambda: (svmopt.classification(sp.csr_array(X), y, kernel="rbf"), X),
    "hard": lambda: (svmopt.classification(X + 3 * y[:, None], y, math.inf), X + 3 * y[:, None]),
    "loss alone": lambda: (svmopt.classification(X, y, lam=0), X),
    "squared": lambda: (svmopt.classification(X, y, loss="squared_hinge"), X),
    "squared, by lam": lambda: (svmopt.classification(X, y, lam=0.1, loss="squared_hinge"), X),
    "nu": lambda: (svmopt.nu_classification(X, y, 0.7), X),
    "one class": lambda: (svmopt.one_class(X, 0.3, kernel="rbf"), X),
    "regression": lambda: (svmopt.regression(X, y + X[:, 0]), X),
    "precomputed": lambda: (
        svmopt.classification(X @ X.T, y, kernel="precomputed", sample_weight=WEIGHTS),
        (X @ X.T)[WEIGHTS > 0],
    ),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_row_has_the_true_support_and_predictions_on_every_kind_of_problem(name):
    problem, given = PROBLEMS[name]()
    rules = referee.Rules(60.0, 1, 1, None, polish=False, assist=True, reruns=0)
    result = referee.run(problem, svmopt.backends.CVXOPT(), 1e-9, rules)
    fields, solution = measure.describe(result), result[2]
    assert fields["support"] == len(svmopt.solve(problem, tol=1e-10).support)
    if name == "regression":
        stored = samples._values(fields["predictions"], "<f8")
        np.testing.assert_allclose(stored, solution.predict(given), rtol=1e-12)
    else:
        stored = np.unpackbits(samples._values(fields["predictions"], "u1"))[: len(given)]
        np.testing.assert_array_equal(stored, solution.predict(given) > 0)


def test_a_study_of_both_losses_shows_who_cannot_take_one():
    problems = svmopt.grid({"d": (X, y)}, loss=["hinge", "squared_hinge"])
    rows = svmopt.compare(problems, ["auto", "cvxopt", "libsvm"], repeats=1, reruns=0).rows
    assert [row.problem for row in rows] == ["d, loss=hinge"] * 3 + ["d, loss=squared_hinge"] * 3
    assert [row.status for row in rows[3:]] == ["optimal", "optimal", "unsupported"]

    def slack(model):
        return np.maximum(1 - y * (X @ model[:2] + model[2]), 0)

    best = minimize(lambda model: model[:2] @ model[:2] / 2 + (slack(model) ** 2).sum(), [0, 0, 0])
    for row in rows[3:5]:
        assert row.objective == pytest.approx(best.fun, rel=2e-6)
        assert row.support == np.count_nonzero(slack(best.x))


def test_grid_names_each_distinct_problem():
    problems = svmopt.grid({"d": (X, y)}, C=[0.5, 10], kernel=("linear", "rbf"), gamma=[1.0, 2.0])
    assert list(problems) == [
        f"d, C={C}, kernel={rest}"
        for C in (0.5, 10)
        for rest in ("linear", "rbf, gamma=1", "rbf, gamma=2")
    ]
    last = problems["d, C=10, kernel=rbf, gamma=2"]
    alone = svmopt.classification(X, y, 10, kernel="rbf", gamma=2.0)
    assert svmopt.solve(last).objective == svmopt.solve(alone).objective
    assert last.data is problems["d, C=0.5, kernel=rbf, gamma=2"].data
    assert list(svmopt.grid({"a": X, "b": (X, y)}, "one_class", nu=0.2)) == ["a", "b"]
    assert len(svmopt.grid({"d": (X, y)}, C=[1.0, 1.0 + 1e-9], sample_weight=WEIGHTS)) == 2


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda _: svmopt.grid([(X, y)]), "mapping of names"),
        (lambda _: svmopt.grid({"d": X}), "must be a pair"),
        (lambda _: svmopt.grid({"d": (X, y)}, nu=0.5), "no parameter 'nu'"),
        (lambda _: svmopt.grid({"d": (X, y)}, C=[]), "C has no values"),
        (lambda _: svmopt.grid({"d": (X, y)}, C=[1, -1]), "d, C=-1: C must be positive"),
        (lambda _: svmopt.grid({"d": (X, y)}, "ranking"), "unknown task"),
        (lambda _: svmopt.compare((X, y)), "expected a problem"),
        (lambda p: svmopt.compare(p, []), "no backend"),
        (lambda p: svmopt.compare(p, ["auto", "cvxopy"]), "unknown backend"),
        (lambda p: svmopt.compare(p, [len]), "marked with @svmopt.backend"),
        (lambda p: svmopt.compare(p, tol=[1e-3, 0]), "tol must be positive"),
        (lambda p: svmopt.compare(p, tol=[]), "tol has no values"),
        (lambda p: svmopt.compare(p, repeats=0), "repeats must be at least 1"),
        (lambda p: svmopt.compare(p, time_limit=0), "time_limit must be positive"),
        (lambda p: svmopt.compare(p, client="local"), "dask.distributed.Client"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(call, cause):
    with pytest.raises(InputError, match=cause):
        call(svmopt.classification(X, y))


EXAMPLE = """
import numpy as np
import svmopt

y = np.arange(16) % 2
X = np.random.default_rng(0).standard_normal((16, 3)) + 3 * y[:, None]

@svmopt.backend(form="dual")
def projected_gradient(qp):
    x, step = qp.project(np.zeros(len(qp.q))), 1 / np.linalg.norm(qp.P, 2)
    while True:
        x = qp.project(x - step * (qp.P @ x + qp.q))
        yield x

problems = svmopt.grid({"heart": (X, y)}, C=[0.01, 1, 100], kernel=["linear", "rbf"])
result = svmopt.compare(problems, {"ours": projected_gradient, "OSQP": "osqp"}, tol=[1e-3, 1e-6], time_limit=10)
print(sum(row.status == "optimal" for row in result.rows), "certified")
"""  # noqa: E501


def test_a_solver_in_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "study.py").write_text(EXAMPLE)
    done = subprocess.run([sys.executable, tmp_path / "study.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("24 certified\n", "")


def test_a_solver_in_a_notebook(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    cells = [nbformat.v4.new_code_cell(source) for source in (*EXAMPLE.split("\n\n"), "result")]
    nbclient.execute(nbformat.v4.new_notebook(cells=cells), cwd=tmp_path)
    *_, ran, shown = cells
    assert "24 certified\n" in [output.get("text") for output in ran.outputs]
    assert "heart, C=100, kernel=rbf" in shown.outputs[0].data["text/plain"]


def test_the_command_reads_files_and_writes_rows_and_a_report(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (f"{label:g} 1:{a!r} 2:{b!r}\n" for label, (a, b) in zip(y, X.tolist(), strict=True))
    (tmp_path / "d.svm").write_text("".join(lines))
    options = "--backends auto osqp --tol 1e-8 --no-assist --out rows.csv --report r.html -C 1 10"
    assert main(["compare", *options.split(), "d.svm"]) == 0
    stored = svmopt.Comparison.load("rows.csv")
    assert capsys.readouterr().out == f"{stored}\n"
    first = stored.rows[0]
    assert (len(stored.rows), first.place, first.assist) == (4, ("d.svm, C=1", "auto", 1e-8), False)
    assert first.objective == pytest.approx(OPTIMUM, rel=1e-8)
    assert "d.svm, C=10" in (tmp_path / "r.html").read_text()


def test_the_command_takes_every_column_as_a_feature_for_one_class(tmp_path):
    np.savetxt(data := tmp_path / "d.csv", X + 3, delimiter=",")
    options = ["--task", "one-class", "--backends", "auto", "--out", str(tmp_path / "rows.csv")]
    assert main(["compare", str(data), *options]) == 0
    assert svmopt.Comparison.load(tmp_path / "rows.csv").rows[0].n_features == 2


def test_the_command_needs_no_data(capsys):
    assert main(["compare", "--backends", "auto", "--polish"]) == 0
    title, _, _, line = capsys.readouterr().out.splitlines()
    assert (title, line.split()[1], line.split()[4]) == (
        "breast_cancer; tol 1e-06",
        "optimal",
        "26.525455",
    )


def test_the_bare_command_shows_every_backend_optimal_and_agreeing(capsys):
    assert main(["compare", "--repeats", "1", "--reruns", "0"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "breast_cancer; tol 0.001"
    backends = ["auto", "cvxopt", "osqp", "cvxpy", "subgradient"]
    assert [line.split()[:2] for line in lines[3:8]] == [[name, "optimal"] for name in backends]
    assert lines[-1].startswith("The optimal models agree")


def test_the_command_refuses_a_report_that_it_could_not_write_before_it_runs(tmp_path, capsys):
    assert main(["compare", "--report", str(tmp_path / "nowhere" / "r.html")]) == 1
    printed = capsys.readouterr()
    assert (printed.out, "no folder" in printed.err) == ("", True)


def test_the_command_refuses_to_export_into_a_file_before_it_runs(tmp_path, capsys):
    (file := tmp_path / "figures").write_text("mine")
    assert main(["compare", "--export", str(file)]) == 1
    printed = capsys.readouterr()
    assert (printed.out, "takes a folder" in printed.err, file.read_text()) == ("", True, "mine")


def test_the_command_takes_losses_penalties_and_the_joint_problem(tmp_path, monkeypatch):
    asked = []
    row = svmopt.study.row.Row("problem", "auto", 1e-6, "error")
    result = svmopt.Comparison([row])
    monkeypatch.setattr(svmopt, "compare", lambda problems, **_: asked.append(problems) or result)
    np.savetxt(tmp_path / "a", np.column_stack([X, y]), delimiter=",")
    main(["compare", "--l1-ratio", "0", "1", "--loss", "hinge", "Squared-Hinge", f"{tmp_path}/a"])
    main(["compare", "--task", "crammer-singer"])
    assert {name: problem.qp.extensions for name, problem in asked[0].items()} == {
        "a, l1_ratio=0, loss=hinge": [],
        "a, l1_ratio=0, loss=squared_hinge": ["curvature"],
        "a, l1_ratio=1, loss=hinge": ["l1"],
        "a, l1_ratio=1, loss=squared_hinge": ["curvature", "l1"],
    }
    assert asked[1]["wine"].qp.k == 3


def test_the_list_of_backends_shows_losses_penalties_and_the_joint_problem(capsys):
    assert main(["backends", "auto", "newton", "libsvm"]) == 0
    paragraphs = capsys.readouterr().out.split("\n\n")
    auto, newton, libsvm = (" ".join(text.split()) for text in paragraphs[:3])
    assert "models all" in auto
    assert "losses all penalties all" in auto
    assert "losses all penalties L2 variants all limits" in newton
    assert "nu_regression kernels" in libsvm
    assert "losses hinge, epsilon_insensitive penalties L2" in libsvm


def test_the_command_takes_data_after_a_list_of_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a", "b", "c", "smo"):  # a backend's name stays one, whatever files there are
        np.savetxt(name, np.column_stack([X, y]), delimiter=",")
    options = "--kernel linear a --intercept free b --backends auto smo c --out rows.csv"
    assert main(["compare", *options.split()]) == 0
    places = {row.place[:2] for row in svmopt.Comparison.load("rows.csv").rows}
    problems = [f"{data}, kernel=linear, intercept=free" for data in "abc"]
    assert places == {(problem, backend) for problem in problems for backend in ("auto", "smo")}
