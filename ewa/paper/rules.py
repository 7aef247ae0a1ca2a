"""The recursions of the within-task learners, with one index theta in each lane.

A rule's state is a stack of vectors: the coefficients, then for a Gaussian the rows of their covariance.
"""

from typing import Any, NamedTuple

import numpy as np

from ewa.paper.dictionaries import fill_basis
from samplers.toolkit import (
    Formula,
    LaneArray,
    Lanes,
    any_lane,
    combine,
    convert,
    dispatched,
    full,
    implements,
    inline,
    lean_kernel,
    loss_slope,
    loss_value,
    maximum,
    scratch,
    sigmoid,
    view,
    where,
)

_NEWTON_STEPS = 12  # far from the mode each gains about 1 in log odds, and near it they converge quadratically
OTHER_PARTS = (0,) * 5  # a state has room for S times S vectors, and S more for each of these


class KalmanRule(NamedTuple):
    """The exact Gaussian update for the squared loss, whose noise variance is 1/(2 zeta)."""

    formula: Formula
    ridge: np.ndarray  # the noise variance over each coefficient's prior variance
    zeta: float


class LaplaceRule(NamedTuple):
    """For the logistic loss: the Gaussian at the mode of (the last Gaussian) * exp(-zeta loss)."""

    formula: Formula
    ridge: np.ndarray
    zeta: float


class GradientRule(NamedTuple):
    formula: Formula
    radius: float
    weights: np.ndarray  # of the coefficients in the ball's norm
    step: float
    slopes: np.ndarray  # the loss's derivative in each lane, where Python computes it; otherwise empty


@inline
def spread(size: Any, state: LaneArray, phi: LaneArray, gain: LaneArray) -> Lanes:
    """gain = P phi, from the lower triangle of P. Returns phi'P phi."""
    S = len(size)
    variance = full(phi, 0.0)
    for j in range(S):
        column = state[S + j * S + j] * phi[j]
        for k in range(S):
            if k != j:
                column += state[S + max(j, k) * S + min(j, k)] * phi[k]
        gain[j] = column
        variance += column * phi[j]
    return maximum(variance, 1e-30)


@inline
def condition(size: Any, state: LaneArray, gain: LaneArray, push: Lanes, shrink: Lanes) -> None:
    S = len(size)
    for j in range(S):
        state[j] = state[j] + push * gain[j]
        scaled = shrink * gain[j]
        for k in range(S):
            if k <= j:
                state[S + j * S + k] = state[S + j * S + k] - scaled * gain[k]


@inline
def _project(size: Any, state: LaneArray, weights: np.ndarray, radius: float) -> None:
    """The nearest point with sum_j weights_j |beta_j| <= radius: soft thresholding, at a level found as by Michelot
    (1986).
    """
    level = full(state, 0.0)
    for _ in range(len(size)):
        excess = full(state, -radius)
        squares = full(state, 0.0)
        for j in range(len(size)):
            weight = where(abs(state[j]) > level * weights[j], weights[j], full(state, 0.0))
            excess += weight * abs(state[j])
            squares += weight * weight
        higher = excess / squares
        if not any_lane(higher > level):
            break
        level = maximum(higher, level)
    for j in range(len(size)):
        length = maximum(abs(state[j]) - level * weights[j], 0.0)
        state[j] = where(state[j] < 0.0, -length, length)


@dispatched
def update(rule: Any, size: Any, state: LaneArray, phi: LaneArray, prediction: Lanes, y: Lanes, block: int) -> Lanes:
    """Learn one row. The Kalman rule returns the variance of y in units of the noise."""


@implements(update, KalmanRule)
def _kalman(rule: Any, size: Any, state: LaneArray, phi: LaneArray, prediction: Lanes, y: Lanes, block: int) -> Lanes:
    gain = scratch(phi, size, 1)
    variance = spread(size, state, phi, gain) + 0.5 / rule.zeta
    precision = 1.0 / variance
    condition(size, state, gain, (y - prediction) * precision, precision)
    return variance * (2.0 * rule.zeta)


