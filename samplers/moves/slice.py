"""Slice sampling along lines, by shrinking a randomly placed window (Neal 2003).

A step takes each free coordinate in turn, and after each a random direction of the fitted law, which follows its
correlations. A coordinate's window is the whole of its fitted marginal law, and shrinks in that law's probabilities
(Heiner et al. 2024), so it finds both a spike and a far tail.
"""

from collections.abc import Callable

import numpy as np

from samplers.moves.base import Sample
from samplers.moves.fit import squared_lengths
from samplers.moves.free import FreeMove
from samplers.moves.marginals import Marginals
from samplers.moves.target import Target

_WINDOW = 6.0  # along a direction, in standard deviations: wide enough to hold most of a slice
_MOST_TRIALS = 40  # in a warm-up, when the fit may be far too wide. The window is then near float64's precision
_LAST_SEARCHERS = 0.1  # after it, a line has as many trials as leave this share of the walkers without a move

Line = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | float]]


class Slice(FreeMove):
    name = "slice"
    window = 8
    min_windows = 3
    _trials = 4.0

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.max_thin = 2 + 300 // (target.prior.dim + 20)  # a step costs some 8 d evaluations

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        super().tune(sample, rng)
        self._marginals = Marginals(sample, rng)

    def step(self, rng: np.random.Generator) -> None:
        for j in range(self.free.shape[1]):
            self._along_coordinate(j, rng)
            self._along_direction(rng)

    def _along_coordinate(self, j: int, rng: np.random.Generator) -> None:
        marginals = self._marginals
        origins = marginals.rank_of(j, self.free[:, j])

        def line(who: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            free = self.free[who]
            ranks = origins[who] + offsets
            free[:, j] = marginals.value_at(j, ranks)
            return free, marginals.log_width(j, ranks) - marginals.log_width(j, origins[who])

        self._shrink(line, np.flatnonzero(~np.isnan(origins)), -origins, marginals.gaps - origins, rng)

    def _along_direction(self, rng: np.random.Generator) -> None:
        white = rng.standard_normal(self.free.shape)
        directions = self.fit.coloured(_WINDOW * white / np.sqrt(squared_lengths(white))[:, None]) - self.fit.mean
        left = -rng.random(len(white))

        def line(who: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, float]:
            return self.free[who] + offsets[:, None] * directions[who], 0.0

        self._shrink(line, np.arange(len(white)), left, left + 1, rng)

    def _shrink(
        self, line: Line, who: np.ndarray, left: np.ndarray, right: np.ndarray, rng: np.random.Generator
    ) -> None:
        """`line` gives the free coordinates of some walkers at these offsets, and the log of its density's ratio."""
        depths = rng.standard_exponential(len(self.free))
        state = [part.copy() for part in (self.free, self.points, self.log_density, self.energy)]
        self.free, self.points, self.log_density, self.energy = state
        trials = 0
        while len(who) > _LAST_SEARCHERS * len(depths) * self.adapting and trials < self._limit():
            trials += 1
            offsets = left[who] + rng.random(len(who)) * (right[who] - left[who])
            free, log_jacobian = line(who, offsets)
            points, log_density = self.fit.frame.to_points(free)
            energy = self.target.evaluate(points, log_density > -np.inf, self.walkers)
            inside = (self.energy[who] - energy) + (log_density - self.log_density[who]) + log_jacobian > -depths[who]
            for whole, part in zip(state, (free, points, log_density, energy), strict=True):
                whole[who[inside]] = part[inside]
            left[who] = np.where(offsets < 0, offsets, left[who])
            right[who] = np.where(offsets < 0, right[who], offsets)
            who = who[~inside]
        if self.adapting:
            self._trials += (trials - self._trials) / 8  # a mean over the last lines

    def _limit(self) -> float:
        return _MOST_TRIALS if self.adapting else self._trials + 1
