"""The other compiled driver of `batch`: SMO and Newton steps on each small pair's whole block.

It takes pairs at one C that are too small to gain by chunking, or so stiff that only a model which
clears every margin can be certified. It also takes the ν classifier's. There each class is a group
whose multipliers sum to ±ν·Σu/2, and has its own intercept: b − ρ and b + ρ (Schölkopf, Smola,
Williamson and Bartlett, 2000). The model is β/ρ and b/ρ.
"""

from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import EPS, Array, Index
from svmopt.arrays.jit import inner, jit
from svmopt.backends.native.batch_face import Face, newton_step
from svmopt.backends.native.batch_loops import (
    LONGEST_CALL,
    SAFETY,
    SPARE_MOVES,
    Results,
    Task,
    most_moves,
    reduction_to,
)
from svmopt.backends.native.batch_rounds import ROUNDING, add_column, snapped, stale_after
from svmopt.backends.native.smo_loops import Block, solve_block
from svmopt.kernels.lines import RUN
from svmopt.qp.intercept import kkt_bracket
from svmopt.qp.loss import Groups, clip, loss_and_complementarity
from svmopt.qp.pairwise import Measured
from svmopt.qp.rounding import kernel_score_error, margin_error
from svmopt.qp.terms import margin_sums

_FIRST_REDUCTION = 0.05  # of the violation; the free variables are then nearly known
_REDUCTION = 0.2  # between Newton steps
_MOST_STEPS = 3  # in a row, if each is stopped by a box
_CLEARANCE = 3  # errors: of a margin before it is scaled, of the scaling, and of it afterwards
_SUM_ROUNDING = 5e-14  # of a class's sum; what filling its boxes may leave over, or lack


class Room(NamedTuple):
    """One thread's space, for the largest pair."""

    rows: Index  # of each variable, in class order
    numbers: Any  # of each variable in `Task.matrix`; unsigned
    p: Array
    one_group: Groups  # all 0
    margins: Array
    errors: Array
    block: Block  # whose K is flat
    face: Face

    @classmethod
    def of(cls, m: int, groups: int) -> "Room":
        """For pairs of up to m rows, in two groups for the ν classifier and otherwise one."""
        p, margins, errors, diagonal, lo, hi, beta, gradient = np.empty((8, m))
        starts = np.zeros(groups + 1, np.uint32)
        K = np.empty(m * m)
        block = Block(K, diagonal, None, lo, hi, starts, beta, gradient, np.zeros(groups))
        rows = np.empty(m, np.intp)
        numbers = np.empty(m, np.uint64)
        return cls(rows, numbers, p, np.zeros(m, np.uint8), margins, errors, block, Face.of(m))


@inner
def _block_of(task: Task, room: Room, pair: int) -> Block:
    """A pair's problem at β = 0. The positive class comes first."""
    values, diagonal, _, lo, hi, starts, beta, gradient, b = room.block
    m = 0
    for side in range(2):
        own = task.pairs[pair, side]
        sign = 1.0 - 2.0 * side
        for row in range(task.starts[own], task.starts[own + 1]):
            room.rows[m] = row
            room.numbers[m] = task.numbers[row]
            end = sign * task.Cs[0, pair] * task.weights[row]
            lo[m] = min(end, 0.0)
            hi[m] = max(end, 0.0)
            beta[m] = room.errors[m] = 0.0
            gradient[m] = room.p[m] = -sign if len(b) == 1 else 0.0
            m += 1
        g = min(side, len(b) - 1)
        starts[g + 1] = m
        b[g] = 0.0
    K = values[: m * m].reshape(m, m)
    for i in range(m):
        source = task.matrix[room.numbers[i]]
        for j in range(np.uint64(i), np.uint64(m)):  # a pair's values may lie far apart in memory
            K[i, j] = K[j, i] = source[room.numbers[j]]
        diagonal[i] = K[i, i]
    return Block(K, diagonal[:m], None, lo[:m], hi[:m], starts, beta[:m], gradient[:m], b)


