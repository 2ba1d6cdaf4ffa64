"""Solving a problem through a series of others, which the driver never sees."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from svmopt.backends.request import Monitor, Request, Step
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.verdict import judge

Solver = Callable[[Canonical, Request], Iterator[Step]]


class Restated:
    """Runs a solver on each of them, within the limits of one request."""

    def __init__(self, solver: Solver, request: Request) -> None:
        self.solver = solver
        self.request = request
        self.iterations = 0
        self.spent = False  # whether a limit has been reached

    def steps(self, qp: Canonical, start: Point | None, tol: float) -> Iterator[Step]:
        """The solver's steps until one is within `tol`. Their iterations count on from the last."""
        request = self.request
        done = self.iterations
        left = request.max_iter and request.max_iter - done
        own = Request(tol, start, left, monitor=Monitor(request.monitor.deadline))
        for step in self.solver(qp, own):
            assert step.point is not None
            self.iterations = done + step.iterations
            self.spent = step.at_limit or request.spent(self.iterations)
            yield replace(step, iterations=self.iterations)
            own.monitor.verdict = verdict = judge(qp, step.point, math.inf)
            if verdict.error <= tol or verdict.at_floor:
                return
