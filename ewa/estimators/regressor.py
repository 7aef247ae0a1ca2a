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
    """Regression on grouped rows that arrive over time, with nothing to tune.

    The tasks share one index theta, and each has its own link: `y = h_task(theta . x) + noise`. Richer structures learn
    the same rows, and exponential weights mix their forecasts.

    Parameters
    ----------
    structure : {"auto", "single"}
        "single" pins the plain single-index model, and "auto" lets EWA weigh it against richer structures.
    half_life : float, optional
        In rows. It turns forgetting on, and only the last eight half-lives are then kept.
    particles : int
        How many describe the index's posterior, from 16 to 65,536.
    n_jobs : int, optional
        The threads that move the particles: by default one, and -1 for all cores.
    random_state : int or Generator, optional
        The seed.
    client : dask.distributed.Client, optional
        A cluster whose workers move the particles.
    task_column : str, int or list of them, optional
        The names or positions of the columns of X that hold each row's task. Several give tuples as labels. Without
        it, the methods take `tasks=` or `task=`, and rows with no label are one task.
    time_column : str or None
        The column of dates or numbers that orders the rows. "auto" finds a column or an index of dates, and with None
        the rows are learned as they come.
    key : str, list of str or None
        The columns that identify a row, so that one that is sent again replaces itself. "auto" takes the task and the
        time of a panel, and refuses a correction where the table does not show what it corrects. With None, every row
        is a new event.

    Attributes
    ----------
    n_features_in_, feature_names_in_
        The number and the names of X's own columns.
    metadata_ : dict
        Your own notes, which are saved with the model.

    Examples
    --------
    >>> import ewa
    >>> theta, tasks = ewa.simulate(tasks=10, rows=60, features=3, rng=0)
    >>> model = SingleIndexRegressor(random_state=0)
    >>> losses = [model.learn_task(X, y, task=k).loss for k, (X, y) in enumerate(tasks)]
    >>> bool(np.abs(np.abs(model.index_) - np.abs(theta)).max() < 0.1)
    True
    """

    _kind = "SingleIndexRegressor"
    _likelihood = LIKELIHOODS["gaussian"]

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        tasks: ArrayLike | None = None,
        allow_gap: bool = False,
    ) -> Self:
        """Learn more rows. A row that is sent again replaces itself, and a late one takes its place in time.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            A pandas or polars frame may hold categories, dates and missing values. An array holds finite numbers.
        y : array of shape (n,)
            The targets.
        sample_weight : array of shape (n,), optional
            Each row's precision. Only the ratios count, and 0 leaves a row out. Without it, a row that is
            sent again keeps its weight, and a new one has 1.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.
        allow_gap : bool
            Whether to take a time that is far from all others, which is otherwise refused as a mistake.

        Returns
        -------
        self
            The estimator.
        """
        self._learn_table(X, y, tasks, sample_weight, allow_gap=allow_gap)
        return self

    def learn_rows(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        tasks: ArrayLike | None = None,
        allow_gap: bool = False,
    ) -> TaskResult:
        """`partial_fit` that also returns each row's prediction from before its y, and what became of the row.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            A pandas or polars frame may hold categories, dates and missing values. An array holds finite numbers.
        y : array of shape (n,)
            The targets. A row whose y is missing is only predicted.
        sample_weight : array of shape (n,), optional
            As in `partial_fit`.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.
        allow_gap : bool
            Whether to take a time that is far from all others, which is otherwise refused as a mistake.

        Returns
        -------
        TaskResult
            Each row's prediction from before its y, and their mean loss.
        """
        return self._learn_table(X, y, tasks, sample_weight, gaps=True, allow_gap=allow_gap)

    def predict(self, X: ArrayLike, *, tasks: ArrayLike | None = None) -> np.ndarray:
        """The mean of y. A task never seen gets what all tasks have in common.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            The rows.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.

        Returns
        -------
        array of shape (n,)
            The predictions.
        """
        return self._forecast(X, tasks).predictions

    def predict_one(self, x: Any, *, task: Hashable = None) -> float:
        """Predict one row.

        Parameters
        ----------
        x : sequence of numbers, dict or Series
            One row.
        task : hashable, optional
            The task's label, if the row has no `task_column`.

        Returns
        -------
        float
            The prediction, which is 0 before anything is learned.
        """
        prediction = self._forecast_one(x, task)
        return 0.0 if prediction is None else float(prediction)

    def predict_interval(self, X: ArrayLike, *, tasks: ArrayLike | None = None, level: float = 0.9) -> np.ndarray:
        """Intervals for new y, which leave as many above as below, and widen with a row's distance in time.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            The rows.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.
        level : float
            The share of y that they should hold.

        Returns
        -------
        array of shape (n, 2)
            The lower and the upper ends.
        """
        if as_positive("level", level) >= 1:
            raise ValueError(f"level must lie between 0 and 1, not {level}")
        return self._forecast(X, tasks, np.array([1 - level, 1 + level]) / 2).quantiles

    def predict_quantiles(self, X: ArrayLike, quantiles: ArrayLike, *, tasks: ArrayLike | None = None) -> np.ndarray:
        """The values that a new y stays under with given probabilities.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            The rows.
        quantiles : array of shape (k,)
            The probabilities, between 0 and 1.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.

        Returns
        -------
        array of shape (n, k)
            The quantiles.
        """
        levels = as_array("quantiles", np.atleast_1d(quantiles), (None,))
        if (outside := levels[(levels <= 0) | (levels >= 1)]).size:
            raise ValueError(f"quantiles must lie between 0 and 1, not {outside[0]:g}")
        return self._forecast(X, tasks, levels).quantiles

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None, *, tasks: ArrayLike | None = None) -> float:
        """Score the predictions.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            The rows.
        y : array of shape (n,)
            The targets.
        sample_weight : array of shape (n,), optional
            Each row's weight in the score.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.

        Returns
        -------
        float
            R^2.
        """
        return float(r2_score(y, self.predict(X, tasks=tasks), sample_weight=sample_weight))

    def _targets(self, y: np.ndarray, classes: Any, declared: Any) -> tuple[np.ndarray, None]:
        try:
            numbers = as_floats(y)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must hold numbers ({error}); for labels use SingleIndexClassifier") from None
        checked_numbers("y", np.where(np.isnan(numbers), 0.0, numbers))
        return numbers, None
