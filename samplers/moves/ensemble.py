"""emcee as a back end: each chain is one independent ensemble, moved by `DEMove` in the prior's free coordinates."""

import numpy as np

from samplers.moves.free import FreeMove
from samplers.moves.pcn import PCN
from samplers.moves.target import Target

_MAX_DIM = 100  # beyond it, an ensemble of any affordable size does not mix
_SPREADING_STEPS = 60  # of our own, since emcee cannot part walkers that start on one point


class Ensemble(FreeMove):
    name = "emcee"
    window = 8

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        dim = target.prior.dim
        if dim > _MAX_DIM:
            raise ValueError(f"method='emcee' does not mix above {_MAX_DIM} dimensions: use 'auto'")
        self.walkers_a_chain = max(32, 4 * dim)  # emcee needs 2 d; each half of the ensemble then spans the space well
        self.thin = 2 + dim  # differential evolution is a random walk, whose autocorrelation time grows as d
        self.max_thin = 10 * self.thin

    def start(self, points: np.ndarray, energy: np.ndarray, rng: np.random.Generator) -> None:
        if len(np.unique(points[:, 0])) < len(points) / 2:
            pilot = PCN(self.target)
            pilot.fit = self.fit
            pilot.frame = self.frame
            pilot.start(points, energy, rng)
            pilot.advance(_SPREADING_STEPS, rng)
            points = pilot.points
            energy = pilot.energy
        super().start(points, energy, rng)

    def step(self, rng: np.random.Generator) -> None:
        self.advance(1, rng)

    def advance(self, steps: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        import emcee

        ensembles = []
        for free in np.array_split(self.free, max(len(self.free) // self.walkers_a_chain, 1)):
            move = emcee.moves.DEMove()  # DESnookerMove is left out because it samples the wrong law
            sampler = emcee.EnsembleSampler(*free.shape, None, moves=move, vectorize=True)
            # Set here, since emcee's own wrapper prints its arguments and a traceback on any exception, even Ctrl-C.
            sampler.log_prob_fn = self._log_target
            state = emcee.State(free, random_state=np.random.RandomState(rng.integers(2**32, size=8)).get_state())
            ensembles.append(sampler.run_mcmc(state, steps, store=False, skip_initial_state_check=True).coords)
        self.free = np.concatenate(ensembles)
        self.points, self.log_density = self.fit.frame.to_points(self.free)
        self.energy = self.target.evaluate(self.points)
        return {}

    def _log_target(self, free: np.ndarray) -> np.ndarray:
        points, log_density = self.fit.frame.to_points(free)
        return log_density - self.target.evaluate(points, log_density > -np.inf, self.walkers)
