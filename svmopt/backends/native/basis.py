"""The basis of the active-set method: its free variables, and conjugate directions among them.

With K the inner products of their rows, the rows of a triangular R are directions in β with
R·K·Rᵀ = I, as in Goldfarb and Idnani, "A numerically stable dual method for solving strictly
convex quadratic programs" (Mathematical Programming, 1983). Under a free intercept each
direction sums to 0, so there is one fewer than there are variables, and R has a row of
zeros: that of the first variable which has the intercept.
"""

import math
from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.jit import inner
from svmopt.backends.native.common import Positions


class Basis(NamedTuple):
    """A slot for each basic variable, and then one for the variable that may enter."""

    members: Positions
    directions: Array  # R
    gradient: Array
    move: Array  # of β, for each unit of a step
    image: Array  # the move of w that goes with it

    @classmethod
    def empty(cls, d: int) -> "Basis":
        """For rows of d features and a constant one."""
        slots = d + 2
        members = np.empty(slots, np.uint32)
        directions = np.empty((slots, slots))
        return cls(members, directions, np.empty(slots), np.empty(slots), np.empty(d + 1))


@inner
def solve(basis: Basis, size: int) -> None:
    """move −= RᵀR·gradient, which is the Newton step of the basic variables."""
    R = basis.directions
    gradient = basis.gradient
    move = basis.move
    for r in range(np.uint64(size)):
        slope = 0.0
        for c in range(r + np.uint64(1)):
            slope += R[r, c] * gradient[c]
        for c in range(r + np.uint64(1)):
            move[c] -= slope * R[r, c]


@inner
def append(basis: Basis, size: int, scale: float) -> None:
    """Take in the variable of slot `size`, with scale·move as its direction."""
    for c in range(size + 1):
        basis.directions[size, c] = scale * basis.move[c]


@inner
def remove(basis: Basis, size: int, slot: int) -> None:
    """Close a slot, and make `move` the best that the other variables can do without it.

    Givens rotations leave the slot in only one direction, which is dropped.
    """
    R = basis.directions
    dropped = basis.gradient
    gone = np.uint64(slot)
    one = np.uint64(1)
    for c in range(size + 1):
        dropped[c] = R[gone, c] if c <= slot else 0.0
    pivot = dropped[gone]
    for r in range(gone + one, np.uint64(size)):
        length = math.sqrt(pivot**2 + R[r, gone] ** 2)
        cosine = pivot / length if length else 1.0
        sine = R[r, gone] / length if length else 0.0
        pivot = length
        old = R[r]
        new = R[r - one]
        for c in range(gone):
            new[c] = cosine * old[c] - sine * dropped[c]
            dropped[c] = cosine * dropped[c] + sine * old[c]
        for c in range(gone + one, r + one):
            new[c - one] = cosine * old[c] - sine * dropped[c]
            dropped[c] = cosine * dropped[c] + sine * old[c]
    share = basis.move[gone] / pivot if pivot else 0.0
    for c in range(size + 1):
        basis.move[c] -= share * dropped[c]
    for c in range(slot, size):
        basis.move[c] = basis.move[c + 1]
        basis.members[c] = basis.members[c + 1]
