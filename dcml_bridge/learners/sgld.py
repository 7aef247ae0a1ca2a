"""Gradient descent from phi, with Langevin noise."""

import math
from typing import Any

import numpy as np

from dcml_bridge.learners.base import Constants, Task
from dcml_bridge.learners.sgd import SGDLearner
from samplers.toolkit import as_positive


class SGLDLearner(SGDLearner):
    """`SGDLearner` with Gaussian noise of variance 2 step/lambda in each step. `rate` fixes lambda."""

    saved_as = "SGLDLearner"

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
        """kappa is that of SGD, and F = d/lambda for d weights."""
        kappa = super().constants(rows, weights, lipschitz, growth).kappa
        rate = self.rate or rows
        return Constants(kappa, floor=weights / rate, rate=rate)

    def saved_settings(self) -> dict[str, Any]:
        return super().saved_settings() | {"rate": self.rate}

    def _noise(self, task: Task, step_size: float, rng: np.random.Generator) -> np.ndarray:
        rate = self.rate or task.rate
        return rng.normal(0.0, math.sqrt(2 * step_size / rate), task.phi.shape)
