"""The sparse prior on the l1 sphere. It has no density, so only the moves of `moves/sparse.py` can roam it."""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers.kernels.jit import implements
from samplers.kernels.random import below, uniform
from samplers.priors.base import ROUNDING, Prior, fill_draws
from samplers.priors.sphere import typical_spread

_SPARSITY = 0.1  # each further non-zero coordinate multiplies the weight of a support's size by this


class SparseGeometry(NamedTuple):
    sparsity: float
    spread: float  # of a coordinate that is in use, which sets the size of a move


@implements(fill_draws, SparseGeometry)
def _fill_draws(sphere: SparseGeometry, stream: np.ndarray, rows: np.ndarray) -> None:
    dim = rows.shape[1]
    for i in range(len(rows)):
        x = rows[i]
        size = 1
        while uniform(stream) < sphere.sparsity:
            size = size % dim + 1  # a geometric law wrapped on 1 .. d is the geometric law cut at d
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
            x[j] /= norm


class SparseL1Sphere(Prior):
    """The prior of Alquier and Biau (2013) on the unit l1 sphere.

    A support of size i has the weight 10^-i and is picked uniformly; x is uniform on that face of the sphere.

    >>> x = SparseL1Sphere(50).sample(10_000, rng=0)
    >>> float(((x != 0).sum(axis=1) == 1).mean().round(1))
    0.9
    """

    connected = False
    sparse = True

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.radius = 1.0
        self.reach = np.ones(self.dim)
        self.centre = np.zeros(self.dim)
        self.spread = np.full(self.dim, 1 / math.sqrt(self.dim))
        self.thickness = math.sqrt(0.5 / self.dim)
        self.geometry = SparseGeometry(_SPARSITY, self.thickness)

    def arguments(self) -> dict[str, Any]:
        return {"dim": self.dim}

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.abs(np.abs(points).sum(axis=-1) - 1) <= ROUNDING

    def with_thickness(self, thickness: float) -> SparseGeometry:
        return self.geometry._replace(spread=thickness)

    def fit_thickness(self, points: np.ndarray, weights: np.ndarray, previous: float) -> float:
        return typical_spread(points, weights, previous)
