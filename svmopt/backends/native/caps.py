"""Finite boxes for the constraints' multipliers, which widen as those grow.

A box [0, cap] prices a constraint's violation at cap, and that changes no optimum whose multiplier
is below the cap (Nocedal and Wright, Numerical Optimization, 2nd edition, theorem 17.3). So a
solver can treat a constraint as one more hinge: its estimates stay finite, and its steps are
scaled by the box like any other's.
"""

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.rows import frozen
from svmopt.backends.native.common import Variables
from svmopt.qp.canonical import Canonical
from svmopt.qp.constrained import needed_multipliers

_HEADROOM = 4.0  # a cap over its multiplier, once that has grown
_MOST_GROWTH = 1e12  # of a cap; beyond it, rounding alone drives the multipliers up
_LOOSE = 1e8  # times the caps; a box that no multiplier will reach


class Caps:
    """Some variables, of which those in `constraints` have a cap in place of an infinite box."""

    def __init__(
        self, qp: Canonical, variables: Variables, constraints: slice, features: int
    ) -> None:
        """The first caps are all the other variables' costs over the number of `features`.

        That holds w about as firmly as those variables do.
        """
        self.constraints = constraints
        self.count = constraints.stop - constraints.start
        self.variables = variables
        if not self.count:
            return
        costs = variables.costs(qp.margin_scale)
        costs[constraints] = 0.0
        hi = variables.hi.copy()
        self.caps = hi[constraints]
        share = 1 / features
        self.caps[:] = max(share * costs.sum(), costs.max()) + _HEADROOM * needed_multipliers(qp)
        self.ceiling = _MOST_GROWTH * float(self.caps.max())
        self.variables = variables._replace(hi=frozen(hi))

    def follow(self, beta: Array) -> bool:
        """Keep each cap well above its multiplier. Returns whether one had been reached."""
        if not self.count:
            return False
        multipliers = np.minimum(beta[self.constraints], self.ceiling)
        reached = bool((multipliers >= self.caps).any())
        np.maximum(self.caps, _HEADROOM * multipliers, out=self.caps)
        return reached

    def loose(self) -> Variables:
        """The variables with far wider caps, for a method that takes no measure from its boxes."""
        if not self.count:
            return self.variables
        hi = self.variables.hi.copy()
        hi[self.constraints] *= _LOOSE
        return self.variables._replace(hi=frozen(hi))
