"""emcee as a back end: each chain is one independent ensemble, moved by `DEMove` on our vectorised density."""

from typing import Any

import numpy as np

from samplers.kernels.threads import stopping
from samplers.losses.energy import Energy
from samplers.mcmc.chains import Chains, Report
from samplers.mcmc.machines import MachineChains
from samplers.moves.state import start_walkers
from samplers.priors.geometry import place_all


class EnsembleChains(Chains):
    name, min_windows, max_windows = "emcee", 2, 6

    def __init__(self, pilot: MachineChains, rng: np.random.Generator, threads: int) -> None:
        """Each ensemble starts on draws from one pilot chain, since emcee spreads out slowly by itself."""
        super().__init__(pilot.prior, pilot.term)
        dim, self.target = self.prior.dim, pilot.target
        self.walkers = max(32, 4 * dim)
        self.window, self.thin, self.max_thin = 8 * self.walkers, 2 + dim, 20 + 10 * dim
        pilot.thin *= 4
        points = np.empty((len(pilot.states), self.walkers, dim))
        for block, energy in zip(points, pilot.run(points, threads, lambda done: None), strict=True):
            positions = start_walkers(self.target, block, energy, pilot.stream).positions
            random_state = np.random.RandomState(rng.integers(2**32, size=8)).get_state()
            self.states.append({"coords": positions, "random_state": random_state})

    def _log_density(self, positions: np.ndarray) -> np.ndarray:
        """One row for each position: its log density, its energy, and its point."""
        (geometry, shape), positions = self.target, np.ascontiguousarray(positions)
        points, log_prior, energy = np.zeros(positions.shape), np.empty(len(positions)), np.zeros(len(positions))
        place_all(geometry, shape.thickness, positions, points, log_prior)
        log_prior[positions @ shape.axis < 0] = -np.inf
        inside = log_prior > -np.inf
        energy[inside] = Energy(self.term).evaluate_many(points[inside])
        return np.column_stack([log_prior - energy, energy, points])

    def advance(self, state: dict[str, Any], values: np.ndarray, energy: np.ndarray, report: Report) -> None:
        import emcee

        # DESnookerMove is left out because it samples the wrong law.
        sampler = emcee.EnsembleSampler(
            self.walkers,
            self.prior.dim,
            lambda u: self._log_density(u)[:, 0],
            moves=emcee.moves.DEMove(),
            vectorize=True,
        )
        steps = -(-len(values) // self.walkers)
        kept = np.empty((self.walkers, steps, self.prior.dim + 2))
        run = sampler.sample(
            emcee.State(**state), iterations=steps * self.thin, store=False, skip_initial_state_check=True
        )
        for count, now in enumerate(run, 1):
            if stopping():
                return
            if count % self.thin == 0:
                step = count // self.thin
                kept[:, step - 1] = self._log_density(now.coords)
                report(len(values) * step // steps - len(values) * (step - 1) // steps)
        state.update(coords=now.coords, random_state=now.random_state)
        rows = kept.reshape(-1, self.prior.dim + 2)[: len(values)]
        energy[:], values[:] = rows[:, 1], rows[:, 2:]
