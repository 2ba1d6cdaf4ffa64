"""A second opinion on any model: the textbook formulas, in plain NumPy and extended precision.

This file imports no other part of svmopt, so a fault there cannot hide here. It sees only the
data, the parameters, and what a model shows its user.

All five models are a list of constraints s·(f(x) + b) ≥ t − ξ, each with a multiplier α in
[0, cap], and the objective ½‖f‖² + Σ cap·ξ:

    model               s     t           cap    and
    classification      y     1           C·u
    nu_classification   y     ρ           u      − νWρ
    one_class           +1    0           u      + νWb
    regression          ±1    ±y − ε      C·u
    nu_regression       ±1    ±y − ε      C·u    + CνWε
"""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

LONG = np.longdouble
_LONG_EPS, _EPS = np.finfo(LONG).eps, np.finfo(float).eps
_SLIGHT = 1e-13  # an error in a sum of multipliers that rounding can explain
_BLOCK = 2**18  # kernel values held at once


@dataclass(frozen=True, eq=False)
class Report:
    """What the oracle finds. dual ≤ optimum ≤ primal, each to within its `doubt`.

    The last three conditions are the cases of α against s·(f + b) − t. Each is the sum over its
    constraints of α·(the excess) + (cap − α)·(the shortfall), as a share of the objective.
    """

    primal: float  # the objective of this very model
    dual: float  # that of its multipliers, once they are made feasible
    primal_doubt: float  # the most that the oracle's own rounding can amount to
    dual_doubt: float
    box: float  # the share of Σα that lies outside [0, cap]
    sums: float  # the error in the equality constraints, over Σα
    stationarity: float  # ½‖w − Σα·s·x‖², as a share of the objective
    at_zero: float  # where α = 0, the constraint holds
    free: float  # where 0 < α < cap, it is tight
    at_bound: float  # where α = cap, it is tight or broken
    norm: float  # ‖f‖, without the intercept
    mass: float  # Σα·‖φ(x)‖, which ‖f‖ would be if no terms cancelled
    b: float
    unit: float  # ρ, by which a ν classifier was multiplied for all of these figures; else 1
    scores: Any  # f on each row of positive weight, without the intercept
    sizes: Any  # the sum of the sizes of each score's terms
    lengths: Any  # ‖φ(x)‖ = sqrt(k(x, x)) of each such row
    room: Any  # how far each such row's α is from its nearer bound

    @property
    def size(self) -> float:
        """What the gap is relative to."""
        return max(abs(self.primal), abs(self.dual))

    @property
    def gap(self) -> float:
        """(primal − dual) / max(|primal|, |dual|)."""
        if not np.isfinite(self.primal):
            return np.inf
        return (self.primal - self.dual) / self.size if self.size else 0.0


