"""A private copy of the user's module, as a function of its flattened parameters."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dcml_bridge.learners.pytorch.copies import copied_module
from dcml_bridge.learners.pytorch.seeding import seeded
from samplers.storage.errors import ModelFileError
from samplers.toolkit import as_array

_lock = threading.RLock()  # a module holds one set of weights at a time. Not on the object, which must be copyable
_FIXED_SEED = 0  # outside training a module always draws the same numbers, so that two losses differ by their weights


class Network:
    """It stays in evaluation mode, and its buffers keep their values, so the weights and a seed decide its outputs."""

    def __init__(self, module: Any) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
        if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
            raise ValueError("the module has lazy parameters: call it once on some rows, so that they get their shapes")
        if sparse := [name for name, parameter in module.named_parameters() if parameter.layout != torch.strided]:
            raise ValueError(f"the module's parameter {sparse[0]} is sparse: make it dense, or make it a buffer")
        self.module = copied_module(module)
        self.module.eval()
        self.parameters = list(self.module.parameters())
        self.trainable = [parameter for parameter in self.parameters if parameter.requires_grad]
        if not self.trainable:
            raise ValueError("the module has no parameter that requires a gradient, so it cannot learn")
        self.dtype = self.trainable[0].dtype
        self.device = self.trainable[0].device
        self.first_weights = as_array("the module's parameters", self.weights(), (None,))
        self._buffers = {name: _own_buffer(buffer) for name, buffer in self.module.named_buffers()}
        first_names = {buffer: name for name, buffer in self.module.named_buffers()}
        parts = dict(self.module.named_modules(remove_duplicate=False))
        self._buffer_places = [
            (parts[name.rpartition(".")[0]], name.rpartition(".")[2], first_names[buffer])
            for name, buffer in self.module.named_buffers(remove_duplicate=False)
        ]
        self._generators = [
            value for part in parts.values() for value in vars(part).values() if isinstance(value, torch.Generator)
        ]
        self._takes_indices = any(map(_is_embedding, parts.values()))
        # TorchScript keeps no base classes, so any of its modules may be recurrent.
        self._may_be_recurrent = any(isinstance(part, nn.RNNBase | torch.jit.ScriptModule) for part in parts.values())

    def __deepcopy__(self, memo: dict[int, Any]) -> "Network":
        """Copies of a learner share it, since each use sets all that it reads."""
        return self

    @contextmanager
    def holding(self, weights: np.ndarray, seed: int = _FIXED_SEED) -> Iterator[Callable[[], bool]]:
        """The module has these weights, draws from this seed, and is this thread's alone meanwhile.

        The function that is yielded says whether anything has been drawn yet.
        """
        with _lock, ExitStack() as stack:
            pieces = torch.tensor(weights).split([parameter.numel() for parameter in self.parameters])
            with torch.no_grad():
                for parameter, piece in zip(self.parameters, pieces, strict=True):
                    parameter.copy_(piece.view(parameter.shape))
            buffers = {name: buffer.clone() for name, buffer in self._buffers.items()}
            for part, attribute, name in self._buffer_places:  # a module may change one even in evaluation mode
                setattr(part, attribute, buffers[name])
            # TorchScript would rewrite its graph after a few calls, and with it the last bits of the outputs.
            stack.enter_context(torch.jit.optimized_execution(False))
            if self._may_be_recurrent:
                # cuDNN's recurrent layers have no backward pass in evaluation mode, and training mode would turn their
                # dropout on. PyTorch's own have one. `cudnn.flags` would also reset the user's other flags.
                stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
                torch.backends.cudnn.enabled = False
            yield stack.enter_context(seeded(seed, self.device, self._generators))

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

    def outputs(self, inputs: Tensor) -> Any:
        """A tensor with a row for each input, or any structure that the loss knows how to unpack."""
        try:
            outputs = self.module(inputs.clone())  # its first layer may work in place
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, IndexError, ValueError, torch.jit.Error) as error:
            raise ValueError(f"the module cannot take an X of the shape {tuple(inputs.shape)}: {error}") from error
        if isinstance(outputs, Tensor) and outputs.shape[:1] != inputs.shape[:1]:
            found = f"the shape {tuple(outputs.shape)}"
            raise ValueError(f"the module must return a tensor with one row for each of X's {len(inputs)}, not {found}")
        return outputs

    def saved_state(self) -> dict[str, Any]:
        return {
            "shapes": [[name, list(parameter.shape)] for name, parameter in self.module.named_parameters()],
            "trainable": [parameter.requires_grad for parameter in self.parameters],
            "first_weights": self.first_weights,
            "buffers": [[name, _saved_buffer(buffer)] for name, buffer in self._buffers.items()],
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Take the saved values, so that the module need only have the same layers."""
        buffers = {name: _restored_buffer(values) for name, values in state["buffers"]}
        saved = {name: tuple(shape) for name, shape in state["shapes"]}
        saved |= {name: tuple(buffer.shape) for name, buffer in buffers.items()}
        given = {name: tuple(part.shape) for name, part in [*self.module.named_parameters(), *self._buffers.items()]}
        for name in saved | given:
            if saved.get(name) != given.get(name):
                raise ModelFileError(
                    f"this is not the module that the model was saved with: the shape of {name} is "
                    f"{given.get(name, 'missing')}, and was {saved.get(name, 'missing')}"
                )
        named = dict(self.module.named_parameters())  # TorchScript has no `get_parameter`
        self.parameters = [named[name] for name, _ in state["shapes"]]
        for parameter, is_trainable in zip(self.parameters, state["trainable"], strict=True):
            parameter.requires_grad_(is_trainable)
        self.trainable = [parameter for parameter in self.parameters if parameter.requires_grad]
        self.first_weights = as_array("the saved weights", state["first_weights"], self.first_weights.shape)
        self._buffers = {name: _in_form_of(self._buffers[name], buffer) for name, buffer in buffers.items()}


