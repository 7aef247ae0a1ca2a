"""Continual classification of two labels, with no settings."""

import datetime
from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets

from ewa.estimators.base import whole
from ewa.estimators.checks import with_gaps
from ewa.estimators.interpretation import SingleIndexModel
from ewa.estimators.labels import plain, plain_values
from ewa.model.likelihoods import LIKELIHOODS
from ewa.results import TaskResult
from samplers.storage.archive import State
from samplers.toolkit import unmasked


class SingleIndexClassifier(ClassifierMixin, SingleIndexModel):
    """`SingleIndexRegressor` for any two labels, through the logistic link and a Laplace approximation.

    The predictions of `learn_task` and `learn_rows` are probabilities of `classes_[1]`, and their loss is the log loss.
    For more classes, wrap it in scikit-learn's `OneVsRestClassifier`. `ewa run` saves such a model, which has
    `save` too.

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
    _first_prediction = 0.5
    __metadata_request__predict_proba: ClassVar = {"tasks": True}
    classes_: np.ndarray
    _seen_classes: list[Any]  # in order of first appearance. The model's 0 is the first, however the rows were cut

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        tasks: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Learn more rows. In a dated table, a row that is sent again replaces itself, and a late one takes its place.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            A pandas or polars frame may hold categories, dates and missing values. An array holds finite numbers.
        y : array of shape (n,)
            The targets.
        sample_weight : array of shape (n,), optional
            Each row's precision. Only the ratios count, and 0 leaves a row out.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.
        classes : array of shape (2,), optional
            Both labels, before both have appeared.

        Returns
        -------
        self
            The estimator.
        """
        self._learn_table(X, y, tasks, sample_weight, classes=classes)
        return self

    def learn_rows(
        self, X: ArrayLike, y: ArrayLike, *, tasks: ArrayLike | None = None, classes: ArrayLike | None = None
    ) -> TaskResult:
        """`partial_fit` that also returns each row's prediction from before its y, and what became of the row.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            A pandas or polars frame may hold categories, dates and missing values. An array holds finite numbers.
        y : array of shape (n,)
            The targets. A row whose y is missing is only predicted.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.
        classes : array of shape (2,), optional
            Both labels, before both have appeared.

        Returns
        -------
        TaskResult
            Each row's prediction from before its y, and their mean loss.
        """
        return self._learn_table(X, y, tasks, classes=classes, gaps=True)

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
        array of shape (n, 2)
            In the order of `classes_`; one column of ones while only one label is known.
        """
        second = self._forecast(X, tasks).predictions
        return np.column_stack([1 - second, second]) if len(self.classes_) == 2 else np.ones((len(second), 1))

    @whole
    def predict(self, X: ArrayLike, *, tasks: ArrayLike | None = None) -> np.ndarray:
        """The likelier label.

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
        likelier = self.predict_proba(X, tasks=tasks).argmax(axis=1)
        return self.classes_[likelier]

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
            The likelier one, or None before anything is learned.
        """
        probability = self._forecast_one(x, task)
        if not self.__sklearn_is_fitted__():
            return None
        return plain(self.classes_[-1 if probability > 0.5 else 0])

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
            positions = {label: k for k, label in enumerate(_labels(self.classes_))}
            y, predicted = (np.array([positions.get(one, -1) for one in _labels(side)]) for side in (y, predicted))
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _check_fit_target(self, y: Any) -> None:
        """scikit-learn's own message for a y that is continuous."""
        if y is not None and np.asarray(y).dtype.kind in "fO" and np.ndim(y):
            labels = unmasked(y).ravel()
            if not pd.isna(labels).any() and len(set(labels.tolist())) > 2:
                check_classification_targets(y)

    def _own_classes(self, labels: Any) -> Any:
        """NumPy's times as the dates or whole numbers that `tolist` makes of them, if the model holds them so."""
        first = getattr(self, "_seen_classes", [None])[0]
        if type(first) not in (int, datetime.date) or np.asarray(labels).dtype.kind not in "mM":
            return labels
        return np.array(np.asanyarray(labels).tolist())

    def _coded(self, y: np.ndarray, classes: Any) -> tuple[np.ndarray, dict[str, Any]]:
        y = self._own_classes(y)
        known = getattr(self, "classes_", np.empty(0))
        if classes is not None:
            known = _with_classes(known, self._own_classes(with_gaps(classes)))
        there = ~pd.isna(y)
        labels = _labels(y[there])
        seen = list(dict.fromkeys(getattr(self, "_seen_classes", []) + labels))
        coded = np.full(len(y), np.nan)
        coded[there] = [label != seen[0] for label in labels]
        return coded, {"classes_": _with_classes(known, y[there]), "_seen_classes": seen}

    def _oriented(self, predictions: np.ndarray, attributes: dict[str, Any]) -> np.ndarray:
        """Turn probabilities of not being the first label seen into those of `classes_[1]`, or of a lone 1."""
        classes = _labels(attributes["classes_"])
        positive = classes[1] if len(classes) == 2 else 1
        return 1 - predictions if attributes["_seen_classes"][:1] == [positive] else predictions

    def _classes_state(self) -> State:
        return {"sorted": self.classes_, "seen": self._seen_classes}

    @classmethod
    def _classes_from(cls, state: Any) -> dict[str, Any]:
        classes, seen = state["sorted"], _labels(state["seen"])
        if not 0 < len(classes) <= 2 or not seen or not set(seen) <= set(_labels(classes)):
            raise ValueError("the classes are not those that were learned")
        return {"classes_": classes, "_seen_classes": seen}


def _labels(column: Any) -> list[Any]:
    return list(map(plain, plain_values(column)))


def _with_classes(known: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The sorted classes once these labels have been seen too."""
    if pd.isna(labels).any():
        raise ValueError("classes holds a missing label")
    found = list(dict.fromkeys(_labels(known) + _labels(labels)))
    if len(found) > 2:
        raise ValueError(
            f"Only binary classification is supported. The labels are {found[:5]}: keep two, "
            "or wrap the model in scikit-learn's OneVsRestClassifier"
        )
    if len(found) == len(known):
        return known
    try:
        found.sort()
    except TypeError:
        raise ValueError(f"the labels {found} must both be text or both be numbers") from None
    if labels.dtype.kind in "mM":
        return np.array([getattr(label, "asm8", label) for label in found], labels.dtype)
    return np.fromiter(found, object) if labels.dtype == object else np.array(found)
