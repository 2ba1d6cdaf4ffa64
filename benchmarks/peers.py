"""Other people's solvers, called as a careful user would call them.

Each `fit(X, y, model, tol)` returns the keywords that `svmopt.certify` takes.
"""

import importlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks.cases import Model
from benchmarks.data import densified

Answer = dict[str, Any]
PACKAGES = ("rehline", "piqp", "scikit-learn-intelex")

_NO_LIMIT = 2**31 - 1
_DEFAULT_TOL = 1e-4  # of LIBLINEAR and of ReHLine,
_DEFAULT_LIMIT = 1000  # and their passes
_CACHE = 4000  # MB
_ESTIMATORS = {"classification": "SVC", "regression": "SVR", "one_class": "OneClassSVM"}


def decades(loosest: int, tightest: int) -> tuple[float, ...]:
    """Tolerances from 10**loosest down to 10**tightest."""
    return tuple(10.0**power for power in range(loosest, tightest - 1, -1))


@dataclass(frozen=True)
class Peer:
    """A solver, with the tolerances to try it at, loosest first."""

    name: str
    module: str
    fit: Callable[[Any, Any, Model, float], Answer]
    tolerances: tuple[float, ...]
    intercept: str = "free"  # of the problem that it really solves
    prepare: Callable[[Any], Any] = lambda X: X  # the layout it likes best, made off the clock
    steep: bool = False  # its time grows fast with the rows, so try it on a sample first
    tasks: tuple[str, ...] = ("classification", "regression")

    def __call__(self, X: Any, y: Any, model: Model, tol: float) -> Answer:
        with warnings.catch_warnings(action="ignore"):  # the answer is judged, not the complaint
            return self.fit(X, y, model, tol)


def _smo(module: str, X: Any, y: Any, model: Model, tol: float) -> Answer:
    make = getattr(importlib.import_module(module), _ESTIMATORS[model.task])
    keywords = {"kernel": "linear", **model.keywords}
    fitted = make(tol=tol, cache_size=_CACHE, **keywords).fit(X, y)
    if module == "sklearnex.svm" and not hasattr(fitted, "_onedal_estimator"):
        raise RuntimeError("scikit-learn-intelex fell back to LIBSVM")
    coef, given = np.zeros(X.shape[0]), fitted.dual_coef_
    coef[fitted.support_] = np.ravel(given.toarray() if sp.issparse(given) else given)
    answer = {"dual_coef": coef, "b": float(np.ravel(fitted.intercept_)[0])}
    return answer | ({"w": X.T @ coef} if keywords["kernel"] == "linear" else {})


def _liblinear(X: Any, y: Any, model: Model, tol: float, limit: int = _NO_LIMIT) -> Answer:
    from sklearn.svm import LinearSVC, LinearSVR

    make = LinearSVR if model.task == "regression" else partial(LinearSVC, loss="hinge")
    fitted = make(dual=True, tol=tol, max_iter=limit, random_state=0, **model.keywords).fit(X, y)
    return {"w": fitted.coef_, "b": fitted.intercept_}


def _hinges(y: Any, model: Model) -> tuple[Any, Any]:
    """U and V such that a row's loss is the sum over l of max(0, U[l]·f + V[l])."""
    ones = np.ones(len(y))
    if model.task == "classification":
        return -y[None], ones[None]
    return np.array([-ones, ones]), np.array([y, -y]) - model.keywords["epsilon"]


def _with_ones(X: Any) -> Any:
    parts = [X, np.ones((X.shape[0], 1))]
    return sp.hstack(parts, format="csr") if sp.issparse(X) else np.hstack(parts)


def _rehline(X: Any, y: Any, model: Model, tol: float, limit: int = _NO_LIMIT) -> Answer:
    from rehline import ReHLine_solver

    U, V = (model.keywords["C"] * part for part in _hinges(y, model))
    beta = np.array(ReHLine_solver(X, U, V, max_iter=limit, tol=tol, verbose=0).beta)
    return {"w": beta[:-1], "b": float(beta[-1])}


def sparse_primal(X: Any, y: Any, model: Model) -> tuple[Any, Any, Any, Any]:
    """P, q, G and h over (w, b, ξ), which leave ξ ≥ 0 to be stated."""
    (n, d), (U, V) = X.shape, _hinges(y, model)
    rows = _with_ones(sp.csr_matrix(X))
    G = sp.vstack([sp.hstack([sp.diags(u) @ rows, -sp.eye(n)]) for u in U], format="csc")
    P = sp.diags(np.r_[np.ones(d), np.zeros(n + 1)], format="csc")
    return P, np.r_[np.zeros(d + 1), np.full(n, float(model.keywords["C"]))], G, -V.ravel()


def _piqp(X: Any, y: Any, model: Model, tol: float) -> Answer:
    import piqp

    (P, q, G, h), (n, d) = sparse_primal(X, y, model), X.shape
    solver = piqp.SparseSolver()
    solver.settings.eps_abs = solver.settings.eps_rel = tol
    solver.settings.eps_duality_gap_abs, solver.settings.eps_duality_gap_rel = tol / 1e3, tol
    solver.setup(P, q, None, None, G, None, h, np.r_[np.full(d + 1, -np.inf), np.zeros(n)], None)
    solver.solve()
    return {"w": np.array(solver.result.x[:d]), "b": float(solver.result.x[d])}


def _limited(fit: Callable[..., Answer], X: Any, y: Any, model: Model, tol: float) -> Answer:
    """With the default iteration limit at the default tolerance, and more at a tighter one."""
    return fit(X, y, model, tol, round(_DEFAULT_LIMIT * _DEFAULT_TOL / tol))


def _smo_peers(tolerances: tuple[float, ...]) -> list[Peer]:
    onedal, libsvm = partial(_smo, "sklearnex.svm"), partial(_smo, "sklearn.svm")
    return [
        Peer("oneDAL", "sklearnex", onedal, tolerances, prepare=densified, steep=True),
        Peer("LIBSVM", "sklearn.svm", libsvm, tolerances, steep=True, tasks=tuple(_ESTIMATORS)),
    ]


LINEAR = [
    Peer("LIBLINEAR", "sklearn.svm", _liblinear, decades(0, -10), "penalized"),
    Peer("ReHLine", "rehline", _rehline, decades(-2, -9), "penalized", _with_ones),
    Peer("PIQP", "piqp", _piqp, decades(-4, -11), steep=True),
    *_smo_peers(decades(-2, -8)),
]
LINEAR_AT_DEFAULTS = [
    replace(LINEAR[0], fit=partial(_limited, _liblinear), tolerances=decades(-4, -8)),
    replace(LINEAR[1], fit=partial(_limited, _rehline), tolerances=decades(-4, -8)),
    replace(LINEAR[2], tolerances=decades(-9, -11)),
]
KERNEL = _smo_peers((1e-3,))  # their default
