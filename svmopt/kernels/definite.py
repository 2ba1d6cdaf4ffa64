"""Whether a matrix of kernel values is positive semidefinite, to the precision of those values.

Rounding can take a semidefinite K's least eigenvalue a little below 0. So K passes if it is shown
that K + shift·I is semidefinite: by a Cholesky factor, or by K = FFᵀ + R with ‖R‖ ≤ shift.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf, dpstrf

from svmopt.arrays.checks import EPS, Array, Index
from svmopt.arrays.intrinsics import cholesky
from svmopt.arrays.jit import inner, jit
from svmopt.arrays.threads import blas_threads, spread
from svmopt.kernels.engines import Engine

LARGEST_TEST = 12_000  # rows; a Cholesky test takes seconds at this size
_CORNER = 200  # rows; most failures show in so many
_TILE = 384  # rows; a product of two tiles runs at nearly the full rate
_FIRST_ROWS = 4  # that are tried before the rest are summed
_STRIP = 128  # rows of a remainder that are held at once

# The shift, in units of the largest entry:
_VALUE_NOISE = 8  # times precision·√n, the norm of a random matrix of the values' errors
_CHOLESKY_NOISE = 64  # times EPS·n, for the test's own arithmetic

# Rough nanoseconds:
_FLOP_COST = 0.025
_ENTRY_COST = 2.5  # to fetch an entry, and for the parts of a factorisation that are not cubic

# The search for a factor of low rank:
_FEWEST_ROWS = 500  # with fewer, the Cholesky factor is as quick
_ROWS_A_RANK = 10  # at least; a higher rank would save little
_LAST_PIVOTS = 8  # of the corner, that must be all but 0
_NEARLY_SINGULAR = 1e4  # times the shift; such a pivot is all but 0
_CANDIDATES = 48  # columns that are computed at once, and that pivots are chosen among
_SPARE_ROUNDS = 16  # since a round goes down by two decades at most:
_LEAST_PIVOT = 0.01  # of the largest that is left; a smaller one would magnify the rounding


@inner
def _shift(size: int, precision: float) -> float:
    return _VALUE_NOISE * precision * float(np.sqrt(size)) + _CHOLESKY_NOISE * EPS * size


def cost_of_test(size: Any) -> Any:
    """Rough nanoseconds for the Cholesky test of so many rows."""
    return size**2.0 * (size / 3 * _FLOP_COST + _ENTRY_COST)


def is_definite(engine: Engine, n: int, unit: float, precision: float) -> bool | None:
    """The verdict on n rows whose entries are of the size `unit`; None if too large to test."""
    shift = unit * _shift(n, precision)
    if n <= _CORNER:
        return _pivots(engine, n, shift) is not None
    rank = min(n, LARGEST_TEST) // _ROWS_A_RANK
    corner = max(_CORNER, rank)
    with blas_threads(1):  # NumPy's BLAS and SciPy's take turns, and their threads would compete
        pivots = _pivots(engine, corner, unit * _shift(corner, precision))
        if pivots is None:
            return False
        if n > LARGEST_TEST:
            return None
        singular = np.median(pivots[rank - _LAST_PIVOTS : rank]) < _NEARLY_SINGULAR * shift
        # Coarser values leave a remainder whose Frobenius norm is far above its largest eigenvalue.
        if singular and n >= _FEWEST_ROWS and precision <= EPS:
            F = _low_rank_factor(engine, n, rank, floor=shift / n)
            if F is not None and _remainder_is_within(engine, F, shift):
                return True
        return _pivots(engine, n, shift) is not None


def is_saturated(engine: Engine, n: int, top: float) -> bool:
    """Whether values that cannot exceed `top` all equal it to rounding, as a sigmoid's often do.

    They leave a remainder of one sign, and no eigenvalue of that exceeds its largest row sum.
    """
    least_sum = top * (n - _shift(n, EPS) / 2)  # the other half is for the sums' own rounding
    rows = np.arange(n)
    ones = np.ones(n)
    parts = rows[:_FIRST_ROWS], rows
    return all((engine.product(part, rows, ones) >= least_sum).all() for part in parts)


def _pivots(engine: Engine, n: int, shift: float) -> Array | None:
    """Those of the Cholesky factor of the first n rows' K + shift·I; None if it has none.

    The factor is made from left to right by the tile, and rows that are done are let go. So K is
    never formed, half of its values are asked for, and a quarter of its size is held.
    """
    strips = [np.arange(first, min(first + _TILE, n)) for first in range(0, n, _TILE)]
    tiles: list[list[Array]] = [[] for _ in strips]  # of the factor, for each strip that is left
    pivots = []
    while strips:
        top, *below = _next_column(engine, strips, tiles)
        top.flat[:: len(top) + 1] += shift
        L, failed = dpotrf(top.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            return None
        pivots.append(L.diagonal() ** 2)
        del strips[0], tiles[0]
        for own, tile in zip(tiles, below, strict=True):
            own.append(dtrsm(1.0, L, tile.T, lower=True, overwrite_b=True).T)
    return np.concatenate(pivots)


def _next_column(engine: Engine, strips: list[Index], tiles: list[list[Array]]) -> list[Array]:
    """The first strip's column of tiles of K, less what the factor so far accounts for."""
    column = [engine.block(rows, strips[0]) for rows in strips]

    def work(first: int, last: int) -> None:
        for i in range(first, last):
            for left, right in zip(tiles[i], tiles[0], strict=True):
                column[i] -= left @ right.T

    spread(work, len(strips), len(strips) * len(tiles[0]) * 2 * _TILE**3 * _FLOP_COST, grain=1)
    return column


