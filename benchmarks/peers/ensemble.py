"""emcee with `DEMove` and a vectorised density, at two sizes of ensemble.

Draws are laid out walker after walker: interleaving the walkers would hide their autocorrelation from the ESS.
"""

import emcee
import numpy as np

from benchmarks.chains import peer_side
from benchmarks.measure import Settings, Side


def emcee_sides(log_density, starts, settings: Settings, *, walkers: tuple[int, ...], steps: int, to_point=None):
    """`log_density` maps points (n, dim) to (n,). `steps`, the shortest run, should span many autocorrelation times."""

    def side(count: int) -> Side:
        sampler = emcee.EnsembleSampler(count, starts.shape[1], log_density, moves=emcee.moves.DEMove(), vectorize=True)
        state = emcee.State(starts[:count], random_state=np.random.RandomState(count).get_state())

        def advance(steps: int) -> np.ndarray:
            nonlocal state
            sampler.reset()
            state = sampler.run_mcmc(state, steps, skip_initial_state_check=True)
            return sampler.get_chain().transpose(1, 0, 2).reshape(1, -1, starts.shape[1])

        return peer_side(f"emcee, {count} walkers", advance, settings, least=steps, to_point=to_point)

    return [side(count) for count in walkers]
