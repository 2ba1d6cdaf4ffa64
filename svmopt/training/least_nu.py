"""The least ν that has a model, for two classes whose reduced convex hulls meet at the ν asked for.

The C-SVC at any C is the ν-SVC at ν(C) = Σα / (C·Σu), which falls as C rises, to the least ν that
has a model (Chang and Lin, "Training ν-support vector classifiers", 2001). At the optimum
Σα = C·loss + ‖f‖², so ν(C) is near that limit once f has stopped growing and ‖f‖² is small in Σα.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import EPS
from svmopt.errors import NuTooSmallError
from svmopt.problems.builders import classification, nu_classification
from svmopt.problems.problem import Problem
from svmopt.qp.verdict import USUAL_TOL
from svmopt.solving.solution import Solution
from svmopt.solving.status import Status

_STEP = 10.0  # from one C to the next
_STEPS = 5  # at most; beyond, a kernel's solves take far longer than the one that was asked for
_LINEAR_STEPS = 9  # these stay cheap, and a feature in small units counts only at a large C
_SETTLED = 1.05  # the most that ‖f‖ grows in a step, once it has stopped
_NEAR = 0.01  # ‖f‖² / Σα
_OUT_OF_REACH = 1e-3  # of the optimum at which the rounding of β alone would use up the tolerance
_LEEWAY = 4  # between a solver's estimate of D and the bound, which allows for rounding

Solver = Callable[..., Solution]  # of a problem, a warm start, and perhaps a D at which to stop


class Raised(NamedTuple):
    """A model, and the ν that it has."""

    nu: float
    solution: Solution


def at_given_nu(problem: Problem, start: Any, solve: Solver, tol: float) -> Solution | None:
    """The ν-SVC as it was asked for; None if it has no model that float64 could certify.

    Under a kernel, the last digits of an f that is all but 0 take far longer than all the others.
    So the solver stops once the optimum, −½‖f‖², is shown to be too near 0 for a gap of `tol`.
    """
    qp = problem.qp
    rounding = EPS * qp.gram.scale * qp.cost * float(np.abs(qp.sums).sum())
    watched = not (qp.gram.linear or qp.gram.needs_test)  # only a convex D bounds the optimum
    hopeless = -_OUT_OF_REACH * rounding / max(tol, USUAL_TOL) if watched else math.inf
    stop_above = hopeless / _LEEWAY
    try:
        solution = solve(problem, start, stop_above=stop_above)
        if solution.status == Status.INACCURATE:
            if solution.certificate.dual > hopeless:
                return None
            estimates = solution.history.dual
            if ((estimates > stop_above) & (estimates <= 0)).any():  # a wrong one stopped it
                solution = solve(problem, solution)
    except NuTooSmallError:
        return None
    return None if _has_no_margin(solution) else solution


def _has_no_margin(solution: Solution) -> bool:
    """Whether a ν-SVC's f is so near 0 that the solver found no model, with no limit to blame.

    An indefinite kernel may give no margin for other reasons, and has no least ν.
    """
    certificate = solution.certificate
    convex = certificate.dual > -np.inf
    return convex and solution.status == Status.INACCURATE and certificate.primal_feasibility >= 1


def at_least_nu(problem: Problem, solve: Solver) -> Raised:
    """The ν-SVC on the rows of `problem`, at the least ν that is found and certified.

    Where f = 0 at every ν, it is the C-SVC, which predicts the heavier class.
    """
    positive = problem.qp.hi > 0
    path = _falling_nus(problem, positive, solve)
    for nu, start in reversed(path):
        if start.trivial:
            continue
        try:
            solution = solve(nu_classification(problem.data, positive, nu), start.dual_coef)
        except NuTooSmallError:
            continue
        if not solution.outcome.short:
            return Raised(nu, solution)
    return path[-1]


def _falling_nus(problem: Problem, positive: Any, solve: Solver) -> list[Raised]:
    """The C-SVC at rising C."""
    gram = problem.qp.gram
    weights = problem.qp.width
    largest_nu = 2 * min(weights[positive].sum(), weights[~positive].sum()) / weights.sum()
    C = 1 / (gram.scale * float(weights.mean()))
    at_one = classification(problem.data, positive)  # huge rows need a C that no builder takes
    path: list[Raised] = []
    last = None
    for _ in range(_LINEAR_STEPS if gram.linear else _STEPS):
        C *= _STEP
        solution = solve(at_one.with_C(C), last)
        if path and solution.outcome.short:
            break
        total = float(np.abs(solution.dual_coef).sum())
        path.append(Raised(min(total / (C * weights.sum()), largest_nu), solution))
        settled = last is not None and last.margin <= _SETTLED * solution.margin
        if solution.outcome.short or (settled and solution.margin**-2 <= _NEAR * total):
            break
        last = solution
    return path
