"""The parameters that a problem's rows record: `grid`'s, or those that its QP shows."""

import math
from typing import Any

from svmopt.backends.adapters.scikit import tube
from svmopt.problems.losses import LOSSES
from svmopt.problems.problem import Problem
from svmopt.qp.canonical import Canonical, Kind
from svmopt.qp.constrained import unconstrained
from svmopt.solving.as_data import loss_of
from svmopt.study.row import plain
from svmopt.study.stating.grid import PER_ROW, ignores

_DIGITS = 10  # of a value that is read back from the QP's arrays; the rest may be rounding


def parameters_of(problem: Problem) -> dict[str, Any]:
    """Those that `grid` was given, or else those that a problem states of itself."""
    cost = {"C": problem.C} if problem.lam is None else {"lam": problem.lam}
    stated: dict[str, Any] = {name: value for name, value in cost.items() if value is not None}
    if problem.origin is not None:  # whose C or lam is out of date after `with_C`
        given = problem.origin.parameters.items()
        return {name: value for name, value in given if name != "lam"} | stated
    qp = problem.qp
    kernel = qp.gram.kernel
    for name in ("gamma", "degree", "coef0"):
        if not ignores(kernel.name, name):
            stated[name] = plain(getattr(kernel, name))
    stated |= {"kernel": kernel.name, "intercept": problem.data.intercept}
    if problem.task in LOSSES:
        stated |= {"loss": loss_of(problem), "l1_ratio": qp.penalty.l1} | _of_margins(qp)
    elif isinstance(qp, Canonical) and qp.kind is not Kind.GENERAL:
        stated["nu"] = _rounded(_nu(qp))
    return stated


def _of_margins(qp: Canonical) -> dict[str, Any]:
    """ε for a regression, and each variant that the problem has."""
    found: dict[str, Any] = {}
    if qp.constraints:
        found["constraints"] = "(A, h)"
        qp = unconstrained(qp)
    if qp.tube:
        found["epsilon"] = PER_ROW if "margins" in qp.variants else _rounded(tube(qp)[1])
    elif "margins" in qp.variants:
        margins = -qp.sign * qp.p
        found["margin"] = float(margins[0]) if margins.min() == margins.max() else PER_ROW
    if "quantile" in qp.variants and not qp.hard:  # a hard tube is the same for every quantile
        costs = qp.width if qp.curvature is None else 1 / qp.curvature
        above, below = costs.reshape(2, -1).sum(axis=1)
        found["quantile"] = _rounded(above / (above + below))
    return found


def _nu(qp: Canonical) -> float:
    """The share of the weight that the sums hold. Both sides of a tube have every row's."""
    return math.fsum(abs(qp.sums)) / math.fsum(qp.hi if qp.tube else qp.width)


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")
