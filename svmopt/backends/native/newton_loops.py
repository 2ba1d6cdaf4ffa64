"""The compiled part of `newton`: semismooth Newton steps on one augmented Lagrangian.

With centre β⁰ and σ_j = width_j / h, the multipliers at a model θ = (w, b) are
β_j = clip(β⁰_j − σ_j·m_j). The gradient is (w − Xᵀβ, sums − Σβ), and the Hessian is
diag(I, 0) + Σ σ_j·a_j·a_jᵀ over the variables strictly inside their boxes, a_j = (x_j, e_g).
"""

from typing import Any

import numpy as np

from svmopt.core.arrays import Array
from svmopt.core.canonical import bound_for, clip
from svmopt.core.jit import inner, jit
from svmopt.core.lowlevel import add_gram, cholesky, cholesky_solve
from svmopt.core.rows import Raw, add_row, dot, when_sparse

BATCH = 128  # rows in one BLAS update of the Hessian


@inner
def _pull_by(X: Raw, d: int, row: int, group: int, p: float, change: float, pull: Array) -> None:
    """Keep pull = (Xᵀβ, each group's Σβ, pᵀβ) in step with a change in one β."""
    add_row(X, row, change, pull)
    pull[d + group] += change
    pull[d + 2] += change * p


@jit
def margins_of(X: Raw, variables: Any, theta: Array, first: int, last: int, out: Array) -> None:
    """m = x·w + b + p."""
    rows, group, p, _, _ = variables
    d = len(theta) - 2
    for j in range(first, last):
        out[j] = dot(X, rows[j], theta) + theta[d + group[j]] + p[j]


@jit
def screen(
    X: Raw, variables: Any, state: Any, earlier: Array, among: Any, h: float, reach: float, kept: Any
) -> int:
    """List the variables that a margin change of `reach` could free; put the others on a bound.

    The change may start anywhere between the `earlier` margins and the present ones.
    """
    rows, group, p, lo, hi = variables
    centre, beta, margins, pull = state
    count = 0
    for j in among:
        least, most = min(margins[j], earlier[j]) - reach, max(margins[j], earlier[j]) + reach
        width, bound = hi[j] - lo[j], hi[j] if most < 0.0 else lo[j]
        near = (least * width < (centre[j] - lo[j]) * h) & (most * width > (centre[j] - hi[j]) * h)
        kept[count] = j
        count += near
        if (beta[j] != bound) & (not near):
            _pull_by(X, len(pull) - 3, rows[j], group[j], p[j], bound - beta[j], pull)
            beta[j] = bound
    return count


def _add_outer(X: Raw, rows: Any, weights: Array, sign: float, H: Array, batch: Array) -> None:
    """H += sign · Σ weights·x·xᵀ, in the upper triangle."""
    for first in range(0, len(rows), BATCH):
        size = min(BATCH, len(rows) - first)
        for r in range(size):
            root, x = np.sqrt(weights[first + r]), X[rows[first + r]]
            for k in range(len(x)):
                batch[r, k] = root * x[k]
        add_gram(batch, size, sign, H)


@when_sparse(_add_outer)
def _add_sparse_outer(
    X: Raw, rows: Any, weights: Array, sign: float, H: Array, batch: Array
) -> None:
    values, columns, starts = X
    for r in range(len(rows)):
        stop = starts[rows[r] + 1]
        for a in range(starts[rows[r]], stop):
            line, factor = H[columns[a]], sign * weights[r] * values[a]
            for b in range(a, stop):
                line[columns[b]] += factor * values[b]


@inner
def _factor(H: Array, d: int, idle: float, counts: Any, U: Array) -> None:
    """Cholesky factor of the Hessian. H holds the intercepts' columns as its last rows."""
    ridge = 1e-15
    while ridge < 1e10:
        for r in range(d):
            for c in range(r, d):
                U[r, c] = H[r, c]
            U[r, r] = 1.0 + abs(H[r, r]) * (1.0 + ridge)
        for r in range(d, len(U)):
            for c in range(r):
                U[c, r] = H[r, c] if counts[r - d] else 0.0
            # An intercept with no free variable has no curvature; the line search sizes its step.
            U[r, r] = abs(H[r, r]) * (1.0 + ridge) if counts[r - d] else idle
        if cholesky(U):
            return
        ridge *= 30.0


@inner
def _line_search(work: Array, k: int, slope: float, curvature: float, longest: float, lst) -> float:
    """The step at which the piecewise-linear slope along the direction is nearly 0."""
    lo, hi, sigma, z, beta, _, move = work[0], work[1], work[2], work[3], work[4], work[5], work[6]
    low, high, step = 0.0, np.inf, min(1.0, longest)
    for _ in range(50):
        value, rise = slope + step * curvature, curvature
        for i in range(k):
            rate = sigma[i] * move[i]
            free = z[i] - step * rate
            new = clip(free, lo[i], hi[i])
            value -= (new - beta[i]) * move[i]
            rise += rate * move[i] if new == free else 0.0
        if abs(value) <= -lst * slope or (value < 0.0 and step >= longest):
            return step
        low, high = (step, high) if value < 0.0 else (low, step)
        step -= value / rise
        if not low < step < high:
            step = (
                4.0 * low if high == np.inf else 0.1 * high if low == 0.0 else np.sqrt(low * high)
            )
        step = min(step, longest)
    return low


