"""The tables of a study's report."""

import math
from collections import defaultdict
from collections.abc import Sequence
from numbers import Real
from typing import Any

from svmopt.study.results import aggregates, pivot
from svmopt.study.results.columns import (
    FIELDS,
    distinct,
    grouped,
    named,
    seed_count,
    value_of,
    words,
)
from svmopt.study.results.table import Column, Table
from svmopt.study.row import CERTIFIED, Row, text_of

NOT_BEGUN = {"unsupported": "could not take the problem", "unavailable": "was not installed"}

_PROBLEM = Column("problem")
_BACKEND = Column("backend")
_TOL = Column("tol", "g")
_KKT_SOLVERS = {True: "its own", False: "svmopt's"}
_MOST_VALUES = 3  # of one setting that are spelled out


def _criterion(rows: Sequence[Row]) -> dict[str, Column]:
    """A column for the criterion, if the rows differ in it."""
    return {"criterion": Column("criterion")} if len(distinct(rows, "criterion")) > 1 else {}


def _seed(rows: Sequence[Row]) -> dict[str, Column]:
    """A column for the seed, if there are several."""
    return {"seed": Column("seed", "d")} if seed_count(rows) > 1 else {}


def _metrics(rows: Sequence[Row]) -> dict[str, Column]:
    return {name: Column(name, "#.4g") for name in named(rows, "metric")}


def _line(row: Row, names: Sequence[str]) -> list[Any]:
    return [getattr(row, name) if name in FIELDS else value_of(row, name) for name in names]


def outcome(row: Row) -> str:
    """A row's status, unless that would pass a late answer off as a success."""
    late = row.status in CERTIFIED and not row.solved
    return "certified after the time limit" if late else row.status


def remark(row: Row, with_gap: bool = True) -> str:
    """What a run has to add to its status."""
    if row.message or not row.claimed or row.claim_held:
        return row.message
    return f'claimed success ("{row.claim}")' + f" at a gap of {row.own_gap:.1e}" * with_gap


def remarks(rows: Sequence[Row]) -> Table:
    """A line for each run that fell short, or has something to add to its status."""
    remarkable = [row for row in rows if not row.solved or remark(row)]
    columns = {"problem": _PROBLEM, "backend": _BACKEND, "tol": _TOL}
    columns |= _criterion(rows) | _seed(rows)
    lines = [(*_line(row, list(columns)), outcome(row), remark(row)) for row in remarkable]
    heads = [*columns.values(), Column("status"), Column("remark")]
    return Table("Failures and refused claims", heads, lines)


def failures(rows: Sequence[Row]) -> Table:
    """The runs that fell short or claimed too much, with a line for each backend and cause."""
    failed = [row for row in rows if not row.solved or (row.claimed and not row.claim_held)]
    columns = {"backend": _BACKEND, "tol": _TOL} | _criterion(rows)
    seeded = bool(_seed(rows))
    lines = []
    for key, own in grouped(failed, *columns).items():
        causes = defaultdict(list)
        for row in own:
            causes[outcome(row), remark(row, with_gap=False)].append(row)
        for (status, said), runs in causes.items():
            worst = max((row.own_gap for row in runs if not math.isnan(row.own_gap)), default=None)
            problems = [_with_seeds(each, seeded) for each in grouped(runs, "problem").values()]
            lines.append((*key, status, len(runs), worst, said, "; ".join(problems)))
    heads = [*columns.values(), Column("status"), Column("runs", "d"), Column("worst gap", ".1e")]
    note = "Every run that fell short, or whose own claim of success the certificate refused."
    return Table("Failures", [*heads, Column("remark"), Column("problems")], lines, note)


def _with_seeds(runs: Sequence[Row], seeded: bool) -> str:
    seeds = [str(row.seed) for row in runs if seeded and row.seed is not None]
    return runs[0].problem + f" (seed{'s' * (len(seeds) > 1)} {', '.join(seeds)})" * bool(seeds)


def runs(rows: Sequence[Row], brief: bool = False) -> Table:
    """A line for each row. A brief table leaves out details, and what all rows have in common."""
    columns = {
        "problem": _PROBLEM,
        "backend": _BACKEND,
        "tol": _TOL,
        **_criterion(rows),
        **_seed(rows),
        "status": Column("status"),
        "gap": Column("gap", ".1e"),
        "kkt": Column("KKT", ".1e"),
        "objective": Column("objective", "#.8g"),
        "margin": Column("margin", "#.6g"),
        "support": Column("support", "d"),
        **_metrics(rows),
        "seconds": Column("time", "time"),
    }
    note = "Time is build and solve, without imports, compilation or certifying."
    if brief:
        for name in ("problem", "tol"):
            if len(distinct(rows, name)) == 1:
                del columns[name]
    else:
        if any(not math.isnan(row.solver_seconds) or row.solver_iterations for row in rows):
            columns["solver_seconds"] = Column("own time", "time")
            columns["solver_iterations"] = Column("own iterations", "d")
            note += " Own time and iterations are the inner solver's, without modelling."
        columns |= {"iterations": Column("iterations", "d"), "form": Column("form")}
    names = list(columns)
    return Table("Runs", list(columns.values()), [_line(row, names) for row in rows], note)


