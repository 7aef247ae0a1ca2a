"""Which rows were sent before, where no key identifies a row.

Two rows that are alike in every column may be two events, as in a survey of yes and no. So rows count as sent again
only if the table begins with an earlier one, or with all the learned rows of the last dates, which a hash shows; or if
the model has never seen two rows alike, and far too many of the new ones are like learned ones.
"""

import hashlib
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ewa.estimators.known_rows import KnownRows
from ewa.model.history import NONE, Batch

_MOST_TABLES = 2000  # whose hashes are kept
_RECENT = 5000  # learned rows, which show whether rows are ever alike
_MOST_ALIKE = 1e-3  # the share of them that may be, as a stray doubled line is
_BY_CHANCE = 1e-6  # the probability at which chance is ruled out: wrongly, once in a century of hourly tables
_FEWEST_CHANGES = 20  # of y from one row to the next, which as coin flips have that probability
_FEWEST_ROWS, _FEWEST_VALUES = 20, 3  # to show that rows are never alike: so many learned, or so many values of y
_FEWEST_DATES = 3  # whose rows, if they are all alike again, are no quiet days that happen to agree


class Repeats(NamedTuple):
    """Flags for a table's rows."""

    is_certain: np.ndarray
    is_possible: np.ndarray  # it is a part of an earlier table that is too plain to be told from a new one


def with_table(tables: np.ndarray | None, known: KnownRows, rows: Batch) -> np.ndarray:
    """The numbers of rows and the hashes of the tables that were learned, with these rows as the last."""
    fingerprints = known.hashes(rows, known.whole_row)[_sent_order(rows)]
    entry = np.array([[len(rows), *_hashes_of_heads(fingerprints, [len(rows)])]], np.uint64)
    return entry if tables is None else np.vstack([tables, entry])[-_MOST_TABLES:]


def sent_before(known: KnownRows, tables: np.ndarray | None, rows: Batch, *, has_forgotten: bool) -> Repeats:
    order = _sent_order(rows)
    history = known.history
    is_matched = np.zeros(len(rows), bool)
    is_matched[order] = known.alike(rows[order], known.whole_row) != NONE
    if not (is_matched.any() or has_forgotten):
        return Repeats(is_matched, is_matched)
    recent = known.at(np.arange(len(history))[-_RECENT:])
    alike = int(pd.Index(known.hashes(recent, known.whole_row)).duplicated().sum())
    are_distinctive = alike <= _MOST_ALIKE * len(recent)
    later_rows = len(recent) - len(set(recent.labels))
    chance = min((alike + 1) / (later_rows + 1) * len(history) / len(recent), 1.0)  # of being like some learned row
    is_overlap = are_distinctive and bdtrc(is_matched.sum() - 1, len(rows), chance) < _BY_CHANCE

    head = order[: _rows_of_earlier_tables(known, tables, rows[order])]
    y = rows.y[head]
    is_varied = (
        np.count_nonzero(np.diff(y)) >= _FEWEST_CHANGES or len(np.unique(rows.details["time"][head])) >= _FEWEST_DATES
    )
    is_distinctive = are_distinctive and (later_rows >= _FEWEST_ROWS or len(np.unique(y)) >= _FEWEST_VALUES)
    is_in_head = np.isin(np.arange(len(rows)), head)
    is_in_head &= is_matched | has_forgotten  # a row that was removed is learned again
    is_certain = (is_in_head & (is_varied or is_distinctive)) | (is_matched & is_overlap)
    return Repeats(is_certain, is_in_head & ~is_certain & (len(head) > 1))


def second_copy(known: KnownRows, rows: Batch) -> np.ndarray:
    """Flags for the second half of a table that holds the same rows twice over, and no other two alike."""
    is_copy = np.zeros(len(rows), bool)
    if len(rows) % 2 or len(rows) < _FEWEST_ROWS:
        return is_copy
    first, second = np.split(np.argsort(rows.details["number"]), 2)
    if np.array_equal(rows.y[first], rows.y[second]):
        fingerprints = known.hashes(rows, known.whole_row)
        is_copy[second] = (
            np.array_equal(fingerprints[first], fingerprints[second]) and pd.Index(fingerprints[first]).is_unique
        )
    return is_copy


def _sent_order(rows: Batch) -> np.ndarray:
    """By time, and within a date as they were given."""
    return np.lexsort((rows.details["number"], rows.details["time"]))


def _rows_of_earlier_tables(known: KnownRows, tables: np.ndarray | None, rows: Batch) -> int:
    """How many rows at the start repeat an earlier table, or several in turn.

    The learned rows from the first one's time on count as a table too.
    """
    fingerprints = known.hashes(rows, known.whole_row)
    since = np.flatnonzero(known.history.details["time"] >= rows.details["time"][0])
    if 0 < len(since) <= len(rows):
        tables = with_table(tables, known, known.at(since))
    if tables is None:
        return 0
    earlier = set(map(tuple, tables.tolist()))
    done = 0
    while True:
        lengths = sorted({length for length, _ in earlier if length <= len(fingerprints) - done})
        heads = earlier.intersection(zip(lengths, _hashes_of_heads(fingerprints[done:], lengths), strict=True))
        if not heads:
            return done
        earlier.remove(longest := max(heads))
        done += longest[0]


def _hashes_of_heads(fingerprints: np.ndarray, lengths: list[int]) -> list[int]:
    """Of the first so many rows, for each of these increasing numbers."""
    running = hashlib.blake2b(digest_size=8)
    hashes = []
    for start, end in zip([0, *lengths], lengths, strict=False):
        running.update(fingerprints[start:end].tobytes())
        hashes.append(int.from_bytes(running.digest(), "little"))
    return hashes
