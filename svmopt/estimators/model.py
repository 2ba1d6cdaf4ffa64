"""A fitted model as plain arrays, in LIBSVM's layout, and how it scores and votes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmopt.certificate import Certificate
from svmopt.core.arrays import Array, Index, Matrix, as_matrix
from svmopt.core.decision import DecisionFunction
from svmopt.core.kernels import Kernel
from svmopt.core.layout import as_layout, density, shifted
from svmopt.core.rows import checked_rows

_HELD_SCORES = 2**21  # of pairs, while rows are voted on
_FEW_PAIRS = 64  # up to here, a dense product with the coefficients beats a sparse one


@dataclass(frozen=True)
class Fit:
    """How the solve for one output ended."""

    status: str
    backend: str
    iterations: int
    certificate: Certificate


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """All that a fitted estimator knows. Layouts and signs are those of scikit-learn.

    With k > 2 classes there is an output for each pair (0, 1), (0, 2), …, (k−2, k−1), and a
    positive score votes for the pair's first class. Otherwise there is one output, and with
    two classes a positive score means the second.
    """

    task: str  # the builder's name
    kernel: Kernel  # with gamma as a number, and no offset
    n_features: int  # that a row to be scored must have
    n_rows: int  # of the training data
    support: Index  # numbers of training rows, grouped by class
    n_support: Index  # for each class; one entry if there are no classes
    vectors: Matrix | None  # those rows as the user gave them; None if precomputed
    dual_coef: Array  # (k − 1, vectors): row j − 1 against a later class j, row i an earlier i
    intercept: Array  # for each output; a linear model's is for rows less `shift`
    w: Matrix | None = None  # (outputs, features), dense or CSR; a linear model must have it
    shift: Array | None = None  # taken from rows before they are scored, to save digits
    classes: NDArray[Any] | None = None
    class_weight: Array | None = None  # for each class
    fits: tuple[Fit, ...] = ()  # for each output; empty if another program trained the model
    feature_names: NDArray[Any] | None = None

    def __repr__(self) -> str:
        return f"Model({self.task}, kernel={self.kernel.name}, {len(self.support)} support vectors)"

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @property
    def gap(self) -> float:
        """The largest certified gap of any output; NaN if there are no certificates."""
        return max((fit.certificate.gap for fit in self.fits), default=math.nan)

    @property
    def b(self) -> Array:
        """Each output's intercept for the user's own rows."""
        if self.w is None or self.shift is None:
            return self.intercept
        return np.asarray(self.intercept - self.w @ self.shift)

    @cached_property
    def function(self) -> DecisionFunction:
        """The scores of all outputs at once, so that each kernel value is computed once."""
        single = len(self.intercept) == 1
        b = float(self.intercept[0]) if single else self.intercept
        if self.w is not None:
            w = as_layout(self.w, sparse=False)[0] if single else self.w.T
            return DecisionFunction(self.kernel, self.n_features, w, b, shift=self.shift)
        coef = self.dual_coef[0] if single else by_pair(self.dual_coef, self.n_support)
        if not single and len(self.intercept) <= _FEW_PAIRS:
            coef = as_layout(coef, sparse=False)
        if self.vectors is None:
            return DecisionFunction(self.kernel, self.n_features, coef, b, columns=self.support)
        vectors = self.vectors
        if self.kernel.function is None and len(self.support):
            vectors = as_layout(vectors, sparse=density(vectors) < 0.2)
        vectors = shifted(vectors, self.shift)
        return DecisionFunction(self.kernel, self.n_features, coef, b, vectors, shift=self.shift)

    def scores(self, X: Any) -> Array:
        """Shape (rows,) for one output, or else (rows, pairs)."""
        return self.function(X)

    def class_scores(self, X: Any) -> Array:
        """For k > 2, shape (rows, k): votes, plus less than 1/3 that grows with the scores."""

        def ranked(scores: Array) -> Array:
            sums = scores @ self._signs
            return np.asarray(self._votes(scores) + sums / (3 * (np.abs(sums) + 1)))

        return self._by_chunk(X, ranked)

    def predict(self, X: Any, break_ties: bool = False) -> NDArray[Any]:
        """Labels, targets, or for one class +1 inside and −1 outside.

        A score of 0 goes to the later class, or inside. A tied vote goes to the first of the
        classes, or with `break_ties` to the one with the largest of `class_scores`.
        """
        if self.classes is None:
            scores = self.function(X)
            return np.where(scores >= 0, 1, -1) if self.task == "one_class" else scores
        if len(self.classes) == 2:
            return self.classes[(self.function(X) >= 0).view(np.uint8)]
        if break_ties:
            return self.classes[self.class_scores(X).argmax(axis=1)]
        return self.classes[self._by_chunk(X, lambda scores: self._votes(scores).argmax(axis=1))]

    @cached_property
    def _signs(self) -> Matrix:
        """(pairs, classes): +1 at a pair's first class, and −1 at its second."""
        classes = sp.eye_array(len(self.n_support), format="csr")
        first, second = np.triu_indices(len(self.n_support), 1)
        return as_layout(classes[first] - classes[second], sparse=len(first) > _FEW_PAIRS)

    def _votes(self, scores: Array) -> Array:
        # Class c is second in c pairs, and keeps each of those votes unless the score is positive.
        return np.asarray((scores > 0).astype(float) @ self._signs + np.arange(len(self.n_support)))

    def _by_chunk(self, X: Any, reduce: Callable[[Array], Any]) -> NDArray[Any]:
        """reduce(scores), without holding a score for every row and pair."""
        X, step = as_matrix(X), max(1, _HELD_SCORES // len(self.intercept))
        if X.shape[0] <= step:
            return np.asarray(reduce(self.function(X)))
        X = checked_rows(X).matrix  # so that an error names the caller's row, not a chunk's
        starts = range(0, X.shape[0], step)
        return np.concatenate([reduce(self.function(X[i : i + step])) for i in starts])


def by_pair(dual_coef: Array, n_support: Index) -> Matrix:
    """LIBSVM's (k − 1, vectors) coefficients as a sparse (vectors, pairs) matrix."""
    k = len(n_support)
    row, vector = dual_coef.nonzero()
    own = np.repeat(np.arange(k), n_support)[vector]
    i, j = np.minimum(own, row), np.maximum(own, row + (row >= own))
    pair = i * (2 * k - i - 1) // 2 + j - i - 1
    shape = dual_coef.shape[1], k * (k - 1) // 2
    return sp.csr_array((dual_coef[row, vector], (vector, pair)), shape=shape)
