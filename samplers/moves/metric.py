"""HMC's inverse mass matrix, fitted to points and their gradients (Seyboldt et al. 2024, as in nutpie).

For a Gaussian, the gradients' covariance is the inverse of the points'. The geometric mean of the one and the other's
inverse is then exact, even for few points that have not yet spread over the law.
"""

from typing import NamedTuple

import numpy as np

from samplers.moves.fit import squared_lengths

_MAX_ROTATED = 500  # dimensions up to which the eigenvectors are worth finding
_CUTOFF = 2.0, 4.0  # a direction whose variance is within this factor of 1 is left alone: in few and in many dimensions
_MANY = 64  # dimensions, from which the fit is noisy and a rotation costs as much as a gradient
_RIDGE = 1e-10  # of the mean variance, for directions that the points do not span


class Metric(NamedTuple):
    """diag(scale) (I + directions diag(variances - 1) directions') diag(scale)."""

    scale: np.ndarray
    directions: np.ndarray  # (dim, k), orthonormal
    variances: np.ndarray

    @classmethod
    def round(cls, dim: int) -> "Metric":
        return cls(np.ones(dim), np.empty((dim, 0)), np.empty(0))

    def draw_momentum(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        normal = rng.standard_normal(shape)
        if len(self.variances):
            normal += (normal @ self.directions * (self.variances**-0.5 - 1)) @ self.directions.T
        return normal / self.scale

    def velocity(self, momentum: np.ndarray) -> np.ndarray:
        scaled = momentum * self.scale
        if len(self.variances):
            scaled += (scaled @ self.directions * (self.variances - 1)) @ self.directions.T
        return scaled * self.scale

    def kinetic_energy(self, momentum: np.ndarray) -> np.ndarray:
        scaled = momentum * self.scale
        with np.errstate(over="ignore", invalid="ignore"):
            return 0.5 * (squared_lengths(scaled) + (scaled @ self.directions) ** 2 @ (self.variances - 1))

    def width_of(self, free: np.ndarray) -> float:
        """The points' root mean variance in this metric's units. It is above 1 where the metric is a compromise."""
        scaled = (free - free.mean(axis=0)) / self.scale
        squares = np.vdot(scaled, scaled) + ((scaled @ self.directions) ** 2 @ (1 / self.variances - 1)).sum()
        return float(np.sqrt(max(squares, 0.0) / free.size))

    def refitted(self, free: np.ndarray, gradients: np.ndarray, effective: float) -> "Metric":
        """A coordinate in which the points or the gradients do not vary keeps its scale."""
        count, dim = free.shape
        if count < 2:
            return self
        free, gradients = free - free.mean(axis=0), gradients - gradients.mean(axis=0)
        spreads, pulls = free.std(axis=0), gradients.std(axis=0)
        varies = (spreads > 1e-13 * self.scale) & (pulls > 0)
        scale = np.where(varies, np.sqrt(spreads / np.where(varies, pulls, 1.0)), self.scale)
        if not varies.all() or dim > _MAX_ROTATED or min(count, 8 * effective) < 1.5 * dim:
            return Metric.round(dim)._replace(scale=scale)
        variances, directions = _geometric_mean(_covariance(free / scale), _covariance(gradients * scale))
        kept = np.abs(np.log(variances)) > np.log(_CUTOFF[dim > _MANY])
        return Metric(scale, np.ascontiguousarray(directions[:, kept]), variances[kept])


def _covariance(centred: np.ndarray) -> np.ndarray:
    covariance = centred.T @ centred / len(centred)
    return covariance + _RIDGE * covariance.diagonal().mean() * np.eye(len(covariance))


def _geometric_mean(covariance: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of the matrix M for which M precision M = covariance."""
    values, axes = np.linalg.eigh(precision)
    root, inverse_root = axes * np.sqrt(values), axes / np.sqrt(values)
    middle, rotation = np.linalg.eigh(root.T @ covariance @ root)
    factor = inverse_root @ rotation * np.maximum(middle, _RIDGE**2 * middle[-1]) ** 0.25
    variances, directions = np.linalg.eigh(factor @ factor.T)
    return np.maximum(variances, _RIDGE * variances[-1]), directions
