"""Use the cores through Python threads, which stay safe under fork and concurrent calls."""

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from svmopt.core.arrays import as_count

_count: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)

_WORTH_A_THREAD = 4e5  # nanoseconds of work; waking a thread costs about a tenth of it
_LONGEST_SHARE = 1e8  # nanoseconds between chances for Ctrl-C


@functools.cache
def _blas() -> list[Any]:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _State:
    """What a forked child must not inherit: the pool, the lock and the limits in force."""

    def __init__(self) -> None:
        self.limits: list[int] = []
        self.original: list[int] = []
        self.reset()

    def reset(self) -> None:
        self.pool = ThreadPoolExecutor(os.cpu_count(), "svmopt")
        self.lock = threading.Lock()
        if self.limits:
            self.limits.clear()
            self.apply()

    def apply(self) -> None:
        for library, original in zip(_blas(), self.original, strict=True):
            library.set_num_threads(min([original, *self.limits]))


_state = _State()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_state.reset)


def thread_count() -> int:
    """The threads to use: what `use_threads` set, or else as many as BLAS is allowed.

    Following BLAS honours OMP_NUM_THREADS, threadpoolctl, CPU affinity and joblib's workers.
    """
    if count := _count.get():
        return count
    with _state.lock:
        counts = _state.original if _state.limits else [lib.num_threads for lib in _blas()]
    return max(counts) if counts else os.cpu_count() or 1


@contextlib.contextmanager
def blas_threads(limit: int) -> Iterator[None]:
    """Hold BLAS to `limit` threads. The last of any overlapping holders restores it."""
    with _state.lock:
        if not _state.limits:
            _state.original = [library.num_threads for library in _blas()]
        tighter = not _state.limits or limit < min(_state.limits)
        _state.limits.append(limit)
        if tighter:
            _state.apply()
    try:
        yield
    finally:
        with _state.lock:
            _state.limits.remove(limit)
            if not _state.limits or limit < min(_state.limits):
                _state.apply()


@contextlib.contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Run the block on `count` threads; None changes nothing."""
    if count is None:
        yield
        return
    token = _count.set(as_count(count, "threads"))
    try:
        with blas_threads(int(count)):
            yield
    finally:
        _count.reset(token)


def spread(work: Callable[[int, int], object], n: int, cost: float, grain: int = 128) -> None:
    """Call work(start, stop) over pieces of range(n), on all threads.

    `cost` is a rough total in nanoseconds. Pieces begin at multiples of `grain`, so that
    results do not depend on the thread count.
    """
    if cost < _WORTH_A_THREAD:
        # BLAS's threads, once woken, spin for far longer than such a job takes.
        with blas_threads(1) if cost > 2e4 and not _state.limits else contextlib.nullcontext():
            work(0, n)
        return
    threads = thread_count()
    pieces = threads * (1 + int(cost / threads / _LONGEST_SHARE))
    size = -(-n // (pieces * grain)) * grain
    starts = iter(range(0, n, size))

    def drain() -> None:
        alone = _count.set(1)  # work that spreads again must not wait on its own pool
        try:
            for start in starts:
                work(start, min(n, start + size))
        finally:
            _count.reset(alone)
            for _ in starts:  # after an error or Ctrl-C, leave the other threads nothing
                pass

    with blas_threads(1):
        helpers = [_state.pool.submit(drain) for _ in range(min(threads, -(-n // size)) - 1)]
        try:
            drain()
        finally:
            helpers = [helper for helper in helpers if not helper.cancel()]
            wait(helpers)
        for helper in helpers:
            helper.result()
