"""What the solvers behind CVXPY and qpsolvers call their settings, and what each one needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class InnerSolver:
    """A solver that has no entry below runs once, with the user's settings alone."""

    tolerances: tuple[str, ...] = ()
    iterations: str | None = None
    seconds: str | None = None
    loosest: float = math.inf  # the range of tolerances that it takes
    finest: float = 1e-13
    tightening: float = 0.01  # of its tolerances, from one attempt to the next
    assisted: Mapping[str, Any] = field(default_factory=dict)  # for a problem that has a solution
    remedies: tuple[Mapping[str, Any], ...] = ()  # each is added to the last after a stall
    ignores_sigint: bool = False  # it releases the GIL, but never looks for Ctrl-C
    needs_definite: bool = False  # it takes a Cholesky factor of P
    resumes: bool = False  # CVXPY's warm start pays, and heeds the new settings
    polishing: tuple[str, ...] = ()  # the switch of its own polishing step, and any older name

    @property
    def improves(self) -> bool:
        """Whether an attempt can do better than one that it called solved."""
        return bool(self.tolerances) or self.needs_definite


_EPS = ("eps_abs", "eps_rel")
_CONE_TOLERANCES = ("abstol", "reltol", "feastol")
_GAP_TOLERANCES = ("tol_gap_abs", "tol_gap_rel", "tol_feas")
# The driver sends only problems that have a solution, so a proof of the contrary is rounding.
_NO_RAYS = {"eps_prim_inf": 1e-15, "eps_dual_inf": 1e-15}
_NO_CONE_RAYS = {"tol_infeas_abs": 1e-15, "tol_infeas_rel": 1e-15}
_PATIENT_JAXOPT = {"maxiter": 50_000, "check_primal_dual_infeasability": False}
_TIGHT = 1e-11  # for a solver whose tolerances lie in a nested setting, and so stay fixed
_PROXIMAL = 0.5  # as a tightening, it allows some twenty steps of the proximal point method
_SCS = InnerSolver(_EPS, "max_iters", "time_limit_secs", assisted={"max_iters": 50_000})

# The distribution that holds a solver, where it goes by another name.
DISTRIBUTIONS = {
    "cbc": "cylp",
    "copt": "coptpy",
    "ecos_bb": "ecos",
    "glop": "ortools",
    "glpk": "cvxopt",
    "glpk_mi": "cvxopt",
    "gurobi": "gurobipy",
    "highs": "highspy",
    "jaxopt_osqp": "jaxopt",
    "nag": "naginterfaces",
    "pdlp": "ortools",
    "proxqp": "proxsuite",
    "scip": "pyscipopt",
    "sip": "sip_python",
}

INNER_SOLVERS = {
    "clarabel": InnerSolver(
        _GAP_TOLERANCES,
        "max_iter",
        "time_limit",
        assisted=_NO_CONE_RAYS,
        # A regression's P is singular, and the steps can then lose their digits short of the gap.
        remedies=(
            {"static_regularization_constant": 1e-7},
            {"equilibrate_enable": False},
            {"max_step_fraction": 0.8},
            # At a huge C it is the ridge itself that keeps the dual from its optimum.
            {"static_regularization_constant": 1e-10, "equilibrate_enable": True},
        ),
        ignores_sigint=True,
    ),
    "copt": InnerSolver(
        ("FeasTol", "DualTol"), "BarIterLimit", "TimeLimit", loosest=1e-4, finest=1e-9
    ),
    "cplex": InnerSolver(assisted={"cplex_params": {"barrier.convergetol": _TIGHT}}),
    # CVXPY drops the point of an attempt that fails, so its cone solver goes in small steps.
    "cvxopt": InnerSolver(
        _CONE_TOLERANCES, "max_iters", tightening=0.1, remedies=({"refinement": 3},)
    ),
    "daqp": InnerSolver(("primal_tol", "eta_prox"), "iter_limit", remedies=({"eps_prox": 1e-5},)),
    "diffcp": _SCS,  # it runs SCS
    "ecos": InnerSolver(_CONE_TOLERANCES, "max_iters"),
    "ecos_bb": InnerSolver(_CONE_TOLERANCES, "max_iters"),
    "gurobi": InnerSolver(("BarConvTol",), "BarIterLimit", "TimeLimit", loosest=1.0),
    "highs": InnerSolver(
        iterations="qp_iteration_limit",
        seconds="time_limit",
        # Its ridge biases the answer, but without one it gives up on some singular P.
        assisted={"qp_regularization_value": 0.0, "qp_iteration_limit": 1_000_000},
        remedies=tuple({"qp_regularization_value": ridge} for ridge in (1e-12, 1e-9, 1e-7)),
        ignores_sigint=True,
    ),
    "jaxopt_osqp": InnerSolver(("tol",), "maxiter", assisted=_PATIENT_JAXOPT),
    "kvxopt": InnerSolver(_CONE_TOLERANCES, "maxiters"),
    "moreau": InnerSolver(
        iterations="max_iter",
        seconds="time_limit",
        assisted={"ipm_settings": dict.fromkeys(_GAP_TOLERANCES, _TIGHT)},
    ),
    "osqp": InnerSolver(
        _EPS,
        "max_iter",
        "time_limit",
        # After conditioning, 1 is a good rho. At OSQP's own threshold it can swing for ever.
        # Where P's diagonal has zeros, its own sigma leaves rounding errors of 1e-8 in each step.
        assisted={**_NO_RAYS, "rho": 1.0, "adaptive_rho_tolerance": 15.0, "sigma": 1e-4},
        resumes=True,
        polishing=("polishing", "polish"),
    ),
    "piqp": InnerSolver(
        (*_EPS, "eps_duality_gap_abs", "eps_duality_gap_rel"),
        "max_iter",
        # On a singular P its steps can lose their digits, and it then circles to its limit.
        remedies=(
            {"iterative_refinement_always_enabled": True},
            {"preconditioner_iter": 0},
            {"tau": 0.9},
        ),
    ),
    # It has no clock, and each of its 10,000 iterations may take 1,500 steps.
    "proxqp": InnerSolver(_EPS, "max_iter", assisted={"max_iter": 200}),
    "pyqpmad": InnerSolver(iterations="max_iter", tightening=_PROXIMAL, needs_definite=True),
    "qoco": InnerSolver(("abstol", "reltol"), "max_iters"),
    "qpalm": InnerSolver(_EPS, "max_iter", "time_limit", assisted=_NO_RAYS),
    "qpax": InnerSolver(("solver_tol",), "max_iter"),
    "qtqp": InnerSolver(_GAP_TOLERANCES, "max_iter", assisted=_NO_CONE_RAYS),
    "quadprog": InnerSolver(tightening=_PROXIMAL, needs_definite=True),
    "scip": InnerSolver(("numerics/feastol",), seconds="limits/time", loosest=1e-3, finest=1e-10),
    "scs": replace(_SCS, resumes=True),
    "sip": InnerSolver(_EPS, seconds="time_limit"),
}
