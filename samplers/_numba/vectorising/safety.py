"""What is known to be safe in the lanes. A function that does anything else is called point by point.

Two checks apply to the loss and to each helper that it calls. Its source may name only plain values, the modules
`math` and `numpy`, and other Numba functions, which are copied so that the user's own never see our types. After type
inference, each statement must be one of those listed here.
"""

import dis
import inspect
import math
import operator
from types import CellType, FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import compiler_machinery, ir, typed_passes, types
from numba.core.registry import cpu_target

from samplers._numba.compilers import HelperCompiler
from samplers._numba.lanes import LanesType
from samplers._numba.vectorising.arrays import WideArray
from samplers._numba.vectorising.fusion import FuseLoops
from samplers._numba.vectorising.numbers import OPTIONS, SUPPORTED

_KEPT_OPTIONS = ("boundscheck", "error_model")
_NUMBERS = (types.Number, types.Boolean)
_INERT = (
    *_NUMBERS,
    *(types.NoneType, types.Omitted, types.SliceType, types.EllipsisType, types.RangeType, types.RangeIteratorType),
    *(types.Module, types.Function, types.BoundFunction, types.Dispatcher, types.NumberClass, types.ExceptionClass),
    *(types.StringLiteral, types.ExceptionInstance),
)
_ITERATORS = (types.ArrayIterator, types.UniTupleIter, types.EnumerateType, types.ZipType)
_STATEMENTS = (ir.Assign, ir.Jump, ir.Branch, ir.Return, ir.Del, ir.StaticRaise)  # none writes to an array, or prints
_PLUMBING = {"cast", "phi", "null", "build_tuple", "getiter", "iternext", "pair_first", "pair_second", "exhaust_iter"}
_STRUCTURAL = {len, enumerate, zip}  # which pass their argument's items on unread
_ATTRIBUTES = {"shape", "size", "ndim", "sum", "mean"}  # of an array of lanes

# On values that do not depend on x, these draw no random number and change no argument.
_PURE_NAMES = {
    *("sum", "mean", "std", "var", "min", "max", "prod", "cumsum", "diff", "argmin", "argmax", "where"),
    *("zeros", "ones", "full", "arange", "linspace", "copy", "ravel", "reshape", "astype", "median"),
}
_PURE = {
    *(getattr(np, name) for name in _PURE_NAMES if hasattr(np, name)),
    *(function for function in vars(math).values() if callable(function)),
    *(range, slice, int, float, bool, round, divmod, abs, min, max, sum, *_STRUCTURAL),
}


class Unsafe(Exception):
    """The function does something that is not known to be safe in the lanes."""


def copy_for_lanes(function: Any, callers: tuple[Any, ...] = ()) -> Any:
    """A new Numba function from the same source, which compiles only if all its statements are safe."""
    source = getattr(function, "py_func", function)
    if source.__code__.co_exceptiontable:  # an `except` would swallow the signal that the lanes have parted
        raise Unsafe("it has a try or a with")
    if source in callers:
        raise Unsafe("it is recursive")
    options = {}
    if source is not function:
        _check_compiled_form(function)
        options = {name: value for name, value in function.targetoptions.items() if name in _KEPT_OPTIONS}
    callers = (*callers, source)
    read = {name: source.__globals__[name] for name in _global_names(source) if name in source.__globals__}
    names = {name: _safe_value(value, callers) for name, value in read.items()}
    cells = tuple(CellType(_safe_value(cell.cell_contents, callers)) for cell in source.__closure__ or ())
    if not _is_plain(source.__defaults__):
        raise Unsafe("a default argument is not a plain value")
    copy = FunctionType(source.__code__, {"__name__": __name__} | names, source.__name__, source.__defaults__, cells)
    return numba.njit(**OPTIONS | options | {"pipeline_class": _CheckingCompiler})(copy)


def _global_names(source: Any) -> set[str]:
    return {step.argval for step in dis.get_instructions(source) if step.opname == "LOAD_GLOBAL"}


def _check_compiled_form(function: Any) -> None:
    """Refuse a function that is no longer its source alone: one with declared casts, or whose globals have changed."""
    if function.locals:
        raise Unsafe("it declares the types of its variables")
    present = inspect.getclosurevars(function.py_func)
    for code in function.overloads.values():
        declared = () if function._can_compile else (code.signature.return_type, *code.signature.args)
        if any(isinstance(kind, _NUMBERS) and kind != types.float64 for kind in declared):
            raise Unsafe("its signature casts a number")
        # Code from Numba's disk cache has no such record, and an array may have changed in place. The checks against
        # the function itself catch those.
        for block in getattr(code.type_annotation, "blocks", {}).values():
            for frozen in (step.value for step in block.find_insts(ir.Assign)):
                if isinstance(frozen, ir.Global | ir.FreeVar):
                    now = (present.globals if isinstance(frozen, ir.Global) else present.nonlocals).get(frozen.name)
                    if now is not None and now is not frozen.value:
                        raise Unsafe(f"{frozen.name} has changed since Numba froze it")


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | np.number | np.bool_ | np.ndarray)


