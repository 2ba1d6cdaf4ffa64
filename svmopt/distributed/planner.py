"""Choose what a pass asks for: the models that split the clusters, and the rows to gather."""

from dataclasses import replace

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.memory import require_memory
from svmopt.distributed.goals import Goal, Margin
from svmopt.distributed.partition import Plan
from svmopt.distributed.summary import Summary
from svmopt.distributed.table import Table
from svmopt.problems.losses import Loss

_VALUES = 2**27  # that all outputs' gathered rows may hold (1 GiB), unless margins need more
_COPIES = 4  # of those rows: a pass's, the best bound's, and two for the solve in hand
_SPARE = 1.3  # workers offer this many times the budget, so that it is filled

# The first budget is at most a tenth of the rows. A later one may be a fifth, or in a short table
# 25 rows a feature, and 8 times the ample number. So the driver's problems stay small.
_FIRST_PART = 10
_LARGEST_PART = 5
_ROWS_A_FEATURE = 25
_MOST_AMPLE = 8

_CODE_BITS = 62  # of an int64, beside its sign and the bit of the class
_CLUSTERS = 1000  # that are always allowed, since so few add little to the driver's solve
_NEARER = 6  # a real margin has rows about this much nearer to it than that of f = 0 has

# A variance is rounding below this share of the mean square, and underflows below the floor.
_ROUNDING = 1e-9
_VARIANCE_FLOOR = 1e-200


def _least(d: int) -> int:
    """Rows that are always worth gathering: up to d + 1 lie on the margin itself."""
    return 1000 + 4 * d


def _ample(d: int) -> int:
    """Rows enough to estimate the curvature in d directions well."""
    return 10_000 + 100 * d


def _affordable(table: Table, outputs: int) -> int:
    """Rows that each output may gather."""
    return int(_VALUES / (outputs * table.width))


def first_budget(table: Table, outputs: int, gather: int | None) -> int:
    """The rows that each output gathers at first."""
    n = table.n
    d = table.d
    budget = gather or max(_least(d), min(_ample(d), n // _FIRST_PART, _affordable(table, outputs)))
    rows = outputs * min(budget, n)
    what = f"gathering {rows:,} rows of {d:,} features on the driver"
    require_memory(_COPIES * rows * table.width, what, "lower gather")
    return budget


def first_plan(table: Table, goal: Goal, loss: Loss, budget: int) -> Plan:
    """Judge f = 0 and the best constant, and draw a plain sample."""
    models = np.zeros((2, table.d + 1))
    models[1, -1] = goal.constant
    return Plan(
        goal=goal,
        loss=loss,
        models=models,
        judged=2,
        shift=table.shift,
        budget=budget,
        share=budget / table.n,
        cutoff=_SPARE * budget / float(goal.rarity @ goal.sizes),
        moments=np.zeros((2, table.d)),
    )


def larger_budget(table: Table, outputs: int, budget: int) -> int:
    """Twice the budget, as far as a limit that does not grow with the number of rows."""
    few = max(table.n // _LARGEST_PART, _ROWS_A_FEATURE * table.d)
    limit = min(few, _MOST_AMPLE * _ample(table.d), _affordable(table, outputs))
    return max(budget, min(2 * budget, limit))


def _unit(plan: Plan, summary: Summary, centre: Array) -> float:
    """A typical distance: a margin's half width, or the median row's from the edge of a tube."""
    gathered = summary.gathered
    if isinstance(plan.goal, Margin) or not len(gathered.codes):
        return plan.unit or 1.0
    residuals = gathered.rows @ centre[:-1] + centre[-1] - gathered.targets
    distances = np.abs(np.abs(residuals) - plan.goal.epsilon)
    order = distances.argsort()
    passed = summary.stands_for[order].cumsum()
    return float(distances[order[passed.searchsorted(passed[-1] / 2)]]) or plan.unit or 1.0


def _moments(table: Table, summary: Summary) -> Array:
    """`Plan.moments`, from the sums of a pass."""
    means = (summary.clusters.sums.sum(axis=0) + summary.gathered.rows.sum(axis=0)) / table.n
    squares = summary.squares[:, :-1].sum(axis=0) / table.n
    variances = squares - means**2
    varied = variances > _ROUNDING * squares + _VARIANCE_FLOOR
    scales = np.divide(1 / max(1, varied.sum()), variances, np.zeros(table.d), where=varied)
    return np.array([means, scales])


def next_plan(
    table: Table, plan: Plan, summary: Summary, candidates: list[Array], budget: int
) -> Plan:
    """Judge the candidates and gather about the first. Old splits stay while there is room."""
    bits = plan.goal.bits
    kept = min(len(plan.models), _CODE_BITS // bits - len(candidates))
    room = max(budget / 2, _CLUSTERS)
    while kept and len(np.unique(summary.clusters.codes & ((2 << bits * kept) - 1))) > room:
        kept -= 1
    cutoff = _SPARE * summary.cutoff * budget / max(1, len(summary.gathered.codes))
    if not plan.models[0].any():
        cutoff /= _NEARER
    return replace(
        plan,
        models=np.vstack([*candidates, plan.models[:kept]]),
        judged=len(candidates),
        budget=budget,
        share=budget / table.n,
        cutoff=cutoff,
        moments=_moments(table, summary),
        unit=_unit(plan, summary, candidates[0]),
    )
