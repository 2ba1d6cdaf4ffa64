"""A model as a function on the rows, and its penalty."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from svmopt.testing.oracle.arithmetic import EPS, LONG, LONG_EPS, dot
from svmopt.testing.oracle.constraints import Constraints

if TYPE_CHECKING:
    from svmopt.testing.oracle.statement import Oracle

_BLOCK = 2**18  # kernel values held at once
_UNDERFLOW = 1000  # exp(−this) counts for nothing, and smaller values are slow to compute


class _Penalty(NamedTuple):
    """The penalty R of the model, and its conjugate R* at the multipliers' v = Σα·s·φ(x)."""

    value: Any
    conjugate: Any
    bracket: Any  # R(w) + R*(v) − w·v, which is 0 only at the optimum
    error: Any
    conjugate_error: Any  # but for the part that the constraints' own terms make up for


class Function(NamedTuple):
    """The model's f on each row, and its penalty beside that of the feasible multipliers."""

    scores: Any
    sizes: Any  # of each score's terms, summed
    errors: Any  # of each score
    square: Any  # ‖f‖²
    penalty: _Penalty


class _Combination(NamedTuple):
    """v = Xᵀβ."""

    values: Any
    sizes: Any  # of each entry's terms, summed
    moved: Any  # making β feasible moved it by float64's rounding, and so each entry by this


def _elastic_net(w: Any, v: _Combination, r: Any, rounding: Any) -> _Penalty:
    """R(w) = r·‖w‖₁ + ½(1 − r)·‖w‖². At r = 1, v must lie in the ball."""
    value = r * np.abs(w).sum() + (1 - r) * (w @ w) / 2
    beyond = np.sign(v.values) * np.maximum(np.abs(v.values) - r, 0)
    kinks = (r * np.abs(w) - w * (v.values - beyond)).sum()
    if r == 1:
        return _Penalty(value, 0, kinks, rounding * value, 0)
    apart = w - beyond / (1 - r)  # from the w that attains R*(v)
    moved = v.moved * (np.abs(v.values) + v.moved > r)  # well inside the ball, R* is flat
    return _Penalty(
        value=value,
        conjugate=beyond @ beyond / (2 * (1 - r)),
        bracket=(1 - r) * (apart @ apart) / 2 + kinks,
        error=rounding * value,
        conjugate_error=moved @ moved / (2 * (1 - r)) + v.moved @ np.abs(apart),
    )


