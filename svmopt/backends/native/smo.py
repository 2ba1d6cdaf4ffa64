"""`smo`: decomposition for any kernel, in bounded memory.

The method is Platt's sequential minimal optimisation (1998), with the second-order choice of a
pair of Fan, Chen and Lin (2005). As in ThunderSVM (Wen, Shi, Li, He and Chen, 2018) it has two
levels: each round takes a large working set, runs SMO on its square block of K, and updates the
other scores for the multipliers that moved. Settled rows are shrunk away (Joachims, 1999).

It departs from these in four ways:

- It stops on an estimate of P − D, not on the largest violation.
- It caches columns only if the rows are long (kernels/cache.py). Values come by the tile, in
  float32 while that suffices: their error is relative to the step, and each certificate clears it.
- Only part of a working set is the very worst violators (working_set.py).
- There may be any number of sums, and variables that are in none.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from svmopt.arrays.checks import as_number
from svmopt.backends.base import DEFAULT_MEMORY
from svmopt.backends.native.common import Goal, Native
from svmopt.backends.native.decomposition import COPIES, Decomposition
from svmopt.backends.request import Request, Step
from svmopt.kernels.by_class import ByClass
from svmopt.kernels.cache import Cached
from svmopt.kernels.storing import Demand, is_dear, mostly_support, worth_caching, worth_storing
from svmopt.qp.canonical import Canonical, Point

_REACH = 1e5  # of stiffness; beyond it, stages take fewer moves than the problem itself
# Without `max_iter`, a run that crawls is ended by the larger of these. LIBSVM does likewise.
_MOST_MOVES = 2 * 10**7
_MOST_MOVES_EACH = 1000  # for each variable

# What solves ask of K. Each reads a column for each feature, since so many rows may be support
# vectors, and for a share of the rows besides.
_READ_SHARE = 0.07
_SEARCH_COLUMNS = 1000  # that the first also reads, repeats included, while it seeks the support
_CALLS = 35  # for kernel values, by a solve and its certificates
_SAMPLED_ROWS = 1500  # with fewer, a wrong guess at the support costs less than the guess
_THIN_TUBE = 0.5  # of the targets' deviation; a model seldom brings half of the rows inside
_MOST = 0.5  # of the rows
_WITH_BLOCKS = 1.25  # times K's own room


def _reads_most(qp: Canonical) -> bool:
    """Whether most rows will be support vectors, where a value is too dear to compute twice."""
    gram = qp.gram
    if type(gram.engine) is ByClass:
        return True
    if not (is_dear(gram) and gram.n > _SAMPLED_ROWS):
        return False
    if qp.tube:  # p is ε − y for the upper side, and −ε − y for the lower
        width = float((qp.p[: gram.n] - qp.p[gram.n :]).mean())
        return bool(0 < width < _THIN_TUBE * qp.p.std()) or _by_nu(qp) > _MOST
    return _by_nu(qp) > _MOST or mostly_support(gram)


def _by_nu(qp: Canonical) -> float:
    """The share of the rows that the sums make support vectors."""
    return float(np.abs(qp.sums).sum() / qp.width[: qp.gram.n].sum())


@dataclass(frozen=True)
class SMO(Native):
    """Two-level SMO. `memory` is the most that kernel values may occupy, in MiB."""

    name = "smo"
    indefinite = True

    memory: float = DEFAULT_MEMORY

    def __post_init__(self) -> None:
        as_number(self.memory, "memory", least=1)

    def reach(self, qp: Canonical) -> float:
        return _REACH

    def stores(self, qp: Canonical) -> bool:
        return self._stores_for(qp, 1)

    def caches(self, qp: Canonical) -> float:
        return self.memory * worth_caching(qp.gram)

    def shares(self, qp: Canonical, solves: int) -> bool:
        return solves > 1 and self._stores_for(qp, solves)

    def _stores_for(self, qp: Canonical, solves: int) -> bool:
        gram = qp.gram
        if gram.linear or type(gram.engine) is Cached:
            return False
        if not gram.kernel.has_formula:  # its values have no known cost
            return worth_storing(Demand.whole(gram.n, COPIES), gram.cost, self.memory)
        if _reads_most(qp):
            return worth_storing(Demand.whole(gram.n, _WITH_BLOCKS), gram.cost, self.memory)
        columns = _SEARCH_COLUMNS + solves * (gram.rows.size / gram.n + _READ_SHARE * gram.n)
        demand = Demand(gram.n, columns * gram.n, solves * _CALLS, COPIES)
        return not worth_caching(gram) and worth_storing(demand, gram.cost, self.memory)

    def _decomposition(self, qp: Canonical, request: Request) -> Decomposition:
        return Decomposition(qp, request.start, self.memory)

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        state = self._decomposition(qp, request)
        goal = Goal(qp, request)
        limit = request.max_iter or max(_MOST_MOVES, _MOST_MOVES_EACH * qp.m)

        def near() -> bool:
            # Where p = 0, which is where `Goal` looks at ‖f‖², that is −2·D.
            return state.stuck or goal.near(state.excess, state.dual, -2 * state.dual)

        while True:
            if not near():
                state.round(goal.gap, limit - state.moves)
                request.note(state.moves, state.dual + state.excess, state.dual)
            at_limit = state.moves >= limit
            over = at_limit or request.spent(state.moves, state.work)
            if not over and near():
                state.unshrink()
            if over or near():
                yield replace(
                    goal.step(Point(state.beta), state.moves, over, at_limit), solver=state.solver
                )
                if over or request.verdict is None or not goal.missed():
                    return
                state.resume(request.verdict, double=goal.failures > 0)
            elif state.outgrown:  # the certificate's scores are free of float32's errors
                yield Step(Point(state.beta.copy()), state.moves, solver=state.solver)
                if request.verdict is None:
                    return
                state.resume(request.verdict, double=True)
