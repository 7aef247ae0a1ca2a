"""Slice sampling of exp(-x'Ax/2 + b'x) on a weighted ball, with one walker in each lane.

Along a line the energy is a parabola, so the slice is an interval known in closed form, and a move needs no search.
A sweep moves along each coordinate (which changes signs), along pairs at constant norm (which slides on a wall), and
along the target's principal axes (which follows correlations).
"""

import math
from typing import NamedTuple

import numpy as np

from samplers.kernels.jit import inline, kernel, lean_kernel
from samplers.kernels.lanes import LaneArray, Lanes, any_lane, full, view, where
from samplers.kernels.linalg import dot
from samplers.kernels.maths import log, maximum, minimum
from samplers.kernels.random import below, uniforms
from samplers.losses.linear import combine

_WINDOW = 10.0  # along an axis, in standard deviations


class Bowl(NamedTuple):
    A: np.ndarray  # positive semi-definite
    b: np.ndarray
    weights: np.ndarray
    radius: float
    axes: np.ndarray  # (k, d), each as long as the target's standard deviation along it
    images: np.ndarray  # axes @ A


@kernel
def make_bowl(A: np.ndarray, b: np.ndarray, weights: np.ndarray, radius: float, axes: np.ndarray) -> Bowl:
    images = np.empty(axes.shape)
    for k in range(len(axes)):
        for j in range(len(b)):
            images[k, j] = dot(axes[k], A[j])
    return Bowl(A, b, weights, radius * (1.0 - 1e-14), axes, images)  # the margin absorbs rounding


@lean_kernel
def set_gradient(bowl: Bowl, block: np.ndarray, gradient: np.ndarray) -> None:
    """gradient = A x - b, for a (d, LANES) block of walkers."""
    for j in range(len(block)):
        view(gradient, 0)[j] = combine(block, bowl.A[j]) - bowl.b[j]


@inline
def _slice(slope: Lanes, curvature: Lanes, state: LaneArray) -> tuple[Lanes, Lanes]:
    """The ends of {t : slope t + curvature t^2/2 < E} for an exponential E, without cancellation."""
    twice = -2.0 * log(uniforms(state))
    q = abs(slope) + math.sqrt(slope * slope + curvature * twice) + 1e-300
    near, far = twice / q, q / curvature
    return -where(slope > 0.0, far, near), where(slope > 0.0, near, far)


@inline
def _push(vector: LaneArray, t: Lanes, direction: np.ndarray) -> None:
    for j in range(len(direction)):
        vector[j] = vector[j] + t * direction[j]


@lean_kernel
def sweep(bowl: Bowl, block: np.ndarray, gradient: np.ndarray, stream: np.ndarray) -> None:
    """Move a (d, LANES) block of walkers, and keep their gradient up to date."""
    A, weights, dim = bowl.A, bowl.weights, len(block)
    x, g, state = view(block, 0), view(gradient, 0), view(stream, 0)
    slack = full(block, bowl.radius)
    for j in range(dim):
        slack -= weights[j] * abs(x[j])
    for j in range(dim):
        room = maximum(slack + weights[j] * abs(x[j]), 0.0)
        reach = room * (1.0 / weights[j])
        low, high = _slice(g[j], max(A[j, j], 1e-300), state)
        low, high = maximum(low, -reach - x[j]), minimum(high, reach - x[j])
        t = low + uniforms(state) * (high - low)
        x[j] = x[j] + t
        slack = room - weights[j] * abs(x[j])
        _push(g, t, A[j])
    for i in range(dim if dim > 1 else 0):
        j = (i + 1 + below(stream, dim - 1)) % dim
        up = where(x[i] < 0.0, -1.0 / weights[i], full(block, 1.0 / weights[i]))
        down = where(x[j] < 0.0, 1.0 / weights[j], full(block, -1.0 / weights[j]))
        curvature = up * up * A[i, i] + down * down * A[j, j] + 2.0 * A[i, j] * up * down
        low, high = _slice(up * g[i] + down * g[j], maximum(curvature, 1e-300), state)
        low, high = maximum(low, -weights[i] * abs(x[i])), minimum(high, weights[j] * abs(x[j]))
        t = low + uniforms(state) * (high - low)
        up, down = t * up, t * down
        x[i], x[j] = x[i] + up, x[j] + down
        for k in range(dim):
            g[k] = g[k] + up * A[i, k] + down * A[j, k]
    for k in range(len(bowl.axes)):
        axis = bowl.axes[k]
        low, high = _slice(combine(gradient, axis), max(dot(axis, bowl.images[k]), 1e-300), state)
        left = -_WINDOW * uniforms(state)
        low, high = maximum(low, left), minimum(high, left + _WINDOW)
        t = full(block, 0.0)
        for _ in range(3):  # a lane that is still outside after the last shrinkage stays where it is
            trial, norm = low + uniforms(state) * (high - low), full(block, 0.0)
            for j in range(dim):
                norm += weights[j] * abs(x[j] + trial * axis[j])
            outside = norm > bowl.radius
            t = where(outside, t, trial)
            if not any_lane(outside):
                break
            low = where(outside, where(trial < 0.0, trial, low), trial)
            high = where(outside, where(trial < 0.0, high, trial), trial)
        _push(x, t, axis)
        _push(g, t, bowl.images[k])


@lean_kernel
def sweep_blocks(bowl: Bowl, blocks: np.ndarray, gradient: np.ndarray, stream: np.ndarray) -> None:
    """One sweep of each block of a population. `gradient` is working room."""
    for k in range(len(blocks)):
        set_gradient(bowl, blocks[k], gradient)
        sweep(bowl, blocks[k], gradient, stream)