class Oracle:
    """A problem, stated as to the builder that `task` names. X is held densely."""

    def __init__(
        self,
        task: str,
        X: Any,
        y: Any = None,
        *,
        C: float = 1.0,
        lam: float | None = None,
        nu: float = 0.5,
        epsilon: float = 0.1,
        kernel: Any = "linear",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        intercept: str = "free",
        sample_weight: Any = None,
        class_weight: Any = None,
    ) -> None:
        if task.removeprefix("nu_") not in ("classification", "regression") and task != "one_class":
            raise ValueError(f"the oracle knows no task {task!r}")
        if lam == 0:
            raise ValueError("lam = 0 is a linear programme, which the oracle does not judge")
        self.task, self.kernel, self.intercept = task, kernel, intercept
        self.C, self.lam, self.nu, self.epsilon = C, lam, nu, epsilon
        self.gamma, self.degree, self.coef0 = gamma, degree, coef0
        self.X = _dense(X)
        self.y = np.ones(len(self.X)) if task == "one_class" else np.asarray(y).ravel()
        given = np.ones(len(self.X)) if sample_weight is None else sample_weight
        self.sample_weight = np.asarray(given, float).astype(LONG)
        self.weights = self.sample_weight * self._class_weights(class_weight)
        if callable(kernel):
            self.X, self.kernel = _dense(kernel(X, X)), "precomputed"
        if self.kernel == "precomputed":
            self.X = (self.X + self.X.T) / 2

    def examine(self, model: Any) -> Report:
        """Judge a `Solution`, anything with its `dual_coef`, `w` and `b`, or a fitted estimator.

        An estimator may be scikit-learn's own. For more than two classes, see `examine_pairs`.
        """
        if not hasattr(model, "dual_coef"):
            (report,) = self.examine_pairs(model)
            return report
        coef = np.asarray(model.dual_coef) if len(model.dual_coef) else np.zeros(len(self.X))
        gamma = self._gamma(getattr(model, "gamma", None))
        blank = self.task == "one_class" and getattr(model, "margin", 0) == np.inf
        return _Sides(self, self.weights, gamma).report(coef, model.w, model.b, blank)

    def examine_pairs(self, estimator: Any) -> list[Report]:
        """A report for each entry of an estimator's `intercept_`."""
        gamma, coef = self._gamma(estimator._gamma), _dense(estimator.dual_coef_)
        everyone = np.zeros((len(coef), len(self.X)))
        everyone[:, estimator.support_] = coef
        b = estimator.intercept_
        w: Any = _dense(estimator.coef_) if self.kernel == "linear" else [None] * len(b)
        if len(b) == 1:
            return [_Sides(self, self.weights, gamma).report(everyone[0], w[0], b[0])]
        reports = []
        for pair, (i, j) in enumerate(itertools.combinations(range(len(coef) + 1), 2)):
            first, second = self.y == estimator.classes_[i], self.y == estimator.classes_[j]
            sides = _Sides(self, self.weights * (first | second), gamma)
            # Among many classes, a positive score means the smaller label of the pair.
            own = first * everyone[j - 1] + second * everyone[i]
            reports.append(sides.report(-own, None if w[pair] is None else -w[pair], -b[pair]))
        return reports

    def _class_weights(self, class_weight: Any) -> Any:
        if class_weight is None:
            return 1
        factors = np.zeros(len(self.y), LONG)
        labels = np.unique(self.y[self.sample_weight > 0]).tolist()
        for label in labels:
            share = self.sample_weight[self.y == label].sum() / self.sample_weight.sum()
            balanced = class_weight == "balanced"
            factor = 1 / (len(labels) * share) if balanced else class_weight.get(label, 1)
            factors[self.y == label] = factor
        return factors

    def _gamma(self, used: float | None) -> Any:
        """gamma as a number. The model's own rounding of "scale" is taken, once it is checked."""
        if not isinstance(self.gamma, str) or self.kernel in ("linear", "precomputed"):
            return self.gamma
        gamma: Any = 1 / LONG(self.X.shape[1])
        if self.gamma == "scale":
            shares = self.sample_weight / self.sample_weight.sum()
            X = self.X.astype(LONG) - self.X[shares.argmax(), 0]
            variance = shares @ ((X - shares @ X.mean(axis=1)) ** 2).mean(axis=1)
            gamma = gamma / variance if variance else 1
        if used is not None and abs(used - gamma) > 1e-6 * gamma:
            raise AssertionError(f'the model took gamma="{self.gamma}" for {used}, not {gamma}')
        return gamma if used is None else used


def _dense(X: Any) -> Any:
    return np.asarray(X.toarray() if hasattr(X, "toarray") else X, float)


def _quantile(values: Any, weights: Any, total: Any) -> Any:
    """The least value at which the weights, summed in order of the values, reach `total`."""
    order = np.argsort(values)
    return values[order[min(np.cumsum(weights[order]).searchsorted(total), len(order) - 1)]]


class _Function(NamedTuple):
    """The model's f on each row, and beside it the f_β = Σα·s·φ(x) of the feasible multipliers."""

    scores: Any
    sizes: Any
    errors: Any
    squares: Any  # ‖f‖², ‖f_β‖² and ‖f − f_β‖²
    square_errors: Any  # of the first two


