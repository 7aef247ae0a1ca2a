"""Hamiltonian Monte Carlo in the shape's standard coordinates, reflected at the wall (Neal 2011, section 5.1).

The trajectory's length is random, about a quarter period of a standard Gaussian. The loss is only asked inside.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import inline, lean_kernel
from samplers.kernels.linalg import add_scaled, copy_into, dot, weighted_l1
from samplers.kernels.random import fill_normal, uniform
from samplers.losses.calls import BadValue
from samplers.moves.base import (
    DONE,
    GRADIENT,
    Chain,
    Move,
    Schedule,
    Target,
    Trace,
    is_full,
    log_ratio,
    move_to,
    record,
)
from samplers.moves.shape import colour, colour_transposed
from samplers.priors.base import place, pull_back

# What the trajectory waits for. After a gradient that is not finite, the energy tells whether that is an error.
_NOTHING, _FORCE, _FINAL_ENERGY, _SUSPECT_ENERGY = range(4)

_ACCEPTANCE = 0.7  # what the step size is tuned to: a little above the optimum for smooth laws, 0.65
_FIRST_STEP_SIZE = 0.3
_SMALLEST_STEP_SIZE = 1e-12
_LARGEST_STEP_SIZE = 1.0  # half of where leapfrog turns unstable on a standard Gaussian
_JITTER = 0.2  # of the step size, against trajectories that return to their start
_GAIN, _GAIN_HALF_LIFE = 1.5, 8.0  # of the log step size, and the trajectories after which the gain has halved
_MOST_STEPS = 128  # these three limits bound the time of one trajectory
_MOST_BOUNCES = 2000
_MOST_NEWTON_STEPS = 100
_ON_THE_WALL = 1e-13
_DIVERGENT = 1000.0  # nats that a trajectory has gained, as in Stan

_NUMBERS = np.dtype(
    [
        ("waits_for", np.int64),
        ("step_size", np.float64),
        ("jittered_step_size", np.float64),  # of this trajectory
        ("kinetic_energy", np.float64),  # at its start
        ("steps", np.int64),
        ("steps_done", np.int64),
        ("adaptations", np.int64),
    ],
    align=True,
)


class HMCState(NamedTuple):
    numbers: np.ndarray  # one record of _NUMBERS
    momentum: np.ndarray
    velocity: np.ndarray
    end: np.ndarray  # of a free flight
    normal: np.ndarray  # of the wall, or the force, in standard coordinates
    hamiltonian: np.ndarray  # of each draw of the present run
    diverging: np.ndarray  # and whether a trajectory diverged since the draw before


@lean_kernel
def _transition(target: Target, chain: Chain, trace: Trace) -> int:
    state = chain.state.numbers[0]
    momentum = chain.state.momentum
    log_acceptance = -math.inf
    if state.waits_for == _FORCE:
        if not dot(chain.gradient, chain.gradient) < math.inf:
            state.waits_for = _SUSPECT_ENERGY
            return 1
        _kick(target, chain)
        if state.steps_done == state.steps:
            state.waits_for = _FINAL_ENERGY
            return 1
        state.steps_done += 1
        if _drift(target, chain, state.jittered_step_size):
            return GRADIENT
    elif state.waits_for == _SUSPECT_ENERGY:
        if chain.asked.energy[0] < math.inf and math.isnan(dot(chain.gradient, chain.gradient)):
            raise BadValue
    elif state.waits_for == _FINAL_ENERGY:
        log_acceptance = log_ratio(chain.walker, 0, chain.asked, 0)
        log_acceptance += state.kinetic_energy - 0.5 * dot(momentum, momentum)
    if state.waits_for != _NOTHING:
        _end_trajectory(chain, trace, log_acceptance)
    if is_full(trace):
        state.waits_for = _NOTHING
        return DONE
    _begin_trajectory(chain)
    return GRADIENT


@inline
def _begin_trajectory(chain: Chain) -> None:
    state = chain.state.numbers[0]
    momentum = chain.state.momentum
    fill_normal(chain.stream, momentum)
    move_to(chain.asked, 0, chain.walker, 0)
    state.kinetic_energy = 0.5 * dot(momentum, momentum)
    state.jittered_step_size = state.step_size * (1.0 + _JITTER * (2.0 * uniform(chain.stream) - 1.0))
    length = 1.0 + uniform(chain.stream)
    state.steps = 1 + int(min(length / state.jittered_step_size, _MOST_STEPS))
    state.steps_done = 0
    state.waits_for = _FORCE


@inline
def _end_trajectory(chain: Chain, trace: Trace, log_acceptance: float) -> None:
    state = chain.state.numbers[0]
    draw = trace.written[0]
    kinetic_energy = 0.5 * dot(chain.state.momentum, chain.state.momentum)
    # A trajectory that only ends on a forbidden point has not diverged.
    if -math.inf < log_acceptance < -_DIVERGENT or not kinetic_energy < state.kinetic_energy + _DIVERGENT:
        chain.state.diverging[draw] = True
    if math.log(uniform(chain.stream)) < log_acceptance:
        move_to(chain.walker, 0, chain.asked, 0)
    else:
        kinetic_energy = state.kinetic_energy
    chain.state.hamiltonian[draw] = chain.walker.energy[0] - chain.walker.log_base[0] + kinetic_energy
    if trace.adapting:
        acceptance = math.exp(min(log_acceptance, 0.0)) if log_acceptance > -math.inf else 0.0
        gain = _GAIN / (1.0 + state.adaptations / _GAIN_HALF_LIFE)
        step_size = state.step_size * math.exp(gain * (acceptance - _ACCEPTANCE))
        state.step_size = min(max(step_size, _SMALLEST_STEP_SIZE), _LARGEST_STEP_SIZE)
        state.adaptations += 1
    record(trace, chain.walker)


@inline
def _kick(target: Target, chain: Chain) -> None:
    """Leapfrog's step in the momentum: half of one at either end of the trajectory."""
    state = chain.state.numbers[0]
    force = chain.state.normal
    pull_back(target.geometry, chain.asked.positions[0], chain.gradient)
    colour_transposed(target.shape, chain.gradient, force)
    share = 0.5 if state.steps_done == 0 or state.steps_done == state.steps else 1.0
    add_scaled(chain.state.momentum, -share * state.jittered_step_size, force)