@inner
def _sides(block: Block) -> tuple[float, float]:
    """The widths of the positive class's boxes together, and of the other's."""
    positive = negative = 0.0
    for v in range(len(block.beta)):
        positive += block.hi[v]
        negative -= block.lo[v]
    return positive, negative


@inner
def _start_at_vertex(block: Block, room: Room, each: float) -> None:
    """Fill the first boxes of each class of a ν classifier, till its sum is ±`each`."""
    for g in range(2):
        left = each
        for v in range(block.starts[g], block.starts[g + 1]):
            block.beta[v] = clip(-left if g else left, block.lo[v], block.hi[v])
            left -= abs(block.beta[v])
    _rescore(block, room, each)


@inner
def _rescore(block: Block, room: Room, each: float) -> None:
    """Put β on the bounds that only rounding keeps it from, and G = Kβ + p from nothing else."""
    beta = block.beta
    m = len(beta)
    rounding = _SUM_ROUNDING * each
    for v in range(m):
        rounding = max(rounding, ROUNDING * abs(beta[v]))
    for v in range(m):
        beta[v] = snapped(beta[v], block.lo[v], block.hi[v], rounding)
        block.gradient[v] = room.p[v]
    run = room.margins[:m]
    for first in range(0, m, RUN):
        for v in range(m):
            run[v] = 0.0
        for v in range(first, min(first + RUN, m)):
            add_column(block.K[v], beta[v], run)
        add_column(run, 1.0, block.gradient)


@inner
def _measure(block: Block, room: Room) -> tuple[float, float, float]:
    """Set each group's intercept, and the margins. Returns P − D, D and ‖f‖²."""
    _, _, _, lo, hi, starts, beta, gradient, b = block
    square = linear = 0.0
    for g in range(len(b)):
        own = slice(starts[g], starts[g + 1])
        floor, ceiling = kkt_bracket(gradient[own], beta[own], lo[own], hi[own], room.one_group, 0)
        floor = ceiling if floor == -np.inf else floor
        b[g] = floor if ceiling == np.inf else (floor + ceiling) / 2
        for v in range(starts[g], starts[g + 1]):
            room.margins[v] = gradient[v] + b[g]
            square += beta[v] * (gradient[v] - room.p[v])
            linear += beta[v] * room.p[v]
    _, excess = loss_and_complementarity(room.margins[: len(beta)], 0.0, beta, lo, hi, None)
    return excess, -square / 2 - linear, square


@inner
def _shortfall(block: Block, room: Room) -> float:
    """What the worst margin lacks, with its error to spare; ∞ unless that can be made up.

    Where every box is far wider than Σ|β|, it costs less to scale the hinge classifier up till it
    meets every margin than to pay C for each rounding error. `holding` does likewise.
    """
    worst = size = 0.0
    narrowest = np.inf
    for v in range(len(block.beta)):
        worst = max(worst, _CLEARANCE * room.errors[v] + room.p[v] * room.margins[v])
        size += abs(block.beta[v])
        narrowest = min(narrowest, block.hi[v] - block.lo[v])
    return worst if len(block.b) == 1 and 2 * size < narrowest and 2 * worst < 1 else np.inf


@inner
def _solve(task: Task, block: Block, room: Room, least: float) -> int:
    """Go on until the gap is small enough, or ‖f‖² is below `least`. Returns SMO's moves."""
    m = len(block.beta)
    limit = most_moves(task, m)
    total = 0
    reduction = _FIRST_REDUCTION
    for rounds in range(1, task.rounds + 1):
        moves, _ = solve_block(block, reduction, min(stale_after(m), limit - total))
        total += moves
        if not moves or total == limit or rounds == task.rounds:
            break
        for _ in range(_MOST_STEPS):
            share = newton_step(block, room.face)
            if not 0.0 < share < 1.0:
                break
        excess, dual, square = _measure(block, room)
        excess = min(excess, 2 * _shortfall(block, room) * abs(square))
        wanted = SAFETY * task.tol * min(abs(square) / 4, abs(dual))
        if total < SPARE_MOVES:
            wanted = min(wanted, task.aim * abs(dual))
        if not excess > wanted or abs(square) < least:
            break
        reduction = _REDUCTION if share else reduction_to(wanted, excess)
    return total


