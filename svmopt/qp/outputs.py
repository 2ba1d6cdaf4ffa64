"""The outputs of one linear model, stated at once on the user's own rows.

Each output is the canonical QP that `classification` or `regression` would build with a penalised
intercept or none. Here X is not copied for the constant feature, and may be float32: its values
are exact in float64, in which all arithmetic is done.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from svmopt.arrays.checks import EPS, Array
from svmopt.arrays.jit import inner, jit
from svmopt.arrays.rows import Raw, Rows, add_row, dot_and_size, frozen, largest_size
from svmopt.kernels.gram import Gram
from svmopt.qp.loss import clip, maximiser
from svmopt.qp.penalty import Penalty
from svmopt.qp.rounding import (
    combination_error,
    inner_product_noise,
    margin_error,
    stationarity_error,
)
from svmopt.qp.terms import MarginSums, Residuals, Terms, margin_sums

NO_COEF = np.zeros(0)
_L1 = Penalty(l1=1.0, l2=0.0)
_CHUNK = 4096  # rows; their variables stay in the cache until they are summed
_CLEAR = 2  # errors; a variable at 0 whose margin is met by so many adds exactly 0 to every sum


class Output(NamedTuple):
    """minimise R(w) + Σ cost_i·(the distance of w·(x_i, constant) from row i's `interval`)."""

    y: Array  # a regression's targets, or the numbers of the classes
    weights: Array
    constant: float  # the last feature of every row; 0 if there is no intercept
    positive: float  # the class that is; NaN in a regression
    positive_cost: float  # of a row of that class, at a weight of 1
    cost: float  # of any other row
    epsilon: float


@dataclass(frozen=True, eq=False)
class Outputs:
    """Problems on the same rows, with the same weights and constant feature."""

    rows: Rows
    each: list[Output]
    squared: bool = True  # whether each distance is
    l1: bool = False  # whether R is ‖w‖₁, and not ½‖w‖²; only with a squared loss

    @cached_property
    def norms(self) -> Array:
        """Each row's square, and at least that where float32 has lost some of it to underflow."""
        lost = self.rows.d * float(np.finfo(self.rows.matrix.dtype).tiny)
        return self.rows.norms + (self.each[0].constant ** 2 + lost)

    @cached_property
    def factor(self) -> Rows:
        """Rows with the same inner products, and no more columns than rows."""
        return Gram.of_features(self.rows).factor()


class Offer(NamedTuple):
    """A backend's point of one output."""

    w: Array  # the constant feature's weight is last
    coef: Array  # each row's β; with `NO_COEF`, those that a squared loss asks for at w
    iterations: int
    solver: str


# Certifies an offer for the output of that number, and says whether no better one is needed.
Settles: TypeAlias = Callable[[int, Offer], bool]


@inner
def interval(output: Output, i: Any) -> tuple[float, float, float]:
    """The scores between which row i has no loss, and twice its cost: 1/c, if that is squared."""
    y = output.y[i]
    weight = 2 * output.weights[i]
    if math.isnan(output.positive):
        return y - output.epsilon, y + output.epsilon, weight * output.cost
    if y == output.positive:
        return 1.0, np.inf, weight * output.positive_cost
    return -np.inf, -1.0, weight * output.cost


@inner
def _write(out: Array, place: int, values: tuple[float, ...]) -> None:
    for row in range(len(values)):
        out[row, place] = values[row]


@jit
def _variables(
    X: Raw,
    norms: Array,
    fields: Any,
    w: Array,
    coef: Array,
    settings: tuple[bool, float, float],
    first: int,
    out: Array,
    combination: Array,
) -> tuple[int, float, float]:
    """Write the arguments of `margin_sums` for a chunk of rows, and add their Xᵀβ.

    The `settings` are whether the loss is squared, a factor on β, and a score's relative error.
    Returns the number of variables written, their Σ |β|·‖x‖, and the rows' loss at w = 0.
    """
    output = Output(*fields)
    squared, scale, noise = settings
    b = output.constant * w[-1]
    count = 0
    mass = 0.0
    at_zero = 0.0
    for i in range(np.uint64(first), np.uint64(min(first + _CHUNK, len(norms)))):
        low, high, slope = interval(output, i)
        if slope == 0.0:
            continue
        distance = abs(clip(0.0, low, high))
        at_zero += slope / 2 * (distance**2 if squared else distance)
        width = np.inf if squared else slope / 2
        score, size = dot_and_size(X, i, w)
        score += b
        given = coef[i] if len(coef) else 0.0
        for sign, p, lo, hi in ((1.0, -low, 0.0, width), (-1.0, -high, -width, 0.0)):
            margin = score + p
            error = margin_error(noise * (size + abs(b)), p, 0.0)
            if math.isinf(p) or (sign * margin > _CLEAR * error and given == 0.0):
                continue
            beta = clip(given, lo, hi) if len(coef) else maximiser(margin, lo, hi, 1 / slope)
            beta *= scale
            _write(out, count, (margin, error, beta, lo, hi, 1 / slope))
            count += 1
            mass += abs(beta) * np.sqrt(norms[i])
            add_row(X, i, beta, combination)
            combination[-1] += beta * output.constant
    return count, mass, at_zero


class _Sums(NamedTuple):
    """What a pass over the rows finds of a point."""

    margins: MarginSums
    combination: Array  # Xᵀβ
    drift: float  # how far that may be off
    mass: float
    at_zero: float  # the objective of w = 0


def _sums(outputs: Outputs, output: int, offer: Offer, scale: float) -> _Sums:
    """With β multiplied by `scale`."""
    X = outputs.rows
    fields = tuple(outputs.each[output])
    settings = outputs.squared, scale, EPS * inner_product_noise(X.size / X.n + 1, X.sparse)
    out = np.empty((6, 2 * min(X.n, _CHUNK)))
    written = frozen(out)
    combination = np.zeros(X.d + 1)
    totals: Any = None
    for first in range(0, X.n, _CHUNK):
        found = _variables(
            X.raw, outputs.norms, fields, offer.w, offer.coef, settings, first, out, combination
        )
        size = found[0]
        boxed = written[2, :size], written[3, :size], written[4, :size]
        curvature = written[5, :size] if outputs.squared else None
        chunk = found + margin_sums(out[0, :size], out[1, :size], *boxed, curvature)
        totals = chunk if totals is None else tuple(map(operator.add, totals, chunk))
    count, mass, at_zero, *margins = totals
    drift = combination_error(count, mass)
    return _Sums(MarginSums._make(margins), combination, drift, mass, at_zero)


def measure_output(outputs: Outputs, output: int, offer: Offer) -> tuple[Terms, float]:
    """What `measure` would find of a point, and the objective of w = 0."""
    w = offer.w
    square = float(w.dot(w))
    sums = _sums(outputs, output, offer, 1.0)
    if outputs.l1:  # β is scaled until Xᵀβ is surely in the ball, as by `into_ball`
        largest = largest_size(sums.combination) + sums.drift
        sums = _sums(outputs, output, offer, 1 / largest) if largest > 1 else sums
        penalty = _L1.value(w, square)
        bracket = _L1.l1_gap(w, sums.combination)
        error = sums.drift * penalty
        residual = bracket and bracket / max(bracket, penalty)
    else:
        difference = sums.combination - w
        apart = math.sqrt(difference.dot(difference))
        penalty = square / 2
        bracket = apart**2 / 2
        error = stationarity_error(apart, sums.drift, 1.0)
        residual = apart and apart / max(math.sqrt(square), apart)
    terms = Terms(
        margins=sums.margins,
        summands=2 * outputs.rows.n + len(w),
        penalty=penalty,
        square=square,
        mass=sums.mass,
        residuals=Residuals(residual, 0.0, 0.0, sums.margins.complementarity),
        own_w=True,
        stationarity=bracket,
        stationarity_error=error,
        modulus=0.0 if outputs.l1 else 1.0,
        direct_dual=0.0,  # that of β = 0
    )
    return terms, sums.at_zero
