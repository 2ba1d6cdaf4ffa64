"""What a backend is: frozen options, a few declarations, and one method, `run`."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self, cast

from svmopt.arrays.checks import as_number
from svmopt.arrays.memory import require_memory
from svmopt.backends.request import BatchRequest, Monitor, Request, Step
from svmopt.errors import InputError, UnavailableError, UnsupportedError
from svmopt.kernels.definite import LARGEST_TEST
from svmopt.kernels.gram import Gram
from svmopt.kernels.storing import Demand, worth_storing
from svmopt.qp.canonical import Canonical
from svmopt.qp.forms import QP, check_form, explicit, leanest_form, smaller_choice
from svmopt.qp.joint import Joint
from svmopt.qp.outputs import Outputs, Settles
from svmopt.qp.pairwise import Answers, Pairwise

__all__ = ["DEFAULT_MEMORY", "Adapter", "Backend", "BatchRequest", "Monitor", "Request", "Step"]

DEFAULT_MEMORY = 2048  # MiB that kernel values may be kept in
_REACH = 1e6  # of stiffness; beyond it, most solvers need a start from a smaller C

# What `Canonical.extensions` may name, in a user's words.
EXTENSIONS = {
    "curvature": "a squared loss",
    "l1": "an L1 penalty",
    "groups": "boxes and groups of its own, from svmopt.canonical",
    "multiclass": "Crammer and Singer's joint multiclass loss",
    "margins": "a margin other than 1, or an epsilon for each row",
    "quantile": "a quantile other than 0.5",
    "constraints": "constraints on w",
    "mixed": "curvature on only some of its variables",
}

# The solvers that come with svmopt only where they have a wheel, and what it takes to build them.
_TO_BUILD = {
    "cvxopt": "a C compiler, BLAS, LAPACK and SuiteSparse",
    "osqp": "a C++ compiler and git",
    "cvxpy": "a C++ compiler and git, for OSQP",
}


def _how_to_install(package: str) -> str:
    advice = f"try: pip install {package}"
    if package in _TO_BUILD:
        advice += f" (without a wheel for this Python and system, that needs {_TO_BUILD[package]})"
    return advice


def check_options(name: str, options: Mapping[str, Any], known: Sequence[str]) -> None:
    """Refuse an option that the named backend does not have."""
    if unknown := sorted(set(options) - set(known)):
        takes = ", ".join(known) or "none"
        raise InputError(f"backend {name} has no option {unknown[0]!r}; it takes {takes}")


@dataclass(frozen=True)
class Backend:
    """A way to solve the canonical QP. Subclass it, or see `svmopt.backend` for a function."""

    name: ClassVar[str]
    modules: ClassVar[tuple[str, ...]] = ()  # imported before the clock starts
    limits: ClassVar[str] = "stops within one iteration"  # at a time limit or Ctrl-C
    default_tol: ClassVar[float] = 1e-6
    native: ClassVar[bool] = False  # needs no conditioning, and runs its own threads
    exact_bounds: ClassVar[bool] = False  # α is exactly at its bounds off the margin
    indefinite: ClassVar[bool] = False  # takes a kernel that is not positive semidefinite
    accepts: ClassVar[tuple[str, ...]] = ()  # of EXTENSIONS; it is handed no problem with another

    def __str__(self) -> str:
        """The string that selects this backend with these options."""
        options = ",".join(
            f"{name}={str(value).lower() if isinstance(value, bool) else value}"
            for name, value in self.options().items()
        )
        return f"{self.name}:{options}" if options else self.name

    def options(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        given = ((item, getattr(self, item.name)) for item in fields(self) if item.repr)
        return {item.name: value for item, value in given if value != item.default}

    def all_options(self) -> dict[str, Any]:
        """What its solver is given whatever the problem, defaults included."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.repr}

    def with_options(self, **options: Any) -> Self:
        """This backend with some of its options changed."""
        check_options(self.name, options, [item.name for item in fields(self)])
        return replace(self, **options)

    @property
    def takes_seed(self) -> bool:
        """Whether it has the option `seed`."""
        return any(item.name == "seed" for item in fields(self))

    @property
    def from_data(self) -> bool:
        """Whether it works from `request.data`, which is neither conditioned nor staged."""
        return False

    @property
    def gives_multipliers(self) -> bool | None:
        """Whether its points have a β on linear problems too; None if only a run can tell."""
        return True if self.exact_bounds else None

    def load(self) -> None:
        """Import the solver, or say how to install it."""
        for module in self.modules:
            try:
                importlib.import_module(module)
            except ImportError as error:
                advice = _how_to_install(module.partition(".")[0])
                raise UnavailableError(
                    f"backend {self.name} cannot import {module} ({error}); {advice}"
                ) from error

    def version(self) -> str:
        """The version of the package that does the solving."""
        self.load()
        package = self.modules[0].partition(".")[0] if self.modules else "svmopt"
        return str(getattr(importlib.import_module(package), "__version__", ""))

    def admit(self, qp: Canonical) -> None:
        """Raise `UnsupportedError` for a problem that this backend does not accept, or `check`."""
        for extension in qp.extensions:
            if extension not in self.accepts:
                raise UnsupportedError(
                    f"backend {self.name} does not take a problem with {EXTENSIONS[extension]}; "
                    f"{self._advice_without(extension)}"
                )
        self.check(qp)

    def _advice_without(self, extension: str) -> str:
        return 'use backend="auto"'

    def admit_kernel(self, qp: Canonical) -> None:
        """The same for a kernel that is not positive semidefinite. The test may compute K."""
        bounded = not qp.hard and qp.curvature is None  # or else there may be no minimum at all
        if qp.gram.definite or (self.indefinite and bounded):
            return
        fault = "is indefinite (not positive semidefinite), so the problem is not convex"
        if qp.gram.definite is None:
            fault = f"may be indefinite, and above {LARGEST_TEST:,} rows it is too large to test"
        needed = "a finite C" if qp.hard else "the plain hinge"
        remedy = 'backend="smo"' if bounded else f'{needed}, with backend="smo",'
        raise UnsupportedError(f"the kernel matrix {fault}; {remedy} finds a stationary point")

    def check(self, qp: Canonical) -> None:
        """Raise `UnsupportedError`, naming another backend, if this one cannot take the problem."""

    def reach(self, qp: Canonical) -> float:
        """The `stiffness` above which the driver should approach the problem's C in stages."""
        return _REACH

    def stores(self, qp: Canonical) -> bool:
        """Whether the driver should compute the kernel matrix once, for solver and certificate."""
        return not qp.gram.linear

    def caches(self, qp: Canonical) -> float:
        """If it does not, the MiB in which it should keep the columns that they ask for."""
        return 0.0

    def shares(self, qp: Canonical, solves: int) -> bool:
        """Whether so many solves on these rows should compute the kernel matrix once for all."""
        gram = qp.gram
        if solves < 2 or gram.linear:
            return False
        return worth_storing(Demand.whole(gram.n), gram.cost, DEFAULT_MEMORY)

    def takes_infinite_bounds(self) -> bool:
        """Whether a hard margin may arrive as it is when the driver's help is off."""
        return not self.native

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        """Yield ever better points. The driver stops asking when one is certified.

        Being resumed means that the last point was not good enough. Return when no better
        can be had. When `request.spent`, yield the current point.
        """
        raise NotImplementedError

    def run_joint(self, qp: Joint, request: Request) -> Iterator[Step]:
        """`run` for the joint problem, in a backend that `accepts` "multiclass"."""
        return self.run(cast(Canonical, qp), request)  # which suits one that asks for a form

    def takes_many(self, gram: Gram, classes: int) -> bool:
        """Whether `run_many` suits the pairs of so many classes on these rows."""
        return False

    def run_many(self, problems: Pairwise, request: BatchRequest) -> Answers | None:
        """A point for each of many small problems; None leaves them all to `run`."""
        return None

    def groups_outputs(self, outputs: Outputs) -> list[range]:
        """The groups in which `run_outputs` takes these; none leaves them all to `run`."""
        return []

    def run_outputs(
        self, outputs: Outputs, some: range, request: BatchRequest, settles: Settles
    ) -> None:
        """Offer points of one group's outputs. Each that none `settles` is left to `run`."""

    def tolerance(self, tol: Any) -> float:
        """A caller's `tol`, checked; for None, this backend's default."""
        return self.default_tol if tol is None else as_number(tol, "tol", above=0)

    def require_matrices(self, qp: Canonical, size: int, copies: float) -> None:
        """Refuse a problem if `copies` dense matrices of order `size` would not fit."""
        what = f"backend {self.name}, on {qp.gram.n:,} rows,"
        require_memory(copies * size**2, what, smaller_choice(qp))


