"""NumPy's operations on arrays of one axis whose items are lanes. Numba itself indexes, slices and iterates them."""

import math
import operator
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, overload_method, register_model

from samplers._numba.jit import specialise
from samplers._numba.lanes import LANES, Lanes, full
from samplers._numba.vectorising.numbers import NUMBER, OPTIONS, RARER_UFUNCS, SUPPORTED, is_number


class WideArray(types.Array):
    """A class of its own, so that its methods come before those of every array."""

    def copy(self, *arguments: Any, **changes: Any) -> Any:
        plain = super().copy(*arguments, **changes)
        if plain.dtype != NUMBER or plain.ndim != 1:
            return plain
        return WideArray(NUMBER, 1, plain.layout, readonly=not plain.mutable, aligned=False)


register_model(WideArray)(models.ArrayModel)
_VECTOR = WideArray(NUMBER, 1, "C", aligned=False)
_POINT = _VECTOR.copy(readonly=True)
_ITEM, _CACHE_LINE = 8 * LANES, 64  # bytes
_LONGEST = 2**17  # items of a new array: 16 MB, where the function of one point would take 1 MB
_LIKE = np.empty(0)


def _is_wide(kind: Any) -> bool:
    return isinstance(kind, WideArray)


def _has_axes(kind: Any, count: int) -> bool:
    return isinstance(kind, types.Array) and kind.ndim == count and is_number(kind.dtype)


def _vector_at(context: Any, builder: Any, start: Any, length: Any, owner: Any) -> Any:
    vector, size = context.make_array(_VECTOR)(context, builder), context.get_constant(types.intp, _ITEM)
    data = builder.bitcast(start, vector.data.type)
    context.populate_array(vector, data=data, shape=[length], strides=[size], itemsize=size, meminfo=owner)
    return vector._getvalue()


@intrinsic
def as_vector(_: Any, block: Any) -> Any:
    """A block (d, LANES) as the x of a vectorised loss, which may not write to it. The block must outlive it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(block)(context, builder, values[0])
        return _vector_at(context, builder, source.data, cgutils.unpack_tuple(builder, source.shape)[0], None)

    return _POINT(block), generate


@intrinsic
def _empty(_: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        too_long = builder.icmp_signed(">", values[0], values[0].type(_LONGEST))
        with cgutils.if_unlikely(builder, too_long):
            context.call_conv.return_user_exc(builder, MemoryError, ())
        owner = context.nrt.meminfo_alloc_aligned(builder, builder.mul(values[0], values[0].type(_ITEM)), _CACHE_LINE)
        return _vector_at(context, builder, context.nrt.meminfo_data(builder, owner), values[0], owner)

    return _VECTOR(types.intp), generate


def _item(operand: Any, i: int) -> Any:
    """Of an array, or a number itself."""


@specialise(_item)
def _item_of(operand: Any, i: Any) -> Any:
    if _has_axes(operand, 1):
        return lambda operand, i: operand[i]
    return lambda operand, i: operand


def _shared_length(a: Any, b: Any) -> int:  # type: ignore[empty-body]
    """Of the arrays among the two. Where NumPy would broadcast one it raises, and so withdraws the lanes."""


@specialise(_shared_length)
def _length_of(a: Any, b: Any) -> Any:
    def of_both(a: Any, b: Any) -> int:
        if len(a) != len(b):
            raise ValueError("the lengths differ")
        return len(a)

    if is_number(a):
        return lambda a, b: len(b)
    return (lambda a, b: len(a)) if is_number(b) else of_both


def _unary(function: Any) -> None:
    def body(a: Any) -> Any:
        out = _empty(len(a))
        for i in range(len(a)):
            out[i] = function(a[i])
        return out

    overload(function, jit_options=OPTIONS, strict=False)(lambda a: body if _is_wide(a) else None)


def _binary(function: Any) -> None:
    def body(a: Any, b: Any) -> Any:
        out = _empty(_shared_length(a, b))
        for i in range(len(out)):
            out[i] = function(_item(a, i), _item(b, i))
        return out

    @overload(function, jit_options=OPTIONS, strict=False)
    def choose(a: Any, b: Any) -> Any:
        has_lanes = any(kind == NUMBER or _is_wide(kind) for kind in (a, b))
        has_array = _has_axes(a, 1) or _has_axes(b, 1)
        return (
            body if has_lanes and has_array and all(is_number(kind) or _has_axes(kind, 1) for kind in (a, b)) else None
        )


_function: Any
for _function in (operator.neg, np.abs, np.fabs, np.sqrt, np.square, np.exp, np.log, np.log1p, *RARER_UFUNCS):
    _unary(_function)
for _function in (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow):
    _binary(_function)
for _function in (np.power, np.maximum, np.minimum, np.logaddexp):
    _binary(_function)


def _sum(a: Any) -> Lanes:
    total = full(_LIKE, 0.0)
    for i in range(len(a)):
        total += a[i]
    return total


def _mean(a: Any) -> Lanes:
    return np.sum(a) / len(a)


def _norm(a: Any) -> Lanes:
    return math.sqrt(a @ a)


for _function, _body in ((np.sum, _sum), (sum, _sum), (np.mean, _mean), (np.linalg.norm, _norm)):
    overload(_function, jit_options=OPTIONS, strict=False)(lambda a, body=_body: body if _is_wide(a) else None)
    SUPPORTED[_function] = 1
overload_method(WideArray, "sum", jit_options=OPTIONS, strict=False)(lambda a: _sum)
overload_method(WideArray, "mean", jit_options=OPTIONS, strict=False)(lambda a: _mean)


def _inner(a: Any, b: Any) -> Lanes:
    """Two sums hide each other's latency."""
    even = odd = full(_LIKE, 0.0)
    for j in range(_shared_length(a, b)):
        even, odd = odd, even + a[j] * b[j]
    return even + odd


def _matrix_times(a: Any, b: Any) -> Any:
    """Four rows at a time share each load of the lanes. Past the end, the last row is done again."""
    out, last = _empty(len(a)), len(a) - 1
    if a.shape[1] != len(b):
        raise ValueError("the lengths differ")
    for first in range(0, len(a), 4):
        rows = (
            np.uint64(first),
            np.uint64(min(first + 1, last)),
            np.uint64(min(first + 2, last)),
            np.uint64(min(first + 3, last)),
        )
        one = two = three = four = full(_LIKE, 0.0)
        for j in range(len(b)):
            one += a[rows[0], j] * b[j]
            two += a[rows[1], j] * b[j]
            three += a[rows[2], j] * b[j]
            four += a[rows[3], j] * b[j]
        out[rows[0]], out[rows[1]], out[rows[2]], out[rows[3]] = one, two, three, four
    return out


def _product(a: Any, b: Any) -> Any:
    if _has_axes(a, 2) and _is_wide(b):
        return _matrix_times
    if _is_wide(a) and _has_axes(b, 2):
        return lambda a, b: b.T @ a
    return _inner if _has_axes(a, 1) and _has_axes(b, 1) and (_is_wide(a) or _is_wide(b)) else None


for _function in (operator.matmul, np.dot):
    overload(_function, jit_options=OPTIONS, strict=False)(_product)
    SUPPORTED[_function] = 2
