"""Fill missing features without looking ahead."""

from dataclasses import dataclass

import numpy as np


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
    means = np.zeros(len(counts))
    for index, (column, gap) in enumerate(zip(filled.T, gaps.T, strict=True)):
        values = column[~gap]
        # Summing differences from the first value keeps a constant column exactly constant.
        running = values[:1] + np.cumsum(values - values[:1]) / np.arange(1, len(values) + 1)
        running = np.concatenate([[0.0], running])
        seen = np.flatnonzero(gap) - np.arange(counts[index])
        column[gap] = running[seen]
        means[index], leading[index] = running[-1], np.count_nonzero(seen == 0)
    return Filled(filled, counts, means, leading)
