"""CVXOPT's interior-point method."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import clock
from svmopt.backends.adapters import cvxopt_kkt
from svmopt.backends.adapters.inner_solvers import InnerSolver
from svmopt.backends.adapters.tightening import Attempt, Tightened
from svmopt.backends.request import Report, Request, Step
from svmopt.errors import InputError
from svmopt.qp.canonical import Canonical
from svmopt.qp.forms import EXPLICIT_EXTENSIONS, QP

SETTINGS = ("abstol", "reltol", "feastol", "maxiters", "refinement", "show_progress")

_SOLVER = InnerSolver(
    ("reltol", "feastol"),
    "maxiters",
    finest=1e-14,
    # The residuals can blow up just short of their tolerance, and the point is then lost.
    remedies=({"refinement": 2},),
)
_ITERATIONS = 100  # of one attempt; CVXOPT's own default
_ABSTOL = 1e-5  # of reltol: tiny objectives are ordinary, but only this test ends a run at 0
_FINEST_FEASTOL = 1e-10  # residuals stall before the gap does
_LOOSEST_FEASTOL = 1e-7  # CVXOPT's own default


@dataclass(frozen=True, init=False, repr=False)
class CVXOPT(Tightened):
    """`cvxopt.solvers.qp`. With `structured=False` it gets plain matrices and its own KKT solver.

    The structured solver costs one Cholesky factorisation an iteration: of order d + 1 in the
    primal form, and n in the dual. The factored form always gets plain matrices.
    """

    name = "cvxopt"
    modules = ("cvxopt", "cvxopt.misc")
    accepts = EXPLICIT_EXTENSIONS
    dense_copies = 4

    structured: bool = True

    def form_for(self, qp: Canonical) -> str:
        narrow = qp.gram.linear and qp.gram.rows.d < qp.gram.n
        return self.form or ("primal" if narrow or qp.penalty.l1 else "dual")

    def check(self, qp: Canonical) -> None:
        super().check(qp)
        self.refuse_unknown(SETTINGS)
        if not isinstance(self.structured, bool):
            raise InputError(f"structured must be true or false, not {self.structured!r}")
        if qp.gram.linear and self.form_for(qp) != "dual":
            self.require_matrices(qp, qp.gram.rows.d, 3)

    def inner(self) -> InnerSolver:
        return _SOLVER

    def first_accuracy(self, request: Request) -> float:
        return request.tol / 2

    def prepare(self, qp: Canonical, request: Request) -> Attempt:
        from cvxopt import matrix, solvers

        form = self.stated(qp)
        G, h = inequalities(form)
        structured = self.structured and cvxopt_kkt.has_structure(form)
        system = (cvxopt_kkt.structured if structured else cvxopt_kkt.plain)(form, G)
        b = matrix(np.zeros(0) if form.b is None else form.b, tc="d")
        problem = system.P, matrix(form.q), system.G, matrix(h), system.A, b
        resume = None  # the last attempt's iterate, if it succeeded

        def kktsolver(W: Any) -> Any:
            # CVXOPT has no time limit, but it returns its iterate if this matrix is "singular".
            if request.spent(0):
                raise ArithmeticError
            return system.factor(W)

        def attempt(options: dict[str, Any]) -> Step:
            nonlocal resume
            options = self._completed(options, request)
            start = resume
            resume = None
            began = clock()

            def report(iterations: int | None) -> Report:
                return Report(options, clock() - began, iterations, form.form, not structured)

            try:
                with np.errstate(all="ignore"):  # the certificate will see what comes of it
                    result = solvers.qp(
                        *problem, kktsolver=kktsolver, initvals=start, options=options
                    )
            except (ValueError, ArithmeticError, TypeError) as error:
                if "options[" in str(error):
                    raise InputError(f"backend cvxopt: {error}") from None
                return Step(None, 0, f"failed: {error}", report=report(None))
            iterations = result["iterations"]
            reported = report(iterations)
            solved = result["status"] == "optimal"
            if solved:
                resume = {name: result[name] for name in "xsyz"}
            x, z = (np.array(result[name]).ravel() for name in "xz")
            point = form.point(x, z[: qp.m])
            at_limit = not solved and iterations == self.settings.get("maxiters")
            return Step(point, iterations, result["status"], solved, at_limit, report=reported)

        return attempt

    def _completed(self, options: dict[str, Any], request: Request) -> dict[str, Any]:
        """An attempt's settings, with those that follow from them."""
        options = {"show_progress": False, **options}
        if request.tighten:
            options.setdefault("abstol", _ABSTOL * options["reltol"])
        own_limit = self.settings.get("maxiters", _ITERATIONS)
        options["maxiters"] = min(own_limit, options.get("maxiters", own_limit))
        if "feastol" not in self.settings:
            options["feastol"] = min(max(options["feastol"], _FINEST_FEASTOL), _LOOSEST_FEASTOL)
        return options


def inequalities(form: QP) -> tuple[Any, Array]:
    """Gx ≤ h and the finite bounds as one block, which is all that CVXOPT takes."""
    identity = sp.eye(len(form.q), format="csr")
    lower = form.lb > -np.inf
    upper = form.ub < np.inf
    blocks = [
        (form.G, form.h),
        (-identity[lower], -form.lb[lower]),
        (identity[upper], form.ub[upper]),
    ]
    rows, sides = zip(*(block for block in blocks if block[0] is not None), strict=True)
    return sp.vstack(rows, format="csr"), np.concatenate(sides)
