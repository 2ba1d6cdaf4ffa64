"""Figures across rows: scaling curves, sweeps, and any other column against another."""

import math
from collections import defaultdict
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator
from matplotlib.transforms import offset_copy

from svmopt.arrays.checks import Array
from svmopt.study.drawing import points
from svmopt.study.drawing.canvas import (
    BAND,
    Canvas,
    Style,
    hollow,
    is_logarithmic,
    plain,
    set_scale,
    set_ticks,
)
from svmopt.study.drawing.points import Point
from svmopt.study.results import columns
from svmopt.study.results.aggregates import median_value
from svmopt.study.results.columns import COSTS, RESIDUALS, distinct, grouped, number_of
from svmopt.study.row import Row, text_of

_MEASURED = COSTS | RESIDUALS | {"support", "objective", "dual", "margin"}
_TICK_ROOM = 0.12  # of an axis: values that are this far apart can each have a tick
_MOST_NAMES = 20  # along an axis of names
_LEVEL_LETTERS = 45  # of such names together, beyond which they are slanted
_CATEGORY_WIDTH = 0.6  # over which the backends of one category stand side by side
_STRIP_POINTS = 10  # the height of the strip that holds failures
_HUDDLE_POINTS = 24  # the most room that the failures at one x may take in it
_NAME_INCHES = 0.035  # of height, for each letter of a slanted name
_SHORT_NAME = 26  # letters of a problem's name that leave a title room for the tolerance


def draw(canvas: Canvas, ax: Axes, rows: Sequence[Row], x: str, y: str, title: str) -> None:
    """A line for each backend, or for each family if x is one of its options."""
    measured = x in _MEASURED or x in columns.named(rows, "metric")
    if not measured and x != "tol":
        rows = columns.at_tolerance(rows, None)
    columns.check_criterion(rows)
    panel = _Panel(canvas, ax, rows, y)
    if measured:
        panel.scatter(x)
    else:
        panel.sweep(x)
    criterion = rows[0].criterion
    if not title and len(distinct(rows, "problem")) == 1 and len(rows[0].problem) <= _SHORT_NAME:
        title = rows[0].problem
    if len(distinct(rows, "tol")) == 1:
        title += f"{', to' if title else 'To'} {columns.standard(criterion, rows[0].tol)}"
    canvas.label(ax, title, columns.words(x, criterion), columns.words(y, criterion) + panel.mean)
    panel.finish()


class _Panel:
    """One column of some rows, as it is drawn against another."""

    def __init__(self, canvas: Canvas, ax: Axes, rows: Sequence[Row], y: str) -> None:
        self._canvas = canvas
        self._ax = ax
        self._rows = rows
        self._y = y
        self._log = is_logarithmic(y, np.array([number_of(row, y) for row in rows]))
        self._off_scale: dict[float, list[Style]] = defaultdict(list)  # failures with no value
        self._problems: set[int] = set()  # how many there are at each point

    @property
    def mean(self) -> str:
        """A second line for the axis's label, if a point stands for several problems."""
        if (most := max(self._problems, default=1)) == 1:
            return ""
        count = f"{'up to ' * (len(self._problems) > 1)}{most:,}"
        return f"\n({'geom. ' * self._log}mean of {count} problems)"

    def scatter(self, x: str) -> None:
        """Against a measured column: a point for each place, with a problem's tolerances joined."""
        values = np.array([number_of(row, x) for row in self._rows])
        for (name,), own in grouped(self._rows, "backend").items():
            pieces = [
                [self._point(median_value(runs, x), runs) for _, runs in sorted(tols.items())]
                for tols in (grouped(each, "tol") for each in grouped(own, "problem").values())
            ]
            gap = Point(math.nan, math.nan, math.nan, math.nan, False, 1)  # which breaks the line
            line = [point for piece in pieces for point in [*piece, gap]]
            self._line(name, line[:-1], self._canvas.looks[name], banded=False)
        set_scale(self._ax.xaxis, is_logarithmic(x, values))
        set_ticks(self._ax.xaxis, x)

    def sweep(self, x: str) -> None:
        """Against what the study set: a size, a parameter, an option, or a name."""
        values = [value for value in distinct(self._rows, x) if value is not None]
        numeric = bool(values) and all(map(_is_number, values))
        position = {value: float(value) if numeric else k for k, value in enumerate(values)}
        lines = self._lines(x)
        for number, (name, own, style) in enumerate(lines):
            share = (number + 0.5) / len(lines)
            groups = {
                value: runs for (value,), runs in grouped(own, x).items() if value is not None
            }
            if not groups:
                self._level(name, self._point(share, own), style)
                continue
            aside = _CATEGORY_WIDTH * (share - 0.5) * (not numeric and x != "backend")
            line = sorted(self._point(position[v] + aside, runs) for v, runs in groups.items())
            self._line(name, line, style if numeric else style | {"linestyle": "none"}, numeric)
        if numeric:
            set_scale(self._ax.xaxis, _spaced_by_factors(x, np.array(values, float)))
            _tick_values(self._ax, x, values)
        elif values:
            _tick_names(self._canvas, self._ax, values)
            self._canvas.keyed = x != "backend"

    def _lines(self, x: str) -> list[tuple[str, list[Row], Style]]:
        """A family takes the style of its first member in the whole study, selected or not."""
        looks = self._canvas.looks
        if x not in columns.named(self._canvas.entrants, "option"):
            return [
                (key[0], own, looks[key[0]]) for key, own in grouped(self._rows, "backend").items()
            ]
        first = {points.line_of(row, x): row.backend for row in reversed(self._canvas.entrants)}
        families = points.families(self._rows, x).items()
        return [
            (name, own, looks[first.get(points.line_of(own[0], x), own[0].backend)])
            for name, own in families
        ]

    def _point(self, x: float, rows: Sequence[Row]) -> Point:
        point = points.point(x, rows, self._y, geometric=self._log)
        self._problems.add(point.problems)
        return point

    def _line(self, name: str, line: list[Point], style: Style, banded: bool) -> None:
        x, y, low, high, short, _ = np.array(line, float).T
        placed = np.isfinite(x)
        shown = placed & np.isfinite(y)
        failed = placed & (short > 0)
        label = self._canvas.key(name, style, "" if (shown | failed).any() else "no result")
        y = np.where(shown, y, np.nan)
        self._ax.plot(x, y, label=label, markevery=(shown & ~failed).tolist(), **style)
        if (spread := shown & (high > low)).any():
            if banded and shown.sum() > 1:
                self._ax.fill_between(x, low, high, color=style["color"], **BAND)
            else:
                self._ax.vlines(x[spread], low[spread], high[spread], style["color"], linewidth=0.8)
        if (shown & failed).any():
            self._ax.plot(x[shown & failed], y[shown & failed], **hollow(style))
        for spot in x[failed & ~shown]:
            self._off_scale[spot].append(style)
            self._ax.update_datalim([(spot, 0)], updatey=False)
        self._canvas.fell_short |= bool(failed.any())

    def _level(self, name: str, point: Point, style: Style) -> None:
        """A backend that x does not bear on, as a level line. Its x is a share of the axis."""
        shown = math.isfinite(point.y)
        note = "fell short" if point.short else "no result" * (not shown)
        label = self._canvas.key(name, style, note)
        if not shown:
            return
        bare: Style = style | {"marker": "none"}
        self._ax.axhline(point.y, label=label, **bare)
        marker = hollow(style) if point.short else style
        self._ax.plot([point.x], [point.y], transform=self._ax.get_yaxis_transform(), **marker)
        if point.high > point.low:
            self._ax.axhspan(point.low, point.high, color=style["color"], **BAND)
        self._ax.update_datalim([(0, point.low), (0, point.high)], updatex=False)

    def finish(self) -> None:
        """Draw the failures that have no value, and set the y axis."""
        ax = self._ax
        if self._off_scale:
            _draw_failures(ax, self._off_scale)
        set_scale(ax.yaxis, self._log)
        if np.isfinite(ax.dataLim.intervaly).all():
            set_ticks(ax.yaxis, self._y)
        else:
            ax.yaxis.set(major_locator=NullLocator(), minor_locator=NullLocator())


