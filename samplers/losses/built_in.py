"""The built-in losses of a prediction against y.

A new one gets a line in BUILT_IN, a number under that table, and a branch in `_value` and in `_slope`. Each formula is
written once, on lanes, and serves every kernel.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import implements, inline
from samplers._numba.lanes import LaneArray, Lanes, any_lane, full, where
from samplers._numba.maths import exp, log, maximum, minimum, sigmoid, softplus, wide_exp
from samplers.losses.formulas import loss_slope, loss_value, sum_row_by_row, value_and_slope, weighted_sum
from samplers.losses.table import ANY_LABEL, COUNTS, SIGNS


class Traits(NamedTuple):
    """What the samplers may assume of a loss."""

    convex: bool = False  # in the prediction
    lipschitz: bool = False  # whether its slope is at most 1, or its parameter if that is more. It may then use float32
    has_slope: bool = True  # whether its derivative says anything of where it is lower
    labels: int = ANY_LABEL  # the y that it takes
    parameter: float | None = None  # the default, if it takes one
    parameter_below: float = math.inf


BUILT_IN = {
    "squared": Traits(convex=True),
    "absolute": Traits(convex=True, lipschitz=True),
    "huber": Traits(convex=True, lipschitz=True, parameter=1.0),
    "pinball": Traits(convex=True, lipschitz=True, parameter=0.5, parameter_below=1.0),
    "logistic": Traits(convex=True, lipschitz=True, labels=SIGNS),
    "hinge": Traits(convex=True, lipschitz=True, labels=SIGNS),
    "zero_one": Traits(has_slope=False, labels=SIGNS),
    "poisson": Traits(convex=True, labels=COUNTS),
}
SQUARED, ABSOLUTE, HUBER, PINBALL, LOGISTIC, HINGE, ZERO_ONE, POISSON = range(len(BUILT_IN))  # in the same order


class Formula(NamedTuple):
    """A built-in loss, as kernels see it."""

    kind: int
    parameter: float

    @property
    def cost(self) -> float:
        """Rough seconds for one prediction."""
        return 1e-9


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
    if formula.kind == POISSON:
        return wide_exp(prediction) - y * prediction
    return full(prediction, math.nan)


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
    if formula.kind == POISSON:
        return wide_exp(prediction) - y
    return full(prediction, math.nan)


@implements(value_and_slope, Formula)
def _value_and_slope(formula: Formula, prediction: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    return loss_value(formula, prediction, y), loss_slope(formula, prediction, y)


_row_by_row = inline(sum_row_by_row)


@implements(weighted_sum, Formula)
def _weighted_sum(formula: Formula, predictions: LaneArray, table: np.ndarray) -> Lanes:
    """Logistic losses of one weight share one logarithm: that of the product of 1 + exp(-|margin|)."""
    y = np.uint64(table.shape[1] - 2)
    weight = np.uint64(table.shape[1] - 1)
    alike = formula.kind == LOGISTIC
    for i in range(len(table) if alike else 0):
        if table[i, weight] != table[0, weight]:
            alike = False
            break
    if alike:
        sums = full(predictions, 0.0)
        product = full(predictions, 1.0)
        for i in range(len(table)):
            sums += maximum(-table[i, y] * predictions[i], 0.0)
            product += product * exp(-abs(predictions[i]))
        if not any_lane((product > 0.0) ^ True):  # the logarithm would hide a NaN
            return table[0, weight] * (sums + log(product))
    return _row_by_row(formula, predictions, table)
