"""An L1 penalty as further rows, for the problems that `proximal` does not take.

l1·|w_k| is two hinges on the row e_k, with the boxes [0, l1] and [−l1, 0]. So the elastic net is
an ordinary problem. Under pure L1 a proximal term about the last w takes the place of ½·l2·‖w‖²,
and vanishes as w settles (Rockafellar, 1976).
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, dense
from svmopt.arrays.layout import as_layout
from svmopt.arrays.rows import Rows
from svmopt.backends.native.restated import Restated, Solver
from svmopt.backends.request import Request, Step
from svmopt.kernels.gram import Gram
from svmopt.qp.canonical import Canonical, Kind, Point
from svmopt.qp.penalty import Penalty

_ROUNDS = 20  # ordinary problems; a usual run takes two to five
_FIRST_MODULUS = 0.1  # of the L1 part's slope, at the distance of a typical ‖w‖
_WEAKENING = 0.1  # of the proximal term and of the gap that is sought, in each round
_LEAST_MODULUS = 1e-6  # of that slope; a weaker term would cost w its digits
_LEAST_TOL = 1e-13
_AT_L1 = 1 - 1e-9  # of l1; a weight whose hinges hold it back by less is 0


class _Split:
    """The ordinary problem. Its variables are the hinges', the losses', and the constraints'."""

    def __init__(self, qp: Canonical) -> None:
        self.qp = qp
        self.d = d = qp.gram.rows.d
        variables = np.arange(qp.m)
        self.order = np.append(qp.without_constraints(variables), variables[qp.of_constraints])
        X = as_layout(qp.gram.rows.matrix, sparse=True)[qp.row_of(self.order)]
        # The hinges' rows are as long as the others, so that their margins have the same unit.
        self.length = math.sqrt(qp.gram.scale)
        identity = self.length * sp.eye_array(d, format="csr")
        X = sp.vstack([identity, identity, X], format="csr")
        self.X = X if qp.gram.rows.sparse or d > qp.gram.n else dense(X)
        self.box = qp.penalty.l1 / self.length

    def _vector(self, values: Any, upper: float = 0.0, lower: float = 0.0) -> Any:
        hinges = np.repeat(np.array([upper, lower], values.dtype), self.d)
        return np.concatenate([hinges, values[self.order]])

    def about(self, centre: Array, modulus: float) -> Canonical:
        """With the penalty ½·modulus·‖w − centre‖², in terms of u = √modulus·(w − centre)."""
        qp = self.qp
        groups = len(qp.sums)
        inner = Canonical(
            Gram.of_features(Rows(self.X / math.sqrt(modulus))),
            p=self._vector(qp.p) + self.X @ centre,
            lo=self._vector(qp.lo, lower=-self.box),
            hi=self._vector(qp.hi, upper=self.box),
            group=self._vector(qp.group, groups, groups),
            sums=qp.sums,
            cost=qp.cost,
            kind=Kind.GENERAL,
            curvature=None if qp.curvature is None else self._vector(qp.curvature),
            penalty=Penalty(),
            variants=() if qp.curvature is None else ("mixed",),
            constraints=qp.constraints,
        )
        vars(inner)["margin_scale"] = qp.margin_scale  # its own p is mostly 0, or rounding
        return inner

    def back(self, inner: Canonical, point: Point, centre: Array, modulus: float) -> Point:
        """A point of the problem itself."""
        u = inner.gram.rows.combine(point.beta) if point.w is None else point.w
        held_back = np.abs(point.beta[: self.d] + point.beta[self.d : 2 * self.d])
        w = np.where(held_back < _AT_L1 * self.box, 0.0, centre + u / math.sqrt(modulus))
        beta = np.empty(self.qp.m)
        beta[self.order] = point.beta[2 * self.d :]
        return Point(beta, w)


def run(solver: Solver, qp: Canonical, request: Request) -> Iterator[Step]:
    """Solve a problem with an L1 penalty by a `solver` of ordinary ones."""
    split = _Split(qp)
    proximal = not qp.penalty.l2
    centre = np.zeros(split.d)
    anchor = qp.polyhedron.anchor.w if qp.constraints else None
    typical = max(qp.norm_scale, 0.0 if anchor is None else float(np.linalg.norm(anchor)))
    modulus = qp.penalty.l2 or _FIRST_MODULUS * qp.penalty.l1 / typical
    if proximal and request.start is not None and request.start.w is not None:
        centre = request.start.w
    restated = Restated(solver, request)
    tol = request.tol
    start = None
    for _ in range(_ROUNDS):
        inner = split.about(centre, modulus)
        tol = max(_WEAKENING * tol, _LEAST_TOL)
        for step in restated.steps(inner, start, tol):
            assert step.point is not None
            start = Point(inner.netted(step.point.beta))
            point = split.back(inner, step.point, centre, modulus)
            yield replace(step, point=point)
        if restated.spent:
            return
        if proximal:
            assert point.w is not None
            centre = point.w
            typical = max(typical, float(np.linalg.norm(centre)))
            modulus = max(_WEAKENING * modulus, _LEAST_MODULUS * qp.penalty.l1 / typical)
