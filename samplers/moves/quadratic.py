"""Slice sampling of exp(-x'Ax/2 + b'x) within an l1 ball (the *boundary*) or a box, with one walker in each lane.

Along a line the energy is a parabola, so the slice is an interval known in closed form, and an *update* needs no
search. A sweep updates along each coordinate (which changes signs), along pairs at constant norm (which slides on the
boundary), and along the target's principal axes (which follows correlations). Without a boundary the axes are enough.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import inline, subroutine
from samplers._numba.lanes import LaneArray, Lanes, any_lane, full, view, where
from samplers._numba.maths import log, maximum, minimum
from samplers.kernels.blocks import combine
from samplers.kernels.random import below, uniforms
from samplers.priors.base import INSIDE, Prior

_WINDOW = 10.0  # along an axis, in standard deviations
_SHRINKAGES = 3  # all lanes wait for the slowest, so one that is still outside after these stays where it is
_FLAT = 1e-300  # stands for a curvature of 0, to divide by

MOST_CANCELLED = 0.999  # the share of a Gaussian prior's precision that a loss which curves downwards may take


class TruncatedGaussian(NamedTuple):
    A: np.ndarray  # positive semi-definite
    b: np.ndarray
    norm_weights: np.ndarray  # empty if there is none
    bounds: np.ndarray  # (2, d), or empty
    updates: int  # in a sweep
    axes: np.ndarray  # (k, d), each as long as the target's standard deviation along it
    images: np.ndarray  # axes @ A
    curvatures: np.ndarray  # along the axes


def truncated_gaussian(prior: Prior, A: np.ndarray, b: np.ndarray, axes: np.ndarray) -> TruncatedGaussian:
    """Within the prior's boundary."""
    axes = np.ascontiguousarray(axes)
    images = axes @ A
    updates = 2 * len(prior.norm_weights) + prior.bounds.shape[1] + len(axes)
    curvatures = np.maximum((axes * images).sum(axis=1), _FLAT)
    return TruncatedGaussian(
        np.ascontiguousarray(A), b, prior.norm_weights, prior.bounds, updates, axes, images, curvatures
    )


