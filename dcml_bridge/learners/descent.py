"""Gradient descent from phi, with and without Langevin noise."""

import math
from typing import Any

import numpy as np

from dcml_bridge.learners.base import BaseLearner, Constants, Task
from samplers.toolkit import as_count, as_positive

_CURVATURES = {"squared": 2.0, "logistic": 0.25, "softmax": 0.25, "huber": 1.0}


class SGDLearner(BaseLearner):
    """The average of `steps` iterates from phi, with the step size strength/steps.

    Each step draws `batch` rows with replacement, or by default uses all rows.

    >>> SGDLearner(steps=2).learn([[1.0]], [4.0], phi=[0.0], strength=0.5)
    array([2.5])
    """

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
        self.steps = as_count("steps", steps, 1, 10**7)
        self.batch = None if batch is None else as_count("batch", batch, 1, 10**7)

    def constants(self, rows: int, weights: int, lipschitz: float, growth: float) -> Constants:
        return Constants(lipschitz * math.sqrt((1 / self.steps + 2 / rows) / growth))

    def _learn(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        w, mean, step = task.phi, np.zeros(task.phi.shape), task.strength / self.steps
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(self.steps):
                rows = slice(None) if self.batch is None else rng.integers(len(task.X), size=self.batch)
                w = w - step * self._loss.risk(w, task.X[rows], task.y[rows])[1] + self._noise(task, step, rng)
                mean += w / self.steps
        if not np.abs(mean).max() < 1e100:
            raise ValueError(f"gradient descent diverged with the step {step:.3g}: take more steps, or rescale X")
        return mean

    def _noise(self, task: Task, step: float, rng: np.random.Generator) -> np.ndarray | float:
        return 0.0

    def _largest_strength(self, X: np.ndarray, curvature: float) -> float:
        one_row = (X**2).sum(axis=1).max() / self.batch if self.batch else 0.0
        steepest = np.linalg.eigvalsh(X @ X.T if len(X) < X.shape[1] else X.T @ X)[-1] / len(X) + one_row
        return self.steps / max(_CURVATURES.get(self._loss.name, curvature) * steepest, 1e-300)


class SGLDLearner(SGDLearner):
    """`SGDLearner` with Gaussian noise of variance 2 step/lambda in each step. `rate` fixes lambda."""

    def __init__(
        self,
        loss: Any = "squared",
        *,
        steps: int = 32,
        batch: int | None = None,
        rate: float | None = None,
        gradient: Any = None,
        classes: int | None = None,
    ) -> None:
        super().__init__(loss, steps=steps, batch=batch, gradient=gradient, classes=classes)
        self.rate = None if rate is None else as_positive("rate", rate)

    def constants(self, rows: int, weights: int, lipschitz: float, growth: float) -> Constants:
        rate = self.rate or rows
        return super().constants(rows, weights, lipschitz, growth)._replace(floor=weights / rate, rate=rate)

    def _noise(self, task: Task, step: float, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(0.0, math.sqrt(2 * step / (self.rate or task.rate)), task.phi.shape)
