"""Continual regression with no settings."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from ewa.estimators.checks import checked_numbers
from ewa.estimators.interpretation import SingleIndexModel
from ewa.model.likelihoods import LIKELIHOODS
from ewa.results import TaskResult
from samplers.toolkit import as_array, as_floats, as_positive


class SingleIndexRegressor(RegressorMixin, SingleIndexModel):
    """Regression on grouped rows that arrive over time. It learns its scaling, noise and structure from past rows.

    `structure="single"` pins the plain single-index model; "auto" lets EWA weigh it against richer ones. `half_life`,
    in rows, turns forgetting on. `n_jobs` threads, or a `dask.distributed` client, move the `particles`.

    X may be a DataFrame with categories, dates and missing values. `task_column` names the column that holds each
    row's task, so that scikit-learn's tools carry the tasks along. Otherwise they are given as `tasks=`.

    >>> import ewa
    >>> theta, tasks = ewa.simulate(tasks=10, rows=60, features=3, rng=0)
    >>> model = SingleIndexRegressor(random_state=0)
    >>> losses = [model.learn_task(X, y, task=k).loss for k, (X, y) in enumerate(tasks)]
    >>> bool(np.abs(np.abs(model.index_) - np.abs(theta)).max() < 0.1)
    True
    """

    _kind = "SingleIndexRegressor"
    _likelihood = LIKELIHOODS["gaussian"]
    _first_prediction = 0.0

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, tasks: ArrayLike | None = None
    ) -> Self:
        """Learn more rows, in order."""
        self._learn_table(X, y, tasks, sample_weight)
        return self

    def learn_rows(self, X: ArrayLike, y: ArrayLike, *, tasks: ArrayLike | None = None) -> TaskResult:
        """`partial_fit` that returns each row's prediction from before its y. A row without a y is only predicted."""
        return self._learn_table(X, y, tasks, gaps=True)

    def predict(self, X: ArrayLike, *, tasks: ArrayLike | None = None) -> np.ndarray:
        """A task never seen gets what all tasks have in common."""
        return self._forecast(X, tasks).predictions

    def predict_one(self, x: Any, *, task: Hashable = None) -> float:
        """One row's prediction; 0 before anything is learned."""
        return self._forecast_one(x, task)

    def predict_interval(self, X: ArrayLike, *, tasks: ArrayLike | None = None, level: float = 0.9) -> np.ndarray:
        """(n, 2) ends of intervals that hold this share of new y, and leave as many above as below."""
        if as_positive("level", level) >= 1:
            raise ValueError(f"level must lie between 0 and 1, not {level}")
        return self._forecast(X, tasks, np.array([1 - level, 1 + level]) / 2).quantiles

    def predict_quantiles(self, X: ArrayLike, quantiles: ArrayLike, *, tasks: ArrayLike | None = None) -> np.ndarray:
        """(n, len(quantiles)): the values that a new y stays under with these probabilities."""
        levels = as_array("quantiles", np.atleast_1d(quantiles), (None,))
        if (outside := levels[(levels <= 0) | (levels >= 1)]).size:
            raise ValueError(f"quantiles must lie between 0 and 1, not {outside[0]:g}")
        return self._forecast(X, tasks, levels).quantiles

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None, *, tasks: ArrayLike | None = None) -> float:
        """R^2."""
        return float(r2_score(y, self.predict(X, tasks=tasks), sample_weight=sample_weight))

    def _coded(self, y: np.ndarray, classes: None) -> tuple[np.ndarray, dict[str, Any]]:
        try:
            numbers = as_floats(y)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must hold numbers ({error}); for labels use SingleIndexClassifier") from None
        checked_numbers("y", np.where(np.isnan(numbers), 0.0, numbers))
        return numbers, {}
