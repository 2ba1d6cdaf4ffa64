"""Nothing is lost, and nothing stale is taken: the study file, and studies on a cluster."""

import csv
import functools
import os
import signal
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster

import svmopt
from svmopt import Comparison, InputError
from svmopt.cli import main
from svmopt.solving.reference import Reference
from svmopt.study import store
from svmopt.study.row import Reading, Row
from svmopt.study.running.criterion import Probe
from svmopt.study.running.schedule import FindReference
from svmopt.study.running.trial import Trial
from svmopt.study.stating import keys
from svmopt.study.stating.fingerprint import fingerprint
from tests.processes import output_of

FORMAT_1 = Path(__file__).parent / "data" / "study-format-1.csv"
FORMAT_2 = FORMAT_1.with_name("study-format-2.csv")

y = np.where(np.arange(400) % 2, 1.0, -1.0)
X = np.random.default_rng(0).standard_normal((400, 3)) + 0.5 * y[:, None]


def wait_for(condition):
    for _ in range(6000):
        if value := condition():
            return value
        time.sleep(0.02)
    raise AssertionError("it never happened")


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


SCRIPT = """
import os, time
from pathlib import Path
import svmopt

@svmopt.backend
def stalls_once(qp):
    if not Path("pid").exists():
        Path("draft").write_text(str(os.getpid()))
        Path("draft").rename("pid")
        time.sleep(1e6)
    return qp.lb

problems = svmopt.grid({"d": ([[0], [1], [3]], [0, 1, 1])}, C=[1, 2])
print(len(svmopt.compare(problems, ["auto", stalls_once], out="rows.csv").rows))
"""


@pytest.mark.parametrize("how", ["kill", "interrupt"] if os.name == "posix" else ["kill"])
def test_a_study_stopped_midway_resumes(tmp_path, how):
    script, out = tmp_path / "study.py", tmp_path / "rows.csv"
    script.write_text(SCRIPT)
    with subprocess.Popen([sys.executable, script], cwd=tmp_path) as study:
        wait_for((tmp_path / "pid").exists)
        study.kill() if how == "kill" else study.send_signal(signal.SIGINT)
    wait_for(lambda: gone(int((tmp_path / "pid").read_text())))
    before = out.read_bytes()
    assert [row.place for row in Comparison.load(out).rows] == [("d, C=1", "auto", 1e-6)]

    out.write_bytes(before + b'1,"d, C=1",stalls_on')  # as if it died within a write
    script.write_text("# Moving the code changes nothing.\n" + SCRIPT)
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path).strip() == b"4"
    assert out.read_bytes().startswith(before)
    assert [row.status for row in store.read(out)[1]] == ["optimal", "inaccurate"] * 2


@pytest.fixture
def ran(monkeypatch):
    """The runs that were really made. Each gives a row that tells which it was."""
    made = []

    def run(trial, _):
        made.append(trial.blank.place)
        return replace(trial.blank, status="optimal", iterations=len(made))

    monkeypatch.setattr(Trial, "run", run)
    monkeypatch.setattr(FindReference, "run", lambda *_: Reference(1.0))
    monkeypatch.setattr(Probe, "run", lambda *_: "yes")
    return made


def stepping(size):
    return svmopt.backend(lambda qp: qp.lb + size)


@pytest.mark.parametrize(
    "change",
    [
        {"X": X + np.eye(400, 3) * 1e-12},
        {"y": np.append(y[:-1], -1)},
        {"C": 2},
        {"kernel": "rbf"},
        {"loss": "squared_hinge"},
        {"sample_weight": np.arange(400)},
        {"backend": stepping(0.2)},
        {"backend": svmopt.backend(stepping(0.1), form="primal")},
        {"time_limit": 5},
        {"threads": 2},
        {"repeats": 7},
        {"polish": True},
        {"assist": False},
    ],
    ids=lambda change: next(iter(change)),
)
def test_an_old_row_is_never_taken_for_a_changed_run(tmp_path, ran, change):
    def study(X=X, y=y, C=1, backend=None, **options):
        stated = {k: options.pop(k) for k in ("kernel", "loss", "sample_weight") if k in options}
        problem = svmopt.classification(X.copy(), y, C, **stated)
        backends = {"b": backend or stepping(0.1)}
        [row] = svmopt.compare({"p": problem}, backends, out=tmp_path / "rows.csv", **options).rows
        [stored] = Comparison.load(tmp_path / "rows.csv").rows
        assert stored.iterations == row.iterations
        return row.iterations

    assert [study(), study(), study(**change), study(), study(**change)] == [1, 1, 2, 1, 2]


