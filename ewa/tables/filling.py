"""Fill missing features without looking ahead."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_BLOCK = 4096  # rows at once, so that the running sums take little memory


class RunningMeans(NamedTuple):
    """Of each column's values so far. Summing differences from the first keeps a constant column exactly constant."""

    first: np.ndarray
    total: np.ndarray
    rows: np.ndarray  # with a value

    @classmethod
    def of_nothing(cls, columns: int) -> "RunningMeans":
        return cls(np.zeros(columns), np.zeros(columns), np.zeros(columns))

    @property
    def values(self) -> np.ndarray:
        return self.first + self.total / np.maximum(self.rows, 1)

    def fill(self, X: np.ndarray, counted: np.ndarray, date_firsts: np.ndarray | None = None) -> "RunningMeans":
        """Fill X in place, each NaN from the `counted` rows before it, or before the first row of its date.

        The bits do not depend on how the dates are cut into calls.
        """
        first, total, count = self
        date_firsts = np.arange(len(X)) if date_firsts is None else date_firsts
        carried = self.values  # `carried` is for a date that began in an earlier block
        has_gaps = np.isnan(X).any()
        for start in range(0, len(X), _BLOCK):
            block = X[start : start + _BLOCK]
            gaps = np.isnan(block)
            present = ~gaps & counted[start : start + _BLOCK, None]
            earliest = block[present.argmax(axis=0), np.arange(block.shape[1])]
            first = np.where((count == 0) & present.any(axis=0), earliest, first)
            totals = np.vstack([total, np.where(present, block - first, 0.0)]).cumsum(axis=0)
            counts = np.vstack([count, present]).cumsum(axis=0)
            places = date_firsts[start : start + _BLOCK] - start
            if has_gaps:
                means = np.where(counts > 0, first + totals / np.maximum(counts, 1), 0.0)
                means = np.where(places[:, None] < 0, carried, means[np.maximum(places, 0)])
                np.copyto(block, means, where=gaps)
                carried = means[-1]
            total = totals[-1].copy()
            count = counts[-1].copy()
        return RunningMeans(first, total, count)


@dataclass(frozen=True, eq=False)
class Filled:
    X: np.ndarray  # (n, d), without NaN
    counts: np.ndarray  # (d,) cells filled
    means: np.ndarray  # (d,) running means after the last row
    leading: np.ndarray  # (d,) cells among the counts that had no past, and became 0


def fill_from_past(X: np.ndarray, *, start: np.ndarray | None = None) -> Filled:
    """Replace each NaN by the mean of the earlier values in its column, or by ``start`` when that is given.

    Before a column's first value there is no past, and NaN becomes 0: the column is then constant, so nothing is
    learned from it, and a category level that has not appeared yet gets the value that it has in every other row.
    The first rows of a table give the same bits alone as they do in the whole.

    >>> fill_from_past(np.array([[np.nan], [2.0], [4.0], [np.nan], [9.0]])).X.ravel()
    array([0., 2., 4., 3., 9.])
    """
    filled = np.array(X, dtype=np.float64, order="C")
    if filled.ndim != 2:
        raise ValueError(f"X must have shape (rows, features), not {filled.shape}.")
    gaps = np.isnan(filled)
    counts = gaps.sum(axis=0)
    leading = np.zeros_like(counts)
    if start is not None:
        means = np.array(start, dtype=np.float64)
        if means.shape != counts.shape or not np.isfinite(means).all():
            raise ValueError(f"start must hold {len(counts)} finite means, one for each column of X.")
        np.copyto(filled, means, where=gaps)
        return Filled(filled, counts, means, leading)
    leading = np.logical_and.accumulate(gaps, axis=0).sum(axis=0)
    means = RunningMeans.of_nothing(len(counts)).fill(filled, np.ones(len(filled), bool)).values
    return Filled(filled, counts, means, leading)
