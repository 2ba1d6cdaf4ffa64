"""SMO with a second-order finish, which `auto` uses under a kernel.

With many free variables and a large C, SMO finds roughly which they are, and then spends nearly
all its time on the directions in which K is almost flat. Here its rounds give way to those of the
proximal point method (Rockafellar, 1976), with a falling ridge ρ: each is a few Newton iterations
on one Cholesky factor (proximal_face.py), and settles the eigenvalues above ρ. A round that fails
changes nothing. If they stop paying, SMO has another turn.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.memory import fits_in_memory
from svmopt.backends.native.decomposition import Decomposition
from svmopt.backends.native.proximal_face import ProximalStep, Subproblem, cost_of, room_for
from svmopt.backends.native.smo import SMO
from svmopt.backends.request import Request
from svmopt.qp.canonical import Canonical
from svmopt.qp.feasible import repair

# SMO hands over once its moves have cost so many Newton rounds:
_WHEN_NEAR = 2.5
_WHEN_FAR = 4
_NEAR = 0.1  # the gap from which it has found most of the free variables
_ALMOST = 10  # times the goal; from there SMO is the quicker
_IDLE_ROUNDS = 5  # that do not halve P − D, before SMO has a turn

# ρ is a multiple of ‖G‖/‖β‖ over the free variables, which bounds the step by a share of β.
_FIRST_DAMPING = 1.5
_DAMPING = 0.4
_QUICK = 4  # iterations; after so few, the damping falls
_SLOW = 9  # and after so many it rises
_CHANGE = 2  # by this factor
_RETREAT = 4  # what a failure multiplies ρ by
_LEAST_FALL = 3  # and what a success divides it by, at least
_NOISE = 2  # times precision·√f, of the largest value: the ρ that keeps K + ρI definite

_WATCHED = 1.5  # rows that stay active, for each free variable


class Finishing(Decomposition):
    """A `Decomposition` whose rounds are Newton's while those pay."""

    def __init__(self, qp: Canonical, request: Request, memory: float) -> None:
        super().__init__(qp, request.start, memory)
        self.deadline = request.monitor.deadline
        self.ridge = 0.0  # the largest for the next round; 0 while it is SMO's turn
        self.damping = _FIRST_DAMPING
        self.retreating = False
        self.turn_began = 0.0  # `move_work` when SMO's turn did
        self.least_turn = 0.0
        self.idle = 0
        self.mark = math.inf  # the P − D that is to be halved

    def round(self, gap: float, most: int) -> None:
        if not self.ridge and self._newton_is_due(gap):
            self.unshrink()
            self.ridge = self.mark = math.inf
            self.damping = _FIRST_DAMPING
        if self.ridge and self._newton_can_run():
            self._newton_round()
        else:
            self.ridge = 0.0
            super().round(gap, most)

    def _newton_can_run(self) -> bool:
        floats = room_for(self.free)
        fits = 8 * floats <= self.memory * 2**20 and fits_in_memory(floats)
        return self.free > self.groups and fits

    def _newton_is_due(self, gap: float) -> bool:
        spent = self.move_work - self.turn_began
        rounds = _WHEN_NEAR if self.excess < _NEAR * abs(self.dual) else _WHEN_FAR
        due = spent > max(rounds * cost_of(self.free, self.engine.cost), self.least_turn)
        worth = self.excess > _ALMOST * gap * abs(self.dual)
        return due and worth and self._newton_can_run()

    def _newton_round(self) -> None:
        ridge = self._next_ridge()
        if self.dtype == np.float32 and ridge < self._noise(np.float32):
            self.outgrown = True
            return
        self._shrink(least=int(_WATCHED * self.free))
        ridge = max(ridge, self._noise(np.float64))
        active = self.iterate.active.astype(np.intp)
        problem = self._subproblem(active, ridge)
        method = ProximalStep(problem, self.dtype, lambda: self.deadline.passed)
        step = method.run()
        self.moves += 1
        self.solver = "smo+newton"
        self.retreating = step is None or not self._take(active, problem, step)
        self._adapt(ridge, method.iterations)
        if self.idle:  # `auto` is not to lose patience with rounds that pay
            self.work += method.work

    def _noise(self, dtype: Any) -> float:
        precision = max(float(np.finfo(dtype).eps), self.qp.gram.precision)
        return _NOISE * precision * math.sqrt(self.free) * self.qp.gram.largest

    def _gradient(self, active: Index) -> Array:
        """G + b."""
        qp = self.qp
        gradient = self.scores[qp.row_of(active)] + qp.p[active] + self.iterate.b[qp.group[active]]
        return gradient if qp.curvature is None else gradient + (qp.curvature * self.beta)[active]

    def _next_ridge(self) -> float:
        if self.retreating:
            return self.ridge
        free = ((self.beta > self.qp.lo) & (self.beta < self.qp.hi)).nonzero()[0]
        ratio = np.linalg.norm(self._gradient(free)) / np.linalg.norm(self.beta[free])
        return min(self.ridge, self.damping * float(ratio))

    def _subproblem(self, active: Index, ridge: float) -> Subproblem:
        qp = self.qp
        curvature = np.zeros(len(active)) if qp.curvature is None else qp.curvature[active]
        return Subproblem(
            engine=self.engine,
            rows=qp.row_of(active),
            gradient=self._gradient(active),
            curvature=curvature + ridge,
            lo=qp.lo[active] - self.beta[active],
            hi=qp.hi[active] - self.beta[active],
            group=qp.group[active],
            sums=len(qp.sums),
        )

    def _take(self, active: Index, problem: Subproblem, step: Array) -> bool:
        """Move β by the step, if that lowers the objective."""
        qp = self.qp
        beta = self.beta.copy()
        moved = np.where(step <= problem.lo, qp.lo[active], beta[active] + step)
        beta[active] = np.where(step >= problem.hi, qp.hi[active], moved)
        beta[active] = repair(qp, beta)[0][active]
        change = beta - self.beta
        by_row = qp.by_row(change)[self.rows]
        effect = self._effect(self.engine, self.rows, self.rows, by_row)
        curved = 0.0 if qp.curvature is None else (qp.curvature * change) @ change
        fall = -float(problem.gradient @ change[active] + (by_row @ effect + curved) / 2)
        if not fall > 0:
            return False
        self.beta[:] = beta
        self.scores[self.rows] += effect
        self.dual += fall
        self._survey()
        return True

    def _adapt(self, ridge: float, iterations: int) -> None:
        """Choose the next round's ρ by how this one went, or end Newton's turn."""
        if self.retreating:
            self.ridge = _RETREAT * ridge
            self.damping *= _CHANGE
        else:
            self.ridge = ridge / _LEAST_FALL
            self.damping = min(self.damping, _DAMPING) if self.mark == math.inf else self.damping
            self.damping *= _CHANGE ** ((iterations >= _SLOW) - (iterations <= _QUICK))
        self.idle = 0 if self.excess < self.mark / 2 else self.idle + 1
        self.mark = self.mark if self.idle else self.excess
        if self.idle >= _IDLE_ROUNDS:
            self.ridge = 0.0
            self.retreating = False
            self.turn_began = self.least_turn = self.move_work


@dataclass(frozen=True)
class Finished(SMO):
    """`smo`, finished by Newton's method where that pays."""

    def _decomposition(self, qp: Canonical, request: Request) -> Decomposition:
        return Finishing(qp, request, self.memory)
