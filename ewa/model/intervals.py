"""The law of y around a prediction: y = prediction + spread * score.

The spread is that of the structures whose variances have fitted best. The scores' law is the recent scores' own, so it
may be skewed. Each task corrects the spread by its own errors, and each side by its own misses. So does each season,
which is a weekday or a month. Every such correction is shrunk to nothing unless it is clearly more than chance, so
that Gaussian rows get Gaussian intervals.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ewa.model.clock import NO_SEASON, SEASONS
from ewa.model.history import NONE
from samplers.toolkit import Growing, inline, lean_kernel, subroutine

ENDS = np.array([0.05, 0.95])  # of the intervals that come with learning
NO_LEVELS = np.empty(0)  # for a forecast without quantiles
KNOTS = ndtri([0.002, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.99, 0.998])
_LOWER, _MEDIAN, _UPPER = 3, 6, 9  # the places among them of the ends and the middle
_MISS = 0.05
RECENT = 4096  # scores that are kept. They give a 5% tail to within a third of a point
_FEWEST_SCORES = 40
_BEYOND_A_KNOT = 3  # scores, at least, for the knot to be read from them

# A task's record: its rows and its mean |score| - 1, both with old rows fading; the same for its surplus of misses.
SIZE_ROWS, SIZE, SIDE_ROWS, BELOW, ABOVE = range(RECORD_COLUMNS := 5)
_SIZE_WINDOW, _SIDE_WINDOW, _FIT_WINDOW = 100, 400, 500  # rows. A miss tells much less than an error's size does
_GAUSSIAN_SIZE, _SIZE_ERROR = math.sqrt(2 / math.pi), math.sqrt(math.pi / 2 - 1)  # E|z|, and the share that is its sd
_PRIOR_ROWS = 2.0  # that the structures' own spread is worth
_LARGEST_SIZE = 5.0  # times the usual, that one error counts for
_CHANCE = 2.5  # standard errors, within which a correction is taken for chance
_SIDE_GAIN = 15.0  # log width for a share of misses. The Gaussian's own slope is 6; more leaves less of the surplus
_WIDEST_SIDE = 1.5  # in log width
_ROWS_A_DATE = 5  # that one date's rows count for at most in a record that they share, since they share their shocks
_DOF = 4.0  # of the Student-t law by which the structures' spreads are scored


class Spreads(NamedTuple):
    """Of some rows. A quantile is the prediction + spread * (median + side * (score - median))."""

    spread: np.ndarray
    lower_side: np.ndarray
    upper_side: np.ndarray


class ScoredRows(NamedTuple):
    deviations: np.ndarray  # (n, structures): the standard deviations that they forecast
    tasks: np.ndarray
    seasons: np.ndarray
    date_ends: np.ndarray
    errors: np.ndarray  # NaN for a row that is not to be learned
    least_errors: np.ndarray  # under which an error cannot be


@dataclass(frozen=True)
class Intervals:
    """Learning writes into `records`, and replaces the rest."""

    shape: np.ndarray  # the scores' quantiles at the knots
    fits: np.ndarray  # of each structure's spread: its log score, with old rows fading
    pooled: np.ndarray  # a record of all rows
    seasons: np.ndarray  # (SEASONS, RECORD_COLUMNS)
    records: Growing  # (tasks, RECORD_COLUMNS)
    recent: Growing  # the scores, of which a refresh keeps the last

    @classmethod
    def start(cls, structures: int) -> "Intervals":
        records = Growing(np.empty((0, RECORD_COLUMNS)))
        pooled = np.zeros(RECORD_COLUMNS)
        seasons = np.zeros((SEASONS, RECORD_COLUMNS))
        return cls(KNOTS, np.zeros(structures), pooled, seasons, records, Growing(np.empty(0)))

    def spreads(self, deviations: np.ndarray, tasks: np.ndarray, seasons: np.ndarray) -> Spreads:
        """Of rows that are not learned."""
        out = np.empty((4, len(tasks)))
        unknown = np.full(len(tasks), np.nan)
        rows = ScoredRows(deviations, tasks, seasons, np.full(len(tasks), len(tasks)), unknown, unknown)
        _track(_Records(self.shape, self.fits, self.pooled, self.seasons, self.records.values), rows, out)
        return Spreads(*out[:3])

    def learned(self, rows: ScoredRows) -> tuple["Intervals", Spreads]:
        """After these rows; and their spreads from before their dates."""
        new = int(rows.tasks.max()) + 1 - len(self.records.values)
        records = self.records.plus(np.zeros((new, RECORD_COLUMNS))) if new > 0 else self.records
        changing = (self.fits.copy(), self.pooled.copy(), self.seasons.copy())
        out = np.empty((4, len(rows.tasks)))
        _track(_Records(self.shape, *changing, records.values), rows, out)
        return Intervals(self.shape, *changing, records, self.recent.plus(out[3])), Spreads(*out[:3])

    def refreshed(self) -> "Intervals":
        """With the shape of the later half of the scores. The earlier ones come from a poorer model."""
        recent = self.recent.values[-2 * RECENT :]
        scores = recent[len(recent) // 2 :]
        scores = scores[~np.isnan(scores)]
        shape = _shape_of(scores) if len(scores) >= _FEWEST_SCORES else self.shape
        return replace(self, shape=shape, recent=Growing(recent.copy()))

    def offsets(self, spreads: Spreads, levels: np.ndarray) -> np.ndarray:
        """The quantiles (n, levels), less the predictions. Beyond the knots they go on as a Gaussian's do."""
        places = ndtri(levels)
        median = self.shape[_MEDIAN]
        distances = (np.interp(places, KNOTS, self.shape) - median) * np.maximum(np.abs(places) / KNOTS[-1], 1.0)
        sides = np.where(places < 0, spreads.lower_side[:, None], spreads.upper_side[:, None])
        return spreads.spread[:, None] * (median + sides * distances)


