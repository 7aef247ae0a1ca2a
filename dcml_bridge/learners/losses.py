"""The loss of a linear model X @ w: a `samplers.Loss`, summed over the columns of y, or the softmax."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from samplers import EmpiricalRisk, Loss, QuadraticLoss
from samplers.toolkit import as_array, as_count, as_loss, kernel, lean_kernel

MAX_WEIGHTS = 100_000


@lean_kernel
def _softmax(scores: np.ndarray, labels: np.ndarray) -> float:
    """The summed loss log sum_k exp(scores_k) - scores_label. The scores (m, classes) become its slopes."""
    loss = 0.0
    for i in range(len(scores)):
        row, top, mass = scores[i], -math.inf, 0.0
        for score in row:
            top = max(top, score)
        loss += top - row[labels[i]]
        for k in range(len(row)):
            row[k] = math.exp(row[k] - top)
            mass += row[k]
        for k in range(len(row)):
            row[k] = row[k] / mass - (k == labels[i])
        loss += math.log(mass)
    return loss


@kernel
def _softmax_risk(x: np.ndarray, data: tuple[np.ndarray, np.ndarray]) -> float:
    X, labels = data
    return _softmax(np.dot(X, x.reshape(X.shape[1], -1)), labels) / len(X)


@kernel
def _softmax_gradient(x: np.ndarray, data: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    X, labels = data
    slopes = np.dot(X, x.reshape(X.shape[1], -1))
    _softmax(slopes, labels)
    return np.dot(X.T, slopes).ravel() / len(X)


class ModelLoss:
    """Weights are (features,), or (features, k) for k classes or for a squared loss on k columns of y."""

    def __init__(self, loss: Any, gradient: Any = None, classes: int | None = None) -> None:
        softmax = isinstance(loss, str) and loss == "softmax"
        if gradient is not None and (not callable(loss) or isinstance(loss, Loss)):
            raise ValueError("gradient goes with a loss that is your own function of (prediction, y)")
        if classes is not None and not softmax:
            raise ValueError("classes goes with loss='softmax'")
        try:
            self.pointwise = None if softmax else as_loss(loss) if gradient is None else Loss(loss, derivative=gradient)
        except ValueError as error:
            raise ValueError(str(error).replace("one of ", "one of 'softmax', ")) from None
        self.name = "softmax" if self.pointwise is None else self.pointwise.name
        self.classes = None if classes is None else as_count("classes", classes, 2, MAX_WEIGHTS)
        self.classifies = self.name in ("softmax", "logistic", "hinge")

    def checked(
        self, X: ArrayLike, y: ArrayLike, shape: tuple[int, ...] | None
    ) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
        """A task's arrays, and the shape of its weights, which must be `shape` if that is known."""
        X = as_array("X", X, (None, shape[0] if shape else None))
        columns = () if self.name != "squared" else shape[1:] if shape else (None,) * (np.ndim(y) == 2)
        y = as_array("y", y, (len(X), *columns))
        if max(np.abs(X).max(), np.abs(y).max()) > 1e100:
            raise ValueError("X and y must stay below 1e100, or their squares overflow: rescale them")
        if self.pointwise is not None:
            self.pointwise.check_labels(y)
            found = (X.shape[1], *y.shape[1:])
        else:
            classes = shape[-1] if shape else self.classes or max(int(y.max()) + 1, 2)
            if (wrong := np.flatnonzero((y < 0) | (y >= classes) | (y % 1 != 0))).size:
                raise ValueError(
                    f"the softmax loss takes the labels 0 to {classes - 1}, but y[{wrong[0]}] is {y[wrong[0]]:g}. "
                    "If the first task lacks a class, give their number as classes="
                )
            found, y = (X.shape[1], classes), y.astype(np.int64)
        as_count("the number of weights", math.prod(found), 1, MAX_WEIGHTS)
        if shape and shape != found:
            raise ValueError(f"phi has the shape {shape}, but this task's weights have the shape {found}")
        return X, y, found

    def terms(self, predictions: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For several models' predictions (models, m, ...): each one's summed loss, and the slopes."""
        if self.pointwise is None:
            slopes = np.array(predictions, order="C")
            return np.array([_softmax(scores, y) for scores in slopes]), slopes
        y = y.reshape(predictions.shape[1:])
        return self.pointwise(predictions, y).reshape(len(predictions), -1).sum(axis=1), self.pointwise.derivative(
            predictions, y
        )

    def risk(self, w: np.ndarray, X: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        """L_S(w), the mean loss, and its gradient."""
        (loss,), (slopes,) = self.terms((X @ w)[None], y)
        return loss / len(X), X.T @ slopes / len(X)

    def for_sampler(self, X: np.ndarray, y: np.ndarray) -> dict[str, Any]:
        """L_S of the flattened weights, as arguments of `GibbsPosterior`."""
        if self.pointwise is None:
            return {"loss": _softmax_risk, "gradient": _softmax_gradient, "data": (np.ascontiguousarray(X), y)}
        if y.ndim == 1:
            return {"loss": EmpiricalRisk(X, y, self.pointwise)}
        A, b = np.kron(X.T @ X, np.eye(y.shape[1])), (X.T @ y).ravel()
        return {"loss": QuadraticLoss(2 * A / len(X), 2 * b / len(X), (y**2).sum() / len(X))}
