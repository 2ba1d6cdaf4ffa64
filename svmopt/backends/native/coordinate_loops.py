"""The compiled part of `coordinate`: cycles of sweeps over the dual variables.

A variable's violation is the size of its gradient m + c·β. If it rests on the bound that the
gradient presses it to, the violation is minus that size.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

from svmopt.arrays.checks import Array
from svmopt.arrays.intrinsics import shuffle
from svmopt.arrays.jit import OPTIONS, inner, jit
from svmopt.arrays.rows import Raw, add_row, dot, entry, prefetch_row, span
from svmopt.backends.native.common import Fields, Positions, Variables
from svmopt.qp.loss import clip, complementarity_at, curvature_at, maximiser

# The sweeps of a cycle. Level 0 is the active variables, and each further level is those that
# violated more than was typical in the last sweep of the level before.
LEVELS = (0, 1, 2, 3, 3, 2, 3, 3, 1, 2, 3, 3, 2, 3, 3)
OVER_RELAXATION = 1.2  # of a step, as far as other rows share its curvature and will undo it
_SHRINK = 3  # typical violations; a variable that is pressed harder to its bound will stay there
UNSHRINK = 10  # passes' worth of visits, after which one more pass over all adds little
AHEAD = 2  # visits, which is about as long as a row takes to arrive from memory
RHO = 0.02  # of a typical diagonal entry: it shortens steps by as little, and still holds the sums

# An intercept's stride, where ρ·excess is too short.
_UNANSWERED = 0.01  # an excess that changes by a smaller share was not moved by b's last step
_STRIDE_RISE = 1.5  # while that lasts
_STRIDE_FALL = 0.3  # once it ends; well under 1/2, so that b cannot swing about the answer


class State(NamedTuple):
    """The method's point, and what its sweeps keep."""

    beta: Array
    w: Array  # Xᵀβ, or the nearest point to it of the `Box`
    violations: Array  # at each variable's last visit
    order: Positions  # of the variables: each level comes first in the one before
    sizes: NDArray[np.int64]  # of the levels
    seed: NDArray[np.uint64]

    @classmethod
    def empty(cls, m: int, d: int) -> "State":
        """At β = 0."""
        order = np.arange(m, dtype=np.uint32)
        sizes = np.zeros(max(LEVELS) + 2, np.int64)
        return cls(np.zeros(m), np.zeros(d), np.empty(m), order, sizes, np.zeros(1, np.uint64))


class Multipliers(NamedTuple):
    """What holds each group's sum. A last entry, with b = ρ = 0, is for the variables in none."""

    b: Array
    rho: Array
    excess: Array  # Σβ − s
    last_excess: Array  # when b last moved
    stride: Array  # the length of that move


# Xᵀβ, and the least and the largest value of each weight; None if the weights have no bounds.
Box: TypeAlias = tuple[Array, Array, Array] | None


def add_within(box: Box, X: Raw, row: Any, factor: float, w: Array) -> None:
    """Add a multiple of a row to Xᵀβ, and keep w at the nearest point of the box."""
    v, floor, ceiling = box  # type: ignore[misc]
    start, stop = span(X, row)
    for position in range(start, stop):
        column, value = entry(X, row, position)
        v[column] += factor * value
        w[column] = clip(v[column], floor[column], ceiling[column])


