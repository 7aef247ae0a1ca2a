"""A Gaussian cut to the ball {u = sum_j j |beta_j| <= R}, by expectation propagation, with one index in each lane.

The cut is exp(-tilt u) times exp(tilt u) 1{u <= R}. The first factor is a Laplace term for each coefficient, and each
is fitted by a Gaussian *site* (Minka 2001; Seeger 2008). Under that fit u is taken as Gaussian, and then the second
factor has a closed form, which corrects the mean and the evidence. The tilt puts the mean of u at R - 1/tilt.

A state begins as a Gaussian rule's does, with the fit's mean and covariance. Then come the parts named below.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ewa.kernels.normal_tail import log_mass, tail, upper_tail
from ewa.paper.rules import OTHER_PARTS, condition, spread, update
from samplers.toolkit import (
    Formula,
    LaneArray,
    Lanes,
    any_lane,
    full,
    implements,
    inline,
    lean_kernel,
    log,
    maximum,
    minimum,
    scratch,
    subroutine,
    view,
    where,
)

# The parts of a state after the covariance, each with room for S numbers.
_PRECISION, _LINEAR = 0, 1  # of each site, exp(linear beta - precision beta^2/2)
_MEAN = 2  # the fit's, while the state begins with the corrected one
_TILT = 3

_FLATTEST = 1e-10  # a cavity's precision, as a share of the fit's: with no rows it is 0, give or take rounding
_WEAKEST = 1e-8  # a site's precision, as a share of its cavity's
_EVIDENCE_TOLERANCE = 0.05  # the evidence's error is of second order in it
_ROW_TOLERANCE = 0.5  # the next row's sweep goes on from there, so most rows need one
_MAX_SWEEPS = 100
_TILT_FACTOR = 2.0  # the most that a sweep changes it by: Newton's step overshoots where coefficients reach 0


class BallRule(NamedTuple):
    formula: Formula
    radius: float
    zeta: float
    log_volume: float  # of the ball


def first_state(size: int, radius: float) -> np.ndarray:
    """With no rows the tilt is (S + 1)/R, and each site has the variance of its Laplace term."""
    tilt = (size + 1) / radius
    parts = np.zeros((_TILT + 1, size))
    parts[_PRECISION] = (tilt * np.arange(1, size + 1)) ** 2 / 2
    parts[_TILT] = tilt
    return np.concatenate([np.zeros(size), np.diag(1 / parts[_PRECISION]).ravel(), parts.ravel()])


@inline
def _at(size: Any, part: int) -> int:
    return len(size) * (len(size) + 1 + part)


@inline
def _cavity(size: Any, state: LaneArray, j: int) -> tuple[Lanes, Lanes, Lanes]:
    """Coefficient j's Laplace rate, and the precision and the linear term of its law without its site."""
    rate = state[_at(size, _TILT)] * (j + 1.0)
    marginal = 1.0 / state[len(size) * (j + 1) + j]
    precision = maximum(marginal - state[_at(size, _PRECISION) + j], _FLATTEST * marginal)
    return rate, precision, state[j] * marginal - state[_at(size, _LINEAR) + j]


@inline
def _moments(rate: Lanes, precision: Lanes, linear: Lanes) -> Any:
    """Of exp(linear x - precision x^2/2 - rate |x|): the mean and the variance; E|x|, the slope of |x| on x, and the
    variance of |x| that this leaves; and the probability of the likelier sign.
    """
    scale = 1.0 / math.sqrt(precision)
    near_hazard, near_mean, near_square = tail((rate - abs(linear)) * scale)
    far_hazard, far_mean, far_square = upper_tail((rate + abs(linear)) * scale)
    far = near_hazard / (near_hazard + far_hazard)
    near = 1.0 - far
    mean = near * near_mean - far * far_mean
    size = near * near_mean + far * far_mean
    square = near * near_square + far * far_square
    variance = square - mean * mean
    slope = (near * near_square - far * far_square - mean * size) / variance
    rest = maximum(square - size * size - slope * slope * variance, 0.0)
    sign = where(linear < 0.0, -1.0, full(linear, 1.0))
    return sign * mean * scale, variance * scale * scale, size * scale, sign * slope, rest * scale * scale, near


