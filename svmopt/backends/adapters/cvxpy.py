"""CVXPY, and through it any QP solver that it reaches."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.jit import clock
from svmopt.arrays.layout import density
from svmopt.backends.adapters import cvxopt
from svmopt.backends.adapters.bridge import Bridge
from svmopt.backends.adapters.tightening import Attempt
from svmopt.backends.request import Report, Request, Step
from svmopt.errors import UnavailableError, UnsupportedError
from svmopt.kernels.gram import Gram
from svmopt.qp.canonical import Canonical
from svmopt.qp.forms import QP, leanest_form

_FULL = 0.9  # measured with Clarabel: the factored form wins only where X has next to no zeros


@dataclass(frozen=True, init=False, repr=False)
class CVXPY(Bridge):
    """CVXPY with the inner `solver`. Other options are that solver's own settings."""

    name = "cvxpy"
    modules = ("cvxpy",)
    limits = "depends on the solver: PIQP ignores both, and CVXOPT has no time limit"
    dense_copies = 14

    def load(self) -> None:
        super().load()
        from cvxpy.reductions.solvers.defines import INSTALLED_SOLVERS

        if self.inner_name.upper() not in INSTALLED_SOLVERS:
            names = ", ".join(name.lower() for name in INSTALLED_SOLVERS)
            raise UnavailableError(f"CVXPY has no solver {self.solver!r} here; it has {names}")

    def _cones_only(self) -> bool:
        """Whether the solver takes no quadratic objective, so that CVXPY makes it a cone."""
        from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP

        name = self.inner_name.upper()
        conic = name in SOLVER_MAP_CONIC and name not in SOLVER_MAP_QP
        return conic and not SOLVER_MAP_CONIC[name].supports_quad_obj()

    def form_for(self, qp: Canonical) -> str:
        if qp.gram.linear and self._cones_only():
            # In a cone, x is exact only to the root of the gap, but the primal objective is not.
            return self.form or "primal"
        full = qp.gram.linear and density(qp.gram.rows.matrix) > _FULL
        return self.form or leanest_form(qp, "factored" if full else "primal")

    def check(self, qp: Canonical) -> None:
        super().check(qp)
        if self.inner_name == "cvxopt":  # it ignores what it does not know
            self.refuse_unknown([*cvxopt.SETTINGS, "max_iters", "kktsolver", "verbose"])

    def prepare(self, qp: Canonical, request: Request) -> Attempt:
        import cvxpy as cp

        form = self.stated(qp)
        problem, x, margins = _stated(form, as_cone=self._cones_only())
        data, chain, inverse = self._compiled(problem)
        warm = False

        # Step by step, because `Problem.solve` warns and drops the point of an inexact solve.
        def attempt(options: dict[str, Any]) -> Step:
            nonlocal warm
            given = dict(options)  # CVXPY takes some out, and writes its own defaults in
            verbose = bool(options.pop("verbose", False))
            began = clock()
            with np.errstate(all="ignore"):
                # A copy of the data, since some of CVXPY's interfaces write over its entries.
                raw = chain.solve_via_data(problem, dict(data), warm, verbose, options)
                seconds = clock() - began
                result = chain.invert(raw, inverse)
            warm = self.inner().resumes
            values = result.primal_vars.get(x.id)
            point = None
            if values is not None and result.status in cp.settings.SOLUTION_PRESENT:
                z = None if margins is None else result.dual_vars.get(margins.id)
                point = form.point(np.ravel(values), None if z is None else np.ravel(z))
            iterations = result.attr.get("num_iters")
            # That call also converts matrices, so the solver's own clock is better, if it has one.
            timed = sum(result.attr.get(part) or 0.0 for part in ("setup_time", "solve_time"))
            report = Report(given | options, timed or seconds, iterations, form.form)
            claimed = result.status == cp.OPTIMAL
            limited = result.status == cp.USER_LIMIT
            return Step(point, int(iterations or 0), result.status, claimed, limited, report=report)

        return attempt

    def _compiled(self, problem: Any) -> Any:
        """The solver's data, the chain of reductions that made it, and the way back."""
        import cvxpy as cp

        keep_stalled = {"accept_unknown": True} if self.inner_name == "clarabel" else {}
        try:
            return problem.get_problem_data(self.inner_name.upper(), solver_opts=keep_stalled)
        except cp.SolverError as error:
            raise UnsupportedError(
                f"backend cvxpy cannot give a quadratic program to {self.solver} ({error}); "
                'use backend="cvxpy:clarabel"'
            ) from None


def _stated(form: QP, as_cone: bool) -> tuple[Any, Any, Any]:
    """The CVXPY problem, its variable, and the constraint whose multipliers are α, if any."""
    import cvxpy as cp

    x = cp.Variable(len(form.q))
    margins = None if form.G is None else form.G @ x <= form.h
    constraints = [] if margins is None else [margins]
    if form.A is not None:
        constraints.append(form.A @ x == form.b)
    for sign, bound in ((-1, form.lb), (1, form.ub)):
        finite = np.flatnonzero(np.isfinite(bound))
        if len(finite):
            run = slice(finite[0], finite[-1] + 1)  # CVXPY compiles a slice faster than an index
            bounded = x[run] if run.stop - run.start == len(finite) else x[finite]
            constraints.append(sign * bounded <= sign * bound[finite])
    squares: Any
    if sp.issparse(form.P) and not form.P.count_nonzero():  # pure L1 with a hinge is an LP
        squares = 0.0
    elif as_cone:
        squares = cp.sum_squares(_root(form) @ x)
    else:  # P is known to be semidefinite, and CVXPY's own test has an absolute tolerance
        squares = cp.quad_form(x, form.P, assume_PSD=True)
    return cp.Problem(cp.Minimize(squares / 2 + form.q @ x), constraints), x, margins


def _root(form: QP) -> Any:
    """R with P = RᵀR. CVXPY's own factor of a singular P can be far off, or fail."""
    if sp.issparse(form.P):  # and so diagonal
        return form.P.sqrt().tocsr()[form.P.diagonal() > 0]
    return Gram.of_matrix(form.P, form.source.gram.precision).factor().matrix.T
