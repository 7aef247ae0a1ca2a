"""Combining forecasts by several hedges side by side, and one more that weighs those. `adahedge.py` has each one.

A hedge on the forecasts' own losses finds the best forecast; one on the loss's gradient finds the best mixture. A
missing forecast is charged the hedge's own loss.

The rows of one date share their shocks, so they make one *round*, whose loss is their mean. Otherwise a single holiday
would hand the weight to whichever forecast is always too low. A round with fewer rows than the recent ones counts for
that much less, so a date that comes in two parts counts once.
"""

import math
from typing import NamedTuple

import numpy as np

from ewa.aggregation.adahedge import (
    FADING,
    LARGEST_LOSS,
    MOST_SPARED,
    AdaHedge,
    fill_weights,
    learn_round,
    present_rate,
)
from samplers.toolkit import NO_SCORER, Scorer, inline, kernel, score, subroutine

SQUARED, LOG, SCORED = range(3)  # the last stands for any other loss, which a `Scorer` computes
_LEAST_PROBABILITY = 1e-12  # so that a forecast that was certain and wrong has a finite log loss

SECANT_STEP = 1e-5  # of the forecasts' range. It has no unit, and a secant within that range asks for nothing new
_LARGEST_ROUND = 0.01  # of the rows so far. A few large dates would otherwise be too few rounds to learn from
_SIZE_KEPT = 0.99  # of a full round's size, after a smaller one
_FAR_FROM_ALL = 4.0  # the best forecast's loss over the spread of the losses, from which y itself may be mistyped
_ROUNDS_A_SPARED = 16  # so that a short stream is not spent on finding out what a large round is


class Variant(NamedTuple):
    """The settings of one hedge. `AdaHedge` explains the share and the forgetting."""

    linear: bool  # whether it sees the loss's gradient
    share: float
    forgetting: float = 0.0
    is_wary: bool = False  # whether it takes any of the largest rounds for a mistake, and not only one with a far y


# The regret bound rests on the first, and on the hedge that weighs them all. So the others are free to adapt.
STEADY = Variant(linear=False, share=FADING)
_RECENT = 0.01  # as a share or a forgetting, it suits a best forecast that changes every hundred rounds or so
VARIANTS = [
    STEADY,
    Variant(linear=False, share=_RECENT, forgetting=FADING),
    Variant(linear=True, share=FADING),
    Variant(linear=True, share=_RECENT, forgetting=_RECENT, is_wary=True),
]
_SETTINGS = np.dtype(list(Variant.__annotations__.items()), align=True)


class Hedges(NamedTuple):
    """Row h of each array is one hedge; the last row is the one that weighs the others. `AdaHedge` has the fields."""

    loss: int
    rate: float
    variants: np.ndarray  # records with the fields of `Variant`
    priors: np.ndarray
    regrets: np.ndarray
    gaps: np.ndarray
    largest: np.ndarray
    counts: np.ndarray  # of the rounds, of the rows in them, and of the rows in a full round

    def copy(self) -> "Hedges":
        """Hedges that may learn while these stay as they are."""
        changing = ("regrets", "gaps", "largest", "counts")
        return self._replace(**{name: getattr(self, name).copy() for name in changing})


def new_hedges(count: int, loss: int, variants: list[Variant], rate: float = 0.0) -> Hedges:
    settings = np.array([*variants, STEADY], _SETTINGS)
    priors = np.full((len(settings), max(count, len(variants))), 1 / count)
    priors[-1] = 1 / len(variants)
    gaps = np.zeros(len(settings))
    largest = np.zeros((len(settings), MOST_SPARED))
    return Hedges(loss, rate, settings, priors, np.zeros(priors.shape), gaps, largest, np.zeros(3))


@inline
def _hedge(hedges: Hedges, h: int, count: int) -> AdaHedge:
    """Hedge h, which weighs so many forecasts."""
    prior = hedges.priors[h, :count]
    regrets = hedges.regrets[h, :count]
    variant = hedges.variants[h]
    gap = hedges.gaps[h : h + 1]
    return AdaHedge(hedges.rate, variant["share"], variant["forgetting"], prior, regrets, gap, hedges.largest[h])


class _Row(NamedTuple):
    """Workspace for one row. It has the experts' forecasts, then each hedge's own, and last the prediction."""

    forecasts: np.ndarray
    weights: np.ndarray  # of each hedge, on the forecasts that it weighs
    asked: np.ndarray  # the same, with the prediction for a missing one; and then two neighbours of each hedge's own
    y: np.ndarray  # once for each
    losses: np.ndarray  # of those that are asked
    slopes: np.ndarray  # at each hedge's own forecast


@inline
def _weighed_range(h: int, top: int, count: int) -> tuple[int, int]:
    """Where hedge h's inputs lie among a row's forecasts."""
    return (0, count) if h < top else (count, count + top)


