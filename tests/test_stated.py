"""The certificate of a problem with curvature, an L1 penalty, or groups of any kind."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import svmopt
from svmopt.backends import Backend, Point, Step
from svmopt.qp.canonical import Kind
from svmopt.qp.feasible import repair
from svmopt.qp.penalty import Penalty
from svmopt.qp.verdict import judge
from svmopt.solving.run import drive
from svmopt.solving.settings import Settings
from tests.known import clouds

X, y = clouds(60, 4)
WEIGHTS = 1.0 + np.arange(60) % 3
TIGHT = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}


def stated(loss, l1_ratio, sums):
    """Row j is in group j mod 5, or in none if there is no such group."""
    qp = svmopt.classification(X, y, 0.5, loss=loss, sample_weight=WEIGHTS).qp
    group = np.minimum(np.arange(60) % 5, len(sums)).astype(np.uint8)
    general = {"kind": Kind.GENERAL, "group": group, "sums": np.array(sums, float)}
    return replace(qp, penalty=Penalty(l1_ratio, 1 - l1_ratio), **general)


def by_cvxpy(qp, loss):
    """The optimum, w and β, from the primal as a textbook writes it."""
    w, b, slack = cp.Variable(4), cp.Variable(len(qp.sums) + 1), cp.Variable(60)
    margins = cp.multiply(y, X @ w + b[qp.group.astype(int)]) >= 1 - slack
    r = qp.penalty.l1
    objective = r * cp.norm1(w) + (1 - r) / 2 * cp.sum_squares(w) + np.append(qp.sums, 0) @ b
    objective += 0.5 * WEIGHTS @ (cp.pos(slack) if loss == "hinge" else cp.square(slack))
    value = cp.Problem(cp.Minimize(objective), [margins, b[-1] == 0]).solve("CLARABEL", **TIGHT)
    return value, w.value, y * margins.dual_value


@pytest.mark.parametrize("sums", [(), (0,), (0.5, 0, -1), (1, 0, 0, -1, 0.25)])
@pytest.mark.parametrize("l1_ratio", [0, 0.9])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_the_bounds_meet_at_the_optimum_and_hold_everywhere(loss, l1_ratio, sums):
    qp = stated(loss, l1_ratio, sums)
    optimum, w, beta = by_cvxpy(qp, loss)
    certificate = judge(qp, Point(beta, w)).certificate
    assert certificate.gap < 1e-8
    assert certificate.primal == pytest.approx(optimum, rel=1e-8)

    random = np.random.default_rng(0)
    for noise in (1e-2, 1, 1e4):
        near = w + noise * random.standard_normal(4)
        for point in (Point(beta, near), Point(beta + noise * random.standard_normal(60))):
            verdict = judge(qp, point)
            assert verdict.certificate.dual <= optimum * (1 + 1e-9) <= verdict.certificate.primal
            assert np.linalg.norm(verdict.w - w) <= verdict.certificate.radius


@dataclass(frozen=True)
class Given(Backend):
    name = "given"
    native = True
    accepts = ("curvature", "groups", "l1")
    beta: object = None
    w: object = None

    def run(self, qp, request):
        yield Step(Point(self.beta, self.w), 1, "done")


@pytest.mark.parametrize("sums", [(), (0,), (0.5, 0, -1)])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_polish_finishes_any_such_problem(loss, sums):
    qp = stated(loss, 0, sums)
    optimum, _, beta = by_cvxpy(qp, loss)
    rough = beta * (1 + 1e-3 * np.cos(np.arange(60)))
    run = drive(qp, Given(rough), Settings(tol=1e-12))
    assert run.own.error > 1e-8
    assert run.status == "optimal"
    assert run.best.certificate.primal == pytest.approx(optimum, rel=1e-9)


@dataclass(frozen=True)
class Classic(Backend):
    name = "classic"

    def run(self, qp, request):
        pytest.fail("it was handed a problem that it never declared")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"curvature": np.ones(60)}, "squared loss"),
        ({"penalty": Penalty(0.5, 0.5)}, "L1 penalty"),
        ({"kind": Kind.GENERAL}, "groups"),
    ],
)
def test_a_backend_is_handed_only_what_it_accepts(change, cause):
    problem = svmopt.classification(X, y)
    with pytest.raises(svmopt.UnsupportedError, match=f"classic does not take .* {cause}"):
        svmopt.solve(replace(problem, qp=replace(problem.qp, **change)), Classic())


@pytest.mark.parametrize("C", [1e-9, 1, 1e9])
def test_the_squared_hinge_on_two_points_has_its_closed_form(C):
    # At ±1, P = w²/2 + 2C(1 − w)², so w = 4C/(1 + 4C), and each α is half of that.
    problem = svmopt.classification([[1], [-1]], [1, -1], C, loss="squared_hinge")
    w = 4 * C / (1 + 4 * C)
    certificate = svmopt.certify(problem, alpha=[w / 2, w / 2])
    optimum = 2 * Fraction(C) / (1 + 4 * Fraction(C))
    assert certificate.dual <= optimum <= certificate.primal
    assert certificate.gap < 1e-13
    away = svmopt.certify(problem, alpha=[w, w], w=[0.5], b=0.25)
    assert_allclose(away.primal, 0.125 + C * (0.25**2 + 0.75**2), rtol=1e-13)
    assert_allclose(away.dual, 2 * w - 2 * w**2 - w**2 / (2 * C), rtol=1e-12, atol=1e-13 * C)


def test_at_an_infinite_cost_both_losses_are_the_hard_margin():
    rows = X + 5 * y[:, None]
    hard = svmopt.solve(svmopt.classification(rows, y, math.inf))
    built = svmopt.classification(rows, y, math.inf, loss="squared_hinge")
    varied = svmopt.classification(rows, y, loss="squared_hinge").with_C(math.inf)
    for problem in (built, varied):
        assert_allclose(svmopt.solve(problem).w, hard.w, rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"loss": "log"}, "loss must be one of hinge, squared_hinge"),
        ({"loss": ["hinge"]}, "loss must be one of"),
        ({"loss": "squared_hinge", "lam": 0}, "give a positive lam"),
        ({"l1_ratio": 0.5, "lam": 0}, "give a positive lam"),
        ({"l1_ratio": 1.5}, "l1_ratio must be at most 1"),
        ({"l1_ratio": 1, "kernel": "rbf"}, 'needs kernel="linear"'),
    ],
)
def test_a_loss_that_cannot_be_had_is_refused(options, cause):
    with pytest.raises(svmopt.InputError, match=cause):
        svmopt.classification(X, y, **options)


def test_thousands_of_equal_multipliers_that_meet_their_sum_stay_on_their_bounds():
    qp = svmopt.nu_regression(np.zeros((12252, 1)), np.arange(12252.0), 10**0.5).qp
    beta = np.zeros(qp.m)
    beta[:3063] = qp.hi[0]
    beta[-3063:] = qp.lo[-1]
    assert (repair(qp, beta)[0] == beta).all()
    beta[5000] = 1.0
    total = math.fsum(repair(qp, beta)[0][:12252])
    assert total == pytest.approx(qp.sums[0], rel=1e-15, abs=0)


@pytest.mark.parametrize("sums", [(), (0,)])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_under_a_pure_l1_penalty_any_multipliers_give_a_true_bound(loss, sums):
    qp = stated(loss, 1, sums)
    optimum, w, beta = by_cvxpy(qp, loss)
    assert judge(qp, Point(beta, w)).certificate.gap < 1e-8
    for factor in (1.001, 2, 1e6):
        verdict = judge(qp, Point(beta * factor + 0.01 * y, w))
        assert abs(X.T @ verdict.beta).max() <= 1
        assert verdict.certificate.dual <= optimum * (1 + 1e-9)
        assert verdict.certificate.radius == math.inf


@pytest.mark.parametrize("l1_ratio", [0.95, 1])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_polish_leaves_unused_features_exactly_zero(loss, l1_ratio):
    qp = stated(loss, l1_ratio, (0,))
    optimum, w, beta = by_cvxpy(qp, loss)
    wide = svmopt.classification(np.c_[X, X[:, :2] / 2], y).qp.gram  # never worth their price
    rough = Given(beta * (1 + 1e-5 * np.cos(np.arange(60))), np.r_[w, 1e-6, -1e-6])
    run = drive(replace(qp, gram=wide), rough, Settings(tol=1e-11))
    assert run.status == "optimal"
    assert run.best.certificate.primal == pytest.approx(optimum, rel=1e-9)
    assert (run.best.w[4:] == 0).all()


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("backend", ["auto", "smo", "cvxopt", "osqp"])
def test_a_hard_tube_holds_every_target(backend, polish):
    # The flattest line within 0.5 of (0, 0), (1, 2) and (2, 4) is 1.5x + 0.5.
    rows, targets = np.array([[0.0], [1.0], [2.0]]), np.array([0.0, 2.0, 4.0])
    solution = svmopt.solve(svmopt.regression(rows, targets, math.inf, 0.5), backend, polish=polish)
    assert solution.status == "optimal"
    assert_allclose([*solution.w, solution.b], [1.5, 0.5], rtol=1e-5)
    line = [Fraction(solution.w[0]) * x + Fraction(solution.b) for x in (0, 1, 2)]
    assert max(abs(value - target) for value, target in zip(line, (0, 2, 4), strict=True)) <= 0.5


def test_a_tube_that_no_model_fits_is_refused_and_one_that_just_fits_is_not():
    rows, targets = [[0], [1], [2]], [0, 1, 0]
    with pytest.raises(svmopt.NotSeparableError, match="no hard tube"):
        svmopt.solve(svmopt.regression(rows, targets, math.inf, 0.49))
    assert svmopt.solve(svmopt.regression(rows, [0, 2, 2], math.inf, 0.51)).status == "optimal"


def test_the_squared_tube_with_no_width_is_ridge_regression():
    targets = X @ [1, 2, 0, -1] + np.sin(np.arange(60))
    problem = svmopt.regression(
        X, targets, 3, 0, loss="squared_epsilon_insensitive", intercept="none"
    )
    w = np.linalg.solve(X.T @ X + np.eye(4) / 6, X.T @ targets)
    assert svmopt.certify(problem, dual_coef=6 * (targets - X @ w), w=w).gap < 1e-12
