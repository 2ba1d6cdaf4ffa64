"""Figures along the history: the gap, the objective error or a metric, by time or iterations."""

from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from svmopt.arrays.checks import Array
from svmopt.plots import GAP_FLOOR
from svmopt.study.drawing.canvas import BAND, Canvas, hollow, is_logarithmic, set_scale, set_ticks
from svmopt.study.results import columns
from svmopt.study.results.aggregates import readings_of
from svmopt.study.results.columns import RESIDUALS, grouped
from svmopt.study.row import Row

_MOST_MARKERS = 8  # on a line; more would hide it


class _Logs(NamedTuple):
    """Which axes are logarithmic."""

    x: bool
    y: bool


def tightest(rows: Sequence[Row]) -> list[list[Row]]:
    """For each backend, its runs at the tightest of its tolerances."""
    return [min(grouped(own, "tol").items())[1] for own in grouped(rows, "backend").values()]


def draw(canvas: Canvas, ax: Axes, rows: Sequence[Row], x: str, y: str, title: str) -> None:
    """The rows of one problem: a line for each backend, and a band if it has seeds."""
    columns.check_criterion(rows)
    entrants = [(runs, [_curve(row, x, y) for row in runs]) for runs in tightest(rows)]
    across, up = np.hstack([curve for _, curves in entrants for curve in curves])
    logs = _Logs(is_logarithmic(x, across[across > 0]), is_logarithmic(y, up))
    for runs, curves in entrants:
        _draw_backend(canvas, ax, runs, curves, logs)
    criterion = rows[0].criterion
    if y == "gap" or (y, criterion) == ("error", "objective"):
        ax.axhline(min(row.tol for row in rows), color="0.55", linewidth=0.7, zorder=1)
    set_scale(ax.xaxis, logs.x)
    set_scale(ax.yaxis, logs.y)
    if not len(up):
        ax.text(0.5, 0.7, "no run has a reading", ha="center", transform=ax.transAxes, size="small")
        ax.set(xticks=[], yticks=[])
    else:
        set_ticks(ax.xaxis, x)
        set_ticks(ax.yaxis, y)
    canvas.label(ax, title, columns.words(x), columns.words(y, criterion))


def _curve(row: Row, x: str, y: str) -> Array:
    """One run's readings, as [x or y, reading]. A gap or an error is the best so far."""
    curve = np.array([readings_of(row, x), readings_of(row, y)], float)
    curve = curve[:, np.isfinite(curve).all(axis=0)]
    # A rerun with fewer iterations took longer only by noise, which must not fold the line.
    curve[0] = np.minimum.accumulate(curve[0, ::-1])[::-1]
    if y in RESIDUALS:
        curve[1] = np.minimum.accumulate(curve[1]).clip(GAP_FLOOR)
    return curve


def _draw_backend(
    canvas: Canvas, ax: Axes, runs: Sequence[Row], curves: list[Array], logs: _Logs
) -> None:
    style = canvas.looks[runs[0].backend]
    if logs.x:
        curves = [curve[:, curve[0] > 0] for curve in curves]
    drawn = [(row, curve) for row, curve in zip(runs, curves, strict=True) if curve.size]
    notes = ["reruns"] * any(row.history_source == "reruns" for row in runs)
    if len(drawn) < len(runs):
        notes.append(f"{len(drawn)} of {len(runs)} seeds" if drawn else "no result")
    label = canvas.key(runs[0].backend, style, ", ".join(notes))
    if not drawn:
        return
    at, values = _aligned([curve for _, curve in drawn], logs)
    if len(drawn) > 1:
        ax.fill_between(
            at, np.nanmin(values, 0), np.nanmax(values, 0), color=style["color"], **BAND
        )
    # The line ends where the median seed did, and the band goes on to the last.
    within = at <= median_high(curve[0, -1] for _, curve in drawn)
    marked = _spread(_scaled(at[within], logs.x))
    ax.plot(at[within], np.nanmedian(values, 0)[within], label=label, markevery=marked, **style)
    if ends := [curve[:, -1] for row, curve in drawn if not row.solved]:
        canvas.fell_short = True
        ax.plot(*np.transpose(ends), **hollow(style))


def _scaled(values: Array, log: bool) -> Array:
    """Values as they are spaced on the page."""
    return np.log(values) if log else values


def _aligned(curves: list[Array], logs: _Logs) -> tuple[Array, Array]:
    """Each seed's line at every seed's readings, as x and [seed, x].

    They begin once all have a reading, or most have ended. A seed is NaN before its first
    reading, and keeps its last.
    """
    if len(curves) == 1:
        return curves[0][0], curves[0][1:]
    at = np.unique(np.concatenate([x for x, _ in curves]))
    start = min(max(x[0] for x, _ in curves), median_high(x[-1] for x, _ in curves))
    at = at[at >= start]
    places = _scaled(at, logs.x)
    values = np.array(
        [np.interp(places, _scaled(x, logs.x), _scaled(y, logs.y), np.nan) for x, y in curves]
    )
    return at, np.exp(values) if logs.y else values


def _spread(places: Array) -> list[int]:
    """Which points of a line get a marker: a few, evenly spaced, and the last."""
    if len(places) <= _MOST_MARKERS:
        return list(range(len(places)))
    wanted = np.linspace(places[0], places[-1], _MOST_MARKERS)[:-1]
    return sorted({*places.searchsorted(wanted).tolist(), len(places) - 1})
