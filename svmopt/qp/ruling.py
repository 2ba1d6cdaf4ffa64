"""The one rule that says whether a certificate is good enough."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from svmopt.qp.certificate import ROUNDING_GAP, Certificate, bounds
from svmopt.qp.degenerate import yardstick
from svmopt.qp.rounding import allowance
from svmopt.qp.terms import Terms

BLUR = 16  # an allowance that is 1/16 of a gap or a margin is worth making smaller
_INVISIBLE = 1e-3  # of a plainly visible ‖f‖; an optimum shown to be smaller counts as f = 0


def _pins_down(terms: Terms, excess: Any, tol: float) -> Any:
    """Whether P − D is within the tolerance of the least that a `yardstick` can be."""
    return excess <= tol * terms.modulus * abs(terms.square) / 4


def plainly_settled(terms: Terms, gap: Any, radius: Any, tol: float) -> Any:
    """Which of many feasible problems both meet and settle `tol`, by `Ruling`'s first tests."""
    has_margin = terms.residuals.primal_feasibility < 1
    informative = radius**2 < abs(terms.square)
    excess = terms.stationarity + terms.margins.complementarity
    return has_margin & (gap <= tol) & informative & _pins_down(terms, excess, tol)


@dataclass(frozen=True, eq=False)
class Ruling:
    """A certificate with the terms that it was built from, and what the two amount to."""

    terms: Terms
    certificate: Certificate
    best_constant: Callable[[], float]  # the objective at f = 0; it may take a sort

    @property
    def norm(self) -> float:
        """‖f‖."""
        return math.sqrt(abs(self.terms.square))

    @property
    def error(self) -> float:
        """The gap; for an indefinite kernel the same sum, which measures stationarity."""
        if self.terms.definite:
            return self.certificate.gap
        return bounds(self.terms._replace(definite=True)).gap

    @property
    def excess(self) -> float:
        """P − D, before any allowance for rounding."""
        return self.terms.excess

    @property
    def vanished(self) -> bool:
        """Whether the optimum is 0, and the model f = 0."""
        return self.terms.vanished

    @property
    def at_floor(self) -> bool:
        """Whether the rounding of β and w is all that is left of P − D."""
        return self.terms.excess <= self.terms.floor < math.inf

    @property
    def blurred(self) -> bool:
        """Whether the allowance for rounding is much of the gap."""
        allowed = allowance(self.terms)
        rounding = allowed.primal + allowed.dual
        return self.excess + rounding <= BLUR * rounding

    @cached_property
    def _constant(self) -> float:
        return self.best_constant()

    @property
    def informative(self) -> bool:
        """Whether the gap is small enough to tell this model from f = 0."""
        if self.certificate.radius < self.norm or not self.terms.definite:
            return True
        primal = self.certificate.primal
        return self._constant - primal > math.sqrt(max(self.error, ROUNDING_GAP)) * abs(primal)

    @property
    def trivial(self) -> bool:
        """Whether the optimum is shown to be f = 0, as nearly as makes any difference."""
        if self.vanished or self.informative:
            return self.vanished
        largest_norm = self.norm + self.certificate.radius
        return self.at_floor or largest_norm <= _INVISIBLE * self.terms.visible

    def meets(self, tol: float) -> bool:
        """Whether this model may be called solved at the tolerance. Nothing else grants that."""
        has_margin = self.terms.residuals.primal_feasibility < 1
        return has_margin and self.error <= tol and (self.informative or self.trivial)

    def settles(self, tol: float) -> bool:
        """Whether f itself is right to the tolerance, where the loss may dwarf ‖f‖²."""
        excess = self.terms.excess
        square = self.terms.modulus * abs(self.terms.square)
        if _pins_down(self.terms, excess, tol) or self.at_floor or self.trivial:
            return True
        if self._gains_much():
            return True
        return excess <= tol * yardstick(self.certificate.primal, self._constant, square)

    def _gains_much(self) -> bool:
        """Whether f is plainly far better than a constant, without finding the best one."""
        return False