class Space:
    """The rows of positive weight, as points φ(x) of the kernel's feature space."""

    def __init__(self, oracle: "Oracle", kept: Any, gamma: Any) -> None:
        self.oracle = oracle
        self.kept = kept
        self.gamma = gamma

    def lengths(self) -> Any:
        """‖φ(x)‖ of each row."""
        oracle = self.oracle
        if oracle.kernel == "precomputed":
            return np.sqrt(np.abs(oracle.X.diagonal()[self.kept]))
        if oracle.kernel in ("rbf", "sigmoid"):
            return np.ones(len(self.kept))
        squares = (oracle.X[self.kept] ** 2).sum(axis=1)
        if oracle.kernel == "poly":
            squares = (float(self.gamma) * squares + abs(oracle.coef0)) ** oracle.degree
        return np.sqrt(squares)

    def combination(self, beta: Any, scaled: Any, constraints: Constraints) -> _Combination:
        """A penalised intercept is one more feature, which is always 1."""
        X = self.oracle.X[self.kept].astype(LONG)
        if self.oracle.intercept == "penalized":
            X = np.column_stack([X, np.ones(len(X))])
        elif self.oracle.intercept == "free" and self.oracle.task != "one_class":  # Σβ = 0
            X -= np.median(X, axis=0)
        A = constraints.A
        X = np.vstack([X, np.pad(-A, [(0, 0), (0, X.shape[1] - A.shape[1])])])
        beta = np.append(beta, constraints.multipliers)
        sizes = np.abs(beta) @ np.abs(X)
        return _Combination(dot(X.T, beta), sizes, (4 * EPS + 2 * scaled) * sizes)

    def overshoot(self, beta: Any, scaled: Any, constraints: Constraints) -> tuple[Any, Any]:
        """The most and the least that the multipliers must be divided by, for pure L1's ball."""
        v = self.combination(beta, scaled, constraints)
        summing = (8 + (2 * len(beta) + len(constraints.h)) ** 0.5) * LONG_EPS
        most = max((np.abs(v.values) + summing * v.sizes).max(), 1)
        return most, max((np.abs(v.values) - v.moved).max(), 1)

    def linear(self, w: Any, b: Any, beta: Any, scaled: Any, constraints: Constraints) -> Function:
        """f(x) = w·x, beside Xᵀβ."""
        X = self.oracle.X[self.kept].astype(LONG)
        rounding = (4 + len(w) ** 0.5) * LONG_EPS
        sizes = np.abs(X) @ np.abs(w)
        weights = np.append(w, b) if self.oracle.intercept == "penalized" else w
        v = self.combination(beta, scaled, constraints)
        penalty = _elastic_net(weights, v, LONG(self.oracle.l1_ratio), rounding)
        return Function(X @ w, sizes, rounding * sizes, w @ w, penalty)

    def expansion(self, coef: Any, b: Any, beta: Any) -> Function:
        """f = Σ coef·φ(x), beside Σβ·φ(x). Equal rows are merged, and computed once."""
        if self.oracle.kernel == "precomputed":
            rows = self.kept
            which = np.arange(len(rows))
        else:
            rows, which = np.unique(self.oracle.X[self.kept], axis=0, return_inverse=True)
        order = np.argsort(which)
        starts = which[order].searchsorted(np.arange(len(rows)))
        reach = np.maximum(abs(coef), abs(beta))
        coef, beta, reach = (np.add.reduceat(each[order], starts) for each in (coef, beta, reach))

        support = np.flatnonzero(reach)
        scores, dual_scores, sizes = np.zeros((3, len(rows)), LONG)
        step = 1 + _BLOCK // (1 + len(support))
        for part in (slice(first, first + step) for first in range(0, len(rows), step)):
            K, magnitudes = self._values(rows[part], rows[support])
            scores[part] = dot(K, coef[support])
            dual_scores[part] = dot(K, beta[support])
            sizes[part] = magnitudes @ reach[support]
        errors = (4 + len(support) ** 0.5 / 4) * LONG_EPS * sizes
        square = dot(coef, scores)
        b, dual_b = (b, beta.sum()) if self.oracle.intercept == "penalized" else (0, 0)
        penalty = _Penalty(
            value=(square + b**2) / 2,
            conjugate=(dot(beta, dual_scores) + dual_b**2) / 2,
            bracket=(dot(coef - beta, scores - dual_scores) + (b - dual_b) ** 2) / 2,
            error=reach @ errors / 2,
            conjugate_error=reach @ errors / 2,
        )
        return Function(scores[which], sizes[which], errors[which], square, penalty)

    def _values(self, A: Any, B: Any) -> tuple[Any, Any]:
        """Kernel values, and the sizes that their rounding is in proportion to."""
        oracle = self.oracle
        if oracle.kernel == "precomputed":
            K = oracle.X[np.ix_(A, B)].astype(LONG)
            return K, np.abs(K)
        A = A.astype(LONG)
        B = B.astype(LONG)
        if oracle.kernel == "rbf":
            distances = sum((a[:, None] - b) ** 2 for a, b in zip(A.T, B.T, strict=True))
            exponent = np.minimum(self.gamma * distances, _UNDERFLOW)
            K = np.exp(-exponent)
            return K, K * (1 + exponent)
        base = self.gamma * (A @ B.T) + oracle.coef0
        size = self.gamma * (np.abs(A) @ np.abs(B).T) + abs(oracle.coef0)
        if oracle.kernel == "sigmoid":
            return np.tanh(base), size
        return base**oracle.degree, max(oracle.degree, 1) * size**oracle.degree
