"""The Gibbs algorithm, as a client of `samplers`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.learners.base import Constants, Task
from dcml_bridge.learners.linear import LinearLearner, in_row_space
from dcml_bridge.learners.rlm import regularised_fit
from samplers import Gaussian, GibbsPosterior
from samplers.toolkit import as_choice, as_count, as_positive

# All set by hand. The warm-up is as long as the run, within these bounds; a single draw is the last of a short run.
_LEAST_WARMUP = 100
_MOST_WARMUP = 400
_RUN_FOR_ONE_DRAW = 10


class GibbsLearner(LinearLearner):
    """The Gibbs algorithm, a base learner that draws a linear model's weights from their posterior.

    With the task's mean loss L_S, the law is proportional to::

        exp(-lambda L_S(w)) N(w; phi, sigma^2 I),    where strength = lambda sigma^2

    Under the squared loss it is Gaussian, and is drawn exactly. Under any other, a Markov chain runs for each task.

    Parameters
    ----------
    loss : str, Loss or callable
        "squared", "logistic" (labels -1 and 1), "softmax" (labels from 0), any other loss that `samplers.Loss` takes,
        or your own function of `(prediction, y)`.
    output : {"mean", "draw"}
        Whether the weights are the mean of `draws` draws, or one draw.
    draws : int
        The number of draws in the mean.
    scale : float, optional
        A fixed sigma. By default the meta-learner chooses it.
    sub_gaussian : float
        The loss's sub-Gaussian constant s, which only `DCML.from_paper` uses.
    gradient : callable, optional
        The derivative of your own loss in the prediction, as a function of `(prediction, y)`.
    classes : int, optional
        The number of classes under the softmax loss. By default the first task's largest label sets it.

    Examples
    --------
    >>> posterior = GibbsLearner().posterior([[1.0]], [3.0], phi=[0.0], strength=1.0, rate=100.0)
    >>> float(posterior.sample(rng=0).values.mean().round(1))
    2.0
    """

    saved_as = "GibbsLearner"

    def __init__(
        self,
        loss: Any = "squared",
        *,
        output: str = "mean",
        draws: int = 1000,
        scale: float | None = None,
        sub_gaussian: float = 1.0,
        gradient: Any = None,
        classes: int | None = None,
    ) -> None:
        super().__init__(loss, gradient=gradient, classes=classes)
        self.output = as_choice("output", output, ("mean", "draw"))
        self.draws = as_count("draws", draws)
        self.scale = None if scale is None else as_positive("scale", scale)
        self.sub_gaussian = as_positive("sub_gaussian", sub_gaussian)

    def posterior(
        self, X: ArrayLike, y: ArrayLike, phi: ArrayLike, strength: float, *, rate: float | None = None
    ) -> GibbsPosterior:
        """The law that `learn` draws from.

        Parameters
        ----------
        X : array_like of shape (n, features)
            The task's rows.
        y : array_like of shape (n,)
            The targets. The squared loss also takes (n, k).
        phi : array_like of the weights' shape
            The centre towards which the weights are pulled.
        strength : float
            The larger it is, the farther the weights may move from phi.
        rate : float, optional
            lambda. By default it is the number of rows. A fixed `scale` overrides it.

        Returns
        -------
        GibbsPosterior
            The law of the flattened weights. Its draws can be diagnosed, and go to ArviZ.
        """
        return self._posterior(self._checked_task(X, y, phi, strength, rate))

    def constants(self, rows: int, weights: int, lipschitz: float, growth: float) -> Constants:
        """The constants of the poster's cost: `kappa^2 = s^2/(alpha m sigma^2)` and `F = L sigma sqrt(d)`.

        Unless `scale` fixes it, sigma is `(m d)^(-1/4) L^(-1/2)`.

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
        sigma = self.scale or (rows * weights) ** -0.25 / math.sqrt(lipschitz)
        kappa = self.sub_gaussian / (sigma * math.sqrt(growth * rows))
        return Constants(kappa, floor=lipschitz * sigma * math.sqrt(weights), scale=sigma)

    def solve_task(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        """Outside the rows' span the posterior is the prior, so only the span is sampled."""
        inner, basis = in_row_space(task)
        if self.output == "mean":
            inside = self._sample(inner, self.draws, rng).mean(axis=0)
            outside = task.phi
        else:
            inside = self._sample(inner, _RUN_FOR_ONE_DRAW, rng)[-1]
            outside = self._prior(task).sample(rng=rng).reshape(task.phi.shape)
        return outside + basis @ (inside.reshape(inner.phi.shape) - basis.T @ outside)

    def saved_settings(self) -> dict[str, Any]:
        return {"output": self.output, "draws": self.draws, "scale": self.scale, "sub_gaussian": self.sub_gaussian}

    def _sigma(self, task: Task) -> float:
        return self.scale or math.sqrt(task.strength / task.rate)

    def _prior(self, task: Task) -> Gaussian:
        return Gaussian(task.phi.ravel(), self._sigma(task))

    def _posterior(self, task: Task) -> GibbsPosterior:
        rate = task.strength / self._sigma(task) ** 2
        return GibbsPosterior(self._prior(task), rate=rate, **self.linear_loss.for_sampler(task.X, task.y))

    def _sample(self, task: Task, count: int, rng: np.random.Generator) -> np.ndarray:
        """One chain (count, weights). It starts at the mode, unless the law is Gaussian and is drawn exactly."""
        mode = None if self.linear_loss.is_squared else regularised_fit(self.linear_loss, task).ravel()
        warmup = min(max(self.draws, _LEAST_WARMUP), _MOST_WARMUP)
        draws = self._posterior(task).sample(count, chains=1, init=mode, warmup=warmup, rng=rng, threads=1)
        return draws.values[0]
