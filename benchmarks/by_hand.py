"""Classifiers on CVXOPT, OSQP and CVXPY as their users write them, to hold the adapters against."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks.cases import Model
from benchmarks.data import densified
from benchmarks.peers import Answer, Peer, decades, sparse_primal


def _signed_kernel(X: Any, y: Any, model: Model) -> Any:
    """(yyᵀ)∘K, for a linear kernel or for RBF with a numeric gamma."""
    X = densified(X)
    K = X @ X.T
    if "kernel" in model.keywords:
        norms = K.diagonal().copy()
        K = np.exp(model.keywords["gamma"] * (2 * K - norms - norms[:, None]))
    return K * y * y[:, None]


def _signed_rows(X: Any, y: Any) -> Any:
    return sp.diags(y) @ sp.csr_matrix(X)


def textbook(X: Any, y: Any, model: Model) -> Answer:
    """The dual with a dense P and a dense, stacked G, at CVXOPT's default tolerances."""
    from cvxopt import matrix, solvers

    n, C = len(y), float(model.keywords["C"])
    G, h = np.vstack([-np.eye(n), np.eye(n)]), np.r_[np.zeros(n), np.full(n, C)]
    blocks = _signed_kernel(X, y, model), -np.ones(n), G, h, y[None], np.zeros(1)
    result = solvers.qp(*map(matrix, blocks), options={"show_progress": False})
    return {"alpha": np.ravel(result["x"])}


def _osqp(form: str, X: Any, y: Any, model: Model, tol: float) -> Answer:
    import osqp

    (n, d), C = X.shape, float(model.keywords["C"])
    if form == "primal":
        P, q, G, h = sparse_primal(X, y, model)
        A = sp.vstack([G, -sp.eye(n, d + 1 + n, d + 1)])
        lower, upper = np.full(2 * n, -np.inf), np.r_[h, np.zeros(n)]
    else:
        if form == "dual":
            P, q = sp.csc_matrix(np.triu(_signed_kernel(X, y, model))), -np.ones(n)
            A = sp.vstack([sp.eye(n), y[None]])
        else:
            P = sp.diags(np.r_[np.zeros(n), np.ones(d)], format="csc")
            q = np.r_[-np.ones(n), np.zeros(d)]
            A = sp.bmat([[sp.eye(n), None], [y[None], None], [_signed_rows(X, y).T, -sp.eye(d)]])
        lower, upper = np.zeros(A.shape[0]), np.r_[np.full(n, C), np.zeros(A.shape[0] - n)]
    solver = osqp.OSQP()
    settings = {"eps_abs": tol, "eps_rel": tol, "max_iter": 10**9, "polishing": True}
    solver.setup(P, q, A.tocsc(), lower, upper, verbose=False, **settings)
    result = solver.solve(raise_error=False)
    if form == "primal":
        return {"alpha": result.y[:n], "w": result.x[:d]}
    return {"alpha": result.x[:n], "w": result.x[n:] if form == "factored" else None}


def _cvxpy(form: str, X: Any, y: Any, model: Model, tol: float) -> Answer:
    import cvxpy as cp

    (n, d), C = X.shape, model.keywords["C"]
    if form == "primal":
        w, b, slacks = cp.Variable(d), cp.Variable(), cp.Variable(n, nonneg=True)
        constraints = [cp.multiply(y, X @ w + b) >= 1 - slacks]
        objective = cp.sum_squares(w) / 2 + C * cp.sum(slacks)
    else:
        alpha = cp.Variable(n)
        constraints = [y @ alpha == 0, alpha >= 0, alpha <= C]
        if form == "dual":
            square = cp.quad_form(alpha, cp.psd_wrap(_signed_kernel(X, y, model)))
        else:
            square = cp.sum_squares(_signed_rows(X, y).T @ alpha)
        objective = square / 2 - cp.sum(alpha)
    settings = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tol)
    cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL", **settings)
    if form == "primal":
        return {"alpha": constraints[0].dual_value, "w": w.value}
    return {"alpha": alpha.value}


def calls(backend: str, model: Model) -> list[Peer]:
    """The hand-written calls of "osqp" or "cvxpy", one for each form that the model has."""
    fit, tolerances = (_osqp, decades(-1, -10)) if backend == "osqp" else (_cvxpy, decades(-4, -11))
    forms = ("dual",) if "kernel" in model.keywords else ("factored", "primal", "dual")
    return [
        Peer(f"{backend} {form}", backend, partial(fit, form), tolerances, steep=form == "dual")
        for form in forms
    ]


def sgd(X: Any, y: Any, model: Model, average: bool) -> Answer:
    """200 epochs of `SGDClassifier` on the same objective."""
    from sklearn.linear_model import SGDClassifier

    alpha = 1 / (model.keywords["C"] * len(y))
    fitted = SGDClassifier(alpha=alpha, max_iter=200, tol=None, average=average, random_state=0)
    fitted.fit(X, y)
    return {"w": fitted.coef_, "b": fitted.intercept_}
