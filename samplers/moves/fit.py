"""A Student-t law fitted to points in a prior's free coordinates. It proposes, and it preconditions other moves."""

import math
from typing import NamedTuple

import numpy as np

from samplers.folding import folded, principal_axis
from samplers.moves.target import Frame, Target
from samplers.priors.base import Prior

MAX_DENSE = 400  # above this dimension only the variances are fitted, since a full factor costs more than it gains
VARIANCE_FLOOR = 1e-4  # of the last fit's: points that have not moved shrink the fit a hundredfold at most
_SMALLEST_SCALE = 1e-150  # whose square is still a float64
_MOST_PASSES = 8  # each narrows a thin direction some twentyfold
_FAR_ABOVE_NOISE = 30.0  # times: a covariance that departs so far from the last one gets another pass


class Preconditioner(NamedTuple):
    """What one fit hands to the next."""

    tuning: np.ndarray  # of the prior's free coordinates
    factor: np.ndarray  # a square root of the scale matrix (d, d), or its diagonal (1, d)

    @classmethod
    def first(cls, prior: Prior) -> "Preconditioner":
        """It suits the prior's own draws."""
        return cls(prior.first_tuning(), np.eye(prior.dim) if prior.dim <= MAX_DENSE else np.ones((1, prior.dim)))


class StudentFit:
    """*White* coordinates are those in which it is the standard t: free = mean + factor @ white."""

    def __init__(self, frame: Frame, mean: np.ndarray, factor: np.ndarray, dof: float | None = None) -> None:
        self.frame = frame
        self.mean = mean
        self.factor = factor
        self.dof = dof or lightest_dof(len(mean))
        self._inverse = _inverse(factor)

    @property
    def preconditioner(self) -> Preconditioner:
        return Preconditioner(self.frame.tuning, self.factor)

    @property
    def spreads(self) -> np.ndarray:
        """Each free coordinate's scale."""
        return np.sqrt((self.factor**2).sum(axis=1)) if len(self.factor) > 1 else np.abs(self.factor[0])

    def whitened(self, free: np.ndarray) -> np.ndarray:
        return _times(self._inverse, free - self.mean)

    def coloured(self, white: np.ndarray) -> np.ndarray:
        return _times(self.factor, white) + self.mean

    def coloured_columns(self, white: np.ndarray) -> np.ndarray:
        """The same for points (dim, n)."""
        free = self.factor @ white if len(self.factor) > 1 else self.factor.T * white
        free += self.mean[:, None]
        return free

    def conditional_scores(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each free coordinate's distance from its centre given the others, in its conditional scale; and those."""
        widths = 1 / np.sqrt((self._inverse**2).sum(axis=0))
        return (white @ (self._inverse * widths) if len(self.factor) > 1 else white), widths


def lightest_dof(dim: int) -> float:
    """Tails stay this heavy at least: a Gaussian's squared distance then varies only a little less than the t's."""
    return 4.0 * dim + 10.0


def log_student(squares: np.ndarray, dof: float, dim: int) -> np.ndarray:
    """The standard t's log density at points with these squared lengths."""
    constant = math.lgamma((dof + dim) / 2) - math.lgamma(dof / 2) - dim / 2 * math.log(dof * math.pi)
    return constant - (dof + dim) / 2 * np.log1p(squares / dof)


def squared_lengths(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def _times(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows @ factor.T if len(factor) > 1 else rows * factor


def _inverse(factor: np.ndarray) -> np.ndarray:
    return np.linalg.inv(factor) if len(factor) > 1 else 1 / factor


def fit_student(
    target: Target,
    points: np.ndarray,
    weights: np.ndarray | None,
    effective: float,
    previous: Preconditioner,
    rng: np.random.Generator,
) -> StudentFit:
    """Fit points whose weights sum to 1 and which are worth `effective` independent draws.

    The fit is made in the coordinates that `previous` whitens, and is shrunk towards a round law there by its noise. So
    a shape that changes slowly is averaged over many fits, and few points in many dimensions still work.
    """
    weights = np.full(len(points), 1 / len(points)) if weights is None else weights
    frame, free = tuned_frame(target, points, weights, previous, rng)
    mean = weights @ free
    factor = previous.factor
    white = _times(_inverse(factor), free - mean)
    for _ in range(_MOST_PASSES):
        correction, is_settled = _correction(white, weights, effective, dense=len(factor) > 1)
        factor = factor @ correction if len(factor) > 1 else factor * correction
        white = _times(_inverse(correction), white)
        if is_settled:
            break
    dof = _fit_dof(white, weights)
    # Halfway between matching the t's scale to the points' and matching its variance.
    scaling = max(math.sqrt((dof - 1) / dof), _SMALLEST_SCALE / np.abs(factor).max())
    return StudentFit(frame, mean, factor * scaling, dof)


def tuned_frame(
    target: Target, points: np.ndarray, weights: np.ndarray, previous: Preconditioner, rng: np.random.Generator
) -> tuple[Frame, np.ndarray]:
    """And the points' free coordinates in it."""
    axis = principal_axis(points, weights) if target.energy.symmetric else None
    frame = Frame(target.prior, previous.tuning.copy(), axis)
    return frame, target.prior.to_free(folded(points, axis), frame.tuning, rng, retune=True)


def _correction(white: np.ndarray, weights: np.ndarray, effective: float, *, dense: bool) -> tuple[np.ndarray, bool]:
    """A factor of the shrunken covariance, and whether another pass would add nothing."""
    dim = white.shape[1]
    if not dense:
        return np.sqrt(weights @ white**2 + VARIANCE_FLOOR)[None], True
    covariance = (white.T * weights) @ white
    size = covariance.trace() / dim
    departure = ((covariance - size * np.eye(dim)) ** 2).sum() + 1e-300
    noise = size * size * dim * (dim + 1) / effective
    shrinkage = min(noise / departure, 1.0)
    shrunken = (1 - shrinkage) * covariance + (shrinkage * size + VARIANCE_FLOOR * min(size or 1.0, 1.0)) * np.eye(dim)
    return np.linalg.cholesky(shrunken), not departure > _FAR_ABOVE_NOISE * noise > 0


def _fit_dof(white: np.ndarray, weights: np.ndarray) -> float:
    """A Student-t's squared distance has the relative variance 2/d + 2 (1 + 2/d)/(dof - 4)."""
    dim = white.shape[1]
    distances = squared_lengths(white)
    mean = float(weights @ distances)
    excess = float(weights @ (distances / mean) ** 2) - 1 - 2 / dim if mean > 0 else 0.0
    return 4.0 + 1 / max(excess / (2 + 4 / dim), 1 / lightest_dof(dim))
