"""How the answers to the joint multiclass problem read in the user's terms."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, as_floats
from svmopt.errors import InputError
from svmopt.model.decision import DecisionFunction
from svmopt.problems.problem import Problem, moderate
from svmopt.qp.canonical import Point
from svmopt.qp.forms import NO_MULTIPLIERS
from svmopt.qp.joint import Joint


@dataclass(frozen=True, eq=False, repr=False)
class JointProblem(Problem):
    """What `crammer_singer` returns. Its model has an output for each class."""

    qp: Joint  # type: ignore[assignment]

    def with_C(self, C: float) -> Problem:
        assert self.C is not None
        C = moderate(C, "C")
        return replace(self, qp=self.qp.with_cost_times(C / self.C), C=C)

    def dual_coef(self, verdict: Any) -> Array:
        everyone = np.zeros((self.data.n_rows, self.qp.k))
        everyone[slice(None) if self.data.kept is None else self.data.kept] = verdict.beta
        return everyone

    def decision_function(self, verdict: Any) -> DecisionFunction:
        d = self.data.n_features
        b = verdict.w[:, d].copy() if self.data.intercept == "penalized" else np.zeros(self.qp.k)
        return DecisionFunction(self.qp.gram.kernel, d, verdict.w[:, :d].copy().T, b)

    def checked_coef(self, given: Any, name: str) -> Array:
        return _shaped(given, name, rows=self.data.n_rows, classes=self.qp.k)

    def variables(self, dual_coef: Array, constraint_coef: Any = None) -> tuple[Array, float]:
        return self.data.pick(dual_coef), 1.0

    def primal_point(self, beta: Array, w: Array | None, b: Any) -> Point:
        penalized = w is not None and self.data.intercept == "penalized"
        return Point(beta, np.column_stack([np.asarray(w), b]) if penalized else w)

    def point_of(self, alpha: Any, dual_coef: Any, w: Any, b: Any) -> Point:
        """The point of a model that is given as a `Solution` would hold it."""
        qp = self.qp
        beta = self._given_beta(alpha, dual_coef)
        b = None if b is None else _shaped(b, "b", classes=qp.k)
        if w is None and b is None:
            return Point(beta)
        d = self.data.n_features
        w = qp.combine(beta)[:, :d] if w is None else _shaped(w, "w", classes=qp.k, features=d)
        penalized = self.data.intercept == "penalized"
        if not penalized and np.any(b):
            raise InputError('b must be 0 with intercept="none"')
        if penalized and b is None and not len(beta):
            raise InputError("a penalised intercept is part of the model; give b with w")
        return self.primal_point(beta, w, beta.sum(axis=0) if b is None else b)

    def _given_beta(self, alpha: Any, dual_coef: Any) -> Array:
        if alpha is None and dual_coef is None:
            return NO_MULTIPLIERS
        given, name = (dual_coef, "dual_coef") if alpha is None else (alpha, "alpha")
        coef = self.checked_coef(given, name)
        beta, _ = self.variables(coef)
        if np.count_nonzero(beta) < np.count_nonzero(coef):
            raise InputError("a row whose weight is zero has a multiplier that is not")
        if alpha is None:
            return beta
        return np.where(np.arange(self.qp.k) == self.qp.codes[:, None], beta, -beta)


def _shaped(values: Any, name: str, **sizes: int) -> Array:
    """Finite numbers, with these axes."""
    array = as_floats(values, name)
    shape = tuple(sizes.values())
    if array.shape != shape:
        axes = ", ".join(sizes)
        raise InputError(f"{name} must have the shape {shape}, of ({axes}), not {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} contains NaN or infinity")
    return array
