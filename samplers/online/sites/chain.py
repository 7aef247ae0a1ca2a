"""Draws from the exact law, by Hamiltonian Monte Carlo in the Gaussian's white coordinates.

The chain rides on the Gaussian as that moves, so after an ordinary round one trajectory makes it a draw again. Between
two kicks it follows the Gaussian's own motion exactly, which is a rotation, or among walls the flight of `billiard.py`.
"""

import math
from typing import Any

import numpy as np

from samplers._numba.jit import allocating, inline, kernel, subroutine
from samplers._numba.lanes import LANES, view
from samplers._numba.pinned import value_at
from samplers.kernels.random import fill_normal, uniform
from samplers.online.sites.billiard import fly, slice_cliffs
from samplers.online.sites.potential import (
    FORCE,
    MOMENTUM,
    POSITION,
    START_FORCE,
    TILT,
    WHITE,
    Flight,
    energy_and_force,
    new_flight,
    place,
    put_inside,
    set_tilt,
)
from samplers.online.sites.products import add, assign, clear, inner
from samplers.online.sites.state import ANCHOR, CHAIN, NEGLIGIBLE_ALONG_ONE, Law, arrays_of

FIRST_STEPS = 4.0
FIRST_CORRELATION = 0.3
_ACCEPTANCE = 0.7  # what the steps are tuned to, near the optimum for HMC
_FEWEST_STEPS, _FORCELESS_STEPS, _MOST_STEPS = 0.5, 0.8, 256.0  # the tuned number is rounded up
_GAIN, _GAIN_IN_BURN_IN = 0.3, 1.0  # of the log of the steps. The first falls while the law stays as it is
_FLIGHT_TIMES = 1.2, 2.2  # among walls: around a quarter turn, and random so that no period of bouncing is met
_AVERAGING = 0.3  # times the gain: the weight of one trajectory in the mean correlation between their ends
# About the correlation of a coordinate that is pressed to a wall, however quick the others are. Two trajectories then
# leave the third that a cloud allows between its draws.
_AT_A_WALL = 0.57
_ORDINARY_NEWS = 4.0  # variances that the Gaussian may move, for one trajectory to make up. Each doubling adds two
_MOST_BURN_IN = 16  # trajectories
_FURTHEST_RIDE = 25.0  # in variances, beyond one for each coordinate. From further, the chain starts at the mean
_TRIES = 8  # at a draw of the Gaussian that lies inside the prior
_SLACK = 1e-9  # by which rounding may leave a flight beyond a wall


@inline
def is_gaussian(numbers: Any, model: Any) -> bool:
    """Whether the sites miss so little that the Gaussian stands for the law."""
    is_smooth = not numbers["rough_rows"] and numbers["wall_effect"] < NEGLIGIBLE_ALONG_ONE
    return is_smooth and numbers["missed"] < model["negligible"]


@kernel
def draw(pointer: int, k: int, out: np.ndarray) -> None:
    state = value_at(pointer)
    law = Law(state.ledger[k], state.numbers[k], state.model[0], *arrays_of(state, k))
    stream = state.draw_streams[k]
    done = 0
    while done < len(out) and is_gaussian(law.numbers, law.model) and _draw_from_gaussian(law, stream, out[done]):
        done += 1
    if done < len(out):
        _draw_by_chain(law, stream, out[done:])


@inline
def _fill_white(law: Law, stream: np.ndarray, white: np.ndarray) -> None:
    fill_normal(stream, white)
    for j in range(law.dim, len(white)):
        white[j] = 0.0


@inline
def _hand_out(law: Law, theta: np.ndarray, out: np.ndarray) -> None:
    for j in range(law.dim):
        out[j] = theta[j]
    assign(law.vectors[ANCHOR], 1.0, law.vectors[CHAIN])
    law.numbers.news = 0.0


@subroutine
def _draw_from_gaussian(law: Law, stream: np.ndarray, out: np.ndarray) -> bool:
    white = law.direction
    theta = law.spare
    for _ in range(_TRIES):
        _fill_white(law, stream, white)
        if put_inside(law, white, 0.0, theta):
            assign(law.vectors[CHAIN], 1.0, white)
            _hand_out(law, theta, out)
            return True
    return False


@allocating
def _draw_by_chain(law: Law, stream: np.ndarray, out: np.ndarray) -> None:
    numbers = law.numbers
    reads_rows = numbers.rough_rows > 0 or not numbers.missed < law.model.negligible
    flight = new_flight(law, numbers.wall_effect >= NEGLIGIBLE_ALONG_ONE, reads_rows)
    if numbers.news > 0.0:
        _ride(law, flight, stream)
    if flight.has_walls:
        set_tilt(law, flight)
    energy = _start_at_chain(law, flight)
    for i in range(len(out)):
        burn_in = min(2.0 * math.log2(max(numbers.news / _ORDINARY_NEWS, 1.0)), _MOST_BURN_IN)
        for _ in range(int(burn_in)):
            energy = _trajectory(law, flight, energy, _GAIN_IN_BURN_IN, stream)
        for _ in range(_trajectories_between_draws(law, flight) if numbers.trajectories else 1):
            numbers.trajectories += 1
            energy = _trajectory(law, flight, energy, _GAIN / math.sqrt(numbers.trajectories), stream)
        _hand_out(law, flight.walls[POSITION], out[i])


