"""The exact law's energy and its force, in white coordinates, and the workspace of a chain.

A cliff's loss is split in two. Its slope where the law lies stays in the energy. The rest becomes two walls, by slice
sampling: before each trajectory, they are put where that rest has risen by an exponential draw.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import allocating, inline, subroutine
from samplers._numba.lanes import LANES, any_lane, full, total, view
from samplers._numba.maths import log, maximum
from samplers.losses.scorer import score
from samplers.online.sites.products import add, add_rows, assign, clear, inner, padded_length, times_vector
from samplers.online.sites.state import (
    CENTRE,
    CURVATURE,
    FIRST_MEAN,
    FIRST_SPREAD,
    GAUSSIAN,
    HIGH,
    IDLE_DIRECTION,
    L1_BALL,
    LOW,
    MEAN,
    NORM_DIRECTION,
    NORM_WEIGHTS,
    PLATEAU,
    POWER,
    PRECISION,
    PRIOR_CENTRE,
    PRIOR_CURVATURE,
    PRIOR_SLOPE,
    SIMPLEX,
    SLOPE,
    WIDTH,
    Law,
)
from samplers.online.sites.tilting import row_of
from samplers.priors.base import INSIDE

# White vectors, and the energy's GRADIENT in theta. The TILT is the part of the force that a flight takes as constant.
WHITE, MOMENTUM, FORCE, START_FORCE, TILT, NORMAL, GRADIENT = range(7)
# Vectors over all that has walls: theta's coordinates, and behind their padding the cliffs' predictions.
POSITION, VELOCITY, ACCELERATION, LOWER_WALL, UPPER_WALL = range(5)
# Vectors over the cliffs. The user's loss is asked only from LOWEST to HIGHEST.
Y, WEIGHT, PLATEAUS, LOWEST, HIGHEST, LEVEL, INNER, OUTER, TRIAL, LOSS = range(10)
_PREDICTIONS, _TARGETS, _WEIGHTS, _VALUES, _SLOPES = range(5)

_CHUNK = 128  # rows that stay in the cache between the two products of a gradient
_CLIFF_RANGE = 100.0  # standard deviations, within which a cliff's walls are looked for


class Flight(NamedTuple):
    has_walls: bool  # whether it bounces. Otherwise a trajectory that leaves the prior is rejected
    reads_rows: bool  # otherwise their sites stand for them
    vectors: np.ndarray
    walls: np.ndarray
    cliff_rows: np.ndarray  # their positions in the table
    cliff_features: np.ndarray
    cliffs: np.ndarray
    chunk: np.ndarray


@allocating
def new_flight(law: Law, is_near_walls: bool, reads_rows: bool) -> Flight:
    notes = law.notes
    width = law.root.shape[1]
    count = 0
    rows = law.entry.rows if law.numbers.rough_rows else 0
    for i in range(rows):
        count += notes[i, WIDTH] > 0.0
    flight = Flight(
        is_near_walls or count > 0,
        reads_rows or count > 0,
        np.zeros((GRADIENT + 1, width)),
        np.zeros((UPPER_WALL + 1, width + padded_length(count))),
        np.empty(count, np.int64),
        np.zeros((count, width)),
        np.zeros((LOSS + 1, count)),
        np.empty((_SLOPES + 1, _CHUNK)),
    )
    for j in range(flight.walls.shape[1]):
        flight.walls[LOWER_WALL, j] = law.prior[LOW, j] if j < width else -math.inf
        flight.walls[UPPER_WALL, j] = law.prior[HIGH, j] if j < width else math.inf
    count = 0
    for i in range(rows):
        if notes[i, WIDTH] > 0.0:
            _describe_cliff(law, flight, count, i)
            count += 1
    return flight


@inline
def _describe_cliff(law: Law, flight: Flight, c: int, i: int) -> None:
    line = law.table[i]
    site = law.notes[i]
    cliffs = flight.cliffs
    row = row_of(law, line, law.entry.scale)
    flight.cliff_rows[c] = i
    for j in range(law.dim):
        flight.cliff_features[c, j] = line[j]
    cliffs[Y, c] = row.y
    cliffs[WEIGHT, c] = row.weight
    cliffs[PLATEAUS, c] = site[PLATEAU]
    cliffs[LOWEST, c] = max(site[CENTRE] - _CLIFF_RANGE * site[WIDTH], row.lowest)
    cliffs[HIGHEST, c] = min(site[CENTRE] + _CLIFF_RANGE * site[WIDTH], row.highest)


@inline
def set_tilt(law: Law, flight: Flight) -> None:
    """The mean force, which the walls bear. It is what their sites would add at the Gaussian's mean."""
    gradient = flight.vectors[GRADIENT]
    tilt = flight.vectors[TILT]
    position = flight.walls[POSITION]
    clear(gradient)
    place(law, flight, tilt, math.inf)  # which is still 0
    if law.model.prior != GAUSSIAN:
        _less_prior_sites(law, position, gradient)
        _prior_energy(law, position, gradient)
    for c, i in enumerate(flight.cliff_rows):
        site = law.notes[i]
        by_site = site[SLOPE] + site[CURVATURE] * (position[len(gradient) + c] - site[CENTRE])
        add(gradient, flight.cliffs[WEIGHT, c] * (site[PLATEAU] - by_site), flight.cliff_features[c])
    add_rows(law.root, len(tilt), gradient, tilt)
    if not inner(tilt, tilt) < math.inf:
        clear(tilt)
    to_walls(law, flight, tilt, flight.walls[ACCELERATION])
    assign(flight.walls[ACCELERATION], -1.0, flight.walls[ACCELERATION])


