"""A study in one TOML file, the options that state the same, and `svmopt report`."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, make_moons
from sklearn.preprocessing import StandardScaler

import svmopt
from benchmarks import __main__ as benchmarks
from svmopt import Comparison
from svmopt.study.row import Row
from tests.commands import run  # noqa: F401
from tests.in_process import jobs  # noqa: F401

# ruff: noqa: F811

DOCS = Path(__file__).parents[1] / "docs"

y = np.arange(40) % 2
X = 5 + 3 * np.random.default_rng(0).standard_normal((40, 3)) + y[:, None]

DATA = '\n[data.d]\nfile = "train.svm"\n'
SOLVER = """
import numpy as np
import svmopt
from study_helper import SPREAD

@svmopt.backend
def guess(qp, seed=0, power=1):
    return qp.project(SPREAD * np.random.default_rng(seed).random(len(qp.q)) ** power)

def test_rows(model, X_test, y_test):
    return len(y_test)

def dot(A, B):
    return A @ B.T

if __name__ == "__main__":
    raise SystemExit("run as a script")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A study's files in the folder `study`, seen from its parent."""
    monkeypatch.chdir(tmp_path)
    Path("study").mkdir()
    Path("study/mine.py").write_text(SOLVER)
    Path("study/study_helper.py").write_text("SPREAD = 0.5")
    dump_svmlight_file(X[:30], y[:30], "study/train.svm", zero_based=False)
    dump_svmlight_file(X[30:] * 9, y[30:], "study/test.svm", zero_based=False)
    yield
    sys.modules.pop("study_helper", None)


