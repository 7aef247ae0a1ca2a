"""Proposals from a fitted mixture of Student-t laws, for a law that one Gaussian does not cover.

Three kinds take turns. One is an independent draw from the mixture. One draws the component that a walker belongs to,
and makes that component's pCN step, which so has the local scale and direction. Its length is random over a wide range,
which lets a walker go on where the law is narrower than any component. The last draws one coordinate anew from its
marginal law, since a few components cannot cover heavy tails in every coordinate.
"""

import numpy as np

from samplers._numba.jit import lean_kernel
from samplers.kernels.linalg import dot
from samplers.moves.base import Sample, chosen
from samplers.moves.components import MAX_DIM, emphasis, fit_components
from samplers.moves.fit import squared_lengths
from samplers.moves.free import FreeMove
from samplers.moves.marginals import Marginals
from samplers.moves.target import Target

_SHORTEST_STEP = 0.02
_REMEMBERED = 0.15  # the share of a fit's points, the most extreme, that the next fit also sees


@lean_kernel
def _fill_products(matrices: np.ndarray, own: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(vectors)):
        for j in range(vectors.shape[1]):
            out[i, j] = dot(matrices[own[i], j], vectors[i])


def _products(matrices: np.ndarray, own: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """matrices[own[i]] @ vectors[i], without a copy of a matrix for each vector."""
    out = np.empty(vectors.shape)
    _fill_products(np.ascontiguousarray(matrices), own, vectors, out)
    return out


class Mixture(FreeMove):
    name = "mixture"
    window = 32  # several covariances need more draws than one does
    min_windows = 6  # each fit reaches a little further into the tails than the last
    correlation = 0.1  # low, since the tails mix more slowly than the bulk that shows it
    size = 0  # the components of the last fit, but for the defensive one
    _extremes: tuple[np.ndarray, np.ndarray] | None = None

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if target.prior.dim > MAX_DIM:
            raise ValueError(f"method='mixture' cannot be fitted above {MAX_DIM} dimensions: use 'slice'")
        self.thin = 1 + target.prior.dim // 3
        self.max_thin //= 3  # a step has three proposals

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        super().tune(sample, rng)
        points, energy = sample.points, sample.energy
        if self._extremes is not None:  # a tail or a mode that was once found is then not forgotten
            points, energy = np.vstack([points, self._extremes[0]]), np.append(energy, self._extremes[1])
        white = self.fit.whitened(self.fit.frame.to_free(points, rng))
        kept = np.argsort(-emphasis(white, energy), kind="stable")[: int(_REMEMBERED * len(sample.points))]
        self._extremes = points[kept], energy[kept]
        self.components = fit_components(white, energy, sample.effective, rng)
        self.size = len(self.components.masses) - 1
        self._inverses = np.linalg.inv(self.components.factors)
        self._marginals = Marginals(sample, rng)

    def step(self, rng: np.random.Generator) -> None:
        white = self.fit.whitened(self.free)
        log_mixture, shares = self.components.log_density_and_shares(white)
        for is_local in (False, True):
            proposals = self._by_own_component(white, shares, rng) if is_local else self._independent(len(white), rng)
            new_log_mixture, new_shares = self.components.log_density_and_shares(proposals)
            moved = self.decide(self.fit.coloured(proposals), log_mixture - new_log_mixture, rng)
            white, shares = chosen(moved, proposals, white), chosen(moved, new_shares, shares)
            log_mixture = chosen(moved, new_log_mixture, log_mixture)
        self._redraw_coordinate(int(rng.integers(white.shape[1])), rng)

    def _independent(self, count: int, rng: np.random.Generator) -> np.ndarray:
        masses, means, _, dof, _ = self.components
        own = masses[:-1].cumsum().searchsorted(rng.random(count) * masses.sum())
        return means[own] + self._noise(own, dof[own] / rng.chisquare(dof[own]), rng)

    def _by_own_component(self, white: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        (count, dim), (_, means, _, dof, _) = white.shape, self.components
        own = (shares[:, :-1].cumsum(axis=1) < rng.random((count, 1))).sum(axis=1)
        offsets, steps = white - means[own], _SHORTEST_STEP ** (rng.random(count) ** 2)
        distances = dof[own] + squared_lengths(_products(self._inverses, own, offsets))
        noise = self._noise(own, steps**2 * distances / rng.chisquare(dof[own] + dim), rng)
        return means[own] + np.sqrt(1 - steps**2)[:, None] * offsets + noise

    def _noise(self, own: np.ndarray, variances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Normal draws with these components' scale matrices, times the variances."""
        factors = self.components.factors
        return np.sqrt(variances)[:, None] * _products(factors, own, rng.standard_normal((len(own), factors.shape[1])))

    def _redraw_coordinate(self, j: int, rng: np.random.Generator) -> None:
        marginals, free = self._marginals, self.free.copy()
        origins, ranks = marginals.rank_of(j, free[:, j]), marginals.gaps * rng.random(len(free))
        free[:, j] = marginals.value_at(j, ranks)
        self.decide(free, marginals.log_width(j, ranks) - marginals.log_width(j, origins), rng)
