"""A mixture of Student-t laws, with a component in each lane, and its fit to points by expectation-maximisation.

It lives in a shape's standard coordinates. Each component has its own centre and scale matrix, so together they can
follow a bend, or a scale that changes from place to place.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers.kernels.jit import inline, lean_kernel
from samplers.kernels.lanes import LANES, Lanes, full, largest_lane, scratch, total, view
from samplers.kernels.maths import exp, log

MAX_DIM = 30  # beyond it, a few thousand points no longer fit several covariances
_SIZES = (3, 7, LANES - 1)  # tried in turn. The last lane is kept for the wide component
_ITERATIONS = 12  # a proposal needs to be near the law, and not the best fit
_EXTRA_DOF = 4.0  # over the dimension: a component then spans a factor of about 2 in scale, in any dimension
_WIDE_DOF, _WIDE_SCALE, _WIDE_WEIGHT = 2.0, 1.5, 0.05  # a defensive component, which bounds the weights in the tails
_FLATTENING = 0.5  # the power of a component's mass in its weight. Small ones hold the tails, and so propose more
_EMPHASIS = 0.5  # the power of an extreme point's rank in its weight. At 1 the bulk would be fitted poorly
_NO_WEIGHT = -1e30  # the log weight of a lane that is not in use


class Components(NamedTuple):
    log_weights: np.ndarray  # (LANES,), each over its component's normalising constant
    chances: np.ndarray  # (LANES,): the weights
    dof: np.ndarray  # (LANES,)
    means: np.ndarray  # (d, LANES)
    inverses: np.ndarray  # (d, d, LANES): of the lower factors
    centres: np.ndarray  # (LANES, d): the means again
    columns: np.ndarray  # (LANES, d, d): of the lower factors


@inline
def log_terms(mixture: Components, x: np.ndarray, distances: np.ndarray) -> Lanes:
    """The log of each component's weighted density at x. `distances` receives their squared distances."""
    dim = len(x)
    offsets = scratch(x, MAX_DIM, 1)
    squares = full(x, 0.0)
    for j in range(dim):
        offsets[j] = x[j] - view(mixture.means, 0)[j]
        score = full(x, 0.0)
        for k in range(j + 1):
            score += view(mixture.inverses, 0)[j * dim + k] * offsets[k]
        squares += score * score
    distances[0] = squares
    dof = view(mixture.dof, 0)[0]
    return view(mixture.log_weights, 0)[0] - 0.5 * (dof + dim) * log(1.0 + squares / dof)


@inline
def log_sum(terms: Lanes) -> float:
    top = largest_lane(terms)
    return top + math.log(total(exp(terms - top)))


@lean_kernel
def _expect(
    mixture: Components, points: np.ndarray, densities: np.ndarray, shares: np.ndarray, pulls: np.ndarray
) -> None:
    distances = scratch(points, 1, 1)
    dof = view(mixture.dof, 0)[0]
    for i in range(len(points)):
        terms = log_terms(mixture, points[i], distances)
        densities[i] = log_sum(terms)
        view(shares, 0)[i] = exp(terms - densities[i])
        view(pulls, 0)[i] = (dof + points.shape[1]) / (dof + distances[0])


