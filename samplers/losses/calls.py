"""How a loop calls a loss: compiled when the loss is a Numba function, and from Python otherwise.

A loop that uses only `energies` and `energy_gradient` runs both ways from one source. Compiled, it takes the loss as
a `FunctionType`, so it is compiled once for a signature, whichever function fills it, and keeps its disk cache.
"""

import inspect
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.experimental.function_type import FunctionModel
from numba.extending import NativeValue, is_jitted, overload, register_model, unbox

from samplers.kernels.blocks import aligned_empty, fill_block
from samplers.kernels.interrupts import uninterrupted
from samplers.kernels.lanes import LANES, store_first, view
from samplers.kernels.linalg import copy_into
from samplers.losses.vectorised import NOT_VECTORISED, all_finite, call_vectorised

POINT = types.float64[::1]
POINTS = types.float64[:, ::1]
_REMEMBERED = 256  # compiled functions; forgetting one only means looking it up again
_FEWEST_TO_VECTORISE = 4  # points. Its call costs about as much as so many of the function's own, at worst
_NO_BLOCK = np.empty((0, LANES))
_types: dict[Any, Any] = {}


class Context(NamedTuple):
    """What a compiled call needs beside the function."""

    rate: float
    data: Any
    point: np.ndarray  # the loss's own copy of x; after a failure, the point that failed
    vectorised: int  # the address of the vectorised loss
    block: np.ndarray  # the vectorised loss's own copy of its points, (d, LANES)

    @classmethod
    def of(cls, rate: float, data: Any, dim: int, vectorised: int = NOT_VECTORISED) -> "Context":
        block = _NO_BLOCK if vectorised == NOT_VECTORISED else aligned_empty((dim, LANES))
        return cls(rate, data, np.full(dim, np.nan), vectorised, block)


class BadValue(Exception):
    """Raised in compiled code, which cannot format the message."""


def bad_loss(point: np.ndarray) -> ValueError:
    shown = np.array2string(point, separator=", ", precision=12, threshold=30, max_line_width=10_000)
    return ValueError(
        f"the loss or its gradient is NaN (or -inf) at the point x = {shown}; return +inf to forbid a point"
    )


def call(function: Any, data: Any, x: np.ndarray) -> Any:
    return function(x) if data is None else function(x, data)


@overload(call, strict=False)
def _compiled_call(function: Any, data: Any, x: Any) -> Any:
    if isinstance(data, types.NoneType):
        return lambda function, data, x: function(x)
    return lambda function, data, x: function(x, data)


def energies(function: Any, context: Any, points: np.ndarray, out: np.ndarray) -> None:
    """out[i] = rate * loss(points[i]). From Python, `function` maps points to checked energies."""
    out[: len(points)] = function(points)


@overload(energies, strict=False)
def _compiled_energies(function: Any, context: Any, points: Any, out: Any) -> Any:
    def body(function: Any, context: Any, points: Any, out: Any) -> None:
        for start in range(0, len(points), LANES):
            count = min(LANES, len(points) - start)
            if context.vectorised != NOT_VECTORISED and count >= _FEWEST_TO_VECTORISE:
                fill_block(points, start, context.block)
                values = context.rate * call_vectorised(context.vectorised, context.block, context.data)
                if all_finite(values):
                    store_first(view(out, start), count, values)
                    continue
            for i in range(start, start + count):
                copy_into(context.point, points[i])
                value = np.float64(call(function, context.data, context.point))
                out[i] = value if value == math.inf else context.rate * value
                if not out[i] > -math.inf:
                    copy_into(context.point, points[i])
                    raise BadValue

    def all_at_once(function: Any, context: Any, points: Any, out: Any) -> None:
        function(points, context.data, out)
        for i in range(len(points)):
            out[i] = out[i] if out[i] == math.inf else context.rate * out[i]
            if not out[i] > -math.inf:
                copy_into(context.point, points[i])
                raise BadValue

    return all_at_once if function.signature.args[0] == POINTS else body


def energy_gradient(function: Any, context: Any, point: np.ndarray, out: np.ndarray) -> None:
    """out = rate * the loss's gradient."""
    out[:] = function(point)


@overload(energy_gradient, strict=False)
def _compiled_gradient(function: Any, context: Any, point: Any, out: Any) -> Any:
    if isinstance(function, types.NoneType):
        return lambda function, context, point, out: None

    def body(function: Any, context: Any, point: Any, out: Any) -> None:
        copy_into(context.point, point)
        gradient = call(function, context.data, context.point)
        if len(gradient) != len(out):
            raise ValueError("the gradient must return one number for each coordinate")
        for j in range(len(out)):
            out[j] = context.rate * gradient[j]

    return body


class _AddressType(types.FunctionType):
    """A first-class function that is passed as its address. Numba's own looks the address up on each call, in 70 us."""


register_model(_AddressType)(FunctionModel)


@unbox(_AddressType)
def _unbox_address(kind: Any, address: Any, c: Any) -> Any:
    function = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    function.jit_addr = c.pyapi.long_as_voidptr(address)  # the convention that lets exceptions through
    return NativeValue(function._getvalue())


class Compiled(NamedTuple):
    kind: Any
    address: int | None
    parallel: bool = False  # whether it starts Numba's own threads


NO_FUNCTION = Compiled(numba.none, None)


@lru_cache(maxsize=_REMEMBERED)
@uninterrupted
@global_compiler_lock  # each chain's thread asks, and Numba's contexts are not thread-safe
def compiled(function: Any, *arguments: Any) -> Compiled | None:
    """A Numba function on these argument types, or None if only Python can call it so."""
    cpu_target.target_context.refresh()
    found = cpu_target.typing_context.resolve_function_type(numba.typeof(function), arguments, {})
    result = None if found is None else function.overloads.get(tuple(found.args))
    if result is None or result.objectmode or len(found.args) != len(arguments):
        return None
    kind = _AddressType(types.unliteral(found.return_type)(*found.args))
    address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
    return Compiled(kind, address, parallel=_starts_threads(function, set()) or bool(result.reload_init))


def _starts_threads(function: Any, seen: set[Any]) -> bool:
    """Whether a Numba function has `parallel=True`, or names one that has."""
    if not is_jitted(function) or function in seen:
        return False
    seen.add(function)
    names = inspect.getclosurevars(function.py_func)
    callees = [*names.globals.values(), *names.nonlocals.values()]
    return bool(function.targetoptions.get("parallel")) or any(_starts_threads(callee, seen) for callee in callees)


def type_of(value: Any) -> Any:
    """`numba.typeof`, which takes 10 us an array, remembered by the fingerprint that Numba's own dispatch uses."""
    try:
        fingerprint = compute_fingerprint(value), _classes(value)
    except (NotImplementedError, ValueError):  # for a typed list, say, which Numba's dispatch also types the slow way
        return numba.typeof(value)
    if fingerprint not in _types:
        _types[fingerprint] = numba.typeof(value)
    return _types[fingerprint]


def _classes(value: Any) -> Any:
    return type(value), *(_classes(item) for item in value if isinstance(item, tuple))


@lru_cache(maxsize=_REMEMBERED)
def entry_point(loop: Any, *arguments: Any) -> Callable[..., Any]:
    """A kernel compiled for exactly these types. Dispatch on values would compile it again for each function."""
    return loop.compile(arguments)
