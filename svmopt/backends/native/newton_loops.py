"""A round of `newton`, compiled: semismooth Newton steps on one augmented Lagrangian.

At the model θ = (w, b) the multipliers are β = clip(z), with z as in newton_iterate.py. The
gradient in θ is (w − Xᵀβ, sums − Σβ), and hessian.py has its derivative.
"""

from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import inner, jit
from svmopt.arrays.rows import Raw, add_row, dot
from svmopt.backends.native.common import Fields, Positions, Variables
from svmopt.backends.native.hessian import Hessian, add_outer, clear, factorise, newton_direction
from svmopt.backends.native.newton_iterate import Iterate, combine, proximal
from svmopt.qp.loss import Curvature, Groups, clip, complementarity_at, curvature_at, maximiser

_TINY = 1e-300  # in place of a 0 that would be divided by
_LONGEST_STEP = 1e30  # in place of no limit, so that a step times 0 is still 0
_PAST_TRUST = 1.01  # a step that the trust region cuts short must be seen to have left it
_FLAT = 0.02  # of the first slope; a more exact line search saves no steps
_MOST_TRIALS = 50  # of a line search, which nearly always needs under five
_EXPANSION = 4  # of a trial step, while none has been too long
_CONTRACTION = 10  # and while none has been too short
_WITHIN_GOAL = 0.9  # of the gap sought; with less complementarity, this round can be the last
_INEXACT = 0.3  # of the complementarity; a smaller decrement is not worth a step in this round
_SUM_ROUNDING = 1e-9  # of the largest multiplier; a group's sum that is nearer than this is met


class Settings(NamedTuple):
    """What one round is asked."""

    h: float
    trust: float  # the root-mean-square change of the margins at which it stops
    goal: float  # the relative gap that is sought
    scale: float  # a typical ‖x‖²
    unit: float  # a typical margin
    damping: float  # see Lagrangian.damping
    most: int  # steps


class Block(NamedTuple):
    """Compact copies for a round, with an entry for each chosen variable."""

    lo: Array
    hi: Array
    sigma: Array
    z: Array
    beta: Array
    margin: Array
    origin: Array  # the margin at the centre of the trust region
    move: Array  # the margin's rate of change along the direction
    turned_sigma: Array  # of those that enter the Hessian (in front) or leave it (at the back)
    turned_row: Positions
    row: Positions
    free: Positions  # 1 if it is inside its box, and so in the Hessian

    @classmethod
    def empty(cls, k: int) -> "Block":
        """With room for k variables."""
        return cls(*np.empty((9, k)), *np.empty((3, k), np.uint32))


@inner
def _gather(
    variables: Variables, iterate: Iterate, chosen: Positions, h: float, block: Block
) -> float:
    """Fill the block, with no variable in the Hessian yet. Returns the largest σ."""
    stiffest = _TINY
    for i in range(len(chosen)):
        j = chosen[i]
        lo = variables.lo[j]
        hi = variables.hi[j]
        margin = iterate.margins[j]
        sigma, z = proximal(hi - lo, curvature_at(variables.curvature, j), h, iterate.centre[j])
        block.lo[i] = lo
        block.hi[i] = hi
        block.sigma[i] = sigma
        block.z[i] = z - sigma * margin
        block.beta[i] = iterate.beta[j]
        block.margin[i] = margin
        block.origin[i] = margin
        block.row[i] = variables.rows[j]
        block.free[i] = 0
        stiffest = max(stiffest, sigma)
    return stiffest


@inner
def _update_multipliers(
    X: Raw,
    variables: Variables,
    chosen: Positions,
    combination: Array,
    block: Block,
    hessian: Hessian,
) -> tuple[int, int]:
    """Set β = clip(z). Those before `entering` of the turned enter, and those from `leaving` leave.

    The intercepts' rows of the Hessian are updated here.
    """
    H = hessian.matrix
    d = len(H) - len(hessian.free)
    entering = 0
    leaving = len(chosen)
    for i in range(len(chosen)):
        new = clip(block.z[i], block.lo[i], block.hi[i])
        free = new == block.z[i]
        if (new != block.beta[i]) | (free != block.free[i]):
            j = chosen[i]
            row = block.row[i]
            g = variables.group[j]
            c = curvature_at(variables.curvature, j)
            combine(X, row, d + g, variables.p[j], c, block.beta[i], new, combination)
            block.beta[i] = new
            if free != block.free[i]:
                sign = 1 if free else -1
                slot = entering if free else leaving - 1
                entering += free
                leaving -= not free
                block.free[i] = free
                block.turned_row[slot] = row
                block.turned_sigma[slot] = block.sigma[i]
                add_row(X, row, sign * block.sigma[i], H[d + g])
                H[d + g, d + g] += sign * block.sigma[i]
                hessian.free[g] += sign
    return entering, leaving


