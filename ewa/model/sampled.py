"""A single index that SMC carries from one refresh to the next."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ewa.cluster import Spread
from ewa.model.index_loss import IndexLoss
from samplers import SMC, GibbsPosterior, L1Sphere, SparseL1Sphere
from samplers.toolkit import Cloud, Prior, restore_smc, smc_state

_ROW_MOVES = 60_000  # a stage's moves are capped at this over the rows, since with many rows few moves are needed


class Resources(NamedTuple):
    particles: int
    threads: int
    client: Any


def index_prior(sparse: bool, dim: int) -> Prior:
    return SparseL1Sphere(dim) if sparse else L1Sphere(dim)


@dataclass
class SampledIndex:
    sparse: bool
    features: np.ndarray  # that the particles' coordinates stand for
    scale: np.ndarray  # that those features were divided by
    loss: IndexLoss
    state: dict[str, Any]

    @property
    def cloud(self) -> Cloud:
        return self._smc(1, None).cloud

    def _smc(self, threads: int, moves: int | None) -> SMC:
        smc = SMC(index_prior(self.sparse, len(self.features)), 2, rng=0, threads=threads, max_moves=moves)
        restore_smc(smc, self.state, [self.loss])
        return smc


def sample_index(
    last: SampledIndex | None, new: SampledIndex, rng: np.random.Generator, resources: Resources, challenge: bool
) -> SampledIndex:
    """`new`, with particles that follow its loss: those of `last` where they have the same coordinates.

    With `challenge`, particles are also tempered from the prior, and take over if they found a better mode.
    """
    dim, prior = len(new.features), index_prior(new.sparse, len(new.features))
    moves = min(max(_ROW_MOVES * (1 + new.sparse) // len(new.loss.y), 30 if new.sparse else 8), 20 + 2 * dim)
    runs = []
    if last is not None and np.array_equal(last.features, new.features):
        if resources.client is not None and last.loss.spread is None:
            last = replace(last, loss=replace(last.loss, spread=Spread(resources.client)))
        runs.append(last._smc(resources.threads, moves))
    if challenge or not runs:
        runs.append(SMC(prior, resources.particles, rng=rng, threads=resources.threads, max_moves=moves))
    for smc in runs:
        smc.retarget(GibbsPosterior(prior, new.loss))
    states = [smc_state(smc) for smc in runs]
    energies = [np.exp(state["log_weights"]) @ state["energy"] for state in states]
    return replace(new, state=states[-1] if energies[-1] < energies[0] - 2 else states[0])
