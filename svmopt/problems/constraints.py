"""Constraints A·w ≤ h, as further rows of the canonical QP."""

import reprlib
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Matrix, as_floats, as_matrix, as_vector, check_names, dense
from svmopt.arrays.layout import as_layout
from svmopt.arrays.rows import Rows, checked_rows
from svmopt.errors import InputError
from svmopt.kernels.gram import Gram
from svmopt.problems.problem import EXTREME
from svmopt.problems.training_set import SPARSE_LINEAR, TrainingSet
from svmopt.qp.canonical import Canonical

_SAMPLE = 64  # dense rows, which tell each feature's size well enough to choose a power of 2
_LEAST_SIZE = 1e-24  # of the largest mean square; a smaller feature counts as this
_SMALL = 2**16  # entries, which are held densely however many are 0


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
        gram=Gram.of_features(Rows(_stacked(X, A, -scales)), qp.gram.shift),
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
            "the constraints are infeasible at float64 precision: no w was found that meets "
            f"rows {reprlib.repr(conflict.tolist())} of A·w ≤ h together"
        )
    return stated, scales


def in_users_terms(qp: Canonical, data: TrainingSet, scales: Array) -> Canonical:
    """The same QP on X, A and h as they were given: not centred, and not scaled."""
    own = qp.of_constraints
    rows = _stacked(data.gram.uncentred().rows, Rows(qp.gram.rows.matrix[own]), 1 / scales)
    p = qp.p.copy()
    p[own] /= scales
    return replace(qp, gram=Gram.of_features(Rows(rows)), p=p)


def _checked(data: TrainingSet, constraints: Any) -> tuple[Rows, Array] | None:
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
    return rows, as_vector(h if h.ndim else np.full(rows.n, h), rows.n, "h")


def _scales(A: Rows, X: Rows) -> Array:
    """Powers of 2 that make each row of A as long as a row of X, with all features at one size.

    So a constraint's margin is in the unit of the others, and no digit of A or h changes.
    """
    if X.sparse:
        squares = np.bincount(X.matrix.indices, X.matrix.data**2, X.d) / X.n
    else:
        sample = X.matrix[:: 1 + X.n // _SAMPLE]
        squares = np.einsum("ij,ij->j", sample, sample) / len(sample)
    squares = squares[: A.d]
    squares = np.where(squares > 0, squares, squares.mean() or 1.0)
    squares = np.maximum(squares, _LEAST_SIZE * squares.max())
    lengths = (A.matrix.power(2) if A.sparse else A.matrix**2) @ (1 / squares) / (X.size / X.n or 1)
    return np.asarray(np.ldexp(1.0, -(np.frexp(lengths)[1] // 2)))


def _stacked(X: Rows, A: Rows, factors: Array) -> Matrix:
    """X over factors·A, in the layout that suits the two. A has 0 for a penalised intercept."""
    shape = X.n + A.n, X.d
    entries = X.size + (A.size if A.sparse else np.count_nonzero(A.matrix))
    small = not X.sparse and shape[0] * shape[1] <= _SMALL
    if small or entries >= SPARSE_LINEAR * shape[0] * shape[1]:
        rows = np.empty(shape)
        rows[: X.n] = dense(X.matrix)
        rows[X.n :, : A.d] = dense(A.matrix) * factors[:, None]
        rows[X.n :, A.d :] = 0.0
        return rows
    top = as_layout(X.matrix, sparse=True)
    bottom = as_layout(A.matrix, sparse=True)
    values = np.concatenate([top.data, bottom.data * factors.repeat(np.diff(bottom.indptr))])
    columns = np.concatenate([top.indices, bottom.indices])
    index = np.int32 if len(values) < 2**31 else np.int64
    starts = np.concatenate([top.indptr, bottom.indptr[1:].astype(index) + top.nnz], dtype=index)
    return sp.csr_array((values, columns, starts), shape=shape)
