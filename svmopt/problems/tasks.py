"""The table of tasks. It loads nothing heavy, so the command's help can read it."""

import pkgutil
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any

from svmopt.errors import InputError

if TYPE_CHECKING:
    from svmopt.problems.problem import Problem


class Target(Enum):
    """What y holds, and so the way back from a score to a prediction."""

    LABELS = "labels"  # the sign of the score picks a class
    NUMBERS = "numbers"  # the score is the prediction
    NONE = "none"  # there is no y; the sign says inside or outside


@dataclass(frozen=True)
class Task:
    """A model that can be trained. `name` is that of its function in `builders`."""

    name: str
    parameters: tuple[str, ...]  # the builder's own, as estimators and the command name them
    target: Target
    estimator: str  # the class that fits it, if one does
    libsvm: str  # its `svm_type` in a LIBSVM model file
    joint: bool = False  # whether one solve gives a score for each class; LIBSVM has no such model
    stated: bool = False  # whether its user states the QP itself, so that X and y do not build it

    @cached_property
    def builder(self) -> Any:
        """The function that states it as the canonical QP."""
        return pkgutil.resolve_name(f"svmopt.problems.builders:{self.name}")

    def build(self, X: Any, y: Any, **keywords: Any) -> "Problem":
        """The problem on rows or on a `TrainingSet`. A task with no target ignores y."""
        arrays = (X,) if self.target is Target.NONE else (X, y)
        problem: Problem = self.builder(*arrays, **keywords)
        return problem


TASKS = {
    task.name: task
    for task in (
        Task("classification", ("C",), Target.LABELS, "SVC", "c_svc"),
        Task("regression", ("C", "epsilon"), Target.NUMBERS, "SVR", "epsilon_svr"),
        Task("one_class", ("nu",), Target.NONE, "OneClassSVM", "one_class"),
        Task("nu_classification", ("nu",), Target.LABELS, "NuSVC", "nu_svc"),
        Task("nu_regression", ("C", "nu"), Target.NUMBERS, "NuSVR", "nu_svr"),
        Task("crammer_singer", ("C",), Target.LABELS, "", "", joint=True),
        Task("canonical", (), Target.NUMBERS, "", "", stated=True),
    )
}


def task_named(name: Any) -> Task:
    """The row of the table that a user's word selects."""
    if not isinstance(name, str) or name not in TASKS or TASKS[name].stated:
        known = ", ".join(name for name, task in TASKS.items() if not task.stated)
        raise InputError(f"unknown task {name!r}; the tasks are {known}")
    return TASKS[name]
