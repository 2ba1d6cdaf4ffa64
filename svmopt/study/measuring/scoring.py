"""A study's own metrics, on a problem's test set. Whatever one does, the run keeps its row."""

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from svmopt.arrays.rows import frozen
from svmopt.errors import SvmoptError
from svmopt.problems.problem import Problem
from svmopt.solving.solution import Solution

_HISTORY_SECONDS = 20.0  # after which no more of one history's models are scored


def _own(part: Any) -> Any:
    """X_test or y_test, so that a metric cannot change it for the others."""
    return frozen(part) if isinstance(part, np.ndarray) else copy.deepcopy(part)


class Scorer:
    """Evaluates `metrics`. One that fails gives NaN, and `faults` says why."""

    def __init__(self, problem: Problem, metrics: Mapping[str, Callable[..., Any]]) -> None:
        self.test = () if problem.origin is None else problem.origin.test or ()
        self.metrics = metrics if self.test else {}
        self.faults: dict[str, str] = {}

    def __call__(self, model: Solution) -> tuple[float, ...]:
        """The value of each metric, in order."""
        return tuple(map(partial(self._value, model), self.metrics))

    def _value(self, model: Solution, name: str) -> float:
        try:
            return float(np.asarray(self.metrics[name](model, *map(_own, self.test))).item())
        except (Exception, SystemExit) as error:  # it is the user's code
            fault = f"metric {name!r} failed, not the solver ({type(error).__name__}: {error})"
            self.faults.setdefault(name, fault)
            return math.nan

    def along(self, models: Sequence[Callable[[], Solution]]) -> list[tuple[float, ...]]:
        """The values for models that are made one at a time; () for those that time is short for.

        They are taken from coarse to fine, so that those which get values are spread evenly.
        """
        values: list[tuple[float, ...]] = [()] * len(models)
        end = time.perf_counter() + _HISTORY_SECONDS
        for k in sorted(range(len(models)), key=lambda k: k & -k or math.inf, reverse=True):
            if not self.metrics or time.perf_counter() > end:
                break
            try:
                model = models[k]()
            except SvmoptError:  # a point of a nu classifier may be no model
                continue
            values[k] = self(model)
        return values
