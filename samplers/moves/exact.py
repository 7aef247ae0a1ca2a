"""Independent draws for a quadratic loss under a Gaussian or a flat prior, where the posterior is Gaussian."""

from collections.abc import Iterator

import numpy as np

from samplers.losses.conjugate import GaussianLaw
from samplers.moves.base import Move, Trace
from samplers.moves.target import Target


class Exact(Move):
    name = "exact"
    reason = "the posterior is Gaussian"
    walkers_a_chain = 1
    window = 0

    def __init__(self, target: Target, law: GaussianLaw) -> None:
        super().__init__(target)
        self.law = law

    def fill(self, trace: Trace, thin: int, rng: np.random.Generator) -> Iterator[int]:
        for values, energy in zip(trace.values, trace.energy, strict=True):
            values[:] = self.law.draws(len(values), rng)
            energy[:] = self.target.evaluate(values)
        yield trace.energy.shape[1]
