"""A Newton step on a small block's free variables, which spares SMO its many last moves.

SMO soon finds which variables are free, and then converges only linearly. With the others held
still the problem is a quadratic under one sum for each group. Each sum is kept by letting the
group's first free variable, its pivot, make up for the others: the null-space method.
"""

from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.intrinsics import cholesky, cholesky_solve
from svmopt.arrays.jit import inner
from svmopt.backends.native.batch_rounds import add_column
from svmopt.backends.native.smo_loops import Block

MOST_FREE = 96  # variables; the factor of more costs as much as the moves that it spares


class Face(NamedTuple):
    """Room for a step."""

    free: Index  # the free variables, but for the pivots
    pivot: Index  # of each one's group
    H: Array  # flat
    solved: Array
    step: Array  # of every variable

    @classmethod
    def of(cls, m: int) -> "Face":
        """For blocks of up to m variables."""
        most = min(m, MOST_FREE)
        indices = np.empty(m, np.intp), np.empty(m, np.intp)
        return cls(*indices, H=np.empty(most * most), solved=np.empty(m), step=np.empty(m))


@inner
def _list_free(block: Block, face: Face) -> int:
    count = 0
    for g in range(len(block.b)):
        pivot = -1
        for v in range(block.starts[g], block.starts[g + 1]):
            face.step[v] = 0.0
            if block.lo[v] < block.beta[v] < block.hi[v]:
                face.free[count] = v
                face.pivot[count] = pivot
                count += pivot >= 0
                pivot = pivot if pivot >= 0 else v
    return count


@inner
def _find_step(block: Block, face: Face, count: int) -> bool:
    """Set the step to the face's minimum. False if it has no single one."""
    H = face.H[: count * count].reshape(count, count)
    for i in range(count):
        own = block.K[face.free[i]]
        pivots = block.K[face.pivot[i]]
        face.solved[i] = block.gradient[face.pivot[i]] - block.gradient[face.free[i]]
        for j in range(i, count):
            v = np.uint64(face.free[j])
            pivot = np.uint64(face.pivot[j])
            H[i, j] = (own[v] - pivots[v]) - (own[pivot] - pivots[pivot])
    if not cholesky(H):
        return False
    cholesky_solve(H, face.solved)
    size = 0.0
    for i in range(count):
        face.step[face.free[i]] = face.solved[i]
        face.step[face.pivot[i]] -= face.solved[i]
        size += abs(face.solved[i])
    return size < np.inf


@inner
def newton_step(block: Block, face: Face) -> float:
    """Go towards the face's minimum, as far as the boxes allow. Returns that share of the way."""
    count = _list_free(block, face)
    if not (0 < count <= MOST_FREE and _find_step(block, face, count)):
        return 0.0
    beta = block.beta
    share = 1.0
    stopper = -1
    for v in range(len(beta)):
        room = (block.hi[v] if face.step[v] > 0.0 else block.lo[v]) - beta[v]
        if abs(room) < share * abs(face.step[v]):
            share = room / face.step[v]
            stopper = v
    for v in range(len(beta)):
        change = share * face.step[v]
        if change != 0.0:
            end = block.hi[v] if change > 0.0 else block.lo[v]
            beta[v] = end if v == stopper or abs(change) >= abs(end - beta[v]) else beta[v] + change
            add_column(block.K[v], change, block.gradient)
    return share
