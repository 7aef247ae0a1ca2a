"""What the commands remember of each row that a model learned: enough to know it again, and to write the report.

It is kept in the model's `metadata_`, so that the model and its journal are saved in one step.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ewa.cli.learner import Learner
from ewa.scores import Record
from ewa.tables import Dataset, Schema, Table
from ewa.tables.labels import cell_labels
from ewa.tables.matching import spelling

_KEY = "ewa journal"
_ARRAYS = ("fingerprints", "y", "tasks", "times", "forecasts")


@dataclass(frozen=True, eq=False)
class Entries:
    """Arrays over rows."""

    fingerprints: np.ndarray
    y: np.ndarray
    tasks: np.ndarray  # as text, which is empty for the one unnamed task
    times: np.ndarray
    forecasts: np.ndarray  # as `Learner` makes them; NaN for a row that was learned outside the commands

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray) -> "Entries":
        return Entries(*(getattr(self, name)[rows] for name in _ARRAYS))

    def record(self, schema: Schema) -> Record:
        classes = len(schema.classes or ())
        predictions = self.forecasts if classes > 2 else self.forecasts[:, 0]
        intervals = None if classes else self.forecasts[:, 1:]
        tasks = self.tasks if (self.tasks != "").any() else None
        record = Record(self.y, predictions, tasks, intervals, bool(classes))
        if not schema.time or np.isnan(self.times).all():
            return record
        dates = schema.shown_times(self.times).tz_localize(None).to_numpy() if schema.has_calendar else None
        return replace(record, times=self.times, dates=dates)


@dataclass(frozen=True, eq=False)
class Journal:
    entries: Entries  # one for each row learned, by its number
    ends: list[int]  # of the rows that came in each table
    identifying: list[str]  # the columns that, with the task, the features and y, make a row's fingerprint

    @classmethod
    def of(cls, learner: Learner) -> "Journal":
        """With the rows that the model learned outside the commands, as far as it remembers them."""
        saved = learner.first.metadata_.get(_KEY)
        journal = cls.empty(learner.width, [])
        if saved is not None:
            tasks = np.array(saved["labels"], dtype=object)[saved["tasks"]]
            entries = Entries(**{name: saved[name] for name in _ARRAYS} | {"tasks": tasks})
            journal = cls(entries, list(saved["ends"]), list(saved["identifying"]))
        if len(journal.entries) == learner.first.n_samples_seen_:
            return journal
        rows = _remembered(learner)
        rows = rows[rows.lines >= len(journal.entries)]
        return journal.plus(_entries(rows, learner.width), rows.lines, learner.first.n_samples_seen_)

    @classmethod
    def empty(cls, width: int, identifying: list[str]) -> "Journal":
        return cls(_blank(0, width), [], identifying)

    def plus(self, entries: Entries, numbers: np.ndarray, total: int) -> "Journal":
        """With these entries at these numbers, among so many rows in all."""
        later = _blank(total - len(self.entries), entries.forecasts.shape[1])
        arrays = {name: np.concatenate([getattr(self.entries, name), getattr(later, name)]) for name in _ARRAYS}
        for name, array in arrays.items():
            array[numbers] = getattr(entries, name)
        return replace(self, entries=Entries(**arrays), ends=[*self.ends, total] if len(later) else self.ends)

    def keep_in(self, learner: Learner) -> None:
        codes, labels = pd.factorize(self.entries.tasks)
        learner.first.metadata_[_KEY] = {name: getattr(self.entries, name) for name in _ARRAYS} | {
            "tasks": codes.astype(np.int32),
            "labels": list(labels),
            "ends": self.ends,
            "identifying": self.identifying,
        }


def table_entries(table: Table, dataset: Dataset, identifying: list[str], width: int) -> Entries:
    """For each of a table's rows, with no forecast yet."""
    assert dataset.schema is not None
    entries = _entries(dataset, width)
    features = {table.find(name) for name in dataset.schema.spans}
    for name in identifying:
        if (column := table.find(name)) and column not in features:
            codes, labels = cell_labels(column)
            entries.fingerprints[:] += _hashes(name, np.array(labels, dtype=object))[codes]
    return entries


def _entries(dataset: Dataset, width: int) -> Entries:
    """A feature that is 0 or missing adds nothing to a fingerprint, which so stays the same when levels are added."""
    assert dataset.schema is not None
    blank = _blank(len(dataset), width)
    tasks = blank.tasks
    if dataset.tasks is not None:
        codes, labels = pd.factorize(dataset.tasks)
        tasks = np.array([*map(spelling, labels), ""], dtype=object)[codes]
    fingerprints = _hashes("task", tasks) + _hashes("y", dataset.y + 0.0)
    for place, span in enumerate(dataset.schema.spans.values()):
        for part, column in enumerate(dataset.X[:, span].T):
            fingerprints += _hashes(f"{place}:{part}", column) * (np.abs(column) > 0)
    times = blank.times if dataset.times is None else dataset.times
    return replace(blank, fingerprints=fingerprints, y=dataset.y, tasks=tasks, times=times)


def _hashes(name: str, values: np.ndarray) -> np.ndarray:
    salt = pd.util.hash_array(np.array([name], dtype=object))
    return pd.util.hash_array(pd.util.hash_array(np.ascontiguousarray(values)) ^ salt)


def _blank(rows: int, width: int) -> Entries:
    return Entries(
        fingerprints=np.zeros(rows, np.uint64),
        y=np.full(rows, np.nan),
        tasks=np.full(rows, "", dtype=object),
        times=np.full(rows, np.nan),
        forecasts=np.full((rows, width), np.nan),
    )


def _remembered(learner: Learner) -> Dataset:
    """With a class as its position in the schema."""
    rows = learner.first.remembered(filled=False)
    if len(learner.classes) > 2:
        classes = np.zeros(learner.first.n_samples_seen_)
        for position, one in enumerate(learner.estimators):
            own = one.remembered()
            classes[own.lines[own.y == 1]] = position
        return replace(rows, y=classes[rows.lines])
    return rows if learner.classes == sorted(learner.classes) else replace(rows, y=1 - rows.y)
