"""The learners' past rows: adding to them, and keeping them short.

Each learner has a table of rows, whose last column is a weight, and an *entry* in the ledger that says how to read it.
Behind the table lies a second, of each row's *notes*, which the carrier may use as it likes.
"""

import math
from typing import Any

import numpy as np

from samplers._numba.interrupts import uninterrupted
from samplers._numba.jit import inline, lean_kernel, subroutine
from samplers._numba.pointers import address_of_array, table_at, try_to_lock
from samplers.checks import check_memory
from samplers.losses.energy import Energy, Term
from samplers.losses.table import NEGLIGIBLE
from samplers.online.settings import Settings

ON_SITES, ON_PARTICLES, LEAVING_SITES = range(3)  # which carrier has a learner
_BYTES_A_NUMBER = 8
_SPARE_ROWS = 16  # that gather between two compactions, beyond as many as the last one left
_SMALLEST_SCALE = 1e-30  # from which new rows' weights grow too large

HISTORY = np.dtype(  # the part of an entry that a copy or a file must have
    [
        ("rounds", np.int64),
        ("rows", np.int64),
        ("dropped", np.int64),  # rows so far, as negligible
        ("compact_at", np.int64),  # the number of rows at which the table is next shortened
        ("scale", np.float64),  # the energy is scale * the rows' weighted losses, so a discount touches no row
        ("rate", np.float64),  # of the last round
        ("carrier", np.int64),
        ("seed", np.int64),  # of whatever is made later, such as a cloud
    ]
)
ENTRY = np.dtype(
    [
        ("lock", np.int64),  # 1 while a thread works on the learner. It comes first, and so has the entry's address
        *HISTORY.descr,
        ("table", np.int64),  # its address
        ("capacity", np.int64),
        ("width", np.int64),
        ("note_width", np.int64),
        ("discount", np.float64),
        ("is_squared", np.int64),  # rows can then be reduced to dim + 1
        ("labels", np.int64),  # which y the loss takes, as `losses/table.py` numbers them
    ]
)
HISTORY_FIELDS = list(HISTORY.names or ())