@inline
def _drift(target: Target, chain: Chain, time: float) -> bool:
    """Fly freely for `time`, bouncing off the wall. False if the flight is given up."""
    state = chain.state
    position = chain.asked.positions[0]
    for _ in range(_MOST_BOUNCES):
        colour(target.shape, state.momentum, state.velocity)
        flown = _fly_to_wall(target.wall, position, state, time)
        if not 0.0 <= flown <= time:
            return False
        copy_into(position, state.end)
        if flown == time:
            chain.asked.log_base[0] = place(target.geometry, position, chain.asked.points[0])
            return chain.asked.log_base[0] > -math.inf
        _wall_normal(target.wall, position, state.end)
        colour_transposed(target.shape, state.end, state.normal)
        along = dot(state.momentum, state.normal) / dot(state.normal, state.normal)
        add_scaled(state.momentum, -2.0 * along, state.normal)
        time -= flown
    return False


@inline
def _fly_to_wall(wall: np.ndarray, position: np.ndarray, state: HMCState, time: float) -> float:
    """Write where the flight ends, and return when: at `time`, or on the wall.

    The norm is convex and piecewise linear in time, so Newton's method from outside lands on the wall.
    """
    flown = time
    for _ in range(_MOST_NEWTON_STEPS):
        copy_into(state.end, position)
        add_scaled(state.end, flown, state.velocity)
        excess = weighted_l1(state.end, wall) - 1.0 if len(wall) else 0.0
        if excess <= (0.0 if flown == time else _ON_THE_WALL):
            break
        _wall_normal(wall, state.end, state.normal)
        flown -= excess / dot(state.normal, state.velocity)
    return flown


@inline
def _wall_normal(wall: np.ndarray, position: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] = math.copysign(wall[j], position[j])


class HMC(Move):
    name = "hmc"
    transition = staticmethod(_transition)
    needs_gradient = True

    def schedule(self, fitted: bool) -> Schedule:
        """One trajectory is nearly an independent draw where HMC works at all, so it is thinned little."""
        return Schedule(window=100, thin=1, max_thin=8)

    def new_state(self, fitted: bool, batched: bool) -> HMCState:
        numbers = np.zeros(1, _NUMBERS)
        numbers["step_size"] = _FIRST_STEP_SIZE
        return HMCState(numbers, *np.zeros((4, self.prior.dim)), np.empty(0), np.empty(0, bool))  # type: ignore[call-arg]

    def ready_for(self, state: HMCState, draws: int) -> HMCState:
        return state._replace(hamiltonian=np.empty(draws), diverging=np.zeros(draws, bool))

    def statistics(self, states: list[HMCState]) -> dict[str, np.ndarray]:
        return {
            "energy": np.array([state.hamiltonian for state in states]),
            "diverging": np.array([state.diverging for state in states]),
            "step_size": np.array([np.repeat(state.numbers["step_size"], len(state.diverging)) for state in states]),
        }

    def retune(self, states: list[HMCState], shrinkage: float) -> None:
        for state in states:
            state.numbers["adaptations"] = 0
            state.numbers["step_size"] = np.minimum(state.numbers["step_size"] * max(shrinkage, 1), _LARGEST_STEP_SIZE)
