"""The rows that a model remembers, with each task's rows as a linked list."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from samplers.toolkit import Growing, lean_kernel

KEPT = 8  # rows from which a task's filter state is kept; a smaller task's is rebuilt from its rows when needed
NONE = -1  # no next row, no slot, or a task never seen

# A row's task, its place in that task, and that task's next row.
_ROW = np.dtype([("task", np.int64), ("rank", np.int64), ("next", np.int64)], align=True)
# A task's first and last row, the number of its rows, and where its filter state is kept.
_TASK = np.dtype([("first", np.int64), ("last", np.int64), ("count", np.int64), ("slot", np.int64)], align=True)


class Lists(NamedTuple):
    """The history as kernels see it."""

    X: np.ndarray
    rows: np.ndarray
    tasks: np.ndarray


@lean_kernel
def _link(rows: np.ndarray, tasks: np.ndarray, start: int, slots: int) -> int:
    """Add the rows from `start` on to their tasks' lists. Returns the number of slots in use."""
    for i in range(start, len(rows)):
        row = rows[i]
        task = tasks[row.task]
        row.rank = task["count"]
        row.next = NONE
        if task["count"]:
            rows[task.last].next = i
        else:
            task.first = i
            task.slot = NONE
        task.last = i
        task["count"] += 1
        if task["count"] == KEPT:
            task.slot = slots
            slots += 1
    return slots


class History:
    def __init__(self, X: np.ndarray, y: np.ndarray, tasks: np.ndarray, labels: Sequence[Hashable]) -> None:
        """`tasks` gives each row's position in `labels`, which are in order of first appearance."""
        self._X = Growing(X)
        self._y = Growing(y)
        self._rows = Growing(np.zeros(len(y), _ROW))
        self._rows.values["task"] = tasks
        self._tasks = Growing(np.zeros(len(labels), _TASK))
        self.codes = {label: code for code, label in enumerate(labels)}
        self.slots = _link(self._rows.values, self._tasks.values, 0, 0)

    @classmethod
    def empty(cls, features: int) -> "History":
        return cls(np.empty((0, features)), np.empty(0), np.empty(0, np.int64), [])

    def __len__(self) -> int:
        return len(self.y)

    @property
    def X(self) -> np.ndarray:
        return self._X.values

    @property
    def y(self) -> np.ndarray:
        return self._y.values

    @property
    def tasks(self) -> np.ndarray:
        """Each row's task, as its code."""
        return self._rows.values["task"]

    @property
    def counts(self) -> np.ndarray:
        """Each task's number of rows."""
        return self._tasks.values["count"]

    @property
    def lists(self) -> Lists:
        return Lists(self._X.values, self._rows.values, self._tasks.values)

    def codes_of(self, labels: Sequence[Hashable]) -> np.ndarray:
        return np.array([self.codes.get(label, NONE) for label in labels], dtype=np.int64)

    def append(self, X: np.ndarray, y: np.ndarray, labels: Sequence[Hashable]) -> None:
        """X, y and `tasks` only ever grow, so what they held before is still there."""
        start = len(self)
        rows = np.zeros(len(y), _ROW)
        rows["task"] = [self.codes.setdefault(label, len(self.codes)) for label in labels]
        self._X = self._X.plus(X)
        self._y = self._y.plus(y)
        self._rows = self._rows.plus(rows)
        if new := len(self.codes) - len(self._tasks.values):
            self._tasks = self._tasks.plus(np.zeros(new, _TASK))
        self.slots = _link(self._rows.values, self._tasks.values, start, self.slots)

    def latest(self, count: int) -> tuple["History", np.ndarray]:
        """The last rows as a history of their own, and the codes here of its tasks."""
        labels = list(self.codes)
        recent = History.empty(self.X.shape[1])
        recent.append(self.X[-count:], self.y[-count:], [labels[code] for code in self.tasks[-count:].tolist()])
        return recent, self.codes_of(list(recent.codes))
