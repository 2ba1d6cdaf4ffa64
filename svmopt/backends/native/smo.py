"""`smo`: decomposition for any kernel, in bounded memory.

Each round takes a working set of the worst violators, solves it by SMO on its square block
(smo_loops.py), and updates the other slopes for the coefficients that moved. Rows that are
settled drop out until the next certificate. Updates use float32 kernel values while those
suffice: their error is relative to the step, and each certificate clears it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmopt.backends.base import DEFAULT_MEMORY, Request, Step
from svmopt.backends.native.common import Goal, Native
from svmopt.backends.native.smo_loops import solve_block
from svmopt.certificate import loss_terms, relative_gap
from svmopt.core.arrays import Array, Index, as_number
from svmopt.core.canonical import Canonical, Point
from svmopt.core.feasible import kkt_bracket, repair
from svmopt.core.rows import frozen

T = dict(q=512, store=1500, inner=0.1, shr=1.0, keep=0.5, dbg=0, every=4)


@dataclass(frozen=True)
class SMO(Native):
    """Two-level SMO. `memory` is the most that kernel values may occupy, in MiB."""

    name = "smo"
    indefinite = True
    reach = 1e5

    memory: float = DEFAULT_MEMORY

    def __post_init__(self) -> None:
        as_number(self.memory, "memory", least=1)

    def shares(self, qp: Canonical) -> bool:
        return not qp.gram.linear and 8 * qp.gram.n**2 <= self.memory * 2**20

    def stores(self, qp: Canonical) -> bool:
        return self.shares(qp) and qp.gram.n <= T["store"]

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        beta = _vertex(qp) if request.start is None else repair(qp, request.start.beta)[0]
        state, goal = _Decomposition(qp, beta, self.memory), Goal(request)
        limit = request.max_iter or max(10**7, 1000 * qp.m)
        while True:
            state.round(limit - state.moves)
            request.note(state.moves, state.dual + state.slack, state.dual)
            over = state.moves >= limit or request.spent(state.moves)
            if over or state.stuck or state.gap <= goal.gap:
                if not over and state.recall() > goal.gap and not state.stuck:
                    continue
                word = "stopped" if over else "converged"
                yield Step(Point(state.beta.copy()), state.moves, word, not over, at_limit=over)
                if over or request.verdict is None or not goal.missed():
                    return
                verdict = request.verdict
                if goal.failures or verdict.error > 100 * state.gap > 0 and verdict.error > 1e-3:
                    state.dtype = np.float64
                state.restart(
                    verdict.beta.copy(),
                    qp.gram.times(qp.by_row(verdict.beta))
                    if qp.gram.linear
                    else verdict.scores.copy(),
                )


def _vertex(qp: Canonical) -> Array:
    """A feasible β with few entries that are not 0, so that its slopes cost little."""
    beta = np.zeros(qp.m)
    for g in qp.sums.nonzero()[0]:
        members = (qp.group == g).nonzero()[0]
        # Spread over the rows, since they may be sorted. Regression's two sides then cancel.
        members = members[np.argsort(np.arange(len(members)) * 0.6180339887 % 1.0)]
        width = qp.width[members]
        left = abs(qp.sums[g]) - (width.cumsum() - width)
        beta[members] = np.clip(left, 0, width) * np.sign(qp.sums[g])
    return beta


class _Decomposition:
    """β, and the scores Kβ on the rows that are still in play."""

    def __init__(self, qp: Canonical, beta: Array, memory: float) -> None:
        gram = qp.gram
        self.qp, self.size = qp, int(min(T["q"], math.sqrt(memory * 2**20 / 16)))
        self.dtype: Any = np.float32 if _single_precision_suits(qp) else np.float64
        self.moves, self.rounds, self.stuck = 0, 0, False
        self.b, self.last = np.zeros(max(1, len(qp.sums))), np.zeros(0, np.intp)
        coef = qp.by_row(beta)
        support = coef.nonzero()[0]
        self.restart(beta, gram.product(np.arange(gram.n), support, coef[support], self.dtype))

    @property
    def gap(self) -> float:
        """The relative gap, if the rows out of play are as settled as they were."""
        return relative_gap(self.dual + self.slack, self.dual, self.slack)

    def restart(self, beta: Array, scores: Array) -> None:
        """Put every row in play, with these scores."""
        qp = self.qp
        self.beta, self.scores, self.stuck = beta, scores, False
        self.dual = float(-(qp.by_row(beta) @ scores) / 2 - qp.p @ beta)
        self.benched: list[tuple[Index, Index, Array]] = []  # rows, and the β they last saw
        self.play(np.arange(qp.gram.n))
        self.survey()

    def play(self, rows: Index) -> None:
        """Make compact copies of the vectors of these rows' variables."""
        qp, n = self.qp, self.qp.gram.n
        self.rows = rows
        self.active = rows if qp.m == n else np.concatenate([rows, rows + n])
        self.p, self.lo, self.hi, self.group = (
            v[self.active] for v in (qp.p, qp.lo, qp.hi, qp.group)
        )

    def survey(self) -> None:
        """Compute the slopes of the variables in play, and their share of the gap."""
        scores = self.scores[self.rows]
        self.slopes = self.p + (scores if len(scores) == len(self.p) else np.tile(scores, 2))
        self.now = self.beta[self.active]
        b = self.b[: len(self.qp.sums)]
        self.slack = loss_terms(self.slopes, b, frozen(self.now), self.lo, self.hi, self.group)[1]

    def recall(self) -> float:
        """Bring the benched rows' scores up to date and put them back in play; return the gap."""
        qp = self.qp
        if self.benched:
            coef = qp.by_row(self.beta)
            for rows, playing, seen in self.benched:
                change = coef[playing] - seen
                moved = change.nonzero()[0]
                self.scores[rows] += qp.gram.product(
                    rows, playing[moved], change[moved], self.dtype
                )
            self.restart(self.beta, self.scores)
            if T["dbg"]:
                print("recall", self.gap)
        return self.gap

    def bench(self) -> None:
        """Take out of play the rows whose variables lie on a bound, well clear of moving."""
        settled = np.zeros(len(self.active), bool)
        for g in range(len(self.b)):
            floor, ceiling = kkt_bracket(self.slopes, self.now, self.lo, self.hi, self.group, g)
            if not len(self.qp.sums):
                floor, ceiling = max(floor, 0.0), min(ceiling, 0.0)
            extra = (T["shr"] - 1) * max(floor - ceiling, 0.0)
            low = (self.now == self.lo) & (self.slopes > extra - ceiling)
            high = (self.now == self.hi) & (self.slopes < -floor - extra)
            settled |= (low | high) & (self.group == g)
        settled = settled.reshape(-1, len(self.rows)).all(axis=0)
        if len(settled) / 8 < np.count_nonzero(settled) < len(settled) - self.size / 2:
            playing = self.rows[~settled]
            self.benched.append((self.rows[settled], playing, self.qp.by_row(self.beta)[playing]))
            self.play(playing)
            self.survey()

    def choose(self) -> Index:
        """The working set: free variables of the last one, and the worst violators each way."""
        if len(self.active) <= self.size:
            return self.active
        qp, last = self.qp, self.last
        kept = last[(self.beta[last] > qp.lo[last]) & (self.beta[last] < qp.hi[last])]
        kept = kept[: int(self.size * T["keep"])]
        each, picks = (self.size - len(kept)) // (2 * len(self.b)), []
        for g in range(len(self.b)):
            for able, order in (
                (self.now < self.hi, self.slopes),
                (self.now > self.lo, -self.slopes),
            ):
                which = (able if len(self.b) == 1 else able & (self.group == g)).nonzero()[0]
                picks.append(
                    which if len(which) <= each else which[order[which].argpartition(each)[:each]]
                )
        fresh = self.active[np.concatenate(picks)]
        taken = np.zeros(qp.m, bool)
        taken[kept] = True
        fresh = np.unique(fresh[~taken[fresh]])
        self.last = np.concatenate([fresh, kept])
        return self.last

    def round(self, most: int) -> None:
        """Solve one working set, and update the scores in play."""
        qp, gram = self.qp, self.qp.gram
        self.rounds += 1
        if self.rounds % T["every"] == 0 and len(self.active) > self.size:
            self.bench()
        chosen = self.choose()
        if len(qp.sums) > 1:
            chosen = chosen[qp.group[chosen].argsort(kind="stable")]
        rows, before = qp.row_of(chosen), self.beta[chosen]
        K = gram.block(rows, rows, self.dtype)
        work = np.array(
            [before, self.scores[rows] + qp.p[chosen], qp.lo[chosen], qp.hi[chosen], K.diagonal()]
        )
        if not len(qp.sums):  # a free variable with no kernel row lets the others move singly
            K, work = np.pad(K, (0, 1)), np.column_stack([work, [0, 0, -np.inf, np.inf, 0]])
        bounds = np.array(
            [0, *([np.count_nonzero(qp.group[chosen] == 0)] if len(self.b) > 1 else []), len(K)]
        )
        whole = len(chosen) == len(self.active)
        shrink = 1e-3 if whole else T["inner"]
        moves, fall = solve_block(
            K, work, bounds, shrink, min(most, 50_000 if whole else 20 * len(K)), self.b
        )
        self.moves, self.dual = self.moves + moves, self.dual + fall
        self.beta[chosen] = work[0, : len(chosen)]
        change = work[0, : len(chosen)] - before
        moved = change.nonzero()[0]
        self.stuck = not len(moved) or fall <= 1e-30 * abs(self.dual)
        if whole and qp.m == gram.n:
            self.scores[rows] = work[1, : len(chosen)] - qp.p[chosen]
        else:
            self.scores[self.rows] += gram.product(
                self.rows, rows[moved], change[moved], self.dtype
            )
        self.survey()
        if T["dbg"]:
            print(self.rounds, len(self.active), len(chosen), moves, len(moved), f"{self.gap:.1e}")


def _single_precision_suits(qp: Canonical) -> bool:
    """Whether float32 kernel values leave the slopes enough digits to make progress."""
    gram = qp.gram
    if gram.matrix is not None or gram.kernel.name not in ("rbf", "poly") or gram.n < 1000:
        return False
    loss = 1 + gram.kernel.gamma * float(gram.rows.norms.mean()) * (gram.kernel.name == "rbf")
    in_range = 1e-15 < gram.rows.largest < 1e15 and 1e-10 < gram.diagonal.max() < 1e10
    return bool(in_range and 1e-12 < qp.widest < 1e12 and qp.stiffness * loss < 3e3)
