"""The training rows with their weights and kernel: what every model is built on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import (
    EPS,
    Array,
    Index,
    as_count,
    as_matrix,
    as_number,
    as_vector,
    column_names,
    dense,
)
from svmopt.arrays.given import GivenRows, as_given
from svmopt.arrays.layout import SPARSE_LINEAR, as_layout, density, far_centre, shifted, with_ones
from svmopt.arrays.rows import LARGEST_NORM, Rows, checked_rows
from svmopt.errors import InputError
from svmopt.kernels.engines import Called
from svmopt.kernels.formula import NAMES, Kernel
from svmopt.kernels.gram import Gram
from svmopt.kernels.symmetry import symmetric

INTERCEPTS = ("free", "penalized", "none")

_LOST_DIGITS = 1e-3  # a variance below this share of the mean square is computed again, centred
_SPARSE_TILES = 0.2  # the density below which a tile of sparse kernel values beats BLAS
_WORTH_CONVERTING = 1000  # dense rows; for fewer, sparse tiles do not repay the conversion
_PART_VALUES = 2**16  # looked at between chances to stop early
_PROBE_ROWS = 20  # enough to show a function's shape, symmetry and precision
# A float32 has 29 bits fewer than a float64. Whole numbers and short fractions have those clear
# too, but also the two before them: they are exact.
_BELOW_FLOAT32 = 2**29 - 1
_BELOW_SHORT = 2**31 - 1


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The rows of positive weight. Several problems may share one, and so its kernel values."""

    gram: Gram
    intercept: str
    n_rows: int  # of the user's X
    n_features: int  # that a row to be scored must have
    kept: Index | None = None  # each row's number in the user's X; None if all are kept
    weights: Array | None = None  # None if all are 1
    features: tuple[str, ...] | None = None  # the names of X's columns
    sparse: bool = False  # whether the user's X was

    def pick(self, values: Any) -> Any:
        """From a value for each of the user's rows, those of this set's rows."""
        return values if self.kept is None else values[self.kept]

    def numbers(self, rows: Index) -> Index:
        """The user's numbers for some of this set's rows."""
        return rows if self.kept is None else self.kept[rows]

    def take(self, rows: Index) -> "TrainingSet":
        """Some of this set's rows, with the same kernel, centre and stored values."""
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, gram=self.gram.take(rows), kept=self.numbers(rows), weights=weights)

    def stored(self) -> "TrainingSet":
        """This set with its kernel matrix computed once."""
        return replace(self, gram=self.gram.stored())


def training_set(
    X: Any,
    *,
    kernel: Any = "linear",
    gamma: float | str = "scale",
    degree: int = 3,
    coef0: float = 0.0,
    intercept: str = "free",
    sample_weight: Any = None,
    definite: bool = False,
) -> TrainingSet:
    """Check the rows and the kernel's parameters, and hold the rows as the kernel likes them."""
    if isinstance(X, TrainingSet):
        return X
    _check_choices(kernel, intercept, definite)
    rows = GivenRows(as_given(X)) if callable(kernel) else checked_rows(as_matrix(X))
    n, d = rows.n, rows.d
    kept, weights = positive_weights(sample_weight, n)
    offset = float(intercept == "penalized")
    if kernel == "precomputed":
        gram = _precomputed(dense(rows.matrix), _precision(X), offset)
        gram = replace(gram, assumed=True) if definite else gram
        gram = gram if kept is None else gram.take(kept)
        return TrainingSet(gram, intercept, n, d, kept, weights, column_names(X))

    rows = rows if kept is None else type(rows)(rows.matrix[kept])
    parameters = (
        _gamma(gamma, rows, weights, needed=kernel in ("poly", "rbf", "sigmoid")),
        as_count(degree, "degree", least=0),
        as_number(coef0, "coef0"),
    )
    if callable(kernel):
        gram = _probed(Kernel("callable", offset=offset, function=kernel), rows)
        gram = replace(gram, assumed=bool(definite))
    elif kernel == "linear":
        gram = _linear(rows, intercept)
    else:
        gram = _nonlinear(Kernel(kernel, *parameters, offset), rows)
    return TrainingSet(gram, intercept, n, d, kept, weights, column_names(X), rows.sparse)


def _check_choices(kernel: Any, intercept: Any, definite: Any) -> None:
    if not isinstance(intercept, str) or intercept not in INTERCEPTS:
        raise InputError(f"intercept must be one of {', '.join(INTERCEPTS)}, not {intercept!r}")
    if not callable(kernel) and (not isinstance(kernel, str) or kernel not in NAMES):
        raise InputError(f"unknown kernel {kernel!r}; use {', '.join(NAMES)} or a function")
    if not isinstance(definite, bool | np.bool_):
        raise InputError(f"definite must be True or False, not {definite!r}")


