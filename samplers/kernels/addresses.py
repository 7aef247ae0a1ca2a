"""Calling a Numba function by its address, so that one compiled kernel serves every function of a signature."""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic

from samplers.kernels.interrupts import uninterrupted


def caller(signature: Any) -> Any:
    """`call(address, arguments)` for kernels. It uses Numba's own convention, which lets exceptions through."""

    @intrinsic
    def call(_: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, own: Any, values: Any) -> Any:
            convention = context.call_conv
            kind = convention.get_function_type(signature.return_type, signature.args)
            function = builder.inttoptr(values[0], kind.as_pointer())
            given = cgutils.unpack_tuple(builder, values[1])
            status, result = convention.call_function(builder, function, signature.return_type, signature.args, given)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return result

        return signature.return_type(types.intp, types.Tuple(signature.args)), generate

    return call


@uninterrupted
def address_of(function: Any, signature: Any) -> int:
    """Of a Numba function compiled for this signature. It is valid while the function lives."""
    function.compile(signature)
    result = function.overloads[signature.args]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
