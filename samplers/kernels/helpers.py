"""Compiling a helper only as far as its callers need it.

Numba optimises every function and makes machine code of it, and does both again in each caller that inlines it. A
helper that Python never calls needs neither, and they are about half of a first run's wait.
"""

from typing import Any

from numba.core import codegen, compiler


class _LinkedOnly(codegen.JITCodeLibrary):
    """LLVM code that is only ever linked into other libraries."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class HelperCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.flags.no_compile = True
        state.library = _LinkedOnly(state.targetctx.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        # Callers find a function's code under its entry point, which must be a built-in function of its own.
        entry_point = object().__sizeof__
        result.target_context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)
