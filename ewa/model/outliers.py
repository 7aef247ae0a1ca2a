"""Which values are outliers, and how much an outlier is trusted.

Leaving values out biases a mean. So a long tail is no outlier, and nor are large values that keep coming, such as
claims. Values are outliers only if a gap parts them from the rest and they come on very few dates, or if they lie on
both sides alike, so that leaving them out costs nothing.
"""

import math

import numpy as np

NEAREST_THRESHOLD = 6.0  # standard deviations. Gaussian noise passes it once in 500 million rows
COUNTS_AS = 3.0  # an outlier gets the weight at which it lies this far out, so several that agree can still be learned
_MOST_OUTLIERS = 0.1  # of the values. More are a part of the law, and would break down a scale to which each adds 3^2
_MOST_MISTAKES, _MISTAKES_A_ROW = 2, 0.002  # dates with outliers on one side: two, or one for each 500 rows
_GAP = 2.0  # a ratio of sizes between which no value lies
_RUNG = math.sqrt(2)  # between the thresholds that are tried
_FEWEST_A_SIDE = 3  # of values that show a tail on both sides
_LEAST_SIDE = 0.25  # the share of their summed size that each side must hold
_MARGIN = 1.5  # beyond the largest value that is no outlier, within which a new record is no outlier either


def find_threshold(scores: np.ndarray, dates: np.ndarray | None = None) -> float:
    """The size beyond which these values, which are in standard deviations, are outliers.

    Values of one date count as one mistake. By default each has a date of its own.
    """
    places = np.flatnonzero(np.abs(scores) > NEAREST_THRESHOLD / _MARGIN)
    far = scores[places]
    far_dates = places if dates is None else dates[places]
    sizes = np.abs(far)
    threshold = NEAREST_THRESHOLD
    while True:
        beyond = sizes > threshold
        if beyond.sum() <= max(_MOST_OUTLIERS * len(scores), 1):
            are_few = len(np.unique(far_dates[beyond])) <= max(_MOST_MISTAKES, _MISTAKES_A_ROW * len(scores))
            if are_few and not (sizes[beyond] <= _GAP * threshold).any():
                return max(threshold, _MARGIN * sizes[~beyond].max(initial=0.0))
            if _are_balanced(far[beyond]):
                return threshold
        threshold *= _RUNG


def beyond_own_thresholds(
    scores: np.ndarray, threshold: float, tasks: np.ndarray, dates: np.ndarray | None
) -> np.ndarray:
    """Which values are outliers. Those that are rare in the table, but keep coming in their own task, are not."""
    outliers = np.abs(scores) > threshold
    for task in np.flatnonzero(np.bincount(tasks[outliers]) > _MOST_MISTAKES):
        own = np.flatnonzero(tasks == task)
        outliers[own] &= np.abs(scores[own]) > find_threshold(scores[own], None if dates is None else dates[own])
    return outliers


def _are_balanced(values: np.ndarray) -> bool:
    sides = values[values > 0], -values[values < 0]
    return all(len(side) >= _FEWEST_A_SIDE and side.sum() >= _LEAST_SIDE * np.abs(values).sum() for side in sides)


def trust(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Each value's weight: 1 within the threshold."""
    sizes = np.abs(scores)
    return np.where(sizes > threshold, (COUNTS_AS / np.maximum(sizes, threshold)) ** 2, 1.0)


def winsorised(y: np.ndarray, dates: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, float]:
    """By y alone, with no model: y with its outliers drawn in, their trust, and y's *grain*.

    The grain is the least distance from the median that is not 0. It is 1 for counts, and nothing within a few grains
    is an outlier, however rare.
    """
    middle = (len(y) - 1) // 2
    median = np.partition(y, middle)[middle]
    offsets = y - median
    distances = np.abs(offsets[offsets != 0])
    if not len(distances):
        return y, np.ones(len(y)), 0.0
    rank = int((1 - _MOST_OUTLIERS) * (len(distances) - 1))
    deviation = np.partition(distances, rank)[rank] / 1.645  # as of a Gaussian
    with np.errstate(over="ignore"):
        scores = np.clip(offsets / deviation, -1e100, 1e100)
    weights = trust(scores, find_threshold(scores, dates))
    drawn_in = np.where(weights < 1, median + np.copysign(COUNTS_AS * deviation, offsets), y)
    return drawn_in, weights, float(distances.min())
