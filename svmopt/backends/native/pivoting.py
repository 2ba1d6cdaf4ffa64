"""An active-set method that ends on the exact optimum of a plain hinge or tube.

It is the dual method of Scheinberg, "An efficient implementation of an active set method for
SVMs" (JMLR, 2006), from any feasible start. A pivot costs about as much as a few passes over the
basic rows, and it takes one or two for each variable that starts inside its box. So it finishes
what has left few such: the sweeps of momentum.py, or the rounds of lagrangian.py.

pivot_loops.py has the steps, and basis.py their linear algebra.
"""

from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.rows import Rows
from svmopt.backends.native import momentum
from svmopt.backends.native.basis import Basis
from svmopt.backends.native.common import Intercept, Positions, Variables
from svmopt.backends.native.pivot_loops import Vertex, pivots
from svmopt.qp.canonical import Canonical

_PROBE = 1000  # variables; a sweep over so many tells how the others would go
_WORTH_A_PROBE = 5  # times as many; on fewer, a whole sweep is little to lose
_MOST_PIVOTS = 8  # for each variable that is basic or starts inside its box; more means cycling
_SPARE_PIVOTS = 100  # for a basis of very few
_FEW_INTERIOR = 1.25  # times the rank; with more, another round of Newton steps costs less
_SPARE_INTERIOR = 10

# Costs are rough nanoseconds.
_LONGEST_CALL = 3e8  # between chances for Ctrl-C and the time limit
_VISIT = 25.0  # of a sweep, for the shuffle, the step and the shrinking,
_VISIT_READS = 1.5  # and so many reads of its row
_LAST_ROUNDS = 2  # times the cost of the pivots, that Newton's last rounds take beyond it,
_ROUNDS_OVERHEAD = 1e5  # and Python's share of them
_PIVOT = 300.0  # however small the basis is,
_PIVOT_READS = 2  # so many reads of each basic row,
_PIVOT_SLOT = 15.0  # this for each slot,
_PIVOT_ENTRY = 0.35  # and this for each entry of the directions


class Start(NamedTuple):
    """Multipliers that are near the optimum's."""

    beta: Array
    order: Positions  # of all variables
    active: int  # so many at the front of it may have to move


def _visit_cost(X: Rows) -> float:
    return _VISIT + _VISIT_READS * X.cost / X.n


def may_beat(X: Rows, m: int, rival: float) -> bool:
    """Whether a start from sweeps over m variables can cost less than a `rival` method."""
    return momentum.FULL_SWEEPS * m * _visit_cost(X) <= min(rival, _LONGEST_CALL)


class Pivoting:
    """The method on variables with finite boxes and no curvature."""

    def __init__(
        self,
        X: Rows,
        variables: Variables,
        intercept: Intercept,
        qp: Canonical | None = None,
        loose: Variables | None = None,
    ) -> None:
        """Of the variables' `qp`, it needs to know the constraints and a typical margin.

        The pivots take the `loose` variables, if the constraints' boxes are wider there.
        """
        self.loose = loose or variables
        self.about = 0, 0, 0.0
        if qp is not None:
            self.about = qp.gram.n - qp.constraints, qp.gram.n, qp.margin_scale
        self.X = X
        self.variables = variables
        self.intercept = intercept
        self.steps = 0  # sweeps, and rounds of pricing
        self.rank = min(X.n, X.d + 1)
        self.visit_cost = _visit_cost(X)
        slot_cost = _PIVOT_READS * X.cost / X.n + _PIVOT_SLOT + _PIVOT_ENTRY * self.rank
        self.pivot_cost = _PIVOT + self.rank * slot_cost

    def swept(self, rival: float) -> Start | None:
        """A start from sweeps, unless the solve would cost more than a `rival` method's."""
        budget = min(rival, _LONGEST_CALL) / self.visit_cost
        m = len(self.variables.p)
        if not may_beat(self.X, m, rival):
            return None
        stride = m // _PROBE
        if stride >= _WORTH_A_PROBE and not self._sweep(budget, stride):
            return None
        return self._sweep(budget, 1)

    def _sweep(self, budget: float, stride: int) -> Start | None:
        X = self.X
        variables = self.variables if stride == 1 else self.variables.every(stride)
        state = momentum.State.empty(len(variables.p), X.d)
        fields = tuple(variables), tuple(state), tuple(self.intercept)
        costs = self.pivot_cost / self.visit_cost, budget / stride
        steps, active, cheap = momentum.sweeps(X.raw, X.norms, *fields, *costs, stride)
        if not cheap:
            return None
        self.steps = steps
        return Start(state.beta, state.order, active)

    def can_finish(self, interior: int) -> bool:
        """Whether pivots are quicker than Newton's last rounds, with so many interior variables.

        On very tall rows those rounds cost less than pricing does, since they touch so few.
        """
        cost = (interior + self.rank) * self.pivot_cost
        pricing = self.visit_cost * len(self.variables.p)  # its few passes cost about one sweep
        few = interior <= _FEW_INTERIOR * self.rank + _SPARE_INTERIOR
        return few and cost < _LONGEST_CALL and pricing < _LAST_ROUNDS * cost + _ROUNDS_OVERHEAD

    def finish(self, start: Start) -> Array | None:
        """Make a feasible start the optimum, in place. Returns its w, with the constant's last.

        None if it takes too many pivots, as it may where the rows are nearly dependent.
        """
        X = self.X
        w = np.zeros(X.d + 1)
        violations = np.empty(len(start.beta))
        constant, free = self.intercept
        vertex = Vertex(start.beta, w, violations, start.order, constant, free, *self.about)
        fields = tuple(self.loose), tuple(vertex), tuple(Basis.empty(X.d))
        most = _MOST_PIVOTS * (self.rank + start.active) + _SPARE_PIVOTS
        most = int(min(most, _LONGEST_CALL / self.pivot_cost))
        most_priced = int(_LONGEST_CALL / self.visit_cost)
        steps, solved = pivots(X.raw, *fields, start.active, most, most_priced)
        self.steps += steps
        return w if solved else None
