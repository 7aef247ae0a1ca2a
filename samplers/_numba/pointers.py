"""Raw addresses between kernels, and from a kernel back into Python. Nothing here checks a type or a bound."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic


def call_address(
    context: Any, builder: Any, signature: Any, address: Any, arguments: Any, afterwards: Any = None
) -> Any:
    """LLVM code for a call by Numba's own convention, which lets exceptions through."""
    convention = context.call_conv
    result_type = signature.return_type
    function = builder.inttoptr(address, convention.get_function_type(result_type, signature.args).as_pointer())
    given = cgutils.unpack_tuple(builder, arguments)
    status, result = convention.call_function(builder, function, result_type, signature.args, given)
    if afterwards is not None:
        afterwards()
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


@intrinsic
def call_at(_: Any, address: Any, arguments: Any) -> Any:
    """Call a kernel that was compiled for the types of this tuple, and that returns an int or nothing."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call_address(context, builder, types.int64(*arguments), *values)

    return types.int64(types.intp, arguments), generate


@intrinsic
def call_python(_: Any, object_id: Any, arguments: Any) -> Any:
    """Call the living Python object with this `id` on a tuple of numbers, with the GIL. Its exception gets through."""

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


def without_owners(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """With no owners for its arrays. Threads would contend for their counts, and an exception would leave them high."""
    if isinstance(kind, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return context.make_tuple(builder, kind, [without_owners(context, builder, *item) for item in items])
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = cgutils.get_null_value(array.meminfo.type)
    return array._getvalue()


@intrinsic
def borrowed(_: Any, value: Any) -> Any:
    """A helper counts no references, so it may return arrays to a kernel that does only after this."""
    return value(value), lambda context, builder, _, values: without_owners(context, builder, value, values[0])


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
    return np.ctypeslib.as_array((ctypes.c_double * math.prod(shape)).from_address(address)).reshape(shape)


@intrinsic
def try_to_lock(_: Any, address: Any) -> Any:
    """Set the int64 at this address from 0 to 1, in one step for all threads. False if it was not 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flag = builder.inttoptr(values[0], cgutils.intp_t.as_pointer())
        return builder.extract_value(
            builder.cmpxchg(flag, cgutils.intp_t(0), cgutils.intp_t(1), "acquire", "acquire"), 1
        )

    return types.boolean(types.intp), generate


@intrinsic
def call_and_unlock(_: Any, lock: Any, address: Any, arguments: Any) -> Any:
    """As `call_at`. The lock that `try_to_lock` has set is then cleared, even if the kernel raises."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def unlock() -> None:
            builder.store_atomic(
                cgutils.intp_t(0), builder.inttoptr(values[0], cgutils.intp_t.as_pointer()), "release", 8
            )

        return call_address(context, builder, types.int64(*arguments), values[1], values[2], afterwards=unlock)

    return types.int64(types.intp, types.intp, arguments), generate


class Callback(bytearray):
    """Keeps a Python function alive for as long as kernels have its `handle`, whose one number `call_python` takes."""

    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(np.float64(id(function)).tobytes())  # an address has fewer bits than a float64 holds
        self.function = function

    @property
    def handle(self) -> np.ndarray:
        return np.frombuffer(self)
