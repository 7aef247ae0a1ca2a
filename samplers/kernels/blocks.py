"""Points or rows in *blocks* of the shape (dim, LANES), so that each has a lane."""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import inline, subroutine
from samplers._numba.lanes import LANES, Lanes, convert, full, largest_lane, load_strided, view
from samplers._numba.maths import maximum

_CACHE_LINE = 64  # bytes


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Like `np.empty`, whose arrays start anywhere: a vector that straddles two cache lines is slow to load."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % _CACHE_LINE)


def in_blocks(rows: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """(n, d) as (blocks, d, LANES), padded with copies of the last row."""
    count, dim = rows.shape
    whole = len(rows) // LANES
    blocks = np.empty((-(-count // LANES), dim, LANES), dtype)
    by_row = blocks.transpose(0, 2, 1)
    by_row[:whole] = rows[: whole * LANES].reshape(whole, LANES, dim)
    if count % LANES:
        by_row[whole] = rows[-1]
        by_row[whole, : count % LANES] = rows[whole * LANES :]
    return blocks


def out_of_blocks(blocks: np.ndarray, count: int) -> np.ndarray:
    """The first `count` rows again."""
    return np.ascontiguousarray(blocks.transpose(0, 2, 1).reshape(-1, blocks.shape[1])[:count])


@inline
def fill_block(rows: np.ndarray, start: int, block: np.ndarray) -> None:
    """With the rows from `start` on. Lanes past the last row repeat it, so that every lane holds a valid one."""
    for j in range(len(block)):
        view(block, 0)[j] = convert(
            load_strided(view(rows, start * len(block) + j), len(block), len(rows) - start), block
        )


@inline
def combine(block: np.ndarray, x: np.ndarray) -> Lanes:
    """sum_j x[j] * block[j]. Two sums hide each other's latency."""
    columns = view(block, 0)
    even = full(block, 0.0)
    odd = full(block, 0.0)
    for j in range(0, len(x) - 1, 2):
        even += x[j] * columns[j]
        odd += x[j + 1] * columns[j + 1]
    if len(x) % 2:
        even += x[len(x) - 1] * columns[len(x) - 1]
    return even + odd


@inline
def copy_lane(block: np.ndarray, lane: int, point: np.ndarray) -> None:
    for j in range(len(point)):
        point[j] = block[j, lane]


class Points(NamedTuple):
    """Points in blocks, and again as float32 offsets: point = centre + extent * offset, with offsets in [-1, 1].

    The offsets keep what tells the points apart, however far from 0 they lie.
    """

    blocks: np.ndarray
    offsets: np.ndarray  # or none
    frame: np.ndarray  # (2, dim): the centre and the extent


NO_POINTS = Points(np.empty((0, 0, LANES)), np.empty((0, 0, LANES), np.float32), np.empty((2, 0)))


def plain_points(rows: np.ndarray) -> Points:
    return NO_POINTS._replace(blocks=in_blocks(rows))


@subroutine
def set_offsets(points: Points) -> None:
    """And their frame, from the blocks. The centre is the first point, which as a rule is a typical one."""
    blocks, offsets, frame = points
    for j in range(blocks.shape[1]):
        centre = blocks[0, j, 0]
        extents = full(blocks, 1e-300)
        for k in range(len(blocks)):
            extents = maximum(abs(view(blocks[k], 0)[j] - centre), extents)
        frame[0, j] = centre
        frame[1, j] = largest_lane(extents)
        inverse = 1.0 / frame[1, j]
        for k in range(len(blocks)):
            view(offsets[k], 0)[j] = convert((view(blocks[k], 0)[j] - centre) * inverse, offsets)
