"""`newton`: an augmented Lagrangian method for up to a few thousand features.

Each round smooths the loss over a band of margins of width h, minimises that by Newton steps
(newton_loops.py), updates the multipliers and narrows the band. The start comes from the same
method on a sample, and a round touches only the variables near the margin.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from svmopt.backends.base import Request, Step
from svmopt.backends.native import newton_loops as loops
from svmopt.backends.native.common import Goal, OnFeatures, Variables, offered
from svmopt.certificate import relative_gap
from svmopt.core.arrays import Array, require_memory
from svmopt.core.canonical import Canonical, Point
from svmopt.core.feasible import intercepts, repair
from svmopt.core.rows import Rows
from svmopt.core.threads import spread

_STEPS = 2000  # in all, unless the user says otherwise
T = dict(
    thin=6,
    per=8,
    least=1000,
    hs=0.5,
    r0=1.0,
    rm=4.0,
    rh=0.0,
    sgoal=1e-2,
    f1=0.1,
    f2=0.2,
    f3=0.35,
    fresh=1.0,
    h0=2.0,
    tr=0.7,
    dbg=0,
)


@dataclass(frozen=True)
class Newton(OnFeatures):
    """Semismooth Newton steps on the primal. Neither C nor the features' units slow it much."""

    name = "newton"
    reach = 1e13

    def check(self, qp: Canonical) -> None:
        super().check(qp)
        if qp.gram.linear:
            order = min(qp.gram.n, qp.gram.rows.d)
            what = f"backend newton, with a Hessian of order {order:,},"
            require_memory(4 * order**2, what, 'use backend="coordinate"')

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        gram = qp.gram
        X = gram.rows if gram.linear and gram.rows.d <= gram.n else gram.factor()
        variables = Variables.of(qp)
        state = _Lagrangian(qp, X, variables)
        if request.start is None:
            state.start_from_sample(request)
        else:
            state.start_from(request.start)
        goal, limit = Goal(request), request.max_iter or _STEPS
        while True:
            state.round(goal.gap, limit - state.steps)
            request.note(state.steps, state.primal, state.primal - state.gap)
            over = state.steps >= limit or request.spent(state.steps)
            if over or state.stalled or state.confirmed(goal.gap):
                point = offered(qp, X, state.beta, state.theta[: X.d])
                yield Step(
                    point, state.steps, "stopped" if over else "converged", not over, at_limit=over
                )
                if over or not goal.missed():
                    return
                state.resume()