@inline
def _mean_forecast(forecasts: np.ndarray, weights: np.ndarray) -> float:
    """The others enter by their distance from the heaviest, so the mean is exact where the forecasts agree."""
    heaviest = 0
    offset = 0.0
    for k in range(len(weights)):
        heaviest = k if weights[k] > weights[heaviest] else heaviest
    for k in range(len(weights)):
        if weights[k] > 0.0:
            offset += weights[k] * (forecasts[k] - forecasts[heaviest])
    return forecasts[heaviest] + offset


@subroutine
def _combine(hedges: Hedges, forecasts: np.ndarray, row: _Row) -> float:
    """Fill in the row's forecasts and weights, and return its prediction."""
    top = len(hedges.gaps) - 1
    count = len(forecasts)
    for k in range(count):
        row.forecasts[k] = forecasts[k]
    for h in range(top + 1):
        first, end = _weighed_range(h, top, count)
        inputs = row.forecasts[first:end]
        weights = row.weights[h, : end - first]
        fill_weights(_hedge(hedges, h, end - first), inputs, weights)
        row.forecasts[count + h] = _mean_forecast(inputs, weights)
    return row.forecasts[count + top]


@inline
def _fill_overall_weights(row: _Row, out: np.ndarray) -> None:
    top = len(row.weights) - 1
    for k in range(len(out)):
        out[k] = 0.0
        for h in range(top):
            out[k] += row.weights[top, h] * row.weights[h, k]


@inline
def _finite(loss: float) -> float:
    return min(max(loss, -LARGEST_LOSS), LARGEST_LOSS)


@inline
def _ask_neighbours(row: _Row) -> None:
    """Two points around each hedge's own forecast, within the range of the experts'."""
    size = len(row.forecasts)
    hedges = len(row.slopes)
    lowest = math.inf
    highest = -math.inf
    for forecast in row.asked[:size]:
        lowest = min(lowest, forecast)
        highest = max(highest, forecast)
    step = SECANT_STEP * (highest - lowest)
    for h in range(hedges):
        own = row.asked[size - hedges + h]
        row.asked[size + 2 * h] = max(own - step, lowest)
        row.asked[size + 2 * h + 1] = min(own + step, highest)


@inline
def _score_by_secants(scorer: Scorer, y: float, row: _Row) -> None:
    _ask_neighbours(row)
    for k in range(len(row.y)):
        row.y[k] = y
    score(scorer, row.asked, row.y, row.losses, row.slopes[:0])
    for h in range(len(row.slopes)):
        below = len(row.forecasts) + 2 * h
        rise = _finite(row.losses[below + 1]) - _finite(row.losses[below])
        run = row.asked[below + 1] - row.asked[below]
        row.slopes[h] = rise / run if run > 0.0 else 0.0


@inline
def _loss_and_slope(kind: int, forecast: float, y: float, unit: float) -> tuple[float, float]:
    """Errors count in this unit: a row of the weight w has 1/sqrt(w) times another's."""
    if kind == SQUARED:
        error = (forecast - y) / unit
        return error * error, 2.0 * error / unit
    given = max(forecast if y > 0.5 else 1.0 - forecast, _LEAST_PROBABILITY)
    return -math.log(given) / unit**2, (-1.0 if y > 0.5 else 1.0) / given / unit**2


@inline
def _score_row(kind: int, scorer: Scorer, y: float, unit: float, row: _Row) -> None:
    """Fill in the losses and slopes."""
    size = len(row.forecasts)
    hedges = len(row.slopes)
    for k in range(size):
        row.asked[k] = row.forecasts[-1] if math.isnan(row.forecasts[k]) else row.forecasts[k]
    if kind == SCORED:
        _score_by_secants(scorer, y, row)
    else:
        for k in range(size):
            row.losses[k], slope = _loss_and_slope(kind, row.asked[k], y, unit)
            if k >= size - hedges:
                row.slopes[k - (size - hedges)] = slope
    for k in range(size):
        if math.isnan(row.losses[k]):
            raise ValueError("the loss is NaN for a forecast, or for a mixture of the forecasts")
        row.losses[k] = _finite(row.losses[k])
    for h in range(hedges):
        row.slopes[h] = 0.0 if math.isnan(row.slopes[h]) else _finite(row.slopes[h])


@inline
def _add_excess(hedges: Hedges, row: _Row, count: int, excess: np.ndarray) -> None:
    """Add each forecast's loss less that of the hedge that weighs it."""
    top = len(hedges.gaps) - 1
    for h in range(top + 1):
        first, end = _weighed_range(h, top, count)
        own = count + h
        mean_loss = 0.0
        for k in range(first, end):
            mean_loss += row.weights[h, k - first] * row.losses[k]
        own_loss = min(row.losses[own], mean_loss)  # the second is less only if the loss is not convex
        for k in range(first, end):
            if not math.isnan(row.forecasts[k]):
                linearised = row.slopes[h] * (row.forecasts[k] - row.forecasts[own])
                excess[h, k - first] += _finite(linearised) if hedges.variants[h].linear else row.losses[k] - own_loss


