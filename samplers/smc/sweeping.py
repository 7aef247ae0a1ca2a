"""Moving a population by sweeps in the lanes. Each function returns the points, the sweeps made, and if they mixed."""

import numpy as np

from samplers._numba.lanes import LANES
from samplers.kernels.blocks import aligned_empty, in_blocks, out_of_blocks
from samplers.losses.quadratic import QuadraticLoss
from samplers.moves import quadratic, sweep
from samplers.moves.base import Sample
from samplers.moves.shape import Shape
from samplers.priors.base import Prior
from samplers.smc.forgetting import ENERGY_FORGOTTEN, FORGOTTEN, UNMIXED, correlation, usual_limit

_WORK_A_CALL = 5_000_000  # blocks times the entries of X: some 0.1 s at most, since Ctrl-C waits for the call

Moved = tuple[np.ndarray, int, bool]


def by_quadratic_sweeps(
    prior: Prior, shape: Shape, points: np.ndarray, loss: QuadraticLoss, max_moves: int | None, stream: np.ndarray
) -> Moved:
    axes = shape.factor.T if len(shape.factor) == prior.dim else np.empty((0, prior.dim))
    law = quadratic.truncated_gaussian(loss.A, loss.b, prior.wall, axes)
    blocks = in_blocks(points)
    gradient = aligned_empty((prior.dim, LANES))
    for moves in range(1, 1 + (max_moves or usual_limit(prior.dim))):
        quadratic.sweep_blocks(law, blocks, gradient, stream)
        moved = out_of_blocks(blocks, len(points))
        if correlation(points, moved) < FORGOTTEN:
            return moved, moves, True
    return moved, moves, correlation(points, moved) <= UNMIXED


def by_own_sweeps(
    prior: Prior, rows: sweep.Rows, start: Sample, points: np.ndarray, limit: int, stream: np.ndarray
) -> Moved:
    """Sweep `points` until they forget `start`. No proposal is fitted to it, so a looser test of that serves."""
    model, blocks = sweep.linear_model(rows, points), in_blocks(points)
    energies = np.empty((len(blocks), LANES))
    at_once = 1 + _WORK_A_CALL // model.columns.size
    moves, memory = 0, 1.0
    while memory >= ENERGY_FORGOTTEN and moves < limit:
        moves += 1
        for first in range(0, len(blocks), at_once):
            part = slice(first, first + at_once)
            sweep.sweep_blocks(prior.geometry, model, blocks[part], 1, stream, energies[part], True)
        moved = out_of_blocks(blocks, len(points))
        in_energy = correlation(start.energy.reshape(-1, 1), energies.reshape(-1, 1)[: len(points)])
        memory = max(in_energy, _overall_correlation(start.points, moved))
    return moved, moves, memory <= UNMIXED


def _overall_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Each coordinate counts by its variance, so that a few large ones are not hidden among a thousand near 0."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    squares = np.einsum("ij,ij->", first, first) * np.einsum("ij,ij->", second, second)
    return float(np.einsum("ij,ij->", first, second) / np.sqrt(squares)) if squares else 0.0
