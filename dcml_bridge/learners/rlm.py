"""Regularised loss minimisation."""

import math

import numpy as np
from scipy.optimize import minimize

from dcml_bridge.learners.base import Constants, Task
from dcml_bridge.learners.linear import LinearLearner, in_row_space
from dcml_bridge.learners.losses import LinearLoss

_SLOPE_TOLERANCE = 1e-6  # L-BFGS stops at this share of the slope at phi. Set by hand


class RLMLearner(LinearLearner):
    """Regularised loss minimisation, a base learner for a linear model.

    With the task's mean loss L_S, it minimises `L_S(w) + |w - phi|^2/(2 strength)`: exactly for the squared loss, and
    by L-BFGS for any other.

    Parameters
    ----------
    loss : str, Loss or callable
        "squared", "logistic" (labels -1 and 1), "softmax" (labels from 0), any other loss that `samplers.Loss` takes,
        or your own function of `(prediction, y)`.
    gradient : callable, optional
        The derivative of your own loss in the prediction, as a function of `(prediction, y)`.
    classes : int, optional
        The number of classes under the softmax loss. By default the first task's largest label sets it.

    Examples
    --------
    >>> RLMLearner().learn([[1.0]], [3.0], phi=[0.0], strength=1.0).round(6)
    array([2.])
    """

    saved_as = "RLMLearner"

    def constants(self, rows: int, weights: int, lipschitz: float, growth: float) -> Constants:
        """The constants of the poster's cost: `kappa^2 = 4 L^2/(alpha m)` and `F = 0`.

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
        return Constants(kappa=2 * lipschitz / math.sqrt(growth * rows))

    def solve_task(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        return regularised_fit(self.linear_loss, task)


def regularised_fit(loss: LinearLoss, task: Task) -> np.ndarray:
    return _ridge(task) if loss.is_squared else _quasi_newton(loss, task)


def _ridge(task: Task) -> np.ndarray:
    left, singular_values, right = np.linalg.svd(task.X, full_matrices=False)
    gains = singular_values / (singular_values**2 + len(task.X) / (2 * task.strength))
    residuals = task.y - task.X @ task.phi
    return task.phi + (right.T * gains) @ (left.T @ residuals)


def _quasi_newton(loss: LinearLoss, task: Task) -> np.ndarray:
    inner, basis = in_row_space(task)
    first_risk, first_gradient = loss.risk_and_gradient(inner.phi, inner.X, inner.y)
    if not first_gradient.any():
        return task.phi.copy()
    # In these units the loss starts at 1 with a slope of 1, whatever the units of X and y.
    loss_unit = abs(first_risk) or 1.0
    weight_unit = loss_unit / np.linalg.norm(first_gradient)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = weight_unit * flat.reshape(inner.phi.shape)
        risk, gradient = loss.risk_and_gradient(inner.phi + change, inner.X, inner.y)
        value = risk + (change**2).sum() / (2 * task.strength)
        slope = gradient + change / task.strength
        return value / loss_unit, slope.ravel() * weight_unit / loss_unit

    start = np.zeros(inner.phi.size)
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options={"gtol": _SLOPE_TOLERANCE}).x
    return task.phi + basis @ (weight_unit * found.reshape(inner.phi.shape))
