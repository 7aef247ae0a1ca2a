"""The table of a learner's past rows: replaying it, and keeping it short."""

import math

import numpy as np

from samplers._numba.jit import inline, lean_kernel, subroutine
from samplers._numba.pointers import address_of_array, call_at, call_python, table_at
from samplers.kernels.blocks import Points
from samplers.losses.table import NEGLIGIBLE
from samplers.online.state import REPLAY, Learners, Model

SPARE_ROWS = 16  # that gather between two compactions, beyond as many as the last one left
_SMALLEST_SCALE = 1e-30  # from which new rows' weights grow too large


@subroutine
def replay(model: Model, rows: np.ndarray, scale: float, points: Points, out: np.ndarray) -> None:
    """out = scale * the weighted losses of the rows, at each point."""
    if model.replay and len(rows) < model.long_replay:
        call_at(model.replay, (model.loss_parameters, rows, scale, points, out))
        return
    blocks = points.blocks
    of_rows, of_points = (address_of_array(rows), len(rows), scale), (address_of_array(blocks), len(blocks))
    call_python(model.owner, (REPLAY, *of_rows, *of_points, address_of_array(out)))


@inline
def _rotate_into(upper: np.ndarray, lower: np.ndarray, j: int) -> None:
    """The Givens rotation of two rows that makes lower[j] zero. Their last column, the weight, is left alone."""
    length = math.hypot(upper[j], lower[j])
    if length > 0.0:
        cosine, sine = upper[j] / length, lower[j] / length
        for m in range(j, len(upper) - 1):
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
def _drop_negligible(table: np.ndarray, rows: int, scale: float) -> int:
    """Drop the oldest rows while their weights sum to a negligible share. Returns the rows that are left."""
    weight, allowance = table.shape[1] - 1, 0.0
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
    return rows - first


@subroutine
def compact_if_due(learners: Learners, model: Model, k: int) -> None:
    """Shorten the table in place, and take the scale into its weights. The law stays as it is."""
    numbers = learners.numbers[k]
    is_due = numbers.rows >= numbers.compact_at or numbers.scale < _SMALLEST_SCALE
    if is_due and (model.is_squared or model.discount < 1.0):
        table = table_at(numbers.table, numbers.capacity, model.width)
        if model.is_squared:
            numbers.rows = _reduce_squares(table, numbers.rows, numbers.scale)
        else:
            numbers.rows = _drop_negligible(table, numbers.rows, numbers.scale)
        numbers.scale = 1.0
        numbers.compact_at = numbers.rows + numbers.rows // 2 + SPARE_ROWS


@lean_kernel
def compact_all(learners: Learners, model: Model, which: np.ndarray) -> None:
    for k in which:
        compact_if_due(learners, model, k)
