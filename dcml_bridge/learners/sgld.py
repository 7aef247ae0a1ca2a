"""Gradient descent from phi, with Langevin noise."""

import math
from typing import Any

import numpy as np

from dcml_bridge.learners.base import Constants, Task
from dcml_bridge.learners.sgd import SGDLearner
from samplers.toolkit import as_positive


class SGLDLearner(SGDLearner):
    """Stochastic gradient Langevin dynamics from phi, a base learner for a linear model.

    It is `SGDLearner` with Gaussian noise in each step. With `step = strength/steps`, it averages the iterates of::

        w = w - step * gradient of L_S(w) + N(0, 2 step/lambda I)

    Parameters
    ----------
    loss : str, Loss or callable
        "squared", "logistic" (labels -1 and 1), "softmax" (labels from 0), any other loss that `samplers.Loss` takes,
        or your own function of `(prediction, y)`.
    steps : int
        The number of gradient steps.
    batch : int, optional
        The number of rows that each step draws, with replacement. By default a step uses all rows.
    rate : float, optional
        A fixed lambda. By default the meta-learner chooses it.
    gradient : callable, optional
        The derivative of your own loss in the prediction, as a function of `(prediction, y)`.
    classes : int, optional
        The number of classes under the softmax loss. By default the first task's largest label sets it.

    Examples
    --------
    As lambda grows, the noise vanishes, and the result is that of `SGDLearner`.

    >>> SGLDLearner(steps=2, rate=1e12).learn([[1.0]], [4.0], phi=[0.0], strength=0.5, rng=0).round(3)
    array([2.5])
    """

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
        """The constants of the poster's cost: kappa is that of `SGDLearner`, and `F = d/lambda`.

        Unless `rate` fixes it, lambda is m.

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
        kappa = super().constants(rows, weights, lipschitz, growth).kappa
        rate = self.rate or rows
        return Constants(kappa, floor=weights / rate, rate=rate)

    def saved_settings(self) -> dict[str, Any]:
        return super().saved_settings() | {"rate": self.rate}

    def _noise(self, task: Task, step_size: float, rng: np.random.Generator) -> np.ndarray:
        rate = self.rate or task.rate
        return rng.normal(0.0, math.sqrt(2 * step_size / rate), task.phi.shape)
