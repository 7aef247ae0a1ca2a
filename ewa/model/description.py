"""Reading the single index and its links off a model."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ewa.blas import one_blas_thread
from ewa.model.fitting.index_loss import IndexLoss
from ewa.model.fitting.index_search import Resources, index_prior
from ewa.model.forecasting import Queries
from ewa.model.forms import description_of
from ewa.model.history import Batch, History
from ewa.model.index_particles import as_refreshed, index_cloud, is_sampled
from ewa.model.kalman import TALLY_COLUMNS
from ewa.model.likelihoods import LIKELIHOODS, Units
from ewa.model.model import Model
from ewa.model.scaling import Clipping
from ewa.model.structure import Structure
from samplers import GibbsPosterior
from samplers.toolkit import Growing

_ENDS = (0.05, 0.95)  # of a 90% interval
_BAND = 1.645  # standard deviations to either side, likewise


class Index(NamedTuple):
    """Over all features. The weights are on standardised features, have l1 norm 1, and the largest is positive."""

    weight: np.ndarray
    std: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True, eq=False)
class Description:
    """What a model has learned, as tables.

    Attributes
    ----------
    features : DataFrame
        Each feature's `mean` over the remembered rows, and its `weight` in the index, with its `std` and the `lower`
        and `upper` ends of a 90% interval.
    structures : DataFrame
        Each one's `weight` and `meaning`, the heaviest first.
    task_rows : dict
        The number of each task's remembered rows.
    particles : DataFrame or None
        Those of the index, if it is sampled.
    particle_weights : array or None
        Their weights.
    set_aside : DataFrame
        The `task` and `y` of each remembered outlier, by its number among all rows learned.
    index_structure : str
        The structure that the index belongs to.
    """

    features: pd.DataFrame
    structures: pd.DataFrame
    task_rows: dict[Hashable, int]
    particles: pd.DataFrame | None
    particle_weights: np.ndarray | None
    set_aside: pd.DataFrame
    index_structure: str


class Link(NamedTuple):
    """One task's link.

    Attributes
    ----------
    grid : array
        Values of the index, which has unit variance.
    mean, lower, upper : array
        The link there, and its 90% band.
    indices, y : array
        The task's rows.
    """

    grid: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    indices: np.ndarray
    y: np.ndarray


def shown_structure(model: Model) -> str:
    """Of the structures whose index is sampled, the one with more weight."""
    weights = model.weights()
    return "sparse" if is_sampled(model, "sparse") and weights["sparse"] > weights["single"] else "single"


def read_index(model: Model, resources: Resources) -> Index:
    index = Index(*np.zeros((4, model.history.X.shape[1])))
    cloud = index_cloud(model, shown_structure(model), resources)
    if cloud is None:  # at most one feature has varied
        for column in (index.weight, index.lower, index.upper):
            column[model.scaling.indexed_features] = 1.0
        return index
    mean = cloud.weights @ cloud.values
    sign = np.sign(mean[np.abs(mean).argmax()])
    values = sign * cloud.values
    mean = sign * mean
    weights = mean / np.abs(mean).sum()
    lower, upper = np.quantile(values, _ENDS, axis=0, weights=cloud.weights, method="inverted_cdf")
    index.weight[cloud.features] = weights
    index.std[cloud.features] = np.sqrt(cloud.weights @ (values - mean) ** 2)
    index.lower[cloud.features] = np.minimum(lower, weights)
    index.upper[cloud.features] = np.maximum(upper, weights)
    return index


def read_inclusion(model: Model, resources: Resources) -> np.ndarray:
    """Each feature's probability of being in the sparse index; NaN where there is no such structure."""
    inclusion = np.zeros(model.history.X.shape[1])
    cloud = index_cloud(model, "sparse", resources)
    if cloud is not None:
        inclusion[cloud.features] = np.minimum(cloud.weights @ (cloud.values != 0), 1.0)
    elif "sparse" in model.structures:
        inclusion[:] = model.structures["sparse"].directions[0] != 0
    else:
        inclusion[:] = np.nan
    return inclusion


