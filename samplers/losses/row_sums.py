"""Kernels that sum a linear model's weighted losses over rows. The points sit in the lanes, and share each row."""

import math
from typing import Any

import numpy as np

from samplers._numba.jit import allocating, inline, kernel, lean_kernel
from samplers._numba.lanes import LANES, Lanes, convert, full, scratch, store_first, view
from samplers.kernels.blocks import Points, combine, fill_block
from samplers.losses.built_in import SQUARED, Formula
from samplers.losses.formulas import OwnFormula, loss_value, value_and_slope, weighted_sum

FLOAT32_ROUNDING = 6e-8  # its unit roundoff, 2^-24
RUN = 64  # rows that are summed at the lanes' precision, before float64 takes over
_TOGETHER = 4  # rows that share each load of the points, and hide each other's latency
_REPLAY_BUDGET = 1e-3  # nats: the root sum of squares of the rows' largest roundings, up to which float32 serves


@inline
def sum_run(formula: Any, run: np.ndarray, block: np.ndarray) -> Lanes:
    """Over up to RUN rows of features, y and a weight. A column more, before y, is added to the prediction."""
    dim = len(block)
    columns = view(block, 0)
    has_intercept = run.shape[1] > dim + 2
    predictions = scratch(block, RUN, 1)
    together = scratch(block, _TOGETHER, 1)
    grouped = len(run) - len(run) % _TOGETHER
    for i in range(0, grouped, _TOGETHER):
        for k in range(_TOGETHER):
            together[k] = run[np.uint64(i + k), dim] if has_intercept else 0.0
        for j in range(dim):
            for k in range(_TOGETHER):
                together[k] = together[k] + run[np.uint64(i + k), j] * columns[j]
        for k in range(_TOGETHER):
            predictions[i + k] = together[k]
    for i in range(grouped, len(run)):
        predictions[i] = combine(block, run[i, :dim]) + (run[i, dim] if has_intercept else 0.0)
    return weighted_sum(formula, predictions, run)


@lean_kernel
def sum_rows(formula: Any, table: np.ndarray, points: np.ndarray, block: np.ndarray, out: np.ndarray) -> None:
    """At points (n, dim), and at the precision of `table`, which the workspace `block` shares."""
    for start in range(0, len(points), LANES):
        fill_block(points, start, block)
        sums = full(out, 0.0)
        for first in range(0, len(table), RUN):
            sums += convert(sum_run(formula, table[first : first + RUN], block), out)
        store_first(view(out, start), len(points) - start, sums)


@lean_kernel
def to_slopes(
    formula: Any, products: np.ndarray, intercepts: np.ndarray, y: np.ndarray, weights: np.ndarray, losses: np.ndarray
) -> None:
    """Replace X @ x (rows, points) by the loss's weighted slopes, and add to each point's losses."""
    for i in range(len(y)):
        row = view(products[i], 0)
        for k in range(len(losses) // LANES):
            value, slope = value_and_slope(formula, convert(row[k], y) + intercepts[i], full(y, y[i]))
            view(losses, 0)[k] = view(losses, 0)[k] + convert(weights[i] * value, losses)
            row[k] = convert(weights[i] * slope, products)


@inline
def _add_run(formula: Any, run: np.ndarray, blocks: np.ndarray, factor: float, out: np.ndarray) -> None:
    dim = blocks.shape[1]
    width = run.shape[1]
    if len(run) == 1:  # a round, on which the loops over rows would cost more than the row
        intercept = full(blocks, run[0, dim] if width > dim + 2 else 0.0)
        y = full(blocks, run[0, width - 2])
        for k in range(len(blocks)):
            losses = loss_value(formula, combine(blocks[k], run[0, :dim]) + intercept, y)
            view(out, 0)[k] = view(out, 0)[k] + factor * run[0, width - 1] * convert(losses, out)
        return
    for k in range(len(blocks)):
        view(out, 0)[k] = view(out, 0)[k] + factor * convert(sum_run(formula, run, blocks[k]), out)


@inline
def _fill_run(rows: np.ndarray, scale: float, frame: np.ndarray, run: np.ndarray) -> None:
    """The rows as they apply to offsets in this frame."""
    dim = frame.shape[1]
    for i in range(len(rows)):
        intercept = 0.0
        for j in range(dim):
            intercept += rows[i, j] * frame[0, j]
            run[i, j] = rows[i, j] * frame[1, j]
        run[i, dim] = intercept
        run[i, dim + 1] = rows[i, dim]
        run[i, dim + 2] = scale * rows[i, dim + 1]


@inline
def _rounding(formula: Formula, steepest: float, run: np.ndarray) -> float:
    """The sum of squares of bounds on float32's error in each row's weighted loss."""
    dim = run.shape[1] - 3
    squares = 0.0
    for i in range(len(run)):
        reach = 0.0
        for j in range(dim):
            reach += abs(run[i, j])
        if formula.kind == SQUARED:
            steepest = 2.0 * (abs(run[i, dim] - run[i, dim + 1]) + reach)
        size = reach + abs(run[i, dim]) + abs(run[i, dim + 1])
        squares += (FLOAT32_ROUNDING * run[i, dim + 2] * steepest * size) ** 2
    return squares


@allocating
def _replay_offsets(
    formula: Formula, steepest: float, rows: np.ndarray, scale: float, points: Points, out: np.ndarray
) -> bool:
    """In float32. False, leaving `out` unfinished, as soon as its rounding could matter."""
    workspace = np.empty((min(len(rows), RUN), rows.shape[1] + 1), np.float32)
    rounding = 0.0
    for first in range(0, len(rows), RUN):
        run = workspace[: min(len(rows) - first, RUN)]
        _fill_run(rows[first : first + RUN], scale, points.frame, run)
        rounding += _rounding(formula, steepest, run)
        if not math.sqrt(rounding) < _REPLAY_BUDGET:
            return False
        _add_run(formula, run, points.offsets, 1.0, out)
    return True


@inline
def _clear(out: np.ndarray) -> None:
    for k in range(len(out) // LANES):
        view(out, 0)[k] = 0.0


@inline
def _replay_blocks(formula: Any, rows: np.ndarray, scale: float, blocks: np.ndarray, out: np.ndarray) -> None:
    _clear(out)
    for first in range(0, len(rows), RUN):
        _add_run(formula, rows[first : first + RUN], blocks, scale, out)


@kernel
def replay_built_in(parameters: np.ndarray, rows: np.ndarray, scale: float, points: Points, out: np.ndarray) -> None:
    """As `TableLoss.replay_kernel` describes. The parameters are a `Formula`'s, and then `Loss.steepest`."""
    formula = Formula(int(parameters[0]), parameters[1])
    _clear(out)
    if not (len(points.offsets) and _replay_offsets(formula, parameters[2], rows, scale, points, out)):
        _replay_blocks(formula, rows, scale, points.blocks, out)


@lean_kernel
def replay_own(parameters: np.ndarray, rows: np.ndarray, scale: float, points: Points, out: np.ndarray) -> None:
    """The same for an `OwnFormula`."""
    numbers = int(parameters[0]), int(parameters[1]), int(parameters[2]), int(parameters[3])
    _replay_blocks(OwnFormula(*numbers), rows, scale, points.blocks, out)
