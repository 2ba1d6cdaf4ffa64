"""`solve` and `path`."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from svmopt.arrays.checks import as_count, as_number
from svmopt.arrays.deadline import Deadline
from svmopt.arrays.memory import allocating
from svmopt.arrays.threads import use_threads
from svmopt.backends import Backend, resolve
from svmopt.errors import InputError, NotConvergedWarning, TrivialModelWarning
from svmopt.kernels.cache import cached
from svmopt.problems.problem import Problem
from svmopt.qp.canonical import Point
from svmopt.solving.as_data import data_for
from svmopt.solving.assembly import solution_of
from svmopt.solving.display import Display
from svmopt.solving.history import Progress
from svmopt.solving.least_loss import as_least_loss, drive_to_least_loss
from svmopt.solving.path import Path
from svmopt.solving.run import drive
from svmopt.solving.settings import Settings
from svmopt.solving.solution import Solution


def solve(
    problem: Problem,
    backend: Any = "auto",
    *,
    tol: float | None = None,
    time_limit: float | None = None,
    max_iter: int | None = None,
    polish: bool = True,
    warm_start: Any = None,
    callback: Callable[[Progress], object] | None = None,
    verbose: bool = False,
    threads: int | None = None,
    assist: bool = True,
    warn: bool = True,
) -> Solution:
    """Train a model on `backend`, and certify it.

    `tol` is the certified relative gap: 1e-6 by default, and 1e-2 for `subgradient`. At a limit
    the best point so far is returned, with a warning unless `warn` is off. `warm_start` is a
    `Solution` on the same rows, or its `dual_coef`. `callback` gets each line of the history,
    and stops the solve by returning True. `assist=False` turns conditioning and tightening off.
    """
    check_problem(problem)
    chosen = resolve(backend)
    chosen.load()  # imports stay off the clock
    if isinstance(warm_start, Path):
        start = warm_start.ahead(problem.qp)
    else:
        start = None if warm_start is None else start_from(problem, warm_start)
    limits = tol, time_limit, max_iter, callback, verbose
    with allocating, use_threads(threads):
        data = data_for(problem, chosen)
        settings = checked_settings(
            chosen, *limits, polish=polish, assist=assist, start=start, unit=problem.unit, data=data
        )
        if problem.lam == 0:
            run, least = drive_to_least_loss(problem.qp, chosen, settings)
            solution = as_least_loss(solution_of(problem, run), run, least)
        else:
            run = drive(problem.qp, chosen, settings)
            solution = solution_of(problem, run)
    if isinstance(warm_start, Path) and run.best is not None:
        warm_start.extend(run.best)
    if warn:
        warn_about(solution, settings.tol)
    return solution


def path(
    problem: Problem, Cs: Iterable[float], backend: Any = "auto", **options: Any
) -> list[Solution]:
    """One solution for each C, in the order given. Other keywords are those of `solve`.

    The solves go from the smallest C up, each starting from the last, and share kernel values.
    """
    check_problem(problem)
    chosen = resolve(backend)
    if not isinstance(Cs, Iterable):
        raise InputError(f"Cs must be a list of numbers, not {Cs!r}")
    Cs = [as_number(C, "C", above=0, inf=True) for C in Cs]
    with allocating, use_threads(options.get("threads")):
        problem = sharing_values(problem, chosen, len(Cs))
    first = options.pop("warm_start", None)
    earlier = Path(None if first is None else start_from(problem, first))
    solutions = {
        C: solve(problem.with_C(C), chosen, warm_start=earlier, **options) for C in sorted(set(Cs))
    }
    return [solutions[C] for C in Cs]


def sharing_values(problem: Problem, backend: Backend, solves: int) -> Problem:
    """The problem on rows whose kernel values last for so many solves, where that pays."""
    data = problem.data
    if backend.shares(problem.qp, solves):
        return problem.on(data.stored())
    if solves > 1 and (memory := backend.caches(problem.qp)):
        return problem.on(replace(data, gram=cached(data.gram, memory)))
    return problem


def checked_settings(
    backend: Backend,
    tol: Any,
    time_limit: Any,
    max_iter: Any,
    callback: Any,
    verbose: bool,
    **rest: Any,
) -> Settings:
    """The limits and the watchers that a user asked for. The time limit counts from now."""
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function, not {callback!r}")
    return Settings(
        tol=backend.tolerance(tol),
        deadline=Deadline.after(time_limit),
        max_iter=None if max_iter is None else as_count(max_iter, "max_iter"),
        watchers=[watcher for watcher in (callback, Display() if verbose else None) if watcher],
        **rest,
    )


def check_problem(problem: object) -> None:
    """Refuse anything that no builder made."""
    if not isinstance(problem, Problem):
        raise InputError(
            f"expected a problem from a builder such as svmopt.classification(X, y), "
            f"not {type(problem).__name__}"
        )


def start_from(problem: Problem, warm_start: Any) -> Point:
    """A start from a solution at this or another C, or from bare coefficients."""
    earlier = warm_start if isinstance(warm_start, Solution) else None
    given = warm_start if earlier is None else earlier.dual_coef
    of_constraints = None if earlier is None else earlier.constraint_coef
    beta, rho = problem.variables(problem.checked_coef(given, "warm_start"), of_constraints)
    if earlier is None:
        return Point(beta)
    qp = problem.qp
    if earlier.C and problem.C and math.isfinite(earlier.C * problem.C) and earlier.C != problem.C:
        beta = qp.carried(beta, problem.C / earlier.C)
    if earlier.w is None or not qp.gram.linear or earlier.n_features != problem.data.n_features:
        return Point(beta)
    return problem.primal_point(beta, earlier.w * rho, earlier.b * rho)


def warn_about(solution: Solution, tol: float) -> None:
    """Warn the caller's caller of a solution that fell short or is trivial."""
    if solution.status.advice:
        gap = solution.certificate.gap
        reached = f"a gap of {gap:.1e}" if gap < math.inf else "no bound on the optimum"
        reached += ", which does not tell the model from f = 0" if gap <= tol else ""
        message = (
            f"{solution.backend} ended with status {solution.status} and {reached} "
            f"(tol {tol:g}); {solution.status.advice_for(solution.certificate)}"
        )
        warnings.warn(message, NotConvergedWarning, stacklevel=3)
    elif solution.trivial:
        message = "the model is trivial: the optimum is f = 0, so every row gets the same score"
        warnings.warn(message, TrivialModelWarning, stacklevel=3)
