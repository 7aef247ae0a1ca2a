"""Exponential weights whose rate tunes itself: AdaHedge (de Rooij, van Erven, Grunwald and Koolen 2014).

The rate is log K over the summed gap between the weights' mean loss and their mix loss, so it has no unit. Several
hedges run side by side, and one more weighs them. A hedge on the forecasts' own losses finds the best forecast; one on
the loss's gradient finds the best mixture. A fixed share returns some weight to every forecast after each row, so that
the best one may change. A missing forecast is charged the hedge's own loss.

The rows of one date share their shocks, so they make one *round*, whose loss is their mean. Otherwise a single holiday
would hand the weight to whichever forecast is always too low. A round with fewer rows than the recent ones counts for
that much less, so a date that comes in two parts counts once.

One extreme forecast or y would swell the summed gap for good, and leave the weights even. So what a row adds is
limited to a multiple of the recent losses, and the gap to what rows of that size could have added up to.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers.toolkit import inline, kernel, subroutine

SQUARED, LOG = 0, 1
FADING = -1.0  # stands for the share 1/(rows + 1)
# Each hedge's (linear, share). A fading share suits a best forecast that stays, and 1% one that changes now and then.
VARIANTS = [(linear, share) for linear in (False, True) for share in (FADING, 0.01)]
_LARGEST_ERROR = 1e152  # so that its square is finite
_LEAST_PROBABILITY = 1e-12  # so that a forecast that was certain and wrong has a finite log loss

RECENT_ROWS, _IGNORED = 32, 2  # the largest recent loss but two is the yardstick: for Gaussian errors, 3 variances
_LARGEST_EXCESS = 5.0  # yardsticks that one row may add
_LARGEST_ROUND = 0.01  # of the rows so far. A few large dates would otherwise be too few rounds to learn from
_SIZE_KEPT = 0.99  # of a full round's size, after a smaller one
_LARGEST_GAP = 5.0  # yardsticks times the root of the rows, which is several times AdaHedge's own bound


class Hedges(NamedTuple):
    """Row h of each array is one hedge; the last row is the one that weighs the others."""

    loss: int
    rate: float  # a fixed rate, or 0 to tune it
    linear: np.ndarray  # whether the hedge sees the gradient
    shares: np.ndarray
    regrets: np.ndarray  # weights are proportional to exp(-rate * regrets)
    gaps: np.ndarray
    counts: np.ndarray  # of the rounds, of the rows in them, and of the rows in a full round
    recent: np.ndarray  # the latest losses that were not 0, the last first

    def copy(self) -> "Hedges":
        """Hedges that may learn while these stay as they are."""
        changing = (self.regrets, self.gaps, self.counts, self.recent)
        return Hedges(self.loss, self.rate, self.linear, self.shares, *(array.copy() for array in changing))


def new_hedges(count: int, loss: int, variants: list[tuple[bool, float]], rate: float = 0.0) -> Hedges:
    """`variants` lists each hedge's (linear, share)."""
    linear, shares = (np.array(column) for column in zip(*variants, (False, FADING), strict=True))
    regrets = np.zeros((len(shares), max(count, len(variants))))
    gaps, counts, recent = np.zeros(len(shares)), np.zeros(3), np.zeros(RECENT_ROWS)
    return Hedges(loss, rate, linear, shares.astype(float), regrets, gaps, counts, recent)


@inline
def _loss(kind: int, forecast: float, row: tuple[float, float]) -> tuple[float, float]:
    """The loss and its slope, on a row's y and the unit of its error. A row of the weight w has 1/sqrt(w) times it."""
    y, unit = row
    if kind == SQUARED:
        error = min(max((forecast - y) / unit, -_LARGEST_ERROR), _LARGEST_ERROR)
        return error * error, 2.0 * error / unit
    given = max(forecast if y > 0.5 else 1.0 - forecast, _LEAST_PROBABILITY)
    return -math.log(given) / unit**2, (-1.0 if y > 0.5 else 1.0) / given / unit**2


@inline
def _rate(hedges: Hedges, h: int, count: int) -> float:
    return hedges.rate if hedges.rate > 0.0 else math.log(max(count, 2)) / max(hedges.gaps[h], 1e-300)


