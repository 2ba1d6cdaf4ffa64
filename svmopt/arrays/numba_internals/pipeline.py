"""The steps from a loop's bytecode to its machine code: those of numba's that a loop needs.

Left out are the steps for what allocates or calls into Python: closures, comprehensions, array
expressions, generators, `with`, `try`, and the freeing of variables.
"""

from collections.abc import Callable
from typing import Any

from numba.core import compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager, register_pass

from svmopt.arrays.numba_internals.libraries import HelperLibrary, LoopLibrary
from svmopt.arrays.numba_internals.lowering import Lower

_types: dict[Any, Any] = {}


def forget_types() -> None:
    """End a loop's compilation: other people's code may now change what a call stands for."""
    _types.clear()


class _Remembering:
    """A typing context that answers each question once.

    numba tries every definition of an operator in turn, at each use and in each round of inference.
    """

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def _answer(self, key: Any, question: Callable[..., Any], *arguments: Any) -> Any:
        if (question, key) not in _types:
            _types[question, key] = question(*arguments)
        return _types[question, key]

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        key = function, tuple(arguments), tuple(keywords.items())
        return self._answer(key, self._context.resolve_function_type, function, arguments, keywords)

    def resolve_getattr(self, *arguments: Any) -> Any:
        return self._answer(arguments, self._context.resolve_getattr, *arguments)

    def resolve_setitem(self, *arguments: Any) -> Any:
        return self._answer(arguments, self._context.resolve_setitem, *arguments)

    def resolve_static_getitem(self, value: Any, index: Any) -> Any:
        return self._answer(
            (value, repr(index)), self._context.resolve_static_getitem, value, index
        )


@register_pass(mutates_CFG=True, analysis_only=False)
class _Typing(typed_passes.NopythonTypeInference):
    _name = "svmopt_typing"

    def run_pass(self, state: Any) -> Any:
        context = state.typingctx
        try:
            state.typingctx = _Remembering(context)
            return super().run_pass(state)
        finally:
            state.typingctx = context


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "svmopt_lowering"
    lowering_class = Lower

    def run_pass(self, state: Any) -> Any:
        library = HelperLibrary if state.flags.no_cpython_wrapper else LoopLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().run_pass(state)


_STEPS = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    _Typing,
    typed_passes.PreLowerStripPhis,
    _Lowering,
    typed_passes.NoPythonBackend,
)


class Pipeline(compiler.CompilerBase):
    """The compiler of svmopt's loops and their helpers. Other people's code never meets it."""

    def define_pipelines(self) -> list[Any]:
        steps = PassManager("svmopt")
        for step in _STEPS:
            steps.add_pass(step)
        steps.finalize()
        return [steps]


# Loops get their scratch space from Python, so they need no reference counting.
PIPELINE_OPTIONS = {"pipeline_class": Pipeline, "_nrt": False, "no_cfunc_wrapper": True}
