"""A bridge to every solver that the qpsolvers package reaches."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.backends import cvxopt
from svmopt.backends.aside import aside
from svmopt.backends.base import Adapter, Request, Step
from svmopt.backends.cvxpy import DEAF, INNER, Names
from svmopt.backends.quiet import quietly
from svmopt.core.arrays import dense
from svmopt.core.canonical import Canonical
from svmopt.core.errors import InputError, UnavailableError
from svmopt.forms import QP, explicit

_NAMES = {name.lower(): names for name, names in INNER.items()}
_NAMES["cvxopt"] = _NAMES["cvxopt"]._replace(iterations="maxiters")
_PATIENT = (("max_iter", 200_000), ("polishing", True))
_NAMES["osqp"] = _NAMES["osqp"]._replace(assisted=_NAMES["osqp"].assisted + _PATIENT)

# For these, qpsolvers would make a row of every bound, even of an infinite one.
_BOUNDS_AS_ROWS = ("clarabel", "cvxopt", "ecos", "kvxopt", "osqp", "scs")
_NOT_FOUND = "not found"


@dataclass(frozen=True, init=False, repr=False)
class QPSolvers(Adapter):
    """`qpsolvers.solve_problem` with `solver`. Other options are that solver's own settings.

    Clarabel, CVXOPT, HiGHS, OSQP, PIQP and SCS are tightened and given the limits that they have.
    Any other solver runs once, with the settings given.
    """

    name = "qpsolvers"
    modules = ("qpsolvers",)
    limits = (
        "a time limit for Clarabel, HiGHS, OSQP and SCS only, and not while they factor; after "
        "Ctrl-C, Clarabel and HiGHS keep a core until they finish; for PIQP and others it waits"
    )
    linear_form = "factored"
    dense_copies = 14

    solver: str = "clarabel"

    @property
    def _inner(self) -> str:
        return str(self.solver).lower()

    def load(self) -> None:
        super().load()
        from qpsolvers import available_solvers

        if self._inner not in available_solvers:
            raise UnavailableError(
                f"qpsolvers has no solver {self.solver!r} here; it has "
                f"{', '.join(available_solvers)}. If it supports that one, install its package"
            )

    def form_for(self, qp: Canonical) -> str:
        from qpsolvers import sparse_solvers

        return super().form_for(qp) if self._inner in sparse_solvers else self.form or "dual"

    def check(self, qp: Canonical) -> None:
        from qpsolvers import sparse_solvers

        super().check(qp)
        if self._inner not in sparse_solvers and qp.gram.linear and self.form_for(qp) != "dual":
            self.require_matrices(qp, qp.m + qp.gram.rows.d, self.dense_copies)
        if known := _settings_of(self._inner):
            self.refuse_unknown([name for name in {*known, "verbose"} if name[0] != "_"])

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        import qpsolvers

        form, names = explicit(qp, self.form_for(qp)), _NAMES.get(self._inner, Names())
        problem, done = _stated(form, self._inner), 0
        # OSQP's own polish is often exact long before its iterates are.
        first = max(request.tol, 1e-4) if self._inner == "osqp" else request.tol / 4
        for attempt in self.attempts(request, names.tolerances, first, 1e-13, 0.01):
            options = names.options(request, attempt, done)
            call = partial(qpsolvers.solve_problem, problem, self._inner, **options)
            try:
                # qpsolvers warns of every status but "solved"; here it becomes the step's.
                with (
                    quietly(bool(options.get("verbose"))),
                    warnings.catch_warnings(action="ignore"),
                ):
                    result: Any = aside(call) if self._inner.upper() in DEAF else call()
            except MemoryError:
                raise
            except Exception as error:  # each solver raises its own kinds
                if self.settings and not done:
                    raise InputError(
                        f"backend {self} failed with these settings: {error}"
                    ) from None
                yield Step(None, done, f"failed: {error}")
                return
            word, iterations = _report(result)
            done, point = done + iterations, None
            if np.shape(result.x) == form.q.shape:
                has_z = form.h is not None and np.size(result.z) >= qp.m
                z = np.array(result.z[: qp.m], dtype=float) if has_z else None
                point = form.point(np.array(result.x, dtype=float), z)
            found = bool(result.found)
            # Of some solvers qpsolvers passes on no status, and then a limit is the likely cause.
            limited = "iter" in word.lower() or (word == _NOT_FOUND and names.iterations in options)
            yield Step(point, done, word, found, at_limit=limited)
            if not found or not names.tolerances:
                return


def _settings_of(solver: str) -> list[str]:
    """The settings of a solver that would pass over an unknown one in silence."""
    if solver == "piqp":
        import piqp

        return [*dir(piqp.SparseSolver().settings), "backend"]
    if solver == "highs":
        import highspy

        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        return dir(highs.getOptions())
    return list(cvxopt.SETTINGS) if solver == "cvxopt" else []


def _stated(form: QP, solver: str) -> Any:
    """The `qpsolvers.Problem`, with the kind of matrix that the solver takes."""
    from qpsolvers import Problem, dense_solvers, sparse_solvers

    G, h, bounds = form.G, form.h, [form.lb, form.ub]
    if solver in _BOUNDS_AS_ROWS:
        (G, h), bounds = cvxopt.inequalities(form), []
    keep_dense = solver in dense_solvers and form.form == "dual"
    convert = dense if keep_dense or solver not in sparse_solvers else sp.csc_matrix
    P, G, A = (None if M is None else convert(M) for M in (form.P, G, form.A))
    return Problem(P, form.q, G, h, A, form.b, *bounds)


def _report(result: Any) -> tuple[str, int]:
    """The solver's own status and its iteration count, where qpsolvers passes them on."""
    extras = result.extras.get("info", result.extras)

    def field(name: str) -> Any:
        return extras.get(name) if isinstance(extras, dict) else getattr(extras, name, None)

    word = field("status") or ("found" if result.found else _NOT_FOUND)
    return str(getattr(word, "name", word)), int(field("iter") or field("iterations") or 1)
