"""A classifier's labels, and the models that predict them.

Users see a class as its position among the sorted labels. The models know it by a *code*, its place in order of first
appearance, which stays the same when another class comes. Model k predicts whether a row's code is not k. Two classes
need only the first model, and more have one each.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import check_classification_targets

from ewa.estimators.labels import plain, plain_values
from ewa.limits import MAX_CLASSES


def labels_of(column: Any) -> list[Any]:
    return list(map(plain, plain_values(column)))


class Classes(NamedTuple):
    sorted: np.ndarray
    seen: list[Any]  # by their codes

    @classmethod
    def none(cls) -> "Classes":
        return cls(np.empty(0), [])

    @property
    def models(self) -> int:
        return len(self.sorted) if len(self.sorted) > 2 else 1

    def including(self, labels: np.ndarray) -> "Classes":
        """With these among the sorted labels. They have no codes until `with_codes`."""
        if pd.isna(labels).any():
            raise ValueError("classes holds a missing label")
        found = list(dict.fromkeys(labels_of(self.sorted) + labels_of(labels)))
        if len(found) == len(self.sorted):
            return self
        if len(found) > 2 and all(isinstance(label, float) for label in found):
            check_classification_targets(np.array(found))  # which refuses fractions, in scikit-learn's words
        if len(found) > MAX_CLASSES:
            raise ValueError(f"y has {len(found):,} classes, and the limit is {MAX_CLASSES}")
        try:
            found.sort()
        except TypeError:
            raise ValueError(f"the labels {found[:5]} must all be text or all be numbers") from None
        if labels.dtype.kind in "mM":
            return self._replace(sorted=np.array([getattr(label, "asm8", label) for label in found], labels.dtype))
        return self._replace(sorted=np.fromiter(found, object) if labels.dtype == object else np.array(found))

    def positions(self, labels: list[Any]) -> np.ndarray:
        """Among the sorted labels. A lone class is at 1 if it is the label 1, so that its probability is that of 1."""
        places = {label: k for k, label in enumerate(labels_of(self.sorted))}
        return np.array([places[label] if len(places) > 1 else label == 1 for label in labels], float)

    def without_codes(self) -> list[Any]:
        return [label for label in labels_of(self.sorted) if label not in self.seen]

    def with_codes(self, positions: np.ndarray) -> "Classes":
        """With a code for every class: first for the rows at these positions, in their order."""
        if len(self.seen) == len(self.sorted):
            return self
        labels = labels_of(self.sorted)
        by_position = dict(zip(self.positions(labels).tolist(), labels, strict=True))
        coming = [by_position[position] for position in pd.unique(positions[~np.isnan(positions)])]
        return self._replace(seen=list(dict.fromkeys([*self.seen, *coming, *labels])))

    def coded(self, positions: np.ndarray) -> np.ndarray:
        """NaN stays NaN."""
        codes = np.full(len(positions), np.nan)
        for code, position in enumerate(self.positions(self.seen)):
            codes[positions == position] = code
        return codes

    def decoded(self, codes: np.ndarray) -> np.ndarray:
        """The positions of these codes. NaN stays NaN."""
        return np.append(self.positions(self.seen), np.nan)[np.nan_to_num(codes, nan=-1).astype(int)]

    def probabilities(self, predictions: list[np.ndarray]) -> np.ndarray:
        """From each model's: that of position 1, (n,); or for more than two classes that of each, (n, classes)."""
        if len(predictions) == 1:
            return 1 - predictions[0] if self.positions(self.seen[:1]).tolist() == [1] else predictions[0]
        odds = np.column_stack([1 - predictions[code] for code in np.argsort(self.positions(self.seen))])
        odds += np.finfo(float).tiny  # every model may be certain that the class is another
        return odds / odds.sum(axis=1, keepdims=True)
