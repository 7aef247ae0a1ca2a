"""The target of one stage of a compiled round, the Student-t that is fitted to it, and proposals from that t.

The t lies in the prior's free coordinates. *White* coordinates are those in which it is the standard t.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import allocating, inline, subroutine
from samplers._numba.lanes import LANES, any_lane, full, total, view, where
from samplers._numba.maths import log
from samplers._numba.pointers import call_at
from samplers.kernels.blocks import Points, combine, set_offsets
from samplers.kernels.linalg import cholesky
from samplers.moves.fit import VARIANCE_FLOOR
from samplers.online.particles.replay import replay
from samplers.online.particles.state import Model


class RoundCloud(NamedTuple):
    """Particles in the middle of a round. Their energy is kept * past + level * new."""

    free: np.ndarray  # the points' free coordinates
    white: np.ndarray  # and their white ones
    points: Points
    past: np.ndarray  # the energy before this round
    new: np.ndarray  # and that of its rows
    log_base: np.ndarray  # the log of the prior's density over the t's


class RoundStage(NamedTuple):
    """The target of one stage, and the Student-t that is fitted to it."""

    past_rows: np.ndarray
    new_rows: np.ndarray
    past_scale: float
    new_scale: float
    kept: float
    level: float
    tuning: np.ndarray
    mean: np.ndarray
    factor: np.ndarray
    dof: float


@allocating
def empty_cloud(like: np.ndarray) -> RoundCloud:
    count = len(like) * LANES
    dim = like.shape[1]
    points = Points(np.empty(like.shape), np.empty(like.shape, np.float32), np.empty((2, dim)))
    return RoundCloud(
        np.empty(like.shape), np.empty(like.shape), points, np.empty(count), np.empty(count), np.empty(count)
    )


@inline
def stage_energy(cloud: RoundCloud, stage: RoundStage, k: int) -> np.ndarray:
    return stage.kept * view(cloud.past, 0)[k] + stage.level * view(cloud.new, 0)[k]


@allocating
def fit_student(
    model: Model, stage: RoundStage, cloud: RoundCloud, weights: np.ndarray, ess: float, stream: np.ndarray
) -> None:
    """Write the stage's tuning, mean and factor, and the particles' free coordinates."""
    call_at(
        model.to_free, (model.prior_parameters, stage.tuning, np.bool_(True), cloud.points.blocks, cloud.free, stream)
    )
    for j in range(len(stage.mean)):
        sums = full(weights, 0.0)
        for k in range(len(cloud.free)):
            sums += view(weights, 0)[k] * view(cloud.free[k], 0)[j]
        stage.mean[j] = total(sums)
    whiten(stage, cloud)
    _refit_factor(cloud.white, weights, ess, np.empty(stage.factor.shape), stage.factor)


@subroutine
def whiten(stage: RoundStage, cloud: RoundCloud) -> None:
    """Set the white coordinates from the free ones."""
    for k in range(len(cloud.free)):
        for j in range(len(stage.mean)):
            rest = view(cloud.free[k], 0)[j] - stage.mean[j] - combine(cloud.white[k], stage.factor[j, :j])
            view(cloud.white[k], 0)[j] = rest * (1.0 / stage.factor[j, j])


@subroutine
def _refit_factor(white: np.ndarray, weights: np.ndarray, ess: float, scatter: np.ndarray, factor: np.ndarray) -> None:
    """Multiply the factor by that of the covariance of `white`, which it whitened.

    That covariance is shrunk towards a multiple of the identity by the share of its departure that is noise. A shape
    that only narrows, as in a long stream, is so averaged over many fits.
    """
    dim = len(factor)
    size = 0.0
    departure = 1e-300
    for j in range(dim):
        for i in range(j + 1):
            sums = full(weights, 0.0)
            for k in range(len(white)):
                sums += view(weights, 0)[k] * view(white[k], 0)[j] * view(white[k], 0)[i]
            scatter[j, i] = scatter[i, j] = total(sums)
        size += scatter[j, j] / dim
    for j in range(dim):
        for i in range(dim):
            departure += (scatter[j, i] - size * (i == j)) ** 2
    shrinkage = min(size * size * dim * (dim + 1) / ess / departure, 1.0)
    for j in range(dim):
        for i in range(dim):
            scatter[j, i] *= 1.0 - shrinkage
        scatter[j, j] += shrinkage * size + VARIANCE_FLOOR
    cholesky(scatter)
    for j in range(dim):
        for i in range(j + 1):
            entry = 0.0
            for m in range(i, j + 1):
                entry += factor[j, m] * scatter[m, i]
            factor[j, i] = entry


@subroutine
def place(model: Model, stage: RoundStage, cloud: RoundCloud) -> None:
    """Set the points and `log_base` from the free and the white coordinates."""
    call_at(model.to_points, (model.prior_parameters, stage.tuning, cloud.free, cloud.points.blocks, cloud.log_base))
    for k in range(len(cloud.white)):
        z = view(cloud.white[k], 0)
        squares = full(cloud.white, stage.dof)
        for j in range(len(stage.mean)):
            squares += z[j] * z[j]
        view(cloud.log_base, 0)[k] = view(cloud.log_base, 0)[k] + 0.5 * (stage.dof + len(stage.mean)) * log(squares)


@subroutine
def evaluate(model: Model, stage: RoundStage, trial: RoundCloud, inside: RoundCloud) -> bool:
    """Complete proposals from their white coordinates. False if a loss is NaN or -inf.

    The loss is never asked outside the support, so a proposal that lies there borrows a point from `inside`.
    """
    for k in range(len(trial.white)):
        for j in range(len(stage.mean)):
            view(trial.free[k], 0)[j] = stage.mean[j] + combine(trial.white[k], stage.factor[j, : j + 1])
    place(model, stage, trial)
    for k in range(len(trial.white)):
        is_inside = view(trial.log_base, 0)[k] > -math.inf
        if any_lane(is_inside ^ True):
            x = view(trial.points.blocks[k], 0)
            for j in range(len(stage.mean)):
                x[j] = where(is_inside, x[j], view(inside.points.blocks[k], 0)[j])
    set_offsets(trial.points)
    replay(model, stage.past_rows, stage.past_scale, trial.points, trial.past)
    replay(model, stage.new_rows, stage.new_scale, trial.points, trial.new)
    for k in range(len(trial.white)):
        if any_lane((view(trial.past, 0)[k] + view(trial.new, 0)[k] > -math.inf) ^ True):
            return False
    return True
