"""A study's figures: which drawing a request needs, and which of them go into a report."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from svmopt.errors import InputError
from svmopt.plots import draw_scene
from svmopt.plots.paper import PaperFigure
from svmopt.problems.tasks import Target
from svmopt.study.drawing import curves, trends
from svmopt.study.drawing.canvas import MOST_PANELS, Canvas, plain, set_ticks
from svmopt.study.results import aggregates, columns, listings
from svmopt.study.results.columns import distinct, grouped, named, words
from svmopt.study.results.findings import count
from svmopt.study.row import Row, text_of
from svmopt.study.samples import has_points, target_of, unpack_sketch

T = TypeVar("T")

_MOST_PROBLEMS = 12  # that get figures of their own in a report; `plot` draws any other
_MOST_OF_A_KIND = 6  # of a report's figures of metrics, or of sweeps
_FEWEST_VALUES = 3  # of a column, for a report to draw a curve against it
_MOST_MARKERS = 6  # on a profile's line; more would hide it
_LAST_STEP = 0.06  # of a profile's axis, which is left after its last rise


class Shown(NamedTuple):
    """A figure of a report."""

    kind: str
    name: str  # sets it apart from its kind, and holds nothing of the user's
    subject: str
    figure: Figure


def plot(
    rows: Sequence[Row],
    entrants: Sequence[Row],
    x: str,
    y: str,
    by: str | None = None,
    final: bool = False,
    ax: Any = None,
) -> Figure:
    """See `Comparison.plot`. `entrants` has a row of each backend that needs a style."""
    splits = [] if by is None else [by]
    columns.check(rows, "iterations" if x == "iteration" else x, y, *splits)
    along = not final and _is_history(rows, x, y)
    if along and by != "problem":
        splits.append("problem")
    if x in ("iteration", "iterations"):  # a reading's count and a row's
        x = "iteration" if along else "iterations"
    panels = grouped(rows, *splits)
    if len(panels) > (MOST_PANELS if ax is None else 1):
        room = f"a figure has room for {MOST_PANELS}" if ax is None else "ax is one"
        raise InputError(
            f"this needs {len(panels):,} panels, one for each {' and '.join(splits)}, and {room}; "
            f"choose first, as in select({splits[-1]}={next(iter(panels))[-1]!r})"
        )
    canvas = Canvas(entrants, ax, len(panels))
    for axes, (key, own) in zip(canvas.axes, panels.items(), strict=True):
        title = ", ".join(map(_caption, splits, key))
        (curves if along else trends).draw(canvas, axes, own, x, y, title)
    return canvas.finish()


def _is_history(rows: Sequence[Row], x: str, y: str) -> bool:
    """Whether x is a run's progress, and y was measured along it."""
    if y == "seconds":
        return x == "iteration"
    progress = x in ("seconds", "iteration", "iterations")
    return progress and y in ("gap", "error", *named(rows, "metric"))


def _caption(name: str, value: Any) -> str:
    speaks = name in ("problem", "data", "backend", "family")
    return text_of(value) if speaks else f"{words(name)} = {text_of(value)}"


def profile(
    rows: Sequence[Row], entrants: Sequence[Row], cost: str = "seconds", ax: Any = None
) -> Figure:
    """The performance profile of rows with one tolerance and criterion."""
    shares = aggregates.profile(rows, cost)
    canvas = Canvas(entrants, ax)
    [axes] = canvas.axes
    end = max(shares.index[-1] ** (1 + _LAST_STEP), 2)
    ratios = np.append(shares.index, end)
    ranked = shares.mean().sort_values(ascending=False, kind="stable").index
    for rank, name in enumerate(ranked):
        own = np.append(shares[name], shares[name].iloc[-1])
        # Each line's markers stand at ratios of their own, so that lines which coincide all show.
        marked = end ** ((np.arange(_MOST_MARKERS) + (rank + 0.5) / len(ranked)) / _MOST_MARKERS)
        at = np.union1d(ratios[np.diff(own, prepend=-1) > 0], [*marked, end])
        heights = own[ratios.searchsorted(at, "right") - 1]
        style = canvas.looks[name]
        axes.step(
            at,
            heights,
            where="post",
            label=canvas.key(name, style),
            markevery=(np.isin(at, marked) & (heights > 0) | (at == marked[-1])).tolist(),
            clip_on=False,
            **style,
        )
    axes.set(xscale="log", xlim=(1, end), ylim=(-0.03, 1.03))
    set_ticks(axes.xaxis, "ratio")
    axes.xaxis.set_major_formatter(FuncFormatter(_factor))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    problems = count(len(distinct(aggregates.level(rows), "problem")), "problem")
    title = f"{problems}, to {columns.standard(rows[0].criterion, rows[0].tol)}"
    least = "fastest" if cost in columns.TIMES else "least"
    canvas.label(axes, title, f"{words(cost)}, as a multiple of the {least}", "problems certified")
    return canvas.finish()


