"""One round of `batch` on one pair: SMO over held kernel columns.

Only a row that has broken its margin gets a column, and keeps it until the pair is done with.
Each round recruits some of the worst such rows, runs `solve_block` on the held rows that can
move, and updates the whole gradient G = Kβ + p from the columns. A `cursor` is a record of
`batch_loops.CURSOR`.
"""

from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.jit import inner
from svmopt.backends.native.smo_loops import Block, solve_block
from svmopt.kernels.lines import RUN
from svmopt.qp.intercept import kkt_bracket
from svmopt.qp.loss import Groups, clip

# How many rows of each class a round recruits:
SMALL_PAIR = 96  # rows; up to here all of them, since a round costs more than their columns
_FEWEST_RECRUITS = 14  # so that a round repays its passes over the pair
_SUPPORT_A_RECRUIT = 4  # so that the rounds grow only as the logarithm of the support

_NEAR = 0.3  # of the way from b to the worst violator; a bound row so near may move this round
_MOVES_EACH = 15  # for each variable of a block, and then the block is stale
_SPARE_MOVES = 500  # so that a small block repays its gathering
ROUNDING = 1e-14  # of the largest multiplier


class Vectors(NamedTuple):
    """A value for each variable of a pair."""

    beta: Array
    gradient: Array
    lo: Array
    hi: Array
    group: Groups  # all 0
    margins: Array  # scratch
    errors: Array  # scratch


class Columns(NamedTuple):
    """The columns of K that a pair holds."""

    values: Array  # a row for each column
    variable: Index  # of each column
    is_held: Any  # whether each variable has one


class Scratch(NamedTuple):
    """Room for the largest `Block`."""

    column: Index  # of each of its variables
    variable: Index  # each one's number in the pair
    K: Array  # flat
    diagonal: Array
    lo: Array
    hi: Array
    starts: Any
    beta: Array
    gradient: Array
    b: Array  # which lasts from round to round


@inner
def snapped(beta: float, lo: float, hi: float, rounding: float) -> float:
    """β, on its bound if only rounding keeps it off: a free row would pin the intercept."""
    return lo if beta - lo < rounding else hi if hi - beta < rounding else beta


@inner
def stale_after(q: int) -> int:
    """The moves that one round may make on a block of q variables."""
    return _MOVES_EACH * q + _SPARE_MOVES


@inner
def add_column(column: Array, factor: float, total: Array) -> None:
    """total += factor · column."""
    if factor != 0.0:
        for v in range(len(total)):
            total[v] += factor * column[v]


@inner
def rescore(cursor: Any, point: Vectors, columns: Columns) -> None:
    """G = Kβ + p, from nothing but β and the kernel values."""
    run = point.margins
    split = cursor.split
    for v in range(len(run)):
        point.gradient[v] = -1.0 if v < split else 1.0
    for first in range(0, cursor.filled, RUN):
        for v in range(len(run)):
            run[v] = 0.0
        for c in range(first, min(first + RUN, cursor.filled)):
            add_column(columns.values[c], point.beta[columns.variable[c]], run)
        add_column(run, 1.0, point.gradient)


@inner
def _recruit_class(
    cursor: Any, point: Vectors, columns: Columns, sign: float, b: float, most: int
) -> None:
    """Hold up to `most` rows of one class that break their margins: the worst of each run.

    Runs, unlike the very worst, need no sorting, and are not all the same outlier's neighbours.
    """
    start = 0 if sign > 0 else cursor.split
    stop = cursor.split if sign > 0 else cursor.size
    gradient = point.gradient[start:stop]
    is_held = columns.is_held[start:stop]
    left = 0
    for v in range(len(gradient)):
        left += (sign * (gradient[v] + b) <= 0.0) & ~is_held[v]
    run = -(-left // most)
    seen = worst = 0
    for v in range(len(gradient)):
        if left and sign * (gradient[v] + b) <= 0.0 and not is_held[v]:
            if not seen or sign * (gradient[v] - gradient[worst]) < 0.0:
                worst = v
            left -= 1
            seen += 1
            if seen == run or not left:
                is_held[worst] = True
                columns.variable[cursor.held] = start + worst
                cursor.held += 1
                seen = 0


@inner
def recruit(cursor: Any, point: Vectors, columns: Columns, b: float) -> bool:
    """Ask for more columns. False if there may be no room for them."""
    m = cursor.size
    support = 0
    for c in range(cursor.filled):
        support += point.beta[columns.variable[c]] != 0.0
    most = m if m <= SMALL_PAIR else max(_FEWEST_RECRUITS, support // _SUPPORT_A_RECRUIT)
    if min(m, cursor.held + 2 * most) > len(columns.values):
        return False
    floor, ceiling = kkt_bracket(point.gradient, point.beta, point.lo, point.hi, point.group, 0)
    b = clip(b, ceiling, floor)  # so that the worst pair is always held
    for sign in (1.0, -1.0):
        _recruit_class(cursor, point, columns, sign, b, most)
    return True


@inner
def _choose(cursor: Any, point: Vectors, columns: Columns, scratch: Scratch) -> int:
    """List the held rows that are free, or near to moving. Returns how many there are."""
    floor, ceiling = kkt_bracket(point.gradient, point.beta, point.lo, point.hi, point.group, 0)
    b = clip(scratch.b[0], ceiling, floor)
    low = b + _NEAR * (ceiling - b)
    high = b + _NEAR * (floor - b)
    q = 0
    for c in range(cursor.filled):
        v = columns.variable[c]
        may_rise = point.beta[v] < point.hi[v] and -point.gradient[v] >= low
        may_fall = point.beta[v] > point.lo[v] and -point.gradient[v] <= high
        if may_rise or may_fall:
            scratch.column[q] = c
            scratch.variable[q] = v
            q += 1
    return q


@inner
def improve(
    cursor: Any, point: Vectors, columns: Columns, scratch: Scratch, reduction: float, most: int
) -> int:
    """Run SMO on a block of the held rows, and update G. Returns the moves, at most `most`."""
    q = _choose(cursor, point, columns, scratch)
    if q * q > len(scratch.K):
        return 0
    scratch.starts[1] = q
    block = Block(
        scratch.K[: q * q].reshape(q, q),
        scratch.diagonal[:q],
        None,
        scratch.lo[:q],
        scratch.hi[:q],
        scratch.starts,
        scratch.beta[:q],
        scratch.gradient[:q],
        scratch.b,
    )
    for i in range(q):
        v = scratch.variable[i]
        column = columns.values[scratch.column[i]]
        row = block.K[i]
        for j in range(q):
            row[j] = column[np.uint64(scratch.variable[j])]
        block.diagonal[i] = column[v]
        block.lo[i] = point.lo[v]
        block.hi[i] = point.hi[v]
        block.beta[i] = point.beta[v]
        block.gradient[i] = point.gradient[v]
    moves, _ = solve_block(block, reduction, min(stale_after(q), most))
    rounding = 0.0
    for i in range(q):
        rounding = max(rounding, ROUNDING * abs(block.beta[i]))
    for i in range(q):
        v = scratch.variable[i]
        beta = snapped(block.beta[i], point.lo[v], point.hi[v], rounding)
        add_column(columns.values[scratch.column[i]], beta - point.beta[v], point.gradient)
        point.beta[v] = beta
    return moves
