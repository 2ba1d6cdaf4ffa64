"""`auto`: choose a native solver from the problem's shape, and change it if it is slow.

`newton` takes a time that its matrix sizes foretell. `coordinate` and `smo` are often far
faster, but slow down without warning as C grows. So the likely winner goes first, and once it
has done half the work that `newton` would, `newton` takes over. An L1 penalty goes to `proximal`.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

from svmopt.arrays.rows import Rows
from svmopt.backends.base import Backend
from svmopt.backends.native import batch, finite_newton, l1_as_rows, lanes, pivot_outputs, pooling
from svmopt.backends.native.coordinate import Coordinate
from svmopt.backends.native.finishing import Finished
from svmopt.backends.native.joint import choice as joint_choice
from svmopt.backends.native.newton import Newton
from svmopt.backends.native.proximal import Proximal
from svmopt.backends.native.smo import SMO
from svmopt.backends.request import BatchRequest, Request, Step
from svmopt.kernels.by_class import ByClass
from svmopt.kernels.gram import Gram
from svmopt.kernels.storing import Demand, worth_caching, worth_storing
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.joint import Joint
from svmopt.qp.outputs import Outputs, Settles
from svmopt.qp.pairwise import Answers, Pairwise

# Costs are rough nanoseconds, as `Request.spent` counts them.
_NEWTON_STEPS = 60  # on a typical problem
_COORDINATE_PASSES = 60  # on a problem that suits it
_DENSE_RATE = 100  # of a Cholesky factor's d³, or a Hessian's n·d², that BLAS does in a nanosecond
_SPARSE_RATE = 2  # the same for a Hessian of sparse rows
_PIVOTED_RATE = 20  # the same for the n³ of K's pivoted factor
_NEAR_ROWS = 1 / 3  # of all rows; a Newton step reads only those near their margins
_MOMENT = 3e6  # too little to be worth a change of solver, or a gamble on one
_SAFETY = 3  # `newton` goes first at up to so many times the cost, since its cost is sure
_DENSE_SAFETY = 15  # the same on dense rows, which are seldom near enough to orthogonal for sweeps
_WORK_A_SECOND = 2e9  # on a fast machine
_MATRICES = 4  # of its order, that `newton` holds at once
_USEFUL_ERROR = 1e-2  # from a point further off, `newton` is slower than from its own start


def _newton_cost(X: Rows) -> float:
    """Its steps, and about one Hessian over all rows."""
    step = X.d**3 / _DENSE_RATE + _NEAR_ROWS * X.cost
    hessian = X.n * (X.size / X.n) ** 2 / (_SPARSE_RATE if X.sparse else _DENSE_RATE)
    return _NEWTON_STEPS * step + hessian


def _coordinate_cost(X: Rows) -> float:
    return _COORDINATE_PASSES * X.cost


def _matrix_cost(gram: Gram) -> float:
    """Of all of K. BLAS computes only one triangle of XXᵀ."""
    cost = gram.n**2 * gram.cost
    return cost / 2 if gram.linear and not gram.rows.sparse else cost


def _beyond_smo(qp: Canonical) -> bool:
    """Whether the problem has what only the solvers on features take."""
    return bool(qp.constraints) or "mixed" in qp.variants


def _suits_proximal(qp: Canonical) -> bool:
    one_intercept = not len(qp.sums) or (len(qp.sums) == 1 and qp.shiftable)
    return one_intercept and not _beyond_smo(qp)


@dataclass(frozen=True)
class Auto(SMO):
    """The default backend. `memory` is the most that n×n or d×d matrices may occupy, in MiB."""

    name = "auto"
    accepts = (*Newton.accepts, "l1")

    def check(self, qp: Canonical) -> None:
        if not qp.gram.linear and _beyond_smo(qp):
            Newton().check(qp)

    def _fits(self, order: int) -> bool:
        return 8 * _MATRICES * order**2 <= self.memory * 2**20

    def _first(self, qp: Canonical) -> Backend:
        """The likely winner."""
        gram = qp.gram
        if qp.penalty.l1:
            return Proximal()
        if not gram.linear:
            return Newton() if _beyond_smo(qp) else Finished(self.memory)
        X = gram.rows
        if X.d > X.n:
            by_matrix = self._fits(X.n) and _matrix_cost(gram) < _coordinate_cost(X)
            if by_matrix:
                return Newton() if _beyond_smo(qp) else SMO(self.memory)
            return Coordinate()
        return Newton() if self._newton_is_quick(X) else Coordinate()

    def _newton_is_quick(self, X: Rows) -> bool:
        safety = _SAFETY if X.sparse else _DENSE_SAFETY
        quick = _newton_cost(X) < max(safety * _coordinate_cost(X), _MOMENT)
        return quick and self._fits(X.d)

    def _newton_can_follow(self, qp: Canonical) -> bool:
        gram = qp.gram
        order = min(gram.n, gram.rows.d) if gram.linear else gram.n
        return not qp.penalty.l1 and self._fits(order) and bool(gram.definite)

    def reach(self, qp: Canonical) -> float:
        return (Newton() if self._newton_can_follow(qp) else self._first(qp)).reach(qp)

    def stores(self, qp: Canonical) -> bool:
        gram = qp.gram
        if gram.linear and isinstance(self._first(qp), SMO):  # which is chosen to work on all of K
            return worth_storing(Demand.whole(gram.n), gram.cost, self.memory)
        return super().stores(qp)

    def takes_many(self, gram: Gram, classes: int) -> bool:
        heavy = worth_caching(gram, classes) or type(gram.engine) is ByClass
        return batch.suits(gram, classes) and not heavy

    def run_many(self, problems: Pairwise, request: BatchRequest) -> Answers | None:
        return batch.solve(problems, request)

    def groups_outputs(self, outputs: Outputs) -> list[range]:
        X = outputs.rows
        count = len(outputs.each)
        singly = [range(output, output + 1) for output in range(count)]
        if outputs.l1:
            return singly if finite_newton.suits_l1(X) else []
        if self._takes_lanes(outputs):
            return lanes.groups(count)
        if not (outputs.squared or pivot_outputs.suits(X)):
            return []
        narrow = self._newton_is_quick(X) or finite_newton.is_thin(X)
        return singly if narrow or finite_newton.works_in_span(outputs) else []

    def _takes_lanes(self, outputs: Outputs) -> bool:
        return not self._newton_is_quick(outputs.rows) and lanes.suits(outputs)

    def run_outputs(
        self, outputs: Outputs, some: range, request: BatchRequest, settles: Settles
    ) -> None:
        if self._takes_lanes(outputs):
            lanes.solve(outputs, some, request, settles)
        elif outputs.squared:
            finite_newton.solve(outputs, some[0], request, settles)
        else:
            pivot_outputs.solve(outputs, some[0], request, settles)

    def run_joint(self, qp: Joint, request: Request) -> Iterator[Step]:
        return joint_choice.run(qp, request, self.memory)

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        if qp.penalty.l1 and not _suits_proximal(qp):
            yield from l1_as_rows.run(self._run_plainly, qp, request)
            return
        if pooling.suits(qp):
            yield from pooling.run(self._run_plainly, qp, request)
            return
        yield from self._run_plainly(qp, request)

    def _run_plainly(self, qp: Canonical, request: Request) -> Iterator[Step]:
        first = self._first(qp)
        gram = qp.gram
        if isinstance(first, Newton) or not self._newton_can_follow(qp):
            yield from _turn(first, qp, request, 0, math.inf)
            return
        narrow = gram.linear and gram.rows.d <= gram.n
        if narrow:
            patience = _newton_cost(gram.rows) / 2
        else:  # newton's cost depends on K's rank, which it takes a factorisation to learn
            patience = 2 * _matrix_cost(gram) + gram.n**3 / _PIVOTED_RATE
        done = yield from _turn(first, qp, request, 0, patience + _MOMENT)
        if patience > _WORK_A_SECOND * request.seconds_left():  # a factor cannot be cut short
            yield from _turn(first, qp, request, done, math.inf)
        elif narrow:
            yield from _turn(Newton(), qp, request, done, math.inf)
        else:
            yield from _through_factor(first, qp, request, done, patience)


def _through_factor(
    first: Backend, qp: Canonical, request: Request, done: int, spent: float
) -> Iterator[Step]:
    """`newton` on a factor of K. If its rank is high, the `first` solver has another turn."""
    factored = replace(qp, gram=Gram.of_features(qp.gram.factor()))
    patience = _newton_cost(factored.gram.rows) / 2
    if patience > spent:
        done = yield from _turn(first, qp, request, done, patience)
    for step in _turn(Newton(), factored, request, done, math.inf):
        # Its w belongs to the factor, not to the user's rows.
        yield step if step.point is None else replace(step, point=Point(step.point.beta))


def _turn(
    solver: Backend, qp: Canonical, request: Request, done: int, patience: float
) -> Generator[Step, None, int]:
    """Run one solver from the best point so far; return the iterations of all so far."""
    own = request if patience == request.patience else replace(request, patience=patience)
    if done:
        last = request.verdict
        useful = last is not None and (last.error < _USEFUL_ERROR or not isinstance(solver, Newton))
        own = replace(
            own,
            start=Point(last.beta) if last is not None and useful else None,
            max_iter=request.max_iter and request.max_iter - done,
            done=request.done + done,
        )
    total = done
    for step in solver.run(qp, own):
        total = done + step.iterations
        name = step.solver or solver.name
        yield Step(step.point, total, step.status, step.claimed, step.at_limit, name)
    return total
