"""`coordinate`: dual coordinate descent, for sparse and wide data.

A group's sum is held by a multiplier: a variable's slope uses b + ρ·(Σβ − s), and b takes
that value after each sweep. Variables that rest on a bound drop out of the sweeps for a while.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmopt.backends.base import Request, Step
from svmopt.backends.native.common import Goal, OnFeatures, Variables, centred_features
from svmopt.core.arrays import Array
from svmopt.core.canonical import Canonical, Point, bound_for, clip
from svmopt.core.feasible import intercepts, repair
from svmopt.core.jit import jit
from svmopt.core.lowlevel import shuffle
from svmopt.core.rows import Raw, add_row, dot

_WORK = 2e10  # rough nanoseconds that a run gets, unless the user says otherwise
T = dict(rho=0.1, om=1.0, un=10, dbg=0, th=1.0)


@dataclass(frozen=True)
class Coordinate(OnFeatures):
    """Shuffled sweeps over the dual variables. It slows as C grows and on unscaled features."""

    name = "coordinate"
    reach = 1e4

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        X, variables = centred_features(qp), tuple(Variables.of(qp))
        beta = np.zeros(qp.m) if request.start is None else repair(qp, request.start.beta)[0]
        w, b, excess = X.combine(qp.by_row(beta)), np.zeros(2), np.zeros(2)
        groups = len(qp.sums)
        excess[:groups] = qp.group_totals(beta) - qp.sums
        if request.start is not None:
            b[:groups] = intercepts(qp, beta, qp.by_variable(X.times(w)) + qp.p)
        rho = T['rho'] * (float(X.norms.mean()) or 1.0) * (groups > 0)
        order, seed = np.arange(qp.m, dtype=np.uint32), np.zeros(1, np.uint64)
        state = beta, w, b, excess, order, seed
        goal, active, worst, sweeps, visits = Goal(request), qp.m, math.inf, 0, 0
        limit = request.max_iter or int(np.clip(_WORK / X.cost, 1000, 10**6))
        while True:
            whole = active == qp.m
            batch = 1 if whole else int(min(limit - sweeps, 1 + 1e5 / (1 + X.cost * active / X.n)))
            visits += batch * active
            active, worst, slack = _sweeps(X.raw, X.norms, variables, state, active, T['th'] * worst, rho, T['om'], batch)
            sweeps += batch
            dual = float(-(w @ w) / 2 - qp.p @ beta)
            if qp.separating:
                slack = min(slack, worst * float(w @ w) / qp.margin_scale + slack * (np.abs(beta).max() > qp.widest / 2))
            request.note(sweeps, dual + slack, dual)
            if T['dbg']: print(sweeps, active, f"{worst:.1e} {slack/abs(dual):.1e} {excess[0]:.1e}")
            over, near = sweeps >= limit or request.spent(sweeps), slack <= goal.gap * abs(dual)
            if over or (near and whole):
                word = "stopped" if over else "converged"
                yield Step(Point(beta.copy()), sweeps, word, not over, at_limit=over)
                if over or not goal.missed():
                    return
            elif near or visits > T['un'] * qp.m:
                active, visits = qp.m, 0


@jit
def _sweeps(
    X: Raw, norms: Array, variables: Any, state: Any, active: int, clear: float, rho: float, omega: float, count: int
) -> tuple[int, float, float]:
    """Sweep order[:active], dropping variables that are `clear` of leaving their bound.

    Returns how many remain, and the last sweep's worst violation and complementarity.
    """
    rows, group, p, lo, hi = variables
    beta, w, b, excess, order, seed = state
    slack = 0.0
    for _ in range(count):
        shuffle(order, active, seed)
        worst, slack, kept = 0.0, 0.0, 0
        for i in range(active):
            j = order[i]
            row, g, now = rows[j], group[j], beta[j]
            margin = dot(X, row, w) + p[j] + b[g] + rho * excess[g]
            bound = bound_for(margin, lo[j], hi[j])
            if now != bound and margin != 0.0:
                worst, slack = max(worst, abs(margin)), slack + (now - bound) * margin
                beta[j] = clip(now - omega * margin / (norms[row] + rho), lo[j], hi[j])
                add_row(X, row, beta[j] - now, w)
                excess[g] += beta[j] - now
            elif abs(margin) > clear:
                continue
            order[i], order[kept] = order[kept], j
            kept += 1
        active, clear = kept, worst
        for g in range(2):
            b[g] += rho * excess[g]
    return active, clear, slack
