"""The active-set method of `newton`, and the sweeps that start it."""

import numpy as np
import pytest
import scipy.sparse as sp

import svmopt
from svmopt.arrays.rows import Rows
from svmopt.backends.native.common import Intercept, Variables
from svmopt.backends.native.pivoting import Pivoting, Start
from svmopt.qp.feasible import repair

INTERCEPTS = {
    "free": Intercept(0.0, True),
    "penalized": Intercept(2.0, False),
    "none": Intercept(0.0, False),
}


def rows_and_targets(n, d):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    return X, X @ rng.standard_normal(d) / d**0.5 + 0.3 + 0.5 * rng.standard_normal(n)


def repeated():
    """Few distinct rows, some of them 0, and features that depend on each other."""
    X, y = rows_and_targets(200, 3)
    X = (X > 0).astype(float)
    return np.column_stack([X, 1 - X[:, 0], np.zeros(200)]) * (y < 1)[:, None], y.round() - 0.5


def unscaled():
    X, y = rows_and_targets(1500, 4)
    return (X + 1) * [30, 100, 0.2, 40], y


SETS = {
    "tall": lambda: rows_and_targets(150, 6),
    "wide": lambda: rows_and_targets(12, 30),
    "repeated": repeated,
    "unscaled": unscaled,
}


def problem_on(X, y, tube, intercept):
    keywords = {"intercept": "free" if intercept.free else "none"}
    if tube:
        return svmopt.regression(X, y, 0.7, 0.2, **keywords).qp
    return svmopt.classification(X, y > 0, 0.7, **keywords).qp


def gap(X, qp, intercept, beta, w):
    """P − D over P, with a free intercept at the best of the loss's kinks."""
    rows = np.tile(np.column_stack([X, np.full(len(X), intercept.constant)]), (qp.m // len(X), 1))
    margins = rows @ w + qp.p + np.zeros((1, 1))
    if intercept.free:
        margins = margins - margins.T[np.flatnonzero(beta)]
    primal = w @ w / 2 + np.maximum(-qp.lo * margins, -qp.hi * margins).sum(axis=1).min()
    return (primal + np.sum((rows.T @ beta) ** 2) / 2 + qp.p @ beta) / primal


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("intercept", INTERCEPTS.values(), ids=INTERCEPTS)
@pytest.mark.parametrize("tube", [False, True])
@pytest.mark.parametrize("start", ["zero", "inside"])
def test_pivots_end_on_the_optimum_from_any_start(name, intercept, tube, start):
    X, y = SETS[name]()
    qp = problem_on(X, y, tube, intercept)
    shares = np.random.default_rng(1).random(qp.m) * (start == "inside")
    beta = repair(qp, (qp.lo + qp.hi) * shares)[0]
    pivoting = Pivoting(Rows(X), Variables.of(qp), intercept)
    w = pivoting.finish(Start(beta, np.arange(qp.m, dtype=np.uint32), qp.m))
    assert ((qp.lo <= beta) & (beta <= qp.hi)).all()
    assert not intercept.free or abs(beta.sum()) < 1e-9
    assert abs(gap(X, qp, intercept, beta, w)) < 1e-10


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("offset", [0, 5])
@pytest.mark.parametrize("intercept", INTERCEPTS)
def test_sweeps_leave_little_for_pivots_wherever_the_rows_lie(layout, offset, intercept):
    X, y = rows_and_targets(600, 30)
    problem = svmopt.classification(X + offset, y > 0, 0.7, intercept=intercept)
    stated = Intercept(float(intercept == "penalized"), intercept == "free")
    start = Pivoting(Rows(layout(X + offset)), Variables.of(problem.qp), stated).swept(2e6)
    optimum = svmopt.solve(problem, "cvxopt").dual_coef
    assert np.abs(start.beta - optimum).sum() < 0.15 * np.abs(optimum).sum()


@pytest.mark.parametrize(("C", "gives_way"), [(0.01, False), (1e3, True)])
def test_sweeps_give_way_only_on_stiff_overlapping_classes(C, gives_way):
    X, y = rows_and_targets(6000, 30)
    qp = svmopt.classification(X, y > 0, C).qp
    start = Pivoting(Rows(X), Variables.of(qp), INTERCEPTS["free"]).swept(5e6)
    assert (start is None) == gives_way


@pytest.mark.parametrize("C", [0.01, 100])
def test_newton_gives_all_the_digits_of_a_hinge_with_no_polish(C):
    X, y = rows_and_targets(1500, 60)
    solution = svmopt.solve(svmopt.classification(X, y > 0, C), "newton", polish=False)
    assert solution.certificate.gap < 1e-12
