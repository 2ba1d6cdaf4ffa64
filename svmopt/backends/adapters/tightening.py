"""Run a solver again until its point is certified: tighter, or after a stall with a remedy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from svmopt.backends.adapters.inner_solvers import InnerSolver
from svmopt.backends.base import Adapter, Request, Step
from svmopt.qp.canonical import Canonical

Attempt: TypeAlias = Callable[[dict[str, Any]], Step]  # from settings; it counts its own iterations


@dataclass(frozen=True, init=False, repr=False)
class Tightened(Adapter):
    """An adapter for a solver that runs to its own tolerance in one call."""

    @property
    def gives_multipliers(self) -> bool | None:
        return True

    def inner(self) -> InnerSolver:
        """What is known of the solver, in the names that it gives its settings."""
        raise NotImplementedError

    def first_accuracy(self, request: Request) -> float:
        """The solver's tolerance that tends to give the gap that is asked for."""
        return request.tol

    def prepare(self, qp: Canonical, request: Request) -> Attempt:
        """State the problem once, for all attempts."""
        raise NotImplementedError

    def tried(self, attempt: Attempt, options: dict[str, Any], first: bool) -> Step:
        """One attempt. If the `first` one raises, the user's settings are the likely cause."""
        return attempt(options)

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        inner = self.inner()
        attempt = self.prepare(qp, request)
        runs_once = not request.tighten or self.sets(*inner.tolerances)
        remedies = iter(() if runs_once else inner.remedies)
        # To use up a limit that nobody asked for is one more way to stall.
        limit_given = request.max_iter is not None or self.sets(inner.iterations, inner.seconds)
        helps = dict(inner.assisted) if request.tighten else {}
        if inner.polishing and not request.polish:
            helps[inner.polishing[0]] = False
        if self.sets(*inner.polishing):  # under either of its names
            helps.pop(inner.polishing[0], None)
        first = min(self.first_accuracy(request), inner.loosest)
        done = 0
        report = None
        ladder = self.attempts(request, inner.tolerances, first, inner.finest, inner.tightening)
        for settings in ladder:
            while True:
                options = helps | settings | _limits(inner, request, done)
                step = self.tried(attempt, options, first=not done)
                done += step.iterations
                report = step.report.after(report) if step.report else report
                yield replace(step, iterations=done, report=report)
                if step.claimed:
                    break
                remedy = next(remedies, None)
                if remedy is None or (step.at_limit and limit_given):
                    return
                helps |= remedy
            if not inner.improves:
                return

    def sets(self, *names: str | None) -> bool:
        """Whether the user has given any of these settings."""
        return any(name in self.settings for name in names)


def _limits(inner: InnerSolver, request: Request, done: int) -> dict[str, Any]:
    """What is left of the request's limits, as the solver's settings."""
    limits: dict[str, Any] = {}
    if inner.iterations and request.max_iter:
        limits[inner.iterations] = request.iterations_left(done, 0)
    if inner.seconds and request.timed:
        limits[inner.seconds] = request.seconds_left()
    return limits
