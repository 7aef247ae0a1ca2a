"""How a loop calls a loss: compiled when the loss is a Numba function, and from Python otherwise.

A loop that uses only `energies` and `energy_gradient` runs both ways from one source. Compiled, it takes the loss as
a `FunctionType`, so it is compiled once for a signature, whichever function fills it, and keeps its disk cache.
"""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.experimental.function_type import FunctionModel
from numba.extending import NativeValue, is_jitted, overload, register_model, unbox

from samplers.kernels.jit import kernel
from samplers.kernels.linalg import copy_into

_POINT, _POINTS = types.float64[::1], types.float64[:, ::1]


class Context(NamedTuple):
    """What a compiled call needs beside the function."""

    rate: float
    data: Any
    point: np.ndarray  # the loss's own copy of x; after a failure, the point that failed


class BadValue(Exception):
    """Raised in compiled code, which cannot format the message."""


def bad_loss(point: np.ndarray) -> ValueError:
    shown = np.array2string(point, separator=", ", precision=12, threshold=30, max_line_width=10_000)
    return ValueError(
        f"the loss or its gradient is NaN (or -inf) at the point x = {shown}; return +inf to forbid a point"
    )


def _call(function: Any, data: Any, x: np.ndarray) -> Any:
    return function(x) if data is None else function(x, data)


@overload(_call, strict=False)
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
        for i in range(len(points)):
            copy_into(context.point, points[i])
            value = np.float64(_call(function, context.data, context.point))
            out[i] = value if value == math.inf else context.rate * value
            if not out[i] > -math.inf:
                copy_into(context.point, points[i])
                raise BadValue

    return body


def energy_gradient(function: Any, context: Any, point: np.ndarray, out: np.ndarray) -> None:
    """out = rate * the loss's gradient."""
    out[:] = function(point)


@overload(energy_gradient, strict=False)
def _compiled_gradient(function: Any, context: Any, point: Any, out: Any) -> Any:
    if isinstance(function, types.NoneType):
        return lambda function, context, point, out: None

    def body(function: Any, context: Any, point: Any, out: Any) -> None:
        copy_into(context.point, point)
        gradient = _call(function, context.data, context.point)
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


@lru_cache(maxsize=256)
@global_compiler_lock  # each chain's thread asks, and Numba's contexts are not thread-safe
def compiled(function: Any, *arguments: Any) -> Compiled | None:
    """A Numba function on these argument types, or None if only Python can call it so."""
    cpu_target.target_context.refresh()
    found = cpu_target.typing_context.resolve_function_type(numba.typeof(function), arguments, {})
    result = None if found is None else function.overloads.get(tuple(found.args))
    if result is None or result.objectmode or len(found.args) != len(arguments):
        return None
    kind = _AddressType(types.unliteral(found.return_type)(*found.args))
    return Compiled(kind, result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


@lru_cache(maxsize=256)
def entry_point(loop: Any, *arguments: Any) -> Callable[..., Any]:
    """A kernel compiled for exactly these types. Dispatch on values would compile it again for each function."""
    return loop.compile(arguments)


@kernel
def _evaluate(function: Any, context: Context, points: np.ndarray, out: np.ndarray) -> None:
    energies(function, context, points, out)


class FunctionLoss:
    """A function of x, or of x and data, with the batch interface of every loss."""

    def __init__(self, function: Any, data: Any = None, gradient: Any = None) -> None:
        self.function, self.data, self.gradient = function, data, gradient
        self.native = self._typed(function, types.Number | types.Boolean, "the loss must return one number")
        self.cost: float | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionLoss, (self.function, self.data, self.gradient)  # an address means nothing elsewhere

    @cached_property
    def context_type(self) -> Any:
        return numba.typeof(Context(1.0, self.data, np.empty(1)))

    @cached_property
    def _loop(self) -> Callable[..., None]:
        assert self.native is not None
        return entry_point(_evaluate, self.native.kind, self.context_type, _POINTS, _POINT)

    def _typed(self, function: Any, returns: Any, demand: str) -> Compiled | None:
        if not is_jitted(function):
            return None
        try:
            arguments = (_POINT,) if self.data is None else (_POINT, numba.typeof(self.data))
        except ValueError:
            raise TypeError("a Numba loss takes as data an array, a number, or a tuple of them") from None
        if function.py_func.__code__.co_argcount > len(arguments) + len(function.py_func.__defaults__ or ()):
            raise TypeError(f"{function.__name__} takes more than x: pass its second argument as data=")
        native = compiled(function, *arguments)
        if native is not None and not isinstance(native.kind.signature.return_type, returns):
            raise TypeError(f"{demand}, but {function.__name__} returns {native.kind.signature.return_type}")
        return native

    def native_gradient(self) -> Compiled | None:
        return self._typed(self.gradient, types.Array, "the gradient must return an array")

    def gradient_at(self, point: np.ndarray) -> np.ndarray:
        gradient = np.asarray(_call(self.gradient, self.data, point.copy()), dtype=np.float64)
        if gradient.shape != point.shape:
            raise ValueError(f"the gradient must return the shape {point.shape}, not {gradient.shape}")
        return gradient

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        out = np.empty(len(points))
        if self.native is None:
            for i, x in enumerate(points.copy()):
                value = _call(self.function, self.data, x)
                try:
                    out[i] = float(value)
                except (TypeError, ValueError):
                    raise TypeError(f"the loss must return one number, not {value!r}") from None
            return out
        context = Context(1.0, self.data, np.empty(points.shape[1]))
        try:
            self._loop(self.native.address, context, points, out)
        except BadValue:
            raise bad_loss(context.point) from None
        return out
