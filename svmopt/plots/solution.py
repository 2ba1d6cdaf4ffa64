"""Pictures of a solution: its boundary on two features, and how it was reached."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from svmopt.arrays.checks import Array, as_matrix, as_vector, check_names, column_names, dense
from svmopt.arrays.rows import checked_rows
from svmopt.errors import InputError
from svmopt.problems.labels import as_labels
from svmopt.problems.tasks import TASKS, Target
from svmopt.solving.solution import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
GAP_FLOOR = 1e-16  # where a gap of 0 is drawn on a logarithmic axis

_REMARK: dict[str, Any] = {"ha": "right", "fontsize": "small", "color": "0.4"}
_MESH = 250  # points along each side: a boundary looks smooth, and is scored in a moment
_MOST_LINES = 2000  # of a history that are drawn
_LOG_SPAN = 300  # an axis whose values span more than this factor is logarithmic
_BOUNDARY_INCHES = 6.4, 4.8
_HISTORY_INCHES = 9, 3.6


@dataclass(frozen=True, eq=False)
class Scene:
    """Points on two features, and a model's scores on a square mesh around them."""

    points: Array
    limits: Array  # [[left, right], [bottom, top]]
    scores: Array  # [row from the bottom, column from the left]

    @property
    def mesh(self) -> Array:
        """The mesh's coordinates along each of the two features."""
        return np.array([np.linspace(low, high, len(self.scores)) for low, high in self.limits])


def limits_of(points: Array) -> Array:
    """A frame that covers the points, with a little room around them."""
    low = points.min(axis=0)
    high = points.max(axis=0)
    room = 0.1 * np.where(high > low, high - low, np.maximum(np.abs(high), 1.0))
    return np.column_stack([low - room, high + room])


def scene_of(solution: Solution, points: Array, mesh: int) -> Scene:
    """Score a mesh that covers the points."""
    scene = Scene(points, limits_of(points), np.empty((mesh, mesh)))
    scene.scores.flat[:] = solution.function(np.stack(np.meshgrid(*scene.mesh), -1).reshape(-1, 2))
    return scene


def tidy(ax: "Axes") -> None:
    """A faint grid, and no box."""
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)


def _area(count: int, size: float) -> float:
    """Of a point's marker: smaller in a crowd."""
    return size * float(np.clip(500 / np.sqrt(count), 3, 36))


def _dots(ax: "Axes", points: Array, **style: Any) -> Any:
    return ax.scatter(points[:, 0], points[:, 1], **style)


def _ring(ax: "Axes", points: Array, area: float) -> Any:
    width = 0.12 * area**0.5
    return _dots(ax, points, s=3.5 * area, facecolors="none", edgecolors="0.15", linewidths=width)


def draw_scene(
    ax: "Axes", scene: Scene, positive: Any, support: Any, margins: bool, size: float = 1.0
) -> list[Any]:
    """Draw a two-class scene. Returns the negative points, the positive ones and the rings."""
    scores = scene.scores
    area = _area(len(scene.points), size)
    far = 2 * np.abs(scores).max() + 1
    ax.contourf(*scene.mesh, scores, [-far, 0, far], colors=COLOURS[:2], alpha=0.08)
    for level in (-1, 0, 1) if margins else (0,):
        if scores.min() < level < scores.max():
            style = {"linestyles": "--", "linewidths": 0.9} if level else {"linewidths": 1.6}
            ax.contour(*scene.mesh, scores, [level], colors="k", zorder=3, **style)
    classes = [
        _dots(ax, scene.points[which], s=area, color=colour, marker=marker, linewidths=0)
        for which, colour, marker in zip((~positive, positive), COLOURS, "so", strict=False)
    ]
    rings = _ring(ax, scene.points[support], area)
    ax.set(xlim=scene.limits[0], ylim=scene.limits[1])
    return [*classes, rings]


def plot_boundary(solution: Solution, X: Any, y: Any = None, *, ax: Any = None) -> "Figure":
    """Draw the training rows, the boundary, the margins and the ringed support vectors.

    X has two features, and the kernel is any but a precomputed one. Without y, rows are coloured
    by their prediction. A regression is drawn as a map of its predictions. Other rows than the
    training rows may be given, and then none is ringed.
    """
    _check(solution)
    if TASKS[solution.task].joint:
        raise InputError(f"plot_boundary draws one boundary, and {solution.task} has several")
    scene = scene_of(solution, _points(solution, X), _MESH)
    support = _support(solution, scene.points)
    y = solution.predict(scene.points) if y is None else y
    if solution.classes is None:
        targets = as_vector(y, len(support), "y")
        ax = ax or _figure(*_BOUNDARY_INCHES).subplots()
        handles = [_draw_regression(ax, scene, targets, support)]
        names = []
    else:
        positive = _positive(as_labels(y, len(support)), solution.classes)
        labelled = TASKS[solution.task].target is Target.LABELS
        ax = ax or _figure(*_BOUNDARY_INCHES).subplots()
        handles = draw_scene(ax, scene, positive, support, margins=labelled)
        names = list(map(str, solution.classes)) if labelled else ["outside", "inside"]
    if support.any():
        names.append(f"support vectors ({np.count_nonzero(support):,})")
    place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0, "frameon": False}
    legend = ax.legend(handles[: len(names)], names, ncols=3, handletextpad=0.1, **place)
    for text in legend.get_texts():
        text.set_parse_math(False)
    if solution.polished:
        ax.annotate("polished", (1, 0), (-4, 4), "axes fraction", "offset points", **_REMARK)
    across, up = column_names(X) or ("feature 1", "feature 2")
    ax.set_xlabel(str(across), parse_math=False)
    ax.set_ylabel(str(up), parse_math=False)
    figure: Figure = ax.figure
    return figure