@inline
def to_cliffs(flight: Flight, vector: np.ndarray) -> None:
    """Complete a vector over the walls from its coordinates."""
    width = flight.cliff_features.shape[1]
    times_vector(flight.cliff_features, width, vector, vector[width:])


@inline
def to_walls(law: Law, flight: Flight, white: np.ndarray, out: np.ndarray) -> None:
    times_vector(law.root, len(white), white, out)
    to_cliffs(flight, out)


@inline
def ball_norm(law: Law, x: np.ndarray) -> float:
    sums = full(x, 0.0)
    for k in range(law.root.shape[1] // LANES):
        size = abs(view(x, 0)[k])
        sums += view(law.prior[NORM_WEIGHTS], 0)[k] * (size if law.model.prior == L1_BALL else size * size)
    return total(sums)


@subroutine
def put_inside(law: Law, white: np.ndarray, slack: float, theta: np.ndarray) -> bool:
    """Write theta, free of rounding that leaves the prior. False if it lies outside by this share of a spread."""
    times_vector(law.root, len(white), white, theta)
    add(theta, 1.0, law.vectors[MEAN])
    factor = 1.0
    is_inside = True
    if law.model.prior >= L1_BALL:
        norm = ball_norm(law, theta)
        is_inside = norm <= 1.0 + slack
        factor = min(INSIDE / norm, 1.0)
    elif law.model.prior != GAUSSIAN:
        mass = 0.0
        for j in range(law.dim):
            clipped = min(max(theta[j], law.prior[LOW, j]), law.prior[HIGH, j])
            is_inside &= abs(clipped - theta[j]) <= slack * law.prior[FIRST_SPREAD, j]
            theta[j] = clipped
            mass += clipped
        factor = 1.0 / mass if law.model.prior == SIMPLEX else 1.0
    if factor != 1.0:
        assign(theta, factor, theta[: len(white)])
    return is_inside


@inline
def place(law: Law, flight: Flight, white: np.ndarray, slack: float) -> bool:
    is_inside = put_inside(law, white, slack, flight.walls[POSITION])
    to_cliffs(flight, flight.walls[POSITION])
    return is_inside


@subroutine
def energy_and_force(law: Law, flight: Flight, needs_force: bool) -> float:
    """At the flight's position, up to a constant. The force is the energy's gradient in white coordinates, or unless it
    is needed the Gaussian's own.
    """
    white = flight.vectors[WHITE]
    force = flight.vectors[FORCE]
    gradient = flight.vectors[GRADIENT]
    theta = flight.walls[POSITION]
    idle = law.prior[IDLE_DIRECTION]
    clear(gradient)
    if flight.reads_rows:
        energy = (
            _rows_energy(law, flight, needs_force) + _prior_energy(law, theta, gradient) + 0.5 * inner(idle, white) ** 2
        )
        assign(force, inner(idle, white), idle)
    else:
        energy = (
            0.5 * inner(white, white) + _less_prior_sites(law, theta, gradient) + _prior_energy(law, theta, gradient)
        )
        assign(force, 1.0, white)
    add_rows(law.root, len(force), gradient, force)
    if not needs_force:
        assign(force, 1.0, white)
    return energy


@subroutine
def _rows_energy(law: Law, flight: Flight, needs_force: bool) -> float:
    table = law.table
    chunk = flight.chunk
    gradient = flight.vectors[GRADIENT]
    cliff = 0
    energy = full(chunk, 0.0)
    for first in range(0, law.entry.rows, _CHUNK):
        count = min(_CHUNK, law.entry.rows - first)
        rows = table[first : first + count]
        values = chunk[_VALUES]
        slopes = chunk[_SLOPES]
        times_vector(rows, law.dim, flight.walls[POSITION], chunk[_PREDICTIONS])
        for i in range(np.uint64(count)):
            chunk[_TARGETS, i] = rows[i, np.uint64(law.dim)]
            chunk[_WEIGHTS, i] = rows[i, np.uint64(law.dim + 1)]
        score(
            law.scorer,
            chunk[_PREDICTIONS, :count],
            chunk[_TARGETS, :count],
            values[:count],
            slopes[: count * needs_force],
        )
        while cliff < len(flight.cliff_rows) and flight.cliff_rows[cliff] < first + count:
            i = flight.cliff_rows[cliff] - first
            slopes[i] = flight.cliffs[PLATEAUS, cliff]
            values[i] = slopes[i] * (chunk[_PREDICTIONS, i] - flight.cliffs[LOWEST, cliff])
            cliff += 1
        for i in range(count, padded_length(count)):
            values[i] = slopes[i] = chunk[_WEIGHTS, i] = 0.0
        for k in range(padded_length(count) // LANES):
            weights = law.entry.scale * view(chunk[_WEIGHTS], 0)[k]
            energy += weights * view(values, 0)[k]
            view(slopes, 0)[k] = weights * view(slopes, 0)[k]
        if needs_force:
            add_rows(rows, law.dim, slopes, gradient)
    return total(energy)


@subroutine
def _prior_energy(law: Law, theta: np.ndarray, gradient: np.ndarray) -> float:
    """Within its walls. Its gradient is added."""
    energy = full(theta, 0.0)
    for k in range(len(gradient) // LANES):
        x = view(theta, 0)[k]
        power = view(law.prior[POWER], 0)[k]
        offset = x - view(law.prior[FIRST_MEAN], 0)[k]
        slope = view(law.prior[PRECISION], 0)[k] * offset
        energy += 0.5 * slope * offset
        if law.model.prior == SIMPLEX and any_lane(power > 0.0):
            energy -= power * log(maximum(x, 1e-300))
            slope -= power / maximum(x, 1e-300)
        view(gradient, 0)[k] = view(gradient, 0)[k] + slope
    return total(energy)


@subroutine
def _less_prior_sites(law: Law, theta: np.ndarray, gradient: np.ndarray) -> float:
    """Minus the energy of the prior's sites. Its gradient is added."""
    vectors = law.vectors
    energy = full(theta, 0.0)
    for k in range(len(gradient) // LANES):
        offset = view(theta, 0)[k] - view(vectors[PRIOR_CENTRE], 0)[k]
        bend = view(vectors[PRIOR_CURVATURE], 0)[k] * offset
        slope = view(vectors[PRIOR_SLOPE], 0)[k]
        energy -= (0.5 * bend + slope) * offset
        view(gradient, 0)[k] = view(gradient, 0)[k] - (bend + slope)
    across = inner(vectors[NORM_DIRECTION], theta) - law.numbers.norm_centre
    add(gradient, -law.numbers.norm_curvature * across, vectors[NORM_DIRECTION])
    return total(energy) - 0.5 * law.numbers.norm_curvature * across * across
