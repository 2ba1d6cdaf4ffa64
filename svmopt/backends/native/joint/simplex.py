"""One row's multipliers: the proximal step that both solvers take, and the row's terms."""

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.jit import inner, jit
from svmopt.arrays.rows import Raw, add_row


@inner
def _top_score(scores: Array, count: int, own: int) -> int:
    """Make the scores v plus a constant, and return the place of the largest."""
    scores[own] -= 1.0
    top = own
    for j in range(count):
        if scores[j] > scores[top]:
            top = j
    return top


@inner
def _level(targets: Array, count: int, own: int, cost: float, theta: float) -> float:
    """The θ at which min(targets + θ, the bounds) sums to 0, from a `theta` that is no larger.

    The sum is concave in θ, so Newton's method rises to it in finitely many steps (Michelot, 1986).
    """
    before = count + 1
    while True:
        free = 0
        total = 0.0
        for j in range(count):
            bound = cost if j == own else 0.0
            inside = targets[j] + theta < bound
            free += inside
            total += targets[j] if inside else bound
        if free >= before or free == 0:
            return theta
        theta = -total / free
        before = free


@inner
def proximal_step(
    scores: Array, beta: Array, count: int, own: int, cost: float, sigma: float, out: Array
) -> None:
    """out = the feasible row nearest to β − σ·v, on the first `count` places. Spoils `scores`."""
    top = _top_score(scores, count, own)
    for j in range(count):
        out[j] = 0.0
    if top == own and beta[own] == 0.0:  # as on most rows
        return
    highest = scores[top]
    for j in range(count):  # from the largest v, so that the free entries keep their digits
        scores[j] = beta[j] + sigma * (highest - scores[j])
    theta = _level(scores, count, own, cost, -scores[top] - (0.0 if top == own else cost))
    total = 0.0
    last = own
    for j in range(count):
        if j != own and scores[j] + theta < 0.0:
            out[j] = scores[j] + theta
            total -= out[j]
            last = j
    out[own] = total
    # A vertex is made exact, so that the solvers can tell a row that has not moved.
    if last != own and scores[own] + theta >= cost:
        out[own] = cost
        if out[last] == -total:
            out[last] = -cost


@inner
def row_terms(scores: Array, beta: Array, count: int, own: int, cost: float) -> tuple[float, float]:
    """ξ and the row's complementarity. `scores` is left holding ξ − v."""
    highest = scores[_top_score(scores, count, own)]
    complementarity = 0.0
    for j in range(count):
        scores[j] = highest - scores[j]
        complementarity += ((cost if j == own else 0.0) - beta[j]) * scores[j]
    return scores[own], complementarity


@jit
def loss_and_complementarity(
    scores: Array, beta: Array, codes: Index, costs: Array
) -> tuple[float, float]:
    """Σ c·ξ and Σ α·(ξ − v), over all rows. `scores` is left holding ξ − v."""
    k = scores.shape[1]
    loss = complementarity = 0.0
    for i in range(len(codes)):
        slack, share = row_terms(scores[i], beta[i], k, codes[i], costs[i])
        loss += costs[i] * slack
        complementarity += share
    return loss, complementarity


@jit
def _combine(X: Raw, beta: Array, out: Array) -> None:
    for i in range(len(beta)):
        for j in range(beta.shape[1]):
            if beta[i, j] != 0.0:
                add_row(X, i, beta[i, j], out[j])


def combination(X: Raw, beta: Array, d: int) -> Array:
    """βᵀX in one pass."""
    out = np.zeros((beta.shape[1], d))
    _combine(X, beta, out)
    return out
