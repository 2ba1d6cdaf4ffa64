"""The linear system of each of CVXOPT's iterations, solved with an SVM's structure or without.

With the scaling D of the inequalities, the system reduces to [[P + GᵀDG, Aᵀ], [A, 0]].
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import blas, lapack

from svmopt.arrays.checks import Array, dense
from svmopt.qp.forms import QP, Primal, slack_rows

Solver = Callable[[Array], Array]

_RIDGES = 0.0, 1e-14, 1e-12, 1e-9, 1e-6  # of the diagonal, tried in turn where rounding needs one
_DENSE_ENOUGH = 0.05  # the share of nonzeros from which BLAS forms ZᵀWZ faster than SciPy does


class System(NamedTuple):
    """P, G and A as CVXOPT takes them, and its `kktsolver`."""

    P: Any
    G: Any
    A: Any
    factor: Callable[[Any], Any]


def plain(form: QP, G: Any) -> System:
    """Matrices, and CVXOPT's own solver. G holds the bounds too."""
    from cvxopt import misc

    cone = {"l": G.shape[0], "q": [], "s": []}
    P = _converted(form.P)
    G = _converted(G)
    A = _converted(sp.csr_matrix((0, len(form.q))) if form.A is None else form.A)
    factor = misc.kkt_chol2(G, cone, A)
    return System(P, G, A, lambda W: factor(W, P))


def has_structure(form: QP) -> bool:
    """Whether `structured` takes this form: the dual, or a primal with one slack a row at most."""
    if form.form == "primal":
        return isinstance(form, Primal) and bool((np.diff(slack_rows(form.source)) > 0).all())
    return form.form == "dual"


def structured(form: QP, G: Any) -> System:
    """Operators for P and G, and a solver that eliminates A's few rows by a Schur complement."""
    A = np.zeros((0, len(form.q))) if form.A is None else form.A
    GT = G.T.tocsr()
    inverse_for = (_dual_inverse if form.form == "dual" else _primal_inverse)(form, G)

    def P_times(x: Array) -> Any:  # SciPy's BLAS throughout: NumPy's threads would compete
        return blas.dsymv(1.0, form.P.T, x) if form.form == "dual" else form.P @ x

    def factor(W: Any) -> Callable[[Any, Any, Any], None]:
        di = _view(W["di"]).copy()
        inverse = inverse_for(di * di)
        towards = np.array([inverse(row) for row in A]).reshape(A.shape)
        schur = _cholesky(A @ towards.T) if len(A) else None

        def solve(x: Any, y: Any, z: Any) -> None:
            step = inverse(_view(x) + GT @ (di * di * _view(z)))
            if schur:
                _view(y)[:] = schur(A @ step - _view(y))
                step -= _view(y) @ towards
            _view(x)[:] = step
            _view(z)[:] = di * (G @ step - _view(z))

        return solve

    return System(_operator(P_times, P_times), _operator(G.dot, GT.dot), _converted(A), factor)


def _converted(M: Any) -> Any:
    from cvxopt import matrix, spmatrix

    if isinstance(M, np.ndarray):
        return matrix(M, size=M.shape)
    M = M.tocoo()
    return spmatrix(M.data, M.row.astype(int), M.col.astype(int), M.shape)


def _view(vector: Any) -> Array:
    return np.asarray(vector)[:, 0]


def _operator(times: Solver, transposed_times: Solver) -> Callable[..., None]:
    def apply(x: Any, y: Any, alpha: float = 1.0, beta: float = 0.0, trans: str = "N") -> None:
        product = (times if trans == "N" else transposed_times)(_view(x))
        _view(y)[:] = alpha * product + beta * _view(y)

    return apply


