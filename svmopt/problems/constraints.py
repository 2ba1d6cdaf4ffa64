"""Constraints A·w ≤ h, as further rows of the canonical QP."""

import reprlib
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Matrix, as_floats, as_matrix, as_vector, check_names
from svmopt.arrays.layout import SPARSE_LINEAR, as_layout, density, mean_squares
from svmopt.arrays.rows import Rows, checked_rows
from svmopt.arrays.stacked import Stacked
from svmopt.errors import InputError
from svmopt.kernels.gram import Gram
from svmopt.problems.problem import EXTREME
from svmopt.problems.training_set import TrainingSet
from svmopt.qp.canonical import Canonical

_LEAST_SIZE = 1e-24  # of the largest mean square; a smaller feature counts as this
_SMALL = 2**14  # entries of A, which are held densely however many are 0


def constrained(
    qp: Canonical, data: TrainingSet, constraints: Any
) -> tuple[Canonical, Array | None]:
    """The QP with a row −A_k for each constraint, and the power of 2 that each was scaled by."""
    checked = _checked(data, constraints)
    if checked is None:
        return qp, None
    A, h = checked
    X = qp.gram.rows
    scales = _scales(A, X)
    p = h * scales
    if not np.abs(p).max() <= EXTREME:
        row = np.abs(p).argmax()
        raise InputError(f"h is too large for its row of A, at index {row}; leave that row out")

    def with_entries(vector: Any, values: Any) -> Any:
        entries = np.empty(len(p), vector.dtype)
        entries[:] = values
        return np.concatenate([vector[: X.n], entries, vector[X.n :]])

    stated = replace(
        qp,
        gram=Gram.of_features(Stacked(X, _scaled(A, -scales, X.d)), qp.gram.shift),
        p=with_entries(qp.p, p),
        lo=with_entries(qp.lo, 0.0),
        hi=with_entries(qp.hi, np.inf),
        group=with_entries(qp.group, len(qp.sums)),
        curvature=None if qp.curvature is None else with_entries(qp.curvature, 0.0),
        variants=(*qp.variants, "constraints"),
        constraints=len(p),
    )
    if h.min() < 0 and (conflict := stated.polyhedron.anchor.conflict) is not None:
        raise InputError(
            "the constraints are infeasible at float64 precision: no w meets "
            f"rows {reprlib.repr(conflict.tolist())} of A·w ≤ h together"
        )
    return stated, scales


def in_users_terms(qp: Canonical, data: TrainingSet, scales: Array) -> Canonical:
    """The same QP on X, A and h as they were given: not centred, and not scaled."""
    X = data.gram.uncentred().rows
    rows = Stacked(X, _scaled(qp.stacked.bottom.matrix, 1 / scales, X.d))
    p = qp.p.copy()
    p[qp.of_constraints] /= scales
    return replace(qp, gram=Gram.of_features(rows), p=p)


def _checked(data: TrainingSet, constraints: Any) -> tuple[Matrix, Array] | None:
    if not isinstance(constraints, tuple | list) or len(constraints) != 2:
        raise InputError("constraints must be a pair (A, h), which asks for A @ w <= h")
    if not data.gram.linear:
        raise InputError('constraints are on the weights of features, so they need kernel="linear"')
    A, h = constraints
    try:
        check_names(A, data.features)
    except InputError:
        raise InputError("A must have the columns of X, with the same names and order") from None
    A = A if sp.issparse(A) else as_floats(A, "A")
    A = A.reshape(1, -1) if A.ndim == 1 and A.shape[0] else A
    h = as_floats(h, "h")
    if A.ndim and not A.shape[0] and h.shape in ((), (0,)):
        return None
    rows = checked_rows(as_matrix(A, "A"), "A")
    if rows.d != data.n_features:
        raise InputError(
            f"A has {rows.d} columns, and X has {data.n_features} features; "
            "it needs one for each feature, and none for the intercept"
        )
    # SciPy's own steps on a small matrix would take longer than the fit.
    A = as_layout(
        rows.matrix, sparse=rows.n * rows.d > _SMALL and density(rows.matrix) < SPARSE_LINEAR
    )
    return A, as_vector(h if h.ndim else np.full(rows.n, h), rows.n, "h")


def _scales(A: Matrix, X: Rows) -> Array:
    """Powers of 2 that make each row of A as long as a row of X, with all features at one size.

    So a constraint's margin is in the unit of the others, and no digit of A or h changes.
    """
    squares = mean_squares(X)[: A.shape[1]]
    squares = np.where(squares > 0, squares, squares.sum() / len(squares) or 1.0)  # not seen
    weights = X.n / max(X.size, 1) / np.maximum(squares, _LEAST_SIZE * squares.max())
    lengths = (A * A if isinstance(A, np.ndarray) else A.power(2)) @ weights
    return np.asarray(np.ldexp(1.0, -(np.frexp(lengths)[1] // 2)))


def _scaled(A: Matrix, factors: Array, width: int) -> Rows:
    """Each row of A times its factor, with a 0 for a penalised intercept."""
    if isinstance(A, np.ndarray):
        rows = np.zeros((len(A), width))
        np.multiply(A, factors[:, None], out=rows[:, : A.shape[1]])
        return Rows(rows)
    values = A.data * factors.repeat(np.diff(A.indptr))
    return Rows(sp.csr_array((values, A.indices, A.indptr), shape=(A.shape[0], width)))
