"""Losses of a prediction against y, as kernels see them. Each built-in formula is written once, on lanes."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numba
from numba.core import errors, types
from numba.extending import is_jitted

from samplers.kernels.addresses import caller
from samplers.kernels.jit import dispatched, implements, inline
from samplers.kernels.lanes import LANES, Lanes, full, get_lane, scratch, set_lane, where
from samplers.kernels.maths import maximum, minimum, sigmoid, softplus, wide_exp
from samplers.losses.calls import compiled

NAMES = ("squared", "absolute", "huber", "pinball", "logistic", "hinge", "zero_one", "poisson")
SQUARED, ABSOLUTE, HUBER, PINBALL, LOGISTIC, HINGE, ZERO_ONE, POISSON = range(len(NAMES))
DIFFERENCE_STEP = 1e-6  # near the cube root of float64's precision, which balances rounding against curvature

_SIGNATURE = types.float64(types.float64, types.float64)
_call_at = caller(_SIGNATURE)
_functions: dict[int, Any] = {0: None}  # the user's Numba functions by address, which this also keeps alive


class Formula(NamedTuple):
    """A built-in loss."""

    kind: int
    parameter: float


class OwnFormula(NamedTuple):
    """The user's Numba function of two numbers, and its derivative or 0, by address. One compiled kernel serves all."""

    value: int
    slope: int

    def __reduce__(self) -> tuple[Any, ...]:
        return own_formula, (_functions[self.value], _functions[self.slope])  # an address means nothing elsewhere


@dispatched
def loss_value(formula: Any, prediction: Lanes, y: Lanes) -> Lanes:
    """The loss in each lane."""


@dispatched
def loss_slope(formula: Any, prediction: Lanes, y: Lanes) -> Lanes:
    """A subgradient in the prediction."""


@implements(loss_value, Formula)
def _value(formula: Formula, prediction: Lanes, y: Lanes) -> Lanes:
    error = prediction - y
    if formula.kind == SQUARED:
        return error * error
    if formula.kind == ABSOLUTE:
        return abs(error)
    if formula.kind == HUBER:
        inner = minimum(abs(error), formula.parameter)
        return inner * (abs(error) - 0.5 * inner)
    if formula.kind == PINBALL:
        return maximum(-formula.parameter * error, (1.0 - formula.parameter) * error)
    if formula.kind == LOGISTIC:
        return softplus(-(prediction * y))
    if formula.kind == HINGE:
        return maximum(1.0 - prediction * y, 0.0)
    if formula.kind == ZERO_ONE:
        return where(prediction * y > 0.0, 0.0, full(prediction, 1.0))
    return wide_exp(prediction) - y * prediction


@implements(loss_slope, Formula)
def _slope(formula: Formula, prediction: Lanes, y: Lanes) -> Lanes:
    error = prediction - y
    zero = full(prediction, 0.0)
    if formula.kind == SQUARED:
        return 2.0 * error
    if formula.kind == ABSOLUTE:
        return where(error > 0.0, 1.0, where(error < 0.0, -1.0, zero))
    if formula.kind == HUBER:
        return maximum(minimum(error, formula.parameter), -formula.parameter)
    if formula.kind == PINBALL:
        return where(error > 0.0, 1.0 - formula.parameter, where(error < 0.0, -formula.parameter, zero))
    if formula.kind == LOGISTIC:
        return -(y * sigmoid(-(prediction * y)))
    if formula.kind == HINGE:
        return where(prediction * y < 1.0, -y, zero)
    if formula.kind == ZERO_ONE:
        return zero
    return wide_exp(prediction) - y


@inline
def _lane_by_lane(address: int, prediction: Lanes, y: Lanes) -> Lanes:
    numbers = scratch(prediction, 2, 1)
    numbers[0] = prediction
    numbers[1] = y
    for lane in range(LANES):
        set_lane(numbers, lane, _call_at(address, (get_lane(numbers, lane), get_lane(numbers, LANES + lane))))
    return numbers[0]


@implements(loss_value, OwnFormula)
def _own_value(formula: OwnFormula, prediction: Lanes, y: Lanes) -> Lanes:
    return _lane_by_lane(formula.value, prediction, y)


@implements(loss_slope, OwnFormula)
def _own_slope(formula: OwnFormula, prediction: Lanes, y: Lanes) -> Lanes:
    if formula.slope:
        return _lane_by_lane(formula.slope, prediction, y)
    step = DIFFERENCE_STEP * (1.0 + abs(prediction))
    rise = _lane_by_lane(formula.value, prediction + step, y) - _lane_by_lane(formula.value, prediction - step, y)
    return rise / (2.0 * step)


def own_formula(function: Callable[..., Any], derivative: Callable[..., Any] | None) -> OwnFormula | None:
    """None unless both are Numba functions that take two numbers."""
    if not is_jitted(function) or not (derivative is None or is_jitted(derivative)):
        return None
    value = _address(function)
    slope = 0 if derivative is None else _address(derivative)
    return None if value is None or slope is None else OwnFormula(value, slope)


@lru_cache(maxsize=256)
def _address(function: Any) -> int | None:
    try:
        native = compiled(function, *_SIGNATURE.args)
    except errors.NumbaError:  # written for arrays
        return None
    if native is None or not isinstance(native.kind.signature.return_type, types.Number | types.Boolean):
        return None
    if native.kind.signature != _SIGNATURE:
        return _address(numba.njit(lambda prediction, y: 1.0 * numba.float64(function(prediction, y))))
    assert native.address is not None
    _functions[native.address] = function
    return native.address
