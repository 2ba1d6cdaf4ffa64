"""A problem as its user stated it, and the models that can be held against it."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from svmopt.testing.oracle.arithmetic import LONG, dense
from svmopt.testing.oracle.report import Report
from svmopt.testing.oracle.sides import Sides


class _Model(NamedTuple):
    """A row of the table in the package's docstring."""

    tube: bool  # each row has two constraints
    has_C: bool
    has_nu: bool
    losses: tuple[str, ...] = ()  # the plain one and its square, if there is a choice


_HINGES = "hinge", "squared_hinge"
_TUBES = "epsilon_insensitive", "squared_epsilon_insensitive"
_MODELS = {
    "classification": _Model(tube=False, has_C=True, has_nu=False, losses=_HINGES),
    "nu_classification": _Model(tube=False, has_C=False, has_nu=True),
    "one_class": _Model(tube=False, has_C=False, has_nu=True),
    "regression": _Model(tube=True, has_C=True, has_nu=False, losses=_TUBES),
    "nu_regression": _Model(tube=True, has_C=True, has_nu=True),
}


class Oracle:
    """A problem, stated as to the builder that `task` names. X is held densely."""

    def __init__(
        self,
        task: str,
        X: Any,
        y: Any = None,
        *,
        C: float = 1.0,
        lam: float | None = None,
        loss: str | None = None,
        l1_ratio: float = 0.0,
        nu: float = 0.5,
        epsilon: Any = 0.1,
        margin: Any = 1.0,
        quantile: float = 0.5,
        constraints: Any = None,
        kernel: Any = "linear",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        intercept: str = "free",
        sample_weight: Any = None,
        class_weight: Any = None,
    ) -> None:
        if task not in _MODELS:
            raise ValueError(f"the oracle knows no task {task!r}")
        losses = _MODELS[task].losses
        if loss not in (None, "hinge", *losses):
            raise ValueError(f"the oracle knows no loss {loss!r} for {task}")
        if l1_ratio and not (losses and kernel == "linear" and 0 < l1_ratio <= 1):
            raise ValueError(f"the oracle knows no l1_ratio of {l1_ratio} for this {task}")
        if lam == 0:
            raise ValueError("lam = 0 is a linear programme, which the oracle does not judge")
        self.task = task
        self.model = _MODELS[task]
        self.C = C
        self.lam = lam
        self.squared = loss in losses[1:] and np.inf > C
        self.l1_ratio = l1_ratio
        self.nu = nu
        self.quantile = LONG(quantile)
        self.constraints = constraints
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.intercept = intercept
        self.X = dense(X)
        self.y = np.ones(len(self.X)) if task == "one_class" else np.asarray(y).ravel()
        self.epsilon = np.zeros(len(self.X), LONG) + epsilon
        self.margin = np.zeros(len(self.X), LONG) + margin
        given = np.ones(len(self.X)) if sample_weight is None else sample_weight
        self.sample_weight = np.asarray(given, float).astype(LONG)
        self.weights = self.sample_weight * self._class_weights(class_weight)
        if callable(kernel):
            self.X = dense(kernel(X, X))
            self.kernel = "precomputed"
        if self.kernel == "precomputed":
            self.X = (self.X + self.X.T) / 2

    def examine(self, model: Any) -> Report:
        """Judge a `Solution`, anything with its `dual_coef`, `w` and `b`, or a fitted estimator.

        An estimator may be scikit-learn's own. For more than two classes, see `examine_pairs`.
        """
        if not hasattr(model, "dual_coef"):
            (report,) = self.examine_pairs(model)
            return report
        coef = np.asarray(model.dual_coef) if len(model.dual_coef) else np.zeros(len(self.X))
        gamma = self.gamma_of(getattr(model, "gamma", None))
        blank = self.task == "one_class" and getattr(model, "margin", 0) == np.inf
        multipliers = getattr(model, "constraint_coef", None)
        return Sides(self, self.weights, gamma).report(coef, model.w, model.b, blank, multipliers)

    def examine_pairs(self, estimator: Any) -> list[Report]:
        """A report for each entry of an estimator's `intercept_`."""
        gamma = self.gamma_of(estimator._gamma)
        coef = dense(estimator.dual_coef_)
        everyone = np.zeros((len(coef), len(self.X)))
        everyone[:, estimator.support_] = coef
        b = estimator.intercept_
        w: Any = dense(estimator.coef_) if self.kernel == "linear" else [None] * len(b)
        if len(b) == 1:
            return [Sides(self, self.weights, gamma).report(everyone[0], w[0], b[0])]
        reports = []
        for pair, (i, j) in enumerate(itertools.combinations(range(len(coef) + 1), 2)):
            first = self.y == estimator.classes_[i]
            second = self.y == estimator.classes_[j]
            sides = Sides(self, self.weights * (first | second), gamma)
            # Among many classes, a positive score means the smaller label of the pair.
            own = first * everyone[j - 1] + second * everyone[i]
            reports.append(sides.report(-own, None if w[pair] is None else -w[pair], -b[pair]))
        return reports

    def _class_weights(self, class_weight: Any) -> Any:
        if class_weight is None:
            return 1
        factors = np.zeros(len(self.y), LONG)
        labels = np.unique(self.y[self.sample_weight > 0]).tolist()
        for label in labels:
            share = self.sample_weight[self.y == label].sum() / self.sample_weight.sum()
            balanced = class_weight == "balanced"
            factor = 1 / (len(labels) * share) if balanced else class_weight.get(label, 1)
            factors[self.y == label] = factor
        return factors

    def gamma_of(self, used: float | None) -> Any:
        """gamma as a number. The model's own rounding of "scale" is taken, once it is checked."""
        if not isinstance(self.gamma, str) or self.kernel in ("linear", "precomputed"):
            return self.gamma
        gamma: Any = 1 / LONG(self.X.shape[1])
        if self.gamma == "scale":
            shares = self.sample_weight / self.sample_weight.sum()
            X = self.X.astype(LONG) - self.X[shares.argmax(), 0]
            variance = shares @ ((X - shares @ X.mean(axis=1)) ** 2).mean(axis=1)
            gamma = gamma / variance if variance else 1
        if used is not None and abs(used - gamma) > 1e-6 * gamma:
            raise AssertionError(f'the model took gamma="{self.gamma}" for {used}, not {gamma}')
        return gamma if used is None else used
