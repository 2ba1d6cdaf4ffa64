"""Rounds of one pass over the rows and two small solves, until the bounds meet."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import clock
from svmopt.backends import Backend
from svmopt.distributed.goals import Margin
from svmopt.distributed.partition import Plan, Summarise
from svmopt.distributed.planner import first_budget, larger_budget, next_plan
from svmopt.distributed.subproblems import estimate, relaxation
from svmopt.distributed.summary import Summary, merged, summarise
from svmopt.distributed.table import Merge, Table
from svmopt.distributed.whole import Swept, cheapest, held, ruling_on_all_rows
from svmopt.errors import InputError
from svmopt.problems.problem import Problem
from svmopt.qp.ruling import Ruling
from svmopt.solving.settings import Settings
from svmopt.solving.solution import Solution
from svmopt.solving.solve import solve as solve_in_memory
from svmopt.solving.status import Status, status_of

_PATIENCE = 8  # rounds without progress before giving up
_PROGRESS = 0.1  # the share by which the gap must fall, or the bound rise, to count as that
_GOOD_ROUND = 4  # the factor by which a round cuts the gap, if it gathers rows enough
_COARSEST = 1e-4  # the gap of a small solve, however far the whole is from its optimum
_SAME_ROWS = 1e-9  # relative; two passes sum their squares in different orders


def _model(solution: Solution) -> Array:
    return np.append(solution.function.coef, solution.b)


@dataclass(frozen=True, eq=False)
class Job:
    """What the outputs of one training run share."""

    table: Table
    outputs: int
    C: float
    loss: str
    gather: int | None  # a budget that the user has fixed
    backend: Backend
    settings: Settings
    timings: dict[str, float]

    def timed(self, account: str, work: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Call `work`, and add its time to an account."""
        began = clock()
        result = work(*args, **options)
        self.timings[account] += clock() - began
        return result