def _shape_of(scores: np.ndarray) -> np.ndarray:
    levels = ndtr(KNOTS)
    known = np.minimum(levels, 1 - levels) * len(scores) >= _BEYOND_A_KNOT
    ordered = np.sort(scores)
    quantiles = np.interp(levels[known] * (len(scores) + 1) - 1, np.arange(len(scores)), ordered)
    shape = np.interp(KNOTS, KNOTS[known], quantiles)
    for end, beyond in ((0, KNOTS[known][0] > KNOTS), (-1, KNOTS[known][-1] < KNOTS)):
        median = shape[_MEDIAN]
        shape[beyond] = median + (quantiles[end] - median) * KNOTS[beyond] / KNOTS[known][end]
    # Pearson's statistic of the Gaussian law, over the cells between the known knots.
    expected = len(scores) * np.diff(levels[known], prepend=0, append=1)
    counts = np.diff(np.searchsorted(ordered, KNOTS[known]), prepend=0, append=len(scores))
    statistic = ((counts - expected) ** 2 / expected).sum()
    dof = known.sum()
    by_chance = dof + _CHANCE * math.sqrt(2 * dof)
    kept = 1 - (by_chance / max(statistic, by_chance)) ** 2  # squared, so that a clear departure is kept nearly whole
    return KNOTS + kept * (shape - KNOTS)


class _Records(NamedTuple):
    """`Intervals` as kernels see them."""

    shape: np.ndarray
    fits: np.ndarray
    pooled: np.ndarray
    seasons: np.ndarray
    tasks: np.ndarray


@inline
def _beyond_chance(value: float, error: float) -> float:
    """Breiman's garrote: 0 within chance, and nearly the value far beyond it."""
    limit = _CHANCE * error
    return value - limit * limit / value if abs(value) > limit else 0.0


@inline
def _size(record: np.ndarray) -> float:
    rows = record[SIZE_ROWS] + _PRIOR_ROWS
    effective = rows * (1 + record[SIZE_ROWS] / _SIZE_WINDOW)  # fading rows are worth up to twice their summed weight
    return math.exp(_beyond_chance(math.log(max(1.0 + record[SIZE], 1e-12)), _SIZE_ERROR / math.sqrt(effective)))


@inline
def _side(record: np.ndarray, column: int) -> float:
    rows = record[SIDE_ROWS] + 1 / _MISS
    error = math.sqrt(_MISS * (1 - _MISS) * rows / (1 + record[SIDE_ROWS] / _SIDE_WINDOW))
    change = _SIDE_GAIN * _beyond_chance(record[column], error) / rows
    return math.exp(min(max(change, -_WIDEST_SIDE), _WIDEST_SIDE))