def expect(mixture: Components, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points' log densities; each component's share of them; and how hard they pull on it: less, far out."""
    densities, shares, pulls = np.empty(len(points)), np.empty((len(points), LANES)), np.empty((len(points), LANES))
    _expect(mixture, points, densities, shares, pulls)
    return densities, shares, pulls


@lean_kernel
def _add_moments(points: np.ndarray, weights: np.ndarray, means: np.ndarray, scatters: np.ndarray) -> None:
    """Each lane's weighted mean (d, LANES), and the lower half of its scatter about that (d, d, LANES)."""
    dim = points.shape[1]
    centre, scatter, offsets = view(means, 0), view(scatters, 0), scratch(points, MAX_DIM, 1)
    mass = full(points, 1e-300)
    for i in range(len(points)):
        mass += view(weights, 0)[i]
        for j in range(dim):
            centre[j] = centre[j] + view(weights, 0)[i] * points[i, j]
    for j in range(dim):
        centre[j] = centre[j] / mass
    for i in range(len(points)):
        for j in range(dim):
            offsets[j] = points[i, j] - centre[j]
            weighted = view(weights, 0)[i] * offsets[j]
            for k in range(j + 1):
                scatter[j * dim + k] = scatter[j * dim + k] + weighted * offsets[k]


class _Fit(NamedTuple):
    """The components in use, one after another."""

    masses: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    dof: np.ndarray

    def in_lanes(self) -> Components:
        count, dim = self.means.shape
        chances, dof, centres = np.zeros(LANES), np.ones(LANES), np.zeros((LANES, dim))
        factors, log_weights = np.tile(np.eye(dim), (LANES, 1, 1)), np.full(LANES, _NO_WEIGHT)
        chances[:count] = self.masses / self.masses.sum()
        dof[:count], centres[:count], factors[:count] = self.dof, self.means, self.factors
        constants = [math.lgamma((v + dim) / 2) - math.lgamma(v / 2) - dim / 2 * math.log(v) for v in self.dof]
        volumes = np.log(self.factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        log_weights[:count] = np.log(chances[:count]) + constants - volumes
        inverses = np.linalg.inv(factors).transpose(1, 2, 0).copy()
        return Components(log_weights, chances, dof, centres.T.copy(), inverses, centres, factors.swapaxes(1, 2).copy())

    def defended(self) -> "_Fit":
        dim, flat = self.means.shape[1], self.masses**_FLATTENING
        return _Fit(
            np.append((1 - _WIDE_WEIGHT) * flat / flat.sum(), _WIDE_WEIGHT),
            np.vstack([self.means, np.zeros(dim)]),
            np.concatenate([self.factors, _WIDE_SCALE * np.eye(dim)[None]]),
            np.append(self.dof, _WIDE_DOF),
        )


def fit_components(
    white: np.ndarray, energy: np.ndarray, effective: float, rng: np.random.Generator
) -> tuple[Components, int]:
    """For equally weighted points that are worth `effective` independent ones. Also the number of fitted components.

    That number is chosen by Akaike's criterion.
    """
    first, copies = _distinct_rows(white)
    points, weights, dim = white[first], copies * emphasis(white, energy)[first], white.shape[1]
    weights /= weights.sum()
    # Where only the scale changes, the points lie inside one another, and it is their energy that tells them apart.
    height = (energy - energy.mean()) * math.sqrt(dim / (energy.var() + 1e-300))
    features = np.column_stack([points, height[first]])
    best, best_score = _Fit(np.ones(1), np.zeros((1, dim)), np.eye(dim)[None], np.full(1, dim + _EXTRA_DOF)), -math.inf
    for size in (1, *_SIZES):
        fit = _maximised(points, weights, _seeded_shares(features, size, rng))
        if fit is None:
            break
        parameters = len(fit.masses) * (dim + 1) * (dim + 2) / 2
        score = (weights * expect(fit.in_lanes(), points)[0]).sum() - parameters / effective
        if score <= best_score:
            break
        best, best_score = fit, score
    return best.defended().in_lanes(), len(best.masses)


def _distinct_rows(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each first comes, and how often. `np.unique` along an axis can turn a Ctrl-C into a TypeError."""
    order = np.lexsort(points.T[::-1])
    differs = np.diff(points[order], axis=0).any(axis=1)
    starts = np.flatnonzero(np.append(True, differs))
    return order[starts], np.diff(starts, append=len(points))


def emphasis(white: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """More weight for the furthest points, the lowest and the highest, so that the fit reaches beyond them."""
    distances = np.abs(white).max(axis=1)  # one far coordinate would be lost in a sum over many
    ranks = [np.argsort(np.argsort(key, kind="stable"), kind="stable") for key in (-distances, energy, -energy)]
    return (np.min(ranks, axis=0) + 2.0 * white.shape[1]) ** -_EMPHASIS


def _seeded_shares(features: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Each point wholly in the lane of its nearest seed. The seeds are drawn far apart, as in k-means++."""
    nearest, distance = np.zeros(len(features), np.int64), np.full(len(features), 1e100)
    for lane in range(size):
        offsets = features - features[distance[:-1].cumsum().searchsorted(rng.random() * distance.sum())]
        squares = np.einsum("ij,ij->i", offsets, offsets)
        nearest[squares < distance] = lane
        distance = np.minimum(distance, squares)
    return np.eye(LANES)[nearest]


def _maximised(points: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> _Fit | None:
    """A component needs three distinct points, and None is returned if none has them."""
    dim, pulls, fit = points.shape[1], np.ones(1), None
    for _ in range(_ITERATIONS):
        if fit is not None:
            _, shares, pulls = expect(fit.in_lanes(), points)
        counts, masses = shares.sum(axis=0), np.einsum("i,ik->k", weights, shares)
        means, scatters = np.zeros((dim, LANES)), np.zeros((dim, dim, LANES))
        _add_moments(points, weights[:, None] * shares * pulls, means, scatters)
        kept = counts > 2.5
        if not kept.any():
            return None
        factors = _shrunk_factors(scatters.transpose(2, 0, 1)[kept] / masses[kept, None, None], counts[kept])
        fit = _Fit(masses[kept], means.T[kept], factors, np.full(len(factors), dim + _EXTRA_DOF))
    return fit


def _shrunk_factors(lower: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each covariance gets d points' worth of a round one, of its own size: a narrow component must stay narrow."""
    dim = lower.shape[1]
    variances, axes = np.linalg.eigh(lower)
    variances = np.maximum(variances, 1e-12 * variances[:, -1:] + 1e-100)
    measured = np.arange(dim)[::-1] < counts[:, None] / 2  # few points tell only the largest variances
    typical = np.exp((measured * np.log(variances)).sum(axis=1) / measured.sum(axis=1))
    variances = (counts[:, None] * variances + dim * typical[:, None]) / (counts[:, None] + dim)
    return np.linalg.cholesky(np.einsum("nij,nj,nkj->nik", axes, variances, axes))
