"""What the rows add up to. Each function takes raw rows, and most return a data frame.

A place counts once, however many seeds it was run with. Rows under different criteria are never
measured against each other.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

import numpy as np
import pandas as pd

from svmopt.errors import InputError
from svmopt.study.results.columns import distinct, greater_is_better, grouped, named, number_of
from svmopt.study.row import Place, Row
from svmopt.study.samples import disagreement

SHIFT = 0.01  # seconds; it keeps the shortest runs from ruling a geometric mean
GAPS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)

_ROUNDING = 1e-9  # relative; by so much two true bounds may cross, as their sums are rounded


def level(rows: Sequence[Row]) -> list[Row]:
    """The rows of the problems that every backend ran: in an unfinished study, not all."""
    kept = []
    for own in grouped(rows, "criterion").values():
        backends = {row.backend for row in own}
        races = grouped(own, "problem", "tol").values()
        whole = [race for race in races if {row.backend for row in race} == backends]
        kept += [row for race in whole or races for row in race]
    return kept


def shifted_mean(places: Sequence[Sequence[float]]) -> float:
    """exp(mean(log(t + shift))) − shift, where the times at one place share one weight."""
    logs = [fmean([math.log(seconds + SHIFT) for seconds in times]) for times in places]
    return math.exp(fmean(logs)) - SHIFT


def median_cost(runs: Sequence[Row], cost: str = "seconds") -> float:
    """Over the seeds of one place. A run that fell short has an infinite cost."""
    costs = [number_of(row, cost) if row.solved else math.inf for row in runs]
    if any(map(math.isnan, costs)):
        raise InputError(f"{runs[0].backend} recorded no {cost}; select the backends that did")
    return median(costs)


def median_value(runs: Sequence[Row], name: str) -> float:
    """Over the runs that have a value, whether they fell short or not. NaN if none has."""
    values = [value for row in runs if not math.isnan(value := number_of(row, name))]
    return median(values) if values else math.nan


def summary(rows: Sequence[Row], by: Sequence[str] = ()) -> pd.DataFrame:
    """For each tolerance and backend: successes, runs never begun, claims, and the mean time.

    A column in `by` splits the study into races that are ranked apart. But the family and the
    options describe entrants, and pool the backends that agree in them.
    """
    of_backend = {"backend", "family", *named(rows, "option")}
    entrant = [name for name in by if name in of_backend] or ["backend"]
    if "backend" not in entrant:
        entrant = list(dict.fromkeys(["family", *entrant]))
    splits = list(dict.fromkeys(["criterion", "tol", *(n for n in by if n not in of_backend)]))
    races = grouped(level(rows), *splits)
    order = [{value: k for k, value in enumerate(distinct(rows, name))} for name in splits]
    order[1] = {tol: -k for tol, k in order[1].items()}  # the loosest first
    lines = []
    for key in sorted(races, key=lambda key: [k[v] for k, v in zip(order, key, strict=True)]):
        criterion, *race = zip(splits, key, strict=True)
        for who, scores in _ranked(races[key], entrant):
            if clash := set(by) & set(scores):
                raise InputError(f"a summary has a column {clash.pop()!r} of its own")
            lines.append(dict([*race, *zip(entrant, who, strict=True), *scores.items(), criterion]))
    return pd.DataFrame(lines)


def _ranked(rows: list[Row], entrant: list[str]) -> list[tuple[Any, dict[str, Any]]]:
    """Each entrant of one race with its scores, the quickest first."""
    wins = _wins(rows)
    entrants = grouped(rows, *entrant)
    lines = {who: _scores(own, wins) for who, own in entrants.items()}
    quickest = min(line["mean_seconds"] for line in lines.values())
    for line in lines.values():
        line["relative"] = line["mean_seconds"] / quickest if quickest else math.nan
    for metric in named(rows, "metric"):
        tested = {row.problem for row in rows if not math.isnan(number_of(row, metric))}
        for who, line in lines.items():
            own = [row for row in entrants[who] if row.problem in tested]
            line[f"metric.{metric}" if metric in line else metric] = _mean_value(own, metric)
    return sorted(lines.items(), key=lambda item: _rank(item[1]))


def _rank(line: dict[str, Any]) -> tuple[float, float]:
    return line["mean_seconds"], -line["success_rate"]


def _wins(rows: list[Row]) -> set[tuple[str, str]]:
    """Each problem, with the backend whose median run solved it first."""
    wins = set()
    for (problem,), own in grouped(rows, "problem").items():
        times = {name: median_cost(runs) for (name,), runs in grouped(own, "backend").items()}
        least = min(times.values())
        wins |= {(problem, name) for name in times if times[name] == least < math.inf}
    return wins


def _mean_value(rows: Sequence[Row], name: str) -> float:
    """NaN if a place has no value, since a mean of the rest would compare with no other."""
    values = [median_value(runs, name) for runs in grouped(rows, "problem", "backend").values()]
    return sum(values) / len(values) if values else math.nan


def _scores(rows: list[Row], wins: set[tuple[str, str]]) -> dict[str, Any]:
    places = grouped(rows, "problem", "backend")
    charged = [[r.seconds if r.solved else r.time_limit for r in runs] for runs in places.values()]
    return {
        "runs": len(rows),
        "solved": sum(row.solved for row in rows),
        "unsupported": sum(row.status == "unsupported" for row in rows),
        "unavailable": sum(row.status == "unavailable" for row in rows),
        "success_rate": fmean([fmean([row.solved for row in runs]) for runs in places.values()]),
        "fastest": len({problem for problem, _ in wins.intersection(places)}),
        "claims": sum(row.claimed for row in rows),
        "true_claims": sum(row.claim_held for row in rows),
        "problems": len({row.problem for row in rows}),
        "mean_seconds": shifted_mean(charged),
    }


def profile(rows: Sequence[Row], cost: str = "seconds") -> pd.DataFrame:
    """The share of problems solved within each ratio of the least cost, by Dolan and Moré.

    The rows have one tolerance and one criterion.
    """
    if greater_is_better(rows, cost):
        raise InputError(f"a profile needs a cost, and more {cost} is better; try table({cost!r})")
    places = grouped(level(rows), "problem", "backend")
    costs = pd.Series({place: median_cost(runs, cost) for place, runs in places.items()})
    if costs.min() < 0:
        raise InputError(f"a profile needs a cost that is never negative, and {cost} is")
    # A cost of 0 has no ratio, so it counts as the least that was seen above 0.
    costs = costs.clip(lower=min(costs[(costs > 0) & (costs < np.inf)], default=1.0))
    table = costs.unstack().reindex(columns=distinct(rows, "backend"))
    ratios = table.div(table.min(axis=1), axis=0).to_numpy()
    steps = np.union1d([1.0], ratios[np.isfinite(ratios)])
    within = [np.sort(own).searchsorted(steps, "right") / len(own) for own in ratios.T]
    return pd.DataFrame(dict(zip(table, within, strict=True)), pd.Index(steps, name="ratio"))


def history(rows: Sequence[Row]) -> pd.DataFrame:
    """Every certified reading of every row, beside what describes its run."""
    about = ["seed", "criterion", "data", "n_rows", "n_features", "family", "status", "solved"]
    about = list(dict.fromkeys([*about, *named(rows, "parameter"), *named(rows, "option")]))
    runs = pd.DataFrame([row.columns for row in rows], columns=[*Place._fields, *about])
    runs["source"] = [row.history_source for row in rows]
    frame = runs.loc[runs.index.repeat([len(row.history) for row in rows])].reset_index(drop=True)
    along = ["iteration", "seconds", "gap", "error", *named(rows, "metric")]
    for name in along:
        frame[name] = [value for row in rows for value in readings_of(row, name)]
    return frame[[*Place._fields, *along[:3], "source", *along[3:], *about]]


def readings_of(row: Row, name: str) -> list[float]:
    """A column along a row's history: NaN where it was not measured."""
    return row.along_history(name) or [math.nan] * len(row.history)


