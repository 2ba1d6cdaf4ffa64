"""`@svmopt.backend`: a function of the explicit QP, or of the data, as a backend."""

import contextlib
import inspect
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeAlias, overload

import numpy as np

from svmopt.arrays.checks import as_vector
from svmopt.arrays.jit import clock
from svmopt.backends.adapters import data_form
from svmopt.backends.adapters.data_form import DATA, Data
from svmopt.backends.base import Adapter, check_options
from svmopt.backends.request import Report, Request, Step
from svmopt.errors import InputError, SolverError, UnavailableError, UnsupportedError
from svmopt.qp.canonical import Canonical, Point
from svmopt.qp.forms import EXPLICIT_EXTENSIONS, QP

Given: TypeAlias = QP | Data  # what the function is called with

# With neither `max_iter` nor `time_limit`, a generator is ended at the first of these counts.
# From the second on, it is ended at so many times the count that gave its best gap.
_MOST_YIELDS = 100_000
_PATIENCE = 1_000
_STALL = 10

# Certifying after each 1/16 more iterates costs O(log k) certificates and wastes at most 6%.
_SPACING = 16


@dataclass(frozen=True, init=False, repr=False)
class Custom(Adapter):
    """A function of a `QP` or of `Data`. Options other than `form` are its keyword arguments."""

    limits = "stops at the function's next yield, or when it returns"
    dense_copies = 3

    function: Callable[..., Any] = field(default=print, repr=False)
    name: str = field(default="custom", repr=False)  # type: ignore[misc]
    accepts: tuple[str, ...] = field(default=(), repr=False)  # type: ignore[misc]

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        object.__setattr__(self, "__doc__", self.function.__doc__)

    def __call__(self, qp: Given, **options: Any) -> Any:
        """The function itself, with no driver."""
        return self.function(qp, **{**self.settings, **options})

    def __repr__(self) -> str:
        return f"<backend {self}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The decorator took the function's name, so `pickle` alone could not find it again.
        import cloudpickle

        options = self.options() | {"accepts": self.accepts}
        return restored, (cloudpickle.dumps((self.function, options)), self.name)

    def __deepcopy__(self, _: object) -> "Custom":
        return self

    def version(self) -> str:
        return ""

    def _keywords(self) -> dict[str, inspect.Parameter]:
        """The function's parameters after the first."""
        try:
            return dict(list(inspect.signature(self.function).parameters.items())[1:])
        except ValueError:  # a compiled function may have no signature
            return {"options": inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)}

    def all_options(self) -> dict[str, Any]:
        keywords = self._keywords().values()
        defaults = {each.name: each.default for each in keywords if each.default is not each.empty}
        return defaults | dict(self.settings)

    def with_options(self, **options: Any) -> Self:
        keywords = self._keywords()
        if not any(each.kind is each.VAR_KEYWORD for each in keywords.values()):
            check_options(self.name, options, ["form", *keywords])
        return super().with_options(**options)

    @property
    def takes_seed(self) -> bool:
        return "seed" in self._keywords()

    @property
    def from_data(self) -> bool:
        return self.form == DATA

    @property
    def gives_multipliers(self) -> bool | None:
        return True if self.form in ("dual", "factored") else None

    def stores(self, qp: Canonical) -> bool:
        return not self.from_data and super().stores(qp)

    def shares(self, qp: Canonical, solves: int) -> bool:
        return not self.from_data and super().shares(qp, solves)

    def admit(self, qp: Canonical) -> None:
        if self.from_data and (lack := data_form.lack(qp)):
            raise UnsupportedError(
                f"backend {self.name} takes the data form, which states classification and "
                f'regression at a finite C, but not {lack}; use form="dual", or backend="auto"'
            )
        super().admit(qp)

    def _advice_without(self, extension: str) -> str:
        return f'if it can, mark it with accepts="{extension}", or else use backend="auto"'

    def check(self, qp: Canonical) -> None:
        if self.form_for(qp) not in ("dual", DATA) and not qp.gram.linear:
            raise UnsupportedError(
                f"backend {self.name} takes the {self.form} form, which needs a linear kernel; "
                'use form="dual", or backend="auto"'
            )
        super().check(qp)

    def run(self, qp: Canonical, request: Request) -> Iterator[Step]:
        given = request.data if self.from_data else self._sealed(qp, request)
        seconds = 0.0
        began = clock()
        with contextlib.closing(self._steps(given, request)) as steps:
            for step in steps:
                seconds += clock() - began
                yield replace(step, report=Report({}, seconds, step.iterations, self.form_for(qp)))
                began = clock()

    def _sealed(self, qp: Canonical, request: Request) -> QP:
        form = self.stated(qp)
        began = clock()
        form = form.sealed()
        request.monitor.excuse(clock() - began)
        return form

    def _steps(self, form: Given, request: Request) -> Generator[Step, None, None]:
        result = self._guarded(self, form)
        if not isinstance(result, Iterator):
            yield Step(self._point(form, result), 1, "returned", claimed=True)
            return
        try:
            yield from self._follow(form, result, request)
        finally:
            self._guarded(getattr(result, "close", lambda: None))

    def _follow(self, form: Given, iterates: Iterator[Any], request: Request) -> Iterator[Step]:
        """Offer ever sparser iterates, and always the last."""
        unbounded = request.max_iter is None and not request.timed
        done = 0
        due = 1  # the next iterate to certify
        latest = None
        best = math.inf
        best_at = 0
        while True:
            value, ended = self._guarded(_advance, iterates)
            if ended:
                last = latest if value is None else value
                yield Step(self._point(form, last), done, "returned", claimed=True)
                return
            done += 1
            latest = value
            capped = unbounded and done >= _MOST_YIELDS
            stalled = unbounded and done >= max(_PATIENCE, _STALL * best_at)
            if capped or stalled or request.spent(done):
                word = "stalled" if stalled else "stopped"
                yield Step(self._point(form, latest), done, word, at_limit=capped)
                return
            if done >= due:
                yield Step(self._point(form, latest), done)
                due = done + 1 + done // _SPACING
                if request.monitor.error < best:
                    best = request.monitor.error
                    best_at = done

    def _guarded(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Run the user's code. It may refuse a problem; any other error is the solver's."""
        try:
            return call(*arguments)
        except (UnsupportedError, UnavailableError, MemoryError):
            raise
        except Exception as error:
            kind = type(error).__name__
            raise SolverError(f"backend {self.name} raised {kind}: {error}") from error

    def _point(self, form: Given, value: Any) -> Point:
        try:
            return form.point(value) if isinstance(form, Data) else _point_of(form, value)
        except InputError as error:
            raise SolverError(
                f"backend {self.name} gave no usable point of the {self.form} form: {error}"
            ) from None


def _point_of(form: QP, value: Any) -> Point:
    paired = isinstance(value, tuple) and len(value) == 2 and not np.isscalar(value[0])
    x, z = value if paired else (value, None)
    if x is None:
        raise InputError("it must return or yield x, and gave None")
    z = None if z is None or form.h is None else as_vector(z, len(form.h), "z")
    return form.point(as_vector(x, len(form.q), "x"), z)


def _advance(iterates: Iterator[Any]) -> tuple[Any, bool]:
    """The next iterate and False; or at the end, what the generator returned and True."""
    try:
        return next(iterates), False
    except StopIteration as end:
        return end.value, True


def restored(pickled: bytes, name: str) -> Custom:
    import cloudpickle

    function, options = cloudpickle.loads(pickled)
    return Custom(function=function, name=name, **options)


def _extensions(accepts: Any) -> tuple[str, ...]:
    """A user's `accepts`, checked."""
    names = tuple(accepts) if isinstance(accepts, list | tuple | set) else (accepts,)
    if not all(name in EXPLICIT_EXTENSIONS for name in names):
        known = " or ".join(map(repr, EXPLICIT_EXTENSIONS))
        raise InputError(f"accepts must be {known}, or a list of them, not {accepts!r}")
    return names


@overload
def backend(
    function: Callable[..., Any],
    /,
    *,
    form: str | None = ...,
    name: str | None = ...,
    accepts: str | Sequence[str] | None = ...,
    **options: Any,
) -> Custom: ...
@overload
def backend(
    *,
    form: str | None = ...,
    name: str | None = ...,
    accepts: str | Sequence[str] | None = ...,
    **options: Any,
) -> Callable[[Callable[..., Any]], Custom]: ...
def backend(
    function: Any = None,
    /,
    *,
    form: str | None = None,
    name: str | None = None,
    accepts: str | Sequence[str] | None = None,
    **options: Any,
) -> Any:
    """Make a backend of a function of the explicit `QP` in the given form, by default the dual.

    The function returns x, or yields x as it goes; then the driver owns stopping, the clock and
    the history. In the primal form it may give (x, z), z being the multipliers of Gx ≤ h.
    With `form="data"` it gets `Data` in place of a `QP`, and gives dict(w=, b=) or dict(alpha=).
    It gets only the five classic models, unless it `accepts` more, such as "curvature" (a squared
    loss) or "l1". Other keywords are passed on to it. A backend that is marked again keeps its
    name, form, `accepts` and keywords, but for those that are given.
    """
    if function is None:
        return partial(backend, form=form, name=name, accepts=accepts, **options)
    if not callable(function):
        raise InputError(
            f'svmopt.backend marks a function, not {function!r}; name a form as form="dual"'
        )
    marked = function
    if not isinstance(marked, Custom):
        own_name = getattr(function, "__name__", type(function).__name__)
        marked = Custom(function=function, form="dual", name=own_name)
    return Custom(
        function=marked.function,
        name=name or marked.name,
        form=marked.form if form is None else form,
        accepts=marked.accepts if accepts is None else _extensions(accepts),
        **{**marked.settings, **options},
    )
