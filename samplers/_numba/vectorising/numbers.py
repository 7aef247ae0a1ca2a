"""What `math`, NumPy and Python do to a number, done to lanes. Unlike our kernels' own, these take any input."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import overload

from samplers._numba.compilers import HelperCompiler
from samplers._numba.jit import inline
from samplers._numba.lanes import LANES, Lanes, LanesType, any_lane, full, get_lane, scratch, set_lane, where
from samplers._numba.maths import exp, log, maximum, minimum

NUMBER = LanesType(types.float64)
MASK = LanesType(types.boolean)
PARTED = "the lanes take different branches"
_OVERFLOWS = 710.0  # an exponent
_SMALLEST_NORMAL = float(np.finfo(float).tiny)
_LIKE = np.empty(0)  # gives `full` and `scratch` their type

# As `inline`, but with the caller's choice of counting references, since some of these return arrays.
OPTIONS = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": HelperCompiler}

# The functions and operators that take lanes, with their numbers of arguments. The lane type has these first ones.
SUPPORTED: dict[Any, int] = dict.fromkeys((abs, bool, math.sqrt, operator.neg), 1)
SUPPORTED |= dict.fromkeys((operator.add, operator.sub, operator.mul, operator.truediv, operator.and_, operator.or_), 2)
SUPPORTED |= dict.fromkeys((operator.lt, operator.le, operator.gt, operator.ge), 2)


def is_number(kind: Any) -> bool:
    return kind == NUMBER or isinstance(kind, types.Float | types.Integer | types.Boolean)


def _on_lanes(*functions: Any) -> Callable[[Any], Any]:
    """The body of these functions where the arguments are numbers, and at least one is in lanes."""

    def register(body: Any) -> Any:
        def choose(*kinds: Any) -> Any:
            fits = len(kinds) == body.__code__.co_argcount and NUMBER in kinds and all(map(is_number, kinds))
            return body if fits else None

        for function in functions:
            overload(function, jit_options=OPTIONS, strict=False)(choose)
            SUPPORTED[function] = body.__code__.co_argcount
        return inline(body)

    return register


@_on_lanes(float, operator.pos)
def _same(x: Lanes) -> Lanes:
    return x


@_on_lanes(math.fabs, np.abs, np.fabs)
def _abs(x: Lanes) -> Lanes:
    return abs(x)


@_on_lanes(np.sqrt)
def _sqrt(x: Lanes) -> Lanes:
    return math.sqrt(x)


@_on_lanes(np.square)
def _square(x: Lanes) -> Lanes:
    return x * x


@_on_lanes(math.exp, np.exp)
def _exp(x: Lanes) -> Lanes:
    return exp(minimum(_OVERFLOWS, x))


@_on_lanes(math.log, np.log)
def _log(x: Lanes) -> Lanes:
    at_the_ends = where(x < 0.0, math.nan, where(x < _SMALLEST_NORMAL, -math.inf, x))
    return where((x >= _SMALLEST_NORMAL) & (x < math.inf), log(x), at_the_ends)


@_on_lanes(math.log1p, np.log1p)
def _log1p(x: Lanes) -> Lanes:
    """What rounding took from 1 + x is added back, times the logarithm's slope."""
    rounded = 1.0 + x
    return _log(rounded) + where(abs(x) < 0.5, (x - (rounded - 1.0)) * (1.0 - x), 0.0)


@_on_lanes(operator.eq)
def _equal(a: Lanes, b: Lanes) -> Lanes:
    return (a >= b) & (a <= b)


@_on_lanes(max)
def _max(a: Lanes, b: Lanes) -> Lanes:
    return maximum(b, a)


@_on_lanes(min)
def _min(a: Lanes, b: Lanes) -> Lanes:
    return minimum(b, a)


@_on_lanes(np.maximum)
def _maximum(a: Lanes, b: Lanes) -> Lanes:
    """Unlike `max`, it passes a NaN on from either side."""
    return where(a > b, a, where(a <= b, b, full(_LIKE, math.nan)))


@_on_lanes(np.minimum)
def _minimum(a: Lanes, b: Lanes) -> Lanes:
    return -_maximum(-a, -b)


@_on_lanes(np.logaddexp)
def _logaddexp(a: Lanes, b: Lanes) -> Lanes:
    return _maximum(a, b) + _log1p(exp(-abs(a - b)))


@_on_lanes(operator.pow, math.pow, np.power)
def _power(a: Lanes, b: Lanes) -> Lanes:
    numbers = scratch(_LIKE, 2, 1)
    numbers[0] = a
    numbers[1] = b
    if not any_lane(_equal(numbers[1], 2.0) ^ True):
        return numbers[0] * numbers[0]
    if not any_lane(numbers[0] <= 0.0):
        return _exp(numbers[1] * _log(numbers[0]))
    for lane in range(LANES):
        set_lane(numbers, lane, get_lane(numbers, lane) ** get_lane(numbers, LANES + lane))
    return numbers[0]


def _lane_by_lane(function: Any) -> None:
    """No quicker than point by point, but the rest of the loss stays in the lanes."""

    @_on_lanes(function)
    def body(x: Lanes) -> Lanes:
        numbers = scratch(x, 1, 1)
        numbers[0] = x
        for lane in range(LANES):
            set_lane(numbers, lane, function(get_lane(numbers, lane)))
        return numbers[0]


RARER_UFUNCS = (np.sin, np.cos, np.tanh, np.cosh, np.expm1, np.arctan, np.sign)
for _function in (
    *RARER_UFUNCS,
    math.sin,
    math.cos,
    math.tanh,
    math.cosh,
    math.expm1,
    math.erf,
    math.erfc,
    math.lgamma,
):
    _lane_by_lane(_function)


@overload(bool, jit_options=OPTIONS)
def _branch(mask: Any) -> Any:
    def body(mask: Any) -> Any:
        taken = any_lane(mask)
        if taken and any_lane(mask ^ True):
            raise ValueError(PARTED)
        return taken

    return body if mask == MASK else None
