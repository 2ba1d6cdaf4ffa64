"""The coefficients of all outputs of a model, as they are kept."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Index, Matrix, dense
from svmopt.arrays.layout import as_layout, density, shifted, unshifted_intercept
from svmopt.kernels.formula import Kernel
from svmopt.model.decision import DecisionFunction
from svmopt.model.reduction import by_output

_FEW_OUTPUTS = 64  # up to here, a dense product with the coefficients beats a sparse one
_THIN = 0.2  # below this density, sparse tiles score faster than dense ones
_NO_VECTORS = np.zeros((1, 0))


@dataclass(frozen=True, eq=False)
class Expansion:
    """Σ_i coef[·, i]·k(vectors[i], x) + intercept, and for a linear kernel w·x + intercept.

    This form is compact. `function` is the one that is quick to evaluate, and is made at first use.
    """

    kernel: Kernel  # with gamma as a number, and no offset
    n_features: int  # that a row to be scored must have
    intercept: Array  # for each output; a linear model's is for rows less `shift`
    coef: Array  # a row for each output or the layout of `Pairs`, and a column for each vector
    vectors: Matrix | None = None  # None if precomputed, or if a linear model keeps w alone
    w: Matrix | None = None  # (outputs, features), dense or CSR; a linear model must have it
    shift: Array | None = None  # taken from rows before they are scored, to save digits
    support: Index | None = None  # the vectors' training rows; a precomputed kernel must have it
    n_support: Index | None = None  # the vectors of each class, if they are grouped by class
    prepared: bool = False  # whether `vectors` are as they are scored, and not as they were given

    @classmethod
    def of(cls, function: DecisionFunction) -> "Expansion":
        """The expansion of one output, or of linear ones, which scores with this very function."""
        linear = function.kernel.name == "linear"
        expansion = cls(
            function.kernel,
            function.n_features,
            np.array(function.intercept, ndmin=1),
            coef=_NO_VECTORS if linear else function.coef[None],
            vectors=function.vectors,
            w=np.atleast_2d(function.coef.T) if linear else None,
            shift=function.shift,
            support=function.columns,
            prepared=True,
        )
        vars(expansion)["function"] = function
        return expansion

    @classmethod
    def of_weights(cls, w: Matrix, intercept: Array, shift: Array | None = None) -> "Expansion":
        """A linear model that keeps w alone, a row for each output."""
        return cls(Kernel(), w.shape[1], intercept, _NO_VECTORS, w=w, shift=shift)

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @property
    def b(self) -> Array:
        """Each output's intercept for the user's own rows."""
        if self.w is None or self.shift is None:
            return self.intercept
        return np.asarray(unshifted_intercept(self.intercept, self.w, self.shift))

    @cached_property
    def function(self) -> DecisionFunction:
        """The scores of all outputs at once, so that each kernel value is computed once."""
        single = len(self.intercept) == 1
        b = float(self.intercept[0]) if single else self.intercept
        if self.w is not None:
            w = dense(self.w)[0] if single else self.w.T
            return DecisionFunction(self.kernel, self.n_features, w, b, shift=self.shift)
        coef = self.coef_by_output()
        if self.vectors is None:
            return DecisionFunction(self.kernel, self.n_features, coef, b, columns=self.support)
        vectors = self.vectors if self.prepared else self._prepared(self.vectors)
        return DecisionFunction(self.kernel, self.n_features, coef, b, vectors, shift=self.shift)

    def _prepared(self, vectors: Matrix) -> Matrix:
        if self.kernel.function is None and vectors.shape[0]:
            vectors = as_layout(vectors, sparse=density(vectors) < _THIN)
        return shifted(vectors, self.shift)

    def coef_by_output(self) -> Any:
        """The vectors' coefficients: 1-D for one output, or else (vectors, outputs)."""
        outputs = len(self.intercept)
        if outputs == 1:
            return self.coef[0]
        assert self.n_support is not None
        coef = by_output(self.coef, self.n_support, outputs)
        return coef.toarray() if outputs <= _FEW_OUTPUTS else coef

    def summed_w(self) -> Matrix:
        """Σ coef·vector for each output, held as `w` is. A backend's own w may differ from it."""
        assert self.vectors is not None
        assert self.n_support is not None
        coef = by_output(self.coef, self.n_support, len(self.intercept)).T.tocsr()
        return as_layout(coef @ shifted(self.vectors, self.shift), sp.issparse(self.w))

    def given_vectors(self) -> Matrix | None:
        """The vectors where the user's rows lie."""
        if self.vectors is None or self.shift is None or not self.prepared:
            return self.vectors
        return shifted(self.vectors, -self.shift)

    def with_w_as_vectors(self, k: int) -> "Expansion":
        """A linear model as LIBSVM can hold it: each pair of k classes has its w as one vector.

        k is 0 for a model that has no classes.
        """
        first, second = np.triu_indices(max(k, 2), 1)
        coef = np.zeros((max(k - 1, 1), len(first)))
        coef[second - 1, np.arange(len(first))] = 1
        counts = np.array([0, 1]) if k == 2 else np.bincount(first, minlength=k)
        return replace(self, vectors=self.w, coef=coef, support=None, n_support=counts)

    def widened(self, n_features: int) -> "Expansion":
        """The same function of rows with more features, all of which were 0 in training."""
        return replace(
            self,
            n_features=n_features,
            vectors=_padded(self.vectors, n_features),
            w=_padded(self.w, n_features),
            shift=_padded(self.shift, n_features),
        )


def _padded(X: Matrix | None, width: int) -> Matrix | None:
    if X is None:
        return None
    if sp.issparse(X):
        return sp.csr_array((X.data, X.indices, X.indptr), (X.shape[0], width))
    return np.concatenate([X, np.zeros((*X.shape[:-1], width - X.shape[-1]))], axis=-1)
