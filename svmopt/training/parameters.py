"""What to train, and how: an estimator's parameters without the estimator."""

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from svmopt.arrays.checks import as_count, as_number
from svmopt.arrays.deadline import Deadline
from svmopt.arrays.threads import blas_threads
from svmopt.backends import Backend, resolve
from svmopt.backends.native.smo import SMO
from svmopt.problems.builders import Keywords
from svmopt.problems.problem import Problem
from svmopt.problems.tasks import Target, Task, task_named
from svmopt.problems.training_set import TrainingSet


@dataclass(frozen=True)
class Parameters:
    """The names and defaults are the estimators'. A task reads only those that apply to it."""

    task: str = "classification"  # its name in the table of tasks
    C: float = 1.0
    nu: float = 0.5
    epsilon: float = 0.1
    loss: str | None = None  # None is the builder's own default
    l1_ratio: float = 0.0
    kernel: Any = "rbf"
    gamma: float | str = "scale"
    degree: int = 3
    coef0: float = 0.0
    intercept: str = "free"
    definite: bool = False
    class_weight: Any = None
    backend: Any = "auto"
    tol: float | None = 1e-6  # None is the backend's own default
    time_limit: float | None = None  # for all the solves together
    max_iter: int | None = -1  # for each solve; −1 and None are no limit
    cache_size: float = 2048  # MiB
    verbose: bool = False
    raises_nu: bool = False  # whether a ν too small for a model is raised, and is no error

    @property
    def row(self) -> Task:
        """The task's row of the table."""
        return task_named(self.task)

    @property
    def classifies(self) -> bool:
        """Whether y holds labels."""
        return self.row.target is Target.LABELS

    @property
    def takes_gamma(self) -> bool:
        """Whether the kernel has a gamma."""
        return self.kernel in ("rbf", "poly", "sigmoid")

    @property
    def takes_nu(self) -> bool:
        """Whether the task has a ν."""
        return "nu" in self.row.parameters

    @property
    def iteration_limit(self) -> int | None:
        """`max_iter` as `solve` takes it."""
        return None if self.max_iter in (-1, None) else as_count(self.max_iter, "max_iter")

    def problem(self, data: TrainingSet, y: Any, C: float) -> Problem:
        """The task's problem on these rows, at this C if it has one."""
        task = self.row
        own = {name: C if name == "C" else getattr(self, name) for name in task.parameters}
        if "epsilon" in own:  # the builder would take one for each row, which no model file holds
            own["epsilon"] = as_number(self.epsilon, "epsilon", least=0)
        if self.loss is not None:
            own["loss"] = self.loss
        if self.l1_ratio:
            own["l1_ratio"] = self.l1_ratio
        return task.build(data, y, **own)

    def keywords(self, sample_weight: Any) -> Keywords:
        """What every builder takes."""
        return Keywords(
            kernel=self.kernel,
            gamma=self.gamma,
            degree=self.degree,
            coef0=self.coef0,
            intercept=self.intercept,
            sample_weight=sample_weight,
            definite=self.definite,
        )

    @cached_property
    def memory(self) -> float:
        """The MiB that kernel values may be kept in."""
        return as_number(self.cache_size, "cache_size", above=0)

    @cached_property
    def solver(self) -> Backend:
        """The backend, its kernel values held to `cache_size` unless it has its own `memory`."""
        backend = resolve(self.backend)
        memory = max(self.memory, 1)
        if (
            self.kernel != "linear"
            and isinstance(backend, SMO)
            and "memory" not in backend.options()
        ):
            return replace(backend, memory=memory)
        return backend

    def batches(self, data: TrainingSet, classes: int) -> bool:
        """Whether the backend would take the pairs of so many classes all at once."""
        return (
            self.classifies
            and self.loss in (None, "hinge")
            and not self.l1_ratio
            and not self.verbose
            and data.intercept == "free"
            and self.solver.takes_many(data.gram, classes)
        )

    def quiet_blas(self) -> contextlib.AbstractContextManager[None]:
        """Native solvers run their own threads, and idle BLAS threads would spin against them."""
        return blas_threads(1) if self.solver.native else contextlib.nullcontext()

    def deadline(self) -> Deadline:
        """When a fit that starts now must end. Imports stay off the clock."""
        self.solver.load()
        return Deadline.after(self.time_limit)
