"""The empirical risk of a linear model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import as_array
from samplers.losses.pointwise import as_loss
from samplers.losses.rows import RowLoss


class EmpiricalRisk:
    """The mean loss of the predictions X @ x against y. `loss` is a name, a `Loss` or a function of (prediction, y).

    X is always a table, so one row is `EmpiricalRisk([row], [y])`.

    >>> EmpiricalRisk([[1.0, 0.0], [0.0, 1.0]], [1.0, 3.0], loss="absolute")([1.0, 1.0])
    1.0
    """

    def __init__(self, X: ArrayLike, y: ArrayLike, loss: Any = "squared") -> None:
        self.X = as_array("X", X, (None, None))
        self.y = as_array("y", y, (len(self.X),))
        self.loss = as_loss(loss)
        self.loss.check_labels(self.y)
        self.dim = self.X.shape[1]

    def __call__(self, x: ArrayLike) -> float:
        return float(self.loss(self.X @ as_array("x", x, (self.dim,)), self.y).mean())

    def times(self, rate: float, reach: np.ndarray | None = None) -> RowLoss:
        """rate * this risk, as the samplers hold it. `reach` is the prior's `usual_reach`."""
        return RowLoss.of(self.loss, self.X, self.y, rate / len(self.y), reach)
