"""The compiled driver of `batch`: pair after pair and C after C, each measured for its certificate.

Its whole state is in a `Workspace`, so it can return to Python at any round, and go on later.
"""

from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import EPS, Array, Index
from svmopt.arrays.jit import inner, jit
from svmopt.backends.native.batch_rounds import (
    Columns,
    Scratch,
    Vectors,
    improve,
    recruit,
    rescore,
    snapped,
)
from svmopt.qp.degenerate import yardstick
from svmopt.qp.intercept import kkt_bracket
from svmopt.qp.loss import clip, loss_and_complementarity
from svmopt.qp.pairwise import Measured
from svmopt.qp.rounding import kernel_score_error, margin_error
from svmopt.qp.terms import margin_sums

_SPARE_ROWS = 300  # added to a pair's own in `Task.patience`, since `solve` has a fixed cost
SPARE_MOVES = 1500  # that may go to `Task.aim`
SAFETY = 0.9  # of the tolerance, which leaves the rest to the allowance for rounding
LONGEST_CALL = 5e7  # values touched between chances for Ctrl-C
_CUT_ROUNDING = 1e-13  # of a multiplier; what cutting it down may leave in place of 0

# The share of its violation that a round leaves:
_REDUCTION = 0.1  # while rows are being recruited, which would undo finer work
_FINEST_REDUCTION = 1e-4  # once they are not, and it aims at the gap
_OVERSHOOT = 0.2  # of the gap that is wanted, so that one such round is usually the last


class Task(NamedTuple):
    """All pairs at all C. Rows are in class order, and class c is starts[c] to starts[c + 1]."""

    matrix: Array  # stored kernel values; empty if the caller fills the columns
    numbers: Index  # of each row, in `matrix` or for the caller
    weights: Array
    roots: Array  # ‖φ(x)‖ of each row
    noise: Array  # `value_noise` of each row
    lever: float  # the norm of a linear kernel's centre: rounding b costs EPS·lever·‖w‖
    starts: Index
    pairs: Index  # (pairs, 2); the first class is the positive one
    Cs: Array  # (Cs, pairs); falling, so that the columns held only grow
    tol: float
    aim: float  # a gap below `tol` to go on to, where that costs little
    patience: int  # moves for each row, before a pair is left to `solve`
    max_iter: int  # moves for one pair at one C, at most
    rounds: int  # likewise


class Workspace(NamedTuple):
    """One thread's work on one pair. The vectors have room for the largest pair."""

    cursor: Any  # one record of CURSOR
    numbers: Index  # each variable's entry of `Task.numbers`
    vectors: Vectors
    columns: Columns
    scratch: Scratch


CURSOR = np.dtype(
    [
        ("pair", np.intp),
        ("stage", np.intp),  # the index of its C
        ("size", np.intp),  # its number of variables; 0 until it is begun
        ("split", np.intp),  # the number of those in the positive class, which come first
        ("held", np.intp),  # columns
        ("filled", np.intp),  # the first so many of them have their values
        ("moves", np.intp),  # at this C
        ("rounds", np.intp),  # begun at this C; 0 until its boxes are set
        ("b", float),  # as `_measure` last found it
        ("square", float),  # ‖f‖², likewise
        ("constant", float),  # the objective of the best model with f = 0
    ],
    align=True,
)


class Results(NamedTuple):
    """The arrays of `Answers`, which start as zeros."""

    coef: Array
    b: Array
    iterations: Array
    measured: Array


@inner
def most_moves(task: Task, m: int) -> int:
    """After so many, a pair of m rows gets no further round."""
    return min(task.patience * (m + _SPARE_ROWS), task.max_iter)


@inner
def reduction_to(wanted: float, excess: float) -> float:
    """The share of its violation that a round leaves, if it aims at a P − D of `wanted`."""
    return clip(_OVERSHOOT * wanted / excess, _FINEST_REDUCTION, _REDUCTION)


@inner
def _row_of(starts: Index, pairs: Index, cursor: Any, v: int) -> int:
    """The row of variable v of the cursor's pair."""
    positive = v < cursor.split
    start: int = starts[pairs[cursor.pair, 0 if positive else 1]]
    return start + (v if positive else v - cursor.split)


@inner
def _begin_stage(task: Task, cursor: Any, point: Vectors, columns: Columns, numbers: Index) -> None:
    """Set the boxes for the cursor's pair and C, and cut the last C's β down to them."""
    beta = point.beta
    surplus = all_hi = all_lo = 0.0
    for v in range(len(beta)):
        row = _row_of(task.starts, task.pairs, cursor, v)
        width = task.Cs[cursor.stage, cursor.pair] * task.weights[row]
        point.lo[v] = 0.0 if v < cursor.split else -width
        point.hi[v] = width if v < cursor.split else 0.0
        all_lo += point.lo[v]
        all_hi += point.hi[v]
        if cursor.stage == 0:
            numbers[v] = task.numbers[row]
            columns.is_held[v] = False
            beta[v] = 0.0
        beta[v] = clip(beta[v], point.lo[v], point.hi[v])
        surplus += beta[v]
    for c in range(cursor.filled - 1, -1, -1):  # the last rows to be held matter least
        v = columns.variable[c]
        if beta[v] * surplus > 0.0:
            size = abs(beta[v])
            cut = clip(surplus, -size, size)
            beta[v] = snapped(beta[v] - cut, point.lo[v], point.hi[v], _CUT_ROUNDING * size)
            surplus -= cut
    rescore(cursor, point, columns)
    cursor.constant = 2 * min(all_hi, -all_lo)
    cursor.moves = 0
    cursor.rounds = 1


