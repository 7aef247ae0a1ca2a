"""The empirical risk of a linear model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import as_array, as_weights
from samplers.losses.pointwise import as_loss
from samplers.losses.rows import RowLoss


class EmpiricalRisk:
    """The mean loss of a linear model's predictions `X @ x` against y.

    Called with x (dim,), it returns::

        sum_i weights_i * loss(X_i . x, y_i) / n

    Since it is a mean, a likelihood has `rate=len(y)`.

    Parameters
    ----------
    X : array_like
        Shape (n, dim). The features. This is always a table, so one row is `EmpiricalRisk([row], [y])`.
    y : array_like
        Shape (n,). The targets, which must be labels that the loss takes.
    loss : str, Loss or callable, default "squared"
        A `Loss`, the name of one, or a function of (prediction, y).
    weights : float or array_like, optional
        Shape (n,). The rows' weights, which are at least 0, and 1 by default. The sum is still divided by the number of
        rows.

    Attributes
    ----------
    X : ndarray
        Shape (n, dim). A copy of the features.
    y : ndarray
        Shape (n,). A copy of the targets.
    loss : Loss
        The loss of one prediction.
    weights : ndarray or None
        Shape (n,). The rows' weights, if any were given.
    dim : int
        The number of features.

    Examples
    --------
    >>> EmpiricalRisk([[1.0, 0.0], [0.0, 1.0]], [1.0, 3.0], loss="absolute")([1.0, 1.0])
    1.0
    """

    def __init__(self, X: ArrayLike, y: ArrayLike, loss: Any = "squared", *, weights: ArrayLike | None = None) -> None:
        self.X = as_array("X", X, (None, None))
        self.y = as_array("y", y, (len(self.X),))
        self.loss = as_loss(loss)
        self.loss.check_labels(self.y)
        self.weights = None if weights is None else as_weights("weights", weights, self.y.shape)
        self.dim = self.X.shape[1]

    def __call__(self, x: ArrayLike) -> float:
        return float(self.row_losses(self.X @ as_array("x", x, (self.dim,))).mean())

    def row_losses(self, predictions: np.ndarray) -> np.ndarray:
        """Each row's weighted loss. A row of no weight counts for nothing, even where its loss is +inf."""
        losses = self.loss(predictions, self.y)
        return losses if self.weights is None else self.weights * np.where(self.weights > 0, losses, 0.0)

    def times(self, rate: float, reach: np.ndarray | None = None) -> RowLoss:
        """rate * this risk, as the samplers hold it. `reach` is the prior's `usual_reach`."""
        if self.weights is None:
            return RowLoss.of(self.loss, self.X, self.y, rate / len(self.y), reach)
        counts = self.weights > 0
        return RowLoss.of(self.loss, self.X[counts], self.y[counts], rate / len(self.y) * self.weights[counts], reach)
