"""Making `Draws` from warmed-up chains, and what those draws can ask for later."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from samplers.checks import check_room
from samplers.losses.risk import EmpiricalRisk
from samplers.mcmc.chains import Chains
from samplers.moves.target import folded
from samplers.results.cloud import fold
from samplers.results.draws import Draws, Run


class ChainOrigin(NamedTuple):
    chains: Chains
    names: tuple[str, ...]
    loss: Any  # as the user gave it
    rate: float

    def draws(self, run: Run, axis: np.ndarray | None = None) -> Draws:
        """A symmetric law's values are folded in place: along `axis`, or else along their own."""
        chains, values, prior, energy = self.chains, run.values, self.chains.target.prior, self.chains.target.energy
        if energy.symmetric and axis is None:
            fold(values)
        elif energy.symmetric and axis is not None:
            values[:] = folded(values.reshape(-1, len(axis)), axis).reshape(values.shape)
        known = prior.sparse, run.statistics, energy.convex
        return Draws(values, run.energy, self.names, chains.move.name, chains.thin, chains.plan, *known, self)

    def extended(self, draws: Draws, count: int) -> Draws:
        chains, prior = self.chains.twin(), self.chains.target.prior
        chains.target.energy.check_unchanged(draws.values[:, -1], draws.energy[:, -1], "extend")
        more = self._replace(chains=chains).draws(chains.run(np.empty((chains.count, count, prior.dim))), draws.mean())
        whole = _joined([Run(part.values, part.energy, part._statistics) for part in (draws, more)])  # noqa: SLF001
        return replace(more, values=whole.values, energy=whole.energy, _statistics=whole.statistics)

    def log_prior(self, values: np.ndarray) -> np.ndarray | float:
        return self.chains.target.prior.log_density(values)

    def warm_up(self) -> Draws:
        count, dim = self.chains.count, self.chains.target.prior.dim
        if not self.chains.warm_up_runs:
            return self.draws(Run(np.empty((count, 0, dim)), np.empty((count, 0)), {}), np.zeros(dim))
        values, energy, statistics = _joined(self.chains.warm_up_runs)
        kept = np.s_[
            :, : self.chains.warm_up_length
        ]  # whole steps of all walkers make a few draws more than were asked
        return self.draws(
            Run(values[kept].copy(), energy[kept], {name: each[kept] for name, each in statistics.items()})
        )

    def log_likelihood(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        risk = self.loss
        if not isinstance(risk, EmpiricalRisk):
            raise ValueError("log_likelihood=True needs a loss that is an EmpiricalRisk, which has rows")
        check_room("the rows' log likelihoods", *values.shape[:2], len(risk.y))
        losses = np.array([risk.row_losses(chain @ risk.X.T) for chain in values])
        return -self.rate / len(risk.y) * losses, risk.y


def _joined(runs: list[Run]) -> Run:
    """One after another. Only the statistics that all of them have are kept."""
    shared = [name for name in runs[0].statistics if all(name in run.statistics for run in runs)]
    return Run(
        np.concatenate([run.values for run in runs], axis=1),
        np.concatenate([run.energy for run in runs], axis=1),
        {name: np.concatenate([run.statistics[name] for run in runs], axis=1) for name in shared},
    )