@dataclass(frozen=True, init=False, repr=False)
class Adapter(Backend):
    """A backend for a solver that takes matrices. Options it does not name go to the solver."""

    linear_form: ClassVar[str] = "primal"
    dense_copies: ClassVar[float] = 6  # of P that the solver holds at its peak, in the dual form

    form: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)

    def __init__(self, **options: Any) -> None:
        for item in fields(self):
            if item.name != "settings":
                object.__setattr__(self, item.name, options.pop(item.name, item.default))
        object.__setattr__(self, "settings", options)
        if self.form is not None and not self.from_data:
            check_form(self.form)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options().items())
        return f"{type(self).__name__}({options})"

    def options(self) -> dict[str, Any]:
        return super().options() | dict(self.settings)

    def all_options(self) -> dict[str, Any]:
        return dict(self.settings)

    def with_options(self, **options: Any) -> Self:
        own = {item.name: getattr(self, item.name) for item in fields(self)}
        settings = own.pop("settings")
        return type(self)(**{**own, **settings, **options})

    def stated(self, qp: Canonical) -> QP:
        """The matrices that this backend will solve."""
        return explicit(qp, self.form_for(qp))

    def form_for(self, qp: Canonical) -> str:
        """The form that this backend will solve."""
        return self.form or leanest_form(qp, self.linear_form)

    def check(self, qp: Canonical) -> None:
        if self.form_for(qp) == "dual":
            self.require_matrices(qp, qp.m, self.dense_copies)

    def refuse_unknown(self, known: Any) -> None:
        """Raise if a setting's name is not among the solver's."""
        if unknown := sorted(set(self.settings) - set(known)):
            own = [item.name for item in fields(self) if item.repr]
            raise InputError(
                f"backend {self.name} has no setting {unknown[0]!r}; "
                f"it takes {', '.join([*own, *sorted(known)])}"
            )

    def attempts(
        self, request: Request, names: tuple[str, ...], first: float, last: float, factor: float
    ) -> Iterator[dict[str, Any]]:
        """Settings for each attempt: the tolerances `names` tighten, unless the user set them."""
        for accuracy in request.accuracies(first, last, factor):
            yield dict.fromkeys(names, accuracy) | dict(self.settings)
            if any(name in self.settings for name in names):
                return