@dataclass(eq=False)
class Rounds:
    """One output: its best model, its best bound, and how to improve them if the loss is linear."""

    summarise: ClassVar[Summarise] = summarise
    merge: ClassVar[Merge] = merged

    job: Job
    plan: Plan  # of the next pass
    swept: Swept = field(init=False)  # the best model, with its loss
    ruling: Ruling = field(init=False)
    trial: Solution = field(init=False)  # of the last relaxation
    bound: tuple[Problem, Solution] | None = None  # the relaxation with the highest dual value
    status: Status | None = None  # once it has ended
    centre_is_best: bool = True  # whether the last pass's centre beat all earlier models
    gap: float = math.inf
    slow: bool = False  # whether the last round did little for the gap
    count: int = 0
    polished: bool = False  # whether polish had a hand in any of the small solves
    marked_gap: float = math.inf  # at the last real progress
    marked_dual: float = 0.0
    idle: int = 0  # rounds since then
    squares: Array | None = None  # of the last pass: every pass must find the same

    @staticmethod
    def budget(job: Job) -> int:
        """The rows that the first pass gathers for each output, if there is memory for that."""
        return first_budget(job.table, job.outputs, job.gather)

    def judge(self, summary: Any) -> None:
        """Take in a pass: keep the best model, and raise the bound unless it is high enough."""
        if self.squares is not None and not np.allclose(
            summary.squares, self.squares, _SAME_ROWS, 0
        ):
            raise InputError("X or y changed between two passes, so nothing can be certified")
        self.squares = summary.squares
        self._keep_best(summary)
        self.count += 1
        if self.bound is None or not self._rule().meets(self.job.settings.tol):
            self._raise_bound(summary)
            self._rule()
        self._note_progress()

    def proceed(self, summary: Any, stop_asked: bool) -> None:
        """End with a status, or plan the next pass."""
        settings = self.job.settings
        at_limit = self.count >= (settings.max_iter or math.inf)
        status = status_of(self.ruling.meets(settings.tol), True, settings.deadline, at_limit)
        if status is Status.INACCURATE and self.idle < _PATIENCE and not stop_asked:
            self.plan = self._next_plan(summary)
        else:
            self.status = status

    def _useful_gap(self, summary: Any) -> float:
        """Of a small solve: this round could not use a smaller one."""
        return min(self.gap**2 / 10, _COARSEST) if len(summary.clusters.codes) else 0.0

    def _relaxation(self, summary: Any) -> Problem:
        return relaxation(summary, self.job.C, self.plan)

    def _next_plan(self, summary: Any) -> Plan:
        job = self.job
        candidates = [*self._estimates(summary), _model(self.trial)]
        budget = self.plan.budget
        if self.slow and job.gather is None:
            budget = larger_budget(job.table, job.outputs, budget)
        return next_plan(job.table, self.plan, summary, list(map(self._held, candidates)), budget)

    def _held(self, model: Array) -> Array:
        return held(model, self.plan.shift, self.plan.goal.level)

    def _solve(self, problem: Problem, summary: Summary) -> Solution:
        """Solve a small problem, only as finely as this round can use."""
        job = self.job
        limits = {
            "tol": max(job.settings.tol / 4, self._useful_gap(summary)),
            "time_limit": job.settings.deadline.left,
        }
        solution: Solution = job.timed(
            "solve", solve_in_memory, problem, job.backend, warn=False, **limits
        )
        self.polished |= solution.polished
        return solution

    def _keep_best(self, summary: Summary) -> None:
        """Take in the models' values on all rows."""
        plan = self.plan
        before = self.swept.objective if self.count else math.inf
        judged = []
        for model, losses, worst in zip(plan.models, summary.losses, summary.worst, strict=False):
            loss, loss_error = (self.job.C * float(part) if part else 0.0 for part in losses)
            swept = Swept(model, loss, loss_error)
            scalable = isinstance(plan.goal, Margin)  # no scaling brings a row into a tube
            judged.append(cheapest(swept, float(worst), plan.shift) if scalable else swept)
        # While no model meets a hard margin, the latest is kept.
        best = min(reversed(judged), key=lambda swept: swept.objective)
        if best.objective < before or math.isinf(before):
            self.swept = best
        self.centre_is_best = judged[0].objective <= before

    def _estimates(self, summary: Summary) -> list[Array]:
        """Models that should be nearer to the optimum than the relaxation's, which overshoots."""
        if math.isinf(self.job.C) or not len(summary.clusters.codes):
            return []
        problem = estimate(summary, self.job.C, self.plan, corrected=self.count > 1)
        guess = _model(self._solve(problem, summary))
        # A step that starts from a failed one is not trusted in full.
        return [guess] if self.centre_is_best else [(self.swept.model + guess) / 2, guess]

    def _raise_bound(self, summary: Summary) -> None:
        problem = self._relaxation(summary)
        self.trial = self._solve(problem, summary)
        if self.bound is None or self.trial.certificate.dual >= self.bound[1].certificate.dual:
            self.bound = problem, self.trial

    def _rule(self) -> Ruling:
        assert self.bound is not None
        relaxed, solution = self.bound
        self.ruling = ruling_on_all_rows(relaxed, solution.dual_coef, self.swept, self.job.table.n)
        return self.ruling

    def _note_progress(self) -> None:
        now = self.ruling.certificate
        self.slow = self.count > 2 and now.gap > self.gap / _GOOD_ROUND
        self.gap = now.gap
        closer = now.gap < (1 - _PROGRESS) * self.marked_gap
        if closer or now.dual > self.marked_dual + _PROGRESS * abs(self.marked_dual):
            self.marked_gap = now.gap
            self.marked_dual = now.dual
            self.idle = 0
        else:  # more rounds will not help a backend that cannot solve the small problem
            self.idle += 1 if self.trial.status == Status.OPTIMAL else _PATIENCE // 2
