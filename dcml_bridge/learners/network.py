"""Gradient descent on any PyTorch module. This file imports PyTorch only when a learner is made."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.learners.base import BaseLearner, Constants, Predictor, Rows, Task
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import as_count

_MAX_STEPS = 10**7


class TorchLearner(BaseLearner):
    """Gradient descent from phi on any PyTorch module, as a base learner.

    phi and the weights are the module's parameters, flattened. Each step uses all of a task's rows, with a step size of
    at most `strength/steps`.

    Parameters
    ----------
    module : torch.nn.Module
        The network. The learner works on its own copy, in evaluation mode. With a function as the loss, the module may
        return a tuple, list, dict or dataclass, which a step's `predict` returns with NumPy arrays for its tensors.
    loss : str or callable
        A name that the other learners take, or a torch function of `(outputs, y)`. Under the default rule it may not
        be negative.
    steps : int
        The number of gradient steps.

    Examples
    --------
    >>> import torch
    >>> learner = TorchLearner(torch.nn.Linear(1, 1, bias=False), "squared")
    >>> learner.learn([[1.0]], [3.0], phi=[0.0], strength=4.0).round(2)
    array([3.])
    """

    saved_as = "TorchLearner"

    def __init__(self, module: Any, loss: Any, *, steps: int = 16) -> None:
        from dcml_bridge.learners.pytorch.network import Network
        from dcml_bridge.learners.pytorch.objectives import as_objective

        self.steps = as_count("steps", steps, 1, _MAX_STEPS)
        self._loss = loss
        self._network = Network(module)
        self._objective = as_objective(loss)

    def checked_rows(self, X: ArrayLike, y: ArrayLike, shape: tuple[int, ...] | None) -> Rows:
        from dcml_bridge.learners.pytorch.descent import checked_labels

        network = self._network
        own_shape = network.first_weights.shape
        if shape not in (None, own_shape):
            raise ValueError(f"phi has the shape {shape}, but the module's flattened parameters have {own_shape}")
        X = network.checked_inputs(X)
        return Rows(X, checked_labels(network, self._objective, X, y), own_shape)

    def solve_task(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        from dcml_bridge.learners.pytorch.descent import descend

        return descend(self._network, self._objective, task, self.steps, rng)

    def risk(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        from dcml_bridge.learners.pytorch.descent import risk_at

        return risk_at(self._network, self._objective, weights, X, y)

    def predictor(self, rows: Rows) -> Predictor:
        return partial(self._predict, rows.y.shape)

    def constants(self, rows: int, weights: int, lipschitz: float, growth: float) -> Constants:
        """The constants of `SGDLearner`. A network's loss is not convex, so they set the rates and bound nothing.

        Parameters
        ----------
        rows : int
            The task's number of rows, m.
        weights : int
            The number of weights, d.
        lipschitz : float
            The loss's Lipschitz constant, L.
        growth : float
            The risk's quadratic growth, alpha.

        Returns
        -------
        Constants
            kappa, and F as `floor`.
        """
        return Constants(kappa=lipschitz * math.sqrt((1 / self.steps + 2 / rows) / growth))

    def first_phi(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._network.first_weights.copy()

    def saved_state(self, parts: OwnParts) -> dict[str, Any]:
        return {
            "kind": self.saved_as,
            "module": parts.refer("base", self._network.module),
            "network": self._network.saved_state(),
            "loss": self._objective.saved_state(parts),
            "steps": self.steps,
        }

    @classmethod
    def from_saved_state(cls, state: dict[str, Any], parts: OwnParts) -> "TorchLearner":
        """`load` is given the module as `base`, or a learner around it, which also brings a loss of the user's."""
        from dcml_bridge.learners.pytorch.objectives import restored_loss

        given = parts.find(state["module"])
        if isinstance(given, TorchLearner):
            loss = given._loss if state["loss"]["name"] == "own" else restored_loss(state["loss"], parts)
            learner = cls(given._network.module, loss, steps=state["steps"])
        else:
            learner = cls(given, restored_loss(state["loss"], parts), steps=state["steps"])
        learner._network.restore(state["network"])
        return learner

    def _predict(self, y_shape: tuple[int, ...], X: ArrayLike, weights: np.ndarray) -> Any:
        from dcml_bridge.learners.pytorch.descent import predictions_at

        outputs = predictions_at(self._network, weights, self._network.checked_inputs(X))
        return self._objective.predictions(outputs, y_shape)
