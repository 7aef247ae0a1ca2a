"""What identifies a row: the columns that the user declares, or else those that the table shows.

The table shows a key in two ways. In a *panel*, each task has one row at each of evenly spaced times. Or a column of
IDs differs in every row. Columns that merely have not repeated yet, such as the shop and the day of rare orders, are a
*doubtful* key: it finds a row that is sent again, but replaces none. Rows with neither are *events*.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ewa.estimators.known_rows import TASK, TIME, Key, KnownRows, task_hashes
from ewa.model.history import Batch
from ewa.tables import Schema
from ewa.tables.identity import UNKNOWN
from ewa.tables.messages import listed
from ewa.tables.table import name_key
from ewa.tables.times import STAMP_NAME

AUTO = "auto"
_FEWEST_LATER_ROWS = 20  # that follow another of their task, before rows that do not repeat a key show anything
_MOST_STRAY = 0.02  # the share of the rows that may repeat a key by mistake
_FEWEST_DOUBLED = 5  # lines that are copies, from which a table with a doubtful key was doubled, and holds no events
_LEEWAY = 1.25  # the ratio within which two gaps are the same: months differ in length, and so do their halves
_EVEN = 0.6  # the share of a panel's gaps that are the usual one. Five working days have 0.8, and random events 0.15
_RECENT = 5000  # learned rows that are looked at, or three for each task if that is more


class RowKey(NamedTuple):
    columns: Key
    is_certain: bool = True
    is_declared: bool = False
    rivals: tuple[Key, ...] = ()  # other columns that identify the rows so far, and must agree
    certain_before: float = np.inf  # a time, from which a young panel's rows may yet turn out to be events


def key_columns(key: Any) -> list[str]:
    """The names in an estimator's `key`. There are none in "auto" and in None."""
    is_list = isinstance(key, list | tuple)
    if not is_list and (key is None or key == AUTO):
        return []
    names = list(key) if is_list else [key]
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"key must be 'auto', None, or the name of a column or a list of them, not {key!r}")
    return names


def choices(schema: Schema) -> list[str]:
    """The columns that a key may be made of, with the likely ones first."""
    likely = [one for one in schema.features if one.type in ("date", "datetime", "time", "category")]
    others = (*schema.time, *schema.identifiers, *likely, *schema.features)
    return list(dict.fromkeys([*schema.task_columns, *(feature.name for feature in others)]))


def advice(schema: Schema) -> str:
    """The end of a refusal."""
    return (
        "Nothing was changed. Name the columns that identify a row with key= in Python or with --key, choosing from "
        f"{listed(choices(schema), 8)}. If every row is a new event, give key=None or --key none"
    )


def declared_key(names: list[str], schema: Schema) -> Key:
    """A key with a date in it is one within each task."""
    known = {name_key(name): name for name in choices(schema)}
    if unknown := [name for name in names if name_key(name) not in known]:
        raise ValueError(
            f"the model has not kept the column {listed(unknown)}, so that cannot be its key. Choose from "
            f"{listed(choices(schema), 8)}, or train again with that key"
        )
    roles = dict.fromkeys(schema.task_columns, TASK) | {feature.name: TIME for feature in schema.time}
    key = [roles.get(known[name_key(name)], known[name_key(name)]) for name in names]
    has_date = TIME in key or any(name in key for name in _other_dates(schema))
    return tuple(dict.fromkeys([TASK] * has_date + key))


def has_column(known: KnownRows, rows: Batch, name: str) -> np.ndarray:
    """Whether each row has a value in this column of a key."""
    if name == TASK:
        return np.ones(len(rows), bool)
    if name == TIME:
        return rows.details["is_dated"]
    if name in known.identifiers:
        return rows.ids[:, known.identifiers.index(name)] != UNKNOWN
    return ~rows.missing[:, known.schema.spans[name].start]


