"""Sharing the index against learning each task alone: 60 simulated tasks of 10 features, by the single-index model."""

import numpy as np

from benchmarks.stream import simulate, within_task
from benchmarks.studies.showing import curves, panels
from ewa import SingleIndexRegressor

_ORACLE = "the true index and link prior"


def run() -> None:
    with panels("sharing", 1) as (axes,):
        losses = {rows: _losses(rows) for rows in (10, 30, 100, 300)}
        curves(axes, "rows a task", "mean loss above the noise", losses, (_ORACLE,))


def _losses(rows: int) -> dict[str, float]:
    (theta, tasks), shared = simulate(60, rows, 10), _model()
    losses = {
        "each task alone": [_model().learn_task(X, y).loss for X, y in tasks],
        "a shared index": [shared.learn_task(X, y, task=t).loss for t, (X, y) in enumerate(tasks)],
        _ORACLE: [(within_task().run(X @ theta, y) - y) ** 2 for X, y in tasks],
    }
    return {name: np.mean(values) - 0.3**2 for name, values in losses.items()}


def _model() -> SingleIndexRegressor:
    return SingleIndexRegressor(structure="single", random_state=0)
