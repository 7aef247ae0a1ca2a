"""Proposals from a fitted mixture of Student-t laws, for a law that one Gaussian does not cover.

Three kinds take turns. One is an independent draw from the mixture. One draws the component that a walker belongs to,
and makes that component's pCN step, which so has the local scale and direction. Its length is random over a wide range,
which lets a walker go on where the law is narrower than any component. The last draws one coordinate anew from its
marginal law, since a few components cannot cover heavy tails in every coordinate.
"""

import numpy as np

from samplers.moves.base import Sample, chosen
from samplers.moves.components import MAX_DIM, Membership, fit_components
from samplers.moves.free import FreeMove
from samplers.moves.marginals import Marginals
from samplers.moves.target import Target

_SHORTEST_STEP = 0.02  # of a pCN step. Its length is this to the power of a squared uniform, so most are long


class Mixture(FreeMove):
    name = "mixture"
    window = 32  # several covariances need more draws than one does
    min_windows = 6  # each fit reaches a little further into the tails than the last
    draw_correlation = 0.1  # low, since the tails mix more slowly than the bulk that shows it
    size = 0  # the components of the last fit, but for the defensive one

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if target.prior.dim > MAX_DIM:
            raise ValueError(f"method='mixture' cannot be fitted above {MAX_DIM} dimensions: use 'slice'")
        self.thin = 1 + target.prior.dim // 3
        self.max_thin //= 3  # a step has three proposals

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        super().tune(sample, rng)
        white = self.fit.whitened(self.frame.to_free(sample.points, rng))
        self.components = fit_components(white, sample.energy, sample.effective, rng)
        self.size = len(self.components.masses) - 1
        self._marginals = Marginals(sample, rng)

    def step(self, rng: np.random.Generator) -> None:
        white = self.fit.whitened(self.free)
        now = self.components.membership(white)

        proposals = self._independent_draws(len(white), rng)
        new = self.components.membership(proposals)
        moved = self.decide(self.fit.coloured(proposals), now.log_density - new.log_density, rng)
        white = chosen(moved, proposals, white)
        now = Membership(*(np.where(moved, *pair) for pair in zip(new, now, strict=True)))

        proposals = self._pcn_proposals(white, now, rng)
        new = self.components.membership(proposals)
        self.decide(self.fit.coloured(proposals), now.log_density - new.log_density, rng)

        self._redraw_coordinate(int(rng.integers(white.shape[1])), rng)

    def _independent_draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        components = self.components
        own = components.masses[:-1].cumsum().searchsorted(rng.random(count))
        scales = components.dof[own] / rng.chisquare(components.dof[own])
        return components.means[own] + np.sqrt(scales)[:, None] * components.noise(own, rng)

    def _pcn_proposals(self, white: np.ndarray, membership: Membership, rng: np.random.Generator) -> np.ndarray:
        components = self.components
        count, dim = white.shape
        own = (membership.responsibilities[:-1].cumsum(axis=0) < rng.random(count)).sum(axis=0)
        means = components.means[own]
        steps = _SHORTEST_STEP ** (rng.random((count, 1)) ** 2)
        scales = membership.distances[own, np.arange(count)] / rng.chisquare(components.dof[own] + dim)
        noise = np.sqrt(scales)[:, None] * components.noise(own, rng)
        return means + np.sqrt(1 - steps**2) * (white - means) + steps * noise

    def _redraw_coordinate(self, j: int, rng: np.random.Generator) -> None:
        marginals = self._marginals
        free = self.free.copy()
        origins = marginals.rank_of(j, free[:, j])
        ranks = marginals.gaps * rng.random(len(free))
        free[:, j] = marginals.value_at(j, ranks)
        self.decide(free, marginals.log_width(j, ranks) - marginals.log_width(j, origins), rng)
