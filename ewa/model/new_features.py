"""Making room in a model for features that were 0 in every row so far, and so were inert."""

from dataclasses import replace

import numpy as np

from ewa.model.history import History
from ewa.model.model import Model
from ewa.model.variances import Variances
from ewa.tables import Schema
from ewa.tables.filling import RunningMeans


def widened_means(means: RunningMeans, wider: Schema, places: np.ndarray) -> RunningMeans:
    """A new level was 0 in every row that had its category."""
    spread = RunningMeans.of_nothing(len(wider.feature_names))
    for new, old in zip(spread, means, strict=True):
        new[places] = old
    for span in wider.spans.values():
        spread.rows[span] = spread.rows[span].max(initial=0.0)
    return spread


def widened(model: Model, places: np.ndarray, feature_order: np.ndarray) -> Model:
    """A model whose present features stand at these increasing places among more. It takes over the filter states."""
    features = len(feature_order)

    def spread(array: np.ndarray) -> np.ndarray:
        """The array's last axis ends with one entry for each feature."""
        fixed = array.shape[-1] - len(places)
        wider = np.zeros((*array.shape[:-1], fixed + features))
        wider[..., np.concatenate([np.arange(fixed), fixed + places])] = array
        return wider

    def spread_variances(variances: Variances) -> Variances:
        return variances._replace(members=spread(variances.members))

    clipping = model.scaling.x._replace(columns=places[model.scaling.x.columns])
    structures = {
        name: replace(
            structure,
            directions=spread(structure.directions),
            design=structure.design._replace(clipping=clipping),
            common_variances=spread_variances(structure.common_variances),
            task_variances=spread_variances(structure.task_variances),
        )
        for name, structure in model.structures.items()
    }
    return replace(
        model,
        history=History.of(model.history.batch().widened(places, features)),
        clock=model.clock._replace(feature=-1 if model.clock.feature < 0 else int(places[model.clock.feature])),
        rare_values=model.rare_values._replace(features=places[model.rare_values.features]),
        scaling=model.scaling._replace(x=clipping),
        feature_order=feature_order,
        structures=structures,
        smoothers={name: replace(smoother) for name, smoother in model.smoothers.items()},
        clouds={name: cloud._replace(features=places[cloud.features]) for name, cloud in model.clouds.items()},
    )
