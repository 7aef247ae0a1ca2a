"""Within-task learners and past tasks as a saved model holds them. docs/saved-models.md has the keys."""

from typing import Any

import numpy as np

from ewa.paper.ball import BallEWA
from ewa.paper.dictionaries import Chebyshev, Fourier, OwnDictionary
from ewa.paper.gaussian import GaussianEWA
from ewa.paper.gradient import OnlineGradient
from ewa.paper.own import OwnLearner, as_learner
from ewa.paper.task_loss import TaskLoss
from ewa.paper.within_task import TASK, Tasks
from samplers import Loss
from samplers.storage.archive import State
from samplers.storage.arrays import Sizes
from samplers.storage.own_parts import OwnParts

_LEARNERS: dict[str, Any] = {"BallEWA": BallEWA, "GaussianEWA": GaussianEWA, "OnlineGradient": OnlineGradient}
_DICTIONARIES: dict[str, Any] = {"Chebyshev": Chebyshev, "Fourier": Fourier}
_TASK_COLUMNS = ("rows", "seed", "weight", "shift", "squares")


def _kind(part: Any, kinds: dict[str, Any]) -> str:
    """A subclass is saved as the built-in class that it derives from."""
    return next(name for name, kind in kinds.items() if isinstance(part, kind))


def learner_state(learner: Any, parts: OwnParts) -> State:
    if isinstance(learner, OwnLearner):
        return parts.refer("within_task", learner.source)
    state = {"kind": _kind(learner, _LEARNERS), "settings": {name: getattr(learner, name) for name in learner.settings}}
    if isinstance(learner.dictionary, OwnDictionary):
        state["dictionary"] = parts.refer("dictionary", learner.dictionary.source)
    else:
        state["dictionary"] = {"kind": _kind(learner.dictionary, _DICTIONARIES), "size": learner.dictionary.size}
    if learner.loss.function is not None:
        state["loss"] = parts.refer("loss", learner.loss.function)
    else:
        state["loss"] = {"name": learner.loss.name, "parameter": learner.loss.parameter}
    return state


def learner_from(state: State, parts: OwnParts) -> Any:
    if "own" in state:
        return parts.find(state)
    saved = state["dictionary"]
    dictionary = parts.find(saved) if "own" in saved else _DICTIONARIES[saved["kind"]](saved["size"])
    saved = state["loss"]
    loss = parts.find(saved) if "own" in saved else Loss(saved["name"], saved["parameter"])
    return _LEARNERS[state["kind"]](dictionary, loss=loss, **state["settings"])


def task_loss_state(loss: TaskLoss, parts: OwnParts) -> State:
    X, y, table = loss.tasks
    columns = {name: table[name] for name in _TASK_COLUMNS}
    return {"within_task": learner_state(loss.learner, parts), "X": X, "y": y, "tasks": columns}


def task_loss_from(state: State, parts: OwnParts, dim: int, mix: bool, client: Any) -> TaskLoss:
    sizes = Sizes()
    dtype = np.float32 if state["X"].dtype == np.float32 else np.float64
    X = sizes.checked(state["X"], dtype, "rows", dim)
    y = sizes.checked(state["y"], dtype, "rows")
    table = np.zeros(len(state["tasks"]["rows"]), TASK)
    for name in _TASK_COLUMNS:
        table[name] = sizes.checked(state["tasks"][name], TASK[name], len(table))
    if table["rows"].min() < 1 or table["rows"].max() > len(y) or table["rows"].sum() != len(y):
        raise ValueError("the tasks' row counts do not match the rows")
    return TaskLoss.of(as_learner(learner_from(state["within_task"], parts)), mix, Tasks(X, y, table), client)
