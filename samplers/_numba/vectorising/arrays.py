"""Arrays of one axis whose items are lanes, and the types of NumPy's operations on them.

`fusion.py` makes the code of those operations. Numba itself indexes, slices and iterates the arrays.
"""

import operator
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.typing import templates
from numba.extending import intrinsic, models, register_model

from samplers._numba.lanes import LANES
from samplers._numba.vectorising.numbers import NUMBER, RARER_UFUNCS, SUPPORTED, is_number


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
_LONGEST = 2**16  # items of a new array: 8 MB. Beyond the cache, the function of one point is as quick

# glibc gives freed memory back to the system, and then takes a page fault for each 4 kB of the next array, unless it
# has once seen a larger block freed (mallopt(3), on the dynamic threshold). It keeps twice that much, for up to 32 MB.
np.empty(31 * 2**20, np.uint8)


def has_axes(kind: Any, count: int) -> bool:
    return isinstance(kind, types.Array) and kind.ndim == count and is_number(kind.dtype)


def _vector_at(context: Any, builder: Any, start: Any, length: Any, owner: Any) -> Any:
    vector = context.make_array(_VECTOR)(context, builder)
    size = context.get_constant(types.intp, _ITEM)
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
def empty_vector(_: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        too_long = builder.icmp_signed(">", values[0], values[0].type(_LONGEST))
        with cgutils.if_unlikely(builder, too_long):
            context.call_conv.return_user_exc(builder, MemoryError, ())
        owner = context.nrt.meminfo_alloc_aligned(builder, builder.mul(values[0], values[0].type(_ITEM)), _CACHE_LINE)
        return _vector_at(context, builder, context.nrt.meminfo_data(builder, owner), values[0], owner)

    return _VECTOR(types.intp), generate


ELEMENTWISE: dict[Any, int] = {  # with their numbers of operands
    **dict.fromkeys((operator.neg, np.abs, np.fabs, np.sqrt, np.square, np.exp, np.log, np.log1p, *RARER_UFUNCS), 1),
    **dict.fromkeys((operator.add, operator.sub, operator.mul, operator.truediv, operator.pow), 2),
    **dict.fromkeys((np.power, np.maximum, np.minimum, np.logaddexp), 2),
}
REDUCTIONS = dict.fromkeys((np.sum, sum, np.mean, np.linalg.norm), 1)
PRODUCTS = dict.fromkeys((operator.matmul, np.dot), 2)
SUPPORTED.update(REDUCTIONS | PRODUCTS)


def _result_type(function: Any, operands: tuple[Any, ...]) -> Any:
    """None if the function does not take these, or if no array of lanes is involved."""
    has_wide = any(isinstance(kind, WideArray) for kind in operands)
    vectors, matrices = (sum(has_axes(kind, axes) for kind in operands) for axes in (1, 2))
    if function in ELEMENTWISE:
        fits = vectors and all(is_number(kind) or has_axes(kind, 1) for kind in operands)
        return _VECTOR if fits and (has_wide or NUMBER in operands) else None
    if has_wide and vectors + matrices == len(operands):
        return _VECTOR if matrices else NUMBER
    return None


def _declare(function: Any, count: int) -> None:
    class Template(templates.AbstractTemplate):
        key = function

        def generic(self, operands: tuple[Any, ...], keywords: Any) -> Any:
            result = None if keywords or len(operands) != count else _result_type(function, operands)
            return None if result is None else result(*operands)

    templates.infer_global(function, types.Function(Template))


for _function, _count in (ELEMENTWISE | REDUCTIONS | PRODUCTS).items():
    _declare(_function, _count)


@templates.infer_getattr
class _Methods(templates.AttributeTemplate):
    key = WideArray

    @templates.bound_function("lanes.reduction")
    def resolve_sum(self, array: Any, arguments: Any, keywords: Any) -> Any:
        return None if arguments or keywords else NUMBER()

    resolve_mean = resolve_sum
