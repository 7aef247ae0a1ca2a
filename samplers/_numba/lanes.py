"""A Numba value that holds 16 numbers, so that a kernel reads like scalar code and runs 16 particles at once.

The value is an LLVM vector, which LLVM splits to fit the CPU. Operators work lane by lane, and a scalar operand is
cast to the lanes' type. Memory is reached through `view` and `scratch`, whose items are whole vectors. Nothing here
checks bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

LANES = 16  # one AVX-512 register of float32
Lanes = Any  # in annotations: a vector inside a kernel
LaneArray = Any  # in annotations: the result of `view` or `scratch`

_INT32 = ir.IntType(32)


class LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")

    def unify(self, context: Any, other: Any) -> Any:
        """A variable may start as a number, as a sum does, and then take float64 lanes."""
        return self if self.dtype == types.float64 and isinstance(other, types.Float | types.Integer) else None


class LaneArrayType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"LaneArray({dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


@register_model(LaneArrayType)
class _LaneArrayModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LaneArrayType) -> None:
        super().__init__(manager, kind, manager.lookup(LanesType(kind.dtype)).get_value_type().as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, LANES), order))


def _widen(context: Any, builder: Any, value: Any, kind: Any, target: LanesType) -> Any:
    """`value` as a vector of the target type: itself, or a scalar repeated."""
    if kind == target:
        return value
    empty = ir.Constant(context.get_value_type(target), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, target.dtype), _INT32(0))
    return _shuffle(builder, first, [0] * LANES)


@lower_cast(types.Number, LanesType)
def _cast(context: Any, builder: Any, kind: Any, target: LanesType, value: Any) -> Any:
    return _widen(context, builder, value, kind, target)


def _common(*kinds: Any) -> Any:
    """The one lane type among the operands, if all others are scalars."""
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)}
    found = vectors.pop() if len(vectors) == 1 else None
    return found if isinstance(found, LanesType) else None


def _llvm(builder: Any, name: str, value: Any) -> Any:
    suffix = f"v{LANES}f{32 if value.type.element == ir.FloatType() else 64}"
    kind = ir.FunctionType(value.type, [value.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}"), [value])


def _operator(function: Callable[..., Any], in_place: Any, on_floats: str, on_integers: str) -> None:
    """Operators are typed and lowered directly, since an overload would be compiled for each pair of types."""
    compares = not on_floats.isalpha() and bool(on_floats)

    def result_type(left: Any, right: Any) -> Any:
        kind = _common(left, right)
        if kind == LanesType(types.boolean) and on_floats:  # a mask is no number
            return None
        return LanesType(types.boolean) if kind is not None and compares else kind

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = _common(*signature.args)
        a, b = (_widen(context, builder, v, t, kind) for v, t in zip(values, signature.args, strict=True))
        if not isinstance(kind.dtype, types.Float):
            return getattr(builder, on_integers)(a, b)
        if compares:
            return builder.fcmp_ordered(on_floats, a, b)
        return getattr(builder, on_floats)(a, b, flags=("contract",))

    for name in filter(None, (function, in_place)):
        type_callable(name)(lambda context: result_type)
        lower_builtin(name, LanesType, LanesType)(generate)
        for scalar in (types.Number, types.Boolean):
            lower_builtin(name, LanesType, scalar)(generate)
            lower_builtin(name, scalar, LanesType)(generate)


_operator(operator.add, operator.iadd, "fadd", "add")
_operator(operator.sub, operator.isub, "fsub", "sub")
_operator(operator.mul, operator.imul, "fmul", "mul")
_operator(operator.truediv, operator.itruediv, "fdiv", "")
_operator(operator.and_, operator.iand, "", "and_")
_operator(operator.or_, operator.ior, "", "or_")
_operator(operator.xor, operator.ixor, "", "xor")
_operator(operator.lshift, None, "", "shl")
_operator(operator.rshift, None, "", "lshr")
for _function, _sign in ((operator.lt, "<"), (operator.le, "<="), (operator.gt, ">"), (operator.ge, ">=")):
    _operator(_function, None, _sign, "")


def _unary(function: Callable[..., Any], generate: Callable[[Any, Any], Any]) -> None:
    type_callable(function)(lambda context: lambda x: x if isinstance(x, LanesType) else None)
    lower_builtin(function, LanesType)(lambda context, builder, signature, values: generate(builder, values[0]))


def nearest_integer(x: Lanes) -> Lanes:
    raise TypeError("nearest_integer runs in kernels only")


_unary(operator.neg, lambda builder, x: builder.fneg(x))
_unary(abs, lambda builder, x: _llvm(builder, "fabs", x))
_unary(math.sqrt, lambda builder, x: _llvm(builder, "sqrt", x))
_unary(nearest_integer, lambda builder, x: _llvm(builder, "rint", x))


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    """`yes` in the lanes where `mask` holds, and `no` elsewhere. At least one of the two is a vector."""
    kind = _common(yes, no)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = (_widen(context, builder, values[k], signature.args[k], kind) for k in (1, 2))
        return builder.select(values[0], a, b)

    return kind(mask, yes, no), generate


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), generate


@intrinsic
def full(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, with the dtype of `like`: a vector, a lane array or an array."""
    kind = LanesType(like.dtype)
    return kind(like, value), lambda context, builder, _, values: _widen(context, builder, values[1], value, kind)


