"""HMC on 32 chains in step, in float32 NumPy, with a unit metric in coordinates where the prior is standard normal.

A normal score becomes an exponential variable, by a table. With signs, these over their sum are uniform on the l1
sphere; a further one in the sum fills the ball; and without signs they are uniform on the simplex.
"""

import numpy as np
from scipy import special

from samplers import Gaussian, L1Ball, Simplex

_CHAINS, _WARM_UP, _DRAWS = 32, 40, 100
_ACCEPTANCE = 0.75
_SCORES, _SPACING = np.linspace(-8, 8, 2**14, retstep=True)
_EXPONENTIALS = -special.log_ndtr(-_SCORES)
_VALUES, _SLOPES = np.float32([_EXPONENTIALS, np.gradient(_EXPONENTIALS, _SPACING)])


def _smooth_absolute(prediction, y):
    value = np.sqrt(1 + (prediction - y) ** 2)
    return value, (prediction - y) / value


LOSSES = {
    "logistic": lambda prediction, y: (np.logaddexp(0, -y * prediction), -y * special.expit(-y * prediction)),
    "absolute": lambda prediction, y: (np.abs(prediction - y), np.sign(prediction - y)),
    "own": _smooth_absolute,
}


def _exponentials(scores):
    places = (np.clip(scores, -7.9, 7.9) + 8) / np.float32(_SPACING)
    below = places.astype(np.intp)
    slopes = _SLOPES[below]
    return _VALUES[below] + slopes * (places - below.astype(np.float32)) * np.float32(_SPACING), slopes


def _potential(scores, prior, loss, X, y):
    """The energy with the normal prior's, its gradient in the scores, and the points."""
    if isinstance(prior, Gaussian):
        points = np.float32(prior.scale) * scores
    else:
        radius, is_signed = getattr(prior, "radius", 1.0), not isinstance(prior, Simplex)
        signs = np.sign(scores) if is_signed else np.ones_like(scores)
        sizes, slopes = _exponentials(signs * scores)
        sizes -= np.float32(is_signed * np.log(2))
        factors = radius / sizes.sum(axis=1, keepdims=True)
        points = (signs * sizes * factors)[:, : prior.dim]
    losses, pulls = loss(points @ X.T, y)
    in_points = pulls @ X
    if isinstance(prior, Gaussian):
        gradient = np.float32(prior.scale) * in_points
    else:
        gradient = signs * (-(in_points * points).sum(axis=1, keepdims=True) / radius)
        gradient[:, : prior.dim] += in_points
        gradient *= factors * slopes
    return losses.sum(axis=1) + 0.5 * (scores * scores).sum(axis=1), gradient + scores, points


def many_chains(prior, loss: str, X: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Draws (chains, draws, dim), after a warm-up of the step size."""
    rng, problem = np.random.default_rng(seed), (prior, LOSSES[loss], np.float32(X), np.float32(y))
    scores = rng.standard_normal((_CHAINS, prior.dim + isinstance(prior, L1Ball)), np.float32)
    state, step, draws = [scores, *_potential(scores, *problem)], 0.05, []
    for iteration in range(_WARM_UP + _DRAWS):
        scores, energy, gradient, _ = state
        momentum = rng.standard_normal(scores.shape, np.float32)
        before = energy + 0.5 * (momentum * momentum).sum(axis=1)
        for _ in range(min(1 + int(rng.uniform(1.2, 2.6) / step), 8 + 4 * iteration)):
            momentum -= step / 2 * gradient
            scores = scores + step * momentum
            energy, gradient, points = _potential(scores, *problem)
            momentum -= step / 2 * gradient
        fall = np.nan_to_num(before - energy - 0.5 * (momentum * momentum).sum(axis=1), nan=-np.inf)
        chances = np.exp(np.minimum(fall, 0))
        accepted = rng.random(_CHAINS) < chances
        for old, new in zip(state, (scores, energy, gradient, points), strict=True):
            old[accepted] = new[accepted]
        if iteration < _WARM_UP:
            step *= float(np.exp((chances.mean() - _ACCEPTANCE) * (1.0 if iteration < _WARM_UP - 10 else 0.3)))
        else:
            draws.append(state[3].copy())
    return np.stack(draws, axis=1)
