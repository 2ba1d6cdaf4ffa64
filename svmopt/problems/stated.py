"""`canonical`: the canonical QP as its user states it, for a model that has no builder."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, Index, as_floats, as_vector, one_per_row
from svmopt.arrays.memory import allocating
from svmopt.errors import InputError
from svmopt.model.decision import DecisionFunction
from svmopt.problems.losses import penalty_of
from svmopt.problems.problem import EXTREME, Problem, moderate
from svmopt.problems.training_set import TrainingSet, training_set
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.loss import Groups
from svmopt.qp.verdict import Verdict

_MOST_GROUPS = 255  # a variable's group is one byte, and one value stands for none
_SUM_ROUNDING = 1e-12  # by which a sum may exceed what its boxes hold, as a computed one can


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StatedProblem(Problem):
    """What `canonical` returns. Its `dual_coef` is β, with an entry for each variable.

    Each of the QP's boxes has 0 at one end. So a box of the user's with 0 inside is two of them,
    and one that holds only 0 is none.
    """

    owners: Index  # the user's variable, for each of the QP's
    count: int  # of the user's variables

    def with_C(self, C: float) -> Problem:
        return super().with_C(moderate(C, "C"))

    def dual_coef(self, verdict: Verdict) -> Array:
        return np.asarray(np.bincount(self.owners, verdict.beta, self.count), float)

    def particulars(self, verdict: Any) -> dict[str, Any]:
        if len(self.qp.sums) == 1:  # as it was rounded for the user's own rows
            return {"intercepts": np.array([self.decision_function(verdict).b])}
        return {"intercepts": np.array(verdict.b)}

    def decision_function(self, verdict: Verdict) -> DecisionFunction:
        function = super().decision_function(verdict)
        several = len(self.qp.sums) > 1  # a new row is in no group, so it gets no intercept
        return replace(function, intercept=0.0) if several else function

    def checked_coef(self, given: Any, name: str) -> Array:
        return as_vector(given, self.count, name)

    def variables(self, dual_coef: Array, constraint_coef: Any = None) -> tuple[Array, float]:
        beta = dual_coef[self.owners]
        if self.qp.halves is not None:
            beta[self.qp.halves] = 0.0
        return self.qp.netted(beta), 1.0

    def primal_point(self, beta: Array, w: Array | None, b: float | None) -> Point:
        return super().primal_point(beta, w, None if len(self.qp.sums) > 1 else b)


@allocating
def canonical(
    X: Any,
    p: Any,
    lo: Any,
    hi: Any,
    *,
    curvature: Any = None,
    groups: Any = None,
    sums: Any = None,
    rows: Any = None,
    l1_ratio: float = 0.0,
    kernel: Any = "linear",
    gamma: float | str = "scale",
    degree: int = 3,
    coef0: float = 0.0,
    intercept: str = "none",
    definite: bool = False,
) -> Problem:
    """Minimise ½βᵀKβ + pᵀβ + ½ Σ c_j·β_j² over lo ≤ β ≤ hi, with Σ β = sums[g] in each group g.

    The model is f = Σ β_j·k(x_j, ·). Variable j belongs to row `rows[j]` of X, by default row j,
    and to group `groups[j]`, or to none if that is −1. `p`, `lo`, `hi` and `curvature` (c) are
    each a number, or one for each variable. Every box must hold 0. `sums` alone puts all variables
    in one group, and `intercept="free"` is `sums=0`. See docs/variants.md.
    """
    if intercept == "free" and groups is None and sums is None:
        sums = 0.0
    elif intercept != "none" and not (groups is None and sums is None):
        raise InputError("each group has an intercept; give groups and sums, or intercept")
    kernel_options = {"kernel": kernel, "gamma": gamma, "degree": degree, "coef0": coef0}
    data = training_set(X, intercept=intercept, definite=definite, **kernel_options)
    rows = _rows(rows, data.gram.n)
    count = len(rows)
    p = as_vector(_for_each(p, count, "p"), count, "p")
    lo, hi = _boxes(lo, hi, count)
    c = _curvature(curvature, lo, hi)
    group, sums = _groups(groups, sums, lo, hi)
    if np.abs(p).max() > EXTREME:
        raise InputError(f"p has values beyond {EXTREME:g}, too large to train on; scale it")

    used = np.flatnonzero(hi > lo)
    halves = np.flatnonzero((lo[used] < 0) & (hi[used] > 0))
    owners = np.concatenate([used, used[halves]])
    upper = (hi[owners] > 0) & (np.arange(len(owners)) < len(used))
    # Two variables share a row only as halves: the sum of any others would round the model.
    data = _on_rows(data, rows[used if len(halves) == len(used) else owners], len(sums))
    qp = Canonical(
        data.gram,
        p[owners],
        np.where(upper, 0.0, lo[owners]),
        np.where(upper, hi[owners], 0.0),
        group[owners],
        sums,
        cost=1.0,
        curvature=c[owners] if c[owners].any() else None,
        penalty=penalty_of(data.gram, l1_ratio),
        halves=halves if len(halves) else None,
    )
    if sums.any() and not qp.penalty.l2:
        raise InputError("under a pure L1 penalty every sum must be 0; use l1_ratio below 1")
    return StatedProblem("canonical", data, _priced(qp, c[owners]), 1.0, owners=owners, count=count)


def _priced(qp: Canonical, c: Array) -> Canonical:
    """The QP with its cost, which is infinite if some margin must be met at any price."""
    with np.errstate(divide="ignore"):
        costs = np.minimum(qp.width, qp.margin_scale / (2 * c))
    soft = np.isfinite(costs)
    mixed = ("mixed",) if c.any() and not c.all() else ()
    return replace(qp, cost=float(costs.max()), soft=None if soft.all() else soft, variants=mixed)


def _on_rows(data: TrainingSet, rows: Index, groups: int) -> TrainingSet:
    if not np.array_equal(rows, np.arange(data.gram.n)):
        data = data.take(rows)
    return replace(data, intercept="free") if groups else data


def _for_each(values: Any, count: int, name: str) -> Array:
    """A number for each variable, from one or from so many. They may be infinite."""
    array = as_floats(values, name)
    array = one_per_row(array, count, name) if array.ndim else np.full(count, array)
    if np.isnan(array).any():
        raise InputError(f"{name} contains NaN, first at index {np.isnan(array).argmax()}")
    return array


def _whole_numbers(values: Any, name: str, least: int, most: int) -> Index:
    array = as_floats(values, name)
    if array.ndim != 1 or not len(array):
        raise InputError(f"{name} must be a list with an entry for each variable")
    _refuse(
        (array != np.clip(array.round(), least, most)),
        f"{name} must hold whole numbers from {least} to {most}",
    )
    return array.astype(np.intp)


def _rows(rows: Any, n: int) -> Index:
    if rows is None:
        return np.arange(n)
    if getattr(rows, "dtype", None) == np.bool_:
        raise InputError("rows must hold row numbers, not a mask; use numpy.flatnonzero")
    return _whole_numbers(rows, "rows", 0, n - 1)


def _refuse(wrong: NDArray[np.bool_], rule: str) -> None:
    if wrong.any():
        raise InputError(f"{rule}, and variable {wrong.argmax()} breaks that")


def _moderate(values: Array, name: str) -> None:
    """The largest that is finite must be a number that objectives can be computed with."""
    if largest := float(np.abs(values).max(where=np.isfinite(values), initial=0.0)):
        moderate(largest, f"the largest size in {name}")


def _boxes(lo: Any, hi: Any, count: int) -> tuple[Array, Array]:
    lo = _for_each(lo, count, "lo")
    hi = _for_each(hi, count, "hi")
    _refuse(lo > hi, "lo must not be above hi")
    _refuse((lo > 0) | (hi < 0), "each box must hold 0, with lo <= 0 <= hi")
    if not (hi > lo).any():
        raise InputError("every box holds only 0, which leaves nothing to solve for")
    _moderate(np.concatenate([lo, hi]), "lo and hi")
    return lo, hi


def _curvature(curvature: Any, lo: Array, hi: Array) -> Array:
    c = _for_each(0.0 if curvature is None else curvature, len(lo), "curvature")
    _refuse((c < 0) | (c > EXTREME), f"curvature must be between 0 and {EXTREME:g}")
    _refuse((c > 0) & (c < 1 / EXTREME), f"curvature must be 0 or at least {1 / EXTREME:g}")
    _refuse(
        (lo == -np.inf) & (hi == np.inf) & (c == 0),
        "a box with no end asks for a margin of exactly 0, so it needs curvature",
    )
    return c


def _groups(groups: Any, sums: Any, lo: Array, hi: Array) -> tuple[Groups, Array]:
    """Each variable's group, with len(sums) for none; and sums that the boxes can make up."""
    count = len(lo)
    if groups is None:
        group = np.full(count, -1 if sums is None else 0)
    else:
        group = one_per_row(_whole_numbers(groups, "groups", -1, _MOST_GROUPS - 1), count, "groups")
    size = int(group.max()) + 1
    sums = as_vector(_for_each(0.0 if sums is None else sums, size, "sums"), size, "sums")
    _moderate(sums, "sums")
    group = np.where(group < 0, size, group)
    least, most = (np.bincount(group, end, size)[:size] for end in (lo, hi))
    for g, wanted in enumerate(sums):
        if least[g] == most[g]:
            raise InputError(f"group {g} has no variable that can move; number the groups from 0")
        if not least[g] <= wanted * (1 - _SUM_ROUNDING) <= most[g]:
            raise InputError(
                f"the sum of group {g} is infeasible: it is {wanted:g}, "
                f"and its boxes allow from {least[g]:g} to {most[g]:g}"
            )
    return group.astype(np.uint8), np.clip(sums, least, most)
