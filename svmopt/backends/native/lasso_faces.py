"""Solve a lasso subproblem exactly, on a stored Hessian.

Coordinate descent with covariance updates (Friedman, Hastie and Tibshirani, 2010) proposes a
support. An active-set method (Osborne, Presnell and Turlach, 2000) then finds the minimum for
those signs, and takes each weight that reaches 0 on the way out of the Cholesky factor.
"""

import math
from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.intrinsics import cholesky_solve
from svmopt.arrays.jit import inner, jit
from svmopt.backends.native.common import Fields
from svmopt.backends.native.hessian import factor_with_least_ridge
from svmopt.backends.native.lasso import JOINS, Lasso, coordinate_step, unpacked

MOST_FACES = 30  # in one subproblem; the next Newton step goes on from there
_LEAST_GAIN = 1e-3  # of the gain so far; a face that promises less is left to the next step
_SWEEPS = 3  # before each factorisation, and one more for each
_ORDER_A_SWEEP = 25  # coordinates, which keeps their cost below that of the factorisation


class Workspace(NamedTuple):
    """What `next_face` works in."""

    slopes: Array  # of the subproblem at its present step
    support: Index
    factor: Array  # flat
    scratch: Array

    @classmethod
    def empty(cls, order: int) -> "Workspace":
        """For a subproblem of this order."""
        support = np.empty(order, np.intp)
        return cls(np.empty(order), support, np.empty(order**2), np.empty((3, order + 1)))


@inner
def _move(H: Array, lasso: Lasso, slopes: Array, k: int, step: float) -> None:
    """Set one coordinate's step, and keep every slope up to date."""
    change = step - lasso.step[k]
    lasso.step[k] = step
    line = H[k]
    for other in range(len(slopes)):
        slopes[other] += change * line[other]
    slopes[k] += change * lasso.ridge[k]


@inner
def _sweep(
    H: Array, vectors: Array, slopes: Array, sweeps: int, support: Index
) -> tuple[int, float]:
    """Coordinate descent. Lists the support, and returns its size and about twice the gain."""
    lasso = unpacked(vectors)
    w, _, l1, ridge, step = lasso
    for k in range(len(w)):
        for other in range(k):
            H[k, other] = H[other, k]
    gain = 0.0
    for _ in range(sweeps):
        for k in range(len(w)):
            curvature = abs(H[k, k]) + ridge[k]
            new = coordinate_step(w[k], step[k], slopes[k], curvature, l1[k])
            if new != step[k]:
                gain += curvature * (new - step[k]) ** 2
                _move(H, lasso, slopes, k, new)
    size = 0
    for k in range(len(w)):
        support[size] = k
        size += (w[k] + step[k] != 0.0) | (l1[k] == 0.0)
    return size, gain


@inner
def _on_support(H: Array, ridge: Array, support: Index, shift: float, U: Array) -> None:
    for r in range(len(U)):
        line = H[support[r]]
        for c in range(r, len(U)):
            U[r, c] = line[np.uint64(support[c])]
        U[r, r] = abs(U[r, r]) * (1 + shift) + ridge[support[r]]


@inner
def _remove(U: Array, gone: int, spare: Array) -> None:
    """Make row and column `gone` of UᵀU those of the identity, by Givens rotations."""
    for c in range(len(U)):
        spare[c] = U[gone, c]
        U[gone, c] = 0.0
        U[c, gone] = 0.0
    U[gone, gone] = 1.0
    for r in range(gone + 1, len(U)):
        length = math.sqrt(U[r, r] ** 2 + spare[r] ** 2)
        cosine = U[r, r] / length
        sine = spare[r] / length
        line = U[r]
        for c in range(np.uint64(r), np.uint64(len(U))):
            kept = line[c]
            line[c] = cosine * kept + sine * spare[c]
            spare[c] = cosine * spare[c] - sine * kept


@inner
def _descend(
    H: Array, vectors: Array, slopes: Array, support: Index, U: Array, scratch: Array, most: int
) -> tuple[float, float]:
    """Go to the minimum for the present signs, dropping at `most` so many weights.

    Returns about twice the gain, and twice what single coordinates at 0 could still gain.
    """
    lasso = unpacked(vectors)
    w, _, l1, ridge, step = lasso
    size = len(U)
    residual = scratch[0]
    direction = scratch[1]
    steps = scratch[2]
    factor_with_least_ridge(_on_support, (H, ridge, support), U)
    for r in range(size):
        k = support[r]
        residual[r] = -slopes[k] - math.copysign(l1[k], w[k] + step[k])
        steps[r] = step[k]
    gain = 0.0
    for _ in range(most):
        for r in range(size):
            direction[r] = residual[r]
        cholesky_solve(U, direction)
        length = 1.0
        blocking = -1
        for r in range(size):
            k = support[r]
            weight = w[k] + steps[r]
            if (l1[k] > 0.0) & (weight * (weight + length * direction[r]) < 0.0):
                length = -weight / direction[r]
                blocking = r
        for r in range(size):
            steps[r] += length * direction[r]
            gain += length * direction[r] * residual[r]
            residual[r] *= 1 - length
        if blocking < 0:
            break
        steps[blocking] = -w[support[blocking]]
        residual[blocking] = 0.0
        _remove(U, blocking, direction)
    for r in range(size):
        _move(H, lasso, slopes, support[r], steps[r])
    promise = 0.0
    for k in range(len(w)):
        if w[k] + step[k] == 0.0:
            promise += max(abs(slopes[k]) - JOINS * l1[k], 0.0) ** 2 / (abs(H[k, k]) + ridge[k])
    return gain, promise


@jit
def next_face(H: Array, lasso: Array, fields: Fields, most: int, gain: float) -> tuple[float, bool]:
    """Sweep, and descend on the support; neither more than `most` times.

    Returns the `gain` so far with this face's added, and whether the subproblem is solved.
    """
    slopes, support, factor, scratch = Workspace(*fields)
    size, swept = _sweep(H, lasso, slopes, min(_SWEEPS + len(H) // _ORDER_A_SWEEP, most), support)
    if not size:
        return gain, True
    U = factor[: size * size].reshape(size, size)
    descended, promise = _descend(H, lasso, slopes, support, U, scratch, most)
    gain += swept + descended
    return gain, promise <= _LEAST_GAIN * gain
