"""Algorithm 1 of Mai (EWA-LL). For each task t:

1. draw theta from pi_t;
2. run the within-task learner on z = X @ theta, and suffer its mean loss L_t(theta);
3. pi_{t+1} is proportional to exp(-eta L_t(theta)) pi_t.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ewa.growing import Growing
from ewa.lifelong.task_loss import TaskLoss
from ewa.links.base import TASK, WithinTask, as_learner
from ewa.results import TaskResult
from samplers import SMC, Gaussian, GibbsPosterior
from samplers.toolkit import (
    Cloud,
    Prior,
    Seed,
    as_array,
    as_choice,
    as_generator,
    as_positive,
    as_prior,
    smc_particles,
)

_ROUNDING_BUDGET = 0.05  # a bound on float32's error in log pi_t; tasks that would pass it are kept in float64


@dataclass(frozen=True)
class _Settings:
    eta: float
    learner: WithinTask


class EWALL:
    """Continual single-index learning, to the letter of Algorithm 1: nothing is rescaled, and no rate is learned.

    `task_loss` is "prequential" (the paper's), or "mix" for a learner that has one. `predict` is "draw" (the paper's),
    or "average" over pi_t, which obeys the same bound for a convex loss. pi_t is carried by `particles` SMC particles,
    on `threads` threads or on the workers of a `dask.distributed` client.

    >>> import ewa, samplers
    >>> theta, tasks = ewa.simulate(tasks=30, rows=100, features=3, rng=0)
    >>> links = ewa.GaussianEWA(ewa.Chebyshev(8), scale=1 / np.arange(1, 9), zeta=5.0)
    >>> learner = EWALL(samplers.L1Sphere(3), links, eta=500.0, task_loss="mix", rng=0)
    >>> losses = [learner.learn_task(X, y).loss for X, y in tasks]
    >>> bool(np.abs(np.abs(learner.cloud.mean()) - np.abs(theta)).max() < 0.02)
    True
    """

    def __init__(
        self,
        prior: Prior,
        within_task: Any,
        *,
        eta: float,
        task_loss: str = "prequential",
        predict: str = "draw",
        particles: int = 256,
        rng: Seed = None,
        threads: int | None = None,
        client: Any = None,
    ) -> None:
        if isinstance(as_prior(prior), Gaussian):
            raise ValueError("EWALL needs a bounded prior, such as L1Sphere, so that theta . x stays in [-1, 1]")
        self.prior, self.within_task, self.eta = prior, within_task, eta
        self.task_loss = as_choice("task_loss", task_loss, ("prequential", "mix"))
        self.predict = as_choice("predict", predict, ("draw", "average"))
        self._settings(None, None)
        generator = as_generator(rng)
        self._smc, self._seed = SMC(prior, particles, rng=generator, threads=threads), int(generator.integers(2**61))
        self._client, self._rounding, self.tasks_seen = client, 0.0, 0
        self._reach = prior._geometry.radius / prior._geometry.weights  # the largest |theta_j|

    @property
    def cloud(self) -> Cloud:
        """pi_t as weighted particles, folded onto one sign where theta and -theta are one model."""
        return self._smc.cloud

    @property
    def posterior(self) -> GibbsPosterior:
        """pi_t, for MCMC and diagnostics."""
        return self._smc.posterior

    def learn_task(
        self, X: ArrayLike, y: ArrayLike, *, eta: float | None = None, within_task: Any = None
    ) -> TaskResult:
        """Predict each row before its y, then update pi_t. `eta` and `within_task` apply to this task alone."""
        task = self.start_task(eta=eta, within_task=within_task)
        task._learn(X, y)
        return task.finish()

    def start_task(self, *, eta: float | None = None, within_task: Any = None) -> "OpenTask":
        """The same row by row. Nothing changes here until the task's `finish()`."""
        return OpenTask(self, self._settings(eta, within_task))

    def save(self, path: str | Path) -> None:
        """Write the learner, with its training rows, for `ewa.load`."""
        from ewa.storage.models import save

        save(self, path)

    def _settings(self, eta: float | None, within_task: Any) -> _Settings:
        learner = as_learner(self.within_task if within_task is None else within_task)
        if self.task_loss == "mix" and not learner._has_mix_loss:
            raise ValueError("task_loss='mix' needs BallEWA, or GaussianEWA with the squared loss; use 'prequential'")
        return _Settings(as_positive("eta", self.eta if eta is None else eta, zero=True), learner)

    def _checked_rows(self, X: ArrayLike) -> np.ndarray:
        X = as_array("X", X, (None, self.prior.dim))
        if (reach := np.abs(X) * self._reach).max() > 1 + 1e-12:
            i, j = np.unravel_index(reach.argmax(), X.shape)
            raise ValueError(
                f"X[{i}, {j}] is {X[i, j]:g}, so the index theta . x can leave [-1, 1]: scale this feature into "
                f"[-{1 / self._reach[j]:g}, {1 / self._reach[j]:g}], or use SingleIndexRegressor, which scales for you"
            )
        return X

    def _update(self, X: np.ndarray, y: np.ndarray, settings: _Settings) -> None:
        """Step 3."""
        mix, weight = self.task_loss == "mix", settings.eta / len(y)
        shift, error = settings.learner._plan(y, mix)
        rounding = np.hypot(self._rounding, weight * error if error < np.inf else error)
        dtype = np.float32 if rounding < _ROUNDING_BUDGET else np.float64
        shifted = (y - shift).astype(dtype)
        squares = float(np.square(shifted, dtype=np.float64).sum())
        table = np.array([(len(y), self._seed + self.tasks_seen, weight, shift, squares)], TASK)
        columns = (Growing(X.astype(dtype)), Growing(shifted), Growing(table))
        self._smc.update(TaskLoss(settings.learner, mix, columns, self._client))
        self.tasks_seen += 1
        if dtype is np.float32:
            self._rounding = float(rounding)


