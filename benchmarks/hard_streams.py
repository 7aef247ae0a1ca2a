"""Streams on which `EWALL` must find a representation that is hard to find, or that does not stay."""

import numpy as np
from numpy.polynomial.chebyshev import chebval

from benchmarks.stream import SCALE, Stream
from samplers import L1Sphere

NOISE = 0.3


def wavy(tasks: int, rows: int, dim: int, *, moves_at: int | None = None, seed: int = 0) -> Stream:
    """Three features count, so the index fills [-1, 1] and the links wave. It may move to three others."""
    rng, stream = np.random.default_rng(seed), []
    for task in range(tasks):
        if task in (0, moves_at):
            theta = np.zeros(dim)
            theta[rng.choice(dim, 3, replace=False)] = 0.5, -0.3, 0.2
        X = rng.uniform(-1, 1, (rows, dim))
        stream.append((X, chebval(X @ theta, SCALE * rng.normal(size=len(SCALE))) + NOISE * rng.normal(size=rows)))
    return Stream(theta, stream)


def shared_directions(tasks: int, rows: int, dim: int, scale: np.ndarray, *, seed: int = 0) -> Stream:
    """Three indices, one after another. Each task draws its links' Chebyshev coefficients with these scales."""
    rng, stream = np.random.default_rng(seed), []
    indices = L1Sphere(dim).sample(3, rng=rng)
    for _ in range(tasks):
        X = rng.uniform(-1, 1, (rows, dim))
        links = sum(
            chebval(X @ index, np.append(0.0, scale[1:] * rng.normal(size=len(scale) - 1))) for index in indices
        )
        stream.append((X, scale[0] * rng.normal() + links + NOISE * rng.normal(size=rows)))
    return Stream(indices.ravel(), stream)
