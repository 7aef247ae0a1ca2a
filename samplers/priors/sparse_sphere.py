"""The sparse prior on the l1 sphere. It has no density, so only its own sweep and `moves/sparse.py` can roam it."""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import implements, inline
from samplers._numba.lanes import LaneArray, Lanes, any_lane, full, view, where
from samplers._numba.maths import exp, log, log_add_exp, maximum
from samplers.checks import as_positive
from samplers.kernels.random import below, normal_lanes, uniform, uniforms
from samplers.priors.base import ROUNDING, Prior, fill_draws
from samplers.priors.lines import NO_PARTNER, accepts, advance, open_line, rise, sweep

RARELY_USED = 0.05  # a coordinate that is 0 in all but this share of the draws has too few values to judge
_EXCHANGING_SHARE = 0.1  # of a sweep's updates, that also try an exchange with any other coordinate
_SMALLEST = 1e-300  # stands for 0 in a logarithm


class SparseGeometry(NamedTuple):
    radius: float
    sparsity: float
    smaller_sizes: np.ndarray  # the chance of a support of at most 1, 2, ... coordinates


@implements(fill_draws, SparseGeometry)
def _fill_draws(sphere: SparseGeometry, stream: np.ndarray, rows: np.ndarray) -> None:
    dim = rows.shape[1]
    for i in range(len(rows)):
        x = rows[i]
        size = 1
        chance = uniform(stream)
        while size < dim and chance > sphere.smaller_sizes[size - 1]:
            size += 1
        for j in range(dim):
            x[j] = 0.0
        norm = 0.0
        for _ in range(size):
            j = below(stream, dim)
            while x[j] != 0.0:
                j = below(stream, dim)
            x[j] = math.copysign(math.log(uniform(stream)), uniform(stream) - 0.5)
            norm += abs(x[j])
        for j in range(dim):
            x[j] = sphere.radius * (x[j] / norm)


@inline
def _log_weight(sphere: SparseGeometry, dim: int, others: Lanes, size: Lanes, mean: Lanes, width: Lanes) -> Lanes:
    """The log of the prior over the proposal, where x_j has this share of the norm and so many others are in use."""
    log_beta = log(others) + (others - 1.0) * log(maximum(1.0 - size, _SMALLEST))
    score = (size - mean) / width
    log_proposal = log_add_exp(log_beta, -0.5 * score * score - log(width * math.sqrt(2.0 * math.pi)))
    log_prior = log(sphere.sparsity * (others + 1.0) / maximum(dim - others, 1.0)) + log_beta
    return where(size > 0.0, log_prior - log_proposal, 0.0)


@inline
def _resize(sphere: SparseGeometry, model: Any, j: int, block: np.ndarray, used: Lanes, generator: LaneArray) -> Lanes:
    """Give x_j a new share of the norm, and scale the others. Returns the new number of coordinates in use.

    With equal chances the share is 0, a draw from the prior, or one from the loss's own Gaussian.
    """
    x = view(block, 0)
    zero = full(block, 0.0)
    old = abs(x[j]) * (1.0 / sphere.radius)
    others = used - where(old > 0.0, 1.0, zero)
    movable = (others > 0.0) & (old < 1.0)
    rest = where(movable, 1.0 - old, 1.0)
    others = maximum(others, 1.0)
    vertex = where(where(old > 0.0, x[j], uniforms(generator) - 0.5) < 0.0, -sphere.radius, zero + sphere.radius)
    slope, curvature = open_line(model, -1.0 / rest, j, vertex / rest, j, zero)
    width = 1.0 / math.sqrt(curvature)
    choice = 3.0 * uniforms(generator)
    mean = old - slope / curvature
    by_prior = 1.0 - exp(log(uniforms(generator)) / others)
    new = where(choice < 1.0, 0.0, where(choice < 2.0, by_prior, mean + width * normal_lanes(generator)))
    possible = movable & (new >= 0.0) & (new < 1.0)
    new = where(possible, new, old)
    risen, new_slope = rise(model, new - old)
    log_ratio = _log_weight(sphere, len(block), others, new, mean, width) - risen
    log_ratio -= _log_weight(sphere, len(block), others, old, new - new_slope / curvature, width)
    accepted = possible & accepts(log_ratio, generator) & (abs(new - old) > 0.0)
    if not any_lane(accepted):
        return used
    advance(model, where(accepted, new - old, 0.0), where(accepted, risen, 0.0))
    factor = where(accepted, (1.0 - new) / rest, 1.0)
    for k in range(len(block)):
        x[k] = x[k] * factor
    x[j] = where(accepted, where(new > 0.0, vertex * new, 0.0), x[j])
    return where(accepted, others + where(new > 0.0, 1.0, zero), used)