@inner
def _complementarity(block: Block, curvature: Curvature, chosen: Positions) -> float:
    total = 0.0
    for i in range(len(chosen)):
        c = curvature_at(curvature, chosen[i])
        asked = maximiser(block.margin[i], block.lo[i], block.hi[i], c)
        total += complementarity_at(block.margin[i], asked, block.beta[i], c)
    return total


@inner
def _gradient(
    theta: Array, combination: Array, sums: Array, settings: Settings, gradient: Array
) -> tuple[float, float]:
    """Fill in the gradient. Returns P and P − D, each without the complementarity."""
    d = len(theta) - len(sums) - 1
    value = -combination[len(theta)]
    residual = 0.0
    for c in range(len(theta) - 1):
        slope = (theta[c] if c < d else sums[c - d]) - combination[c]
        gradient[c] = slope
        if c < d:
            value += theta[c] * (slope - theta[c] / 2)
            residual += slope * slope / 2
        else:  # about what it would cost D to meet the sum
            value += theta[c] * slope
            residual += abs(slope) * (settings.unit + settings.scale * abs(slope))
    return value, residual


@inner
def _newton_step(hessian: Hessian, settings: Settings, stiffest: float) -> None:
    """Factor the Hessian, and solve for the direction."""
    U = hessian.factor
    d = len(hessian.matrix) - len(hessian.free)
    extra = hessian.direction
    for c in range(len(U)):
        slope = abs(hessian.gradient[c])
        # An intercept with no free variable has no curvature. Give it what makes its step one
        # margin long, unless its gradient is only rounding.
        if c < d:
            extra[c] = slope * settings.damping
        elif slope > _SUM_ROUNDING * stiffest * settings.h:
            extra[c] = min(stiffest, slope / settings.unit)
        else:
            extra[c] = stiffest
    factorise(hessian.matrix, hessian.free, extra, U)
    newton_direction(U, hessian.gradient, hessian.direction)


@inner
def _moves(
    X: Raw, group: Groups, chosen: Positions, direction: Array, d: int, block: Block
) -> float:
    """Fill in how the margins move along the direction, and return the root-mean-square."""
    b = direction[d:]
    squares = 0.0
    for i in range(len(chosen)):
        move = dot(X, block.row[i], direction) + b[group[chosen[i]]]
        block.move[i] = move
        squares += move * move
    return float(np.sqrt(squares / len(chosen) + _TINY))


@inner
def _line_search(
    block: Block, k: int, gradient: Array, direction: Array, d: int, longest: float
) -> float:
    """The step at which the piecewise-linear slope along the direction is nearly 0."""
    first_slope = 0.0
    square = 0.0  # of the direction in w, which is the curvature of ½‖w‖²
    for c in range(len(direction)):
        first_slope += gradient[c] * direction[c]
        square += direction[c] * direction[c] if c < d else 0.0
    low = 0.0
    high = np.inf
    step = min(1.0, longest)
    for _ in range(_MOST_TRIALS if first_slope < 0.0 else 0):
        slope = first_slope + step * square
        curvature = square
        for i in range(k):
            move = block.move[i]
            rate = block.sigma[i] * move
            z = block.z[i] - step * rate
            new = clip(z, block.lo[i], block.hi[i])
            slope -= (new - block.beta[i]) * move
            curvature += rate * move if new == z else 0.0
        if abs(slope) <= -_FLAT * first_slope or (slope < 0.0 and step >= longest):
            return step
        low, high = (step, high) if slope < 0.0 else (low, step)
        step -= slope / curvature
        if not low < step < high:
            step = np.sqrt(low * high) if low > 0.0 else high / _CONTRACTION
            step = step if high < np.inf else _EXPANSION * low
        step = min(step, longest)
    return low


