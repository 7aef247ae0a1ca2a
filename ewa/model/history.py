"""The rows that a model remembers, chained task by task."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ewa.growing import Growing
from samplers.toolkit import lean_kernel

KEPT = 8  # rows from which a task's filter state is kept; a smaller task's is rebuilt from its rows when needed
TASK, RANK, NEXT = range(3)  # a row's task, its place in that task, and that task's next row
FIRST, LAST, COUNT, SLOT = range(4)  # a task's first and last row, its rows, and where its state is kept (or -1)


class Rows(NamedTuple):
    """The history as kernels see it."""

    X: np.ndarray
    links: np.ndarray
    tasks: np.ndarray


@lean_kernel
def _chain(links: np.ndarray, tasks: np.ndarray, start: int, slots: int) -> int:
    for i in range(start, len(links)):
        task = tasks[links[i, TASK]]
        links[i, RANK], links[i, NEXT] = task[COUNT], -1
        if task[COUNT]:
            links[task[LAST], NEXT] = i
        else:
            task[FIRST], task[SLOT] = i, -1
        task[LAST], task[COUNT] = i, task[COUNT] + 1
        if task[COUNT] == KEPT:
            task[SLOT], slots = slots, slots + 1
    return slots


@dataclass
class History:
    X: Growing
    y: Growing
    links: Growing = field(default_factory=lambda: Growing(np.empty((0, 3), np.int64)))
    tasks: Growing = field(default_factory=lambda: Growing(np.empty((0, 4), np.int64)))
    codes: dict[Hashable, int] = field(default_factory=dict)  # in order of first appearance
    slots: int = 0

    @classmethod
    def empty(cls, features: int) -> "History":
        return cls(Growing(np.empty((0, features))), Growing(np.empty(0)))

    def __len__(self) -> int:
        return len(self.y.values)

    @property
    def rows(self) -> Rows:
        return Rows(self.X.values, self.links.values, self.tasks.values)

    def append(self, X: np.ndarray, y: np.ndarray, labels: Sequence[Hashable]) -> None:
        start, codes, links = len(self), self.codes, np.empty((len(y), 3), np.int64)
        links[:, TASK] = [codes.setdefault(label, len(codes)) for label in labels]
        self.X, self.y, self.links = self.X.plus(X), self.y.plus(y), self.links.plus(links)
        if new := len(codes) - len(self.tasks.values):
            self.tasks = self.tasks.plus(np.zeros((new, 4), np.int64))
        self.slots = _chain(self.links.values, self.tasks.values, start, self.slots)

    def latest(self, count: int) -> tuple["History", np.ndarray]:
        """The last rows as a history of their own, and the codes here of its tasks."""
        labels, recent = list(self.codes), History.empty(self.X.values.shape[1])
        codes = self.links.values[-count:, TASK].tolist()
        recent.append(self.X.values[-count:], self.y.values[-count:], [labels[code] for code in codes])
        return recent, np.array([self.codes[label] for label in recent.codes])
