"""The table of a paper: a line for each problem, a column for each backend, the best in bold."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from svmopt.errors import InputError
from svmopt.study.results import columns
from svmopt.study.results.aggregates import median_cost, median_value
from svmopt.study.results.columns import COSTS, COUNTS, RESIDUALS, TIMES, distinct, grouped
from svmopt.study.results.table import Column, Entry, Table
from svmopt.study.row import CERTIFIED, Row, text_of

_DAGGER = "†"
_FAILURES = {  # short, since a column is as wide as its widest entry
    **dict.fromkeys(["time_limit", *CERTIFIED], "timeout"),
    "iteration_limit": "max. iter.",
    "out_of_memory": "memory",
    "unsupported": "n/a",
    "unavailable": "n/a",
}


def results(
    rows: Sequence[Row], name: str = "seconds", best: str | None = None, by: Sequence[str] = ()
) -> Table:
    """One column of the rows, which have one tolerance and criterion, as problems × backends.

    The columns in `by` name each problem, in place of its own name.
    """
    by = by or ["problem"]
    if best is None:
        best = "max" if columns.greater_is_better(rows, name) else "min"
    if best not in ("min", "max"):
        raise InputError(f'best must be "min" or "max", not {best!r}')
    backends = distinct(rows, "backend")
    style = Column("", _style(name))
    metrics = columns.named(rows, "metric")
    lines: list[list[Any]] = []
    for key, own in _problems(rows, by).items():
        if name in metrics and _lacks(own, name):
            continue
        places = grouped(own, "backend")
        entries = [_entry(places.get((backend,), []), name) for backend in backends]
        entries = _with_best(entries, style, best) if backends[1:] else entries
        lines.append([*("-" if v is None else text_of(v) for v in key), *entries])
    what = columns.words(name, rows[0].criterion)
    note = f"The {'least' if best == 'min' else 'greatest'} on each line is in bold."
    if len(rows) > len(grouped(rows, "problem", "backend")):
        note += " With seeds, an entry is their median."
    marked = any(entry.mark == _DAGGER for line in lines for entry in line[len(by) :])
    return Table(
        f"{what[:1].upper()}{what[1:]} at {columns.standard(rows[0].criterion, rows[0].tol)}",
        [
            *(Column(columns.words(head)) for head in by),
            *(Column(backend, style.style) for backend in backends),
        ],
        lines,
        note,
        f"{_DAGGER} A run fell short of the tolerance." * marked,
    )


def _problems(rows: Sequence[Row], by: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    groups = grouped(rows, *by)
    if not len(groups) == len(distinct(rows, "problem")) == len(grouped(rows, "problem", *by)):
        raise InputError(
            f"a table has one line for each problem, and {' and '.join(by)} would not; "
            "name all that the problems differ in, or select some of them"
        )
    return groups


def _lacks(rows: Sequence[Row], metric: str) -> bool:
    """Whether a problem has models, and no such metric: a regression has no accuracy."""
    has_models = any(not math.isnan(row.objective) for row in rows)
    return has_models and metric not in columns.named(rows, "metric")


def _style(name: str) -> str:
    styles = {"time": TIMES, ",.0f": COUNTS, ".1e": RESIDUALS, "bytes": {"peak_memory"}}
    styles["#.8g"] = {"objective", "dual", "reference"}
    return next((style for style, names in styles.items() if name in names), "#.4g")


def _entry(runs: Sequence[Row], name: str) -> Entry:
    """One place. What a failure cost is no result, so a word stands for it; its model is one."""
    failed = [row.status for row in runs if not row.solved]
    value = median_value(runs, name)
    if not failed:
        return Entry(value)
    if name in COSTS and not math.isnan(value):
        value = median_cost(runs, name)
    if math.isfinite(value):
        return Entry(value, _DAGGER)
    [(status, _)] = Counter(failed).most_common(1)
    return Entry(math.nan, _FAILURES.get(status, status))


def _with_best(entries: list[Entry], style: Column, best: str) -> list[Entry]:
    """Mark the best that did not fall short, and any that a reader cannot tell from it."""
    sound = [entry.value for entry in entries if not entry.mark and not math.isnan(entry.value)]
    if not sound:
        return entries
    shown = style.show(min(sound) if best == "min" else max(sound))
    return [entry._replace(best=style.show(entry) == shown) for entry in entries]
