"""What CVXPY and qpsolvers share: an inner solver, chosen by name and run in silence."""

import contextlib
from dataclasses import dataclass
from functools import partial
from typing import Any

from svmopt.backends.adapters.foreign_calls import interruptibly
from svmopt.backends.adapters.inner_solvers import DISTRIBUTIONS, INNER_SOLVERS, InnerSolver
from svmopt.backends.adapters.quiet import quietly
from svmopt.backends.adapters.tightening import Attempt, Tightened
from svmopt.backends.base import Step
from svmopt.errors import InputError
from svmopt.qp.forms import EXPLICIT_EXTENSIONS


@dataclass(frozen=True, init=False, repr=False)
class Bridge(Tightened):
    """An adapter for a package that reaches many solvers, of which `solver` names one."""

    accepts = EXPLICIT_EXTENSIONS

    solver: str = "clarabel"

    @property
    def inner_name(self) -> str:
        """The solver's name in lower case."""
        return str(self.solver).lower()

    def inner(self) -> InnerSolver:
        return INNER_SOLVERS.get(self.inner_name, InnerSolver())

    def version(self) -> str:
        """Of the package, and of the solver behind it."""
        from importlib import metadata

        outer = super().version()
        distribution = DISTRIBUTIONS.get(self.inner_name, self.inner_name)
        try:
            return f"{outer}, {distribution} {metadata.version(distribution)}"
        except metadata.PackageNotFoundError:
            return f"{outer}, {distribution} of unknown version"

    def without_warnings(self) -> contextlib.AbstractContextManager[None]:
        """Holds back the warnings that the package gives of a status, which the step reports."""
        return contextlib.nullcontext()

    def tried(self, attempt: Attempt, options: dict[str, Any], first: bool) -> Step:
        """One attempt, in silence. A solver's exception becomes the step's status."""
        call = partial(attempt, options)
        try:
            with quietly(bool(options.get("verbose"))), self.without_warnings():
                return interruptibly(call) if self.inner().ignores_sigint else call()
        except MemoryError:
            raise
        except Exception as error:  # each solver raises its own kinds
            if self.settings and first:
                raise InputError(
                    f"backend {self.name}: {self.solver} failed with {dict(self.settings)}: {error}"
                ) from None
            return Step(None, 0, f"failed: {str(error).strip()}")
