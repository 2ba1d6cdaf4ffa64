"""The one quadratic programme that every model is, and a point of it."""

from dataclasses import dataclass, fields, replace
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.rows import Rows, frozen
from svmopt.arrays.stacked import Stacked
from svmopt.kernels.gram import Gram
from svmopt.qp.loss import Curvature, Groups
from svmopt.qp.penalty import Penalty
from svmopt.qp.polyhedron import Mask, Polyhedron

VECTORS = "p", "lo", "hi", "group", "curvature", "soft"  # with an entry for each variable
_SAMPLE = 512  # entries of p, from which a typical margin is told
_MANY_AT_BOUND = 0.3  # of the support; from this share on, the multipliers grow with C
_NEAR = 1e-9  # relative; what is nearer than this differs only by a solver's rounding


class Kind(Enum):
    """What a builder knows of its problem's structure. Shortcuts go by this, not by shapes."""

    GENERAL = "general"  # nothing: any p, and any groups
    CLASSIFIER = "classifier"  # p = −y·margin, and each box has the sign of y
    NU_CLASSIFIER = "nu classifier"  # p = 0 and a group for each class; the model is divided by ρ
    ENCLOSURE = "enclosure"  # p = 0 and one group; the boundary belongs to the inside
    TUBE = "tube"  # two variables a row, for the two sides of a regression's tube
    NU_TUBE = "nu tube"  # the same, with a group for each side


@dataclass(frozen=True, eq=False)
class Point:
    """Signed coefficients β; a linear model may carry its own w. `b` has one entry a group."""

    beta: Array
    w: Array | None = None
    b: Array | None = None
    # What may be known of a start:
    scores: Array | None = None  # Kβ
    drift: float | None = None  # about how far its margins are from the optimum's


