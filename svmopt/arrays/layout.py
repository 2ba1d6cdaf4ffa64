"""Choose how X is held: dense or sparse, and about which centre. Neither changes a model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Index, Matrix, dense
from svmopt.arrays.rows import Rows

SPARSE_LINEAR = 0.5  # the density below which a pass over sparse rows beats one over dense
_DENSITY_ROWS = 64  # that tell how full an ndarray is, well enough to choose a layout
_SPLITTER = 2**27 + 1  # Veltkamp's constant, which cuts a float64 into two halves of 26 bits

_SAMPLE = 15  # rows that show where a column lies; every problem pays for a look at them
_FEWEST_TO_TRIM = 5  # rows, so that three are left without the least and the greatest
_WIDEST_TO_TRIM = (
    1000  # columns; trimming sorts each one, which would slow the building of a wide problem
)
_FAR = 8  # spreads from 0, at which a column's products lose some six bits
_VERY_FAR = 1e4  # spreads, at which they lose half their digits

_MEAN_ROWS = 2000  # a sample's size: its mean is within about 2% of a standard deviation
# These tell a feature's size to about a factor of 2:
_SQUARED_ROWS = 32  # if they are dense
_SQUARED_ENTRIES = 50_000  # if they are sparse
_CHUNK_VALUES = 2**15  # that stay in the cache while they are checked


def as_layout(X: Matrix, sparse: bool) -> Matrix:
    """X as CSR or as an ndarray."""
    if not sparse:
        return dense(X)
    if not isinstance(X, np.ndarray):
        return X
    present = X != 0
    flat = np.flatnonzero(present)
    starts = np.searchsorted(flat, np.arange(len(X) + 1) * X.shape[1])
    index = np.int32 if X.size < 2**31 else np.int64
    parts = X.ravel()[flat], (flat % X.shape[1]).astype(index), starts.astype(index)
    return sp.csr_array(parts, shape=X.shape)


def density(X: Matrix) -> float:
    """The share of non-zero entries; for an ndarray, in a sample of its rows."""
    if not isinstance(X, np.ndarray):
        return float(X.nnz / (X.shape[0] * X.shape[1]))
    sample = X[:: 1 + len(X) // _DENSITY_ROWS]
    return np.count_nonzero(sample) / sample.size


def shifted(X: Matrix, shift: Array | None) -> Matrix:
    """X with `shift` taken from each row. Sparse X stays sparse in the other columns."""
    if shift is None:
        return X
    if isinstance(X, np.ndarray):
        return X - shift
    return X - sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(shift[None])


def exact_sum(terms: Sequence[float], w: Array, shift: Array) -> float:
    """Σ terms + w·shift, rounded once. Halves of 26 bits multiply exactly (Dekker)."""
    moved = shift.nonzero()[0]
    factors = np.array([w[moved], shift[moved]])
    scaled = factors * _SPLITTER
    high = scaled - (scaled - factors)
    halves = np.array([high, factors - high])
    return math.fsum([*terms, *(halves[:, None, 0] * halves[:, 1]).ravel().tolist()])


def unshifted_intercept(intercept: Any, w: Matrix, shift: Array) -> Any:
    """b = intercept − w·shift. `w` is a vector, or has a row for each intercept."""
    if w.ndim == 1:
        return exact_sum([intercept], w, -shift)
    moved = shift.nonzero()[0]
    rows = zip(intercept, dense(w[:, moved]), strict=True)
    return np.array([exact_sum([each], row, -shift[moved]) for each, row in rows])


def with_ones(X: Matrix) -> Matrix:
    """X with a last column of ones."""
    n, d = X.shape
    if isinstance(X, np.ndarray):
        return np.hstack([X, np.ones((n, 1))])
    values = np.insert(X.data, X.indptr[1:], 1.0)
    columns = np.insert(X.indices, X.indptr[1:], d)
    return sp.csr_array((values, columns, X.indptr + np.arange(n + 1)), shape=(n, d + 1))


def _sample(X: Rows) -> tuple[Array, slice | np.ndarray]:
    """A few evenly spaced rows as an ndarray, and the columns of X that it holds."""
    sample = X.matrix[:: math.ceil(X.n / _SAMPLE)]
    if not X.sparse:
        return sample, slice(None)
    columns, slots = np.unique(sample.indices, return_inverse=True)
    values = np.zeros((sample.shape[0], len(columns)))
    values[np.repeat(np.arange(len(values)), np.diff(sample.indptr)), slots] = sample.data
    return values, columns


def far_centre(X: Rows, exact: bool = False) -> Array | None:
    """A centre for the columns that lie far from 0 for their spread; None if none does.

    Only such columns lose digits in an inner product, and leaving the others alone keeps
    sparse columns sparse and mostly saves the copy. A median is safe from outliers.
    With `exact`, every subtraction is. Otherwise each centred value may be rounded once.
    """
    sample, columns = _sample(X)
    # An outlier must not hide an offset.
    trim = len(sample) >= _FEWEST_TO_TRIM and X.d <= _WIDEST_TO_TRIM
    ordered = np.sort(sample, axis=0)[1:-1] if trim else sample
    low = ordered[0] if trim else ordered.min(axis=0)
    size = np.abs(low)
    spread = (ordered[-1] if trim else ordered.max(axis=0)) - low
    far = size > _FAR * spread
    if not np.count_nonzero(far):
        return None
    # Digits are lost where the offsets dwarf the rows' spread, or one dwarfs its own column's.
    dwarfed = size @ (size * far) > spread @ spread
    if not dwarfed and not (size > _VERY_FAR * spread)[spread > 0].any():
        return None
    columns = np.arange(X.d)[columns][far]
    median = ordered[len(ordered) // 2][far]
    centre = np.zeros(X.d)
    centre[columns] = median * _keeps_digits(X, columns, median, spread[far] > 0, exact)
    return centre if centre.any() else None


def _keeps_digits(X: Rows, columns: Index, centre: Array, varies: Any, exact: bool) -> Any:
    """Which of these columns lose nothing that matters if `centre` is taken from them.

    Within a factor of 2 a subtraction is exact (Sterbenz's lemma). A value farther off is rounded
    to the centre's last digit. That is harmless if the column `varies` about the centre, and so
    has no finer digits; but a constant may be a fill value, and the others the real data.
    """
    near = np.ones(len(columns), bool)
    lossless = np.ones(len(columns), bool)
    step = 1 + _CHUNK_VALUES // len(columns)
    for first in range(0, X.n, step):
        values = X.matrix[first : first + step]
        values = dense(values if len(columns) == X.d else values[:, columns])
        centred = values - centre
        within = np.abs(centred) <= np.abs(centre) / 2
        if not within.all():
            near &= within.all(axis=0)
            lossless &= ((centred + centre == values) & (values - centred == centre)).all(axis=0)
    return near | (varies & lossless if exact else varies)


def mean_squares(X: Rows) -> Array:
    """About the mean square of each feature, from a sample."""
    if X.sparse:
        stride = 1 + X.size // _SQUARED_ENTRIES | 1  # odd, so as not to follow a regular pattern
        values = X.matrix.data[::stride]
        totals = np.bincount(X.matrix.indices[::stride], values * values, X.d)
        return np.asarray(totals * (stride / X.n), float)
    sample = X.matrix[:: 1 + X.n // _SQUARED_ROWS]
    return np.asarray(np.einsum("ij,ij->j", sample, sample) / len(sample))


def mean_centre(X: Rows, worth: float = 0.0, keep_zeros: bool = False) -> Array | None:
    """The mean row, which first-order methods want gone; None if its square is at most `worth`.

    If X is sparse, or with `keep_zeros`, it is 0 in columns that are at most half full.
    Of many rows it takes a sample.
    """
    if X.n < 2 * _MEAN_ROWS:
        shares = np.ones(X.n)
    else:
        shares = (np.random.default_rng(0).random(X.n) < _MEAN_ROWS / X.n).astype(float)
    mean = X.combine(shares / shares.sum())
    if mean @ mean > worth:
        if X.sparse:
            mean[np.bincount(X.matrix.indices, minlength=X.d) <= X.n / 2] = 0.0
        elif keep_zeros:
            mean[np.count_nonzero(X.matrix, axis=0) <= X.n / 2] = 0.0
    return mean if mean @ mean > worth else None
