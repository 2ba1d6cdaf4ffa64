"""The steps of finite_newton.py, under the usual penalty and under an L1 penalty.

`hessian.gradient` is w − Xᵀβ under both.
"""

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import inner, jit
from svmopt.arrays.rows import Raw, add_row, dot, prefetch_row
from svmopt.backends.native.common import Fields
from svmopt.backends.native.finite_newton_cg import Krylov, truncated_direction
from svmopt.backends.native.finite_newton_rows import (
    AT_ZERO,
    DRIFT,
    MEMBERS,
    State,
    admit,
    begin,
    inner_product,
    update_hessian,
)
from svmopt.backends.native.hessian import Hessian, factorise, newton_direction
from svmopt.backends.native.lasso import first_order, unpacked
from svmopt.backends.native.lasso_faces import MOST_FACES, Workspace, next_face
from svmopt.qp.degenerate import yardstick
from svmopt.qp.loss import clip
from svmopt.qp.outputs import Output

_SAMPLE_GAIN = 0.05  # of the objective; after a step that gains less, a sample has told its all
_LOOK_GAIN = 0.1  # the same for the working set, which is then worth checking against the rest
_FLAT = 0.01  # of the first slope, at which a line search ends
_MOST_TRIALS = 30  # in a line search; it takes two or three
_AHEAD = 2  # rows, which is about as long as one takes to arrive from memory
_RIDGE = 1e-13  # of the diagonal; it keeps a lasso on fewer rows than features regular
_LEAST_CURVATURE = 1e-200  # of a feature that no row with a loss has
_NO_GAIN = 1e-15  # of the objective; a step that promises less is lost in rounding


@inner
def _line_search(
    state: State, along: float, square: float, decrement: float, longest: float
) -> float:
    """The step at which the objective's slope, which is piecewise linear, is about 0.

    The penalty's share of that slope is along + step·square.
    """
    below = 0.0
    above = np.inf
    step = 1.0
    for _ in range(_MOST_TRIALS):
        first = along + step * square
        second = square
        for m in range(int(state.tally[MEMBERS])):
            move = state.moves[m]
            score = state.scores[m] + step * move
            residual = clip(score, state.low[m], state.high[m]) - score
            first -= state.slopes[m] * move * residual
            second += state.slopes[m] * move * move * (residual != 0.0)
        if abs(first) <= _FLAT * decrement or (first < 0.0 and step >= longest):
            break
        below, above = (step, above) if first < 0.0 else (below, step)
        step -= first / second
        if not below < step < above:
            step = (below + above) / 2
    return step


@inner
def _chord(w: Array, direction: Array) -> float:
    """‖w + direction‖₁ − ‖w‖₁, without cancellation."""
    total = 0.0
    for k in range(len(w)):
        new = w[k] + direction[k]
        total += np.sign(new) * direction[k] if new * w[k] > 0.0 else abs(new) - abs(w[k])
    return total


@inner
def _step(
    X: Raw, constant: float, state: State, hessian: Hessian, decrement: float, exact: bool, l1: bool
) -> float:
    """Move along the direction. The gradient shrinks with it, but for rows that change piece.

    That holds only for Newton's `exact` direction; after any other it is summed anew. An `l1`
    penalty is searched by its chord, which lies above it up to 1.
    """
    anew = not exact
    direction = hessian.direction
    gradient = hessian.gradient
    members = int(state.tally[MEMBERS])
    d = len(state.w) - 1
    largest = 0.0
    for m in range(members):
        prefetch_row(X, state.rows[min(m + _AHEAD, members - 1)])
        state.moves[m] = dot(X, state.rows[m], direction) + constant * direction[d]
        largest = max(largest, abs(state.moves[m]))
    if l1:
        step = _line_search(state, _chord(state.w, direction), 0.0, decrement, 1.0)
    else:
        square = inner_product(direction[: d + 1], direction)
        step = _line_search(state, inner_product(state.w, direction), square, decrement, np.inf)
    state.tally[DRIFT] += step * largest
    for k in range(d + 1):
        state.w[k] += step * direction[k]
        gradient[k] = state.w[k] if anew else (1 - step) * gradient[k]
    for m in range(members):
        old = state.scores[m]
        new = old + step * state.moves[m]
        state.scores[m] = new
        counted = state.in_hessian[m] and not anew
        foreseen = clip(old, state.low[m], state.high[m]) if counted else new
        surprise = state.slopes[m] * (clip(new, state.low[m], state.high[m]) - foreseen)
        if surprise != 0.0:
            prefetch_row(X, state.rows[min(m + _AHEAD, members - 1)])
            add_row(X, state.rows[m], -surprise, gradient)
            gradient[d] -= surprise * constant
    return step


@inner
def _loss(state: State) -> float:
    total = 0.0
    for m in range(int(state.tally[MEMBERS])):
        score = state.scores[m]
        total += state.slopes[m] * (clip(score, state.low[m], state.high[m]) - score) ** 2
    return total / 2