def time_to_gap(rows: Sequence[Row], gaps: Sequence[float]) -> pd.DataFrame:
    """For each problem and backend, the first time at which a run of any tolerance had each gap.

    Over seeds it is the median. Rows of several criteria give the index a level for that.
    """
    names = ["problem", "backend"] + ["criterion"] * (len(distinct(rows, "criterion")) > 1)
    groups = grouped(rows, *names)
    lines = []
    for group in groups.values():
        seeds = [_first_times(runs, gaps) for runs in grouped(group, "seed").values()]
        lines.append([median(times) for times in zip(*seeds, strict=True)])
    index = pd.MultiIndex.from_tuples(list(groups), names=names)
    return pd.DataFrame(lines, index, pd.Index(gaps, name="gap")).replace(math.inf, math.nan)


def _first_times(rows: Sequence[Row], gaps: Sequence[float]) -> list[float]:
    readings = sorted((point.seconds, point.gap) for row in rows for point in row.history)
    return [next((t for t, got in readings if got <= gap), math.inf) for gap in gaps]


def agreement(rows: Sequence[Row]) -> pd.DataFrame:
    """Each row that has a model, against the one with the least gap on its problem."""
    lines = []
    with_models = (row for row in rows if not math.isnan(row.gap))
    for group in grouped(with_models, "criterion", "problem").values():
        best = min(group, key=lambda row: (row.gap, row.objective))
        for row in group:
            slack = _ROUNDING * max(abs(row.objective), abs(best.objective))
            overlap = row.dual <= best.objective + slack and best.dual <= row.objective + slack
            differences = (
                _relative(row.objective, best.objective),
                _relative(row.margin, best.margin),
                disagreement(row.predictions, best.predictions, row.task, row.n_rows or 1),
            )
            found = row.status, best.backend, overlap, *differences
            lines.append((*row.place, *found, row.seed, row.criterion))
    columns = ["problem", "backend", "tol", "status", "reference", "bounds_overlap"]
    columns += ["objective", "margin", "predictions", "seed", "criterion"]
    return pd.DataFrame(lines, columns=columns)


def _relative(ours: float, theirs: float) -> float:
    if ours == theirs or math.isinf(ours - theirs):
        return float(ours != theirs)
    return abs(ours - theirs) / max(abs(ours), abs(theirs))
