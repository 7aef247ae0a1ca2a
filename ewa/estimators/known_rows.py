"""Finding rows among those that a model knows, by hashes of some of their columns.

A *key* is a tuple of columns: `TASK`, `TIME`, `TARGET`, or the name of an identifier or a feature. The known rows are
the history's, and after them those that were left out for their weight.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ewa.model.history import NONE, Batch, History
from ewa.tables import Schema
from ewa.tables.matching import spelling

Key = tuple[str, ...]
TASK = "(task)"
TIME = "(time)"
TARGET = "(target)"
_LOST_BITS = 12  # of a number's 52, which a way through a text file may have changed
_SAME_VALUE = 1e-12  # relative: as much


def _rounded(values: np.ndarray) -> np.ndarray:
    """The numbers' leading bits, with one pattern for any NaN, and one for 0 and -0."""
    bits = np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
    return (bits + np.uint64(1 << (_LOST_BITS - 1))) >> np.uint64(_LOST_BITS)


def _salted(name: str, values: np.ndarray) -> np.ndarray:
    salt = pd.util.hash_array(np.array([name], object), categorize=False)
    return pd.util.hash_array(np.ascontiguousarray(values) ^ salt)


def task_hashes(labels: list) -> np.ndarray:
    codes, distinct = pd.factorize(np.fromiter(labels, object), use_na_sentinel=False)
    return pd.util.hash_array(np.array([spelling(label) for label in distinct], object), categorize=False)[codes]


def feature_hashes(X: np.ndarray, names: list[str]) -> np.ndarray:
    """A 0 adds nothing, so a row's hash stays when a category gains levels. The order of the columns is nothing."""
    hashes = np.zeros(len(X), np.uint64)
    for name, column in zip(names, X.T, strict=True):
        hashes += _salted(name, _rounded(column)) * (np.abs(column) > 0)
    return hashes


def have_the_same_values(first: Batch, second: Batch) -> np.ndarray:
    """Row by row: the task, the time, the features and the target, and the weight where the second has one."""
    before, now = [np.column_stack([rows.X, rows.y]) for rows in (first, second)]
    is_same = np.isclose(before, now, rtol=_SAME_VALUE, atol=0.0, equal_nan=True).all(axis=1)
    is_same &= np.isclose(first.times, second.times, rtol=0.0, atol=0.0, equal_nan=True)
    is_same &= task_hashes(first.labels) == task_hashes(second.labels)
    weights = second.details["weight"]
    return is_same & (np.isnan(weights) | np.isclose(first.details["weight"], weights, rtol=_SAME_VALUE, atol=0.0))


def paired_off(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each new hash, the position of a known one that equals it, or NONE. No known one serves twice."""

    def numbered(hashes: np.ndarray) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([hashes, pd.Series(hashes).groupby(hashes).cumcount()])

    return numbered(known).get_indexer(numbered(new))


@dataclass(frozen=True, eq=False)
class KnownRows:
    history: History
    left_out: Batch | None
    schema: Schema

    @property
    def identifiers(self) -> list[str]:
        return [feature.name for feature in self.schema.identifiers]

    @property
    def whole_row(self) -> Key:
        return tuple(dict.fromkeys([TASK, TIME, TARGET, *self.identifiers, *self.schema.spans]))

    def hashes(self, rows: Batch, key: Key) -> np.ndarray:
        total = np.zeros(len(rows), np.uint64)
        names = self.schema.feature_names
        spans = self.schema.spans
        for name in key:
            if name == TASK:
                total += _salted(name, task_hashes(rows.labels))
            elif name in (TIME, TARGET, *self.identifiers):
                total += _salted(name, self._column(rows, name))
            else:
                total += feature_hashes(rows.X[:, spans[name]], names[spans[name]])
        return total

    def at(self, positions: np.ndarray) -> Batch:
        """These known rows as they were given."""
        is_learned = positions < len(self.history)
        learned = self.history.as_given(positions[is_learned])
        if is_learned.all():
            return learned
        assert self.left_out is not None
        both = learned + self.left_out[positions[~is_learned] - len(self.history)]
        return both[np.argsort(np.argsort(~is_learned, kind="stable"))]

    def near(self, rows: Batch, key: Key) -> np.ndarray:
        """The positions of all known rows that have the key of one of these, and of few others. It copies no rows."""
        is_near = np.ones(len(self.history), bool)
        for name in [name for name in key if name != TASK][:2] if len(self.history) else ():
            is_near &= np.isin(self._column(self.history, name), self._column(rows, name))
        return np.append(np.flatnonzero(is_near), len(self.history) + np.arange(len(self.left_out or ())))

    def pairs(self, rows: Batch, key: Key) -> pd.DataFrame:
        """Each `new` row with each `old` one that has its key and may be replaced."""
        positions = self.near(rows, key)
        if not len(positions):
            return pd.DataFrame({"new": positions, "old": positions})
        old = self.at(positions)
        known = pd.DataFrame({"key": self.hashes(old, key), "old": positions})[old.details["has_key"]]
        new = pd.DataFrame({"key": self.hashes(rows, key), "new": np.arange(len(rows))})
        return new.merge(known)[["new", "old"]]

    def alike(self, rows: Batch, key: Key) -> np.ndarray:
        """For each row, the position of a known one with its key, or NONE. The latest are taken first, each once."""
        positions = self.near(rows, key)[::-1]
        if not len(positions):
            return np.full(len(rows), NONE)
        return np.append(positions, NONE)[paired_off(self.hashes(self.at(positions), key), self.hashes(rows, key))]

    def _column(self, rows: Batch | History, name: str) -> np.ndarray:
        """As whole numbers that are equal where the cells are. A feature's are those of its first part."""
        if name == TIME:
            return np.where(rows.details["is_dated"], rows.details["time"] + 0.0, np.inf).view(np.uint64)
        if name == TARGET:
            return _rounded(rows.details["target"])
        if name in self.identifiers:
            return rows.ids[:, self.identifiers.index(name)]
        first = self.schema.spans[name].start
        return _rounded(np.where(rows.missing[:, first], 0.0, rows.X[:, first]))
