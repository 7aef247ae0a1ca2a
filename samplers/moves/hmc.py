"""Hamiltonian Monte Carlo in the shape's standard coordinates, reflected at a ball's walls (Neal 2011, section 5.1).

The trajectory's length is random, about a quarter period of a standard Gaussian. The loss is only asked inside.
"""

import math

import numpy as np

from samplers.kernels.jit import inline, lean_kernel
from samplers.kernels.linalg import add_scaled, copy_into, dot, weighted_l1
from samplers.kernels.random import fill_normal, uniform
from samplers.losses.calls import BadValue
from samplers.moves.shape import colour, colour_transposed
from samplers.moves.state import DONE, GRADIENT, Chain, Target, Trace, is_full, move_to, record
from samplers.priors.geometry import BALL, place, pull_back

_IDLE, _FORCE, _END, _SUSPECT = range(4)  # what the machine is waiting for
_MAX_STEPS, _MAX_BOUNCES, _ACCEPTANCE = 128, 2000, 0.7


@lean_kernel
def hmc_turn(target: Target, chain: Chain, trace: Trace) -> int:
    state, walker, asked = chain.registers[0], chain.walker, chain.asked
    gradient, momentum, force = chain.vectors[0], chain.vectors[1], chain.vectors[2]
    log_ratio = -math.inf
    if state.pending == _FORCE:
        if not dot(gradient, gradient) < math.inf:
            state.pending = _SUSPECT  # harmless if the loss forbids this point
            return 1
        pull_back(target.geometry, target.shape.thickness, asked.positions[0], gradient)
        colour_transposed(target.shape, gradient, force)
        add_scaled(momentum, -state.at * (0.5 if state.turn in (0, state.turns) else 1.0), force)
        if state.turn == state.turns:
            state.pending = _END
            return 1
        state.turn += 1
        if _drift(target, chain, state.at):
            return GRADIENT
    elif state.pending == _SUSPECT and asked.energy[0] < math.inf and math.isnan(dot(gradient, gradient)):
        raise BadValue
    elif state.pending == _END:
        log_ratio = (walker.energy[0] - asked.energy[0]) + (asked.log_prior[0] - walker.log_prior[0])
        log_ratio += state.level - 0.5 * dot(momentum, momentum)
    if state.pending != _IDLE:
        if math.log(uniform(chain.stream)) < log_ratio:
            move_to(walker, 0, asked, 0)
        if state.adapting:
            acceptance = math.exp(min(log_ratio, 0.0)) if log_ratio > -math.inf else 0.0
            state.step *= math.exp((acceptance - _ACCEPTANCE) * 1.5 / (1.0 + state.adapted / 8.0))
            state.step, state.adapted = min(max(state.step, 1e-12), 1.0), state.adapted + 1
        record(trace, walker)
    if is_full(trace):
        state.pending = _IDLE
        return DONE
    fill_normal(chain.stream, momentum)
    move_to(asked, 0, walker, 0)
    state.level, state.at = 0.5 * dot(momentum, momentum), state.step * (0.8 + 0.4 * uniform(chain.stream))
    state.turn, state.turns = 0, 1 + int(min((1.0 + uniform(chain.stream)) / state.at, _MAX_STEPS))
    state.pending = _FORCE
    return GRADIENT


@inline
def _drift(target: Target, chain: Chain, time: float) -> bool:
    """Fly freely for `time`. False if the flight is given up."""
    (geometry, shape), position = target, chain.asked.positions[0]
    end, momentum, normal, velocity = chain.vectors[0], chain.vectors[1], chain.vectors[2], chain.vectors[3]
    for _ in range(_MAX_BOUNCES):
        colour(shape, momentum, velocity)
        hit = time
        for _ in range(100):
            copy_into(end, position)
            add_scaled(end, hit, velocity)
            excess = weighted_l1(end, geometry.weights) - geometry.radius if geometry.kind == BALL else 0.0
            if excess <= (0.0 if hit == time else 1e-13 * geometry.radius):
                break
            # The norm is convex and piecewise linear in time, so Newton's method from outside lands on the wall.
            _wall_normal(geometry.weights, end, normal)
            hit -= excess / dot(normal, velocity)
        if not 0.0 <= hit <= time:
            return False
        copy_into(position, end)
        if hit == time:
            chain.asked.log_prior[0] = place(geometry, shape.thickness, position, chain.asked.points[0])
            return chain.asked.log_prior[0] > -math.inf
        _wall_normal(geometry.weights, position, end)
        colour_transposed(shape, end, normal)
        add_scaled(momentum, -2.0 * dot(momentum, normal) / dot(normal, normal), normal)
        time -= hit
    return False


@inline
def _wall_normal(weights: np.ndarray, position: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] = math.copysign(weights[j], position[j])
