"""What the base learners share, and what a user's own must have."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.learners.losses import ModelLoss
from ewa.blas import one_blas_thread
from samplers.toolkit import Seed, as_array, as_generator, as_positive


class Constants(NamedTuple):
    """Of the bound: excess risk <= |phi - w*|^2/(2 strength) + strength growth kappa^2/2 + floor.

    A learner that draws also fixes its prior's standard deviation, or its rate lambda.
    """

    kappa: float
    floor: float = 0.0
    scale: float | None = None
    rate: float | None = None


class Task(NamedTuple):
    """A task's rows, with what the meta-learner chose for it."""

    X: np.ndarray
    y: np.ndarray
    phi: np.ndarray
    strength: float
    rate: float


class BaseLearner:
    """`loss` is "squared", "logistic" (labels -1 and 1), "softmax" (labels from 0), or any loss that `samplers.Loss`
    takes, such as your own function of (prediction, y), whose `gradient` is its derivative in the prediction.
    """

    def __init__(self, loss: Any = "squared", *, gradient: Any = None, classes: int | None = None) -> None:
        self._loss = ModelLoss(loss, gradient, classes)

    def learn(
        self,
        X: ArrayLike,
        y: ArrayLike,
        phi: ArrayLike,
        strength: float,
        *,
        rate: float | None = None,
        rng: Seed = None,
    ) -> np.ndarray:
        """The weights for one task. The larger `strength`, the farther they may move from phi.

        `rate` is the lambda of a learner that draws; by default, the number of rows.
        """
        with one_blas_thread():
            return self._learn(self._task(X, y, phi, strength, rate), as_generator(rng))

    def constants(self, rows: int, weights: int, lipschitz: float, growth: float) -> Constants:
        """For L-Lipschitz losses whose risk has this quadratic growth."""
        raise NotImplementedError

    def _task(self, X: ArrayLike, y: ArrayLike, phi: ArrayLike, strength: float, rate: float | None) -> Task:
        phi = as_array("phi", phi, (None,) * min(max(np.ndim(phi), 1), 2))
        X, y, _ = self._loss.checked(X, y, phi.shape)
        return Task(X, y, phi, as_positive("strength", strength), as_positive("rate", len(X) if rate is None else rate))

    def _learn(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def _largest_strength(self, X: np.ndarray, curvature: float) -> float:
        """Beyond it the learner is unstable on a loss of about this curvature in the prediction."""
        return np.inf


class OwnLearner(BaseLearner):
    """The user's: `learn(X, y, phi, strength, rng)` returns weights. It may name its `loss` and `classes`.

    `DCML.from_paper` also needs `constants(rows, weights, lipschitz, growth)`, which returns (kappa, F).
    """

    def __init__(self, source: Any) -> None:
        if not callable(getattr(source, "learn", None)):
            raise TypeError(f"a base learner needs the method learn(X, y, phi, strength, rng); {source!r} has none")
        super().__init__(getattr(source, "loss", "squared"), classes=getattr(source, "classes", None))
        self.source = source

    def constants(self, rows: int, weights: int, lipschitz: float, growth: float) -> Constants:
        kappa, floor = self.source.constants(rows, weights, lipschitz, growth)[:2]
        return Constants(as_positive("the learner's kappa", kappa), as_positive("the learner's F", floor, zero=True))

    def _learn(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        return self.source.learn(task.X.copy(), task.y.copy(), task.phi.copy(), task.strength, rng=rng)


def as_base_learner(base: Any) -> BaseLearner:
    built_in = isinstance(base, BaseLearner) and type(base).__module__.startswith("dcml_bridge.")
    return base if built_in else OwnLearner(base)


def in_row_space(task: Task) -> tuple[Task, np.ndarray]:
    """The task in an orthonormal basis (features, rank) of its rows' span, outside which the loss is flat."""
    rows, features = task.X.shape
    basis = np.linalg.qr(task.X.T)[0] if rows < features else np.eye(features)
    return task._replace(X=task.X @ basis, phi=basis.T @ task.phi), basis
