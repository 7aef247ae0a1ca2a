"""Exponential weights whose rate tunes itself: AdaHedge (de Rooij, van Erven, Grunwald and Koolen 2014).

The rate is log K over the summed gap between the weights' mean loss and their mix loss, so it has no unit. Several
hedges run side by side, and one more weighs them. A hedge on the forecasts' own losses finds the best forecast; one on
the loss's gradient finds the best mixture. A fixed share returns some weight to every forecast after each row, so that
the best one may change. A missing forecast is charged the hedge's own loss.

One wild forecast or y would swell the summed gap for good, and leave the weights even. So what a row adds is limited to
a multiple of the recent losses, and the gap to what rows of that size could have added up to.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers.toolkit import inline, kernel

SQUARED, LOG = 0, 1
FADING = -1.0  # stands for the share 1/(rows + 1)
# Each hedge's (linear, share). A fading share suits a best forecast that stays, and 1% one that changes now and then.
VARIANTS = [(linear, share) for linear in (False, True) for share in (FADING, 0.01)]
_LARGEST_ERROR = 1e152  # so that its square is finite
_LEAST_PROBABILITY = 1e-12  # so that a forecast that was certain and wrong has a finite log loss

RECENT_ROWS, _IGNORED = 32, 2  # the largest recent loss but two is the yardstick: for Gaussian errors, 3 variances
_LARGEST_EXCESS = 5.0  # yardsticks that one row may add
_LARGEST_GAP = 5.0  # yardsticks times the root of the rows, which is several times AdaHedge's own bound


class Hedges(NamedTuple):
    """Row h of each array is one hedge; the last row is the one that weighs the others."""

    loss: int
    rate: float  # a fixed rate, or 0 to tune it
    linear: np.ndarray  # whether the hedge sees the gradient
    shares: np.ndarray
    regrets: np.ndarray  # weights are proportional to exp(-rate * regrets)
    gaps: np.ndarray
    rows: np.ndarray  # (1,)
    recent: np.ndarray  # the latest losses that were not 0, the last first

    def copy(self) -> "Hedges":
        """Hedges that may learn while these stay as they are."""
        changing = (self.regrets, self.gaps, self.rows, self.recent)
        return Hedges(self.loss, self.rate, self.linear, self.shares, *(array.copy() for array in changing))


def new_hedges(count: int, loss: int, variants: list[tuple[bool, float]], rate: float = 0.0) -> Hedges:
    """`variants` lists each hedge's (linear, share)."""
    linear, shares = (np.array(column) for column in zip(*variants, (False, FADING), strict=True))
    regrets = np.zeros((len(shares), max(count, len(variants))))
    gaps, rows, recent = np.zeros(len(shares)), np.zeros(1), np.zeros(RECENT_ROWS)
    return Hedges(loss, rate, linear, shares.astype(float), regrets, gaps, rows, recent)


@inline
def _loss(kind: int, forecast: float, row: tuple[float, float]) -> tuple[float, float]:
    """The loss and its slope, on a row's y and the unit of its error."""
    y, unit = row
    if kind == SQUARED:
        error = min(max((forecast - y) / unit, -_LARGEST_ERROR), _LARGEST_ERROR)
        return error * error, 2.0 * error / unit
    given = max(forecast if y > 0.5 else 1.0 - forecast, _LEAST_PROBABILITY)
    return -math.log(given), (-1.0 if y > 0.5 else 1.0) / given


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


@inline
def _learn(
    hedges: Hedges,
    h: int,
    forecasts: np.ndarray,
    weights: np.ndarray,
    own: float,
    row: tuple[float, float],
    yardstick: float,
    excess: np.ndarray,
) -> None:
    """`own` is hedge h's forecast, and `excess` is room for each forecast's loss over that one's."""
    count = len(forecasts)
    own_loss, slope = _loss(hedges.loss, own, row)
    for k in range(count):
        if math.isnan(forecasts[k]):
            excess[k] = 0.0
        elif hedges.linear[h]:
            excess[k] = slope * (forecasts[k] - own)
        else:
            excess[k] = _loss(hedges.loss, forecasts[k], row)[0] - own_loss
        excess[k] = min(max(excess[k], -_LARGEST_EXCESS * yardstick), _LARGEST_EXCESS * yardstick)
    largest_gap = _LARGEST_GAP * yardstick * math.sqrt(hedges.rows[0] + 1.0)
    if hedges.gaps[h] > largest_gap:  # the regrets shrink with it, which leaves the weights as they are
        for k in range(count):
            hedges.regrets[h, k] *= largest_gap / hedges.gaps[h]
        hedges.gaps[h] = largest_gap
    hedges.gaps[h] += _mixability_gap(weights, excess[:count], _rate(hedges, h, count))
    share = 1.0 / (hedges.rows[0] + 2.0) if hedges.shares[h] == FADING else hedges.shares[h]
    _add_regrets(hedges.regrets[h], excess[:count], _rate(hedges, h, count), share)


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
def _yardstick(hedges: Hedges, forecasts: np.ndarray, weights: np.ndarray, row: tuple[float, float]) -> float:
    """Note this row's mean loss under the weights, and return the size of a large one. A fixed rate has no limits."""
    recent, loss = hedges.recent, 0.0
    for k in range(len(forecasts)):
        if weights[k] > 0.0:
            loss += weights[k] * _loss(hedges.loss, forecasts[k], row)[0]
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


@kernel
def run_hedges(
    hedges: Hedges,
    forecasts: np.ndarray,
    y: np.ndarray,
    units: np.ndarray,
    predictions: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Write each row's prediction and weights, then learn its y unless that is NaN. With no forecast, predict NaN."""
    top, count = len(hedges.gaps) - 1, forecasts.shape[1]
    lower = np.empty((top, count))  # each hedge's weights on the forecasts
    own = np.empty(top)  # each hedge's forecast
    upper = np.empty(top)  # the top hedge's weights on those
    room = np.empty(max(top, count))
    for i in range(len(y)):
        for h in range(top):
            own[h] = _weigh(hedges, h, forecasts[i], lower[h])
        predictions[i] = _weigh(hedges, top, own, upper)
        for k in range(count):
            weights[i, k] = 0.0
            for h in range(top):
                weights[i, k] += upper[h] * lower[h, k]
        if not (math.isnan(y[i]) or math.isnan(predictions[i])):
            row = y[i], units[i]
            yardstick = _yardstick(hedges, forecasts[i], weights[i], row)
            for h in range(top):
                _learn(hedges, h, forecasts[i], lower[h], own[h], row, yardstick, room)
            _learn(hedges, top, own, upper, predictions[i], row, yardstick, room)
            hedges.rows[0] += 1.0


def combine_forecasts(
    hedges: Hedges, forecasts: np.ndarray, y: np.ndarray | None = None, units: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The predictions (n,) and weights (n, K). With no y, nothing is learned. Errors count in their `units`."""
    predictions, weights = np.empty(len(forecasts)), np.empty(forecasts.shape)
    y = np.full(len(forecasts), np.nan) if y is None else y
    run_hedges(hedges, forecasts, y, np.ones(len(y)) if units is None else units, predictions, weights)
    return predictions, weights
