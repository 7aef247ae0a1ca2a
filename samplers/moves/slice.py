"""Slice sampling along lines, by shrinking a randomly placed window (Neal 2003).

A sweep tries each coordinate; each column of the fitted factor, which follows correlations; and on a ball, pairs of
coordinates, which can trade length along a wall that blocks either alone.
"""

import math

import numpy as np

from samplers.kernels.jit import inline, lean_kernel
from samplers.kernels.linalg import add_scaled, copy_into, dot
from samplers.kernels.random import below, uniform
from samplers.moves.shape import Shape
from samplers.moves.state import DONE, Chain, Target, Trace, is_full, move_to, record
from samplers.priors.geometry import BALL, place

_WINDOW = 8.0  # in standard deviations


@inline
def _spread(shape: Shape, j: int) -> float:
    dense = len(shape.factor) == len(shape.mean)
    return math.sqrt(dot(shape.factor[j], shape.factor[j])) if dense else shape.factor[0, j]


@inline
def _choose_line(target: Target, turn: int, stream: np.ndarray, line: np.ndarray) -> bool:
    """Write the direction of this turn of a sweep, scaled to its window. False where the turn does not apply."""
    (geometry, shape), dim = target, len(line)
    j, kind = turn // 3, turn % 3
    if (kind == 1 and len(shape.factor) == 1) or (kind == 2 and (geometry.kind != BALL or dim == 1)):
        return False
    for k in range(dim):
        line[k] = 0.0
    if kind == 0:
        line[j] = _WINDOW * _spread(shape, j)
    elif kind == 1:
        for k in range(j, dim):
            line[k] = _WINDOW * shape.factor[k, j]
    else:
        other, weights = (j + 1 + below(stream, dim - 1)) % dim, geometry.weights
        length = _WINDOW * min(weights[j] * _spread(shape, j), weights[other] * _spread(shape, other))
        line[j], line[other] = length / weights[j], math.copysign(length / weights[other], uniform(stream) - 0.5)
    return True


@lean_kernel
def slice_turn(target: Target, chain: Chain, trace: Trace) -> int:
    state, walker, asked, line = chain.registers[0], chain.walker, chain.asked, chain.vectors[1]
    while True:
        if state.pending:
            inside = (asked.energy[0] - walker.energy[0]) - (asked.log_prior[0] - walker.log_prior[0]) < state.level
            if inside:
                move_to(walker, 0, asked, 0)
            elif state.at < 0.0:
                state.left = state.at
            else:
                state.right = state.at
            state.pending = 0 if inside or state.pending == 60 else state.pending + 1
        while not state.pending:
            if state.turn == 3 * len(line):
                state.turn = 0
                record(trace, walker)
            if is_full(trace):
                return DONE
            state.pending = _choose_line(target, state.turn, chain.stream, line)
            state.turn += 1
            if state.pending:
                state.level, state.left = -math.log(uniform(chain.stream)), -uniform(chain.stream)
                state.right = state.left + 1.0
        state.at = state.left + uniform(chain.stream) * (state.right - state.left)
        copy_into(asked.positions[0], walker.positions[0])
        add_scaled(asked.positions[0], state.at, line)
        asked.log_prior[0] = place(target.geometry, target.shape.thickness, asked.positions[0], asked.points[0])
        if asked.log_prior[0] > -math.inf:
            return 1
        asked.energy[0] = math.inf
