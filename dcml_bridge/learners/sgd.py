"""Gradient descent from phi."""

import math
from typing import Any

import numpy as np

from dcml_bridge.learners.base import Constants, Task
from dcml_bridge.learners.linear import LinearLearner
from samplers.toolkit import as_count

_MAX_COUNT = 10**7  # of steps, and of rows in a batch
_DIVERGED = 1e100  # the limit on X and y: the squares of larger weights would soon overflow
_TINY = 1e-300  # keeps an X of zeros from dividing by 0
# The largest second derivative of each loss in one prediction.
_CURVATURES = {"squared": 2.0, "logistic": 0.25, "softmax": 0.25, "huber": 1.0}


class SGDLearner(LinearLearner):
    """Gradient descent from phi, a base learner for a linear model.

    With the mean loss L_S of the task or of a batch, it returns the average of the `steps` iterates of::

        w = w - (strength/steps) * gradient of L_S(w)

    Parameters
    ----------
    loss : str, Loss or callable
        "squared", "logistic" (labels -1 and 1), "softmax" (labels from 0), any other loss that `samplers.Loss` takes,
        or your own function of `(prediction, y)`.
    steps : int
        The number of gradient steps.
    batch : int, optional
        The number of rows that each step draws, with replacement. By default a step uses all rows.
    gradient : callable, optional
        The derivative of your own loss in the prediction, as a function of `(prediction, y)`.
    classes : int, optional
        The number of classes under the softmax loss. By default the first task's largest label sets it.

    Examples
    --------
    >>> SGDLearner(steps=2).learn([[1.0]], [4.0], phi=[0.0], strength=0.5)
    array([2.5])
    """

    saved_as = "SGDLearner"

    def __init__(
        self,
        loss: Any = "squared",
        *,
        steps: int = 32,
        batch: int | None = None,
        gradient: Any = None,
        classes: int | None = None,
    ) -> None:
        super().__init__(loss, gradient=gradient, classes=classes)
        self.steps = as_count("steps", steps, 1, _MAX_COUNT)
        self.batch = None if batch is None else as_count("batch", batch, 1, _MAX_COUNT)

    def constants(self, rows: int, weights: int, lipschitz: float, growth: float) -> Constants:
        """The constants of the poster's cost: `kappa^2 = L^2 (1/K + 2/m)/alpha` for K steps, and `F = 0`.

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

    def solve_task(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        step_size = task.strength / self.steps
        w = task.phi
        mean = np.zeros(task.phi.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            for _step in range(self.steps):
                rows = slice(None) if self.batch is None else rng.integers(len(task.X), size=self.batch)
                _, gradient = self.linear_loss.risk_and_gradient(w, task.X[rows], task.y[rows])
                w = w - step_size * gradient + self._noise(task, step_size, rng)
                mean += w / self.steps
        if not np.abs(mean).max() < _DIVERGED:
            raise ValueError(f"gradient descent diverged with the step {step_size:.3g}: take more steps, or rescale X")
        return mean

    def largest_strength(self, X: np.ndarray, curvature: float) -> float:
        """The strength at which the step size is one over the risk's largest curvature in the weights."""
        gram = X @ X.T if len(X) < X.shape[1] else X.T @ X
        steepest = np.linalg.eigvalsh(gram)[-1] / len(X)
        if self.batch is not None:  # a batch may be steeper than the whole, by its longest row's part
            steepest += (X**2).sum(axis=1).max() / self.batch
        curvature = _CURVATURES.get(self.linear_loss.name, curvature)
        return self.steps / max(curvature * steepest, _TINY)

    def saved_settings(self) -> dict[str, Any]:
        return {"steps": self.steps, "batch": self.batch}

    def _noise(self, task: Task, step_size: float, rng: np.random.Generator) -> np.ndarray | float:
        return 0.0
