"""Gradient descent on a network whose steps cannot blow up."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcml_bridge.learners.base import Task
from dcml_bridge.learners.pytorch.copies import map_tensors
from dcml_bridge.learners.pytorch.network import Network, as_numpy
from dcml_bridge.learners.pytorch.objectives import Objective

_SEEDS = 2**62  # PyTorch takes 64 bits, and a module's own generators get the next few seeds


def checked_labels(network: Network, objective: Objective, X: np.ndarray, y: Any) -> np.ndarray:
    with network.holding(network.first_weights), torch.no_grad():
        return objective.checked_labels(y, network.outputs(network.tensor(X)), len(X), network)


def predictions_at(network: Network, weights: np.ndarray, X: np.ndarray) -> Any:
    with network.holding(weights), torch.no_grad():
        return map_tensors(as_numpy, network.outputs(network.tensor(X)))


def risk_at(network: Network, objective: Objective, weights: np.ndarray, X: np.ndarray, y: np.ndarray) -> float:
    with network.holding(weights), torch.no_grad():
        return _finite("the loss", objective.risk(network.outputs(network.tensor(X)), y, network)[0])


def descend(network: Network, objective: Objective, task: Task, steps: int, rng: np.random.Generator) -> np.ndarray:
    """The last iterate. Two bounds on the step size keep a large strength from making the weights swing.

    Polyak's would take the loss's tangent down to 0. The other is the inverse of the curvature along the last step,
    as in Malitsky and Mishchenko (2020).
    """
    inputs = network.tensor(task.X)
    step_size = task.strength / steps
    seed = int(copy.deepcopy(rng).integers(_SEEDS))
    last_gradients: Sequence[Tensor] = ()
    last_distance = 0.0
    with network.holding(task.phi, seed) as has_drawn, torch.enable_grad():
        for _ in range(steps):
            risk, end, slopes = objective.risk(network.outputs(inputs), task.y, network)
            _finite("the loss", risk)
            if not end.requires_grad:
                raise ValueError(
                    "the loss has no gradient in the module's parameters: keep it in torch and attached, "
                    "and learn outside torch.inference_mode()"
                )
            gradients = torch.autograd.grad(end, network.trainable, slopes, materialize_grads=True)
            gradients = tuple(gradient.to_dense() for gradient in gradients)  # an embedding's may be sparse
            length = _length(gradients)
            _finite("the loss's gradient", length)
            if length == 0:
                break
            taken = min(step_size, abs(risk) / length / length)
            change = _length([now - last for now, last in zip(gradients, last_gradients, strict=False)])
            if change > 0:
                taken = min(taken, last_distance / change)
            last_gradients = gradients
            last_distance = taken * length
            with torch.no_grad():
                for parameter, gradient in zip(network.trainable, gradients, strict=True):
                    parameter.sub_(gradient, alpha=taken)
        if has_drawn():  # a module that does not sample takes nothing from `rng`
            rng.integers(_SEEDS)
        return network.weights()


def _length(tensors: Sequence[Tensor]) -> float:
    return math.hypot(*(torch.linalg.vector_norm(tensor).item() for tensor in tensors))


def _finite(name: str, value: float) -> float:
    if not math.isfinite(value):
        found = "NaN" if math.isnan(value) else "infinite"
        raise ValueError(f"{name} is {found} on this task. Check the loss, and the scale of X and y")
    return value
