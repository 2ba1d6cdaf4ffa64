"""The outer level of `smo`: rounds of working sets, with shrinking."""

import math
from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.checks import Array, Index
from svmopt.backends.native.common import Variables, scattered
from svmopt.backends.native.smo_loops import Block, solve_block, solve_in_single
from svmopt.backends.native.working_set import Iterate, Selection, choose, survey
from svmopt.kernels.cache import Cached
from svmopt.kernels.engines import Engine, Stored
from svmopt.kernels.storing import Demand, worth_storing
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.feasible import repair
from svmopt.qp.verdict import Verdict

COPIES = 2  # of a stored matrix, that `memory` must hold: blocks are gathered from it

# The size of a working set:
_LARGEST_SET = 4000  # `ranked` has room for no more positions
_BLOCK_BYTES = 32  # of `memory` for each value of a block, so that two blocks take half of it
_SPARE_PLACES = 96  # for violators, besides room for the free variables
_ROWS_A_PLACE = 32  # so that its columns repay the passes over the active rows,
_AMPLE_PLACES = 1024  # which this many always do
_PLACES_A_GROUP = 8  # half may be kept, which leaves two for each side
# All the active variables make one set, whose block then serves round after round, if they are
_WHOLE_FACTOR = 1.5  # at most so many times the usual size,
_WHOLE_COMPUTED = 256  # and so many more,
_WHOLE_STORED = 700  # or so many if the block is only gathered.

# How far a round takes its working set:
_REDUCTION = 0.15  # of its violation; the variables outside it would undo finer work
_WHOLE_REDUCTION = 0.01, 0.5  # the limits, where there are none outside and it aims at the goal
_MOVES_EACH = 5  # for each variable, and then the set is stale
_SPARE_MOVES = 2000  # so that a small set repays its round

_SHRINK_EVERY = 2  # rounds
_SHRINK_SHARE = 0.85  # of the active rows; if more are needed, the book-keeping is not repaid
_FEWEST_ACTIVE = 16  # rows; fewer would save nothing
_ROUNDING = 1e-13  # of the largest multiplier; a change so small is not worth its kernel column
_STUCK = 1e-30  # of the objective; a round that gains less is moving rounding errors

# The kernel values that are still to be read, as a multiple of those read so far:
_MANY_FREE = 0.25  # of the active rows; from here on, every few rounds read their whole block
_AHEAD_MANY_FREE = 11
_AHEAD = 0.4  # otherwise shrinking makes the later rounds cheap

# Nanoseconds, for `Request.spent`:
_MOVE_COST = 50
_ELEMENT_COST = 1.1, 0.7  # more for each variable of its block, in float64 and in float32
_ROUND_COST = 5e4

# float32 values are used only within these:
_SINGLE_ROWS = 1000  # with fewer, they save less than their extra certificate costs
_SINGLE_STIFFNESS = 3e3  # times float32's precision, it still leaves the gradient three digits
_SINGLE_NORM = 1e15  # this and the next two, and their reciprocals, keep products in range
_SINGLE_VALUE = 1e10
_SINGLE_COST = 1e12


class _Shrunk(NamedTuple):
    """Rows that were set aside together. Their scores lack what the others have done since."""

    rows: Index
    others: Index  # the rows that stayed active
    coef: Array  # of those, at the time