def test_a_larger_study_runs_only_what_is_new(tmp_path, ran):
    problems, out = {"p": svmopt.classification(X, y)}, tmp_path / "rows.csv"
    svmopt.compare(problems, "auto", out=out)
    svmopt.solve(problems["p"])  # which fills its caches
    svmopt.compare(problems, ["osqp", "auto"], out=out)
    assert ran == [("p", "auto", 1e-6), ("p", "osqp", 1e-6)]


SOLVER = """
import functools, numba, numpy as np
RATES = {"a", "b", 0.5}
class Schedule:
    @property
    def rate(self): return 3
@functools.cache
def cached(): return 4
@numba.njit
def compiled(x): return 5 * x
def helper(x, power=6): return helper(np.abs(x)) + compiled(x) + cached() + Schedule().rate
def solver(qp): return [helper(x) for x in RATES]
"""


@pytest.mark.parametrize("edit", ["0.5", "3", "4", "5 *", "6", "abs"])
def test_an_edit_to_anything_that_a_solver_uses_changes_its_fingerprint(edit):
    def of(source):
        exec(source, namespace := {"__name__": "__main__"})
        return fingerprint(namespace["solver"])

    edited = SOLVER.replace(edit, "sin" if edit == "abs" else f"1{edit}")
    assert of(SOLVER) == of("\n\n" + SOLVER) != of(edited)


def test_a_fingerprint_is_the_same_in_every_process():
    code = f"""{SOLVER}
from svmopt.study.stating.fingerprint import fingerprint
def picks(name): return name in {{"u", "v", "w", "x"}} and (solver, picks, STEPS)
STEPS = {{helper, solver, picks}}
print(fingerprint(picks))
"""
    assert output_of(code, PYTHONHASHSEED="1") == output_of(code, PYTHONHASHSEED="2")


def test_a_fingerprint_passes_over_a_lock_but_not_over_what_follows_it():
    def of(step):
        return fingerprint(types.SimpleNamespace(lock=threading.Lock(), step=step))

    assert of(1) == of(1) != of(2)


def test_a_problems_key_is_of_what_it_states_and_not_of_where_its_code_lives(monkeypatch):
    def digest(rows=X, kernel="rbf", **keywords):
        return keys.problem_digest(svmopt.classification(rows, y, kernel=kernel, **keywords))

    others = [digest(gamma=2.0), digest(intercept="none"), digest(X @ X.T, "precomputed")]
    others += [digest(2 * X @ X.T, "precomputed"), digest(kernel=lambda a, b: a @ b.T)]
    others += [digest(kernel=lambda a, b: 2 * a @ b.T)]
    problem = svmopt.classification(X, y, kernel="rbf")
    before = keys.problem_digest(problem)
    assert len({before, *others}) == 1 + len(others)
    for part in (problem, problem.data, problem.qp, problem.qp.gram, problem.qp.gram.kernel):
        monkeypatch.setattr(type(part), "__module__", "svmopt.elsewhere")
    monkeypatch.setattr(np, "__version__", "0")
    assert digest() == before
    assert keys.problem_digest(problem.on(problem.data.stored())) == before


def test_an_edit_to_a_users_module_changes_the_fingerprint(tmp_path, monkeypatch):
    def solver(qp):
        import my_own_steps

        return my_own_steps.step(qp)

    monkeypatch.syspath_prepend(tmp_path)
    prints = set()
    for text in ("step = abs", "step = abs", "step = len"):
        (tmp_path / "my_own_steps.py").write_text(text)
        prints.add(fingerprint(solver))
    assert len(prints) == 2


