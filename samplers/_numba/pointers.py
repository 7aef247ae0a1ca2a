"""Raw addresses between kernels, and from a kernel back into Python. Nothing here checks a type or a bound."""

import ctypes
import math
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic


def _caller(result_type: Any) -> Any:
    @intrinsic
    def call(_: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            convention, kinds = context.call_conv, tuple(arguments)
            function = builder.inttoptr(values[0], convention.get_function_type(result_type, kinds).as_pointer())
            given = cgutils.unpack_tuple(builder, values[1])
            status, result = convention.call_function(builder, function, result_type, kinds, given)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return result

        return result_type(types.intp, arguments), generate

    return call


# `call_at(address, arguments)` calls a kernel that was compiled for the types of that tuple, and returns an int or
# nothing. `call_for_real` is the same for one that returns a float.
call_at, call_for_real = _caller(types.int64), _caller(types.float64)


@intrinsic
def call_python(_: Any, object_id: Any, arguments: Any) -> Any:
    """Call the living Python object with this `id` on a tuple of numbers, holding the GIL. Its exception gets through."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        numbers = zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)
        boxed = [
            python.float_from_double(value) if isinstance(kind, types.Float) else python.long_from_signed_int(value)
            for kind, value in numbers
        ]
        result = python.call_function_objargs(builder.inttoptr(values[0], python.pyobj), boxed)
        for reference in (*boxed, result):
            python.decref(reference)  # which allows a null
        python.gil_release(gil)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)

    return types.void(types.intp, arguments), generate


def borrowed_array(context: Any, builder: Any, kind: Any, start: Any, shape: list[Any]) -> Any:
    """LLVM code for a contiguous array on this memory. With no owner, it has no count for threads to contend for."""
    array = context.make_array(kind)(context, builder)
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(start, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@intrinsic
def table_at(_: Any, address: Any, rows: Any, columns: Any) -> Any:
    """A float64 array (rows, columns) at this address."""
    kind = types.float64[:, ::1]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return borrowed_array(context, builder, kind, builder.inttoptr(values[0], cgutils.voidptr_t), list(values[1:]))

    return kind(types.intp, types.intp, types.intp), generate


@intrinsic
def address_of_array(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, cgutils.intp_t)

    return types.intp(array), generate


def floats_at(address: int, shape: tuple[int, ...]) -> np.ndarray:
    """For Python, the float64 array that a kernel has at this address. It is valid until that kernel goes on."""
    return np.frombuffer((ctypes.c_double * math.prod(shape)).from_address(address)).reshape(shape)
