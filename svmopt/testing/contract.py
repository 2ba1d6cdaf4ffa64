"""What any backend must do. Every bound here follows from the certificates."""

import math
from typing import Any

import numpy as np
from hypothesis import HealthCheck, given, settings

from svmopt.backends import resolve
from svmopt.core.arrays import Array, dense
from svmopt.core.errors import InputError, NotSeparableError, SolverError
from svmopt.driver.run import Status
from svmopt.solving.solution import Solution
from svmopt.solving.solve import solve
from svmopt.testing.strategies import Case, cases, wild_cases

_ROUNDING = 1e-9  # relative, in comparing two separately computed figures


def _require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def solved(case: Case, backend: Any = "auto", **options: Any) -> Solution | None:
    """The solution; None where the right answer is that no model exists."""
    try:
        return solve(case.problem(), backend, warn=False, **options)
    except NotSeparableError:
        _require(case.options.get("C") == math.inf, "a soft margin was called not separable")
    except InputError as error:
        if "nu is too small" not in str(error):
            raise
    return None


def assert_truthful(case: Case, solution: Solution, tol: float) -> None:
    """The status is earned, and the bounds enclose those of an independent solution."""
    certificate = solution.certificate
    _require(certificate.dual <= certificate.primal, f"the bounds cross: {certificate}")
    _require(np.isfinite(solution.decision_function(case.X)).all(), "a score is not finite")
    if solution.status == Status.OPTIMAL:
        _require(0 <= certificate.gap <= tol, f"optimal with a gap of {certificate.gap}")
    reference = solved(case)
    if reference is not None:
        _assert_bounds_overlap(solution, reference)
    elif case.task == "classification":
        _require(solution.status != Status.OPTIMAL, "optimal, though auto finds no hard margin")


def _stiffness(case: Case, solution: Solution | None) -> float:
    """C in the problem's own units. A ν model has no C, but it solves the problem of some C."""
    if solution is None or solution.trivial:
        return math.inf
    qp = case.problem().qp
    if not qp.homogeneous:
        return qp.stiffness
    return qp.widest * qp.gram.scale * float(np.abs(qp.sums).sum() / abs(2 * solution.objective))


def assert_solves(
    case: Case, backend: Any, tol: float | None = None, stiffness: float = 1e30
) -> Solution | None:
    """The backend reaches its tolerance with no polish, and its KKT residuals are small.

    Beyond `stiffness` it need only be truthful, and so too if the optimum is f = 0, which no
    relative gap shows before the last digit. Returns None if ν is too small for any model.
    """
    tol = resolve(backend).default_tol if tol is None else tol
    try:
        solution = solved(case, backend, tol=tol, polish=False)
    except SolverError:
        if _stiffness(case, solved(case)) <= stiffness:
            raise
        return None
    if solution is None:
        return None
    assert_truthful(case, solution, tol)
    certificate = solution.certificate
    if solution.status != Status.OPTIMAL:
        beyond = _stiffness(case, solved(case)) > stiffness * (1 + _ROUNDING)
        _require(beyond or certificate.gap <= tol, f"{solution} has not reached {tol:g}")
        return solution
    # A gap of tol leaves this much room in ‖w − Xᵀβ‖; more, where the loss dwarfs ‖w‖².
    room = max(10 * math.sqrt(2 * tol), certificate.radius * solution.margin)
    met = certificate.stationarity <= room and certificate.complementarity <= 2 * tol
    _require(solution.trivial or met, f"KKT is not met: {certificate}")
    return solution


def _assert_bounds_overlap(one: Solution, other: Solution) -> None:
    for low, high in ((one, other), (other, one)):
        dual, primal = low.certificate.dual, high.certificate.primal
        _require(
            dual <= primal + _ROUNDING * abs(primal) or math.isclose(dual, primal, abs_tol=1e-300),
            f"{low.backend}'s lower bound {dual!r} is above {high.backend}'s objective {primal!r}",
        )


def _canonical_scores(case: Case, solution: Solution) -> tuple[Array, float]:
    """f on each row, less its mean, and ‖f‖, in the units that the radius is in."""
    unit = case.problem().variables(solution.dual_coef)[1]
    scores = solution.decision_function(case.X)[case.weights > 0] * unit
    return scores - scores.mean(), unit


def assert_agree(case: Case, one: Solution, other: Solution) -> None:
    """Objective, w, margin width and functional margins agree as closely as the radii promise."""
    _assert_bounds_overlap(one, other)
    (f, unit), (g, other_unit) = _canonical_scores(case, one), _canonical_scores(case, other)
    norms = unit / one.margin, other_unit / other.margin
    apart = one.certificate.radius + other.certificate.radius + 1e-7 * max(norms)
    if one.w is not None and other.w is not None:
        distance = float(np.linalg.norm(one.w * unit - other.w * other_unit))
        _require(distance <= apart, f"the two w are {distance} apart, not within {apart}")
    _require(abs(norms[0] - norms[1]) <= apart, f"the margins' reciprocals {norms} differ")
    longest = math.sqrt(case.problem().qp.gram.diagonal.max())
    rounding = _ROUNDING * float(np.abs(dense(one.decision_function(case.X))).max()) * unit
    worst = float(np.abs(f - g).max())
    _require(worst <= 2 * longest * apart + rounding, f"functional margins differ by {worst}")


def assert_survives(case: Case, backend: Any, time_limit: float = 5.0) -> None:
    """On any problem the backend gives a truthful status, or an error that says what to try."""
    try:
        solution = solved(case, backend, time_limit=time_limit)
    except SolverError:
        return
    if solution is not None:
        assert_truthful(case, solution, resolve(backend).default_tol)


def check_backend(
    backend: Any,
    *,
    tol: float | None = None,
    stiffness: tuple[float, float] = (1e-2, 1e2),
    examples: int = 50,
    **kinds: Any,
) -> None:
    """Run the contract on a backend, and raise `AssertionError` with the smallest failing case.

    Within `stiffness` it must reach `tol` and agree with `auto`; on wild problems it need only
    be truthful. `tasks=`, `kernels=` and `intercepts=` narrow what is drawn.
    """
    run = settings(
        max_examples=examples,
        deadline=None,
        database=None,
        derandomize=True,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )

    def solves_and_agrees(case: Case) -> None:
        solution, reference = assert_solves(case, backend, tol, stiffness[1]), solved(case)
        if solution is not None and reference is not None:
            assert_agree(case, solution, reference)

    def survives(case: Case) -> None:
        assert_survives(case, backend, time_limit=0.2)

    run(given(cases(stiffness=stiffness, **kinds))(solves_and_agrees))()
    run(given(wild_cases(**kinds))(survives))()