def _draw_failures(ax: Axes, failures: dict[float, list[Style]]) -> None:
    """In a strip above the axes, where none can be read as a value."""
    figure: Any = ax.get_figure(root=True)
    marks = defaultdict(list)  # by their shift to the side, and their style
    for spot, styles in failures.items():
        step = min(_STRIP_POINTS / 2, _HUDDLE_POINTS / len(styles))
        for number, style in enumerate(styles):
            marks[step * (number - (len(styles) - 1) / 2), tuple(style.items())].append(spot)
    for (aside, items), spots in marks.items():
        moved = offset_copy(ax.get_xaxis_transform(), figure, aside, _STRIP_POINTS / 2, "points")
        ax.add_artist(Line2D(spots, [1] * len(spots), transform=moved, **hollow(dict(items))))
    above = offset_copy(ax.transAxes, figure, 0, _STRIP_POINTS / 2, "points")
    strip: Style = {"color": "0.92", "linewidth": _STRIP_POINTS - 1, "solid_capstyle": "butt"}
    ax.add_artist(Line2D([0, 1], [1, 1], transform=above, clip_on=False, zorder=1, **strip))
    size = ax.yaxis.get_major_ticks(1)[0].label1.get_fontsize()
    word: Style = {"ha": "right", "va": "center", "fontsize": size, "color": "0.3"}
    ax.annotate(
        "failed", (0, 1), (-7, _STRIP_POINTS / 2 + 2), "axes fraction", "offset points", **word
    )
    ax.set_title(ax.get_title(), pad=_STRIP_POINTS + 4, fontsize=ax.title.get_fontsize())


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _closest(places: Array) -> float:
    """The least distance between neighbours, as a share of their whole range."""
    return float(np.diff(places).min() / np.ptp(places)) if len(places) > 1 else 1.0


def _spaced_by_factors(name: str, values: Array) -> bool:
    """Whether sorted values lie more evenly on a logarithmic axis. A size always gets one."""
    if values[0] <= 0:
        return False
    return name in ("n_rows", "n_features", "tol") or _closest(np.log(values)) > _closest(values)


def _tick_values(ax: Axes, name: str, values: list[Any]) -> None:
    """A tick at each value, if there is room."""
    set_ticks(ax.xaxis, name)
    places = np.log(values) if ax.get_xscale() == "log" else np.array(values, float)
    if _closest(places) >= _TICK_ROOM:
        labels = [f"{value:,}" if isinstance(value, int) else f"{value:.3g}" for value in values]
        ax.set_xticks(values, [label.replace("e+0", "e").replace("e-0", "e-") for label in labels])


def _tick_names(canvas: Canvas, ax: Axes, values: list[Any]) -> None:
    step = -(-len(values) // _MOST_NAMES)
    names = [plain(text_of(value), 24) for value in values[::step]]
    crowded = len(names) * max(map(len, names)) > _LEVEL_LETTERS
    slant: Style = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(0, len(values), step), names, **slant)
    canvas.make_room(crowded * _NAME_INCHES * max(map(len, names)))
    ax.set_xlim(-0.5, len(values) - 0.5)
    ax.grid(False, axis="x")
