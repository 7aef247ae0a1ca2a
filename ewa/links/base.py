"""What `EWALL` needs of a within-task learner, built from the two methods that a user's own learner has."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ewa.links.dictionaries import check_index
from samplers import Loss
from samplers.toolkit import Seed, as_array, as_generator, as_loss

# One record for each task. Its rows' y are stored less `shift`, and `squares` is the sum of their squares.
TASK = np.dtype(
    [("rows", np.int64), ("seed", np.int64), ("weight", np.float64), ("shift", np.float64), ("squares", np.float64)],
    align=True,
)


class Tasks(NamedTuple):
    """Tasks laid end to end. The precision of X is the precision at which their losses are computed."""

    X: np.ndarray
    y: np.ndarray
    table: np.ndarray


class Bank:
    """One task's learner, once for each of several indices."""

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Each index's prediction for one row."""
        raise NotImplementedError

    def learn(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Learn rows, and return the predictions (rows, indices), each made before its y."""
        raise NotImplementedError

    def mix_loss(self) -> np.ndarray:
        """n times the mix loss of the rows so far, for a learner that has one."""
        raise NotImplementedError


def project(X: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """X @ theta in [-1, 1], with bits that do not depend on how many rows come together."""
    return np.minimum(np.maximum((X * theta).sum(axis=-1), -1.0), 1.0)


class WithinTask:
    """A learner of one task's link."""

    loss: Loss
    _has_mix_loss = False
    _symmetric = False  # whether it does the same with -z as with z

    def start(self, rng: Seed = None) -> "LinkState":
        """One task's state, with `predict(z)` and `update(z, y)`."""
        return LinkState(self._bank(np.ones((1, 1)), int(as_generator(rng).integers(2**62))), self.loss)

    def run(self, z: ArrayLike, y: ArrayLike, *, rng: Seed = None) -> np.ndarray:
        """The predictions for one task, each made before its y."""
        return self.start(rng)._learn(z, y)

    def _bank(self, thetas: np.ndarray, seed: int, *, rough: bool = False, mix: bool = False) -> Bank:
        """All indices share the seed's random numbers. `rough` allows float32; `mix` asks for the mix loss."""
        raise NotImplementedError

    def _losses(self, thetas: np.ndarray, tasks: Tasks, mix: bool) -> np.ndarray:
        """For each index, the sum over tasks of weight * n * the task's loss."""
        sums, first = np.zeros(len(thetas)), 0
        for task in tasks.table:
            X, y = tasks.X[first : first + task["rows"]], tasks.y[first : first + task["rows"]]
            bank, first = self._bank(thetas, int(task["seed"]), mix=mix), first + task["rows"]
            predictions = np.ascontiguousarray(bank.learn(X, y).T)
            sums += task["weight"] * (bank.mix_loss() if mix else self.loss(predictions, y).sum(axis=1))
        return sums

    def _row_cost(self, mix: bool) -> float | None:
        """Seconds for one index and row, if threads may share the work."""
        return None

    def _plan(self, y: np.ndarray, mix: bool) -> tuple[float, float]:
        """What to subtract from this task's y, and how far float32 might then be off in n * its loss."""
        return 0.0, np.inf

    def _key(self) -> tuple[Any, ...]:
        """Equal for learners that do the same."""
        raise NotImplementedError


class LinkState:
    """One task in progress. A refused row leaves it as it was."""

    def __init__(self, bank: Bank, loss: Loss) -> None:
        self._bank, self._loss = bank, loss

    def predict(self, z: float) -> float:
        index = as_array("z", z, ()).reshape(1)
        check_index(index)
        return float(self._bank.predict(index)[0])

    def update(self, z: float, y: float) -> None:
        self._learn(as_array("z", z, ()).reshape(1), as_array("y", y, ()).reshape(1))

    def _learn(self, z: ArrayLike, y: ArrayLike) -> np.ndarray:
        z = as_array("z", z, (None,))
        y = as_array("y", y, z.shape)
        check_index(z)
        self._loss.check_labels(y)
        return self._bank.learn(z[:, None], y)[:, 0].copy()


class OwnLearner(WithinTask):
    """The user's learner: `start(rng)` gives a state with `predict(z)` and `update(z, y)`. It may name its `loss`."""

    def __init__(self, source: Any) -> None:
        if not callable(getattr(source, "start", None)):
            raise TypeError(f"within_task must have a method start(rng), as GaussianEWA has; {source!r} has none")
        self.source, self.loss = source, as_loss(getattr(source, "loss", "squared"))
        self._symmetric = bool(getattr(source, "symmetric", False))

    def _bank(self, thetas: np.ndarray, seed: int, *, rough: bool = False, mix: bool = False) -> Bank:
        return _OwnBank(thetas, [self.source.start(np.random.default_rng(seed)) for _ in thetas])

    def _key(self) -> tuple[Any, ...]:
        return (id(self.source),)


class _OwnBank(Bank):
    def __init__(self, thetas: np.ndarray, states: list[Any]) -> None:
        self._thetas, self._states = thetas, states

    def predict(self, x: np.ndarray) -> np.ndarray:
        indices = project(self._thetas, x).tolist()
        return self._checked([state.predict(z) for state, z in zip(self._states, indices, strict=True)])

    def learn(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        predictions = []
        for theta, state in zip(self._thetas, self._states, strict=True):
            for z, target in zip(project(X, theta).tolist(), y.tolist(), strict=True):
                predictions.append(state.predict(z))
                state.update(z, target)
        return self._checked(predictions).reshape(len(self._states), len(y)).T

    @staticmethod
    def _checked(predictions: list[Any]) -> np.ndarray:
        return as_array("the within-task learner's predictions", predictions, (len(predictions),))


def as_learner(within_task: Any) -> WithinTask:
    built_in = isinstance(within_task, WithinTask) and type(within_task).__module__.startswith("ewa.")
    return within_task if built_in else OwnLearner(within_task)


def loss_key(loss: Loss) -> Any:
    return loss.formula or id(loss._function)
