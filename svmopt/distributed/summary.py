"""The workers' side of a round: reduce any number of rows to a summary of bounded size.

A row's cluster is its class and the side of each recent model's margin that it lies on. That is
worked out anew from the models in every round, so workers keep nothing and any task may be rerun.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, Matrix
from svmopt.arrays.jit import jit
from svmopt.arrays.rows import Raw, entry, frozen, raw, span
from svmopt.distributed.goals import POSITIVE, Codes
from svmopt.distributed.partition import Measured, Plan


@dataclass(frozen=True, eq=False)
class Clusters:
    """Groups of rows, each known by its size and its sums."""

    codes: Codes
    counts: Array
    totals: Array  # of the targets
    sums: Matrix


@dataclass(frozen=True, eq=False)
class Gathered:
    """Rows that travel as they are. `Plan` says what distances and priorities are."""

    codes: Codes
    distances: Array
    priorities: Array
    targets: Array
    rows: Matrix


@dataclass(frozen=True, eq=False)
class Summary:
    """Some rows of the table: each is either gathered or in one cluster."""

    clusters: Clusters
    gathered: Gathered
    cutoff: float
    losses: Array  # this and the next are as in `Measured`
    worst: Array
    squares: Array  # in each class, Σx² of each feature and then of the target

    def __sizeof__(self) -> int:
        """About its bytes. Dask goes by this in placing tasks and in managing memory."""
        return 8 * int(self.clusters.sums.size + self.gathered.rows.size)

    @property
    def stands_for(self) -> Array:
        """For each gathered row, the number of rows that it was drawn from."""
        return np.maximum(1.0, self.gathered.distances / self.cutoff)


def stacked(parts: list[Matrix]) -> Matrix:
    """The rows of all parts; sparse if any part is."""
    if any(sp.issparse(part) for part in parts):
        return sp.vstack([sp.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)


@jit
def _add_leverages(
    X: Raw, targets: Array, moments: Array, codes: Codes, squares: Array, out: Array
) -> None:
    """Add to `out` what a row's entries add to its mean squared z-score, and sum the squares."""
    means = moments[0]
    scales = moments[1]
    for i in range(len(codes)):
        start, stop = span(X, i)
        total = 0.0
        own = squares[codes[i] & POSITIVE]
        for position in range(start, stop):
            column, value = entry(X, i, position)
            total += value * (value - 2 * means[column]) * scales[column]
            own[column] += value * value
        own[-1] += targets[i] * targets[i]
        out[i] += total


def _clustered(parts: Clusters, which: NDArray[np.bool_]) -> Clusters:
    """Add up those of the parts in `which` that share a code."""
    members = np.flatnonzero(which)
    distinct, cluster = np.unique(parts.codes[members], return_inverse=True)
    adder = sp.csr_array((np.ones(len(members)), (cluster, members)), (len(distinct), len(which)))
    return Clusters(distinct, adder @ parts.counts, adder @ parts.totals, adder @ parts.sums)


def _admitting(priorities: Array, count: int) -> float:
    """The cutoff that lets in this many rows."""
    return float(np.partition(priorities, count)[count]) if count < len(priorities) else math.inf


def _thinned(pool: Gathered, budget: int, cutoff: float) -> tuple[Clusters, Gathered, float]:
    """Keep the rows of lowest priority, and put the others into clusters."""
    cutoff = min(cutoff, _admitting(pool.priorities[pool.priorities < cutoff], budget))
    kept = pool.priorities < cutoff
    rest = _clustered(Clusters(pool.codes, np.ones(len(kept)), pool.targets, pool.rows), ~kept)
    return rest, Gathered(*(values[kept] for values in vars(pool).values())), cutoff


def summarise(rows: Measured, seed: int, plan: Plan) -> Summary:
    """Summarise one partition."""
    matrix = rows.matrix
    codes = rows.codes
    n, d = matrix.shape
    squares = np.zeros((2, d + 1))
    leverages = np.full(n, (plan.moments[0] ** 2 * plan.moments[1]).sum())
    _add_leverages(raw(matrix), rows.targets, frozen(plan.moments), codes, squares, leverages)
    distances = np.ones(n) if plan.unit is None else np.abs(rows.violations) / plan.unit
    # The floor lets chance decide among the rows that lie right on the margin.
    distances = np.maximum(distances, plan.share / 100)
    distances /= (1 + np.abs(leverages)) * plan.goal.rarity[codes & POSITIVE]
    priorities = distances * np.random.default_rng(seed).random(n)
    # Should the expected cutoff be far too low, each partition still offers its share.
    cutoff = max(plan.cutoff, _admitting(priorities, int(plan.share * n) + 8))
    pool = Gathered(codes, distances, priorities, rows.targets, matrix)
    return Summary(*_thinned(pool, plan.budget, cutoff), rows.losses, rows.worst, squares)


def _concatenated(records: list[Any]) -> Any:
    """One record with the rows of all; its last field is the matrix."""
    *vectors, matrices = zip(*(vars(record).values() for record in records), strict=True)
    return type(records[0])(*map(np.concatenate, vectors), stacked(list(matrices)))


def merged(parts: Sequence[Summary], budget: int) -> Summary:
    """The summary of the rows of all."""
    pool = _concatenated([part.gathered for part in parts])
    rest, gathered, cutoff = _thinned(pool, budget, min(part.cutoff for part in parts))
    every = _concatenated([rest, *(part.clusters for part in parts)])
    return Summary(
        _clustered(every, every.counts > 0),
        gathered,
        cutoff,
        np.sum([part.losses for part in parts], axis=0),
        np.max([part.worst for part in parts], axis=0),
        np.sum([part.squares for part in parts], axis=0),
    )