def shown_key(known: KnownRows, rows: Batch, *, time_is_named: bool) -> RowKey | None:
    """That which the learned rows and these show together. None for events."""
    schema = known.schema
    evidence = _Evidence(known, rows)
    ids = [one.name for one in schema.identifiers if one.type == "category" and has_column(known, rows, one.name).all()]
    unique_ids = [key for name in ids if (key := evidence.first_unique([(name,), (TASK, name)]))]
    dates = [] if time_is_named else [name for name in _other_dates(schema) if not STAMP_NAME.search(name)]
    unique_dates = [key for name in dates if (key := evidence.first_unique([(TASK, name)]))]
    if schema.time and evidence.is_panel():
        young_from = np.inf if evidence.is_mature else known.history.latest_time
        return RowKey((TASK, TIME), rivals=(*unique_ids, *unique_dates), certain_before=young_from)
    if schema.time and unique_ids:
        return RowKey((TASK, TIME, *(key[-1] for key in unique_ids)), rivals=tuple(unique_ids))
    doubtful = [*unique_ids, *unique_dates]
    if schema.time and len(evidence.gaps):
        doubtful.insert(0, (TASK, TIME))
    if schema.time and evidence.is_mature:
        doubtful.append((TASK, TIME, *ids, *(one.name for one in schema.features if one.type == "category")))
    return next((RowKey(key, is_certain=False) for key in doubtful if evidence.never_repeats(key)), None)


def _other_dates(schema: Schema) -> list[str]:
    times = {feature.name for feature in schema.time}
    others = (*schema.identifiers, *schema.features)
    return [one.name for one in others if one.type in ("date", "datetime") and one.name not in times]


class _Evidence:
    """The latest learned rows, and the new ones without their copies. Each side's repeats are counted apart."""

    def __init__(self, known: KnownRows, rows: Batch) -> None:
        history = known.history
        first = max(len(history) - max(_RECENT, 3 * len(history.codes)), 0)
        self._known = known
        self._old = known.at(first + np.flatnonzero(history.details["has_key"][first:]))
        is_copy = pd.Index(known.hashes(rows, known.whole_row)).duplicated()
        self._new = rows[np.flatnonzero(~is_copy)]
        self._copies = int(is_copy.sum())
        self._model_is_mature = len(history) - len(history.codes) >= _FEWEST_LATER_ROWS
        self.is_mature = self._model_is_mature or len(self._new) - len(set(rows.labels)) >= _FEWEST_LATER_ROWS

    @cached_property
    def gaps(self) -> np.ndarray:
        """Between a task's successive dates."""
        tasks = task_hashes(self._old.labels + self._new.labels)
        times = np.append(self._old.times, self._new.times)
        order = np.lexsort((times, tasks))
        gaps = np.diff(times[order])[np.diff(tasks[order]) == 0]
        return gaps[gaps > 0]

    def is_panel(self) -> bool:
        if not len(self.gaps):
            return False
        ratios = self.gaps / np.quantile(self.gaps, 0.5, method="lower")
        is_even = np.mean((ratios > 1 / _LEEWAY) & (ratios < _LEEWAY)) > _EVEN
        return bool(is_even and self._is_unique((TASK, TIME)))

    def first_unique(self, keys: Iterable[Key]) -> Key | None:
        return next((key for key in keys if self.is_mature and self._is_unique(key)), None)

    def never_repeats(self, key: Key) -> bool:
        are_copies_events = 0 < self._copies < _FEWEST_DOUBLED
        return not (self._repeats(self._old, key) or self._repeats(self._new, key) or are_copies_events)

    def _is_unique(self, key: Key) -> bool:
        """But for a few strays. Once the learned rows show that, no table can undo it."""
        parts = [self._old] if self._model_is_mature else [self._old, self._new]
        strays = max(_MOST_STRAY * sum(map(len, parts)), 1) if self.is_mature else 0
        return sum(self._repeats(rows, key) for rows in parts) <= strays

    def _repeats(self, rows: Batch, key: Key) -> int:
        if not len(rows):
            return 0
        hashes = self._known.hashes(rows, key)
        return int(pd.Index(hashes[rows.details["is_dated"]] if TIME in key else hashes).duplicated().sum())
