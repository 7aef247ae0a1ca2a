"""Past tasks as a loss of theta, in the form that `samplers` evaluates many points of."""

from typing import Any

import numpy as np

from ewa.cluster import Spread
from ewa.paper.within_task import Tasks, WithinTask
from samplers.toolkit import NEGLIGIBLE, Growing, fits_in_weights


class TaskLoss:
    """sum_t eta_t L_t(theta), over tasks that share a within-task learner and a precision."""

    def __init__(self, learner: WithinTask, mix: bool, columns: list[Growing], spread: Spread | None) -> None:
        self.learner = learner
        self.mix = mix
        self.symmetric = learner.mirrors
        self.tasks = Tasks(*(column.values for column in columns))
        self._columns = columns
        self._spread = spread
        row_cost = learner.row_cost(mix)
        self.cost = None if row_cost is None or spread is not None else row_cost * len(self.tasks.y)

    @classmethod
    def of(cls, learner: WithinTask, mix: bool, tasks: Tasks, client: Any = None) -> "TaskLoss":
        return cls(learner, mix, list(map(Growing, tasks)), None if client is None else Spread(client))

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        if self._spread is None or len(self.tasks.table) == 1:
            return self.statistics(points)
        return self._spread.total(self._cut, self.tasks.table["rows"], points)

    def statistics(self, points: np.ndarray) -> np.ndarray:
        return self.learner.task_losses(points, self.tasks, self.mix)

    def merge(self, rate: float, other: Any, other_rate: float) -> "TaskLoss | None":
        if not (isinstance(other, TaskLoss) and rate == 1 and fits_in_weights(other_rate)):
            return None
        same_learner = other.learner is self.learner or other.learner.key() == self.learner.key()
        if not same_learner or other.tasks.X.dtype != self.tasks.X.dtype:
            return None
        added = other.tasks if other_rate == 1 else other.times(other_rate).tasks
        return TaskLoss(self.learner, self.mix, list(map(Growing.plus, self._columns, added)), self._spread)

    def times(self, factor: float) -> "TaskLoss":
        table = self.tasks.table.copy()
        table["weight"] *= factor
        return self._with_tasks(self.tasks._replace(table=table))

    def recent(self) -> "TaskLoss":
        """Without the oldest tasks, as far as a discount has made them negligible."""
        summed = (self.tasks.table["weight"] * self.tasks.table["rows"]).cumsum()
        return self._with_tasks(self._cut(int((summed < NEGLIGIBLE * summed[-1]).sum()), len(summed)).tasks)

    def _with_tasks(self, tasks: Tasks) -> "TaskLoss":
        return TaskLoss.of(self.learner, self.mix, tasks, self._spread and self._spread.client)

    def _cut(self, first: int, end: int) -> "TaskLoss":
        X, y, table = self.tasks
        rows = slice(table["rows"][:first].sum(), table["rows"][:end].sum())
        return TaskLoss.of(self.learner, self.mix, Tasks(X[rows], y[rows], table[first:end]))
