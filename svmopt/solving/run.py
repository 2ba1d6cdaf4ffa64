"""The loop that every solve goes through."""

import contextlib
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeAlias, TypeGuard, cast

import numpy as np

from svmopt.arrays.checks import Array
from svmopt.arrays.deadline import Deadline
from svmopt.arrays.jit import clock
from svmopt.arrays.threads import blas_threads
from svmopt.backends import Backend, Request, Step, resolve
from svmopt.backends.native.smo import SMO
from svmopt.backends.request import Monitor
from svmopt.errors import SolverError
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.degenerate import constant_fits
from svmopt.qp.joint import Joint
from svmopt.qp.programme import Judged, Programme, verdict_on
from svmopt.qp.verdict import Verdict
from svmopt.solving.active_set import bounded
from svmopt.solving.best import FAR, Incumbent, better
from svmopt.solving.condition import Conditioned, condition
from svmopt.solving.finish import NEEDED_FLOPS, SPARE_FLOPS, Finisher, trial_flops
from svmopt.solving.history import History, Recorder
from svmopt.solving.polish import NEAR
from svmopt.solving.settings import Settings, with_values_kept
from svmopt.solving.stages import box_is_active, narrowed, refuse_if_infeasible, stages, start_after
from svmopt.solving.status import Status, status_of

NOT_RUN = "not run"  # in place of the last word of a backend that was not needed
_REFERENCE_GAP = 1e-11  # far below any tolerance that a lent bound is asked to judge


