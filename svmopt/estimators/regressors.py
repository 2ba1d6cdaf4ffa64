"""`SVR` and `NuSVR`."""

from typing import Any

from sklearn.base import RegressorMixin

from svmopt.estimators.base import Estimator, check_scored
from svmopt.model.state import public
from svmopt.problems.tasks import TASKS


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """An estimator of a number."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²."""
        check_scored(y, sample_weight)
        return float(super().score(X, y, sample_weight))


@public
class SVR(Regressor):
    """Support vector regression, certified: `sklearn.svm.SVR` on any backend.

    `tol` is the certified relative gap. `backend`, `intercept` and `time_limit` are those of
    `svmopt.solve` and `svmopt.regression`. See docs/estimators.md.
    """

    _task = TASKS["regression"]

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-6,
        cache_size: float = 2048,
        verbose: bool = False,
        max_iter: int = -1,
        backend: Any = "auto",
        intercept: str = "free",
        time_limit: float | None = None,
        definite: bool = False,
    ) -> None:
        self._keep(locals())


@public
class NuSVR(Regressor):
    """`SVR` with a tube that leaves out at most a share `nu` of the rows."""

    _task = TASKS["nu_regression"]

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-6,
        cache_size: float = 2048,
        verbose: bool = False,
        max_iter: int = -1,
        backend: Any = "auto",
        intercept: str = "free",
        time_limit: float | None = None,
        definite: bool = False,
    ) -> None:
        self._keep(locals())
