"""sum_i weight_i loss(X_i . x, y_i): an empirical risk as the samplers hold it, or the rows of many rounds."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.lanes import LANES
from samplers.growing import Growing
from samplers.kernels.blocks import aligned_empty
from samplers.losses.error_counts import FEWEST_SCREENED, count_errors, replay_errors
from samplers.losses.formulas import OwnFormula
from samplers.losses.pointwise import Loss, call_on_lanes
from samplers.losses.quadratic import QuadraticLoss
from samplers.losses.row_sums import FLOAT32_ROUNDING, replay_built_in, replay_own, sum_rows, to_slopes
from samplers.losses.table import TableLoss, replay_address
from samplers.priors.base import Prior

_Y, _WEIGHT = -2, -1  # a table's columns after the features
_ROUNDING_BUDGET = 0.05  # nats, if every row's rounding fell the same way; it is usually a hundred times less
_FLOAT32_FROM = 16  # rows; with fewer, making the float32 copy costs more than it saves
_SPARE_ROWS = 64  # that a squared loss gathers beyond twice its columns before they are reduced again
_A_FEATURE = 3e-11  # seconds, for one row and one point
_PREDICTIONS_A_CALL = 2**20  # made in NumPy at a time: 8 MB
_CACHED_PREDICTIONS = 2**16  # that stay in the second-level cache between a gradient's two products


def _reduced(table: np.ndarray) -> np.ndarray:
    """The same sum of squares in dim + 1 rows, by a QR factorisation."""
    factor = np.linalg.qr(table[:, :_WEIGHT] * np.sqrt(table[:, [_WEIGHT]]), mode="r")
    return np.column_stack([factor, np.ones(len(factor))])


class RowLoss(TableLoss):
    """`table` has a line for each row: its features, its y and its weight, which is above 0.

    `reach` is the prior's `usual_reach`, and allows float32 where the bound shows it safe.
    """

    may_be_funnel = False

    def __init__(self, loss: Loss, table: Growing, reach: np.ndarray | None) -> None:
        super().__init__(table)
        self.loss = loss
        self.reach = reach
        self.dim = self.width - 2
        self.kind = loss.key
        self.convex = loss.convex
        self.is_squared = loss.name == "squared"
        self.labels = loss.labels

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
        kernel = replay_errors if self.loss.name == "zero_one" else replay_built_in
        kernel = replay_own if isinstance(formula, OwnFormula) else kernel
        return replay_address(kernel), np.array([*formula, self.loss.steepest], np.float64)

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
        table = self._narrowest
        out = np.empty(len(points))
        if self.loss.name == "zero_one" and len(table) >= FEWEST_SCREENED:
            count_errors(table, points, out)
            return out
        sum_rows(self.loss.formula, table, points, aligned_empty((self.dim, LANES), table.dtype), out)
        return out

    def gradient_many(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        X, y, weights = self._shortest_columns
        return self.gradients_at(points, X, np.zeros(len(y)), y, weights)

    def gradients_at(
        self, points: np.ndarray, X: np.ndarray, intercepts: np.ndarray, y: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """By two matrix products at the precision of X, for a few rows at a time. The loss has the precision of y."""
        count = len(points)
        size = -(-len(points) // LANES) * LANES
        padded = np.empty((size, self.dim), X.dtype)
        padded[:count] = points
        padded[count:] = points[-1]
        losses = np.zeros(size)
        gradients = np.zeros((size, self.dim), X.dtype)
        at_once = 1 + _CACHED_PREDICTIONS // size
        formula = self.loss.formula
        for first in range(0, len(y), at_once):
            rows = slice(first, first + at_once)
            slopes = X[rows] @ padded.T
            if formula is None:
                predictions = slopes + intercepts[rows, None]
                losses += weights[rows] @ self.loss(predictions, y[rows, None])
                slopes[:] = weights[rows, None] * self.loss.derivative(predictions, y[rows, None])
            else:
                to_slopes(formula, slopes, intercepts[rows], y[rows], weights[rows], losses)
            gradients += slopes.T @ X[rows]
        return losses[:count], gradients[:count].astype(np.float64, copy=False)

    def roughly(self, centre: np.ndarray) -> "RoughRows":
        X, y, weights = self._shortest_columns
        with np.errstate(over="ignore"):
            columns = [column.astype(self._narrowest.dtype) for column in (X @ centre, y, weights)]
            return RoughRows(self, centre, (X.astype(np.float32), *columns), self.cost)

    @cached_property
    def _shortest_columns(self) -> list[np.ndarray]:
        table = self.shortest
        return [np.ascontiguousarray(part) for part in (table[:, :_Y], table[:, _Y], table[:, _WEIGHT])]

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
        gram = weighted @ X  # which rounding leaves a little short of symmetric
        return QuadraticLoss.unchecked(gram + gram.T, 2 * weighted @ y, float(weights @ y**2))

    def expansion(self, means: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian, averaged over a law under which row i predicts means[i] + offsets[i, k].

        A row's offsets are equally likely, and their mean is 0. Its curvature is the regression of its slope
        on its prediction, which a loss with a corner has too. Where the loss is +inf, both may be NaN.
        """
        X, y, weights = self.columns
        predictions = means[:, None] + offsets
        if self.loss.formula is None:
            slopes = self.loss.derivative(predictions, y[:, None])
        else:
            slopes = call_on_lanes(self.loss.formula, True, predictions, y[:, None], predictions.shape)
        curvatures = np.einsum("ik,ik->i", slopes, offsets) / np.maximum(
            np.einsum("ik,ik->i", offsets, offsets), 1e-300
        )
        return (weights * np.einsum("ik->i", slopes) / slopes.shape[1]) @ X, (X.T * (weights * curvatures)) @ X

    @cached_property
    def _narrowest(self) -> np.ndarray:
        """The table in float32, if that cannot put the loss off by more than the budget."""
        table = self.shortest
        if self.reach is None or self.loss.steepest == np.inf or len(table) < _FLOAT32_FROM:
            return table
        columns = np.abs(table.T, order="C")  # NumPy is slow along short rows
        weights = columns[_WEIGHT]
        sizes = (columns[:_Y] * self.reach[:, None]).max(axis=0) + columns[_Y]
        in_range = max(columns.max(), self.reach.max(), 1 / weights.min(), 1 / self.reach.min()) < 1e12
        error = FLOAT32_ROUNDING * self.loss.steepest * (weights * sizes).sum()
        return table.astype(np.float32) if in_range and error < _ROUNDING_BUDGET else table

    def _is_reducible(self, table: np.ndarray) -> bool:
        return self.is_squared and len(table) > 2 * self.dim + _SPARE_ROWS

    @cached_property
    def shortest(self) -> np.ndarray:
        """A squared loss is evaluated by residuals too: its Gram matrix would lose them to a large y."""
        table = self.table.values
        return _reduced(table) if self._is_reducible(table) else table

    def __reduce__(self) -> tuple[Any, ...]:
        return RowLoss, (self.loss, self.table, self.reach)


class RoughRows(NamedTuple):
    """The gradient with both matrix products in float32, for HMC to steer by.

    Float32 holds only the points' offsets from a centre, which tell them apart however far out they lie.
    """

    rows: RowLoss
    centre: np.ndarray
    columns: tuple[np.ndarray, ...]  # as `gradients_at` takes them
    cost: float | None

    def gradient_many(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.rows.gradients_at(points - self.centre, *self.columns)
