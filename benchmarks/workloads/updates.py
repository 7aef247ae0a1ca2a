"""updates: whether a one-row `partial_fit` costs more after 200,000 rows than after 1,000.

The cost is the median over the calls, which leaves out the few that meet a refresh. The two models are called by turns.
"""

import time
from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.measure import Settings, timed
from benchmarks.rows import Row, Target
from benchmarks.stream import simulate
from ewa import SingleIndexClassifier, SingleIndexRegressor

_FEW_TASKS = 10
_ROWS_A_TASK = 20  # where the tasks grow with the rows
_FEATURES = 3  # few features and particles make the long history cheap to learn
_PARTICLES = 32
_CALLS = 200  # a repeat; the short history grows by only a fifth meanwhile
_FEWEST_CALLS, _PATIENCE = 25, 3.0  # after this many seconds the calls are so slow that a few settle the median


class Table(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    tasks: np.ndarray

    def teach(self, model, start: int, stop: int):
        return model.partial_fit(self.X[start:stop], self.y[start:stop], tasks=self.tasks[start:stop])


def one_row_updates(settings: Settings):
    short, long = settings.size((1000, 200_000), (200, 2000))
    for estimator, growing in product((SingleIndexRegressor, SingleIndexClassifier), (False, True)):
        table = _table(long + settings.repeats * _CALLS, growing, labels=estimator is SingleIndexClassifier)
        long_model = table.teach(estimator(particles=_PARTICLES, n_jobs=1, random_state=0), 0, long)
        position = long
        short_costs, long_costs = [], []
        for seed in settings.seeds:
            short_model = table.teach(estimator(particles=_PARTICLES, n_jobs=1, random_state=seed), 0, short)
            seconds = _calls_by_turns(table, [(short_model, short), (long_model, position)])
            position += len(seconds)
            short_cost, long_cost = 1e6 * np.median(seconds, axis=0)
            short_costs.append(float(short_cost))
            long_costs.append(float(long_cost))
        tasks = f"tasks of {_ROWS_A_TASK} rows" if growing else f"{_FEW_TASKS} tasks"
        label = f"{estimator.__name__}, {tasks}, after {long:,} rows"
        yield Row(label, f"after {short:,}", "us/call", long_costs, short_costs, None, Target(1.5, at_most=True))


def _table(rows: int, growing: bool, *, labels: bool) -> Table:
    """Growing tasks come one after another, and few tasks are interleaved."""
    rows_a_task = _ROWS_A_TASK if growing else -(-rows // _FEW_TASKS)
    X, y = simulate(-(-rows // rows_a_task), rows_a_task, _FEATURES).arrays()
    tasks = np.indices(y.shape)[0]
    if not growing:
        X, y, tasks = X.swapaxes(0, 1), y.T, tasks.T
    if labels:
        y = y > np.median(y)
    return Table(X.reshape(-1, _FEATURES), y.ravel(), tasks.ravel())


def _calls_by_turns(table: Table, models: list[tuple[object, int]]) -> list[list[float]]:
    """Seconds (calls, models). Each model comes with the first row that it has not seen."""
    deadline = time.perf_counter() + _PATIENCE
    seconds = []
    for k in range(_CALLS):
        seconds.append([timed(table.teach, model, first + k, first + k + 1)[0] for model, first in models])
        if len(seconds) >= _FEWEST_CALLS and time.perf_counter() > deadline:
            break
    return seconds
