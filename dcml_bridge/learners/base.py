"""The interface of a base learner: the poster's w_t = A(u_t, S_t)."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.learners.losses import LinearLoss
from ewa.blas import one_blas_thread
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import Seed, as_array, as_generator, as_positive

Predictor = Callable[[ArrayLike, np.ndarray], np.ndarray]  # of X and the weights


class Constants(NamedTuple):
    """A base learner's constants, as its `constants` returns them, in a named tuple.

    They are those of the bound::

        excess risk <= |phi - w*|^2/(2 strength) + strength growth kappa^2/2 + floor

    Attributes
    ----------
    kappa : float
        The poster's kappa.
    floor : float
        F, the part of the bound that no strength removes.
    scale : float or None
        The prior's standard deviation, if the learner fixes it.
    rate : float or None
        lambda, if the learner fixes it.

    Examples
    --------
    >>> from dcml_bridge import RLMLearner
    >>> RLMLearner().constants(rows=16, weights=3, lipschitz=1.0, growth=1.0)
    Constants(kappa=0.5, floor=0.0, scale=None, rate=None)
    """

    kappa: float
    floor: float = 0.0
    scale: float | None = None
    rate: float | None = None


class Rows(NamedTuple):
    """A task's checked rows, which no caller holds, and the shape of the weights that they call for."""

    X: np.ndarray
    y: np.ndarray
    shape: tuple[int, ...]


class Task(NamedTuple):
    """A task's rows, with what the meta-learner chose for it."""

    X: np.ndarray
    y: np.ndarray
    phi: np.ndarray
    strength: float
    rate: float


class BaseLearner:
    """What the meta-learner asks of a base learner, which keeps nothing from one task to the next.

    A new one sets `saved_as` to its exported name, and writes `checked_rows`, `solve_task` and `constants`. If its
    model is not X @ w it also writes `risk`, `predictor` and `first_phi`. `LinearLearner` is for those of X @ w.
    """

    saved_as: ClassVar[str]
    linear_loss: LinearLoss | None = None  # if the model is X @ w. The default rule reads its evidence
    seeks_the_mode = True  # its weights are the linear model's posterior mode, but for noise or an early stop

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
        """Fit one task's weights, starting from phi.

        Parameters
        ----------
        X : array_like of shape (n, features)
            The task's rows. A network takes any shape (n, ...) that its module does.
        y : array_like of shape (n,)
            The targets. The squared loss also takes (n, k).
        phi : array_like of the weights' shape
            The centre towards which the weights are pulled.
        strength : float
            The larger it is, the farther the weights may move from phi.
        rate : float, optional
            The lambda of a learner that draws. By default it is the number of rows.
        rng : int or numpy.random.Generator, optional
            The seed or generator.

        Returns
        -------
        ndarray
            The weights, with phi's shape.
        """
        with one_blas_thread():
            return self.solve_task(self._checked_task(X, y, phi, strength, rate), as_generator(rng))

    def checked_rows(self, X: ArrayLike, y: ArrayLike, shape: tuple[int, ...] | None) -> Rows:
        """Copies of a task's rows, or a refusal. `shape` is that of phi, once there is one."""
        raise NotImplementedError

    def solve_task(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        """New weights of phi's shape. The task's arrays must be left as they are."""
        raise NotImplementedError

    def constants(self, rows: int, weights: int, lipschitz: float, growth: float) -> Constants:
        """For L-Lipschitz losses whose risk has this quadratic growth."""
        raise NotImplementedError

    def risk(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        """The mean loss of checked rows, by which the general rule judges weights."""
        raise NotImplementedError

    def predictor(self, rows: Rows) -> Predictor:
        """For `Step.predict`. It must not hold on to the rows."""
        return linear_predictions

    def first_phi(self, shape: tuple[int, ...]) -> np.ndarray:
        """Where a task starts when nothing is known."""
        return np.zeros(shape)

    def largest_strength(self, X: np.ndarray, curvature: float) -> float:
        """Beyond it the learner is unstable on a loss of about this curvature in the prediction."""
        return math.inf

    def saved_state(self, parts: OwnParts) -> dict[str, Any]:
        """By default a file only names the learner, and `load` is given it again as `base`.

        A learner that can be rebuilt returns a plain state with {"kind": saved_as}, and writes `from_saved_state`.
        """
        return parts.refer("base", self)

    @classmethod
    def from_saved_state(cls, state: dict[str, Any], parts: OwnParts) -> "BaseLearner":
        raise NotImplementedError

    def _checked_task(self, X: ArrayLike, y: ArrayLike, phi: ArrayLike, strength: float, rate: float | None) -> Task:
        phi = as_phi(phi)
        rows = self.checked_rows(X, y, phi.shape)
        strength = as_positive("strength", strength)
        rate = as_positive("rate", len(rows.X) if rate is None else rate)
        return Task(rows.X, rows.y, phi, strength, rate)


def linear_predictions(X: ArrayLike, weights: np.ndarray) -> np.ndarray:
    return as_array("X", X, (None, len(weights))) @ weights


def as_phi(phi: ArrayLike) -> np.ndarray:
    """A checked copy, which is a vector or a matrix."""
    return as_array("phi", phi, (None, None) if np.ndim(phi) >= 2 else (None,))
