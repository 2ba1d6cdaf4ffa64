"""Settle many small problems at once: every pair of classes, at every C.

A pair often takes less time to solve than `solve` takes to set it up, and has so few support
vectors that their kernel columns can all be held. So the default backend first runs SMO on the
pairs in one compiled loop (batch_loops.py). Whatever that leaves unproven goes to `solve`.

The method is chunking (Boser, Guyon and Vapnik, 1992): solve on some rows, and add those that
break their margins. Each chunk is solved by the SMO of Fan, Chen and Lin (2005), and each C starts
from the last one's multipliers (DeCoste and Wagstaff, 2000). Unlike those, it solves a chunk only
roughly while rows are still being added, never drops a column, goes from the largest C down, and
stops on P − D. The ν classifier, and very many tiny pairs, have another loop (batch_blocks.py).
"""

import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.intrinsics import POSITION_MASK
from svmopt.arrays.threads import spread, thread_count
from svmopt.backends.native.batch_blocks import Room, advance_by_blocks
from svmopt.backends.native.batch_loops import CURSOR, SAFETY, Results, Task, Workspace, advance
from svmopt.backends.native.batch_parts import Part, parts
from svmopt.backends.native.batch_rounds import Columns, Scratch, Vectors
from svmopt.backends.request import BatchRequest
from svmopt.kernels.gram import Gram
from svmopt.qp.pairwise import Answers, Measured, Pairwise
from svmopt.qp.rounding import value_noise

_LARGEST_BLOCK = POSITION_MASK + 1  # a pair with more free rows than this is left to `solve`
_EXACT = 1e-12  # the gap that stands in for polish
_STIFFEST = 1e8  # C·K beyond which a margin's rounding error costs more than the usual tolerance
_STIFF = 1e7  # and from which it may
_WIDEST = 1e12  # box, and its reciprocal the narrowest, that needs none of `solve`'s care
_LINEAR_ROWS = 200  # in a class; with more, `newton` is worth setting up
_PATIENCE = 150  # moves for each row, before a pair is left to `solve`
_SHORT_PATIENCE = 10  # SMO can crawl on a linear kernel or past _STIFFEST, where `solve` does not
_MOST_ROUNDS = 120  # then too `solve` has better ways
_ALONE = 1e8  # a cost at which `spread` hands out jobs singly
_WORTH_THREADS = 2e5  # Σ (rows of a pair)², over pairs and C
_SHARES = 32  # of the pairs for each thread, so that the threads end together
_LEAST_ROOM = 2**18  # kernel values that a thread may hold, however little memory is left
_MANY_PAIRS = 100  # with fewer, the time of tiny ones is not worth another loop's compiling
_TINY_PAIR = 64  # rows on average, up to which whole blocks beat chunking
_LARGEST_WHOLE = 512  # rows of the largest among such pairs
_TRIAL_SHARE = 0.5  # of a time limit, that the batch has before its pace is judged
_SOLVE_SECONDS = 5e-3  # for each problem; with less, `solve` would spend much of it setting up

Advance = Callable[[Task, Results, int, int], int]  # from a pair towards another; gives the next


def suits(gram: Gram, classes: int) -> bool:
    """Whether the batch is the quicker way to the pairs of so many classes."""
    return not gram.linear or (classes > 2 and gram.n <= _LINEAR_ROWS * classes)


def solve(problems: Pairwise, request: BatchRequest) -> Answers | None:
    """A point for each pair at each C; None if the boxes are too extreme for plain SMO."""
    gram = problems.gram
    narrowest = min(problems.Cs[-1].tolist()) * problems.weights.min()
    widest = max(problems.Cs[0].tolist()) * problems.weights.max()
    stages, count = problems.Cs.shape
    batch = _Batch(problems, request, stiffness=widest * gram.roots.max() ** 2)
    moderate = 1 / _WIDEST < narrowest <= widest < _WIDEST
    if not (moderate and (batch.by_blocks or batch.by_columns)):
        return None
    results = _results(np.zeros((stages, len(problems.starts) - 2, gram.n)), count)
    definite = np.ones(count, bool)
    for part in parts(problems, max(batch.room / request.abreast, _LEAST_ROOM), batch.by_blocks):
        if batch.over or not (part.small or batch.by_columns):
            break
        if gram.needs_test:
            definite[part.which] = part.definite(problems)
        if len(part.which) == count:
            batch.run(part, results)
            continue
        own = _results(results.coef, len(part.which))
        batch.run(part, own)
        for every, some in zip(results[1:], own[1:], strict=True):
            every[:, part.which] = some
    return Answers("smo", *results, definite)


def _results(coef: Array, count: int) -> Results:
    shape = len(coef), count
    measured = np.zeros((*shape, len(Measured._fields)))
    return Results(coef, b=np.zeros(shape), iterations=np.zeros(shape), measured=measured)


