"""The benchmark suites, on a few rows: they still run, and they race by the rules."""

import re
import time
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from benchmarks import backends, data, heavy, peers, race, speed
from benchmarks.__main__ import main, parse
from benchmarks.cases import model

ABSENT = replace(peers.LINEAR[0], name="Absent", module="no_such_package")


@pytest.fixture(scope="module", autouse=True)
def _close_workers():
    yield
    for side in ("svmopt", "peers"):
        race.worker(side, None).close()


@pytest.fixture
def table(tmp_path, capsys, monkeypatch):
    """Run a suite on a folder of small files, and return the rows of its tables."""
    for name in ("LINEAR", "KERNEL"):  # the peers that the tests' own dependencies bring
        kept = [peer for peer in getattr(peers, name) if peer.name not in ("ReHLine", "oneDAL")]
        monkeypatch.setattr(peers, name, [*kept, ABSENT])
    X, y = data.gaussians(80, 4)
    for name, target in (("splice", y), ("mine", y), ("mine.t", y), ("abalone", X[:, 0] ** 2)):
        dump_svmlight_file(X, target, str(tmp_path / name), zero_based=False)
    (tmp_path / "SOURCES.md").write_text("Not data.")

    def run(suite, *cases):
        folders = "--data", str(tmp_path), "--out", str(tmp_path / "out")
        main([suite, "--quick", *folders, "--cases", *cases])
        rows = []
        for block in capsys.readouterr().out.split("\n\n"):
            lines = [
                [cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines()
            ]
            rows += [dict(zip(lines[0], line, strict=True)) for line in lines[2:] if line]
        return rows

    return run


@pytest.mark.parametrize(
    ("suite", "case", "names"),
    [
        ("linear", "other", ["mine, C=1", "splice, C=1"]),
        ("kernel", "standard", ["splice, rbf C=10 gamma=0.01"]),
        ("models", "abalone scaled, regression C", ["abalone scaled, regression C=1 epsilon=0.1"]),
        ("models", "one_class", ["clusters, one_class rbf nu=0.1"]),
    ],
)
def test_races(table, monkeypatch, suite, case, names):
    monkeypatch.setattr(speed, "MOST", 1e6)  # so that a busy machine stops no peer
    rows = table(suite, case)
    assert [row["case"] for row in rows] == names * 2
    assert all(float(row["faster by"].replace(",", "")) > 0 for row in rows[: len(names)])
    assert rows[-1].get("Absent") == (None if case == "one_class" else "missing")


def test_scaling(table):
    path, *others = table("scaling", "splice", "rows", "budget")
    assert path["optimal"] == "40 of 40"
    assert [row["time"][-1] for row in others] == ["s"] * 4


def test_adapters(table):
    textbook, memory, *hands, plain, averaged = table("adapters", "gaussians")
    assert float(textbook["its gap"]) < 1e-5
    assert memory["peak memory of the process"].endswith("MiB")
    assert [row["without polish"][-1] for row in hands] == ["s", "s"]
    assert all(0 < float(row["its error"]) < 1 for row in (plain, averaged))
    assert parse([]).suite == "adapters"


def test_wide(table):
    rows = table(
        "wide", "fit: SVR", "solve: class", "step:", "predict: SVC", "load", "read", "help"
    )
    assert {row["feature"].partition(":")[0] for row in rows} == {
        *("fit", "solve", "step", "predict", "file", "command")
    }
    for row in rows:
        ratio = r", [\d.]+×" if row["peer"] else ""
        assert re.fullmatch(r"[\d.]+ m?s" + ratio, row["200 rows"]), row


def test_the_random_race(table):
    (row,) = table("wide", "draw 3:")
    assert re.fullmatch(r"draw 3: \w+\(kernel=.*\), 150 rows of sklearn's wine", row["fit"])
    assert float(row["faster by"]) > 0


def test_corners(table):
    *times, size = table("corners", "NuSVC", "time_limit", "predict 1", "pickled")
    assert [row["against"] for row in times] == ["scikit-learn", "no limit", *["LinearSVC"] * 2]
    assert all(float(row["faster by"]) > 0 for row in times)
    assert float(size["smaller by"]) > 0


def test_the_study_writes_its_report(table, tmp_path, monkeypatch):
    monkeypatch.setattr(backends, "GENERAL", ["cvxopt:form=primal"])
    monkeypatch.setattr(backends, "NATIVE", ["newton"])
    monkeypatch.setattr(backends, "TIME_LIMIT", 20.0)
    winners, *_, claims = table("backends", "penalized")
    fastest = [text.partition(", ")[0] for text in winners.values()]
    assert fastest == ["breast_cancer", "newton", "liblinear", "cvxopt:form=primal"]
    assert claims['said "solved"'] == "1"
    assert "cvxopt" in (tmp_path / "out" / "backends.html").read_text(encoding="utf-8")


def test_a_peer_counts_only_at_a_setting_that_is_accurate():
    def fit(X, y, model, tol):
        time.sleep(1e-3)
        return {"error": tol}

    entrants = [
        peers.Peer("loose", "numpy", fit, peers.decades(0, -2)),
        peers.Peer("tight", "numpy", fit, peers.decades(0, -9)),
        peers.Peer("broken", "numpy", lambda *_: 1 / 0, (1.0,)),
    ]
    rows = np.zeros((2, 1)), np.zeros(2)
    result = race.Race(parse(["--quick"]), *rows, model(), lambda _, a: a["error"] < 2e-4, 20)
    assert (result.run(entrants).winner.peer.name, result.winner.tol) == ("tight", 1e-4)
    assert "ZeroDivisionError" in result.entries[2].text
    # Beside a winner, one slow run could put the loose peer out before its last setting.
    alone = race.Race(parse(["--quick"]), *rows, model(), lambda _, a: a["error"] < 2e-4, 20)
    assert alone.run(entrants[:1]).entries[0].text == "never accurate"


def test_the_mean_counts_no_case_above_sixty():
    assert speed.summary([600.0, 0.6, None]) == (
        "1 of 3 cases have no ratio. Geometric mean of 2, counting none above 60: 6. Worst: 0.6."
    )


def test_the_linear_estimators_race_scikit_learns(table):
    rows = table("linear_svc", "abalone")
    assert [row["case"] for row in rows] == ["abalone", "abalone"]
    assert all(float(row["gap"]) <= 1e-6 and float(row["faster by"]) > 0 for row in rows)


def test_the_heavy_race_gives_a_lead_and_a_floor(table, monkeypatch):
    monkeypatch.setattr(heavy, "PEERS", {"oneDAL": "absent.svm", "LIBSVM": "sklearn.svm"})
    (row,) = table("heavy", "clusters")
    assert row["fastest peer"].startswith("LIBSVM")
    assert float(row["faster by"]) > 0
    assert float(row["gap"]) <= 1e-6
    assert row["floor"].endswith("ms")
