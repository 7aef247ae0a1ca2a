"""A linear model's gradient with both of its matrix products in float32, for HMC to steer by."""

import numpy as np

from samplers.losses.rows import RowLoss


class RoughRows:
    """Float32 holds only the points' offsets from a centre, which tell them apart however far out they lie."""

    def __init__(self, rows: RowLoss, centre: np.ndarray) -> None:
        X, y, weights = rows.shortest_columns
        self._rows, self._centre, self.cost = rows, centre, rows.cost
        with np.errstate(over="ignore"):
            self._X = X.astype(np.float32, order="C")
            self._by_row = [column.astype(rows.precision) for column in (X @ centre, y, weights)]

    def gradient_many(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._rows.gradients_at(points - self._centre, self._X, *self._by_row)
