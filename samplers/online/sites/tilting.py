"""A row's tilted law, by quadrature in its prediction: a Gaussian *cavity* times exp(-weight * loss)."""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import inline, subroutine
from samplers._numba.lanes import LANES, any_lane, full, largest_lane, total, view, where
from samplers._numba.maths import exp, maximum
from samplers.losses.formulas import DIFFERENCE_STEP
from samplers.losses.scorer import score
from samplers.online.sites.prior_sites import extremes
from samplers.online.sites.state import CLIPPED, GAUSSIAN, POINTS, SLOPES, TARGETS, VALUES, Law

NODES = 2 * LANES
_REACH = 6.2  # of the first grid, in standard deviations to each side
_EVEN = np.linspace(-1.0, 1.0, NODES)
_EVEN_WEIGHTS = np.ones(NODES)
_LEGENDRE, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(NODES)
# What the first grid gives for a standard normal's variance. A late row changes it by less than that is off.
_EVEN_VARIANCE = float(np.average((_REACH * _EVEN) ** 2, weights=np.exp(-0.5 * (_REACH * _EVEN) ** 2)))
_DEPTH = 13.0  # nats under the peak, beyond which a log-concave law has no mass that counts
_BULK = 4.0  # nats under the peak, within which a sharp bend would be felt
_SHARPEST_BEND = 1.5  # nats: a second difference that the first grid still resolves. A Gaussian's is 0.16
_FEWEST_INSIDE = 10  # nodes with mass, from which the grid has found the law
_WIDENING = 8.0  # of a grid whose end has mass
_MOST_GRIDS = 300  # enough to widen and narrow again by a factor of 1e100
_MARGIN = 1e-5  # of a prediction's range, by which the user's loss is kept away from its ends


class Row(NamedTuple):
    y: float
    weight: float
    lowest: float  # the user's loss is asked only between these predictions, which the prior allows
    highest: float


@inline
def row_of(law: Law, line: np.ndarray, scale: float) -> Row:
    """From a line of the table."""
    lowest = -math.inf
    highest = math.inf
    if law.model.is_own_loss and law.model.prior != GAUSSIAN:
        lowest, highest = extremes(law, line)
    if highest < math.inf:
        margin = _MARGIN * (highest - lowest) + 2.0 * DIFFERENCE_STEP * (1.0 + max(-lowest, highest))
        margin = min(margin, 0.01 * (highest - lowest))
        lowest = lowest + margin
        highest = highest - margin
    return Row(line[law.dim], scale * line[law.dim + 1], lowest, highest)