def describe(model: Model, names: list[str], resources: Resources) -> Description:
    history = model.history
    features = pd.DataFrame({"mean": history.X.mean(axis=0), **read_index(model, resources)._asdict()}, index=names)
    weights = model.weights()
    meanings = [description_of(name) for name in weights]
    structures = pd.DataFrame({"weight": weights.values(), "meaning": meanings}, index=list(weights))
    structures = structures.sort_values("weight", ascending=False, kind="stable")
    task_rows = dict(zip(history.codes, history.counts.tolist(), strict=True))
    outliers = model.set_aside()
    labels = list(history.codes)
    set_aside = pd.DataFrame(
        {"task": pd.Series([labels[code] for code in history.tasks[outliers]], dtype=object), "y": history.y[outliers]}
    ).set_axis(pd.Index(history.details["number"][outliers], name="row"))
    shown = shown_structure(model)
    cloud = index_cloud(model, shown, resources)
    if cloud is None:
        return Description(features, structures, task_rows, None, None, set_aside, shown)
    particles = pd.DataFrame(cloud.values, columns=[names[j] for j in cloud.features])
    particles = particles.iloc[:, np.argsort(cloud.features)].copy()
    return Description(features, structures, task_rows, particles, cloud.weights.copy(), set_aside, shown)


def index_posterior(model: Model, names: list[str]) -> GibbsPosterior:
    in_users_order = np.argsort(model.scaling.indexed_features)
    features = model.scaling.indexed_features[in_users_order]
    columns = model.scaling.indexed[in_users_order]
    if not len(features):
        raise ValueError("no feature has varied yet, so there is no index")
    name = shown_structure(model)
    with one_blas_thread():
        loss = IndexLoss.of(*as_refreshed(model, name), columns)
    return GibbsPosterior(index_prior(name, len(features)), loss, names=[names[j] for j in features])


def read_links(model: Model, labels: Iterable[Hashable], points: int, resources: Resources) -> Iterator[Link]:
    """The links of remembered tasks under the single-index structure, as the mean of y."""
    scaling = model.scaling
    history = model.history
    structure = model.structures[shown_structure(model)]
    theta = structure.design.thetas[0]
    sign = -1.0 if theta @ read_index(model, resources).weight[scaling.x.columns] < 0 else 1.0
    rows_by_task = np.split(np.argsort(history.tasks, kind="stable"), np.cumsum(history.counts)[:-1])
    for label in labels:
        if label not in history.codes:
            raise ValueError(f"the model remembers no task {label!r}")
        rows = rows_by_task[history.codes[label]]
        indices = scaling.standardised(history.X[rows]) @ theta
        grid = np.linspace(min(indices.min(), -1.0), max(indices.max(), 1.0), points)
        signal, deviation = _signal_along(structure, indices, structure.sites.values[rows], grid)
        curves = [model.likelihood.mean(signal + side * _BAND * deviation) for side in (0, -1, 1)]
        mean, lower, upper = (model.units.centre + model.units.scale * curve for curve in curves)
        yield Link(sign * grid, mean, lower, upper, sign * indices, history.y[rows])


def _signal_along(
    structure: Structure, indices: np.ndarray, sites: np.ndarray, grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One task's signal and its standard deviation, from a structure that has the index as its only feature."""
    one = np.ones(1)
    unchanged = Clipping(columns=np.zeros(1, np.int64), low=-np.inf * one, high=np.inf * one, centre=0 * one, scale=one)
    history = History.of(Batch.undated(indices[:, None], np.zeros(len(indices)), [0] * len(indices)))
    alone = replace(
        structure,
        likelihood=LIKELIHOODS["gaussian"],  # whose forecast is the signal itself
        units=Units(),
        design=structure.design._replace(clipping=unchanged, thetas=one[None]),
        sites=Growing(sites),
        tallies=Growing(np.zeros((1, TALLY_COLUMNS))),
    )
    alone.rebuild_states(history)
    tasks = np.zeros(len(grid), np.int64)
    unknown = np.full(len(grid), np.nan)
    queries = Queries(grid[:, None], unknown, tasks, tasks + len(indices), unknown)
    mean, deviation = alone.predict(history, queries, np.inf * one).T
    return mean, np.sqrt(np.maximum(deviation**2 - structure.noise, 0))
