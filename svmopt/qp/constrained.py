"""Steps on a canonical QP that must treat the rows of its constraints apart."""

from dataclasses import replace
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.layout import shifted
from svmopt.arrays.rows import Rows
from svmopt.arrays.stacked import Stacked
from svmopt.kernels.gram import Gram
from svmopt.qp.canonical import VECTORS, Canonical


def needed_multipliers(qp: Canonical) -> Array:
    """For each constraint, the multiplier that would alone bring w from 0 to meet it."""
    short = np.maximum(-qp.p[qp.of_constraints], 0.0)
    if not short.any():
        return short
    return np.asarray(short / np.where(short, qp.gram.rows.norms[qp.of_constraints], 1.0))


def centred(qp: Canonical, X: Rows, centre: Array | None) -> Rows:
    """These features of the rows, less `centre` in all but the constraints."""
    if centre is None:
        return X
    if not qp.constraints:
        return Rows(shifted(X.matrix, centre))
    return Stacked(Rows(shifted(qp.stacked.top.matrix, centre)), qp.stacked.bottom)


def gram_of(qp: Canonical, variables: Index) -> Gram:
    """The operator with a row for each of these variables."""
    if not qp.constraints:
        return qp.gram.take(qp.row_of(variables))
    rows = Rows(qp.gram.rows.matrix[qp.row_of(variables)])
    return Gram.of_features(rows, qp.gram.shift)


def unconstrained(qp: Canonical) -> Canonical:
    """The same problem without its constraints."""
    gram = Gram.of_features(qp.stacked.top, qp.gram.shift)
    return on_variables(qp, qp.without_constraints(np.arange(qp.m)), gram, 0)


def on_variables(qp: Canonical, kept: Any, gram: Gram, constraints: int) -> Canonical:
    """The problem of the `kept` variables, on rows of which so many are constraints."""
    vectors = {name: getattr(qp, name) for name in VECTORS}
    vectors = {name: each[kept] for name, each in vectors.items() if each is not None}
    variants = tuple(name for name in qp.variants if constraints or name != "constraints")
    return replace(qp, gram=gram, variants=variants, constraints=constraints, **vectors)