@inline
def score_points(law: Law, row: Row, count: int) -> None:
    """The loss at the workspace's first points, a whole number of lanes. Beyond the row's range it goes on straight."""
    points = view(law.work[POINTS], 0)
    clipped = view(law.work[CLIPPED], 0)
    values = view(law.work[VALUES], 0)
    slopes = view(law.work[SLOPES], 0)
    furthest = full(law.work, 0.0)
    for k in range(count // LANES):
        view(law.work[TARGETS], 0)[k] = row.y
        clipped[k] = where(points[k] < row.lowest, row.lowest, where(points[k] > row.highest, row.highest, points[k]))
        furthest = maximum(abs(points[k] - clipped[k]), furthest)
    slope_count = count if largest_lane(furthest) > 0.0 else 0
    work = law.work
    score(law.scorer, work[CLIPPED, :count], work[TARGETS, :count], work[VALUES, :count], work[SLOPES, :slope_count])
    for k in range(slope_count // LANES):
        beyond = points[k] - clipped[k]
        values[k] = values[k] + where(abs(beyond) > 0.0, slopes[k] * beyond, 0.0)


class Cavity(NamedTuple):
    """Its energy is precision * t^2 / 2 + slope * t, at the prediction origin + t."""

    origin: float
    precision: float
    slope: float


@subroutine
def _lay_grid(law: Law, row: Row, cavity: Cavity, nodes: np.ndarray, low: float, high: float) -> float:
    """Leave the tilted law's energies as the workspace's values, for t from low to high. Returns the least."""
    points = view(law.work[POINTS], 0)
    values = view(law.work[VALUES], 0)
    middle = 0.5 * (low + high)
    half = 0.5 * (high - low)
    for k in range(NODES // LANES):
        points[k] = cavity.origin + (middle + half * view(nodes, 0)[k])
    score_points(law, row, NODES)
    tops = full(law.work, -math.inf)
    for k in range(NODES // LANES):
        t = middle + half * view(nodes, 0)[k]
        energy = row.weight * values[k] + (0.5 * cavity.precision * t + cavity.slope) * t
        values[k] = where(abs(energy) < math.inf, energy, math.inf)  # a loss that overflows far out forbids the point
        tops = maximum(-values[k], tops)
    return -largest_lane(tops)


@inline
def _moments(law: Law, nodes: np.ndarray, weights: np.ndarray, least: float) -> tuple[float, float]:
    """On the grid that was laid last, in its units."""
    mass = first = second = full(law.work, 0.0)
    for k in range(NODES // LANES):
        node = view(nodes, 0)[k]
        density = view(weights, 0)[k] * exp(least - view(law.work[VALUES], 0)[k])
        mass += density
        first += density * node
        second += density * node * node
    mean = total(first) / total(mass)
    return mean, total(second) / total(mass) - mean * mean


@inline
def _nodes_within(energies: np.ndarray, level: float) -> tuple[int, int]:
    """The first and the last node that lie under this level."""
    first = 0
    last = NODES - 1
    while first < last and not energies[first] < level:
        first += 1
    while last > first and not energies[last] < level:
        last -= 1
    return first, last


@inline
def _is_resolved(energies: np.ndarray, least: float) -> bool:
    if not (energies[0] > least + _DEPTH and energies[NODES - 1] > least + _DEPTH):
        return False
    for start in (1, NODES - 1 - LANES):  # the inner nodes, in two vectors that overlap
        middle = view(energies, start)[0]
        bend = view(energies, start - 1)[0] - 2.0 * middle + view(energies, start + 1)[0]
        if any_lane((middle < least + _BULK) & ((bend < _SHARPEST_BEND) ^ True)):  # a NaN counts as sharp
            return False
    return True


@inline
def tilted_moments(law: Law, row: Row, cavity: Cavity, spread: float) -> tuple[float, float]:
    """The mean of t and its variance, which is NaN if float64 cannot resolve the law.

    Nearly always the law is close to the present marginal, which has this spread, and one even grid serves. Otherwise
    the grid is laid again until it has found the law's two ends, between which Gauss-Legendre resolves even a cliff.
    """
    energies = law.work[VALUES]
    low = -_REACH * spread
    high = _REACH * spread
    has_low = has_high = False  # whether that end is known to lie beyond the law
    for grids in range(_MOST_GRIDS):
        least = _lay_grid(law, row, cavity, _EVEN, low, high)
        if grids == 0 and _is_resolved(energies, least):
            mean, variance = _moments(law, _EVEN, _EVEN_WEIGHTS, least)
            return mean * high, variance * high * high / _EVEN_VARIANCE
        first, last = _nodes_within(energies, least + _DEPTH) if least < math.inf else (0, NODES - 1)
        width = high - low
        start = low
        cell = width / (NODES - 1)
        has_low |= first > 0
        has_high |= last < NODES - 1
        low = start + max(first - 1, 0) * cell if has_low else low - _WIDENING * width
        high = start + min(last + 1, NODES - 1) * cell if has_high else high + _WIDENING * width
        if has_low and has_high and last - first >= _FEWEST_INSIDE:
            _lay_grid(law, row, cavity, _EVEN, low, low + cell)
            low += (_nodes_within(energies, least + _DEPTH)[0] - 0.5) * cell / (NODES - 1)
            _lay_grid(law, row, cavity, _EVEN, high - cell, high)
            high -= (NODES - 1.5 - _nodes_within(energies, least + _DEPTH)[1]) * cell / (NODES - 1)
            least = _lay_grid(law, row, cavity, _LEGENDRE, low, high)
            mean, variance = _moments(law, _LEGENDRE, _LEGENDRE_WEIGHTS, least)
            return 0.5 * (low + high + mean * (high - low)), 0.25 * variance * (high - low) ** 2
    return 0.0, math.nan
