"""Fitting one row's site, and measuring what it misses."""

import math

import numpy as np

from samplers._numba.jit import inline, subroutine
from samplers._numba.lanes import LANES, Lanes, total, view, where
from samplers._numba.maths import maximum
from samplers.kernels.blocks import combine
from samplers.online.sites.gaussian import MOST_NARROWING, marginal, multiply
from samplers.online.sites.state import (
    BACKED_UP_IN,
    BACKUP,
    CENTRE,
    CURVATURE,
    MISSED_AT_PROBES,
    MOVED_AT_PROBES,
    NEGLIGIBLE_ALONG_ONE,
    PLATEAU,
    POINTS,
    SITE_COLUMNS,
    SLOPE,
    VALUES,
    WIDTH,
    Law,
)
from samplers.online.sites.tilting import Cavity, Row, row_of, score_points, tilted_moments

NEW_ROW, IN_PASS, OUT_OF_TURN = range(3)  # the occasions of a fit

_MOST_WIDENING = 9.0  # of a variance, by one refit. The other rows' sites hold only near the present law
_STRAIGHT_REACH = 6.0  # standard deviations to each side, over which a loss that is straight needs no quadrature
_STRAIGHT = 1e-7  # nats by which it may then differ from its site
_LEAST_CAVITY = 1e-12  # of the marginal's precision. What one site leaves of it is lost to rounding below this
_CLIFF = 24.0  # nats a standard deviation, of change in a row's slope. Leapfrog then costs more steps than bouncing
_CLIFF_REACH = 3.5  # standard deviations, within which a bend counts. A trajectory rarely meets one further out
_HALF_STEP = 0.1  # standard deviations, of the differences that give those slopes
_SHAPE = np.resize(
    [at + step for at in (-_CLIFF_REACH, 0.0, _CLIFF_REACH) for step in (-_HALF_STEP, _HALF_STEP)], LANES
)
_ENDS = np.resize([-1.0, 0.0, 1.0], LANES)
_LARGEST_MISS = 1e6  # nats at a probe. It keeps the sums finite, and any miss near it calls for the chain


@inline
def variance_of(lanes: Lanes) -> float:
    centred = lanes - total(lanes) / LANES
    return total(centred * centred) / (LANES - 1)


@inline
def _bounded(energies: Lanes) -> Lanes:
    return where(energies < _LARGEST_MISS, maximum(energies, -_LARGEST_MISS), _LARGEST_MISS)


@subroutine
def add_squared_row(law: Law, line: np.ndarray, scale: float) -> float:
    """Its site is the loss itself, and this is Kalman's filter. Returns the Gaussian's move, or NaN if it cannot."""
    mean, variance = marginal(law, line)
    curvature = 2.0 * scale * line[law.dim + 1]
    slope = curvature * (mean - line[law.dim])
    if not (curvature * variance < MOST_NARROWING and slope * slope * variance < math.inf):
        return math.nan
    return multiply(law, variance, curvature, slope)


