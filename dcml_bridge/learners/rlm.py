"""Regularised loss minimisation."""

import math

import numpy as np
from scipy.optimize import minimize

from dcml_bridge.learners.base import BaseLearner, Constants, Task, in_row_space
from dcml_bridge.learners.losses import ModelLoss


class RLMLearner(BaseLearner):
    """Minimise L_S(w) + |w - phi|^2/(2 strength): exactly for the squared loss, and by L-BFGS for any other.

    >>> RLMLearner().learn([[1.0]], [3.0], phi=[0.0], strength=1.0).round(6)
    array([2.])
    """

    def constants(self, rows: int, weights: int, lipschitz: float, growth: float) -> Constants:
        return Constants(2 * lipschitz / math.sqrt(growth * rows))

    def _learn(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        return regularised_fit(self._loss, task)


def regularised_fit(loss: ModelLoss, task: Task) -> np.ndarray:
    if loss.name == "squared":
        left, values, right = np.linalg.svd(task.X, full_matrices=False)
        gains = values / (values**2 + len(task.X) / (2 * task.strength))
        return task.phi + (right.T * gains) @ (left.T @ (task.y - task.X @ task.phi))
    (X, y, phi, strength, _), basis = in_row_space(task)
    start, slope = loss.risk(phi, X, y)
    if not slope.any():
        return task.phi.copy()
    # In these units the loss starts at 1 with a slope of 1, whatever the units of X and y.
    unit = abs(start) or 1.0
    length = unit / np.linalg.norm(slope)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = length * flat.reshape(phi.shape)
        risk, gradient = loss.risk(phi + change, X, y)
        return (risk + (change**2).sum() / (2 * strength)) / unit, (
            gradient + change / strength
        ).ravel() * length / unit

    found = minimize(objective, np.zeros(phi.size), jac=True, method="L-BFGS-B", options={"gtol": 1e-6}).x
    return task.phi + basis @ (length * found.reshape(phi.shape))
