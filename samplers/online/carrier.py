"""What carries the learners' laws, and the compiled loops that serve any carrier.

A carrier's *state* is a named tuple with the `ledger` of `past.py`, the learners' `draw_streams` and whatever else it
needs. It has three kernels, which take a pointer to the state. The loops here call them by their addresses, and know
the state by its address alone, so that each kernel and each loop is compiled once:

    learn(pointer, k, rows, rate) -> status     one round of learner k, whose table has room for the rows
    draw(pointer, k, out)                       fill out (draws, dim)
    predict(pointer, k, X, out)                 the law's mean of each X[i] . theta
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from samplers._numba.jit import inline, lean_kernel
from samplers._numba.native import INTEGER, POINT, POINTS, REAL, STRIDED_POINT, address_for, entry_point, type_of
from samplers._numba.pinned import pinned, pointer_to
from samplers._numba.pointers import address_of_array, call_and_unlock, call_at, table_at
from samplers.losses.table import COUNTS, SIGNS
from samplers.online.past import ENTRY, LEAVING_SITES, Past, compact_if_due, lock
from samplers.online.settings import Settings

LEARNED, BAD_ROW, TABLE_FULL, NEEDS_PARTICLES = range(4)  # what a round returns. Only the first has changed the law

Arrays = dict[str, np.ndarray]


class Access(NamedTuple):
    """What the loops take in place of a carrier's state. Python converts each array in every call, so they are few."""

    ledger: np.ndarray
    row: np.ndarray  # workspace for one row in the table's form
    state: np.ndarray  # its pinned bytes


class Carrier:
    """It has room for all of an engine's learners, and uses that of the ones that the ledger gives it."""

    code: ClassVar[int]  # in the ledger
    _kernels: ClassVar[tuple[Any, Any, Any]]  # learn, draw and predict
    arrays: tuple[np.ndarray, ...]  # all that changes, each with a first axis over the learners
    state: Any
    thread_safe: bool
    needs_no_undo: bool  # whether a round of one row takes effect wholly or not at all by itself
    work_a_round: int  # roughly, in multiplications

    def __init__(self, settings: Settings, past: Past, draw_streams: np.ndarray) -> None:
        self.settings = settings
        self.past = past
        self.draw_streams = draw_streams

    @cached_property
    def kernels(self) -> "Kernels":
        if type(self) not in _KERNELS:
            _KERNELS[type(self)] = Kernels(type_of(self.state), *self._kernels)
        return _KERNELS[type(self)]

    @cached_property
    def access(self) -> Access:
        return self._access_to(self.state)

    def new_access(self) -> Access:
        """With a workspace of its own, for another thread."""
        return self._access_to(self.new_state())

    def _access_to(self, state: Any) -> Access:
        row = np.empty((1, self.settings.loss.width))
        return Access(self.past.ledger, row, pinned(state, self.kernels.state_type))

    def new_state(self) -> Any:
        """With a workspace of its own."""
        raise NotImplementedError

    def undo_for(self, which: np.ndarray) -> Callable[[], None]:
        """A function that puts these learners back as they are now."""
        saved = [array[which] for array in self.arrays]

        def undo() -> None:
            for array, before in zip(self.arrays, saved, strict=True):
                array[which] = before

        return undo

    def saved(self, which: np.ndarray) -> Arrays:
        """These learners' laws by name, free of the layout that the kernels work in."""
        raise NotImplementedError

    def restore(self, which: np.ndarray, saved: Arrays) -> None:
        """From arrays with the names, types and shapes that `saved` gives."""
        raise NotImplementedError


class Kernels:
    """A carrier's three kernels, bound to the type of its state, and the loops that all carriers share.

    Each is compiled on first use.
    """

    def __init__(self, state_type: Any, learn: Any, draw: Any, predict: Any) -> None:
        self.state_type = state_type
        self._learn = learn
        self._draw = draw
        self._predict = predict

    @cached_property
    def learn_address(self) -> int:
        return address_for(self._learn, pointer_to(self.state_type), INTEGER, POINTS, REAL)

    @cached_property
    def draw_address(self) -> int:
        return address_for(self._draw, pointer_to(self.state_type), INTEGER, POINTS)

    @cached_property
    def predict_address(self) -> int:
        return address_for(self._predict, pointer_to(self.state_type), INTEGER, POINTS, POINT)

    @cached_property
    def learn_rows_address(self) -> int:
        return address_for(learn_rows, _ACCESS, INTEGER, INTEGER, POINTS, REAL)

    @cached_property
    def learn_rows(self) -> Any:
        return entry_point(learn_rows, _ACCESS, INTEGER, INTEGER, POINTS, REAL)

    @cached_property
    def learn_row(self) -> Any:
        return entry_point(learn_row, _ACCESS, INTEGER, INTEGER, STRIDED_POINT, REAL, REAL, REAL)

    @cached_property
    def draw_one(self) -> Any:
        return entry_point(draw_one, _ACCESS, INTEGER, INTEGER, POINT)


