"""Independent draws for a quadratic loss under a Gaussian or a flat prior, where the posterior is Gaussian."""

from collections.abc import Iterator

import numpy as np

from samplers.moves.base import Move, Trace
from samplers.moves.target import Target


class Exact(Move):
    name = "exact"
    walkers_a_chain = 1
    window = 0

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        assert target.gaussian_law is not None
        self.law = target.gaussian_law

    def fill(self, trace: Trace, thin: int, rng: np.random.Generator) -> Iterator[int]:
        for values, energy in zip(trace.values, trace.energy, strict=True):
            values[:] = self.law.draws(len(values), rng)
            energy[:] = self.target.evaluate(values)
        yield trace.energy.shape[1]
