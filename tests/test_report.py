"""Metrics on rows whose answers can be worked out on paper, and what is written from them."""

import base64
import csv
import html
import math
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from svmopt import Comparison, InputError
from svmopt.study import samples
from svmopt.study.results import findings
from svmopt.study.results.table import Column, Table
from svmopt.study.row import Reading, Row
from tests.rows import row, seeded

FORMAT_1 = Path(__file__).parent / "data" / "study-format-1.csv"


STUDY = Comparison(
    [
        row("p", "a", 0.09),
        row("p", "b", 0.99),
        row("q", "a", 0.39),
        row("q", "b", 0.001, "inaccurate", gap=0.1),  # quick, and wrong
    ]
)


def test_the_mean_is_shifted_and_charges_a_failure_the_limit():
    a, b = STUDY.summary().itertuples()
    assert (a.backend, a.solved, a.fastest, a.claims, a.true_claims) == ("a", 2, 2, 2, 2)
    assert (b.success_rate, b.fastest, b.claims, b.true_claims) == (0.5, 0, 2, 1)
    assert a.mean_seconds == pytest.approx(math.sqrt(0.1 * 0.4) - 0.01)
    assert b.mean_seconds == pytest.approx(math.sqrt(1 * 10) - 0.01)
    assert b.relative == pytest.approx(b.mean_seconds / 0.19)


def test_an_answer_after_the_limit_is_no_success_and_polish_makes_no_claim_true():
    late, polished = row("p", "a", 11.0), row("p", "b", 1.0, own_gap=1e-3)
    assert (late.solved, late.claim_held) == (False, True)
    assert (polished.solved, polished.claim_held) == (True, False)


def test_a_profile_gives_a_wrong_answer_no_credit():
    profile = STUDY.profile()
    assert list(profile.index) == pytest.approx([1, 11])
    assert profile.to_dict("list") == {"a": [1, 1], "b": [0, 0.5]}
    with pytest.raises(InputError, match="no tol"):
        STUDY.profile(1e-3)


def test_an_unfinished_problem_is_left_out_of_means_and_profiles():
    unfinished = Comparison([*STUDY.rows, row("r", "a", 5.0)])
    assert unfinished.summary().equals(STUDY.summary())
    assert unfinished.profile().equals(STUDY.profile())
    assert "unfinished" in findings.findings(unfinished.rows)[-1]


def test_time_to_gap_takes_the_first_reading_of_any_run():
    history = Reading(1, 0.1, 0.5), Reading(2, 0.2, 1e-2), Reading(3, 0.9, 1e-7)
    study = Comparison(
        [row("p", "a", 0.9, history=history), row("p", "a", 0.5, gap=1e-4, tol=1e-3)]
    )
    times = study.time_to_gap([0.1, 1e-3, 1e-6, 1e-9]).loc["p", "a"]
    np.testing.assert_array_equal(times, [0.2, 0.5, 0.9, np.nan])
    assert list(study.history().gap) == [0.5, 1e-2, 1e-7, 1e-4]


def test_agreement_is_with_the_least_gap():
    def labels(*bits):
        return {"predictions": samples._text(np.packbits(bits), "u1"), "n_rows": len(bits)}

    off = row("p", "off", 1.0, objective=12.5, dual=10.5, margin=0.9, **labels(1, 1, 0, 0))
    lines = Comparison([off, row("p", "best", 1.0, gap=1e-9, **labels(1, 0, 0, 0))]).agreement()
    assert list(lines.reference) == ["best", "best"]
    assert list(lines.bounds_overlap) == [False, True]
    measures = lines[["objective", "margin", "predictions"]]
    np.testing.assert_allclose(measures, [[0.2, 0.1, 0.25], [0, 0, 0]])


def test_the_findings_name_the_winner_and_the_false_claims():
    assert findings.findings(STUDY.rows) == [
        "To a gap of 1e-06, a was fastest, certifying 2 of 2 problems in a mean of 190 ms.",
        "Second at 1e-06 was b, taking 16.6 times as long, certifying 1.",
        'b said "solved" in 2 runs; the certificate refused 1.',
        "b fell short in 1 of 2 runs: inaccurate.",
    ]


def test_a_run_that_never_began_is_told_from_a_failure():
    refused = row("q", "b", math.nan, "unsupported", gap=math.nan, claimed=False)
    rows = [*STUDY.rows[:3], refused]
    assert findings.findings(rows)[2:] == [
        "b could not take the problem in 1 of 2 runs; means and profiles count that a failure."
    ]
    table = Comparison(rows).tables()["summary"]
    assert [line[4] for line in table.shown()] == ["unsupported", "0", "1"]
    assert table.note.endswith("So is an unsupported run, though it never began.")
    assert "unsupported" not in str(STUDY.tables()["summary"])


def test_text_is_flush_left_and_numbers_flush_right_and_nothing_is_cut():
    long = "n" * 200
    columns = [Column("name"), Column("time", "time"), Column("note")]
    table = Table("", columns, [("007", 0.5, "NA"), (long, math.nan, "")])
    assert str(table).split("\n") == [
        f"{'name':200}    time  note",
        f"{'007':200}  500 ms  NA",
        f"{long}       -",
    ]
    assert table.to_csv() == f"name,time,note\n007,0.5,NA\n{long},,\n"
    assert table.to_markdown().split("\n")[1].split() == ["|", "---", "|", "--:", "|", "---", "|"]
    assert "007 & 500 ms & NA \\\\\n" + long in table.to_latex()
    empty = Table("", columns, [])
    assert (str(empty), empty.to_csv()) == ("name  time  note", "name,time,note\n")
    assert "name & time & note" in empty.to_latex()


NAME = r"=<script>$\x$|_&%"


