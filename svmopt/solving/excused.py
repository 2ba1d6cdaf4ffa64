"""Time that a study does not charge to a solver: a deadline that moves, and a tally of it all."""

import contextlib
import time
from collections.abc import Iterator

from svmopt.arrays.deadline import Deadline


class OwnTime(Deadline):
    """A limit on a solver's own time. It moves in place, since solvers keep hold of it."""

    def postpone(self, seconds: float) -> None:
        """Give back time that was not the solver's."""
        self.__dict__["at"] += seconds


class Tally:
    """Adds up a process's excused time, so that whoever would kill it can allow for that."""

    def __init__(self) -> None:
        # One tuple, so that another thread never sees half of a change.
        self._state: tuple[float, float | None] = 0.0, None

    def seconds(self) -> float:
        """All so far, with the pause that is under way."""
        total, since = self._state
        return total if since is None else total + time.perf_counter() - since

    def add(self, seconds: float) -> None:
        """Count time that turned out to be excused."""
        total, since = self._state
        self._state = total + seconds, since

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        """Count the time in this block as it passes."""
        total, outer = self._state
        self._state = total, outer or time.perf_counter()
        try:
            yield
        finally:
            if outer is None:
                self._state = self.seconds(), None


TALLY = Tally()
excused = TALLY.seconds
