"""The terms of the certificate on all rows, from one pass and the multipliers of a relaxation."""

import math
from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.layout import exact_sum
from svmopt.problems.problem import Problem
from svmopt.qp.certificate import bounds
from svmopt.qp.holding import grain, growth_to_clear, representable
from svmopt.qp.ruling import Ruling
from svmopt.qp.verdict import judge

_GRAINS = 4  # by which each margin stays clear, since b is rounded before and after it is scaled


class Swept(NamedTuple):
    """A linear model, with its loss on all rows."""

    model: Array  # (w, b), for rows less their centre and targets less their level
    loss: float
    loss_error: float

    @property
    def objective(self) -> float:
        """Its primal value, near enough to choose by."""
        w = self.model[:-1]
        return float(w @ w) / 2 + self.loss + self.loss_error


def held(model: Array, shift: Array | None, level: float = 0.0) -> Array:
    """The model with an intercept that the user's float64 b can stand for."""
    w = model[:-1]
    intercept = model[-1] + level
    if shift is None:
        return np.append(w, intercept - level)
    users_b = exact_sum([representable(w, shift, intercept)], w, -shift)
    return np.append(w, exact_sum([users_b, -level], w, shift))


def cheapest(swept: Swept, worst: float, shift: Array | None) -> Swept:
    """A classifier, or if it is better, the same scaled up until its `worst` margin is met."""
    model = swept.model
    growth = growth_to_clear(worst + _GRAINS * grain(model[:-1], shift, model[-1]))
    if growth == 1:
        return swept
    scaled = Swept(held(model * growth, shift), 0.0, 0.0)
    return scaled if scaled.objective < swept.objective else swept


def ruling_on_all_rows(relaxed: Problem, dual_coef: Array, swept: Swept, rows: int) -> Ruling:
    """Judge a model by a relaxation's multipliers.

    Shared out among the rows that each mean stands for, they are feasible for the whole problem,
    and only the loss differs: what the means hide of it adds to the complementarity.
    """
    beta, _ = relaxed.variables(dual_coef)
    point = relaxed.primal_point(beta, swept.model[:-1], float(swept.model[-1]))
    small = judge(relaxed.qp, point, rounded=True)
    terms = small.terms
    sums = terms.margins
    hidden = swept.loss - sums.loss if swept.loss > sums.loss else 0.0
    # A cluster's mean is a long sum of rows, so its margin is rounded worse than theirs.
    of_means = swept.loss_error * math.sqrt(rows) if swept.loss_error < math.inf else 0.0
    whole = terms._replace(
        margins=sums._replace(
            loss=sums.loss + hidden,
            complementarity=sums.complementarity + hidden,
            loss_error=swept.loss_error,
            product_error=sums.product_error + of_means,
            complementarity_error=sums.complementarity_error + swept.loss_error + of_means,
        ),
        residuals=terms.residuals._replace(
            complementarity=terms.residuals.complementarity + hidden
        ),
        direct_dual=small.certificate.dual - of_means,
        exact=False,
        vanished=terms.vanished and not swept.loss,  # means may fit a tube that their rows do not
        floor=terms.floor + 4 * of_means,
    )
    return Ruling(whole, bounds(whole), small.best_constant)
