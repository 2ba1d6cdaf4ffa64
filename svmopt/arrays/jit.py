"""How loops are compiled, and a clock that stops while they are."""

import functools
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

from numba.extending import register_jitable

from svmopt.arrays import numba_internals
from svmopt.errors import UnavailableError

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    **numba_internals.PIPELINE_OPTIONS,
}
_LOOP_OPTIONS = {**OPTIONS, "nopython": True, "nogil": True}


def jit(function: F) -> F:
    """Compile a loop that Python calls. It releases the GIL and is cached on disk."""
    # Loops call BLAS and use LLVM's instructions, which Python cannot.
    if numba_internals.is_switched_off():

        @functools.wraps(function)
        def refuse(*_: Any, **__: Any) -> NoReturn:
            raise UnavailableError("svmopt's loops must be compiled; unset NUMBA_DISABLE_JIT")

        return cast(F, refuse)
    return cast(F, numba_internals.dispatcher(inner(function), _LOOP_OPTIONS))


def inner(function: F) -> F:
    """Compile a helper into the loops that call it. From Python it stays plain Python."""
    return cast(F, register_jitable(**OPTIONS, forceinline=False)(function))


def inlined(function: F) -> F:
    """Like `inner`, but never left as a call: for a step so short that the call would show."""
    return cast(F, register_jitable(**OPTIONS, forceinline=True)(function))


class _Stopwatch:
    """Adds up the time during which any thread compiles or loads compiled code."""

    def __init__(self) -> None:
        self.since = 0.0
        self.total = 0.0

    def start(self) -> None:
        self.since = time.perf_counter()

    def stop(self) -> None:
        self.total += time.perf_counter() - self.since


_compiling = _Stopwatch()
numba_internals.watch_compiler(_compiling.start, _compiling.stop)


def clock() -> float:
    """Seconds from an arbitrary origin, less all time spent compiling."""
    return time.perf_counter() - _compiling.total