class Decomposition:
    """β, and the scores Kβ on the rows that are active. `memory` is in MiB."""

    def __init__(self, qp: Canonical, start: Point | None, memory: float) -> None:
        self.qp = qp
        self.memory = memory
        self.variables = Variables.of(qp)
        self.dtype: Any = np.float32 if _single_precision_suits(qp) else np.float64
        self.solver = "smo"  # whose work the point is
        self.moves = 0
        self.move_work = 0.0  # the part of `work` that went to moves
        self.rounds = 0
        self.work = 0.0  # rough nanoseconds
        self.columns = 0.0  # of the active rows' block, read since the last restart
        self.ungrouped = not qp.all_grouped  # whether some variables are in no group
        self.groups = len(qp.sums) + self.ungrouped
        self.smallest = _PLACES_A_GROUP * self.groups  # working set
        affordable = int(math.sqrt(memory * 2**20 / _BLOCK_BYTES))
        self.largest = max(min(_LARGEST_SET, affordable), self.smallest)
        self.selection = Selection.empty(self.largest, qp.m)
        self.selected = 0  # the size of the working set in `selection`
        # With curvature no box holds β, but D is at most half of this, its value at K = 0.
        self.highest_dual = math.inf
        if qp.curvature is not None:
            self.highest_dual = float(qp.p @ (qp.p / qp.curvature))
        self.restart(*self._first_point(start))

    def _first_point(self, start: Point | None) -> tuple[Array, Array]:
        """A feasible β, and its scores."""
        qp = self.qp
        rows = np.arange(qp.gram.n)
        beta = _vertex(qp) if start is None else repair(qp, start.beta)[0]
        if start is None or start.scores is None:
            return beta, self._effect(qp.gram.engine, rows, rows, qp.by_row(beta))
        change = qp.by_row(beta - start.beta)
        change[np.abs(change) < _ROUNDING * np.abs(beta).max()] = 0.0
        return beta, start.scores + self._effect(qp.gram.engine, rows, rows, change)

    def _effect(self, engine: Engine, rows: Index, columns: Index, change: Array) -> Array:
        """How the scores of `rows` move with this change in the coefficients of `columns`."""
        moved = change.nonzero()[0]
        if not len(moved):
            return np.zeros(len(rows))
        self.columns += len(moved)
        self.work += len(rows) * len(moved) * engine.cost / 2  # a product writes no values out
        return engine.estimate(rows, columns[moved], change[moved], self.dtype)

    def restart(self, beta: Array, scores: Array) -> None:
        """Make every row active, with these scores."""
        qp = self.qp
        self.beta = beta
        self.scores = scores
        self.stuck = False
        self.outgrown = False  # whether float32 has become too coarse for the next round
        self.dual = float(-(qp.by_row(beta) @ scores) / 2 - qp.p @ beta)
        if qp.curvature is not None:
            self.dual -= float((qp.curvature * beta) @ beta) / 2
        self.shrunk: list[_Shrunk] = []
        # For the active rows, whose values may come to be stored.
        self.engine: Engine = qp.gram.engine
        self.columns = 0.0
        self._activate(np.arange(qp.gram.n))

    def resume(self, verdict: Verdict, double: bool) -> None:
        """Go on from a certified point, and with float64 values from now on if `double`."""
        self.dtype = np.float64 if double else self.dtype
        self.restart(verdict.beta.copy(), verdict.scores.copy())

    def _activate(self, rows: Index) -> None:
        """Go on with these rows alone."""
        active = rows
        n = self.qp.gram.n
        if self.qp.m > n:
            active = np.add.outer(np.arange(0, self.qp.m, n), rows).ravel()
        self.rows = rows
        self.whole_block: Any = None  # of all the active variables, once they are few
        self.iterate = Iterate(
            self.beta,
            self.scores,
            active.astype(np.uint32),
            rising=np.empty(len(active)),
            falling=np.empty(len(active)),
            floor=np.empty(self.groups),
            ceiling=np.empty(self.groups),
            b=np.empty(self.groups),
        )
        self._survey()

    def _survey(self) -> None:
        """Estimate the excess P − D, supposing that the shrunk rows are as settled as they were."""
        qp = self.qp
        self.excess, shortfall, self.free = survey(self.variables, self.iterate, len(qp.sums))
        if qp.separating and 0 < shortfall < math.inf and self.dual:
            # The certificate can scale the model up until it meets every margin.
            self.excess = min(self.excess, shortfall / qp.margin_scale * abs(self.dual))

    def _shrink(self, least: int = 0) -> None:
        """Set aside the rows that are in no violating pair, but for the `least` nearest to one."""
        iterate = self.iterate
        group = self.qp.group[iterate.active] if self.groups > 1 else 0
        with np.errstate(invalid="ignore"):  # a group may have nothing that can rise, or fall
            clear = np.fmin(
                iterate.ceiling[group] - iterate.rising, iterate.falling - iterate.floor[group]
            )
        clear = clear.reshape(-1, len(self.rows)).min(axis=0)
        place = min(least, len(clear) - 1)
        needed = ~(clear > (max(np.partition(clear, place)[place], 0.0) if least else 0.0))
        if _FEWEST_ACTIVE < np.count_nonzero(needed) < _SHRINK_SHARE * len(needed):
            rows = self.rows[needed]
            self.shrunk.append(_Shrunk(self.rows[~needed], rows, self.qp.by_row(self.beta)[rows]))
            self._activate(rows)

    def unshrink(self) -> None:
        """Bring the scores of any shrunk rows up to date, and make them active again."""
        if not self.shrunk:
            return
        engine = self.qp.gram.engine
        coef = self.qp.by_row(self.beta)
        for rows, others, before in self.shrunk:
            self.scores[rows] += self._effect(engine, rows, others, coef[others] - before)
        self.restart(self.beta, self.scores)

    def _store_if_worth_it(self) -> None:
        """Store the block of the active rows, unless one working set could hold it anyway."""
        k = len(self.rows)
        if k <= self.largest or type(self.engine) is Cached:
            return
        ahead = _AHEAD_MANY_FREE if self.free > _MANY_FREE * k else _AHEAD
        demand = Demand(k, ahead * self.columns * k, copies=COPIES, dtype=self.dtype)
        if worth_storing(demand, self.engine.cost, self.memory):
            self.engine = Stored.of_part(self.engine, self.rows, self.dtype)

    def _working_set(self) -> Index:
        """The variables for the next round, in order of group; all the active ones, if few are."""
        chosen = self.iterate.active
        for_columns = min(len(chosen) // _ROWS_A_PLACE, _AMPLE_PLACES)
        size = min(max(for_columns, _SPARE_PLACES + self.free, self.smallest), self.largest)
        more = _WHOLE_STORED if type(self.engine) is Stored else _WHOLE_COMPUTED
        if len(chosen) > min(_WHOLE_FACTOR * size + more, self.largest):
            self.selected = choose(
                self.variables, self.iterate, self.selection, self.selected, size
            )
            chosen = self.selection.chosen[: self.selected]
        if self.groups > 1:
            chosen = chosen[self.qp.group[chosen].argsort(kind="stable")]
        return np.asarray(chosen, np.intp)

    def _values(self, rows: Index, whole: bool) -> Any:
        """The square block of K, with the row of zeros that `_block` may need."""
        K = self.whole_block if whole else None
        if K is None:
            q = len(rows)
            self.columns += q**2 / len(self.rows)
            self.work += q**2 * self.engine.cost
            K = np.empty((q + self.ungrouped, q + self.ungrouped), self.dtype)
            self.engine.block(rows, rows, self.dtype, K[:q])
            if self.ungrouped:
                K[q] = K[:, q] = 0.0
        self.whole_block = K if whole else None
        return K

    def _block(self, chosen: Index, rows: Index, whole: bool) -> Block:
        """The problem of the `chosen` variables, with the rest held still."""
        qp = self.qp
        K = self._values(rows, whole)
        beta = self.beta[chosen]
        gradient = self.scores[rows] + qp.p[chosen]
        lo = qp.lo[chosen]
        hi = qp.hi[chosen]
        curvature = None
        if qp.curvature is not None:
            curvature = qp.curvature[chosen]
            gradient += curvature * beta
        if self.ungrouped:
            # A last variable, with no bounds and no effect, is the partner that lets the
            # variables in no group move singly.
            beta = np.concatenate([beta, [0.0]])
            gradient = np.concatenate([gradient, [0.0]])
            lo = np.concatenate([lo, [-np.inf]])
            hi = np.concatenate([hi, [np.inf]])
            curvature = None if curvature is None else np.concatenate([curvature, [0.0]])
        later = qp.group[chosen].searchsorted(range(1, self.groups)) if self.groups > 1 else ()
        starts = np.array([0, *later, len(K)], np.uint32)
        diagonal = K.diagonal().astype(float)
        return Block(K, diagonal, curvature, lo, hi, starts, beta, gradient, self.iterate.b.copy())

    def _reduction_to(self, gap: float) -> float:
        """The share of the violation at which the estimated gap would be half of `gap`."""
        share = gap * abs(self.dual) / (2 * self.excess)
        if self.qp.curvature is not None:  # P − D then goes as the violation's square
            share = math.sqrt(share)
        least, most = _WHOLE_REDUCTION
        return min(max(share, least), most)

    def round(self, gap: float, most: int) -> None:
        """Solve one working set in at most `most` moves, and update the active rows' scores."""
        self.rounds += 1
        if self.rounds % _SHRINK_EVERY == 0:
            self._shrink()
            self._store_if_worth_it()
        chosen = self._working_set()
        rows = self.qp.row_of(chosen)
        q = len(chosen)
        whole = q == len(self.iterate.active)
        block = self._block(chosen, rows, whole)
        reduction = self._reduction_to(gap) if whole else _REDUCTION
        single = self.dtype == np.float32
        solver = solve_in_single if single else solve_block
        moves, fall = solver(block, reduction, min(most, _MOVES_EACH * q + _SPARE_MOVES))
        self.moves += moves
        work = moves * (q * _ELEMENT_COST[single] + _MOVE_COST) + _ROUND_COST
        self.work += work
        self.move_work += work
        if not self.dual + fall <= self.highest_dual:  # K's rounding has outweighed the curvature
            self.stuck = True
            return
        self.dual += fall
        self.stuck = not fall > _STUCK * abs(self.dual)
        beta = block.beta[:q]
        if whole and single:
            self.scores[rows] += (beta - self.beta[chosen]).astype(np.float32) @ block.K[:q, :q]
        elif whole:
            scores = block.gradient[:q] - self.qp.p[chosen]
            if block.curvature is not None:
                scores -= block.curvature[:q] * beta
            self.scores[rows] = scores
        else:
            change = beta - self.beta[chosen]
            self.scores[self.rows] += self._effect(self.engine, self.rows, rows, change)
        self.beta[chosen] = beta
        self._survey()


def _vertex(qp: Canonical) -> Array:
    """A feasible β with few entries that are not 0, so that its scores cost little."""
    beta = np.zeros(qp.m)
    for g in qp.sums.nonzero()[0]:
        total = abs(qp.sums[g])
        sign = np.sign(qp.sums[g])
        members = (qp.group == g).nonzero()[0]
        # Spread over the rows, since they may be sorted. Regression's two sides then cancel.
        members = members[scattered(len(members)).argsort()]
        room = np.minimum(qp.hi[members] if sign > 0 else -qp.lo[members], total)
        left = total - (room.cumsum() - room)
        beta[members] = sign * np.clip(left, 0, room)
    return beta


def _single_precision_suits(qp: Canonical) -> bool:
    """Whether float32 kernel values leave the gradient enough digits to make progress."""
    gram = qp.gram
    kernel = gram.kernel
    if kernel.name not in ("rbf", "poly") or gram.n < _SINGLE_ROWS:
        return False
    in_range = (
        1 / _SINGLE_NORM < gram.rows.largest < _SINGLE_NORM
        and 1 / _SINGLE_VALUE < gram.largest < _SINGLE_VALUE
        and 1 / _SINGLE_COST < qp.cost < _SINGLE_COST
    )
    stiffness = qp.stiffness
    if qp.curvature is not None:
        # With no box to hold β, the rounded K + diag(c) must itself be positive definite.
        stiffness = max(stiffness, gram.largest / (2 * float(qp.curvature.min())))
    # RBF's exponent is summed from terms of the size gamma·‖x‖².
    cancellation = kernel.gamma * float(gram.rows.norms.mean()) if kernel.name == "rbf" else 0.0
    return in_range and stiffness * (1 + cancellation) < _SINGLE_STIFFNESS