@pytest.fixture(scope="module")
def named():
    """A real row on two features, under names that mean something in every format."""
    real = Comparison.load(FORMAT_1).rows[0]
    return Comparison([replace(real, problem=NAME, backend=name) for name in (NAME, "_b")])


def test_the_report_is_self_contained_and_names_stay_text(named, tmp_path):
    named.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert re.search(r"<h1>To a gap of 1e-06, =&lt;script&gt;", page)
    addresses = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(addresses) == 3  # a profile, gap against time, boundaries
    for address in addresses:
        image = base64.b64decode(address.removeprefix("data:image/svg+xml;base64,"), validate=True)
        texts = [text.strip() for text in ElementTree.fromstring(image).itertext()]
        assert any(text.startswith(NAME) for text in texts)
        assert any(text.startswith("_b") for text in texts)


def test_exports_keep_names_as_text(named, tmp_path):
    files = {path.name: path.read_bytes() for path in named.export(tmp_path / "paper")}
    assert {path.name for path in (tmp_path / "paper").iterdir()} == set(files)
    assert files["profile-1e-06.png"].startswith(b"\x89PNG")
    assert files["boundary-1.pdf"].startswith(b"%PDF")
    first = next(csv.DictReader(files["runs.csv"].decode().splitlines()))
    assert (first["backend"], float(first["time"])) == (f"'{NAME}", named.rows[0].seconds)
    assert rb"| =\<script\>\$\\x\$\|\_\&% |" in files["runs.md"]
    escaped = rb"=\textless{}script\textgreater{}\$\textbackslash{}x\$\textbar{}\_\&\% &"
    assert escaped in files["runs.tex"]


def test_a_study_in_which_everything_failed_still_has_a_report(tmp_path):
    study = Comparison([Row("p", "a", 1e-6, "error", message="it broke")])
    study.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h1>No backend certified a gap of 1e-06" in page
    assert "it broke" in page
    assert study.history().empty


def test_no_output_replaces_a_study_file(tmp_path):
    (rows := tmp_path / "summary.csv").write_bytes(FORMAT_1.read_bytes())
    with pytest.raises(InputError, match="holds a study's rows"):
        STUDY.export(tmp_path)
    with pytest.raises(InputError, match=r"must end in \.html"):
        STUDY.report(rows)
    assert rows.read_bytes() == FORMAT_1.read_bytes()


def test_the_printed_study_says_whether_the_optimal_models_agree():
    best, near = row("p", "a", 1.0, gap=1e-9), row("p", "b", 1.0, margin=0.98)
    assert "agree. Largest differences: objective 0%, margin 2%." in str(Comparison([best, near]))
    liar = row("p", "c", 1.0, objective=8.0, dual=7.0)
    assert "The bounds of c contradict" in str(Comparison([best, near, liar]))
    assert "agree" not in str(Comparison([best, row("p", "d", 1.0, "time_limit")]))


def page_of(study, folder):
    study.report(folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8").split("<body>")[1]


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def test_the_report_opens_with_its_finding_a_figure_and_the_rule_and_shows_what_ran(tmp_path):
    ran = {"criterion": "objective", "version": "inner 4.2", "solver_seconds": 0.0123}
    ran |= {"metrics": {"accuracy": 0.875}, "own_kkt_solver": False, "multipliers": "no"}
    rows = [
        row(problem, "a", 0.1, settings={"eps": eps, "polishing": False}, **ran)
        for problem, eps in (("p", 1e-6), ("q", 1e-8))
    ]
    page = page_of(Comparison(rows), tmp_path)
    order = ["<h1>To an objective error of 1e-06, a", "<img", "one certified lower bound", "<table"]
    assert [page.index(part) for part in order] == sorted(page.index(part) for part in order)
    text = text_of(page)
    assert "No multipliers came from a." in text
    for shown in ("eps=1e-08 to 1e-06, polishing=False", "inner 4.2", "12.3 ms", "0.8750"):
        assert shown in text
    assert "svmopt's" in text


def test_failures_hold_every_run_that_fell_short_grouped_by_cause():
    silent = {"claimed": False}
    rows = [
        *seeded("p", "a", [None, 1.0, None]),
        *seeded("q", "a", [1.0, None, 1.0]),
        row("p", "b", 9.99, "time_limit", gap=0.5, **silent),
        row("q", "b", 9.99, "time_limit", gap=0.25, **silent),
        row("p", "c", 11.0),
        row("q", "c", 1.0, message="a metric raised"),
    ]
    tables = Comparison(rows).tables()
    assert [line[2:] for line in tables["failures"].lines] == [
        ("inaccurate", 3, 0.1, 'claimed success ("")', "p (seeds 0, 2); q (seed 1)"),
        ("time_limit", 2, 0.5, "", "p; q"),
        ("certified after the time limit", 1, 1e-7, "", "p"),
    ]
    assert len(tables["remarks"].lines) == 7
    assert findings.findings(rows)[-1] == "c has a remark on 1 certified run: a metric raised"


def test_a_report_ranks_each_criterion_apart(tmp_path):
    rows = [
        row(problem, backend, seconds, criterion=criterion)
        for problem in "pq"
        for backend, seconds, criterion in [("new", 2.0, "gap"), ("old", 1.0, "")]
    ]
    text = text_of(page_of(Comparison(rows), tmp_path))
    assert "To a gap of 1e-06, new was the only backend to get there" in text
    assert "(in rows with no criterion), old was the only backend to get there" in text
    assert "2 rules, and each is ranked apart" in text
    assert "unfinished" not in text
    tables = Comparison(rows).tables()
    assert [column.head for column in tables["times-1e-06-gap"].columns] == ["problem", "new"]
    assert [column.head for column in tables["times-1e-06-earlier"].columns] == ["problem", "old"]
