"""Fitting a mixture of Student-t laws by expectation-maximisation. Here the points sit in the lanes."""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import lean_kernel
from samplers._numba.lanes import LANES, full, scratch, total, view
from samplers._numba.maths import exp, log, maximum
from samplers.kernels.blocks import combine, in_blocks

MAX_DIM = 30  # above it, the points at hand cannot tell several covariances apart
_CACHED_BLOCKS = 8  # which stay in the first-level cache in any dimension that a mixture has
_SIZES = (3, 7, LANES - 1)  # tried in turn. With the wide component they fit the kernel's working room
_ITERATIONS = 12  # a proposal needs to be near the law, and not the best fit
_EXTRA_DOF = 4.0  # over the dimension: a component then spans a factor of about 2 in scale, in any dimension
_WIDE_DOF, _WIDE_SCALE, _WIDE_WEIGHT = 2.0, 1.5, 0.05  # a defensive component, which bounds the weights in the tails
_FLATTENING = 0.5  # the power of a component's mass in its weight. Small ones hold the tails, and so propose more
_EMPHASIS = 0.5  # the power of an extreme point's rank in its weight. At 1 the bulk would be fitted poorly


class Fit(NamedTuple):
    """The components, one after another."""

    masses: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    dof: np.ndarray
    log_weights: np.ndarray  # each mass over its component's normalising constant

    @classmethod
    def of(cls, masses: np.ndarray, means: np.ndarray, factors: np.ndarray, dof: np.ndarray) -> "Fit":
        dim = means.shape[1]
        constants = [math.lgamma((v + dim) / 2) - math.lgamma(v / 2) - dim / 2 * math.log(v) for v in dof]
        volumes = np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return cls(masses, means, factors, dof, np.log(masses / masses.sum()) + constants - volumes)

    def log_density_and_shares(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """And the probabilities (points, components) with which each component made each point."""
        densities, shares, _ = _expectation(self, in_blocks(points))
        return densities[: len(points)], shares.T[: len(points)]

    def defended(self) -> "Fit":
        dim, flat = self.means.shape[1], self.masses**_FLATTENING
        return Fit.of(
            np.append((1 - _WIDE_WEIGHT) * flat / flat.sum(), _WIDE_WEIGHT),
            np.vstack([self.means, np.zeros(dim)]),
            np.concatenate([self.factors, _WIDE_SCALE * np.eye(dim)[None]]),
            np.append(self.dof, _WIDE_DOF),
        )


class _Expectation(NamedTuple):
    densities: np.ndarray  # the points' logarithms of them
    shares: np.ndarray  # (components, points)
    pulls: np.ndarray  # the same, times how hard the point pulls on the component: less, far out


@lean_kernel
def _expect(fit: Fit, blocks: np.ndarray, scores: np.ndarray, out: _Expectation) -> None:
    """`scores` is working room for one block."""
    size, dim = fit.means.shape
    terms, pulls = scratch(scores, LANES, 1), scratch(scores, LANES, 1)
    for k in range(len(blocks)):
        top = full(scores, -math.inf)
        for c in range(size):
            factor, dof = fit.factors[c], fit.dof[c]
            squares = full(scores, dof)
            for j in range(dim):
                score = (view(blocks[k], 0)[j] - fit.means[c, j] - combine(scores, factor[j, :j])) * (1 / factor[j, j])
                view(scores, 0)[j] = score
                squares += score * score
            terms[c] = fit.log_weights[c] - 0.5 * (dof + dim) * log(squares * (1 / dof))
            pulls[c] = (dof + dim) / squares
            top = maximum(terms[c], top)
        mass = full(scores, 0.0)
        for c in range(size):
            terms[c] = exp(terms[c] - top)
            mass += terms[c]
        view(out.densities, 0)[k] = top + log(mass)
        for c in range(size):
            share = view(out.shares[c], 0)[k] = terms[c] * (1.0 / mass)
            view(out.pulls[c], 0)[k] = share * pulls[c]


def _expectation(fit: Fit, blocks: np.ndarray) -> _Expectation:
    count = len(blocks) * LANES
    out = _Expectation(np.empty(count), np.empty((len(fit.masses), count)), np.empty((len(fit.masses), count)))
    _expect(fit, blocks, np.empty(blocks.shape[1:]), out)
    return out


@lean_kernel
def _fill_moments(blocks: np.ndarray, weights: np.ndarray, means: np.ndarray, scatters: np.ndarray) -> None:
    """For each row of weights, the points' mean, and the lower half of their scatter about it."""
    for c in range(len(weights)):
        own, mean = view(weights[c], 0), means[c]
        for j in range(len(mean)):
            mass, sums = full(mean, 1e-300), full(mean, 0.0)
            for k in range(len(blocks)):
                mass += own[k]
                sums += own[k] * view(blocks[k], 0)[j]
            mean[j] = total(sums) / total(mass)
        for first in range(0, len(blocks), _CACHED_BLOCKS):
            part = blocks[first : first + _CACHED_BLOCKS]
            weighted = scratch(mean, _CACHED_BLOCKS, 1)
            for j in range(len(mean)):
                for k in range(len(part)):
                    weighted[k] = own[first + k] * (view(part[k], 0)[j] - mean[j])
                for i in range(j + 1):
                    sums = full(mean, 0.0)
                    for k in range(len(part)):
                        sums += weighted[k] * (view(part[k], 0)[i] - mean[i])
                    scatters[c, j, i] += total(sums)


def fit_components(white: np.ndarray, energy: np.ndarray, effective: float, rng: np.random.Generator) -> Fit:
    """For equally weighted points that are worth `effective` independent ones. The last component is the wide one.

    The number of the others is chosen by Akaike's criterion.
    """
    first, copies = _distinct_rows(white)
    points, weights, dim = white[first], copies * emphasis(white, energy)[first], white.shape[1]
    weights /= weights.sum()
    # Where only the scale changes, the points lie inside one another, and it is their energy that tells them apart.
    height = (energy - energy.mean()) * math.sqrt(dim / (energy.var() + 1e-300))
    features = np.column_stack([points, height[first]])
    best, best_score = (
        Fit.of(np.ones(1), np.zeros((1, dim)), np.eye(dim)[None], np.full(1, dim + _EXTRA_DOF)),
        -math.inf,
    )
    for size in (1, *_SIZES):
        fit = _maximised(points, weights, _seeded_shares(features, size, rng))
        if fit is None:
            break
        parameters = len(fit.masses) * (dim + 1) * (dim + 2) / 2
        score = (weights * fit.log_density_and_shares(points)[0]).sum() - parameters / effective
        if score <= best_score:
            break
        best, best_score = fit, score
    return best.defended()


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
    """Each point wholly in the component of its nearest seed. The seeds are drawn far apart, as in k-means++."""
    nearest, distance = np.zeros(len(features), np.int64), np.full(len(features), 1e100)
    for component in range(size):
        offsets = features - features[distance[:-1].cumsum().searchsorted(rng.random() * distance.sum())]
        squares = np.einsum("ij,ij->i", offsets, offsets)
        nearest[squares < distance] = component
        distance = np.minimum(distance, squares)
    return 1.0 * (np.arange(size)[:, None] == nearest)


def _maximised(points: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> Fit | None:
    """A component needs three distinct points, and None is returned if none has them."""
    count, dim = points.shape
    blocks, padding = in_blocks(points), -count % LANES
    padded_weights = np.append(weights, np.zeros(padding))
    pulls, fit = np.pad(shares, ((0, 0), (0, padding))), None
    for _ in range(_ITERATIONS):
        if fit is not None:
            _, shares, pulls = _expectation(fit, blocks)
        counts, masses = shares[:, :count].sum(axis=1), np.einsum("i,ki->k", weights, shares[:, :count])
        means, scatters = np.zeros((len(shares), dim)), np.zeros((len(shares), dim, dim))
        _fill_moments(blocks, pulls * padded_weights, means, scatters)
        kept = counts > 2.5
        if not kept.any():
            return None
        factors = _shrunk_factors(scatters[kept] / masses[kept, None, None], counts[kept])
        fit = Fit.of(masses[kept], means[kept], factors, np.full(len(factors), dim + _EXTRA_DOF))
    return fit


def _shrunk_factors(lower: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each covariance gets d points' worth of a round one, of its own size: a narrow component must stay narrow."""
    dim = lower.shape[1]
    variances, axes = np.linalg.eigh(lower)
    variances = np.maximum(variances, 1e-12 * variances[:, -1:] + 1e-100)
    measured = np.arange(dim)[::-1] < counts[:, None] / 2  # few points tell only the largest variances
    typical = np.exp((measured * np.log(variances)).sum(axis=1) / measured.sum(axis=1))
    variances = (counts[:, None] * variances + dim * typical[:, None]) / (counts[:, None] + dim)
    return np.linalg.cholesky(np.einsum("nij,nkj->nik", axes * variances[:, None], axes))
