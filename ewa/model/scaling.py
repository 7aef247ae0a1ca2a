"""How rows are standardised, learned from past rows alone."""

from typing import NamedTuple

import numpy as np

from ewa.model.outliers import winsorised

_SAMPLE = 20_000  # rows from which quantiles are taken
_TAIL = 0.01  # the share of the values, at either end, that lies outside a column's *bulk*
_ROWS_FOR_TAILS = 20  # with fewer, no value can be called an outlier
_BULKS_BEYOND = 4  # a column's range ends this many bulks outside the bulk at most
_COLUMNS_ALWAYS_USED = 64  # and beyond these one for each row, since fewer rows could not tell more apart
# The least scale, as a share of the bulk. A rare category would otherwise lie many standard deviations out, and be
# given a huge effect.
_LEAST_SCALE_OF_TWO_VALUES = 0.25
_LEAST_SCALE = 1e-3
_COLLINEAR = 1e-4  # the share of a column's variance that earlier columns must leave for it to enter an index


class Clipping(NamedTuple):
    """Arrays run over `columns`, the features in use: those that have varied so far. The others are inert."""

    columns: np.ndarray
    low: np.ndarray  # a value is first clipped to [low, high], so that one extreme cell cannot swamp a column
    high: np.ndarray
    centre: np.ndarray
    scale: np.ndarray


class Scaling(NamedTuple):
    x: Clipping
    covariance: np.ndarray  # of the standardised columns
    indexed: np.ndarray  # positions of the columns that are no linear function of earlier ones
    relevance: np.ndarray  # positions in order of falling correlation with y

    @property
    def indexed_features(self) -> np.ndarray:
        return self.x.columns[self.indexed]

    def standardised(self, X: np.ndarray) -> np.ndarray:
        values = np.ascontiguousarray(X[:, self.x.columns])
        np.clip(values, self.x.low, self.x.high, out=values)
        values -= self.x.centre
        values /= self.x.scale
        return values

    def on_indexed(self, thetas: np.ndarray) -> np.ndarray:
        """The same indices, with each weight on a dependent column moved to the columns that determine it."""
        dependent = np.setdiff1d(np.flatnonzero(thetas.any(axis=0)), self.indexed)
        if not len(dependent):
            return thetas
        rows = self.covariance[self.indexed]
        moved = thetas.copy()
        moved[:, self.indexed] += thetas[:, dependent] @ np.linalg.solve(rows[:, self.indexed], rows[:, dependent]).T
        moved[:, dependent] = 0.0
        return moved


def fit_scaling(X: np.ndarray, y: np.ndarray, weights: np.ndarray, feature_order: np.ndarray) -> Scaling:
    """The scaling of at least one row, with its columns in this order. The weights sum to 1."""
    clipping, values = _fit_columns(X, weights, feature_order)
    y = winsorised(y)[0]
    if len(clipping.columns) > max(_COLUMNS_ALWAYS_USED, len(y)):
        kept = most_related(values, y, weights, max(_COLUMNS_ALWAYS_USED, len(y)))
        clipping = Clipping(*(part[kept] for part in clipping))
        values = values[:, kept]
    roots = np.sqrt(weights)
    values *= roots[:, None]
    covariance = values.T @ values
    relevance = np.argsort(-np.abs((roots * (y - weights @ y)) @ values), kind="stable")
    # Among few rows, columns are collinear by chance.
    enough_rows = 1 / (weights @ weights) > 2 * len(covariance) + 10
    indexed = _independent(covariance) if enough_rows else np.arange(len(covariance))
    return Scaling(clipping, covariance, indexed, relevance)


def most_related(x: np.ndarray, y: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """The standardised columns that, as they are or squared, go most with y. In their own order."""
    pulls = weights * (y - np.average(y, weights=weights))
    pulls /= max(np.abs(pulls).max(), 1e-300)
    squares = x * x
    strengths = (pulls @ x) ** 2 + (pulls @ squares) ** 2 / np.maximum(squares.var(axis=0), 2.0)  # 2 for a Gaussian
    return np.sort(np.argsort(-strengths, kind="stable")[:count])


def _fit_columns(X: np.ndarray, weights: np.ndarray, feature_order: np.ndarray) -> tuple[Clipping, np.ndarray]:
    """The clipping, and the standardised columns."""
    least = X.min(axis=0)
    most = X.max(axis=0)
    columns = feature_order[varies(least, most)[feature_order]]
    least = least[columns]
    most = most[columns]
    values = np.ascontiguousarray(X[:, columns])
    bottom, top = _bulk_ends(values) if len(columns) else (least, most)
    span = most - least
    bulk = np.where(varies(bottom, top), top - bottom, span)
    low = np.maximum(least, bottom - _BULKS_BEYOND * bulk)
    high = np.minimum(most, top + _BULKS_BEYOND * bulk)
    two_valued = ((values == least) | (values == most)).all(axis=0)
    np.clip(values, low, high, out=values)
    centre, scale = centre_columns(values, weights)
    scale = np.maximum(scale, np.where(two_valued, _LEAST_SCALE_OF_TWO_VALUES, _LEAST_SCALE) * bulk)
    values /= scale
    return Clipping(columns, low, high, centre, scale), values


def _bulk_ends(values: np.ndarray) -> np.ndarray:
    rows = len(values)
    tail = max(_TAIL, 1.01 / rows) if rows >= _ROWS_FOR_TAILS else 0.0  # always a little more than one row
    ordered = np.sort(values[:: 1 + rows // _SAMPLE], axis=0)
    rank = int(tail * len(ordered))
    return ordered[[rank, -1 - rank]]


def varies(least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Whether the ends differ by more than rounding."""
    return most - least > 1e-14 * np.maximum(np.abs(least), np.abs(most)) + 1e-290


def centre_columns(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centre the columns in place. Returns their means and standard deviations."""
    first = values[0].copy()
    values -= first  # so that a constant column's mean is exact
    mean = weights @ values
    values -= mean
    size = np.maximum(np.abs(values).max(axis=0), 1e-300)  # squares of 1e200 would overflow
    return first + mean, size * np.sqrt(weights @ (values / size) ** 2)


def _independent(covariance: np.ndarray) -> np.ndarray:
    """By a Cholesky factorisation that passes over the columns with no pivot left."""
    factor = np.zeros((len(covariance), len(covariance)))
    kept: list[int] = []
    for j in range(len(covariance)):
        left = covariance[j] - factor[: len(kept), j] @ factor[: len(kept)]
        if left[j] > _COLLINEAR * covariance[j, j]:
            factor[len(kept)] = left / np.sqrt(left[j])
            kept.append(j)
    return np.array(kept, dtype=np.int64)