@jit
def descend(
    X: Raw,
    output_fields: Fields,
    state_fields: Fields,
    hessian_fields: Fields,
    size: int,
    begun: bool,
    aim: float,
    limit: int,
    krylov_fields: Fields | None,
) -> tuple[int, bool]:
    """Take up to `limit` steps on a sample of `size` rows; return how many, and if it is done.

    On all the rows, the end is where P − D, which is ½‖gradient‖², meets the relative `aim`.
    With a `Krylov` the directions are truncated, and it is also done when that has no reads left.
    """
    output = Output(*output_fields)
    state = State(*state_fields)
    hessian = Hessian(*hessian_fields)
    gradient = hessian.gradient
    exact = krylov_fields is None and hessian.matrix.itemsize == gradient.itemsize
    if not begun:
        begin(state, hessian, size)
        admit(X, output, state, gradient, size)
    for taken in range(1, limit + 1):
        if krylov_fields is None:
            update_hessian(X, output.constant, state, hessian)
            factorise(hessian.matrix, hessian.free, state.no_ridge, hessian.factor)
            decrement = newton_direction(hessian.factor, gradient, hessian.direction)
        else:
            krylov = Krylov(*krylov_fields)
            decrement = truncated_direction(X, output.constant, state, hessian, krylov)
        if not decrement > 0.0:
            return taken, True
        _step(X, output.constant, state, hessian, decrement, exact, False)
        square = inner_product(state.w, state.w)
        objective = square / 2 + _loss(state)
        gain = decrement / 2 / objective
        if size < len(output.y) and gain < _SAMPLE_GAIN:
            return taken, True
        enough = aim * yardstick(objective, state.tally[AT_ZERO], square)
        solved = inner_product(gradient, gradient) / 2 <= enough
        if solved or gain < _LOOK_GAIN:
            losing = admit(X, output, state, gradient, size)
            if solved and not losing:
                return taken, True
    return limit, False


@inner
def _lasso_direction(w: Array, hessian: Hessian, vectors: Array, space_fields: Fields) -> float:
    """Solve for the proximal Newton direction, and return its first-order gain."""
    lasso = unpacked(vectors)
    slopes = Workspace(*space_fields).slopes
    H = hessian.factor  # which has no other use here
    d = len(w) - 1
    for r in range(d + 1):
        for c in range(r, d):
            H[r, c] = hessian.matrix[r, c]
        H[r, d] = hessian.matrix[d, r] - (r == d)
        lasso.w[r] = w[r]
        lasso.gradient[r] = slopes[r] = hessian.gradient[r] - w[r]
        lasso.l1[r] = 1.0
        lasso.ridge[r] = _RIDGE * abs(H[r, r]) + _LEAST_CURVATURE
        lasso.step[r] = 0.0
    gain = 0.0
    for _ in range(MOST_FACES):
        gain, solved = next_face(H, vectors, space_fields, len(w), gain)
        if solved:
            break
    for k in range(d + 1):
        hessian.direction[k] = lasso.step[k]
    return -first_order(vectors)


@inner
def _l1_gap(w: Array, gradient: Array, loss: float) -> tuple[float, float]:
    """P, and P − D with β scaled until ‖Xᵀβ‖∞ ≤ 1."""
    largest = 1.0
    for k in range(len(w)):
        largest = max(largest, abs(w[k] - gradient[k]))
    objective = loss
    gap = (1 - 1 / largest) ** 2 * loss
    for k in range(len(w)):
        objective += abs(w[k])
        gap += abs(w[k]) - w[k] * (w[k] - gradient[k]) / largest
    return objective, gap


@jit
def descend_l1(
    X: Raw,
    output_fields: Fields,
    state_fields: Fields,
    hessian_fields: Fields,
    size: int,
    begun: bool,
    aim: float,
    limit: int,
    vectors: Array,
    space_fields: Fields,
) -> tuple[int, bool]:
    """`descend` by proximal Newton steps. It ends on a full one, which alone makes weights 0."""
    output = Output(*output_fields)
    state = State(*state_fields)
    hessian = Hessian(*hessian_fields)
    if not begun:
        begin(state, hessian, size)
        admit(X, output, state, hessian.gradient, size)
    for taken in range(1, limit + 1):
        update_hessian(X, output.constant, state, hessian)
        decrement = _lasso_direction(state.w, hessian, vectors, space_fields)
        if not decrement > 0.0:
            return taken, True
        step = _step(X, output.constant, state, hessian, decrement, False, True)
        objective, gap = _l1_gap(state.w, hessian.gradient, _loss(state))
        gain = decrement / 2 / objective
        if size < len(output.y) and gain < _SAMPLE_GAIN:
            return taken, True
        enough = aim * yardstick(objective, state.tally[AT_ZERO], 0.0)
        solved = (step == 1.0 and gap <= enough) or gain < _NO_GAIN
        if solved or gain < _LOOK_GAIN:
            losing = admit(X, output, state, hessian.gradient, size)
            if solved and not losing:
                return taken, True
    return limit, False