@inline
def _sweep(size: Any, state: LaneArray, active: Lanes, slopes: LaneArray) -> tuple[Lanes, Lanes, Lanes]:
    """Refit each site in turn, in the lanes where `active` is 1, and write the slopes of u on the coefficients.

    Returns the mean of u, the part of its variance that the slopes leave, and the largest squared change.
    """
    S = len(size)
    column = scratch(state, size, 1)
    norm = full(state, 0.0)
    unexplained = full(state, 0.0)
    change = full(state, 0.0)
    for j in range(S):
        rate, precision, linear = _cavity(size, state, j)
        mean, variance, length, slope, rest, _ = _moments(rate, precision, linear)
        slopes[j] = (j + 1.0) * slope
        norm += (j + 1.0) * length
        unexplained += (j + 1.0) ** 2 * rest
        fitted = 1.0 / variance
        site_precision = _at(size, _PRECISION) + j
        site_linear = _at(size, _LINEAR) + j
        new_precision = maximum(fitted - precision, _WEAKEST * precision)
        more_precision = active * (new_precision - state[site_precision])
        more_linear = active * (mean * (precision + new_precision) - linear - state[site_linear])
        state[site_precision] = state[site_precision] + more_precision
        state[site_linear] = state[site_linear] + more_linear
        for k in range(S):
            column[k] = state[S + max(j, k) * S + min(j, k)]
        own = state[S + j * S + j]
        damping = 1.0 / (1.0 + more_precision * own)
        change = maximum(
            change, (mean - state[j]) * (mean - state[j]) * fitted + 0.25 * (damping - 1.0) * (damping - 1.0)
        )
        condition(size, state, column, (more_linear - more_precision * state[j]) * damping, more_precision * damping)
    return norm, unexplained, change


@inline
def _next_tilt(tilt: Lanes, slack: Lanes, variance: Lanes) -> Lanes:
    """Towards the root t of slack + (t - tilt) variance = 1/t, where `slack` is R less the mean of u."""
    left = slack - tilt * variance
    root = abs(left) + math.sqrt(left * left + 4.0 * variance)
    wanted = where(left > 0.0, 2.0 / root, root / (2.0 * variance))
    return minimum(maximum(wanted, tilt * (1.0 / _TILT_FACTOR)), tilt * _TILT_FACTOR)


@inline
def _refit(size: Any, radius: float, state: LaneArray, tolerance: float, corrected: LaneArray) -> None:
    """Refit the sites and the tilt until they change by less than `tolerance` standard deviations.

    A lane that has converged stands still, so that its result does not depend on the others. It slows to that halt,
    so that its result is continuous in the index. `corrected` receives the mean under the cut itself.
    """
    S = len(size)
    slopes = scratch(state, size, 1)
    pull = scratch(state, size, 1)
    active = full(state, 1.0)
    for j in range(S):
        corrected[j] = 0.0
    for _ in range(_MAX_SWEEPS):
        tilt = state[_at(size, _TILT)]
        norm, unexplained, change = _sweep(size, state, active, slopes)
        variance = spread(size, state, slopes, pull) + unexplained
        deviation = math.sqrt(variance)
        shift = tilt - tail(tilt * deviation - (radius - norm) / deviation)[0] / deviation
        step = active * (_next_tilt(tilt, radius - norm, variance) - tilt)
        state[_at(size, _TILT)] = tilt + step
        for j in range(S):
            corrected[j] = corrected[j] + active * (state[j] + shift * pull[j] - corrected[j])
            # The sites follow the tilt to first order, as `_next_tilt` assumes.
            state[_at(size, _LINEAR) + j] = state[_at(size, _LINEAR) + j] - step * slopes[j]
            state[j] = state[j] - step * pull[j]
        miss = radius - norm - 1.0 / tilt
        change = maximum(change, miss * miss / (variance + 1.0 / (tilt * tilt)))
        active = minimum(maximum(change * (1.0 / tolerance**2) - 1.0, 0.0), where(active > 0.0, 1.0, active))
        if not any_lane(active > 0.0):
            break


