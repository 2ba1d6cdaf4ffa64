"""A problem's constraints, its two objectives, and the way to make any multipliers feasible."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from svmopt.testing.oracle.arithmetic import EPS, LONG, LONG_EPS, dot, quantile
from svmopt.testing.oracle.constraints import Constraints
from svmopt.testing.oracle.report import Report
from svmopt.testing.oracle.space import Function, Space

if TYPE_CHECKING:
    from svmopt.testing.oracle.statement import Oracle

_SLIGHT = 1e-13  # an error in a sum of multipliers that rounding can explain


class _Feasible(NamedTuple):
    """A feasible α near a model's, and how far that was from its box and from its sums."""

    alpha: Any
    box: Any
    sums: Any
    overshot: Any = 0  # α might have fitted in pure L1's ball at 1 + this times its size

    @property
    def scaled(self) -> Any:
        """The share by which every α may have been scaled, caps or no caps."""
        return min(self.sums, _SLIGHT)


class _Value(NamedTuple):
    """An objective, and the most that rounding can have done to it."""

    value: Any
    doubt: Any


class _Priced(NamedTuple):
    """What A·w ≤ h adds to a report."""

    met: bool
    paid: Any  # h·λ
    doubt: Any  # of that
    unused: Any  # λ·(h − A·w), their part of the gap


def _priced(constraints: Constraints, w: Any, feasible: _Feasible) -> _Priced:
    if not len(constraints.h):
        return _Priced(True, 0, 0, 0)
    w = np.asarray(w, LONG)
    multipliers = constraints.multipliers
    paid = dot(multipliers, constraints.h)
    size = dot(multipliers, np.abs(constraints.h))
    doubt = (EPS / 2 + feasible.overshot) * size
    unused = dot(multipliers, np.maximum(constraints.room(w), 0))
    return _Priced(constraints.are_met(w), paid, doubt, unused)


