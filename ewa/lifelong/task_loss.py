"""Past tasks as a loss of theta, in the form that `samplers` evaluates many points of."""

from typing import Any

import numpy as np

from ewa.cluster import Spread
from ewa.growing import Growing
from ewa.links.base import Tasks, WithinTask


class TaskLoss:
    """sum_t eta_t L_t(theta), over tasks that share a within-task learner and a precision."""

    def __init__(self, learner: WithinTask, mix: bool, columns: tuple[Growing, ...], client: Any = None) -> None:
        self.learner, self.mix, self.symmetric = learner, mix, learner._symmetric
        self._columns, self.tasks = columns, Tasks(*(column.values for column in columns))
        self._spread = None if client is None else Spread(client)
        row_cost = learner._row_cost(mix)
        self.cost = None if row_cost is None or client is not None else row_cost * len(self.tasks.y)

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        if self._spread is None or len(self.tasks.table) == 1:
            return self.statistics(points)
        return self._spread.total(self._cut, self.tasks.table["rows"], points)

    def statistics(self, points: np.ndarray) -> np.ndarray:
        return self.learner._losses(points, self.tasks, self.mix)

    def merge(self, rate: float, other: Any, other_rate: float) -> "TaskLoss | None":
        if not (isinstance(other, TaskLoss) and rate == other_rate == 1 and other.tasks.X.dtype == self.tasks.X.dtype):
            return None
        if other.learner is not self.learner and other.learner._key() != self.learner._key():
            return None
        merged = TaskLoss(self.learner, self.mix, tuple(map(Growing.plus, self._columns, other.tasks)))
        if self._spread is not None:
            merged._spread, merged.cost = self._spread, None
        return merged

    def _cut(self, first: int, end: int) -> "TaskLoss":
        X, y, table = self.tasks
        rows = slice(table["rows"][:first].sum(), table["rows"][:end].sum())
        return TaskLoss(self.learner, self.mix, tuple(map(Growing, (X[rows], y[rows], table[first:end]))))
