"""A bridge to every solver that the qpsolvers package reaches."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import dense
from svmopt.arrays.jit import clock
from svmopt.backends.adapters import cvxopt
from svmopt.backends.adapters.bridge import Bridge
from svmopt.backends.adapters.inner_solvers import INNER_SOLVERS, InnerSolver
from svmopt.backends.adapters.tightening import Attempt
from svmopt.backends.request import Report, Request, Step
from svmopt.errors import UnavailableError
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.forms import QP

_OSQP = INNER_SOLVERS["osqp"]
_UNLIKE_CVXPY = {
    "cvxopt": INNER_SOLVERS["kvxopt"],
    "ecos": replace(INNER_SOLVERS["ecos"], needs_definite=True),  # to state the QP as a cone
    "osqp": replace(_OSQP, assisted={**_OSQP.assisted, "max_iter": 200_000, "polishing": True}),
}

# For the others, qpsolvers would make a row of every bound, even of an infinite one.
_TAKE_BOUNDS = ("daqp", "highs", "piqp", "proxqp", "pyqpmad", "qpalm", "sip")
_ON_JAX = ("jaxopt_osqp", "qpax")
_NOT_FOUND = "not found"
_OSQP_FIRST = 1e-4  # a tolerance; its own polish is often exact long before its iterates are
_RIDGE = 1e-6  # of the problem's scale; a smaller one costs digits, and a larger one attempts
# At the largest ν one point is feasible, and rounding can make an active-set method find none.
_SHORT_OF_FULL = 1 - 1e-10


@dataclass(frozen=True, init=False, repr=False)
class QPSolvers(Bridge):
    """`qpsolvers.solve_problem` with `solver`. Other options are that solver's own settings."""

    name = "qpsolvers"
    modules = ("qpsolvers",)
    limits = (
        "a time limit if the solver has one, but not while it factors; after Ctrl-C, "
        "Clarabel and HiGHS keep a core until they finish; for PIQP and others it waits"
    )
    linear_form = "factored"
    dense_copies = 14

    def inner(self) -> InnerSolver:
        return _UNLIKE_CVXPY.get(self.inner_name) or super().inner()

    def first_accuracy(self, request: Request) -> float:
        polishes = self.inner_name == "osqp" and self.settings.get("polishing", request.polish)
        return max(request.tol, _OSQP_FIRST) if polishes else request.tol / 4

    def load(self) -> None:
        super().load()
        from qpsolvers import available_solvers

        if self.inner_name not in available_solvers:
            raise UnavailableError(
                f"qpsolvers has no solver {self.solver!r} here; it has "
                f"{', '.join(available_solvers)}. If it supports that one, install its package"
            )

    def form_for(self, qp: Canonical) -> str:
        from qpsolvers import sparse_solvers

        if self.inner_name in sparse_solvers or qp.penalty.l1:
            return super().form_for(qp)
        return self.form or "dual"

    def check(self, qp: Canonical) -> None:
        from qpsolvers import sparse_solvers

        super().check(qp)
        if self.inner_name not in sparse_solvers and qp.gram.linear and self.form_for(qp) != "dual":
            weights = qp.gram.rows.d * (2 if qp.penalty.l1 else 1)
            self.require_matrices(qp, qp.m + weights, self.dense_copies)
        if known := _settings_of(self.inner_name):
            self.refuse_unknown([name for name in {*known, "verbose"} if name[0] != "_"])

    @contextlib.contextmanager
    def without_warnings(self) -> Iterator[None]:
        with warnings.catch_warnings():  # filters bind every thread, so this one names its modules
            warnings.filterwarnings("ignore", module=rf"(qpsolvers|{self.inner_name})\b")
            yield

    def prepare(self, qp: Canonical, request: Request) -> Attempt:
        import qpsolvers

        solver = self.inner_name
        inner = self.inner()
        form = self.stated(qp)
        problem = _stated(form, solver)
        limit_given = bool(inner.iterations and request.max_iter) or self.sets(inner.iterations)
        # An SVM's P is often singular. A solver that cannot take that gets the proximal point
        # method: each attempt adds ½·ridge·‖x − the last x‖², which is 0 at the optimum.
        ridge = _RIDGE * _scale(form) if inner.needs_definite and request.tighten else 0.0
        if ridge:
            problem.P = problem.P + ridge * np.eye(len(form.q))
        if ridge and problem.b is not None:
            problem.b = problem.b * _SHORT_OF_FULL

        def attempt(options: dict[str, Any]) -> Step:
            began = clock()
            with _in_float64(solver):
                result: Any = qpsolvers.solve_problem(problem, solver, **options)
            seconds = clock() - began
            point = _point(form, result)
            if ridge and point is not None:
                problem.q = form.q - ridge * result.x
            word, counted = _said(result)
            report = Report(options, seconds, counted, form.form)
            # Of some solvers qpsolvers passes on no status, and then a limit is the likely cause.
            limited = "iter" in word.lower() or (word == _NOT_FOUND and limit_given)
            return Step(point, counted or 1, word, bool(result.found), limited, report=report)

        return attempt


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

    takes_bounds = solver in _TAKE_BOUNDS
    G, h = (form.G, form.h) if takes_bounds else cvxopt.inequalities(form)
    bounds = [form.lb, form.ub] if takes_bounds else []
    keep_dense = solver in dense_solvers and form.form == "dual"
    convert = dense if keep_dense or solver not in sparse_solvers else sp.csc_matrix
    symmetric = (form.P + form.P.T) / 2  # kernel values can differ in the last digit
    P, G, A = (None if M is None else convert(M) for M in (symmetric, G, form.A))
    return Problem(P, form.q, G, h, A, form.b, *bounds)


def _scale(form: QP) -> float:
    """The size of the objective's largest coefficient, or 1 if that is 0."""
    return float(max(form.P.diagonal().max(), np.abs(form.q).max())) or 1.0


def _in_float64(solver: str) -> contextlib.AbstractContextManager[Any]:
    """JAX would round the problem to float32."""
    if solver not in _ON_JAX:
        return contextlib.nullcontext()
    import jax

    precise: contextlib.AbstractContextManager[Any] = jax.enable_x64(True)
    return precise


def _point(form: QP, result: Any) -> Point | None:
    if np.shape(result.x) != form.q.shape:
        return None
    margins = form.source.m
    has_z = form.h is not None and np.size(result.z) >= margins
    z = np.array(result.z[:margins], dtype=float) if has_z else None
    return form.point(np.array(result.x, dtype=float), z)


def _said(result: Any) -> tuple[str, int | None]:
    """The solver's own status and its iteration count, where qpsolvers passes them on."""
    extras = result.extras.get("info", result.extras)

    def field(*names: str) -> Any:
        known = extras.get if isinstance(extras, dict) else lambda name: getattr(extras, name, None)
        return next((value for value in map(known, names) if value is not None), None)

    status = field("status")
    word = getattr(status, "name", status)
    if not isinstance(word, str):  # a number says nothing without the solver's own table
        word = "found" if result.found else _NOT_FOUND
    counts = field("iter", "iterations", "iter_num", "num_iterations")
    # quadprog gives two counts, of which the second is of the constraints that it dropped.
    return word, None if counts is None else int(np.ravel(counts)[0])