class Past:
    def __init__(self, settings: Settings, note_width: int, seeds: np.ndarray, reserved_rows: int) -> None:
        """Before any round. Each table can hold the reserved rows, or more."""
        loss = self._loss = settings.loss
        self._width = loss.width
        self._note_width = note_width
        self.compacts = loss.is_squared or settings.discount < 1
        self.ledger = ledger = np.zeros(len(seeds), ENTRY)
        ledger["scale"] = ledger["rate"] = 1.0
        ledger["compact_at"] = _SPARE_ROWS + settings.prior.dim
        ledger["seed"] = seeds
        ledger["capacity"] = capacity = max(reserved_rows, _SPARE_ROWS)
        ledger[["width", "note_width", "discount"]] = loss.width, note_width, settings.discount
        ledger[["is_squared", "labels"]] = loss.is_squared, loss.labels
        memory = np.empty((len(seeds), capacity * (loss.width + note_width)))
        ledger["table"] = memory.ctypes.data + memory.strides[0] * np.arange(len(seeds))
        self._memory = list(memory)

    def rows(self, k: int, added: int = 0) -> np.ndarray:
        """A view of learner k's rows, and of so many more that a round has written."""
        return self._tables(self._memory[k])[0][: self.ledger["rows"][k] + added]

    def notes(self, k: int) -> np.ndarray:
        return self._tables(self._memory[k])[1][: self.ledger["rows"][k]]

    def energy(self, k: int) -> Energy:
        """Learner k's, as a value that later rounds do not change. Only a compaction changes rows that were written."""
        rows = self.rows(k).copy() if self.compacts else self.rows(k)
        return (
            Energy(Term(self._loss.with_rows(rows), float(self.ledger["scale"][k]), False)) if len(rows) else Energy()
        )

    def write(self, k: int, history: Any, rows: np.ndarray, notes: np.ndarray | float = 0.0) -> None:
        """Replace learner k's past."""
        if len(rows) > self.ledger["capacity"][k]:
            self._grow(np.array([k]), np.array([len(rows)]))
        self.ledger[HISTORY_FIELDS][k] = history
        self.rows(k)[:] = rows
        self.notes(k)[:] = notes

    def reserve(self, which: np.ndarray, more: np.ndarray | int) -> None:
        """Room for so many more rows in each of these learners' tables."""
        needed = self.ledger["rows"][which] + more
        is_short = needed > self.ledger["capacity"][which]
        if is_short.any():
            check_memory("the past rows", int(needed.max()), self._width)
            self._grow(which[is_short], needed[is_short])

    def compact(self, which: np.ndarray) -> None:
        """Where that is due, so that one more round leaves the rows as they are."""
        if self.compacts:
            _compact_all(self.ledger, which)

    @uninterrupted
    def _grow(self, which: np.ndarray, needed: np.ndarray) -> None:
        """The tables move, so no source may work on them meanwhile."""
        counts, addresses, capacities, locks = (self.ledger[name] for name in ("rows", "table", "capacity", "lock"))
        for k, count, length in zip(which.tolist(), counts[which].tolist(), needed.tolist(), strict=True):
            capacity = max(length, 2 * count)
            memory = np.empty(capacity * (self._width + self._note_width))
            _lock(self.ledger, k)
            for new, old in zip(self._tables(memory), self._tables(self._memory[k]), strict=True):
                new[: counts[k]] = old[: counts[k]]
            addresses[k] = memory.ctypes.data
            capacities[k] = capacity
            self._memory[k] = memory
            locks[k] = 0

    def _tables(self, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        capacity = len(memory) // (self._width + self._note_width)
        rows = memory[: capacity * self._width]
        notes = memory[capacity * self._width :]
        return rows.reshape(capacity, self._width), notes.reshape(capacity, self._note_width)


@inline
def lock(ledger: np.ndarray, k: int) -> int:
    """Returns the lock's address, for `call_and_unlock`."""
    address = address_of_array(ledger) + k * ledger.itemsize
    if not try_to_lock(address):
        raise RuntimeError("another thread is working on this learner: use it and its sources in one thread at a time")
    return address


@lean_kernel
def _lock(ledger: np.ndarray, k: int) -> None:
    lock(ledger, k)


@inline
def tables_of(entry: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows and their notes, with the spare room."""
    notes_address = entry.table + _BYTES_A_NUMBER * entry.capacity * entry.width
    return table_at(entry.table, entry.capacity, entry.width), table_at(notes_address, entry.capacity, entry.note_width)


@subroutine
def open_round(entry: Any, rows: np.ndarray, rate: float) -> tuple[int, float]:
    """Write a round's rows behind the past ones, where they count only once it is closed.

    `rate` scales the whole sum from now on. Returns how many rows have weight, and the share of the past that is kept.
    """
    kept = entry.discount * (rate / entry.rate if entry.rounds else 1.0)
    table = tables_of(entry)[0]
    weight = entry.width - 1
    added = 0
    for i in range(len(rows)):
        if rows[i, weight] > 0.0:
            for j in range(weight):
                table[entry.rows + added, j] = rows[i, j]
            table[entry.rows + added, weight] = rows[i, weight] * (rate / (entry.scale * kept))
            added += 1
    return added, kept


@inline
def close_round(entry: Any, added: int, kept: float, rate: float) -> None:
    entry.rounds += 1
    entry.rows += added
    entry.scale *= kept
    entry.rate = rate


@inline
def _rotate_into(upper: np.ndarray, lower: np.ndarray, j: int) -> None:
    """The Givens rotation of two rows that makes lower[j] zero. Their last column, the weight, is left alone."""
    length = math.hypot(upper[j], lower[j])
    if length > 0.0:
        cosine = upper[j] / length
        sine = lower[j] / length
        for m in range(np.uint64(j), np.uint64(len(upper) - 1)):
            upper[m], lower[m] = cosine * upper[m] + sine * lower[m], cosine * lower[m] - sine * upper[m]
        lower[j] = 0.0


@inline
def _reduce_squares(table: np.ndarray, rows: int, scale: float) -> int:
    """The same sum of squares in dim + 1 rows of weight 1, by a QR factorisation. Returns the rows that are left."""
    columns = table.shape[1] - 1
    for i in range(rows):
        root = math.sqrt(scale * table[i, columns])
        for j in range(columns):
            table[i, j] *= root
        table[i, columns] = 1.0
        for j in range(min(i, columns)):
            if table[i, j] != 0.0:
                _rotate_into(table[j], table[i], j)
    return min(rows, columns)


@inline
def _drop_negligible(table: np.ndarray, notes: np.ndarray, rows: int, scale: float) -> int:
    """Drop the oldest rows while their weights sum to a negligible share. Returns how many were dropped."""
    weight = table.shape[1] - 1
    allowance = 0.0
    for i in range(rows):
        allowance += NEGLIGIBLE * table[i, weight]
    first = 0
    while first < rows and table[first, weight] < allowance:
        allowance -= table[first, weight]
        first += 1
    for i in range(first, rows):
        for j in range(weight):
            table[i - first, j] = table[i, j]
        table[i - first, weight] = scale * table[i, weight]
        for j in range(notes.shape[1]):
            notes[i - first, j] = notes[i, j]
    return first


@subroutine
def compact_if_due(entry: Any) -> None:
    """Shorten the table in place, and take the scale into its weights. The law stays as it is."""
    is_due = entry.rows >= entry.compact_at or entry.scale < _SMALLEST_SCALE
    if is_due and (entry.is_squared or entry.discount < 1.0):
        table, notes = tables_of(entry)
        if entry.is_squared:
            entry.rows = _reduce_squares(table, entry.rows, entry.scale)
        else:
            dropped = _drop_negligible(table, notes, entry.rows, entry.scale)
            entry.rows -= dropped
            entry.dropped += dropped
        entry.scale = 1.0
        entry.compact_at = entry.rows + entry.rows // 2 + _SPARE_ROWS


@lean_kernel
def _compact_all(ledger: np.ndarray, which: np.ndarray) -> None:
    for k in which:
        compact_if_due(ledger[k])
