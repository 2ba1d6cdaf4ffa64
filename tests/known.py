"""Small inputs whose answers are known, and checks that several test files share."""

import warnings
from dataclasses import replace

import numpy as np

import svmopt
from svmopt.problems.tasks import TASKS
from svmopt.testing.claims import assert_certificate_holds

NATIVE = ["newton", "coordinate", "smo"]
BACKENDS = ["auto", *NATIVE, "subgradient", "cvxopt", "osqp", "cvxpy"]

SIX = np.array([[6, -1], [7, -1], [5, -3], [3, 4], [1, 4], [2, 3]]), np.array([1] * 3 + [-1] * 3)
SEVEN = (
    np.array([[3, 4], [1, 4], [2, 3], [6, -1], [7, -1], [5, -3], [2, 4]]),
    np.array([-1] * 3 + [1] * 4),
)
SIXTEEN = (
    np.array(
        [
            [1, 2, 4, 3, 4, 5, 7, 6, 6, 8, 9, 10, 11, 12, 5, 6],
            [6, 4, 5, 8, 6, 10, 10, 10, 3, 1, 5, 9, 6, 11, 8, 8],
        ]
    ).T,
    np.array([1] * 8 + [-1] * 8),
)


def clouds(n=40, d=2, seed=0):
    """Two overlapping Gaussian classes. At the defaults and C = 1 the optimum is 17.94593569."""
    y = np.where(np.arange(n) % 2, 1.0, -1.0)
    return np.random.default_rng(seed).standard_normal((n, d)) + y[:, None] / np.sqrt(2 * d), y


def hinge_objective(X, y, C, w, b):
    return w @ w / 2 + C * np.maximum(0, 1 - y * (X @ w + b)).sum()


def assert_estimator_is_truthful(case, **options):
    """Fit the case's estimator, and have the oracle confirm each of its certificates."""
    parameters = dict(case.options)
    weights = parameters.pop("sample_weight", None)
    estimator = getattr(svmopt, TASKS[case.task].estimator)(
        **{"kernel": "linear"} | parameters | options
    )
    with warnings.catch_warnings(action="ignore", category=svmopt.SvmoptWarning):
        estimator.fit(case.X, case.y, sample_weight=weights)
    for nu, C in estimator.model_.nus:  # the certificate is of the problem that was solved
        task = case.task if C is None else "classification"
        case = replace(case.but(nu=nu, C=C or 1.0), task=task)
    reports = case.oracle().examine_pairs(estimator)
    for report, fit in zip(reports, estimator.model_.fits, strict=True):
        tol = estimator.tol if fit.status == "optimal" else None
        # Where f = 0 is exact, an estimator keeps no multipliers.
        multipliers = estimator.dual_coef_.shape[1] > 0
        assert_certificate_holds(case, report, fit.certificate, tol, multipliers)
    return estimator
