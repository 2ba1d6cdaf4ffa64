"""The steps from a loop's bytecode to its machine code: those of numba's that a loop needs.

Left out are the steps for what allocates or calls into Python: closures, comprehensions, array
expressions, generators, `with`, `try`, and the freeing of variables.
"""

from typing import Any

from numba.core import analysis, compiler, ir_utils, ssa, typed_passes, untyped_passes
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass

from svmopt.arrays.numba_internals.inference import Remembering
from svmopt.arrays.numba_internals.libraries import HelperLibrary, LoopLibrary


@register_pass(mutates_CFG=True, analysis_only=False)
class _Analysis(FunctionPass):
    """From bytecode to typed statements. As passes, most steps would also find all lifetimes."""

    _name = "svmopt_analysis"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        untyped_passes.TranslateByteCode().run_pass(state)
        untyped_passes.FixupArgs().run_pass(state)
        analysis.rewrite_semantic_constants(state.func_ir, state.args)
        analysis.dead_branch_prune(state.func_ir, state.args)
        untyped_passes.GenericRewrites().run_pass(state)
        function = ssa.reconstruct_ssa(state.func_ir)
        function._definitions = ir_utils.build_definitions(function.blocks)
        context = state.typingctx
        state.typingctx = Remembering(context)
        typed_passes.NopythonTypeInference().run_pass(state)
        state.typingctx = context
        typed_passes.PreLowerStripPhis()._strip_phi_nodes(function)
        function._definitions = ir_utils.build_definitions(function.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "svmopt_lowering"

    @property
    def lowering_class(self) -> Any:
        from svmopt.arrays.numba_internals.lowering import Lower  # slow, and only for compiling

        return Lower

    def run_pass(self, state: Any) -> Any:
        library = HelperLibrary if state.flags.no_cpython_wrapper else LoopLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().run_pass(state)


class Pipeline(compiler.CompilerBase):
    """The compiler of svmopt's loops and their helpers. Other people's code never meets it."""

    def define_pipelines(self) -> list[Any]:
        steps = PassManager("svmopt")
        for step in (_Analysis, _Lowering, typed_passes.NoPythonBackend):
            steps.add_pass(step)
        steps.finalize()
        return [steps]


# Loops get their scratch space from Python, so they need no reference counting.
PIPELINE_OPTIONS = {"pipeline_class": Pipeline, "_nrt": False, "no_cfunc_wrapper": True}
