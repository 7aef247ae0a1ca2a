"""The rows that a model remembers, in the order of learning, with each task's rows as a linked list."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from samplers.toolkit import Growing, lean_kernel

KEPT = 8  # rows from which a task's filter state is kept; a smaller task's is rebuilt from its rows when needed
NONE = -1  # no next row, no slot, or a task never seen

# What comes with a row, beside its features, its y and its task.
DETAILS = np.dtype(
    [
        ("time", np.float64),  # a row that came without one has a neighbour's, which only places it
        ("weight", np.float64),
        ("number", np.int64),  # among all rows learned, in order of arrival
        ("target", np.float64),  # y, or the code of the row's class
        ("prediction", np.float64),  # this and the ends of its interval are those from when the row was first learned
        ("lower", np.float64),
        ("upper", np.float64),
        ("is_dated", np.bool_),  # whether the time is its own
        ("has_key", np.bool_),  # whether a later row may replace it
    ],
    align=True,
)
# A row's task, its place in that task, that task's next row, its own time, and the time since that task's last row.
# The last two are NaN if they are unknown.
_ROW = np.dtype(
    [("task", np.int64), ("rank", np.int64), ("next", np.int64), ("time", np.float64), ("elapsed", np.float64)],
    align=True,
)
# A task's first and last row, the number of its rows, and where its filter state is kept.
_TASK = np.dtype([("first", np.int64), ("last", np.int64), ("count", np.int64), ("slot", np.int64)], align=True)


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows on their way into a model."""

    X: np.ndarray
    y: np.ndarray
    labels: list[Hashable]
    details: np.ndarray
    missing: np.ndarray  # like X: where a value was missing
    ids: np.ndarray  # (rows, identifying columns): a hash of each cell, or 0 where the table lacked the column

    @classmethod
    def undated(cls, X: np.ndarray, y: np.ndarray, labels: Sequence[Hashable]) -> "Batch":
        details = np.zeros(len(y), DETAILS)
        details["weight"] = 1.0
        details["number"] = np.arange(len(y))
        details["target"] = y
        details["prediction"] = details["lower"] = details["upper"] = np.nan
        return cls(X, y, list(labels), details, np.isnan(X), np.empty((len(y), 0), np.uint64))

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> "Batch":
        """A slice shares the arrays, and positions copy them."""
        labels = self.labels[rows] if isinstance(rows, slice) else [self.labels[row] for row in rows.tolist()]
        return Batch(self.X[rows], self.y[rows], labels, self.details[rows], self.missing[rows], self.ids[rows])

    def __add__(self, later: "Batch") -> "Batch":
        pairs = [(getattr(self, name), getattr(later, name)) for name in ("X", "y", "details", "missing", "ids")]
        X, y, details, missing, ids = (np.concatenate(pair, dtype=pair[0].dtype) for pair in pairs)
        return Batch(X, y, self.labels + later.labels, details, missing, ids)

    def widened(self, places: np.ndarray, features: int) -> "Batch":
        """With its features at these places among more, of which the others are 0."""
        X = np.zeros((len(self), features))
        missing = np.zeros((len(self), features), bool)
        X[:, places] = self.X
        missing[:, places] = self.missing
        return Batch(X, self.y, self.labels, self.details, missing, self.ids)

    @property
    def times(self) -> np.ndarray:
        """NaN for a row without its own."""
        return np.where(self.details["is_dated"], self.details["time"], np.nan)


class Lists(NamedTuple):
    """The history as kernels see it."""

    X: np.ndarray
    rows: np.ndarray
    tasks: np.ndarray


