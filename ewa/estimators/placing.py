"""What becomes of each new row: it is learned, replaces the row that it corrects, or is passed over.

A row replaces only itself. Where it is not clear which row that is, the whole call is refused.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from ewa.estimators import keys
from ewa.estimators.keys import RowKey
from ewa.estimators.known_rows import TASK, TIME, Key, KnownRows, have_the_same_values
from ewa.estimators.repeats import second_copy, sent_before
from ewa.estimators.state import State
from ewa.model.history import NONE, Batch
from ewa.tables.messages import quoted

NEW = "new"
REPLACED = "replaced"
UNCHANGED = "unchanged"
TOO_OLD = "too old"
NO_WEIGHT = "no weight"
NO_Y = "no y"
RowName = Callable[[int], str]  # for a message, such as "row 3" or "sales.csv, line 5"


class Rules(NamedTuple):
    key: Any  # the estimator's setting
    time_is_named: bool
    is_table: bool  # or else it is one row of a stream, which no hash can tell from an earlier one


class Placement(NamedTuple):
    """Arrays over the new rows."""

    status: np.ndarray
    replaced: np.ndarray  # the position among the known rows of the one that each replaces, or NONE
    weights: np.ndarray  # a row that came without one has that of the row that it replaces, or 1
    is_copy: np.ndarray  # of another line of the same table
    is_repeat: np.ndarray  # of a learned row, though there is no key
    may_repeat: np.ndarray  # a learned row, and is learned beside it
    is_stray: np.ndarray  # whether it repeats a key among a model's first rows, and is learned beside the other

    @classmethod
    def all_new(cls, rows: Batch) -> "Placement":
        status = np.where(np.isnan(rows.y), NO_Y, NEW).astype(f"U{len(UNCHANGED)}")
        return cls(status, np.full(len(rows), NONE), rows.details["weight"].copy(), *np.zeros((4, len(rows)), bool))

    def put(self, rows: np.ndarray, found: "Placement") -> None:
        """Write what was found for these rows."""
        for whole, part in zip(self, found, strict=True):
            whole[rows] = part

    def of(self, rows: Any) -> "Placement":
        return Placement(*(part[rows] for part in self))

    @property
    def is_learned(self) -> np.ndarray:
        return ((self.status == NEW) | (self.status == REPLACED)) & (self.weights > 0)

    @property
    def is_left_out(self) -> np.ndarray:
        return ((self.status == NO_WEIGHT) | (self.status == REPLACED)) & (self.weights == 0)


def place(state: State, rows: Batch, rules: Rules, name_of: RowName) -> Placement:
    """The rows' weights are NaN if none were given."""
    placement = Placement.all_new(rows)
    status = placement.status
    asking = np.flatnonzero((status == NEW) & rows.details["has_key"])
    if state.schema is not None and rules.key is not None and len(asking):
        known = KnownRows(state.history, state.left_out, state.schema)
        placement.put(asking, _identified(known, state, rows[asking], rules, lambda row: name_of(int(asking[row]))))
    placement.weights[np.isnan(placement.weights)] = 1.0
    if state.forgotten:
        times = rows.times
        is_too_old = (times <= state.history.details["time"].min()) & (times < state.history.latest_time)
        status[(status == NEW) & is_too_old] = TOO_OLD
    status[(status == NEW) & (placement.weights == 0)] = NO_WEIGHT
    return placement


def _identified(known: KnownRows, state: State, rows: Batch, rules: Rules, name_of: RowName) -> Placement:
    placement = Placement.all_new(rows)
    key: RowKey | None
    if names := keys.key_columns(rules.key):
        key = RowKey(keys.declared_key(names, known.schema), is_declared=True)
        _require_values(known, rows, key.columns, name_of)
    elif _are_plainly_new(known, rows):
        return placement
    else:
        key = keys.shown_key(known, rows, time_is_named=rules.time_is_named)

    has_key = np.zeros(len(rows), bool)
    if key is not None:
        has_key = rows.details["is_dated"] if TIME in key.columns else ~has_key
        keyed = np.flatnonzero(has_key)
        is_first = not names and len(known.history) <= len(known.history.codes)
        matching = _Matching(known, rows[keyed], key, lambda row: name_of(int(keyed[row])))
        placement.put(keyed, matching.placed(allow_strays=is_first))
    if rules.is_table and not has_key.all():
        placement.is_copy[~has_key] = second_copy(known, rows)[~has_key]
        if len(known.history):
            repeats = sent_before(known, state.tables, rows, has_forgotten=bool(state.forgotten))
            placement.is_repeat[:] = repeats.is_certain & ~has_key
            placement.may_repeat[:] = repeats.is_possible & ~has_key
        placement.status[placement.is_repeat | placement.is_copy] = UNCHANGED
    return placement


def _are_plainly_new(known: KnownRows, rows: Batch) -> bool:
    """Whether each task's rows come after its last, at times of their own, and no other column could object."""
    history = known.history
    schema = known.schema
    dates = sum(feature.type in ("date", "datetime") for feature in schema.features if feature not in schema.time)
    if schema.identifiers or dates or known.left_out is not None or not rows.details["is_dated"].all():
        return False
    has_earlier_row = history.time_since_last_row(history.codes_of(rows.labels), rows.times) <= 0
    is_in_order = not len(history) or history.details["time"].max() == history.latest_time
    return is_in_order and not has_earlier_row.any() and pd.Index(known.hashes(rows, (TASK, TIME))).is_unique


