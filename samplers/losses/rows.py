"""sum_i weight_i loss(X_i . x, y_i): an empirical risk as the samplers hold it, or the rows of many rounds.

Many points at once sit in the lanes, and share each row. For one point at a time, the rows sit there instead.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import array_function, lean_kernel
from samplers._numba.lanes import LANES, full, total, view, where
from samplers.growing import Growing
from samplers.kernels.blocks import aligned_empty, combine, in_blocks
from samplers.losses.formulas import OwnFormula, loss_slope, loss_value
from samplers.losses.function import FunctionLoss
from samplers.losses.pointwise import Loss, call_on_lanes
from samplers.losses.quadratic import QuadraticLoss
from samplers.losses.row_sums import FLOAT32_ROUNDING, replay_built_in, replay_own, sum_rows
from samplers.losses.table import TableLoss, replay_address
from samplers.priors.base import Prior

_Y, _WEIGHT = -2, -1  # a table's columns after the features
_ROUNDING_BUDGET = 0.05  # nats, if every row's rounding fell the same way; it is usually a hundred times less
_LIPSCHITZ = ("absolute", "huber", "pinball", "logistic", "hinge")  # the losses whose rounding can be bounded
_FLOAT32_FROM = 16  # rows; with fewer, making the float32 copy costs more than it saves
_SPARE_ROWS = 64  # that a squared loss gathers beyond twice its columns before they are reduced again
_A_FEATURE = 3e-11  # seconds, for one row and one point
_PREDICTIONS_A_CALL = 2**20  # made in NumPy at a time: 8 MB


class RowBatch(NamedTuple):
    formula: Any
    table: np.ndarray
    block: np.ndarray  # working room


@lean_kernel
def at_points(points: np.ndarray, rows: RowBatch, out: np.ndarray) -> None:
    """At the precision of the table, which the block shares."""
    sum_rows(rows.formula, rows.table, points, rows.block, out)


class RowBlocks(NamedTuple):
    """A table in blocks of LANES rows. The padding has no weight."""

    formula: Any
    X: np.ndarray  # (blocks, d, LANES)
    y: np.ndarray  # (blocks * LANES,)
    weights: np.ndarray  # (blocks * LANES,)


@lean_kernel
def _at_point(x: np.ndarray, rows: RowBlocks) -> float:
    y = view(rows.y, 0)
    weights = view(rows.weights, 0)
    sums = full(x, 0.0)
    for k in range(len(rows.X)):
        losses = loss_value(rows.formula, combine(rows.X[k], x), y[k])
        sums += where(weights[k] > 0.0, weights[k] * losses, 0.0)
    return total(sums)


@array_function
def _gradient(x: np.ndarray, rows: RowBlocks) -> np.ndarray:
    y = view(rows.y, 0)
    weights = view(rows.weights, 0)
    room = np.zeros((len(x), LANES))
    sums = view(room, 0)
    for k in range(len(rows.X)):
        slope = weights[k] * loss_slope(rows.formula, combine(rows.X[k], x), y[k])
        columns = view(rows.X[k], 0)
        for j in range(len(x)):
            sums[j] = sums[j] + slope * columns[j]
    gradient = np.empty(len(x))
    for j in range(len(x)):
        gradient[j] = total(view(room, 0)[j])  # through `room`, which Numba frees after its last use
    return gradient


def _reduced(table: np.ndarray) -> np.ndarray:
    """The same sum of squares in dim + 1 rows, by a QR factorisation."""
    factor = np.linalg.qr(table[:, :_WEIGHT] * np.sqrt(table[:, [_WEIGHT]]), mode="r")
    return np.column_stack([factor, np.ones(len(factor))])


class RowLoss(TableLoss):
    """`table` has a line for each row: its features, its y and its weight, which is above 0.

    `reach` is the prior's `usual_reach`, and allows float32 where the bound shows it safe.
    """

    def __init__(self, loss: Loss, table: Growing, reach: np.ndarray | None) -> None:
        super().__init__(table)
        self.loss = loss
        self.reach = reach
        self.dim = self.width - 2
        self.kind = loss.key
        self.convex, self.is_squared, self.labels = loss.convex, loss.name == "squared", loss.labels

    @classmethod
    def of(cls, loss: Loss, X: np.ndarray, y: np.ndarray, weights: Any, reach: np.ndarray | None) -> "RowLoss":
        table = np.empty((len(y), X.shape[1] + 2))
        table[:, :_Y] = X
        table[:, _Y] = y
        table[:, _WEIGHT] = weights
        return cls(loss, Growing(table), reach)

    @classmethod
    def empty(cls, loss: Loss, prior: Prior) -> "RowLoss":
        return cls(loss, Growing(np.empty((0, prior.dim + 2))), prior.usual_reach)

    def with_table(self, table: Growing) -> "RowLoss":
        return RowLoss(self.loss, table, self.reach)

    @property
    def row_cost(self) -> float | None:  # type: ignore[override]
        formula = self.loss.formula
        return None if formula is None else formula.cost + _A_FEATURE * self.dim

    @property
    def cost(self) -> float | None:
        rows = self.width if self._is_reducible(self.table.values) else max(len(self.table.values), 1)
        return self.row_cost and self.row_cost * rows

    @property
    def handles(self) -> tuple[int, ...]:
        formula = self.loss.formula
        return (formula.vectorised_value, formula.vectorised_slope) if isinstance(formula, OwnFormula) else ()

    def replay_kernel(self) -> tuple[int, np.ndarray]:
        formula = self.loss.formula
        if formula is None:
            return 0, np.empty(0)
        kernel = replay_own if isinstance(formula, OwnFormula) else replay_built_in
        return replay_address(kernel), np.array(formula, np.float64)

    @property
    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """X, y and the weights."""
        table = self.table.values
        return table[:, :_Y], table[:, _Y], table[:, _WEIGHT]

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        if self.loss.formula is None:  # the user's Python function gets many points' predictions at once
            X, y, weights = self.columns
            pieces = np.array_split(points, 1 + len(points) * len(y) // _PREDICTIONS_A_CALL)
            return np.concatenate([(self.loss(piece @ X.T, y) * weights).sum(axis=1) for piece in pieces])
        (formula, table, block), out = self.batch(), np.empty(len(points))
        sum_rows(formula, table, points, block, out)
        return out

    def batch(self) -> RowBatch:
        """The data of `at_points`, for one thread."""
        if len(self.table.values) < _FLOAT32_FROM:
            return RowBatch(self.loss.formula, self.table.values, np.empty((self.dim, LANES)))
        return RowBatch(self.loss.formula, self._narrowest, aligned_empty((self.dim, LANES), self._narrowest.dtype))

    def merge(self, rate: float, other: Any, other_rate: float) -> "RowLoss | None":
        merged = super().merge(rate, other, other_rate)
        if merged is not None and self._is_reducible(merged.table.values):
            return self.with_rows(_reduced(merged.table.values))
        return merged

    @cached_property
    def gram(self) -> QuadraticLoss:
        """A squared loss by its Gram matrix."""
        X, y, weights = self.columns
        weighted = X.T * weights
        return QuadraticLoss.unchecked(2 * weighted @ X, 2 * weighted @ y, float(weights @ y**2))

    @property
    def function(self) -> FunctionLoss:
        """The same loss of one point, in float64, with its gradient."""
        if self.loss.formula is None:
            return FunctionLoss(self._python_value, None, self._python_gradient)
        rows = RowBlocks(self.loss.formula, *self._row_blocks)
        return FunctionLoss(_at_point, rows, _gradient if self.loss.has_slope else None, trusted=True)

    @cached_property
    def _row_blocks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        X, y, weights = self.shortest[:, :_Y], self.shortest[:, _Y], self.shortest[:, _WEIGHT]
        return in_blocks(X), in_blocks(y[:, None]).ravel(), np.append(weights, np.zeros(-len(y) % LANES))

    def expansion(self, means: np.ndarray, offsets: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian, averaged over a law under which row i predicts means[i] + offsets[i, k].

        Offset k has the probability chances[k], and their mean is 0. A row's curvature is the regression of its slope
        on its prediction, which a loss with a corner has too. Where the loss is +inf, both may be NaN.
        """
        X, y, weights = self.columns
        predictions = means[:, None] + offsets
        if self.loss.formula is None:
            slopes = self.loss.derivative(predictions, y[:, None])
        else:
            slopes = call_on_lanes(self.loss.formula, True, predictions, y[:, None], predictions.shape)
        curvatures = (slopes * offsets) @ chances / np.maximum(offsets**2 @ chances, 1e-300)
        return (weights * (slopes @ chances)) @ X, (X.T * (weights * curvatures)) @ X

    @cached_property
    def _narrowest(self) -> np.ndarray:
        """The table in float32, if that cannot put the loss off by more than the budget."""
        table = self.shortest
        if self.reach is None or self.loss.name not in _LIPSCHITZ:
            return table
        columns = np.abs(table.T, order="C")  # NumPy is slow along short rows
        weights = columns[_WEIGHT]
        sizes = (columns[:_Y] * self.reach[:, None]).max(axis=0) + columns[_Y]
        steepest = max(self.loss.parameter or 1.0, 1.0)
        in_range = max(columns.max(), self.reach.max(), 1 / weights.min(), 1 / self.reach.min()) < 1e12
        error = FLOAT32_ROUNDING * steepest * (weights * sizes).sum()
        return table.astype(np.float32) if in_range and error < _ROUNDING_BUDGET else table

    def _is_reducible(self, table: np.ndarray) -> bool:
        return self.is_squared and len(table) > 2 * self.dim + _SPARE_ROWS

    @cached_property
    def shortest(self) -> np.ndarray:
        """A squared loss is evaluated by residuals too: its Gram matrix would lose them to a large y."""
        table = self.table.values
        return _reduced(table) if self._is_reducible(table) else table

    def _python_value(self, x: np.ndarray) -> float:
        return float(self.evaluate_many(x[None])[0])

    def _python_gradient(self, x: np.ndarray) -> np.ndarray:
        X, y, weights = self.columns
        return (weights * self.loss.derivative(X @ x, y)) @ X

    def __reduce__(self) -> tuple[Any, ...]:
        return RowLoss, (self.loss, self.table, self.reach)