@jit
def minimise(
    X: Raw,
    variables: Any,
    state: Any,
    chosen: Any,
    theta: Array,
    sums: Array,
    retreat: Array,
    limits: tuple[float, float, float, float, int],
    scratch: Any,
) -> tuple[int, float, float, float, bool]:
    """Newton steps on the `chosen` variables, and then the multiplier update.

    Returns the steps taken, the primal value, the absolute gap, the root-mean-square change
    of the margins, and whether the minimum was reached.
    """
    rows, group, p, lows, highs = variables
    centre, betas, margins, pull = state
    h, trust, goal, scale, most, dec, lst = limits
    work, marks, H, U, vectors, batch, counts = scratch
    lo, hi, sigma, z, beta, margin, move = (
        work[0],
        work[1],
        work[2],
        work[3],
        work[4],
        work[5],
        work[6],
    )
    row, inside, turned, weights = marks[0], marks[1], marks[2], work[7]
    gradient, direction, origin = vectors[0], vectors[1], work[8]
    k, d, size, idle = len(chosen), len(theta) - 2, len(U), 1e-300
    for i in range(k):
        j = chosen[i]
        lo[i], hi[i], beta[i], margin[i] = lows[j], highs[j], betas[j], margins[j]
        sigma[i], origin[i] = (hi[i] - lo[i]) / h, margin[i]
        z[i], row[i], inside[i] = centre[j] - sigma[i] * margin[i], rows[j], 0
        idle = max(idle, sigma[i])

    steps, moved, whole_step, factored = 0, 0.0, False, False
    while True:
        # Update the multipliers, and list the variables that enter and leave the Hessian.
        entering, leaving = 0, k
        for i in range(k):
            new = clip(z[i], lo[i], hi[i])
            free = new == z[i]
            if (new != beta[i]) | (free != inside[i]):
                j = chosen[i]
                _pull_by(X, d, row[i], group[j], p[j], new - beta[i], pull)
                beta[i] = new
                if free != inside[i]:
                    inside[i] = free
                    slot = entering if free else leaving - 1
                    entering, leaving = entering + free, leaving - (not free)
                    turned[slot], weights[slot] = row[i], sigma[i]
                    g, signed = group[j], sigma[i] if free else -sigma[i]
                    add_row(X, row[i], signed, H[d + g])
                    H[d + g, d + g] += signed
                    counts[g] += 1 if free else -1

        slack, primal, residual = 0.0, -pull[d + 2], 0.0
        for i in range(k):
            slack += (beta[i] - bound_for(margin[i], lo[i], hi[i])) * margin[i]
        for c in range(size):
            gradient[c] = (theta[c] if c < d else sums[c - d]) - pull[c]
            direction[c] = -gradient[c]
            primal += theta[c] * (gradient[c] - (theta[c] / 2 if c < d else 0.0))
            residual += gradient[c] ** 2 * (0.5 if c < d else scale)
        primal += slack

        reached = False
        if factored:
            cholesky_solve(U, direction)  # the last factor is near enough for a stopping test
            decrement = 0.0
            for c in range(size):
                decrement -= gradient[c] * direction[c]
                direction[c] = -gradient[c]
            wanted = goal * abs(primal)
            exact = whole_step and entering == 0 and leaving == k
            enough = residual + slack <= wanted if slack < 0.9 * wanted else decrement < dec * slack
            reached = exact or enough
            if reached or steps >= most or moved >= trust:
                break

        _add_outer(X, turned[:entering], weights[:entering], 1.0, H, batch)
        _add_outer(X, turned[leaving:k], weights[leaving:k], -1.0, H, batch)
        factored = steps > 0 or len(retreat) == 0
        if factored:
            _factor(H, d, idle, counts, U)
            cholesky_solve(U, direction)
        slope = curvature = squares = 0.0
        for c in range(size):
            direction[c] = direction[c] if factored else retreat[c]
            slope += gradient[c] * direction[c]
            curvature += direction[c] ** 2 if c < d else 0.0
        for i in range(k):
            move[i] = dot(X, row[i], direction) + direction[d + group[chosen[i]]]
            squares += move[i] ** 2
        longest = min(1.01 * trust / np.sqrt(squares / max(k, 1) + 1e-300), 1e30) if factored else 1.0
        step = _line_search(work, k, slope, curvature, longest, lst) if slope < 0.0 else 0.0
        for c in range(size):
            theta[c] += step * direction[c]
        squares = 0.0
        for i in range(k):
            margin[i] += step * move[i]
            z[i] -= step * sigma[i] * move[i]
            origin[i] = origin[i] if factored else margin[i]
            squares += (margin[i] - origin[i]) ** 2
        steps, moved = steps + 1, np.sqrt(squares / max(k, 1))
        whole_step = step == 1.0 or step == 0.0

    for i in range(k):
        betas[chosen[i]], margins[chosen[i]] = beta[i], margin[i]
    return steps, primal, slack + residual, moved, reached, slack