def _is_embedding(part: nn.Module) -> bool:
    scripted_class = getattr(part, "original_name", None)
    return isinstance(part, nn.Embedding | nn.EmbeddingBag) or scripted_class in ("Embedding", "EmbeddingBag")


def _own_buffer(buffer: Tensor) -> Tensor:
    """With repeated sparse entries summed, as they are in a file, so that a loaded model rounds alike."""
    return buffer.detach().coalesce() if buffer.is_sparse else buffer.detach().clone()


def _saved_buffer(buffer: Tensor) -> Any:
    """A sparse one as its entries, since all its cells may not fit in memory."""
    if buffer.layout == torch.strided:
        return as_numpy(buffer)
    entries = buffer.to_sparse_coo().coalesce()
    return {"shape": list(buffer.shape), "indices": as_numpy(entries.indices()), "values": as_numpy(entries.values())}


def _restored_buffer(saved: Any) -> Tensor:
    if isinstance(saved, np.ndarray):
        return torch.tensor(saved)
    indices = torch.tensor(saved["indices"])
    values = torch.tensor(saved["values"])
    return torch.sparse_coo_tensor(indices, values, saved["shape"], check_invariants=True).coalesce()


def _in_form_of(given: Tensor, values: Tensor) -> Tensor:
    """With the given buffer's dtype, device and layout."""
    values = values.to(given.device, given.dtype)
    if given.layout == torch.strided:
        return given.clone().copy_(values.to_dense())
    has_blocks = given.layout in (torch.sparse_bsr, torch.sparse_bsc)
    return values.to_sparse(layout=given.layout, blocksize=given.values().shape[1:3] if has_blocks else None)


def as_numpy(values: Any) -> Any:
    """A tensor as an array that shares nothing with it. Anything else is left to the checks."""
    if not isinstance(values, Tensor):
        return values
    dtype = torch.float64 if values.is_floating_point() else values.dtype
    return values.detach().to("cpu", dtype, copy=True).to_dense().numpy()


def checked_rows_of(name: str, values: Any) -> np.ndarray:
    """Finite numbers with any axes, of which the first runs over the rows."""
    return as_array(name, values, (None,) * max(np.ndim(values), 1))
