"""A squared loss on all rows, by the finite Newton method of Keerthi and DeCoste (2005).

A pass sums the gradient and the Hessian at the centre, and the loss of a few shorter steps. The
dual bound comes from a problem of two rows, so it is judged as the hinge's relaxation is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from svmopt.arrays.checks import Array, dense
from svmopt.arrays.layout import with_ones
from svmopt.arrays.memory import require_memory
from svmopt.distributed.goals import POSITIVE
from svmopt.distributed.partition import Measured, Plan, Summarise
from svmopt.distributed.rounds import Job, Rounds
from svmopt.distributed.table import FAN_IN, Merge
from svmopt.problems.problem import Problem

_STEPS = np.array([1, 1 / 2, 1 / 4, 1 / 16, 1 / 64, 1 / 1024])  # of Newton's, that a pass judges
_NO_WORSE = 1 + 1e-11  # near the optimum a step still helps the bound, once P shows only rounding
_PROGRESS = 1e-6  # the share by which P must fall to count as that, while the bound is far off
_RIDGE = 1e-14  # of the Hessian's diagonal: the rounding that dependent features leave in it


class Sums(NamedTuple):
    """Over some rows, where ξ is a row's violation at the centre, t its target, and z = (x, 1).

    The two sides are the rows that are scored too high, and those too low.
    """

    losses: Array  # this and the next are as in `Measured`
    worst: Array
    squares: Array  # Σx² of each feature, and then Σt²
    moments: Array  # Σ ξ·z of each side
    targets: Array  # Σ ξ·t of each side
    violation_squares: Array  # Σ ξ² of each side
    hessian: Array  # Σ weight·zzᵀ over the rows with ξ > 0


def _summed(rows: Measured, _seed: int, plan: Plan) -> Sums:
    """Those of one partition."""
    # No product of two long vectors: BLAS would wake its threads, to spin against Dask's.
    squares = np.append((rows.matrix * rows.matrix).sum(axis=0), np.square(rows.targets).sum())
    active = np.flatnonzero(rows.violations > 0)
    codes = rows.codes[active]
    Z = with_ones(rows.matrix[active])
    sides = plan.goal.violators(codes) * rows.violations[active]
    weighted = sp.diags_array(np.sqrt(plan.goal.factors)[codes & POSITIVE]) @ Z
    return Sums(
        losses=rows.losses,
        worst=rows.worst,
        squares=squares,
        moments=sides @ Z,
        targets=(sides * rows.targets[active]).sum(axis=1),
        violation_squares=(sides**2).sum(axis=1),
        hessian=dense(weighted.T @ weighted),
    )


def _merged(parts: Sequence[Sums], _budget: int) -> Sums:
    totals = Sums._make(sum(column) for column in zip(*parts, strict=True))
    return totals._replace(worst=np.max([part.worst for part in parts], axis=0))


@dataclass(eq=False)
class SquaredRounds(Rounds):
    """Rounds that gather no rows."""

    summarise: ClassVar[Summarise] = _summed
    merge: ClassVar[Merge] = _merged

    last_objective: float = np.inf

    @staticmethod
    def budget(job: Job) -> int:
        d = job.table.d
        what = f"summing Hessians of {d:,} features"
        require_memory(2 * FAN_IN * job.outputs * d**2, what, "use a loss that is not squared")
        return 0

    def _useful_gap(self, summary: Any) -> float:
        return 0.0

    def _relaxation(self, summary: Any) -> Problem:
        """Each side as one row, Σξ·x / Σξ, with its target likewise and the weight (Σξ)² / Σξ².

        Its multiplier, shared among the side's rows in proportion to ξ, is feasible for the whole
        problem and has the same dual value. At the optimum, multipliers are in that proportion.
        """
        sums: Sums = summary
        goal = self.plan.goal
        sides = np.flatnonzero(sums.violation_squares)
        if len(sides) < 2 and self.bound is not None:  # one side alone bounds nothing
            return self.bound[0]
        if not len(sides):  # at first, with f = 0, only a tube can hold every row
            return goal.problem(np.zeros((1, self.job.table.d)), np.zeros(1), self.job.C)
        totals = sums.moments[sides, -1]
        X = sums.moments[sides, :-1] / totals[:, None]
        weights = totals**2 / sums.violation_squares[sides]
        targets = sums.targets[sides] / totals
        return goal.problem(X, targets, self.job.C, loss=self.job.loss, sample_weight=weights)

    def _next_plan(self, summary: Any) -> Plan:
        """Newton's step from the centre; or if the centre was a step too far, the best model."""
        best = self.swept.objective
        if best < (1 - _PROGRESS) * self.last_objective:
            self.idle = 0
        centre = self.plan.models[0]
        objective = centre[:-1] @ centre[:-1] / 2 + self.job.C * summary.losses[0, 0]
        if objective > _NO_WORSE * self.last_objective:
            models = [self.swept.model]
        else:
            step = self._newton_step(summary)
            models = [self._held(centre + length * step) for length in _STEPS]
        self.last_objective = best
        return replace(self.plan, models=np.array(models), judged=len(models))

    def _newton_step(self, sums: Sums) -> Array:
        C = self.job.C
        penalised = np.append(np.ones(self.job.table.d), 0.0)
        signed = self.plan.goal.factors * [-1, 1]
        gradient = penalised * self.plan.models[0] - 2 * C * signed @ sums.moments
        hessian = 2 * C * sums.hessian + np.diag(penalised)
        hessian[-1, -1] = hessian[-1, -1] or 1.0  # if no row has a loss, b stays
        hessian[np.diag_indices_from(hessian)] *= 1 + _RIDGE
        return np.asarray(-scipy.linalg.lu_solve(scipy.linalg.lu_factor(hessian), gradient))
