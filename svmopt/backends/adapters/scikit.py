"""What LIBSVM and LIBLINEAR share: scikit-learn's estimators, which can only start afresh."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array, Matrix, as_number
from svmopt.arrays.jit import clock
from svmopt.backends.adapters.foreign_calls import interruptibly
from svmopt.backends.adapters.quiet import quietly
from svmopt.backends.base import Backend
from svmopt.backends.request import Report, Request, Step
from svmopt.errors import TooLargeError
from svmopt.qp.canonical import Canonical, Point

_LARGEST_INT = 2**31 - 1
_LOOSEST = 0.1  # of the solvers' tolerances; it is LIBLINEAR's own default
_FINEST = 1e-12  # below it LIBLINEAR takes no step
_TIGHTENING = 0.03  # large steps, since each attempt starts afresh
_QUICKENING = 0.9  # of the pace so far; later iterations are quicker, as the solvers shrink


@dataclass(frozen=True)
class Fit:
    """An estimator that states a canonical QP, and the arguments of its `fit`."""

    estimator: Any
    X: Any
    y: Array | None
    weights: Array
    unit: float  # of the estimator's `tol`
    iteration_seconds: float  # a high guess


@dataclass(frozen=True)
class Scikit(Backend):
    """A solver inside scikit-learn. Giving `tol`, the solver's own, fixes it for one attempt."""

    modules = ("sklearn.svm",)
    limits = (
        "a time limit becomes an iteration limit, so it is met roughly; Ctrl-C acts at once, "
        "but the solver keeps a core until it finishes or the process ends"
    )
    native = True  # LIBSVM works best on the rows as they are, and on one thread
    first_accuracy: ClassVar[float]  # the solver's tolerance over the gap that it tends to give
    most_iterations: ClassVar[int]  # of one attempt, if the caller sets no limit

    tol: float | None = None

    def __post_init__(self) -> None:
        if self.tol is not None:
            as_number(self.tol, f"{self.name}'s tol", above=0)

    def reach(self, qp: Canonical) -> float:
        return 1e30  # with no warm start, stages are of use only to a hard margin

    def version(self) -> str:
        return f"scikit-learn {super().version()}"

    def takes_infinite_bounds(self) -> bool:
        return False

    def stores(self, qp: Canonical) -> bool:
        return False

    def state(self, qp: Canonical) -> Fit:
        """The problem in the estimator's terms."""
        raise NotImplementedError

    def point(self, qp: Canonical, estimator: Any) -> Point:
        """The way back from a fitted estimator."""
        raise NotImplementedError

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        fit = self.state(qp)
        done = 0
        pace = fit.iteration_seconds
        report = None
        own_limit = _LARGEST_INT if request.timed else self.most_iterations
        for tol in self._tolerances(fit, request):
            solved = False
            while not solved:
                most = min(request.iterations_left(done, own_limit), _LARGEST_INT)
                budget = _affordable(request, pace, most)
                began = clock()
                try:
                    used = _fitted(fit, tol, budget)
                except ValueError as error:
                    yield Step(None, done, f"failed: {error}")
                    return
                seconds = clock() - began
                solved = used < budget
                pace = min(pace, _QUICKENING * seconds / max(used, 1)) or pace
                # Neither solver has a clock. A run that a guess at its pace cut short was a trial:
                # it starts again, with as many iterations as will use up the time.
                if not solved and used < most and not request.spent(0):
                    request.monitor.excuse(seconds)
                    if _affordable(request, pace, most) > used:
                        continue
                done += used
                report = Report(fit.estimator.get_params, seconds, used, "data").after(report)
                word = "converged" if solved else "reached max_iter"
                point = self.point(qp, fit.estimator)
                yield Step(point, done, word, solved, used >= most, report=report)
                if used >= most:
                    return

    def _tolerances(self, fit: Fit, request: Request) -> list[float]:
        """The solver's own `tol` for each attempt."""
        if self.tol:
            return [self.tol]
        first = min(self.first_accuracy * request.tol, _LOOSEST)
        unit = fit.unit if request.tighten else 1.0
        return [unit * accuracy for accuracy in request.accuracies(first, _FINEST, _TIGHTENING)]


def _affordable(request: Request, pace: float, most: int) -> int:
    """The iterations that will use up the time that is left, at so many seconds each."""
    return max(1, int(min(most, request.seconds_left() / pace + 1)))


def _fitted(fit: Fit, tol: float, max_iter: int) -> int:
    """Fit the estimator, and count its iterations."""
    from sklearn.exceptions import ConvergenceWarning

    fit.estimator.set_params(tol=tol, max_iter=max_iter)
    # `quietly` admits one thread at a time, as warning filters and LIBLINEAR's generator need.
    with quietly(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        interruptibly(lambda: fit.estimator.fit(fit.X, fit.y, sample_weight=fit.weights))
    return int(np.max(fit.estimator.n_iter_))


def with_short_indices(X: Matrix) -> Matrix:
    """X as scikit-learn's solvers take it: if sparse, with 32-bit indices."""
    if not sp.issparse(X):
        return X
    if X.nnz > _LARGEST_INT:
        raise TooLargeError(f'X has over {_LARGEST_INT:,} stored values; use backend="auto"')
    return sp.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)


def tube(qp: Canonical) -> tuple[Array, float]:
    """The targets and ε of a regression, whose p is (ε − t, −ε − t)."""
    upper, lower = qp.p.reshape(2, -1)
    nearest = np.abs(upper).argmin()  # where rounding has cost ε the fewest digits
    return -(upper + lower) / 2, float(upper[nearest] - lower[nearest]) / 2
