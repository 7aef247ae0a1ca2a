"""sum_t rate_t f(x, data_t) for one Numba function f, whose data arrives round by round.

Each array or number of the data is stacked over the rounds, so one compiled loop replays them all.
"""

import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from samplers._numba.jit import lean_kernel
from samplers._numba.lanes import LANES, full, get_lane, scratch, set_lane, store_first, view
from samplers._numba.native import BLOCKS, INTEGER, POINT, POINTS, entry_point, is_jitted, type_of, version
from samplers._numba.stacked import round_of, round_type
from samplers._numba.vectorised import NO_LANE, NOT_VECTORISED, call_vectorised, confirms, lane_to_check
from samplers.growing import Growing
from samplers.kernels.blocks import in_blocks
from samplers.kernels.linalg import copy_into
from samplers.losses.function import FunctionLoss

_NUMBERS = (bool, int, float, np.number, np.bool_)
_TIMED_POINTS = 16

Layout = Any  # a tuple's class and its items' layouts; an array's dtype and shape; or a number's type code


def _layout(data: Any) -> Layout | None:
    """None for data that cannot be stacked."""
    if type(data) is np.ndarray:
        return (data.dtype, data.shape) if data.ndim and data.dtype.kind in "biuf" else None
    if isinstance(data, tuple):
        items = [_layout(item) for item in data]
        return (type(data), *items) if all(items) else None
    return np.asarray(data).dtype.char if isinstance(data, _NUMBERS) else None


def _leaves(data: Any) -> list[Any]:
    return [leaf for item in data for leaf in _leaves(item)] if isinstance(data, tuple) else [data]


def _shaped_as(data: Any, leaves: Iterator[Any]) -> Any:
    """The data with these leaves in place of its own."""
    if not isinstance(data, tuple):
        return next(leaves)
    items = [_shaped_as(item, leaves) for item in data]
    return type(data)(*items) if hasattr(data, "_fields") else tuple(items)