@inline
def _note_size(record: np.ndarray, score: float, share: float) -> None:
    """`share` is what the row counts for."""
    record[SIZE_ROWS] += share * (1.0 - record[SIZE_ROWS] / _SIZE_WINDOW)
    size = min(abs(score) / _GAUSSIAN_SIZE, _LARGEST_SIZE * max(1.0 + record[SIZE], 1.0))
    record[SIZE] += share * (size - 1.0 - record[SIZE]) / (record[SIZE_ROWS] + _PRIOR_ROWS)


@inline
def _note_misses(record: np.ndarray, below: float, above: float, share: float) -> None:
    """Of a row's misses on the two sides, less those that were to be expected."""
    record[SIDE_ROWS] += share * (1.0 - record[SIDE_ROWS] / _SIDE_WINDOW)
    record[BELOW] += share * (below - record[BELOW] / _SIDE_WINDOW)
    record[ABOVE] += share * (above - record[ABOVE] / _SIDE_WINDOW)


@inline
def _best_deviation(fits: np.ndarray, deviations: np.ndarray) -> float:
    """The geometric mean of those that are there, with exponential weights."""
    best = -math.inf
    for k in range(len(fits)):
        if deviations[k] > 0:
            best = max(best, fits[k])
    mass = summed = 0.0
    for k in range(len(fits)):
        if deviations[k] > 0:
            weight = math.exp(fits[k] - best)
            mass += weight
            summed += weight * math.log(deviations[k])
    return math.exp(summed / mass) if mass else 1e-300


@inline
def _log_score(error: float, deviation: float) -> float:
    score = min(abs(error) / deviation, 1e3)  # an outlier is as far out for all
    return -math.log(deviation) - (_DOF + 1) / 2 * math.log1p(score * score / (_DOF - 1))


@subroutine
def _spread_of(records: _Records, rows: ScoredRows, i: int) -> tuple[float, float, float, float, float, float]:
    """The structures' spread; that after the pooled, the season's and the task's correction; and the two sides."""
    deviation = _best_deviation(records.fits, rows.deviations[i])
    pooled = seasonal = deviation * _size(records.pooled)
    lower_side = upper_side = 1.0
    if rows.seasons[i] != NO_SEASON:
        record = records.seasons[rows.seasons[i]]
        seasonal = pooled * _size(record)
        lower_side = _side(record, BELOW)
        upper_side = _side(record, ABOVE)
    if rows.tasks[i] == NONE:
        return deviation, pooled, seasonal, seasonal, lower_side, upper_side
    record = records.tasks[rows.tasks[i]]
    lower_side = lower_side * _side(record, BELOW)
    upper_side = upper_side * _side(record, ABOVE)
    return deviation, pooled, seasonal, seasonal * _size(record), lower_side, upper_side


@lean_kernel
def _track(records: _Records, rows: ScoredRows, out: np.ndarray) -> None:
    """Write the spread, the two sides and the score of each row of a date, and then learn from their errors."""
    shape = records.shape
    fits = records.fits
    share = 1.0
    for i in range(len(rows.tasks)):
        if i == 0 or rows.date_ends[i - 1] == i:
            share = min(_ROWS_A_DATE / (rows.date_ends[i] - i), 1.0)
            for k in range(i, rows.date_ends[i]):
                _, _, _, out[0, k], out[1, k], out[2, k] = _spread_of(records, rows, k)
        error = rows.errors[i]
        if math.isnan(error):
            out[3, i] = math.nan
            continue
        out[3, i] = min(max(error / out[0, i], -1e100), 1e100)
        deviation, pooled, seasonal, spread, lower_side, upper_side = _spread_of(records, rows, i)
        for k in range(len(fits)):
            own = rows.deviations[i, k]
            gain = _log_score(error, own) - _log_score(error, deviation) if own > 0 else 0.0
            fits[k] += share * (min(max(gain, -3.0), 3.0) - fits[k] / _FIT_WINDOW)
        median = shape[_MEDIAN]
        record = records.tasks[rows.tasks[i]]
        lower = median + lower_side * (shape[_LOWER] - median)
        upper = median + upper_side * (shape[_UPPER] - median)
        below = (lower * spread > rows.least_errors[i]) * ((error < lower * spread) - _MISS)
        above = (error > upper * spread) - _MISS
        _note_size(records.pooled, error / deviation, share)
        _note_size(record, error / seasonal, 1.0)
        _note_misses(record, below, above, 1.0)
        if rows.seasons[i] != NO_SEASON:
            _note_size(records.seasons[rows.seasons[i]], error / pooled, share)
            _note_misses(records.seasons[rows.seasons[i]], below, above, share)