def positive_weights(sample_weight: Any, n: int) -> tuple[Index | None, Array | None]:
    """The rows of positive weight, if some have none, and their checked weights."""
    if sample_weight is None:
        return None, None
    weights = as_vector(sample_weight, n, "sample_weight")
    if weights.min() < 0:
        raise InputError(f"sample_weight is negative at index {np.argmax(weights < 0)}")
    if weights.all():
        return None, weights
    if not weights.any():
        raise InputError("every sample weight is zero, which leaves no rows to train on")
    return np.flatnonzero(weights), weights[weights > 0]


def _gamma(gamma: Any, X: Rows, weights: Array | None, needed: bool) -> float:
    """gamma as a number: "auto" is 1/d, and "scale" is 1/(d·the weighted variance of X)."""
    if not isinstance(gamma, str):
        return as_number(gamma, "gamma", least=0)
    if gamma not in ("scale", "auto"):
        raise InputError(f'gamma must be "scale", "auto" or a number, not {gamma!r}')
    if gamma == "auto" or not needed:
        return 1 / max(X.d, 1)  # a kernel function's rows may have no columns
    shares = np.full(X.n, 1 / X.n) if weights is None else weights / weights.sum()
    mean = (shares * X.matrix.sum(axis=1)).sum() / X.d
    mean_square = (shares * X.norms).sum() / X.d
    variance = mean_square - mean**2
    if variance < _LOST_DIGITS * mean_square:
        deviations = dense(X.matrix) - mean
        deviations -= shares @ deviations.mean(axis=1)
        variance = shares @ Rows(deviations).norms / X.d
    return float(1 / (X.d * variance)) if variance > EPS**2 * mean_square else 1.0


def _held(X: Rows, sparse: bool, shift: Array | None = None) -> Rows:
    """X less `shift`, in this layout."""
    matrix = shifted(as_layout(X.matrix, sparse), shift)
    return X if matrix is X.matrix else Rows(matrix)


def _linear(X: Rows, intercept: str) -> Gram:
    X = _held(X, X.sparse and density(X.matrix) < SPARSE_LINEAR)
    if intercept == "penalized":
        X = Rows(with_ones(X.matrix))
    shift = far_centre(X) if intercept == "free" else None
    return Gram.of_features(_held(X, X.sparse, shift), shift)


def _nonlinear(kernel: Kernel, X: Rows) -> Gram:
    # Sparse tiles beat BLAS on thin rows, whichever layout the rows came in.
    sparse = (X.sparse or X.n > _WORTH_CONVERTING) and density(X.matrix) < _SPARSE_TILES
    shift = far_centre(X, exact=True) if kernel.name == "rbf" else None
    gram = Gram.of_rows(kernel, _held(X, sparse, shift), shift)
    size = kernel.gamma * gram.rows.largest + abs(kernel.coef0)
    if size > LARGEST_NORM ** (1 / max(kernel.degree, 1) if kernel.name == "poly" else 2):
        raise InputError(f"the {kernel.name} kernel overflows on X; scale X or lower gamma")
    return gram


def _precision(values: Any) -> float:
    """The precision that kernel values were computed in, whatever type they now have."""
    values = values.data if sp.issparse(values) else np.asarray(values)
    if values.dtype.kind == "f" and values.dtype.itemsize < 8:
        return float(np.finfo(values.dtype).eps)
    if values.dtype != np.float64:
        return EPS
    used = 0
    for part in np.array_split(values, 1 + values.size // _PART_VALUES):
        used |= int(np.bitwise_or.reduce(part.view(np.uint64), axis=None))
        if used & _BELOW_FLOAT32:
            return EPS
    return float(np.finfo(np.float32).eps) if used & _BELOW_SHORT else EPS


def _precomputed(K: Array, precision: float, offset: float) -> Gram:
    if K.shape[0] != K.shape[1]:
        raise InputError(f"a precomputed kernel must be a square matrix, not of shape {K.shape}")
    return Gram.of_matrix(symmetric(K, precision), precision, offset)


def _probed(kernel: Kernel, X: Rows) -> Gram:
    """A function's Gram operator, after a look at what it returns for a few rows."""
    assert kernel.function is not None
    few = np.arange(min(X.n, _PROBE_ROWS))
    K = Called(kernel, X, X).block(few, few)
    precision = _precision(kernel.function(X.matrix[few], X.matrix[few]))
    symmetric(K, precision)
    return Gram.of_rows(kernel, X, precision=precision)
