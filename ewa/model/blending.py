"""What the model adds to the hedges' weights when it makes the structures' forecasts into one.

Means, standard deviations and weights are tables (rows, structures). A structure with no forecast has a NaN mean.
"""

import math

import numpy as np

from ewa.model.forms import SMOOTHERS
from ewa.model.outliers import COUNTS_AS
from samplers.toolkit import lean_kernel

_MOST_FAVOUR = 10.0  # the factor on the smoothers' odds far ahead. One that has lost to the features stays under 10%


def error_units(means: np.ndarray, deviations: np.ndarray, y: np.ndarray, is_surprise: np.ndarray) -> np.ndarray:
    """In which the hedges count the errors of the rows that were just learned.

    It is the least spread that was forecast, so that a small task counts too. An outlier or the start of a step
    counts as a few such units at most: a dozen of them in full would leave the weights even for a thousand rows.
    """
    spreads = np.fmin.reduce(deviations, axis=1)
    if is_surprise.any():
        misses = np.fmin.reduce(np.abs(y[:, None] - means), axis=1)
        spreads[is_surprise] = np.fmax(spreads, misses / COUNTS_AS)[is_surprise]
    return spreads


def favour_smoothers(weights: np.ndarray, names: list[str], elapsed: np.ndarray, next_row: float) -> None:
    """Raise their odds in proportion to a row's distance, in units of the time to a task's next row.

    The hedges judge forecasts of the next row. Further ahead the other structures fall back to a line through the
    whole past, while a smoother goes on from the present level and trend.
    """
    far = np.flatnonzero(elapsed > next_row)
    odds = np.minimum(elapsed[far] / next_row, _MOST_FAVOUR)
    raised = weights[far] * np.where(np.isin(names, list(SMOOTHERS)), odds[:, None], 1.0)
    weights[far] = raised / raised.sum(axis=1, keepdims=True)


@lean_kernel
def discount_vague(
    means: np.ndarray, deviations: np.ndarray, weights: np.ndarray, beyond: float, predictions: np.ndarray
) -> None:
    """Weigh a structure by its precision too, where its spread is far wider than the others'.

    In a small task, one that only knows the noise of the large ones is off by so much that even 1% of it would show.
    """
    for i in range(len(means)):
        log_typical = 0.0
        for k in range(means.shape[1]):
            if weights[i, k] > 0.0:
                log_typical += weights[i, k] * math.log(max(deviations[i, k], 1e-300))
        widest = beyond * math.exp(log_typical)
        mass = shift = 0.0
        for k in range(means.shape[1]):
            if weights[i, k] > 0.0:
                weight = weights[i, k] * (1.0 if deviations[i, k] <= widest else (widest / deviations[i, k]) ** 2)
                mass += weight
                shift += weight * (means[i, k] - predictions[i])
        predictions[i] += shift / mass


def around(predictions: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """How far each structure expects y to lie from the prediction, which need not be its own."""
    return np.hypot(deviations, means - predictions[:, None])


def is_closed(moments: dict[str, np.ndarray], rows: int) -> np.ndarray:
    """From the structures' forecasts. A smoother's is exactly 0 in a closed slot."""
    return moments["smoothed"][:, 0] == 0 if "smoothed" in moments else np.zeros(rows, bool)


def floors(least_y: np.ndarray) -> np.ndarray:
    """No forecast is negative while no y has been."""
    return np.where((least_y >= 0) & (least_y < np.inf), 0.0, -np.inf)
