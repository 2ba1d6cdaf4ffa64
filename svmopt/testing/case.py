"""A problem as its builder's arguments, which can be stated to svmopt and to the oracle."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.problems.problem import Problem
from svmopt.problems.stated import canonical
from svmopt.problems.tasks import TASKS, Target, task_named
from svmopt.testing.oracle import CanonicalOracle, Oracle

_PRINTED_ROWS = 300  # a larger case is reproduced from Hypothesis's blob


def _listed(value: Any) -> Any:
    return tuple(map(_listed, value)) if isinstance(value, tuple) else np.asarray(value).tolist()


@dataclass(frozen=True, eq=False)
class Case:
    """The arguments of a builder. For `canonical`, y is a 0 for each row."""

    task: str
    X: Any
    y: Array
    options: dict[str, Any]

    def __repr__(self) -> str:
        if len(self.y) > _PRINTED_ROWS:
            shown = {name: value for name, value in self.options.items() if np.isscalar(value)}
            return f"<Case {self.task}, {self.X.shape[0]} x {self.X.shape[1]}, {shown}>"
        options = {name: _listed(value) for name, value in self.options.items()}
        X = self.X if isinstance(self.X, np.ndarray) else self.X.toarray()
        return (
            f"Case({self.task!r}, np.array({X.tolist()}), np.array({self.y.tolist()}), {options})"
        )

    @property
    def weights(self) -> Array:
        """Each row's weight."""
        given = self.options.get("sample_weight")
        return np.ones(len(self.y)) if given is None else np.asarray(given, dtype=float)

    @property
    def target(self) -> Target:
        """What y holds."""
        return TASKS[self.task].target

    @property
    def hard(self) -> bool:
        """Whether it is a hard margin or a hard tube."""
        return bool(self.options.get("C") == math.inf)

    @property
    def largest_nu(self) -> float:
        """The largest ν that is feasible: for two classes, twice the smaller one's share."""
        if self.target is not Target.LABELS:
            return 1.0
        totals = self.weights[self.y > 0].sum(), self.weights[self.y < 0].sum()
        return float(2 * min(totals) / self.weights.sum())

    def takes(self, parameter: str) -> bool:
        """Whether the task has this parameter: "C", "nu" or "epsilon"."""
        return parameter in TASKS[self.task].parameters

    def problem(self) -> Problem:
        """Build it."""
        if TASKS[self.task].stated:
            return canonical(self.X, **self.options)
        return task_named(self.task).build(self.X, self.y, **self.options)

    def oracle(self) -> Oracle | CanonicalOracle:
        """State it to the oracle."""
        if TASKS[self.task].stated:
            return CanonicalOracle(self.X, **self.options)
        return Oracle(self.task, self.X, self.y, **self.options)

    def but(self, X: Any = None, y: Any = None, **options: Any) -> "Case":
        """This case with other data or options."""
        X = self.X if X is None else X
        y = self.y if y is None else y
        return replace(self, X=X, y=y, options=self.options | options)
