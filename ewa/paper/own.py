"""The user's own within-task learner, behind the interface of the built-in ones."""

from typing import Any

import numpy as np

from ewa.paper.dictionaries import project
from ewa.paper.representations import Representation
from ewa.paper.within_task import Runs, WithinTask
from samplers.toolkit import as_array, as_loss


class OwnLearner(WithinTask):
    """`source.start(rng)` gives a state with `predict(z)` and `update(z, y)`. The source may name its `loss`."""

    def __init__(self, source: Any, representation: Representation | None = None) -> None:
        if not callable(getattr(source, "start", None)):
            raise TypeError(f"within_task must have a method start(rng), as GaussianEWA has; {source!r} has none")
        self.source = source
        self.loss = as_loss(getattr(source, "loss", "squared"))
        self.mirrors = bool(getattr(source, "symmetric", False)) and representation is None
        self._representation = representation

    def runs(self, thetas: np.ndarray, seed: int, *, rough: bool = False, mix: bool = False) -> Runs:
        return _OwnRuns(self, thetas, seed, ())

    def _over(self, representation: Representation) -> "OwnLearner":
        return OwnLearner(self.source, representation)

    def features(self, thetas: np.ndarray, X: np.ndarray) -> Any:
        """For each theta and row, the z that the user's state gets: a number, or an array of several."""
        if self._representation is None:
            return project(thetas[:, None], X).tolist()
        table = self._representation.table(thetas, X)
        return table[..., 0].tolist() if table.shape[-1] == 1 else table

    def key(self) -> tuple[Any, ...]:
        return (id(self.source),)


class _OwnRuns(Runs):
    """The user's states change in place, so `after` hands them on. Runs without states replay their rows."""

    def __init__(
        self, learner: OwnLearner, thetas: np.ndarray, seed: int, past: tuple[tuple[np.ndarray, np.ndarray], ...]
    ) -> None:
        self._learner = learner
        self._thetas = thetas
        self._seed = seed
        self._past = past
        self._states: list[Any] | None = None

    def predict(self, x: np.ndarray) -> np.ndarray:
        indices = [own[0] for own in self._learner.features(self._thetas, x[None])]
        return _checked([state.predict(z) for state, z in zip(self._present_states(), indices, strict=True)])

    def after(self, X: np.ndarray, y: np.ndarray) -> tuple[Runs, np.ndarray]:
        states = self._present_states()
        self._states = None
        predictions = self._feed(states, X, y)
        following = _OwnRuns(self._learner, self._thetas, self._seed, (*self._past, (X, y)))
        following._states = states
        return following, predictions

    def _present_states(self) -> list[Any]:
        if self._states is None:
            states = [self._learner.source.start(np.random.default_rng(self._seed)) for _ in self._thetas]
            for X, y in self._past:
                self._feed(states, X, y)
            self._states = states
        return self._states

    def _feed(self, states: list[Any], X: np.ndarray, y: np.ndarray) -> np.ndarray:
        predictions = []
        for features, state in zip(self._learner.features(self._thetas, X), states, strict=True):
            for z, target in zip(features, y.tolist(), strict=True):
                prediction = state.predict(z)
                predictions.append(prediction.copy() if isinstance(prediction, np.ndarray) else prediction)
                state.update(z, target)
        return _checked(predictions).reshape(len(states), len(y)).T


def _checked(predictions: list[Any]) -> np.ndarray:
    return as_array("the within-task learner's predictions", predictions, (len(predictions),))


def as_learner(within_task: Any) -> WithinTask:
    """A subclass of a built-in learner is that learner, unless it starts its tasks in a way of its own."""
    if isinstance(within_task, type) and issubclass(within_task, WithinTask):
        raise TypeError(
            f"within_task must be a learner, such as {within_task.__name__}(Chebyshev(8), ...), not a class"
        )
    built_in = isinstance(within_task, WithinTask) and type(within_task).start is WithinTask.start
    return within_task if built_in else OwnLearner(within_task)
