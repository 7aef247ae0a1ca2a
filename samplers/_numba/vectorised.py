"""Calling a vectorised loss, which takes a block of points at once, and checking it against the function itself.

Kernels know a vectorised loss by its *handle*, the address of a small record. While they run they compare one lane
with the function itself: in every block at first, and then in one block of 64. The first disagreement *withdraws* the
vectorised loss for good, and whoever was using it starts again without it.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from samplers._numba.interrupts import uncollected, uninterrupted
from samplers._numba.jit import inline
from samplers._numba.lanes import LANES, Lanes, LanesType, any_lane, get_lane, largest_lane, scratch
from samplers._numba.native import address_of, code_at
from samplers._numba.pointers import without_owners

NOT_VECTORISED = 0  # as a handle
NO_LANE = -1
# A handle's fields: the code's address, or 0 once it is withdrawn; whether its lanes can part at a branch; the blocks
# that are still to be checked one after another; and the address of the count of all withdrawals.
_ADDRESS, _MAY_BRANCH, _EAGER_CHECKS, _WITHDRAWALS = range(4)
_FIRST_CHECKS = 256  # blocks, after which a difference at one point in twenty has been seen
_AGREEMENT = 1e-10  # of a block's largest loss. Rounding leaves far less, unless the loss cancels badly
_withdrawals = np.zeros(1, np.int64)
_records: dict[int, np.ndarray] = {}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def vectorised_handle(function: Any, address: int, data_type: Any) -> int:
    """For a function of x and data of this Numba type; or, with None, of a prediction and y.

    `address` is that of the function's own code. Each call starts the eager checks again, for a new use.
    """
    handle = _handle(function, address, data_type)
    if not is_in_use(handle):
        return NOT_VECTORISED
    _records[handle][_EAGER_CHECKS] = _FIRST_CHECKS
    return handle


@lru_cache(maxsize=256)
@uninterrupted
@uncollected
@global_compiler_lock
def _handle(function: Any, address: int, data_type: Any) -> int:
    from samplers._numba.vectorising.making import may_branch, vectorise

    code = vectorise(function, code_at(address), data_type)
    if code is None:
        return NOT_VECTORISED
    record = np.array([address_of(code), may_branch(code), 0, _withdrawals.ctypes.data], np.int64)
    _records[record.ctypes.data] = record
    return record.ctypes.data


def is_in_use(handle: int) -> bool:
    return handle != NOT_VECTORISED and bool(_records[handle][_ADDRESS])


def unless_withdrawn(work: Callable[[], Result], start_again: Callable[[], Result]) -> Result:
    """The result of the work, or of starting again if a vectorised loss was withdrawn during it.

    The lanes may have given wrong values until then, so neither the work's result nor its complaint about them counts.
    """
    while True:
        withdrawals_before = _withdrawals.item()
        try:
            result = work()
            if _withdrawals.item() == withdrawals_before:
                return result
        except ValueError:
            if _withdrawals.item() == withdrawals_before:
                raise
        work = start_again


def repeated_after_withdrawal(work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The function, run again whenever a vectorised loss was withdrawn during it."""

    @wraps(work)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        call = partial(work, *arguments, **options)
        return unless_withdrawn(call, call)

    return run


def _pointer(builder: Any, address: Any, field: Any) -> Any:
    return builder.gep(builder.inttoptr(address, ir.IntType(64).as_pointer()), [field])


@intrinsic
def _read(_: Any, handle: Any, field: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(builder, *values))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def _write(_: Any, handle: Any, field: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _pointer(builder, values[0], values[1]))

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def _bits(_: Any, number: Any) -> Any:
    return types.uint64(types.float64), lambda context, builder, _, values: builder.bitcast(values[0], ir.IntType(64))


@intrinsic
def _call(_: Any, address: Any, first: Any, second: Any) -> Any:
    """The losses, and whether the code raised instead. The arguments have the types that it was compiled for."""
    losses = LanesType(types.float64)
    both = types.Tuple((losses, types.boolean))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention = context.call_conv
        kinds = (first, second)
        function = builder.inttoptr(values[0], convention.get_function_type(losses, kinds).as_pointer())
        given = [without_owners(context, builder, *argument) for argument in zip(kinds, values[1:], strict=True)]
        status, result = convention.call_function(builder, function, losses, kinds, given)
        return context.make_tuple(builder, both, [result, status.is_error])

    return both(types.intp, first, second), generate


@inline
def _withdraw(handle: int) -> None:
    _write(handle, _ADDRESS, 0)
    count = _read(handle, _WITHDRAWALS)
    _write(count, 0, _read(count, 0) + 1)


@inline
def call_vectorised(handle: int, first: Any, second: Any, out: Any) -> bool:
    """Write the losses into out[0]. If it returns False, ask the function itself: it alone may forbid a point or raise.

    Numba frees nothing on its way out of an exception. So code that makes arrays, which never branches on the lanes,
    is withdrawn the first time that it raises.
    """
    address = 0 if handle == NOT_VECTORISED else _read(handle, _ADDRESS)
    if address == 0:
        return False
    losses, raised = _call(address, first, second)
    if raised:
        if not _read(handle, _MAY_BRANCH):
            _withdraw(handle)
        return False
    out[0] = losses
    return not any_lane((abs(losses) < math.inf) ^ True)


@inline
def lane_to_check(handle: int, number: float) -> int:
    """A lane, or NO_LANE. It is a hash of any number of the block, so that the choice is the same on any threads."""
    choice: Any = np.int64((_bits(number) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(54))  # from 0 to 1023
    eager = _read(handle, _EAGER_CHECKS)
    if eager > 0:
        _write(handle, _EAGER_CHECKS, eager - 1)
        return choice % LANES
    return choice if choice < LANES else NO_LANE


@inline
def confirms(handle: int, losses: Lanes, lane: int, by_function: float) -> bool:
    """Whether the function's own value bears out this lane. If not, the vectorised loss is withdrawn."""
    stored = scratch(losses, 1, 1)
    stored[0] = losses
    if abs(get_lane(stored, lane) - by_function) <= _AGREEMENT * largest_lane(abs(losses)):
        return True
    _withdraw(handle)
    return False
