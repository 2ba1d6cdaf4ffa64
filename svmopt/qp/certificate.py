"""The certificate, and the one function that builds it. See docs/certificate.md."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from svmopt.qp.rounding import STATING, allowance
from svmopt.qp.terms import Terms

ROUNDING_GAP = 1e-14  # a relative gap that float64 cannot be expected to better
_NO_LOSS = 1e-9  # a mean hinge loss that a linear programme cannot tell from 0


@dataclass(frozen=True)
class Certificate:
    """dual ≤ optimum ≤ primal, and how far a point is from the KKT conditions.

    `gap` is (primal − dual) / max(|primal|, |dual|), and `radius` bounds ‖f − f*‖. With an
    indefinite kernel there is no bound: `dual` is −∞, and `gap` and `radius` are ∞.
    The four residuals are relative, and describe the point as it was given.
    """

    primal: float
    dual: float
    gap: float
    radius: float
    stationarity: float  # w against Xᵀβ
    primal_feasibility: float  # the worst breach of a hard margin or constraint; 1 if no margin
    dual_feasibility: float  # β against its box and sums
    complementarity: float  # β against the margins
    assumed_definite: bool = False  # whether the bounds rest on `definite=True`

    @property
    def kkt(self) -> float:
        """The largest of the four residuals."""
        return max(
            self.stationarity, self.primal_feasibility, self.dual_feasibility, self.complementarity
        )

    def in_units(self, unit: float) -> "Certificate":
        """The certificate of the objective times `unit`."""
        if unit == 1:
            return self
        return replace(self, primal=self.primal * unit, dual=self.dual * unit)

    def assuming(self, assumed: bool) -> "Certificate":
        """This certificate, marked if the kernel was only `assumed` to be semidefinite."""
        return replace(self, assumed_definite=True) if assumed else self

    def of_loss_alone(self, loss: float, least: float) -> "Certificate":
        """The same model's, where only its loss counts and no model's is below `least`."""
        # A loss of 0 has no relative error, so there the excess is held against the objective.
        excess = max(loss - least, 0.0) / (loss if least > _NO_LOSS else self.primal)
        gap = max(self.gap, excess if loss else relative_gap(loss, least))
        return replace(self, primal=loss, dual=min(least, loss), gap=gap)


def relative_gap(primal: float, dual: float, difference: float | None = None) -> float:
    """(primal − dual) / max(|primal|, |dual|), with 0/0 = 0. `difference` may be more exact."""
    difference = primal - dual if difference is None else difference
    if not math.isfinite(difference):
        return math.inf
    return difference / max(abs(primal), abs(dual)) if difference and (primal or dual) else 0.0


class Enclosure(NamedTuple):
    """The bounds of a feasible model: numbers, or arrays with one for each of many problems."""

    primal: Any
    dual: Any
    difference: Any  # of the two, summed without cancellation
    radius: Any


def enclosure(terms: Terms) -> Enclosure:
    """P and D, each moved outwards by its allowance for rounding."""
    objective = terms.objective
    excess = terms.stationarity + terms.margins.complementarity
    allowed = allowance(terms)
    # P is strongly convex in f. Rounding C·u and s moves the optimum itself a little.
    radius = math.inf
    if terms.modulus:
        radius = (2 * (excess + allowed.excess) / terms.modulus) ** 0.5 + STATING * terms.mass
    return Enclosure(
        objective + allowed.primal,
        objective - excess - allowed.dual,
        allowed.primal + excess + allowed.dual,
        radius,
    )


def bounds(terms: Terms) -> Certificate:
    """P rounded up, D rounded down, and what follows from the two."""
    if terms.vanished:
        primal = gap = 0.0
        dual = min(terms.direct_dual, 0.0) + 0.0  # and not −0
        radius = math.sqrt(2 * abs(dual) / terms.modulus) if terms.modulus else 0.0
    elif terms.infeasible:
        primal = gap = radius = math.inf
        dual = terms.direct_dual
    else:
        primal, dual, difference, radius = enclosure(terms)
        if terms.direct_dual > dual:
            dual = min(terms.direct_dual, primal)
            difference = primal - dual
        gap = relative_gap(primal, dual, difference)
        primal = terms.objective if terms.exact else primal

    stationarity, primal_feasibility, dual_feasibility, complementarity = terms.residuals
    complementarity = relative_gap(primal, dual, complementarity)
    if not terms.definite:
        dual = -math.inf
        gap = radius = math.inf
    return Certificate(
        primal,
        dual,
        gap,
        radius,
        stationarity,
        primal_feasibility,
        dual_feasibility,
        complementarity,
    )