@inline
def _is_far_from_all(row: _Row) -> bool:
    """Whether every forecast missed y by far more than they differ."""
    least = math.inf
    most = -math.inf
    for loss in row.losses[: len(row.forecasts)]:
        least = min(least, loss)
        most = max(most, loss)
    return abs(least) >= _FAR_FROM_ALL * (most - least)


@inline
def _end_round(hedges: Hedges, count: int, excess: np.ndarray, rows: int, suspects_y: bool) -> None:
    """Learn from the sums over a round of so many rows, and clear them.

    An expert is forgiven one wild forecast. A y that no expert came near is passed over several times.
    """
    top = len(hedges.gaps) - 1
    rounds = hedges.counts[0]
    most_spared = min(1 + int(rounds / _ROUNDS_A_SPARED), MOST_SPARED)
    full_size = max(_SIZE_KEPT * hedges.counts[2], rows)
    for h in range(top + 1):
        own = excess[h, : count if h < top else top]
        for k in range(len(own)):
            own[k] /= full_size
        spared = most_spared if suspects_y or hedges.variants[h].is_wary else 1
        learn_round(_hedge(hedges, h, len(own)), own, rounds, rows / full_size, spared)
        for k in range(len(own)):
            own[k] = 0.0
    hedges.counts[0] += rows / full_size
    hedges.counts[1] += rows
    hedges.counts[2] = full_size


@kernel
def run_hedges(
    hedges: Hedges,
    scorer: Scorer,
    forecasts: np.ndarray,
    y: np.ndarray,
    units: np.ndarray,
    date_ends: np.ndarray,
    predictions: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Write the predictions and weights of a date's rows, then learn each y that is not NaN."""
    count = forecasts.shape[1]
    shape = hedges.regrets.shape
    size = count + shape[0]
    asked = np.empty((3, count + 3 * shape[0]))
    row = _Row(np.empty(size), np.empty(shape), asked[0], asked[1], asked[2], np.empty(shape[0]))
    excess = np.zeros(shape)
    rows = 0
    suspects_y = False
    for i in range(len(y)):
        if i == 0 or date_ends[i - 1] == i:
            for k in range(date_ends[i] - 1, i - 1, -1):  # backwards, to end with row i in the workspace
                predictions[k] = _combine(hedges, forecasts[k], row)
                _fill_overall_weights(row, weights[k])
        else:
            _combine(hedges, forecasts[i], row)
        if not (math.isnan(y[i]) or math.isnan(row.forecasts[-1])):
            _score_row(hedges.loss, scorer, y[i], units[i], row)
            _add_excess(hedges, row, count, excess)
            suspects_y |= _is_far_from_all(row)
            rows += 1
        if rows and (date_ends[i] == i + 1 or rows >= _LARGEST_ROUND * hedges.counts[1]):
            _end_round(hedges, count, excess, rows, suspects_y)
            rows = 0
            suspects_y = False


def combine_forecasts(
    hedges: Hedges,
    forecasts: np.ndarray,
    y: np.ndarray | None = None,
    units: np.ndarray | None = None,
    date_ends: np.ndarray | None = None,
    scorer: Scorer = NO_SCORER,
) -> tuple[np.ndarray, np.ndarray]:
    """The predictions (n,), which are NaN where there is no forecast, and the weights (n, K).

    With no y, nothing is learned. Errors count in their `units`. `date_ends` has, for each row, the end of the run of
    rows that are all predicted before any of them is learned.
    """
    predictions = np.empty(len(forecasts))
    weights = np.empty(forecasts.shape)
    y = np.full(len(forecasts), np.nan) if y is None else y
    units = np.ones(len(y)) if units is None else units
    date_ends = np.arange(1, len(y) + 1) if date_ends is None else date_ends
    run_hedges(hedges, scorer, forecasts, y, units, date_ends, predictions, weights)
    return predictions, weights


def with_weight(hedges: Hedges, is_there: np.ndarray, raised: int, weight: float) -> Hedges:
    """Hedges that each give one forecast at least this weight among those that are there."""
    hedges = hedges.copy()
    count = len(is_there)
    others = is_there & (np.arange(count) != raised)
    odds = weight / max(1 - weight, _LEAST_PROBABILITY)
    for h in np.flatnonzero(hedges.gaps[:-1] > 0):
        hedge = _hedge.py_func(hedges, h, count)
        rate = present_rate.py_func(hedge)
        regrets = hedge.regrets
        regrets[raised] = min(regrets[raised], -(np.logaddexp.reduce(-rate * regrets[others]) + math.log(odds)) / rate)
    return hedges
