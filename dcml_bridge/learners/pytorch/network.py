"""A private copy of the user's module, as a function of its flattened parameters."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ewa.storage.errors import ModelFileError
from samplers.toolkit import as_array

_lock = threading.RLock()  # a module holds one set of weights at a time. Not on the object, which must be copyable


class Network:
    """It stays in evaluation mode, and its buffers keep their values, so the weights alone decide its outputs."""

    def __init__(self, module: Any) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
        if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
            raise ValueError("the module has lazy parameters: call it once on some rows, so that they get their shapes")
        self.module = copy.deepcopy(module).eval()
        self.parameters = list(self.module.parameters())
        self.trainable = [parameter for parameter in self.parameters if parameter.requires_grad]
        if not self.trainable:
            raise ValueError("the module has no parameter that requires a gradient, so it cannot learn")
        self.dtype = self.trainable[0].dtype
        self.device = self.trainable[0].device
        self.first_weights = as_array("the module's parameters", self.weights(), (None,))
        self._buffers = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        self._takes_indices = any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules())

    @contextmanager
    def holding(self, weights: np.ndarray) -> Iterator[None]:
        """The module has these weights, and is this thread's alone meanwhile."""
        with _lock:
            pieces = torch.tensor(weights).split([parameter.numel() for parameter in self.parameters])
            with torch.no_grad():
                for parameter, piece in zip(self.parameters, pieces, strict=True):
                    parameter.copy_(piece.view(parameter.shape))
                for name, buffer in self._buffers.items():  # a module may change one even in evaluation mode
                    self.module.get_buffer(name).copy_(buffer)
            yield

    def weights(self) -> np.ndarray:
        return np.concatenate([as_numpy(parameter).ravel() for parameter in self.parameters])

    def checked_inputs(self, X: Any) -> np.ndarray:
        """A copy. Whole numbers stay whole for an embedding, or if they come as a tensor of indices."""
        given = as_numpy(X)
        inputs = checked_rows_of("X", given)
        are_indices = self._takes_indices or (isinstance(X, Tensor) and X.dtype == torch.int64)
        return inputs.astype(np.int64) if are_indices and np.asarray(given).dtype.kind in "iu" else inputs

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=self.dtype if array.dtype.kind == "f" else None, device=self.device)

    def outputs(self, inputs: Tensor) -> Tensor:
        try:
            outputs = self.module(inputs.clone())  # its first layer may work in place
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, IndexError, ValueError) as error:
            raise ValueError(f"the module cannot take an X of the shape {tuple(inputs.shape)}: {error}") from error
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != inputs.shape[:1]:
            found = f"the shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else type(outputs).__name__
            raise ValueError(f"the module must return a tensor with one row for each of X's {len(inputs)}, not {found}")
        return outputs

    def saved_state(self) -> dict[str, Any]:
        return {
            "shapes": [[name, list(parameter.shape)] for name, parameter in self.module.named_parameters()],
            "trainable": [parameter.requires_grad for parameter in self.parameters],
            "first_weights": self.first_weights,
            "buffers": [[name, as_numpy(buffer)] for name, buffer in self._buffers.items()],
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Take the saved values, so that the module need only have the same layers."""
        saved = {name: tuple(shape) for name, shape in state["shapes"]}
        saved |= {name: values.shape for name, values in state["buffers"]}
        given = {name: tuple(part.shape) for name, part in [*self.module.named_parameters(), *self._buffers.items()]}
        for name in saved | given:
            if saved.get(name) != given.get(name):
                raise ModelFileError(
                    f"this is not the module that the model was saved with: the shape of {name} is "
                    f"{given.get(name, 'missing')}, and was {saved.get(name, 'missing')}"
                )
        self.parameters = [self.module.get_parameter(name) for name, _ in state["shapes"]]
        for parameter, is_trainable in zip(self.parameters, state["trainable"], strict=True):
            parameter.requires_grad_(is_trainable)
        self.trainable = [parameter for parameter in self.parameters if parameter.requires_grad]
        self.first_weights = as_array("the saved weights", state["first_weights"], self.first_weights.shape)
        for name, values in state["buffers"]:
            self._buffers[name].copy_(torch.tensor(values))


def as_numpy(values: Any) -> Any:
    """A tensor as an array that shares nothing with it. Anything else is left to the checks."""
    if not isinstance(values, Tensor):
        return values
    dtype = torch.float64 if values.is_floating_point() else values.dtype
    return values.detach().to("cpu", dtype, copy=True).numpy()


def checked_rows_of(name: str, values: Any) -> np.ndarray:
    """Finite numbers with any axes, of which the first runs over the rows."""
    return as_array(name, values, (None,) * max(np.ndim(values), 1))
