"""`coordinate`: dual descent, one row's multipliers at a time.

The method is that of Keerthi, Sundararajan, Chang, Hsieh and Lin, "A sequential dual method for
large scale multi-class linear SVMs" (KDD, 2008), with its shrinking of classes and of rows. It
departs from the paper in going by cycles. Each begins with all scores from one matrix product,
which gives the exact gap, and admits for each row only the few classes that violate most.
Within a cycle the rows that violate most are swept more often, as in coordinate_loops.py.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.intrinsics import shuffle
from svmopt.arrays.jit import inner, jit
from svmopt.arrays.rows import Raw, add_row, dot, prefetch_row
from svmopt.backends.native.common import Fields, Goal, Positions
from svmopt.backends.native.coordinate_loops import LEVELS, to_front
from svmopt.backends.native.joint.simplex import (
    combination,
    loss_and_complementarity,
    proximal_step,
    row_terms,
)
from svmopt.backends.request import Request, Step
from svmopt.qp.canonical import Point
from svmopt.qp.joint import Joint

_WORK = 1e11  # rough nanoseconds in all, unless the user sets a number of cycles
_MOST_CYCLES = 10_000  # likewise
_CYCLE_WORK = 2e8  # after which a cycle ends with its sweep
_SLICE_WORK = 2e7  # between chances for Ctrl-C and the time limit
_MOST_SWEEPS = 1500  # of a cycle
_FALL = 0.1  # of the gap, at which the classes that were left out are worth a look
_AIM = 0.5  # of the goal; those classes may make up the rest
_NEWCOMERS = 6  # classes with no multiplier, that one cycle admits for a row
_SHRINK = (
    2.0  # typical violations; a class with so much more room than the worst will stay at α = 0
)
_OVER_RELAXATION = 1.3  # of a step, since other rows share its curvature and will undo some of it
_FIRST_CHECK = 16  # cycles; from here on, each doubling gets a certificate
_LONGEST_STEP = 1e30  # of a row's cost, as σ; it matters only to rows that are all but 0
_AHEAD = 2  # visits, which is about as long as a row takes to arrive from memory
_VISIT_COST = 15.0  # nanoseconds for each class of a visit, apart from the row's entries
_PRODUCT_SPEED = 2.5  # of all scores at once, over that of as many passes


class _State(NamedTuple):
    """The method's point, and what is not shrunk."""

    beta: Array
    w: Array  # βᵀX
    members: NDArray[np.int32]  # of each row, the classes that are not shrunk: its own first
    counts: NDArray[np.int32]  # how many those are
    order: Positions  # the rows that are not shrunk come first
    seed: NDArray[np.uint64]
    violations: Array  # at each row's last visit; −1 if it was then shrunk
    sizes: NDArray[np.int64]  # of the levels
    scratch: Array  # four rows, each with a place for each class


class _Cursor(NamedTuple):
    """How far a cycle has come. The last three are sums over the sweep in hand."""

    shrink_at: float  # the room, beyond its row's violation, at which a class is shrunk
    sweep: int = 0  # _MOST_SWEEPS once the cycle has ended
    position: int = 0
    visits: int = 0  # to classes
    violators: int = 0
    squares: float = 0.0  # of the violations
    complementarity: float = 0.0


@inner
def _most_room(room: Array, beta: Array, count: int, own: int, cost: float) -> float:
    """A row's violation: the largest ξ − v of a class whose α is not 0."""
    violation = 0.0
    for j in range(count):
        if beta[j] < (cost if j == own else 0.0):
            violation = max(violation, room[j])
    return violation


@inner
def _admit(
    room: Array, beta: Array, own: int, reach: float, members: NDArray[np.int32], newcomers: int
) -> int:
    """List a row's own class, those with a multiplier, and the newcomers with room within reach."""
    members[0] = own
    room[own] = np.inf
    count = 1
    for j in range(len(beta)):
        if beta[j] < 0.0:
            members[count] = j
            room[j] = np.inf
            count += 1
    for _ in range(newcomers):
        best = own
        for j in range(len(beta)):
            if room[j] < room[best]:
                best = j
        if room[best] > reach:
            break
        members[count] = best
        room[best] = np.inf
        count += 1
    return count


@jit
def _select(
    rooms: Array, codes: Index, costs: Array, fields: Fields, shrink_at: float, newcomers: int
) -> None:
    """Begin a cycle: list its rows and their classes. `rooms` holds ξ − v, and is spoiled."""
    beta, _, members, counts, order, _, _, sizes, _ = _State(*fields)
    active = 0
    for i in range(len(codes)):
        room = rooms[i]
        slack = room[codes[i]]
        reach = _most_room(room, beta[i], len(room), codes[i], costs[i]) + shrink_at
        counts[i] = _admit(room, beta[i], codes[i], reach, members[i], newcomers)
        order[active] = i
        active += counts[i] - (slack > reach) > 1
    sizes[0] = active


@inner
def _visit(
    X: Raw, i: int, cost: float, sigma: float, state: _State, shrink_at: float
) -> tuple[float, float, bool]:
    """Step one row and shrink its classes.

    Returns its violation and complementarity before the step, and whether it stays in the cycle.
    """
    beta, w, all_members, counts, _, _, _, _, scratch = state
    members = all_members[i]
    count = counts[i]
    room = scratch[0]
    old = scratch[1]
    new = scratch[2]
    scores = scratch[3]
    for a in range(count):
        scores[a] = room[a] = dot(X, i, w[members[a]])
        old[a] = new[a] = beta[i, members[a]]
    slack, complementarity = row_terms(room, old, count, 0, cost)
    violation = _most_room(room, old, count, 0, cost)
    if violation > 0.0:
        proximal_step(scores, old, count, 0, cost, sigma, new)
    kept = 0
    for a in range(count):
        j = members[a]
        if new[a] != old[a]:
            beta[i, j] = new[a]
            add_row(X, i, new[a] - old[a], w[j])
        members[kept] = j
        kept += a == 0 or new[a] != 0.0 or room[a] <= violation + shrink_at
    counts[i] = kept
    return violation, complementarity, kept - (slack > violation + shrink_at) > 1