def _points(solution: Solution, X: Any) -> Array:
    """X, if it and the model have two features."""
    if solution.kernel.name == "precomputed":
        raise InputError("a precomputed kernel has no features to draw a boundary on")
    check_names(X, solution.features)
    rows = checked_rows(as_matrix(X))
    if rows.d != 2 or solution.n_features != 2:
        counts = f"X has {rows.d} and the model {solution.n_features}"
        raise InputError(f"a boundary is drawn on two features, but {counts}")
    return dense(rows.matrix)


def _positive(labels: Any, classes: Any) -> Any:
    """A mask of the rows of the second class."""
    negative, positive = (labels == label for label in classes)
    known = negative | positive
    if not known.all():
        raise InputError(f"y has the label {labels[known.argmin()]}, but the classes are {classes}")
    return positive


def _support(solution: Solution, points: Array) -> Any:
    """A mask of the support vectors, if these can be the training rows."""
    if len(solution.dual_coef) != len(points):
        return np.zeros(len(points), bool)
    return solution.dual_coef != 0


def _draw_regression(ax: "Axes", scene: Scene, targets: Array, support: Any) -> Any:
    values = np.append(scene.scores, targets)
    area = _area(len(targets), 1.0)
    shades: dict[str, Any] = {"vmin": values.min(), "vmax": values.max(), "cmap": "viridis"}
    extent: Any = scene.limits.ravel()
    ax.imshow(scene.scores, origin="lower", extent=extent, aspect="auto", alpha=0.75, **shades)
    dots = _dots(ax, scene.points, c=targets, s=area, edgecolors="w", linewidths=0.5, **shades)
    ax.figure.colorbar(dots, ax=ax, label="target (points) and prediction (map)")
    return _ring(ax, scene.points[support], area)


def plot_history(solution: Solution, x: str = "iteration", *, axes: Any = None) -> "Figure":
    """Draw the loss with its lower bound, and the gap, against "iteration" or "seconds".

    Dots are certified, and the rest is the solver's own estimate. `axes` is a pair to draw on.
    """
    _check(solution)
    if x not in ("iteration", "seconds"):
        raise InputError(f'x must be "iteration" or "seconds", not {x!r}')
    lines, remark = _drawn_lines(solution)
    loss, gap = _figure(*_HISTORY_INCHES).subplots(1, 2, sharex=True) if axes is None else axes
    at = lines[x].astype(float)
    certified = lines.certified
    for ax, values, colour, label in (
        (loss, lines.primal, COLOURS[0], "loss (primal value)"),
        (loss, lines.dual, COLOURS[1], "lower bound (dual value)"),
        (gap, lines.gap.clip(GAP_FLOOR), COLOURS[2], "gap"),
    ):
        ax.plot(at, values, color=colour, label=label)
        ax.plot(at[certified], values[certified], "o", color=colour, markersize=3.5)
    _frame_objective(loss, solution.objective)
    loss.ticklabel_format(axis="y", useOffset=False)
    loss.legend(frameon=False)
    loss.set_title(f"{solution.maker}: {solution.status}", loc="left", parse_math=False)
    gap.set_title(remark, loc="right", fontsize="small", color="0.4")
    if np.isfinite(lines.gap).any():
        gap.set_yscale("log")
    else:
        gap.text(0.5, 0.5, "no bound is known", ha="center", transform=gap.transAxes)
    for ax, name in ((loss, "objective"), (gap, "relative gap")):
        ax.set(xlabel=x, ylabel=name)
        if at.max() > _LOG_SPAN * at.min(where=at > 0, initial=np.inf):
            ax.set_xscale("log", nonpositive="mask")
        else:
            ax.set_xlim(0, 1.05 * at.max() or 1)
            ax.locator_params(axis="x", nbins=5, integer=x == "iteration")
        tidy(ax)
    figure: Figure = loss.figure
    return figure


def _drawn_lines(solution: Solution) -> tuple[Any, str]:
    """The lines of the history that are drawn, and a remark on them."""
    lines: Any = solution.history
    if not len(lines):
        raise InputError("this solution has no history")
    remark = "dots are certified"
    if len(lines) > 1 and solution.polished:
        # Polish is no iteration, and its leap would flatten all that came before.
        remark += f"; polish then reached {lines[-1].gap:.0e}"
        lines = lines[:-1]
    if len(lines) > _MOST_LINES:
        spaced = np.geomspace(1, len(lines), _MOST_LINES).round().astype(int) - 1
        lines = lines[np.union1d(spaced, np.flatnonzero(lines.certified))]
    return lines, remark


def _frame_objective(ax: "Axes", objective: float) -> None:
    """Cut off the first iterates, which may be far enough out to flatten the rest."""
    if objective and np.isfinite(objective):
        low, high = ax.get_ylim()
        size = abs(objective)
        ax.set_ylim(max(low, objective - 1.5 * size), min(high, objective + 4 * size))


def _check(solution: object) -> None:
    if not isinstance(solution, Solution):
        raise InputError(f"expected a solution from svmopt.solve, not {type(solution).__name__}")


def _figure(width: float, height: float) -> "Figure":
    import matplotlib.pyplot as plt

    from svmopt.plots.paper import PaperFigure

    return plt.figure(figsize=(width, height), layout="constrained", FigureClass=PaperFigure)