def _require_values(known: KnownRows, rows: Batch, key: Key, name_of: RowName) -> None:
    for name in key:
        if not (has_value := keys.has_column(known, rows, name)).all():
            column = _in_words(known, (name,))
            raise ValueError(f"{name_of(int(has_value.argmin()))} has no {column}, which is a part of the key")


def _in_words(known: KnownRows, key: Key) -> str:
    columns = {TASK: known.schema.task_columns, TIME: tuple(feature.name for feature in known.schema.time)}
    return " and ".join(quoted(one) for name in key for one in columns.get(name, (name,))) or "task"


class _Matching:
    """New rows against the known ones under one key."""

    def __init__(self, known: KnownRows, rows: Batch, key: RowKey, name_of: RowName) -> None:
        self._known = known
        self._rows = rows
        self._key = key
        self._name_of = name_of
        self._hashes = known.hashes(rows, key.columns)
        self._words = _in_words(known, key.columns)

    def placed(self, *, allow_strays: bool) -> Placement:
        known = self._known
        rows = self._rows
        is_copy = np.zeros(len(rows), bool)
        if not pd.Index(self._hashes).is_unique:
            lines = pd.DataFrame({"row": known.hashes(rows, known.whole_row), "weight": rows.details["weight"]})
            is_copy = lines.duplicated().to_numpy()
        pairs = known.pairs(rows, self._key.columns)
        pairs = pairs[~is_copy[pairs.new]]
        same = pairs[have_the_same_values(known.at(pairs.old.to_numpy()), rows[pairs.new.to_numpy()])]
        is_open = ~is_copy & ~np.isin(np.arange(len(rows)), same.new)
        changed = pairs[is_open[pairs.new] & ~pairs.old.isin(same.old)]

        self._check_rivals(pairs, is_open)
        is_stray = self._strays(is_open, changed, same)
        if is_stray.any() and not allow_strays:
            self._refuse_two_rows(int(is_stray.argmax()), is_copy)
        self._check_replacements(changed)

        status = np.where(is_open, NEW, UNCHANGED)
        replaced = np.full(len(rows), NONE)
        weights = rows.details["weight"].copy()
        status[changed.new] = REPLACED
        replaced[changed.new] = changed.old
        if np.isnan(weights).any():
            weights[changed.new] = known.at(changed.old.to_numpy()).details["weight"]
        placement = Placement.all_new(rows)
        return placement._replace(status=status, replaced=replaced, weights=weights, is_copy=is_copy, is_stray=is_stray)

    def _strays(self, is_open: np.ndarray, changed: pd.DataFrame, same: pd.DataFrame) -> np.ndarray:
        """The rows that share their key with another line of the table, which has other values."""
        is_stray = np.isin(self._hashes, self._hashes[same.new]) & ~np.isin(np.arange(len(is_open)), changed.new)
        is_stray[is_open] |= pd.Index(self._hashes[is_open]).duplicated()
        return is_stray & is_open

    def _check_rivals(self, pairs: pd.DataFrame, is_open: np.ndarray) -> None:
        for rival in self._key.rivals:
            both = pd.concat([pairs, self._known.pairs(self._rows, rival)])
            disputed = both.new[~both.duplicated(keep=False).to_numpy() & is_open[both.new]]
            if len(disputed):
                self._refuse(
                    int(disputed.min()),
                    f"is one row by its {self._words} and another by its {_in_words(self._known, rival)}, so it is not "
                    "clear what it corrects, if anything",
                )

    def _check_replacements(self, changed: pd.DataFrame) -> None:
        is_certain = self._key.is_certain & ~(self._rows.times[changed.new] >= self._key.certain_before)
        if not is_certain.all():
            self._refuse(
                int(changed.new[~is_certain].min()),
                f"has the {self._words} of a learned row, but other values. The table does not show whether it "
                "corrects that row or is a further one",
            )
        if not self._key.is_declared:
            self._check_levels(changed.new.to_numpy())
        if (is_doubled := changed.new.duplicated()).any():
            self._refuse(
                int(changed.new[is_doubled].min()),
                f"has the {self._words} of several learned rows, so it is not clear which it corrects. To replace "
                "them all, remove them first",
            )

    def _check_levels(self, replacing: np.ndarray) -> None:
        """A first row of coffee, in a table that held only tea, may well be a further row."""
        schema = self._known.schema
        history = self._known.history
        for feature in schema.features if len(replacing) else ():
            if feature.type != "category":
                continue
            span = schema.spans[feature.name]
            is_unseen = ~(history.X[:, span] == 1).any(axis=0)
            has_new_level = (self._rows.X[replacing, span][:, is_unseen] == 1).any(axis=1)
            if has_new_level.any():
                self._refuse(
                    int(replacing[has_new_level].min()),
                    f"has the {self._words} of a learned row, and a new value of {quoted(feature.name)}. The table "
                    "does not show whether it corrects that row or is a further one",
                )

    def _refuse_two_rows(self, row: int, is_copy: np.ndarray) -> NoReturn:
        is_other = (self._hashes == self._hashes[row]) & ~is_copy & (np.arange(len(is_copy)) != row)
        other = self._name_of(int(is_other.argmax()))
        self._refuse(row, f"has the {self._words} of {other}, but other values. If one of them is wrong, leave it out")

    def _refuse(self, row: int, complaint: str) -> NoReturn:
        raise ValueError(f"{self._name_of(row)} {complaint}. {keys.advice(self._known.schema)}")
