"""A study's figures. They are made without pyplot, so they need no display and no closing."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from svmopt.plots import COLOURS, GAP_FLOOR, draw_scene, tidy
from svmopt.problems.tasks import Target
from svmopt.study import metrics
from svmopt.study.row import Row, one_line
from svmopt.study.samples import has_points, target_of, unpack_sketch

Styles = dict[str, dict[str, Any]]

MOST_PROBLEMS = 12  # that get figures of their own; `plot_convergence` draws any other
_SIZE = 6.4, 3.6  # inches: a page's text width, at 16 to 9
_LEGEND_LINE = 0.19  # inches for each backend in a legend
_LEGEND_MARGIN = 0.8  # inches above and below it
_MOST_MARKERS = 12  # on a profile's line; more would hide it


def styles(rows: Sequence[Row]) -> Styles:
    """A colour and a marker for each backend, the same in every figure."""
    looks = zip(itertools.cycle(COLOURS), itertools.cycle("osD^vPX"))
    backends = dict.fromkeys(row.backend for row in rows)
    return {name: {"color": c, "marker": m} for name, (c, m) in zip(backends, looks, strict=False)}


def _plain(name: str, most: int = 70) -> str:
    """A name that fits, and that matplotlib will not read as mathematics."""
    return one_line(name, most).replace("$", r"\$")


def _axes(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(_SIZE, layout="constrained")
    ax = figure.subplots()
    ax.set(xlabel=x, ylabel=y, xscale="log")
    ax.set_title(title, loc="left", fontsize="medium")
    tidy(ax)
    return figure, ax


def _finish(figure: Figure, ax: Axes, lines: dict[str, Line2D], unit: Any) -> Figure:
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: unit(value)))
    ax.xaxis.set_minor_formatter(NullFormatter())
    if lines:
        names = [_plain(name, 34) for name in lines]
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        ax.legend(lines.values(), names, fontsize="small", **place)
        figure.set_figheight(max(_SIZE[1], _LEGEND_MARGIN + _LEGEND_LINE * len(lines)))
    return figure


def profile(rows: Sequence[Row], looks: Styles) -> Figure:
    """The performance profile of rows at one tolerance."""
    shares = metrics.profile(rows)
    count = len({row.problem for row in metrics.level(rows)})
    title = f"Certified to a gap of {rows[0].tol:g}, on {count:,} problem{'s' * (count > 1)}"
    figure, ax = _axes(title, "time allowed, as a multiple of the fastest", "problems certified")
    ratios = np.append(shares.index, max(2 * shares.index[-1], 4))  # with room for the last step
    lines = {}
    for name in shares.mean().sort_values(ascending=False, kind="stable").index:
        own = np.append(shares[name], shares[name].iloc[-1])
        rises = np.flatnonzero(np.diff(own, prepend=0))
        marked = rises[:: 1 + len(rises) // _MOST_MARKERS].tolist()
        style = {"markevery": marked, "markersize": 4, "clip_on": False, **looks[name]}
        [lines[name]] = ax.step(ratios, own, where="post", **style)
    ax.set(xlim=(1, ratios[-1]), ylim=(-0.02, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return _finish(figure, ax, lines, "{:,.0f}×".format)


def _tightest(rows: Sequence[Row]) -> list[Row]:
    return [min(own, key=lambda row: row.tol) for own in metrics.grouped(rows, "backend").values()]


def convergence(rows: Sequence[Row], looks: Styles) -> Figure:
    """The best certified gap against time, for the rows of one problem."""
    figure, ax = _axes(_plain(rows[0].problem), "time", "certified gap")
    lines = {}
    for row in _tightest(rows):
        readings = [point for point in row.history if point.seconds and math.isfinite(point.gap)]
        if readings:
            _, seconds, gaps = np.array([point[:3] for point in readings]).T
            # A rerun with fewer iterations took longer only by noise, which must not fold the line.
            seconds = np.minimum.accumulate(seconds[::-1])[::-1]
            gaps = np.minimum.accumulate(gaps).clip(GAP_FLOOR)
            rerun = row.history_source == "reruns"
            marked = slice(-1, None, -1 - len(gaps) // 10)
            name = one_line(row.backend, 25) + " (reruns)" * rerun
            name += " " * (name in lines)
            [lines[name]] = ax.plot(
                seconds,
                gaps,
                ls="--" if rerun else "-",
                ms=4,
                markevery=marked,
                **looks[row.backend],
            )
    ax.set_yscale("log")
    ax.axhline(min(row.tol for row in rows), color="0.3", linewidth=0.8, linestyle=":")
    if not lines:
        ax.text(0.5, 0.6, "no run has a certified gap", ha="center", transform=ax.transAxes)
    return _finish(figure, ax, lines, lambda t: f"{1e3 * t:g} ms" if t < 1 else f"{t:g} s")


def boundaries(rows: Sequence[Row]) -> Figure:
    """Each backend's model of one problem with two features."""
    rows = [row for row in _tightest(rows) if has_points(row.sketch)]
    across = 3 if len(rows) in (5, 6, 9) else min(len(rows), 4)
    down = -(-len(rows) // across)
    figure = Figure((3 * across, 2.6 * down + 0.3), layout="constrained")
    figure.suptitle(_plain(rows[0].problem, 30 * across), fontsize="medium", x=0.01, ha="left")
    for number, row in enumerate(rows, 1):
        ax = figure.add_subplot(down, across, number)
        margins = target_of(row.task) is Target.LABELS
        draw_scene(ax, *unpack_sketch(row.sketch), margins=margins, size=0.5)
        ax.set_title(f"{_plain(row.backend, 20)}: {row.status}", loc="left", fontsize="small")
        ax.tick_params(labelsize="x-small")
    return figure


def _spaced(groups: list[list[Row]]) -> list[tuple[int, list[Row]]]:
    """Up to MOST_PROBLEMS of them, from all over the study, each with its number."""
    picks = np.linspace(0, len(groups) - 1, min(len(groups), MOST_PROBLEMS)).round().astype(int)
    return [(k + 1, groups[k]) for k in picks.tolist()]


def every(rows: Sequence[Row]) -> Iterator[tuple[str, str, str, Figure]]:
    """Each figure with its kind, what sets it apart from its kind, and what it shows."""
    looks = styles(rows)
    for _, own in sorted(metrics.grouped(rows, "tol").items()):
        yield "profile", f"{own[0].tol:g}", f"tol {own[0].tol:g}", profile(own, looks)
    problems = list(metrics.grouped(rows, "problem").values())
    for number, own in _spaced(problems):
        yield "convergence", str(number), own[0].problem, convergence(own, looks)
    flat = [own for own in problems if any(has_points(row.sketch) for row in _tightest(own))]
    for number, own in _spaced(flat):
        yield "boundary", str(number), own[0].problem, boundaries(own)
