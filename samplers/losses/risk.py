"""The empirical risk of a linear model."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import as_array
from samplers.kernels.blocks import combine, in_blocks
from samplers.kernels.jit import array_function, lean_kernel
from samplers.kernels.lanes import LANES, full, total, view
from samplers.losses.function import FunctionLoss
from samplers.losses.pointwise import Formula, as_loss, loss_slope, loss_value
from samplers.losses.quadratic import QuadraticLoss

_MAX_GRAM = 4096  # columns up to which a squared risk is kept as its Gram matrix, of 128 MB at most
_PREDICTIONS_A_CALL = 2**20  # given to the user's own loss: 8 MB


class Rows(NamedTuple):
    """A data set in blocks of LANES rows. The padding has no weight."""

    formula: Formula
    X: np.ndarray  # (blocks, d, LANES)
    y: np.ndarray  # (blocks * LANES,)
    weights: np.ndarray  # (blocks * LANES,)


@lean_kernel
def _risk(x: np.ndarray, rows: Rows) -> float:
    """sum_i weights_i loss(X_i . x, y_i)."""
    y = view(rows.y, 0)
    weights = view(rows.weights, 0)
    sums = full(x, 0.0)
    for k in range(len(rows.X)):
        sums += weights[k] * loss_value(rows.formula, combine(rows.X[k], x), y[k])
    return total(sums)


@array_function
def _risk_gradient(x: np.ndarray, rows: Rows) -> np.ndarray:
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


class EmpiricalRisk:
    """The mean loss of the predictions X @ x against y. `loss` is a name, a `Loss` or a function of two arrays.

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

    def simplified(self) -> "QuadraticLoss | FunctionLoss":
        """The same loss in the form that the samplers evaluate fastest."""
        X, y, n = self.X, self.y, len(self.y)
        if self.loss.name == "squared" and self.dim <= _MAX_GRAM:
            return QuadraticLoss(2 / n * (X.T @ X), 2 / n * (y @ X), float(y @ y) / n)
        if self.loss.formula is None:
            return _OwnRisk(self)
        weights = in_blocks(np.full((n, 1), 1 / n)).ravel()
        rows = Rows(self.loss.formula, in_blocks(X), in_blocks(y[:, None]).ravel(), weights)
        return FunctionLoss(_risk, rows, _risk_gradient, trusted=True)


class _OwnRisk(FunctionLoss):
    """An empirical risk under the user's own loss, which is called on many points' predictions at once."""

    def __init__(self, risk: EmpiricalRisk) -> None:
        super().__init__(risk, None, self._gradient)

    def __reduce__(self) -> tuple[Any, ...]:
        return _OwnRisk, (self.function,)

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        risk = self.function
        pieces = np.array_split(points, 1 + len(points) * len(risk.y) // _PREDICTIONS_A_CALL)
        return np.concatenate([risk.loss(piece @ risk.X.T, risk.y).mean(axis=1) for piece in pieces])

    def _gradient(self, x: np.ndarray) -> np.ndarray:
        risk = self.function
        return risk.loss.derivative(risk.X @ x, risk.y) @ risk.X / len(risk.y)
