"""The problem of `svmopt.canonical`, variable by variable.

primal = R(f) + Σ max over lo ≤ β ≤ hi of (−β·m − ½·c·β²) + s·b,     m = f(x) + b + p
dual   = −R*(Σβ·φ(x)) − p·β − ½ Σ c·β²
"""

from typing import Any

import numpy as np

from svmopt.testing.oracle.arithmetic import EPS, LONG, LONG_EPS, dot
from svmopt.testing.oracle.constraints import Constraints
from svmopt.testing.oracle.report import Report
from svmopt.testing.oracle.space import Function, Space
from svmopt.testing.oracle.statement import Oracle

_SLIGHT = 1e-12  # an error in a sum of multipliers that rounding can explain


class CanonicalOracle:
    """A problem, stated as to `svmopt.canonical`. X is held densely."""

    squared = False

    def __init__(
        self,
        X: Any,
        p: Any,
        lo: Any,
        hi: Any,
        *,
        curvature: Any = None,
        groups: Any = None,
        sums: Any = None,
        rows: Any = None,
        intercept: str = "none",
        **kernel: Any,
    ) -> None:
        sums = 0 if intercept == "free" else sums
        own = "penalized" if intercept == "penalized" else "none"
        self.rows_and_kernel = Oracle(
            "regression", X, np.zeros(X.shape[0]), intercept=own, **kernel
        )
        self.rows = np.arange(X.shape[0]) if rows is None else np.asarray(rows)
        zeros = np.zeros(len(self.rows), LONG)
        self.p = zeros + p
        self.lo = zeros + lo
        self.hi = zeros + hi
        self.c = zeros + (0 if curvature is None else curvature)
        groups = np.full(len(zeros), -1 if sums is None else 0) if groups is None else groups
        self.members = np.asarray(groups) == np.arange(max(groups) + 1)[:, None]
        self.sums = np.zeros(len(self.members), LONG) + (0 if sums is None else sums)

    def examine(self, model: Any) -> Report:
        """Judge a `Solution`, or anything with its `dual_coef`, `w`, `b` and `intercepts`.

        Multipliers that miss their sums by more than rounding prove nothing.
        """
        oracle = self.rows_and_kernel
        space = Space(
            oracle, np.arange(len(oracle.X)), oracle.gamma_of(getattr(model, "gamma", None))
        )
        given = np.asarray(model.dual_coef, LONG)
        beta = np.clip(given, self.lo, self.hi)
        mass = np.abs(given).sum() or 1
        none = Constraints.of(None, oracle.X.shape[1], None)
        overshot = 0
        if oracle.l1_ratio == 1:
            most, least = space.overshoot(self._by_row(beta), 0, none)
            beta = beta / most
            overshot = most / least - 1
        b = LONG(model.b)
        if oracle.kernel == "linear":
            f = space.linear(np.asarray(model.w, LONG), b, self._by_row(beta), 0, none)
        else:
            blank = getattr(model, "margin", 0) == np.inf and not model.objective  # f = 0
            f = space.expansion(self._by_row(given) * (not blank), b, self._by_row(beta))
        intercepts = np.asarray(model.intercepts, LONG)
        shared = b if oracle.intercept == "penalized" else 0
        margins = f.scores[self.rows] + shared + intercepts @ self.members + self.p
        sizes = abs(shared) + np.abs(intercepts) @ self.members + np.abs(self.p)
        primal, primal_doubt, losses = self._primal(f, margins, sizes, self.sums * intercepts)

        lacks = np.abs(self.sums - dot(self.members, beta)).sum()
        dual = -f.penalty.conjugate - dot(beta, self.p + self.c * beta / 2)
        size = dot(np.abs(beta), np.abs(self.p) + self.c * np.abs(beta))
        dual_doubt = f.penalty.conjugate_error + (EPS + overshot) * (size + abs(dual))
        # What a sum lacks could be made up by any variable, at the dual's slope in that one.
        dual_doubt += lacks * np.abs(f.scores[self.rows] + self.p + self.c * beta).max()
        unit = (max(abs(primal), abs(dual)) if np.isfinite(primal) else 0) or 1
        terms = (losses + beta * (margins + self.c * beta / 2)) / unit
        on_bound = (beta != 0) & ((beta == self.lo) | (beta == self.hi))
        mass_of_f = np.abs(beta) @ space.lengths()[self.rows]  # a row's variables may cancel
        return Report(
            primal=float(primal),
            dual=float(dual) if lacks <= _SLIGHT * mass else -np.inf,
            primal_doubt=float(primal_doubt),
            dual_doubt=float(dual_doubt),
            box=float(np.abs(np.clip(given, self.lo, self.hi) - given).sum() / mass),
            sums=float(lacks / mass),
            stationarity=float(abs(f.penalty.bracket) / unit),
            at_zero=float(terms[beta == 0].sum()),
            free=float(terms[(beta != 0) & ~on_bound].sum()),
            at_bound=float(terms[on_bound].sum()),
            norm=float(np.sqrt(abs(f.square))),
            mass=float(mass_of_f),
            b=float(b),
            unit=1.0,
            scores=f.scores,
            sizes=f.sizes + space.lengths() * mass_of_f,
            lengths=space.lengths(),
            room=np.zeros(len(f.scores)),
        )

    def _by_row(self, values: Any) -> Any:
        totals = np.zeros(len(self.rows_and_kernel.X), LONG)
        np.add.at(totals, self.rows, values)
        return totals

    def _losses(self, margins: Any) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            asked = np.where(margins == 0, 0, np.clip(-margins / self.c, self.lo, self.hi))
            return -asked * (margins + np.where(self.c > 0, self.c * asked / 2, 0))

    def _primal(self, f: Function, margins: Any, sizes: Any, paid: Any) -> tuple[Any, Any, Any]:
        """The objective, its doubt, and each variable's loss. `paid` is each s·b."""
        errors = f.errors[self.rows] + 4 * LONG_EPS * sizes
        losses = self._losses(margins)
        losses[np.isinf(losses) & (np.abs(margins) <= errors)] = 0
        value = f.penalty.value + losses.sum() + paid.sum()
        if not np.isfinite(value):
            return value, 0, losses
        worst = np.maximum(self._losses(margins - errors), self._losses(margins + errors))
        doubt = np.abs(worst - losses)[np.isfinite(worst)].sum() + f.penalty.error
        return value, doubt + EPS * abs(value) + 4 * LONG_EPS * np.abs(paid).sum(), losses