@jit
def _sweeps(
    X: Raw,
    costs: Array,
    sigmas: Array,
    fields: Fields,
    cursor: Fields,
    aim: float,
    most_visits: int,
    pause_at: int,
) -> Fields:
    """Sweep a cycle's rows in random order, the worst more often, to a complementarity of `aim`.

    Once `pause_at` visits are made, it returns the `_Cursor` from which to go on.
    """
    state = _State(*fields)
    order = state.order
    sizes = state.sizes
    shrink_at, first, position, visits, violators, squares, complementarity = cursor
    for sweep in range(first, _MOST_SWEEPS):
        level = LEVELS[sweep % len(LEVELS)]
        size = sizes[level]
        if not position:
            shuffle(order, size, state.seed)
        while position < size:
            prefetch_row(X, order[min(position + _AHEAD, size - 1)])
            i: Any = order[position]
            position += 1
            visits += state.counts[i]
            violation, share, stays = _visit(X, i, costs[i], sigmas[i], state, shrink_at)
            state.violations[i] = violation if stays else -1.0
            violators += violation > 0.0
            squares += violation * violation
            complementarity += share
            if visits >= pause_at:
                return shrink_at, sweep, position, visits, violators, squares, complementarity
        if visits >= most_visits or (level == 0 and complementarity <= aim):
            break
        typical = np.sqrt(squares / max(violators, 1))
        if level == 0:
            shrink_at = _SHRINK * typical
            sizes[0] = to_front(order, sizes[0], state.violations, 0.0)
        sizes[level + 1] = to_front(order, sizes[level], state.violations, typical)
        position = violators = 0
        squares = complementarity = 0.0
    return shrink_at, _MOST_SWEEPS, position, visits, violators, squares, complementarity


def visit_cost(qp: Joint) -> float:
    """Rough nanoseconds for one class of one row, in a sweep."""
    X = qp.gram.rows
    return 2 * X.cost / X.n + _VISIT_COST


def product_cost(qp: Joint) -> float:
    """Rough nanoseconds for the scores of all rows and classes, and a look at each."""
    return qp.k * qp.gram.rows.cost / _PRODUCT_SPEED + 5 * qp.m


def _first_state(qp: Joint, start: Point | None) -> _State:
    X = qp.gram.rows
    beta = qp.centre() if start is None else qp.repair(start.beta)[0]
    w = combination(X.raw, beta, X.d)
    # In Fortran's order, the classes of a sparse row's feature share a cache line.
    return _State(
        beta,
        np.asfortranarray(w) if X.sparse else w,
        np.empty((X.n, qp.k), np.int32),
        np.empty(X.n, np.int32),
        np.empty(X.n, np.uint32),
        np.zeros(1, np.uint64),
        np.empty(X.n),
        np.zeros(max(LEVELS) + 2, np.int64),
        np.empty((4, qp.k)),
    )


def run(qp: Joint, request: Request) -> Iterator[Step]:
    """The steps of `coordinate`. An iteration is a cycle."""
    X = qp.gram.rows
    state = _first_state(qp, request.start)
    beta = state.beta
    fields = tuple(state)
    sigmas = _OVER_RELAXATION / np.maximum(X.norms, 1 / (_LONGEST_STEP * qp.costs))
    most_visits = int(min(_CYCLE_WORK, request.patience / 2) / visit_cost(qp))
    slice_visits = int(_SLICE_WORK / visit_cost(qp))
    goal = Goal(qp, request)
    limit = request.max_iter or _MOST_CYCLES
    shrink_at = 1.0
    work = 0.0
    for cycles in range(limit + 1):
        scores = np.ascontiguousarray(X.matrix @ state.w.T)
        loss, gap = loss_and_complementarity(scores, beta, qp.codes, qp.costs)
        square = float(np.linalg.norm(state.w) ** 2)
        primal = square / 2 + loss
        request.note(cycles, primal, primal - gap)
        at_limit = cycles == limit or (not request.max_iter and work > _WORK)
        over = at_limit or request.spent(cycles, work)
        if over or goal.near(gap, primal, square):
            yield goal.step(Point(beta, state.w), cycles, over, at_limit)
            if over or not goal.missed():
                return
        elif cycles >= _FIRST_CHECK and cycles.bit_count() == 1:  # rounding may be all that is left
            yield Step(Point(beta.copy(), state.w.copy()), cycles)
        aim = max(_FALL * gap, _AIM * goal.gap * primal)
        newcomers = _NEWCOMERS if cycles else qp.k  # at W = 0, all classes violate alike
        _select(scores, qp.codes, qp.costs, fields, shrink_at, newcomers)
        cursor = _Cursor(shrink_at)
        while cursor.sweep < _MOST_SWEEPS and not request.spent(cycles):
            ends = aim, most_visits, cursor.visits + slice_visits
            cursor = _Cursor(*_sweeps(X.raw, qp.costs, sigmas, fields, tuple(cursor), *ends))
        shrink_at = cursor.shrink_at
        work += cursor.visits * visit_cost(qp) + product_cost(qp)
