"""Data that is stacked over rounds: a tuple of arrays, each with one more axis in front."""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np import arrayobj


def round_type(stacked: Any) -> Any:
    if isinstance(stacked, types.BaseTuple):
        return types.BaseTuple.from_types(list(map(round_type, stacked)), getattr(stacked, "instance_class", None))
    return stacked.dtype if stacked.ndim == 1 else stacked.copy(ndim=stacked.ndim - 1)


def _round_value(context: Any, builder: Any, kind: Any, value: Any, t: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)), strict=True)
        return context.make_tuple(
            builder, round_type(kind), [_round_value(context, builder, *item, t) for item in items]
        )
    stacked = context.make_array(kind)(context, builder, value)
    strides = cgutils.unpack_tuple(builder, stacked.strides)
    start = cgutils.pointer_add(builder, stacked.data, builder.mul(t, strides[0]))
    if kind.ndim == 1:
        return arrayobj.load_item(context, builder, kind, start)
    item = context.make_array(round_type(kind))(context, builder)
    shape = cgutils.unpack_tuple(builder, stacked.shape)[1:]
    # With no owner it has no reference count, for which threads would contend.
    context.populate_array(item, data=start, shape=shape, strides=strides[1:], itemsize=stacked.itemsize, meminfo=None)
    return item._getvalue()


@intrinsic
def round_of(_: Any, stacked: Any, t: Any) -> Any:
    """The data of round t."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _round_value(context, builder, stacked, *values)

    return round_type(stacked)(stacked, types.intp), generate
