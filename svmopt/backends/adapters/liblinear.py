"""LIBLINEAR, through scikit-learn: the baseline for linear models with no free intercept."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from svmopt.arrays.checks import Matrix, as_count
from svmopt.backends.adapters.scikit import Fit, Scikit, tube, with_short_indices
from svmopt.errors import UnsupportedError
from svmopt.qp.canonical import Canonical, Kind, Point
from svmopt.qp.forms import NO_MULTIPLIERS

_REGRESSION_UNIT = 1e-3  # there `tol` is a share of the first error, and not a margin
_L1_UNIT = 1e-3  # and here a share of the first subgradient
_VALUE_SECONDS = 3e-9  # for each stored value, in a sweep
_ROW_SECONDS = 2e-7  # rows come in random order, each a miss of the cache
_SENTINEL_COST = 2.0  # enough for the first sentinel to hold the second clear of its margin


@dataclass(frozen=True)
class LIBLINEAR(Scikit):
    """LIBLINEAR's dual coordinate descent, for classification and ε-regression.

    For the squared hinge with a pure L1 penalty, it is its primal coordinate descent.
    scikit-learn keeps w alone, so the dual bound and the multipliers are svmopt's own.
    """

    name = "liblinear"
    accepts = ("curvature", "l1")
    native = False  # it needs conditioning: it ignores any step in α below 1e-12
    first_accuracy = 100.0
    most_iterations = 1_000_000

    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.seed, "liblinear's seed", least=0)

    @property
    def gives_multipliers(self) -> bool | None:
        return False

    def check(self, qp: Canonical) -> None:
        if qp.penalty.l1 and (qp.penalty.l2 or qp.tube or qp.curvature is None):
            raise UnsupportedError(
                'backend liblinear takes an L1 penalty only with loss="squared_hinge", l1_ratio=1 '
                'and a finite C; use backend="auto"'
            )
        libsvm_takes_it = qp.all_grouped and qp.curvature is None
        other = "libsvm" if libsvm_takes_it else "smo" if not qp.gram.linear else "auto"
        if not qp.gram.linear:
            raise UnsupportedError(
                f'backend liblinear needs a linear kernel; use backend="{other}"'
            )
        if qp.kind not in (Kind.CLASSIFIER, Kind.TUBE):
            raise UnsupportedError(
                f'backend liblinear has no one-class or nu models; use backend="{other}"'
            )
        if qp.all_grouped:
            raise UnsupportedError(
                "backend liblinear cannot fit a free intercept; build the problem with "
                f'intercept="penalized" (or "none"), or use backend="{other}"'
            )

    def state(self, qp: Canonical) -> Fit:
        from sklearn.svm import _classes as svm  # which `patch_sklearn` leaves as they are

        # A penalised intercept is already a column of X.
        options = {"dual": True, "fit_intercept": False, "random_state": int(self.seed) % 2**32}
        X = qp.gram.rows
        costs = (qp.width if qp.curvature is None else 1 / (2 * qp.curvature))[: X.n]
        power = "" if qp.curvature is None else "squared_"
        sweep = _VALUE_SECONDS * X.size + _ROW_SECONDS * X.n
        if qp.tube:
            y, epsilon = tube(qp)
            estimator = svm.LinearSVR(
                epsilon=epsilon, loss=f"{power}epsilon_insensitive", **options
            )
            return Fit(estimator, with_short_indices(X.matrix), y, costs, _REGRESSION_UNIT, sweep)
        if l1 := qp.penalty.l1:
            estimator = svm.LinearSVC(penalty="l1", **options | {"dual": False})
            rows = with_short_indices(X.matrix)
            return Fit(estimator, rows, qp.sign, costs / l1, _L1_UNIT, sweep)
        estimator = svm.LinearSVC(loss=f"{power}hinge", **options)
        y = np.append(qp.sign, [1.0, 1.0])
        costs = np.append(costs, [_SENTINEL_COST] * 2)
        return Fit(estimator, with_short_indices(_with_sentinels(qp)), y, costs, 1.0, sweep)

    def point(self, qp: Canonical, estimator: Any) -> Point:
        return Point(NO_MULTIPLIERS, np.ravel(estimator.coef_)[: qp.gram.rows.d].copy())


def _with_sentinels(qp: Canonical) -> Matrix:
    """X with two more rows, which have a feature to themselves and so do not touch the model.

    LIBLINEAR stops when all rows violate their conditions alike, even if that is not by 0. One of
    these never violates. The squared hinge leaves a row short of its margin, so there the second
    is the longer.
    """
    X = qp.gram.rows
    blocks = X.matrix, np.array([[1.0], [1.0 if qp.curvature is None else 2.0]])
    return sp.block_diag(blocks, "csr") if X.sparse else scipy.linalg.block_diag(*blocks)
