"""Selecting, summing up and tabulating rows by any column, with seeds and several criteria."""

import math
from dataclasses import replace

import numpy as np
import pytest

from svmopt import Comparison, InputError
from svmopt.study.results.table import Column, Table
from svmopt.study.row import Reading, Row
from tests.rows import row, seeded

# Times are 10 ms short of round numbers, so that their shifted means are round.
SWEEP = Comparison(
    row(
        f"{data}, C={C}",
        name,
        factor * C * (4 if (data, name) == ("wide", "admm:rho=1") else 1) - 0.01,
        data=data,
        parameters={"C": C},
        family=name.split(":")[0],
        choices=choices,
        metrics={"accuracy": 0.5 + C / 10},
    )
    for data in ("tall", "wide")
    for C in (1, 4)
    for name, choices, factor in [
        ("admm:rho=1", {"rho": 1, "tol": 0.5}, 0.1),
        ("admm:rho=2", {"rho": 2, "tol": 0.5}, 0.2),
        ("newton", {}, 0.3),
    ]
)


def test_select_takes_a_value_several_or_a_test():
    assert SWEEP.select(data="wide", C=4.0, rho=2).rows == [SWEEP.rows[10]]
    assert SWEEP.select(rho=np.array([2, 3])).rows == SWEEP.rows[1::3]
    assert SWEEP.select(rho=lambda rho: rho < 2).rows == SWEEP.rows[::3]
    assert SWEEP.select(rho=None).rows == SWEEP.rows[2::3]
    assert SWEEP.select(**{"option.tol": 0.5}).rows == SWEEP.select(family="admm").rows
    assert len(SWEEP.rows) == 12


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: SWEEP.select(dta="wide"), "no column 'dta'; did you mean 'data'"),
        (lambda: SWEEP.select(data="wide", C=2), "no C 2 with that data; it has 1, 4"),
        (lambda: SWEEP.summary("gamma"), "no column 'gamma'"),
        (lambda: SWEEP.summary("solved"), "'solved' of its own"),
        (lambda: SWEEP.profile(cost="peak_memory"), "admm:rho=1 recorded no peak_memory"),
        (lambda: SWEEP.profile(cost="accuracy"), "more accuracy is better"),
        (lambda: SWEEP.table("time"), "did you mean 'seconds'"),
        (lambda: SWEEP.time_to_gap("0.1"), "gap must be a number"),
        (lambda: SWEEP.export(__file__), "export takes a folder"),
        (lambda: SWEEP.table("status"), "does not hold numbers"),
        (lambda: SWEEP.table(by="data"), "one line for each problem, and data would not"),
        (lambda: SWEEP.table(best="high"), "best must be"),
    ],
)
def test_a_wrong_column_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_frames_have_a_column_for_the_data_and_each_parameter_option_and_metric():
    readings = Reading(1, 0.1, 0.5, 0.25, (0.6, 0.4)), Reading(2, 0.2, 1e-7, 1e-8, (0.9, 0.1))
    first = replace(SWEEP.rows[0], history=readings, metrics={"accuracy": 0.9, "error": 0.1})
    study = Comparison([first, Row("tall, C=1", "b", 1e-6, "error"), SWEEP.rows[-1]])
    frame = study.to_frame()[["data", "C", "rho", "option.tol", "accuracy", "metric.error"]]
    assert list(frame.iloc[0]) == ["tall", 1, 1, 0.5, 0.9, 0.1]
    history = study.history()
    assert list(history.data) == ["tall", "tall", "wide"]
    np.testing.assert_array_equal(
        history[["C", "rho", "error", "accuracy", "metric.error"]],
        [[1, 1, 0.25, 0.6, 0.4], [1, 1, 1e-8, 0.9, 0.1], [4, *[np.nan] * 4]],
    )


def test_a_summary_ranks_within_each_value_of_a_problems_column():
    frame = SWEEP.summary("data")
    assert list(frame.data) == ["tall"] * 3 + ["wide"] * 3
    assert list(frame.backend[[0, 3, 5]]) == ["admm:rho=1", "admm:rho=2", "admm:rho=1"]
    np.testing.assert_allclose(frame.mean_seconds + 0.01, [0.2, 0.4, 0.6, 0.4, 0.6, 0.8])
    assert list(frame.fastest) == [2, 0, 0, 2, 0, 0]
    assert list(frame.relative[[0, 3]]) == [1, 1]
    np.testing.assert_allclose(frame.accuracy, 0.75)


def test_a_summary_by_family_pools_its_backends():
    admm, newton = SWEEP.summary("family").itertuples()
    assert (admm.family, admm.runs, admm.problems, admm.fastest) == ("admm", 8, 4, 4)
    assert (admm.mean_seconds, newton.mean_seconds) == pytest.approx((0.39, 0.59))
    assert list(SWEEP.summary(["C", "rho"]).columns[:4]) == ["tol", "C", "family", "rho"]


def test_seeds_share_one_weight():
    """On p it has three seeds, and on q one so far. A lucky seed wins nothing."""
    study = Comparison(
        [
            *seeded("p", "random", [0.09, 0.39, 1.59]),
            row("p", "fixed", 0.195),
            *seeded("q", "random", [0.09]),
            row("q", "fixed", 0.36),
        ]
    )
    summary = study.summary().set_index("backend")
    assert summary.mean_seconds["random"] == pytest.approx(math.sqrt(0.4 * 0.1) - 0.01)
    assert list(summary.fastest) == [1, 1]
    assert list(study.profile().index) == pytest.approx([1, 2, 4])
    assert study.profile().to_dict("list") == {"random": [0.5, 1, 1], "fixed": [0.5, 0.5, 1]}
    assert study.time_to_gap([1e-6]).loc["p", "random"].item() == 0.39