class Sides:
    """The constraints of one two-class or regression problem, on the rows of positive weight."""

    def __init__(self, oracle: "Oracle", weights: Any, gamma: Any) -> None:
        self.oracle = oracle
        self.task = oracle.task
        self.model = model = oracle.model
        self.kept = np.flatnonzero(weights > 0)
        self.space = Space(oracle, self.kept, gamma)
        u = weights[self.kept]
        y = oracle.y[self.kept]
        C = 1 / (2 * oracle.lam * u.sum()) if oracle.lam else LONG(oracle.C)
        row_costs = C * u if model.has_C else u
        self.budget = oracle.nu * row_costs.sum() if model.has_nu else 0
        self.rows = np.tile(np.arange(len(u)), 1 + model.tube)  # of each constraint
        self.cost = row_costs[self.rows]
        if model.tube:
            self.cost = self.cost * np.repeat(
                [2 * oracle.quantile, 2 - 2 * oracle.quantile], len(u)
            )
        self.squared = oracle.squared
        self.cap = np.full(len(self.rows), np.inf, LONG) if self.squared else self.cost
        # A free intercept takes up the targets' level, which would only cost every sum its digits.
        self.origin = LONG(np.median(y) if model.tube and oracle.intercept == "free" else 0)
        if model.tube:
            self.s = np.repeat([1, -1], len(u))
            self.t = self.s * (y.astype(LONG) - self.origin)[self.rows]
            self.t -= 0 if model.has_nu else oracle.epsilon[self.kept][self.rows]
        else:
            self.s = np.where(y == np.unique(y)[-1], 1, -1)
            self.t = oracle.margin[self.kept] * (not model.has_nu)
        self.summing = (8 + len(self.rows) ** 0.5) * LONG_EPS  # a sum's error, over Σ|terms|

    def report(
        self, coef: Any, w: Any, b: Any, blank: bool = False, multipliers: Any = None
    ) -> Report:
        """Judge one model. A `blank` one is f = 0, whatever its multipliers add up to."""
        if self.oracle.intercept == "none" and b:
            raise AssertionError(f'b is {b} with intercept="none"')
        stray = np.abs(np.delete(coef, self.kept)).sum()  # on rows whose cap is 0
        coef = coef[self.kept].astype(LONG)
        unit = self.budget / np.abs(coef).sum() if self.task == "nu_classification" else 1
        coef = coef * unit
        b = LONG(b) * unit
        reports = []
        for feasible in self._repairs(coef):
            constraints = Constraints.of(
                self.oracle.constraints, self.oracle.X.shape[1], multipliers
            )
            if self.oracle.l1_ratio == 1:
                feasible, constraints = self._into_ball(feasible, constraints)
            beta = self._by_row(self.s * feasible.alpha)
            if self.oracle.kernel == "linear":
                f = self.space.linear(
                    np.asarray(w, LONG) * unit, b, beta, feasible.scaled, constraints
                )
            else:
                f = self.space.expansion(coef * (not blank), b, beta)
            box = feasible.box + stray / (stray + feasible.alpha.sum() or 1)
            feasible = feasible._replace(box=box)
            reports.append(self._report(f, b, feasible, unit, _priced(constraints, w, feasible)))
        return max(reports, key=lambda report: report.dual)  # each is a bound

    def _report(
        self, f: Function, b: Any, feasible: _Feasible, unit: Any, priced: _Priced
    ) -> Report:
        alpha = feasible.alpha
        beta = self._by_row(self.s * alpha)
        own_b = b - self.origin
        short = self.t - self.s * (f.scores + own_b)[self.rows]
        errors = f.errors[self.rows] + 4 * LONG_EPS * (abs(own_b) + np.abs(self.t))
        level = self._best_level(short)
        short = short - level
        short[np.isinf(self.cost) & (short > 0) & (short <= errors)] = 0
        extra = self.budget * (b if self.task == "one_class" else level)
        primal = self._primal(f, short, errors, extra if priced.met else np.inf)
        dual = self._dual(f, short, feasible)
        dual = _Value(dual.value - priced.paid, dual.doubt + priced.doubt)

        size = (max(abs(primal.value), abs(dual.value)) if np.isfinite(primal.value) else 0) or 1
        if self.task == "nu_classification":  # its user is shown margins at ±1, not the best ρ
            short += level + unit
        alpha = np.where(alpha >= self.cap * (1 - 4 * _SLIGHT), self.cap, alpha)
        terms = self._complementarity(alpha, short) / size
        lengths = self.space.lengths()
        stated = 2 * self.oracle.lam if self.oracle.lam else 1
        return Report(
            primal=float(stated * primal.value),
            dual=float(stated * dual.value),
            primal_doubt=float(stated * primal.doubt),
            dual_doubt=float(stated * dual.doubt),
            box=float(feasible.box),
            sums=float(feasible.sums),
            stationarity=float(abs(f.penalty.bracket) / size),
            at_zero=float(terms[alpha == 0].sum()),
            free=float(terms[(alpha > 0) & (alpha < self.cap)].sum() + priced.unused / size),
            at_bound=float(terms[alpha == self.cap].sum()),
            norm=float(np.sqrt(abs(f.square))),
            mass=float(np.abs(beta) @ lengths),
            b=float(b),
            unit=float(unit),
            scores=f.scores,
            sizes=f.sizes,
            lengths=lengths,
            room=self._by_row(np.minimum(alpha, self.cap - alpha)),
            quadratic=float(dot(alpha, self._slack_of(alpha)) / 2),
        )

    def _primal(self, f: Function, short: Any, errors: Any, extra: Any) -> _Value:
        """The penalty + the loss + `extra`, where each constraint falls `short` by so much."""
        slack = np.maximum(short, 0)
        losses = slack**2 if self.squared else slack
        loss_errors = errors * (2 * slack + errors) if self.squared else errors
        loss = dot(self.cost[short > 0], losses[short > 0])
        value = f.penalty.value + loss + extra
        near = (short > -errors) & np.isfinite(self.cost)
        doubt = dot(self.cost[near], loss_errors[near]) + f.penalty.error
        if np.isfinite(value):
            doubt += self.summing * (loss + abs(extra)) + EPS / 2 * abs(value)
        return _Value(value, doubt)

    def _dual(self, f: Function, short: Any, feasible: _Feasible) -> _Value:
        """Σα·t − the penalty's conjugate, less Σ α²/(4·C·u) for a squared loss."""
        alpha = feasible.alpha
        slack = self._slack_of(alpha)
        value = dot(alpha, self.t - slack / 2) - f.penalty.conjugate
        size = dot(alpha, np.abs(self.t) + slack / 2)
        doubt = f.penalty.conjugate_error + (self.summing + feasible.overshot) * size
        doubt += EPS / 2 * abs(value)
        doubt += 2 * feasible.scaled * dot(alpha, np.abs(short - slack))  # the dual's gradient
        return _Value(value, doubt)

    def _slack_of(self, alpha: Any) -> Any:
        """The ξ = α/(2·C·u) that goes with α under a squared loss; otherwise 0."""
        return alpha / (2 * self.cost) if self.squared else np.zeros_like(alpha)

    def _complementarity(self, alpha: Any, short: Any) -> Any:
        """Each constraint's part of the gap."""
        if self.squared:
            misfit = np.maximum(short, 0) - self._slack_of(alpha)
            return self.cost * misfit**2 + alpha * np.maximum(-short, 0)
        return np.where(short > 0, self.cap - alpha, alpha) * np.abs(short)

    def _by_row(self, values: Any) -> Any:
        return values.reshape(-1, len(self.kept)).sum(axis=0)

    def _best_level(self, short: Any) -> Any:
        """The ε, or the −ρ, that makes a ν model's objective least."""
        if not self.model.has_nu or self.task == "one_class":
            return 0
        level = -quantile(-short, self.cap, self.budget)
        return max(level, 0) if self.model.tube else level

    def _into_ball(
        self, feasible: _Feasible, constraints: Constraints
    ) -> tuple[_Feasible, Constraints]:
        """α and λ scaled until no |v_k| is above 1."""
        beta = self._by_row(self.s * feasible.alpha)
        most, least = self.space.overshoot(beta, feasible.scaled, constraints)
        box = feasible.box + 1 - 1 / least
        scaled = _Feasible(feasible.alpha / most, box, feasible.sums, most / least - 1)
        return scaled, constraints.over(most)

    def _repairs(self, coef: Any) -> list[_Feasible]:
        """The ways to make a model's multipliers feasible."""
        given = self.s * coef[self.rows]
        given = np.maximum(given, 0) if self.model.tube else given
        alpha = np.clip(given, 0, self.cap)
        mass = np.abs(coef).sum() or 1
        box = np.abs(alpha - given).sum() / mass
        sums = 0
        for signs, wanted in self._equalities():
            lack = wanted - dot(signs, alpha)
            sums += abs(lack) / mass
            alpha = self._made_up(alpha, signs * np.sign(lack), abs(lack))
        if self.task != "nu_regression":
            return [_Feasible(alpha, box, sums)]
        unspent = self.budget - alpha.sum()
        if unspent < 0:
            return [_Feasible(self._within_budget(alpha, -unspent), box, sums - unspent / mass)]
        repairs = [_Feasible(alpha, box, sums)]
        if 0 < unspent <= _SLIGHT * self.budget:  # lost to rounding, and each unit is worth ε
            repairs.append(_Feasible(self._topped_up(alpha, unspent), box, sums))
        return repairs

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
            return alpha * (1 + way * amount / (dot(alpha, np.abs(way)) or 1))
        room = np.minimum(alpha, self.cap - alpha) * (way != 0)
        if room.sum() < amount:
            room = alpha * (way < 0)
        if room.sum() < amount * (1 - 1e-9):
            room = np.where(way > 0, self.cap - alpha, alpha * (way < 0))
        return alpha + way * room * min(amount / room.sum(), 1) if room.any() else alpha

    def _within_budget(self, alpha: Any, excess: Any) -> Any:
        """α less half of `excess` on each side of the tube: from the free ones, if they suffice."""
        alpha = alpha.copy()
        free = (alpha < self.cap) & (alpha > 0)
        for side in (self.s > 0, self.s < 0):
            among = side & free if alpha[side & free].sum() >= excess / 2 else side
            alpha[among] *= 1 - excess / 2 / alpha[among].sum()
        return alpha

    def _topped_up(self, alpha: Any, unspent: Any) -> Any:
        """α with half of `unspent` more on each side, as far as the free ones have room."""
        rooms = [np.minimum(alpha, self.cap - alpha) * (self.s == side) for side in (1, -1)]
        each = min(unspent / 2, *(room.sum() for room in rooms))
        return alpha + sum(room * (each / room.sum()) for room in rooms) if each > 0 else alpha
