"""Losses of a prediction against y, as kernels see them. `built_in.py` has ours, and here is the user's own."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import dispatched, implements, inline, subroutine
from samplers._numba.lanes import (
    LANES,
    LaneArray,
    Lanes,
    convert,
    full,
    get_lane,
    scratch,
    set_lane,
    where,
)
from samplers._numba.native import REAL, caller, is_jitted, of_two_numbers, version
from samplers._numba.vectorised import (
    NO_LANE,
    NOT_VECTORISED,
    call_vectorised,
    confirms,
    lane_to_check,
    vectorised_handle,
)

DIFFERENCE_STEP = 1e-6  # near the cube root of float64's precision, which balances rounding against curvature
MOST_SUMMED = 100  # rows: a product of so many factors under 2 fits in float32

_FLOAT64 = np.empty(0)
_call_at = caller(REAL(REAL, REAL))
_functions: dict[int, Any] = {0: None}  # the user's Numba functions by address


class OwnFormula(NamedTuple):
    """A Numba function of two numbers and its derivative or 0. By address, so that one kernel serves all."""

    value: int
    slope: int
    vectorised_value: int
    vectorised_slope: int

    @property
    def cost(self) -> float:
        return 2e-8 if self.vectorised_value == NOT_VECTORISED else 3e-9

    def __reduce__(self) -> tuple[Any, ...]:
        return own_formula, (_functions[self.value], _functions[self.slope])  # an address means nothing elsewhere


@dispatched
def loss_value(formula: Any, prediction: Lanes, y: Lanes) -> Lanes:
    """The loss in each lane."""


@dispatched
def loss_slope(formula: Any, prediction: Lanes, y: Lanes) -> Lanes:
    """A subgradient in the prediction."""


@dispatched
def value_and_slope(formula: Any, prediction: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:  # type: ignore[empty-body]
    """Both, at less cost, and with a slope that need only be near enough to steer by."""


@dispatched
def weighted_sum(formula: Any, predictions: LaneArray, table: np.ndarray) -> Lanes:
    """Over up to MOST_SUMMED rows, whose last two columns are y and a weight."""


@implements(weighted_sum, OwnFormula)
def sum_row_by_row(formula: Any, predictions: LaneArray, table: np.ndarray) -> Lanes:
    y = np.uint64(table.shape[1] - 2)
    weight = np.uint64(table.shape[1] - 1)
    sums = full(predictions, 0.0)
    for i in range(len(table)):
        sums += table[i, weight] * loss_value(formula, predictions[i], full(predictions, table[i, y]))
    return sums


@subroutine
def _own_call(address: int, vectorised: int, prediction: Lanes, y: Lanes) -> Lanes:
    numbers = scratch(_FLOAT64, 3, 1)  # the losses, the predictions and y
    numbers[1] = convert(prediction, _FLOAT64)
    numbers[2] = convert(y, _FLOAT64)
    trusted = call_vectorised(vectorised, numbers[1], numbers[2], numbers)
    lane = lane_to_check(vectorised, get_lane(numbers, LANES)) if trusted else NO_LANE
    if lane != NO_LANE:
        trusted = confirms(vectorised, numbers[0], lane, _call_in_lane(address, numbers, lane))
    if not trusted:
        for lane in range(LANES):
            set_lane(numbers, lane, _call_in_lane(address, numbers, lane))
    return convert(numbers[0], prediction)


@inline
def _call_in_lane(address: int, numbers: LaneArray, lane: int) -> float:
    return _call_at(address, (get_lane(numbers, LANES + lane), get_lane(numbers, 2 * LANES + lane)))


@implements(loss_value, OwnFormula)
def _own_value(formula: OwnFormula, prediction: Lanes, y: Lanes) -> Lanes:
    return _own_call(formula.value, formula.vectorised_value, prediction, y)


@implements(loss_slope, OwnFormula)
def _own_slope(formula: OwnFormula, prediction: Lanes, y: Lanes) -> Lanes:
    if formula.slope:
        return _own_call(formula.slope, formula.vectorised_slope, prediction, y)
    step = DIFFERENCE_STEP * (1.0 + abs(prediction))
    rise = loss_value(formula, prediction + step, y) - loss_value(formula, prediction - step, y)
    return rise / (2.0 * step)


@implements(value_and_slope, OwnFormula)
def _own_value_and_slope(formula: OwnFormula, prediction: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    value = loss_value(formula, prediction, y)
    step = DIFFERENCE_STEP * (1.0 + abs(prediction))
    if formula.slope:
        return value, _own_call(formula.slope, formula.vectorised_slope, prediction, y)
    slope = (loss_value(formula, prediction + step, y) - value) / step
    return value, where(abs(slope) < math.inf, slope, 0.0)  # the step may reach a forbidden prediction


def own_formula(function: Any, derivative: Any) -> OwnFormula | None:
    """None unless both are Numba functions that take two numbers."""
    if not is_jitted(function) or not (derivative is None or is_jitted(derivative)):
        return None
    return _own_formula(function, derivative, version(function), version(derivative))


@lru_cache(maxsize=256)
def _own_formula(function: Any, derivative: Any, *_versions: Any) -> OwnFormula | None:
    value = _address_and_handle(function)
    slope = (0, NOT_VECTORISED) if derivative is None else _address_and_handle(derivative)
    if value is None or slope is None:
        return None
    return OwnFormula(value[0], slope[0], value[1], slope[1])


def _address_and_handle(function: Any) -> tuple[int, int] | None:
    native = of_two_numbers(function)
    if native is None:
        return None
    _functions[native.address] = function
    return native.address, vectorised_handle(function, native.address, None)