@inner
def _advance(block: Block, k: int, step: float, recentre: bool) -> float:
    """Move z and the margins; return how far those are from the trust region's centre."""
    for i in range(k):
        block.z[i] -= step * block.sigma[i] * block.move[i]
    squares = 0.0
    for i in range(k):
        margin = block.margin[i] + step * block.move[i]
        origin = margin if recentre else block.origin[i]
        block.margin[i] = margin
        block.origin[i] = origin
        squares += (margin - origin) * (margin - origin)
    return float(np.sqrt(squares / k))


@inner
def _progress(block: Block, centre: Array, chosen: Positions) -> float:
    """Σ (β − β⁰)²/σ, the square of the round's proximal step."""
    total = 0.0
    for i in range(len(chosen)):
        total += (block.beta[i] - centre[chosen[i]]) ** 2 / max(block.sigma[i], _TINY)
    return total


@inner
def _near_enough(
    hessian: Hessian, complementarity: float, residual: float, wanted: float, progress: float
) -> bool:
    """Whether the round may end: at the gap that is `wanted`, or else at a small decrement.

    Where the boxes are far wider than β, any decrement is small beside the complementarity, and
    the band would narrow until rounding took over. So it must also be small beside the `progress`,
    as in Rockafellar's criterion (1976), and the more so the less of the complementarity that is.
    """
    if complementarity < _WITHIN_GOAL * wanted:
        return residual + complementarity <= wanted
    # The last step's factor is near enough for a stopping test.
    decrement = newton_direction(hessian.factor, hessian.gradient, hessian.direction)
    share = progress / complementarity if progress < complementarity else 1.0
    return decrement < _INEXACT * complementarity * share**2


@jit
def minimise(
    X: Raw,
    variables_fields: Fields,
    sums: Array,
    iterate_fields: Fields,
    chosen: Positions,
    retreat: Array,
    settings_fields: Fields,
    block_fields: Fields,
    hessian_fields: Fields,
) -> tuple[int, float, float, float, float, bool]:
    """Newton steps on the `chosen` variables; first a search along `retreat`, if one is given.

    Returns the steps taken, the primal value, P − D, the complementarity, the root-mean-square
    change of the margins, and whether the minimum was reached.
    """
    variables = Variables(*variables_fields)
    iterate = Iterate(*iterate_fields)
    settings = Settings(*settings_fields)
    block = Block(*block_fields)
    hessian = Hessian(*hessian_fields)
    theta = iterate.theta
    direction = hessian.direction
    d = len(theta) - len(hessian.free)
    k = len(chosen)
    stiffest = _gather(variables, iterate, chosen, settings.h, block)
    clear(hessian.matrix, hessian.free)

    retreats = int(len(retreat) > 0 and settings.most > 1)
    steps = 0
    step = 0.0
    moved = 0.0
    while True:
        combination = iterate.combination
        entering, leaving = _update_multipliers(X, variables, chosen, combination, block, hessian)
        complementarity = _complementarity(block, variables.curvature, chosen)
        primal, residual = _gradient(theta, combination, sums, settings, hessian.gradient)
        primal += complementarity
        if steps > retreats:
            # A full step that leaves the Hessian as it was has found the minimum of a quadratic.
            exact = (step == 0.0) | ((step == 1.0) & (entering == 0) & (leaving == k))
            wanted = settings.goal * abs(primal)
            progress = _progress(block, iterate.centre, chosen)
            reached = exact or _near_enough(hessian, complementarity, residual, wanted, progress)
            if reached or steps >= settings.most or moved >= settings.trust:
                break

        for first, last, sign in ((0, entering, 1.0), (leaving, k, -1.0)):
            rows = block.turned_row[first:last]
            add_outer(X, rows, block.turned_sigma[first:last], sign, hessian.matrix, hessian.batch)
        retreating = steps < retreats
        if retreating:
            for c in range(len(theta)):
                direction[c] = retreat[c]
        else:
            _newton_step(hessian, settings, stiffest)
        speed = _moves(X, variables.group, chosen, direction, d, block)
        longest = 1.0 if retreating else min(_PAST_TRUST * settings.trust / speed, _LONGEST_STEP)
        step = _line_search(block, k, hessian.gradient, direction, d, longest)
        for c in range(len(theta)):
            theta[c] += step * direction[c]
        moved = _advance(block, k, step, retreating)
        steps += 1

    for i in range(k):
        iterate.beta[chosen[i]] = block.beta[i]
        iterate.margins[chosen[i]] = block.margin[i]
    return steps, primal, complementarity + residual, complementarity, moved, reached
