"""Find the copies of a row, so that calibration can take them as one row of their total weight."""

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Index
from svmopt.arrays.jit import jit
from svmopt.arrays.rows import Raw, entry, span
from svmopt.kernels.gram import Gram

# A few copies come from resampling, and would leak from one fold to another. More than this, or
# copies with different labels, show data whose rows recur by themselves, as new rows will too.
_MOST_COPIES = 5

# Those of the SplitMix64 generator (Steele, Lea and Flood, 2014).
_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_HALF = np.uint64(32)


def originals(gram: Gram, codes: Index) -> Index:
    """For each row, the one that stands for it: its first copy, unless rows recur by themselves."""
    rows = np.arange(gram.n)
    if not gram.kernel.has_formula:
        return rows
    digests = np.empty(gram.n, np.uint64)
    _digests(gram.rows.raw, digests)
    ordered = np.sort(digests)
    if (ordered[1:] != ordered[:-1]).all():
        return rows
    distinct = np.unique_all(digests)
    first = distinct.indices[distinct.inverse_indices]
    recurring = distinct.counts.max() > _MOST_COPIES or (codes != codes[first]).any()
    return rows if recurring else first


@jit
def _digests(X: Raw, out: NDArray[np.uint64]) -> None:
    """64 bits that depend on every bit of a row's entries, and on their columns."""
    for i in range(len(out)):
        digest = np.uint64(0)
        start, stop = span(X, i)
        for position in range(start, stop):
            column, value = entry(X, i, position)
            bits = np.float64(value).view(np.uint64)
            bits = (bits ^ (bits >> _HALF)) * _MULTIPLIER + np.uint64(column) * _STRIDE
            bits = (bits ^ (bits >> _HALF)) * _MULTIPLIER
            digest += bits ^ (bits >> _HALF) if value != 0.0 else np.uint64(0)
        out[i] = digest
