"""Calling a vectorised loss, which takes a block of points at once. `samplers.vectorising` says what that is."""

import math
from functools import lru_cache
from typing import Any

from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from samplers.kernels.interrupts import uncollected, uninterrupted
from samplers.kernels.jit import inline
from samplers.kernels.lanes import Lanes, LanesType, any_lane

NOT_VECTORISED = 0  # as an address
_AGREEMENT = 1e-9  # relative. Rounding leaves far less, unless the loss cancels, and then its own order of sums is kept
_kept: list[Any] = []  # compiled functions, whose addresses must stay valid


@lru_cache(maxsize=256)
@uninterrupted
@uncollected
@global_compiler_lock
def vectorised_address(function: Any, data_type: Any) -> int:
    """For a function of x and data of this Numba type; or, with None, of a prediction and y."""
    from samplers.vectorising.making import vectorise

    result = vectorise(function, data_type)
    if result is None:
        return NOT_VECTORISED
    _kept.append(result)
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def agrees(by_lanes: float, by_function: float) -> bool:
    """They differ if the loss is random, or reads a global that has changed since Numba froze it for the function."""
    return math.isclose(by_lanes, by_function, rel_tol=_AGREEMENT)


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """With no owners for its arrays. Threads would contend for their counts, and an exception would leave them high."""
    if isinstance(kind, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *item) for item in items])
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = cgutils.get_null_value(array.meminfo.type)
    return array._getvalue()


@intrinsic
def call_vectorised(_: Any, address: Any, first: Any, second: Any) -> Any:
    """The losses, or NaN in every lane if it raises. The arguments have the types that it was compiled for."""
    losses = LanesType(types.float64)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, kinds = context.call_conv, (first, second)
        function = builder.inttoptr(values[0], convention.get_function_type(losses, kinds).as_pointer())
        given = [_borrowed(context, builder, *argument) for argument in zip(kinds, values[1:], strict=True)]
        status, result = convention.call_function(builder, function, losses, kinds, given)
        return builder.select(status.is_error, result.type([math.nan] * result.type.count), result)

    return losses(types.intp, first, second), generate


@inline
def all_finite(losses: Lanes) -> bool:
    """If not, the function itself is asked for each point: it alone may forbid one, or raise."""
    return not any_lane((abs(losses) < math.inf) ^ True)
