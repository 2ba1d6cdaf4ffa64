"""What the rows add up to. Each function takes raw rows, and returns a data frame."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from svmopt.study.row import Row
from svmopt.study.samples import disagreement

SHIFT = 0.01  # seconds; it keeps the shortest runs from ruling a geometric mean
GAPS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)

_INSTANT = 1e-9  # seconds; a time of 0 has no ratio
_ROUNDING = 1e-9  # relative; by so much two true bounds may cross, as their sums are rounded


def grouped(rows: Iterable[Row], *names: str) -> dict[tuple[object, ...], list[Row]]:
    """Rows by some of their fields, in the order of first appearance."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(getattr(row, name) for name in names)].append(row)
    return groups


def level(rows: Sequence[Row]) -> list[Row]:
    """The rows of the problems that every backend ran: in an unfinished study, not all."""
    backends = len({row.backend for row in rows})
    counts = Counter((row.problem, row.tol) for row in rows)
    return [row for row in rows if counts[row.problem, row.tol] == backends] or list(rows)


def shifted_mean(seconds: Sequence[float]) -> float:
    """exp(mean(log(t + shift))) − shift."""
    return float(np.exp(np.log(np.add(seconds, SHIFT)).mean()) - SHIFT)


def summary(rows: Sequence[Row]) -> pd.DataFrame:
    """For each tolerance and backend: successes, runs never begun, claims, and the mean time."""
    rows = level(rows)
    lines = []
    least = {
        place: min((row.seconds for row in group if row.solved), default=math.nan)
        for place, group in grouped(rows, "problem", "tol").items()
    }
    for (tol, backend), group in grouped(rows, "tol", "backend").items():
        solved = [row for row in group if row.solved]
        charged = [row.seconds if row.solved else row.time_limit for row in group]
        lines.append(
            {
                "tol": tol,
                "backend": backend,
                "runs": len(group),
                "solved": len(solved),
                "unsupported": sum(row.status == "unsupported" for row in group),
                "unavailable": sum(row.status == "unavailable" for row in group),
                "success_rate": len(solved) / len(group),
                "fastest": sum(row.seconds == least[row.problem, tol] for row in solved),
                "claims": sum(row.claimed for row in group),
                "true_claims": sum(row.claim_held for row in group),
                "mean_seconds": shifted_mean(charged),
            }
        )
    frame = pd.DataFrame(lines)
    frame["relative"] = frame.mean_seconds / frame.groupby("tol").mean_seconds.transform("min")
    order = ["tol", "mean_seconds", "solved"]
    return frame.sort_values(order, ascending=[False, True, False], ignore_index=True)


def profile(rows: Sequence[Row]) -> pd.DataFrame:
    """For rows at one tolerance: the share solved within each ratio of the fastest time."""
    problems = grouped(level(rows), "problem")
    ratios: dict[str, list[float]] = {row.backend: [] for row in rows}
    for group in problems.values():
        times = {row.backend: max(row.seconds, _INSTANT) for row in group if row.solved}
        for backend, seconds in times.items():
            ratios[backend].append(seconds / min(times.values()))
    steps = np.unique(np.concatenate([[1.0], *ratios.values()]))
    within = {name: np.sort(own).searchsorted(steps, "right") for name, own in ratios.items()}
    return pd.DataFrame(within, index=pd.Index(steps, name="ratio")) / len(problems)


def history(rows: Sequence[Row]) -> pd.DataFrame:
    """Every certified reading of every row."""
    lines = [(*row.place, *point[:3], row.history_source) for row in rows for point in row.history]
    columns = ["problem", "backend", "tol", "iteration", "seconds", "gap", "source"]
    return pd.DataFrame(lines, columns=columns)


def time_to_gap(rows: Sequence[Row], gaps: Sequence[float]) -> pd.DataFrame:
    """For each problem and backend, the first time at which any of its runs had each gap."""
    groups = grouped(rows, "problem", "backend")
    lines = []
    for group in groups.values():
        readings = sorted((point.seconds, point.gap) for row in group for point in row.history)
        lines.append([next((t for t, got in readings if got <= gap), math.nan) for gap in gaps])
    index = pd.MultiIndex.from_tuples(list(groups), names=["problem", "backend"])
    return pd.DataFrame(lines, index=index, columns=pd.Index(gaps, name="gap"))


def agreement(rows: Sequence[Row]) -> pd.DataFrame:
    """Each row that has a model, against the one with the least gap on its problem."""
    lines = []
    for group in grouped((row for row in rows if not math.isnan(row.gap)), "problem").values():
        best = min(group, key=lambda row: (row.gap, row.objective))
        for row in group:
            slack = _ROUNDING * max(abs(row.objective), abs(best.objective))
            overlap = row.dual <= best.objective + slack and best.dual <= row.objective + slack
            differences = (
                _relative(row.objective, best.objective),
                _relative(row.margin, best.margin),
                disagreement(row.predictions, best.predictions, row.task, row.n_rows or 1),
            )
            lines.append((*row.place, row.status, best.backend, overlap, *differences))
    columns = ["problem", "backend", "tol", "status", "reference", "bounds_overlap"]
    return pd.DataFrame(lines, columns=[*columns, "objective", "margin", "predictions"])


def _relative(ours: float, theirs: float) -> float:
    if ours == theirs or math.isinf(ours - theirs):
        return float(ours != theirs)
    return abs(ours - theirs) / max(abs(ours), abs(theirs))