def test_fingerprints_tell_values_apart():
    values = [1, 1.0, "1", (1,), [1], np.ones(2), np.ones((2, 1)), np.ones(2, int), np.float32(1)]
    values += [sp.csr_array(np.eye(2)), sp.csr_array(np.eye(2)[::-1]), np.sin, np.cos, b"1"]
    values += [functools.partial(max, 1), functools.partial(max, 2), np.array(["a"], object)]
    values += [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {1}, np.float32(2), np.longdouble(1), np.ones(0)]
    assert len(set(map(fingerprint, values))) == len(values)


@pytest.mark.parametrize("text", ["a,b\n1,2\n", "svmopt_study,problem\n1,only\n", "svmopt_study,"])
def test_a_file_that_is_no_study_is_left_alone(tmp_path, text):
    (out := tmp_path / "rows.csv").write_text(text)
    with pytest.raises(InputError, match=r"not a study|damaged"):
        svmopt.compare(svmopt.classification(X, y), "auto", out=out)
    assert out.read_text() == text


def test_a_later_format_is_refused(tmp_path):
    (out := tmp_path / "rows.csv").write_text("svmopt_study,novelty\n4,yes\n")
    with pytest.raises(InputError, match="format 4; upgrade"):
        svmopt.compare(svmopt.classification(X, y), "auto", out=out)


def test_one_study_at_a_time_writes_to_a_file(tmp_path):
    with store.opened(tmp_path / "rows.csv"), pytest.raises(InputError, match="another study"):
        svmopt.compare(svmopt.classification(X, y), "auto", out=tmp_path / "rows.csv")


def test_rows_come_back_exactly_and_names_are_no_formulas(tmp_path):
    names = ["=1+1", "-2", "@x", "'quoted", 'a,"b"', "数据"]
    history = (Reading(1, 0.1 + 0.2, np.inf),)
    rows = [Row(n, n, 1e-6, "error", dual=-np.inf, times=(1 / 3,), history=history) for n in names]
    with store.opened(out := tmp_path / "rows.csv") as file:
        for row in rows:
            file.add(row)
    assert repr(list(map(astuple, Comparison.load(out).rows))) == repr(list(map(astuple, rows)))
    lines = csv.DictReader(out.read_text(encoding="utf-8").splitlines())
    assert [line["problem"][0] for line in lines] == ["'", "'", "'", "'", "a", "数"]


def test_a_file_in_format_1_still_opens_and_takes_more_rows(tmp_path, ran):
    study = Comparison.load(FORMAT_1)
    assert [(row.backend, row.status) for row in study.rows] == [
        ("cvxopt", "optimal"),
        ("liblinear", "unsupported"),
    ]
    assert study.rows[0].objective == pytest.approx(22.5625, rel=1e-6)
    assert study.rows[0].history[-1].gap == study.rows[0].gap
    study.report(tmp_path / "report.html")
    (out := tmp_path / "rows.csv").write_bytes(FORMAT_1.read_bytes())
    svmopt.compare(svmopt.classification(X, y), "auto", out=out)
    assert len(Comparison.load(out).rows) == 3


def test_rows_with_an_earlier_releases_keys_are_kept_and_run_again(tmp_path, ran):
    stored = Comparison.load(FORMAT_2).rows
    assert [(row.backend, row.status) for row in stored] == [
        ("auto", "optimal"),
        ("liblinear", "unsupported"),
    ]
    assert stored[0].objective == pytest.approx(0.5, rel=1e-6)  # w = 1 and no loss
    (out := tmp_path / "rows.csv").write_bytes(FORMAT_2.read_bytes())
    problems = {"line": svmopt.classification([[0], [2], [3]], [0, 1, 1])}
    for _ in range(2):
        svmopt.compare(problems, "auto", out=out)
    assert ran == [stored[0].place]
    assert repr(list(map(astuple, store.read(out)[1][:2]))) == repr(list(map(astuple, stored)))
    assert [row.iterations for row in Comparison.load(out).rows] == [1, None]


@pytest.fixture(scope="module")
def client():
    shape = {"n_workers": 3, "threads_per_worker": 2, "silence_logs": 50}
    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(**shape, **places) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def results(study):
    names = "problem", "backend", "status", "objective", "gap", "support", "predictions", "host"
    return [repr([getattr(row, name) for name in names]) for row in study.rows]


