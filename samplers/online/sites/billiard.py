"""Flight under a constant force, with elastic bounces off the prior's walls and the cliffs'.

It keeps volume, is reversible and conserves energy exactly, so it can stand for the drift of a leapfrog step. A law
that is pressed against its walls then needs no shorter steps than one that is not.
"""

import math

import numpy as np

from samplers._numba.jit import inline, subroutine
from samplers._numba.lanes import LANES, Lanes, any_lane, full, get_lane, largest_lane, scratch, total, view, where
from samplers._numba.maths import maximum, minimum
from samplers.kernels.random import uniform
from samplers.losses.scorer import score
from samplers.online.sites.potential import (
    ACCELERATION,
    GRADIENT,
    HIGHEST,
    INNER,
    LEVEL,
    LOSS,
    LOWER_WALL,
    LOWEST,
    MOMENTUM,
    NORMAL,
    OUTER,
    PLATEAUS,
    POSITION,
    TILT,
    TRIAL,
    UPPER_WALL,
    VELOCITY,
    WEIGHT,
    WHITE,
    Flight,
    Y,
    to_cliffs,
    to_walls,
)
from samplers.online.sites.products import add, add_rows, clear, inner
from samplers.online.sites.state import L1_BALL, NORM_WEIGHTS, Law

_NO_WALL = -1
_BALL = -2
_BOUNCES_A_WALL = 100  # in one flight, after which it is taken to be stuck in a corner
_ON_BALL = 1e-13  # the norm's distance from 1, at which Newton's method has found the wall
_MOST_NEWTON_STEPS = 60
_WALL_PRECISION = 1e-3  # nats, to which a cliff's wall is placed
_MOST_BISECTIONS = 60  # which exhaust float64


@inline
def _score_cliffs(law: Law, cliffs: np.ndarray) -> None:
    """What each adds to its plateau's slope, at its trial."""
    score(law.scorer, cliffs[TRIAL], cliffs[Y], cliffs[LOSS], cliffs[LOSS, :0])
    for c in range(np.uint64(cliffs.shape[1])):
        cliffs[LOSS, c] = cliffs[WEIGHT, c] * (
            cliffs[LOSS, c] - cliffs[PLATEAUS, c] * (cliffs[TRIAL, c] - cliffs[LOWEST, c])
        )


@subroutine
def slice_cliffs(law: Law, flight: Flight, stream: np.ndarray) -> None:
    """Draw each cliff's level at the flight's position, and put walls where the cliff reaches it, by bisection."""
    cliffs = flight.cliffs
    first = flight.cliff_features.shape[1]
    count = cliffs.shape[1]
    here = flight.walls[POSITION, first:]
    for c in range(count):
        cliffs[TRIAL, c] = here[c]
    _score_cliffs(law, cliffs)
    for c in range(count):
        cliffs[LEVEL, c] = cliffs[LOSS, c] - math.log(uniform(stream))
    for side, end, none in ((LOWER_WALL, LOWEST, -math.inf), (UPPER_WALL, HIGHEST, math.inf)):
        walls = flight.walls[side, first:]
        for c in range(count):
            cliffs[INNER, c] = here[c]
            cliffs[OUTER, c] = cliffs[TRIAL, c] = cliffs[end, c]
        _score_cliffs(law, cliffs)
        for c in range(count):
            has_wall = (cliffs[end, c] < here[c]) == (side == LOWER_WALL) and not cliffs[LOSS, c] <= cliffs[LEVEL, c]
            walls[c] = math.nan if has_wall else none
        _bisect(law, cliffs, walls)


@inline
def _bisect(law: Law, cliffs: np.ndarray, walls: np.ndarray) -> None:
    """Find the walls that are NaN."""
    for bisections in range(1, _MOST_BISECTIONS + 1):
        for c in range(np.uint64(cliffs.shape[1])):
            cliffs[TRIAL, c] = 0.5 * (cliffs[INNER, c] + cliffs[OUTER, c])
        _score_cliffs(law, cliffs)
        is_done = True
        for c in range(np.uint64(cliffs.shape[1])):
            gap = cliffs[LEVEL, c] - cliffs[LOSS, c]
            cliffs[INNER if gap >= 0.0 else OUTER, c] = cliffs[TRIAL, c]
            if math.isnan(walls[c]) and (0.0 <= gap < _WALL_PRECISION or bisections == _MOST_BISECTIONS):
                walls[c] = cliffs[INNER, c]
            is_done &= not math.isnan(walls[c])
        if is_done:
            return


@inline
def _time_to_wall(distance: Lanes, speed: Lanes, acceleration: Lanes) -> Lanes:
    """The first root of distance + speed * t + acceleration * t^2 / 2, without cancellation, or infinity."""
    distance = maximum(distance, 0.0)
    root = math.sqrt(speed * speed - 2.0 * acceleration * distance)
    time = where(speed < 0.0, 2.0 * distance, speed + root) / where(speed < 0.0, root - speed, -acceleration)
    return where(((speed < 0.0) | (acceleration < 0.0)) & (time >= 0.0), time, math.inf)


