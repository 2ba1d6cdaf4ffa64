"""A model's scores and margins on the training rows, each with a bound on its rounding error."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svmopt.arrays.checks import EPS, LONG, LONG_EPS, Array, Index
from svmopt.arrays.jit import jit
from svmopt.arrays.rows import frozen
from svmopt.kernels.gram import Gram
from svmopt.qp import extended
from svmopt.qp.canonical import Canonical
from svmopt.qp.feasible import InBall
from svmopt.qp.rounding import (
    combination_error,
    inner_product_noise,
    kernel_score_error,
    margin_error,
    summing,
    value_noise,
)
from svmopt.qp.terms import MarginSums, margin_sums

# Between distant rows an RBF exponent's error grows with the exponent: 25 times, where the
# values are 1e-10. Smaller values count as that.
_LARGEST_EXPONENT = 25
_LEAST_VALUE = 1e-10


@jit
def _sizes(coef: Array, roots: Array) -> tuple[int, float, float]:
    """The number of coefficients that are not 0, and the `mass` and `spread` of `Scores`."""
    count = 0
    mass = 0.0
    squares = 0.0
    for i in range(len(coef)):
        length = abs(coef[i]) * roots[i]
        count += coef[i] != 0.0
        mass += length
        squares += length * length
    return count, mass, math.sqrt(squares)


@dataclass(frozen=True, eq=False)
class Scores:
    """f on each row, without the intercept, for coefficients `coef` and perhaps a w."""

    gram: Gram
    coef: Array
    values: Array
    errors: Array  # |values − the true f| is at most this
    mass: float  # Σ|coef|·‖φ(x)‖: what ‖f‖ would be if all rows pointed one way
    spread: float  # sqrt(Σ coef²·‖φ(x)‖²): what it would be if they were orthogonal
    w: Array | None = None  # a linear model carries its own
    combination: Array | None = None  # Xᵀ·coef
    # How far Σ coef·φ(x), as computed, may be from that of a feasible β; under L1, in any entry.
    drift: float = 0.0
    extended: Index | None = None  # the rows whose values were summed in extended precision

    @classmethod
    def of(
        cls, qp: Canonical, coef: Array, w: Array | None, ball: InBall | None = None
    ) -> "Scores":
        """In float64. Without its own w, a linear model is the one that goes with Xᵀ·coef."""
        gram = qp.gram
        if not gram.linear:
            return cls.of_values(gram, coef, gram.times(coef))
        count, mass, spread = _sizes(frozen(coef), gram.roots)
        X = gram.rows
        combination = X.combine(coef) if ball is None else ball.combination
        w = qp.penalty.weights(combination) if w is None else w.copy()
        data = qp.data_rows  # the constraints have errors of their own
        noise = EPS * inner_product_noise(data.size / data.n, data.sparse)
        values, errors = X.times_with_sizes(w, noise)
        drift = combination_error(count, mass) if ball is None else ball.error
        return cls(gram, coef, values, errors, mass, spread, w, combination, drift)

    @classmethod
    def of_values(cls, gram: Gram, coef: Array, values: Array) -> "Scores":
        """A kernel model's, from K·coef as an engine computes it in float64."""
        count, mass, spread = _sizes(frozen(coef), gram.roots)
        errors = kernel_score_error(value_noise(gram), gram.roots, count, mass)
        return cls(gram, coef, values, errors, mass, spread)

    @property
    def square(self) -> float:
        """‖f‖²."""
        return float((self.coef * self.values).sum() if self.w is None else self.w @ self.w)

    @property
    def jitter(self) -> Any:
        """How far rounding the coefficients to float64 typically moves a kernel model's scores."""
        return EPS * self.spread * self.gram.roots if self.w is None else 0.0

    def scaled(self, growth: float) -> "Scores":
        """Those of the model times `growth`. A linear model's multipliers stay as they are."""
        grown = replace(self, values=self.values * growth, errors=self.errors * growth)
        if self.w is not None:
            return replace(grown, w=self.w * growth)
        coef = self.coef * growth
        return replace(grown, coef=coef, mass=self.mass * growth, spread=self.spread * growth)

    def sharpened(self, rows: Index, total: float | None) -> Iterator["Scores"]:
        """The same with smaller errors, at ever greater cost.

        `rows` are those whose errors matter, and `total` is what Σ coef should be, if anything.
        """
        if self.w is not None:
            scores = self._with_extended_combination()
            yield scores if total is None else scores.summing_to(total)
            return
        if self.gram.kernel.name == "rbf":
            errors = self._errors_by_size()
            if errors[rows].sum() < self.errors[rows].sum() / 2:
                yield replace(self, errors=errors)
        yield self.in_extended_precision(rows)

    def _errors_by_size(self) -> Array:
        """For RBF, whose values are never negative and may mostly be far below 1."""
        noise = value_noise(self.gram) + summing(int(np.count_nonzero(self.coef)))
        sizes = self.gram.times(np.abs(self.coef)) + _LEAST_VALUE * self.mass
        return np.asarray(_LARGEST_EXPONENT * EPS * noise * sizes)

    def _with_extended_combination(self) -> "Scores":
        support = np.flatnonzero(self.coef)
        combination = extended.combination(self.gram, support, self.coef[support])
        drift = combination_error(len(support), self.mass, LONG_EPS)
        if self.gram.shift is not None:  # centring may have rounded each entry of X
            drift += EPS / 2 * self.mass
        return replace(self, combination=combination, drift=drift)

    def summing_to(self, total: float) -> "Scores":
        """These, with the drift of the row that has to make up what Σ coef lacks of `total`."""
        lack = abs(float(self.coef.sum(dtype=LONG) - total))
        longest = float(self.gram.roots.max(where=self.coef != 0, initial=0.0))
        return replace(self, drift=self.drift + lack * longest)

    def in_extended_precision(self, rows: Index, unit: float = 1.0) -> "Scores":
        """A kernel model's scores on these rows. The user holds coef / `unit`, rounded."""
        gram = self.gram
        support = np.flatnonzero(self.coef)
        coef = (self.coef[support] / unit).astype(LONG) * unit
        values = extended.product(gram, rows, support, coef)
        errors = (extended.product_noise(gram) * self.mass * gram.roots)[rows]
        errors += 2 * EPS * np.abs(values)
        errors += EPS * gram.kernel.offset * abs(float(coef.sum()))  # b is that sum, rounded
        better = errors < self.errors[rows]
        rows = rows[better]
        every_value = self.values.copy()
        every_value[rows] = values[better]
        every_error = self.errors.copy()
        every_error[rows] = errors[better]
        return replace(self, values=every_value, errors=every_error, extended=rows)


