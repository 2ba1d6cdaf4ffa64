"""When polish may finish a backend's work, and how much it may spend on that."""

import math
from collections.abc import Callable

from svmopt.arrays.deadline import Deadline
from svmopt.arrays.threads import blas_threads
from svmopt.backends import Backend
from svmopt.backends.native.auto import Auto
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.verdict import Verdict, judge
from svmopt.solving.best import Incumbent
from svmopt.solving.mend import mend
from svmopt.solving.polish import NEAR, Budget, polish, worth_polishing
from svmopt.solving.sparse_polish import polish_with_l1, pruned

Listener = Callable[[Verdict], None]

NEEDED_FLOPS = 1e11  # some seconds, where the tolerance is not met without it
_TRIAL_FLOPS = 5e9  # a little, where the backend could go on instead
SPARE_FLOPS = 7e6  # a moment, where it only adds digits


def trial_flops(qp: Canonical) -> float:
    """Between two attempts. Under a kernel, the next attempt would factor K again."""
    return _TRIAL_FLOPS if qp.gram.linear else max(_TRIAL_FLOPS, qp.m**3)


class Finisher:
    """Offers the incumbent what polish makes of a backend's points."""

    def __init__(self, backend: Backend, incumbent: Incumbent, deadline: Deadline) -> None:
        self.backend = backend
        self.incumbent = incumbent
        self.deadline = deadline
        self._last_start: Verdict | None = None
        self._last_flops = 0.0

    @property
    def sought(self) -> float:
        """The gap that is worth a certificate in extended precision: none, once time is up."""
        return math.inf if self.deadline.passed else self.incumbent.tol

    def _start(self, reached: Verdict | None) -> Verdict | None:
        """A named backend must have come near by itself. `auto` answers for the whole solve."""
        near = reached
        if not isinstance(self.backend, Auto):
            own = self.incumbent.own
            near = own if isinstance(own, Verdict) and own.error < NEAR else None
        return near if near is not None and not near.vanished and worth_polishing(near) else None

    def polish(
        self,
        qp: Canonical,
        reached: Verdict | None,
        flops: float,
        kept: Listener,
    ) -> None:
        """Polish, and mend if need be. `reached` is the stage's best; `kept` hears of each gain."""
        near = self._start(reached)
        if near is None or (near is self._last_start and flops <= self._last_flops):
            return
        self._last_start = near
        self._last_flops = flops
        with blas_threads(1):  # it alternates NumPy's BLAS and SciPy's, whose threads would compete
            if qp.penalty.l1:
                self._sparse(qp, near, flops, kept)
            else:
                self._plain(qp, near, flops, kept)

    def _plain(self, qp: Canonical, near: Verdict, flops: float, kept: Listener) -> None:
        incumbent = self.incumbent
        if near.at_floor and flops <= SPARE_FLOPS and self.backend.exact_bounds:
            return  # there are no digits left to add
        verdict = polish(qp, near, self.backend.exact_bounds, Budget(flops, self.deadline))
        if verdict is None:
            return
        if not verdict.meets(incumbent.tol) and verdict.blurred:
            verdict = judge(qp, Point(verdict.beta, verdict.w), self.sought)
        if incumbent.offer(verdict):
            kept(verdict)
        if not incumbent.solved:
            mended = mend(verdict, self.sought, Budget(flops, self.deadline))
            if mended is not None and incumbent.offer(mended):
                kept(mended)

    def _sparse(self, qp: Canonical, near: Verdict, flops: float, kept: Listener) -> None:
        incumbent = self.incumbent
        # Under a pure L1 penalty and a smooth loss, w has as many digits as the gap already.
        sharp = near.at_floor or (qp.curvature is not None and not qp.penalty.l2)
        if sharp and flops <= SPARE_FLOPS and self.backend.exact_bounds:
            return
        verdict = polish_with_l1(qp, near, self.backend.exact_bounds, Budget(flops, self.deadline))
        if verdict is not None and incumbent.offer(verdict):
            kept(verdict)
        best = incumbent.best
        if best is incumbent.own and isinstance(best, Verdict) and not self.backend.exact_bounds:
            sparse = pruned(best, self.sought)
            if sparse.meets(incumbent.tol):  # exact zeros are worth more than digits beyond that
                incumbent.keep(sparse, meets=True)
                kept(sparse)
