"""One proximal step on a kernel problem, by the primal-dual active set method.

The step δ minimises  gᵀδ + ½ δᵀ(K + diag(c) + ρI)δ  within the boxes and the sums. Each iteration
solves for the free variables, pins those that leave their boxes, and frees those that break their
margins (Hintermüller, Ito and Kunisch, 2002). That is Newton's method on the KKT conditions: it
ends in a few iterations if ρ is large enough, and otherwise it diverges.

One factor LLᵀ serves all the iterations. A variable that is freed is appended to it. One that is
pinned stays in it, under a constraint. With the sums, the constraints are Eᵀδ = t, and with
Z = L⁻¹E and y = L⁻¹g their multipliers solve  ZᵀZ·λ = −Zᵀy − t,  and then δ = −L⁻ᵀ(y + Zλ).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from svmopt.arrays.checks import Array, Index
from svmopt.backends.native.growing_factor import FLOP_COST, PANEL, GrowingFactor
from svmopt.kernels.engines import Engine

# As multiples of the number of free variables at the start, the most
_GROWTH = 1.3  # that the factor may have,
_PINNED = 0.4  # and the most constraints;
_SPARE = 128  # with so many more of each, for a small face

_ENTERING = 0.1  # of the factor, that one iteration may add to it
_MOST_ITERATIONS = 24
_PATIENCE = 3  # iterations without a new low in the number of changes
_NEARLY = 0.15  # of the first iteration's changes; with fewer, the next step can do the rest
_ITERATION_COST = 3e5  # rough nanoseconds, in Python
_READ_COST = 0.4  # and for each entry of the factor
_ROUND_COST = 2e6  # those of a whole step: in Python,
_ENTRY_COST = 12  # for each entry of its matrix,
_CUBE_COST = 0.005  # and for the cube of its order


def cost_of(free: int, value_cost: float) -> float:
    """Rough nanoseconds for a usual step, in either precision, with so many free variables."""
    return _ROUND_COST + free**2 * (_ENTRY_COST + value_cost + _CUBE_COST * free)


def room_for(free: int) -> float:
    """The float64 values that a step may hold."""
    size = _GROWTH * free + _SPARE
    lines = _PINNED * free + _SPARE
    return size * (size + PANEL) / 2 + lines * size + 2 * lines**2


class Subproblem(NamedTuple):
    """The active variables. Their boxes are for δ, so 0 is in each."""

    engine: Engine
    rows: Index
    gradient: Array
    curvature: Array  # c + ρ
    lo: Array
    hi: Array
    group: Any
    sums: int  # the number of groups that have one


class _NoFactorError(Exception):
    """The system is not positive definite, or too large, or the time is up."""


class _System:
    """The factor, and the rows of Zᵀ: first y, then the sums, then the pinned variables."""

    def __init__(self, problem: Subproblem, free: int, dtype: Any, over: Callable[[], bool]):
        self.problem = problem
        self.over = over
        self.factor = GrowingFactor(dtype)
        self.members = np.empty(0, np.intp)
        self.place = np.full(len(problem.rows), -1)  # of each variable in the factor
        self.line = np.full(len(problem.rows), -1)  # of its constraint in Zᵀ
        self.lines = 1 + problem.sums
        most = self.lines + int(_PINNED * free) + _SPARE
        self.Z = np.zeros((most, int(_GROWTH * free) + _SPARE), dtype)
        self.products = np.zeros((most, most))  # ZᵀZ
        self.values = 0  # of the kernel, that have been asked for

    def include(self, variables: Index) -> None:
        """Append those of these variables that the factor lacks."""
        variables = variables[self.place[variables] < 0]
        for first in range(0, len(variables), PANEL):
            self._append(variables[first : first + PANEL])

    def _append(self, new: Index) -> None:
        problem = self.problem
        dtype = self.factor.dtype
        size = len(self.members)
        rows = problem.rows[new]
        across = np.empty((len(new), size), dtype)
        among = np.empty((len(new), len(new)), dtype)
        problem.engine.block(rows, problem.rows[self.members], dtype, across)
        problem.engine.block(rows, rows, dtype, among)
        self.values += across.size + among.size
        among.flat[:: len(new) + 1] += problem.curvature[new]
        if self.over() or not self.factor.append(across, among):
            raise _NoFactorError
        self.place[new] = size + np.arange(len(new))
        self.members = np.concatenate([self.members, new])
        Z = self.Z[: self.lines]
        added = Z[:, size : size + len(new)]
        added[0] = problem.gradient[new]
        added[1 : 1 + problem.sums] = problem.group[new] == np.arange(problem.sums)[:, None]
        self.factor.continue_forward(Z)
        added = added.astype(float)
        self.products[: self.lines, : self.lines] += added @ added.T

    def constrain(self, variables: Index) -> None:
        """Give a row of Zᵀ to those of these members that have none."""
        places = np.sort(self.place[variables[self.line[variables] < 0]])
        old = self.lines
        self.lines += len(places)
        if self.lines > len(self.Z):
            raise _NoFactorError
        if not len(places):
            return
        self.line[self.members[places]] = np.arange(old, self.lines)
        new = self.Z[old : self.lines]
        new[np.arange(len(places)), places] = 1
        self.factor.forward(new, places)
        Z = self.Z[: self.lines, places[0] : len(self.members)].astype(float, copy=False)
        products = Z[old:] @ Z.T
        self.factor.flops += 2 * len(places) * Z.size
        self.products[old : self.lines, : self.lines] = products
        self.products[: self.lines, old : self.lines] = products.T

    def solve(self, free: Any, step: Array, margins: Array) -> Array:
        """Fill in the free variables' `step`, and the pinned members' `margins`. Returns b."""
        sums = self.problem.sums
        pinned = self.members[~free[self.members]]
        lines = np.concatenate([np.arange(1, 1 + sums), self.line[pinned]])
        targets = np.concatenate([np.zeros(sums), step[pinned]])
        weights = np.zeros(self.lines)
        weights[0] = 1.0
        if len(lines):
            schur = self.products[np.ix_(lines, lines)]
            _, weights[lines], failed = lapack.dposv(schur, -self.products[0, lines] - targets)
            if failed:
                raise _NoFactorError
        Z = self.Z[: self.lines, : len(self.members)]
        solution = -self.factor.backward(weights.astype(Z.dtype) @ Z)
        step[self.members] = np.where(free[self.members], solution, step[self.members])
        margins[pinned] = -weights[lines[sums:]]
        return weights[1 : 1 + sums]


class ProximalStep:
    """`run` finds δ. Then `iterations` and `work`, in rough nanoseconds, say what it took."""

    def __init__(self, problem: Subproblem, dtype: Any, over: Callable[[], bool]) -> None:
        self.problem = problem
        self.free = (problem.lo < 0) & (problem.hi > 0)
        self.step = np.zeros(len(self.free))
        self.margins = np.zeros(len(self.free))
        self.iterations = 0
        self._system = _System(problem, int(np.count_nonzero(self.free)), dtype, over)

    @property
    def work(self) -> float:
        """So far."""
        system = self._system
        width = np.dtype(system.factor.dtype).itemsize / 8
        reads = self.iterations * system.factor.size**2 / 2
        each = system.factor.flops * FLOP_COST / 2 + reads * _READ_COST
        each += system.values * self.problem.engine.cost
        return float(width * each + self.iterations * _ITERATION_COST)

    def run(self) -> Array | None:
        """δ, which is feasible and optimal on its face; None if the method fails."""
        try:
            return self.step if self._iterate() else None
        except _NoFactorError:
            return None

    def _iterate(self) -> bool:
        problem = self.problem
        system = self._system
        free = self.free
        # Those nearest to a bound go last, where a constraint on them costs least.
        first = free.nonzero()[0]
        system.include(
            first[np.argsort(-np.minimum(-problem.lo, problem.hi)[first], kind="stable")]
        )
        counts: list[int] = []
        closing = False  # once it is, no variable is freed, and so the end is sure
        while self.iterations < _MOST_ITERATIONS:
            self.iterations += 1
            b = system.solve(free, self.step, self.margins)
            leaving = (free & ((self.step < problem.lo) | (self.step > problem.hi))).nonzero()[0]
            entering = leaving[:0] if closing else self._violators(b)
            counts.append(len(leaving) + len(entering))
            if not counts[-1]:
                return True
            if not closing and int(np.argmin(counts)) + _PATIENCE < len(counts):
                return False
            closing |= counts[-1] < _NEARLY * counts[0]
            self.step[leaving] = self.step[leaving].clip(problem.lo[leaving], problem.hi[leaving])
            free[leaving] = False
            free[entering] = True
            system.include(entering)
            system.constrain(leaving)
        return False

    def _violators(self, b: Array) -> Index:
        """The pinned variables that break their margins, at the step so far."""
        problem = self.problem
        system = self._system
        others = (system.place < 0).nonzero()[0]
        rows, where = np.unique(problem.rows[others], return_inverse=True)
        members = system.members
        moved = problem.engine.estimate(
            rows, problem.rows[members], self.step[members], system.factor.dtype
        )
        system.values += len(rows) * len(members) // 2  # a product writes no values out
        intercepts = np.append(b, 0.0)[problem.group[others]]
        self.margins[others] = problem.gradient[others] + moved[where] + intercepts
        wrong = np.where(self.step <= problem.lo, self.margins < 0, self.margins > 0)
        wrong &= ~self.free
        # Neighbours break their margins together, and a few of them would mend all.
        room = min(system.Z.shape[1] - len(members), int(_ENTERING * len(members)) + _SPARE)
        outside = others[wrong[others]]
        wrong[outside[np.argsort(-np.abs(self.margins[outside]), kind="stable")[room:]]] = False
        return np.asarray(wrong.nonzero()[0])
