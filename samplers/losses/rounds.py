"""sum_t rate_t f(x, data_t) for one Numba function f, whose data arrives round by round.

Each round's arrays and numbers are packed into one row of a table, so one compiled loop replays them all.
"""

import time
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from samplers._numba.jit import kernel_for
from samplers._numba.lanes import LANES, full, get_lane, scratch, set_lane, view
from samplers._numba.native import caller, entry_point, is_jitted, version
from samplers._numba.packed import unpacker
from samplers._numba.vectorised import NO_LANE, call_vectorised, confirms, lane_to_check
from samplers.calls.function import FunctionLoss
from samplers.growing import Growing
from samplers.kernels.blocks import Points, copy_lane, plain_points
from samplers.losses.table import REPLAY_TYPES, TableLoss, replay_address

_NUMBERS = (bool, int, float, np.number, np.bool_)
_WORD = 8  # bytes, at which each array or number starts in its row
_TIMED_ROUNDS = 16  # enough to hide the cost of the call

Layout = Any  # a tuple's class and its items' layouts; an array's dtype and shape; or a number's type


def _layout(data: Any) -> Layout | None:
    """None for data that cannot be packed."""
    if type(data) is np.ndarray:
        return (data.dtype, data.shape) if data.ndim and data.size and data.dtype.kind in "biuf" else None
    if isinstance(data, tuple):
        items = [_layout(item) for item in data]
        return (type(data), *items) if all(items) else None
    return type(data) if isinstance(data, _NUMBERS) else None


def _leaves(data: Any) -> list[Any]:
    return [leaf for item in data for leaf in _leaves(item)] if isinstance(data, tuple) else [data]


def _shaped_as(data: Any, leaves: Iterator[Any]) -> Any:
    """The data with these leaves in place of its own."""
    if not isinstance(data, tuple):
        return next(leaves)
    items = [_shaped_as(item, leaves) for item in data]
    return type(data)(*items) if hasattr(data, "_fields") else tuple(items)


@cache
def _replay_kernel(signature: Any, data_type: Any) -> Any:
    """Its parameters are the function's address, its vectorised form's handle, and where its data lies in a row."""
    call = caller(signature)
    unpack = unpacker(data_type)

    def replay(parameters: np.ndarray, rows: np.ndarray, scale: float, points: Points, out: np.ndarray) -> None:
        address = np.int64(parameters[0])
        handle = np.int64(parameters[1])
        places = parameters[2:]
        losses = scratch(out, 1, 1)
        point = np.empty(points.blocks.shape[1])
        for k in range(len(points.blocks)):
            block = points.blocks[k]
            sums = full(out, 0.0)
            for t in range(len(rows)):
                data = unpack(rows, t, places)
                trusted = call_vectorised(handle, block, data, losses)
                lane = lane_to_check(handle, get_lane(losses, 0) + block[0, 0]) if trusted else NO_LANE
                if lane != NO_LANE:
                    copy_lane(block, lane, point)
                    trusted = confirms(handle, losses[0], lane, np.float64(call(address, (point, data))))
                if not trusted:
                    for lane in range(LANES):
                        copy_lane(block, lane, point)
                        set_lane(losses, lane, np.float64(call(address, (point, data))))
                sums += rows[t, rows.shape[1] - 1] * losses[0]
            view(out, 0)[k] = scale * sums

    return kernel_for(replay, (signature, data_type))


class _Kind:
    """One version of a function with one layout of its data, made from the first round that has them."""

    def __init__(self, function: Any, data: Any, point: np.ndarray) -> None:
        leaves = [np.array(leaf, order="C") for leaf in _leaves(data)]
        self.function = function
        self.point = point.copy()
        self.example = _shaped_as(data, (leaf if leaf.ndim else leaf[()] for leaf in leaves))
        single = FunctionLoss(function, self.example)
        self.usable = single.runs_compiled(point) and not single.parallel
        if not self.usable:
            return
        starts = list(accumulate((-(-leaf.nbytes // _WORD) * _WORD for leaf in leaves), initial=0))
        formats = [*((leaf.dtype, leaf.shape) for leaf in leaves), np.float64]
        self.row = np.dtype({"names": list(map(str, range(len(formats)))), "formats": formats, "offsets": starts})
        native = single.native
        assert native is not None
        places = [number for start, leaf in zip(starts, leaves, strict=False) for number in (start, *leaf.shape)]
        self.handle = single.vectorised(point)
        self.parameters = np.array([native.address, self.handle, *places], np.float64)
        self.kernel = _replay_kernel(native.kind.signature, single.data_type)
        self.row_cost = self._timed(np.repeat(self.packed(data, 1.0), _TIMED_ROUNDS, axis=0))

    def packed(self, data: Any, rate: float) -> np.ndarray:
        row = np.zeros(1, self.row)
        row[0] = *_leaves(data), rate
        return row.view(np.float64)[None]

    def losses(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        out = np.empty(-(-len(points) // LANES) * LANES)
        entry_point(self.kernel, *REPLAY_TYPES)(self.parameters, rows, 1.0, plain_points(points), out)
        return out[: len(points)]

    def _timed(self, rows: np.ndarray) -> float:
        points = np.tile(self.point, (4 * LANES, 1))
        self.losses(rows[:1], points)
        start = time.perf_counter()
        self.losses(rows, points)
        return (time.perf_counter() - start) / (len(rows) * len(points))


@lru_cache(maxsize=256)
def _kinds(function: Any, _version: Any, layout: Layout) -> list[_Kind]:
    """A place for the one kind of this version of the function, and this layout."""
    return []


class RoundsLoss(TableLoss):
    def __init__(self, kind: _Kind, table: Growing) -> None:
        super().__init__(table)
        self.kind = kind
        self.row_cost = kind.row_cost

    @classmethod
    def of(cls, function: Callable[..., Any], data: Any, rate: float, point: np.ndarray) -> "RoundsLoss | None":
        """One round, with its own copy of the data; or None if it cannot run so. `point` lies in the support."""
        layout = _layout(data) if is_jitted(function) else None
        if layout is None:
            return None
        known = _kinds(function, version(function), layout)
        if not known:
            kind = _Kind(function, data, point)
            known = _kinds(function, version(function), layout)  # a function has no version until it is compiled
            known.append(kind)
        return cls(known[0], Growing(known[0].packed(data, rate))) if known[0].usable else None

    @property
    def handles(self) -> tuple[int, ...]:
        return (self.kind.handle,)

    def with_table(self, table: Growing) -> "RoundsLoss":
        return RoundsLoss(self.kind, table)

    def replay_kernel(self) -> tuple[int, np.ndarray]:
        return replay_address(self.kind.kernel), self.kind.parameters

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        return self.kind.losses(self.table.values, points)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.kind.function, self.kind.example, self.kind.point, self.table)


def _rebuilt(function: Any, data: Any, point: np.ndarray, table: Growing) -> RoundsLoss:
    first = RoundsLoss.of(function, data, 1.0, point)
    assert first is not None
    return first.with_table(table)
