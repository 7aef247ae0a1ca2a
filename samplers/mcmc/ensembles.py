"""emcee as a back end: each chain is one independent ensemble, moved by `DEMove` on our vectorised density."""

from typing import Any

import numpy as np

from samplers.kernels.threads import stopping
from samplers.losses.energy import Energy
from samplers.mcmc.chains import Chains, Report
from samplers.mcmc.driven import DrivenChains
from samplers.moves.base import start_walkers
from samplers.priors.base import place_all

MAX_DIM = 100  # beyond it, an ensemble of any affordable size does not mix
_PILOT_THINNING = 4  # times the pilot's own, so that no two walkers start on one point


class EnsembleChains(Chains):
    name = "emcee"
    max_windows = 6

    def __init__(self, pilot: DrivenChains, rng: np.random.Generator, threads: int) -> None:
        """Each ensemble starts on draws from one pilot chain, since emcee spreads out slowly by itself."""
        super().__init__(pilot.prior, pilot.term)
        dim = self.prior.dim
        self.shape = pilot.shape
        self.walkers = max(32, 4 * dim)  # emcee needs 2 d; each half of the ensemble then spans the space well
        self.window = 8 * self.walkers
        self.thin = 2 + dim  # differential evolution is a random walk, whose autocorrelation time grows as d
        self.max_thin = 10 * self.thin
        pilot.thin *= _PILOT_THINNING
        points = np.empty((len(pilot.states), self.walkers, dim))
        for ensemble, energy in zip(points, pilot.run(points, threads), strict=True):
            positions = start_walkers(self.prior, self.shape, ensemble, energy, pilot.stream).positions
            random_state = np.random.RandomState(rng.integers(2**32, size=8)).get_state()
            self.states.append({"coords": positions, "random_state": random_state})

    def _evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions' log densities, energies and points."""
        positions = np.ascontiguousarray(positions)
        points = np.zeros(positions.shape)
        log_prior = np.empty(len(positions))
        place_all(self.prior.with_thickness(self.shape.thickness), positions, points, log_prior)
        log_prior[points @ self.shape.axis < 0] = -np.inf
        inside = log_prior > -np.inf
        energy = np.zeros(len(positions))
        energy[inside] = Energy(self.term).evaluate_many(points[inside])
        return log_prior - energy, energy, points

    def advance(self, state: dict[str, Any], values: np.ndarray, energy: np.ndarray, report: Report) -> None:
        import emcee

        move = emcee.moves.DEMove()  # DESnookerMove is left out because it samples the wrong law
        sampler = emcee.EnsembleSampler(self.walkers, self.prior.dim, None, moves=move, vectorize=True)
        # Set here, since emcee's own wrapper prints its arguments and a traceback on any exception, even Ctrl-C.
        sampler.log_prob_fn = lambda positions: self._evaluate(positions)[0]
        steps = -(-len(values) // self.walkers)
        kept_points = np.empty((self.walkers, steps, self.prior.dim))
        kept_energy = np.empty((self.walkers, steps))
        iterations = steps * self.thin
        run = sampler.sample(emcee.State(**state), iterations=iterations, store=False, skip_initial_state_check=True)
        for count, now in enumerate(run, 1):
            if stopping():
                return
            if count % self.thin == 0:
                step = count // self.thin
                _, kept_energy[:, step - 1], kept_points[:, step - 1] = self._evaluate(now.coords)
                report(len(values) * step // steps - len(values) * (step - 1) // steps)
        state.update(coords=now.coords, random_state=now.random_state)
        values[:] = kept_points.reshape(-1, self.prior.dim)[: len(values)]
        energy[:] = kept_energy.ravel()[: len(values)]
