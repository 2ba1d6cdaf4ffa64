"""The pairs of `batch` in parts, each with the kernel values that it reads.

To compute a small pair's values takes less time than to ask for them. So unless all of K is
stored, small classes are put in groups, and the pairs between two groups share one block.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from svmopt.arrays.checks import Array, Index
from svmopt.arrays.rows import frozen
from svmopt.backends.native.batch_rounds import SMALL_PAIR
from svmopt.kernels.definite import pairs_are_definite
from svmopt.kernels.engines import Stored
from svmopt.qp.pairwise import Pairwise

_SMALL_CLASS = 256  # rows; two larger ones take far longer to solve than `solve` takes to set up
_GROUP_ROWS = 400  # the block of two groups then stays in the processor's caches
_NO_VALUES = frozen(np.empty((0, 0)))


class Part(NamedTuple):
    """Some of the pairs."""

    which: Index  # their numbers
    matrix: Array  # all their kernel values; empty if those are to be computed by the column
    numbers: Index  # of each row in class order: in `matrix`, or else in the Gram operator
    small: bool  # whether each pair's block may be formed

    def definite(self, problems: Pairwise) -> NDArray[np.bool_]:
        """Whether each pair's own K is shown to be positive semidefinite."""
        gram = problems.gram
        starts = problems.starts
        pairs = problems.pairs[self.which]
        if self.small:
            return pairs_are_definite(self.matrix, self.numbers, starts, pairs, gram.precision)
        classes = np.split(problems.order, starts[1:-1])
        grams = (gram.take(np.concatenate([classes[i], classes[j]])) for i, j in pairs)
        return np.array([bool(each.definite) for each in grams])


def parts(problems: Pairwise, room: float, by_blocks: bool) -> Iterator[Part]:
    """All the pairs. A part's own block has about `room` values at most.

    `by_blocks` says that the solver wants each small pair's whole block.
    """
    gram = problems.gram
    whole = _whole(problems)
    stored = len(whole.matrix) > 0
    reads_blocks = by_blocks or gram.needs_test
    if stored and not reads_blocks:
        yield whole
        return
    dear_calls = gram.kernel.function is not None
    sizes = np.diff(problems.starts)
    sizes[sizes > (_SMALL_CLASS if reads_blocks or dear_calls else SMALL_PAIR // 2)] = 0
    small = sizes[problems.pairs].all(axis=1)
    if small.any() and stored:
        yield whole._replace(which=whole.which[small], small=True)
    elif small.any():
        group = sizes.cumsum() // min(_GROUP_ROWS, int(math.sqrt(room) / 2))
        yield from _by_groups(problems, whole.which[small], group)
    if not small.all():
        yield whole._replace(which=whole.which[~small])


def _whole(problems: Pairwise) -> Part:
    engine = problems.gram.engine
    which = np.arange(len(problems.pairs))
    if isinstance(engine, Stored):
        return Part(which, engine.matrix, engine.index[problems.order], small=False)
    return Part(which, _NO_VALUES, problems.order, small=False)


def _by_groups(problems: Pairwise, which: Index, group: Index) -> Iterator[Part]:
    """A part for each two groups. `group` is that of each class."""
    first, second = group[problems.pairs[which]].T
    keys = first * (group.max() + 1) + second
    order = keys.argsort(kind="stable")
    sizes = np.diff(problems.starts)
    for some in np.split(which[order], np.flatnonzero(np.diff(keys[order])) + 1):
        classes = np.zeros(len(sizes), bool)
        classes[problems.pairs[some]] = True
        used = classes.repeat(sizes)
        rows = problems.order[used]
        yield Part(some, frozen(problems.gram.block(rows, rows)), used.cumsum() - 1, small=True)
