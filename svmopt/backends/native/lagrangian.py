"""The rounds of `newton`.

A round smooths the loss over a band of margins of width h, minimises that by Newton steps, takes
the multipliers as the new centre, and narrows the band. It touches only the variables that a
change of `reach` in their margins could move. Margins, h and the reach are all in the problem's
own `unit`, its `margin_scale`.
"""

import math

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.rows import Rows, frozen
from svmopt.arrays.threads import spread
from svmopt.backends.base import Request
from svmopt.backends.native.caps import Caps
from svmopt.backends.native.common import (
    Fields,
    Positions,
    Variables,
    best_intercepts,
    separable_part,
)
from svmopt.backends.native.hessian import Hessian
from svmopt.backends.native.newton_iterate import Iterate, margins, screen
from svmopt.backends.native.newton_loops import Block, Settings, minimise
from svmopt.qp.canonical import Canonical, Kind, Point
from svmopt.qp.feasible import repair
from svmopt.qp.loss import loss_and_complementarity

# The band.
_FIRST_H = 2.0  # holds every margin of the zero model
_LEAST_H = 1e-13  # a narrower band is lost in the margins' rounding
_DAMPED_H = 0.05  # in narrower bands the model is near, and no step needs damping
_FAST_FALL = (
    0.05  # of the complementarity in a round, at which a narrower band would only cost steps
)
_NARROWING = (
    (5, 0.2),
    (10, 0.4),
    (math.inf, 0.6),
)  # (most steps, factor): more after an easy round
_PROGRESS = 0.9  # a round that leaves more than this of the least complementarity is idle
_MOST_IDLE_ROUNDS = 12  # in a row; by then the band is hundreds of times narrower, to no avail

# The start. Its error is the `drift` of a given point, or the noise of a sample.
_USUAL_DRIFT = 0.05  # of a point that does not say
_LEAST_DRIFT = 1e-4  # so that the first band holds some variables
_LEAST_SAMPLE = 1000  # variables; a smaller problem costs little more than Python's overhead
_SAMPLE_PER_FEATURE = 14  # with fewer, the sample's model is too noisy to screen by
_SAMPLE_RATIO = 12  # of a problem to its sample, which has a sample of its own in turn
WORTH_A_SAMPLE = 3  # the least such ratio at which a sample saves more than it costs
_SAMPLE_STEPS = 100  # a sample that needs more is no cheap start
_SAMPLE_GAP = 1e-3  # relative; the sample's own noise is larger
_H_PER_NOISE = 1.2  # the first band holds most variables that will end on the margin
_CENTRE_SHARE = 0.25  # of a typical multiplier; most variables in the first band will end at 0

# Screening.
_REACH_PER_MOVE = 4  # few margins move by more than so many times their root-mean-square
_REACH_FALL = 10  # the most that one round divides the reach by: its move may be small by chance
_REACH_RISE = 1.5  # after a round that was stopped by it
_WIDENING = 3  # of the reach, while it holds too few variables
_LEAST_REACH = 1e-12  # from which it can widen, should it be 0
_SPARE_VARIABLES = 8  # beyond half of θ's length, which is the fewest that hold a model in place
_WORTH_SCREENING = 4  # variables for each entry of θ; with fewer, the factorisation is the cost
_PASSES_OWED = 3  # of work on the chosen, after which a pass over all adds little
_OVERSHOT = 1.5  # the complementarity of all over that of the chosen, from which the others matter
_OVERSHOT_SHARE = 0.01  # of P, added with curvature, where the chosen may have none at all
_CAUTION = 4  # widens the reach at each further overshoot in one band,
_CAUTION_LASTS = 10  # until the band is so many times narrower

# The length of a round. Costs are rough nanoseconds.
_ROUND_COST = 2e8  # between chances for Ctrl-C and the time limit
_FEWEST_STEPS = 2  # a search back, and one Newton step
_MOST_STEPS = 50  # after which the Hessian is built afresh, without its updates' rounding
_VARIABLE_COST = 3  # of a step's line search, for each variable
_FACTOR_SPEED = 100  # a factorisation costs the cube of its order over this


