"""How loops are compiled, and a clock that stops while they are."""

import contextlib
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
# Loops get their scratch space from Python, so they need no reference counting (`_nrt`).
OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "_nrt": False}

# numba keys its cache on a function's own file alone, but loops inline code from these.
_SHARED = (
    *(f"core/{name}" for name in ("jit", "rows", "lowlevel", "canonical", "feasible")),
    "certificate",
    "backends/native/smo_loops",
)
_ROOT = Path(__file__).parents[1]
_STAMP = zlib.crc32(b"".join((_ROOT / f"{name}.py").read_bytes() for name in _SHARED))


def _ignoring_os_errors(function: Callable[..., None]) -> Callable[..., None]:
    def quiet(*arguments: Any) -> None:
        with contextlib.suppress(OSError):
            function(*arguments)

    return quiet


def jit(function: F) -> F:
    """Compile a loop that Python calls. It releases the GIL and is cached on disk."""
    function.__qualname__ += f"_{_STAMP:08x}"
    compiled = numba.jit(nogil=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder can be written: compile in each process
        compiled.enable_caching()
        # A full disk should cost the next process a compilation, not this one its result.
        compiled._cache.save_overload = _ignoring_os_errors(compiled._cache.save_overload)
    return cast(F, compiled)


def inner(function: F) -> F:
    """Compile a helper into the loops that call it. From Python it stays plain Python."""
    return cast(F, register_jitable(**OPTIONS)(function))


class _Stopwatch(event.Listener):
    """Adds up the time during which any thread compiles or loads compiled code."""

    def __init__(self) -> None:
        self.depth, self.since, self.total = 0, 0.0, 0.0

    def on_start(self, _: object) -> None:
        if self.depth == 0:
            self.since = time.perf_counter()
        self.depth += 1

    def on_end(self, _: object) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.total += time.perf_counter() - self.since


class _Notice(event.Listener):
    """Tells a person at a terminal, once, why the first call is slow."""

    said = False

    def on_start(self, started: Any) -> None:
        ours = started.data["dispatcher"].py_func.__module__.startswith("svmopt")
        if ours and not self.said and sys.stderr is not None and sys.stderr.isatty():
            self.said = True
            print("svmopt: compiling for this machine, once; a few seconds", file=sys.stderr)

    def on_end(self, _: object) -> None:
        pass


_compiling = _Stopwatch()
event.register("numba:compiler_lock", _compiling)
event.register("numba:compile", _Notice())


def clock() -> float:
    """Seconds from an arbitrary origin, less all time spent compiling."""
    return time.perf_counter() - _compiling.total
