"""Losses that JAX or PyTorch batch and differentiate. Neither is imported until it is asked for."""

import copy
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any, Self

import numpy as np

_BATCH = 64  # points a call, as many as walk in step. JAX compiles anew for each shape, so all calls have this one


class _Batched:
    """A function of one point, and of `data` if the posterior is given any."""

    library: str

    def __init__(self, function: Callable[..., Any], data: Any = None) -> None:
        if not callable(function):
            raise TypeError(f"from_{self.library} takes a function of x, or of x and data, not {function!r}")
        try:
            import_module(self.library)
        except ImportError:
            advice = f'Run pip install ".[{self.library}]" in your clone of ewa-engine.'
            raise ImportError(f"from_{self.library} needs {self.library}. {advice}") from None
        self.function, self.data = function, data

    def with_data(self, data: Any) -> Self:
        return type(self)(self.function, copy.deepcopy(data))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function, self.data)

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        return self._in_batches(points, with_gradient=False)[0]

    def gradient_many(self, points: np.ndarray) -> list[np.ndarray]:
        return self._in_batches(points, with_gradient=True)

    def _in_batches(self, points: np.ndarray, *, with_gradient: bool) -> list[np.ndarray]:
        padded = points[np.minimum(np.arange(len(points) + -len(points) % _BATCH), len(points) - 1)]
        results = [self._call(batch, with_gradient) for batch in padded.reshape(-1, _BATCH, points.shape[1])]
        return [np.concatenate(parts)[: len(points)] for parts in zip(*results, strict=True)]

    def _call(self, points: np.ndarray, with_gradient: bool) -> list[np.ndarray]:
        raise NotImplementedError

    def _of_point(self, x: Any, data: Any) -> Any:
        return self.function(x) if self.data is None else self.function(x, data)


class _JaxLoss(_Batched):
    library = "jax"

    @cached_property
    def _compiled(self) -> tuple[Any, Any, Any]:
        import jax

        forms = (lambda x, data: (self._of_point(x, data),), jax.value_and_grad(self._of_point))
        return *(jax.jit(jax.vmap(form, in_axes=(0, None))) for form in forms), jax.device_put(self.data)  # type: ignore[return-value]

    def _call(self, points: np.ndarray, with_gradient: bool) -> list[np.ndarray]:
        import jax

        with jax.enable_x64(True):
            return list(map(np.asarray, self._compiled[with_gradient](points, self._compiled[2])))


class _TorchLoss(_Batched):
    library = "torch"

    @cached_property
    def _tensors(self) -> Any:
        import torch
        from torch.utils._pytree import tree_map_only

        return tree_map_only(np.ndarray, torch.tensor, self.data)

    def _call(self, points: np.ndarray, with_gradient: bool) -> list[np.ndarray]:
        import torch

        with torch.set_grad_enabled(with_gradient):
            x = torch.tensor(points, requires_grad=with_gradient)
            losses = torch.vmap(self._of_point, in_dims=(0, None))(x, self._tensors)
            gradients = torch.autograd.grad(losses.sum(), x) if with_gradient else ()
        return [result.detach().numpy() for result in (losses, *gradients)]


def from_jax(function: Callable[..., Any]) -> Any:
    """Make a loss with a gradient from a JAX function. It is batched, differentiated and run in float64.

    Parameters
    ----------
    function : callable
        The loss of one point x (dim,), or of x and the posterior's `data`. Arrays that it closes over keep their own
        precision, so use NumPy arrays, or give them as `data=`.

    Returns
    -------
    object
        A loss for `GibbsPosterior` or `SMC`, with `evaluate_many` and `gradient_many`.

    Examples
    --------
    This needs the extra `jax`.

    >>> loss = from_jax(lambda x: (x**2).sum())
    >>> loss.gradient_many(np.array([[1.0, 2.0]]))
    [array([5.]), array([[2., 4.]])]
    """
    return _JaxLoss(function)


def from_torch(function: Callable[..., Any]) -> Any:
    """Make a loss with a gradient from a PyTorch function.

    Parameters
    ----------
    function : callable
        The loss of one float64 tensor x (dim,), or of x and the posterior's `data`, whose arrays become tensors.
        `torch.vmap` batches it, so it may not branch on the values of x: use `torch.where`.

    Returns
    -------
    object
        A loss for `GibbsPosterior` or `SMC`, with `evaluate_many` and `gradient_many`.

    Examples
    --------
    This needs the extra `torch`.

    >>> loss = from_torch(lambda x: (x**2).sum())
    >>> loss.gradient_many(np.array([[1.0, 2.0]]))
    [array([5.]), array([[2., 4.]])]
    """
    return _TorchLoss(function)
