"""The search for one index over the whole sphere, by tempering particles from the prior."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ewa.model import schedule
from ewa.model.fitting.index_loss import IndexLoss
from ewa.model.kalman import RESPONSE, WEIGHT
from ewa.model.scaling import most_related
from ewa.model.structure import Past, Structure
from samplers import L1Sphere, SparseL1Sphere
from samplers.toolkit import Cloud, Effort, Population, Prior, Term


class Resources(NamedTuple):
    particles: int
    threads: int
    client: Any


def index_prior(structure: str, dim: int) -> Prior:
    return SparseL1Sphere(dim) if structure == "sparse" else L1Sphere(dim)


def index_term(loss: Any) -> Term:
    return Term(loss, rate=1.0, symmetric=True)


def candidates(structure: Structure, past: Past) -> np.ndarray:
    """The columns over which an index is sampled: all that can enter one, or of very many the most related to y."""
    indexed = past.scaling.indexed
    if len(indexed) <= schedule.MAX_SAMPLED_FEATURES:
        return indexed
    sites = structure.sites.values
    tasks = past.history.tasks
    responses = sites[:, RESPONSE]
    weights = sites[:, WEIGHT]
    levels = np.bincount(tasks, weights * responses) / (np.bincount(tasks, weights) + 1)
    x = past.scaling.standardised(past.history.X)[:, indexed]
    return indexed[most_related(x, responses - levels[tasks], weights, schedule.MAX_SAMPLED_FEATURES)]


def tempered(name: str, loss: IndexLoss, particles: int, rng: np.random.Generator, resources: Resources) -> Cloud:
    prior = index_prior(name, len(loss.covariance))
    effort = Effort(resources.threads, schedule.max_moves(len(loss.rows.y), prior.dim, prior.sparse))
    start = Population.from_prior(prior, particles, rng)
    return Cloud(start.retargeted(index_term(loss.on(resources.client)), effort))


def search(
    structure: Structure, past: Past, rng: np.random.Generator, resources: Resources, thorough: bool
) -> np.ndarray:
    """The particles' mean, as an index (1, columns). Under the sparse prior it leaves out the unlikely features."""
    columns = candidates(structure, past)
    particles = schedule.search_particles(resources.particles)
    if thorough and structure.name == "sparse":
        # While the index is wrong all of y passes for noise, under which the right index would hardly stand out.
        noise = min(structure.noise, structure.likelihood.first_noise)
        particles = resources.particles
        structure = replace(structure, noise=noise)
    loss = IndexLoss.of(structure, past, columns, searching=True)
    cloud = tempered(structure.name, loss, particles, rng, resources)
    inclusion = cloud.inclusion()
    theta = np.zeros((1, len(past.scaling.x.columns)))
    theta[0, columns] = np.where(inclusion < min(0.5, inclusion.max()), 0.0, cloud.mean())
    return theta