@dataclass(frozen=True, eq=False)
class Canonical:
    """minimise R*(Xᵀβ) + pᵀβ + ½ Σ c_j·β_j²  subject to  lo ≤ β ≤ hi,  Σ_{j in g} β_j = sums[g].

    With the usual penalty R*(Xᵀβ) is ½βᵀKβ. There are m variables on n rows, and variable j
    belongs to row j mod n. Each box has 0 at one end. A variable whose `group` is len(sums) is in
    no group. The arrays are read-only: this is what every backend is judged by.

    Constraints A·w ≤ h are the last rows, each −A_k with one variable: p = h_k, the box [0, ∞), no
    curvature and no group. Without them, m is a multiple of n.
    """

    gram: Gram
    p: Array
    lo: Array
    hi: Array
    group: Groups
    sums: Array
    cost: float  # the largest C·u, times a typical margin if the loss is squared; ∞ if hard
    kind: Kind = Kind.GENERAL
    curvature: Curvature = None
    penalty: Penalty = Penalty()  # noqa: RUF009  (it is frozen)
    level: float = 0.0  # taken from targets that lie far from 0; the user's b has it back
    variants: tuple[str, ...] = ()  # the `extensions` that only its builder knows of
    constraints: int = 0  # their number
    soft: Mask | None = None  # if only some margins are hard, the others: `cost` is not theirs
    halves: Index | None = None  # upper halves of boxes with 0 inside; the lower ones come last

    def __post_init__(self) -> None:
        state = self.__dict__
        for name in (*VECTORS, "sums", "halves"):
            if state[name] is not None:
                state[name] = frozen(state[name])

    def __reduce__(self) -> tuple[Any, ...]:
        return Canonical, tuple(getattr(self, item.name) for item in fields(self))

    @property
    def m(self) -> int:
        """The number of variables."""
        return len(self.p)

    @property
    def hard(self) -> bool:
        """Whether the margins must be met at any price."""
        return self.cost == np.inf

    @property
    def extensions(self) -> list[str]:
        """What this problem has beyond the five classic models. See `Backend.accepts`."""
        has = {
            "curvature": self.curvature is not None,
            "l1": self.penalty.l1 > 0,
            "groups": self.kind is Kind.GENERAL,
        }
        return [*(name for name in has if has[name]), *self.variants]

    @property
    def of_constraints(self) -> slice:
        """The constraints' rows, which are also their variables."""
        return slice(self.gram.n - self.constraints, self.gram.n)

    @cached_property
    def polyhedron(self) -> Polyhedron:
        """The set of w that the constraints allow."""
        return Polyhedron(self.stacked.bottom, self.p[self.of_constraints])

    @cached_property
    def stacked(self) -> Stacked:
        """The rows of a problem with constraints: the others, over those."""
        X = self.gram.rows
        if isinstance(X, Stacked):
            return X
        first = X.n - self.constraints
        return Stacked(Rows(X.matrix[:first]), Rows(X.matrix[first:]))

    @property
    def data_rows(self) -> Rows:
        """A linear problem's rows that are not constraints."""
        return self.stacked.top if self.constraints else self.gram.rows

    def without_constraints(self, values: Any) -> Any:
        """From a value for each variable, those of the variables that are not constraints."""
        if not self.constraints:
            return values
        own = self.of_constraints
        return np.concatenate([values[: own.start], values[own.stop :]])

    @property
    def separating(self) -> bool:
        """Whether scaling up a model with no wrong signs removes all loss."""
        if self.kind is not Kind.CLASSIFIER or self.constraints:
            return False
        return not self.variants or bool((self.sign * self.p).max() < 0)

    @property
    def textbook(self) -> bool:
        """Whether this is a classifier with p = −y, in some unit, and no constraints."""
        return self.kind is Kind.CLASSIFIER and not self.variants

    @property
    def tube(self) -> bool:
        """Whether this is a regression, with a variable for each side of each row."""
        return self.kind is Kind.TUBE or self.kind is Kind.NU_TUBE

    @property
    def sign(self) -> Array:
        """±1 for each variable, so that α = sign·β is never negative."""
        return np.where(self.hi > 0, 1.0, -1.0)

    @property
    def width(self) -> Array:
        """The largest α of each variable: C times its row's weight, for the hinge."""
        return self.hi - self.lo

    @cached_property
    def homogeneous(self) -> bool:
        """Whether p = 0, so that the optimum is at most 0 and may be 0."""
        return not (self.p[0] or self.p.any())

    @property
    def all_grouped(self) -> bool:
        """Whether every variable is in a group."""
        groups = len(self.sums)
        if self.constraints or not groups:
            return False
        return self.kind is not Kind.GENERAL or bool(self.group.max() < groups)

    @property
    def shiftable(self) -> bool:
        """Whether Σβ = 0 always, so that moving every row alike changes only the intercepts."""
        return self.all_grouped and self.sums.sum() == 0

    @property
    def centrable(self) -> bool:
        """The same for moving every row that is not a constraint."""
        if not self.constraints:
            return self.shiftable
        grouped = self.without_constraints(self.group).max() < len(self.sums)
        return bool(grouped and self.sums.sum() == 0)

    @cached_property
    def margin_scale(self) -> float:
        """The size of a typical margin m_j = f(x_j) + b + p_j far from the optimum."""
        if self.homogeneous:
            return self.gram.scale * float(np.linalg.norm(self.centre())) or 1.0
        if self.textbook:
            return abs(float(self.p[0]))
        every = self.without_constraints(self.p)
        p = every[:: 1 + len(every) // _SAMPLE]
        levelled = self.kind is not Kind.CLASSIFIER and self.centrable
        middle = np.sort(p)[len(p) // 2] if levelled else 0.0
        upper_quartile = np.sort(np.abs(p - middle))[len(p) * 3 // 4]
        return float(upper_quartile or np.abs(every - middle).max() or 1.0)

    @property
    def norm_scale(self) -> float:
        """The ‖f‖ that moves a typical row's margin by `margin_scale`."""
        return float(self.margin_scale / self.gram.scale**0.5)

    @property
    def penalty_scale(self) -> float:
        """The penalty's slope at a typical ‖w‖, over that of ½‖w‖²."""
        penalty = self.penalty
        return penalty.l2 + penalty.l1 / self.norm_scale if penalty.l1 else 1.0

    @property
    def stiffness(self) -> float:
        """C in the problem's own units. The larger it is, the harder the arithmetic."""
        return self.cost * self.gram.scale / self.margin_scale / self.penalty_scale

    def row_of(self, variables: Index) -> Index:
        """The row of each of these variables."""
        return variables if self.m == self.gram.n else variables % self.gram.n

    def by_row(self, beta: NDArray[Any]) -> Array:
        """Each row's total coefficient."""
        n = self.gram.n
        if self.m == n:
            return beta
        if not self.constraints:
            return np.asarray(beta.reshape(-1, n).sum(axis=0))
        totals = beta[:n].copy()
        totals[: self.m - n] += beta[n:]
        return totals

    def by_variable(self, values: Array) -> Array:
        """A value for each row, repeated for each of its variables."""
        n = self.gram.n
        if self.m == n:
            return values
        return np.concatenate([values] * (self.m // n) + [values[: self.m % n]])

    def by_group(self, values: Array) -> Any:
        """A value for each group, given to each of its variables, and 0 to those in none.

        Where all variables get the same, it is that one number.
        """
        if len(values) == 1 and self.all_grouped:
            return values[0]
        return np.append(values, 0.0)[self.group] if len(values) else 0.0

    def group_totals(self, values: Any) -> Array:
        """The sum of `values` over each group."""
        groups = len(self.sums)
        if groups == 0 or (groups == 1 and self.all_grouped):
            return np.full(groups, values.sum())
        return np.bincount(self.group, values, groups)[:groups].astype(float)

    def netted(self, beta: Array) -> Array:
        """β less what two `halves`, or two opposite constraints, cancel: it only costs digits."""
        if self.constraints:
            beta = beta.copy()
            self.polyhedron.net(beta[self.of_constraints])
        if self.halves is None:
            return beta
        lower = slice(self.m - len(self.halves), None)
        whole = beta[self.halves] + beta[lower]
        beta = beta.copy()
        beta[self.halves] = np.maximum(whole, 0.0)
        beta[lower] = np.minimum(whole, 0.0)
        return beta

    def split(self, coef: Array) -> Array:
        """A new β whose rows have these total coefficients."""
        if not self.tube:
            return coef.copy()
        up = np.maximum(coef, 0)
        down = np.minimum(coef[: self.m - len(coef)], 0)
        if self.kind is Kind.NU_TUBE:  # if the tube has no width, the spare sum is on both sides
            spare = self.sums[0] - up.sum()
            room = self.hi[: len(coef)] - abs(coef)
            if spare > _NEAR * up.sum() and room.any():
                both = room * min(spare / room.sum(), 1)
                return np.concatenate([up + both, down - both])
        return np.concatenate([up, down])

    def centre(self) -> Array:
        """A feasible β. In each group, the variables of its sum's sign share it by their boxes."""
        if not self.sums.any():
            return np.zeros(self.m)
        sums = self.by_group(self.sums)
        ends = np.where(sums > 0, self.hi, self.lo)
        ends = np.where(np.isinf(ends), sums, ends) * (sums != 0)
        totals = self.group_totals(ends)
        return np.asarray(ends * self.by_group(self.sums / np.where(totals, totals, 1.0)))

    def with_cost_times(self, factor: float) -> "Canonical":
        """The same model at `factor` times the C."""
        return replace(
            self,
            lo=self.lo * factor,
            hi=self.hi * factor,
            sums=self.sums * factor,
            cost=self.cost * factor,
            curvature=None if self.curvature is None else self.curvature / factor,
        )

    def with_equal_costs(self, cost: float) -> "Canonical":
        """The hinge at this cost for every variable. At an infinite one, the hard margin.

        The constraints, and the variables that are `soft`, stay as they are.
        """
        upper = self.hi > 0
        lo = np.where(upper, 0.0, -cost)
        hi = np.where(upper, cost, 0.0)
        hi[self.of_constraints] = np.inf
        if self.soft is None:
            return replace(self, lo=lo, hi=hi, cost=cost, curvature=None)
        lo = np.where(self.soft, self.lo, lo)
        return replace(self, lo=lo, hi=np.where(self.soft, self.hi, hi), cost=cost)

    def carried(self, beta: Array, ratio: float) -> Array:
        """A start from a solution at 1/`ratio` of this cost.

        Where the loss is much of the objective, the multipliers grow with C. Elsewhere C hardly
        matters.
        """
        if self.soft is not None:
            return beta
        if self.curvature is not None:
            # At an optimum, Σ c·β² is twice the loss and −pᵀβ twice the objective.
            loss_dominates = 2 * ratio * (self.curvature * beta) @ beta > -self.p @ beta
            return beta * ratio if loss_dominates else beta
        at_bound = np.abs(beta) * ratio >= self.width * (1 - _NEAR)
        if self.sums.any() or np.count_nonzero(at_bound) > _MANY_AT_BOUND * np.count_nonzero(beta):
            return np.where(at_bound, self.lo + self.hi, beta * ratio)
        return beta