def _low_rank_factor(engine: Engine, n: int, most: int, floor: float) -> Array | None:
    """F with at most `floor` on the diagonal of K − FFᵀ; None if it needs over `most` columns.

    This is Cholesky's method with diagonal pivoting, some columns at a time.
    """
    rows = np.arange(n)
    left = np.array(engine.diagonal())
    F = np.empty((n, 0))
    for _ in range(_SPARE_ROUNDS + 2 * most // _CANDIDATES):
        if left.max() <= floor:
            return F
        if F.shape[1] > most:
            break
        picked = left.argpartition(-_CANDIDATES)[-_CANDIDATES:]
        columns = engine.block(rows, picked) - F @ F[picked].T
        least = max(floor, _LEAST_PIVOT * left.max())
        L, order, rank, _ = dpstrf(columns[picked], tol=least, lower=True)
        if not rank:
            return F
        new = dtrsm(1.0, L[:rank, :rank], columns[:, order[:rank] - 1].T, lower=True).T
        left -= (new * new).sum(axis=1)
        F = np.hstack([F, new])
    return None


def _remainder_is_within(engine: Engine, F: Array, bound: float) -> bool:
    """Whether the Frobenius norm of K − FFᵀ, which no eigenvalue of it exceeds, is within `bound`.

    Every entry counts: an indefinite remainder may have a diagonal of zeros.
    """
    rows = np.arange(len(F))
    square = 0.0
    for first in range(0, len(F), _STRIP):
        strip = slice(first, first + _STRIP)
        remainder = engine.block(rows[strip], rows[first:])
        remainder -= F[strip] @ F[first:].T
        square += 2 * float(np.vdot(remainder, remainder))  # with its mirror image
        if not square**0.5 <= bound:
            return False
    return True


@jit
def _test_pairs(
    K: Array, numbers: Index, starts: Index, pairs: Index, precision: float, room: Any, out: Any
) -> None:
    values, own = room
    for pair in range(len(pairs)):
        m = 0
        for side in range(2):
            for row in range(starts[pairs[pair, side]], starts[pairs[pair, side] + 1]):
                own[m] = numbers[row]
                m += 1
        block = values[: m * m].reshape(m, m)
        largest = 0.0
        for i in range(m):
            source = K[own[i]]
            for j in range(np.uint64(i), np.uint64(m)):
                block[i, j] = source[own[j]]
            largest = max(largest, abs(block[i, i]))
        shift = (largest if largest else 1.0) * _shift(m, precision)
        for i in range(m):
            block[i, i] += shift
        out[pair] = cholesky(block)


def pairs_are_definite(
    K: Array, numbers: Index, starts: Index, pairs: Index, precision: float
) -> NDArray[np.bool_]:
    """The verdict on each pair of small classes. Class c is K's rows numbers[starts[c] : …]."""
    sizes = np.diff(starts)[pairs].sum(axis=1)
    m = int(sizes.max())
    verdicts = np.empty(len(pairs), bool)

    def work(first: int, last: int) -> None:
        room = np.empty(m * m), np.empty(m, np.uint64)
        _test_pairs(K, numbers, starts, pairs[first:last], precision, room, verdicts[first:last])

    spread(work, len(pairs), float(cost_of_test(sizes).sum()), grain=1)
    return verdicts