class _Sides:
    """The constraints of one two-class or regression problem, on the rows of positive weight."""

    def __init__(self, oracle: Oracle, weights: Any, gamma: Any) -> None:
        self.oracle, self.task, self.gamma = oracle, oracle.task, gamma
        self.kept = np.flatnonzero(weights > 0)
        u, y = weights[self.kept], oracle.y[self.kept]
        C = 1 / (2 * oracle.lam * u.sum()) if oracle.lam else LONG(oracle.C)
        self.cap = u if self.task in ("one_class", "nu_classification") else C * u
        self.budget = oracle.nu * self.cap.sum() if "nu" in self.task or "one" in self.task else 0
        self.rows = np.arange(len(u))
        if self.task.endswith("regression"):
            self.rows, self.cap = np.tile(self.rows, 2), np.tile(self.cap, 2)
            self.s = np.repeat([1, -1], len(u))
            self.t = self.s * np.tile(y.astype(LONG), 2)
            self.t -= oracle.epsilon if self.task == "regression" else 0
        else:
            self.s = np.where(y == np.unique(y)[-1], 1, -1)
            self.t = np.full(len(u), self.task == "classification", LONG)

    def report(self, coef: Any, w: Any, b: Any, blank: bool = False) -> Report:
        """Judge one model. A `blank` one is f = 0, whatever its multipliers add up to."""
        oracle = self.oracle
        if oracle.intercept == "none" and b:
            raise AssertionError(f'b is {b} with intercept="none"')
        stray = np.abs(np.delete(coef, self.kept)).sum()  # on rows whose cap is 0
        coef = coef[self.kept].astype(LONG)
        unit = self.budget / np.abs(coef).sum() if self.task == "nu_classification" else 1
        coef, b = coef * unit, LONG(b) * unit
        alpha, box, sums = self._feasible(coef)
        beta, scaled = self._by_row(self.s * alpha), min(sums, _SLIGHT)
        if oracle.kernel == "linear":
            f = self._linear(np.asarray(w, LONG) * unit, beta, scaled)
        else:
            f = self._kernel(coef * (not blank), beta)
        squares = f.squares
        if oracle.intercept == "penalized":
            squares = squares + np.array([b, beta.sum(), b - beta.sum()]) ** 2

        short = self.t - self.s * (f.scores + b)[self.rows]
        errors = f.errors[self.rows] + 4 * _LONG_EPS * (abs(b) + np.abs(self.t))
        level = self._best_level(short)
        short = short - level
        short[np.isinf(self.cap) & (short > 0) & (short <= errors)] = 0
        loss = self.cap[short > 0] @ short[short > 0]
        extra = self.budget * (b if self.task == "one_class" else level)
        primal = squares[0] / 2 + loss + extra
        dual = alpha @ self.t - squares[1] / 2

        summed = (8 + len(short) ** 0.5) * _LONG_EPS
        near = (short > -errors) & np.isfinite(self.cap)
        primal_doubt = self.cap[near] @ errors[near] + f.square_errors[0] / 2
        if np.isfinite(primal):
            primal_doubt += summed * (loss + abs(extra)) + _EPS / 2 * abs(primal)
        dual_doubt = f.square_errors[1] / 2 + summed * (alpha @ np.abs(self.t))
        dual_doubt += _EPS / 2 * abs(dual) + 2 * scaled * (alpha @ np.abs(short))

        size = (max(abs(primal), abs(dual)) if np.isfinite(primal) else 0) or 1
        if self.task == "nu_classification":  # its user is shown margins at ±1, not the best ρ
            short += level + unit
        alpha = np.where(alpha >= self.cap * (1 - 4 * _SLIGHT), self.cap, alpha)
        terms = np.where(short > 0, self.cap - alpha, alpha) * np.abs(short) / size
        lengths, stated = self._lengths(), 2 * oracle.lam if oracle.lam else 1
        return Report(
            primal=float(stated * primal),
            dual=float(stated * dual),
            primal_doubt=float(stated * primal_doubt),
            dual_doubt=float(stated * dual_doubt),
            box=float(box + stray / (stray + alpha.sum() or 1)),
            sums=float(sums),
            stationarity=float(abs(squares[2]) / 2 / size),
            at_zero=float(terms[alpha == 0].sum()),
            free=float(terms[(alpha > 0) & (alpha < self.cap)].sum()),
            at_bound=float(terms[alpha == self.cap].sum()),
            norm=float(np.sqrt(abs(f.squares[0]))),
            mass=float(np.abs(beta) @ lengths),
            b=float(b),
            unit=float(unit),
            scores=f.scores,
            sizes=f.sizes,
            lengths=lengths,
            room=self._by_row(np.minimum(alpha, self.cap - alpha)),
        )

    def _by_row(self, values: Any) -> Any:
        return values.reshape(-1, len(self.kept)).sum(axis=0)

    def _best_level(self, short: Any) -> Any:
        """The ε, or the −ρ, that makes a ν model's objective least."""
        if not self.task.startswith("nu_"):
            return 0
        level = -_quantile(-short, self.cap, self.budget)
        return max(level, 0) if self.task == "nu_regression" else level

    def _feasible(self, coef: Any) -> tuple[Any, Any, Any]:
        """A feasible α near the model's, and how far that was from its box and from its sums."""
        given = self.s * coef[self.rows]
        given = np.maximum(given, 0) if self.task.endswith("regression") else given
        alpha, mass = np.clip(given, 0, self.cap), np.abs(coef).sum() or 1
        box, sums = np.abs(alpha - given).sum() / mass, 0
        for signs, wanted in self._equalities():
            lack = wanted - signs @ alpha
            sums += abs(lack) / mass
            alpha = self._made_up(alpha, signs * np.sign(lack), abs(lack))
        if self.task == "nu_regression" and alpha.sum() > self.budget:
            sums += (alpha.sum() - self.budget) / mass
            free = (alpha < self.cap) & (alpha > 0)
            half = (alpha.sum() - self.budget) / 2
            for side in (self.s > 0, self.s < 0):
                among = side & free if alpha[side & free].sum() >= half else side
                alpha[among] *= 1 - half / alpha[among].sum()
        return alpha, box, sums

    def _equalities(self) -> list[tuple[Any, Any]]:
        """Each as (a, c), meaning a·α = c."""
        if self.task == "nu_classification":
            return [(1 * (self.s == side), self.budget / 2) for side in (1, -1)]
        if self.oracle.intercept != "free":
            return []
        return [(self.s, self.budget if self.task == "one_class" else 0)]

    def _made_up(self, alpha: Any, way: Any, amount: Any) -> Any:
        """α moved by `amount` in all, each entry its own `way`: the free ones, if they suffice."""
        if amount <= _SLIGHT * alpha.sum():  # no row is singled out for what is only rounding
            return alpha * (1 + way * amount / (alpha @ np.abs(way) or 1))
        room = np.minimum(alpha, self.cap - alpha) * (way != 0)
        if room.sum() < amount:
            room = alpha * (way < 0)
        if room.sum() < amount * (1 - 1e-9):
            room = np.where(way > 0, self.cap - alpha, alpha * (way < 0))
        return alpha + way * room * min(amount / room.sum(), 1) if room.any() else alpha

    def _lengths(self) -> Any:
        oracle = self.oracle
        if oracle.kernel == "precomputed":
            return np.sqrt(np.abs(oracle.X.diagonal()[self.kept]))
        if oracle.kernel in ("rbf", "sigmoid"):
            return np.ones(len(self.kept))
        squares = (oracle.X[self.kept] ** 2).sum(axis=1)
        if oracle.kernel == "poly":
            squares = (float(self.gamma) * squares + abs(oracle.coef0)) ** oracle.degree
        return np.sqrt(squares)

    def _linear(self, w: Any, beta: Any, scaled: Any) -> _Function:
        X = self.oracle.X[self.kept].astype(LONG)
        rounding = (4 + len(w) ** 0.5) * _LONG_EPS
        scores, sizes = X @ w, np.abs(X) @ np.abs(w)
        if self.oracle.intercept == "free" and self.task != "one_class":  # Σβ = 0
            X -= np.median(X, axis=0)
        v = beta @ X
        # Making β feasible moved it by float64's rounding, and that moves Xᵀβ.
        moved = (4 * _EPS + 2 * scaled) * np.sqrt(((np.abs(beta) @ np.abs(X)) ** 2).sum())
        apart = np.sqrt((w - v) @ (w - v))
        squares = np.array([w @ w, v @ v, apart**2])
        square_errors = rounding * (w @ w), moved * (moved + 2 * apart)
        return _Function(scores, sizes, rounding * sizes, squares, square_errors)

    def _kernel(self, coef: Any, beta: Any) -> _Function:
        """Equal rows are merged, so that their kernel values are computed once."""
        if self.oracle.kernel == "precomputed":
            rows, which = self.kept, np.arange(len(self.kept))
        else:
            rows, which = np.unique(self.oracle.X[self.kept], axis=0, return_inverse=True)
        both = np.zeros((len(rows), 3), LONG)
        np.add.at(both, which, np.column_stack([coef, beta, np.maximum(abs(coef), abs(beta))]))
        support = np.flatnonzero(both[:, 2])
        products, sizes = np.zeros((len(rows), 2), LONG), np.zeros(len(rows), LONG)
        step = 1 + _BLOCK // (1 + len(support))
        for part in (slice(first, first + step) for first in range(0, len(rows), step)):
            K, magnitudes = self._values(rows[part], rows[support])
            products[part], sizes[part] = K @ both[support, :2], magnitudes @ both[support, 2]
        errors = (4 + len(support) ** 0.5 / 4) * _LONG_EPS * sizes
        apart = (both[:, 0] - both[:, 1]) @ (products[:, 0] - products[:, 1])
        squares = np.append((both[:, :2] * products).sum(axis=0), apart)
        square_errors = [both[:, 2] @ errors] * 2
        return _Function(products[which, 0], sizes[which], errors[which], squares, square_errors)

    def _values(self, A: Any, B: Any) -> tuple[Any, Any]:
        """Kernel values, and the sizes that their rounding is in proportion to."""
        oracle, gamma = self.oracle, self.gamma
        if oracle.kernel == "precomputed":
            K = oracle.X[np.ix_(A, B)].astype(LONG)
            return K, np.abs(K)
        A, B = A.astype(LONG), B.astype(LONG)
        if oracle.kernel == "rbf":
            exponent = gamma * sum((a[:, None] - b) ** 2 for a, b in zip(A.T, B.T, strict=True))
            K = np.exp(-np.minimum(exponent, 1000))
            return K, K * (1 + np.minimum(exponent, 1000))
        base = gamma * (A @ B.T) + oracle.coef0
        size = gamma * (np.abs(A) @ np.abs(B).T) + abs(oracle.coef0)
        if oracle.kernel == "sigmoid":
            return np.tanh(base), size
        return base**oracle.degree, max(oracle.degree, 1) * size**oracle.degree
