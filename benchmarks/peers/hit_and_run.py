"""A slow and plain reference for a logistic posterior under a Gaussian prior: slice sampling along fixed lines.

It needs no step size, so it serves where the loss is a cliff. The lines are the axes of a first run's covariance.
"""

import math

import numba
import numpy as np

_DRAWS, _ROUNDS_OF_TUNING = 4000, 12
_WINDOW = 4.0  # standard deviations


@numba.njit(fastmath=True)
def _energy(margins, along, t):
    total = 0.0
    for i in range(len(margins)):
        margin = margins[i] + t * along[i]
        if margin < 30.0:
            total += max(-margin, 0.0) + math.log1p(math.exp(-abs(margin)))
    return total


@numba.njit
def _sweeps(rows, axes, z, thin, out, rng):
    images = axes @ rows.T
    for draw in range(len(out)):
        margins = rows @ z
        energy = _energy(margins, margins, 0.0)
        for step in range(thin * len(z)):
            axis, along = axes[step % len(z)], images[step % len(z)]
            level, slope, curvature = energy + rng.exponential(), axis @ z, axis @ axis
            left = -_WINDOW * rng.random()
            right = left + _WINDOW
            while True:
                t = left + (right - left) * rng.random()
                energy = _energy(margins, along, t)
                if energy + (slope + 0.5 * curvature * t) * t < level:
                    break
                left, right = (t, right) if t < 0 else (left, t)
            z += t * axis
            margins += t * along
        out[draw] = z


def logistic_draws(signed_rows: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, bool]:
    """The draws, and whether every coordinate's means over 40 batches show an ESS of 400 or more."""
    rows, dim, rng = signed_rows * scale, len(scale), np.random.default_rng(0)
    z, axes, draws = np.zeros(dim), np.eye(dim), np.empty((_DRAWS, dim))
    for _ in range(_ROUNDS_OF_TUNING):
        _sweeps(rows, axes, z, 1, draws, rng)
        axes = np.ascontiguousarray(np.linalg.cholesky(np.cov(draws[_DRAWS // 4 :].T)).T)
    _sweeps(rows, axes, z, 10 + dim // 2, draws, rng)
    ess = 40 * draws.var(axis=0) / draws.reshape(40, -1, dim).mean(axis=1).var(axis=0)
    return draws * scale, bool(ess.min() > 400)
