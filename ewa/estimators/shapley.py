"""What each column adds to a forecast: its Shapley value against the average row.

A path leads from the average row to the given one, one column at a time, and each column is credited with the change
that its step makes. Any path's credits sum to the whole change. A path and its reverse together give the Shapley values
exactly unless three columns interact, and a few such pairs come close in any case.
"""

from collections.abc import Callable

import numpy as np

_PAIRS = 4  # of paths
_CELLS = 2_000_000  # of features that are forecast at once

Forecast = Callable[
    [np.ndarray, np.ndarray], np.ndarray
]  # of features, for the task and time of the rows of X so named


def shapley_effects(forecast: Forecast, X: np.ndarray, average: np.ndarray, spans: list[slice]) -> np.ndarray:
    """(rows, columns), where each column's features are a span of X. A row's effects depend on that row alone."""
    steps = len(spans) + 1
    rng = np.random.default_rng(0)
    orders = [rng.permutation(len(spans)) for _ in range(_PAIRS if len(spans) > 2 else 1)]
    orders += [order[::-1] for order in orders]
    effects = np.zeros((len(X), len(spans)))
    block = max(_CELLS // (steps * X.shape[1]), 1)
    for order in orders:
        taken = np.zeros((steps, X.shape[1]), bool)
        for step, column in enumerate(order, 1):
            taken[step:, spans[column]] = True
        for first in range(0, len(X), block):
            rows = slice(first, first + block)
            paths = np.where(taken, X[rows, None, :], average).reshape(-1, X.shape[1])
            along = forecast(paths, np.arange(len(X))[rows].repeat(steps))
            effects[rows, order] += np.diff(along.reshape(-1, steps), axis=1) / len(orders)
    return effects