class _Lagrangian:
    """The method's state on one set of variables."""

    def __init__(self, qp: Canonical, X: Rows, variables: Variables) -> None:
        self.qp, self.X, self.variables = qp, X, variables
        m, size = len(variables.p), X.d + len(qp.sums)
        self.theta, self.pull = np.zeros(X.d + 2), np.zeros(X.d + 3)
        self.beta, self.margins = np.zeros(m), np.empty(m)
        self.everyone, self.kept = np.arange(m, dtype=np.uint32), np.empty(m, np.uint32)
        self.chosen = self.everyone
        self.H, self.U = np.empty((X.d + 2, X.d + 2)), np.zeros((size, size))
        self.vectors, self.counts = np.zeros((2, X.d + 2)), np.zeros(2, np.int64)
        self.batch = np.empty((0 if X.sparse else loops.BATCH, X.d))
        self.work, self.marks = np.empty((8, 0)), np.empty((3, 0), np.uint32)
        self.h, self.reach = T["h0"] * qp.margin_scale, math.inf
        self.steps, self.idle_rounds = 0, 0
        self.primal = self.gap = self.least_gap = math.inf
        self.pass_cost = X.cost * m / X.n
        self.owed = math.inf  # work done since every margin was last computed
        self.screened = False

    @property
    def stalled(self) -> bool:
        """Whether rounds have stopped closing the gap, as they do at the rounding floor."""
        return self.idle_rounds >= 12

    def start_from(self, point: Point) -> None:
        """Begin at a given point."""
        qp, X = self.qp, self.X
        self.beta = repair(qp, point.beta)[0]
        self.resume()
        own = point.w is not None and X is qp.gram.X
        self.theta[: X.d] = point.w if own else self.pull[: X.d]
        slopes = qp.by_variable(X.times(self.theta[: X.d])) + qp.p
        self.theta[X.d : X.d + len(qp.sums)] = intercepts(qp, self.beta, slopes)
        if own:
            self.h, self.reach = 0.05 * qp.margin_scale, 0.2 * qp.margin_scale

    def start_from_sample(self, request: Request) -> None:
        """Begin at a rough solution on a sample, if there are variables enough for one."""
        sample = _sample(self.variables, max(T["least"], T["per"] * self.X.d))
        if sample is None:
            return
        rough = _Lagrangian(self.qp, self.X, sample)
        rough.start_from_sample(request)
        goal = T["sgoal"] * min(1.0, self.X.d / len(sample.p) * 10)
        while rough.steps < 100 and not (rough.stalled or request.spent(0)):
            rough.round(0.0, 100)
            if (
                rough.h < T["hs"] * self.qp.margin_scale * math.sqrt(self.X.d / len(sample.p))
                or relative_gap(rough.primal, rough.primal - rough.gap) < goal
            ):
                break
        self.theta = rough.theta
        noise = self.qp.margin_scale * math.sqrt(self.X.d / len(sample.p))
        self.h, self.reach = min(max(rough.h, T["hs"] * noise), self.h), T["r0"] * 4 * noise

    def resume(self) -> None:
        """Clear the rounding that running sums have gathered."""
        qp, d = self.qp, self.X.d
        self.pull[:d] = self.X.combine(qp.by_row(self.beta))
        self.pull[d : d + len(qp.sums)] = qp.group_totals(self.beta)
        self.pull[-1] = qp.p @ self.beta
        self.idle_rounds, self.owed, self.screened = 0, math.inf, False

    def screen(self, everyone: bool) -> float:
        """Choose the next round's variables; return the complementarity of those looked at."""
        X, variables, margins = self.X.raw, self.variables, self.margins
        if everyone:

            def work(first: int, last: int) -> None:
                loops.margins_of(X, tuple(variables), self.theta, first, last, margins)

            if len(self.chosen) < len(margins) or self.owed == math.inf:
                spread(work, len(margins), self.pass_cost)
            self.chosen, self.owed = self.everyone, 0.0
        state = self.beta, margins, self.pull
        count, slack = loops.screen(
            X, tuple(variables), state, self.chosen, self.h, self.reach, self.kept
        )
        self.chosen, self.screened = self.kept[:count], True
        return slack

    def confirmed(self, goal: float) -> bool:
        """Whether the gap is met, on the variables left out of the round too."""
        if self.gap > goal * abs(self.primal):
            return False
        if len(self.chosen) == len(self.beta):
            return True
        before = self.beta.copy() if False else None
        reach, self.reach = self.reach, self.reach
        return self.screen(everyone=True) <= goal * abs(self.primal)

    def round(self, goal: float, most: int) -> None:
        """Minimise at this h, update the multipliers, and choose the next h."""
        if not self.screened:
            self.screen(everyone=self.owed >= T["fresh"] * self.pass_cost)
        while len(self.chosen) < min(len(self.beta), len(self.U) // 2 + 8):
            self.reach = 4 * self.reach + 1e-12 * self.qp.margin_scale
            self.screen(everyone=True)
        k, size = len(self.chosen), len(self.U)
        if k > self.work.shape[1]:
            self.work, self.marks = np.empty((8, k)), np.empty((3, k), np.uint32)
        self.H.fill(0.0)
        self.counts.fill(0)
        step_cost = (self.pass_cost / len(self.beta) + 3) * k + size**3 / 100
        trust = T["tr"] * self.reach if k < len(self.beta) else math.inf
        limits = self.h, trust, goal, self.qp.gram.scale, int(min(most, 1 + 2e8 / step_cost, 50))
        scratch = self.work, self.marks, self.H, self.U, self.vectors, self.batch, self.counts
        state = self.beta, self.margins, self.pull
        steps, self.primal, self.gap, moved, reached = loops.minimise(
            self.X.raw,
            tuple(self.variables),
            state,
            self.chosen,
            self.theta,
            self.qp.sums,
            limits,
            scratch,
        )
        if T["dbg"]:
            print(
                f"m {len(self.beta)} k {k} J {self.counts.sum()} h {self.h:.1e} reach {self.reach:.1e} steps {steps} moved {moved:.1e} gap {self.gap / abs(self.primal):.1e} {reached} fresh {self.owed == 0}"
            )
        self.steps, self.owed, self.screened = (
            self.steps + steps,
            self.owed + steps * step_cost,
            False,
        )
        if reached:
            self.idle_rounds = 0 if self.gap < 0.9 * self.least_gap else self.idle_rounds + 1
            self.least_gap = min(self.least_gap, self.gap)
            narrower = self.h * (T["f1"] if steps <= 2 else T["f2"] if steps <= 5 else T["f3"])
            self.h = max(narrower, 1e-13 * self.qp.margin_scale)
        if moved >= trust:
            self.reach, self.owed = 3 * self.reach, math.inf
        elif reached:
            self.reach = min(
                self.reach,
                max(
                    T["rm"] * moved,
                    T["rh"] * self.h,
                    min(self.reach, 1e300) / 10 if self.reach < math.inf else 0,
                ),
            )


def _sample(variables: Variables, least: int) -> Variables | None:
    """About one variable in six, weighted up so that each sign keeps its total width."""
    if len(variables.p) < 3 * least:
        return None
    wanted, parts, factors = max(least, len(variables.p) // T["thin"]), [], []
    positive = variables.hi > 0
    for side, width in ((positive, variables.hi), (~positive, variables.lo)):
        members = side.nonzero()[0]
        if len(members):
            # Each sign gets half of the sample. Golden-ratio jitter defeats periodic row orders.
            count = np.arange(min(len(members), wanted // 2))
            jittered = count + count * 0.6180339887 % 1.0 * (len(count) < len(members))
            parts.append(members[(jittered * (len(members) / len(count))).astype(np.intp)])
            factors.append(np.full(len(count), width.sum() / width[parts[-1]].sum()))
    picked, factor = np.concatenate(parts), np.concatenate(factors)
    rows, group, p, lo, hi = (values[picked] for values in variables)
    return Variables(rows, group, p, lo * factor, hi * factor)