class _Batch:
    """The run of one batch, within its time limit.

    A limit changes nothing while the batch keeps pace with it. If it falls behind, it leaves the
    other pairs to `solve`, which gives each an equal share of the time; but if they are too many
    for that, it goes on. Once the time is up, each pair that is left gets one round.
    """

    def __init__(self, problems: Pairwise, request: BatchRequest, stiffness: float) -> None:
        self.problems = problems
        self.request = request
        hinge = problems.nu is None
        self.by_blocks = not hinge or (stiffness > _STIFF and len(problems.Cs) == 1)  # small pairs
        self.by_columns = hinge and stiffness < _STIFFEST  # the others, or else `solve` has them
        crawls = problems.gram.linear or (hinge and not self.by_columns)
        self.patience = _SHORT_PATIENCE if crawls else _PATIENCE
        self.room = request.memory * 2**20 / 8  # kernel values
        self.timed = request.deadline.finite
        self.seconds = request.deadline.left
        self.waiting = len(problems.pairs)  # that no thread has taken
        self.over = False

    def _falls_behind(self) -> bool:
        """Whether `solve` should have the pairs that are waiting."""
        if not self.timed or self.waiting <= 0:
            return False
        stages, count = self.problems.Cs.shape
        left = self.request.deadline.left
        behind = left < self.seconds * min(self.waiting / count, 1 - _TRIAL_SHARE)
        return behind and left > self.waiting * stages * _SOLVE_SECONDS

    def _task(self, part: Part) -> Task:
        problems = self.problems
        request = self.request
        gram = problems.gram
        centre = gram.shift if gram.linear else None
        return Task(
            matrix=part.matrix,
            numbers=part.numbers,
            weights=problems.weights,
            roots=gram.roots[problems.order],
            noise=np.full(gram.n, value_noise(gram))[problems.order],
            lever=0.0 if centre is None else float(np.linalg.norm(centre)),
            starts=problems.starts,
            pairs=problems.pairs.take(part.which, axis=0),
            Cs=problems.Cs.take(part.which, axis=1),
            tol=request.tol,
            aim=min(SAFETY * request.tol, _EXACT if request.exact else 1.0),
            patience=self.patience,
            max_iter=min(request.max_iter or sys.maxsize, sys.maxsize),
            rounds=_MOST_ROUNDS,
        )

    def run(self, part: Part, results: Results) -> None:
        """Share a part's pairs among the threads. A kernel function may not expect those."""
        task = self._task(part)
        count = len(task.pairs)
        first, second = (task.starts[1:] - task.starts[:-1])[task.pairs.T]
        sizes = (first + second).tolist()
        m = max(sizes)
        calls = self.problems.gram.kernel.function is not None and not len(part.matrix)
        alone = calls or task.Cs.size * m**2 <= _WORTH_THREADS
        threads = 1 if alone else min(thread_count(), count)
        room = (self.room - part.matrix.size) / (threads * self.request.abreast)
        step = 1 + count // (_SHARES * threads) if threads > 1 or self.timed else count
        firsts = iter(range(0, count, step))

        def work(_first: int, _last: int) -> None:
            try:
                onward = self._advancer(part, sizes, max(room, min(_LEAST_ROOM, 2 * m * m)))
                for first in firsts:
                    self._drive(onward, task, results, first, min(count, first + step))
            except BaseException:
                self.over = True
                raise

        spread(work, threads, _ALONE * threads * (threads > 1), grain=1)

    def _advancer(self, part: Part, sizes: list[int], room: float) -> Advance:
        """A thread's way through pairs with so many rows."""
        problems = self.problems
        m = max(sizes)
        stages, count = problems.Cs.shape
        many = stages == 1 and count >= _MANY_PAIRS and len(part.matrix) > 0
        tiny = many and sum(sizes) <= _TINY_PAIR * len(sizes) and m <= _LARGEST_WHOLE
        if tiny or (self.by_blocks and part.small):
            nu = problems.nu or 0.0
            return partial(advance_by_blocks, nu, Room.of(m, groups=2 if nu else 1))
        return partial(_advance_by_columns, problems.gram, _workspace(m, room))

    def _drive(self, onward: Advance, task: Task, results: Results, pair: int, last: int) -> None:
        self.waiting -= last - pair
        while pair < last and not self.over:
            hurried = self.timed and self.request.deadline.passed
            pair = onward(task._replace(rounds=1) if hurried else task, results, pair, last)
            if self.request.abandoned.is_set() or self._falls_behind():
                self.over = True


def _advance_by_columns(
    gram: Gram, workspace: Workspace, task: Task, results: Results, pair: int, last: int
) -> int:
    """`advance`, and fill the columns that it has asked for, if any."""
    cursor = workspace.cursor[0]
    cursor["pair"] = pair
    advance(task, workspace, results, last)
    asked = slice(cursor["filled"], cursor["held"])
    if asked.start < asked.stop:
        values, variable, _ = workspace.columns
        numbers = workspace.numbers
        gram.block(numbers[variable[asked]], numbers[: cursor["size"]], out=values[asked])
    return int(cursor["pair"])


def _workspace(m: int, room: float) -> Workspace:
    """Space for pairs of up to m rows, with at most `room` kernel values."""
    q = min(m, _LARGEST_BLOCK, int(math.sqrt(room / 2)))
    most_held = min(m, int(room - q * q) // m)
    vectors = Vectors(
        beta=np.empty(m),
        gradient=np.empty(m),
        lo=np.empty(m),
        hi=np.empty(m),
        group=np.zeros(m, np.uint8),
        margins=np.empty(m),
        errors=np.empty(m),
    )
    columns = Columns(np.empty((most_held, m)), np.empty(m, np.intp), np.empty(m, bool))
    scratch = Scratch(
        column=np.empty(m, np.intp),
        variable=np.empty(m, np.intp),
        K=np.empty(q * q),
        diagonal=np.empty(q),
        lo=np.empty(q),
        hi=np.empty(q),
        starts=np.zeros(2, np.uint32),
        beta=np.empty(q),
        gradient=np.empty(q),
        b=np.zeros(1),
    )
    return Workspace(np.zeros(1, CURSOR), np.empty(m, np.intp), vectors, columns, scratch)
