"""What all of a study's figures share: styles, panels, axes and the legend.

The figures are made without pyplot, so they need no display and no closing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from svmopt.arrays.checks import Array
from svmopt.errors import InputError
from svmopt.plots import COLOURS, tidy
from svmopt.plots.paper import PaperFigure
from svmopt.study.results.columns import COUNTS, RESIDUALS, TIMES
from svmopt.study.row import Row, one_line

Style = dict[str, Any]
Styles = dict[str, Style]

MOST_PANELS = 12
BAND: Style = {"alpha": 0.18, "linewidth": 0}

# Ten markers and four dashes pair up in twenty ways, so greyscale tells twenty backends apart.
_MARKERS = "os^Dv*P<>p"
_DASHES = ("-", (0, (4, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (1, 1)))
_COLOURS = COLOURS[:7]  # the eighth is grey, as the figures' own remarks are
_MARKER_POINTS = {"*": 6.0, "P": 4.8, "s": 3.6, "D": 3.4}  # so that all look as large as the rest
_SHORT = "fell short"

_PANEL = 3.4, 2.4  # inches: one column of a two-column paper
_PAGE_INCHES = 7.0  # both columns
_TEXT_POINTS = 8
_SMALL_POINTS = 7
_HANDLE_EMS = 2.8  # long enough to show a dash on each side of the marker
_LETTER_EMS = 0.58  # the mean width of a letter
_MOST_INSIDE = 6  # entries of a legend that fit within a caller's axes
_LONG_LEGEND = 10  # entries, beyond which its type is a point smaller
_TICKS = (20, (1, 2, 5)), (150, (1, 3))  # in each decade, on an axis of less than such a span
_NARROW = 5  # a span that may hold only one of those
_LOG_SPAN = 100  # values that span this factor get a logarithmic axis


def styles(backends: Iterable[str]) -> Styles:
    """A colour, a marker and a dash for each backend."""
    looks = {}
    for k, name in enumerate(backends):
        marker = _MARKERS[k % len(_MARKERS)]
        looks[name] = {
            "color": _COLOURS[k % len(_COLOURS)],
            "marker": marker,
            "linestyle": _DASHES[k % len(_DASHES)],
            "linewidth": 1.2,
            "markersize": _MARKER_POINTS.get(marker, 4.2),
            "markeredgewidth": 0.5,
        }
    return looks


def hollow(style: Style) -> Style:
    """The style of a point that fell short."""
    return style | {
        "linestyle": "none",
        "markerfacecolor": "white",
        "markeredgewidth": 0.9,
        "markersize": 1.3 * style["markersize"],
        "zorder": 3,
        "clip_on": False,
    }


def plain(name: str, most: int) -> str:
    """A name that fits, and that matplotlib will not read as mathematics.

    It is cut in the middle, since names that are alike tend to differ at their ends.
    """
    name = one_line(name)
    if len(name) > most:
        name = f"{name[: most // 2]}…{name[-((most - 1) // 2) :]}"
    return name.replace("$", r"\$")


def is_logarithmic(name: str, values: Array) -> bool:
    """Whether a measured column is best drawn on a logarithmic axis."""
    values = values[np.isfinite(values)]
    if name in RESIDUALS or not len(values):  # a gap of 0 is drawn at a floor
        return len(values) > 0
    least = values.min()
    return bool(least > 0 and (name in TIMES or values.max() >= _LOG_SPAN * least))


def set_scale(axis: Any, logarithmic: bool) -> None:
    """Choose an axis's scale once all is drawn, since a logarithmic one needs a range to show."""
    low, high = axis.get_data_interval()
    axes, name = axis.axes, axis.axis_name
    logarithmic = logarithmic and 0 < high < np.inf
    if logarithmic and np.isclose(low, high, atol=0):
        axes.update_datalim([(low / 2,) * 2, (2 * low,) * 2], name == "x", name == "y")
    axes.set(**{f"{name}scale": "log" if logarithmic else "linear"})
    axes.autoscale_view()


def _time(seconds: float, _: Any = None) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= 0.999 * size:
            return f"{seconds / size:g} {unit}"
    return f"{1e6 * seconds:g} µs"


def set_ticks(axis: Any, name: str) -> None:
    """Ticks that suit a column, once it is drawn."""
    low, high = axis.get_view_interval()
    if axis.get_scale() == "log":
        axis.set_minor_locator(NullLocator())
        if subs := next((subs for span, subs in _TICKS if high < span * low), None):
            narrow = high < _NARROW * low
            axis.set_major_locator(
                MaxNLocator(4, steps=[1, 2, 5, 10]) if narrow else LogLocator(subs=subs)
            )
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        elif name in TIMES:
            axis.set_major_locator(LogLocator(numticks=7))
    else:
        whole = name in COUNTS | {"iteration", "seed"}
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
        axis.get_major_formatter().set_useOffset(False)
    if name in TIMES:
        axis.set_major_formatter(FuncFormatter(_time))
    elif name == "peak_memory":
        axis.set_major_formatter(EngFormatter("B"))