@lean_kernel
def _link(rows: np.ndarray, details: np.ndarray, tasks: np.ndarray, start: int, slots: int) -> int:
    """Add the rows from `start` on to their tasks' lists. Returns the number of slots in use."""
    for i in range(start, len(rows)):
        row = rows[i]
        task = tasks[row.task]
        row.rank = task["count"]
        row.next = NONE
        row.time = details[i].time if details[i].is_dated else math.nan
        row.elapsed = math.nan
        if task["count"]:
            rows[task.last].next = i
            row.elapsed = abs(row.time - details[task.last].time)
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
    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        tasks: np.ndarray,
        details: np.ndarray,
        missing: np.ndarray,
        ids: np.ndarray,
        labels: Sequence[Hashable],
    ) -> None:
        """`tasks` gives each row's position in `labels`, which are in order of first appearance."""
        self._X = Growing(X)
        self._y = Growing(y)
        self._details = Growing(details)
        self._missing = Growing(missing)
        self._ids = Growing(ids)
        self._rows = Growing(np.zeros(len(y), _ROW))
        self._rows.values["task"] = tasks
        self._tasks = Growing(np.zeros(len(labels), _TASK))
        self.codes = {label: code for code, label in enumerate(labels)}
        self.slots = _link(self._rows.values, details, self._tasks.values, 0, 0)

    @classmethod
    def of(cls, batch: Batch) -> "History":
        nothing = batch[np.empty(0, np.int64)]
        history = cls(nothing.X, nothing.y, np.empty(0, np.int64), nothing.details, nothing.missing, nothing.ids, [])
        history.append(batch)
        return history

    def __len__(self) -> int:
        return len(self.y)

    @property
    def X(self) -> np.ndarray:
        return self._X.values

    @property
    def y(self) -> np.ndarray:
        return self._y.values

    @property
    def details(self) -> np.ndarray:
        return self._details.values

    @property
    def missing(self) -> np.ndarray:
        """Where X was filled."""
        return self._missing.values

    @property
    def ids(self) -> np.ndarray:
        return self._ids.values

    @property
    def labels(self) -> list[Hashable]:
        """Of the tasks, by their codes."""
        return list(self.codes)

    @property
    def tasks(self) -> np.ndarray:
        """Each row's task, as its code."""
        return self._rows.values["task"]

    @property
    def elapsed(self) -> np.ndarray:
        """The time since the last row of each row's task. NaN for a task's first row, and for one without a time."""
        return self._rows.values["elapsed"]

    @property
    def counts(self) -> np.ndarray:
        """Each task's number of rows."""
        return self._tasks.values["count"]

    @property
    def latest_time(self) -> float:
        return float(self.details["time"][-1]) if len(self) else -math.inf

    @property
    def lists(self) -> Lists:
        return Lists(self._X.values, self._rows.values, self._tasks.values)

    @property
    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The constructor's arrays. They only ever grow, so these stay as they are."""
        return self.X, self.y, self.tasks, self.details, self.missing, self.ids

    def codes_of(self, labels: Sequence[Hashable]) -> np.ndarray:
        return np.array([self.codes.get(label, NONE) for label in labels], dtype=np.int64)

    def time_since_last_row(self, codes: np.ndarray, times: np.ndarray) -> np.ndarray:
        """For new rows of these tasks. It is negative for a row of the past, and NaN for a task never seen."""
        if not len(self):
            return np.full(len(codes), np.nan)
        return np.where(codes == NONE, np.nan, times - self.details["time"][self._tasks.values["last"][codes]])

    def batch(self, rows: Any = slice(None)) -> Batch:
        labels = self.labels
        own = [labels[code] for code in self.tasks[rows].tolist()]
        return Batch(self.X[rows], self.y[rows], own, self.details[rows], self.missing[rows], self.ids[rows])

    def as_given(self, rows: np.ndarray) -> Batch:
        """Copies of the rows at these positions, with NaN where a feature was missing, and their target as y."""
        batch = self.batch(rows)
        batch.X[batch.missing] = np.nan
        batch.y[:] = batch.details["target"]
        return batch

    def append(self, batch: Batch) -> None:
        start = len(self)
        rows = np.zeros(len(batch), _ROW)
        rows["task"] = [self.codes.setdefault(label, len(self.codes)) for label in batch.labels]
        self._X = self._X.plus(batch.X)
        self._y = self._y.plus(batch.y)
        self._details = self._details.plus(batch.details)
        self._missing = self._missing.plus(batch.missing)
        self._ids = self._ids.plus(batch.ids) if start else Growing(batch.ids.copy())  # the first rows set the width
        self._rows = self._rows.plus(rows)
        if new := len(self.codes) - len(self._tasks.values):
            self._tasks = self._tasks.plus(np.zeros(new, _TASK))
        self.slots = _link(self._rows.values, self.details, self._tasks.values, start, self.slots)
