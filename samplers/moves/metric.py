"""HMC's inverse mass matrix, fitted to points and their gradients (Seyboldt et al. 2024, as in nutpie).

For a Gaussian, the gradients' covariance is the inverse of the points'. The geometric mean of the one and the other's
inverse is then exact, even for few points that have not yet spread over the law.
"""

import numpy as np

from samplers.moves.fit import squared_lengths

_MAX_ROTATED = 500  # dimensions up to which the eigenvectors are worth finding
_CUTOFF = 2.0, 4.0  # a direction whose variance is within this factor of 1 is left alone: in few and in many dimensions
_MANY = 64  # dimensions, from which the fit is noisy and a rotation costs as much as a gradient
_FLOAT32_VARIANCE = 1e-4  # the smallest for which float32 leaves three digits of the force along a direction
_POINTS_A_DIMENSION = 1.5  # from which the shape can be fitted
_RIDGE = 1e-10  # of the mean variance, for directions that the points do not span


class Metric:
    """diag(scale) (I + directions diag(variances - 1) directions') diag(scale), with orthonormal directions (dim, k).

    In its *white* coordinates it is the identity, and a momentum is standard normal.
    """

    def __init__(self, scale: np.ndarray, directions: np.ndarray, variances: np.ndarray) -> None:
        self.scale = scale
        self.directions = directions
        self.variances = variances
        self._precision = np.float32 if variances.min(initial=1.0) > _FLOAT32_VARIANCE else np.float64
        self._axes = directions.astype(self._precision)
        self._stretched_axes = (directions * (variances - 1)).T.astype(self._precision, order="C")

    @classmethod
    def diagonal(cls, scale: np.ndarray) -> "Metric":
        return cls(scale, np.empty((len(scale), 0)), np.empty(0))

    def times(self, gradients: np.ndarray) -> np.ndarray:
        """It only steers, so its rounding leaves the law exact."""
        product = gradients * self.scale
        if len(self.variances):
            product += product.astype(self._precision) @ self._axes @ self._stretched_axes
        product *= self.scale
        return product

    def coloured(self, white: np.ndarray) -> np.ndarray:
        """Offsets in free coordinates."""
        return self._stretched(white, 0.5) * self.scale

    def whitened(self, offsets: np.ndarray) -> np.ndarray:
        return self._stretched(offsets / self.scale, -0.5)

    def white_force(self, gradients: np.ndarray) -> np.ndarray:
        return self._stretched(gradients * self.scale, 0.5)

    def _stretched(self, rows: np.ndarray, power: float) -> np.ndarray:
        if not len(self.variances):
            return rows
        return rows + (rows @ self.directions * (self.variances**power - 1)) @ self.directions.T

    @property
    def log_size(self) -> float:
        """The mean log standard deviation along its axes."""
        return float(np.log(self.scale).mean() + 0.5 * np.log(self.variances).sum() / len(self.scale))

    def resized(self, free: np.ndarray, gradients: np.ndarray) -> "Metric":
        """The same shape, at the size that suits these few points."""
        spread = np.abs(self.whitened(free - free.mean(axis=0))).mean()
        pull = np.abs(self.white_force(gradients - gradients.mean(axis=0))).mean()
        return (
            Metric(self.scale * np.sqrt(spread / pull), self.directions, self.variances) if spread * pull > 0 else self
        )

    def refitted(self, free: np.ndarray, gradients: np.ndarray, effective: float, *, is_round: bool) -> "Metric":
        """A coordinate in which the points or the gradients do not vary keeps its scale.

        If the law seems to be round, only few dimensions are worth the time of a search for directions.
        """
        count, dim = free.shape
        if count < 2:
            return self
        free = free - free.mean(axis=0)
        gradients = gradients - gradients.mean(axis=0)
        # A few points in a funnel's neck would outweigh the rest. Under a Gaussian, any weights give the same fit.
        sizes = np.sqrt(squared_lengths(gradients / (np.abs(gradients).mean(axis=0) + 1e-300))) + 1e-300
        weights = np.minimum(np.median(sizes) / sizes, 1.0)[:, None]
        free = weights * free
        gradients = weights * gradients
        spreads = np.abs(free).mean(axis=0)
        pulls = np.abs(gradients).mean(axis=0)
        varies = (spreads > 1e-13 * self.scale) & (pulls > 0)
        scale = np.where(varies, np.sqrt(spreads / np.where(varies, pulls, 1.0)), self.scale)
        is_spanned = can_fit_shape(free) and 8 * effective >= _POINTS_A_DIMENSION * dim
        if not (is_spanned and varies.all()) or dim > (_MANY if is_round else _MAX_ROTATED):
            return Metric.diagonal(scale)
        variances, directions = _geometric_mean(_covariance(free / scale), _covariance(gradients * scale))
        kept = np.abs(np.log(variances)) > np.log(_CUTOFF[dim > _MANY])
        return Metric(scale, np.ascontiguousarray(directions[:, kept]), variances[kept])


def can_fit_shape(points: np.ndarray) -> bool:
    """Copies do not count. A metric that was fitted to too few points would draw those very points inwards."""
    return len(np.unique(points[:, 0])) >= _POINTS_A_DIMENSION * points.shape[1]


def _covariance(centred: np.ndarray) -> np.ndarray:
    covariance = centred.T @ centred / len(centred)
    return covariance + _RIDGE * covariance.diagonal().mean() * np.eye(len(covariance))


def _geometric_mean(covariance: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of the matrix M for which M precision M = covariance."""
    values, axes = np.linalg.eigh(precision)
    root = axes * np.sqrt(values)
    inverse_root = axes / np.sqrt(values)
    middle, rotation = np.linalg.eigh(root.T @ covariance @ root)
    factor = inverse_root @ rotation * np.maximum(middle, _RIDGE**2 * middle[-1]) ** 0.25
    variances, directions = np.linalg.eigh(factor @ factor.T)
    return np.maximum(variances, _RIDGE * variances[-1]), directions
