"""What any backend must do. The oracle judges each solution, and the bounds come from `tol`."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from hypothesis import HealthCheck, given, reject, settings
from hypothesis.errors import Unsatisfiable

from svmopt.backends import Backend, resolve
from svmopt.errors import InputError, NotSeparableError, SolverError, UnsupportedError
from svmopt.solving.run import NOT_RUN
from svmopt.solving.solution import Solution
from svmopt.solving.solve import solve
from svmopt.solving.status import Status
from svmopt.testing.case import Case
from svmopt.testing.claims import ROUNDING, assert_agree, assert_kkt, confirmed, require
from svmopt.testing.strategies import (
    KERNELS,
    L1_RATIOS,
    SQUARED,
    TASKS,
    cases,
    tasks_with,
    wild_cases,
)

_KIND = "kernel", "intercept", "loss", "l1_ratio"  # what an easy problem shares with a wild one


def solved(case: Case, backend: Any = "auto", **options: Any) -> Solution | None:
    """The solution, confirmed by the oracle; None where the right answer is that there is none."""
    try:
        solution = solve(case.problem(), backend, warn=False, **options)
    except NotSeparableError:
        require(case.hard, "a soft margin was called not separable")
        return None
    except InputError as error:
        if "nu is too small" not in str(error):
            raise
        return None
    confirmed(case, solution, options.get("tol") or resolve(backend).default_tol)
    return solution


def assert_truthful(case: Case, solution: Solution, tol: float) -> None:
    """The oracle confirms the status and the bounds, and they fit another solver's model."""
    confirmed(case, solution, tol)
    reference = solved(case)
    if reference is not None:
        assert_agree(case, solution, reference)
    elif not case.takes("nu"):
        require(solution.status != Status.OPTIMAL, "optimal, though auto finds no hard margin")


def _stiffness(case: Case, solution: Solution | None) -> float:
    """C in the problem's own units. A ν model has no C, but it solves the problem of some C."""
    if solution is None or solution.trivial:
        return math.inf
    qp = case.problem().qp
    if not qp.homogeneous:
        return qp.stiffness
    return qp.cost * qp.gram.scale * float(np.abs(qp.sums).sum() / abs(2 * solution.objective))


def assert_solves(
    case: Case, backend: Any, tol: float | None = None, stiffness: float = 1e30
) -> Solution | None:
    """The backend reaches its tolerance with no polish, and meets the oracle's KKT conditions.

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
    if solution.status == Status.OPTIMAL:
        assert_kkt(case, solution, tol)
    elif not solution.certificate.gap <= tol:
        beyond = _stiffness(case, solved(case)) > stiffness * (1 + ROUNDING)
        require(beyond, f"{solution} has not reached {tol:g}")
    return solution


def assert_survives(case: Case, backend: Any, time_limit: float = 5.0) -> None:
    """On any problem the backend gives a truthful status, or an error that says what to try.

    Failing is no way to pass: a backend that falls short must do well on an easy problem.
    """
    try:
        solution = solved(case, backend, time_limit=time_limit)
    except SolverError:
        solution = None
    if solution is not None:
        assert_truthful(case, solution, resolve(backend).default_tol)
    if solution is None or solution.status != Status.OPTIMAL:
        kind = {name: case.options[name] for name in _KIND if name in case.options}
        _assert_does_an_easy_one(resolve(backend), case.task, **kind)


@functools.lru_cache(maxsize=1024)
def _assert_does_an_easy_one(backend: Backend, task: str, **kind: Any) -> None:
    y = np.resize([1.0, -1.0], 12)
    X = np.random.default_rng(0).standard_normal((12, 2)) / 2 + np.column_stack([y, abs(y)])
    if kind.get("kernel") == "precomputed":
        X = X @ X.T
    options = {**kind, "coef0": 1.0, "degree": 2, "gamma": 0.2}
    try:
        solution = solved(Case(task, X, y, options), backend, tol=0.1, polish=False)
    except SolverError as error:
        raise AssertionError(f"{backend} fails even on an easy problem: {error}") from error
    done = solution is not None and solution.status.advice is None
    require(done, f"{backend} falls short of a gap of 0.1 even on an easy problem: {solution}")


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
    be truthful. `tasks=`, `kernels=` and `intercepts=` narrow what is drawn. A backend that
    accepts "curvature" is run on the squared losses too, and one that accepts "l1" on the elastic
    net and pure L1, unless `loss=` or `l1_ratio=` names what to draw. A problem that it refuses,
    with `UnsupportedError`, is skipped, but it must solve at least one.
    """
    refusals: list[str] = []
    taken = 0
    run = settings(
        max_examples=examples,
        deadline=None,
        database=None,
        derandomize=True,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )

    @contextlib.contextmanager
    def unless_refused() -> Iterator[None]:
        try:
            yield
        except UnsupportedError as refusal:
            refusals[:] = [str(refusal)]
            reject()  # so that another is drawn in its place

    def solves_and_agrees(case: Case) -> None:
        nonlocal taken
        with unless_refused():
            solution = assert_solves(case, backend, tol, stiffness[1])
            taken += solution is not None and solution.raw.status != NOT_RUN

    def survives(case: Case) -> None:
        with unless_refused():
            assert_survives(case, backend, time_limit=0.2)

    for model in _models(resolve(backend), kinds):
        drawn = kinds | model
        with contextlib.suppress(Unsatisfiable):
            run(given(cases(stiffness=stiffness, **drawn))(solves_and_agrees))()
        with contextlib.suppress(Unsatisfiable):
            run(given(wild_cases(**drawn))(survives))()
    require(
        taken > 0,
        f"{backend} solved none of the problems drawn, so nothing was checked; name what it takes "
        f"with tasks=, kernels= and intercepts=. {' '.join(refusals)}",
    )


def _models(backend: Backend, kinds: dict[str, Any]) -> list[dict[str, Any]]:
    """The losses and penalties that a backend is held to, as keywords of the strategies."""
    if "loss" in kinds or "l1_ratio" in kinds:
        return [{}]
    tasks = kinds.get("tasks", TASKS)
    losses = ["hinge"]
    if "curvature" in backend.accepts:
        losses += [loss for loss in SQUARED if tasks_with(loss, tasks)]
    models: list[dict[str, Any]] = [{"loss": loss} for loss in losses]
    linear = "linear" in kinds.get("kernels", KERNELS)
    if "l1" in backend.accepts and linear and tasks_with("hinge", tasks, l1=True):
        models.append({"loss": losses, "l1_ratio": L1_RATIOS})
    return models
