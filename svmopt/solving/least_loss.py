"""lam = 0: of the models with the least hinge loss, the one with the least ‖w‖.

It solves the ordinary problem for every large enough C, so C grows until the loss is the least
there is. A linear programme says what that is.
"""

import math
from dataclasses import replace

import numpy as np

from svmopt.arrays.rows import Rows
from svmopt.backends import Backend
from svmopt.backends.adapters.foreign_calls import interruptibly
from svmopt.errors import SolverError
from svmopt.kernels.gram import Gram
from svmopt.qp.canonical import Canonical
from svmopt.qp.certificate import Certificate
from svmopt.qp.feasible import repair
from svmopt.qp.forms import explicit
from svmopt.qp.programme import Judged
from svmopt.solving.run import Run, Runner, drive
from svmopt.solving.settings import Settings
from svmopt.solving.solution import Solution
from svmopt.solving.status import Status

_DECADES = 30  # of stiffness; as far as the stages of a hard margin go
_BALANCED = 1e-9  # of the size of its terms; a feature's Xᵀβ that is 0 to the LP solver's accuracy
_LOSS_ROUNDING = 1e-10  # of the objective, in the loss and in the LP's value


def least_loss(qp: Canonical, seconds: float) -> float:
    """The smallest weighted hinge loss of any model; 0, a lower bound, if that is not proved."""
    from scipy.optimize import linprog
    from scipy.sparse import diags_array

    X = qp.gram.features().matrix
    sizes = np.sqrt((X * X).sum(axis=0))  # the loss alone is blind to each feature's unit
    X = Rows(X @ diags_array(1 / np.where(sizes > 0, sizes, 1.0)).tocsr() if sizes.any() else X)
    scaled = replace(qp, gram=Gram.of_features(X)).with_cost_times(1 / qp.cost)
    lp = explicit(scaled, "primal")
    bounds = np.column_stack([lp.lb, lp.ub])
    options = {"time_limit": seconds}
    result = interruptibly(lambda: linprog(lp.q, lp.G, lp.h, bounds=bounds, options=options))
    if result.status not in (0, 1):
        raise SolverError(f"the least hinge loss was not found ({result.message}); use lam > 0")
    if result.status:
        return 0.0
    # The solver's value counts only if its multipliers prove it: Σα is a bound where Xᵀβ = 0.
    beta = repair(qp, -qp.sign * qp.cost * result.ineqlin.marginals)[0]
    proved = np.abs(X.combine(beta)) <= _BALANCED * (np.abs(beta) @ abs(X.matrix))
    return float(np.abs(beta).sum()) if proved.all() else 0.0


def least_mean_loss(qp: Canonical, seconds: float) -> float:
    """`least_loss` over the total weight; 0 under a kernel that has no features."""
    return least_loss(qp, seconds) / float(qp.width.sum()) if qp.gram.definite else 0.0


def drive_to_least_loss(
    qp: Canonical,
    backend: Backend,
    settings: Settings,
    runner: Runner = Run,
    least: float | None = None,
) -> tuple[Run, float]:
    """The run at the last C tried, and the `least` loss, which may be known. Both are means."""
    backend.admit(qp)
    least = least_mean_loss(qp, settings.deadline.left) if least is None else least
    spent: list[Run] = []
    for decade in range(_DECADES):
        staged = qp.with_cost_times(10.0**decade / qp.stiffness)
        left = settings.max_iter and settings.max_iter - sum(run.iterations for run in spent)
        unit = 1 / float(staged.width.sum())
        run = drive(staged, backend, replace(settings, max_iter=left, unit=unit), runner)
        exhausted = run.iterations >= (left or math.inf) or settings.deadline.passed
        if not run.solved or exhausted or mean_loss(run) - least <= _slack(run):
            break
        spent.append(run)
    for earlier in spent:
        run.iterations += earlier.iterations
        run.attempts += earlier.attempts
        run.timings = {name: time + earlier.timings[name] for name, time in run.timings.items()}
    return run, least


def as_least_loss(solution: Solution, run: Run, least: float) -> Solution:
    """Restate a solution at a large C as one of the hinge loss alone. It may lose its status."""
    certificate = solution.certificate.of_loss_alone(mean_loss(run), least)
    short = solution.status == Status.OPTIMAL and certificate.gap > run.settings.tol
    status = Status.INACCURATE if short else solution.status
    return replace(solution, certificate=certificate, status=status, C=None)


def mean_loss(run: Run) -> float:
    """The mean hinge loss of a run's best model."""
    assert run.best is not None
    return _mean_loss(run.best, run.settings.unit)


def _mean_loss(verdict: Judged, unit: float) -> float:
    return max(verdict.certificate.primal - verdict.norm**2 / 2, 0.0) * unit


def of_loss_alone(verdict: Judged, unit: float, least: float) -> tuple[Certificate, float]:
    """The certificate of a point at some C, and the part of its gap that is the loss's excess."""
    at_C = verdict.certificate.in_units(unit)
    loss = _mean_loss(verdict, unit)
    return at_C.of_loss_alone(loss, least), replace(at_C, gap=0.0).of_loss_alone(loss, least).gap


def _slack(run: Run) -> float:
    """How far above the least loss the run's own gap, and rounding, could put its model."""
    assert run.best is not None
    return (run.best.error + _LOSS_ROUNDING) * run.best.certificate.primal * run.settings.unit
