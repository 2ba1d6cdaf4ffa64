"""Runs under a study's rules: one criterion for all, and only the solver's own time on the clock.

Under "gap" a solver is judged by its own multipliers, and is lent none. Under "objective" its
primal value is held against a bound that was found elsewhere, and its multipliers decide nothing.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

from svmopt.arrays.checks import Array
from svmopt.backends import Backend, Report, Request
from svmopt.backends.request import Monitor
from svmopt.errors import UnsupportedError
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.certificate import bounds
from svmopt.qp.programme import Judged, Programme, verdict_on
from svmopt.solving.best import Incumbent, better
from svmopt.solving.condition import Conditioned
from svmopt.solving.excused import TALLY, OwnTime
from svmopt.solving.history import Recorder
from svmopt.solving.reference import held_against
from svmopt.solving.run import Run
from svmopt.solving.settings import Settings
from svmopt.solving.stages import start_after

Listener = Callable[["RefereedRun", Judged], None]  # hears of each certified point, off the clock


class Bound(NamedTuple):
    """A lower bound on a programme's optimum, and near-optimal multipliers."""

    value: float
    beta: Array


class NoMultipliersError(UnsupportedError):
    """A backend cannot be held to its own gap."""


def no_multipliers(backend: Backend) -> NoMultipliersError:
    """The refusal of a backend that gives only a model."""
    return NoMultipliersError(
        f"backend {backend.name} gives no multipliers, so it has no gap of its own; "
        'use criterion="objective"'
    )


class _Excusing(Recorder):
    def __init__(self, run: "RefereedRun") -> None:
        super().__init__(run.history, run.settings.deadline)
        self.run = run

    def excuse(self, seconds: float) -> None:
        self.run.excuse(seconds)


class RefereedRun(Run):
    """What the two criteria share. The deadline of its settings is an `OwnTime`."""

    def __init__(
        self, qp: Programme, backend: Backend, settings: Settings, listener: Listener
    ) -> None:
        super().__init__(qp, backend, settings)
        self.report: Report | None = None  # over all stages
        self._earlier: Report | None = None  # over those before this one
        self._listener = listener
        self._deadline = cast(OwnTime, settings.deadline)

    @property
    def seconds(self) -> float:
        """The solver's own so far. Polish, if it was asked for, is part of the way there."""
        return self.timings["build"] + self.timings["solve"] + self.timings["polish"]

    def excuse(self, seconds: float) -> None:
        """Take back so many of the seconds since the last charge."""
        self._charged += seconds
        self._deadline.postpone(seconds)
        TALLY.add(seconds)

    @contextlib.contextmanager
    def _off_the_clock(self, account: str) -> Iterator[None]:
        """Charge the time so far to `account`. That in the block is certifying, and is free."""
        self._charge(account)
        began = self._charged
        with TALLY.pause():
            yield
        self._charge("certify")
        self._deadline.postpone(self._charged - began)

    def _admit_kernel(self, qp: Canonical) -> None:
        with self._off_the_clock("build"):
            super()._admit_kernel(qp)

    def _monitor(self) -> Monitor:
        self._earlier = self.report
        return _Excusing(self)

    def _judge(self, stage: Programme, point: Point | None, monitor: Monitor) -> Judged | None:
        with self._off_the_clock("solve"):
            if (report := self.step.report) is not None:
                self.report = report._replace(settings=report.read_settings()).after(self._earlier)
            return super()._judge(stage, point, monitor)

    def _polished(self, verdict: Judged) -> None:
        with self._off_the_clock("polish"):
            self._record(verdict)

    def _record(self, verdict: Judged) -> None:
        super()._record(verdict)
        self._listener(self, verdict)

    def _in_place_of_multipliers(self) -> Array:
        """A feasible β that knows nothing of the optimum."""
        self.lacks_multipliers = not self.backend.gives_multipliers
        return self.qp.centre()


class GapRun(RefereedRun):
    """A run that ends when the solver's own multipliers prove its model."""

    def _in_place_of_multipliers(self) -> Array:
        if not self.backend.gives_multipliers:  # one that does may lose them when it is cut short
            raise no_multipliers(self.backend)
        return super()._in_place_of_multipliers()


class ObjectiveRun(RefereedRun):
    """A run that ends when the solver's model is near enough to the bound from `bound_of`.

    Each stage is ruled likewise, by a bound of its own. The backend, its next start and polish
    see only verdicts on the backend's own multipliers, so they learn nothing of the optimum.
    """

    def __init__(
        self,
        qp: Programme,
        backend: Backend,
        settings: Settings,
        listener: Listener,
        bound_of: Callable[[Programme], Bound],
    ) -> None:
        super().__init__(qp, backend, settings, listener)
        self._incumbent = Incumbent(settings.tol)  # the finisher keeps the other
        self._bound_of = bound_of
        self._bounds: dict[Programme, Bound] = {}
        self._stated = qp
        self._own_reached: Judged | None = None  # on this stage

    def adopt(self, verdict: Judged) -> None:
        with self._off_the_clock("solve"):
            super().adopt(self._ruled_as_own(verdict))

    def _request(self, stage: Programme, units: Conditioned, start: Point | None) -> Request:
        if self._own_reached is not None:
            start = start_after(self._own_reached, stage)
        self._own_reached = None
        return super()._request(stage, units, start)

    def _verdicts(self, stage: Programme, point: Point, monitor: Monitor) -> tuple[Judged, Judged]:
        joined, staged = super()._verdicts(stage, point, monitor)
        self._finisher.incumbent.offer_own(joined)
        self._own_reached = staged if better(staged, self._own_reached) else self._own_reached
        ruled = self._ruled(self.qp, joined, point.w, self._finisher.sought)
        on_stage = ruled if stage is self.qp else self._ruled(stage, staged, point.w, math.inf)
        return _with_own_multipliers(ruled, joined), on_stage

    def _ruled(self, qp: Programme, own: Judged, w: Array | None, tol: float) -> Judged:
        """The model of the verdict `own`, whose solver gave this w or none, against the bound."""
        if qp not in self._bounds:
            self._bounds[qp] = self._bound_of(self._stated if qp is self.qp else qp)
        bound = self._bounds[qp]
        if own.w is not None:  # b and the scale are chosen by a β, so all get the same one
            own = verdict_on(qp, Point(bound.beta, own.w if w is None else w), tol)
        return held_against(own, bound.value)

    def _ruled_as_own(self, own: Judged) -> Judged:
        return _with_own_multipliers(self._ruled(self.qp, own, None, self._finisher.sought), own)

    def _polish(self, reached: Judged | None, flops: float | None) -> None:
        super()._polish(self._own_reached, flops)

    def _polished(self, verdict: Judged) -> None:
        with self._off_the_clock("polish"):
            ruled = self._ruled_as_own(verdict)
            if self._incumbent.offer(ruled):
                self._record(ruled)


def _with_own_multipliers(ruled: Any, own: Any) -> Judged:
    """A ruling, with the solver's own β and residuals, which are reported but decide nothing."""
    has_margin = ruled.terms.residuals.primal_feasibility
    residuals = own.terms.residuals._replace(primal_feasibility=has_margin)
    terms = ruled.terms._replace(residuals=residuals)
    changes = {"terms": terms, "certificate": bounds(terms), "residuals": own.residuals}
    return cast(Judged, replace(ruled, beta=own.beta, **changes))
