"""Losses that JAX or PyTorch batch and differentiate. Neither is imported until it is asked for."""

from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from samplers.calls.function import ARITHMETIC
from samplers.priors.base import Prior

_RUNNERS = {"jax": "JaxFunction", "torch": "TorchFunction"}  # the classes in `samplers.calls`, by their library
_PROBES = 16  # points of the prior, at which the gradient is tried


class AutodiffLoss:
    """A function of one point, and of `data` if there is any. Each call sees what the function closes over by then."""

    def __init__(self, library: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"from_{library} takes a function of x, or of x and data, not {function!r}")
        if find_spec(library) is None:
            advice = f'Run pip install ".[{library}]" in your clone of ewa-engine.'
            raise ImportError(f"from_{library} needs {library}. {advice}")
        self.library = library
        self.runner = getattr(import_module(f"samplers.calls.{library}_function"), _RUNNERS[library])(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return AutodiffLoss, (self.library, self.runner.function)

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        return BoundLoss(self, None, None).evaluate_many(points)

    def gradient_many(self, points: np.ndarray) -> list[np.ndarray]:
        return list(BoundLoss(self, None, None).gradient_many(points))


class BoundLoss:
    """An `AutodiffLoss` with its data, as a term holds it.

    Looking at the closure takes time, so `refresh` says when.
    """

    def __init__(self, loss: AutodiffLoss, data: Any, prior: Prior | None) -> None:
        self.loss = loss
        self.data = data
        self._prior = prior
        self.refresh()

    def refresh(self) -> None:
        self.loss.runner.refresh()

    @property
    def evaluation(self) -> str:
        if self.loss.runner.is_batched:
            return f"in batches, by {self.loss.library}"
        return f"point by point, since {self.loss.library} cannot batch it. It may not branch on the values of x"

    @cached_property
    def has_gradient(self) -> bool:
        """False if the library cannot differentiate it, or if it moves by jumps alone, as a count of errors does."""
        assert self._prior is not None
        points = self._prior.scattered(_PROBES, np.random.default_rng(0))
        try:
            values, gradients = self.loss.runner.evaluate(points, self.data, True)
        except ARITHMETIC:  # which says nothing against the gradient
            return True
        except RuntimeError:  # if the fault is not the gradient's alone, evaluating the loss raises it again
            return False
        return gradients is not None and bool(gradients.any() or len(set(values[np.isfinite(values)])) < 2)

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        return self.loss.runner.evaluate(points, self.data, False)[0]

    def gradient_many(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A gradient can be NaN where the loss is fine, as in a `where`. It is then 0: any force leaves HMC exact."""
        values, gradients = self.loss.runner.evaluate(points, self.data, True)
        if gradients is None:
            raise TypeError(f"{self.loss.library} cannot differentiate this loss")
        is_finite = np.isfinite(np.vdot(gradients, gradients))
        return values, gradients if is_finite else np.where(np.isfinite(gradients), gradients, 0.0)

    def roughly(self, centre: np.ndarray) -> "RoughFunction | None":
        gradients = self.loss.runner.rough_gradients(len(centre), self.data)
        return gradients and RoughFunction(gradients)


class RoughFunction(NamedTuple):
    """A loss in float32, for HMC to steer by."""

    gradient_many: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def from_jax(function: Callable[..., Any]) -> Any:
    """Make a loss with a gradient from a JAX function. It is batched, differentiated and run in float64.

    Parameters
    ----------
    function : callable
        The loss of one point x (dim,), or of x and the posterior's `data`. Give it NumPy arrays: those that JAX made
        in its default mode were rounded to float32. A function that branches on the values of x runs point by point.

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
    return AutodiffLoss("jax", function)


def from_torch(function: Callable[..., Any]) -> Any:
    """Make a loss with a gradient from a PyTorch function.

    Parameters
    ----------
    function : callable
        The loss of one float64 tensor x (dim,), or of x and the posterior's `data`, whose arrays become tensors.
        `torch.vmap` batches it, unless it branches on the values of x. It then runs point by point, which is far
        slower.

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
    return AutodiffLoss("torch", function)