def gaussian_axes(A: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The axes of the Gaussian that the curvature A gives under a Gaussian prior of this spread."""
    curvatures, directions = np.linalg.eigh(spread[:, None] * A * spread)
    return directions.T * spread / np.sqrt(1 + np.maximum(curvatures, -MOST_CANCELLED))[:, None]


@inline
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
def _along_coordinate(
    law: TruncatedGaussian, j: int, x: LaneArray, g: LaneArray, norm: Lanes, generator: LaneArray
) -> Lanes:
    """Each update takes the walkers x, their gradient g and their norm, and returns the new norm."""
    others = norm - law.norm_weights[j] * abs(x[j])
    reach = maximum(INSIDE - others, 0.0) * (1.0 / law.norm_weights[j])
    low, high = _slice(g[j], max(law.A[j, j], _FLAT), generator)
    low = maximum(low, -reach - x[j])
    high = minimum(high, reach - x[j])
    t = low + uniforms(generator) * (high - low)
    x[j] = x[j] + t
    _push(g, t, law.A[j])
    return others + law.norm_weights[j] * abs(x[j])


@inline
def _within_bounds(law: TruncatedGaussian, j: int, x: LaneArray, g: LaneArray, generator: LaneArray) -> None:
    low, high = _slice(g[j], max(law.A[j, j], _FLAT), generator)
    low = maximum(low, law.bounds[0, j] - x[j])
    high = minimum(high, law.bounds[1, j] - x[j])
    t = low + uniforms(generator) * (high - low)
    x[j] = minimum(maximum(x[j] + t, law.bounds[0, j]), law.bounds[1, j])  # against rounding
    _push(g, t, law.A[j])


@inline
def _along_pair(law: TruncatedGaussian, i: int, j: int, x: LaneArray, g: LaneArray, generator: LaneArray) -> None:
    """|x_i| grows by as much of the norm as |x_j| gives up."""
    A = law.A
    norm_weights = law.norm_weights
    up = where(x[i] < 0.0, -1.0 / norm_weights[i], full(x, 1.0 / norm_weights[i]))
    down = where(x[j] < 0.0, 1.0 / norm_weights[j], full(x, -1.0 / norm_weights[j]))
    curvature = up * up * A[i, i] + down * down * A[j, j] + 2.0 * A[i, j] * up * down
    low, high = _slice(up * g[i] + down * g[j], maximum(curvature, _FLAT), generator)
    low = maximum(low, -norm_weights[i] * abs(x[i]))
    high = minimum(high, norm_weights[j] * abs(x[j]))
    t = low + uniforms(generator) * (high - low)
    up = t * up
    down = t * down
    x[i] = x[i] + up
    x[j] = x[j] + down
    for k in range(len(norm_weights)):
        g[k] = g[k] + up * A[i, k] + down * A[j, k]


@inline
def _along_axis(law: TruncatedGaussian, k: int, x: LaneArray, g: LaneArray, norm: Lanes, generator: LaneArray) -> Lanes:
    axis = law.axes[k]
    slope = full(x, 0.0)
    for j in range(len(axis)):
        slope += axis[j] * g[j]
    low, high = _slice(slope, law.curvatures[k], generator)
    left = -_WINDOW * uniforms(generator)
    low = maximum(low, left)
    high = minimum(high, left + _WINDOW)
    for j in range(law.bounds.shape[1]):
        if axis[j] != 0.0:
            first = (law.bounds[0, j] - x[j]) * (INSIDE / axis[j])
            second = (law.bounds[1, j] - x[j]) * (INSIDE / axis[j])
            low = maximum(low, minimum(first, second))
            high = minimum(high, maximum(first, second))
    t = full(x, 0.0)
    for _ in range(_SHRINKAGES):
        trial = low + uniforms(generator) * (high - low)
        trial_norm = full(x, 0.0)
        for j in range(len(law.norm_weights)):
            trial_norm += law.norm_weights[j] * abs(x[j] + trial * axis[j])
        outside = trial_norm > INSIDE
        t = where(outside, t, trial)
        norm = where(outside, norm, trial_norm)
        if not any_lane(outside):
            break
        # A lane that is inside closes its window on its trial, and so keeps it.
        low = where(outside, where(trial < 0.0, trial, low), trial)
        high = where(outside, where(trial < 0.0, high, trial), trial)
    _push(x, t, axis)
    _push(g, t, law.images[k])
    return norm


@subroutine
def run_updates(
    law: TruncatedGaussian,
    block: np.ndarray,
    gradient: np.ndarray,
    first: int,
    count: int,
    stride: int,
    stream: np.ndarray,
) -> None:
    """Move a (d, LANES) block of walkers by `count` updates of the sweep, from `first` on, forwards or backwards.

    Their gradient is kept up to date.
    """
    x = view(block, 0)
    g = view(gradient, 0)
    generator = view(stream, 0)
    bounded = len(law.norm_weights)
    length = law.updates
    first_axis = law.updates - len(law.axes)
    norm = full(block, 0.0)
    for j in range(bounded):
        norm += law.norm_weights[j] * abs(x[j])
    update = first
    for _ in range(count):
        if update < bounded:
            norm = _along_coordinate(law, update, x, g, norm, generator)
        elif update >= first_axis:
            norm = _along_axis(law, update - first_axis, x, g, norm, generator)
        elif not bounded:
            _within_bounds(law, update, x, g, generator)
        elif bounded > 1:
            i = update - bounded
            _along_pair(law, i, (i + 1 + below(stream, bounded - 1)) % bounded, x, g, generator)
        update += stride
        if update == length:
            update = 0
        elif update < 0:
            update = length - 1
