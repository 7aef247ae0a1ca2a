"""Reading the single index and its links off an engine, and making room in one for new features."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ewa.blas import one_blas_thread
from ewa.growing import Growing
from ewa.model.design import Design
from ewa.model.engine import Engine
from ewa.model.history import COUNT, TASK, History
from ewa.model.index_loss import IndexLoss
from ewa.model.sampled import index_prior
from samplers import GibbsPosterior


class Index(NamedTuple):
    """Over all features. The weights are on standardised features, have l1 norm 1, and the largest is positive."""

    weights: np.ndarray
    deviations: np.ndarray
    low: np.ndarray  # of a central 90% interval
    high: np.ndarray


def shown_structure(engine: Engine) -> str:
    """Of the structures whose index is sampled, the one with more weight."""
    weights = engine.weights()
    return "sparse" if "sparse" in engine.samples and weights["sparse"] > weights["single"] else "single"


def read_index(engine: Engine) -> Index:
    scaling, table = engine.scaling, np.zeros((4, engine.history.X.values.shape[1]))
    sample = engine.samples.get(shown_structure(engine))
    if sample is None:
        table[np.ix_([0, 2, 3], scaling.columns[scaling.indexed])] = 1.0  # at most one feature has varied
        return Index(*table)
    cloud = sample.cloud
    values = cloud.values * (scaling.scale[scaling.indexed] / sample.scale)
    values /= np.abs(values).sum(axis=1, keepdims=True)
    mean = cloud.weights @ values
    values *= np.sign(mean[np.abs(mean).argmax()])
    mean = cloud.weights @ values
    ends = np.quantile(values, [0.05, 0.95], axis=0, weights=cloud.weights, method="inverted_cdf")
    weights = mean / np.abs(mean).sum()
    spread = np.sqrt(cloud.weights @ (values - mean) ** 2)
    table[:, sample.features] = weights, spread, np.minimum(ends[0], weights), np.maximum(ends[1], weights)
    return Index(*table)


def read_inclusion(engine: Engine) -> np.ndarray:
    """Each feature's probability of being in the sparse index; NaN where there is no such structure."""
    inclusion = np.zeros(engine.history.X.values.shape[1])
    if (sample := engine.samples.get("sparse")) is not None:
        inclusion[sample.features] = sample.cloud.inclusion()
    else:
        inclusion[:] = engine.structures["sparse"].directions[0] != 0 if "sparse" in engine.structures else np.nan
    return inclusion


def index_posterior(engine: Engine, names: list[str], client: Any = None) -> GibbsPosterior:
    scaling, name = engine.scaling, shown_structure(engine)
    if not len(scaling.indexed):
        raise ValueError("no feature has varied yet, so there is no index")
    with one_blas_thread():
        loss = IndexLoss.of(engine.structures[name], engine.past(), client)
    used = [names[j] for j in scaling.columns[scaling.indexed]]
    return GibbsPosterior(index_prior(name == "sparse", len(used)), loss, names=used)


class Link(NamedTuple):
    """One task's link on a grid of the index, which has unit variance, with a 90% band; and the task's rows."""

    grid: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    indices: np.ndarray
    y: np.ndarray


def read_links(engine: Engine, labels: Iterable[Hashable], points: int = 60) -> Iterator[Link]:
    """The links of remembered tasks under the single-index structure. For a 0/1 target they are probabilities."""
    structure, scaling, history = engine.structures[shown_structure(engine)], engine.scaling, engine.history
    theta, shown, one = structure.design.thetas[0], read_index(engine).weights[scaling.columns], np.ones(1)
    sign, order = -1.0 if theta @ shown < 0 else 1.0, np.argsort(history.links.values[:, TASK], kind="stable")
    bounds = np.append(0, np.cumsum(history.tasks.values[:, COUNT]))
    design = Design(np.zeros(1, np.int64), -np.inf * one, np.inf * one, 0 * one, one, one[None], *structure.design[-2:])
    for label in labels:
        if label not in history.codes:
            raise ValueError(f"the model remembers no task {label!r}")
        rows = order[bounds[history.codes[label]] : bounds[history.codes[label] + 1]]
        index = scaling.standardised(history.X.values[rows]) @ theta
        # The task alone, with its index as its only feature.
        alone = History.empty(1)
        alone.append(index[:, None], history.y.values[rows], [0] * len(rows))
        sites, nothing = Growing(structure.sites.values[rows]), Growing(np.empty((0, 0, 0)))
        fresh = Growing(np.zeros((1, 2)))
        view = replace(structure, design=design, sites=sites, states=nothing, misfits=fresh, binary=False)
        view.rebuild_states(alone)
        grid = np.linspace(min(index.min(), -1.0), max(index.max(), 1.0), points)
        mean, variance = view.predict(alone, grid[:, None], np.zeros(len(grid), np.int64)).T
        band = mean + 1.645 * np.sqrt(np.maximum(variance - structure.noise, 0)) * np.array([[0], [-1], [1]])
        mean, low, high = expit(band) if engine.binary else scaling.y_centre + scaling.y_scale * band
        yield Link(sign * grid, mean, low, high, sign * index, history.y.values[rows])


def widen(engine: Engine, places: np.ndarray, features: int) -> None:
    """Move the features to these increasing places among more. The new ones were 0 so far, and so were inert."""

    def spread(array: np.ndarray) -> np.ndarray:
        fixed = array.shape[-1] - len(places)
        wider = np.zeros((*array.shape[:-1], fixed + features))
        wider[..., np.concatenate([np.arange(fixed), fixed + places])] = array
        return wider

    engine.history.X = Growing(spread(engine.history.X.values))
    engine.scaling = engine.scaling._replace(columns=places[engine.scaling.columns])
    for structure in engine.structures.values():
        structure.directions = spread(structure.directions)
        structure.design = structure.design._replace(columns=engine.scaling.columns)
        for variances in (structure.common, structure.local):
            variances.members = spread(variances.members)
    for sample in engine.samples.values():
        sample.features = places[sample.features]
