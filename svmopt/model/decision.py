"""The decision function: all that is needed to score new rows, and no more."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Index, Matrix, as_matrix, dense
from svmopt.arrays.given import GivenRows, as_given
from svmopt.arrays.layout import as_layout, shifted, unshifted_intercept
from svmopt.arrays.memory import allocating
from svmopt.arrays.rows import Rows, checked_rows
from svmopt.errors import InputError
from svmopt.kernels.engines import computed
from svmopt.kernels.formula import Kernel
from svmopt.kernels.gram import Gram
from svmopt.model.by_feature import ByFeature

_CHUNK_VALUES = 2**22  # of X that are converted and centred at once: 32 MiB


@dataclass(frozen=True, eq=False)
class DecisionFunction:
    """x ↦ Σ_i coef[i]·k(vectors[i], x − shift) + intercept.

    `coef` has a row for each vector, and is 1-D for one output or 2-D (dense or sparse) for
    several. A linear model has no vectors, and `coef` is w, a row for each feature. With a
    precomputed kernel, `columns` says which of the input's columns the rows of `coef` go with.
    """

    kernel: Kernel
    n_features: int
    coef: Any
    intercept: float | Array
    vectors: Matrix | None = None  # already shifted
    columns: Index | None = None
    shift: Array | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name[0] != "_"}

    @cached_property
    def _vectors(self) -> Rows:
        return Rows(self.vectors) if self.kernel.function is None else GivenRows(self.vectors)

    @cached_property
    def _by_feature(self) -> ByFeature | Array:
        """A linear model's w for sparse rows, with the weights of each feature together."""
        return ByFeature(self.coef) if sp.issparse(self.coef) else np.ascontiguousarray(self.coef)

    @property
    def b(self) -> Any:
        """The intercept for rows that are not shifted."""
        if self.kernel.name != "linear" or self.shift is None:
            return self.intercept
        return unshifted_intercept(self.intercept, self.coef.T, self.shift)

    @allocating
    def __call__(self, X: Any) -> Array:
        """Scores of shape (rows,), or (rows, outputs)."""
        if self.kernel.function is not None:
            return self._by_function(GivenRows(as_given(X, like=self.vectors)))
        rows = checked_rows(as_matrix(X))
        self._check_width(rows.d)
        stays_sparse = rows.sparse and not isinstance(self.vectors, np.ndarray)
        step = max(1, _CHUNK_VALUES // (1 + rows.size // rows.n if stays_sparse else rows.d))
        if rows.n <= step or (self.kernel.name == "linear" and self.shift is None):
            return np.asarray(self._unbiased(rows) + self.intercept)
        scores = np.empty((rows.n, *self.coef.shape[1:]))
        for start in range(0, rows.n, step):
            scores[start : start + step] = self._unbiased(Rows(rows.matrix[start : start + step]))
        scores += self.intercept
        return scores

    def _check_width(self, width: int) -> None:
        if width != self.n_features:
            each = ", one for each training row" if self.columns is not None else ""
            raise InputError(
                f"X has {width} features, but the model expects {self.n_features}{each}"
            )

    def _by_function(self, rows: GivenRows) -> Array:
        if rows.d and self.n_features:  # text and objects have no width
            self._check_width(rows.d)
        if not self.coef.shape[0]:
            return np.full((rows.n, *self.coef.shape[1:]), self.intercept)
        return self._kernel_sums(rows) + self.intercept

    def _unbiased(self, rows: Rows) -> Any:
        if self.columns is not None:
            return dense(rows.matrix[:, self.columns]) @ self.coef
        X = rows.matrix
        if self.vectors is not None:
            X = as_layout(X, self._vectors.sparse)
        X = shifted(X, self.shift)
        rows = rows if X is rows.matrix else Rows(X)
        return self._linear(rows) if self.vectors is None else self._kernel_sums(rows)

    def _linear(self, rows: Rows) -> Any:
        if self.coef.ndim == 1:
            return rows.times(self.coef)
        if not rows.sparse:
            return dense(rows.matrix @ self.coef)
        weights = self._by_feature
        return weights.scores(rows) if isinstance(weights, ByFeature) else rows.matrix @ weights

    def _kernel_sums(self, rows: Rows) -> Array:
        engine = computed(self.kernel, rows, self._vectors)
        return engine.product(np.arange(rows.n), np.arange(self._vectors.n), self.coef)


def kernel_expansion(
    gram: Gram, n_features: int, support: Index, coef: Any, intercept: Any, columns: Index
) -> DecisionFunction:
    """The function with coefficients `coef` on the rows `support` of a kernel's `gram`.

    `columns` numbers those rows as the user does. The kernel's offset is taken to be in
    `intercept` already.
    """
    kernel = Kernel(**{**vars(gram.kernel), "offset": 0.0})
    if gram.precomputed:
        return DecisionFunction(kernel, n_features, coef, intercept, columns=columns)
    vectors = gram.rows.matrix[support]
    return DecisionFunction(kernel, n_features, coef, intercept, vectors, shift=gram.shift)