@implements(update, BallRule)
def _ball(rule: Any, size: Any, state: LaneArray, phi: LaneArray, prediction: Lanes, y: Lanes, block: int) -> Lanes:
    gain = scratch(phi, size, 1)
    corrected = scratch(phi, size, 1)
    error = y
    for j in range(len(size)):
        state[j] = state[_at(size, _MEAN) + j]
        error -= state[j] * phi[j]
    precision = 1.0 / (spread(size, state, phi, gain) + 0.5 / rule.zeta)
    condition(size, state, gain, error * precision, precision)
    _refit(size, rule.radius, state, _ROW_TOLERANCE, corrected)
    for j in range(len(size)):
        state[_at(size, _MEAN) + j] = state[j]
        state[j] = corrected[j]
    return precision


@inline
def _solve(size: Any, system: LaneArray, state: LaneArray) -> Lanes:
    """Write the mean and covariance of the system's Gaussian times the sites, by Gauss-Jordan sweeps.

    Returns the log of its mass, less S log(2 pi)/2.
    """
    S = len(size)
    column = scratch(state, size, 1)
    linear = scratch(state, size, 1)
    for j in range(S):
        for k in range(j + 1):
            state[S + j * S + k] = -system[S + j * S + k]
        state[S + j * S + j] = state[S + j * S + j] - state[_at(size, _PRECISION) + j]
        linear[j] = system[j] + state[_at(size, _LINEAR) + j]
    log_det = full(state, 0.0)
    for j in range(S):
        for k in range(S):
            column[k] = state[S + max(j, k) * S + min(j, k)]
        pivot = maximum(-column[j], state[_at(size, _PRECISION) + j])  # rounding may not take it under the site's share
        log_det += log(pivot)
        inverse = 1.0 / pivot
        condition(size, state, column, full(state, 0.0), -inverse)
        for k in range(S):
            state[S + max(j, k) * S + min(j, k)] = column[k] * inverse
        state[S + j * S + j] = inverse
    explained = spread(size, state, linear, column)
    for j in range(S):
        state[j] = column[j]
    return 0.5 * (explained - log_det)


@lean_kernel
def log_integral(size: Any, radius: float, start: np.ndarray, system: np.ndarray, out: np.ndarray) -> None:
    """`fit_ball` for one block of lanes."""
    view(out, 0)[0] = fit_ball(size, radius, start, view(system, 0), scratch(out, size + OTHER_PARTS, size))


@subroutine
def fit_ball(size: Any, radius: float, start: np.ndarray, system: LaneArray, state: LaneArray) -> Lanes:
    """The log of the integral over the ball of exp(b . beta - beta'A beta/2). `state` receives its Gaussian fit.

    `system` holds b and then the lower triangle of A, laid out as a state's mean and covariance.
    """
    S = len(size)
    slopes = scratch(state, size, 1)
    pull = scratch(state, size, 1)
    for k in range(len(start)):
        state[k] = start[k]
    log_mass_sum = full(state, 0.0)
    for finished in range(2):  # the second solution is for the sites as fitted
        log_mass_sum = _solve(size, system, state)
        if not finished:
            _refit(size, radius, state, _EVIDENCE_TOLERANCE, pull)
    norm = full(state, 0.0)
    unexplained = full(state, 0.0)
    for j in range(S):
        rate, precision, linear = _cavity(size, state, j)
        _, _, length, slope, rest, near = _moments(rate, precision, linear)
        slopes[j] = (j + 1.0) * slope
        norm += (j + 1.0) * length
        unexplained += (j + 1.0) ** 2 * rest
        # The cavity's mass under the Laplace term, over its mass under the site.
        both = precision + state[_at(size, _PRECISION) + j]
        log_mass_sum += log_mass((rate - abs(linear)) / math.sqrt(precision)) + 0.5 * log(
            both / (precision * near * near)
        )
        whole = linear + state[_at(size, _LINEAR) + j]
        log_mass_sum -= 0.5 * whole * whole / both
    tilt = state[_at(size, _TILT)]
    deviation = math.sqrt(spread(size, state, slopes, pull) + unexplained)
    slack = (radius - norm) / deviation
    # The log of E exp(tilt u) 1{u <= R}.
    cut = tilt * radius - 0.5 * slack * slack + log_mass(tilt * deviation - slack) - 0.5 * math.log(2 * math.pi)
    return log_mass_sum + cut
