"""Past tasks as a loss of theta, in the form that `samplers` evaluates many points of."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ewa.cluster import Spread
from ewa.paper.representations import FeatureError, Representation, is_one_index
from ewa.paper.within_task import Tasks, WithinTask
from samplers.toolkit import NEGLIGIBLE, Growing, fits_in_weights

_CACHED_NUMBERS = 2**17  # of X and of its features, in the tasks that go through all passes together: 512 kB in float32
_FEATURES_A_ROW = 32  # of each index: one for each of the particles that follow a gradient
_JUDGED_TASKS = 12  # whose losses a diagnosis looks at


class TaskLoss:
    """sum_t eta_t L_t(theta), over tasks that share a within-task learner and a precision.

    A task's seed is `first_seed` plus the number of tasks before it.
    """

    def __init__(
        self,
        given: WithinTask,
        representation: Representation,
        mix: bool,
        first_seed: int,
        columns: list[Growing],
        spread: Spread | None,
    ) -> None:
        self.given = given
        self.representation = representation
        self.mix = mix
        self.learner = given.over(representation)
        self.symmetric = self.learner.mirrors
        self.may_be_funnel = not is_one_index(representation)  # two features that come close are narrowly tied
        self.has_gradient = self.learner.has_gradient and representation.has_gradient
        self.tasks = Tasks(*(column.values for column in columns))
        self._first_seed = first_seed
        self._columns = columns
        self._spread = spread
        row_cost = self.learner.row_cost(mix)
        is_shared = row_cost is not None and spread is None and representation.is_compiled
        self.cost = (row_cost or 0.0) * len(self.tasks.y) if is_shared else None

    @classmethod
    def of(
        cls, learner: WithinTask, representation: Representation, mix: bool, first_seed: int, tasks: Tasks, client: Any
    ) -> "TaskLoss":
        spread = None if client is None else Spread(client)
        return cls(learner, representation, mix, first_seed, list(map(Growing, tasks)), spread)

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        return self._total(points, with_gradients=False)

    def gradient_many(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both = self._total(points, with_gradients=True)
        return both[:, 0], both[:, 1:]

    def _total(self, points: np.ndarray, *, with_gradients: bool) -> np.ndarray:
        if self._spread is None or len(self.tasks.table) == 1:
            return self.statistics(points, with_gradients)
        return self._spread.total(self._cut, self.tasks.table["rows"], points, with_gradients)

    def statistics(self, points: np.ndarray, with_gradients: bool = False) -> np.ndarray:
        """What adds up over the tasks: each point's loss, and if they are asked for, its gradient behind that."""
        if is_one_index(self.representation) and not with_gradients:  # whose kernels keep no features
            return self.learner.task_losses(points, self.tasks, self.mix)
        evaluate = self.learner.task_gradients if with_gradients else self.learner.task_losses
        total: Any = 0.0
        for tasks in self._groups:
            with self._naming_the_task(tasks):
                total = total + evaluate(points, tasks, self.mix)
        return total

    def invariants(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Several features may swap places, change signs or turn into each other, but no task's loss then changes."""
        if is_one_index(self.representation):
            return {}
        table = self.tasks.table
        chosen = np.unique(np.linspace(0, len(table) - 1, _JUDGED_TASKS).astype(int)).tolist()
        numbers = table["seed"] - self._first_seed + 1
        return {f"the loss of task {numbers[k]}": self._cut(k, k + 1).evaluate_many(points) for k in chosen}

    def merge(self, rate: float, other: Any, other_rate: float) -> "TaskLoss | None":
        if not (isinstance(other, TaskLoss) and rate == 1 and fits_in_weights(other_rate)):
            return None
        same_learner = other.learner is self.learner or other.learner.key() == self.learner.key()
        if not same_learner or other.tasks.X.dtype != self.tasks.X.dtype:
            return None
        added = other.tasks if other_rate == 1 else other.times(other_rate).tasks
        columns = list(map(Growing.plus, self._columns, added))
        return TaskLoss(self.given, self.representation, self.mix, self._first_seed, columns, self._spread)

    def times(self, factor: float) -> "TaskLoss":
        table = self.tasks.table.copy()
        table["weight"] *= factor
        return self._with_tasks(self.tasks._replace(table=table), self._spread and self._spread.client)

    def recent(self) -> "TaskLoss":
        """Without the oldest tasks, as far as a discount has made them negligible."""
        summed = (self.tasks.table["weight"] * self.tasks.table["rows"]).cumsum()
        tasks = self.tasks.cut(int((summed < NEGLIGIBLE * summed[-1]).sum()), len(summed))
        return self._with_tasks(tasks, self._spread and self._spread.client)

    def _with_tasks(self, tasks: Tasks, client: Any) -> "TaskLoss":
        return TaskLoss.of(self.given, self.representation, self.mix, self._first_seed, tasks, client)

    def _cut(self, first: int, end: int) -> "TaskLoss":
        return self._with_tasks(self.tasks.cut(first, end), None)

    @cached_property
    def _groups(self) -> list[Tasks]:
        X, y, table = self.tasks
        ends = table["rows"].cumsum()
        a_group = _CACHED_NUMBERS // (X.shape[1] + _FEATURES_A_ROW * self.representation.count)
        edges = [0, *(1 + np.flatnonzero(np.diff(ends // max(a_group, 1)))).tolist(), len(table)]
        rows = np.append(0, ends)
        return [Tasks(X[rows[a] : rows[b]], y[rows[a] : rows[b]], table[a:b]) for a, b in pairwise(edges)]

    @contextmanager
    def _naming_the_task(self, tasks: Tasks) -> Iterator[None]:
        try:
            yield
        except FeatureError as error:
            seed = tasks.table["seed"][tasks.table["rows"].cumsum().searchsorted(error.row, "right")]
            raise ValueError(f"in task {seed - self._first_seed + 1}, {error}") from None
