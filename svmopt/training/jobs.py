"""Run the many solves of one fit: on all cores, and within one time limit."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from svmopt.arrays.deadline import Deadline
from svmopt.arrays.threads import spread, thread_count
from svmopt.backends import Backend
from svmopt.backends.native.common import Native
from svmopt.backends.native.smo import SMO
from svmopt.problems.problem import Problem
from svmopt.qp.canonical import Kind
from svmopt.solving.history import Progress
from svmopt.solving.solution import Solution
from svmopt.solving.solve import sharing_values, solve
from svmopt.training.least_nu import at_given_nu, at_least_nu
from svmopt.training.parameters import Parameters

T = TypeVar("T")
R = TypeVar("R")

_ALONE = 1e8  # a cost at which `spread` hands out jobs singly


@dataclass
class Jobs:
    """The solves of one fit. Each may take an equal share of the time that is left."""

    parameters: Parameters
    deadline: Deadline
    waiting: int = 1  # solves that have not begun
    abreast: int = 1  # solves that run at once
    abandoned: threading.Event = field(default_factory=threading.Event)
    polish: bool = True

    def share(self, waiting: int) -> Deadline:
        """When the next of so many jobs must end."""
        return self.deadline.share(self.abreast / max(waiting, 1))

    def solve(self, problem: Problem, start: Any = None) -> Solution:
        """Solve without a warning; the fit gives one for all."""
        return self._solve(problem, start, self._next_share())

    def solve_pair(self, problem: Problem, start: Any) -> tuple[Solution, float | None]:
        """`solve`, where a ν that is too small may be raised. Then the new one is returned too."""
        deadline = self._next_share()
        if not (self.parameters.raises_nu and problem.qp.kind is Kind.NU_CLASSIFIER):
            return self._solve(problem, start, deadline), None
        solver = partial(self._solve, deadline=deadline)
        tol = self.parameters.solver.tolerance(self.parameters.tol)
        if solution := at_given_nu(problem, start, solver, tol):
            return solution, None
        nu, solution = at_least_nu(problem, solver)
        return solution, nu

    def for_path(self, problem: Problem, solves: int) -> Problem:
        """The problem, with a cache for so many values of C if a solve would have one."""
        solver = self._solver_for(problem)
        return sharing_values(problem, solver, solves) if solver.caches(problem.qp) else problem

    def _solver_for(self, problem: Problem) -> Backend:
        """Solves that run at once divide the memory for their caches."""
        solver = self.parameters.solver
        if isinstance(solver, SMO) and solver.caches(problem.qp):
            return replace(solver, memory=max(solver.memory / self.abreast, 1))
        return solver

    def _next_share(self) -> Deadline:
        deadline = self.share(self.waiting)
        self.waiting -= 1
        return deadline

    def _solve(
        self, problem: Problem, start: Any, deadline: Deadline, stop_above: float = math.inf
    ) -> Solution:
        if self.abandoned.is_set():
            raise CancelledError

        def should_stop(progress: Progress) -> bool:
            # An estimate above 0 is only the drift of float32.
            return self.abandoned.is_set() or bool(stop_above < progress.dual <= 0)

        parameters = self.parameters
        return solve(
            problem,
            self._solver_for(problem),
            tol=parameters.tol,
            time_limit=deadline.left,
            max_iter=parameters.iteration_limit,
            polish=self.polish,
            warm_start=start,
            callback=should_stop if self.abreast > 1 or stop_above < math.inf else None,
            verbose=bool(parameters.verbose),
            warn=False,
        )

    def each(self, work: Callable[[T], R], items: Sequence[T], together: bool = True) -> list[R]:
        """work(item) for each item: on all cores if `together`, and if that is safe.

        Other solvers capture standard output and signals, and a user's kernel may not expect
        threads.
        """
        parameters = self.parameters
        ours = isinstance(parameters.solver, Native)
        safe = ours and not parameters.verbose and not callable(parameters.kernel)
        if not (together and safe and len(items) > 1 and thread_count() > 1):
            return [work(item) for item in items]
        results: dict[int, R] = {}

        def some(first: int, last: int) -> None:
            try:
                for i in range(first, last):
                    results[i] = work(items[i])
            except BaseException:
                if not self.abandoned.is_set():  # else this error is only that of a stopped solve
                    self.abandoned.set()
                    raise

        self.abreast = thread_count()
        try:
            spread(some, len(items), _ALONE * len(items), grain=1)
        except BaseException:
            self.abandoned.set()
            raise
        self.abreast = 1
        return [results[i] for i in range(len(items))]
