"""A model to be trained: its canonical QP, and how that QP's answers read in the user's terms."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, as_number, as_vector
from svmopt.arrays.layout import exact_sum
from svmopt.errors import InputError
from svmopt.model.decision import DecisionFunction, kernel_expansion
from svmopt.problems.training_set import TrainingSet
from svmopt.qp.canonical import Canonical, Kind, Point
from svmopt.qp.verdict import Verdict

EXTREME = 1e40  # beyond this, or its reciprocal, squares of objectives leave float64's range


def moderate(value: Any, name: str, inf: bool = False) -> float:
    """A positive number that objectives can be computed with; ∞ too, if `inf`."""
    number = as_number(value, name, above=0, inf=inf)
    if not 1 / EXTREME <= number <= EXTREME and math.isfinite(number):
        raise InputError(f"{name} must be between {1 / EXTREME:g} and {EXTREME:g}, not {number:g}")
    return number


@dataclass(frozen=True, eq=False)
class Origin:
    """What a study knows of a problem besides its mathematics."""

    data: str  # the data set's name
    parameters: dict[str, Any]  # the builder's, as plain values
    test: tuple[Any, Any] | None = None  # X and y, for metrics


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """What a builder returns. It refers to the caller's X, so leave X as it is meanwhile."""

    task: str  # the builder's name
    data: TrainingSet
    qp: Canonical
    C: float | None = None
    classes: NDArray[Any] | None = None
    lam: float | None = None  # at 0, `qp` holds the weights alone and `solve` finds a C
    origin: Origin | None = None
    constraint_scales: Array | None = None  # what each row of A·w ≤ h was multiplied by

    def __repr__(self) -> str:
        name, value = ("C", self.C) if self.lam is None else ("lam", self.lam)
        setting = "" if value is None else f", {name}={value:g}"
        shape = f"{self.data.n_rows} x {self.data.n_features}"
        return f"Problem({self.task}, {shape}, kernel={self.qp.gram.kernel.name}{setting})"

    @property
    def unit(self) -> float:
        """The stated objective over the canonical one: with `lam`, mean hinge + lam·‖w‖²."""
        return 2 * self.lam if self.lam else 1.0

    def on(self, data: TrainingSet) -> "Problem":
        """This problem on the same rows as another training set holds them."""
        if self.constraint_scales is not None:  # its QP has rows of its own, and no kernel values
            return self
        return replace(self, data=data, qp=replace(self.qp, gram=data.gram))

    def with_C(self, C: float) -> "Problem":
        """The same rows and kernel at another C."""
        if self.C is None:
            raise InputError(f"{self.task} has no C to vary")
        C = as_number(C, "C", above=0, inf=self.qp.kind is not Kind.NU_TUBE)
        if self.qp.hard:
            raise InputError(
                "a hard margin or tube has no C to vary; build the problem with a finite C"
            )
        qp = self.qp.with_equal_costs(C) if math.isinf(C) else self.qp.with_cost_times(C / self.C)
        return replace(self, qp=qp, C=C, lam=None)

    @property
    def level(self) -> float:
        """What was taken from regression targets that lie far from 0."""
        return self.qp.level

    def dual_coef(self, verdict: Verdict) -> Array:
        """The coefficient of each of the user's rows."""
        coef = self.qp.by_row(verdict.beta)[: self.data.gram.n] / verdict.held.unit
        if self.data.kept is None:
            return coef
        everyone = np.zeros(self.data.n_rows)
        everyone[self.data.kept] = coef
        return everyone

    def particulars(self, verdict: Any) -> dict[str, Any]:
        """The fields of a `Solution` that only some problems fill in."""
        if self.constraint_scales is None:
            return {}
        return {"constraint_coef": verdict.beta[self.qp.of_constraints] * self.constraint_scales}

    def decision_function(self, verdict: Verdict) -> DecisionFunction:
        """The function that was certified. If the optimum vanished, that has no f."""
        data = self.data
        gram = self.qp.gram
        rho = verdict.held.unit
        b = verdict.held.intercept
        if verdict.w is not None:
            w = verdict.w / rho
            if data.intercept == "penalized":
                b = float(w[-1])
                w = w[:-1]
            return DecisionFunction(gram.kernel, data.n_features, w, b, shift=gram.shift)
        coef = self.qp.by_row(verdict.beta)
        support = np.flatnonzero(coef * (not verdict.vanished))
        coef = coef[support] / rho
        if gram.kernel.offset:
            b = gram.kernel.offset * math.fsum(coef)
        return kernel_expansion(gram, data.n_features, support, coef, b, data.numbers(support))

    def checked_coef(self, given: Any, name: str) -> Array:
        """A user's array, which goes by `name`, if it has the shape of `dual_coef`."""
        return as_vector(given, self.data.n_rows, name)

    def variables(self, dual_coef: Array, constraint_coef: Any = None) -> tuple[Array, float]:
        """β for the user's coefficients, and the ρ that a ν classifier was divided by.

        The constraints get 0, unless `constraint_coef` has a multiplier for each.
        """
        qp = self.qp
        coef = self.data.pick(dual_coef)
        if (scales := self.constraint_scales) is not None:
            known = np.shape(constraint_coef) == scales.shape
            coef = np.concatenate([coef, (constraint_coef if known else 0.0) / scales])
        if qp.kind is Kind.NU_CLASSIFIER:
            rho = float(np.abs(qp.sums).sum() / (np.abs(coef).sum() or 1.0))
            return coef * rho, rho
        return qp.split(coef), 1.0

    def primal_point(self, beta: Array, w: Array | None, b: float | None) -> Point:
        """The canonical point of a model whose w and b are in the user's terms."""
        if b is None:
            return Point(beta, w)
        if w is not None and self.data.intercept == "penalized":
            w = np.append(w, b)
        if w is not None and self.qp.gram.shift is not None:
            b = exact_sum([b, -self.level], w, self.qp.gram.shift)
        else:
            b -= self.level
        return Point(beta, w, np.full(len(self.qp.sums), b))