def _cholesky(H: Array) -> Solver:
    """A solver of Hx = r, from H's upper triangle."""
    diagonal = H.diagonal().copy()
    for ridge in _RIDGES:
        H.flat[:: len(H) + 1] = diagonal * (1 + ridge)
        factor, failed = lapack.dpotrf(H.T, lower=True, clean=False)
        if not failed:
            return lambda r: np.asarray(lapack.dpotrs(factor, r, lower=True)[0])
    raise ArithmeticError("singular KKT matrix")


def _dual_inverse(form: QP, G: Any) -> Callable[[Array], Solver]:
    """G holds only bounds, so GᵀDG is diagonal."""
    squares = G.multiply(G).T.tocsr()

    def inverse_for(D: Array) -> Solver:
        H = form.P.copy()
        H.flat[:: len(H) + 1] += squares @ D
        return _cholesky(H)

    return inverse_for


def _weighted_gram(Z: Any) -> Callable[[Array], Array]:
    """The upper triangle of ZᵀWZ, as a function of W's diagonal."""
    if Z.nnz > _DENSE_ENOUGH * Z.shape[0] * Z.shape[1]:
        filled = Z.toarray()
        return lambda W: blas.dsyrk(1.0, (filled * np.sqrt(W)[:, None]).T, lower=True).T
    ZT = Z.T.tocsr()
    return lambda W: dense(ZT @ sp.diags(W) @ Z)


def _split_inverse(H: Array, own: Array) -> Solver:
    """A solver for (w⁺, w⁻, b) that factors only H, the margins' matrix for (w, b).

    The margins see w = w⁺ − w⁻ alone. If the two parts have e⁺ and e⁻ of their `own` on the
    diagonal, w is left e⁺·e⁻/(e⁺ + e⁻).
    """
    plus, minus = own.reshape(2, -1)
    d = len(plus)
    both = plus + minus
    H[np.diag_indices(d)] += plus * minus / both
    reduced = _cholesky(H)

    def inverse(r: Array) -> Array:
        r_plus, r_minus, r_b = np.split(r, [d, 2 * d])
        w, b = np.split(reduced(np.append((minus * r_plus - plus * r_minus) / both, r_b)), [d])
        total = r_plus + r_minus
        return np.concatenate([(total + minus * w) / both, (total - plus * w) / both, b])

    return inverse


def _primal_inverse(form: QP, G: Any) -> Callable[[Array], Solver]:
    """Eliminate the slacks, and factor what is left for (w, b).

    A slack meets the rest in its margin's row alone. If that row has the scaling D, and the slack
    has e of its own, from its bound or its quadratic cost, the row is left the weight D·e/(D + e).
    """
    m = form.source.m
    rows = slack_rows(form.source)
    size = len(form.q) - len(rows)
    soft = slice(m) if len(rows) == m else rows  # a slice spares the copies
    bounded = int(np.isfinite(form.source.width).sum())  # the last slacks, which have a bound
    diagonal = form.P.diagonal()
    split = form.source.gram.rows.d if form.source.penalty.l1 else 0  # the length of w⁻
    Z = G[:m, :size]
    ZT = Z.T.tocsr()
    gram_for = _weighted_gram(Z[:, np.r_[:split, 2 * split : size]] if split else Z)

    def inverse_for(D: Array) -> Solver:
        margin = D[soft]
        own = np.concatenate([diagonal[size : len(diagonal) - bounded], D[m + 2 * split :]])
        both = margin + own
        weights = D[:m].copy()
        weights[soft] = margin * own / both
        H = gram_for(weights)
        if split:
            reduced = _split_inverse(H, diagonal[: 2 * split] + D[m : m + 2 * split])
        else:
            H.flat[:: size + 1] += diagonal[:size]
            reduced = _cholesky(H)

        def inverse(r: Array) -> Array:
            share = r[size:] / both
            passed_on = np.zeros(m)
            passed_on[soft] = margin * share
            model = reduced(r[:size] + ZT @ passed_on)
            return np.concatenate([model, share + margin * (Z @ model)[soft] / both])

        return inverse if len(rows) else reduced

    return inverse_for
