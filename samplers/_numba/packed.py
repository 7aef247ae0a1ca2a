"""A round's data, packed into one row of a table: a tuple, perhaps nested, of arrays and numbers."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np import arrayobj

from samplers._numba.pointers import borrowed_array


def _unpacked(context: Any, builder: Any, kind: Any, row: Any, places: Iterator[Any]) -> Any:
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(builder, kind, [_unpacked(context, builder, item, row, places) for item in kind])
    start = cgutils.pointer_add(builder, row, next(places))
    if isinstance(kind, types.Array):
        return borrowed_array(context, builder, kind, start, [next(places) for _ in range(kind.ndim)])
    pointer = builder.bitcast(start, context.get_data_type(kind).as_pointer())
    return arrayobj.load_item(context, builder, kind[::1], pointer)


def unpacker(kind: Any) -> Any:
    """`unpack(table, t, places)` for kernels, which gives the data of this Numba type in row t.

    `places` holds, for each array or number in turn, the byte at which it starts and then its shape.
    """

    @intrinsic
    def unpack(_: Any, table: Any, t: Any, places: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            rows, numbers = (context.make_array(signature.args[k])(context, builder, values[k]) for k in (0, 2))
            row = cgutils.pointer_add(
                builder, rows.data, builder.mul(values[1], builder.extract_value(rows.strides, 0))
            )
            loaded = (builder.load(builder.gep(numbers.data, [cgutils.intp_t(k)])) for k in count())
            return _unpacked(context, builder, kind, row, (builder.fptosi(place, cgutils.intp_t) for place in loaded))

        return kind(table, types.intp, places), generate

    return unpack
