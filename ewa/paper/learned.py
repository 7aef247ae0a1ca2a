"""What an `EWALL` has learned, for its pictures.

It is read at one particle, since a mean over particles that differ by a symmetry would show nothing.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ewa.paper.own import as_learner
from ewa.paper.representations import Indices, as_representation
from samplers.toolkit import as_array

_CURVE_POINTS = 61  # enough for a plotted link to look smooth


def _densest_theta(learner: Any) -> np.ndarray:
    cloud = learner.cloud
    return cloud.values[(learner.prior.log_density(cloud.values) - cloud.energy).argmax()]


def densest_indices(learner: Any) -> np.ndarray:
    """Of the shape (indices, columns)."""
    representation = as_representation(learner.representation)
    if not isinstance(representation, Indices):
        raise ValueError(f"the learner shares {representation!r}, which has no indices: plot its `cloud` instead")
    return _densest_theta(learner).reshape(representation.count, -1)


def learned_links(learner: Any, X: ArrayLike, y: ArrayLike) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each feature, a grid over its range in these rows, and what the task's learner then predicts along it."""
    representation = as_representation(learner.representation)
    theta = _densest_theta(learner)
    X = as_array("X", X, (None, representation.columns(learner.prior)))
    features = representation.for_rows(learner.prior, theta, X).table(theta[None], X)[0]
    # The features are their own indices under the identity, so the learner can be asked about any values of them.
    count = features.shape[1]
    runs = as_learner(learner.within_task).over(Indices(count)).runs(np.eye(count).reshape(1, -1), 0, rough=False)
    runs, _ = runs.after(features, as_array("y", y, (len(X),)))
    curves = []
    for m, values in enumerate(features.T):
        rows = np.tile(features.mean(axis=0), (_CURVE_POINTS, 1))
        rows[:, m] = np.linspace(values.min(), values.max(), _CURVE_POINTS)
        curves.append((rows[:, m], np.array([runs.predict(row)[0] for row in rows])))
    return curves
