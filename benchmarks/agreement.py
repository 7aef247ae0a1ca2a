"""Whether two sides gave one answer: their means and spreads must differ by no more than Monte Carlo error explains."""

import warnings
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    values: np.ndarray
    errors: np.ndarray | float  # standard errors


def gap(first: Estimate, second: Estimate) -> float:
    """The largest difference, in standard errors. NaN counts as no agreement."""
    largest = np.max(np.abs(first.values - second.values) / np.hypot(first.errors, second.errors))
    return float(np.nan_to_num(largest, nan=np.inf, posinf=np.inf))


def folded(points: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Each point or its negative, whichever lies along `axis`."""
    return points * np.where(points @ axis < 0, -1.0, 1.0)[..., None]


def of_draws(points: np.ndarray, weights: np.ndarray | None = None, size: float | None = None) -> Estimate:
    """The means, then the standard deviations, of points (n, dim) that are worth `size` independent ones."""
    size = len(points) if size is None else size
    mean = np.average(points, axis=0, weights=weights)
    squares = (points - mean) ** 2
    variance = np.average(squares, axis=0, weights=weights)
    spread_variance = np.average((squares - variance) ** 2, axis=0, weights=weights) / (4 * variance)
    return Estimate(np.append(mean, np.sqrt(variance)), np.sqrt(np.append(variance, spread_variance) / size))


def of_particles(points: np.ndarray, weights: np.ndarray) -> Estimate:
    """The same for an SMC cloud. Its particles share ancestors, so it counts as half of its weights' ESS."""
    return of_draws(points, weights, 0.5 / (weights @ weights))


def of_chains(values: np.ndarray) -> tuple[Estimate, float]:
    """The same for chains (chains, draws, dim), with ArviZ's errors; and the smallest bulk ESS of a coordinate."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        import arviz

    series = np.moveaxis(values.astype(np.float64), 2, 0)
    # A spread's error is that of the mean of (x - mean)^2/(2 sd).
    halves = [(x - x.mean()) ** 2 / (2 * x.std()) for x in series]
    errors = [float(np.squeeze(arviz.mcse(x, method="mean"))) for x in [*series, *halves]]
    estimate = Estimate(np.append(series.mean(axis=(1, 2)), series.std(axis=(1, 2))), np.array(errors))
    return estimate, min(float(arviz.ess(x, method="bulk")) for x in series)
