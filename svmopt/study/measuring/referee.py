"""One solve under a study's rules, with all that its row will need."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.memory import allocating
from svmopt.backends import Backend
from svmopt.errors import SvmoptError
from svmopt.problems.problem import Problem
from svmopt.qp.programme import Programme
from svmopt.solving.as_data import data_for
from svmopt.solving.assembly import solution_of
from svmopt.solving.excused import TALLY, OwnTime
from svmopt.solving.least_loss import as_least_loss, drive_to_least_loss
from svmopt.solving.refereed import Bound, GapRun, ObjectiveRun, RefereedRun, no_multipliers
from svmopt.solving.reference import Reference, near_optimum, reference_of
from svmopt.solving.run import drive
from svmopt.solving.settings import Settings
from svmopt.solving.solution import Solution
from svmopt.study.measuring.logbook import Logbook

_REFERENCE_LIMITS = 3  # time limits that finding a reference may take,
_REFERENCE_SECONDS = 10.0, 600.0  # but within this range
_REPORTED_SECONDS = 1.0, 30.0  # one that decides nothing gets one time limit, within this range
_FINER = 1e-3  # of the tolerance: the gap of a stage's bound


@dataclass(frozen=True)
class Rules:
    """What holds for every run of a study; see `compare`."""

    time_limit: float
    repeats: int | None
    threads: int
    memory: float | None
    polish: bool
    assist: bool
    reruns: float
    criterion: str = "gap"  # or "objective"
    metrics: Mapping[str, Callable[..., Any]] = field(default_factory=dict)


class Result(NamedTuple):
    """A finished solve."""

    problem: Problem
    backend: Backend
    solution: Solution
    rules: Rules
    logbook: Logbook

    @property
    def last_run(self) -> RefereedRun:
        """The run that made the solution."""
        return self.logbook.runs[-1]


def needs_reference(problem: Problem, criterion: str) -> bool:
    """Whether a run's status depends on the reference. If not, only its `error` does."""
    return criterion == "objective" or problem.lam == 0


def reference_seconds(rules: Rules, needed: bool = True) -> float:
    """How long the search for a reference may go on."""
    if not needed:
        return float(np.clip(rules.time_limit, *_REPORTED_SECONDS))
    return float(np.clip(_REFERENCE_LIMITS * rules.time_limit, *_REFERENCE_SECONDS))


def run(
    problem: Problem,
    backend: Backend,
    tol: float,
    rules: Rules,
    reference: Reference | None = None,
    max_iter: int | None = None,
) -> Result:
    """One solve. With `max_iter` it is a rerun, which gives one reading and is not polished."""
    backend.load()
    backend.admit(problem.qp)
    if rules.criterion == "gap" and backend.gives_multipliers is False:
        raise no_multipliers(backend)
    with allocating:
        with TALLY.pause():
            reference = _checked(reference, problem, rules)
            data = data_for(problem, backend)
        logbook = Logbook(problem, reference, keep_models=bool(rules.metrics) and not max_iter)
        runner = partial(_begun, logbook, rules, tol)
        settings = Settings(
            tol,
            OwnTime.after(rules.time_limit),
            max_iter,
            polish=rules.polish and max_iter is None,
            assist=rules.assist,
            unit=problem.unit,
            data=data,
        )
        if problem.lam == 0:
            least = 0.0 if math.isnan(reference.bound) else reference.bound
            last, _ = drive_to_least_loss(problem.qp, backend, settings, runner, least)
            solution = as_least_loss(solution_of(problem, last), last, least)
        else:
            solution = solution_of(problem, drive(problem.qp, backend, settings, runner))
    return Result(problem, backend, solution, rules, logbook)


def _checked(reference: Reference | None, problem: Problem, rules: Rules) -> Reference:
    """The reference, which is found now if the run cannot do without one."""
    if not needs_reference(problem, rules.criterion):
        return reference or Reference(math.nan)
    reference = reference or reference_of(problem, reference_seconds(rules))
    if math.isnan(reference.bound) and problem.qp.gram.definite:
        raise SvmoptError(f"the problem has no reference bound: {reference.failure}")
    return reference


def _begun(
    logbook: Logbook, rules: Rules, tol: float, qp: Programme, backend: Backend, settings: Settings
) -> RefereedRun:
    """A run by the study's criterion. With no bound at all, every solver is held to its own β."""
    if rules.criterion == "gap" or math.isnan(logbook.reference.bound):
        begun: RefereedRun = GapRun(qp, backend, settings, logbook.hear)
    else:
        bound_of = partial(_bound, logbook.problem, logbook.reference, rules, tol)
        begun = ObjectiveRun(qp, backend, settings, logbook.hear, bound_of)
    logbook.runs.append(begun)
    return begun


def _bound(
    problem: Problem, reference: Reference, rules: Rules, tol: float, qp: Programme
) -> Bound:
    """The reference for the problem itself; for one of its stages, a bound that is found now."""
    seconds = reference_seconds(rules)
    if qp is not problem.qp:
        best = near_optimum(qp, seconds, _FINER * tol)
        return Bound(best.certificate.dual, best.beta)
    beta = near_optimum(qp, seconds).beta if reference.beta is None else reference.beta
    return Bound(reference.bound / problem.unit, beta)