class OpenTask:
    """A task in progress: `predict(x)`, `update(x, y)`, and at its end `finish()`."""

    def __init__(self, owner: EWALL, settings: _Settings) -> None:
        self._owner, self._settings, self._number = owner, settings, owner.tasks_seen
        thetas, log_weights = smc_particles(owner._smc)
        self._weights, seed = np.exp(log_weights), owner._seed + self._number
        if owner.predict == "draw":  # step 1
            chosen = np.random.default_rng([seed, 1]).choice(len(thetas), p=self._weights)
            thetas, self._weights = thetas[chosen : chosen + 1], np.ones(1)
        self._bank = settings.learner._bank(thetas, seed, rough=owner.predict == "average")
        self._rows: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def predict(self, x: ArrayLike) -> float:
        self._check_open()
        row = self._owner._checked_rows(as_array("x", x, (self._owner.prior.dim,))[None])[0]
        return float(self._average(self._bank.predict(row)[None])[0])

    def update(self, x: ArrayLike, y: float) -> None:
        self._learn(as_array("x", x, (self._owner.prior.dim,))[None], as_array("y", y, ()).reshape(1))

    def finish(self) -> TaskResult:
        self._check_open()
        if not self._rows:
            raise ValueError("the task has no rows: call update(x, y) before finish()")
        X, y, predictions = (
            self._rows[0] if len(self._rows) == 1 else map(np.concatenate, zip(*self._rows, strict=True))
        )
        result = TaskResult(predictions, float(self._settings.learner.loss(predictions, y).sum()) / len(y))
        self._owner._update(X, y, self._settings)
        return result

    def _learn(self, X: ArrayLike, y: ArrayLike) -> None:
        """Step 2."""
        self._check_open()
        X = self._owner._checked_rows(X)
        y = as_array("y", y, (len(X),))
        self._settings.learner.loss.check_labels(y)
        self._rows.append((X, y, self._average(self._bank.learn(X, y))))

    def _average(self, predictions: np.ndarray) -> np.ndarray:
        return np.einsum("ij,j->i", np.ascontiguousarray(predictions, dtype=np.float64), self._weights)

    def _check_open(self) -> None:
        if self._owner.tasks_seen != self._number:
            raise RuntimeError("this task is over: it was finished, or another task was learned after it started")
