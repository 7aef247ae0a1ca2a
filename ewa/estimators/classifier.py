"""Continual classification with no settings."""

import copy
import datetime
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, clone
from sklearn.metrics import accuracy_score

from ewa.estimators.base import whole
from ewa.estimators.checks import with_gaps
from ewa.estimators.classes import Classes, labels_of
from ewa.estimators.interpretation import SingleIndexModel
from ewa.estimators.labels import plain
from ewa.model.likelihoods import LIKELIHOODS
from ewa.results import TaskResult


class SingleIndexClassifier(ClassifierMixin, SingleIndexModel):
    """`SingleIndexRegressor` for labels, through the logistic link and a Laplace approximation.

    The predictions of `learn_task` and `learn_rows` are probabilities of `classes_[1]`, and their loss is the log loss.
    More than two classes have a model each, against the rest, and their predictions have a column each.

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
    classes_ : array
        The labels, sorted.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = SingleIndexClassifier(random_state=0).fit(X, np.where(X[:, 0] > 0, "yes", "no"))
    >>> model.predict([[2.0, 0.0], [-2.0, 0.0]]).tolist()
    ['yes', 'no']
    """

    _kind = "SingleIndexClassifier"
    _likelihood = LIKELIHOODS["logistic"]
    __metadata_request__predict_proba: ClassVar = {"tasks": True}
    classes_: np.ndarray

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        tasks: ArrayLike | None = None,
        classes: ArrayLike | None = None,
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
        classes : array, optional
            The labels, before all have appeared. A class that comes later makes the model learn its rows again.
        allow_gap : bool
            Whether to take a time that is far from all others, which is otherwise refused as a mistake.

        Returns
        -------
        self
            The estimator.
        """
        self._learn_table(X, y, tasks, sample_weight, classes=classes, allow_gap=allow_gap)
        return self

    def learn_rows(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        tasks: ArrayLike | None = None,
        classes: ArrayLike | None = None,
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
        classes : array, optional
            The labels, before all have appeared. A class that comes later makes the model learn its rows again.
        allow_gap : bool
            Whether to take a time that is far from all others, which is otherwise refused as a mistake.

        Returns
        -------
        TaskResult
            Each row's prediction from before its y, and their mean loss.
        """
        return self._learn_table(X, y, tasks, sample_weight, classes=classes, gaps=True, allow_gap=allow_gap)

    @whole
    def predict_proba(self, X: ArrayLike, *, tasks: ArrayLike | None = None) -> np.ndarray:
        """The probability of each class.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            The rows.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.

        Returns
        -------
        array of shape (n, classes)
            In the order of `classes_`; one column of ones while only one label is known.
        """
        found = self._forecast(X, tasks).predictions
        if len(self.classes_) == 1:
            return np.ones((len(found), 1))
        return np.column_stack([1 - found, found]) if found.ndim == 1 else found

    @whole
    def predict(self, X: ArrayLike, *, tasks: ArrayLike | None = None) -> np.ndarray:
        """The likeliest label.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            The rows.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.

        Returns
        -------
        array of shape (n,)
            The labels.
        """
        likeliest = self.predict_proba(X, tasks=tasks).argmax(axis=1)
        return self.classes_[likeliest]

    @whole
    def predict_one(self, x: Any, *, task: Hashable = None) -> Any:
        """Predict one row.

        Parameters
        ----------
        x : sequence of numbers, dict or Series
            One row.
        task : hashable, optional
            The task's label, if the row has no `task_column`.

        Returns
        -------
        label
            The likeliest one, or None before anything is learned.
        """
        found = self._forecast_one(x, task)
        if found is None:
            return None
        if found.ndim:
            return plain(self.classes_[found.argmax()])
        return plain(self.classes_[-1 if found > 0.5 else 0])

    @property
    @whole
    def estimators_(self) -> list[Self]:
        """For each of more than two classes, a copy of its model against the rest, whose label 1 is that class.

        Each has its own index, so ask them to `explain` or `describe`.
        """
        state = self._fitted()
        if len(state.models) == 1:
            raise AttributeError("estimators_ is for a model of more than two classes")
        estimators = []
        this_or_not = Classes(np.array([0, 1]), [1, 0])
        for model in copy.deepcopy(self._models()):
            model.history.details["target"] = model.history.y
            estimators.append(clone(self))
            estimators[-1]._commit(replace(state, models=(model,), classes=this_or_not, left_out=None, tables=None))
        return estimators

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
            The accuracy.
        """
        predicted = self.predict(X, tasks=tasks)
        y = self._own_classes(y)
        if not isinstance(plain(predicted[0]), str | int | float):  # scikit-learn knows no other labels
            positions = {label: k for k, label in enumerate(labels_of(self.classes_))}
            y, predicted = (np.array([positions.get(one, -1) for one in labels_of(side)]) for side in (y, predicted))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def _own_classes(self, labels: Any) -> Any:
        """NumPy's times as the dates or whole numbers that `tolist` makes of them, if the model holds them so."""
        first = self._state.classes.seen[0] if self.__sklearn_is_fitted__() and self._state.classes else None
        if type(first) not in (int, datetime.date) or np.asarray(labels).dtype.kind not in "mM":
            return labels
        return np.array(np.asanyarray(labels).tolist())

    def _targets(self, y: np.ndarray, classes: Classes | None, declared: Any) -> tuple[np.ndarray, Classes]:
        y = self._own_classes(y)
        classes = classes or Classes.none()
        if declared is not None:
            classes = classes.including(self._own_classes(with_gaps(declared)))
        is_there = ~pd.isna(y)
        positions = np.full(len(y), np.nan)
        classes = classes.including(y[is_there])
        positions[is_there] = classes.positions(labels_of(y[is_there]))
        return positions, classes