def _factor(ratio: float, _: Any) -> str:
    return f"{ratio:,g}×" if ratio < 1e5 else f"{ratio:.0e}×".replace("e+0", "e")


def _sketched(rows: Sequence[Row]) -> list[Row]:
    """A run of each backend whose boundary can be drawn."""
    return [runs[0] for runs in curves.tightest(rows) if has_points(runs[0].sketch)]


def boundaries(rows: Sequence[Row]) -> Figure:
    """Each backend's model of one problem with two features."""
    rows = _sketched(rows)
    across = 3 if len(rows) in (5, 6, 9) else min(len(rows), 4)
    down = -(-len(rows) // across)
    figure = PaperFigure((3 * across, 2.6 * down + 0.3), layout="constrained")
    figure.suptitle(plain(rows[0].problem, 30 * across), fontsize="medium", x=0.01, ha="left")
    for number, row in enumerate(rows, 1):
        ax = figure.add_subplot(down, across, number)
        margins = target_of(row.task) is Target.LABELS
        draw_scene(ax, *unpack_sketch(row.sketch), margins=margins, size=0.5)
        ax.set_title(f"{plain(row.backend, 20)}: {row.status}", loc="left", fontsize="small")
        ax.tick_params(labelsize="x-small")
    return figure


def _spaced(items: Sequence[T], most: int) -> list[tuple[str, T]]:
    """Up to `most` of them, from all over the study, each with its number."""
    picks = np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(int)
    return [(str(k + 1), items[k]) for k in picks.tolist()]


def every(rows: Sequence[Row], entrants: Sequence[Row]) -> Iterator[Shown]:
    """The figures of a report. Scaling curves and sweeps are of the race that its finding names."""
    races = listings.races(rows)
    for name, own in races.items():
        yield Shown("profile", name, f"tol {name}", profile(own, entrants))
    first = next(iter(races.values()))
    yield from _trends(first, entrants)
    mixed = len(distinct(rows, "criterion")) > 1
    problems = list(grouped(rows, "criterion", "problem").values())
    problems.sort(key=lambda own: own[0].criterion != first[0].criterion)
    tested = [(own, metric) for own in problems for metric in named(own, "metric")]
    for kind, wanted in (
        ("convergence", _spaced([(own, "gap") for own in problems], _MOST_PROBLEMS)),
        ("metric", _spaced(tested, _MOST_OF_A_KIND)),
    ):
        for number, (own, y) in wanted:
            figure = plot(own, entrants, "seconds", y, by="criterion" if mixed else None)
            yield Shown(kind, number, own[0].problem, figure)
    flat = [own for own in problems if any(row.sketch for row in own) and _sketched(own)]
    for number, own in _spaced(flat, _MOST_PROBLEMS):
        yield Shown("boundary", number, own[0].problem, boundaries(own))


def _trends(rows: Sequence[Row], entrants: Sequence[Row]) -> Iterator[Shown]:
    """Time against each size, option and parameter that the study varies."""
    rows = aggregates.level(rows)
    # Data sets of different widths are not one kind of problem at several sizes.
    kinds = [own for own in grouped(rows, "n_features").values() if _varies(own, "n_rows")]
    for number, own in _spaced(kinds, _MOST_OF_A_KIND):
        by = "data" if own[0].data and len(distinct(own, "data")) == 1 else None
        yield Shown(
            "scaling", number, "training rows", plot(own, entrants, "n_rows", "seconds", by)
        )
    examples = [own[0] for name in ("problem", "backend") for own in grouped(rows, name).values()]
    settings = [*named(examples, "option"), *named(examples, "parameter")]
    varied = [x for x in settings if x != "n_rows" and _varies(examples, x)]
    for number, x in _spaced(varied, _MOST_OF_A_KIND):
        yield Shown("sweep", number, words(x), plot(rows, entrants, x, "seconds"))


def _varies(rows: Sequence[Row], name: str) -> bool:
    return len(set(distinct(rows, name)) - {None}) >= _FEWEST_VALUES
