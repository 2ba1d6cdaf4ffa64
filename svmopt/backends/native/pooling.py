"""Order constraints on many weights: an active-set method on pools of equal ones.

A long chain w_1 ≤ w_2 ≤ … ends with few distinct weights, but sweeps take a time that grows with
the square of its length. So the problem is solved with each pool as one feature, under the
constraints between pools. A tie inside a pool then has the multiplier that balances its weights,
and each pool is cut where that is most negative (Best and Chakravarti, "Active set algorithms for
isotonic regression; a unifying framework", 1990). Pools that have met are joined.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from svmopt.arrays.checks import Array, Index, Matrix, dense
from svmopt.arrays.layout import SPARSE_LINEAR
from svmopt.arrays.rows import Rows
from svmopt.arrays.stacked import Stacked
from svmopt.backends.native.restated import Restated, Solver
from svmopt.backends.request import Request, Step
from svmopt.kernels.gram import Gram
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.constrained import on_variables
from svmopt.qp.polyhedron import Mask

_MANY_ORDERS = 400  # with fewer, Newton's steps on all the weights cost less
_ROUNDS = 200  # a usual run takes a dozen or two
_ACCURACY = 0.1  # of the gap that is sought, for each problem on pools
_LEAST_TOL = 1e-13


def suits(qp: Canonical) -> bool:
    """Whether many constraints are orders, and some w is known to meet them all."""
    if qp.constraints < _MANY_ORDERS or qp.penalty.l1:
        return False
    polyhedron = qp.polyhedron
    orders = len(polyhedron.comparisons) - len(polyhedron.bounds)
    return orders >= _MANY_ORDERS and polyhedron.anchor.w is not None


class _Pools:
    """The problem where some comparisons are `tied`. Its features are w = fixed + basis·u."""

    def __init__(self, qp: Canonical, w: Array, tied: Mask) -> None:
        self.qp = qp
        polyhedron = qp.polyhedron
        d = len(w)
        pools, self.ties = polyhedron.pools(tied)
        free = (pools[:d] < d).nonzero()[0]
        _, column, sizes = np.unique(pools[free], return_inverse=True, return_counts=True)
        self.basis = sp.csr_array((sizes[column] ** -0.5, (free, column)), (d, len(sizes) or 1))
        self.fixed = np.where(pools[:d] < d, 0.0, w)
        self.pool_of_tie = pools[polyhedron.low[self.ties]]

        # A comparison says nothing inside a pool, or between two that are fixed.
        low = pools[polyhedron.low]
        high = pools[polyhedron.high]
        between = np.ones(qp.constraints, bool)
        between[polyhedron.comparisons] = (low != high) & (np.minimum(low, high) < d)
        self.kept = np.ones(qp.m, bool)
        self.kept[qp.of_constraints] = between
        rows = qp.stacked
        top = _held(rows.top.matrix @ self.basis)
        bottom = _held(rows.bottom.matrix[between] @ self.basis)
        p = qp.p + qp.by_variable(rows.times(self.fixed))
        moved = replace(qp, p=p, variants=(*qp.variants, "margins"))
        gram = Gram.of_features(Stacked(top, bottom) if bottom.n else top)
        self.inner = on_variables(moved, self.kept, gram, bottom.n)

    def back(self, point: Point) -> tuple[Point, Array]:
        """A point of the whole problem, and the multipliers of the ties, which may be negative."""
        qp = self.qp
        u = (
            self.inner.gram.rows.combine(self.inner.by_row(point.beta))
            if point.w is None
            else point.w
        )
        w = self.fixed + self.basis @ u
        beta = np.zeros(qp.m)
        beta[self.kept] = point.beta
        rows = qp.polyhedron.comparisons[self.ties]
        if not len(rows):
            return Point(beta, w), np.zeros(0)
        T = sp.csr_array(qp.stacked.bottom.matrix[rows])
        unbalanced = w - qp.gram.rows.combine(qp.by_row(beta))
        multipliers = np.atleast_1d(spsolve(sp.csc_array(T @ T.T), T @ unbalanced))
        beta[qp.of_constraints.start + rows] = np.maximum(multipliers, 0.0)
        return Point(beta, w), multipliers

    def cuts(self, multipliers: Array) -> Index:
        """In each pool, the tie whose multiplier is the most negative, if any is."""
        order = np.lexsort((multipliers, self.pool_of_tie))
        worst = order[np.diff(self.pool_of_tie[order], prepend=-1) > 0]
        return np.asarray(self.ties[worst[multipliers[worst] < 0]])


def _held(X: Matrix) -> Rows:
    """A product's rows, in the layout that suits them."""
    if sp.issparse(X) and X.nnz < SPARSE_LINEAR * X.shape[0] * X.shape[1]:
        return Rows(X.sorted_indices())
    return Rows(np.ascontiguousarray(dense(X)))


def run(solver: Solver, qp: Canonical, request: Request) -> Iterator[Step]:
    """Solve a problem with many orders by a `solver` of the smaller ones on its pools."""
    polyhedron = qp.polyhedron
    w = polyhedron.anchor.w
    assert w is not None
    if request.start is not None and request.start.w is not None:
        w = polyhedron.entered(request.start.w, np.zeros(qp.constraints, bool))
    tied = polyhedron.margins(w)[0][polyhedron.comparisons] == 0
    restated = Restated(solver, request)
    tol = _ACCURACY * request.tol
    least = math.inf
    for _ in range(_ROUNDS):
        pools = _Pools(qp, w, tied)
        *_, step = restated.steps(pools.inner, None, tol)
        assert step.point is not None
        point, multipliers = pools.back(step.point)
        cuts = pools.cuts(multipliers)
        yield replace(step, point=point, status="running" if len(cuts) else step.status)
        verdict = request.verdict
        if restated.spent or verdict is None or not (len(cuts) or tol > _LEAST_TOL):
            return
        tol *= 1.0 if len(cuts) else _ACCURACY
        tied = np.zeros(len(tied), bool)
        tied[pools.ties] = True
        assert point.w is not None
        w = polyhedron.entered(point.w, point.beta[qp.of_constraints] > 0)
        if verdict.certificate.primal < least * (1 - tol):  # or joining could undo the last cuts
            least = verdict.certificate.primal
            tied |= point.beta[qp.of_constraints][polyhedron.comparisons] > 0
        tied[cuts] = False
