"""A named tuple that is converted for kernels once, and that they then read through its address.

Numba converts each array of an argument anew in every call from Python, which costs more than a short kernel does.
"""

from functools import cache
from typing import Any

import numpy as np
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from samplers._numba.jit import lean_kernel
from samplers._numba.native import entry_point
from samplers._numba.pointers import borrowed

_BYTES = types.uint8[::1]


class _Memory(bytearray):
    value: Any  # whose arrays must live for as long as their addresses stand here


def pinned(value: Any, kind: Any) -> np.ndarray:
    """The bytes of a value of this Numba type, as kernels hold it. They keep its arrays alive.

    A kernel that is compiled for `pointer_to(kind)` takes their address, and reads the value with `value_at`.
    """
    memory = _Memory(_size_of(kind))
    memory.value = value
    array = np.frombuffer(memory, np.uint8)
    entry_point(_pin, kind, _BYTES)(value, array)
    return array


def pointer_to(kind: Any) -> Any:
    return types.CPointer(kind)


@intrinsic
def value_at(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.unpack_value(builder, pointer.dtype, values[0])

    return pointer.dtype(pointer), generate


@cache
def _size_of(kind: Any) -> int:
    context = cpu_target.target_context
    with global_compiler_lock:  # Numba's contexts are not thread-safe
        return context.get_abi_sizeof(context.get_data_type(kind))


@intrinsic
def _store(_: Any, value: Any, memory: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = context.make_array(memory)(context, builder, values[1]).data
        pointer = builder.bitcast(start, context.get_data_type(value).as_pointer())
        context.pack_value(builder, value, values[0], pointer)

    return types.void(value, memory), generate


@lean_kernel
def _pin(value: Any, memory: np.ndarray) -> None:
    _store(borrowed(value), memory)
