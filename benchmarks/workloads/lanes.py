"""lanes: a Numba loss as we run it, against the same function point by point in the same compiled loop.

The losses make few or many temporary arrays, or none, on 100 to 1,000,000 rows of five features.
"""

import math
from unittest.mock import patch

import numba
import numpy as np

from benchmarks.measure import Settings, timed
from benchmarks.rows import Row, Target
from samplers._numba.vectorised import NOT_VECTORISED
from samplers.calls.function import FunctionLoss

_FEATURES = 5
_ROW_EVALUATIONS = 20_000_000  # in one timing: some 50 ms point by point
_BATCH = 64  # points a call, as many as walk in step


@numba.njit
def regression(x, data):
    X, y = data
    return 0.5 * ((y - X @ x[:-1]) ** 2).sum() * np.exp(-2 * x[-1]) + len(y) * x[-1]


@numba.njit
def polynomial(x, data):
    X, y = data
    t = X[:, 0]
    return np.abs(y - x[0] - x[1] * t - x[2] * t * t - x[3] * t * t * t).sum()


@numba.njit
def logistic(x, data):
    X, y = data
    return np.logaddexp(0.0, -y * (X @ x[:-1] + x[-1])).sum()


@numba.njit
def reused(x, data):
    X, y = data
    errors = y - X @ x[:-1]
    centred = errors - errors.mean()
    return centred @ centred + np.abs(centred[1:] - x[-1] * centred[:-1]).sum()


@numba.njit
def by_rows(x, data):
    X, y = data
    total = 0.0
    for i in range(len(y)):
        error = y[i] - x[-1]
        for j in range(X.shape[1]):
            error -= X[i, j] * x[j]
        total += math.sqrt(1.0 + error * error)
    return total


def vectorised_loss(settings: Settings):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(_BATCH, _FEATURES + 1))
    for function in (regression, polynomial, logistic, reused, by_rows):
        for rows in settings.size((100, 1000, 3000, 10_000, 30_000, 100_000, 1_000_000), (100,)):
            data = rng.normal(size=(rows, _FEATURES)), rng.normal(size=rows)
            ours, plain = FunctionLoss(function, data), FunctionLoss(function, data)
            with patch.object(plain, "vectorised", return_value=NOT_VECTORISED):
                np.testing.assert_allclose(ours.evaluate_many(points), plain.evaluate_many(points))
            calls = 1 + _ROW_EVALUATIONS // (rows * _BATCH)
            costs = np.array([[_seconds(side, points, calls) for side in (ours, plain)] for _ in settings.seeds])
            costs *= 1e9 / (calls * _BATCH * rows)
            label = f"{function.__name__}, {rows:,} rows"
            yield Row(label, "point by point", "ns/row", *costs.T.tolist(), None, Target(1), note=ours.evaluation)


def _seconds(loss: FunctionLoss, points: np.ndarray, calls: int) -> float:
    return timed(lambda: [loss.evaluate_many(points) for _ in range(calls)])[0]
