"""`coordinate` for the classes of a sparse one-against-the-rest model, many in one visit to a row.

A feature's weights in `LANES` outputs fill one cache line of float32, so a visit costs little more
than it would for one. A gap of 1e-6 needs only some four digits of w, and β is kept in float64.
A squared hinge needs only some ten sweeps, so nothing is shrunk. A plain one has no curvature to
part nearly equal rows, and gets the cycles of coordinate_loops.py between its sweeps.
The constant feature is in every row, and would slow the sweeps. So the intercept takes proximal
steps, one a cycle, in which a change of β moves it by only a small ρ.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array
from svmopt.arrays.intrinsics import prefetch, shuffle
from svmopt.arrays.jit import inner, jit
from svmopt.arrays.numba_internals import LANES, add_lanes
from svmopt.arrays.rows import Raw, add_row, dot, entry, prefetch_row, span
from svmopt.backends.native.common import Fields, Positions
from svmopt.backends.native.coordinate_loops import LEVELS, to_front
from svmopt.backends.request import BatchRequest
from svmopt.qp.loss import clip, complementarity_at, maximiser
from svmopt.qp.outputs import Offer, Outputs, Settles

# Of cost times a row's square. The sweeps needed grow with it, and so does the gain of shrinking.
_MOST_STIFFNESS = 15
_MOST_STIFFNESS_ALONE = 2.5  # for one output, which shares its visits with none
_MODERATE = 1e6  # rows and costs within this factor of 1 keep far inside float32's range
_RHO = 0.02  # of a typical row's square
_OVER_RELAXATION = 1.2  # of a step, as far as other rows share its curvature and will undo it
_FINEST = 1e-10  # the gap below which the rounding of w to float32 shows
_WIDE_MISS = 10  # what the aim is divided by after a refusal
_WINDOW = 8  # sweeps; where they do not halve the gap, shrinking and conjugate gradients do better
_AHEAD = 3  # visits: time for a row to arrive from memory, and then its features' weights
_SUMS = 4  # of a row's products, so that an addition need not wait for the last
_LINE = 64  # bytes

# The levels of a cycle: 0 is all rows, 1 is those that moved, and then come their worst violators.
_ALL = np.zeros(1, np.uint32)
_MOVING = np.array(LEVELS, np.uint32) + 1
_CYCLES = 3  # on the rows that moved, for each sweep over all; by then the others are out of date
_ANY = 1e-300  # the least violation
_FEW = 0.2  # of the rows; if more violate more than is typical, no few of them are what is slow


class _State(NamedTuple):
    """The point of every output of a group. The last axis is the outputs."""

    beta: Array
    w: NDArray[np.float32]  # `LANES` wide, or 1 for a single output
    flat_w: Any  # the same memory, with one axis
    b: Array
    positive: Array  # the class of each output
    positive_cost: Array
    cost: Array
    complementarity: Array  # as the last sweep met it
    mass: Array  # Σ|β|, which at the optimum is twice the objective, or less for a plain hinge
    scratch: NDArray[np.float32]
    violations: Array  # of each row at its last visit: the largest in any output
    order: Positions  # each level comes first in the one before, as in coordinate_loops.py
    sizes: NDArray[np.int64]  # of the levels
    seed: NDArray[np.uint64]
    squared: bool


def suits(outputs: Outputs) -> bool:
    """Whether these are classifiers of sparse rows, and so mild that plain sweeps are quick."""
    first = outputs.each[0]
    if not outputs.rows.sparse or outputs.l1 or math.isnan(first.positive):
        return False
    if not outputs.squared and outputs.rows.d <= outputs.rows.n:  # pivots do better on tall rows
        return False
    square = float(outputs.rows.norms.mean())
    cost = first.cost * float(first.weights.mean())
    moderate = all(1 / _MODERATE < size < _MODERATE for size in (square, cost))
    most = _MOST_STIFFNESS if len(outputs.each) > 1 else _MOST_STIFFNESS_ALONE
    return moderate and cost * square <= most


def groups(count: int) -> list[range]:
    """So many outputs in the fewest groups, of about equal size."""
    number = math.ceil(count / LANES)
    return [range(count * g // number, count * (g + 1) // number) for g in range(number)]


def _aligned(rows: int) -> NDArray[np.float32]:
    """Zeros, with each row in one cache line."""
    space = np.zeros((rows + 1) * LANES, np.float32)
    first = -space.ctypes.data % _LINE // space.itemsize
    return space[first : first + rows * LANES].reshape(rows, LANES)


@inner
def _steps(state: _State, i: int, y: float, weight: float, diagonal: float, rho: float) -> bool:
    """Step row i in each output, given its scores in `scratch`; leave the changes in row 0."""
    scratch = state.scratch
    violation = 0.0
    for k in range(len(state.b)):
        own = y == state.positive[k]
        cost = weight * (state.positive_cost[k] if own else state.cost[k])
        c = 0.5 / cost if state.squared else 0.0
        width = np.inf if state.squared else cost
        lo = 0.0 if own else -width
        hi = width if own else 0.0
        score = scratch[0, k] + scratch[1, k] + scratch[2, k] + scratch[3, k]
        margin = score + state.b[k] - (1.0 if own else -1.0)
        old = state.beta[i, k]
        new = clip(old - (margin + c * old) / (diagonal + c), lo, hi)
        asked = maximiser(margin, lo, hi, c)
        state.complementarity[k] += complementarity_at(margin, asked, old, c)
        state.mass[k] += abs(new)
        state.beta[i, k] = new
        state.b[k] += rho * (new - old)
        scratch[0, k] = new - old
        violation = max(violation, abs(new - old) * (diagonal + c))
    state.violations[i] = violation
    return violation > 0.0


@inner
def _score(X: Raw, i: int, following: int, state: _State) -> None:
    """Put row i's scores in `scratch`, as parts to be added."""
    scratch = state.scratch
    for part in range(_SUMS):
        for k in range(LANES):
            scratch[part, k] = 0.0
    if len(state.b) == 1:
        scratch[0, 0] = dot(X, i, state.flat_w)
        return
    start, stop = span(X, following)
    for position in range(start, stop):
        prefetch(state.w, np.intp(entry(X, following, position)[0]) * LANES)
    start, stop = span(X, i)
    for position in range(start, stop):
        column, value = entry(X, i, position)
        add_lanes(scratch, position % np.uint64(_SUMS), value, state.w, column)


