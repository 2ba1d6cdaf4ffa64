"""The calls that a study makes inside its worker. Each returns some of a `Row`'s fields."""

import contextlib
import functools
import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import svmopt
from svmopt.backends import Adapter, Backend
from svmopt.problems.problem import Problem
from svmopt.qp.canonical import Point
from svmopt.qp.joint import Joint
from svmopt.qp.verdict import judge
from svmopt.solving.polish import guess_bounds, worth_polishing
from svmopt.solving.solution import Solution
from svmopt.solving.solve import solve, start_from
from svmopt.study import samples
from svmopt.study.row import Reading, one_line

_MOST_READINGS = 60  # of a history: a smooth curve, in a line of a few kilobytes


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


@functools.cache
def machine() -> dict[str, str]:
    """The host, and what it is made of."""
    import numba
    import scipy

    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        described = Path("/proc/cpuinfo").read_text().split("model name")[1]
        processor = described.splitlines()[0].strip(" \t:")
    memory = psutil.virtual_memory().total / 2**30
    packages = ", ".join(f"{m.__name__} {m.__version__}" for m in (svmopt, np, scipy, numba))
    return {
        "host": platform.node(),
        "hardware": f"{processor}, {os.cpu_count()} CPUs, {memory:.0f} GiB",
        "software": f"{platform.system()}, Python {platform.python_version()}, {packages}",
    }


def prepare(problem: Problem, backend: Backend) -> dict[str, Any]:
    """Import the solver, and learn what a row should say even if the run never returns."""
    backend.load()
    form = backend.form_for(problem.qp) if isinstance(backend, Adapter) else ""
    return {"version": one_line(backend.version()), "form": form}


def run(
    problem: Problem, backend: Backend, tol: float, rules: Rules, max_iter: int | None = None
) -> tuple[Problem, Backend, Solution]:
    """One solve, with what `describe` needs to read it."""
    limits: dict[str, Any] = {"tol": tol, "time_limit": rules.time_limit, "max_iter": max_iter}
    polish = rules.polish and max_iter is None
    solution = solve(problem, backend, polish=polish, assist=rules.assist, warn=False, **limits)
    return problem, backend, solution


def describe(result: tuple[Problem, Backend, Solution]) -> dict[str, Any]:
    """A solve as a row's fields."""
    problem, backend, solution = result
    certificate = solution.certificate
    support = _support(problem, backend, solution)
    return {
        "status": str(solution.status),
        "gap": float(certificate.gap),
        "seconds": _seconds(solution),
        "kkt": float((certificate if solution.polished else solution.raw.certificate).kkt),
        "objective": float(certificate.primal),
        "dual": float(certificate.dual),
        "margin": float(solution.margin),
        "support": int(np.count_nonzero(support)),
        "claim": one_line(str(solution.raw.status)),
        "claimed": bool(solution.raw.claimed),
        "own_gap": float(solution.raw.certificate.gap),
        "solver": one_line(solution.backend),
        "iterations": int(solution.iterations),
        "attempts": int(solution.attempts),
        **{f"{part}_seconds": seconds for part, seconds in solution.timings.items()},
        "history": _readings(solution),
        "history_source": "iterates",
        "predictions": samples.predictions(problem, solution),
        "sketch": samples.sketch(problem, solution, support),
    }


def rerun(
    problem: Problem, backend: Backend, tol: float, rules: Rules, budgets: list[int]
) -> list[Reading]:
    """Where the backend stands after each of these numbers of iterations, from a new start."""
    readings = []
    for budget in budgets:
        with contextlib.suppress(svmopt.SolverError):  # some solvers give no point when cut short
            solution = run(problem, backend, tol, rules, budget)[2]
            gap = float(solution.certificate.gap)
            readings.append(Reading(int(solution.iterations), _seconds(solution), gap))
    return readings


def _seconds(solution: Solution) -> float:
    """Polish takes no time unless it was asked for, and then it is part of the way there."""
    return sum(solution.timings[part] for part in ("build", "solve", "polish"))


def _support(problem: Problem, backend: Backend, solution: Solution) -> Any:
    """Which rows carry the model. An interior point has no exact zeros, so ask polish's guess."""
    qp = problem.qp
    point = start_from(problem, solution)
    if isinstance(qp, Joint):
        return _joint_support(qp, point, backend.exact_bounds)
    if backend.exact_bounds or not point.beta.any():
        return qp.by_row(point.beta) != 0
    if problem.lam == 0:  # the solve chose a C of its own
        qp = qp.with_cost_times(float((np.abs(point.beta) / qp.width).max()))
    verdict = judge(qp, Point(point.beta, point.w), np.inf)
    guess = guess_bounds(verdict, exact=not worth_polishing(verdict))
    return qp.by_row(guess.beta) != 0


def _joint_support(qp: Joint, point: Point, exact: bool) -> Any:
    """Of a row's multipliers and the room in its margin, one is 0 at the optimum: the smaller."""
    totals = point.beta[qp.own]
    if exact or point.w is None or not totals.any():
        return totals > 0
    scores = qp.gram.rows.matrix @ point.w.T
    own = scores[qp.own]
    scores[qp.own] = -np.inf
    return totals / totals.max() > np.maximum(own - scores.max(axis=1) - 1, 0)


def _readings(solution: Solution) -> tuple[Reading, ...]:
    """The certified lines of the history, on a clock that leaves certifying out."""
    lines = [entry for entry in solution.trace if entry[-1] is not None]
    each = solution.timings["certify"] / max(len(lines), 1)
    total = _seconds(solution)
    readings = []
    before = 0.0
    for count, (iteration, seconds, *_, gap) in enumerate(lines[:-1], 1):
        before = min(max(seconds - count * each, before, solution.timings["build"]), total)
        readings.append(Reading(int(iteration), before, float(gap)))
    last = Reading(int(solution.iterations), total, float(solution.certificate.gap))
    return (*readings[:: 1 + len(readings) // _MOST_READINGS], last)
