"""Turn a near answer into an exact one, by solving for the variables that are off their bounds."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.deadline import Deadline
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.verdict import Verdict, judge
from svmopt.solving.active_set import ActiveSet, Mask
from svmopt.solving.face import is_narrow
from svmopt.solving.stages import box_is_active

NEAR = 0.1  # the gap from which polish is a finish, and not a second solver
BOLD_ROUNDS = 10  # they converge in a few, or else cycle
_CAREFUL_ROUNDS = 80  # each moves one variable to or from a bound

# Work is counted in flops of a Cholesky factorisation. Slower kinds count for more:
_ROUND_FLOPS = 1e6  # Python's own overhead in a round
_FLOPS_PER_NANOSECOND = 30  # for what `Gram.cost` measures
_PASS_FLOPS = 100  # for an entry of a matrix that NumPy goes over, or a nanosecond of a certificate
_SVD_FLOPS = 150  # times m·n·min(m, n)


class Guess(NamedTuple):
    """β with the variables that belong at a bound put there, and a mask of the others."""

    beta: Array
    free: Mask


@dataclass
class Budget:
    """What polish may still spend."""

    flops: float
    deadline: Deadline

    def pays_for_round(self, qp: Canonical, guess: Guess) -> bool:
        """Spend one round on this face, if a certificate can still be afforded after it."""
        self.flops -= _face_flops(qp, int(np.count_nonzero(guess.free)))
        return self.flops >= _certificate_flops(qp, guess.beta) and not self.deadline.passed


def _face_flops(qp: Canonical, free: int) -> float:
    gram = qp.gram
    if is_narrow(qp, free):
        return _ROUND_FLOPS + _SVD_FLOPS * free * gram.rows.d * min(free, gram.rows.d)
    entry = gram.rows.d if gram.linear else _FLOPS_PER_NANOSECOND * gram.cost
    return _ROUND_FLOPS + free**2 * (free / 3 + entry + _PASS_FLOPS)


def _certificate_flops(qp: Canonical, beta: Array) -> float:
    gram = qp.gram
    if gram.linear:
        return _PASS_FLOPS * gram.rows.cost
    return gram.n * int(np.count_nonzero(beta)) * _FLOPS_PER_NANOSECOND * gram.cost


def worth_polishing(verdict: Verdict) -> bool:
    """Whether a point is near enough to its own problem's optimum for the bounds to be guessed."""
    if verdict.error < NEAR:
        return True
    # An optimum of 0 shows no small gap. There, ‖f‖ must be a hundredth of an ordinary one.
    qp = verdict.qp
    return qp.homogeneous and verdict.norm < max(verdict.scored.spread, qp.norm_scale / 10) / 100


def guess_bounds(near: Verdict, exact: bool) -> Guess:
    """Unless β is `exact` already, a variable is bound if a gradient step would take it there."""
    qp = near.qp
    beta = near.beta.copy()
    if not exact:
        reduced = near.gradient + qp.by_group(near.b)
        extent = min(float(np.ptp(near.scores)), qp.margin_scale) or qp.margin_scale
        stepped = beta - reduced * (np.minimum(qp.width, np.abs(beta).max()) / extent)
        beta = np.where(stepped <= qp.lo, qp.lo, np.where(stepped >= qp.hi, qp.hi, beta))
    return Guess(beta, (beta > qp.lo) & (beta < qp.hi))


def guess_for(qp: Canonical, near: Verdict, exact: bool) -> Guess | None:
    """The guess from a point that may belong to an earlier stage of `qp`."""
    guess = guess_bounds(near, exact)
    if near.qp.cost == qp.cost or not box_is_active(near):
        return guess
    if qp.hard:
        return None
    ratio = qp.cost / near.qp.cost
    if qp.curvature is not None:
        return guess._replace(beta=qp.carried(guess.beta, ratio))
    at_bound = np.where(guess.beta, qp.lo + qp.hi, 0.0)
    return guess._replace(beta=np.where(guess.free, guess.beta * ratio, at_bound))


def polish(qp: Canonical, near: Verdict, exact: bool, budget: Budget) -> Verdict | None:
    """The best point that polish finds within its budget, if any.

    `near` may belong to a stage of `qp`. `exact` says that its bounds need no guessing.
    """
    guess = guess_for(qp, near, exact)
    return None if guess is None else polish_from(qp, near, guess, exact, budget)


def polish_from(
    qp: Canonical, near: Verdict, guess: Guess, exact: bool, budget: Budget
) -> Verdict | None:
    """The same, from a guess at the bounds that is already made."""
    attempt = _Attempts(qp, near, guess, budget)
    if exact or not attempt.run(bold=True, rounds=BOLD_ROUNDS):
        attempt.run(bold=False, rounds=_CAREFUL_ROUNDS)
    return attempt.best


@dataclass
class _Attempts:
    """Runs of the active-set method, each from the same guess."""

    qp: Canonical
    near: Verdict
    guess: Guess
    budget: Budget
    best: Verdict | None = None

    def run(self, bold: bool, rounds: int) -> bool:
        """Whether there is no use in another run: the point is exact, or the budget is spent."""
        qp = self.qp
        now = Guess(self.guess.beta.copy(), self.guess.free.copy())
        state = None
        for _ in range(rounds):
            if not self.budget.pays_for_round(qp, now):
                return True
            state = state or ActiveSet(qp, self.near, *now)
            at_minimum = state.descend(bold)
            if not state.finite:
                return False
            if at_minimum:
                self.budget.flops -= _certificate_flops(qp, now.beta)
                state.judged = judge(qp, Point(now.beta, state.w), math.inf)
                if self.best is None or state.judged.excess < self.best.excess:
                    self.best = state.judged
                if state.judged.at_floor or not state.release():
                    return True
        return False