class Canvas:
    """Panels to draw on, or the caller's axes, and the one legend that they share."""

    def __init__(self, entrants: Sequence[Row], ax: Any = None, panels: int = 1) -> None:
        self.entrants = entrants  # a row of each backend in the whole study, whatever is selected
        self.looks = styles(row.backend for row in entrants)
        self._borrowed = ax is not None
        self._keys: Styles = {}
        self._notes: dict[str, Counter[str]] = defaultdict(Counter)
        self.fell_short = False  # whether a hollow marker was drawn
        self.keyed = True  # False if an axis names the lines already
        self.axes: list[Axes] = [ax] if self._borrowed else _panels(panels)
        if not isinstance(self.axes[0], Axes):
            raise InputError(f"ax must be one of matplotlib's Axes, not {type(ax).__name__}")
        for each in self.axes:
            tidy(each)

    def key(self, name: str, style: Style, note: str = "") -> str:
        """Give a line its place in the legend, with a note on it in one panel. Returns a label."""
        self._keys.setdefault(name, style)
        if note:
            self._notes[name][note] += 1
        return plain(name, 44)

    def label(self, ax: Axes, title: str, x: str, y: str) -> None:
        """Name a panel and its axes. A caller's axes keep their own sizes of type."""
        size: Style = {} if self._borrowed else {"fontsize": _TEXT_POINTS}
        ax.set_title(plain(title, 36 if _across(len(self.axes)) > 2 else 52), **size)
        ax.set_xlabel(plain(x, 50), **size)
        if size and "\n" in y:  # a long second line must stay within the panel's height
            size["fontsize"] = _SMALL_POINTS
        ax.set_ylabel("\n".join(plain(line, 40) for line in y.split("\n")), **size)

    def make_room(self, inches: float) -> None:
        """Make a figure of our own taller, for what is written below one of its panels."""
        figure: Any = self.axes[0].figure
        if not self._borrowed:
            figure.set_figheight(figure.get_figheight() + inches / _across(len(self.axes)))

    def finish(self) -> Figure:
        """Add the legend."""
        keys = self._keys if self.keyed else {}
        handles = [Line2D([], [], **style) for style in keys.values()]
        labels = [plain(name, 44) + self._noted(name) for name in keys]
        if self.fell_short:
            handles.append(Line2D([], [], **hollow(styles([""])[""] | {"color": "0.3"})))
            labels.append(_SHORT)
        look: Style = {"frameon": False, "handlelength": _HANDLE_EMS, "labelspacing": 0.3}
        figure: Any = self.axes[0].get_figure(root=True)
        if labels and self._borrowed:
            beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
            look |= beside if len(labels) > _MOST_INSIDE else {"loc": "best"}
            self.axes[0].legend(handles, labels, fontsize="small", **look)
        elif labels:
            _legend_below(figure, handles, labels, look)
        result: Figure = figure
        return result

    def _noted(self, name: str) -> str:
        notes = self._notes[name].items()
        said = [note + " in some" * (panels < len(self.axes)) for note, panels in notes]
        return f" ({'; '.join(said)})" if said else ""


def _across(panels: int) -> int:
    return min(panels, 2 if panels == 4 else 3)


def _panels(count: int) -> list[Axes]:
    """One panel as wide as a column, or a grid as wide as a page."""
    across = _across(count)
    down = -(-count // across)
    width = _PANEL[0] if count == 1 else _PAGE_INCHES
    height = _PANEL[1] if across < 3 else 0.9 * _PANEL[1]
    figure = PaperFigure((width, down * height), dpi=200, layout="constrained")
    axes = [figure.add_subplot(down, across, number + 1) for number in range(count)]
    for ax in axes:
        ax.tick_params(labelsize=_SMALL_POINTS, which="both")
        ax.xaxis.offsetText.set_fontsize(_SMALL_POINTS)
        ax.yaxis.offsetText.set_fontsize(_SMALL_POINTS)
    return axes


def _legend_below(figure: Figure, handles: list[Line2D], labels: list[str], look: Style) -> None:
    """In as many columns as fit. The figure grows by its height, so the panels keep theirs."""
    points = _SMALL_POINTS - (len(labels) > _LONG_LEGEND)
    room = 72 * figure.get_figwidth() / points  # in ems
    widths = [_HANDLE_EMS + 1.6 + _LETTER_EMS * len(label) for label in labels]
    fitting = [
        count
        for count in range(1, len(labels) + 1)
        if sum(column.max() for column in np.array_split(widths, count)) <= room
    ]
    down = -(-len(labels) // max(fitting, default=1))
    across = min(count for count in [*fitting, len(labels)] if count * down >= len(labels))
    look |= {"columnspacing": 1.0, "handletextpad": 0.6, "fontsize": points}
    place: Any = "outside lower center"
    figure.legend(handles, labels, loc=place, ncols=across if fitting else 1, **look)
    figure.set_figheight(figure.get_figheight() + (1.3 * down + 1) * points / 72)
