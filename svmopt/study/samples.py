"""Small samples of a model, as text, so that a stored row can be compared and drawn later."""

import base64
import json
import math
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, Index, dense
from svmopt.arrays.layout import shifted
from svmopt.plots import Scene, limits_of, scene_of
from svmopt.problems.problem import Problem
from svmopt.problems.tasks import TASKS, Target
from svmopt.solving.solution import Solution

# How many of each are kept. They bound a line of the study file at some tens of kilobytes.
_LABELS = 4096  # a bit each, or 16 where there is a score for each class
_TARGETS = 128  # 64 bits each
_POINTS = 400  # more would only crowd a small figure
_MESH = 64  # scores along each side of it
_OF_THE_MODEL = ("support", "unit", "scores")  # of a sketch; the rest is made of training rows


def _text(values: Any, dtype: str) -> str:
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()


def _values(text: str, dtype: str) -> Any:
    return np.frombuffer(base64.b64decode(text), dtype)


def _training_rows(problem: Problem, most: int) -> tuple[Index, Any]:
    """Up to `most` of the problem's rows, always the same: their numbers, and them as given."""
    gram = problem.data.gram
    which = np.sort(np.random.default_rng(0).choice(gram.n, min(most, gram.n), replace=False))
    if gram.precomputed:
        return which, gram.as_given(which)
    if gram.kernel.function is not None:
        return which, gram.rows.matrix[which]
    X = shifted(gram.rows.matrix[which], None if gram.shift is None else -gram.shift)
    return which, X[:, : problem.data.n_features]


def predictions(problem: Problem, solution: Solution) -> str:
    """On a sample of the training rows: each one's label, or its predicted target."""
    if solution.classes is None:
        return _text(solution.function(_training_rows(problem, _TARGETS)[1]) - problem.level, "<f8")
    scores = solution.function(_training_rows(problem, _LABELS)[1])
    if TASKS[problem.task].joint:
        return _text(scores.argmax(axis=1), "<u2")
    return _text(np.packbits(scores >= 0), "u1")


def target_of(task: str) -> Target:
    """What a stored row's task predicts. One that the table does not have is taken for labels."""
    return TASKS[task].target if task in TASKS else Target.LABELS


def disagreement(ours: str, theirs: str, task: str, n_rows: int) -> float:
    """The share of labels that differ; for targets, the largest difference over their range."""
    if not ours or len(ours) != len(theirs):
        return math.nan
    if task in TASKS and TASKS[task].joint:
        return float(np.mean(_values(ours, "<u2") != _values(theirs, "<u2")))
    if target_of(task) is not Target.NUMBERS:
        differing = np.bitwise_count(_values(ours, "u1") ^ _values(theirs, "u1")).sum()
        return float(differing / min(n_rows, _LABELS))
    mine = _values(ours, "<f8")
    reference = _values(theirs, "<f8")
    return float(np.abs(mine - reference).max() / (np.ptp(reference) or 1.0))


def sketch(problem: Problem, solution: Solution, support: Array) -> str:
    """What is needed to draw one boundary on two features; empty for any other problem."""
    one_boundary = solution.classes is not None and not TASKS[problem.task].joint
    if problem.data.n_features != 2 or not one_boundary or problem.qp.gram.precomputed:
        return ""
    which, X = _training_rows(problem, _POINTS)
    if (
        getattr(X, "dtype", np.dtype(object)).kind != "f"
    ):  # its kernel may not take a mesh of floats
        return ""
    scene = scene_of(solution, dense(X), _MESH)
    unit = float(np.abs(scene.scores).max()) or 1.0
    model = {
        "support": _text(support[which], "?"),
        "unit": unit,
        "scores": _text(scene.scores / unit, "<f4"),
    }
    return with_points(json.dumps(model), problem)


def without_points(text: str) -> str:
    """A sketch as a file may hold it: no rows, no labels, nor the range of the features."""
    if not text:
        return text
    whole = json.loads(text)
    return json.dumps({name: whole[name] for name in _OF_THE_MODEL})


def with_points(text: str, problem: Problem) -> str:
    """A sketch of a model of this problem, completed with the problem's rows."""
    if not text:
        return text
    which, X = _training_rows(problem, _POINTS)
    points = dense(X)
    limits = limits_of(points)
    data = {
        "limits": limits.tolist(),
        "points": _text((points - limits[:, 0]) / np.ptp(limits, axis=1), "<f2"),
        "positive": _text(problem.qp.hi[which] > 0, "?"),
    }
    return json.dumps(json.loads(text) | data)


def has_points(text: str) -> bool:
    """Whether a sketch can be drawn."""
    return '"points"' in text


def unpack_sketch(text: str) -> tuple[Scene, Any, Any]:
    """The scene, a mask of its positive points, and a mask of its support vectors."""
    stored = json.loads(text)
    limits = np.array(stored["limits"])
    scores = _values(stored["scores"], "<f4").astype(float)
    points = limits[:, 0] + np.ptp(limits, axis=1) * _values(stored["points"], "<f2").reshape(-1, 2)
    scene = Scene(points, limits, stored["unit"] * scores.reshape(math.isqrt(len(scores)), -1))
    return scene, _values(stored["positive"], "?"), _values(stored["support"], "?")
