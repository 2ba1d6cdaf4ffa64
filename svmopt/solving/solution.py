"""A trained model, with the proof of how good it is."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, Index, as_vector
from svmopt.arrays.lazy import is_lazy, lazy_accuracy
from svmopt.errors import InputError
from svmopt.model import old_pickles
from svmopt.model.metrics import accuracy, mean_squared_error, r_squared
from svmopt.model.model import Model
from svmopt.model.state import VERSION, VERSION_KEY, State, is_versioned, public
from svmopt.problems.labels import as_labels
from svmopt.problems.tasks import TASKS, Target
from svmopt.qp.certificate import Certificate
from svmopt.solving.fit_state import certificate_state, fits_from_state, fits_state
from svmopt.solving.history import table
from svmopt.solving.status import Fit, Status

_PLAIN = ("C", "margin", "attempts", "timings")  # stored as they are
_OPTIONAL = ("constraint_coef", "intercepts")  # arrays that only some problems have


@dataclass(frozen=True)
class Raw:
    """The backend's own result, before polish."""

    status: str  # in the solver's own words
    claimed: bool  # whether those words mean "solved"
    certificate: Certificate


@public
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution(Model):
    """What `solve` returns: a model with its proof. It holds no rows but the support vectors."""

    status: Status
    backend: str  # the one that ran
    dual_coef: Array  # signed, one for each row of the user's X; empty after distributed training
    margin: float  # 1/‖w‖
    certificate: Certificate
    raw: Raw
    C: float | None = None
    trivial: bool = False  # whether the optimum is f = 0
    polished: bool = False  # whether polish made this model from the backend's point
    constraint_coef: Array | None = None  # λ ≥ 0 of A·w ≤ h, if the problem has constraints
    intercepts: Array | None = None  # of each group, for a problem from `canonical`
    iterations: int = 0
    attempts: int = 0
    timings: dict[str, float] = field(default_factory=dict)  # build, solve, polish, certify
    trace: list[Any] = field(default_factory=list)  # the entries that `history` lays out

    def __repr__(self) -> str:
        size = f"{len(self.support)} support vectors"
        size = size if len(self.dual_coef) else f"{self.rounds} rounds"
        return (
            f"Solution({self.status}, backend={self.maker}, objective={self.objective:.10g}, "
            f"gap={self.certificate.gap:.1e}, {size})"
        )

    @property
    def outcome(self) -> Fit:
        """How the solve ended."""
        return Fit(
            status=self.status,
            backend=self.backend,
            iterations=self.iterations,
            certificate=self.certificate,
            trivial=self.trivial,
            polished=self.polished,
        )

    @property
    def maker(self) -> str:
        """The backend, and polish if it had a hand in the model."""
        return f"{self.backend} + polish" if self.polished else self.backend

    @property
    def rounds(self) -> int:
        """`iterations` by the name it has in distributed training: the passes over the rows."""
        return self.iterations

    @property
    def alpha(self) -> Array:
        """The size of each row's coefficient."""
        return np.abs(self.dual_coef)

    @property
    def support(self) -> Index:
        """The rows whose coefficient is not 0."""
        coef = self.dual_coef
        return np.flatnonzero(coef if coef.ndim == 1 else coef.any(axis=1))

    @property
    def w(self) -> Array | None:
        """The weight vector, or one for each class; None unless the kernel is linear."""
        return self.function.coef.T if self.kernel.name == "linear" else None

    @property
    def b(self) -> Any:
        """The intercept: a float, or for `crammer_singer` an array with one for each class."""
        b = self.function.b
        return b if isinstance(b, np.ndarray) else float(b)

    @property
    def gamma(self) -> float:
        """The kernel's gamma as a number, where it has one."""
        return self.kernel.gamma

    @property
    def objective(self) -> float:
        """The primal value of this very model."""
        return self.certificate.primal

    @cached_property
    def history(self) -> np.recarray[Any, Any]:
        """A record array: iteration, seconds, primal, dual, gap, certified."""
        return table(self.trace)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy, or R² for regression. For one class, y defaults to all inliers."""
        if is_lazy(X) and self.classes is not None and y is not None and sample_weight is None:
            return lazy_accuracy(self.score, X, y)
        predicted = np.asarray(self.predict(X))
        n = len(predicted)
        if y is None and TASKS[self.task].target is not Target.NONE:
            raise InputError("score needs y")
        weights = _scoring_weights(sample_weight, n)
        if self.classes is not None:
            return accuracy(predicted, 1 if y is None else as_labels(y, n), weights)
        y = as_vector(y, n, "y")
        return float(r_squared(mean_squared_error(predicted, y, weights), y, weights))

    def state(self) -> State:
        raw = {
            "status": str(self.raw.status),
            "claimed": self.raw.claimed,
            "certificate": certificate_state(self.raw.certificate),
        }
        optional = {f"solution.{name}": getattr(self, name) for name in _OPTIONAL}
        return super().state() | {
            "fits": fits_state([self.outcome]),
            "solution": {name: getattr(self, name) for name in _PLAIN} | {"raw": raw},
            "solution.dual_coef": self.dual_coef,
            "solution.trace": list(map(tuple, self.trace)),
            **{key: array for key, array in optional.items() if array is not None},
        }

    @classmethod
    def _arguments(cls, state: State) -> dict[str, Any]:
        own = state["solution"]
        raw = own["raw"]
        fit = fits_from_state(state["fits"])[0]
        certificate = Certificate(**raw["certificate"]).assuming(fit.certificate.assumed_definite)
        return {
            **super()._arguments(state),
            **vars(fit),
            **{name: own[name] for name in _PLAIN},
            "raw": Raw(raw["status"], raw["claimed"], certificate),
            "dual_coef": state["solution.dual_coef"],
            "trace": state["solution.trace"],
            **{name: state.get(f"solution.{name}") for name in _OPTIONAL},
        }

    def __getstate__(self) -> State:
        return {VERSION_KEY: VERSION, **self.state()}

    def __setstate__(self, state: State) -> None:
        if not is_versioned(state):
            state = old_pickles.solution_state(state)
        vars(self).update(self._arguments(state))


def _scoring_weights(sample_weight: Any, n: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = as_vector(sample_weight, n, "sample_weight")
    if not (weights.min() >= 0 and weights.any()):
        raise InputError("sample_weight must not be negative, nor all zero")
    return weights
