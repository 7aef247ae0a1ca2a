"""Losses of a prediction against y, as kernels see them. Each built-in formula is written once, on lanes."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import errors, types
from numba.extending import is_jitted

from samplers.kernels.addresses import caller
from samplers.kernels.jit import dispatched, implements, inline, lean_kernel, subroutine
from samplers.kernels.lanes import (
    LANES,
    LaneArray,
    Lanes,
    any_lane,
    convert,
    full,
    get_lane,
    largest_lane,
    scratch,
    set_lane,
    where,
)
from samplers.kernels.maths import exp, log, maximum, minimum, sigmoid, softplus, wide_exp
from samplers.losses.calls import compiled
from samplers.losses.vectorised import NOT_VECTORISED, agrees, all_finite, call_vectorised, vectorised_address

NAMES = ("squared", "absolute", "huber", "pinball", "logistic", "hinge", "zero_one", "poisson")
SQUARED, ABSOLUTE, HUBER, PINBALL, LOGISTIC, HINGE, ZERO_ONE, POISSON = range(len(NAMES))
DIFFERENCE_STEP = 1e-6  # near the cube root of float64's precision, which balances rounding against curvature
MOST_SUMMED = 100  # rows: a product of so many factors under 2 fits in float32

_TRIAL_PAIRS = ((0.37, 1.0), (0.91, 1.0), (2.3, 1.0))  # a prediction and a y that nearly every loss takes
_FLOAT64 = np.empty(0)
_SIGNATURE = types.float64(types.float64, types.float64)
_call_at = caller(_SIGNATURE)
_functions: dict[int, Any] = {0: None}  # the user's Numba functions by address, which this also keeps alive


class Formula(NamedTuple):
    """A built-in loss."""

    kind: int
    parameter: float

    @property
    def cost(self) -> float:
        """Rough seconds for one prediction."""
        return 1e-9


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
def weighted_sum(formula: Any, predictions: LaneArray, table: np.ndarray) -> Lanes:
    """Over up to MOST_SUMMED rows, whose last two columns are y and a weight."""


@implements(weighted_sum, OwnFormula)
def _row_by_row(formula: Any, predictions: LaneArray, table: np.ndarray) -> Lanes:
    y, weight = np.uint64(table.shape[1] - 2), np.uint64(table.shape[1] - 1)
    sums = full(predictions, 0.0)
    for i in range(len(table)):
        sums += table[i, weight] * loss_value(formula, predictions[i], full(predictions, table[i, y]))
    return sums


_inlined_row_by_row = inline(_row_by_row)


@implements(weighted_sum, Formula)
def _weighted_sum(formula: Formula, predictions: LaneArray, table: np.ndarray) -> Lanes:
    """Logistic losses of one weight share one logarithm: that of the product of 1 + exp(-|margin|)."""
    y, weight = np.uint64(table.shape[1] - 2), np.uint64(table.shape[1] - 1)
    alike = formula.kind == LOGISTIC
    for i in range(len(table) if alike else 0):
        if table[i, weight] != table[0, weight]:
            alike = False
            break
    if alike:
        sums, product = full(predictions, 0.0), full(predictions, 1.0)
        for i in range(len(table)):
            sums += maximum(-table[i, y] * predictions[i], 0.0)
            product += product * exp(-abs(predictions[i]))
        if not any_lane((product > 0.0) ^ True):  # the logarithm would hide a NaN
            return table[0, weight] * (sums + log(product))
    return _inlined_row_by_row(formula, predictions, table)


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


@subroutine
def _own_call(address: int, vectorised: int, prediction: Lanes, y: Lanes) -> Lanes:
    if vectorised != NOT_VECTORISED:
        found = call_vectorised(vectorised, convert(prediction, _FLOAT64), convert(y, _FLOAT64))
        if all_finite(found):
            return convert(found, prediction)
    numbers = scratch(prediction, 2, 1)
    numbers[0] = prediction
    numbers[1] = y
    for lane in range(LANES):
        set_lane(numbers, lane, _call_at(address, (get_lane(numbers, lane), get_lane(numbers, LANES + lane))))
    return numbers[0]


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


def own_formula(function: Callable[..., Any], derivative: Callable[..., Any] | None) -> OwnFormula | None:
    """None unless both are Numba functions that take two numbers."""
    if not is_jitted(function) or not (derivative is None or is_jitted(derivative)):
        return None
    value = _address(function)
    slope = 0 if derivative is None else _address(derivative)
    if value is None or slope is None:
        return None
    return OwnFormula(value, slope, _vectorised(function), _vectorised(derivative))


@lean_kernel
def _ask_vectorised(vectorised: int, prediction: float, y: float) -> float:
    return largest_lane(call_vectorised(vectorised, full(_FLOAT64, prediction), full(_FLOAT64, y)))


@lru_cache(maxsize=256)
def _vectorised(function: Any) -> int:
    """Its address, if it agrees with the function. One that refuses the trial's numbers goes without."""
    vectorised = NOT_VECTORISED if function is None else vectorised_address(function, None)
    if vectorised == NOT_VECTORISED:
        return NOT_VECTORISED
    try:
        agreed = all(agrees(_ask_vectorised(vectorised, *pair), function(*pair)) for pair in _TRIAL_PAIRS)
        return vectorised if agreed else NOT_VECTORISED
    except Exception:
        return NOT_VECTORISED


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
