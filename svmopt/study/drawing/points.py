"""How the rows of a figure become lines, and the runs at one spot become a point."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, geometric_mean, median
from typing import Any, NamedTuple

from svmopt.plots import GAP_FLOOR
from svmopt.study.results.aggregates import median_cost
from svmopt.study.results.columns import COSTS, RESIDUALS, grouped, number_of, value_of
from svmopt.study.row import Row, text_of


class Point(NamedTuple):
    """The median and the range over seeds. Where there is nothing to show, y is not finite."""

    x: float
    y: float
    low: float
    high: float
    short: bool  # whether any of its runs fell short
    problems: int


def point(x: float, rows: Sequence[Row], y: str, geometric: bool) -> Point:
    """The runs of one line at one x. Over several problems, it is the mean of their points."""
    places = grouped(rows, "problem", "backend", "tol").values()
    # As in the summary, a failure among several problems is charged its time limit.
    charged = y == "seconds" and len(places) > 1 and any(row.solved for row in rows)
    spreads = [_spread(runs, y, charged) for runs in places]
    y_mid, low, high = (_mean(values, geometric) for values in zip(*spreads, strict=True))
    short = not all(row.solved for row in rows)
    return Point(x, y_mid, low, high, short, len({row.problem for row in rows}))


def _spread(runs: Sequence[Row], y: str, charged: bool) -> tuple[float, float, float]:
    """One place's median, least and greatest. A cost counts only if it bought a certificate."""
    values = [number_of(row, y) for row in runs if row.solved or y not in COSTS]
    values = [value for value in values if not math.isnan(value)]
    if y in RESIDUALS:
        values = [max(value, GAP_FLOOR) for value in values]
    middle = median(values) if values else math.nan
    if values and y in COSTS:
        middle = median_cost(runs, y)
    if not math.isfinite(middle):
        return (runs[0].time_limit if charged else math.nan,) * 3
    return middle, min(values), max(*values, middle)


def _mean(values: Sequence[float], geometric: bool) -> float:
    if len(values) == 1 or not all(map(math.isfinite, values)):
        return sum(values)
    return geometric_mean(values) if geometric and min(values) > 0 else fmean(values)


def line_of(row: Row, option: str) -> tuple[Any, ...]:
    """What the backends on one line of a sweep share: their family, and their other options."""
    if value_of(row, option) is None:
        return (row.backend,)
    swept = option.removeprefix("option.")
    others = [f"{name}={text_of(value)}" for name, value in row.choices.items() if name != swept]
    return value_of(row, "family"), frozenset(others)


def families(rows: Sequence[Row], option: str) -> dict[str, list[Row]]:
    """The lines of a sweep. Each is named by its family, and by what tells it from its kin."""
    lines: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for own in grouped(rows, "backend").values():
        lines[line_of(own[0], option)] += own
    named: dict[str, list[Row]] = {}
    for (name, *others), own in sorted(lines.items(), key=lambda line: -len(line[0])):
        if others:
            kin = [key[1] for key in lines if key[0] == name and key[1:]]
            name = ", ".join([name, *sorted(others[0] - frozenset.intersection(*kin))])
        named[f"{name} (default)" if name in named else name] = own
    return named