def write(text, **how):
    Path("study/s.toml").write_text(text, **how)


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each call to `compare`, which runs nothing."""
    made = []

    def compare(problems, backends=None, **options):
        made.append({"problems": problems, "backends": backends, **options})
        return Comparison([Row("p", "b", 1e-6, "error", iterations=0)])

    monkeypatch.setattr(svmopt, "compare", compare)
    monkeypatch.setattr("svmopt.cli.compare.publish", lambda *_: None)
    return made


def test_a_study_runs_from_its_file_and_is_reported_from_its_rows(run):
    write("""
        seeds = 2
        repeats = 1
        reruns = 0
        metrics = {right = "accuracy", count = "mine.py:test_rows"}
        out = "results/rows.csv"
        data.d = {file = "train.svm", test = "test.svm"}
        backends = {SMO = "smo", ours = {backend = "mine.py:guess", power = [1, 2]}}
    """)
    search_path = list(sys.path)
    printed, logged = run("compare study/s.toml")
    assert sys.path == search_path
    rows = Comparison.load("study/results/rows.csv").rows
    assert [(row.backend, row.seed, row.status) for row in rows] == [
        ("SMO", None, "optimal"),
        *((f"ours, power={k}", seed, "inaccurate") for k in (1, 2) for seed in (0, 1)),
    ]
    exact = svmopt.solve(svmopt.classification(X[:30], y[:30]))
    assert rows[0].metrics == {"right": exact.score(X[30:] * 9, y[30:]), "count": 10}
    assert re.findall(r" (\d)/5 d; ", logged) == list("12345")

    shutil.copytree("study", "copy")
    assert "5, of which 5 are stored" in run("compare copy/s.toml")[1]
    assert run("report copy/results/rows.csv") == (printed, "")
    part = run("report copy/results/rows.csv page.html --select power=2 --select seed=1")[0]
    for text in (part, Path("page.html").read_text(encoding="utf-8")):
        assert ("power=2" in text, "power=1" in text) == (True, False)


def test_the_shipped_study_is_that_of_the_manuals_page(run, calls, monkeypatch):
    blocks = re.findall(
        r"^```python\n(.*?)^```", (DOCS / "paper.md").read_text("utf-8"), re.M | re.S
    )
    last = next(k for k, block in enumerate(blocks) if "svmopt.compare(" in block)
    exec("\n".join(blocks[: last + 1]), {})
    shutil.copytree(DOCS / "study", "shipped")
    assert benchmarks.main(["shipped/paper.toml"]) == 0
    page, file = calls
    rules = set(page) - {"problems", "backends", "out"}
    assert {k: v for k, v in file.items() if k in rules} == {k: page[k] for k in rules}
    assert set(file) - set(page) == {"client"}
    assert list(file["problems"]) == list(page["problems"])
    assert list(file["backends"]) == list(page["backends"])
    for mine, theirs in zip(file["problems"].values(), page["problems"].values(), strict=True):
        assert mine.origin.parameters == theirs.origin.parameters
        np.testing.assert_allclose(mine.origin.test[0], theirs.origin.test[0], atol=1e-12)
        ours = [(mine, file), (theirs, page)]
        one, other = (
            svmopt.solve(p, call["backends"]["ours"], tol=0.1, polish=False) for p, call in ours
        )
        np.testing.assert_allclose(one.w, other.w, atol=1e-9)


@pytest.mark.parametrize(
    "command", ["study/s.toml", "study/train.svm --test study/test.svm --scale --intercept none"]
)
def test_scaling_is_fitted_on_the_training_rows_alone(run, calls, command):
    write(
        'parameters.intercept = "none"' + DATA + 'test = "test.svm"\nscale = true',
        encoding="utf-8-sig",
        newline="\r\n",
    )
    run(f"compare {command}")
    [problem] = calls[0]["problems"].values()
    scaler = StandardScaler().fit(X[:30])
    np.testing.assert_allclose(problem.qp.gram.rows.matrix, scaler.transform(X[:30]))
    np.testing.assert_allclose(problem.origin.test[0].toarray(), scaler.transform(X[30:] * 9))


def test_each_data_set_has_its_own_source_and_may_have_its_own_model(run, calls):
    np.savetxt("study/t.csv", np.c_[X[:, 0], np.arange(40), X], delimiter=",")
    write("""
        [parameters]
        C = [1, 2]
        [data.moons]
        generated = "moons"
        options = {n_samples = 20, noise = 0.1}
        seed = 3
        parameters = {C = 5, kernel = "mine.py:dot", class_weight = {1 = 2}}
        [data.digits]
        bundled = "digits"
        classes = [3, 8]
        test = 0.5
        [data.table]
        file = "t.csv"
        task = "regression"
        target = 1
        ignore = [2]
    """)
    run("compare study/s.toml")
    problems = calls[0]["problems"]
    assert list(problems) == ["moons", "digits, C=1", "digits, C=2", "table, C=1", "table, C=2"]
    moons = svmopt.classification(
        *make_moons(20, noise=0.1, random_state=3), 5, class_weight={1: 2}
    )
    assert svmopt.solve(problems["moons"]).objective == pytest.approx(svmopt.solve(moons).objective)
    digits, table = problems["digits, C=1"], problems["table, C=1"]
    assert (digits.classes.tolist(), digits.qp.m, len(digits.origin.test[1])) == ([3, 8], 178, 179)
    assert (table.task, table.data.n_features) == ("regression", 3)


def test_options_override_the_file(run, calls):
    write("""
        tol = 0.1
        polish = true
        seeds = 9
        data.d = {bundled = "breast_cancer", parameters.C = 7}
        backends = {A = "auto", B = "osqp"}
    """)
    run("compare --backends B study/mine.py:guess,power=3 study/s.toml --seeds 2 -C 1 2")
    [call] = calls
    assert (call["tol"], call["polish"], call["seeds"]) == (0.1, True, 2)
    assert list(call["problems"]) == ["d, C=1", "d, C=2"]
    assert list(map(str, call["backends"])) == ["{'B': 'osqp'}", "guess:form=dual,power=3"]


def test_the_options_state_a_criterion_metrics_a_split_and_samples(run, jobs):
    options = "--criterion objective --metrics auc study/mine.py:test_rows --test 0.2 --n-rows 8 99"
    run(f"compare study/train.svm {options} --backends auto --reruns 0 --out rows.csv")
    rows = Comparison.load("rows.csv").rows
    assert [(row.criterion, row.n_rows) for row in rows] == [("objective", 8), ("objective", 24)]
    assert (list(rows[0].metrics), rows[0].metrics["test_rows"]) == (["auc", "test_rows"], 6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tol = ", "s.toml is not valid TOML: Invalid value (at"),
        ('data.d.file = "C:\\Users\\a.svm"', 'Users\\a.svm"; write paths with /'),
        ("polish = True\n", "in: polish = True; true and false are in lower case"),
        ('[data]\nfile = "train.svm"', "head its keys with [data.NAME]"),
        ('[data.german.numer]\nfile = "train.svm"', 'if "german.numer" is one name in [data]'),
        (DATA + '[backends]\nrho-0.1 = "osqp"', 'if "rho-0.1" is one name in [backends]'),
        (DATA + '[backends]\nout = "rows.csv"', "the study's own out goes above the first"),
        ('data.d = {bundled = "diabetes", test = 0.2}', "another task, such as regression"),
        ("tol = 1", "there is no data"),
        ("timelimit = 1" + DATA, "unknown key timelimit; did you mean time_limit?"),
        ('seeds = "3"' + DATA, "seeds must be a whole number or a list, not '3'"),
        ("polish = 1" + DATA, "polish must be true or false, not 1"),
        ("repeats = true" + DATA, "repeats must be a whole number, not true"),
        ("time_limit = -1" + DATA, "time_limit must be positive"),
        ('report = "r.pdf"' + DATA, "must end in .html"),
        ('out = "train.svm"' + DATA, "is not a study file"),
        (DATA + "tol = 1", "unknown key data.d.tol; the study's own tol goes above the first"),
        (DATA + "scaled = true", "unknown key data.d.scaled; did you mean scale?"),
        (DATA + 'bundled = "iris"', "data.d needs exactly one of"),
        (DATA + 'test = "absent"', "data.d.test: there is no file"),
        (DATA + "test = 30", "d: test must be a share below 1, or a count below 30, not 30"),
        (DATA + "classes = [0, 7]", "classes has 7"),
        ('data.d = "train.svm"', "data.d must be a table"),
        ('data.d.bundled = "mnist"', "data.d.bundled must be one of"),
        ('data.d = {generated = "moons", options.n = 3}', "options: got an unexpected keyword"),
        (DATA + "[parameters]\nc = 1", "has no parameter 'c'"),
        (DATA + '[parameters]\nC = "big"', "C must be a number, not 'big'"),
        (DATA + "[parameters]\nseeds = 3", "unknown key parameters.seeds; the study's own"),
        (DATA + "[backends]\na = 1", "backends.a must be text or a table, not 1"),
        (DATA + '[backends]\na = "osqq"', "backends.a: unknown backend"),
        (DATA + "[backends.a]\nrho = 1", "backends.a needs the key backend"),
        (DATA + '[backends.a]\nbackend = "osqp"\nrh0 = 1', "has no setting 'rh0'"),
        ('backends = ["mine.py"]' + DATA, "backends[0]: say which of its functions"),
        ('backends = ["mine.py:gues"]' + DATA, "mine.py defines no 'gues'"),
        ('backends = ["mine.py:dot"]' + DATA, "mark the function with @svmopt.backend"),
        ('backends = ["mine.py:guess,step=1"]' + DATA, "no option 'step'"),
        ('backends = ["absent.py:f"]' + DATA, "there is no file"),
        ('backends = ["broken.py:f"]' + DATA, "broken.py, line 2: ZeroDivisionError"),
        ('metrics = ["mine.py:SPREAD"]' + DATA, "metrics[0]: mine.py:SPREAD is not a function"),
        ('metrics = ["auc"]' + DATA, "metrics need a test set"),
    ],
)
def test_a_fault_in_the_file_is_named_before_anything_runs(run, jobs, text, cause):
    Path("study/broken.py").write_text("\n1 / 0")
    write(text)
    printed, error = run("compare study/s.toml", fails=True)
    assert cause in error
    assert (printed, len(error.splitlines()), jobs) == ("", 1, [])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("compare study/s.toml study/train.svm", "no other file"),
        ("compare study/s.toml --scale", "set scale in [data.NAME]"),
        ("compare study/s.toml --no-header", "set header in [data.NAME]"),
        ("compare study/train.svm study/test.svm --test study/test.svm", "once for each of the 2"),
        ("report study/train.svm", "is not a study file"),
        ("report rows.csv rows.txt", "must end in .html"),
    ],
)
def test_options_that_do_not_fit_are_refused(run, command, cause):
    write(DATA)
    assert cause in run(command, fails=True)[1]
