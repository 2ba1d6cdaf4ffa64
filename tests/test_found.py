"""Inputs on which a long random run of the properties once failed."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import svmopt
from svmopt.testing import Case, assert_solves
from svmopt.testing.contract import solved
from tests.known import assert_estimator_is_truthful

SMALL = json.loads((Path(__file__).parent / "data" / "found.json").read_text())
INSEPARABLE = ["weighted noise", "repeated noise"]


def small(name):
    found = SMALL[name]
    return Case(
        found["task"], np.array(found["x"])[:, None], np.array(found["y"]), found["options"]
    )


def two_clouds(random, n, d, positive, apart):
    X = random.standard_normal((n, d))
    side = np.where(random.random(n) < positive, 1.0, -1.0)
    side[:2] = 1, -1
    X[:, 0] += apart * side
    return X


def on_nine_rows():
    X = two_clouds(np.random.default_rng(453648), 12252, 1, positive=0.2, apart=0.5)
    return Case("nu_regression", np.round(X), X[:, 0], {"nu": 0.5, "C": 10**0.5})


def with_far_targets():
    random = np.random.default_rng(690886)
    X = two_clouds(random, 2980, 27, positive=0.5, apart=6.0)
    y = X[:, 0] + 0.5 * random.standard_normal(2980)
    pairs = random.integers(0, 2980, (2, 1490))
    copies, originals = pairs[:, pairs[0] > 1]
    X[copies] = X[originals]
    y[copies] = y[originals]
    return Case("regression", X, 47.6 + 1e-4 * y, {"epsilon": 0.1 * 1e-4, "C": 1.0})


def test_thousands_of_equal_multipliers_give_a_true_bound():
    assert solved(on_nine_rows(), "smo").status == "optimal"


def test_far_targets_give_a_true_bound_and_the_oracle_has_it_to_its_doubt():
    case = with_far_targets()
    fitted = assert_estimator_is_truthful(case)
    beta = [Fraction(value) for value in fitted.dual_coef_[0]]
    beta[np.abs(np.abs(fitted.dual_coef_[0]) - 0.5).argmin()] -= sum(beta)

    def times(column):
        return sum(b * Fraction(v) for b, v in zip(beta, column[fitted.support_], strict=True))

    dual = times(case.y) - Fraction(case.options["epsilon"]) * sum(map(abs, beta))
    dual -= sum(times(column) ** 2 for column in case.X.T) / 2
    report = case.oracle().examine(fitted)
    assert abs(Fraction(report.dual) - dual) <= report.dual_doubt < 1e-13


def test_piqp_gets_past_a_stall():
    assert assert_solves(small("no tube"), "cvxpy:piqp").status == "optimal"


@pytest.mark.parametrize("name", INSEPARABLE)
def test_a_nu_classifier_beyond_float64_is_truthful(name):
    assert solved(small(name), "newton").status == "inaccurate"


@pytest.mark.xfail(
    raises=svmopt.NotConvergedWarning,
    strict=True,
    reason="the optimum is under 1e-12 at a Σα of 10 or more; found to 60 digits and rounded to "
    "float64, the answers have gaps of 8e-3 and 3e-4",
)
@pytest.mark.parametrize("name", INSEPARABLE)
def test_a_nu_classifier_on_nearly_inseparable_rows_is_optimal(name):
    svmopt.solve(small(name).problem(), "newton")


def test_a_constant_that_fits_a_squared_tube_lies_in_its_middle():
    options = {"loss": "squared_epsilon_insensitive", "epsilon": 0.1, "C": 1e10}
    case = Case("regression", np.array([[1.0], [2.0]]), np.array([-2e-4, 4e-4]), options)
    solution = solved(case)
    assert (solution.objective, solution.b) == (0, pytest.approx(1e-4))


@pytest.mark.xfail(strict=True, reason="OSQP ends at its iteration limit, at a gap of 1.6e-6")
def test_osqp_solves_a_hard_tube_that_a_constant_all_but_fits():
    table = np.load(Path(__file__).parent / "data" / "hard-tube.npy")
    rows, targets = table[:, :-1], table[:, -1]
    problem = svmopt.regression(rows, targets, np.inf, 5.13612489481896, intercept="penalized")
    assert svmopt.solve(problem, "osqp", polish=False, warn=False).status == "optimal"


def test_osqp_solves_the_joint_problem_of_two_equal_rows():
    problem = svmopt.crammer_singer([[2, 3], [2, 3]], [0, 1], class_weight={1: 0.3})
    assert svmopt.solve(problem, "osqp", warn=False).status == "optimal"


@pytest.mark.xfail(strict=True, reason="with no polish, a gap of 3e-14 does not show that w is 0")
def test_piqp_solves_the_joint_problem_of_empty_rows():
    weights = {"sample_weight": [0.2879010733666034, 0.1551466273330682], "class_weight": {1: 0.3}}
    rows = sp.csr_array((2, 1))
    problem = svmopt.crammer_singer(rows, [0, 1], 0.613366710966878, intercept="none", **weights)
    assert svmopt.solve(problem, "qpsolvers:piqp", warn=False).status == "optimal"


def test_a_hard_tube_is_narrowed_though_its_first_stage_gave_no_multipliers():
    solution = solved(small("late tube").but(C=np.inf), "coordinate", polish=False)
    assert solution.status == "optimal"


@pytest.mark.parametrize("apart", [0.0, 0.5])
def test_a_raised_nu_is_certified_for_the_problem_that_was_solved(apart):
    y = np.resize([1, -1], 120)
    X = np.random.default_rng(0).standard_normal((60, 2)).repeat(2, axis=0) + apart * y[:, None]
    case = Case("nu_classification", X, y, {"nu": 0.01, "kernel": "linear"})
    with pytest.raises(svmopt.InputError, match="nu is too small"):
        svmopt.solve(case.problem())
    assert_estimator_is_truthful(case)


@pytest.mark.parametrize("seed", [789, 971, 985, 1235, 1259, 1286, 1354])
def test_coordinate_does_not_cycle_between_two_shrunk_variables(seed):
    random = np.random.default_rng(seed)
    n, d = random.integers(5, 60), random.integers(1, 4)
    y = np.resize([1, -1], n)
    X = random.standard_normal((n, d)) + 0.5 * y[:, None]
    problem = svmopt.classification(X, y, 10 ** random.uniform(-1, 1.5))
    assert svmopt.solve(problem, "coordinate", polish=False).status == "optimal"


# Regressions whose optimum lies at the end of a nearly flat face, along which ADMM only drifts.
FLAT = {
    "flat-poly": {
        "C": 0.8057377524353051,
        "kernel": "poly",
        "degree": 2,
        "coef0": 1.0,
        "intercept": "penalized",
    },
    "flat-l1": {"C": 0.23700756182566696, "l1_ratio": 1.0},
}
DRIFTS = pytest.mark.xfail(strict=True, reason="at 200,000 iterations too, the gap is 1e-6 to 3e-6")


@pytest.mark.parametrize("backend", ["osqp:polishing=true", pytest.param("osqp", marks=DRIFTS)])
@pytest.mark.parametrize("name", FLAT)
def test_osqp_crosses_a_flat_face(name, backend):
    table = np.load(Path(__file__).parent / "data" / f"{name}.npy")
    rows, targets, weights = table[:, :-2], table[:, -2], table[:, -1]
    problem = svmopt.regression(rows, targets, sample_weight=weights, **FLAT[name])
    solution = svmopt.solve(problem, backend, polish=False, max_iter=10_000, warn=False)
    assert solution.status == "optimal"
