"""Online EWA on the l1 ball by SMC in NumPy.

Each round draws a particle and reweights them all. When the weights' ESS has halved, the particles are resampled, and
moved by Metropolis steps that propose independently from a Gaussian fitted to the cloud.
"""

from functools import partial

import numpy as np

from benchmarks.peers.ball_draws import draw_many, generator

_RESAMPLE_BELOW = 0.5  # the weights' ESS, as a share of the particles
_UNMOVED = 0.03  # the steps end when about this share of the particles is still where resampling put it
_LEAST_ACCEPTANCE = 0.05  # counted for any step, so that the steps always end


def play(loss, X: np.ndarray, y: np.ndarray, radius: float, particles: int, seed: int):
    """The last points and weights. `loss` is one of `linear_models`, and runs in the precision of X."""
    rng = generator(seed)
    points = (radius * draw_many(rng, particles, X.shape[1])).astype(X.dtype)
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
            points, energies = _resample_and_move(points, energies, weights, past_loss, radius, rng)
            weights.fill(1 / particles)
    return points.astype(np.float64), weights


def _pick(weights: np.ndarray, uniforms):
    """The last sum is left out, since rounding can put it below a uniform."""
    return weights[:-1].cumsum().searchsorted(uniforms)


def _resample_and_move(points, energies, weights, past_loss, radius: float, rng: np.random.Generator):
    count = len(points)
    mean = weights @ points
    root = np.linalg.cholesky(np.cov(points.T, aweights=weights))
    parents = _pick(weights, (np.arange(count) + rng.random()) / count)
    points, energies = points[parents], energies[parents]
    proposal_energies = (np.linalg.solve(root, (points - mean).T) ** 2).sum(axis=0) / 2
    unmoved = 1.0
    while unmoved > _UNMOVED:
        normals = rng.standard_normal(points.shape)
        candidates = (mean + normals @ root.T).astype(points.dtype)
        inside = np.abs(candidates).sum(axis=1) <= radius
        new_energies = np.full(count, np.inf)
        new_energies[inside] = past_loss(candidates[inside])
        new_proposal_energies = (normals**2).sum(axis=1) / 2
        log_ratios = (energies - proposal_energies) - (new_energies - new_proposal_energies)
        accepted = log_ratios > -rng.standard_exponential(count)
        points[accepted] = candidates[accepted]
        energies[accepted] = new_energies[accepted]
        proposal_energies[accepted] = new_proposal_energies[accepted]
        unmoved *= 1 - max(accepted.mean(), _LEAST_ACCEPTANCE)
    return points, energies
