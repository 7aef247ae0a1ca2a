"""pCN steps for particles in many dimensions, where each half of them is moved by the Student-t of the other half.

A covariance has d^2/2 numbers, and so fits its own particles better than it would fit new ones. Moves that use it are
then biased: in 60 dimensions, 1,024 particles end a tenth too narrow. Resampling keeps the copies of a particle next to
one another, so the two halves have different ancestors.
"""

import numpy as np

from samplers.moves.base import Move, Sample
from samplers.moves.pcn import PCN
from samplers.moves.target import Target


class CrossFitted(Move):
    name = PCN.name
    method = PCN.method
    step_size = 1.0

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._halves = PCN(target), PCN(target)

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        others = zip(*(np.array_split(part, 2)[::-1] for part in (sample.points, sample.energy)), strict=True)
        for half, (points, energy) in zip(self._halves, others, strict=True):
            other = sample.moved_to(points, energy)
            other.effective /= 2
            half.step_size = self.step_size
            half.tune(other, rng)
        sample.fit = self._halves[0].fit  # for the next stage to start from

    def start(self, points: np.ndarray, energy: np.ndarray, rng: np.random.Generator) -> None:
        for half, *own in zip(self._halves, np.array_split(points, 2), np.array_split(energy, 2), strict=True):
            half.start(own[0], own[1], rng)
        super().start(points, energy, rng)

    def step(self, rng: np.random.Generator) -> None:
        first, second = self._halves
        first.step(rng)
        second.step(rng)
        self.points = np.vstack([first.points, second.points])
        self.energy = np.append(first.energy, second.energy)
        self.acceptance = (first.acceptance + second.acceptance) / 2
        self.step_size = (first.step_size + second.step_size) / 2