@inline
def _weigh(hedges: Hedges, h: int, forecasts: np.ndarray, weights: np.ndarray) -> float:
    """Write hedge h's weights on the forecasts that are there, and return its forecast."""
    regrets, rate = hedges.regrets[h], _rate(hedges, h, len(forecasts))
    least = math.inf
    anchor = math.nan  # the best forecast; the others enter by their distance from it
    mass = 0.0
    offset = 0.0
    for k in range(len(forecasts)):
        if not math.isnan(forecasts[k]) and regrets[k] < least:
            least, anchor = regrets[k], forecasts[k]
    for k in range(len(forecasts)):
        weights[k] = 0.0 if math.isnan(forecasts[k]) else math.exp(-rate * (regrets[k] - least))
        mass += weights[k]
    for k in range(len(forecasts)):
        if weights[k] > 0.0:
            weights[k] /= mass
            offset += weights[k] * (forecasts[k] - anchor)
    return anchor + offset  # exact where the forecasts agree


class _Round(NamedTuple):
    """Sums over a round's rows, for each hedge and each of its forecasts."""

    weights: np.ndarray
    excess: np.ndarray  # of the forecast's loss over the hedge's own


@inline
def _add_row(
    hedges: Hedges,
    h: int,
    forecasts: np.ndarray,
    weights: np.ndarray,
    own: float,
    row: tuple[float, float],
    sums: _Round,
) -> None:
    """`own` is hedge h's forecast."""
    own_loss, slope = _loss(hedges.loss, own, row)
    for k in range(len(forecasts)):
        sums.weights[h, k] += weights[k]
        if not math.isnan(forecasts[k]):
            loss = own_loss if hedges.linear[h] else _loss(hedges.loss, forecasts[k], row)[0]
            sums.excess[h, k] += slope * (forecasts[k] - own) if hedges.linear[h] else loss - own_loss


@inline
def _learn(hedges: Hedges, h: int, weights: np.ndarray, excess: np.ndarray, rows: int, yardstick: float) -> None:
    """From hedge h's sums over a round of so many rows, which it clears."""
    count, fullness = len(weights), rows / hedges.counts[2]
    for k in range(count):
        weights[k] /= rows
        excess[k] = fullness * min(max(excess[k] / rows, -_LARGEST_EXCESS * yardstick), _LARGEST_EXCESS * yardstick)
    largest_gap = _LARGEST_GAP * yardstick * math.sqrt(hedges.counts[0] + 1.0)
    if hedges.gaps[h] > largest_gap:  # the regrets shrink with it, which leaves the weights as they are
        for k in range(count):
            hedges.regrets[h, k] *= largest_gap / hedges.gaps[h]
        hedges.gaps[h] = largest_gap
    hedges.gaps[h] += _mixability_gap(weights, excess, _rate(hedges, h, count))
    share = 1.0 / (hedges.counts[0] + 2.0) if hedges.shares[h] == FADING else hedges.shares[h]
    _add_regrets(hedges.regrets[h], excess, _rate(hedges, h, count), fullness * share)
    for k in range(count):
        weights[k] = excess[k] = 0.0


@inline
def _mixability_gap(weights: np.ndarray, excess: np.ndarray, rate: float) -> float:
    least = math.inf
    for k in range(len(excess)):
        if weights[k] > 0.0:
            least = min(least, excess[k])
    mass = 0.0
    for k in range(len(excess)):
        if weights[k] > 0.0:
            mass += weights[k] * math.exp(-rate * (excess[k] - least))
    return max(math.log(mass) / rate - least, 0.0)


@inline
def _add_regrets(regrets: np.ndarray, excess: np.ndarray, rate: float, share: float) -> None:
    """Add one row, and spread a share of the weight evenly."""
    count = len(excess)
    least = math.inf
    for k in range(count):
        regrets[k] += excess[k]
        least = min(least, regrets[k])
    mass = 0.0
    for k in range(count):
        regrets[k] -= least
        mass += math.exp(-rate * regrets[k])
    if share > 0.0:
        for k in range(count):
            regrets[k] = -math.log((1.0 - share) * math.exp(-rate * regrets[k]) / mass + share / count) / rate


@inline
def _yardstick(hedges: Hedges, loss: float) -> float:
    """Note a round's mean loss under the weights, and return the size of a large one. A fixed rate has no limits."""
    recent = hedges.recent
    if loss > 0.0:
        for k in range(len(recent) - 1, 0, -1):
            recent[k] = recent[k - 1]
        recent[0] = loss
    yardstick = math.inf
    if not hedges.rate:
        for _ in range(_IGNORED + 1):
            below = 0.0
            for value in recent:
                below = max(below, value) if value < yardstick else below
            yardstick = below or yardstick
    return yardstick