@lean_kernel
def _sum_rounds(
    function: Any,
    vectorised: int,
    stacked: Any,
    rates: np.ndarray,
    points: np.ndarray,
    blocks: np.ndarray,
    point: np.ndarray,
    out: np.ndarray,
) -> None:
    """`blocks` holds the points again, for the vectorised loss. `point` is the function's own copy of x."""
    losses = scratch(out, 1, 1)
    for start in range(0, len(points), LANES):
        count = min(LANES, len(points) - start)
        sums = full(out, 0.0)
        for t in range(len(rates)):
            data = round_of(stacked, t)
            trusted = vectorised != NOT_VECTORISED and call_vectorised(vectorised, blocks[start // LANES], data, losses)
            lane = lane_to_check(vectorised, get_lane(losses, 0) + points[start, 0]) if trusted else NO_LANE
            if lane != NO_LANE:
                copy_into(point, points[start + min(lane, count - 1)])
                trusted = confirms(vectorised, losses[0], lane, np.float64(function(point, data)))
            if not trusted:
                for lane in range(count):
                    copy_into(point, points[start + lane])
                    set_lane(losses, lane, np.float64(function(point, data)))
            sums += rates[t] * losses[0]
        store_first(view(out, start), count, sums)


class _Replay:
    """The compiled loop for one function and one layout of its data, made from the first round that has them."""

    def __init__(self, function: Any, data: Any, leaves: list[np.ndarray], point: np.ndarray) -> None:
        self.function = function
        self.point = point.copy()
        self.example = _shaped_as(data, (leaf[0] for leaf in leaves))
        single = FunctionLoss(function, self.example)
        self.usable = single.runs_compiled(point) and not single.parallel
        if self.usable:
            assert single.native is not None
            self._address = single.native.address
            stacked_type = type_of(_shaped_as(data, iter(leaves)))
            same_types = round_type(stacked_type) == single.context_type.types[1]
            self._vectorised = single.vectorised(point) if same_types else NOT_VECTORISED
            arrays = POINT, POINTS, BLOCKS, POINT, POINT
            self._loop = entry_point(_sum_rounds, single.native.kind, INTEGER, stacked_type, *arrays)
            points = np.tile(point, (_TIMED_POINTS, 1))
            blocks = in_blocks(points)
            start = time.perf_counter()
            self(leaves, np.ones(1), points, blocks)
            self.cost = (time.perf_counter() - start) / _TIMED_POINTS

    def __call__(
        self, leaves: list[np.ndarray], rates: np.ndarray, points: np.ndarray, blocks: np.ndarray
    ) -> np.ndarray:
        stacked, out = _shaped_as(self.example, iter(leaves)), np.empty(len(points))
        self._loop(self._address, self._vectorised, stacked, rates, points, blocks, np.empty(points.shape[1]), out)
        return out


@lru_cache(maxsize=256)
def _replays(function: Any, _version: Any, layout: Layout) -> list[_Replay]:
    """A place for the one replay of this version of the function, and this layout."""
    return []


class RoundsLoss:
    trusted = True

    def __init__(self, replay: _Replay, leaves: list[Growing], rates: Growing) -> None:
        self.replay = replay
        self.leaves = leaves
        self.rates = rates
        self.cost = replay.cost * len(rates.values)

    @classmethod
    def of(cls, function: Callable[..., Any], data: Any, rate: float, point: np.ndarray) -> "RoundsLoss | None":
        """One round, with its own copy of the data; or None if it cannot run so. `point` lies in the support."""
        layout = _layout(data) if is_jitted(function) else None
        if layout is None:
            return None
        leaves = [np.array(leaf, order="C")[None] for leaf in _leaves(data)]
        known = _replays(function, version(function), layout)
        if not known:
            replay = _Replay(function, data, leaves, point)
            known = _replays(function, version(function), layout)  # a function has no version until it is compiled
            known.append(replay)
        return cls(known[0], list(map(Growing, leaves)), Growing(np.array([rate]))) if known[0].usable else None

    @classmethod
    def joined(cls, rounds: "tuple[RoundsLoss, ...]") -> "RoundsLoss":
        """The sum of rounds of one kind."""
        stacks = zip(*([*one.leaves, one.rates] for one in rounds), strict=True)
        *leaves, rates = (Growing(np.concatenate([part.values for part in stack])) for stack in stacks)
        return cls(rounds[0].replay, leaves, rates)

    @property
    def round_kind(self) -> Any:
        return self.replay

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        return self.evaluate_blocks(points, in_blocks(points))

    def evaluate_blocks(self, points: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        start = time.perf_counter()
        values = self.replay([leaf.values for leaf in self.leaves], self.rates.values, points, blocks)
        calls = len(points) * len(self.rates.values)
        if calls:  # the first measurement was mostly the cost of the call from Python
            self.replay.cost = min(self.replay.cost, (time.perf_counter() - start) / calls)
        return values

    def times(self, factor: float) -> "RoundsLoss":
        return RoundsLoss(self.replay, self.leaves, Growing(factor * self.rates.values))

    def merge(self, rate: float, other: Any, other_rate: float) -> "RoundsLoss | None":
        if not (isinstance(other, RoundsLoss) and other.replay is self.replay and rate == other_rate == 1):
            return None
        leaves = [mine.plus(theirs.values) for mine, theirs in zip(self.leaves, other.leaves, strict=True)]
        return RoundsLoss(self.replay, leaves, self.rates.plus(other.rates.values))

    def __reduce__(self) -> tuple[Any, ...]:
        replay = self.replay
        return _rebuilt, (replay.function, replay.example, replay.point, self.leaves, self.rates)


def _rebuilt(function: Any, data: Any, point: np.ndarray, leaves: list[Growing], rates: Growing) -> RoundsLoss:
    first = RoundsLoss.of(function, data, 1.0, point)
    assert first is not None
    return RoundsLoss(first.replay, leaves, rates)
