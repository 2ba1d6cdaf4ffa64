"""The inner level of `smo`: second-order SMO on a square block of K.

The gradient is G = Kβ + p + c·β. A move raises β_i and lowers β_j by one step t, which keeps their
group's sum. With

    v = G_j − G_i                              the pair's violation
    a = K_ii + K_jj − 2·K_ij + c_i + c_j       the second derivative along the move

the objective falls by t·v − ½·a·t², which is greatest at t = v/a if the boxes allow it. i has the
least G of those that can rise, and j the largest v²/a (Fan, Chen and Lin, 2005).
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.intrinsics import POSITION_MASK, ranked, same_bits
from svmopt.arrays.jit import inlined, jit
from svmopt.qp.loss import Curvature, curvature_at

# By a float's bytes. A second derivative below the first, times K_ii, is rounding, or the kernel is
# indefinite. The second stands in for it where K_ii = 0.
_FLAT = 1e-7, 1e-14
_TINY = 1e-20, 1e-200


class Block(NamedTuple):
    """A working set's own problem. Group g is the variables starts[g] to starts[g + 1].

    The vectors of the variables are all float64, or all float32: see `solve_in_single`.
    """

    K: Any  # float32 or float64. It does not hold c, which float32 would lose at a large C.
    diagonal: Any  # of K
    curvature: Curvature
    lo: Any
    hi: Any
    starts: Any  # unsigned, which spares numba a test for negative indices
    beta: Any  # in and out
    gradient: Any  # in and out
    b: Array  # in and out: each group's intercept, roughly


@inlined
def _winner(rank: Any, otherwise: Any) -> Any:
    """The position in a largest rank, unless no value was positive."""
    return np.uint64(rank & POSITION_MASK) if rank > POSITION_MASK else np.uint64(otherwise)


@inlined
def _first_of_pair(beta: Any, gradient: Any, hi: Any, first: Any, last: Any) -> Any:
    """The variable with the least G of those that can rise; `last` if none can.

    Ranks drop the last bits, so each pass measures G from the best that is known. Two suffice.
    """
    zero = gradient.dtype.type(0)
    i = first
    while i < last and not beta[i] < hi[i]:
        i += np.uint64(1)
    for _ in range(2 if i < last else 0):
        G_i = gradient[i]
        best = ranked(zero, 0)
        for k in range(first, last):
            lower = G_i - gradient[k]
            best = max(best, ranked(lower if beta[k] < hi[k] else zero, k))
        i = _winner(best, i)
    return i


@inlined
def _second_of_pair(block: Block, first: Any, last: Any, i: Any) -> tuple[Any, float]:
    """The variable whose fall gains most against i's rise, and the group's largest violation."""
    K, diagonal, curvature, lo, _, _, beta, gradient, _ = block
    real = gradient.dtype.type
    zero = real(0)
    double = gradient.itemsize // 8
    G_i = gradient[i]
    K_i = K[i]
    K_ii = diagonal[i]
    c_i = real(curvature_at(curvature, i))
    least = real(_FLAT[double] * abs(K_ii) + _TINY[double])
    best = worst = same_bits(zero)
    for k in range(first, last):
        v = gradient[k] - G_i
        v = v if beta[k] > lo[k] else zero
        a = K_ii + diagonal[k] - real(2) * real(K_i[k])
        a = (a if a > least else least) + (c_i + real(curvature_at(curvature, k)))
        best = max(best, ranked(v * abs(v) / a, k))
        worst = max(worst, same_bits(v))
    j = _winner(best, last)
    return j, same_bits(worst) if j < last else zero


@inlined
def _move(block: Block, i: Any, j: Any) -> tuple[float, Any]:
    """Raise β_i and lower β_j. Returns the objective's fall, and `_first_of_pair` of the block."""
    K, diagonal, curvature, lo, hi, _, beta, gradient, _ = block
    real = gradient.dtype.type
    K_i = K[i]
    K_j = K[j]
    c_i = curvature_at(curvature, i)
    c_j = curvature_at(curvature, j)
    v = gradient[j] - gradient[i]
    a = diagonal[i] + diagonal[j] - 2.0 * K_i[j]
    curved = c_i + c_j > 0.0
    if curved:  # no box may end the step, so K's rounding must not cancel c
        a = max(a, 0.0) + (c_i + c_j)
    room_i = hi[i] - beta[i]
    room_j = beta[j] - lo[j]
    step = min(room_i, room_j)
    if a * step > v:
        step = real(v / a)
    beta[i] = hi[i] if step == room_i else beta[i] + step
    beta[j] = lo[j] if step == room_j else beta[j] - step
    if curved:
        gradient[i] += step * c_i
        gradient[j] -= step * c_j
    zero = real(0)
    G_j = gradient[j] + step * (real(K_i[j]) - real(K_j[j]))  # j has fallen, so it can rise
    best = ranked(zero, 0)
    for k in range(len(beta)):
        G = gradient[k] + step * (real(K_i[k]) - real(K_j[k]))
        gradient[k] = G
        best = max(best, ranked(G_j - G if beta[k] < hi[k] else zero, k))
    return step * (v - step * a / 2), _winner(best, j)


