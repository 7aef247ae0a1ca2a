"""Chains for a linear model under a prior that sweeps its own coordinates. Each has a walker in every lane."""

from typing import NamedTuple

import numpy as np

from samplers._numba.lanes import LANES
from samplers.kernels.blocks import in_blocks
from samplers.kernels.random import new_stream
from samplers.kernels.threads import stopping
from samplers.losses.energy import Term
from samplers.mcmc.chains import Chains, Report
from samplers.moves.sweep import Rows, linear_model, sweep_blocks
from samplers.priors.base import Prior

_WORK_A_CALL = 5_000_000  # sweeps times the entries of X: some 0.1 s at most, since Ctrl-C waits for the call
_STEPS_BETWEEN_SUMS = 8  # of the predictions, which cost a sweep and clear the rounding of the updates
_MOST_UPDATES = 30_000  # between two draws
_MOST_SWEEPS = 400


class Ensemble(NamedTuple):
    blocks: np.ndarray  # (1, d, LANES)
    stream: np.ndarray


class SweptChains(Chains):
    name = "sweep"
    walkers = LANES
    window = 16 * LANES
    min_windows = 3

    def __init__(
        self, prior: Prior, term: Term, rows: Rows, points: np.ndarray, chains: int, rng: np.random.Generator
    ) -> None:
        super().__init__(prior, term)
        self.thin = 2
        self.max_thin = min(2 + _MOST_UPDATES // prior.dim, _MOST_SWEEPS)
        self.model = linear_model(rows, points)
        for k in range(chains):  # chain k takes every chains-th point
            starts = points[(k + chains * np.arange(LANES)) % len(points)]
            self.states.append(Ensemble(in_blocks(starts), new_stream(rng)))

    def advance(self, state: Ensemble, values: np.ndarray, energy: np.ndarray, report: Report) -> None:
        model, energies = self.model.with_own_room(), np.empty((1, LANES))
        steps = -(-len(values) // LANES)
        at_once = 1 + _WORK_A_CALL // model.columns.size
        for step in range(steps):
            for done in range(0, self.thin, at_once):
                if stopping():
                    return
                sweeps, afresh = min(at_once, self.thin - done), done == 0 and step % _STEPS_BETWEEN_SUMS == 0
                sweep_blocks(self.prior.geometry, model, state.blocks, sweeps, state.stream, energies, afresh)
            count = len(energy[step::steps])
            values[step::steps], energy[step::steps] = state.blocks[0].T[:count], energies[0, :count]
            report(count)

    def _correlation(self, values: np.ndarray, energy: np.ndarray) -> float:
        """With the tails drawn in. Among a thousand heavy-tailed coordinates, one always has an outlier that stays."""
        sizes = np.abs(values).mean(axis=(0, 1))
        return super()._correlation(np.arcsinh(values / np.where(sizes > 0, sizes, 1.0)), energy)

    def refit(self, values: np.ndarray, energy: np.ndarray, effective: float) -> None:
        self.model = linear_model(self.model.rows, values.reshape(-1, self.prior.dim))
