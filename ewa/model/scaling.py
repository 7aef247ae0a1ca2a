"""How rows are standardised, learned from past rows alone."""

from typing import NamedTuple

import numpy as np

_SAMPLE = 20_000  # rows from which quantiles are taken
_COLLINEAR = 1e-4  # the share of a column's variance that earlier columns must leave for it to enter an index


class Scaling(NamedTuple):
    """Arrays run over `columns`, the features that have varied so far. The others are inert."""

    columns: np.ndarray
    low: np.ndarray  # a value is first clipped to [low, high], so that one wild cell cannot swamp a column
    high: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    covariance: np.ndarray  # of the standardised columns
    indexed: np.ndarray  # positions of the columns that are no linear function of earlier ones
    relevance: np.ndarray  # positions in order of falling correlation with y
    y_centre: float
    y_scale: float  # 0 while y has not varied

    def standardised(self, X: np.ndarray) -> np.ndarray:
        values = np.ascontiguousarray(X[:, self.columns])
        np.clip(values, self.low, self.high, out=values)
        values -= self.centre
        values /= self.scale
        return values


def fit_scaling(X: np.ndarray, y: np.ndarray, weights: np.ndarray, binary: bool) -> Scaling:
    """The scaling of at least one weighted row. A 0/1 target is left as it is."""
    weights = weights / weights.sum()
    least, most = X.min(axis=0), X.max(axis=0)
    columns = np.flatnonzero(_varies(least, most))
    least, most, values = least[columns], most[columns], np.ascontiguousarray(X[:, columns])
    tail = min(max(0.01, 1.01 / len(X)), 0.25) if len(X) >= 20 else 0.0
    bottom, top = (
        np.quantile(values[:: 1 + len(X) // _SAMPLE], [tail, 1 - tail], axis=0) if len(columns) else (least, most)
    )
    bulk = np.where(_varies(bottom, top), top - bottom, most - least)
    low, high = np.maximum(least - (most - least), bottom - 4 * bulk), np.minimum(most + (most - least), top + 4 * bulk)
    two_valued = ((values == least) | (values == most)).all(axis=0)
    np.clip(values, low, high, out=values)
    centre, scale = _centre(values, weights)
    # A rare category would otherwise lie many standard deviations out, and be given a huge effect.
    scale = np.maximum(scale, np.where(two_valued, 0.25, 1e-3) * bulk)
    values /= scale
    target = y[:, None].copy()
    (y_centre,), (y_scale,) = _centre(target, weights)
    values *= np.sqrt(weights)[:, None]
    covariance, pull = values.T @ values, (np.sqrt(weights) * target[:, 0]) @ values
    indexed = _independent(covariance) if 1 / (weights @ weights) > 2 * len(columns) + 10 else np.arange(len(columns))
    relevance = np.argsort(-np.abs(pull), kind="stable")
    y_scaling = (0.0, 1.0) if binary else (float(y_centre), float(y_scale) * bool(_varies(y.min(), y.max())))
    return Scaling(columns, low, high, centre, scale, covariance, indexed, relevance, *y_scaling)


def _varies(least: np.ndarray, most: np.ndarray) -> np.ndarray:
    return most - least > 1e-14 * np.maximum(np.abs(least), np.abs(most)) + 1e-290


def _centre(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centre the columns in place. Returns their means and standard deviations."""
    first = values[0].copy()
    values -= first  # so that a constant column's mean is exact
    mean = weights @ values
    values -= mean
    size = np.maximum(np.abs(values).max(axis=0), 1e-300)  # squares of 1e200 would overflow
    return first + mean, size * np.sqrt(weights @ (values / size) ** 2)


def _independent(covariance: np.ndarray) -> np.ndarray:
    factor = np.zeros((len(covariance), len(covariance)))
    kept: list[int] = []
    for j in range(len(covariance)):
        left = covariance[j] - factor[: len(kept), j] @ factor[: len(kept)]
        if left[j] > _COLLINEAR * covariance[j, j]:
            factor[len(kept)] = left / np.sqrt(left[j])
            kept.append(j)
    return np.array(kept, dtype=np.int64)
