"""What runs inside a worker process. `timing.Worker` is the other end of its pipe."""

import contextlib
import ctypes
import faulthandler
import gc
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import psutil

from svmopt.errors import SvmoptError, TooLargeError, UnavailableError, UnsupportedError
from svmopt.solving.excused import excused
from svmopt.study.processes.payload import Blobs, Payload

PATIENCE = 600.0  # seconds allowed for work that is off the clock
MOST_EXCUSED = 10  # times its cap, that a call may spend on such work besides

_PARENT_POLL = 0.5  # seconds between looks at whether the parent lives, and at excused time
_LONGEST_TIMER = 1e6  # seconds; faulthandler refuses what overflows the system's timers
_IMPORT_FACTOR = 10  # a first call that imported something must be so much longer to count

_FAILURES = {
    "out_of_memory": (MemoryError, TooLargeError),
    "unavailable": (UnavailableError, ModuleNotFoundError),
    "unsupported": (UnsupportedError,),
}


@dataclass(frozen=True)
class Job:
    """One request; the fields are the arguments of `Worker.time`."""

    hooks: Payload  # (function, setup, summarize, until)
    arguments: tuple[Payload, ...]
    repeats: int
    warmup: bool
    cap: float
    budget: float
    long: float


class Began(NamedTuple):
    """A call is about to be made."""

    memory: int  # resident bytes


class Busy(NamedTuple):
    """The call has begun or ceased to compile, or has imported something new."""

    compiling: bool


class Excused(NamedTuple):
    """The call has spent more time on what is not its solver's, such as certifying."""

    seconds: float


class Returned(NamedTuple):
    """A call is over, be it a warm-up or not."""

    wall: float  # seconds, compilation included
    peak: int  # resident bytes


class Timed(NamedTuple):
    """The call counts as a repeat."""

    seconds: float
    value: Any


class Ended(NamedTuple):
    """The job is over."""

    status: str = "ok"
    message: str = ""


Message = Began | Busy | Excused | Returned | Timed | Ended


class _Reporter:
    """The pipe to the parent. While a call runs, it reports what is off the clock."""

    def __init__(self, pipe: Any) -> None:
        from svmopt.arrays import jit, numba_internals  # slow, so only once Ctrl-C is ignored

        self.calling = False
        self._compiling = False
        self._excused = 0.0  # the seconds that need no more reporting
        self._imported: set[str] = set()
        self._pipe = pipe
        self._lock = threading.RLock()
        self.clock = jit.clock
        numba_internals.watch_compiler(
            lambda: self._compiler_is(True), lambda: self._compiler_is(False)
        )
        sys.meta_path.insert(0, self)

    def send(self, message: Message) -> None:
        data = cloudpickle.dumps(message)
        with self._lock:
            self._pipe.send_bytes(data)

    def begin(self) -> None:
        """A call is about to be made."""
        self._excused = excused()
        self.send(Began(psutil.Process().memory_info().rss))
        self.calling = True

    def send_excused(self) -> None:
        """This is called now and then from another thread, so a short call pays nothing."""
        more = excused() - self._excused
        if self.calling and more > 0:
            self._excused += more
            self.send(Excused(more))

    def _compiler_is(self, running: bool) -> None:
        self._compiling = running
        if self.calling:
            self.send(Busy(compiling=running))

    def find_spec(self, name: str, *_: Any) -> None:
        """As a finder on `sys.meta_path` that finds nothing, hear of each import."""
        if self.calling and not self._compiling and name not in self._imported:
            self._imported.add(name)
            self.send(Busy(compiling=False))


def serve(pipe: Any, parent: int) -> None:
    """Run jobs until the pipe closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on
    os.dup2(2, 1)  # what a solver prints must not end up inside a table
    faulthandler.disable()
    with contextlib.suppress(OSError):  # if Linux must kill something for memory, let it be this
        Path("/proc/self/oom_score_adj").write_text("1000")
    reporter = _Reporter(pipe)
    threading.Thread(target=_keep_in_touch, args=(parent, reporter), daemon=True).start()
    blobs = Blobs()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            job, kept, new = pipe.recv()
            blobs = {name: blobs[name] for name in kept}
            for name in new:
                blobs[name] = pipe.recv()
            try:
                _run(job, blobs, reporter)
            except BaseException as error:
                reporter.calling = False
                reporter.send(_failure(error))
            else:
                reporter.send(Ended())
            faulthandler.cancel_dump_traceback_later()
    os._exit(0)


def _keep_in_touch(parent: int, reporter: _Reporter) -> None:
    """Report to the parent while it lives, and then die too."""
    with contextlib.suppress(psutil.Error, OSError):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL)
            reporter.send_excused()
    os._exit(1)


def _run(job: Job, blobs: Blobs, reporter: _Reporter) -> None:
    function, setup, summarize, until = job.hooks.filled(blobs).open()
    arguments = [payload.filled(blobs).open() for payload in job.arguments]
    if setup is not None:
        setup(*arguments)
    warming = job.warmup
    done = 0
    spent = 0.0
    while done < job.repeats and (not done or spent < job.budget):
        _reset_peak(trim=not done)
        modules = len(sys.modules)
        seconds, value = _call(function, arguments, job.cap, reporter)
        # A cold start is lost in a long call, unless it was imports that made the call long.
        long = job.long if len(sys.modules) == modules else _IMPORT_FACTOR * job.long
        if not warming or seconds > long:
            value = value if summarize is None else summarize(value)
            reporter.send(Timed(seconds, value))
            if until is not None and until(value):
                return
            done += 1
            spent += seconds
        warming = False
        del value
        gc.collect(1)


def _call(
    function: Callable[..., Any], arguments: list[Any], cap: float, reporter: _Reporter
) -> Timed:
    if math.isfinite(cap):  # ends an orphan that is stuck holding the GIL
        longest = min((1 + MOST_EXCUSED) * cap, _LONGEST_TIMER)
        faulthandler.dump_traceback_later(longest + 2 * PATIENCE, exit=True)
    reporter.begin()
    wall_began = time.perf_counter()
    began = reporter.clock()
    value = function(*arguments)
    seconds = reporter.clock() - began
    wall = time.perf_counter() - wall_began
    reporter.calling = False
    reporter.send(Returned(wall, _peak()))
    return Timed(seconds, value)


def _reset_peak(trim: bool) -> None:
    """Forget the peak, so that the next is this call's own. `trim` hands freed memory back."""
    if sys.platform == "linux":
        if trim:
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def _peak() -> int:
    """Resident bytes: the exact peak on Linux. Elsewhere the parent's samples supply the peak."""
    if sys.platform == "linux" and os.access("/proc/self/clear_refs", os.W_OK):
        status = Path("/proc/self/status").read_bytes()
        kibibytes = status.split(b"VmHWM:")[1].split()[0]
        return 1024 * int(kibibytes)
    return int(psutil.Process().memory_info().rss)


def _failure(error: BaseException) -> Ended:
    """A status and one line. For an error that is not svmopt's own, the line says where."""
    status = next((name for name, kinds in _FAILURES.items() if isinstance(error, kinds)), "error")
    if isinstance(error, SvmoptError):
        return Ended(status, str(error))
    place = traceback.extract_tb(error.__traceback__)[-1]
    what = traceback.format_exception_only(error)[0].strip()
    return Ended(status, f"{what} (in {place.name}, {Path(place.filename).name}:{place.lineno})")
