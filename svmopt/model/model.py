"""`Model`: a decision function, and all else that turns a user's rows into predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, as_matrix, check_names
from svmopt.arrays.given import as_given
from svmopt.arrays.lazy import is_lazy, map_rows
from svmopt.arrays.memory import allocating
from svmopt.arrays.rows import checked_rows
from svmopt.errors import InputError
from svmopt.kernels.formula import Kernel
from svmopt.model.calibration import Calibration
from svmopt.model.decision import DecisionFunction
from svmopt.model.expansion import Expansion
from svmopt.model.rules import RULES, Rule
from svmopt.model.scaling import Scaling
from svmopt.model.state import State

_HELD_SCORES = 2**21  # 16 MiB: more rows than have so many scores are decided a chunk at a time

_KERNEL = ("name", "gamma", "degree", "coef0")
_EXPANSION = (
    *("n_features", "intercept", "coef", "vectors", "w", "shift"),
    *("support", "n_support", "prepared"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Rows pass through `scaling`, `function` and `rule`, once their names are checked.

    A `Solution` is a model with its proof, and an estimator holds a model with its `Fit`s.
    """

    task: str  # its row in the table of tasks
    expansion: Expansion
    rule: Rule
    features: tuple[str, ...] | None = None  # column names, if X was a data frame
    scaling: Scaling | None = None
    calibration: Calibration | None = None  # from scores to probabilities

    def __repr__(self) -> str:
        vectors = self.expansion.coef.shape[1]
        return f"Model({self.task}, kernel={self.kernel.name}, {vectors} support vectors)"

    @property
    def function(self) -> DecisionFunction:
        """The scores of rows that are already scaled."""
        return self.expansion.function

    @property
    def kernel(self) -> Kernel:
        """The kernel, with gamma as a number."""
        return self.expansion.kernel

    @property
    def n_features(self) -> int:
        """The width of a row to be scored."""
        return self.expansion.n_features

    @property
    def classes(self) -> NDArray[Any] | None:
        """The labels that can be predicted: −1 and 1 for one class, and None for regression."""
        classes: NDArray[Any] | None = self.rule.classes
        return classes

    def decision_function(self, X: Any) -> Any:
        """f(x) + b for each row. Like `predict`, it is lazy on a Dask array or data frame.

        The shape is (rows,) for one output, or else (rows, outputs).
        """
        check_names(X, self.features)
        if is_lazy(X):
            return map_rows(self._bare()._scores, X, float, len(self.expansion.intercept))
        return self._scores(X)

    def predict(self, X: Any) -> Any:
        """Labels, targets, or for one class +1 inside and −1 outside. A score of 0 is positive."""
        check_names(X, self.features)
        if is_lazy(X):
            dtype = float if self.classes is None else self.classes.dtype
            return map_rows(self._bare().predict, X, dtype)
        return self._reduced(X, self.rule.decide)

    def class_scores(self, X: Any) -> Array:
        """With more than two classes, a score for each; otherwise the one score of each row."""
        check_names(X, self.features)
        return self._reduced(X, self.rule.by_class)

    def probabilities(self, X: Any) -> Array:
        """For each row, a probability for each of `classes`."""
        if self.calibration is None:
            raise InputError("the model was trained without probabilities")
        check_names(X, self.features)
        return self._reduced(X, self.calibration)

    def _bare(self) -> "Model":
        """Only what Dask's workers need."""
        return Model(self.task, self.expansion, self.rule, self.features, self.scaling)

    def _scores(self, X: Any) -> Array:
        return self.expansion.function(X if self.scaling is None else self.scaling(X))

    def _reduced(self, X: Any, reduce: Callable[[Array], NDArray[Any]]) -> NDArray[Any]:
        """reduce(scores), without holding a score for every row and output."""
        outputs = len(self.expansion.intercept)
        if outputs == 1:
            return reduce(self._scores(X))
        with allocating:
            numeric = self.kernel.function is None
            X = as_matrix(X) if numeric else as_given(X, like=self.expansion.vectors)
            step = max(1, _HELD_SCORES // outputs)
            if X.shape[0] <= step:
                return reduce(self._scores(X))
            if numeric:  # so that an error names the caller's row, not a chunk's
                X = checked_rows(X).matrix
            starts = range(0, X.shape[0], step)
            return np.concatenate([reduce(self._scores(X[i : i + step])) for i in starts])

    def widened(self, n_features: int) -> Self:
        """The same model for rows with more features, all of which were 0 in training."""
        scaling = None if self.scaling is None else self.scaling.widened(n_features)
        expansion = self.expansion.widened(n_features)
        return replace(self, expansion=expansion, features=None, scaling=scaling)

    def state(self) -> State:
        """What is stored of the model."""
        kernel = {name: getattr(self.kernel, name) for name in _KERNEL}
        if self.kernel.function is not None:
            kernel["function"] = self.kernel.function
        state = {
            "task": self.task,
            "kernel": kernel,
            **{name: getattr(self.expansion, name) for name in _EXPANSION},
            "rule": self.rule.name,
            "classes": self.rule.classes,
            "tie": self.rule.tie,
            "features": self.features,
        }
        if self.scaling is not None:
            state["scaling.centre"] = self.scaling.centre
            state["scaling.scale"] = self.scaling.scale
        if self.calibration is not None:
            state["calibration.A"] = self.calibration.A
            state["calibration.B"] = self.calibration.B
        return state

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The inverse of `state`. It trusts what it is given: a file is checked beforehand."""
        return cls(**cls._arguments(state))

    @classmethod
    def _arguments(cls, state: State) -> dict[str, Any]:
        """The constructor's arguments. A subclass adds its own."""
        kernel = Kernel(**state["kernel"])
        scaled = "scaling.scale" in state
        sigmoids = [state[name] for name in ("calibration.A", "calibration.B") if name in state]
        return {
            "task": state["task"],
            "expansion": Expansion(kernel, **{name: state[name] for name in _EXPANSION}),
            "rule": RULES[state["rule"]](state["classes"], state["tie"]),
            "features": state["features"],
            "scaling": Scaling(state["scaling.centre"], state["scaling.scale"]) if scaled else None,
            "calibration": Calibration(*sigmoids) if sigmoids else None,
        }
