"""Two things that couple all rows, and so set the pace of `coordinate` on sparse ones.

A penalised intercept is a feature of every row, and a long constraint has nearly every feature.
Each is retuned between two calls of the compiled loop.
"""

import math

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.rows import Raw, Rows, frozen
from svmopt.backends.native.coordinate_loops import OVER_RELAXATION, RHO
from svmopt.qp.canonical import Canonical

_MANY_ROWS = 2000  # with fewer, one call runs many cycles, and the intercept would lag
_SHORT_ROWS = 10.0  # a mean ‖x‖², beside which a feature of 1 slows nothing
_LEAST_STIFFNESS = 0.5  # below it a few sweeps do in any case, and b would lag behind them
_UNANSWERED = 0.1  # of what b lacks of Σβ; a sum that moves by less is not answering b
_RISE = 4.0  # of the share, while that lasts

_LONG = 16  # times the other rows' length; a longer constraint gets one visit in a cycle
_MOST_RELAXATION = 1.9  # any factor below 2 descends
_RELAXATION_STEP = 0.3


class Constant:
    """A penalised intercept b, in proximal steps as in lanes.py.

    The sweeps see b = (1 − θ)·b⁰ + θ·Σβ, and after them b⁰ takes that value. To the loop, that is
    a last feature of √θ in place of 1, and (1 − θ)·b⁰ more in p.
    """

    def __init__(self, qp: Canonical, X: Rows) -> None:
        values, columns, starts = X.raw
        self.count = X.n - qp.constraints
        self.places = starts[1 : self.count + 1].astype(np.intp) - 1
        self.values = values.copy()
        self.raw: Raw = frozen(self.values), columns, starts
        self.has = qp.by_variable(np.where(np.arange(X.n) < self.count, 1.0, 0.0))
        self.stated_p = qp.p
        self.stated_norms = X.norms
        self.p = qp.p.copy()
        self.norms = X.norms.copy()
        self.b = self.total = 0.0
        self._set_share(max(RHO * (float(X.norms[: self.count].mean()) - 1), 1 / X.n))

    @staticmethod
    def slows(qp: Canonical) -> bool:
        """Whether the rows are many, sparse and short, with a last feature that is always 1."""
        if len(qp.sums) or not qp.gram.linear or qp.stiffness < _LEAST_STIFFNESS:
            return False
        X = qp.data_rows
        if not (X.sparse and qp.gram.rows.sparse and X.n >= _MANY_ROWS):
            return False
        if X.norms.min() < 1 or X.norms.mean() > _SHORT_ROWS:
            return False
        last = X.matrix.indptr[1:] - 1
        return bool(((X.matrix.indices[last] == X.d - 1) & (X.matrix.data[last] == 1)).all())

    def _set_share(self, share: float) -> None:
        self.share = share
        self.values[self.places] = math.sqrt(share)
        self.norms[: self.count] = self.stated_norms[: self.count] - 1 + share

    def restart(self, total: float) -> float:
        """Put b at this Σβ. Returns the last feature's weight for the loop."""
        self.b = self.total = total
        return self._pose()

    def step(self, weight: float) -> float:
        """Move b⁰ after the loop has left this last weight. Returns the weight to go on with."""
        total = weight / math.sqrt(self.share)
        self.b += self.share * (total - self.b)
        if abs(total - self.total) < _UNANSWERED * abs(total - self.b):
            self._set_share(min(_RISE * self.share, 1.0))
        self.total = total
        return self._pose()

    def _pose(self) -> float:
        np.add(self.stated_p, (1 - self.share) * self.b * self.has, out=self.p)
        return math.sqrt(self.share) * self.total


class LongConstraints:
    """Constraints on rows so long that they get one visit in a cycle.

    The other variables undo much of such a step. So it is over-relaxed further while the
    multiplier keeps its direction, and less once that turns.
    """

    def __init__(self, qp: Canonical) -> None:
        self.rows = slice(0, 0)
        if qp.constraints:
            data, constraints = qp.stacked.top, qp.stacked.bottom
            if constraints.size / constraints.n > _LONG * data.size / data.n:
                self.rows = qp.of_constraints
        self.count = self.rows.stop - self.rows.start
        self.last, self.change = np.zeros((2, self.count))
        self.relaxation = np.full(self.count, OVER_RELAXATION)

    def paced(self, norms: Array, beta: Array) -> Array:
        """The rows' squares that give the next steps their lengths."""
        if not self.count:
            return norms
        change = beta[self.rows] - self.last
        self.relaxation += _RELAXATION_STEP * np.sign(change) * np.sign(self.change)
        self.relaxation.clip(1.0, _MOST_RELAXATION, out=self.relaxation)
        self.last += change
        self.change = change
        norms = norms.copy()
        norms[self.rows] *= OVER_RELAXATION / self.relaxation
        return norms
