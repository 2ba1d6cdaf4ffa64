"""A model to be trained: its canonical QP, and how that QP's answers read in the user's terms."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmopt.core.arrays import EPS, Array, as_number
from svmopt.core.canonical import Canonical, Point
from svmopt.core.decision import DecisionFunction, kernel_expansion
from svmopt.core.errors import InputError
from svmopt.problems.space import Space


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """What a builder returns. It refers to the caller's X, so leave X as it is meanwhile."""

    task: str  # the builder's name
    space: Space
    qp: Canonical
    C: float | None = None
    classes: NDArray[Any] | None = None
    lam: float | None = None  # at 0, `qp` holds the weights alone and `solve` finds a C
    level: float = 0.0  # taken from regression targets that lie far from 0

    def __repr__(self) -> str:
        name, value = ("C", self.C) if self.lam is None else ("lam", self.lam)
        setting = "" if value is None else f", {name}={value:g}"
        shape = f"{self.space.n_rows} x {self.space.n_features}"
        return f"Problem({self.task}, {shape}, kernel={self.qp.gram.kernel.name}{setting})"

    @property
    def unit(self) -> float:
        """The stated objective over the canonical one: with `lam`, mean hinge + lam·‖w‖²."""
        return 2 * self.lam if self.lam else 1.0

    def with_C(self, C: float) -> "Problem":
        """The same rows and kernel at another C."""
        if self.C is None:
            raise InputError(f"{self.task} has no C to vary")
        C = as_number(C, "C", above=0, inf=self.task == "classification")
        if math.isinf(self.C) or math.isinf(C):
            if math.isinf(self.C):
                raise InputError(
                    "a hard margin has no C to vary; build the problem with a finite C"
                )
            ends = np.copysign(C, -self.qp.p)
            qp = replace(self.qp, lo=np.minimum(ends, 0), hi=np.maximum(ends, 0))
        else:
            qp = self.qp.with_box_times(C / self.C)
        return replace(self, qp=qp, C=C, lam=None)

    def margin_unit(self, b: Array) -> float:
        """ρ, which ν-classification divides its model by so that its margins are at ±1."""
        rho = float(b[1] - b[0]) / 2 if self.task == "nu_classification" else 1.0
        return rho if rho > 0 else 1.0

    def dual_coef(self, point: Point) -> Array:
        """The coefficient of each of the user's rows."""
        assert point.b is not None
        coef = self.qp.by_row(point.beta) / self.margin_unit(point.b)
        if self.space.kept is None:
            return coef
        everyone = np.zeros(self.space.n_rows)
        everyone[self.space.kept] = coef
        return everyone

    def decision_function(self, point: Point, norm: float) -> DecisionFunction:
        """The function of a certified point. `norm` is its ‖f‖, and at 0 f is left out."""
        assert point.b is not None
        space, gram, rho = self.space, self.qp.gram, self.margin_unit(point.b)
        b = float(point.b.sum()) / max(1, len(point.b)) / rho + self.level
        coef = self.qp.by_row(point.beta)
        if self.task == "one_class" and norm:  # rounding must not push boundary rows outside
            size = norm if gram.linear else np.abs(coef) @ np.sqrt(np.abs(gram.diagonal))
            b += 64 * EPS * (abs(b) + size * math.sqrt(gram.largest))
        if point.w is not None:
            w = point.w / rho
            w, b = (w[:-1], b + float(w[-1])) if space.intercept == "penalized" else (w, b)
            return DecisionFunction(gram.kernel, space.n_features, w, b, shift=gram.shift)
        support = np.flatnonzero(coef * bool(norm))
        coef = coef[support] / rho
        b += gram.kernel.offset * float(coef.sum())
        return kernel_expansion(gram, space.n_features, support, coef, b, space.numbers(support))

    def variables(self, dual_coef: Array) -> tuple[Array, float]:
        """β for the user's coefficients, and the ρ that undoes `margin_unit`."""
        qp, coef = self.qp, self.space.pick(dual_coef)
        if self.task == "nu_classification":
            rho = float(np.abs(qp.sums).sum() / (np.abs(coef).sum() or 1.0))
            return coef * rho, rho
        return qp.split(coef), 1.0

    def primal_point(self, beta: Array, w: Array | None, b: float | None) -> Point:
        """The canonical point of a model whose w and b are in the user's terms."""
        if b is None:
            return Point(beta, w)
        if w is not None and self.space.intercept == "penalized":
            w = np.append(w, b)
        if w is not None and self.qp.gram.shift is not None:
            b += float(w @ self.qp.gram.shift)
        return Point(beta, w, np.full(len(self.qp.sums), b - self.level))
