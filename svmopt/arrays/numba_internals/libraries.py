"""From LLVM's instructions to machine code, once for a loop and all its helpers together.

numba optimises each function three times and makes machine code of it, and then does all that
again in each caller, and in each caller's caller.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary


class _Unoptimised(JITCodeLibrary):
    """A library that takes functions as they come."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class HelperLibrary(_Unoptimised):
    """A helper's instructions, which only become machine code as part of a loop."""

    @property
    def codegen(self) -> Any:
        """numba would point the machine code at the function's Python globals. There is none."""
        return SimpleNamespace(set_env=lambda *_: None)

    def finalize(self) -> None:
        self._finalized = True


def _callers_first(library: Any, found: dict[Any, None]) -> list[Any]:
    """The libraries that one needs, at any depth. Each comes before those that it needs itself."""
    for callee in library._linking_libraries:
        if callee not in found:
            if isinstance(callee, HelperLibrary):  # numba's own hold all that they need
                _callers_first(callee, found)
            found[callee] = None
    return list(reversed(found))


class LoopLibrary(_Unoptimised):
    """A loop, with its helpers and the wrapper through which Python calls it."""

    def finalize(self) -> None:
        # The linker takes only what is already called for.
        self._linking_libraries: list[Any] = _callers_first(self, {})
        super().finalize()

    def _optimize_final_module(self) -> None:
        # A private function can drop the arguments that it does not read, which are most.
        for function in self._final_module.functions:
            if not function.is_declaration and b"noinline" in b" ".join(function.attributes):
                function.linkage = "internal"
        builder = self._codegen._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)
