"""Making `Draws` from warmed-up chains, and what those draws can ask for later."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from samplers.checks import check_room
from samplers.losses.energy import Energy
from samplers.losses.risk import EmpiricalRisk
from samplers.mcmc.chains import Chains
from samplers.moves.shape import folded
from samplers.results.cloud import fold
from samplers.results.draws import Draws, Run


class ChainOrigin(NamedTuple):
    chains: Chains
    names: tuple[str, ...]
    loss: Any  # as the user gave it
    rate: float
    threads: int

    def draws(self, run: Run, axis: np.ndarray | None = None) -> Draws:
        """A symmetric law's values are folded in place: along `axis`, or else along their own."""
        chains, values = self.chains, run.values
        log_prior = chains.prior.log_density(values)
        if chains.term.symmetric and axis is None:
            fold(values)
        elif chains.term.symmetric and axis is not None:
            values[:] = folded(values.reshape(-1, len(axis)), axis).reshape(values.shape)
        known = log_prior, chains.prior.sparse, run.statistics, Energy(chains.term).convex
        return Draws(values, run.energy, self.names, chains.name, chains.thin, *known, self)

    def extended(self, draws: Draws, count: int) -> Draws:
        Energy(self.chains.term).check_unchanged(draws.values[:, -1], draws.energy[:, -1], "extend")
        chains = copy.copy(self.chains)
        chains.states = copy.deepcopy(chains.states)
        values = np.empty((len(draws.values), count, chains.prior.dim))
        energy = chains.run(values, self.threads)
        more = self._replace(chains=chains).draws(Run(values, energy, chains.statistics()), _mean_of(draws))
        whole = _joined([Run(part.values, part.energy, part._statistics) for part in (draws, more)])  # noqa: SLF001
        log_prior = chains.prior.log_density(whole.values)
        return replace(
            more, values=whole.values, energy=whole.energy, _log_prior=log_prior, _statistics=whole.statistics
        )

    def warm_up(self) -> Draws:
        count, dim = len(self.chains.states), self.chains.prior.dim
        if not self.chains.warm_up_runs:
            return self.draws(Run(np.empty((count, 0, dim)), np.empty((count, 0)), {}), np.zeros(dim))
        return self.draws(_joined(self.chains.warm_up_runs))

    def log_likelihood(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        risk = self.loss
        if not isinstance(risk, EmpiricalRisk):
            raise ValueError("log_likelihood=True needs a loss that is an EmpiricalRisk, which has rows")
        check_room("the rows' log likelihoods", *values.shape[:2], len(risk.y))
        losses = np.array([risk.row_losses(chain @ risk.X.T) for chain in values])
        return -self.rate / len(risk.y) * losses, risk.y


def _mean_of(draws: Draws) -> np.ndarray:
    return draws.values.mean(axis=(0, 1))


def _joined(runs: list[Run]) -> Run:
    """One after another. Only the statistics that all of them have are kept."""
    shared = [name for name in runs[0].statistics if all(name in run.statistics for run in runs)]
    return Run(
        np.concatenate([run.values for run in runs], axis=1),
        np.concatenate([run.energy for run in runs], axis=1),
        {name: np.concatenate([run.statistics[name] for run in runs], axis=1) for name in shared},
    )