@intrinsic
def convert(_: Any, x: Any, like: Any) -> Any:
    """A float vector at the precision of `like`."""
    kind = LanesType(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if kind == x:
            return values[0]
        change = builder.fpext if kind.dtype.bitwidth > x.dtype.bitwidth else builder.fptrunc
        return change(values[0], context.get_value_type(kind))

    return kind(x, like), generate


@intrinsic
def reinterpret(_: Any, x: Any) -> Any:
    """The bits of a float vector as unsigned integers, or the reverse."""
    family = "uint" if isinstance(x.dtype, types.Float) else "float"
    kind = LanesType(getattr(types, f"{family}{x.dtype.bitwidth}"))
    return kind(x), lambda context, builder, _, values: builder.bitcast(values[0], context.get_value_type(kind))


def _reduction(merge: Callable[[Any, Any, Any], Any]) -> Any:
    """A function of all lanes, which are merged in the same order on every CPU."""

    @intrinsic
    def reduce(_: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector = values[0]
            for half in (8, 4, 2, 1):
                turned = _shuffle(builder, vector, [(lane + half) % LANES for lane in range(LANES)])
                vector = merge(builder, vector, turned)
            return builder.extract_element(vector, _INT32(0))

        return x.dtype(x), generate

    return reduce


total = _reduction(lambda builder, a, b: builder.fadd(a, b, flags=("contract",)))
largest_lane = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """Horner's rule, unrolled, for a tuple of coefficients with the constant first."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms = [_widen(context, builder, c, coefficients.dtype, x) for c in cgutils.unpack_tuple(builder, values[1])]
        result = terms.pop()
        while terms:
            result = builder.fadd(
                builder.fmul(result, values[0], flags=("contract",)), terms.pop(), flags=("contract",)
            )
        return result

    return x(x, coefficients), generate


@intrinsic
def view(_: Any, array: Any, start: Any) -> Any:
    """A contiguous array as consecutive vectors, from its flat position `start`."""
    kind = LaneArrayType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.bitcast(builder.gep(data, [values[1]]), context.get_value_type(kind))

    return (kind(array, types.intp), generate) if array.layout == "C" else None


@intrinsic(prefer_literal=True)
def scratch(_: Any, like: Any, rows: Any, columns: Any) -> Any:
    """Uninitialised stack space for rows x columns vectors, which LLVM keeps in registers where it can.

    A size is known at compile time: an integer literal, or a tuple that stands for its length.
    """
    if not all(isinstance(size, types.BaseTuple | types.IntegerLiteral) for size in (rows, columns)):
        return None
    count = math.prod(
        len(size) if isinstance(size, types.BaseTuple) else size.literal_value for size in (rows, columns)
    )
    kind = LaneArrayType(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = context.get_value_type(kind)
        with builder.goto_entry_block():
            return builder.bitcast(builder.alloca(ir.ArrayType(pointer.pointee, count)), pointer)

    return kind(like, rows, columns), generate


@type_callable(operator.getitem)
def _type_load(context: Any) -> Any:
    return lambda array, index: LanesType(array.dtype) if isinstance(array, LaneArrayType) else None


@lower_builtin(operator.getitem, LaneArrayType, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.load(builder.gep(values[0], [index]), align=signature.args[0].dtype.bitwidth // 8)


@type_callable(operator.setitem)
def _type_store(context: Any) -> Any:
    return lambda array, index, value: types.void if isinstance(array, LaneArrayType) else None


@lower_builtin(operator.setitem, LaneArrayType, types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    dtype = signature.args[0].dtype
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    vector = _widen(context, builder, values[2], signature.args[2], LanesType(dtype))
    builder.store(vector, builder.gep(values[0], [index]), align=dtype.bitwidth // 8)
    return context.get_dummy_value()


@intrinsic
def load_strided(_: Any, array: Any, stride: Any, count: Any) -> Any:
    """Lane k from the lane array's flat position k * stride. Lanes from `count` on repeat the one before."""
    kind = LanesType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.Constant(context.get_value_type(kind), ir.Undefined)
        last = builder.sub(values[2], values[2].type(1))
        for lane in range(LANES):
            row = builder.select(builder.icmp_signed("<", last, last.type(lane)), last, last.type(lane))
            number = builder.load(_lane_pointer(builder, values[0], builder.mul(values[1], row)))
            vector = builder.insert_element(vector, number, _INT32(lane))
        return vector

    return kind(array, types.intp, types.intp), generate


@intrinsic
def store_strided(_: Any, array: Any, stride: Any, value: Any) -> Any:
    """Write lane k to the lane array's flat position k * stride."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.bitcast(values[0], values[2].type.element.as_pointer())
        for lane in range(LANES):
            place = builder.gep(first, [builder.mul(values[1], values[1].type(lane))])
            builder.store(builder.extract_element(values[2], _INT32(lane)), place)

    return types.void(array, types.intp, LanesType(array.dtype)), generate


def _masked(builder: Any, action: str, pointer: Any, count: Any, value: Any) -> Any:
    """LLVM's masked load or store of the first `count` float64 lanes."""
    positions = ir.Constant(ir.VectorType(count.type, LANES), list(range(LANES)))
    limit = builder.insert_element(ir.Constant(positions.type, ir.Undefined), count, _INT32(0))
    mask = builder.icmp_signed("<", positions, _shuffle(builder, limit, [0] * LANES))
    arguments = [pointer, _INT32(8), mask, value] if action == "load" else [value, pointer, _INT32(8), mask]
    kind = ir.FunctionType(value.type if action == "load" else ir.VoidType(), [a.type for a in arguments])
    name = f"llvm.masked.{action}.v{LANES}f64.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def load_first(_: Any, array: Any, count: Any) -> Any:
    """The first `count` lanes of a float64 lane array's first vector, then zeros. Memory past them is not touched."""
    kind = LanesType(types.float64)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _masked(builder, "load", values[0], values[1], ir.Constant(context.get_value_type(kind), None))

    return kind(LaneArrayType(types.float64), types.intp), generate


@intrinsic
def store_first(_: Any, array: Any, count: Any, value: Any) -> Any:
    """Write the first `count` lanes of a float64 vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _masked(builder, "store", values[0], values[1], values[2])

    return types.void(LaneArrayType(types.float64), types.intp, LanesType(types.float64)), generate


def _lane_pointer(builder: Any, array: Any, position: Any) -> Any:
    return builder.gep(builder.bitcast(array, array.type.pointee.element.as_pointer()), [position])


@intrinsic
def get_lane(_: Any, array: Any, position: Any) -> Any:
    """The number at a flat position of a lane array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_lane_pointer(builder, values[0], values[1]))

    return array.dtype(array, types.intp), generate


@intrinsic
def set_lane(_: Any, array: Any, position: Any, value: Any) -> Any:
    """Write one number at a flat position of a lane array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _lane_pointer(builder, values[0], values[1]))

    return types.void(array, types.intp, array.dtype), generate
