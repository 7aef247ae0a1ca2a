"""The single index's posterior as weighted particles. Predictions do not need them, so they are drawn when asked for.

They describe the rows up to the last refresh, and so do not depend on when that is.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from ewa.blas import one_blas_thread
from ewa.model import schedule
from ewa.model.fitting.gauss_newton import precision_root
from ewa.model.fitting.index_loss import IndexLoss
from ewa.model.fitting.index_search import Resources, candidates, index_prior, index_term, tempered
from ewa.model.history import History
from ewa.model.model import Model
from ewa.model.structure import Past, Structure, no_states
from samplers.toolkit import Cloud, Effort, Growing, Population

_MOVES = 30  # in a stage from the Gaussian, after which few particles are still copies


class IndexCloud(NamedTuple):
    features: np.ndarray  # that the coordinates stand for
    values: np.ndarray  # (particles, features): weights on standardised features, with an l1 norm of 1
    weights: np.ndarray


def is_sampled(model: Model, name: str) -> bool:
    """False with one feature or none, and for a sparse index whose support has settled."""
    dim = len(model.scaling.indexed)
    if name in model.clouds:
        return True
    if name not in model.structures or dim < 2:
        return False
    return name == "single" or not schedule.support_has_settled(model.row_count(model.refreshed_rows), dim)


def index_cloud(model: Model, name: str, resources: Resources) -> IndexCloud | None:
    if name not in model.clouds and is_sampled(model, name):
        structure, past = as_refreshed(model, name)
        rng = np.random.default_rng([model.seed, model.rows_at.refresh, 1])
        with one_blas_thread():
            model.clouds[name] = _draw(structure, past, rng, resources)
    return model.clouds.get(name)


def as_refreshed(model: Model, name: str) -> tuple[Structure, Past]:
    history = model.history
    structure = model.structures[name]
    rows = model.refreshed_rows
    earlier = History.of(history.batch(slice(rows)))
    sites = Growing(structure.sites.values[:rows])
    tallies = Growing(structure.tallies.values[: len(earlier.codes)])
    return replace(structure, sites=sites, tallies=tallies, states=no_states()), model.past(earlier)


def _draw(structure: Structure, past: Past, rng: np.random.Generator, resources: Resources) -> IndexCloud:
    indexed = past.scaling.indexed
    too_wide = len(indexed) > schedule.MAX_SAMPLED_FEATURES
    if structure.name == "sparse" or not (too_wide or schedule.support_has_settled(past.rows, len(indexed))):
        columns = candidates(structure, past)
        cloud = tempered(structure.name, IndexLoss.of(structure, past, columns), resources.particles, rng, resources)
        return IndexCloud(past.scaling.x.columns[columns], cloud.values, cloud.weights)
    if too_wide:
        points = _Laplace.at_mode(structure, past).draw(resources.particles, rng)
        return IndexCloud(past.scaling.indexed_features, points, np.full(len(points), 1 / len(points)))
    loss = IndexLoss.of(structure, past, indexed).on(resources.client)
    structure.point_at(_best_mode(structure, past, loss, rng, resources), past.scaling)
    laplace = _Laplace.at_mode(structure, past)
    points = laplace.draw(resources.particles, rng)
    start = Population.at(index_prior("single", len(indexed)), points, index_term(laplace), rng)
    cloud = Cloud(start.retargeted(index_term(loss), Effort(resources.threads, _MOVES)))
    return IndexCloud(past.scaling.indexed_features, cloud.values, cloud.weights)


def _best_mode(
    structure: Structure, past: Past, loss: IndexLoss, rng: np.random.Generator, resources: Resources
) -> np.ndarray:
    """The index that forecasts, unless a few particles from the prior find a better one, as chains would."""
    thetas = structure.thetas(past.scaling)
    indexed = past.scaling.indexed
    found = tempered("single", loss, schedule.search_particles(resources.particles), rng, resources).mean()
    own_loss, found_loss = loss.evaluate_many(np.array([thetas[0, indexed], found]))
    if found_loss < own_loss:
        thetas[0] = 0.0
        thetas[0, indexed] = found
    return thetas


@dataclass(frozen=True, eq=False)
class _Laplace:
    """The Gaussian approximation on the plane normal . v = 1, as a loss on the sphere: the law of v/|v|_1."""

    mean: np.ndarray
    normal: np.ndarray
    root: np.ndarray  # the lower factor of the precision, which all but forbids leaving the plane

    @classmethod
    def at_mode(cls, structure: Structure, past: Past) -> "_Laplace":
        scaling = past.scaling
        structure.solve(past)
        root = precision_root(structure, past)
        theta = structure.design.thetas[0]
        return cls(theta[scaling.indexed], (scaling.covariance @ theta)[scaling.indexed], root)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        noise = rng.normal(size=(len(self.mean), count))
        offsets = solve_triangular(self.root, noise, lower=True, trans="T").T
        across = solve_triangular(
            self.root, solve_triangular(self.root, self.normal, lower=True), lower=True, trans="T"
        )
        points = self.mean + offsets - np.outer(offsets @ self.normal, across / (across @ self.normal))
        return points / np.abs(points).sum(axis=1, keepdims=True)

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        heights = points @ self.normal
        offsets = points / heights[:, None] - self.mean
        return 0.5 * ((offsets @ self.root) ** 2).sum(axis=1) + points.shape[1] * np.log(np.abs(heights))
