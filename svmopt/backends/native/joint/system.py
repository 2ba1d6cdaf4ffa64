"""The Newton system of `newton`, solved in the cheapest of three ways.

Let S be the classes of a row whose α is not 0, and J = I − 11ᵀ/|S| on them. The generalised
Hessian is I + Σ σ_i·J_i ⊗ x_i·x_iᵀ, over the rows with two or more such classes.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from svmopt.arrays.checks import Array, Index, dense
from svmopt.arrays.jit import jit
from svmopt.arrays.memory import fits_in_memory
from svmopt.arrays.rows import Raw, Rows, add_row, dot, entry, span
from svmopt.backends.request import Monitor

_RIDGES = 1e-15, 1e-13, 1e-11, 1e-8, 1e-4  # of the diagonal, tried in turn if rounding needs one
_RESIDUAL = 0.05  # relative, at which conjugate gradients stop
_MOST_ITERATIONS = 500  # of conjugate gradients; the direction so far is still one of descent
_USUAL_ITERATIONS = 100  # that they take near an optimum
_COPIES = 3  # of a matrix, while it is built and factored

# Costs are rough nanoseconds.
_FACTOR_SPEED = 100  # a factorisation costs the cube of its order over this
_GRAM_SPEED = 30  # multiplications in a nanosecond, in products of dense rows
_ENTRY_COST = 4  # to build one entry of a matrix
_CALL_COST = 2e4  # of some calls to NumPy
_SPARSE_CALL_COST = 2e5  # and of as many to SciPy's sparse matrices
_VECTOR_COST = 5  # for each weight, in an iteration of conjugate gradients
_LONGEST = 3e9  # of a factorisation, which neither Ctrl-C nor a time limit can cut short


class Face(NamedTuple):
    """The rows that are in the Hessian."""

    rows: Index
    free: NDArray[np.bool_]  # (rows, classes): S
    sigmas: Array


@jit
def _times(
    X: Raw, rows: Index, free: Any, sigmas: Array, v: Array, scratch: Array, out: Array
) -> None:
    """out += (Hessian − I)·v."""
    for r in range(len(rows)):
        total = 0.0
        count = 0
        for j in range(len(v)):
            if free[r, j]:
                scratch[j] = dot(X, rows[r], v[j])
                total += scratch[j]
                count += 1
        for j in range(len(v)):
            if free[r, j]:
                add_row(X, rows[r], sigmas[r] * (scratch[j] - total / count), out[j])


@jit
def _diagonal(X: Raw, rows: Index, free: Any, weights: Array, out: Array) -> None:
    for r in range(len(rows)):
        start, stop = span(X, rows[r])
        for j in range(len(out)):
            if free[r, j]:
                for position in range(start, stop):
                    column, value = entry(X, rows[r], position)
                    out[j, column] += weights[r] * value * value


@jit
def _expand(K: Array, places: Index, classes: Index, pivots: Index, out: Array) -> None:
    """The upper triangle of K[places][:, places] ∘ BBᵀ, where B has the rows e_class − e_pivot."""
    for p in range(len(places)):
        line = K[places[p]]
        for q in range(p, len(places)):
            same = int(classes[p] == classes[q]) + int(pivots[p] == pivots[q])
            opposed = int(classes[p] == pivots[q]) + int(pivots[p] == classes[q])
            out[p, q] = (same - opposed) * line[np.uint64(places[q])]


def _solved(H: Array, right: Array) -> Array:
    """H⁻¹·right, from H's upper triangle, with the least ridge that rounding allows."""
    diagonal = H.diagonal().copy()
    for ridge in _RIDGES:
        H.flat[:: len(H) + 1] = diagonal * (1 + ridge)
        factor, failed = lapack.dpotrf(H.T, lower=True, clean=False)
        if not failed:
            return np.asarray(lapack.dpotrs(factor, right, lower=True)[0])
    return np.asarray(right / diagonal)


def by_features(X: Rows, face: Face, right: Array) -> Array:
    """By a factor of the Hessian. J is the sum of (e_a − e_b)(e_a − e_b)ᵀ/|S| over pairs in S."""
    k, d = right.shape
    H = np.eye(k * d)
    blocks = H.reshape(k, d, k, d)
    roots = np.sqrt(face.sigmas / face.free.sum(axis=1))
    scaled = X.matrix[face.rows] * roots[:, None]
    scaled = scaled.tocsr() if X.sparse else scaled
    by_class = face.free.T.copy()
    for a, b in itertools.combinations(range(k), 2):
        shared = (by_class[a] & by_class[b]).nonzero()[0]
        if len(shared):
            part = scaled[shared]
            gram = dense(part.T @ part)
            blocks[a, :, a] += gram
            blocks[b, :, b] += gram
            blocks[a, :, b] = -gram
    return _solved(H, right.ravel()).reshape(k, d)