@subroutine
def fit_site(law: Law, i: int, scale: float, occasion: int, damping: float) -> float:
    """Move row i's site by this share of the way to its fit. Returns the Gaussian's move, or NaN if it cannot."""
    line = law.table[i]
    site = law.notes[i]
    row = row_of(law, line, scale)
    if site[BACKED_UP_IN] != law.model.call:
        site[BACKED_UP_IN] = law.model.call
        for column in range(SITE_COLUMNS):
            site[BACKUP + column] = site[column]
    if occasion == NEW_ROW:
        for column in range(SITE_COLUMNS):
            site[column] = 0.0
    mean, variance = marginal(law, line)
    if not (variance > 0.0 and row.weight > 0.0):  # the row says nothing of theta
        return 0.0
    old_curvature = row.weight * site[CURVATURE]
    old_slope = row.weight * site[SLOPE] + old_curvature * (mean - site[CENTRE])
    if (
        occasion != NEW_ROW
        and old_curvature * variance < _STRAIGHT
        and not site[WIDTH]
        and _is_straight(law, row, mean, variance, old_slope)
    ):
        site[CENTRE] = mean
        site[SLOPE] = old_slope / row.weight
        return 0.0
    cavity = Cavity(mean, max(1.0 / variance - old_curvature, _LEAST_CAVITY / variance), -old_slope)
    offset, tilted_variance = tilted_moments(law, row, cavity, math.sqrt(variance))
    if not tilted_variance * MOST_NARROWING > variance:
        return math.nan

    precision = max(1.0 / tilted_variance, cavity.precision)
    if precision * variance * _MOST_WIDENING < 1.0:
        damping *= (1.0 - 1.0 / _MOST_WIDENING) / (1.0 - precision * variance)
    more_curvature = damping * max(precision - 1.0 / variance, -old_curvature)
    more_slope = -damping * precision * offset
    new_variance = 1.0 / (1.0 / variance + more_curvature)
    shift = -more_slope * new_variance
    site[CENTRE] = mean + shift
    site[CURVATURE] = (old_curvature + more_curvature) / row.weight
    site[SLOPE] = (old_slope + more_slope + (old_curvature + more_curvature) * shift) / row.weight

    white = combine(law.probes, law.direction[: law.dim]) * (1.0 / math.sqrt(variance))
    missed = _measure(law, row, site, white, math.sqrt(new_variance))
    if occasion == NEW_ROW:
        law.numbers.missed += variance_of(missed)
    elif occasion == IN_PASS:
        t = shift + math.sqrt(new_variance) * white
        all_missed = view(law.vectors[MISSED_AT_PROBES], 0)
        all_moved = view(law.vectors[MOVED_AT_PROBES], 0)
        all_missed[0] = all_missed[0] + missed
        all_moved[0] = all_moved[0] + _bounded((0.5 * more_curvature * t + more_slope) * t * (1.0 / damping))
    return multiply(law, variance, more_curvature, more_slope)


@inline
def _is_straight(law: Law, row: Row, mean: float, variance: float, slope: float) -> bool:
    """Whether the loss has this slope all across the marginal. If it is convex, three points show that."""
    reach = _STRAIGHT_REACH * math.sqrt(variance)
    values = law.work[VALUES]
    view(law.work[POINTS], 0)[0] = mean + reach * view(_ENDS, 0)[0]
    score_points(law, row, LANES)
    below = row.weight * (values[1] - values[0])
    above = row.weight * (values[2] - values[1])
    return abs(below - slope * reach) + abs(above - slope * reach) < _STRAIGHT * (1.0 + abs(slope * reach))


@inline
def _measure(law: Law, row: Row, site: np.ndarray, white: Lanes, spread: float) -> Lanes:
    """Note whether the row is a cliff, and return what its site misses at the probes. Its marginal has this spread."""
    points = view(law.work[POINTS], 0)
    values = law.work[VALUES]
    t = spread * white
    points[0] = site[CENTRE] + spread * view(_SHAPE, 0)[0]
    points[1] = site[CENTRE] + t
    score_points(law, row, 2 * LANES)
    bend = row.weight * ((values[5] - values[4]) - (values[1] - values[0])) / (2.0 * _HALF_STEP)
    plateau = (values[3] - values[2]) / (2.0 * _HALF_STEP * spread)
    site[PLATEAU] = plateau if abs(plateau) < math.inf else 0.0
    site[WIDTH] = 0.0 if bend < _CLIFF else spread
    by_site = values[2] + (0.5 * site[CURVATURE] * t + site[SLOPE]) * t
    missed = _bounded(row.weight * (view(values, 0)[1] - by_site))
    if site[WIDTH] or variance_of(missed) > NEGLIGIBLE_ALONG_ONE:
        law.numbers.rough_rows = 2
    return missed
