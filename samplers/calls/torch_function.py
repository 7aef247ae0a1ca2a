"""A PyTorch function of one point, run on many in float64. Each call reads its closure and its data afresh."""

import copy
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map, tree_map_only

from samplers.calls.function import call

_BATCH = 64  # points a call, as many as walk in step. More would only multiply the memory of the function's temporaries
# The ways to run a function, the quickest first. It keeps to the first that works.
_BATCHED, _BATCHED_AND_PROMOTED, _POINT_BY_POINT = range(3)
_default_dtype_lock = threading.RLock()


class TorchFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._way = _BATCHED

    @property
    def is_batched(self) -> bool:
        return self._way != _POINT_BY_POINT

    def refresh(self) -> None:
        """Nothing is frozen."""

    def rough_gradients(self, dim: int, data: Any) -> None:
        """PyTorch's time goes on its calls, which float32 would not shorten."""

    def evaluate(self, points: np.ndarray, data: Any, with_gradient: bool) -> tuple[np.ndarray, np.ndarray | None]:
        values = np.empty(len(points))
        gradients = np.empty(points.shape) if with_gradient else None
        with _in_float64(), torch.inference_mode(False), torch.set_grad_enabled(with_gradient):
            for start in range(0, len(points), _BATCH):
                batch = slice(start, start + _BATCH)
                x = torch.tensor(points[batch], requires_grad=with_gradient)
                losses = self._losses(x, data)
                values[batch] = losses.detach().numpy()
                if gradients is not None and losses.requires_grad:
                    gradients[batch] = torch.autograd.grad(losses.sum(), x, materialize_grads=True)[0].numpy()
                elif gradients is not None:
                    gradients[batch] = 0.0
        return values, gradients

    def _losses(self, x: torch.Tensor, data: Any) -> torch.Tensor:
        for way in range(self._way, _POINT_BY_POINT + 1):
            try:
                losses = self._run(way, x, data)
                self._way = way
                break
            except torch.linalg.LinAlgError as error:  # NumPy's is a ValueError, which far out only forbids the point
                raise np.linalg.LinAlgError(*error.args) from error
            except (RuntimeError, TypeError, ValueError):
                if way == _POINT_BY_POINT:  # the function's own fault
                    raise
        return losses

    def _run(self, way: int, x: torch.Tensor, data: Any) -> torch.Tensor:
        def of_point(point: torch.Tensor) -> torch.Tensor:
            tensors = tree_map(_as_tensor, data)
            with nullcontext() if way == _BATCHED else _Promoting():
                loss = call(self.function, tensors, point.clone())
            if np.shape(loss) not in ((), (1,)) or loss is None:
                raise TypeError(f"the loss must return one number, not {loss!r}")
            return torch.as_tensor(loss).double().reshape(())

        if way == _POINT_BY_POINT:
            return torch.stack([of_point(point) for point in x])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")  # vmap loops over an operation itself
            return torch.vmap(of_point)(x)


class _Promoting(torch.overrides.TorchFunctionMode):
    """NumPy promotes the operands of a matrix product or a solve to one type.

    PyTorch refuses them, so it is done here.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return func(*args, **kwargs or {})
        except RuntimeError:
            args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.double, (args, kwargs or {}))
            with suppress(IndexError):
                return func(*args, **kwargs)
            raise


@contextmanager
def _in_float64() -> Iterator[None]:
    """For the tensors that the function makes itself, and for its divisions of whole numbers."""
    with _default_dtype_lock:
        before = torch.get_default_dtype()
        try:
            torch.set_default_dtype(torch.float64)
            yield
        finally:
            torch.set_default_dtype(before)


def _as_tensor(leaf: Any) -> Any:
    """An array as a new tensor of 64 bits, so that the function may write into it. Anything else stays as it is."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
        wide = {"b": np.bool_, "f": np.float64}.get(leaf.dtype.kind, np.int64)
        return torch.from_numpy(np.array(leaf, wide))
    if isinstance(leaf, torch.Tensor):
        return leaf.detach().to(torch.float64 if leaf.is_floating_point() else leaf.dtype, copy=True)
    fields = getattr(leaf, "__dict__", {})
    if any(isinstance(field, np.ndarray) for field in fields.values()):  # a dataclass, say
        leaf = copy.copy(leaf)
        vars(leaf).update({name: _as_tensor(field) for name, field in fields.items() if isinstance(field, np.ndarray)})
    return leaf
