"""One lower bound for a problem, which every solver's primal value can be held against."""

import math
from dataclasses import dataclass, field, replace

from svmopt.arrays.checks import Array
from svmopt.arrays.deadline import Deadline
from svmopt.arrays.memory import allocating
from svmopt.backends import resolve
from svmopt.errors import SvmoptError
from svmopt.problems.problem import Problem
from svmopt.qp.certificate import Certificate, bounds, relative_gap
from svmopt.qp.programme import Judged, Programme
from svmopt.solving.least_loss import least_mean_loss
from svmopt.solving.run import drive
from svmopt.solving.settings import Settings

_TIGHTEST = 1e-12  # a gap; below it the certificate's own allowance for rounding takes over


@dataclass(frozen=True, eq=False)
class Reference:
    """bound ≤ optimum ≤ upper, both certified. The bound is NaN if there is none."""

    bound: float
    upper: float = math.nan
    beta: Array | None = field(default=None, repr=False)  # the multipliers that prove the bound
    failure: str = ""  # why there is none, unless the kernel is indefinite

    @property
    def gap(self) -> float:
        """How far below the optimum the bound may be."""
        return relative_gap(self.upper, self.bound)

    def error_of(self, certificate: Certificate) -> float:
        """The relative distance of a model's objective from the bound."""
        if math.isnan(self.bound):
            return math.nan
        if certificate.primal == certificate.gap == 0:  # an optimum of 0 has no relative error
            return 0.0
        return max(relative_gap(certificate.primal, self.bound), 0.0)

    def cannot_decide(self, primal: float, tol: float) -> bool:
        """Whether an objective that is not within `tol` of the bound may be so of the optimum."""
        above_bound = relative_gap(primal, self.bound)
        return above_bound > tol >= relative_gap(primal, self.upper) and self.gap > tol / 10


def reference_of(problem: Problem, seconds: float) -> Reference:
    """The best that `auto` can prove in this time, in the problem's own units."""
    try:
        with allocating:
            if not problem.qp.gram.definite:
                return Reference(math.nan)
            if problem.lam == 0:
                return Reference(least_mean_loss(problem.qp, seconds))
            best = near_optimum(problem.qp, seconds)
    except SvmoptError as error:
        return Reference(math.nan, failure=str(error))
    certificate = best.certificate.in_units(problem.unit)
    return Reference(certificate.dual, certificate.primal, best.beta)


def near_optimum(qp: Programme, seconds: float, tol: float = _TIGHTEST) -> Judged:
    """The best point that `auto` finds in this time."""
    best = drive(qp, resolve("auto"), Settings(tol, Deadline.after(seconds))).best
    assert best is not None
    return best


def held_against(verdict: Judged, bound: float) -> Judged:
    """The verdict on the same model, with `bound` in place of what its multipliers prove."""
    terms = verdict.terms
    if terms.vanished:
        return verdict
    if not terms.infeasible:
        # P is rounded up, so this is no less than P − D, and the radius still holds.
        excess = max(verdict.certificate.primal - bound, 0.0)
        terms = terms._replace(
            margins=terms.margins._replace(complementarity=excess),
            stationarity=0.0,
            floor=max(terms.floor, excess) if verdict.at_floor else min(terms.floor, excess / 2),
        )
    terms = terms._replace(direct_dual=bound)
    return replace(verdict, terms=terms, certificate=bounds(terms))
