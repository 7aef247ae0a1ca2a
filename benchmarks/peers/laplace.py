"""A logistic posterior on the l1 ball in NumPy: independent Metropolis from a Student t law around the mode.

No proposal depends on the chain, so all are scored in one batch, and only the accept-or-reject scan is a loop.
"""

import numpy as np
from scipy.special import expit

from benchmarks.peers.ball_draws import generator

_NEWTON_TOLERANCE = 1e-4  # the squared length of a step, in posterior standard deviations
_DEGREES = 30  # nearly Gaussian, with the heavier tails that keep the weights bounded
_WIDENING = 1.05  # the posterior is skewed, and so a little wider than its curvature at the mode says
_BURN_IN = 64  # proposals; enough to leave a first one that fell outside the ball


def mode(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The minimiser of the summed loss, with no boundary, and the Hessian there, by Newton's method."""
    point = np.zeros(X.shape[1])
    while True:
        misses = expit(-y * (X @ point))
        descent = X.T @ (y * misses)
        hessian = (X.T * (misses * (1 - misses))) @ X
        step = np.linalg.solve(hessian, descent)
        point += step
        if step @ descent < _NEWTON_TOLERANCE:
            return point, hessian


def sample(loss, dtype, X: np.ndarray, y: np.ndarray, radius: float, draws: int, seed: int) -> np.ndarray:
    """One chain (draws, dim). `loss` is a logistic loss of `linear_models`, and runs in `dtype`."""
    rng = generator(seed)
    count, dim = draws + _BURN_IN, X.shape[1]
    centre, hessian = mode(X, y)
    offsets = rng.standard_normal((count, dim)) * np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (count, 1)))
    proposals = centre + offsets @ (_WIDENING * np.linalg.cholesky(np.linalg.inv(hessian))).T
    log_weights = (_DEGREES + dim) / 2 * np.log1p(np.vecdot(offsets, offsets) / _DEGREES)
    inside = np.abs(proposals).sum(axis=1) <= radius
    log_weights[inside] -= loss(X.astype(dtype), y.astype(dtype), proposals[inside].astype(dtype))
    log_weights[~inside] = -np.inf
    return proposals[_scan(log_weights, rng.standard_exponential(count))[_BURN_IN:]]


def _scan(log_weights: np.ndarray, exponentials: np.ndarray) -> list[int]:
    """The proposal at which the chain stands after each step. Python is faster over lists than over arrays."""
    path, current, current_weight = [], 0, -np.inf
    for k, (weight, slack) in enumerate(zip(log_weights.tolist(), exponentials.tolist(), strict=True)):
        if weight + slack > current_weight:
            current, current_weight = k, weight
        path.append(current)
    return path
