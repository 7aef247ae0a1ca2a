"""A loss that is a weighted sum over the rows of a table, and so can grow round by round."""

from typing import Any, Self

import numpy as np

from samplers._numba.native import POINT, POINTS, REAL, address_for, type_of
from samplers.growing import Growing
from samplers.kernels.blocks import NO_POINTS

NEGLIGIBLE = 1e-9  # the share of all weight that the oldest rows may hold, and be dropped under a discount
EXTREME_RATE = 1e100  # beyond which, or its inverse, a rate could be lost to float64 in a row's weight
ANY_LABEL, SIGNS, COUNTS = range(3)
REPLAY_TYPES = (POINT, POINTS, REAL, type_of(NO_POINTS), POINT)


class TableLoss:
    """The last column of `table` is each row's weight, which is above 0."""

    trusted = True
    convex = False  # whether it is known to be
    is_squared = False
    labels = ANY_LABEL
    kind: Any  # equal for losses whose rows can share a table
    row_cost: float | None  # rough seconds for one row and one point, if threads may share the work

    def __init__(self, table: Growing) -> None:
        self.table = table
        self.width = table.values.shape[1]

    def with_table(self, table: Growing) -> Self:
        raise NotImplementedError

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def replay_kernel(self) -> tuple[int, np.ndarray]:
        """The address of a kernel of (parameters, rows, scale, points, out), or 0 if it has none; and its parameters.

        The kernel writes scale * the weighted sum of these rows' losses, at each of the `Points`.
        """
        raise NotImplementedError

    @property
    def handles(self) -> tuple[int, ...]:
        """Of the user's vectorised functions that it calls."""
        return ()

    @property
    def cost(self) -> float | None:
        return self.row_cost and self.row_cost * max(len(self.table.values), 1)

    def with_rows(self, rows: np.ndarray) -> Self:
        return self.with_table(Growing(rows))

    def times(self, factor: float) -> Self:
        rows = self.table.values.copy()
        rows[:, -1] *= factor
        return self.with_rows(rows)

    def recent(self) -> Self:
        """Without the oldest rows, as far as their weights are negligible."""
        summed = self.table.values[:, -1].cumsum()
        return self.with_rows(self.table.values[summed >= NEGLIGIBLE * summed[-1:].sum()])

    def merge(self, rate: float, other: Any, other_rate: float) -> Self | None:
        """The rows of both in one table. Only the other's weights are scaled, so a round never copies the past."""
        if not (isinstance(other, TableLoss) and other.kind == self.kind and rate == 1 and fits_in_weights(other_rate)):
            return None
        return self.with_table(self.table.plus((other if other_rate == 1 else other.times(other_rate)).table.values))


def fits_in_weights(rate: float) -> bool:
    return 1 / EXTREME_RATE < rate < EXTREME_RATE


def replay_address(kernel: Any) -> int:
    return address_for(kernel, *REPLAY_TYPES)