@inner
def _add(X: Raw, i: int, state: _State) -> None:
    """Add row i to each w, times the change of its β."""
    if len(state.b) == 1:
        add_row(X, i, state.scratch[0, 0], state.flat_w)
        return
    start, stop = span(X, i)
    for position in range(start, stop):
        column, value = entry(X, i, position)
        add_lanes(state.w, column, value, state.scratch, 0)


@inner
def _sweep(
    X: Raw, norms: Array, y: Array, weights: Array, rho: float, state: _State, size: int
) -> float:
    """Step each of order[:size] in random order. Returns the root-mean-square violation."""
    for k in range(len(state.b)):
        state.complementarity[k] = state.mass[k] = 0.0
    order = state.order
    last = size - 1
    squares = 0.0
    violators = 0
    shuffle(order, size, state.seed)
    for visit in range(size):
        prefetch_row(X, order[min(visit + _AHEAD, last)])
        i = order[visit]
        _score(X, i, order[min(visit + 1, last)], state)
        if _steps(state, i, y[i], weights[i], (norms[i] + rho) / _OVER_RELAXATION, rho):
            _add(X, i, state)
            squares += state.violations[i] ** 2
            violators += 1
    return math.sqrt(squares / violators) if violators else np.inf


@jit
def _cycle(
    X: Raw, norms: Array, y: Array, weights: Array, rho: float, fields: Fields, levels: Positions
) -> None:
    """Sweep each of the `levels` in turn. Each sweep puts its worst violators in the next level."""
    state = _State(*fields)
    state.sizes[0] = len(state.order)
    for level in levels:
        size = state.sizes[level]
        typical = _sweep(X, norms, y, weights, rho, state, size)
        if state.squared:
            return
        worst = to_front(state.order, size, state.violations, typical if level else _ANY)
        state.sizes[level + 1] = 0 if level == 1 and worst > _FEW * size else worst


def solve(outputs: Outputs, some: range, request: BatchRequest, settles: Settles) -> None:
    """Sweep until each output has a point that `settles` it, or the sweeps stop paying."""
    X = outputs.rows
    each = [outputs.each[output] for output in some]
    y, weights, constant = each[0][:3]
    lanes = _aligned(X.d) if len(each) > 1 else np.zeros((X.d, 1), np.float32)
    state = _State(
        np.zeros((X.n, len(each))),
        lanes,
        lanes.reshape(-1),
        np.zeros(len(each)),
        np.array([output.positive for output in each]),
        np.array([output.positive_cost for output in each]),
        np.array([output.cost for output in each]),
        np.zeros(len(each)),
        np.zeros(len(each)),
        _aligned(_SUMS),
        np.empty(X.n),
        np.flatnonzero(weights).astype(np.uint32),
        np.zeros(_MOVING.max() + 2, np.int64),
        np.zeros(1, np.uint64),
        outputs.squared,
    )
    # With the step t from the last intercept b̂, b = ρ·(Σβ + b̂/t), where 1/ρ = 1/constant² + 1/t.
    step = max(_RHO, 1 / X.n) * float(X.norms.mean())
    rho = step * constant**2 / (step + constant**2)
    cycles = [_ALL] if outputs.squared else [_MOVING] * _CYCLES + [_ALL]
    last_b = np.zeros(len(each))
    waiting = np.ones(len(each), bool)
    aim = request.tol
    worst = [math.inf] * _WINDOW
    while waiting.any():
        for levels in cycles:
            state.b[:] += rho / step * (moved := state.b - last_b)
            last_b += moved
            _cycle(X.raw, X.norms, y, weights, rho, tuple(state), levels)
        stationarity = (constant * (state.b - last_b) / step) ** 2 / 2
        gaps = 2 * (state.complementarity + stationarity) / state.mass
        worst.append(float(gaps[waiting].max()))
        slow = not _FINEST < worst[-1] < worst[-1 - _WINDOW] / 2
        over = slow or request.stopped
        if over or worst[-1] <= aim:
            for k in np.flatnonzero(waiting).tolist():
                w: Any = np.append(state.w[:, k], np.float64(constant and state.b[k] / constant))
                offer = Offer(w, state.beta[:, k].copy(), len(worst) - _WINDOW, "coordinate")
                waiting[k] = not settles(some[k], offer) and not over
            aim = worst[-1] / _WIDE_MISS
