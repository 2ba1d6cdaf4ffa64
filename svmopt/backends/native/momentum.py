"""Sweeps of dual coordinate descent with momentum: a rough start for the active-set method.

A plain sweep moves a multiplier by about margin/‖x‖², so it takes as many sweeps as the problem is
stiff to carry one across its box. Nesterov's extrapolation between sweeps makes that the square
root. It restarts as in O'Donoghue and Candès, "Adaptive restart for accelerated gradient schemes"
(2015). Nothing proves that this converges on shuffled sweeps, and nothing depends on it.

Steps are far longer on rows less their mean μ, so the rows are centred, in the arithmetic alone.
The model is then w = Xᵀβ − (Σβ − s)·μ, and Σβ = s is held by the method of multipliers, as in
`coordinate`. A free intercept has s = 0. With any other, s is one more variable.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array
from svmopt.arrays.intrinsics import shuffle
from svmopt.arrays.jit import inlined, inner, jit
from svmopt.arrays.rows import Raw, add_row, dot, prefetch_row
from svmopt.backends.native.common import Fields, Intercept, Positions, Variables
from svmopt.backends.native.coordinate_loops import AHEAD, RHO, to_front
from svmopt.qp.loss import clip

_MOST_MOMENTUM = 0.95  # more leaves the multipliers swinging, and pivots must then place them
_MOMENTUM_LAG = 3  # sweeps, after which it is ½
_UNSHRINK = 8  # passes over all variables, after which one more adds little
# Where bounds stop one class's momentum and not the other's, violations can grow. Past so many
# times the first, the momentum is dropped; if that happens at once, the forecast counts double.
_UNSTABLE = 1.5
_MEAN_ROWS = 128  # their mean misses the true one by a tenth of a row's distance from it

# When to leave the rest to pivots.
_MOST_SWEEPS = 2000  # a usual start takes some dozens
_PATIENCE = 3  # times what they would cost now, since each misplaced variable takes several
_BASIC = 0.8  # of the interior variables, up to the rank, are likely to end in the basis
_SETTLING = 0.5  # of a pass, for what the last one disturbed; pivots would price all for it
_CONVERGED = 2e-3  # of the first violations; interior variables that are left are then degenerate

# The forecast, for each variable that the first sweep leaves inside its box.
_VISITS_PER_ROOT = 12  # of the stiffness
_PIVOTS_EACH = 8  # or so many pivots, whatever the stiffness is
FULL_SWEEPS = 8  # besides; about what it costs to shrink the others and to check them
_SEPARABLE = 3.5  # of them for each feature; on separable rows there are fewer

# The places after the features in `State.sums`:
_TOTAL = -3  # s
_EXCESS = -2  # Σβ − s
_ALONG = -1  # the mean row's product with Xᵀβ


class State(NamedTuple):
    """The sweeps' point."""

    beta: Array
    last_beta: Array  # after the sweep before
    violations: Array  # as in coordinate_loops.py
    along: Array  # each variable's row times the mean row
    diagonal: Array
    sums: Array  # Xᵀβ, and three more
    last_sums: Array
    order: Positions
    seed: NDArray[np.uint64]

    @classmethod
    def empty(cls, m: int, d: int) -> "State":
        """At β = 0."""
        return cls(
            np.zeros(m),
            np.zeros(m),
            np.empty(m),
            np.empty(m),
            np.empty(m),
            np.zeros(d + 3),
            np.zeros(d + 3),
            np.arange(m, dtype=np.uint32),
            np.zeros(1, np.uint64),
        )


class Sweep(NamedTuple):
    """What one sweep found."""

    interior: int  # variables that it left strictly inside their boxes
    typical: float  # the root-mean-square violation
    overshot: bool  # whether the steps went against the momentum


@inner
def _mean(values: Array) -> float:
    total = 0.0
    for k in range(len(values)):
        total += values[k]
    return total / len(values)