@implements(update, LaplaceRule)
def _laplace(rule: Any, size: Any, state: LaneArray, phi: LaneArray, prediction: Lanes, y: Lanes, block: int) -> Lanes:
    gain = scratch(phi, size, 1)
    variance = spread(size, state, phi, gain)
    pull = rule.zeta * variance
    margin = full(phi, 0.0)
    for _ in range(_NEWTON_STEPS):  # from 0, where the curvature changes sign, Newton's method is monotone
        miss = sigmoid(-margin)
        margin -= (margin - y * prediction - pull * miss) / (1.0 + pull * miss * (1.0 - miss))
    curvature = rule.zeta * sigmoid(margin) * sigmoid(-margin)
    condition(size, state, gain, (y * margin - prediction) / variance, curvature / (1.0 + curvature * variance))
    return variance


@implements(update, GradientRule)
def _gradient(rule: Any, size: Any, state: LaneArray, phi: LaneArray, prediction: Lanes, y: Lanes, block: int) -> Lanes:
    slope = convert(view(rule.slopes, 0)[block], phi) if len(rule.slopes) else loss_slope(rule.formula, prediction, y)
    for j in range(len(size)):
        state[j] = state[j] - rule.step * slope * phi[j]
    _project(size, state, rule.weights, rule.radius)
    return slope


@inline
def _row(rule: Any, basis: Any, theta: np.ndarray, x: np.ndarray, y: float, at: Any, state: LaneArray) -> Any:
    """Predict one row and learn it. `at` is (block, row)."""
    phi = scratch(theta, basis.size, 1)
    prediction = full(theta, 0.0)
    fill_basis(basis, combine(theta, x), at[0], at[1], phi)
    for j in range(len(basis.size)):
        prediction += state[j] * phi[j]
    return prediction, update(rule, basis.size, state, phi, prediction, full(theta, y), at[0])


@lean_kernel
def run_rows(
    rule: Any, basis: Any, thetas: np.ndarray, X: np.ndarray, y: np.ndarray, states: np.ndarray, out: np.ndarray
) -> None:
    """Carry states (blocks, k, LANES) through rows, and write the predictions (rows, blocks * LANES).

    An `out` with twice the rows also receives what `update` returns.
    """
    state = scratch(thetas, basis.size + OTHER_PARTS, basis.size)
    for block in range(len(thetas)):
        for k in range(states.shape[1]):
            state[k] = view(states[block], 0)[k]
        for i in range(len(y)):
            view(out[i], 0)[block], extra = _row(rule, basis, thetas[block], X[i], y[i], (block, i), state)
            if len(out) > len(y):
                view(out[len(y) + i], 0)[block] = extra
        for k in range(states.shape[1]):
            view(states[block], 0)[k] = state[k]


@lean_kernel
def prequential_losses(
    rule: Any, basis: Any, thetas: np.ndarray, tasks: Any, start: np.ndarray, out: np.ndarray
) -> None:
    """out = sum over tasks of weight * (the sum of the rows' losses), in float64. `start` is a task's first state."""
    state = scratch(thetas, basis.size + OTHER_PARTS, basis.size)
    for block in range(len(thetas)):
        energy = full(out, 0.0)
        first = 0
        for task in tasks.table:
            for k in range(len(start)):
                state[k] = start[k]
            state[0] = -task.shift  # y was shifted, so the constant's prior mean is too
            losses = full(out, 0.0)
            for i in range(first, first + task.rows):
                prediction, _ = _row(rule, basis, thetas[block], tasks.X[i], tasks.y[i], (block, i), state)
                losses += convert(loss_value(rule.formula, prediction, full(thetas, tasks.y[i])), out)
            energy += task.weight * losses
            first += task.rows
        view(out, 0)[block] = energy