@jit
def _margins(
    scores: Array, errors: Array, p: Array, b: float, largest_b: float, more: float, out: Array
) -> None:
    for first in range(0, len(p), len(scores)):
        side = slice(first, first + len(scores))
        own_p = p[side]
        margins = out[0, side]
        margin_errors = out[1, side]
        for i in range(len(own_p)):
            margins[i] = scores[i] + own_p[i] + b
            margin_errors[i] = margin_error(errors[i] + more, own_p[i], largest_b)


def margins_of(qp: Canonical, scores: Scores, b: Array, error: float = 0.0) -> tuple[Array, Array]:
    """Each variable's margin, and a bound on its rounding error. `error` is added to that."""
    out = np.empty((2, qp.m))
    intercepts = qp.by_group(b)
    shared = isinstance(intercepts, float)
    largest = max(map(abs, b.tolist()), default=0.0)
    values = frozen(scores.values)
    _margins(values, scores.errors, qp.p, intercepts if shared else 0.0, largest, error, out)
    if not shared:
        out[0] += intercepts
    if qp.constraints:
        assert scores.w is not None
        out[:, qp.of_constraints] = qp.polyhedron.certified_margins(scores.w)
    return out[0], out[1]


def sums_over(qp: Canonical, beta: Array, margins: Array, errors: Array) -> MarginSums:
    """The loss and the complementarity of β at these margins, with their errors."""
    return MarginSums(*margin_sums(margins, errors, frozen(beta), qp.lo, qp.hi, qp.curvature))
