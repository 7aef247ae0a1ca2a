"""The Gibbs algorithm, as a client of `samplers`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.learners.base import BaseLearner, Constants, Task, in_row_space
from dcml_bridge.learners.rlm import regularised_fit
from samplers import Gaussian, GibbsPosterior
from samplers.toolkit import as_choice, as_count, as_positive


class GibbsLearner(BaseLearner):
    """Draws from exp(-lambda L_S(w)) N(phi, sigma^2 I), where strength = lambda sigma^2.

    `output` is the "mean" of `draws` draws, or one "draw". `scale` fixes sigma, which the meta-learner otherwise
    chooses. `sub_gaussian` is the loss's s, which only `DCML.from_paper` uses.

    >>> posterior = GibbsLearner().posterior([[1.0]], [3.0], phi=[0.0], strength=1.0, rate=100.0)
    >>> float(posterior.sample(rng=0).values.mean().round(1))
    2.0
    """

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
        self.output, self.draws = as_choice("output", output, ("mean", "draw")), as_count("draws", draws)
        self.scale = None if scale is None else as_positive("scale", scale)
        self.sub_gaussian = as_positive("sub_gaussian", sub_gaussian)

    def posterior(
        self, X: ArrayLike, y: ArrayLike, phi: ArrayLike, strength: float, *, rate: float | None = None
    ) -> GibbsPosterior:
        """The law that `learn` draws from, over the flattened weights. Its draws go to ArviZ."""
        return self._posterior(self._task(X, y, phi, strength, rate))

    def constants(self, rows: int, weights: int, lipschitz: float, growth: float) -> Constants:
        scale = self.scale or (rows * weights) ** -0.25 / math.sqrt(lipschitz)
        kappa = self.sub_gaussian / (scale * math.sqrt(growth * rows))
        return Constants(kappa, lipschitz * scale * math.sqrt(weights), scale=scale)

    def _sigma(self, task: Task) -> float:
        return self.scale or math.sqrt(task.strength / task.rate)

    def _posterior(self, task: Task) -> GibbsPosterior:
        sigma = self._sigma(task)
        loss = self._loss.for_sampler(task.X, task.y)
        return GibbsPosterior(Gaussian(task.phi.ravel(), sigma), rate=task.strength / sigma**2, **loss)

    def _learn(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        """Outside the rows' span the posterior is the prior, so only the span is sampled."""
        inner, basis = in_row_space(task)
        start = None if self._loss.name == "squared" else regularised_fit(self._loss, inner).ravel()
        count, warmup = self.draws if self.output == "mean" else 10, min(max(self.draws, 100), 400)
        values = self._posterior(inner).sample(count, chains=1, init=start, warmup=warmup, rng=rng, threads=1).values[0]
        if self.output == "mean":
            w, inside = task.phi, values.mean(axis=0)
        else:
            w, inside = (
                Gaussian(task.phi.ravel(), self._sigma(task)).sample(rng=rng).reshape(task.phi.shape),
                values[-1],
            )
        return w + basis @ (inside.reshape(inner.phi.shape) - basis.T @ w)
