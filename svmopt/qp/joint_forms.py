"""The joint multiclass problem as explicit matrices, each form beside its way back.

α has an entry for each row and class, by rows, and w has the classes' weights one after another.
Z has the row (e_{y_i} − e_j) ⊗ x_i for α_ij, so that w = Zᵀα; that of a row's own class is 0.
E sums each row's α.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array
from svmopt.arrays.memory import require_memory
from svmopt.qp.canonical import Point
from svmopt.qp.forms import NO_MULTIPLIERS, QP, smaller_choice
from svmopt.qp.joint import Joint

_COPIES_OF_Z = 6  # in float64 values: its entries and indices, as it is built, stacked and turned


def _differences(qp: Joint) -> Any:
    """The rows e_{y_i} − e_j, of shape (m, classes)."""
    identity = sp.eye(qp.k, format="csr")
    return identity[qp.codes.repeat(qp.k)] - identity[np.tile(np.arange(qp.k), qp.gram.n)]


def _margin_rows(qp: Joint) -> Any:
    """Z."""
    X = qp.gram.rows
    entries = 2 * (qp.k - 1) * X.size
    what = f"the matrices of {X.n:,} rows and {qp.k:,} classes"
    require_memory(_COPIES_OF_Z * entries, f"stating {what}", 'use backend="auto"')
    differences = _differences(qp).tocsc()
    rows = sp.csr_matrix(X.matrix)
    row_of = sp.eye(X.n, format="csr")[np.arange(qp.m) // qp.k]
    blocks = [row_of.multiply(differences[:, [j]]) @ rows for j in range(qp.k)]
    return sp.hstack(blocks, format="csr")


def _row_sums(qp: Joint) -> Any:
    """E, of shape (rows, m)."""
    return sp.kron(sp.eye(qp.gram.n), np.ones((1, qp.k)), format="csr")


def _margins_asked(qp: Joint) -> Array:
    """1[j ≠ y_i] for each α_ij."""
    return np.asarray(np.arange(qp.k) != qp.codes[:, None], dtype=float).ravel()


class JointForm(QP):
    """What the three forms share."""

    source: Joint  # type: ignore[assignment]

    @classmethod
    def of(cls, qp: Any) -> QP:
        """This form of a `Joint`."""
        raise NotImplementedError

    def _beta(self, alpha: Array) -> Array:
        return self.source.coefficients(alpha.reshape(-1, self.source.k))

    def _w(self, flat: Array) -> Array:
        return flat.reshape(self.source.k, -1).copy()

    def _parts(self, point: Point) -> tuple[Array, Array, Array]:
        """α, w and ξ of a certified point, each as a vector."""
        qp = self.source
        assert point.w is not None
        scores = qp.gram.rows.matrix @ point.w.T
        violations = _margins_asked(qp).reshape(scores.shape) + scores - scores[qp.own][:, None]
        return qp.multipliers(point.beta).ravel(), point.w.ravel(), violations.max(axis=1)


class JointDual(JointForm):
    """x = α ≥ 0, with P = ZZᵀ and Eα = c."""

    form = "dual"

    @classmethod
    def of(cls, qp: Any) -> QP:
        n = qp.gram.n
        what = f"the dual form of {n:,} rows and {qp.k:,} classes"
        require_memory(qp.m**2 + qp.m * n + n**2, what, smaller_choice(qp))
        differences = _differences(qp).toarray()
        P = differences @ differences.T
        blocks = P.reshape(n, qp.k, n, qp.k)
        blocks *= qp.gram.full()[:, None, :, None]
        lb = np.zeros(qp.m)
        ub = np.full(qp.m, np.inf)
        return cls(qp, P, -_margins_asked(qp), lb, ub, A=_row_sums(qp).toarray(), b=qp.costs.copy())

    def point(self, x: Array, z: Array | None = None) -> Point:
        return Point(self._beta(x))

    def start(self, point: Point) -> tuple[Array, Array]:
        alpha, _, slacks = self._parts(point)
        return alpha, slacks

    def project(self, x: Any) -> Array:
        return self._projection(x)


class JointPrimal(JointForm):
    """x = (w, ξ), and α is the multipliers of Gx ≤ h. A row's own class gives it ξ ≥ 0."""

    form = "primal"

    @classmethod
    def of(cls, qp: Any) -> QP:
        weights = qp.k * qp.gram.rows.d
        G = -sp.hstack([_margin_rows(qp), _row_sums(qp).T], format="csc")
        P = sp.diags(np.append(np.ones(weights), np.zeros(qp.gram.n)), format="csc")
        q = np.append(np.zeros(weights), qp.costs)
        free = np.full(len(q), np.inf)
        return cls(qp, P, q, -free, free, G, -_margins_asked(qp))

    def point(self, x: Array, z: Array | None = None) -> Point:
        beta = NO_MULTIPLIERS if z is None else self._beta(z)
        return Point(beta, self._w(x[: -self.source.gram.n]))

    def start(self, point: Point) -> tuple[Array, Array]:
        alpha, w, slacks = self._parts(point)
        return np.append(w, slacks), alpha


class JointFactored(JointForm):
    """x = (α, w), with Eα = c and Zᵀα = w. P is diagonal."""

    form = "factored"

    @classmethod
    def of(cls, qp: Any) -> QP:
        weights = qp.k * qp.gram.rows.d
        A = sp.bmat([[_row_sums(qp), None], [_margin_rows(qp).T, -sp.eye(weights)]], format="csc")
        b = np.append(qp.costs, np.zeros(weights))
        P = sp.diags(np.append(np.zeros(qp.m), np.ones(weights)), format="csc")
        q = np.append(-_margins_asked(qp), np.zeros(weights))
        lb = np.append(np.zeros(qp.m), np.full(weights, -np.inf))
        return cls(qp, P, q, lb, np.full(len(q), np.inf), A=A, b=b)

    def point(self, x: Array, z: Array | None = None) -> Point:
        m = self.source.m
        return Point(self._beta(x[:m]), self._w(x[m:]))

    def start(self, point: Point) -> tuple[Array, Array]:
        alpha, w, slacks = self._parts(point)
        return np.append(alpha, w), np.append(slacks, w)


JOINT_FORMS: dict[str, type[JointForm]] = {
    form.form: form for form in (JointDual, JointPrimal, JointFactored)
}
