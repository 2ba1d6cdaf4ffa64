"""OSQP, the operator-splitting (ADMM) solver."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import clock
from svmopt.backends.adapters.inner_solvers import INNER_SOLVERS
from svmopt.backends.adapters.quiet import quietly
from svmopt.backends.base import Adapter
from svmopt.backends.request import Report, Request, Step
from svmopt.errors import InputError
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.forms import EXPLICIT_EXTENSIONS, QP

# OSQP's own codes, of its statuses and of its errors.
_SOLVED = 1
_OUT_OF_TIME = 8
_HAS_POINT = (_SOLVED, 2, 7, _OUT_OF_TIME)  # also solved inaccurately, and out of iterations
_BAD_SETTINGS = 2
_NO_MEMORY = 5

_INNER = INNER_SOLVERS["osqp"]
_FIRST_ACCURACY = 1e-3  # OSQP's own default
_TIGHTENING = 0.1  # small steps cost nothing, since each attempt resumes the last
_REACH = 1e4  # the stiffness from which ADMM gains by a start from a smaller C
_ITERATIONS = 200_000  # in all, unless the user says otherwise
_NO_TIME_LIMIT = 1e10  # OSQP's own default
# The gap is often met before OSQP's own test is. So it pauses after this many iterations, or
# later after a quarter of those so far, rounded to the period at which it adapts rho.
_SHORTEST_BURST = 200
_RHO_PERIOD = 50
# Over-relaxed iterates can circle the optimum for ever. After so many bursts with no better gap,
# the relaxation is taken off.
_CIRCLING = 6


class _Constraints(NamedTuple):
    """lower ≤ Ax ≤ upper."""

    A: Any
    lower: Array
    upper: Array


@dataclass(frozen=True, init=False, repr=False)
class OSQP(Adapter):
    """OSQP on one factorisation, resumed at ever tighter tolerances until the gap is met."""

    name = "osqp"
    modules = ("osqp",)
    limits = "stops within one iteration, but not while it factors"
    accepts = EXPLICIT_EXTENSIONS
    linear_form = "factored"

    @property
    def gives_multipliers(self) -> bool | None:
        return True

    def reach(self, qp: Canonical) -> float:
        return _REACH

    def check(self, qp: Canonical) -> None:
        import osqp

        super().check(qp)
        self.refuse_unknown(_names_in(osqp.OSQP(algebra="builtin").ext.OSQPSettings))

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        import osqp

        form = self.stated(qp)
        constraints = _constraints(form)
        solver = osqp.OSQP(algebra="builtin")
        P = _upper(form.P)
        began = clock()
        if failure := self._set_up(solver, (P, form.q, *constraints), request):
            yield Step(None, 0, f"failed: {failure}")
            return
        report = Report({}, clock() - began, 0)
        if request.start is not None:
            _warm_start(solver, form, constraints, request.start)

        done = 0
        errors = []
        may_damp = request.tighten and "alpha" not in self.settings
        names = _INNER.tolerances
        for attempt in self.attempts(request, names, _FIRST_ACCURACY, _INNER.finest, _TIGHTENING):
            accuracy = {name: attempt[name] for name in names}
            if done and request.polish and "polishing" not in self.settings:
                accuracy["polishing"] = True  # it is worth its second factor by now
            while True:
                step = self._burst(solver, form, request, accuracy, done)
                done = step.iterations
                assert step.report is not None
                report = step.report.after(report)
                yield replace(step, report=report)
                errors.append(np.inf if request.verdict is None else request.verdict.error)
                if may_damp and len(errors) - 1 - np.argmin(errors) >= _CIRCLING:
                    accuracy["alpha"] = 1.0
                if step.status != "running":
                    break
            if step.at_limit or not step.claimed:
                return

    def _set_up(self, solver: Any, problem: tuple[Any, ...], request: Request) -> str:
        """Factor the problem. Returns the name of OSQP's error, if there is one."""
        import osqp

        settings = {
            "verbose": False,
            **(_INNER.assisted if request.tighten else {}),
            **self.settings,
        }
        try:
            with quietly(settings["verbose"]):
                solver.setup(*problem, **settings)
        except (osqp.OSQPException, TypeError, ValueError) as error:
            if not isinstance(error, osqp.OSQPException) or error.args[0] == _BAD_SETTINGS:
                message = f"backend osqp refused the settings {dict(self.settings)}"
                raise InputError(message) from None
            if error.args[0] == _NO_MEMORY:
                raise MemoryError("in OSQP's set-up") from None
            return str(osqp.SolverError(error.args[0]).name)
        return ""

    def _burst(
        self, solver: Any, form: QP, request: Request, accuracy: dict[str, Any], done: int
    ) -> Step:
        """Resume for a while, after `done` iterations."""
        limit = request.max_iter or self.settings.get("max_iter", _ITERATIONS)
        burst = max(_SHORTEST_BURST, done // (4 * _RHO_PERIOD) * _RHO_PERIOD)
        iterations = min(limit - done, burst if request.tighten else limit)
        seconds = min(request.seconds_left(), self.settings.get("time_limit", _NO_TIME_LIMIT))
        began = clock()
        with quietly(self.settings.get("verbose", False)):
            solver.update_settings(max_iter=iterations, time_limit=seconds, **accuracy)
            solver.update(q=form.q)  # or an earlier "solved" would stand
            result = solver.solve(raise_error=False)
        seconds = clock() - began
        report = Report(partial(_settings_of, solver), seconds, result.info.iter, form.form)
        status = result.info.status_val
        done += result.info.iter
        point = form.point(result.x, result.y[: form.source.m]) if status in _HAS_POINT else None
        # OSQP counts its set-up against a time limit, so ours may not have passed.
        timed_out = status == _OUT_OF_TIME and "time_limit" in self.settings
        ended = status == _SOLVED or point is None or done >= limit or timed_out
        word = result.info.status if ended else "running"
        return Step(point, done, word, status == _SOLVED, done >= limit, report=report)


def _names_in(settings: Any) -> list[str]:
    return [name for name in dir(settings) if not name.startswith("_")]


def _settings_of(solver: Any) -> dict[str, Any]:
    """All of them as they stand, OSQP's own defaults included."""
    return {name: getattr(solver.settings, name) for name in _names_in(solver.settings)}


def _warm_start(solver: Any, form: QP, constraints: _Constraints, start: Point) -> None:
    x, y = form.start(start)
    gradient = form.P @ x + form.q + constraints.A[: len(y)].T @ y  # what the bounds must hold
    solver.warm_start(x=x, y=np.append(y, -gradient[_bounded(form)]))


def _upper(P: Any) -> Any:
    """P's upper triangle as CSC. By symmetry its columns are the lower triangle's rows."""
    if sp.issparse(P):  # and so diagonal
        return P
    n = len(P)
    lower = np.tri(n, dtype=bool)
    rows = np.broadcast_to(np.arange(n, dtype=np.int32), P.shape)[lower]
    return sp.csc_matrix((P[lower], rows, np.arange(n + 1).cumsum()), shape=P.shape)


def _bounded(form: QP) -> Any:
    return (form.lb > -np.inf) | (form.ub < np.inf)


def _constraints(form: QP) -> _Constraints:
    """Every constraint, with the rows of G first."""
    bounded = _bounded(form)
    blocks = [(sp.eye(len(form.q), format="csr")[bounded], form.lb[bounded], form.ub[bounded])]
    if form.A is not None:
        blocks.insert(0, (sp.csr_matrix(form.A), form.b, form.b))
    if form.G is not None:
        blocks.insert(0, (form.G, np.full(len(form.h), -np.inf), form.h))
    rows, lower, upper = zip(*blocks, strict=True)
    return _Constraints(sp.vstack(rows, format="csc"), np.concatenate(lower), np.concatenate(upper))