def _safe_value(value: Any, callers: tuple[Any, ...]) -> Any:
    if numba.extending.is_jitted(value) or _is_jitable(value):
        return copy_for_lanes(value, callers)
    is_library = value is math or value is np or isinstance(value, np.ufunc)
    if _is_plain(value) or is_library or (callable(value) and (value in _PURE or value in SUPPORTED)):
        return value
    raise Unsafe(f"it reads {value!r}")


def _is_jitable(value: Any) -> bool:
    """Whether it was marked by `register_jitable`, so that Numba compiles its own source."""
    known = cpu_target.typing_context._lookup_global(value) if isinstance(value, FunctionType) else None
    bodies = [getattr(template, "_overload_func", None) for template in getattr(known, "templates", ())]
    return len(bodies) == 1 and getattr(bodies[0], "__qualname__", "").startswith("register_jitable")


def is_safe_type(kind: Any) -> bool:
    """Lanes may lie in registers, on the stack and in our own arrays. Numba's containers would misalign them."""
    if isinstance(kind, types.BaseTuple):
        return all(map(is_safe_type, kind))
    if isinstance(kind, types.Pair):
        return is_safe_type(kind.first_type)
    if isinstance(kind, _ITERATORS):
        return is_safe_type(kind.yield_type)
    if isinstance(kind, types.Array):
        return isinstance(kind, WideArray) or isinstance(kind.dtype, _NUMBERS)
    return isinstance(kind, (LanesType, *_INERT))


def _has_lanes(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return any(map(_has_lanes, kind))
    return isinstance(kind, LanesType | WideArray)


def _is_safe_call(callee: Any, arguments: list[Any]) -> bool:
    if isinstance(callee, types.Dispatcher):
        return callee.dispatcher._compiler.pipeline_class is _CheckingCompiler
    has_lanes = any(map(_has_lanes, arguments))
    if isinstance(callee, types.BoundFunction):  # whose name was checked where the attribute was read
        return not (has_lanes or (arguments and _has_lanes(callee.this)))
    if not isinstance(callee, types.Function):
        return not has_lanes  # a number's type, or an exception's
    function = callee.typing_key
    if SUPPORTED.get(function) == len(arguments) or function in _STRUCTURAL:
        return True
    is_pure = function in _PURE or (isinstance(function, np.ufunc) and function.nin == len(arguments))
    return is_pure and not has_lanes


def _is_safe_expression(step: Any, typemap: dict[str, Any]) -> bool:
    if step.op in _PLUMBING:
        return True
    if step.op == "call":
        given = [*step.args, *(value for _, value in step.kws)]
        return step.vararg is None and _is_safe_call(typemap[step.func.name], [typemap[one.name] for one in given])
    if step.op == "getattr":
        owner = typemap[step.value.name]
        if isinstance(owner, types.Array) and not _has_lanes(owner):
            return step.attr in _PURE_NAMES | _ATTRIBUTES | {"T"}
        return isinstance(owner, types.BaseTuple) or not _has_lanes(owner) or step.attr in _ATTRIBUTES
    operands = [typemap[one.name] for one in step.list_vars()]
    if step.op in ("getitem", "static_getitem"):
        index = step.index if step.op == "getitem" else step.index_var
        is_simple = index is None or isinstance(typemap[index.name], types.Integer | types.SliceType)
        return is_simple or not any(map(_has_lanes, operands))
    if step.op == "inplace_binop":
        return not isinstance(typemap[step.lhs.name], types.Array) and _is_safe_operator(step.immutable_fn, operands)
    return step.op in ("binop", "unary") and _is_safe_operator(step.fn, operands)


def _is_safe_operator(function: Any, operands: list[Any]) -> bool:
    return function in SUPPORTED or function in (operator.is_, operator.is_not) or not any(map(_has_lanes, operands))


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=True)
class _CheckSafety(compiler_machinery.AnalysisPass):
    _name = "check_safety_in_lanes"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for kind in state.typemap.values():
            if not is_safe_type(kind):
                raise Unsafe(f"it holds a {kind}")
        for block in state.func_ir.blocks.values():
            for statement in block.body:
                is_expression = isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr)
                if not isinstance(statement, _STATEMENTS) or (
                    is_expression and not _is_safe_expression(statement.value, state.typemap)
                ):
                    raise Unsafe(f"it has the statement {statement}")
        return False


class _CheckingCompiler(HelperCompiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.add_pass_after(_CheckSafety, typed_passes.NopythonTypeInference)
        pipeline.add_pass_after(FuseLoops, _CheckSafety)
        pipeline.finalize()
        return [pipeline]
