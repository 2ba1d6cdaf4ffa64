"""The function that Python calls: it loads machine code from the disk, or else compiles it."""

import contextlib
import gc
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding
from numba.core import caching, config, event, serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.misc.appdirs import AppDirs

from svmopt.arrays.compile_cache import Entry, Folders, announce, folders
from svmopt.arrays.numba_internals.pipeline import Pipeline

# numba compiles its own subroutines, such as the one for x**n, with the options of their first
# caller, and then hands them to every caller. So svmopt's loops have a set of their own.
_subroutines: dict[Any, Any] = {}


def cache_folders() -> Folders:
    """Where compiled loops are kept, by numba's settings."""
    return folders(config.CACHE_DIR, Path(AppDirs("numba", appauthor=False).user_cache_dir))


def _symbols(library: Any) -> list[str]:
    """The C functions that a library's machine code calls."""
    declared = (each.name for each in library._final_module.functions if each.is_declaration)
    return [name for name in declared if not name.startswith("llvm.")]


class _Cache(caching.NullCache):
    """Sealed entries in place of numba's cache of a function."""

    def __init__(self, function: Callable[..., Any], locks: contextlib.ExitStack) -> None:
        self._function = function
        self._locks = locks

    def _entry(self, signature: Any, codegen: Any) -> Entry:
        settings = config.OPT, config.BOUNDSCHECK
        target = sys.implementation.cache_tag, codegen.magic_tuple(), settings
        variant = repr((signature, target)).encode()
        if closure := self._function.__closure__:
            variant += serialize.dumps([cell.cell_contents for cell in closure])
        return Entry(self._function, cache_folders(), variant)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled function, or None if numba must compile it."""
        entry = self._entry(signature, context.codegen())
        code = entry.read()
        if code is None:
            announce()
            context.refresh()  # here, since it need not keep another process waiting
            self._locks.enter_context(entry.locked())
            code = entry.read()
        if code is None:
            return None
        symbols, state = pickle.loads(code)
        # Readying numba's compiler takes as long as the rest of a first fit, and few loops need it.
        if not all(map(llvmlite.binding.address_of_symbol, symbols)):
            context.refresh()
        return CompileResult._rebuild(context, *state)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Keep a compiled function, unless it holds an address in this process."""
        if not compiled.library.has_dynamic_globals:
            code = serialize.dumps((_symbols(compiled.library), compiled._reduce()))
            self._entry(signature, compiled.codegen).write(code)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A compilation makes millions of objects, which Python would search again and again."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Loop(CPUDispatcher):
    """A numba function with svmopt's disk cache, which shares no code with other people's."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.py_func.is_whole_pass = True  # so other loops call it, and do not inline it
        self._locks = contextlib.ExitStack()  # an entry's, from a miss until its code is saved
        self._cache = _Cache(self.py_func, self._locks)

    @property
    def _numba_type_(self) -> Any:
        """To another loop this one is a helper. So no process waits for a lock while it has one."""
        return self.typingctx.resolve_value_type(self.py_func)

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, self._locks, _collector_paused():
            shared = self.targetctx.cached_internal_func
            try:
                self.targetctx.cached_internal_func = _subroutines
                return super().compile(signature)
            finally:
                self.targetctx.cached_internal_func = shared


def dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """What `numba.jit(**options)` makes of a function, but as a `_Loop`."""
    flags = {name: value for name, value in options.items() if name != "pipeline_class"}
    return _Loop(function, targetoptions=flags, pipeline_class=Pipeline)


def is_switched_off() -> bool:
    """Whether NUMBA_DISABLE_JIT is set."""
    return bool(config.DISABLE_JIT)


class _CompilerWatch(event.Listener):
    """Follows the compiler's lock, which a compilation takes again for each that it needs."""

    def __init__(self, started: Callable[[], None], ended: Callable[[], None]) -> None:
        self._started = started
        self._ended = ended
        self._depth = 0

    def on_start(self, _: object) -> None:
        self._depth += 1
        if self._depth == 1:
            self._started()

    def on_end(self, _: object) -> None:
        if self._depth == 0:  # it began before the watch did
            return
        self._depth -= 1
        if self._depth == 0:
            self._ended()


def watch_compiler(started: Callable[[], None], ended: Callable[[], None]) -> None:
    """Be told when some thread begins to compile or load code, and when none does any more."""
    event.register("numba:compiler_lock", _CompilerWatch(started, ended))
