"""What a rule and the meta-learner's loop hand each other."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.learners.base import BaseLearner, Predictor, Rows, Task, linear_predictions
from samplers.toolkit import as_array, as_count

MAX_MEMORY = 1000


@dataclass(frozen=True, eq=False)
class Step:
    """One learned task, as `DCML.learn_task` returns it. It shares no array with the meta-learner.

    Attributes
    ----------
    weights : ndarray
        The task's weights. A linear model's are (features,), or (features, k) for k classes or columns of y. A
        network's are its parameters, flattened.
    cost : float
        The meta-learner's cost. Under the poster's rule it is f_t at (`beta`, `phi`). Under the default rule it is the
        task's loss at phi, or for a linear model minus the log evidence a row.
    hopped : bool
        Whether the default rule picked another environment, or the poster's detector reported a change.
    phi : ndarray
        The centre that the base learner was given, with the shape of `weights`.
    beta : float
        The poster's beta. Under the default rule it is the strength.
    strength : float
        The strength that the base learner was given.
    rate : float
        The lambda that a base learner that draws was given.
    gamma : float
        The rate of the poster's update. Under the default rule it is the share of the way that phi moved.

    Examples
    --------
    >>> from dcml_bridge import DCML, RLMLearner
    >>> step = DCML(RLMLearner(), rng=0).learn_task([[1.0], [2.0]], [3.0, 5.0])
    >>> np.allclose(step.predict([[4.0]]), 4 * step.weights)
    True
    """

    weights: np.ndarray
    cost: float
    hopped: bool
    phi: np.ndarray = field(repr=False)
    beta: float
    strength: float
    rate: float
    gamma: float
    _predictor: Predictor = field(default=linear_predictions, repr=False, kw_only=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict rows with this task's weights.

        Parameters
        ----------
        X : array_like of shape (n, features)
            The rows. A network takes any shape (n, ...) that its module does.

        Returns
        -------
        ndarray of shape (n,) or (n, k)
            The model's outputs: y itself for a regression, and log odds or a score for each class for a classifier.
        """
        return self._predictor(X, self.weights)


class Rule(Protocol):
    """A meta-learner's algorithm, at one moment. A rule never changes: a task gives the next one."""

    @property
    def phi(self) -> np.ndarray | None: ...

    @property
    def beta(self) -> float | None: ...

    def advance(self, base: BaseLearner, rows: Rows, t: int, rng: np.random.Generator) -> tuple["Rule", Step]:
        """Learn task t, counted from 0. The step goes to the user, so it shares no array with either rule."""


def as_capacity(memory: int) -> int:
    return as_count("memory", memory, 0, MAX_MEMORY)


def task_weights(base: BaseLearner, task: Task, rng: np.random.Generator) -> np.ndarray:
    """w_t = A(u_t, S_t), as a checked copy that the learner does not hold."""
    return as_array("the base learner's weights", base.solve_task(task, rng), task.phi.shape)


def towards(phi: np.ndarray, w: np.ndarray, share: float) -> np.ndarray:
    """Both rules move phi a share of the way to a task's weights."""
    return (1 - share) * phi + share * w
