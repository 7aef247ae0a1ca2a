"""Simple forecasts to measure a model against. Each row's is made from the rows of earlier dates alone."""

import numpy as np
import pandas as pd

TASK_MEAN = "running task mean"
OVERALL_MEAN = "running overall mean"
_RECENT_ROWS = 5  # the half-life of the recent mean: between the last value and the mean of all
_WEEK = np.timedelta64(7, "D")

Starts = tuple[np.ndarray, np.ndarray]  # for each row, the first of its date, and the first of its task on that date


def for_numbers(y: np.ndarray, codes: np.ndarray, dates: np.ndarray | None, starts: Starts) -> dict[str, np.ndarray]:
    """`codes` number the tasks from 0."""
    means = running_means(y, codes, None, starts[0])
    last = _before(pd.Series(y), codes, means)[starts[1]]
    found = {
        TASK_MEAN: means[starts[1]],
        OVERALL_MEAN: running_means(y, np.zeros_like(codes), None, starts[0])[starts[0]],
        "task's last value": last,
        "task's recent mean": _recent_means(y, codes, means)[starts[1]],
    }
    if dates is not None and (weekly := _a_week_before(y, codes, dates)) is not None:
        found["task's value a week before"] = np.where(np.isnan(weekly), last, weekly)
    return found


def for_a_class(y: np.ndarray, codes: np.ndarray, classes: int, starts: Starts) -> dict[str, np.ndarray]:
    """Probabilities of a 0/1 y. None may be 0 or 1, so the recent share is drawn half-way to the task's."""
    means = running_means(y, codes, 1 / classes, starts[0])
    return {
        TASK_MEAN: means[starts[1]],
        OVERALL_MEAN: running_means(y, np.zeros_like(codes), 1 / classes, starts[0])[starts[0]],
        "task's recent mean": (_recent_means(y, codes, means) + means)[starts[1]] / 2,
    }


def running_means(y: np.ndarray, codes: np.ndarray, prior: float | None, date_starts: np.ndarray) -> np.ndarray:
    """The mean of a task's earlier y, in which the mean of all rows before its first date counts as one.

    In that mean a `prior` counts as one row.
    """
    centre = y[0] if prior is None else prior
    centred = y - centre
    groups = pd.Series(y - centre).groupby(codes)
    pooled = (np.cumsum(centred) - centred) / np.maximum(np.arange(len(y)) + (prior is not None), 1)
    before = pooled[date_starts][np.unique(codes, return_index=True)[1]][codes]
    return centre + (before + groups.cumsum().to_numpy() - centred) / (groups.cumcount().to_numpy() + 1)


def _before(values: pd.Series, codes: np.ndarray, at_first: np.ndarray) -> np.ndarray:
    """The value of the task's previous row."""
    previous = values.groupby(codes).shift().to_numpy()
    return np.where(np.isnan(previous), at_first, previous)


def _recent_means(y: np.ndarray, codes: np.ndarray, at_first: np.ndarray) -> np.ndarray:
    means = pd.Series(y).groupby(codes).ewm(halflife=_RECENT_ROWS).mean().droplevel(0).sort_index()
    return _before(means, codes, at_first)


def _a_week_before(y: np.ndarray, codes: np.ndarray, dates: np.ndarray) -> np.ndarray | None:
    """NaN where the task has no such earlier row, and None if most rows have none."""
    known = pd.MultiIndex.from_arrays([codes, dates])
    firsts = np.flatnonzero(~known.duplicated() & ~np.isnat(dates))
    found = known[firsts].get_indexer(pd.MultiIndex.from_arrays([codes, dates - _WEEK]))
    rows = np.append(firsts, len(y))[found]
    earlier = rows < np.arange(len(y))
    return np.where(earlier, np.append(y, np.nan)[rows], np.nan) if earlier.mean() > 0.5 else None
