"""Rows that look like outliers, but that a rare value of one feature explains, as a flag explains a yearly sale.

Outliers get so little weight that no structure could learn such an effect from them. So a refresh looks for a feature
whose extreme values go with the outliers far more often than chance, and from then on those rows are trusted.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from ewa.model.history import History

_MOST_RARE = 0.15  # the share of the rows that a rare value may have. One weekday in seven is just within it
_COMMON = 2 * _MOST_RARE  # the share from which it is rare no longer, far enough off that none comes and goes by chance
_FEWEST_OUTLIERS = 2  # since one row may have a mistake in both a feature and its y
_BY_CHANCE = 1e-3  # the probability of finding an effect among outliers that fall at random, over all features
_AGREEING = 0.8  # the share of the rows with the value whose y must lie on one side of their task's ordinary rows
_BULK_APART = 0.25  # of the other rows' range: a gap that sets values apart, as the latest dates of a trend are not


class RareValues(NamedTuple):
    """A row is rare if sign * its feature > threshold, for any entry."""

    features: np.ndarray
    signs: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def none(cls) -> "RareValues":
        return cls(np.empty(0, np.int64), np.empty(0), np.empty(0))

    def found_in(self, X: np.ndarray) -> np.ndarray:
        if not len(self.features):
            return np.zeros(len(X), bool)
        return (self.signs * X[:, self.features] > self.thresholds).any(axis=1)

    def still_rare(self, X: np.ndarray) -> "RareValues":
        """Without the values that have become common, as a new level of a price does, or a stream's latest date."""
        is_rare = (self.signs * X[:, self.features] > self.thresholds).mean(axis=0) < _COMMON
        return RareValues(*(part[is_rare] for part in self))

    def extended(self, history: History, is_surprising: np.ndarray) -> "RareValues":
        """With the values that explain some of the rows that were taken for outliers or for steps."""
        is_surprising = is_surprising & ~self.found_in(history.X)
        if is_surprising.sum() < _FEWEST_OUTLIERS:
            return self
        found = list(zip(*self, strict=True))
        features = history.X.shape[1]
        for feature, sign in ((j, sign) for j in range(features) for sign in (1.0, -1.0)):
            values = sign * history.X[:, feature]
            threshold, chance = _best_threshold(values, is_surprising)
            if 2 * features * chance < _BY_CHANCE and _move_y_one_way(history, values > threshold):
                found.append((feature, sign, threshold))
        return RareValues(*map(np.array, zip(*found, strict=True))) if found else self


def _best_threshold(values: np.ndarray, is_surprising: np.ndarray) -> tuple[float, float]:
    """The gap above which surprising rows are the most frequent, and the probability of so many by chance."""
    most = int(_MOST_RARE * len(values))
    top = np.argpartition(-values, most)[: most + 1]
    top = top[np.argsort(-values[top], kind="stable")]
    ordered = values[top]
    surprises = is_surprising[top].cumsum()[:-1]
    is_gap = ordered[:-1] - ordered[1:] > _BULK_APART * (ordered[1:] - values.min())
    lasts = np.flatnonzero(is_gap & (surprises >= _FEWEST_OUTLIERS))
    if not len(lasts):
        return np.inf, 1.0
    chances = bdtrc(surprises[lasts] - 1, lasts + 1, is_surprising.mean())
    last = lasts[chances.argmin()]
    return float(ordered[last] + ordered[last + 1]) / 2, float(chances.min())


def _move_y_one_way(history: History, is_rare: np.ndarray) -> bool:
    """Whether these rows lie mostly above, or mostly below, the last ordinary row of their task."""
    order = np.argsort(history.tasks, kind="stable")
    tasks = history.tasks[order]
    y = history.y[order]
    is_rare = is_rare[order]
    ordinary = np.maximum.accumulate(np.where(is_rare, 0, np.arange(len(y))))
    compared = is_rare & ~is_rare[ordinary] & (tasks[ordinary] == tasks)
    changes = (y - y[ordinary])[compared]
    return len(changes) >= _FEWEST_OUTLIERS and max((changes > 0).mean(), (changes < 0).mean()) >= _AGREEING
