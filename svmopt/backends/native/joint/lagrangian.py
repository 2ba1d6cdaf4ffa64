"""`newton`: the augmented Lagrangian method of native/newton.py, with a simplex for each box.

A round holds a centre β̄, lets β(W) be the feasible point nearest to β̄ − σ·v(W), and minimises the
smooth convex function of W whose gradient is W − β(W)ᵀX, by semismooth Newton steps. Then β(W)
becomes the centre, and σ = c/h grows as the band h narrows.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.jit import inner, jit
from svmopt.backends.native.common import Fields, Goal
from svmopt.backends.native.joint.simplex import (
    combination,
    loss_and_complementarity,
    proximal_step,
)
from svmopt.backends.native.joint.system import Face, System
from svmopt.backends.request import Request, Step
from svmopt.qp.canonical import Point
from svmopt.qp.joint import Joint

_STEPS = 5000  # in all, unless the user says otherwise; a usual run takes about a hundred
_FIRST_STIFFNESS = 300.0  # σ·‖x‖² in the first round, which a few steps then solve
_NARROWEST_START = 1.0  # the band h; it holds every margin of the zero model
_LEAST_H = 1e-13  # a narrower band is lost in the margins' rounding
# (most steps, factor): the band narrows more after an easy round.
_NARROWING = (3, 0.1), (7, 0.25), (math.inf, 0.5)
_INEXACT = 0.01  # of the centre's move, ‖β − β̄‖²/σ; a round ends at such a Newton decrement
_ROUND_STEPS = 50  # after which a round ends anyway
_PROGRESS = 0.9  # a round that leaves more than this of the least gap is idle
_MOST_IDLE_ROUNDS = 12  # in a row; by then the band is thousands of times narrower, to no avail
_FLAT = 0.02  # of the slope at its start, at which a line search ends
_MOST_TRIALS = 40  # of a line search


class _Iterate(NamedTuple):
    """What the loops read and write. The first three have the shape (rows, classes)."""

    scores: Array
    centre: Array
    beta: Array  # β(W)
    codes: Index
    costs: Array
    listed: Index  # the rows of a face, or those that a line search moves
    scratch: Array  # two rows, each with a place for each class


@inner
def _respond(state: _Iterate, i: int, h: float, change: Array, t: float, out: Array) -> None:
    """out = row i of β(W), at the scores plus t times their `change`."""
    scores = state.scratch[0]
    for j in range(len(scores)):
        scores[j] = state.scores[i, j] + t * change[i, j]
    cost = state.costs[i]
    proximal_step(scores, state.centre[i], len(scores), state.codes[i], cost, cost / h, out)


@jit
def _respond_all(fields: Fields, h: float) -> None:
    state = _Iterate(*fields)
    for i in range(len(state.codes)):
        _respond(state, i, h, state.scores, 0.0, state.beta[i])


@jit
def _list_face(fields: Fields) -> tuple[int, float]:
    """List the rows whose β is not at a vertex. Returns how many, and Σ ‖β − β̄‖²/c."""
    _, centre, beta, codes, costs, listed, _ = _Iterate(*fields)
    count = 0
    move = 0.0
    for i in range(len(codes)):
        free = int(beta[i, codes[i]] < costs[i])
        square = 0.0
        for j in range(beta.shape[1]):
            free += beta[i, j] < 0.0
            square += (beta[i, j] - centre[i, j]) ** 2
        move += square / costs[i]
        listed[count] = i
        count += free > 1
    return count, move


@inner
def _row_slope(state: _Iterate, i: int, h: float, change: Array, new: Array) -> tuple[float, float]:
    """What row i adds to the slope if its β becomes `new`, and its curvature there."""
    cost = state.costs[i]
    slope = total = squares = 0.0
    free = 0
    for j in range(len(new)):
        slope -= (new[j] - state.beta[i, j]) * change[i, j]
        if new[j] < (cost if j == state.codes[i] else 0.0):
            free += 1
            total += change[i, j]
            squares += change[i, j] ** 2
    return slope, cost / h * max(squares - total * total / max(free, 1), 0.0)


@inner
def _differ(one: Array, other: Array) -> bool:
    different = False
    for j in range(len(one)):
        different |= one[j] != other[j]
    return different


@jit
def _search(fields: Fields, h: float, change: Array, decrement: float, square: float) -> float:
    """Move the scores and β to the minimum along a direction, or a full step. Returns the length.

    The slope is piecewise linear and rises from −`decrement`; `square` is ‖direction‖². A row whose
    β is the same at both ends of an interval has that β all along it, and is looked at no more.
    """
    state = _Iterate(*fields)
    listed = state.listed
    new = state.scratch[1]
    count = len(listed)
    for i in range(count):
        listed[i] = i
    low = 0.0
    high = t = 1.0
    for _ in range(_MOST_TRIALS):
        slope = t * square - decrement
        curvature = square
        moving = 0
        for position in range(count):
            i = listed[position]
            _respond(state, i, h, change, t, new)
            if _differ(new, state.beta[i]):
                more_slope, more_curvature = _row_slope(state, i, h, change, new)
                slope += more_slope
                curvature += more_curvature
                listed[position] = listed[moving]
                listed[moving] = i
                moving += 1
        if abs(slope) <= _FLAT * decrement or (slope < 0.0 and t == 1.0):
            count = moving
            break
        if slope > 0.0:
            high = t
            count = moving
        else:
            low = t
        t -= slope / curvature
        if not low < t < high:
            t = (low + high) / 2
    for position in range(count):
        _respond(state, listed[position], h, change, t, state.beta[listed[position]])
    for i in range(len(change)):
        for j in range(change.shape[1]):
            state.scores[i, j] += t * change[i, j]
    return t


class _Lagrangian:
    """The method's state."""

    def __init__(self, qp: Joint, start: Point | None, memory: float) -> None:
        X = qp.gram.rows
        self.qp = qp
        self.X = X
        self.system = System(X, qp.k, memory)
        centre = qp.centre() if start is None else qp.repair(start.beta)[0]
        self.state = _Iterate(
            scores=qp.centre(),
            centre=centre,
            beta=qp.centre(),
            codes=qp.codes,
            costs=qp.costs,
            listed=np.empty(X.n, np.intp),
            scratch=np.empty((2, qp.k)),
        )
        self.fields = tuple(self.state)
        given = None if start is None else start.w
        self.w = combination(X.raw, centre, X.d) if given is None else given.copy()
        self.h = max(float(qp.costs.mean()) * qp.gram.scale / _FIRST_STIFFNESS, _NARROWEST_START)
        self.steps = 0
        self.round_steps = 0
        self.idle_rounds = 0
        self.least_gap = math.inf
        self._begin_round()

    def _begin_round(self) -> None:
        self.state.scores[:] = self.X.matrix @ self.w.T
        _respond_all(self.fields, self.h)
        self.round_steps = 0
        self._measure()

    def _measure(self) -> None:
        """The gradient, P, and P − D."""
        qp = self.qp
        beta = self.state.beta
        self.gradient = self.w - combination(self.X.raw, beta, self.X.d)
        loss, bracket = loss_and_complementarity(self.state.scores.copy(), beta, qp.codes, qp.costs)
        self.square = float(np.vdot(self.w, self.w))
        self.primal = self.square / 2 + loss
        self.gap = float(np.vdot(self.gradient, self.gradient)) / 2 + bracket

    def _face(self, count: int) -> Face:
        qp = self.qp
        rows = self.state.listed[:count].copy()
        beta = self.state.beta[rows]
        free = beta < 0
        own = np.arange(count), qp.codes[rows]
        free[own] = beta[own] < qp.costs[rows]
        return Face(rows, free, qp.costs[rows] / self.h)

    def step(self, request: Request) -> bool:
        """Take one Newton step. Returns whether it ends the round."""
        count, move = _list_face(self.fields)
        direction = self.system.solve(self._face(count), -self.gradient, request.monitor)
        decrement = -float(np.vdot(direction, self.gradient))
        self.steps += 1
        self.round_steps += 1
        if not decrement > 0:
            return True
        change = np.ascontiguousarray(self.X.matrix @ direction.T)
        square = float(np.vdot(direction, direction))
        t = _search(self.fields, self.h, change, decrement, square)
        self.w += t * direction
        self._measure()
        return decrement <= _INEXACT * move * self.h or self.round_steps >= _ROUND_STEPS

    def next_round(self) -> None:
        """Take the multipliers as the new centre, and narrow the band as far as is easy."""
        if self.h <= _NARROWEST_START:  # in a wider band, the gap need not fall yet
            self.idle_rounds = 0 if self.gap < _PROGRESS * self.least_gap else self.idle_rounds + 1
            self.least_gap = min(self.least_gap, self.gap)
        self.state.centre[:] = self.state.beta
        factor = next(factor for most, factor in _NARROWING if self.round_steps <= most)
        self.h = max(self.h * factor, _LEAST_H)
        self._begin_round()


def run(qp: Joint, request: Request, memory: float = math.inf) -> Iterator[Step]:
    """The steps of `newton`. An iteration is a Newton step, whose matrices get `memory` MiB."""
    method = _Lagrangian(qp, request.start, memory)
    goal = Goal(qp, request)
    limit = request.max_iter or _STEPS
    while True:
        ends_round = method.step(request)
        request.note(method.steps, method.primal, method.primal - method.gap)
        at_limit = method.steps >= limit
        over = at_limit or request.spent(method.steps)
        stalled = method.idle_rounds >= _MOST_IDLE_ROUNDS
        if over or stalled or goal.near(method.gap, method.primal, method.square):
            yield goal.step(Point(method.state.beta, method.w), method.steps, over, at_limit)
            if over or not goal.missed():
                return
            method.idle_rounds = 0
        if ends_round:
            method.next_round()
