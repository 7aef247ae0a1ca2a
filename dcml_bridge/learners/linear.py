"""What the learners of a linear model X @ w share."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.learners.base import BaseLearner, Rows, Task
from dcml_bridge.learners.losses import MAX_WEIGHTS, LinearLoss, PointwiseLoss, loss_arguments
from dcml_bridge.learners.softmax import SoftmaxLoss
from samplers import Loss
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import as_array, as_count

_LARGEST_VALUE = 1e100  # so that squares, and sums of them, do not overflow


class LinearLearner(BaseLearner):
    """`loss` is "squared", "logistic" (labels -1 and 1), "softmax" (labels from 0), or any loss that `samplers.Loss`
    takes, such as your own function of (prediction, y), whose `gradient` is its derivative in the prediction.
    """

    linear_loss: LinearLoss

    def __init__(self, loss: Any = "squared", *, gradient: Any = None, classes: int | None = None) -> None:
        softmax = isinstance(loss, str) and loss == "softmax"
        if gradient is not None and (not callable(loss) or isinstance(loss, Loss)):
            raise ValueError("gradient goes with a loss that is your own function of (prediction, y)")
        if classes is not None and not softmax:
            raise ValueError("classes goes with loss='softmax'")
        self.linear_loss = SoftmaxLoss(classes) if softmax else PointwiseLoss(loss, gradient)

    def checked_rows(self, X: ArrayLike, y: ArrayLike, shape: tuple[int, ...] | None) -> Rows:
        X = as_array("X", X, (None, shape[0] if shape else None))
        y = as_array("y", y, (len(X), *self._columns_of_y(y, shape)))
        if max(np.abs(X).max(), np.abs(y).max()) > _LARGEST_VALUE:
            raise ValueError("X and y must stay below 1e100, or their squares overflow: rescale them")
        y, outputs = self.linear_loss.checked_labels(y, shape)
        found = (X.shape[1], *outputs)
        as_count("the number of weights", math.prod(found), 1, MAX_WEIGHTS)
        if shape and shape != found:
            raise ValueError(f"phi has the shape {shape}, but this task's weights have the shape {found}")
        return Rows(X, y, found)

    def saved_settings(self) -> dict[str, Any]:
        """The arguments of the constructor, besides those of the loss."""
        return {}

    def saved_state(self, parts: OwnParts) -> dict[str, Any]:
        return {"kind": self.saved_as, "settings": self.saved_settings(), "loss": self.linear_loss.saved_state(parts)}

    @classmethod
    def from_saved_state(cls, state: dict[str, Any], parts: OwnParts) -> "LinearLearner":
        return cls(**loss_arguments(state["loss"], parts), **state["settings"])

    def _columns_of_y(self, y: ArrayLike, shape: tuple[int, ...] | None) -> tuple[int | None, ...]:
        """Only the squared loss takes a y of several columns. The first task sets their number."""
        if not self.linear_loss.is_squared:
            return ()
        if shape:
            return shape[1:]
        return (None,) if np.ndim(y) == 2 else ()


def in_row_space(task: Task) -> tuple[Task, np.ndarray]:
    """The task in an orthonormal basis (features, rank) of its rows' span, outside which the loss is flat."""
    rows, features = task.X.shape
    basis = np.linalg.qr(task.X.T).Q if rows < features else np.eye(features)
    return task._replace(X=task.X @ basis, phi=basis.T @ task.phi), basis
