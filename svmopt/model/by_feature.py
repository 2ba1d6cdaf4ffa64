"""Score sparse rows by many linear outputs: each entry adds its feature's weights to the scores."""

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Index, Matrix
from svmopt.arrays.jit import jit
from svmopt.arrays.rows import Raw, Rows, add_row, entry, raw, span
from svmopt.arrays.threads import spread

_FULL = 0.25  # of the outputs; a feature with more weights is added quicker with its zeros
_WEIGHT_COST = 0.3  # rough nanoseconds


class ByFeature:
    """Sparse weights, of shape (features, outputs). Those of common features are held densely."""

    def __init__(self, coef: Matrix) -> None:
        rare = sp.csr_array(coef, copy=True)
        counts = np.diff(rare.indptr)
        common = counts > _FULL * coef.shape[1]
        self.places = np.where(common, common.cumsum() - 1, -1)  # in `self.common`
        self.common = raw(rare[common].toarray())
        rare.data[common.repeat(counts)] = 0.0
        rare.eliminate_zeros()
        self.rare = raw(rare)

    def scores(self, X: Rows) -> Array:
        """X @ coef."""
        out = np.zeros((X.n, self.common.shape[1]))

        def work(first: int, last: int) -> None:
            _add_scores(X.raw, self.places, self.common, self.rare, first, last, out)

        spread(work, X.n, _WEIGHT_COST * X.size * out.shape[1])
        return out


@jit
def _add_scores(
    X: Raw, places: Index, common: Raw, rare: Raw, first: int, last: int, out: Array
) -> None:
    for i in range(first, last):
        start, stop = span(X, i)
        scores = out[i]
        for position in range(start, stop):
            feature, value = entry(X, i, position)
            if places[feature] < 0:
                add_row(rare, feature, value, scores)
            else:
                add_row(common, places[feature], value, scores)
