"""The compiled part of `smo`: second-order SMO on one square block of the kernel matrix."""

from typing import Any

from svmopt.core.arrays import Array
from svmopt.core.jit import jit
from svmopt.core.lowlevel import POSITION_MASK, ranked

_NOBODY = -(2**63)


@jit
def solve_block(
    K: Any, work: Array, bounds: Any, shrink: float, most: int, b: Array
) -> tuple[int, float]:
    """Move pairs of variables until the worst violation is `shrink` times what it was.

    `work` has the rows β, slopes, lo, hi and K's diagonal. Group g is the variables
    bounds[g] to bounds[g + 1]. Returns the number of moves and the fall in the objective.
    """
    groups, settled, moves, fall, enough = len(bounds) - 1, 0, 0, 0.0, 0.0
    everyone, g, looks = work[1], 0, 0
    while settled < groups and moves < most:
        g, looks = (g + 1) % groups, looks + 1
        first, last = bounds[g], bounds[g + 1]
        beta, slopes, diagonal = work[0, first:last], work[1, first:last], work[4, first:last]
        lo, hi, level = work[2, first:last], work[3, first:last], b[g]

        # i is the variable that most wants to rise.
        best = _NOBODY
        for c in range(len(beta)):
            best = max(best, ranked(-level - slopes[c], c) if beta[c] < hi[c] else _NOBODY)
        if best == _NOBODY:
            settled += 1
            continue
        i = best & POSITION_MASK

        # j is the one whose fall, against i's rise, gains most.
        best = worst = _NOBODY
        row, base, own = K[first + i, first:last], slopes[i], diagonal[i]
        for c in range(len(beta)):
            excess = slopes[c] - base
            curvature = max(own + diagonal[c] - 2.0 * row[c], 1e-14 * abs(own) + 1e-200)
            able = (beta[c] > lo[c]) & (excess > 0.0)
            best = max(best, ranked(excess * excess / curvature, c) if able else _NOBODY)
            worst = max(worst, ranked(excess, c) if able else _NOBODY)
        violation = 0.0 if best == _NOBODY else slopes[worst & POSITION_MASK] - base
        b[g] = -base - violation / 2
        if looks <= groups:
            enough = max(enough, shrink * violation)
        if violation <= enough:
            settled += 1
            continue
        j = best & POSITION_MASK

        excess, curvature = slopes[j] - base, own + diagonal[j] - 2.0 * row[j]
        up, down = hi[i] - beta[i], beta[j] - lo[j]
        step = min(up, down)
        if curvature * step > excess:
            step = excess / curvature
        beta[i] = hi[i] if step == up else beta[i] + step
        beta[j] = lo[j] if step == down else beta[j] - step
        rising, falling = K[first + i], K[first + j]
        for c in range(len(everyone)):
            everyone[c] += step * (float(rising[c]) - float(falling[c]))
        settled, moves, fall = 0, moves + 1, fall + step * (excess - step * curvature / 2)
    return moves, fall