@inner
def _measure(cursor: Any, point: Vectors, variable: Index) -> tuple[float, float]:
    """Note the point's b and ‖f‖². Returns its P − D and its P."""
    beta = point.beta
    gradient = point.gradient
    floor, ceiling = kkt_bracket(gradient, beta, point.lo, point.hi, point.group, 0)
    cursor.b = (floor + ceiling) / 2
    loss, excess = loss_and_complementarity(gradient, cursor.b, beta, point.lo, point.hi, None)
    square = 0.0  # βᵀKβ = βᵀG − βᵀp, and −βᵀp = Σ|β|
    for c in range(cursor.filled):
        v = variable[c]
        square += beta[v] * gradient[v] + abs(beta[v])
    cursor.square = square
    return excess, square / 2 + loss


@inner
def _end_stage(task: Task, cursor: Any, point: Vectors, columns: Columns, results: Results) -> None:
    """Write out the point, with the rounding error of each margin as `Scores` has it."""
    rescore(cursor, point, columns)  # the certificate must not inherit the updates' rounding
    _measure(cursor, point, columns.variable)
    beta = point.beta
    positive, negative = task.pairs[cursor.pair]
    support = 0
    total = size = mass = 0.0
    for c in range(cursor.filled):
        v = columns.variable[c]
        row = _row_of(task.starts, task.pairs, cursor, v)
        # LIBSVM's layout: a row has a coefficient against each class but its own.
        against = negative if v < cursor.split else positive
        against -= against > (positive if v < cursor.split else negative)
        results.coef[cursor.stage, against, row] = beta[v]
        support += beta[v] != 0.0
        total += beta[v]
        size += abs(beta[v])
        mass += abs(beta[v]) * task.roots[row]
    rounded_b = EPS * task.lever * np.sqrt(abs(cursor.square))
    for v in range(len(beta)):
        row = _row_of(task.starts, task.pairs, cursor, v)
        point.margins[v] = point.gradient[v] + cursor.b
        error = kernel_score_error(task.noise[row], task.roots[row], support, mass)
        point.errors[v] = margin_error(error + rounded_b, 1.0, cursor.b)
    sums = margin_sums(point.margins, point.errors, beta, point.lo, point.hi, None)
    infeasibility = abs(total) / size if total else 0.0
    measured = Measured(
        *sums, float(len(beta)), cursor.square, mass, infeasibility, cursor.constant, 0.0, 0.0, 0.0
    )
    for k, value in enumerate(measured):
        results.measured[cursor.stage, cursor.pair, k] = value
    results.b[cursor.stage, cursor.pair] = cursor.b
    results.iterations[cursor.stage, cursor.pair] = cursor.moves


@inner
def _plan_round(task: Task, cursor: Any, point: Vectors, columns: Columns, b: float) -> float:
    """Recruit rows, and return the share of the violation to leave; 0 if the stage is over."""
    excess, primal = _measure(cursor, point, columns.variable)
    wanted = SAFETY * task.tol * yardstick(primal, cursor.constant, cursor.square)
    if cursor.moves < SPARE_MOVES:
        wanted = min(wanted, task.aim * primal)
    patient = cursor.rounds <= task.rounds and cursor.moves < most_moves(task, cursor.size)
    if not (excess > wanted and patient and recruit(cursor, point, columns, b)):
        return 0.0
    if cursor.filled < cursor.held:
        return _REDUCTION
    return reduction_to(wanted, excess)


@inner
def _fill(matrix: Array, numbers: Index, cursor: Any, columns: Columns) -> None:
    """Gather the new columns from stored kernel values."""
    for c in range(cursor.filled, cursor.held):
        source = matrix[numbers[columns.variable[c]]]
        column = columns.values[c]
        for v in range(cursor.size):
            column[v] = source[np.uint64(numbers[v])]


@jit
def advance(task: Task, workspace: Workspace, results: Results, last: int) -> None:
    """Work towards pair `last`. Returns early after a while, or for columns to be filled."""
    cursors, numbers, room, columns, scratch = workspace
    cursor = cursors[0]
    effort = 0.0
    while cursor.pair < last and effort < LONGEST_CALL:
        positive, negative = task.pairs[cursor.pair]
        cursor.split = task.starts[positive + 1] - task.starts[positive]
        m = cursor.split + task.starts[negative + 1] - task.starts[negative]
        point = Vectors(
            room.beta[:m],
            room.gradient[:m],
            room.lo[:m],
            room.hi[:m],
            room.group[:m],
            room.margins[:m],
            room.errors[:m],
        )
        if cursor.size == 0:
            cursor.size = m
            cursor.stage = cursor.held = cursor.filled = 0
            scratch.b[0] = 0.0
        if cursor.rounds == 0:
            _begin_stage(task, cursor, point, columns, numbers)
        reduction = _REDUCTION
        if cursor.filled == cursor.held:  # else the caller has just filled this round's columns
            reduction = _plan_round(task, cursor, point, columns, scratch.b[0])
            if len(task.matrix):
                _fill(task.matrix, numbers, cursor, columns)
            elif cursor.filled < cursor.held:
                return
        cursor.filled = cursor.held
        left = task.max_iter - cursor.moves
        moves = improve(cursor, point, columns, scratch, reduction, left) if reduction else 0
        cursor.moves += moves
        cursor.rounds += 1
        effort += (moves + m) * cursor.held
        if moves:
            continue
        _end_stage(task, cursor, point, columns, results)
        cursor.rounds = 0
        cursor.stage += 1
        if cursor.stage == len(task.Cs):
            cursor.pair += 1
            cursor.size = 0
