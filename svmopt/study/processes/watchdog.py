"""The limits of time and memory on a worker's job, held from outside its process."""

import contextlib
import signal

import psutil

from svmopt.arrays.memory import free_memory
from svmopt.study.processes.worker import (
    MOST_EXCUSED,
    PATIENCE,
    Began,
    Busy,
    Ended,
    Excused,
    Message,
    Returned,
    Timed,
)

POLL = 0.05  # seconds between looks at a busy worker's memory

_MIB = 2**20
_LONGEST_POLL = 4 * POLL  # that is counted, so that a suspended machine does not look like a hang
_SHARE_OF_FREE = 0.9  # of the memory, that a call may take by default; the rest is for the system
_STARVED = 256 * _MIB  # added by a call; killed with more than this, it probably ran out of memory


class Watchdog:
    """Follows one job. `cap` is in seconds and `memory` in MiB, as `Worker` describes them."""

    def __init__(self, pid: int, cap: float, memory: float | None) -> None:
        self.base_memory = 0  # resident bytes just before the first timed call
        self.peak_memory = 0
        self._process = psutil.Process(pid)
        self._room = memory * _MIB if memory else _SHARE_OF_FREE * free_memory()
        self._cap = cap
        self._calling = False
        self._compiling = False
        self._excusable = 0.0  # seconds by which this call's whole time may still grow
        self._warm = False  # whether a call has been timed
        self._left = PATIENCE  # seconds, until the next sign of life
        self._left_in_all = PATIENCE  # the same, but no import or compilation renews it

    def hear(self, message: Message | None, waited: float) -> Ended | None:
        """Take in a message, or a poll's silence. If the job is past a limit, say how it ends."""
        waited = min(waited, _LONGEST_POLL)
        self._left -= waited
        self._left_in_all -= waited
        if message is not None:
            self._follow(message)
        elif self._calling and self._over_memory():
            room = f"{self._room / _MIB:,.0f} MiB"
            return Ended("out_of_memory", f"killed for taking more than {room} of memory")
        if min(self._left, self._left_in_all) < 0:
            limit = self._cap if self._calling else PATIENCE
            return Ended("time_limit", f"killed after {limit:g} s without an answer")
        return None

    def _follow(self, message: Message) -> None:
        match message:
            case Began(memory):
                self._calling = True
                self._compiling = False
                self._excusable = MOST_EXCUSED * self._cap
                self._left = self._cap
                self._left_in_all = self._cap + PATIENCE
                if not self._warm:
                    self.base_memory = self.peak_memory = memory
            case Busy(compiling):
                self._compiling = compiling
                self._left = PATIENCE if compiling else self._cap
            case Excused(seconds) if self._calling:
                self._left += seconds
                self._left_in_all += min(seconds, self._excusable)
                self._excusable = max(self._excusable - seconds, 0.0)
            case Returned(_, peak):
                self._calling = False
                self._left = self._left_in_all = PATIENCE
                self.peak_memory = max(self.peak_memory, peak)
            case Timed():
                self._warm = True

    def _over_memory(self) -> bool:
        """Take a sample. The compiler is spared."""
        with contextlib.suppress(psutil.Error):
            self.peak_memory = max(self.peak_memory, self._process.memory_info().rss)
        return self.peak_memory - self.base_memory > self._room and not self._compiling

    def explain(self, code: int) -> Ended:
        """How a job ends whose process has died with this exit code."""
        name = {-number: number.name for number in signal.Signals}.get(code)
        if name is None:
            return Ended("error", f"the process exited with code {code}")
        # That is how a system, or a container, ends a process that has outgrown it.
        starved = name == "SIGKILL" and self.peak_memory - self.base_memory > _STARVED
        return Ended("out_of_memory" if starved else "error", f"the process was ended by {name}")
