"""Online EWA on the l1 ball or the simplex, by SMC in NumPy.

Each round draws a particle and reweights them all. When the weights' ESS has halved, the particles are resampled, and
moved by Metropolis steps that propose independently from a Gaussian fitted to the cloud's *positions*. A space
maps points to positions and back, and gives the prior's energy at a position.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.peers.ball_draws import draw_many, generator

_RESAMPLE_BELOW = 0.5  # the weights' ESS, as a share of the particles
_UNMOVED = 0.03  # the steps end when about this share of the particles is still where resampling put it
_LEAST_ACCEPTANCE = 0.05  # counted for any step, so that the steps always end


class Ball(NamedTuple):
    radius: float

    def draws(self, rng, count: int, dim: int):
        return self.radius * draw_many(rng, count, dim)

    def positions(self, points, rng):
        return points

    def place(self, positions):
        return positions, np.where(np.abs(positions).sum(axis=1) <= self.radius, 0.0, np.inf)


class LogRatios:
    """The uniform law on the simplex, by the logarithm of each weight over the last."""

    name = "log ratios"

    def draws(self, rng, count: int, dim: int):
        return rng.dirichlet(np.ones(dim), count)

    def positions(self, points, rng):
        return np.log(points[:, :-1] / points[:, -1:])

    def place(self, positions):
        sizes = np.column_stack([np.exp(positions), np.ones(len(positions), positions.dtype)])
        points = sizes / sizes.sum(axis=1, keepdims=True)
        return points, -np.log(points).sum(axis=1)


class CubeRoots(LogRatios):
    """The same by the cube roots of independent exponentials, which are nearly Gaussian."""

    name = "cube roots"

    def positions(self, points, rng):
        return np.cbrt(points * rng.standard_gamma(points.shape[1], (len(points), 1), points.dtype))

    def place(self, positions):
        squares = positions * positions
        cubes = squares * positions
        totals = cubes.sum(axis=1)
        energies = np.where(positions.min(axis=1) > 0, totals - np.log(squares).sum(axis=1), np.inf)
        return cubes / totals[:, None], energies


def play(loss, X: np.ndarray, y: np.ndarray, space, particles: int, seed: int):
    """The last points and weights. `loss` is one of `linear_models`, and runs in the precision of X."""
    rng = generator(seed)
    points = space.draws(rng, particles, X.shape[1]).astype(X.dtype)
    energies = np.zeros(particles)
    weights = np.full(particles, 1 / particles)
    for t in range(len(y)):
        points[_pick(weights, rng.random())].copy()  # the round's draw
        losses = loss(X[t : t + 1], y[t : t + 1], points)
        energies += losses
        weights *= np.exp(-losses)
        weights /= weights.sum()
        if 1 / (weights @ weights) < _RESAMPLE_BELOW * particles:
            past_loss = partial(loss, X[: t + 1], y[: t + 1])
            points, energies = _resample_and_move(points, energies, weights, past_loss, space, rng)
            weights.fill(1 / particles)
    return points.astype(np.float64), weights


def _pick(weights: np.ndarray, uniforms):
    """The last sum is left out, since rounding can put it below a uniform."""
    return weights[:-1].cumsum().searchsorted(uniforms)


def _resample_and_move(points, energies, weights, past_loss, space, rng: np.random.Generator):
    count, positions = len(points), space.positions(points, rng)
    mean = weights @ positions
    root = np.linalg.cholesky(np.cov(positions.T, aweights=weights))
    parents = _pick(weights, (np.arange(count) + rng.random()) / count)
    points, positions, energies = points[parents], positions[parents], energies[parents]
    # The proposal's energy, less the prior's.
    proposal_energies = (np.linalg.solve(root, (positions - mean).T) ** 2).sum(axis=0) / 2 - space.place(positions)[1]
    unmoved = 1.0
    while unmoved > _UNMOVED:
        normals = rng.standard_normal(positions.shape)
        candidates, prior_energies = space.place((mean + normals @ root.T).astype(points.dtype))
        inside = prior_energies < np.inf
        new_energies = np.full(count, np.inf)
        new_energies[inside] = past_loss(candidates[inside])
        new_proposal_energies = (normals**2).sum(axis=1) / 2 - prior_energies
        log_ratios = (energies - proposal_energies) - (new_energies - new_proposal_energies)
        accepted = log_ratios > -rng.standard_exponential(count)
        points[accepted] = candidates[accepted]
        energies[accepted] = new_energies[accepted]
        proposal_energies[accepted] = new_proposal_energies[accepted]
        unmoved *= 1 - max(accepted.mean(), _LEAST_ACCEPTANCE)
    return points, energies