@inline
def _first_wall(walls: np.ndarray, first_block: int, time: float) -> tuple[float, int]:
    """The time and the place of the first bounce within this time, if there is one."""
    found = _NO_WALL
    times = scratch(walls, 1, 1)
    for k in range(first_block, walls.shape[1] // LANES):
        x = view(walls[POSITION], 0)[k]
        speed = view(walls[VELOCITY], 0)[k]
        acceleration = view(walls[ACCELERATION], 0)[k]
        below = x - view(walls[LOWER_WALL], 0)[k]
        above = view(walls[UPPER_WALL], 0)[k] - x
        reach = time * (abs(speed) + 0.5 * time * abs(acceleration))
        if any_lane(minimum(below, above) < reach):
            times[0] = _time_to_wall(below, speed, acceleration)
            if any_lane(above < reach):
                times[0] = minimum(times[0], _time_to_wall(above, -speed, -acceleration))
            if any_lane(times[0] < time):
                time = -largest_lane(-times[0])
                lane = 0
                while get_lane(times, lane) > time:
                    lane += 1
                found = k * LANES + lane
    return time, found


@inline
def _norm_after(law: Law, flight: Flight, time: float) -> tuple[float, float]:
    """The ball's norm after this time, and its slope in time. Its gradient is left as the flight's."""
    walls = flight.walls
    gradient = flight.vectors[GRADIENT]
    norm = slope = full(gradient, 0.0)
    for k in range(len(gradient) // LANES):
        weights = view(law.prior[NORM_WEIGHTS], 0)[k]
        gained = time * view(walls[ACCELERATION], 0)[k]
        speed = view(walls[VELOCITY], 0)[k]
        x = view(walls[POSITION], 0)[k] + time * (speed + 0.5 * gained)
        outwards = where(x < 0.0, -weights, weights) if law.model.prior == L1_BALL else weights * x
        view(gradient, 0)[k] = outwards
        norm += outwards * x
        slope += outwards * (speed + gained)
    return total(norm), total(slope) * (1.0 if law.model.prior == L1_BALL else 2.0)


@inline
def _time_to_ball(law: Law, flight: Flight, time: float) -> float:
    """This time, if the ball's wall is not met before. The norm is convex in time, so Newton's method closes in."""
    norm, slope = _norm_after(law, flight, time)
    if norm <= 1.0 + 2.0 * _ON_BALL:
        return time
    inside = 0.0
    outside = time
    for _ in range(_MOST_NEWTON_STEPS):
        inside, outside = (inside, time) if norm > 1.0 else (time, outside)
        time -= (norm - 1.0) / slope
        if not inside < time < outside:
            time = 0.5 * (inside + outside)
        norm, slope = _norm_after(law, flight, time)
        if abs(norm - 1.0) < _ON_BALL:
            break
    return time


@inline
def _advance(position: np.ndarray, velocity: np.ndarray, acceleration: np.ndarray, sign: float, time: float) -> None:
    for k in range(len(position) // LANES):
        gained = sign * time * view(acceleration, 0)[k]
        view(position, 0)[k] = view(position, 0)[k] + time * (view(velocity, 0)[k] + 0.5 * gained)
        view(velocity, 0)[k] = view(velocity, 0)[k] + gained


@inline
def _bounce(law: Law, flight: Flight, wall: int) -> None:
    momentum = flight.vectors[MOMENTUM]
    normal = flight.vectors[NORMAL]
    velocity = flight.walls[VELOCITY]
    is_coordinate = 0 <= wall < len(normal)
    if is_coordinate:
        normal = law.root[wall]
    else:
        clear(normal)
        across = flight.vectors[GRADIENT] if wall == _BALL else flight.cliff_features[wall - len(normal)]
        add_rows(law.root, len(normal), across, normal)
    impulse = -2.0 * inner(normal, momentum) / inner(normal, normal)
    add(momentum, impulse, normal)
    if is_coordinate:
        add(velocity, impulse, law.covariance[wall])
        to_cliffs(flight, velocity)
    else:
        to_walls(law, flight, momentum, velocity)


@subroutine
def fly(law: Law, flight: Flight, time: float) -> bool:
    """From the flight's position, under its tilt. False if it gets stuck."""
    vectors = flight.vectors
    walls = flight.walls
    first_block = 0 if len(law.covariance) else vectors.shape[1] // LANES
    to_walls(law, flight, vectors[MOMENTUM], walls[VELOCITY])
    for _ in range(_BOUNCES_A_WALL * walls.shape[1]):
        free_time, wall = _first_wall(walls, first_block, time)
        if law.model.prior >= L1_BALL:
            in_ball = _time_to_ball(law, flight, free_time)
            if in_ball < free_time:
                free_time = in_ball
                wall = _BALL
        _advance(vectors[WHITE], vectors[MOMENTUM], vectors[TILT], -1.0, free_time)
        if wall == _NO_WALL:
            return True
        _advance(walls[POSITION], walls[VELOCITY], walls[ACCELERATION], 1.0, free_time)
        _bounce(law, flight, wall)
        time -= free_time
    return False
