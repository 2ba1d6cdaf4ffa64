"""The one way to time things: in a worker process that is reused, and killed when need be.

with Worker(threads=1) as worker:
    timing = worker.time(fit, X, y, repeats=5, cap=60)
timing.status, timing.best, timing.value, timing.peak_memory

loky starts the process and kills it. Its executor is not used: that replaces a worker which holds
300 MB of data, misses the crash of one that has forked, and stops when the main script does.
"""

import contextlib
import math
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from loky.backend import get_context
from loky.backend.utils import kill_process_tree

from svmopt.arrays.checks import as_count, as_number
from svmopt.study.processes.payload import Blobs, Payload
from svmopt.study.processes.watchdog import POLL, Watchdog
from svmopt.study.processes.worker import Ended, Job, Message, Returned, Timed, serve

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_EXIT_SECONDS = 5  # that a process may take to exit, once it has closed its pipe


@dataclass(frozen=True)
class Timing:
    """The outcome of `Worker.time`. After a failure it holds the calls that came before."""

    status: str = "ok"  # or time_limit, out_of_memory, unsupported, unavailable, error
    message: str = ""
    seconds: tuple[float, ...] = ()  # of each timed call, less any compilation
    values: tuple[Any, ...] = ()  # what each returned
    first: float = math.nan  # seconds of the very first call, compilation and imports included
    peak_memory: int = 0  # resident bytes of the whole worker, which holds its arguments twice
    base_memory: int = 0  # the same, just before the first timed call

    @property
    def ok(self) -> bool:
        """Whether every call returned."""
        return self.status == "ok"

    @property
    def best(self) -> float:
        """The least time; infinite after a failure."""
        return min(self.seconds) if self.ok else math.inf

    @property
    def median(self) -> float:
        """The median time; infinite after a failure."""
        return statistics.median(self.seconds) if self.ok else math.inf

    @property
    def value(self) -> Any:
        """What the last call returned; None after a failure."""
        return self.values[-1] if self.ok else None

    @property
    def added_memory(self) -> int:
        """The bytes that the calls needed, on top of their arguments and the interpreter."""
        return max(self.peak_memory - self.base_memory, 0)


class Worker:
    """A process that starts when first needed, and again after a call has hung or crashed.

    `threads` binds BLAS, OpenMP, numba and svmopt; None leaves them as the environment has them.
    `memory` is the most, in MiB, that a call may add: by default nine tenths of what is free.
    """

    def __init__(self, threads: int | None = None, memory: float | None = None) -> None:
        self.threads = None if threads is None else as_count(threads, "threads")
        self.memory = None if memory is None else as_number(memory, "memory", above=0)
        self._process: Any = None
        self._pipe: Any = None
        self._held: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kill the process, and any that it started."""
        process = self._process
        self._process = None
        if process is not None:
            if process.exitcode is None:
                kill_process_tree(process)
            self._pipe.close()

    def time(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        repeats: int = 1,
        warmup: bool = True,
        cap: float = math.inf,
        budget: float = math.inf,
        long: float = 1.0,
        setup: Callable[..., object] | None = None,
        summarize: Callable[[Any], Any] | None = None,
        until: Callable[[Any], bool] | None = None,
        roomy: bool = False,
    ) -> Timing:
        """Time `function(*arguments)`, `repeats` times or until `budget` seconds are spent.

        A warm-up call comes first, and counts as a repeat if it took over `long` seconds. A call is
        killed `cap` seconds after it began, or last imported or compiled something, not counting
        time that is `excused`. A `roomy` one is not held to the worker's `memory`. Off the clock,
        `setup(*arguments)` runs once before, and `summarize` turns each result into what is sent
        back; if `until` holds for that, there are no more repeats. Arrays that the previous job had
        too are not sent again; pass a `Payload` to spare hashing them as well. Only Ctrl-C and bad
        arguments raise.
        """
        payloads = [Payload.of((function, setup, summarize, until)), *map(Payload.of, arguments)]
        hooks, *bare = (payload.bare() for payload in payloads)
        cap = as_number(cap, "cap", above=0, inf=True)
        job = Job(hooks, tuple(bare), as_count(repeats, "repeats"), warmup, cap, budget, long)
        blobs = {name: blob for payload in payloads for name, blob in payload.blobs.items()}
        try:
            if self._process is None or not self._process.is_alive():
                self._start()
            self._send(job, blobs)
            return self._follow(Watchdog(self._process.pid, cap, None if roomy else self.memory))
        except BaseException:
            self.close()
            raise

    def _start(self) -> None:
        self.close()
        # loky never runs the user's script again in the child, so scripts need no main guard.
        context = get_context("loky")
        limits = dict.fromkeys(_THREAD_VARIABLES, str(self.threads)) if self.threads else {}
        self._pipe, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, os.getpid()), env=limits, daemon=True)
        # A daemon, such as a Dask worker, may not have children, lest they outlive it. Ours don't.
        me = multiprocessing.current_process()
        daemon = me.daemon
        me.daemon = False
        try:
            process.start()
        finally:
            me.daemon = daemon
            theirs.close()
        self._process = process
        self._held = set()

    def _send(self, job: Job, blobs: Blobs) -> None:
        """Send a job, with those of its arrays that the worker does not hold."""
        new = [name for name in blobs if name not in self._held]
        with contextlib.suppress(ConnectionError):  # `_follow` will find out why
            self._pipe.send((job, self._held & set(blobs), new))
            for name in new:
                self._pipe.send(blobs[name])
        self._held = set(blobs)

    def _follow(self, watchdog: Watchdog) -> Timing:
        """Follow a job to its end, killing the worker if it passes a limit."""
        calls: list[Timed] = []
        first = math.nan
        while True:
            began = time.monotonic()
            message = self._receive(watchdog)
            if isinstance(message, Ended):
                ended = message
                break
            if isinstance(message, Timed):
                calls.append(message)
            elif isinstance(message, Returned) and math.isnan(first):
                first = message.wall
            if overrun := watchdog.hear(message, time.monotonic() - began):
                self.close()
                ended = overrun
                break
        return Timing(
            status=ended.status,
            message=ended.message,
            seconds=tuple(call.seconds for call in calls),
            values=tuple(call.value for call in calls),
            first=first,
            peak_memory=watchdog.peak_memory,
            base_memory=watchdog.base_memory,
        )

    def _receive(self, watchdog: Watchdog) -> Message | None:
        """The next message, or None after a poll without one. A death ends the job too."""
        with contextlib.suppress(EOFError, ConnectionError):
            if self._pipe.poll(POLL):
                message: Message = self._pipe.recv()
                return message
            if self._process.is_alive():  # a child of a dead worker may hold the pipe open
                return None
        self._process.join(_EXIT_SECONDS)
        code = self._process.exitcode or 0
        self.close()
        return watchdog.explain(code)