_KERNELS: dict[type, Kernels] = {}
_ACCESS = type_of(Access(np.zeros(1, ENTRY), np.empty((1, 1)), np.empty(1, np.uint8)))


@lean_kernel
def learn_rows(access: Access, learn: int, k: int, rows: np.ndarray, rate: float) -> int:
    """One round on checked rows in the table's form."""
    entry = access.ledger[k]
    held = lock(access.ledger, k)
    compact_if_due(entry)
    if entry.rows + len(rows) > entry.capacity:
        entry.lock = 0
        return TABLE_FULL
    return call_and_unlock(held, learn, (address_of_array(access.state), k, rows, rate))


@inline
def fill_row(row: np.ndarray, x: Any, y: float, weight: float) -> None:
    dim = len(row) - 2
    for j in range(dim):
        row[j] = x[j]
    row[dim] = y
    row[dim + 1] = weight


@inline
def is_good_row(entry: Any, row: np.ndarray) -> bool:
    y = row[len(row) - 2]
    is_good = row[len(row) - 1] >= 0.0
    for value in row:
        is_good &= abs(value) < math.inf
    return is_good and (abs(y) == 1.0 if entry.labels == SIGNS else y >= 0.0 or entry.labels != COUNTS)


@lean_kernel
def learn_row(access: Access, learn: int, k: int, x: np.ndarray, y: float, weight: float, rate: float) -> int:
    if len(x) != access.row.shape[1] - 2:
        return BAD_ROW
    fill_row(access.row[0], x, y, weight)
    return learn_rows(access, learn, k, access.row, rate) if is_good_row(access.ledger[k], access.row[0]) else BAD_ROW


@inline
def draw_into(access: Access, draw: int, k: int, out: np.ndarray) -> None:
    call_and_unlock(lock(access.ledger, k), draw, (address_of_array(access.state), k, out))


@lean_kernel
def draw_one(access: Access, draw: int, k: int, out: np.ndarray) -> None:
    draw_into(access, draw, k, table_at(address_of_array(out), 1, len(out)))


@lean_kernel
def draw_each(access: Access, draw: int, which: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """For the learners at these places of `which`. `out` is (learners, draws, dim)."""
    for i in places:
        draw_into(access, draw, which[i], out[i])


@lean_kernel
def predict_each(
    access: Access, predict: int, which: np.ndarray, places: np.ndarray, X: np.ndarray, out: np.ndarray
) -> None:
    """X is (learners, rows, dim)."""
    for i in places:
        call_at(predict, (address_of_array(access.state), which[i], X[i], out[i]))


class Stream(NamedTuple):
    """Checked rows for several learners, (learners, rounds, ...), and room for what is said before each."""

    which: np.ndarray  # the learners
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    rates: np.ndarray
    predictions: np.ndarray  # this and the draws are filled unless they have no rounds
    draws: np.ndarray
    said: np.ndarray  # for each learner, the rounds whose prediction and draw are made
    learned: np.ndarray  # and those that have taken effect

    @classmethod
    def of(cls, which: np.ndarray, rows: tuple[np.ndarray, ...], *, predicts: bool, draws: bool) -> "Stream":
        """`rows` are X, y, the weights and the rates."""
        count, length, dim = rows[0].shape
        outputs = np.empty((count, length * predicts)), np.empty((count, length * draws, dim))
        return cls(which, *rows, *outputs, *np.zeros((2, count), np.int64))  # type: ignore[call-arg, arg-type]


@lean_kernel
def run_stream(
    access: Access, code: int, kernels: tuple[int, int, int], stream: Stream, places: np.ndarray, end: int
) -> None:
    """Play the learners at these places of the stream up to the round `end`, or until they leave this carrier."""
    learn, draw, predict = kernels
    pointer = address_of_array(access.state)
    for i in places:
        k = stream.which[i]
        while stream.learned[i] < end and access.ledger[k].carrier == code:
            t = stream.learned[i]
            if stream.said[i] == t and stream.predictions.shape[1]:
                call_at(predict, (pointer, k, stream.X[i, t : t + 1], stream.predictions[i, t : t + 1]))
            if stream.said[i] == t and stream.draws.shape[1]:
                draw_into(access, draw, k, stream.draws[i, t : t + 1])
            stream.said[i] = t + 1
            status = learn_row(
                access, learn, k, stream.X[i, t], stream.y[i, t], stream.weights[i, t], stream.rates[i, t]
            )
            if status == NEEDS_PARTICLES:
                access.ledger[k].carrier = LEAVING_SITES
            elif status == LEARNED:
                stream.learned[i] = t + 1
            else:
                raise RuntimeError("another thread has taught this learner meanwhile: use it in one thread at a time")
