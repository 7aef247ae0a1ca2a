"""The zero-one loss of many points, at the cost of only the rows on which they can disagree.

It depends on a point's direction alone. A row gives every direction near the points' mean the same error as that mean,
unless its own plane passes as near. So rows and points are sorted into *shells* around the mean direction, and a point
is tried only on the rows of its own shell and those within. Late in a stream they are a few in a hundred.
"""

import math

import numpy as np

from samplers._numba.jit import allocating, inline, kernel
from samplers._numba.lanes import LANES, get_lane, scratch, view
from samplers.kernels.blocks import Points, copy_lane, fill_block
from samplers.losses.built_in import ZERO_ONE, Formula
from samplers.losses.row_sums import RUN, replay_built_in, sum_run

FEWEST_SCREENED = 256  # rows, from which sorting them pays
_SHELLS_A_HALVING = 2  # of the distance
_SHELLS = 40  # which reach down to a millionth
_ROUNDING = 1e-12  # of a distance between unit vectors


@inline
def _length(vector: np.ndarray) -> float:
    squares = 0.0
    for value in vector:
        squares += value * value
    return math.sqrt(squares)


@inline
def _shell(distance: float) -> int:
    """From 0, the innermost. A distance that is NaN counts as 0."""
    if not distance > 0.0:
        return 0
    return int(min(max(_SHELLS - 1 + _SHELLS_A_HALVING * math.log2(distance), 0.0), _SHELLS - 1))


@allocating
def _sorted_by_shell(shells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each one's place in that order, and where each shell ends."""
    ends = np.zeros(_SHELLS + 1, np.int64)
    places = np.empty(len(shells), np.int64)
    for shell in shells:
        ends[shell + 1] += 1
    for shell in range(_SHELLS):
        ends[shell + 1] += ends[shell]
    for i, shell in enumerate(shells):
        places[i] = ends[shell]
        ends[shell] += 1
    return places, ends


@allocating
def _mean_direction(points: np.ndarray) -> np.ndarray:
    mean = np.zeros(points.shape[1])
    for point in points:
        inverse = 1.0 / max(_length(point), 1e-150)
        for j in range(len(mean)):
            mean[j] += inverse * point[j]
    inverse = 1.0 / max(_length(mean), 1e-150)
    for j in range(len(mean)):
        mean[j] *= inverse
    return mean


@allocating
def _rows_by_shell(table: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows in that order, where each shell ends, and the centre's weighted errors beyond each shell."""
    dim = len(centre)
    shells = np.empty(len(table), np.int64)
    beyond = np.zeros(_SHELLS)
    # Weights are rounded so that all their sums are exact. A point's loss then does not depend on the other points.
    weights = np.empty(len(table))
    ceiling = 0.0
    for row in table:
        ceiling += 2.0 * row[dim + 1]
    for i, row in enumerate(table):
        weights[i] = (row[dim + 1] + ceiling) - ceiling
        margin = 0.0
        for j in range(dim):
            margin += row[dim] * row[j] * centre[j]
        length = _length(row[:dim])
        shells[i] = _shell(abs(margin) / length - _ROUNDING)
        if margin <= 0.0 and shells[i] > 0:
            beyond[shells[i] - 1] += weights[i]
    for shell in range(_SHELLS - 2, -1, -1):
        beyond[shell] += beyond[shell + 1]
    places, ends = _sorted_by_shell(shells)
    rows = np.empty(table.shape)
    for i in range(len(table)):
        for j in range(dim + 1):
            rows[places[i], j] = table[i, j]
        rows[places[i], dim + 1] = weights[i]
    return rows, ends, beyond


@kernel
def count_errors(table: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    """The weighted zero-one loss at points (n, dim), over a table of features, y and a weight."""
    centre = _mean_direction(points)
    shells = np.empty(len(points), np.int64)
    rows, row_ends, beyond = _rows_by_shell(table, centre)
    for i, point in enumerate(points):
        length = _length(point)
        squares = 0.0
        for j in range(len(centre)):
            squares += (point[j] / length - centre[j]) ** 2
        shells[i] = _shell(math.sqrt(squares) + _ROUNDING) if 0.0 < length < math.inf else _SHELLS - 1
    places = _sorted_by_shell(shells)[0]
    order = np.empty(len(points), np.int64)
    ordered = np.empty(points.shape)
    for i in range(len(points)):
        order[places[i]] = i
        for j in range(len(centre)):
            ordered[places[i], j] = points[i, j]
    block = np.empty((len(centre), LANES))
    sums = scratch(out, 1, 1)
    for start in range(0, len(points), LANES):
        count = min(LANES, len(points) - start)
        shell = shells[order[start + count - 1]]
        fill_block(ordered, start, block)
        sums[0] = beyond[shell]
        for first in range(0, row_ends[shell], RUN):
            sums[0] = sums[0] + sum_run(Formula(ZERO_ONE, 0.0), rows[first : min(first + RUN, row_ends[shell])], block)
        for lane in range(count):
            out[order[start + lane]] = get_lane(sums, lane)


@kernel
def replay_errors(parameters: np.ndarray, rows: np.ndarray, scale: float, points: Points, out: np.ndarray) -> None:
    """As `TableLoss.replay_kernel` describes. The parameters are those of `replay_built_in`."""
    if len(rows) < FEWEST_SCREENED:
        replay_built_in(parameters, rows, scale, points, out)
        return
    by_rows = np.empty((len(points.blocks) * LANES, points.blocks.shape[1]))
    for i in range(len(by_rows)):
        copy_lane(points.blocks[i // LANES], i % LANES, by_rows[i])
    count_errors(rows, by_rows, out)
    for k in range(len(points.blocks)):
        view(out, 0)[k] = scale * view(out, 0)[k]
