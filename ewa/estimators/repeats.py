"""Which rows were sent before, where no key identifies a row.

Two rows that are alike in every column may be two events, as in a survey of yes and no. So rows count as sent again
only if the table begins with an earlier one, which its hash shows; or if the model has never seen two rows alike, and
far too many of the new ones are like learned ones.
"""

import hashlib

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


def with_table(tables: np.ndarray | None, known: KnownRows, rows: Batch) -> np.ndarray:
    """The numbers of rows and the hashes of the tables that were learned, with these rows as the last."""
    fingerprints = known.hashes(rows, known.whole_row)[_sent_order(rows)]
    entry = np.array([[len(rows), *_hashes_of_heads(fingerprints, [len(rows)])]], np.uint64)
    return entry if tables is None else np.vstack([tables, entry])[-_MOST_TABLES:]


def sent_before(known: KnownRows, tables: np.ndarray | None, rows: Batch, *, has_forgotten: bool) -> np.ndarray:
    """A flag for each row."""
    is_matched, history = known.alike(rows, known.whole_row) != NONE, known.history
    if not (is_matched.any() or has_forgotten):
        return is_matched
    recent = known.at(np.arange(len(history))[-_RECENT:])
    alike = int(pd.Index(known.hashes(recent, known.whole_row)).duplicated().sum())
    are_distinctive = alike <= _MOST_ALIKE * len(recent)
    later_rows = len(recent) - len(set(recent.labels))
    chance = min((alike + 1) / (later_rows + 1) * len(history) / len(recent), 1.0)  # of being like some learned row
    is_overlap = are_distinctive and bdtrc(is_matched.sum() - 1, len(rows), chance) < _BY_CHANCE

    order = _sent_order(rows)
    head = order[: _rows_of_earlier_tables(known, tables, known.hashes(rows, known.whole_row)[order])]
    y = rows.y[head]
    is_varied = np.count_nonzero(np.diff(y)) >= _FEWEST_CHANGES
    is_distinctive = are_distinctive and (later_rows >= _FEWEST_ROWS or len(np.unique(y)) >= _FEWEST_VALUES)
    is_in_head = np.isin(np.arange(len(rows)), head) & (is_varied or is_distinctive)
    return (
        is_in_head & (is_matched | has_forgotten) | is_matched & is_overlap
    )  # a row that was removed is learned again


def _sent_order(rows: Batch) -> np.ndarray:
    """By time, and within a date as they were given."""
    return np.lexsort((rows.details["number"], rows.details["time"]))


def _rows_of_earlier_tables(known: KnownRows, tables: np.ndarray | None, fingerprints: np.ndarray) -> int:
    """How many rows at the start repeat an earlier table, or several in turn. All the learned rows count as one too."""
    if len(fingerprints) >= len(known.history):
        tables = with_table(tables, known, known.at(np.arange(len(known.history))))
    if tables is None:
        return 0
    earlier, done = set(map(tuple, tables.tolist())), 0
    while True:
        lengths = sorted({length for length, _ in earlier if length <= len(fingerprints) - done})
        heads = earlier.intersection(zip(lengths, _hashes_of_heads(fingerprints[done:], lengths), strict=True))
        if not heads:
            return done
        earlier.remove(longest := max(heads))
        done += longest[0]


def _hashes_of_heads(fingerprints: np.ndarray, lengths: list[int]) -> list[int]:
    """Of the first so many rows, for each of these increasing numbers."""
    running, hashes = hashlib.blake2b(digest_size=8), []
    for start, end in zip([0, *lengths], lengths, strict=False):
        running.update(fingerprints[start:end].tobytes())
        hashes.append(int.from_bytes(running.digest(), "little"))
    return hashes