def by_rows(X: Rows, face: Face, right: Array) -> Array:
    """By Woodbury's identity, with a factor whose order is the rank of Hessian − I.

    Let B have the rows e_j − e_first for the classes j of S after its first. Then J is
    Bᵀ(BBᵀ)⁻¹B, and the matrix to factor is (XXᵀ + 1/σ within a row) ∘ BBᵀ.
    """
    first = face.free.argmax(axis=1)
    later = face.free.copy()
    later[np.arange(len(first)), first] = False
    places, classes = later.nonzero()
    pivots = first[places]
    A = X.matrix[face.rows]
    K = dense(A @ A.T)
    K.flat[:: len(K) + 1] += 1 / face.sigmas
    M = np.empty((len(places), len(places)))
    _expand(K, places.copy(), classes.copy(), pivots, M)
    scores = A @ right.T
    weights = _solved(M, scores[places, classes] - scores[places, pivots])
    coef = np.zeros(face.free.shape)
    coef[places, classes] = weights
    coef[np.arange(len(coef)), first] = -coef.sum(axis=1)
    return np.asarray(right - (A.T @ coef).T)


def by_gradients(
    X: Rows, face: Face, right: Array, most: int, stop: Callable[[], bool]
) -> tuple[Array, int]:
    """By conjugate gradients on the diagonal's scale, and the iterations that it took."""
    diagonal = np.ones_like(right)
    weights = face.sigmas * (1 - 1 / face.free.sum(axis=1))
    _diagonal(X.raw, face.rows, face.free, weights, diagonal)
    scratch = np.empty(len(right))
    solution = np.zeros_like(right)
    residual = right.copy()
    direction = residual / diagonal
    size = first = np.vdot(residual, direction)
    iterations = 0
    while iterations < most and size > _RESIDUAL**2 * first and not stop():
        iterations += 1
        product = direction.copy()
        _times(X.raw, *face, direction, scratch, product)
        length = size / np.vdot(direction, product)
        solution += length * direction
        residual -= length * product
        scaled = residual / diagonal
        last = size
        size = np.vdot(residual, scaled)
        direction *= size / last
        direction += scaled
    return solution, iterations


class System:
    """Solves one system after another, and learns from each what conjugate gradients cost."""

    def __init__(self, X: Rows, k: int, memory: float) -> None:
        self.X = X
        self.k = k
        self.memory = memory  # MiB
        # The features that two rows share. In text, common words make them many.
        shares = np.bincount(X.matrix.indices) / X.n if X.sparse else np.ones(X.d)
        self.overlap = float(shares @ shares)
        self.iterations = 0  # that the next system is expected to take

    def solve(self, face: Face, right: Array, monitor: Monitor) -> Array:
        """Hessian⁻¹·right; at the deadline, what conjugate gradients have so far."""
        if not len(face.rows):
            return right.copy()
        sizes = face.free.sum(axis=1)
        direct, cost = self._direct(sizes)
        if cost > 1e9 * monitor.deadline.left:  # it would end after the deadline
            cost = np.inf
        each = self._iteration_cost(sizes)
        if self.iterations * each < cost:
            most = int(min(cost / each + 1, _MOST_ITERATIONS))
            solution, taken = by_gradients(
                self.X, face, right, most, lambda: monitor.deadline.passed
            )
            self.iterations = taken if taken < most else 2 * most
            if taken < most or cost == np.inf or monitor.deadline.passed:
                return solution
        return np.ascontiguousarray(direct(self.X, face, right))

    def usual_cost(self) -> float:
        """Of a system near the optimum, with about half as many rows as there are weights."""
        sizes = np.full(min(self.X.n, self.k * self.X.d // 2), 2)
        return min(self._direct(sizes)[1], _USUAL_ITERATIONS * self._iteration_cost(sizes))

    def _iteration_cost(self, sizes: Index) -> float:
        X = self.X
        return 2 * float(sizes.sum()) * X.cost / X.n + _VECTOR_COST * self.k * X.d + _CALL_COST

    def _direct(self, sizes: Index) -> tuple[Callable[[Rows, Face, Array], Array], float]:
        """The cheaper direct method and its cost, which is infinite if it is too large."""
        X = self.X
        squared_length = (X.size / X.n) ** 2
        speed = 1 if X.sparse else _GRAM_SPEED
        rank = float(sizes.sum() - len(sizes))
        of_rows = _factor_cost(rank) + len(sizes) ** 2 * self.overlap / speed
        pairs = float(sizes @ (sizes - 1)) / 2
        calls = min(pairs, self.k**2 / 2) * (_SPARSE_CALL_COST if X.sparse else _CALL_COST)
        of_features = _factor_cost(self.k * X.d) + pairs * squared_length / speed + calls
        cost = min(of_rows, of_features)
        room = _COPIES * (rank if cost == of_rows else self.k * X.d) ** 2
        fits = cost < _LONGEST and 8 * room <= self.memory * 2**20 and fits_in_memory(room)
        return by_rows if cost == of_rows else by_features, cost if fits else np.inf


def _factor_cost(order: float) -> float:
    return _ENTRY_COST * order**2 + order**3 / _FACTOR_SPEED