_NO_RETREAT = np.empty(0)


def least_sample(X: Rows) -> int:
    """The fewest variables that a sample may have."""
    return max(_LEAST_SAMPLE, _SAMPLE_PER_FEATURE * X.d)


class Lagrangian:
    """The method's state on one set of variables. `Iterate` explains its vectors."""

    def __init__(self, qp: Canonical, X: Rows, variables: Variables, constraints: slice) -> None:
        m = len(variables.p)
        self.qp = qp
        self.X = X
        self.unit = qp.margin_scale
        self.caps = Caps(qp, variables, constraints, X.d)
        self.variables = variables = self.caps.variables
        self.order = X.d + len(qp.sums)  # of the Hessian
        self.pass_cost = X.cost * m / X.n

        self.theta = np.zeros(self.order + 1)
        self.centre = np.zeros(m)
        self.beta = np.zeros(m)
        self.margins = np.empty(m)
        self.combination = np.zeros(self.order + 2)
        vectors = self.theta, self.centre, self.beta, self.margins, self.combination
        self._iterate = tuple(Iterate(*vectors))
        self._variables = tuple(variables)
        self._hessian = tuple(Hessian.empty(X.d, self.order, X.sparse))
        self._block: Fields = ()
        self._room = -1  # for so many variables in the block

        self.h = _FIRST_H * self.unit
        self.last_h = self.h
        self.steps = 0
        self.reached = False  # whether the last round got to its minimum
        self.idle_rounds = 0
        self.primal = math.inf
        self.gap = math.inf  # P − D
        self.complementarity = math.inf  # after the last round,
        self.last_complementarity = math.inf  # after the last that reached its minimum,
        self.least_complementarity = math.inf  # and the least of those

        self.everyone: Positions = np.arange(m, dtype=np.uint32)
        self.chosen = self.everyone
        self._kept = np.empty(m, np.uint32)
        self.screened = False  # whether `chosen` is ready for the next round
        self.reach = math.inf
        self.owed = 0.0  # work done since every margin was computed
        self.anchor: Array | None = None  # the last model known to be good on every variable
        self.retreat = _NO_RETREAT  # the way back to it, after an overshoot
        self.retreat_h = 0.0  # the band of the last overshoot
        self.caution = 1.0  # a factor on the reach

    @property
    def stalled(self) -> bool:
        """Whether rounds have stopped closing the gap, as they do at the rounding floor."""
        return self.idle_rounds >= _MOST_IDLE_ROUNDS

    @property
    def interior(self) -> int:
        """The number of variables inside their boxes, after a round."""
        return int(Hessian._make(self._hessian).free.sum())

    @property
    def square(self) -> float:
        """‖Xᵀβ‖²."""
        w = self.combination[: self.X.d]
        return float(w.dot(w))

    @property
    def damping(self) -> float:
        """Extra curvature for each unit of a feature's gradient, in early rounds on sparse rows.

        A rare feature with no row in the band would fly off, and cut every step short. With
        curvature every row that has a loss is in the Hessian, and damping would only hold it back.
        """
        X = self.X
        if X.sparse and self.qp.curvature is None and self.h > _DAMPED_H * self.unit:
            return math.sqrt(self.qp.gram.scale * X.n / (X.size + 1)) / self.unit
        return 0.0

    def start_from(self, point: Point, own: bool) -> None:
        """Begin at a given point. Its w is of use only if X is the problem's `own` rows."""
        d = self.X.d
        self.beta[:] = repair(self.qp, point.beta)[0]
        self.centre[:] = self.beta
        self.caps.follow(self.beta)
        self.resume()
        if own and point.w is not None and point.b is not None:
            self.theta[:d] = point.w
            self.theta[d:-1] = point.b
            drift = _USUAL_DRIFT * self.unit if point.drift is None else point.drift
            drift = max(drift, _LEAST_DRIFT * self.unit)
            self.h = drift / 2
            self.reach = _REACH_PER_MOVE * drift
        else:
            self.theta[:d] = self.combination[:d]
            self.theta[d:-1] = best_intercepts(self.qp, self.X, self.beta, self.theta[:d])

    def start_from_sample(self, request: Request) -> None:
        """Begin at a rough solution on a sample, if there are variables enough for one."""
        qp = self.qp
        m = len(self.beta)
        least = least_sample(self.X)
        if m < WORTH_A_SAMPLE * least:
            return
        groups = len(qp.sums) if qp.kind is Kind.GENERAL else 0  # the others' go by sign
        constraints = self.caps.constraints
        sample = self.variables.sample(
            max(least, m // _SAMPLE_RATIO), self.unit, groups, constraints
        )
        drawn = len(sample.p) - self.caps.count
        rough = Lagrangian(qp, self.X, sample, slice(drawn, len(sample.p)))
        rough.start_from_sample(request)
        # A sample places the margins only to within this, so a finer solution of it is wasted.
        noise = self.unit * math.sqrt(self.X.d / drawn)
        while rough.steps < _SAMPLE_STEPS and not (rough.stalled or request.spent(0)):
            rough.round(0.0, _SAMPLE_STEPS)
            if rough.h < noise / 2 or rough.complementarity < _SAMPLE_GAP * abs(rough.primal):
                break
        self.theta[:] = rough.theta
        self.h = min(_H_PER_NOISE * noise, self.h)
        self.reach = _REACH_PER_MOVE * noise
        if qp.curvature is None:
            support = (rough.beta[:drawn] != 0) @ (sample.hi - sample.lo)[:drawn]
            fullness = np.abs(rough.beta[:drawn]).sum() / (support or 1.0)
            np.add(self.variables.lo, self.variables.hi, out=self.centre)
            self.centre *= _CENTRE_SHARE * fullness
        self.centre[constraints] = rough.beta[drawn:]
        self.caps.follow(self.centre)

    def resume(self) -> None:
        """Clear the rounding that running sums have gathered."""
        qp = self.qp
        beta = self.beta
        self.combination[: self.X.d] = self.X.combine(qp.by_row(beta))
        self.combination[self.X.d : self.order] = qp.group_totals(beta)
        self.combination[-1] = separable_part(qp, beta)
        self.idle_rounds = 0
        self.anchor = None
        self.screened = False

    def round(self, goal: float, most: int) -> None:
        """Minimise at this h in at `most` so many steps, and set the next centre, h and reach."""
        if not self.screened:
            self._choose()
        m = len(self.beta)
        k = len(self.chosen)
        if k > self._room:
            self._block = tuple(Block.empty(k))
            self._room = k
        step_cost = (self.pass_cost / m + _VARIABLE_COST) * k + self.order**3 / _FACTOR_SPEED
        trust = self.caution * self.reach / 2 if k < m else math.inf
        most = int(min(most, _FEWEST_STEPS + _ROUND_COST / step_cost, _MOST_STEPS))
        settings = Settings(self.h, trust, goal, self.qp.gram.scale, self.unit, self.damping, most)
        steps, self.primal, self.gap, self.complementarity, moved, reached = minimise(
            self.X.raw,
            self._variables,
            self.qp.sums,
            self._iterate,
            self.chosen,
            self.retreat,
            tuple(settings),
            self._block,
            self._hessian,
        )
        self.steps += steps
        self.reached = reached
        self.owed += steps * step_cost
        self.retreat = _NO_RETREAT
        self.screened = False
        self.last_h = self.h
        if reached:
            self._tighten(steps)
        if moved >= trust:
            self.reach *= _REACH_RISE
            self.owed = math.inf
        elif reached:
            floor = self.reach / _REACH_FALL if self.reach < math.inf else 0.0
            self.reach = min(self.reach, max(_REACH_PER_MOVE * moved, self.h / 2, floor))
        if k < m and self.gap <= goal * abs(self.primal):
            self.gap += self._refresh() - self.complementarity
        if reached and self.caps.follow(self.beta):  # the figures were those of too low a price
            self.gap = self.complementarity = self.least_complementarity = math.inf
            self.h = self.last_h

    def near_first(self) -> tuple[Positions, int]:
        """All variables, with those that the next round would touch in front; and their number."""
        if not self.screened:
            self._choose()
        far = np.ones(len(self.beta), bool)
        far[self.chosen] = False
        return np.concatenate([self.chosen, self.everyone[far]]), len(self.chosen)

    def _tighten(self, steps: int) -> None:
        """Take the multipliers as the new centre, and narrow the band as far as is easy."""
        now = self.complementarity
        self.centre[:] = self.beta
        progress = now < _PROGRESS * self.least_complementarity
        self.idle_rounds = 0 if progress else self.idle_rounds + 1
        self.least_complementarity = min(self.least_complementarity, now)
        if not now < _FAST_FALL * self.last_complementarity < math.inf:
            for most, factor in _NARROWING:
                if steps <= most:
                    self.h = max(self.h * factor, _LEAST_H * self.unit)
                    break
        self.last_complementarity = now
        if self.h <= self.retreat_h / _CAUTION_LASTS:
            self.caution = 1.0

    def _choose(self) -> None:
        """Shrink the last round's variables, or look at all again once that costs little beside."""
        m = len(self.beta)
        k = len(self.chosen)
        if self.anchor is None or (k < m and self.owed >= _PASSES_OWED * self.pass_cost):
            self._refresh()
        elif m > _WORTH_SCREENING * self.order:
            if k == m:
                self.anchor = self.theta.copy()
            if not self._screen(self.chosen, self.margins):
                self.complementarity = math.inf
                self._refresh()

    def _refresh(self) -> float:
        """Compute every margin and screen every variable; return their complementarity.

        If the variables that were left out now matter, the rounds since the anchor overshot:
        take all that lie on the way, and begin the next round with a search back along it.
        """
        variables = self.variables
        earlier = self._margins_at(self.theta, self.margins)
        _, complementarity = loss_and_complementarity(
            self.margins, 0.0, frozen(self.beta), variables.lo, variables.hi, variables.curvature
        )
        tolerated = _OVERSHOT * self.complementarity
        if variables.curvature is not None:
            tolerated += _OVERSHOT_SHARE * abs(self.primal)
        if self.anchor is not None and complementarity > tolerated:
            earlier = self._margins_at(self.anchor, np.empty(len(earlier)))
            self.retreat = self.anchor - self.theta
            self.h = self.last_h
            if self.h == self.retreat_h:
                self.caution *= _CAUTION
            self.retreat_h = self.h
        else:
            self.anchor = self.theta.copy()
        self.owed = 0.0
        while not self._screen(self.everyone, earlier):
            self.reach = _WIDENING * self.reach + _LEAST_REACH * self.unit
        return complementarity

    def _margins_at(self, theta: Array, out: Array) -> Array:
        """Every variable's margin under a model."""

        def work(first: int, last: int) -> None:
            margins(self.X.raw, self._variables, theta, self.X.d, first, last, out)

        spread(work, len(out), self.pass_cost)
        return out

    def _screen(self, among: Positions, earlier: Array) -> bool:
        """Choose the next round's variables; False if they are too few to pin the model down."""
        X = self.X
        reach = self.caution * self.reach
        constraints = self.caps.constraints
        always = (constraints.start, constraints.stop), self.variables.curvature is not None
        state = self._variables, self._iterate
        count = screen(X.raw, X.d, *state, earlier, among, self.h, reach, *always, self._kept)
        self.chosen = self._kept[:count]
        self.screened = True
        enough = min(len(self.beta), self.order // 2 + _SPARE_VARIABLES + self.caps.count)
        return count >= enough or self.reach == math.inf
