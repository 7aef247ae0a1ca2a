"""Finding the bulk of a posterior by Newton's method, which is far quicker than tempering where there is one mode."""

import numpy as np

from samplers._numba.lanes import LANES
from samplers.kernels.blocks import in_blocks, out_of_blocks
from samplers.losses.energy import Energy
from samplers.losses.rows import RowLoss
from samplers.moves.approximation import approximate
from samplers.moves.quadratic import sweep_blocks
from samplers.moves.surrogate import surrogate_law
from samplers.priors.base import Prior

_MAX_ITERATIONS = 30
_LENGTHS = 0.5 ** np.arange(LANES)  # of a Newton step, all tried in one call
_SLACK = 1.0  # nats above the line's lowest point, since the mean of a skewed law lies off its mode
_CONVERGED = 0.1  # nats of Kullback-Leibler divergence, about, between two fits
_NODES = np.array([-(3**0.5), 0.0, 3**0.5])  # Gauss-Hermite quadrature
_CHANCES = np.array([1, 4, 1]) / 6
_SWEEPS = 4  # towards each new surrogate; later iterations carry on from there
_HALVINGS = 8


def gaussian_fit(prior: Prior, loss: RowLoss) -> tuple[np.ndarray, np.ndarray] | None:
    """The mean and covariance at which the expected gradient is 0 and the expected Hessian is the precision.

    That is the variational Gaussian (Opper and Archambeau 2009), which unlike Laplace's exists for a loss with corners.
    The prior counts as a Gaussian of its spread, unless it is flat wherever the loss alone leads. None on failure.
    """
    X = loss.columns[0]
    mean, covariance = prior.centre, np.diag(prior.spread**2)
    with np.errstate(all="ignore"):
        for _ in range(_MAX_ITERATIONS):
            spreads = np.sqrt(np.einsum("ij,ij->i", X @ covariance, X))
            slope, hessian = loss.expansion(X @ mean, spreads[:, None] * _NODES, _CHANCES)
            shrinkage, inverse = np.zeros(prior.dim), _inverse(hessian) if prior.uniform else None
            if inverse is None or not _is_inside(prior.wall, mean - inverse @ slope, inverse):
                shrinkage = prior.spread**-2.0
                slope += shrinkage * (mean - prior.centre)
                hessian += np.diag(shrinkage)
                inverse = _inverse(hessian)
            if inverse is None:
                return None
            change = hessian @ covariance - np.eye(prior.dim)
            covariance = inverse
            step = covariance @ slope
            line = mean - _LENGTHS[:, None] * step
            heights = loss.evaluate_many(line) + 0.5 * (line - prior.centre) ** 2 @ shrinkage
            mean = line[np.argmax(heights <= heights.min() + _SLACK)]
            if step @ slope / 2 + (change * change.T).sum() / 4 < _CONVERGED:
                break
    return (mean, covariance) if np.isfinite(covariance).all() and np.isfinite(mean).all() else None


def _inverse(hessian: np.ndarray) -> np.ndarray | None:
    """None unless it is positive definite."""
    try:
        root = np.linalg.inv(np.linalg.cholesky(hessian))
    except np.linalg.LinAlgError:
        return None
    return root.T @ root


def _is_inside(wall: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> bool:
    """Whether most of a Gaussian is. The root is E|x_j| at a mean of 0 and at a large one, and near it in between."""
    return bool(wall @ np.sqrt(mean**2 + 2 / np.pi * covariance.diagonal()) < 1.0)


def descend(
    prior: Prior, energy: Energy, points: np.ndarray, values: np.ndarray, stream: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Carry a population to draws from a quadratic surrogate, made anew where it arrives, until its energy settles.

    Nothing corrects for the surrogate, so the points end near the target, and not on it.
    """
    factor = np.diag(prior.spread)
    for _ in range(_MAX_ITERATIONS):
        approximation = approximate(prior, energy, points, values, factor)
        if approximation is None:
            break
        law = surrogate_law(prior, approximation)
        blocks = in_blocks(points)
        for _ in range(_SWEEPS):
            sweep_blocks(law, blocks, np.empty((prior.dim, LANES)), stream)
        arrived = out_of_blocks(blocks, len(points))
        found = _shortened(energy, points, values, arrived, threads)
        if found is None:
            break
        settled = values.mean() - found[1].mean() < 0.5 * found[1].std()
        points, values = found
        factor = law.axes.T
        if settled:
            break
    return points, values


def _shortened(
    energy: Energy, points: np.ndarray, values: np.ndarray, arrived: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """The longest part of the way that lowers the mean energy. The support is convex, so all of it is inside."""
    for length in _LENGTHS[:_HALVINGS]:
        trial = points + length * (arrived - points)
        trial_values = energy.evaluate_many(trial, threads)
        if trial_values.mean() < values.mean():
            return trial, trial_values
    return None
