"""Step 2 of Algorithm 1: one task, row by row."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ewa.paper.representations import FeatureError, Representation
from ewa.paper.within_task import Runs, WithinTask
from ewa.results import TaskResult
from samplers.toolkit import as_array


class Start(NamedTuple):
    """What step 1 hands to a task."""

    learner: WithinTask
    representation: Representation
    thetas: np.ndarray  # that predict, with these weights
    weights: np.ndarray
    seed: int
    is_average: bool  # over pi_t, which allows float32


class _Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    predictions: np.ndarray


class OpenTask:
    """A task in progress (step 2 of Algorithm 1), as `EWALL.start_task` returns it.

    Once it is finished, or its `EWALL` has learned another task, its methods raise `RuntimeError`.

    Examples
    --------
    >>> import ewa, samplers
    >>> links = ewa.GaussianEWA(ewa.Chebyshev(8), scale=1.0, zeta=5.0)
    >>> learner = ewa.EWALL(samplers.L1Sphere(3), links, eta=1.0, task_loss="mix", rng=0)
    >>> task = learner.start_task()
    >>> task.predict([0.5, 0.0, -0.5])
    0.0
    >>> task.update([0.5, 0.0, -0.5], 2.0)
    >>> task.finish().loss, learner.tasks_seen
    (4.0, 1)
    """

    def __init__(
        self, owner: Any, start: Start, step_3: Callable[[Representation, np.ndarray, np.ndarray], None]
    ) -> None:
        self._owner = owner
        self._number = owner.tasks_seen
        self._start = start
        self._step_3 = step_3
        self._representation = start.representation
        self._runs: Runs | None = None  # until the first row, from which a feature map's width is known
        self._calls: list[_Rows] = []
        self._finished_calls = 0

    def predict(self, x: ArrayLike) -> Any:
        """Predict one row, or several, from the task's rows so far. Nothing is learned.

        Parameters
        ----------
        x : array_like of shape (columns,) or (n, columns)
            The features.

        Returns
        -------
        float or ndarray of shape (n,)
            The prediction of each row.
        """
        with self._naming_the_task():
            is_one_row = np.ndim(x) != 2
            X = np.atleast_2d(as_array("x", x, (self._columns,) if is_one_row else (None, self._columns)))
            runs = self._ready_for(X)[1]
            predictions = self._average(np.array([runs.predict(row) for row in X]))
        return float(predictions[0]) if is_one_row else predictions

    def update(self, x: ArrayLike, y: float) -> None:
        """Learn one row within the task.

        Parameters
        ----------
        x : array_like
            The row's features, with an entry for each column.
        y : float
            Its target.
        """
        self.learn(as_array("x", x, (self._columns,))[None], as_array("y", y, ()).reshape(1))

    def learn(self, X: ArrayLike, y: ArrayLike) -> None:
        """Learn several rows in order, as `update` would.

        Parameters
        ----------
        X : array_like
            The rows, of shape (n, columns).
        y : array_like of shape (n,)
            The targets.
        """
        with self._naming_the_task():
            X = as_array("X", X, (None, self._columns))
            y = as_array("y", y, (len(X),))
            self._start.learner.loss.check_labels(y)
            representation, runs = self._ready_for(X)
            runs, predictions = runs.after(X, y)
        self._calls[self._finished_calls :] = [_Rows(X, y, self._average(predictions))]
        # One step, even for Ctrl-C.
        vars(self).update(_runs=runs, _representation=representation, _finished_calls=self._finished_calls + 1)

    def finish(self) -> TaskResult:
        """Close the task and update pi_t. The task must have at least one row.

        Returns
        -------
        TaskResult
            The `predictions` (n,), each made before its y, and their mean `loss`.
        """
        self._check_open()
        calls = self._calls[: self._finished_calls]
        if not calls:
            raise ValueError("the task has no rows: call update(x, y) before finish()")
        X, y, predictions = calls[0] if len(calls) == 1 else map(np.concatenate, zip(*calls, strict=True))
        result = TaskResult(predictions, float(self._start.learner.loss(predictions, y).sum()) / len(y))
        self._step_3(self._representation, X, y)
        return result

    @property
    def _columns(self) -> int | None:
        return self._representation.columns(self._owner.prior)

    def _ready_for(self, X: np.ndarray) -> tuple[Representation, Runs]:
        learner, _, thetas, _, seed, is_average = self._start
        representation = self._representation.for_rows(self._owner.prior, thetas[0], X)
        return representation, self._runs or learner.over(representation).runs(thetas, seed, rough=is_average)

    @contextmanager
    def _naming_the_task(self) -> Iterator[None]:
        self._check_open()
        try:
            yield
        except FeatureError as error:
            raise ValueError(f"in task {self._number + 1}, {error}") from None

    def _average(self, predictions: np.ndarray) -> np.ndarray:
        return np.einsum("ij,j->i", np.ascontiguousarray(predictions, dtype=np.float64), self._start.weights)

    def _check_open(self) -> None:
        if self._owner.tasks_seen != self._number:
            raise RuntimeError("this task is over: it was finished, or another task was learned after it started")
