"""The calls that a study makes inside its worker. Each returns some of a `Row`'s fields."""

import contextlib
import functools
import math
import os
import platform
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import svmopt
from svmopt.backends import Adapter, Backend, Report
from svmopt.problems.problem import Problem
from svmopt.qp.canonical import Point
from svmopt.qp.joint import Joint
from svmopt.qp.verdict import judge
from svmopt.solving.excused import TALLY
from svmopt.solving.polish import guess_bounds, worth_polishing
from svmopt.solving.refereed import NoMultipliersError
from svmopt.solving.reference import Reference, reference_of
from svmopt.solving.solution import Solution
from svmopt.solving.solve import start_from
from svmopt.study import samples
from svmopt.study.measuring.referee import Result, Rules, needs_reference, reference_seconds, run
from svmopt.study.measuring.scoring import Scorer
from svmopt.study.row import CERTIFIED, Reading, one_line

_PROBE_TOL = 0.1  # a solver that returns only once need not work long
_LONGEST_SETTING = 200  # characters, or items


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
    return {
        "version": one_line(backend.version()),
        "form": backend.form_for(problem.qp) if isinstance(backend, Adapter) else "",
        "settings": _plain(backend.all_options()),
    }


def reference(problem: Problem, rules: Rules) -> Reference:
    """The one lower bound that all of a problem's rows are held against."""
    needed = needs_reference(problem, rules.criterion)
    return reference_of(problem, reference_seconds(rules, needed))


def gives_multipliers(problem: Problem, backend: Backend, rules: Rules) -> bool | None:
    """Whether the backend's first point has multipliers; None if it gives none on this problem."""
    try:
        backend.load()
        backend.admit(problem.qp)
        if backend.gives_multipliers is not None:
            return backend.gives_multipliers
        probing = replace(rules, criterion="gap", metrics={})
        result = run(problem, backend, _PROBE_TOL, probing, Reference(0.0), max_iter=1)
    except NoMultipliersError:
        return False
    except svmopt.SvmoptError:  # which its own row will tell of
        return None
    # A kernel model is its multipliers, so it says nothing of what a linear one gets.
    return True if result.last_run.step.point is not None and problem.qp.gram.linear else None


def describe(result: Result) -> dict[str, Any]:
    """A solve as a row's fields."""
    problem, backend, solution, rules, logbook = result
    certificate = solution.certificate
    has_multipliers = not result.last_run.lacks_multipliers
    support = _support(problem, backend, solution) if has_multipliers else None
    kkt = (certificate if solution.polished else solution.raw.certificate).kkt
    scorer = Scorer(problem, rules.metrics)
    last = _last_reading(result, scorer)
    return {
        "status": str(solution.status),
        "gap": last.gap,
        "error": last.error,
        "reference": float(logbook.reference.bound),
        "seconds": last.seconds,
        "kkt": float(kkt) if has_multipliers else math.nan,
        "objective": float(certificate.primal),
        "dual": float(certificate.dual),
        "margin": float(solution.margin),
        "support": None if support is None else int(np.count_nonzero(support)),
        "claim": one_line(str(solution.raw.status)),
        "claimed": bool(solution.raw.claimed),
        "own_gap": float(solution.raw.certificate.gap),
        "solver": one_line(solution.backend),
        "iterations": last.iteration,
        "attempts": int(solution.attempts),
        **{f"{part}_seconds": seconds for part, seconds in solution.timings.items()},
        **_inner_solver(result),
        "metrics": dict(zip(scorer.metrics, last.metrics, strict=True)),
        "history": (*_earlier_readings(result, scorer), last),
        "history_source": "iterates",
        "message": one_line("; ".join([*_remarks(result), *scorer.faults.values()])),
        "predictions": samples.predictions(problem, solution),
        "sketch": samples.sketch(
            problem, solution, np.zeros(problem.qp.gram.n) if support is None else support
        ),
    }


def rerun(
    problem: Problem,
    backend: Backend,
    tol: float,
    rules: Rules,
    reference: Reference | None,
    budgets: list[int],
) -> list[Reading]:
    """Where the backend stands after each of these numbers of iterations, from a new start."""
    readings = []
    scorer = Scorer(problem, rules.metrics)
    for budget in budgets:
        with contextlib.suppress(svmopt.SolverError):  # some solvers give no point when cut short
            result = run(problem, backend, tol, rules, reference, budget)
            with TALLY.pause():
                readings.append(_last_reading(result, scorer))
    return readings


def _last_reading(result: Result, scorer: Scorer) -> Reading:
    solution = result.solution
    last = result.last_run
    assert last.best is not None
    return Reading(
        int(solution.iterations),
        last.seconds,
        float(solution.certificate.gap),
        float(result.logbook.judged(last, last.best)[1]),
        scorer(solution),
    )


def _earlier_readings(result: Result, scorer: Scorer) -> list[Reading]:
    entries = result.logbook.before_the_end()
    values = scorer.along([functools.partial(result.logbook.model, entry) for entry in entries])
    pairs = zip(entries, values, strict=True)
    return [entry.reading._replace(metrics=metrics) for entry, metrics in pairs]


def _remarks(result: Result) -> list[str]:
    """What a reader must know of how the criterion bore on this run."""
    solution = result.solution
    last = result.last_run
    bound = result.logbook.reference
    short = solution.status not in CERTIFIED
    if short and result.problem.lam == 0 and bound.bound == 0:
        return ["no least loss above 0 was proved; if the classes overlap, raise time_limit"]
    if result.rules.criterion != "objective":
        return []
    if math.isnan(bound.bound):
        return ["the kernel may be indefinite, so there is no bound: it is held to stationarity"]
    remarks = []
    if short and bound.cannot_decide(solution.objective, last.settings.tol):
        remarks.append(
            f"undecided: the reference is proved only to {bound.gap:.1e}, so this model may be "
            'within tol of the optimum; raise time_limit or tol, or use criterion="gap"'
        )
    if result.rules.polish and last.lacks_multipliers:
        remarks.append("not polished, since polish starts from multipliers")
    return remarks


def _inner_solver(result: Result) -> dict[str, Any]:
    """What the solver itself got and did. A backend that reports nothing is its own solver."""
    solution = result.solution
    report = None
    for each in result.logbook.runs:
        report = each.report.after(report) if each.report else report
    if report is None:
        given = {"tol": result.last_run.settings.tol}
        report = Report(given, solution.timings["solve"], solution.iterations)
    return {
        **({"form": report.form} if report.form else {}),
        "settings": _plain({**result.backend.all_options(), **report.read_settings()}),
        "own_kkt_solver": report.own_kkt_solver,
        "solver_iterations": None if report.iterations is None else int(report.iterations),
        "solver_seconds": float(report.seconds),
    }


def _plain(value: Any) -> Any:
    """A value as JSON holds it. What it cannot hold, such as ∞ or a function, becomes text."""
    if isinstance(value, np.generic | np.ndarray) and value.size <= _LONGEST_SETTING:
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple) and len(value) <= _LONGEST_SETTING:
        return list(map(_plain, value))
    if (
        value is None
        or type(value) in (bool, int)
        or (type(value) is float and math.isfinite(value))
    ):
        return value
    return one_line(str(getattr(value, "__qualname__", value)), _LONGEST_SETTING)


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