@inner
def _final_margins(task: Task, block: Block, room: Room, each: float) -> tuple[float, float]:
    """Set them, with their errors as `Scores` has those. Returns ‖f‖² and the mass."""
    _rescore(block, room, each)  # the certificate must not inherit the updates' rounding
    _, _, square = _measure(block, room)
    support = 0
    mass = 0.0
    for v in range(len(block.beta)):
        support += block.beta[v] != 0.0
        mass += abs(block.beta[v]) * task.roots[room.rows[v]]
    largest_b = max(abs(block.b[0]), abs(block.b[len(block.b) - 1]))
    rounded_b = EPS * task.lever * np.sqrt(abs(square))
    for v in range(len(block.beta)):
        row = room.rows[v]
        error = kernel_score_error(task.noise[row], task.roots[row], support, mass)
        room.errors[v] = margin_error(error + rounded_b, room.p[v], largest_b)
    return square, mass


@inner
def _write(task: Task, block: Block, room: Room, each: float, pair: int, results: Results) -> None:
    """Write out the model, and what is measured of it."""
    square, mass = _final_margins(task, block, room, each)
    shortfall = _shortfall(block, room)
    if shortfall < np.inf:
        for v in range(len(block.beta)):
            block.beta[v] /= 1 - shortfall
        square, mass = _final_margins(task, block, room, each)
    beta = block.beta
    m = len(beta)
    low = block.b[0]
    high = block.b[len(block.b) - 1]
    rho = (high - low) / 2
    unit = rho if rho > 0.0 else 1.0
    first, second = task.pairs[pair]
    positive = negative = 0.0
    for v in range(m):
        own, other = (first, second) if block.hi[v] > 0.0 else (second, first)
        results.coef[0, other - (other > own), room.rows[v]] = beta[v] / unit  # LIBSVM's layout
        positive += max(beta[v], 0.0)
        negative -= min(beta[v], 0.0)
    lack = abs(positive - each) + abs(negative - each) if each else abs(positive - negative)
    loss, excess, loss_error, product_error, excess_error = margin_sums(
        room.margins[:m], room.errors[:m], beta, block.lo, block.hi, None
    )
    measured = Measured(
        loss,
        excess + lack * max(abs(low), abs(high)),  # D moves with the sums, at the rate b
        loss_error,
        product_error,
        excess_error,
        variables=float(m),
        square=square,
        mass=mass,
        infeasibility=lack / (positive + negative) if lack else 0.0,
        constant=0.0 if each else 2 * min(_sides(block)),
        sums=-2 * each * rho,
        sums_size=each * (abs(low) + abs(high)),
        violation=1.0 if each and not rho > 0.0 else 0.0,
    )
    for k, value in enumerate(measured):
        results.measured[0, pair, k] = value
    results.b[0, pair] = (low + high) / 2 / unit


@jit
def advance_by_blocks(
    nu: float, room: Room, task: Task, results: Results, pair: int, last: int
) -> int:
    """Work from `pair` towards `last`, and return the next pair after a while.

    The values are stored. `nu` is 0 for the hinge classifier.
    """
    effort = 0.0
    while pair < last and effort < LONGEST_CALL:
        block = _block_of(task, room, pair)
        positive, negative = _sides(block)
        each = nu * (positive + negative) / 2
        if each <= min(positive, negative) * (1 + _SUM_ROUNDING):  # else the builder says why not
            if each:
                _start_at_vertex(block, room, each)
            # If ν is too small f goes to 0, and its gap is soon lost in rounding.
            least = EPS / task.tol * each**2 * abs(block.diagonal[0])
            moves = _solve(task, block, room, least)
            _write(task, block, room, each, pair, results)
            results.iterations[0, pair] = moves
            effort += (moves + len(block.beta)) * len(block.beta)
        pair += 1
    return pair
