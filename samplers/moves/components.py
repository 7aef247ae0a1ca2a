"""A mixture of Student-t laws, fitted by expectation-maximisation (McLachlan and Peel 2000, chapter 7)."""

import math
from typing import NamedTuple

import numpy as np

from samplers.moves.fit import squared_lengths

MAX_DIM = 30  # above it, the points at hand cannot tell several covariances apart
_SIZES = (1, 3, 7, 15)  # numbers of components, which are tried in turn
_ITERATIONS = 12  # a proposal needs to be near the law, and not the best fit
_FEWEST_POINTS = 2.5  # a component needs three distinct ones, less a margin for those that it shares
_EXTRA_DOF = 4.0  # over the dimension: a component then spans a factor of about 2 in scale, in any dimension
_WIDE_DOF, _WIDE_SCALE, _WIDE_WEIGHT = 2.0, 1.5, 0.05  # a defensive component, which bounds the weights in the tails


class Membership(NamedTuple):
    """What a mixture says of some points. Each array has a last axis over them."""

    log_density: np.ndarray  # up to a constant
    responsibilities: np.ndarray  # (components, points): the probability with which each made each point
    distances: np.ndarray  # (components, points): the degrees of freedom, plus the squared Mahalanobis distance


class Components:
    """Each array has a first axis over the components. A factor is the Cholesky factor of a scale matrix."""

    def __init__(self, masses: np.ndarray, means: np.ndarray, factors: np.ndarray, dof: np.ndarray) -> None:
        self.masses = masses / masses.sum()
        self.means = means
        self.factors = factors
        self.dof = dof
        dim = means.shape[1]
        constants = [math.lgamma((v + dim) / 2) - math.lgamma(v / 2) + v / 2 * math.log(v) for v in dof]
        self._log_weights = np.log(self.masses) + constants - np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        inverses = np.linalg.inv(factors)
        # One product with [point, 1] then gives the point's white coordinates under every component.
        self._whitening = np.concatenate([inverses, -inverses @ means[:, :, None]], axis=2).reshape(-1, dim + 1)

    def membership(self, points: np.ndarray) -> Membership:
        count, dim = points.shape
        columns = np.ones((dim + 1, count))
        columns[:dim] = points.T
        scores = (self._whitening @ columns).reshape(-1, dim, count)
        distances = self.dof[:, None] + np.einsum("kji,kji->ki", scores, scores)
        log_terms = self._log_weights[:, None] - (self.dof[:, None] + dim) / 2 * np.log(distances)
        largest = log_terms.max(axis=0)
        terms = np.exp(log_terms - largest)
        sums = terms.sum(axis=0)
        return Membership(largest + np.log(sums), terms / sums, distances)

    def noise(self, own: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A normal draw with the scale matrix of each of these components."""
        by_every_factor = self.factors @ rng.standard_normal((self.means.shape[1], len(own)))
        return by_every_factor[own, :, np.arange(len(own))]


def fit_components(white: np.ndarray, energy: np.ndarray, effective: float, rng: np.random.Generator) -> Components:
    """Fit equally weighted points in white coordinates, which are worth `effective` independent ones.

    The last component is the defensive one. The number of the others is chosen by Akaike's criterion.
    """
    _, distinct, copies = np.unique(white.sum(axis=1), return_index=True, return_counts=True)
    points = white[distinct]
    weights = copies * _emphasis(white, energy)[distinct]
    dim = white.shape[1]
    weights /= weights.sum()
    best = Components(np.ones(1), np.zeros((1, dim)), np.eye(dim)[None], np.full(1, dim + _EXTRA_DOF))
    best_score = -math.inf
    for size in _SIZES:
        fit = _maximise_likelihood(points, weights, _first_responsibilities(points, size, rng))
        if fit is None:
            break
        parameters = len(fit.masses) * (dim + 1) * (dim + 2) / 2
        score = weights @ fit.membership(points).log_density - parameters / effective
        if score <= best_score:
            break
        best = fit
        best_score = score
    return Components(
        np.append((1 - _WIDE_WEIGHT) * best.masses, _WIDE_WEIGHT),
        np.vstack([best.means, np.zeros(dim)]),
        np.concatenate([best.factors, _WIDE_SCALE * np.eye(dim)[None]]),
        np.append(best.dof, _WIDE_DOF),
    )


def _emphasis(white: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """More weight for the furthest points, the lowest and the highest, so that the fit reaches beyond them.

    It falls as the root of a point's rank. If it fell as the rank itself, the bulk would be fitted poorly.
    """
    distances = np.abs(white).max(axis=1)  # one far coordinate would be lost in a sum over many
    ranks = [np.argsort(np.argsort(key, kind="stable"), kind="stable") for key in (-distances, energy, -energy)]
    return 1 / np.sqrt(np.min(ranks, axis=0) + 2.0 * white.shape[1])


def _first_responsibilities(points: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Each point wholly in the component of its nearest seed. The seeds are drawn far apart, as in k-means++."""
    nearest = np.zeros(len(points), np.int64)
    distance = np.full(len(points), 1e100)
    for component in range(size):
        seed = points[distance[:-1].cumsum().searchsorted(rng.random() * distance.sum())]
        squares = squared_lengths(points - seed)
        nearest[squares < distance] = component
        distance = np.minimum(distance, squares)
    return 1.0 * (np.arange(size)[:, None] == nearest)


def _maximise_likelihood(points: np.ndarray, weights: np.ndarray, responsibilities: np.ndarray) -> Components | None:
    """A component with too few points is dropped. None is returned if none is left."""
    dim = points.shape[1]
    columns = np.ascontiguousarray(points.T)
    dof = dim + _EXTRA_DOF
    fit = None
    pulls = responsibilities
    for _ in range(_ITERATIONS):
        if fit is not None:
            _, responsibilities, distances = fit.membership(points)
            pulls = responsibilities * (dof + dim) / distances  # a far point pulls less on a Student-t
        counts = responsibilities.sum(axis=1)
        kept = counts > _FEWEST_POINTS
        if not kept.any():
            return None
        masses = responsibilities[kept] @ weights
        pulls = pulls[kept] * weights
        means = pulls @ points / pulls.sum(axis=1, keepdims=True)
        offsets = columns - means[:, :, None]
        scatters = (offsets * pulls[:, None]) @ offsets.swapaxes(1, 2) / masses[:, None, None]
        fit = Components(masses, means, _shrunk_factors(scatters, counts[kept]), np.full(len(masses), dof))
    return fit


def _shrunk_factors(scatters: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each covariance gets d points' worth of a round one, of its own size: a narrow component must stay narrow."""
    dim = scatters.shape[1]
    variances, axes = np.linalg.eigh(scatters)
    variances = np.maximum(variances, 1e-12 * variances[:, -1:] + 1e-100)
    measured = np.arange(dim)[::-1] < counts[:, None] / 2  # few points tell only the largest variances
    typical = np.exp((measured * np.log(variances)).sum(axis=1) / measured.sum(axis=1))
    variances = (counts[:, None] * variances + dim * typical[:, None]) / (counts[:, None] + dim)
    return np.linalg.cholesky(np.einsum("nij,nkj->nik", axes * variances[:, None], axes))
