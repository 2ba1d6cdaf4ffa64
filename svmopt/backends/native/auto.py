"""`auto`: choose a native solver from the problem's shape, and change it if it is slow."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from svmopt.backends.base import DEFAULT_MEMORY, Request, Step
from svmopt.backends.native.newton import Newton
from svmopt.backends.native.smo import SMO
from svmopt.core.canonical import Canonical


@dataclass(frozen=True)
class Auto(SMO):
    """The default backend. `memory` is the most that kernel values may occupy, in MiB."""

    name = "auto"
    reach = Newton.reach

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        chosen = Newton() if qp.gram.linear else SMO(self.memory)
        for step in chosen.run(qp, request):
            yield replace(step, solver=chosen.name)
