"""CVXPY, and through it any QP solver that it reaches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from svmopt.backends import cvxopt
from svmopt.backends.aside import aside
from svmopt.backends.base import Adapter, Request, Step
from svmopt.backends.quiet import quietly
from svmopt.core.canonical import Canonical
from svmopt.core.errors import InputError, UnavailableError
from svmopt.core.layout import density
from svmopt.forms import QP, explicit, leanest_form


class Names(NamedTuple):
    """What an inner solver calls its settings."""

    tolerances: tuple[str, ...] = ()
    iterations: str | None = None
    seconds: str | None = None
    assisted: tuple[tuple[str, Any], ...] = ()  # for problems that are known to have a solution

    def options(self, request: Request, attempt: dict[str, Any], done: int) -> dict[str, Any]:
        """An attempt's settings, with what is left of the request's limits."""
        options = (dict(self.assisted) if request.tighten else {}) | attempt
        if self.iterations and request.max_iter:
            options[self.iterations] = request.iterations_left(done, 0)
        if self.seconds and math.isfinite(request.deadline):
            options[self.seconds] = request.seconds_left()
        return options


DEAF = ("CLARABEL", "HIGHS")  # they release the GIL, but never look for Ctrl-C
_NO_RAYS = (("eps_prim_inf", 1e-15), ("eps_dual_inf", 1e-15))
INNER = {
    "CLARABEL": Names(
        ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
        "max_iter",
        "time_limit",
        (("tol_infeas_abs", 1e-15), ("tol_infeas_rel", 1e-15)),
    ),
    "OSQP": Names(("eps_abs", "eps_rel"), "max_iter", "time_limit", _NO_RAYS),
    "SCS": Names(("eps_abs", "eps_rel"), "max_iters", "time_limit_secs", (("max_iters", 50_000),)),
    "PIQP": Names(("eps_abs", "eps_rel", "eps_duality_gap_abs", "eps_duality_gap_rel"), "max_iter"),
    "HIGHS": Names(
        (),
        "qp_iteration_limit",
        "time_limit",
        (("qp_regularization_value", 0.0), ("qp_iteration_limit", 1_000_000)),
    ),
    "CVXOPT": Names(("abstol", "reltol", "feastol"), "max_iters"),
}


@dataclass(frozen=True, init=False, repr=False)
class CVXPY(Adapter):
    """CVXPY with the inner `solver`. Other options are that solver's own settings."""

    name = "cvxpy"
    modules = ("cvxpy",)
    limits = "depends on the solver: PIQP ignores both, and CVXOPT has no time limit"
    dense_copies = 14

    solver: str = "clarabel"

    def load(self) -> None:
        super().load()
        from cvxpy.reductions.solvers.defines import INSTALLED_SOLVERS

        if str(self.solver).upper() not in INSTALLED_SOLVERS:
            names = ", ".join(name.lower() for name in INSTALLED_SOLVERS)
            raise UnavailableError(f"CVXPY has no solver {self.solver!r} here; it has {names}")

    def form_for(self, qp: Canonical) -> str:
        # Measured with Clarabel: the factored form wins only where X has next to no zeros.
        full = qp.gram.linear and density(qp.gram.rows.matrix) > 0.9
        return self.form or leanest_form(qp, "factored" if full else "primal")

    def check(self, qp: Canonical) -> None:
        super().check(qp)
        if self.solver.upper() == "CVXOPT":  # the one that ignores what it does not know
            self.refuse_unknown([*cvxopt.SETTINGS, "max_iters", "kktsolver", "verbose"])

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        import cvxpy as cp

        form, inner = explicit(qp, self.form_for(qp)), self.solver.upper()
        problem, x, margins = _stated(form)
        names, done = INNER.get(inner, Names()), 0
        lenient = {"accept_unknown": True} if inner == "CLARABEL" else {}  # keep a stalled point
        try:
            data, chain, inverse = problem.get_problem_data(inner, solver_opts=lenient)
        except cp.SolverError as error:
            raise InputError(f"backend cvxpy cannot use {self.solver}: {error}") from None
        for attempt in self.attempts(request, names.tolerances, request.tol, 1e-13, 0.01):
            options = names.options(request, attempt, done)
            verbose = bool(options.pop("verbose", False))
            # Step by step, because `Problem.solve` warns and drops the point of an inexact solve.
            try:
                with quietly(verbose), np.errstate(all="ignore"):
                    call = partial(chain.solve_via_data, problem, data, done > 0, verbose, options)
                    raw = aside(call) if inner in DEAF else call()
                    result = chain.invert(raw, inverse)
            except Exception as error:  # each inner solver raises its own kinds
                if self.settings and not done:
                    raise InputError(
                        f"backend cvxpy: {self.solver} failed with {dict(self.settings)}: {error}"
                    ) from None
                yield Step(None, done, f"failed: {error}")
                return
            done += int(result.attr.get("num_iters") or 0)
            values, point = result.primal_vars.get(x.id), None
            if values is not None and result.status in cp.settings.SOLUTION_PRESENT:
                z = None if margins is None else result.dual_vars.get(margins.id)
                point = form.point(np.ravel(values), None if z is None else np.ravel(z))
            claimed = result.status == cp.OPTIMAL
            yield Step(point, done, result.status, claimed, at_limit=result.status == cp.USER_LIMIT)
            if not claimed or not names.tolerances:
                return


def _stated(form: QP) -> tuple[Any, Any, Any]:
    """The CVXPY problem, its variable, and the constraint whose multipliers are α, if any."""
    import cvxpy as cp

    x = cp.Variable(len(form.q))
    margins = None if form.G is None else form.G @ x <= form.h
    constraints = [] if margins is None else [margins]
    if form.A is not None:
        constraints.append(form.A @ x == form.b)
    for sign, bound in ((-1, form.lb), (1, form.ub)):
        if len(finite := np.flatnonzero(np.isfinite(bound))):  # always one run of variables
            constraints.append(sign * x[finite[0] : finite[-1] + 1] <= sign * bound[finite])
    # P is known to be semidefinite, and CVXPY's own test has an absolute tolerance.
    objective = cp.quad_form(x, form.P, assume_PSD=True) / 2 + form.q @ x
    return cp.Problem(cp.Minimize(objective), constraints), x, margins