@inline
def _exchange(model: Any, j: int, k: int, sign: float, x: LaneArray, generator: LaneArray) -> None:
    zero = full(x, 0.0)
    if any_lane(abs(x[j]) + abs(x[k]) > 0.0):
        open_line(model, zero, j, sign * x[k] - x[j], k, sign * x[j] - x[k])
        risen = rise(model, zero + 1.0)[0]
        accepted = accepts(-risen, generator)
        advance(model, where(accepted, 1.0, zero), where(accepted, risen, 0.0))
        x[j], x[k] = where(accepted, sign * x[k], x[j]), where(accepted, sign * x[j], x[k])


@implements(sweep, SparseGeometry)
def _sweep(sphere: SparseGeometry, model: Any, block: np.ndarray, stream: np.ndarray) -> None:
    dim = len(block)
    x = view(block, 0)
    generator = view(stream, 0)
    used = full(block, 0.0)
    norm = full(block, 0.0)
    for j in range(dim):
        used += where(abs(x[j]) > 0.0, 1.0, full(block, 0.0))
    for j in range(dim):
        used = _resize(sphere, model, j, block, used, generator)
        k = model.partners[j]
        sign = model.signs[j]
        if uniform(stream) < max(_EXCHANGING_SHARE, 2.0 / dim):
            k = (j + 1 + below(stream, dim - 1)) % dim
            sign = math.copysign(1.0, uniform(stream) - 0.5)
        if k != NO_PARTNER:
            _exchange(model, j, k, sign, x, generator)
    for j in range(dim):
        norm += abs(x[j])
    for j in range(dim):  # against rounding
        x[j] = sphere.radius * (x[j] / norm)


class SparseL1Sphere(Prior):
    """The sparsity prior of Alquier and Biau (2013) on the l1 sphere `{x : sum_j |x_j| = radius}`.

    The size i of the support, from 1 to `dim`, has a probability proportional to `sparsity**i`. The support is uniform
    among those of that size, and x is uniform on that face of the sphere.

    Parameters
    ----------
    dim : int
        The number of coordinates.
    radius : float, default 1.0
        The radius, above 0.
    sparsity : float, default 0.1
        The factor, above 0, by which each further coordinate in use changes the probability. Smaller is sparser.

    Attributes
    ----------
    radius : float
        The radius.
    sparsity : float
        The factor for each coordinate in use.

    Examples
    --------
    >>> x = SparseL1Sphere(50).sample(10_000, rng=0)
    >>> float(((x != 0).sum(axis=1) == 1).mean().round(1))
    0.9
    """

    connected = False
    symmetric = sparse = True

    def __init__(self, dim: int, radius: float = 1.0, *, sparsity: float = 0.1) -> None:
        super().__init__(dim)
        self.radius = as_positive("radius", radius)
        self.sparsity = as_positive("sparsity", sparsity)
        self.has_sweep = self.needs_sweep = self.dim > 1
        self.reach = np.full(self.dim, self.radius)
        self.spread = self.reach / math.sqrt(self.dim)
        log_weights = math.log(self.sparsity) * np.arange(self.dim)
        weights = np.exp(log_weights - log_weights.max())
        self.geometry = SparseGeometry(self.radius, self.sparsity, weights.cumsum() / weights.sum())

    def arguments(self) -> dict[str, Any]:
        return {"dim": self.dim, "radius": self.radius, "sparsity": self.sparsity}

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.abs(np.abs(points).sum(axis=-1) / self.radius - 1) <= ROUNDING
