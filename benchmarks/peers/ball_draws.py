"""Exact draws from the unit l1 ball in NumPy: exponentials, signs and one division, with its fastest generator."""

from collections.abc import Iterator
from itertools import chain, count

import numpy as np


def generator(seed: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(seed))


def draw_many(rng: np.random.Generator, size: int, dim: int) -> np.ndarray:
    points = rng.standard_exponential((size, dim))
    points *= (1 / (points @ np.ones(dim) + rng.standard_exponential(size)))[:, None]
    bits = np.unpackbits(np.frombuffer(rng.bytes(-(-points.size // 8)), np.uint8), count=points.size)
    points *= (2 * bits.view(np.int8) - 1).reshape(size, dim)
    return points


def buffered(rng: np.random.Generator, size: int, dim: int) -> Iterator[np.ndarray]:
    """Bulk draws handed out one at a time. `chain` walks the rows in C, which is faster than a generator's `yield`."""
    return chain.from_iterable(draw_many(rng, size, dim) for _ in count())


def draw_one(rng: np.random.Generator, dim: int) -> np.ndarray:
    """Here calls are the cost, so the exponentials come with their signs."""
    signed = rng.laplace(size=dim + 1)
    return signed[:dim] / np.add.reduce(np.abs(signed))
