"""Numba's compiler, less the work that our kernels do not need. A first run's wait is nearly all compilation."""

from typing import Any

from numba.core import codegen, compiler, typed_passes, untyped_passes

# For what no kernel uses: with-blocks, closures, `literally`, Numba's own inlining, and fused array expressions.
_IDLE_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
)


class _Library(codegen.JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        """The wrapper that unpacks Python's arguments is long, and only calls into C. Optimising it gains nothing."""
        if module.name == "wrapper":
            for function in filter(lambda function: function.blocks, module.functions):
                function.attributes.add("optnone")
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Numba optimises each function alone, and later with its callees. The second time is enough."""
        module.data_layout = self._codegen._data_layout


class _WithoutCounts(_Library):
    def _optimize_final_module(self) -> None:
        """Without Numba's first round, which serves only to remove reference counts."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _LinkedOnly(_Library):
    """LLVM code that is only ever linked into other libraries."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _Compiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]


class KernelCompiler(_Compiler):
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        library = _Library if state.flags.nrt else _WithoutCounts
        state.library = library(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)


class HelperCompiler(_Compiler):
    """For a function that Python never calls. Only its callers optimise it and make machine code of it."""

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.flags.no_compile = True
        state.library = _LinkedOnly(state.targetctx.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        # Callers find a function's code under its entry point, which must be a built-in function of its own.
        entry_point = object().__sizeof__
        result.target_context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)
