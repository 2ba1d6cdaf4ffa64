"""The table of losses: how the cost C·u of a variable sets its box and its curvature.

The penalty that goes with them is chosen here too.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import as_number
from svmopt.errors import InputError
from svmopt.kernels.gram import Gram
from svmopt.qp.loss import Curvature
from svmopt.qp.penalty import Penalty

_LEAST_SHARE = 1e-100  # of the largest cost; smaller ones add nothing, and 1/cost would overflow


class Loss(NamedTuple):
    """The loss of a margin that is short by ξ."""

    box: float  # the largest α, in costs
    curvature: float  # c times the cost; 1/2 makes the loss cost·ξ²

    def curvature_for(self, costs: Any, variables: int) -> Curvature:
        """c of each variable. A hard margin has none, whatever the loss."""
        if not self.curvature or math.isinf(largest := float(np.max(costs))):
            return None
        return np.full(variables, self.curvature / np.maximum(costs, _LEAST_SHARE * largest))


LINEAR = Loss(box=1.0, curvature=0.0)
PLAIN = Penalty()
_SQUARED = Loss(box=math.inf, curvature=0.5)

# By the builder that takes them. The first is its default.
LOSSES = {
    "classification": {"hinge": LINEAR, "squared_hinge": _SQUARED},
    "regression": {"epsilon_insensitive": LINEAR, "squared_epsilon_insensitive": _SQUARED},
}


def loss_named(task: str, name: Any) -> Loss:
    """The row of the table that a user's word selects."""
    losses = LOSSES[task]
    if not isinstance(name, str) or name not in losses:
        raise InputError(f"loss must be one of {', '.join(losses)}, not {name!r}")
    return losses[name]


def penalty_of(gram: Gram, l1_ratio: Any) -> Penalty:
    """The penalty that a user's `l1_ratio` selects."""
    ratio = as_number(l1_ratio, "l1_ratio", least=0)
    if ratio > 1:
        raise InputError(f"l1_ratio must be at most 1, not {ratio:g}")
    if ratio and not gram.linear:
        raise InputError('an L1 penalty is on the weights of features, so it needs kernel="linear"')
    return Penalty(ratio, 1 - ratio) if ratio else PLAIN
