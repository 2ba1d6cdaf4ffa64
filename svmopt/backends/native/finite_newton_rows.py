"""The working set of finite_newton.py, and the Hessian of its rows.

Row i has the loss ½·slope·r², where r = clip(score, low, high) − score, and so β = slope·r.
A row outside the working set is looked at again once scores have moved by as much as it had
to spare. That is only likely to be soon enough: the certificate has the last word.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import inner
from svmopt.arrays.rows import Raw, add_row, dot
from svmopt.backends.native.common import Positions
from svmopt.backends.native.hessian import Hessian, add_outer, clear
from svmopt.qp.loss import clip
from svmopt.qp.outputs import Output, interval

_NEAR = 0.2  # of a classifier's margin; a row with more to spare stays out of the working set
_PENDING = 256  # rows that wait to enter or leave the Hessian, and are still in the cache then
_GOLDEN = 0x9E3779B9  # 2³² over the golden ratio: its multiples follow no period of the data


# The places in `State.tally`:
MEMBERS = 0  # the size of the working set
DRIFT = 1  # the sum, over the steps, of the largest change of a score
AT_ZERO = 2  # the objective of w = 0


class State(NamedTuple):
    """The point, and the working set: the first `members` places of the arrays from `rows` on."""

    w: Array
    tally: Array
    due: NDArray[np.float32]  # for each row of the sample, the drift at which to look at it again
    pending: Positions
    pending_slopes: Array
    no_ridge: Array
    rows: Positions
    in_hessian: NDArray[np.bool_]
    scores: Array
    moves: Array  # of the scores, along the direction
    low: Array
    high: Array
    slopes: Array

    @classmethod
    def empty(cls, n: int, d: int) -> "State":
        """At w = 0."""
        return cls(
            np.zeros(d + 1),
            np.zeros(AT_ZERO + 1),
            np.empty(n, np.float32),
            np.empty(_PENDING, np.uint32),
            np.empty(_PENDING),
            np.zeros(d + 1),
            np.empty(n, np.uint32),
            np.empty(n, np.bool_),
            *np.empty((5, n)),
        )

    def coef(self) -> Array:
        """The β that each row's score asks for."""
        members = slice(int(self.tally[MEMBERS]))
        scores = self.scores[members]
        residuals = scores.clip(self.low[members], self.high[members]) - scores
        coef = np.zeros(len(self.rows))
        coef[self.rows[members]] = self.slopes[members] * residuals
        return coef


@inner
def inner_product(a: Array, b: Array) -> float:
    """a·b, over the length of a."""
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@inner
def begin(state: State, hessian: Hessian, size: int) -> None:
    """Empty the working set, and make every row of the sample due."""
    for k in range(len(state.w)):
        hessian.gradient[k] = state.w[k]
    for j in range(size):
        state.due[j] = -1.0
    for place in range(len(state.tally)):
        state.tally[place] = 0.0
    _empty_hessian(state, hessian)


@inner
def _empty_hessian(state: State, hessian: Hessian) -> None:
    clear(hessian.matrix, hessian.free)
    d = len(hessian.matrix) - 2
    hessian.matrix[d, d] = 1.0  # the intercept is penalised
    hessian.free[0] = 1
    for m in range(int(state.tally[MEMBERS])):
        state.in_hessian[m] = False


@inner
def admit(X: Raw, output: Output, state: State, gradient: Array, size: int) -> int:
    """Look at the rows that are due, and take in the near ones. Returns how many have a loss.

    The sample has one row from each of `size` equal stretches. A regression has no unit for
    nearness, so all its rows are near.
    """
    w = state.w
    d = len(w) - 1
    stride = len(output.y) // size
    near = np.inf if math.isnan(output.positive) else _NEAR
    drift = state.tally[DRIFT]
    m = np.uint64(state.tally[MEMBERS])
    b = output.constant * w[d]
    total = at_zero = 0.0
    losing = 0
    for j in range(size):
        if state.due[j] >= drift:
            continue
        i: Any = np.uint64(j * stride + (((j * _GOLDEN) & 0xFFFFFFFF) * stride >> 32))
        low, high, slope = interval(output, i)
        at_zero += slope / 2 * clip(0.0, low, high) ** 2
        score = dot(X, i, w) + b
        room = min(score - low, high - score) if slope else np.inf
        if room >= near:
            state.due[j] = drift + room
            continue
        state.due[j] = np.inf
        state.rows[m] = i
        state.in_hessian[m] = False
        state.scores[m] = score
        state.low[m] = low
        state.high[m] = high
        state.slopes[m] = slope
        m += np.uint64(1)
        if room < 0.0:
            beta = slope * (clip(score, low, high) - score)
            add_row(X, i, -beta, gradient)
            total += beta
            losing += 1
    gradient[d] -= output.constant * total
    state.tally[MEMBERS] = m
    state.tally[AT_ZERO] = max(state.tally[AT_ZERO], at_zero)
    return losing


@inner
def has_loss(state: State, m: int) -> bool:
    """Whether member m has one."""
    return bool((state.scores[m] < state.low[m]) | (state.scores[m] > state.high[m]))


@inner
def update_hessian(X: Raw, constant: float, state: State, hessian: Hessian) -> None:
    """Make it that of the rows that have a loss, from nothing if that takes fewer of them."""
    members = int(state.tally[MEMBERS])
    staying = leaving = 0
    for m in range(members):
        staying += state.in_hessian[m] & has_loss(state, m)
        leaving += state.in_hessian[m] & (not has_loss(state, m))
    if leaving > staying:
        _empty_hessian(state, hessian)
    d = len(state.w) - 1
    last = hessian.matrix[d]
    for side in range(1 + (0 < leaving <= staying)):
        entering = side == 0
        sign = 1.0 if entering else -1.0
        m = 0
        while m < members:
            count = 0
            while m < members and count < _PENDING:
                state.pending[count] = state.rows[m]
                state.pending_slopes[count] = state.slopes[m]
                changes = (has_loss(state, m) == entering) & (state.in_hessian[m] != entering)
                state.in_hessian[m] ^= changes
                count += changes
                m += 1
            rows = state.pending[:count]
            add_outer(X, rows, state.pending_slopes, sign, hessian.matrix, hessian.batch)
            total = 0.0
            for r in range(count):
                factor = sign * constant * state.pending_slopes[r]
                add_row(X, rows[r], factor, last)
                total += factor
            last[d] += constant * total
