"""Continual classification of two labels, with no settings."""

import copy
from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets

from ewa.estimators.base import SingleIndexModel


class SingleIndexClassifier(ClassifierMixin, SingleIndexModel):
    """`SingleIndexRegressor` for any two labels, through the logistic link and a Laplace approximation.

    The predictions of `learn_task` are probabilities of `classes_[1]`, and its loss is the log loss.

    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = SingleIndexClassifier(random_state=0).fit(X, np.where(X[:, 0] > 0, "yes", "no"))
    >>> model.predict([[2.0, 0.0], [-2.0, 0.0]]).tolist()
    ['yes', 'no']
    """

    _binary = True
    __metadata_request__predict_proba: ClassVar = {"tasks": True}
    classes_: np.ndarray
    _labels: list[Any]  # in order of first appearance. The engine's 0 is the first, however the rows were cut.

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, *, tasks: ArrayLike | None = None, classes: ArrayLike | None = None
    ) -> Self:
        """Learn more rows, in order. `classes` names both labels before both have appeared."""
        work = copy.copy(self)
        if classes is not None:
            work.classes_ = self._with_classes(np.asarray(classes))
        work._learn_table(X, y, tasks)
        self.__dict__.update(vars(work), client=self.client)
        return self

    def predict_proba(self, X: ArrayLike, *, tasks: ArrayLike | None = None) -> np.ndarray:
        """(n, 2) probabilities, in the order of `classes_`; one column of ones while only one label is known."""
        second = self._oriented(self._forecast(X, tasks).predictions)
        return np.column_stack([1 - second, second]) if len(self.classes_) == 2 else np.ones((len(second), 1))

    def predict(self, X: ArrayLike, *, tasks: ArrayLike | None = None) -> np.ndarray:
        """The likelier label."""
        likelier = self.predict_proba(X, tasks=tasks).argmax(axis=1)
        return self.classes_[likelier]

    def predict_one(self, x: Any, *, task: Hashable = None) -> Any:
        """One row's likelier label; None before anything is learned."""
        probability = self._forecast_one(x, task, 0.5)
        if not self.__sklearn_is_fitted__():
            return None
        return self.classes_.tolist()[-1 if self._oriented(np.array(probability)) > 0.5 else 0]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None, *, tasks: ArrayLike | None = None) -> float:
        """Accuracy."""
        return float(accuracy_score(y, self.predict(X, tasks=tasks), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _check_fit_target(self, y: Any) -> None:
        if y is not None and np.asarray(y).dtype.kind in "fO" and np.ndim(y) and len(set(np.ravel(y).tolist())) > 2:
            check_classification_targets(y)

    def _with_classes(self, labels: np.ndarray) -> np.ndarray:
        known = self.classes_.tolist() if hasattr(self, "classes_") else []
        found = list(dict.fromkeys(known + labels.tolist()))
        if any(label is None or (label != label) is not False for label in found):
            raise ValueError("y holds a missing label (None or NaN); drop that row")
        if len(found) > 2:
            raise ValueError(f"Only binary classification is supported. The labels are {found[:5]}: keep two")
        if len(found) == len(known):
            return self.classes_
        try:
            return np.array(sorted(found), dtype=object if labels.dtype == object else None)
        except TypeError:
            raise ValueError(f"the labels {found} must both be text or both be numbers") from None

    def _coded(self, y: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        classes = self._with_classes(y)
        labels = list(dict.fromkeys(getattr(self, "_labels", []) + y.tolist()))
        return (y != labels[0]).astype(np.float64), {"classes_": classes, "_labels": labels}

    def _oriented(self, predictions: np.ndarray) -> np.ndarray:
        """Turn probabilities of not being the first label seen into those of `classes_[1]`, or of a lone 1."""
        first = self._labels[0]
        return 1 - predictions if first == (self.classes_[1] if len(self.classes_) == 2 else 1) else predictions
