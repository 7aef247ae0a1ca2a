"""The model of more than two classes that `ewa run` makes, and that `ewa.load` opens."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sklearn.base import clone
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import LabelBinarizer

from samplers.storage.archive import State, write_model


class OneVsRest(OneVsRestClassifier):
    """scikit-learn's `OneVsRestClassifier` of `SingleIndexClassifier`s, which can also be saved."""

    @classmethod
    def of(cls, classes: Sequence[Any], estimators: list[Any]) -> "OneVsRest":
        """From the sorted classes, and for each the estimator whose label 1 stands for it."""
        if len(classes) != len(estimators) or list(classes) != sorted(classes):
            raise ValueError("each class needs one estimator, in sorted order")
        model = cls(clone(estimators[0]))
        model.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(classes)
        model.classes_ = model.label_binarizer_.classes_
        model.estimators_ = estimators
        return model

    def save(self, path: str | Path) -> None:
        state = {"classes": self.classes_.tolist(), "estimators": [one.to_state() for one in self.estimators_]}
        write_model(path, "OneVsRest", state)

    @classmethod
    def from_state(cls, state: State, kind: Any, client: Any) -> "OneVsRest":
        return cls.of(state["classes"], [kind.from_state(one, client) for one in state["estimators"]])