@jit
def solve_block(block: Block, reduction: float, most: int) -> tuple[int, float]:
    """Move pairs, of each group in turn, till the largest violation is `reduction` of what it was.

    Returns the number of moves, which is at most `most`, and the fall in the objective.
    """
    groups = len(block.b)
    g = -1
    turns = moves = 0
    settled = 0  # groups in a row that needed no move
    fall = enough = 0.0
    i = j = np.uint64(0)
    while settled < groups and moves < most:
        g = g + 1 if g + 1 < groups else 0
        turns += 1
        settled += 1
        first = np.uint64(block.starts[g])
        last = np.uint64(block.starts[g + 1])
        # Else the last move has found it. A step may be too short for β to show it.
        if groups > 1 or not moves or not block.beta[i] < block.hi[i]:
            i = _first_of_pair(block.beta, block.gradient, block.hi, first, last)
        if i == last:
            continue
        j, violation = _second_of_pair(block, first, last, i)
        block.b[g] = -block.gradient[i] - violation / 2
        if turns <= groups:
            enough = max(enough, reduction * violation)
        if violation > enough:
            gain, i = _move(block, i, j)
            fall += gain
            moves += 1
            settled = 0
    return moves, fall


def solve_in_single(block: Block, reduction: float, most: int) -> tuple[int, float]:
    """`solve_block` for a float32 K, with twice the lanes. It leaves `block.gradient` as it was.

    The unknown is the change in β, and G is taken from −b, so rounding is relative to the step.
    """
    sizes = np.diff(block.starts)
    reduced = block.gradient + block.b.repeat(sizes)
    down = block.lo - block.beta
    up = block.hi - block.beta
    violation = np.where(reduced > 0, down < 0, up > 0) * np.abs(reduced)
    unit = float(violation.max()) or 1.0
    with np.errstate(over="ignore"):  # so wide a box, or so firm a bound, may as well be infinite
        lo, hi, gradient = np.array([down / unit, up / unit, reduced / unit], np.float32)
    change = np.zeros(len(gradient), np.float32)
    curvature: Any = None if block.curvature is None else block.curvature.astype(np.float32)
    diagonal = block.diagonal.astype(np.float32)
    b = np.zeros(len(sizes))
    single = Block(block.K, diagonal, curvature, lo, hi, block.starts, change, gradient, b)
    moves, fall = solve_block(single, reduction, most)
    beta = np.where(change >= hi, block.hi, block.beta + unit * change.astype(float))
    beta = np.where(change <= lo, block.lo, beta)
    beta = np.where(change == 0, block.beta, beta)
    # One variable of each group, the furthest from its bounds, takes up the rounding of the sum.
    room = np.minimum(beta - block.lo, block.hi - beta)
    for first, last in itertools.pairwise(block.starts.tolist()):
        if first < last:
            k = first + room[first:last].argmax()
            surplus = (beta[first:last] - block.beta[first:last]).sum()
            beta[k] -= surplus * (abs(surplus) < room[k])
    block.beta[:] = beta.clip(block.lo, block.hi)
    return moves, fall * unit**2