@inline
def _trajectories_between_draws(law: Law, flight: Flight) -> int:
    wanted = law.model.draw_correlation
    correlation = min(max(law.numbers.correlation, _AT_A_WALL if flight.has_walls else wanted), 0.99)
    return min(math.ceil(math.log(wanted) / math.log(correlation)), law.model.most_trajectories)


@inline
def _return_to_chain(law: Law, flight: Flight) -> None:
    assign(flight.vectors[WHITE], 1.0, law.vectors[CHAIN])
    place(law, flight, flight.vectors[WHITE], math.inf)


@inline
def _needs_force(law: Law, flight: Flight) -> bool:
    """Without it, a trajectory proposes an independent draw of the Gaussian, for half the cost."""
    return flight.has_walls or law.numbers.steps > _FORCELESS_STEPS


@subroutine
def _start_at_chain(law: Law, flight: Flight) -> float:
    """Returns the energy there."""
    _return_to_chain(law, flight)
    energy = energy_and_force(law, flight, _needs_force(law, flight))
    assign(flight.vectors[START_FORCE], 1.0, flight.vectors[FORCE])
    return energy


@subroutine
def _ride(law: Law, flight: Flight, stream: np.ndarray) -> None:
    """The Gaussian may have carried the chain through a wall. So it flies there from the last draw, and bounces."""
    chain = law.vectors[CHAIN]
    white = flight.vectors[WHITE]
    way = flight.vectors[MOMENTUM]
    if not flight.has_walls and law.numbers.news < math.inf and place(law, flight, chain, 0.0):
        return
    assign(white, 1.0, law.vectors[ANCHOR])
    assign(way, 1.0, chain)
    add(way, -1.0, white)
    if not (inner(way, way) < _FURTHEST_RIDE + law.dim and law.numbers.news < math.inf):
        clear(white)
        _fill_white(law, stream, way)
        law.numbers.news = math.inf
    place(law, flight, white, math.inf)
    if len(flight.cliff_rows):
        slice_cliffs(law, flight, stream)
    if fly(law, flight, 1.0):
        assign(chain, 1.0, white)
    else:
        clear(chain)


@subroutine
def _trajectory(law: Law, flight: Flight, energy: float, gain: float, stream: np.ndarray) -> float:
    """From the chain's point, which has this energy and the flight's START_FORCE. Returns the energy after it."""
    numbers = law.numbers
    vectors = flight.vectors
    chain = law.vectors[CHAIN]
    white = vectors[WHITE]
    momentum = vectors[MOMENTUM]
    if len(flight.cliff_rows):
        slice_cliffs(law, flight, stream)
    _fill_white(law, stream, momentum)
    before = energy + 0.5 * inner(momentum, momentum)
    end_energy = _integrate(law, flight, math.ceil(numbers.steps), stream)
    gained = end_energy + 0.5 * inner(momentum, momentum) - before
    chance = math.exp(-max(gained, 0.0)) if gained < math.inf else 0.0
    correlation = 1.0
    if uniform(stream) < chance:
        correlation = 2.0 * inner(white, chain) / (inner(white, white) + inner(chain, chain))
        assign(chain, 1.0, white)
        assign(vectors[START_FORCE], 1.0, vectors[FORCE])
        energy = end_energy
    else:
        _return_to_chain(law, flight)
    numbers.correlation += _AVERAGING * gain * (correlation - numbers.correlation)
    had_force = _needs_force(law, flight)
    numbers.steps = min(max(numbers.steps * math.exp(gain * (_ACCEPTANCE - chance)), _FEWEST_STEPS), _MOST_STEPS)
    return energy if _needs_force(law, flight) == had_force else _start_at_chain(law, flight)


@inline
def _integrate(law: Law, flight: Flight, steps: int, stream: np.ndarray) -> float:
    """Leapfrog. The kicks have the force that the motion between them lacks. Returns the last energy."""
    vectors = flight.vectors
    shortest, longest = _FLIGHT_TIMES
    white = vectors[WHITE]
    momentum = vectors[MOMENTUM]
    size = (shortest + (longest - shortest) * uniform(stream) if flight.has_walls else 0.5 * math.pi) / steps
    included = vectors[TILT] if flight.has_walls else white
    cosine = math.cos(size)
    sine = math.sin(size)
    add(momentum, -0.5 * size, vectors[START_FORCE])
    add(momentum, 0.5 * size, included)
    energy = math.inf
    for step in range(1, steps + 1):
        if not flight.has_walls:
            _rotate(white, momentum, cosine, sine)
        elif not fly(law, flight, size):
            return math.inf
        if not place(law, flight, white, _SLACK if flight.has_walls else 0.0):
            return math.inf
        energy = energy_and_force(law, flight, _needs_force(law, flight))
        if not (abs(energy) < math.inf and inner(vectors[FORCE], vectors[FORCE]) < math.inf):
            return math.inf
        kick = size if step < steps else 0.5 * size
        add(momentum, -kick, vectors[FORCE])
        add(momentum, kick, included)
    return energy


@inline
def _rotate(white: np.ndarray, momentum: np.ndarray, cosine: float, sine: float) -> None:
    for k in range(len(white) // LANES):
        z = view(white, 0)[k]
        p = view(momentum, 0)[k]
        view(white, 0)[k] = cosine * z + sine * p
        view(momentum, 0)[k] = cosine * p - sine * z