@overload(add_within, jit_options={**OPTIONS, "forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _add_within(box: Any, X: Any, row: Any, factor: Any, w: Any) -> Any:
    if isinstance(box, types.NoneType):
        return lambda box, X, row, factor, w: add_row(X, row, factor, w)
    return add_within


@inner
def _sweep(
    X: Raw,
    norms: Array,
    box: Box,
    variables: Variables,
    state: State,
    multipliers: Multipliers,
    size: int,
) -> tuple[float, float, float]:
    """Step each of order[:size] in random order, and note its violation.

    Returns the worst and the root-mean-square violation, and the complementarity.
    """
    rows, group, p, lo, hi, curvature = variables
    beta, w, violations, order, _, seed = state
    b, rho, excess, _, _ = multipliers
    shuffle(order, size, seed)
    worst = squares = complementarity = 0.0
    violators = 0
    for i in range(size):
        prefetch_row(X, rows[order[min(i + AHEAD, size - 1)]])
        j = order[i]
        row = rows[j]
        g = group[j]
        c = curvature_at(curvature, j)
        old = beta[j]
        margin = dot(X, row, w) + p[j] + b[g] + rho[g] * excess[g]
        gradient = margin + c * old if c != 0.0 else margin
        violations[j] = -abs(gradient)
        if old != maximiser(gradient, lo[j], hi[j], 0.0) and gradient != 0.0:
            violations[j] = abs(gradient)
            violators += 1
            worst = max(worst, abs(gradient))
            squares += gradient * gradient
            asked = maximiser(margin, lo[j], hi[j], c)
            complementarity += complementarity_at(margin, asked, old, c)
            diagonal = norms[row] + rho[g] + OVER_RELAXATION * c
            new = clip(old - OVER_RELAXATION * gradient / diagonal, lo[j], hi[j])
            beta[j] = new
            add_within(box, X, row, new - old, w)
            excess[g] += new - old
    return worst, np.sqrt(squares / max(violators, 1)), complementarity


@inner
def to_front(order: Positions, size: int, violations: Array, least: float) -> int:
    """Move the variables of order[:size] that violate by at least `least` to the front."""
    count = 0
    for i in range(size):
        j = order[i]
        order[i] = order[count]
        order[count] = j
        count += violations[j] >= least
    return count


@inner
def _move_intercepts(multipliers: Multipliers, rounding: float, swept_all: bool) -> bool:
    """Move each b by ρ·excess, or further while no variable at all answers its moves.

    Returns whether some move went unanswered, so that the shrunk variables should be asked.
    """
    b, rho, excess, last_excess, stride = multipliers
    any_unanswered = False
    for g in range(len(b) - 1):
        if abs(excess[g]) <= rounding:
            excess[g] = 0.0
        if abs(excess[g] - last_excess[g]) < _UNANSWERED * abs(last_excess[g]):
            any_unanswered = True
            stride[g] *= _STRIDE_RISE if swept_all else 1.0
        else:
            stride[g] *= _STRIDE_FALL
        stride[g] = max(stride[g], rho[g] * abs(excess[g]))
        b[g] += stride[g] * np.sign(excess[g])
        last_excess[g] = excess[g]
    return any_unanswered


@jit
def cycles(
    X: Raw,
    norms: Array,
    box: Box,
    long_rows: tuple[int, int],
    variables_fields: Fields,
    state_fields: Fields,
    multipliers_fields: Fields,
    active: int,
    rounding: float,
    count: int,
) -> tuple[int, int, float, float]:
    """Run `count` cycles on order[:active]. An excess within `rounding` is taken as 0.

    The range of variables on `long_rows` is kept out of the deeper levels, where it would be most
    of the cost. Returns how many stay active, the visits made, and the worst violation and
    complementarity in the last sweep over all of them.
    """
    variables = Variables(*variables_fields)
    state = State(*state_fields)
    multipliers = Multipliers(*multipliers_fields)
    _, _, violations, order, sizes, _ = state
    visits = unshrunk_at = 0
    worst = complementarity = 0.0
    for _ in range(count):
        sizes[0] = active
        for level in LEVELS:
            size = sizes[level]
            largest, typical, share = _sweep(X, norms, box, variables, state, multipliers, size)
            visits += size
            for j in range(long_rows[0], long_rows[1]):
                violations[j] = min(violations[j], 0.0)
            if level == 0:
                worst = largest
                complementarity = share
                size = active = to_front(order, size, violations, -_SHRINK * typical)
            sizes[level + 1] = to_front(order, size, violations, typical)
        unanswered = _move_intercepts(multipliers, rounding, sizes[0] == len(order))
        # In a long call, b could otherwise settle where a shrunk variable should have stopped it.
        if unanswered or visits - unshrunk_at > UNSHRINK * len(order):
            active = len(order)
            unshrunk_at = visits
    return active, visits, worst, complementarity