def test_a_seed_that_fell_short_is_charged_and_counts_as_the_slowest():
    study = Comparison(
        [*seeded("p", "a", [0.09, None, 0.99]), *seeded("q", "a", [None, None, 9.0])]
    )
    [line] = study.summary().itertuples()
    assert (line.solved, line.success_rate, line.fastest) == (3, 0.5, 1)
    assert line.mean_seconds == pytest.approx((0.1 * 10 * 1 * 10 * 10 * 9.01) ** (1 / 6) - 0.01)
    assert study.profile().to_dict("list") == {"a": [0.5]}
    assert [line[1] for line in study.table().shown()[1:]] == ["990 ms†", "inaccurate"]


def test_a_profile_takes_any_cost_and_a_cost_of_zero_has_a_ratio():
    counts = {("p", "a"): 30, ("p", "b"): 10, ("q", "a"): 0, ("q", "b"): 50}
    study = Comparison(row(*place, 1.0, iterations=count) for place, count in counts.items())
    profile = study.profile(cost="iterations")
    assert list(profile.index) == [1, 3, 5]
    assert profile.to_dict("list") == {"a": [0.5, 1, 1], "b": [0.5, 0.5, 1]}


def test_rows_under_different_criteria_are_never_ranked_together():
    study = Comparison(
        row("p", backend, seconds * factor, criterion=criterion)
        for criterion, factor in (("", 0.01), ("gap", 1), ("objective", 0.1))
        for backend, seconds in (("a", 1.0), ("b", 2.0))
    )
    summary = study.summary()
    assert list(summary.criterion) == ["", "", "gap", "gap", "objective", "objective"]
    assert list(summary.relative) == pytest.approx([1, 2] * 3)
    assert list(summary.fastest) == [1, 0] * 3
    assert study.time_to_gap([1e-6]).loc["p", "a", "gap"].item() == 1
    for view in (study.profile, study.table, study.plot_profile, study.plot):
        with pytest.raises(InputError, match=r"select\(criterion="):
            view()
    with pytest.raises(InputError, match="different criteria"):
        study.plot("problem", "seconds")
    assert study.select(criterion="gap").table().shown()[1] == ["p", "1 s", "2 s"]


def scored(problem, backend, seconds, score, *status):
    return row(problem, backend, seconds, *status, metrics={"auc": score, "test_error": 1 - score})


RACE = Comparison(
    [
        scored("p", "a", 0.5, 0.75),
        scored("p", "b", 0.001, 0.875, "inaccurate"),  # the quickest and the best, but uncertified
        scored("p", "c", 0.25, 0.625),
        scored("q", "a", 0.12341, 0.5),
        scored("q", "b", 0.12349, 0.25),
        Row("q", "c", 1e-6, "out_of_memory"),
        scored("r", "a", 11.0, 0.5),
    ]
)


def test_the_table_has_the_best_in_bold_and_never_a_failure():
    assert RACE.table().to_latex().splitlines()[2:7] == [
        r"problem & a & b & c \\",
        r"\midrule",
        r"p & 500 ms & \textit{inaccurate} & \textbf{250 ms} \\",
        r"q & \textbf{123 ms} & \textbf{123 ms} & \textit{memory} \\",
        r"r & \textit{timeout} & - & - \\",
    ]
    assert RACE.table().to_csv().splitlines()[1:3] == [
        "p,0.5,inaccurate,0.25",
        "q,0.12341,0.12349,memory",
    ]


def test_a_table_of_a_metric_marks_a_model_that_fell_short():
    latex = RACE.table("auc").to_latex()
    assert r"p & \textbf{0.7500} & \textit{0.8750$^\dagger$} & 0.6250 \\" in latex
    assert r"\multicolumn{4}{l}{\footnotesize $^\dagger$ A run fell short" in latex
    assert "**0.6250**" in RACE.table("auc", best="min").to_markdown()
    assert "**0.2500**" in RACE.table("test_error").to_markdown()


def test_columns_can_stand_for_a_tables_problems():
    head, *_, last = SWEEP.select(family="newton").table(by=["data", "C"]).shown()
    assert (head, last) == (["data set", "C", "newton"], ["wide", "4", "1.19 s"])


def test_latex_gets_what_pdflatex_can_set():
    table = Table("", [Column("λ≤ε")], [("Ω--x`",)])
    assert r"$\lambda$$\le$$\varepsilon$ \\" in table.to_latex()
    assert r"$\Omega$-{}-x\textasciigrave{} \\" in table.to_latex()


def test_one_gap_may_stand_for_a_list():
    assert SWEEP.time_to_gap(0.1).equals(SWEEP.time_to_gap([0.1]))


def test_a_remark_on_many_runs_is_printed_once():
    rows = [row(name, "mine", 1.0, "unsupported", message="linear only") for name in "abc"]
    text = repr(Comparison([*rows, row("d", "mine", 1.0, "error", message="diverged")]))
    assert "mine on a, and in 2 more runs: linear only\nmine on d: diverged\n" in text
    assert text.count("linear only") == 1


def test_the_table_of_a_metric_leaves_out_the_problems_that_it_does_not_suit():
    rows = [
        row("labels", "a", 1.0, metrics={"accuracy": 0.9}),
        row("numbers", "a", 1.0, metrics={"r2": 0.5}),
        row("crashed", "a", 1.0, "error", objective=math.nan),
    ]
    assert [line[0] for line in Comparison(rows).table("accuracy").lines] == ["labels", "crashed"]
