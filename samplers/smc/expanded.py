"""A whole cloud, made on demand from the few particles that carry a law by HMC."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from samplers.checks import as_threads
from samplers.losses.energy import Energy, usable_threads
from samplers.plan import Plan
from samplers.smc.change import Change, Effort
from samplers.smc.population import Population
from samplers.smc.tempering import Particles, temper

_TRAJECTORIES = 2  # at most, in a stage from the prior


class Expanded:
    """It has what a `Cloud` reads of a `Population`."""

    def __init__(self, few: Population, count: int) -> None:
        self._few = few
        self._count = count
        self.prior = few.prior
        self.energy = few.energy
        self.stages = few.stages
        self.rounds = few.rounds
        self._effort = Effort(usable_threads(few.energy, None, as_threads(None)), method="hmc")
        self._moved = self._spread_out(few)
        self.points = self._moved.points
        self.log_weights = self._moved.log_weights
        self.energies = self._moved.energy

    @cached_property
    def log_evidence(self) -> float:
        """So few particles put it too low by some nats, so a whole cloud is tempered from the prior.

        That errs downwards too, and far, if it misses the leader.
        """
        return max(self._from_prior(self._count, None).log_evidence, self._few.log_evidence)

    @property
    def particles(self) -> Particles:
        return self._moved._replace(log_evidence=self.log_evidence)

    @property
    def plan(self) -> Plan:
        start = f"{len(self._few.points)} particles, which carry the law"
        return Plan(start, "hmc", "the loss has a gradient, in many dimensions", *self.energy.evaluation())

    def replicas(self, count: int) -> Iterator[Population]:
        for rng in np.random.default_rng(self._moved.stream.ravel()).spawn(count):
            fresh = self._from_prior(self._count, rng)
            yield fresh._replace(particles=self._spread_out(fresh))

    def _from_prior(self, count: int, rng: np.random.Generator | None) -> Population:
        effort = self._effort._replace(max_moves=_TRAJECTORIES, lenient=True)
        return self._few.resampled(count).afresh(self.energy, effort, rng)

    def _spread_out(self, population: Population) -> Particles:
        """Copies of its particles, moved until they are decorrelated."""
        copies = population.resampled(self._count).particles._replace(unmixed=0)
        no_change = Change(self.energy, Energy(), False, self._effort, self.energy, must_move=True)
        return temper(self.prior, copies, np.zeros(self._count), no_change)[0]
