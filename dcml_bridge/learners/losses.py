"""The loss of a linear model X @ w. The weights are (features,), or (features, k) for k classes or k columns of y."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from samplers import EmpiricalRisk, Loss
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import as_loss

MAX_WEIGHTS = 100_000


class LinearLoss(ABC):
    name: str
    classes: int | None = None
    classifies: bool  # y holds labels, so there is no noise to learn
    is_log_odds: bool  # the predictions are log odds, so the loss's curvature is p (1 - p)
    is_squared = False
    idle_outputs = 0  # directions among the outputs along which the loss is flat

    @abstractmethod
    def checked_labels(self, y: np.ndarray, shape: tuple[int, ...] | None) -> tuple[np.ndarray, tuple[int, ...]]:
        """y as this loss takes it, and the shape of one row's prediction. `shape` is that of phi, if known."""

    @abstractmethod
    def sums_and_slopes(self, predictions: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For several models' predictions (models, rows, ...): each one's summed loss, and its slopes in them."""

    @abstractmethod
    def for_sampler(self, X: np.ndarray, y: np.ndarray) -> dict[str, Any]:
        """L_S of the flattened weights, as arguments of `GibbsPosterior`."""

    @abstractmethod
    def saved_state(self, parts: OwnParts) -> dict[str, Any]:
        """What `loss_arguments` reads."""

    def risk_and_gradient(self, w: np.ndarray, X: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        """L_S(w), the mean loss, and its gradient."""
        sums, slopes = self.sums_and_slopes((X @ w)[None], y)
        return sums[0] / len(X), X.T @ slopes[0] / len(X)


class PointwiseLoss(LinearLoss):
    """A `samplers.Loss`, summed over the columns of y."""

    def __init__(self, loss: Any, gradient: Any = None) -> None:
        try:
            self._loss = as_loss(loss) if gradient is None else Loss(loss, derivative=gradient)
        except ValueError as error:
            raise ValueError(str(error).replace("one of ", "one of 'softmax', ")) from None
        self._loss.check_slope("DCML")
        self.name = self._loss.name
        self.classifies = self.name in ("logistic", "hinge")
        self.is_log_odds = self.name == "logistic"
        self.is_squared = self.name == "squared"

        kind = type(self._loss)
        overridden = kind.__call__ is not Loss.__call__ or kind.derivative is not Loss.derivative
        self._is_own = overridden or self.name == "custom"
        # A `Loss` hands a function copies, and copies what it returns. An overriding method needs the same care.
        self._guarded = Loss(self._loss.__call__, derivative=self._loss.derivative) if overridden else self._loss

    def checked_labels(self, y: np.ndarray, shape: tuple[int, ...] | None) -> tuple[np.ndarray, tuple[int, ...]]:
        self._loss.check_labels(y.copy())
        return y, y.shape[1:]

    def sums_and_slopes(self, predictions: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        y = y.reshape(predictions.shape[1:])
        losses = self._guarded(predictions, y).reshape(len(predictions), -1)
        return losses.sum(axis=1), self._guarded.derivative(predictions, y)

    def for_sampler(self, X: np.ndarray, y: np.ndarray) -> dict[str, Any]:
        if y.ndim == 1:
            return {"loss": EmpiricalRisk(X, y, self._guarded if self.name == "custom" else self._loss)}
        # One row for each output of each reduced row, scaled so that their mean loss is that of the given rows.
        reduced = np.linalg.qr(np.column_stack([X, y]), mode="r")
        outputs = y.shape[1]
        reduced *= np.sqrt(len(reduced) * outputs / len(X))
        return {"loss": EmpiricalRisk(np.kron(reduced[:, :-outputs], np.eye(outputs)), reduced[:, -outputs:].ravel())}

    def saved_state(self, parts: OwnParts) -> dict[str, Any]:
        if not self._is_own:
            return {"name": self.name, "parameter": self._loss.parameter}
        gradient = self._loss.given_derivative
        return {
            "name": "own",
            "function": parts.refer("loss", self._loss.function or self._loss),
            "gradient": None if gradient is None else parts.refer("gradient", gradient),
        }


def loss_arguments(state: dict[str, Any], parts: OwnParts) -> dict[str, Any]:
    """The `loss`, `gradient` and `classes` that give a learner the saved loss."""
    if state["name"] == "softmax":
        return {"loss": "softmax", "classes": state["classes"]}
    if state["name"] != "own":
        return {"loss": Loss(state["name"], state["parameter"])}
    loss = parts.find(state["function"])
    if isinstance(loss, Loss) or state["gradient"] is None:  # a `Loss` brings its own derivative
        return {"loss": loss}
    return {"loss": loss, "gradient": parts.find(state["gradient"])}
