"""Metrics of a model on a test set: those that have names, and the default for each problem."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from svmopt.arrays.checks import as_vector
from svmopt.errors import InputError
from svmopt.model.metrics import mean_squared_error
from svmopt.problems.labels import as_labels
from svmopt.problems.problem import Problem
from svmopt.problems.tasks import TASKS, Target
from svmopt.study.naming import listed, unused
from svmopt.study.row import one_line

Metric = Callable[[Any, Any, Any], Any]  # of a model, X_test and y_test

_MEDIAN = 0.5


def _score(model: Any, X: Any, y: Any) -> float:
    return float(model.score(X, y))


def _balanced_accuracy(model: Any, X: Any, y: Any) -> float:
    predicted = np.asarray(model.predict(X))
    labels = as_labels(y, len(predicted))
    return float(np.mean([np.mean(predicted[labels == own] == own) for own in np.unique(labels)]))


def _auc(model: Any, X: Any, y: Any) -> float:
    from sklearn.metrics import roc_auc_score

    scores = model.decision_function(X)
    return float(roc_auc_score(as_labels(y, len(scores)) == model.classes[1], scores))


def _inliers(model: Any, X: Any, _: Any) -> float:
    return float(model.score(X))


def _residuals(model: Any, X: Any, y: Any) -> Any:
    predicted = model.predict(X)
    return as_vector(y, len(predicted), "y_test") - predicted


def _rmse(model: Any, X: Any, y: Any) -> float:
    return float(np.sqrt(mean_squared_error(0.0, _residuals(model, X, y))))


def _mae(model: Any, X: Any, y: Any) -> float:
    return float(np.abs(_residuals(model, X, y)).mean())


def _pinball(model: Any, X: Any, y: Any, quantile: float) -> float:
    residuals = _residuals(model, X, y)
    return float(np.maximum(quantile * residuals, (quantile - 1) * residuals).mean())


NAMED: dict[str, Callable[..., float]] = {
    "accuracy": _score,
    "balanced_accuracy": _balanced_accuracy,
    "auc": _auc,
    "r2": _score,
    "rmse": _rmse,
    "mae": _mae,
    "pinball": _pinball,
    "inliers": _inliers,
}


def checked(metrics: Any) -> dict[str, Metric | str] | None:
    """A user's `metrics` as names mapped to functions, or to names of `NAMED`."""
    if metrics is None:
        return None
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        pairs = [(getattr(metric, "__name__", metric), metric) for metric in listed(metrics)]
    found: dict[str, Metric | str] = {}
    for name, metric in pairs:
        if not callable(metric) and not (isinstance(metric, str) and metric in NAMED):
            raise InputError(
                f"a metric is a function f(model, X_test, y_test) or one of {', '.join(NAMED)}, "
                f"not {metric!r}"
            )
        if callable(metric):
            _check_signature(metric, name)
        found[unused(one_line(str(name)) or "metric", found)] = metric
    return found


def _check_signature(metric: Metric, name: Any) -> None:
    """Now, since mending a metric after the study means running all of it again."""
    try:
        signature = inspect.signature(metric)
    except (TypeError, ValueError):  # a compiled function may have none
        return
    try:
        signature.bind("model", "X_test", "y_test")
    except TypeError as error:
        raise InputError(
            f"the metric {name} must be a function f(model, X_test, y_test) ({error}); for one of "
            "scikit-learn's, write lambda model, X, y: f(y, model.predict(X))"
        ) from None


def of_problems(
    problems: Mapping[str, Problem], asked: Mapping[str, Metric | str] | None
) -> dict[str, dict[str, Metric]]:
    """Each problem's metrics: those that were asked for and suit it, or else its default."""
    found = {name: _of_problem(problem, asked) for name, problem in problems.items()}
    for name, metric in (asked or {}).items():
        if any(name in own for own in found.values()):
            continue
        if not any(problem.origin and problem.origin.test for problem in problems.values()):
            raise InputError(
                'metrics need a test set, as in grid({"name": (X, y, X_test, y_test)})'
            )
        raise InputError(f"the metric {metric} suits none of the study's problems")
    return found


def _of_problem(problem: Problem, asked: Mapping[str, Metric | str] | None) -> dict[str, Metric]:
    origin = problem.origin
    if origin is None or origin.test is None:
        return {}
    quantile = origin.parameters.get("quantile", _MEDIAN)
    suitable = _suitable(problem.task, origin.test[1], quantile)
    functions = NAMED | {"pinball": partial(_pinball, quantile=quantile)}
    chosen = {suitable[0]: suitable[0]} if asked is None else asked
    return {
        name: functions[metric] if isinstance(metric, str) else metric
        for name, metric in chosen.items()
        if not isinstance(metric, str) or metric in suitable
    }


def _suitable(task: str, y_test: Any, quantile: float) -> list[str]:
    """The named metrics that mean something for a model. The first is its default."""
    kind = TASKS[task]
    if kind.target is Target.NUMBERS:
        usual = ["r2", "rmse", "mae"]
        return [*usual, "pinball"] if quantile == _MEDIAN else ["pinball", *usual]
    of_labels = ["accuracy", "balanced_accuracy", *([] if kind.joint else ["auc"])]
    if kind.target is Target.LABELS:
        return of_labels
    marks_outliers = y_test is not None and set(np.ravel(y_test).tolist()) <= {-1, 1}
    return [*of_labels, "inliers"] if marks_outliers else ["inliers"]
