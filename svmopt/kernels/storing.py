"""Whether to store kernel values, or to compute them each time. Every such choice is made here."""

import math
from typing import Any, NamedTuple

import numpy as np

from svmopt.arrays.memory import fits_in_memory
from svmopt.kernels.engines import DEAR, Tiled
from svmopt.kernels.gram import Gram

# Rough nanoseconds:
_FILL = 2.0  # to write a float64 to fresh memory, which is more than a cheap value takes to compute
_READ = 0.7  # to gather a stored value
_CALL = 5e4  # for a trip through Python to an engine that computes


_FEW_ROWS = 3000  # with fewer, all of K takes less time than a cache's book-keeping
_SAMPLE = 200  # rows, from which the rank of K is told
_HIGH_RANK = 0.5  # of their number


class Demand(NamedTuple):
    """What a job will ask of a square block of K."""

    rows: int  # of the block
    reads: float  # values, each counted as often as it is read
    calls: float = 0.0  # to an engine, that stored values would spare or make cheap
    copies: float = 1  # of the block, that the job needs room for
    dtype: Any = np.float64

    @classmethod
    def whole(cls, rows: int, copies: float = 1) -> "Demand":
        """That of a job which forms the block anyway, or whose values have no known cost."""
        return cls(rows, math.inf, copies=copies)


def worth_storing(demand: Demand, cost: float, memory: float) -> bool:
    """Whether the block fits in `memory` MiB and in what is free, and storing it saves time.

    `cost` is the nanoseconds that one float64 value takes to compute.
    """
    width = np.dtype(demand.dtype).itemsize / 8  # float32 halves both the room and the arithmetic
    size = demand.rows**2 * width
    stored = size * (cost + _FILL) + demand.reads * _READ
    computed = demand.reads * width * cost + demand.calls * _CALL
    pays = demand.reads == math.inf or stored < computed
    room = demand.copies * size
    return pays and 8 * room <= memory * 2**20 and fits_in_memory(room)


def is_dear(gram: Gram) -> bool:
    """Whether a nonlinear kernel's values come from tiles, and take longer than to read."""
    tiled = isinstance(gram.engine, Tiled) and gram.kernel.always_definite and not gram.linear
    return tiled and gram.cost > DEAR


def worth_caching(gram: Gram, classes: int = 2) -> bool:
    """Whether the solve of a pair should keep the columns that it uses, and not all or none."""
    return is_dear(gram) and 2 * gram.n > _FEW_ROWS * classes


def mostly_support(gram: Gram) -> bool:
    """Whether most rows will be support vectors, as they are if each has a direction of its own.

    That shows in a sample's centred kernel matrix, whose stable rank is then nearly full.
    """
    rows = np.unique(np.linspace(0, gram.n - 1, _SAMPLE).astype(np.intp))
    K = gram.block(rows, rows) / gram.largest
    K -= K.mean(axis=0)
    K -= K.mean(axis=1, keepdims=True)
    return bool(K.trace() ** 2 > _HIGH_RANK * len(rows) * np.vdot(K, K))
