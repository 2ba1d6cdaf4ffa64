"""`grid`: every combination of some data sets and some parameters, as named problems."""

import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from svmopt.errors import InputError
from svmopt.problems import builders
from svmopt.problems.problem import Problem
from svmopt.problems.tasks import Target, Task, task_named
from svmopt.problems.training_set import TrainingSet

_KERNELS_USING = {
    "gamma": ("poly", "rbf", "sigmoid"),
    "degree": ("poly",),
    "coef0": ("poly", "sigmoid"),
}


def grid(
    data: Mapping[str, Any], task: str = "classification", **parameters: Any
) -> dict[str, Problem]:
    """Build a problem for each data set and each combination of parameters.

    `data` maps names to (X, y), or for `one_class` to X. `task` names the builder, and the other
    keywords are its own: a list is an axis of the grid, and a single value holds throughout. A
    parameter that a kernel ignores does not multiply its problems. Names read "heart, C=1".
    """
    kind = task_named(task)
    if not isinstance(data, Mapping) or not data:
        raise InputError('grid takes a mapping of names to data, such as {"heart": (X, y)}')
    known = set(inspect.signature(kind.builder).parameters) - {"X", "y"}
    if "keywords" in known:
        known = known - {"keywords"} | set(builders.Keywords.__annotations__)
    if unknown := sorted(set(parameters) - known):
        raise InputError(f"{task} has no parameter {unknown[0]!r}")
    problems: dict[str, Problem] = {}
    for title, given in data.items():
        X, y = _arrays(title, given, kind)
        shared: dict[tuple[int, ...], TrainingSet] = {}
        for chosen, varied in _combinations(parameters):
            name = ", ".join([str(title), *(f"{key}={_text(chosen[key])}" for key in varied)])
            try:
                problem = kind.build(X, y, **chosen)
            except InputError as error:
                raise type(error)(f"{name}: {error}") from None
            # A builder may copy X, and problems that differ only in C can share that copy.
            rows = tuple(id(chosen.get(key)) for key in builders.Keywords.__annotations__)
            problems[unused(name, problems)] = problem.on(shared.setdefault(rows, problem.data))
    return problems


def unused(name: str, taken: Mapping[str, Any]) -> str:
    """`name`, numbered if it is taken."""
    numbered = (f"{name} #{count}" for count in itertools.count(2))
    return next(free for free in itertools.chain([name], numbered) if free not in taken)


def _arrays(title: str, given: Any, task: Task) -> tuple[Any, Any]:
    """X and y. A task with no target takes X alone, or a pair whose y it ignores."""
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    if task.target is Target.NONE:
        return (given[0] if is_pair and np.ndim(given[0]) == 2 else given), None
    if not is_pair:
        raise InputError(f"the data set {title!r} must be a pair (X, y)")
    return given[0], given[1]


def _combinations(parameters: dict[str, Any]) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """The builder's keywords for each distinct problem, and which of them belong in its name."""
    axes = {}
    for key, values in parameters.items():
        if key != "sample_weight" and np.iterable(values) and not isinstance(values, str | Mapping):
            axes[key] = list(values)
            if not axes[key]:
                raise InputError(f"{key} has no values")
    seen = set()
    for values in itertools.product(*axes.values()):
        chosen = parameters | dict(zip(axes, values, strict=True))
        kernel = chosen.get("kernel", "linear")
        varied = [key for key in axes if kernel in _KERNELS_USING.get(key, (kernel,))]
        if (identity := tuple(repr(chosen[key]) for key in varied)) not in seen:
            seen.add(identity)
            yield chosen, varied


def _text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(getattr(value, "__name__", value))
