"""The point of `newton`, and its compiled passes over all variables: margins and screening.

About a centre β⁰, a variable with the margin m has the multiplier that maximises

    −β·m − ½·c·β² − ½·(h / width)·(β − β⁰)²     over its box.

That is β = clip(z), with z = (1 − c·σ)·β⁰ − σ·m and σ = 1 / (c + h / width).
"""

from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import inner, jit
from svmopt.arrays.rows import Raw, add_row, dot
from svmopt.backends.native.common import Fields, Positions, Variables
from svmopt.qp.loss import curvature_at


class Iterate(NamedTuple):
    """The method's point."""

    theta: Array  # w, each group's intercept, and a 0 for the variables in no group
    centre: Array  # β⁰
    beta: Array
    margins: Array  # up to date for the chosen variables
    combination: Array  # Xᵀβ and each Σβ, in θ's places; last, pᵀβ + ½ Σ c·β²


@inner
def proximal(width: float, c: float, h: float, centre: float) -> tuple[float, float]:
    """σ, and z at a margin of 0."""
    if c == 0.0:
        return width / h, centre
    sigma = 1.0 / (c + h / width)
    return sigma, max(1.0 - c * sigma, 0.0) * centre


@inner
def combine(
    X: Raw, row: int, place: int, p: float, c: float, old: float, new: float, combination: Array
) -> None:
    """Keep the combination in step with a change in one β, whose intercept is θ[place]."""
    change = new - old
    add_row(X, row, change, combination)
    combination[place] += change
    combination[len(combination) - 1] += change * (p + c * (old + new) / 2 if c != 0.0 else p)


@jit
def margins(
    X: Raw, fields: Fields, theta: Array, d: int, first: int, last: int, out: Array
) -> None:
    """m = x·w + b + p, for a range of the `Variables`."""
    variables = Variables(*fields)
    b = theta[d:]
    for j in range(np.uint64(first), np.uint64(last)):
        out[j] = dot(X, variables.rows[j], theta) + b[variables.group[j]] + variables.p[j]


@jit
def screen(
    X: Raw,
    d: int,
    variables_fields: Fields,
    iterate_fields: Fields,
    earlier: Array,
    among: Positions,
    h: float,
    reach: float,
    constraints: tuple[int, int],
    curved: bool,
    kept: Positions,
) -> int:
    """List the variables that a margin change of `reach` could free; put the others on a bound.

    The change may start anywhere between the `earlier` margins and the present ones. The range of
    `constraints` is always listed: one that was broken unseen would cost a round. Where
    others are `curved`, so is each variable with no curvature, whose overshoot theirs would hide.
    """
    rows, group, p, lo, hi, curvature = Variables(*variables_fields)
    _, centre, beta, present, combination = Iterate(*iterate_fields)
    count = 0
    for j in among:
        least = min(present[j], earlier[j]) - reach
        most = max(present[j], earlier[j]) + reach
        c = curvature_at(curvature, j)
        sigma, z = proximal(hi[j] - lo[j], c, h, centre[j])
        near = (sigma * least < z - lo[j]) & (sigma * most >= z - hi[j])
        near |= (constraints[0] <= j) & (j < constraints[1]) | curved & (c == 0.0)
        bound = hi[j] if most < 0.0 else lo[j]  # finite unless it is near, as z is in the box
        kept[np.uint64(count)] = j
        count += near
        if (beta[j] != bound) & (not near):
            combine(X, rows[j], d + group[j], p[j], c, beta[j], bound, combination)
            beta[j] = bound
    return count
