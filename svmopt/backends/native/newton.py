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
from svmopt.certificate import loss_terms
from svmopt.core.arrays import Array, require_memory
from svmopt.core.canonical import Canonical, Point
from svmopt.core.feasible import intercepts, repair
from svmopt.core.rows import Rows, frozen
from svmopt.core.threads import spread

_STEPS = 2000  # in all, unless the user says otherwise
T = dict(thin=6, per=8, least=1000, hs=0.5, r0=4.0, rm=4.0, rh=0.5, f1=0.1, f2=0.2, f3=0.35, f4=0.5, fresh=1.0, h0=2.0, tr=0.7, dbg=0,
  dec=0.3, lst=0.02, c0=0.3, fast=0.05, mink=0.5, rd=10.0, h1=1.0, bad=1.5, grow=1.5, grow2=2.0, small=3.0)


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
        goal, limit = Goal(qp, request), request.max_iter or _STEPS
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
        self.centre, self.beta, self.margins = np.zeros(m), np.zeros(m), np.empty(m)
        self.everyone, self.kept = np.arange(m, dtype=np.uint32), np.empty(m, np.uint32)
        self.chosen = self.everyone
        self.H, self.U = np.empty((X.d + 2, X.d + 2)), np.zeros((size, size))
        self.vectors, self.counts = np.zeros((3, X.d + 2)), np.zeros(2, np.int64)
        self.batch = np.empty((0 if X.sparse else loops.BATCH, X.d))
        self.work, self.marks = np.empty((9, 0)), np.empty((3, 0), np.uint32)
        self.h, self.reach = T["h0"] * qp.margin_scale, math.inf
        self.steps, self.idle_rounds = 0, 0
        self.primal = self.gap = self.slack = self.least_slack = math.inf
        self.pass_cost = X.cost * m / X.n
        self.owed = 0.0  # work done since every margin was last computed
        self.anchor: Array | None = None  # the model at that time
        self.earlier = np.empty(m)
        self.retreat, self.screened, self.damping = np.empty(0), False, 0.0
        self.last_h, self.last_slack = self.h, math.inf

    @property
    def stalled(self) -> bool:
        """Whether rounds have stopped closing the gap, as they do at the rounding floor."""
        return self.idle_rounds >= 12

    def start_from(self, point: Point) -> None:
        """Begin at a given point."""
        qp, X = self.qp, self.X
        self.beta = repair(qp, point.beta)[0]
        self.centre = self.beta.copy()
        self.resume()
        own = point.w is not None and X is qp.gram.X
        self.theta[: X.d] = point.w if own else self.pull[: X.d]
        slopes = qp.by_variable(X.times(self.theta[: X.d])) + qp.p
        self.theta[X.d : X.d + len(qp.sums)] = intercepts(qp, self.beta, slopes)
        if own:
            self.h, self.reach = 0.05 * qp.margin_scale, 0.2 * qp.margin_scale

    def start_from_sample(self, request: Request) -> None:
        """Begin at a rough solution on a sample, if there are variables enough for one."""
        sample = _sample(self.variables, int(max(T["least"], T["per"] * self.X.d)))
        if sample is None:
            return
        rough = _Lagrangian(self.qp, self.X, sample)
        rough.start_from_sample(request)
        noise = self.qp.margin_scale * math.sqrt(self.X.d / len(sample.p))
        while rough.steps < 100 and not (rough.stalled or request.spent(0)):
            rough.round(0.0, 100)
            if rough.h < T["hs"] * noise or rough.slack < 1e-3 * abs(rough.primal):
                break
        self.theta = rough.theta
        self.h, self.reach = min(T["h1"] * noise, self.h), T["r0"] * noise
        self.centre[:] = (self.variables.lo + self.variables.hi) * T['c0'] * min(1.0, np.abs(rough.beta).sum() / max(1e-300, (np.abs(rough.beta) > 0) @ (sample.hi - sample.lo)))

    def resume(self) -> None:
        """Clear the rounding that running sums have gathered."""
        qp, d = self.qp, self.X.d
        self.pull[:d] = self.X.combine(qp.by_row(self.beta))
        self.pull[d : d + len(qp.sums)] = qp.group_totals(self.beta)
        self.pull[-1] = qp.p @ self.beta
        self.idle_rounds, self.anchor, self.screened = 0, None, False

    def refresh(self) -> float:
        """Compute every margin and screen every variable; return their complementarity."""
        X, variables = self.X.raw, tuple(self.variables)
        margins, earlier = self.earlier, self.margins
        spread(lambda a, b: loops.margins_of(X, variables, self.theta, a, b, margins), len(margins), self.pass_cost)
        _, group, _, lo, hi = self.variables
        slack = loss_terms(margins, np.empty(0), frozen(self.beta), lo, hi, group)[1]
        overshot = self.anchor is not None and slack > T['bad'] * self.gap_slack
        if overshot:
            self.retreat = self.anchor - self.theta
            spread(lambda a, b: loops.margins_of(X, variables, self.anchor, a, b, earlier), len(margins), self.pass_cost)
            self.h = self.last_h
            self.reach *= T['grow']
        else:
            self.anchor = self.theta.copy()
        self.margins, self.earlier, self.owed = margins, earlier, 0.0
        while True:
            self.screen(self.everyone, earlier if overshot else margins)
            if len(self.chosen) >= min(len(margins), T['mink'] * len(self.U) + 8):
                return slack
            self.reach = 3 * self.reach + 1e-12 * self.qp.margin_scale

    def screen(self, among, earlier) -> None:
        """Choose the next round's variables."""
        state = self.centre, self.beta, self.margins, self.pull
        count = loops.screen(self.X.raw, tuple(self.variables), state, earlier, among, self.h, self.reach, self.kept)
        self.chosen, self.screened = self.kept[:count], True

    def confirmed(self, goal: float) -> bool:
        """Whether the gap is met, on the variables left out of the round too."""
        return self.gap <= goal * abs(self.primal)

    def round(self, goal: float, most: int) -> None:
        """Minimise at this h, update the multipliers, and choose the next h."""
        m, size = len(self.beta), len(self.U)
        if not self.screened:
            if self.anchor is None or (self.owed >= T['fresh'] * self.pass_cost and len(self.chosen) < m):
                self.refresh()
            elif m > T['small'] * size:
                if len(self.chosen) == m:
                    self.anchor = self.theta.copy()
                self.screen(self.chosen, self.margins)
                if len(self.chosen) < T['mink'] * size + 8:
                    self.gap_slack = math.inf
                    self.refresh()
        k = len(self.chosen)
        if k > self.work.shape[1]:
            self.work, self.marks = np.empty((9, k)), np.empty((3, k), np.uint32)
        self.H.fill(0.0)
        self.counts.fill(0)
        step_cost = (self.pass_cost / m + 3) * k + size**3 / 100
        trust = T["tr"] * self.reach if k < m else math.inf
        limits = self.h, trust, goal, self.qp.gram.scale, int(min(most, 2 + 2e8 / step_cost, 50)), *(T[k] for k in ("dec", "lst"))
        scratch = self.work, self.marks, self.H, self.U, self.vectors, self.batch, self.counts
        state = self.centre, self.beta, self.margins, self.pull
        steps, self.primal, self.gap, moved, reached, slack = loops.minimise(
            self.X.raw, tuple(self.variables), state, self.chosen, self.theta, self.qp.sums, self.retreat, limits, scratch
        )
        if T["dbg"]:
            print(f"m {m} k {k} J {self.counts.sum()} h {self.h:.1e} reach {self.reach:.1e} steps {steps} moved {moved:.1e} slack {slack/abs(self.primal):.1e} {reached} {'fresh'*(self.owed==0)} {'retreat'*bool(len(self.retreat))}")
        self.steps, self.owed = self.steps + steps, self.owed + steps * step_cost
        self.retreat, self.screened, self.last_h, self.gap_slack = self.retreat[:0], False, self.h, slack
        if reached:
            self.centre[:] = self.beta
            self.idle_rounds = 0 if slack < 0.9 * self.least_slack else self.idle_rounds + 1
            self.least_slack = min(self.least_slack, slack)
            narrower = self.h * (T['f1'] if steps <= 2 else T['f2'] if steps <= 5 else T['f3'] if steps <= 10 else T['f4'])
            if slack > T['fast'] * self.slack or self.slack == math.inf:
                self.h = max(narrower, 1e-13 * self.qp.margin_scale)
            self.slack = slack
        if moved >= trust:
            self.reach, self.owed = T['grow2'] * self.reach, math.inf
        elif reached:
            floor = self.reach / T["rd"] if self.reach < math.inf else 0.0
            self.reach = min(self.reach, max(T["rm"] * moved, T["rh"] * self.h, floor))
        if k < m and self.gap <= goal * abs(self.primal):
            self.gap += self.refresh() - slack


def _sample(variables: Variables, least: int) -> Variables | None:
    """About one variable in six, weighted up so that each sign keeps its total width."""
    if len(variables.p) < 3 * least:
        return None
    wanted, parts, factors = max(least, len(variables.p) / T["thin"]), [], []
    positive = variables.hi > 0
    for side, width in ((positive, variables.hi), (~positive, variables.lo)):
        members = side.nonzero()[0]
        if len(members):
            # Each sign gets half of the sample. Golden-ratio jitter defeats periodic row orders.
            count = np.arange(min(len(members), int(wanted // 2)))
            jittered = count + count * 0.6180339887 % 1.0 * (len(count) < len(members))
            parts.append(members[(jittered * (len(members) / len(count))).astype(np.intp)])
            factors.append(np.full(len(count), width.sum() / width[parts[-1]].sum()))
    picked, factor = np.concatenate(parts), np.concatenate(factors)
    rows, group, p, lo, hi = (values[picked] for values in variables)
    return Variables(rows, group, p, lo * factor, hi * factor)
