"""`OneClassSVM`."""

from typing import Any, Self

from sklearn.base import OutlierMixin

from svmopt.arrays.checks import Array
from svmopt.estimators.base import Estimator
from svmopt.model.state import public
from svmopt.problems.tasks import TASKS


@public
class OneClassSVM(OutlierMixin, Estimator):  # type: ignore[misc]
    """Outlier detection, certified: `sklearn.svm.OneClassSVM` on any backend.

    At most a share `nu` of the training rows is left outside; a row on the boundary is inside.
    `tol` is the certified relative gap. See docs/estimators.md.
    """

    _task = TASKS["one_class"]

    def __init__(
        self,
        *,
        nu: float = 0.5,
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Enclose the rows of X. y is not used."""
        return super().fit(X, None, sample_weight)

    def decision_function(self, X: Any) -> Array:
        """A score for each row, negative outside."""
        scores: Array = self._model.decision_function(self._rows(X))
        return scores

    def score_samples(self, X: Any) -> Array:
        """`decision_function` without its intercept."""
        return self.decision_function(X) + self.offset_

    @property
    def offset_(self) -> Array:
        """`score_samples` on the boundary."""
        return -self.intercept_
