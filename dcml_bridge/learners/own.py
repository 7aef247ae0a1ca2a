"""The user's own base learner, or a subclass of ours that overrides `learn` or `constants`."""

import copy
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.learners import LEARNER_FILES
from dcml_bridge.learners.base import BaseLearner, Constants, Rows, Task
from dcml_bridge.learners.linear import LinearLearner
from dcml_bridge.subclasses import inherits
from ewa.storage.own_parts import OwnParts
from samplers.toolkit import as_positive


class OwnLearner(BaseLearner):
    """Gives our interface to a `source` whose `learn(X, y, phi, strength, rng)` returns weights.

    It may name its `loss` and `classes`. `DCML.from_paper` also needs `constants(rows, weights, lipschitz, growth)`,
    which returns (kappa, F).
    """

    def __init__(self, source: Any) -> None:
        if not callable(getattr(source, "learn", None)):
            raise TypeError(f"a base learner needs the method learn(X, y, phi, strength, rng); {source!r} has none")
        self._source = source
        self._inherits_learn = isinstance(source, BaseLearner) and inherits(source, "learn")
        self._parent = _parent_of(source)
        self.linear_loss = self._parent.linear_loss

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

    def first_phi(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._parent.first_phi(shape)

    def largest_strength(self, X: np.ndarray, curvature: float) -> float:
        return self._parent.largest_strength(X, curvature)

    def saved_state(self, parts: OwnParts) -> dict[str, Any]:
        return parts.refer("base", self._source)


def _parent_of(source: Any) -> BaseLearner:
    """The learner of ours that answers for whatever the source does not do itself."""
    if isinstance(source, BaseLearner) and not isinstance(source, LinearLearner):
        return source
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
