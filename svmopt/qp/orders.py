"""Compiled loops for constraints that only compare: w_i ≤ w_j, or w_i against a number.

Such constraints can be met exactly in float64, by copying one value to another place.
"""

from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.jit import inner, jit
from svmopt.arrays.rows import Raw, entry, span


@jit
def survey(X: Raw, places: Index, values: Array) -> None:
    """Describe each row, in a column of `places` and of `values`.

    The places are its number of entries, and the columns of a positive one and of a negative one,
    or −1. The values are the sum of its entries, and the largest size of one.
    """
    for k in range(places.shape[1]):
        count = 0
        positive = negative = -1
        total = largest = 0.0
        start, stop = span(X, k)
        for position in range(start, stop):
            column, value = entry(X, k, position)
            place: Any = np.intp(column)
            count += value != 0.0
            positive = place if value > 0.0 else positive
            negative = place if value < 0.0 else negative
            total += value
            largest = max(largest, abs(value))
        places[0, k] = count
        places[1, k] = positive
        places[2, k] = negative
        values[0, k] = total
        values[1, k] = largest


@jit
def pass_on_limits(low: Index, high: Index, floor: Array, ceiling: Array) -> None:
    """Where z[low] ≤ z[high], give each entry of z the limits that the others imply."""
    backwards = False
    changed = True
    while changed:
        changed = False
        for step in range(len(low)):
            k = len(low) - 1 - step if backwards else step
            changed |= (floor[high[k]] < floor[low[k]]) | (ceiling[low[k]] > ceiling[high[k]])
            floor[high[k]] = max(floor[high[k]], floor[low[k]])
            ceiling[low[k]] = min(ceiling[low[k]], ceiling[high[k]])
        backwards = not backwards


@inner
def _root(parent: Index, i: int) -> int:
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = parent[i]
    return i


@jit
def pool(low: Index, high: Index, tied: Array, weight: Array, z: Array, parent: Index) -> None:
    """Pool entries of z, at their weighted mean, until z[low] ≤ z[high] throughout.

    A pair is pooled in any case if it is `tied`. An entry of infinite weight is a constant: it
    gives its value to its pool. `parent` begins as 0, 1, …, and ends as each entry's pool.
    `tied` ends as −1 for the pairs that joined two pools, of which one was free to move.
    """
    backwards = False
    changed = True
    while changed:
        changed = False
        for step in range(len(low)):
            k = len(low) - 1 - step if backwards else step
            i = _root(parent, low[k])
            j = _root(parent, high[k])
            if i != j and (tied[k] != 0.0 or z[i] > z[j]):
                kept = i if weight[i] >= weight[j] else j
                merged = i + j - kept
                if weight[merged] < np.inf:
                    tied[k] = -1.0
                if weight[kept] < np.inf:
                    weight[kept] += weight[merged]
                    z[kept] += (z[merged] - z[kept]) * (weight[merged] / weight[kept])
                parent[merged] = kept
                changed = True
        backwards = not backwards
    for i in range(len(z)):
        parent[i] = _root(parent, i)
        z[i] = z[parent[i]]
