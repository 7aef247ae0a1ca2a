"""Metropolis steps on one block after another, for a `Product` that has a sparse block and so no free coordinates."""

import copy
import math

import numpy as np

from samplers.losses.energy import Energy
from samplers.moves.base import ProposingMove, Sample, chosen
from samplers.moves.fit import Preconditioner
from samplers.moves.sparse import SparseMetropolis
from samplers.moves.target import Target
from samplers.priors.base import Prior

_LONGEST = 2.4  # over sqrt(dim), in widths: the best step for a Gaussian (Gelman, Roberts and Gilks 1996)
_DECADES = 1.5  # down from that, since a block may be far narrower given the others


class _Walk(ProposingMove):
    """A random walk in a connected block's free coordinates, in the shape of its points."""

    name = "walk"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.thin = 1 + target.prior.dim

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        self._fit = sample.fit

    def propose(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The ratio is that of the map's Jacobians."""
        frame = self._fit.frame
        count, dim = points.shape
        lengths = _LONGEST / math.sqrt(dim) * 10.0 ** (-_DECADES * rng.random((count, 1)) ** 2)
        free = frame.to_free(points, rng)
        offsets = self._fit.coloured(lengths * rng.standard_normal((count, dim))) - self._fit.mean
        proposals, log_density = frame.to_points(free + offsets)
        proposals = chosen(log_density > -np.inf, proposals, points)
        prior_ratio = frame.prior.log_density(proposals) - frame.prior.log_density(points)
        return proposals, log_density - np.maximum(frame.to_points(free)[1], -1e300) - prior_ratio


class Blockwise(ProposingMove):
    name = "blockwise"
    method = "metropolis"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._parts = [(span, _proposer(block)) for span, block in target.prior.leaves()]
        self.thin = max(move.thin for _, move in self._parts)
        self.max_thin = max(move.max_thin for _, move in self._parts)

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        self._parts = [(span, copy.copy(move)) for span, move in self._parts]  # a twin of this move shares the old ones
        for span, move in self._parts:
            points = sample.points[:, span].copy()
            first = Preconditioner.first(move.target.prior)
            move.tune(Sample(move.target, points, sample.energy, sample.effective, first, rng), rng)

    def step(self, rng: np.random.Generator) -> None:
        for span, move in self._parts:
            proposals = self.points.copy()
            proposals[:, span], log_hastings = move.propose(self.points[:, span].copy(), rng)
            self.decide(proposals, log_hastings, rng)


def _proposer(block: Prior) -> ProposingMove:
    """Only its proposals are used, so it needs no loss."""
    return (_Walk if block.connected else SparseMetropolis)(Target(block, Energy()))
