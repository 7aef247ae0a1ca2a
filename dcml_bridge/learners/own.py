"""The user's own base learner, or a subclass of ours that overrides `learn` or `constants`."""

import copy
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.learners import LEARNER_FILES
from dcml_bridge.learners.base import BaseLearner, Constants, Predictor, Rows, Task, as_phi
from dcml_bridge.learners.linear import LinearLearner
from dcml_bridge.subclasses import inherits
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import as_array, as_positive


class OwnLearner(BaseLearner):
    """Gives our interface to a `source` whose `learn(X, y, phi, strength, rng)` returns weights.

    It may name its `loss` and `classes`. `DCML.from_paper` also needs `constants(rows, weights, lipschitz, growth)`,
    which returns (kappa, F). A source whose model is not X @ w has what `_OwnModel` asks for.
    """

    def __init__(self, source: Any) -> None:
        if not callable(getattr(source, "learn", None)):
            raise TypeError(f"a base learner needs the method learn(X, y, phi, strength, rng); {source!r} has none")
        self._source = source
        self._inherits_learn = isinstance(source, BaseLearner) and inherits(source, "learn")
        self._parent = _parent_of(source)
        self.linear_loss = self._parent.linear_loss
        self.seeks_the_mode = self._inherits_learn

    def checked_rows(self, X: ArrayLike, y: ArrayLike, shape: tuple[int, ...] | None) -> Rows:
        return self._parent.checked_rows(X, y, shape)

    def solve_task(self, task: Task, rng: np.random.Generator) -> np.ndarray:
        if self._inherits_learn:
            return self._source.solve_task(task, rng)
        return self._source.learn(copy.deepcopy(task.X), copy.deepcopy(task.y), task.phi.copy(), task.strength, rng=rng)

    def constants(self, rows: int, weights: int, lipschitz: float, growth: float) -> Constants:
        given = self._source.constants(rows, weights, lipschitz, growth)
        kappa, floor, *_ = given
        kappa = as_positive("the learner's kappa", kappa)
        floor = as_positive("the learner's F", floor, zero=True)
        if self._inherits_learn and isinstance(given, Constants):  # only our `learn` is told a rate
            return given._replace(kappa=kappa, floor=floor)
        return Constants(kappa, floor)

    def risk(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        return self._parent.risk(X, y, weights)

    def predictor(self, rows: Rows) -> Predictor:
        return self._parent.predictor(rows)

    def first_phi(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._parent.first_phi(shape)

    def largest_strength(self, X: np.ndarray, curvature: float) -> float:
        return self._parent.largest_strength(X, curvature)

    def saved_state(self, parts: OwnParts) -> dict[str, Any]:
        return parts.refer("base", self._source)


class _OwnModel(BaseLearner):
    """A source with `first_weights`, `risk(X, y, weights)`, which is the mean loss, and `predict(X, weights)`."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._first_weights = as_phi(source.first_weights)

    def checked_rows(self, X: ArrayLike, y: ArrayLike, shape: tuple[int, ...] | None) -> Rows:
        own_shape = self._first_weights.shape
        if shape not in (None, own_shape):
            raise ValueError(f"phi has the shape {shape}, but the learner's first_weights have the shape {own_shape}")
        X = np.array(X)
        y = np.array(y)
        as_array("X", X, (None, *X.shape[1:]))
        as_array("y", y, (len(X), *y.shape[1:]))
        return Rows(X, y, own_shape)

    def risk(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        return float(self._source.risk(X.copy(), y.copy(), weights.copy()))

    def predictor(self, rows: Rows) -> Predictor:
        return self._predict

    def first_phi(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._first_weights.copy()

    def _predict(self, X: ArrayLike, weights: np.ndarray) -> np.ndarray:
        return self._source.predict(np.array(X), weights.copy())


def _parent_of(source: Any) -> BaseLearner:
    """The learner of ours that answers for whatever the source does not do itself."""
    if isinstance(source, BaseLearner) and not isinstance(source, LinearLearner):
        return source
    if hasattr(source, "first_weights") and callable(getattr(source, "risk", None)):
        return _OwnModel(source)
    inherited = source.linear_loss if isinstance(source, LinearLearner) else None
    if inherited is not None and not hasattr(source, "loss"):
        return source
    loss = getattr(source, "loss", "squared")
    inherited_classes = inherited.classes if inherited is not None and loss == "softmax" else None
    return LinearLearner(loss, classes=getattr(source, "classes", inherited_classes))


def as_base_learner(base: Any) -> BaseLearner:
    if isinstance(base, BaseLearner) and inherits(base, "learn", "constants"):
        return base
    return OwnLearner(base)


def restored_base(state: dict[str, Any], parts: OwnParts) -> Any:
    """The `base` whose `saved_state` this is."""
    if "own" in state:
        return parts.find(state)
    kind = state["kind"]
    home = import_module(f"dcml_bridge.learners.{LEARNER_FILES[kind]}")
    return getattr(home, kind).from_saved_state(state, parts)
