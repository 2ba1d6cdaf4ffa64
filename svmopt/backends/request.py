"""What passes between the driver and a backend: a request one way, and steps the other."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from svmopt.arrays.deadline import Deadline
from svmopt.qp.canonical import Point
from svmopt.qp.verdict import Verdict

_MOMENT = 1e-9  # seconds
_SAME_ACCURACY = 1.01  # a tolerance within this factor of the last would only repeat its attempt


class Report(NamedTuple):
    """What the solver inside a backend got and did, since `run` began. A study records it."""

    # Of its latest attempt; or a function that reads them, which only a study calls, off the clock.
    settings: Mapping[str, Any] | Callable[[], Mapping[str, Any]]
    seconds: float  # inside the solver, without stating the problem for it
    iterations: int | None  # as it counts them; None if it does not say
    form: str = ""
    own_kkt_solver: bool = True  # False if svmopt's ran inside it

    def read_settings(self) -> dict[str, Any]:
        """The settings as they stand now."""
        return dict(self.settings() if callable(self.settings) else self.settings)

    def after(self, earlier: "Report | None") -> "Report":
        """This report, with the time and the iterations of an earlier one added."""
        if earlier is None:
            return self
        counts = [each.iterations for each in (earlier, self) if each.iterations is not None]
        total = sum(counts) if counts else None
        return self._replace(seconds=earlier.seconds + self.seconds, iterations=total)


@dataclass(frozen=True)
class Step:
    """A point that a backend offers for certifying; None if its solver failed to give one."""

    point: Point | None
    iterations: int  # since `run` began
    status: str = "running"  # the solver's own word; anything else ends an attempt
    claimed: bool = False  # whether that word means "solved"
    at_limit: bool = False  # whether an iteration limit ended the run
    solver: str | None = None  # who did the work, if this backend chooses among others
    report: Report | None = None  # if another solver runs inside this backend


class Monitor:
    """The driver's side of a run: all that changes while a backend works."""

    def __init__(self, deadline: Deadline, watched: bool = False) -> None:
        self.deadline = deadline
        self.watched = watched
        self.verdict: Verdict | None = None
        self.error = math.inf  # of the last step, by the rule that will end the run

    def note(self, iteration: Any, primal: Any, dual: Any) -> None:
        """Hear a backend's own estimates of the bounds: numbers, or arrays of them."""

    def excuse(self, seconds: float) -> None:
        """Hear that so many of the seconds since the last step were not the solver's work."""


@dataclass(frozen=True)
class Request:
    """What the driver asks of one run."""

    tol: float  # the relative gap that will end the run
    start: Point | None = None
    max_iter: int | None = None
    patience: float = math.inf  # see `spent`
    tighten: bool = True
    done: int = 0  # iterations before this run, from which the history counts on
    monitor: Monitor = field(default_factory=lambda: Monitor(Deadline()))
    polish: bool = True  # whether a solver may use a polishing step of its own
    data: Any = None  # the problem in the user's terms, for a backend that works `from_data`

    @property
    def verdict(self) -> Verdict | None:
        """On the last step, to resume from."""
        return self.monitor.verdict

    @property
    def watched(self) -> bool:
        """Whether someone waits for each note, so that they should not be batched."""
        return self.monitor.watched

    @property
    def timed(self) -> bool:
        """Whether there is a time limit."""
        return self.monitor.deadline.finite

    def note(self, iteration: Any, primal: Any, dual: Any) -> None:
        """Add the backend's own estimates to the history."""
        self.monitor.note(self.done + iteration, primal, dual)

    def seconds_left(self) -> float:
        """Time until the limit; never quite 0, which some solvers read as no limit."""
        return max(self.monitor.deadline.left, _MOMENT)

    def iterations_left(self, done: int, default: int) -> int:
        """How many more iterations the limit allows, or `default` if there is no limit."""
        return default if self.max_iter is None else max(self.max_iter - done, 0)

    def spent(self, iterations: int, work: float = 0.0) -> bool:
        """Whether a limit has been reached, so that the backend should offer what it has.

        `work` is a native solver's own estimate of its nanoseconds so far. Unlike the clock it
        is the same on every run, so `auto` can act on it and still give one answer.
        """
        return (
            work > self.patience
            or self.iterations_left(iterations, 1) == 0
            or self.monitor.deadline.passed
        )

    def accuracies(self, first: float, last: float, factor: float = 0.01) -> Iterator[float]:
        """Ever tighter values for a solver's own tolerance: one for each attempt."""
        if not self.tighten:
            yield self.tol
            return
        while first > last * _SAME_ACCURACY:
            yield first
            first *= factor
        yield last


@dataclass(frozen=True)
class BatchRequest:
    """What is asked of a backend's method for many problems at once."""

    tol: float
    exact: bool  # whether to seek digits beyond `tol`, where they cost little
    deadline: Deadline
    memory: float  # MiB for kernel values
    abreast: int  # batches that run at once, and share that memory
    abandoned: threading.Event  # set when any thread of the fit has failed or met Ctrl-C
    max_iter: int | None = None  # for each problem

    @property
    def stopped(self) -> bool:
        """Whether the time is up, or the fit abandoned."""
        return self.deadline.passed or self.abandoned.is_set()