@inner
def _centre(X: Raw, norms: Array, rows: Positions, state: State) -> float:
    """Fill in `along`, and the centred rows' squares in `diagonal`. Returns ‖μ‖²."""
    mean = state.last_sums
    count = min(len(rows), _MEAN_ROWS)
    for i in range(count):
        add_row(X, rows[i * len(rows) // count], 1 / count, mean)
    square = 0.0
    for k in range(len(mean)):
        square += mean[k] ** 2
    for j in range(len(rows)):
        state.along[j] = dot(X, rows[j], mean)
        state.diagonal[j] = abs(norms[rows[j]] - 2 * state.along[j] + square)
    for k in range(len(mean)):
        mean[k] = 0.0
    return square


@inner
def _add_rho(p: Array, diagonal: Array, width: float) -> float:
    """Choose ρ, and add it to the diagonal. With every variable on a bound, b must still move."""
    middle = _mean(p)
    spread = 0.0
    for j in range(len(p)):
        spread += abs(p[j] - middle) / len(p)
    rho = max(max(RHO, 1 / len(p)) * _mean(diagonal), spread / (len(p) * width)) or 1.0
    for j in range(len(p)):
        diagonal[j] += rho
    return rho


@inner
def _step_total(sums: Array, b: float, rho: float, square: float, constant: float) -> None:
    """Minimise over s, where the mean row has this `square`."""
    pull = b + (rho + square) * sums[_EXCESS] - sums[_ALONG] - constant**2 * sums[_TOTAL]
    change = pull / (rho + square + constant**2)
    sums[_TOTAL] += change
    sums[_EXCESS] -= change


@inlined
def _add(X: Raw, variables: Variables, state: State, j: Any, change: float) -> None:
    add_row(X, variables.rows[j], change, state.sums)
    state.sums[_EXCESS] += change
    state.sums[_ALONG] += change * state.along[j]


@inner
def _sweep(X: Raw, variables: Variables, state: State, size: int, b: float, shared: float) -> Sweep:
    """Step each of order[:size] in random order. `shared` is the curvature of the excess."""
    rows, _, p, lo, hi, _ = variables
    order = state.order
    sums = state.sums
    shuffle(order, size, state.seed)
    moved = interior = 0
    squares = agreement = 0.0
    for i in range(size):
        prefetch_row(X, rows[order[min(i + AHEAD, size - 1)]])
        j = order[i]
        old = state.beta[j]
        offset = p[j] + b + (shared - state.along[j]) * sums[_EXCESS] - sums[_ALONG]
        margin = dot(X, rows[j], sums) + offset
        state.violations[j] = -abs(margin) if old == state.last_beta[j] else 0.0
        if old != (hi[j] if margin < 0.0 else lo[j]) and margin != 0.0:
            new = clip(old - margin / state.diagonal[j], lo[j], hi[j])
            state.beta[j] = new
            _add(X, variables, state, j, new - old)
            state.violations[j] = abs(margin)
            moved += 1
            interior += (lo[j] < new) & (new < hi[j])
            squares += margin * margin
            agreement += (new - old) * (new - state.last_beta[j])
    return Sweep(interior, math.sqrt(squares / max(moved, 1)), agreement < 0.0)


@inner
def _extrapolate(X: Raw, variables: Variables, state: State, size: int, momentum: float) -> None:
    """Go on by this share of the last sweep's way, as far as the boxes allow."""
    for k in range(len(state.sums)):
        now = state.sums[k]
        state.sums[k] += momentum * (now - state.last_sums[k])
        state.last_sums[k] = now
    for i in range(size):
        j = state.order[i]
        ahead = state.beta[j] + momentum * (state.beta[j] - state.last_beta[j])
        state.last_beta[j] = state.beta[j]
        state.beta[j] = clip(ahead, variables.lo[j], variables.hi[j])
        if state.beta[j] != ahead:
            _add(X, variables, state, j, state.beta[j] - ahead)


@inner
def _forecast(state: State, first: Sweep, width: float, pivot: float, stride: int) -> float:
    """The visits that sweeps and pivots will cost together, from the first sweep.

    Where it leaves few variables inside their boxes, the classes are likely to be separable, and
    then the boxes' `width` does not matter. Their number grows about as the root of the rows'.
    """
    each = 0.0
    if first.interior * math.sqrt(stride) > _SEPARABLE * len(state.sums):
        stiffness = width * _mean(state.diagonal) / first.typical
        each = min(_VISITS_PER_ROOT * math.sqrt(stiffness), _PIVOTS_EACH * pivot)
    return FULL_SWEEPS * len(state.order) + first.interior * each


@inner
def _spare_pivots(sums: Array, interior: int, width: float) -> float:
    """The pivots that more sweeps could save, counted as pivots on a full basis.

    Those that fill the basis are needed in any case. The excess must be taken up too.
    """
    basic = min(interior, len(sums))
    count = interior - _BASIC * basic + abs(sums[_EXCESS]) / width
    return float(count * max(basic, 1) / len(sums))


@inner
def _is_ripe(sweep: Sweep, first: float, outweighs_pivots: bool, passes: float) -> bool:
    """Whether pivots could take over, so many `passes` after all variables were let in."""
    settled = passes > 1 + _SETTLING or sweep.interior == 0
    return (settled and outweighs_pivots) or sweep.typical <= _CONVERGED * first


@jit
def sweeps(
    X: Raw,
    norms: Array,
    variables_fields: Fields,
    state_fields: Fields,
    intercept_fields: Fields,
    pivot: float,
    budget: float,
    stride: int,
) -> tuple[int, int, bool]:
    """Sweep until pivots would do better. One costs `pivot` visits.

    Returns the sweeps made, how many of `order` are not shrunk, and whether the whole solve
    seems to be within the `budget` of visits. With a `stride` above 1 the variables are one in so
    many, and get only the one sweep that tells this.
    """
    variables = Variables(*variables_fields)
    state = State(*state_fields)
    intercept = Intercept(*intercept_fields)
    width = _mean(variables.hi) - _mean(variables.lo)
    square = _centre(X, norms, variables.rows, state)
    rho = _add_rho(variables.p, state.diagonal, width)
    b = -_mean(variables.p)
    m = active = len(state.order)
    visits = unshrunk = run = 0
    for count in range(1, _MOST_SWEEPS + 1):
        sweep = _sweep(X, variables, state, active, b, square + rho)
        if not intercept.free:
            _step_total(state.sums, b, rho, square, intercept.constant)
        if count == 1:
            first = sweep.typical
            forecast = _forecast(state, sweep, width, pivot, stride)
        unstable = sweep.typical > _UNSTABLE * first
        cheap = forecast * (1 + unstable * (count == 2)) <= budget
        if stride > 1 or not cheap:
            return count, active, cheap
        visits += active
        spare = pivot * _spare_pivots(state.sums, sweep.interior, width)
        if visits > budget:
            return count, active, spare < budget
        ripe = _is_ripe(sweep, first, visits > _PATIENCE * spare, (visits - unshrunk) / m)
        if ripe and 2 * (unshrunk + m) > visits:
            break
        run = 0 if sweep.overshot or unstable else run + 1
        b += rho * state.sums[_EXCESS]
        _extrapolate(X, variables, state, active, min(run / (run + _MOMENTUM_LAG), _MOST_MOMENTUM))
        active = to_front(state.order, active, state.violations, -sweep.typical)
        if ripe or visits - unshrunk > _UNSHRINK * m:
            active = m
            unshrunk = visits
    return count, active, True