def test_on_a_cluster_a_crash_is_a_row_and_runs_never_share_a_worker(client, tmp_path):
    folder = str(tmp_path)

    def alone(qp):
        (mark := Path(folder, str(os.getppid()))).mkdir()  # raises if another run is here
        time.sleep(0.05)
        mark.rmdir()
        return qp.lb

    pids = client.run(os.getpid)
    backends = [svmopt.backend(lambda qp: os._exit(3)), *[svmopt.backend(alone)] * 6]
    study = svmopt.compare(svmopt.classification(X, y), backends, repeats=1, client=client)
    assert [row.status for row in study.rows] == ["error"] + ["inaccurate"] * 6
    assert client.run(os.getpid) == pids
    with pytest.raises(InputError, match="has only 2"):
        svmopt.compare(svmopt.classification(X, y), "auto", threads=3, client=client)


def test_problems_that_share_data_send_it_once(client, monkeypatch):
    sent, scatter = [], client.scatter
    monkeypatch.setattr(
        client, "scatter", lambda data, **k: sent.extend(data) or scatter(data, **k)
    )
    problems = svmopt.grid({"d": (X, y)}, C=[1, 2], kernel=["linear", "poly"])
    study = svmopt.compare(problems, svmopt.backend(lambda qp: qp.lb), repeats=1, client=client)
    assert [row.objective for row in study.rows] == [400, 400, 800, 800]
    assert [blob.tobytes() for blob in sent] == [X.tobytes()]


def test_on_a_cluster_a_problem_has_one_bound_and_its_metrics(client):
    problems = svmopt.grid({"d": (X[:50], y[:50], X, y)}, C=[1, 2])
    hidden = svmopt.backend(lambda qp: np.zeros(len(qp.q)), form="primal")
    options = {"metrics": {"count": lambda _, X, y: len(y)}, "repeats": 1, "reruns": 0}
    rows = svmopt.compare(problems, ["auto", hidden], client=client, **options).rows
    assert {(row.criterion, row.metrics["count"]) for row in rows} == {("objective", 400)}
    for problem, solved, idle in zip(problems.values(), rows[::2], rows[1::2], strict=True):
        assert solved.reference == idle.reference == pytest.approx(svmopt.solve(problem).objective)


def test_the_command_takes_a_scheduler(client, capsys):
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert main(["compare", "--backends", "auto", "--scheduler", client.scheduler.address]) == 0
    assert "optimal" in capsys.readouterr().out
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(after.values()) == sum(before.values()) + 2  # the reference and the run


def test_killing_a_dask_worker_changes_no_result(client, tmp_path):
    folder = str(tmp_path)

    @svmopt.backend
    def stalls_once(qp):
        try:
            Path(folder, "first").mkdir()
        except FileExistsError:
            return qp.lb
        Path(folder, f"{os.getppid()}.pid").touch()
        return time.sleep(1e6)

    problems = svmopt.grid({"a": (X, y), "b": (X[::-1] * 2, y)}, C=[0.1, 1])
    backends = ["auto", stalls_once, "cvxopt"]
    study = functools.partial(svmopt.compare, problems, backends, repeats=1, reruns=0)
    with ThreadPoolExecutor(1) as pool:
        spread = pool.submit(study, client=client, out=tmp_path / "rows.csv")
        [victim] = wait_for(lambda: list(tmp_path.glob("*.pid")))
        assert int(victim.stem) in client.run(os.getpid).values()
        psutil.Process(int(victim.stem)).kill()
        assert results(spread.result()) == results(study())
    assert len(store.read(tmp_path / "rows.csv")[1]) == 12
    resumed = study(out=tmp_path / "rows.csv")
    assert [row.times for row in resumed.rows] == [row.times for row in spread.result().rows]


def test_data_that_dies_with_its_only_worker_is_sent_again(client, monkeypatch):
    (address, pid), scatter = client.run(os.getpid).popitem(), client.scatter

    def to_the_doomed(data, **options):
        monkeypatch.undo()
        sent = scatter(data, workers=[address], **options)
        psutil.Process(pid).kill()
        return sent

    monkeypatch.setattr(client, "scatter", to_the_doomed)
    study = svmopt.compare(svmopt.classification(X, y), "auto", repeats=1, client=client)
    assert study.rows[0].status == "optimal"
