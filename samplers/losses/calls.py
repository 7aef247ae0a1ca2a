"""How a loop calls a loss: compiled when the loss is a Numba function, and from Python otherwise.

A loop that uses only `energies` and `energy_gradient` runs both ways from one source. Compiled, it takes the loss as
a `FunctionType`, so it is compiled once for a signature, whichever function fills it, and keeps its disk cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import overloaded
from samplers._numba.lanes import LANES, any_lane, scratch, store_first, view
from samplers._numba.native import NONE, POINTS
from samplers._numba.vectorised import NO_LANE, NOT_VECTORISED, call_vectorised, confirms, lane_to_check
from samplers.kernels.blocks import aligned_empty, fill_block
from samplers.kernels.linalg import copy_into

_FEWEST_TO_VECTORISE = 4  # points. Its call costs about as much as so many of the function's own, at worst
_NO_BLOCK = np.empty((0, LANES))


class Context(NamedTuple):
    """What a compiled call needs beside the function."""

    rate: float
    data: Any
    point: np.ndarray  # the loss's own copy of x; after a failure, the point that failed
    vectorised: int  # the handle of the vectorised loss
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


@overloaded(call)
def _compiled_call(function: Any, data: Any, x: Any) -> Any:
    if data == NONE:
        return lambda function, data, x: function(x)
    return lambda function, data, x: function(x, data)


def energies(function: Any, context: Any, points: np.ndarray, out: np.ndarray) -> None:
    """out[i] = rate * loss(points[i]). From Python, `function` maps points to checked energies."""
    out[: len(points)] = function(points)


@overloaded(energies, allocates=False)
def _compiled_energies(function: Any, context: Any, points: Any, out: Any) -> Any:
    def body(function: Any, context: Any, points: Any, out: Any) -> None:
        losses, handle = scratch(out, 1, 1), context.vectorised
        for start in range(0, len(points), LANES):
            count = min(LANES, len(points) - start)
            if handle != NOT_VECTORISED and count >= _FEWEST_TO_VECTORISE:
                fill_block(points, start, context.block)
                trusted = call_vectorised(handle, context.block, context.data, losses)
                lane = lane_to_check(handle, points[start, 0]) if trusted else NO_LANE
                if lane != NO_LANE:
                    copy_into(context.point, points[start + min(lane, count - 1)])
                    trusted = confirms(handle, losses[0], lane, np.float64(call(function, context.data, context.point)))
                if trusted and not any_lane(context.rate * losses[0] <= -math.inf):
                    store_first(view(out, start), count, context.rate * losses[0])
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


@overloaded(energy_gradient)
def _compiled_gradient(function: Any, context: Any, point: Any, out: Any) -> Any:
    if function == NONE:
        return lambda function, context, point, out: None

    def body(function: Any, context: Any, point: Any, out: Any) -> None:
        copy_into(context.point, point)
        gradient = call(function, context.data, context.point)
        if len(gradient) != len(out):
            raise ValueError("the gradient must return one number for each coordinate")
        for j in range(len(out)):
            out[j] = context.rate * gradient[j]

    return body
