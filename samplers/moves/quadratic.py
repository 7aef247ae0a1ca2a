"""Slice sampling of exp(-x'Ax/2 + b'x) within a wall, with one walker in each lane.

Along a line the energy is a parabola, so the slice is an interval known in closed form, and a move needs no search.
A sweep moves along each coordinate (which changes signs), along pairs at constant norm (which slides on the wall), and
along the target's principal axes (which follows correlations).
"""

import math
from typing import NamedTuple

import numpy as np

from samplers.kernels.blocks import combine
from samplers.kernels.jit import inline, lean_kernel
from samplers.kernels.lanes import LaneArray, Lanes, any_lane, full, view, where
from samplers.kernels.linalg import dot
from samplers.kernels.maths import log, maximum, minimum
from samplers.kernels.random import below, uniforms

_WINDOW = 10.0  # along an axis, in standard deviations
_SHRINKAGES = 3  # all lanes wait for the slowest, so one that is still outside after these stays where it is
_INSIDE = 1.0 - 1e-14  # the norm that walkers keep to; the margin absorbs rounding
_FLAT = 1e-300  # stands for a curvature of 0, to divide by


class TruncatedGaussian(NamedTuple):
    A: np.ndarray  # positive semi-definite
    b: np.ndarray
    wall: np.ndarray
    axes: np.ndarray  # (k, d), each as long as the target's standard deviation along it
    images: np.ndarray  # axes @ A


def truncated_gaussian(A: np.ndarray, b: np.ndarray, wall: np.ndarray, axes: np.ndarray) -> TruncatedGaussian:
    axes = np.ascontiguousarray(axes)
    images = np.empty(axes.shape)
    _multiply(axes, A, images)
    return TruncatedGaussian(A, b, wall, axes, images)


@lean_kernel
def _multiply(axes: np.ndarray, A: np.ndarray, images: np.ndarray) -> None:
    for k in range(len(axes)):
        for j in range(len(A)):
            images[k, j] = dot(axes[k], A[j])


@lean_kernel
def set_gradient(law: TruncatedGaussian, block: np.ndarray, gradient: np.ndarray) -> None:
    """gradient = A x - b, for a (d, LANES) block of walkers."""
    for j in range(len(block)):
        view(gradient, 0)[j] = combine(block, law.A[j]) - law.b[j]


@inline
def _slice(slope: Lanes, curvature: Lanes, generator: LaneArray) -> tuple[Lanes, Lanes]:
    """The ends of {t : slope t + curvature t^2/2 < E} for an exponential E, without cancellation."""
    twice_depth = -2.0 * log(uniforms(generator))
    root = abs(slope) + math.sqrt(slope * slope + curvature * twice_depth) + _FLAT
    uphill = twice_depth / root
    downhill = root / curvature
    return -where(slope > 0.0, downhill, uphill), where(slope > 0.0, uphill, downhill)


@inline
def _push(vector: LaneArray, t: Lanes, direction: np.ndarray) -> None:
    for j in range(len(direction)):
        vector[j] = vector[j] + t * direction[j]


@inline
def _along_coordinates(law: TruncatedGaussian, block: np.ndarray, gradient: np.ndarray, generator: LaneArray) -> None:
    x, g, wall = view(block, 0), view(gradient, 0), law.wall
    slack = full(block, _INSIDE)
    for j in range(len(block)):
        slack -= wall[j] * abs(x[j])
    for j in range(len(block)):
        room = maximum(slack + wall[j] * abs(x[j]), 0.0)
        reach = room * (1.0 / wall[j])
        low, high = _slice(g[j], max(law.A[j, j], _FLAT), generator)
        low = maximum(low, -reach - x[j])
        high = minimum(high, reach - x[j])
        t = low + uniforms(generator) * (high - low)
        x[j] = x[j] + t
        slack = room - wall[j] * abs(x[j])
        _push(g, t, law.A[j])


@inline
def _along_pair(
    law: TruncatedGaussian, i: int, j: int, block: np.ndarray, gradient: np.ndarray, generator: LaneArray
) -> None:
    """|x_i| grows by as much of the norm as |x_j| gives up."""
    x, g, A, wall = view(block, 0), view(gradient, 0), law.A, law.wall
    up = where(x[i] < 0.0, -1.0 / wall[i], full(block, 1.0 / wall[i]))
    down = where(x[j] < 0.0, 1.0 / wall[j], full(block, -1.0 / wall[j]))
    curvature = up * up * A[i, i] + down * down * A[j, j] + 2.0 * A[i, j] * up * down
    low, high = _slice(up * g[i] + down * g[j], maximum(curvature, _FLAT), generator)
    low = maximum(low, -wall[i] * abs(x[i]))
    high = minimum(high, wall[j] * abs(x[j]))
    t = low + uniforms(generator) * (high - low)
    up, down = t * up, t * down
    x[i] = x[i] + up
    x[j] = x[j] + down
    for k in range(len(block)):
        g[k] = g[k] + up * A[i, k] + down * A[j, k]


@inline
def _along_axis(law: TruncatedGaussian, k: int, block: np.ndarray, gradient: np.ndarray, generator: LaneArray) -> None:
    x, axis = view(block, 0), law.axes[k]
    low, high = _slice(combine(gradient, axis), max(dot(axis, law.images[k]), _FLAT), generator)
    left = -_WINDOW * uniforms(generator)
    low = maximum(low, left)
    high = minimum(high, left + _WINDOW)
    t = full(block, 0.0)
    for _ in range(_SHRINKAGES):
        trial = low + uniforms(generator) * (high - low)
        norm = full(block, 0.0)
        for j in range(len(block)):
            norm += law.wall[j] * abs(x[j] + trial * axis[j])
        outside = norm > _INSIDE
        t = where(outside, t, trial)
        if not any_lane(outside):
            break
        # A lane that is inside closes its window on its trial, and so keeps it.
        low = where(outside, where(trial < 0.0, trial, low), trial)
        high = where(outside, where(trial < 0.0, high, trial), trial)
    _push(x, t, axis)
    _push(view(gradient, 0), t, law.images[k])


@lean_kernel
def sweep(law: TruncatedGaussian, block: np.ndarray, gradient: np.ndarray, stream: np.ndarray) -> None:
    """Move a (d, LANES) block of walkers, and keep their gradient up to date."""
    dim = len(block)
    generator = view(stream, 0)
    _along_coordinates(law, block, gradient, generator)
    if dim > 1:
        for i in range(dim):
            _along_pair(law, i, (i + 1 + below(stream, dim - 1)) % dim, block, gradient, generator)
    for k in range(len(law.axes)):
        _along_axis(law, k, block, gradient, generator)


@lean_kernel
def sweep_blocks(law: TruncatedGaussian, blocks: np.ndarray, gradient: np.ndarray, stream: np.ndarray) -> None:
    """One sweep of each block of a population. `gradient` is working room."""
    for k in range(len(blocks)):
        set_gradient(law, blocks[k], gradient)
        sweep(law, blocks[k], gradient, stream)
