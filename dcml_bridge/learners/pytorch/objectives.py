"""The loss of a network's outputs: one that the linear learners have too, or the user's torch function."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from dcml_bridge.learners.losses import LinearLoss, PointwiseLoss, loss_arguments
from dcml_bridge.learners.pytorch.copies import map_tensors
from dcml_bridge.learners.pytorch.network import Network, as_numpy, checked_rows_of
from dcml_bridge.learners.softmax import SoftmaxLoss
from samplers import Loss
from samplers.storage.own_parts import OwnParts

_ROUNDING = 1e-5  # of a float32 mean whose terms come in another order
_SHAPE_ERRORS = (RuntimeError, LookupError, ValueError)  # what a loss raises for outputs that it does not expect


class NamedObjective:
    """The loss and its slopes in the outputs come from NumPy, and PyTorch carries the slopes back."""

    def __init__(self, loss: LinearLoss) -> None:
        self._loss = loss

    def checked_labels(self, y: Any, outputs: Any, rows: int, network: Network) -> np.ndarray:
        if not isinstance(outputs, Tensor):
            raise ValueError(
                f"the {self._loss.name} loss needs one tensor, but the module returns a {type(outputs).__name__}. "
                "Return only the predictions, or give as the loss a function of (outputs, y) that unpacks them"
            )
        labels = checked_rows_of("y", as_numpy(y))
        shape = tuple(outputs.shape)
        if self._loss.name == "softmax":
            fits = len(shape) == 2 and labels.shape == shape[:1]
        else:
            fits = len(labels) == shape[0] and labels.squeeze().shape == tuple(outputs.squeeze().shape)
        if not fits:
            raise ValueError(
                f"y has the shape {labels.shape}, which does not fit the module's outputs of the shape {shape} "
                f"under the {self._loss.name} loss"
            )
        if self._loss.name == "softmax" and len(wrong := np.setdiff1d(labels, np.arange(shape[1]))):
            raise ValueError(f"the module has {shape[1]} outputs, for the classes from 0 on, but y holds {wrong[0]:g}")
        return self._loss.checked_labels(labels, shape)[0]

    def risk(self, outputs: Tensor, y: np.ndarray, network: Network) -> tuple[float, Tensor, Tensor | None]:
        """The mean loss; a tensor from which to go back to the weights; and the loss's slopes in that tensor."""
        with np.errstate(all="ignore"):  # the learner refuses a loss that is not finite
            sums, slopes = self._loss.sums_and_slopes(as_numpy(outputs)[None], y)
        return float(sums[0]) / len(y), outputs, network.tensor(slopes[0] / len(y))

    def predictions(self, outputs: np.ndarray, y_shape: tuple[int, ...]) -> np.ndarray:
        """With y's own axes, as a linear learner's are."""
        return outputs if self._loss.name == "softmax" else outputs.reshape(len(outputs), *y_shape[1:])

    def saved_state(self, parts: OwnParts) -> dict[str, Any]:
        return self._loss.saved_state(parts)


class TorchObjective:
    """A function of (outputs, y). If it returns several losses, their mean counts."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self._function = function

    def checked_labels(self, y: Any, outputs: Any, rows: int, network: Network) -> np.ndarray:
        """Whole numbers stay whole, since they may be classes."""
        given = as_numpy(y)
        labels = checked_rows_of("y", given)
        if np.asarray(given).dtype.kind in "iu":
            labels = labels.astype(np.int64)
        kind = "whole numbers" if labels.dtype.kind == "i" else "floats"
        found = map_tensors(lambda tensor: tuple(tensor.shape), outputs)
        shapes = f"y of the shape {labels.shape}, in {kind}, with outputs of the shape {found}"
        if len(labels) != rows:
            raise ValueError(f"X and y differ in their number of rows: the loss cannot take {shapes}")
        try:
            with warnings.catch_warnings():  # PyTorch only warns when it compares each output with every y
                warnings.filterwarnings("error", "Using a target size")
                self.risk(outputs, labels, network)
        except (*_SHAPE_ERRORS, UserWarning) as error:
            raise ValueError(f"the loss cannot take {shapes}: {error}") from error
        tensors: list[Tensor] = []
        map_tensors(tensors.append, outputs)
        if any(self._broadcasts(tensor, outputs, labels, network) for tensor in tensors):
            raise ValueError(f"the loss compares each output with every y, since it has {shapes}: reshape one of them")
        return labels

    def _broadcasts(self, tensor: Tensor, outputs: Any, y: np.ndarray, network: Network) -> bool:
        """Whether this output, set to y, has the same loss when y's rows are shifted, as if they had no partner."""
        shifted = np.roll(y, 1, axis=0)
        if y.shape == tensor.shape or y.size != tensor.numel() or np.array_equal(y, shifted):
            return False

        def loss(shape: tuple[int, ...], labels: np.ndarray) -> float:
            exact = network.tensor(y.astype(np.float64)).reshape(shape)
            try:
                return self.risk(map_tensors(lambda one: exact if one is tensor else one, outputs), labels, network)[0]
            except _SHAPE_ERRORS:  # this output cannot take y's values, as a variance cannot
                return math.nan

        paired = loss(tensor.shape, y)
        if not math.isfinite(paired) or paired == 0:
            return False
        if not math.isclose(paired, loss(tensor.shape, shifted), rel_tol=_ROUNDING):
            return False
        # Of several outputs, the loss may not compare this one with y at all. Then its shape makes no difference.
        return tensor is outputs or abs(loss(y.shape, y) - paired) > _ROUNDING * abs(paired)

    def risk(self, outputs: Any, y: np.ndarray, network: Network) -> tuple[float, Tensor, Tensor | None]:
        losses = self._function(outputs, network.tensor(y))
        if not isinstance(losses, Tensor):
            raise TypeError(f"the loss must return a tensor, not {type(losses).__name__}")
        mean = losses.mean()
        return mean.item(), mean, None

    def predictions(self, outputs: Any, y_shape: tuple[int, ...]) -> Any:
        return outputs

    def saved_state(self, parts: OwnParts) -> dict[str, Any]:
        return {"name": "own", "function": parts.refer("loss", self._function), "gradient": None}


Objective = NamedObjective | TorchObjective


def as_objective(loss: Any) -> Objective:
    if callable(loss) and not isinstance(loss, Loss):
        return TorchObjective(loss)
    return NamedObjective(SoftmaxLoss(None) if loss == "softmax" else PointwiseLoss(loss))


def restored_loss(state: dict[str, Any], parts: OwnParts) -> Any:
    return loss_arguments(state, parts)["loss"]