def summary(rows: Sequence[Row]) -> Table:
    """Successes, true claims and mean times."""
    frame = aggregates.summary(rows)
    not_begun = [status for status in NOT_BEGUN if frame[status].any()]
    means = frame.loc[:, "relative":"criterion"].columns[1:-1]  # of the metrics
    columns = {
        **_criterion(rows),
        "tol": _TOL,
        "backend": _BACKEND,
        "runs": Column("runs", "d"),
        "solved": Column("certified", "d"),
        **{status: Column(status, "d") for status in not_begun},
        "fastest": Column("fastest", "d"),
        "claims": Column("claims", "d"),
        "true_claims": Column("true claims", "d"),
        "mean_seconds": Column("mean time", "time"),
        "relative": Column("relative", ",.1f"),
        **{name: Column(f"mean {words(name)}", "#.4g") for name in means},
    }
    note = (
        'A claim is a solver\'s own "solved". The mean time is geometric, shifted by 10 ms, '
        "and a failure is charged the time limit."
    )
    if not_begun:
        note += f" So is an {' or '.join(not_begun)} run, though it never began."
    if _seed(rows):
        note += " A problem's seeds share one weight, and their median competes for fastest."
    lines = list(frame[list(columns)].itertuples(index=False))
    return Table("Summary", list(columns.values()), lines, note)


def time_to_gap(rows: Sequence[Row]) -> Table:
    """Times to each power of ten, down to the tightest tolerance."""
    tightest = min(row.tol for row in rows)
    gaps = [*(gap for gap in aggregates.GAPS if gap > tightest), tightest]
    lines = [(*place, *times) for place, *times in aggregates.time_to_gap(rows, gaps).itertuples()]
    columns = [_PROBLEM, _BACKEND, *_criterion(rows).values()]
    columns += [Column(f"{gap:g}", "time") for gap in gaps]
    note = "The first certified reading at or below each gap, in a run of any tolerance."
    note += " With seeds, it is their median." * bool(_seed(rows))
    return Table("Time to each gap", columns, lines, note)


def agreement(rows: Sequence[Row]) -> Table:
    """The worst differences of each backend's certified models."""
    frame = aggregates.agreement(rows)
    measures = ["objective", "margin", "predictions"]
    keys = _criterion(rows) | {"tol": _TOL, "backend": _BACKEND}
    lines = [
        (*place, len(own), int(own.bounds_overlap.sum()), *own[measures].max())
        for place, own in frame[frame.status.isin(CERTIFIED)].groupby(list(keys), sort=False)
    ]
    counts = Column("certified", "d"), Column("bounds overlap", "d")
    differences = Column("objective", ".1e"), Column("margin", ".1e"), Column("predictions", ".2%")
    note = (
        "The largest relative difference from the model with the least gap on each problem. "
        "Predictions are compared on a sample of the training rows."
    )
    return Table("Agreement", [*keys.values(), *counts, *differences], lines, note)


def setup(rows: Sequence[Row]) -> Table:
    """What ran, and under which rules. A backend's seeds share the line of its first."""
    columns = {"version": Column("version"), "threads": Column("threads", "d")}
    columns["time_limit"] = Column("time limit", "time")
    columns |= {name: Column(name) for name in ("polish", "assist", "criterion")}
    lines = []
    for (backend, *key), own in grouped(rows, "backend", *columns).items():
        options = [row.options for row in own if row.seed == own[0].seed]
        forms = [row.form for row in own if row.form]
        kkt = [_KKT_SOLVERS[row.own_kkt_solver] for row in own if row.own_kkt_solver is not None]
        lines.append((backend, _span(options), *key, _span(forms), _span(kkt)))
    heads = [_BACKEND, Column("options"), *columns.values(), Column("form"), Column("KKT solver")]
    return Table("Backends", heads, lines)


def settings(rows: Sequence[Row]) -> Table:
    """What each backend's solver was really given."""
    lines = []
    for (backend,), own in grouped(rows, "backend").items():
        given = defaultdict(list)
        for row in own:
            for name, value in row.settings.items():
                given[name].append(value)
        if given:
            lines.append((backend, ", ".join(f"{name}={_span(given[name])}" for name in given)))
    note = "All that each solver got on its last attempt, with a range where its runs differ."
    return Table("Settings", [_BACKEND, Column("settings")], lines, note)


def _span(values: Sequence[Any]) -> str:
    """Some values in a few words: the range of numbers, or the first few of anything else."""
    each = list({repr(value): value for value in values}.values())
    if each[1:] and all(isinstance(value, Real) and not isinstance(value, bool) for value in each):
        return f"{text_of(min(each))} to {text_of(max(each))}"
    return " or ".join([*map(text_of, each[:_MOST_VALUES]), *["…"] * (len(each) > _MOST_VALUES)])


def machines(rows: Sequence[Row]) -> Table:
    """Where it ran."""
    names = "host", "hardware", "software"
    lines = [(*place, len(own)) for place, own in grouped(rows, *names).items() if place[0]]
    return Table("Machines", [*map(Column, names), Column("runs", "d")], lines)


def races(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The rows of each criterion and tolerance, the tightest first, under a name fit for a file."""
    groups = grouped(rows, "tol", "criterion")
    criteria = distinct(rows, "criterion")
    known = {name: name if name in ("gap", "objective") else "earlier" for name in criteria}
    return {
        f"{tol:g}" + f"-{known[criterion]}" * (len(criteria) > 1): groups[tol, criterion]
        for tol, criterion in sorted(groups, key=lambda key: (not key[1], *key))
    }


def tables(rows: Sequence[Row]) -> dict[str, Table]:
    """Every table, under the name that its files get."""
    made = {"summary": summary(rows)}
    for race, own in races(rows).items():
        made[f"times-{race}"] = pivot.results(own)
        for number, metric in enumerate(named(own, "metric"), 1):
            made[f"metric-{number}-{race}"] = pivot.results(own, metric)
    makers = agreement, failures, remarks, runs, time_to_gap, setup, settings, machines
    return made | {make.__name__: make(rows) for make in makers}