class Run:
    """One backend on one problem. After `drive`, its attributes are the result."""

    def __init__(self, qp: Programme, backend: Backend, settings: Settings) -> None:
        self.qp = qp
        self.backend = backend
        self.settings = settings
        self.history = History(settings.unit, settings.watchers)
        self.timings = dict.fromkeys(("build", "solve", "polish", "certify"), 0.0)
        self.iterations = 0
        self.attempts = 0
        self.step = Step(None, 0, NOT_RUN)  # the backend's last word
        self._incumbent = Incumbent(settings.tol)
        self._finisher = Finisher(backend, self._incumbent, settings.deadline)
        self._charged = self.history.began
        self.lacks_multipliers = False  # whether the backend gave a point without them
        self._lent: Array | None = None  # multipliers, for such a backend

    @property
    def best(self) -> Judged | None:
        """The point to return."""
        return self._incumbent.best

    @property
    def own(self) -> Judged | None:
        """The best point before polish."""
        return self._incumbent.own

    @property
    def solved(self) -> bool:
        """Whether the best point meets the tolerance."""
        return self._incumbent.solved

    @property
    def settled(self) -> bool:
        """Whether there is no more to do. With polish on, f must be right as well as the gap."""
        if self.best is None or not self.solved:
            return False
        return not self.settings.polish or self.best.settles(self.settings.tol)

    @property
    def status(self) -> Status:
        """How the run stands now."""
        at_limit = self.step.at_limit or self._out_of_iterations
        return status_of(self.solved, bool(self.qp.gram.definite), self.settings.deadline, at_limit)

    @property
    def _out_of_iterations(self) -> bool:
        return self.iterations >= (self.settings.max_iter or math.inf)

    @property
    def _stopped(self) -> bool:
        return self._out_of_iterations or self.history.stop_asked or self.settings.deadline.passed

    @property
    def _bare(self) -> bool:
        """Whether a general solver gets the problem just as it was stated."""
        return (not self.settings.assist and not self.backend.native) or self._from_data

    @property
    def _from_data(self) -> bool:
        return self.settings.data is not None

    def _charge(self, account: str) -> None:
        now = clock()
        self.timings[account] += now - self._charged
        self._charged = now

    def drive(self) -> None:
        """Run the backend through the problem's stages until one settles it."""
        self.backend.admit(cast(Canonical, self.qp))  # it checks a joint one only if it takes it
        if isinstance(self.qp, Canonical):
            self.qp = with_values_kept(self.qp, self.backend, self.settings.deadline)
            self._admit_kernel(self.qp)
        self._charge("build")
        if self._fits_in_tube():
            return
        reached = None
        for stage in self._stages():
            start = self.settings.start if reached is None else start_after(reached, stage)
            reached = self._run_stage(stage, start)
            if reached is None or not self._needs_next_stage(reached):
                break
        for _ in range(2):  # a point with β = 0 narrows nothing, and the next one may
            if reached is not None and self._needs_narrowing(reached) and not self._stopped:
                reached = self._run_stage(narrowed(reached, self.settings.tol), reached.point)
        if self.best is None and self._stopped:
            self.adopt(verdict_on(self.qp, Point(self.qp.centre()), math.inf))
        if self.best is None:
            raise SolverError(
                f"backend {self.backend} gave no usable point ({self.step.status}); "
                'scale X, lower C, or try backend="auto"'
            )

    def adopt(self, verdict: Judged) -> None:
        """Take in a point that no step of the backend gave."""
        self._incumbent.offer_own(verdict)

    def _admit_kernel(self, qp: Canonical) -> None:
        self.backend.admit_kernel(qp)

    def _fits_in_tube(self) -> bool:
        """Settle a regression that a constant fits: no relative gap gets to an optimum of 0."""
        qp = self.qp
        if not (isinstance(qp, Canonical) and constant_fits(qp)):
            return False
        verdict = verdict_on(qp, Point(qp.centre()))
        if verdict.vanished:
            self._incumbent.offer_own(verdict)
            self.history.add(0, 0.0, 0.0, 0.0)
        return verdict.vanished

    def _stages(self) -> Iterable[Programme]:
        qp = self.qp
        if isinstance(qp, Joint) and self.backend.native:  # `newton` raises its own stiffness
            direct = True
        elif isinstance(qp, Canonical) and qp.hard:
            direct = self._bare and self.backend.takes_infinite_bounds() and qp.separating
        else:  # iterations that the caller counts go to the problem itself
            direct = not self.settings.assist or self.settings.max_iter is not None
        direct |= self._from_data
        return [qp] if direct else stages(qp, self.backend.reach(cast(Canonical, qp)))

    def _needs_next_stage(self, reached: Judged) -> bool:
        if self.solved:
            return False
        if isinstance(self.qp, Canonical) and self.qp.hard:
            refuse_if_infeasible(self.qp, cast(Verdict, reached))
        if self._stopped or reached.error > FAR:  # one that is lost here does no better further on
            return False
        # A general solver may yet do better on the problem itself than its stage's point does.
        return box_is_active(reached) or not (self.backend.native or self.qp.hard)

    def _needs_narrowing(self, reached: Judged) -> TypeGuard[Verdict]:
        """Whether this is a hard tube's solution, but for rows that lie a hair outside."""
        qp = self.qp
        if not (isinstance(qp, Canonical) and qp.hard and not qp.separating):
            return False
        stated = np.array_equal(cast(Verdict, reached).qp.p, qp.p)
        return stated and not self.solved and not box_is_active(reached)

    def _run_stage(self, stage: Programme, start: Point | None) -> Judged | None:
        """Take steps until the problem is solved, or this stage is. Returns its best point."""
        as_stated = self._bare or self.backend.native
        units = Conditioned(stage) if as_stated else condition(stage)
        request = self._request(stage, units, start)
        self._charge("build")
        reached = None
        steps = cast(Generator[Step, None, None], self._steps(units.qp, request))
        with contextlib.closing(steps):
            for step in steps:
                self._charge("solve")
                self.step = step
                self.iterations = request.done + step.iterations
                self.attempts += step.status != "running"
                verdict = self._judge(stage, step.point and units.back(step.point), request.monitor)
                reached = verdict if better(verdict, reached) else reached
                if self._ends_stage(stage, reached):
                    break
        self._charge("solve")
        self._finish(reached)
        return reached

    def _steps(self, qp: Programme, request: Request) -> Iterator[Step]:
        if isinstance(qp, Joint):
            return self.backend.run_joint(qp, request)
        return self.backend.run(qp, request)

    def _request(self, stage: Programme, units: Conditioned, start: Point | None) -> Request:
        settings = self.settings
        if start is not None and not self.backend.native:  # general solvers want b and w too
            start = verdict_on(stage, Point(start.beta, start.w), math.inf).point
        return Request(
            tol=settings.tol,
            start=units.forth(start),
            max_iter=None if settings.max_iter is None else settings.max_iter - self.iterations,
            tighten=settings.assist,
            done=self.iterations,
            monitor=self._monitor(),
            polish=settings.polish,
            data=settings.data,
        )

    def _monitor(self) -> Monitor:
        return Recorder(self.history, self.settings.deadline)

    def _ends_stage(self, stage: Programme, reached: Judged | None) -> bool:
        """Whether to ask for no more steps. Between two attempts, polish may make them needless."""
        if self.settled or self._stopped:
            return True
        if reached is not None and reached.at_floor:  # no solver can improve on it
            return True
        attempt_ended = self.step.status != "running" and not self.backend.exact_bounds
        # Under a kernel, `smo` sharpens f for less than the faces that polish would factor.
        goes_on = isinstance(self.backend, SMO) and not self.qp.gram.linear
        if attempt_ended or (self.solved and not goes_on):
            self._polish(reached, None)
        if self.solved or reached is None or stage is self.qp:
            return self.settled
        outgrown = box_is_active(reached) or self._needs_narrowing(reached)
        return outgrown and reached.error <= self.settings.tol

    def _finish(self, reached: Judged | None) -> None:
        """Polish with a full budget, unless all it can do is to add digits."""
        settled = self.settled
        if settled and self.best is not self.own:
            return
        if self.history.stop_asked and (reached is None or reached.error >= NEAR):
            return  # from so far, polish would be the solve that was just stopped
        exact = self.backend.exact_bounds or (reached is not None and reached.at_floor)
        self._polish(reached, SPARE_FLOPS if settled and exact else NEEDED_FLOPS)

    def _judge(self, stage: Programme, point: Point | None, monitor: Monitor) -> Judged | None:
        """Certify a point on its stage, and keep it if it is the best yet on the whole problem."""
        if point is None or not (bounded(point.beta) and bounded(point.w)):
            monitor.verdict = None
            return None
        verdict, staged = self._verdicts(stage, point, monitor)
        monitor.error = staged.error
        self._record(verdict)
        self._incumbent.offer_own(verdict)
        self._charge("certify")
        return staged

    def _verdicts(self, stage: Programme, point: Point, monitor: Monitor) -> tuple[Judged, Judged]:
        """On the whole problem, and on the stage. The backend is shown the second."""
        if not len(point.beta):
            point = Point(self._in_place_of_multipliers(), point.w)
        sought = self._finisher.sought
        verdict = verdict_on(self.qp, point, sought)
        staged = verdict if stage is self.qp else verdict_on(stage, point, math.inf)
        monitor.verdict = cast(Verdict, staged)
        return self._finisher.incumbent.joined(verdict, sought), staged

    def _in_place_of_multipliers(self) -> Array:
        self.lacks_multipliers = True
        if self._lent is None:
            self._lent = reference_multipliers(self.qp, self.settings.deadline)
        return self._lent

    def _polish(self, reached: Judged | None, flops: float | None) -> None:
        """Polish the canonical QP's point. With no `flops`, it is a trial between two attempts."""
        qp = self.qp
        wanted = self.settings.polish and not self.lacks_multipliers  # or it is a second solver
        if wanted and isinstance(qp, Canonical) and qp.gram.definite:
            budget = flops or trial_flops(qp)
            self._finisher.polish(qp, cast("Verdict | None", reached), budget, self._polished)
            self._charge("polish")

    def _polished(self, verdict: Judged) -> None:
        self._record(verdict)

    def _record(self, verdict: Judged) -> None:
        certificate = verdict.certificate
        self.history.add(self.iterations, certificate.primal, certificate.dual, certificate.gap)


Runner: TypeAlias = Callable[[Programme, Backend, Settings], Run]


def drive(qp: Programme, backend: Backend, settings: Settings, runner: Runner = Run) -> Run:
    """Solve a programme on a backend that is loaded."""
    # Native solvers run their own threads, and idle BLAS threads would spin against them.
    with blas_threads(1) if backend.native else contextlib.nullcontext():
        run = runner(qp, backend, settings)
        run.drive()
    return run


def reference_multipliers(qp: Programme, deadline: Deadline) -> Array:
    """A near-optimal β, whose dual bound judges a model that has no multipliers of its own."""
    best = drive(qp, resolve("auto"), Settings(tol=_REFERENCE_GAP, deadline=deadline)).best
    assert best is not None
    return np.asarray(best.beta)
