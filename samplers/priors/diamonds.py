"""Metropolis steps for a linear model under the uniform law on a weighted l1 ball or sphere.

With the other coordinates held, a pair of them is uniform on the *diamond* w_j |x_j| + w_k |x_k| = its present
norm. A step around that diamond slides along the boundary, and may change signs.
"""

from typing import Any

import numpy as np

from samplers._numba.jit import inline
from samplers._numba.lanes import Lanes, view, where
from samplers._numba.maths import log, maximum, minimum
from samplers.kernels.random import below, uniforms
from samplers.priors.base import INSIDE
from samplers.priors.lines import try_step

_STEP = 4.0  # the longest, in widths. A uniform step of that range has the best variance for a Gaussian


@inline
def step_around(reach: np.ndarray, model: Any, j: int, block: np.ndarray, stream: np.ndarray) -> None:
    """x_j with another coordinate. `reach` is the largest |x_j| that the boundary allows."""
    x = view(block, 0)
    generator = view(stream, 0)
    k = (j + 1 + below(stream, len(block) - 1)) % len(block)
    u = x[j] * (1.0 / reach[j])
    v = x[k] * (1.0 / reach[k])
    norm = abs(u) + abs(v)
    width = ((reach[j] / model.widths[j]) ** 2 + (reach[k] / model.widths[k]) ** 2) ** -0.5
    half_turn = 2.0 * norm
    arc = where(v < 0.0, u - norm, norm - u)  # from the corner (norm, 0), with the sign of v
    arc += minimum(half_turn, _STEP * width) * (2.0 * uniforms(generator) - 1.0)
    arc = where(arc > half_turn, arc - 2.0 * half_turn, arc)
    arc = where(arc < -half_turn, arc + 2.0 * half_turn, arc)
    u = norm - abs(arc)
    v = where(arc < 0.0, abs(u) - norm, norm - abs(u))
    first = u * reach[j]
    second = v * reach[k]
    accepted = try_step(model, j, first - x[j], k, second - x[k], -log(uniforms(generator)))
    x[j], x[k] = where(accepted, first, x[j]), where(accepted, second, x[k])


@inline
def step_inside(reach: np.ndarray, model: Any, j: int, norm: Lanes, block: np.ndarray, stream: np.ndarray) -> Lanes:
    """x_j alone, in a ball. A step that would pass the boundary is reflected. Returns the new norm."""
    x = view(block, 0)
    generator = view(stream, 0)
    others = norm - abs(x[j]) * (1.0 / reach[j])
    slack = maximum(maximum(INSIDE - others, 0.0) * reach[j], abs(x[j]))
    new = x[j] + minimum(slack, _STEP * model.widths[j]) * (2.0 * uniforms(generator) - 1.0)
    new = where(new > slack, 2.0 * slack - new, where(new < -slack, -2.0 * slack - new, new))
    accepted = try_step(model, j, new - x[j], j, 0.0 * new, -log(uniforms(generator)))
    x[j] = where(accepted, new, x[j])
    return others + abs(x[j]) * (1.0 / reach[j])


@inline
def norms(reach: np.ndarray, block: np.ndarray) -> Lanes:
    """Of each walker, on the scale at which the boundary is 1."""
    x = view(block, 0)
    summed = abs(x[0]) * (1.0 / reach[0])
    for j in range(1, len(block)):
        summed += abs(x[j]) * (1.0 / reach[j])
    return summed
