"""A single index that SMC carries from one refresh to the next."""

from typing import Any, NamedTuple

import numpy as np

from ewa.estimators import schedule
from ewa.estimators.index_loss import IndexLoss
from samplers import L1Sphere, SparseL1Sphere
from samplers.toolkit import Effort, Energy, Population, Prior, Term


class Resources(NamedTuple):
    particles: int
    threads: int
    client: Any


class SampledIndex(NamedTuple):
    features: np.ndarray  # that the particles' coordinates stand for
    scale: np.ndarray  # that those features were divided by
    population: Population

    @property
    def loss(self) -> IndexLoss:
        return self.population.energy.terms[0].loss


def index_prior(structure: str, dim: int) -> Prior:
    return SparseL1Sphere(dim) if structure == "sparse" else L1Sphere(dim)


def index_term(loss: IndexLoss) -> Term:
    return Term(loss, rate=1.0, symmetric=True)


def follow(
    last: SampledIndex | None,
    prior: Prior,
    loss: IndexLoss,
    restart: bool,
    rng: np.random.Generator,
    resources: Resources,
) -> Population:
    """Particles for this loss, carried on from `last` if there is one.

    With `restart`, particles are also tempered from the prior, and take over if they found a better mode.
    """
    starts = []
    if last is not None:
        starts.append(last.population._replace(energy=Energy(index_term(last.loss.on(resources.client)))))
    if restart or not starts:
        starts.append(Population.from_prior(prior, resources.particles, rng))
    effort = Effort(resources.threads, schedule.max_moves(len(loss.rows.y), prior.dim, prior.sparse))
    term = index_term(loss.on(resources.client))
    ends = [start.retargeted(term, effort) for start in starts]
    return ends[-1] if _mean_energy(ends[-1]) < _mean_energy(ends[0]) - schedule.BETTER_MODE else ends[0]


def _mean_energy(population: Population) -> float:
    return float(np.exp(population.particles.log_weights) @ population.particles.energy)
