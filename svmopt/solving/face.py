"""Newton's equations on a face: the free variables alone, with each group's sum held."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from svmopt.arrays.checks import EPS, Array, Index, dense
from svmopt.arrays.rows import largest_size
from svmopt.qp.canonical import Canonical

Solver = Callable[[Array], Array]

_ALWAYS_NARROW = 64  # features, for which singular values cost no more than Python's overhead
_NOISE = 16 * EPS  # of a matrix's size; a singular value or a ridge at the level of rounding
_INCONSISTENT = 1e-11  # of a margin; a larger misfit means that the face has no minimum
_ENDLESS = 1e100  # times the misfit: a step that is sure to meet a bound
_TRACE = 1e-8  # of the least curvature that the other variables leave one which has none
_RIDGES = 8  # that are tried, each a hundred times the last


def is_narrow(qp: Canonical, free: int) -> bool:
    """Whether a face is best solved from its rows, and not from their inner products."""
    return qp.gram.linear and qp.gram.rows.d <= max(2 * free, _ALWAYS_NARROW)


class Face:
    """The Hessian H = K + diag(c) on some variables. `solve(g)` is the δ with Hδ = g there."""

    def __init__(self, qp: Canonical, free: Index) -> None:
        gram = qp.gram
        rows = qp.row_of(free)
        self.members = [qp.group[free] == g for g in range(len(qp.sums))]
        self.one_group = len(qp.sums) == 1 and qp.all_grouped
        self.curvature = None if qp.curvature is None else qp.curvature[free]
        self.X = gram.rows.matrix[rows] if gram.linear else None
        if self.X is None or not is_narrow(qp, len(free)):
            self.K = gram.block(rows, rows) if self.X is None else dense(self.X @ self.X.T)
            self.solve = self._by_cholesky()
            return
        self.X = dense(self.X)
        if self.curvature is None or not self.curvature.any():
            self.solve = self._by_singular_values(self.X, qp.margin_scale)
        else:
            self.solve = self._by_woodbury(self.X, self.curvature)

    def times(self, step: Array) -> Array:
        """H·step: how a step moves the free variables' gradient."""
        moved = self.K @ step if self.X is None else self.X @ (self.X.T @ step)
        return np.asarray(moved if self.curvature is None else moved + self.curvature * step)

    def centred(self, values: Array) -> Array:
        """`values` less each group's mean, down the first axis."""
        if self.one_group:
            return np.asarray(values - np.add.reduce(values) / len(values))
        values = values.copy()
        for member in self.members:
            values[member] -= values[member].sum(axis=0) / max(1, member.sum())
        return values

    def _by_cholesky(self) -> Solver:
        """A ridge at rounding level makes repeated rows harmless."""
        H = self.K if self.curvature is None else self.K + np.diag(self.curvature)
        largest = float(H.diagonal().max()) or 1.0
        H = self.centred(self.centred(H).T)
        # Centring leaves no curvature along each group's constant vector.
        if self.one_group:
            H += largest / len(H)
        else:
            for member in self.members:
                H[np.ix_(member, member)] += largest / len(H)
        ridge = _NOISE * largest * len(H) ** 0.5
        for _ in range(_RIDGES):
            H.flat[:: len(H) + 1] += ridge
            factor, failed = lapack.dpotrf(H, clean=False)
            if not failed:
                return lambda g: self.centred(lapack.dpotrs(factor, self.centred(g))[0])
            ridge *= 100
        return np.zeros_like

    def _by_singular_values(self, X: Array, margin_scale: float) -> Solver:
        """H = XXᵀ is singular. Where there is no solution, δ runs far along the misfit."""
        U, s = _left_singular(self.centred(X))
        rank = np.count_nonzero(s > _NOISE * math.sqrt(np.vdot(X, X)))
        U = U[:, :rank]
        squares = s[:rank] ** 2

        def solve(g: Array) -> Array:
            g = self.centred(g)
            inside = U.T @ g
            misfit = g - U @ inside
            if largest_size(misfit) > _INCONSISTENT * (margin_scale + largest_size(g)):
                return np.asarray(self.centred(misfit - U @ (U.T @ misfit)) * _ENDLESS)
            return self.centred(U @ (inside / squares))

        return solve

    def _by_woodbury(self, X: Array, curvature: Array) -> Solver:
        """In the variables √c·δ the Hessian is I + AAᵀ, with A = X/√c."""
        flat = curvature == 0
        if flat.any():  # a trace of curvature there only calls for another refinement
            squares = (X * X).sum(axis=1)
            stiffest = 1 + (squares[~flat] / curvature[~flat]).sum()
            curvature = np.where(flat, _TRACE * (squares.mean() or 1.0) / stiffest, curvature)
        roots = 1 / np.sqrt(curvature)
        normals = [roots * member for member in self.members if member.any()]

        def along_face(values: Array) -> Array:
            for normal in normals:
                values = values - np.multiply.outer(normal, normal @ values) / (normal @ normal)
            return values

        U, s = _left_singular(along_face(roots[:, None] * X))

        def solve(g: Array) -> Array:
            scaled = along_face(roots * g)
            inside = U.T @ scaled
            outside = scaled - U @ inside
            outside -= U @ (U.T @ outside)  # or its rounding would be multiplied by s²
            return np.asarray(roots * along_face(outside + U @ (inside / (1 + s * s))))

        return solve


def _left_singular(A: Array) -> tuple[Array, Array]:
    U, s, _, failed = lapack.dgesdd(A, full_matrices=False)
    if failed:  # the fast routine does, now and then, on repeated rows
        U, s, _, _ = lapack.dgesvd(A, full_matrices=False)
    return U, s
