"""Pictures of a solution. Importing this does not import matplotlib."""

from svmopt.plots.solution import (
    COLOURS,
    GAP_FLOOR,
    Scene,
    draw_scene,
    limits_of,
    plot_boundary,
    plot_history,
    scene_of,
    tidy,
)

__all__ = [
    "COLOURS",
    "GAP_FLOOR",
    "Scene",
    "draw_scene",
    "limits_of",
    "plot_boundary",
    "plot_history",
    "scene_of",
    "tidy",
]