@subroutine
def _combine(
    hedges: Hedges, forecasts: np.ndarray, lower: np.ndarray, own: np.ndarray, upper: np.ndarray, weights: np.ndarray
) -> float:
    """One row's prediction. Writes each hedge's weights and forecast, the top one's weights, and their product."""
    for h in range(len(own)):
        own[h] = _weigh(hedges, h, forecasts, lower[h])
    prediction = _weigh(hedges, len(own), own, upper)
    for k in range(len(forecasts)):
        weights[k] = 0.0
        for h in range(len(own)):
            weights[k] += upper[h] * lower[h, k]
    return prediction


@kernel
def run_hedges(
    hedges: Hedges,
    forecasts: np.ndarray,
    y: np.ndarray,
    units: np.ndarray,
    date_ends: np.ndarray,
    predictions: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Write the predictions and weights of a date's rows, then learn each y that is not NaN."""
    top, count = len(hedges.gaps) - 1, forecasts.shape[1]
    lower = np.empty((top, count))  # each hedge's weights on the forecasts
    own = np.empty(top)  # each hedge's forecast
    upper = np.empty(top)  # the top hedge's weights on those
    sums, rows, loss = _Round(np.zeros(hedges.regrets.shape), np.zeros(hedges.regrets.shape)), 0, 0.0
    present = np.empty(count)
    for i in range(len(y)):
        if i == 0 or date_ends[i - 1] == i:
            for k in range(date_ends[i] - 1, i - 1, -1):  # backwards, to end with the weights of row i
                predictions[k] = _combine(hedges, forecasts[k], lower, own, upper, weights[k])
            prediction, now = predictions[i], weights[i]
        else:
            prediction, now = _combine(hedges, forecasts[i], lower, own, upper, present), present
        if not (math.isnan(y[i]) or math.isnan(prediction)):
            row, rows = (y[i], units[i]), rows + 1
            for k in range(count):
                loss += now[k] * _loss(hedges.loss, forecasts[i, k], row)[0] if now[k] > 0.0 else 0.0
            for h in range(top):
                _add_row(hedges, h, forecasts[i], lower[h], own[h], row, sums)
            _add_row(hedges, top, own, upper, prediction, row, sums)
        if rows and (date_ends[i] == i + 1 or rows >= _LARGEST_ROUND * hedges.counts[1]):
            yardstick = _yardstick(hedges, loss / rows)
            hedges.counts[2] = max(_SIZE_KEPT * hedges.counts[2], rows)
            for h in range(top + 1):
                width = count if h < top else top
                _learn(hedges, h, sums.weights[h, :width], sums.excess[h, :width], rows, yardstick)
            hedges.counts[0] += rows / hedges.counts[2]
            hedges.counts[1] += rows
            rows, loss = 0, 0.0


def combine_forecasts(
    hedges: Hedges,
    forecasts: np.ndarray,
    y: np.ndarray | None = None,
    units: np.ndarray | None = None,
    date_ends: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The predictions (n,), which are NaN where there is no forecast, and the weights (n, K).

    With no y, nothing is learned. Errors count in their `units`. `date_ends` has, for each row, the end of the run of
    rows that are all predicted before any of them is learned.
    """
    predictions, weights = np.empty(len(forecasts)), np.empty(forecasts.shape)
    y = np.full(len(forecasts), np.nan) if y is None else y
    units = np.ones(len(y)) if units is None else units
    date_ends = np.arange(1, len(y) + 1) if date_ends is None else date_ends
    run_hedges(hedges, forecasts, y, units, date_ends, predictions, weights)
    return predictions, weights


def with_weight(hedges: Hedges, is_there: np.ndarray, raised: int, weight: float) -> Hedges:
    """Hedges that each give one forecast at least this weight among those that are there."""
    hedges, count = hedges.copy(), len(is_there)
    others = is_there & (np.arange(count) != raised)
    odds = weight / max(1 - weight, _LEAST_PROBABILITY)
    for h in np.flatnonzero(hedges.gaps[:-1] > 0):
        rate, regrets = _rate.py_func(hedges, h, count), hedges.regrets[h, :count]
        regrets[raised] = min(regrets[raised], -(np.logaddexp.reduce(-rate * regrets[others]) + math.log(odds)) / rate)
    return hedges
