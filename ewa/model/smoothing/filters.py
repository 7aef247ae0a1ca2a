"""A bank of Kalman filters on one task's series, and exponential weights over them.

    response = level + swing + the coarse slot's value + the fine slot's value + noise

The level is a random walk with a damped trend, and the *swing* is an AR(1) process, such as the weather. Each slot's
value is a random walk from one visit to the next, and its covariance with the rest is left out, which makes a row cost
the same for any number of slots. This is the state-space form of the Holt-Winters method.

Nothing is fitted. The filters run side by side in the lanes, each with its own variances, and each task weighs them by
how likely they made its recent rows. A filter's variances are in units of a scale that it learns for the task.
"""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ewa.model.smoothing.cycles import NO_SLOT
from samplers.toolkit import LANES, exp, full, inline, lean_kernel, log, maximum, minimum, subroutine, total, view

# The noise's variance, the swing's, and the swing's rate of decay.
_NOISY = (0.9, 0.2, 0.5)
_SWINGING = (0.25, 1.0, 0.7)
_SMOOTH = (0.05, 4.0, 0.13)
# What a step adds to the level's variance, the trend's variance, and the trend's rate of decay.
_STILL = (0.001, 0.0, 0.1)
_SLOW = (0.02, 0.0005, 0.1)
_WALKING = (0.3, 0.0, 0.1)
_RUNNING = (3.0, 0.0, 0.1)
_TRENDING = (0.3, 0.05, 0.05)
_STEEP = (3.0, 1.5, 0.05)
# The prior variance of a coarse slot's value and what a visit adds to it, and the same for a fine slot.
_STEADY_PATTERN = (100.0, 0.002, 30.0, 0.003)
_CHANGING_PATTERN = (100.0, 0.05, 100.0, 0.15)
_NO_PATTERN = (0.0,) * 4
# The variances lie some tenfold apart. Beside a level that moves much, the kind of noise matters little.
_SERIES = [
    *product([_NOISY], (_STILL, _SLOW, _WALKING, _RUNNING, _TRENDING, _STEEP)),
    *product([_SMOOTH], (_STILL, _RUNNING)),
]
_PATTERNED_SERIES = [*_SERIES, *product([_SWINGING], (_STILL, _SLOW, _STEEP)), (_SMOOTH, _SLOW)]
_BANK = [*product(_PATTERNED_SERIES, (_STEADY_PATTERN, _CHANGING_PATTERN)), *product(_SERIES, [_NO_PATTERN])]
FILTERS = len(_BANK)
_BLOCKS = FILTERS // LANES
VARIANCES = np.array([short + long + pattern for (short, long), pattern in _BANK]).T.copy()  # a row for each of these:
_NOISE, _SWING_VARIANCE, _SWING_DECAY, _LEVEL_SHOCK, _TREND_VARIANCE, _TREND_DECAY = range(6)
_COARSE_PRIOR, _COARSE_SHOCK, _FINE_PRIOR, _FINE_SHOCK = range(6, 10)

# The rows of a task's state, which has a column for each filter. The first nine are the means of the level, the trend
# and the swing, and the upper triangle of their covariance. After the last come each slot's value and its variance.
_LEVEL, _TREND, _SWING, _LEVEL_LEVEL, _LEVEL_TREND, _LEVEL_SWING, _TREND_TREND, _TREND_SWING, _SWING_SWING = range(9)
ADVANCED_ROWS = 9  # which change with the time alone
_SCALE, _DEVIANCE, _FIRST_SLOT = range(9, 12)
# A task's tallies. After the last come each slot's run of zeros, and then whether each slot has been learned.
_LAST_TIME, _SCALED_ROWS, _CHECKED_ROWS, _SUM_OF_Y, _SUM_OF_FORECASTS, _FIRST_RUN = range(6)

_VAGUE_LEVEL = 1e4  # a variance that lets the first row set the level
_FEWEST_ROWS = 5  # that have given the scale, before there is a forecast
_SCALE_WINDOW, _DEVIANCE_WINDOW, _BIAS_WINDOW = 50, 300, 500  # rows, over which each is averaged
_TEMPERATURE = 4.0  # in deviance: twice Bayes' rule's, since the filters' errors are not what they assume
_HUBER = 2.5  # standard deviations, beyond which an error moves the state no further
_LARGEST_SCORE = 3.0  # standard deviations, that one error counts for in the scale
_DOF = 4.0  # of the Student-t law by which the filters are weighed
_UNBIASED_ROWS = 20.0  # that count beside a task's own, so that a few rows do not set a bias
_CLOSING_ZEROS = 6  # in a row, from which a slot is closed. One that has only ever been 0 is closed at once
_LEAST_SCALE = 1e-18  # for a series that is forecast exactly
_LARGEST_LOG = 300.0  # whose exp can still be summed

MEAN, VARIANCE, IS_CLOSED = range(FORECAST_COLUMNS := 3)
ROW = np.dtype(
    [
        ("task", np.int64),  # negative for one that the model has not seen
        ("time", np.float64),  # in steps; NaN if it is unknown
        ("coarse", np.int64),
        ("fine", np.int64),
        ("offset", np.float64),  # what the features add
        ("past_level", np.float64),  # for a row that lies before its task's last: the level at that time
        ("date_end", np.int64),  # this and the rest are for rows that are learned
        ("response", np.float64),
        ("weight", np.float64),
        ("is_zero", np.bool_),  # whether y itself is 0
        ("is_trusted", np.bool_),
    ],
    align=True,
)


class Bank(NamedTuple):
    variances: np.ndarray
    states: np.ndarray  # (tasks, rows, FILTERS)
    tallies: np.ndarray  # (tasks, columns)
    log_unit: float  # the log of y that one unit of the response stands for; 0 if the response is no log


def first_state(coarse_slots: int, fine_slots: int) -> np.ndarray:
    """That of a task with no rows."""
    priors = np.repeat([0 * VARIANCES[0], *VARIANCES[[_COARSE_PRIOR, _FINE_PRIOR]]], [1, coarse_slots, fine_slots], 0)
    state = np.zeros((_FIRST_SLOT + 2 * len(priors), FILTERS))
    state[_LEVEL_LEVEL] = _VAGUE_LEVEL
    state[_TREND_TREND] = VARIANCES[_TREND_VARIANCE]
    state[_SWING_SWING] = VARIANCES[_SWING_VARIANCE]
    state[_FIRST_SLOT + 1 :: 2] = priors
    return state


def first_tally(slots: int) -> np.ndarray:
    tally = np.zeros(_FIRST_RUN + 2 * slots)
    tally[_LAST_TIME] = math.nan
    tally[_FIRST_RUN : _FIRST_RUN + slots] = _CLOSING_ZEROS - 1
    return tally


@inline
def _get(table: np.ndarray, row: int, block: int) -> Any:
    return view(table, row * FILTERS)[block]


@inline
def _set(table: np.ndarray, row: int, block: int, value: Any) -> None:
    view(table, row * FILTERS)[block] = value


@inline
def _learned_at(tally: np.ndarray, slot: int) -> int:
    """Where the tally says whether this slot has been learned."""
    return _FIRST_RUN + (len(tally) - _FIRST_RUN) // 2 + slot


@subroutine
def _advance(variances: np.ndarray, state: np.ndarray, steps: float, out: np.ndarray) -> None:
    """Write the state's first nine rows as they are so many steps later. `out` may be the state itself."""
    for block in range(_BLOCKS):
        decay = _get(variances, _TREND_DECAY, block)
        trend_variance = _get(variances, _TREND_VARIANCE, block)
        trend_kept = exp(-steps * decay)
        swing_kept = exp(-steps * _get(variances, _SWING_DECAY, block))
        reach = (1.0 - trend_kept) / decay  # how far a trend of 1 takes the level
        trend_lost = 1.0 - trend_kept * trend_kept
        from_trend = 2.0 * trend_variance / decay * (steps - 2.0 * reach + trend_lost / (2.0 * decay))
        level_shock = steps * _get(variances, _LEVEL_SHOCK, block) + from_trend
        swing_shock = (1.0 - swing_kept * swing_kept) * _get(variances, _SWING_VARIANCE, block)

        trend = _get(state, _TREND, block)
        trend_trend = _get(state, _TREND_TREND, block)
        level_trend = _get(state, _LEVEL_TREND, block)
        trend_swing = _get(state, _TREND_SWING, block)
        level_level = _get(state, _LEVEL_LEVEL, block) + reach * (2.0 * level_trend + reach * trend_trend)
        level_trend = trend_kept * (level_trend + reach * trend_trend) + trend_variance * decay * reach * reach
        _set(out, _LEVEL, block, _get(state, _LEVEL, block) + reach * trend)
        _set(out, _TREND, block, trend_kept * trend)
        _set(out, _SWING, block, swing_kept * _get(state, _SWING, block))
        _set(out, _LEVEL_LEVEL, block, level_level + level_shock)
        _set(out, _LEVEL_TREND, block, level_trend)
        _set(out, _LEVEL_SWING, block, swing_kept * (_get(state, _LEVEL_SWING, block) + reach * trend_swing))
        _set(out, _TREND_TREND, block, trend_kept * trend_kept * trend_trend + trend_lost * trend_variance)
        _set(out, _TREND_SWING, block, trend_kept * swing_kept * trend_swing)
        _set(out, _SWING_SWING, block, swing_kept * swing_kept * _get(state, _SWING_SWING, block) + swing_shock)


@inline
def _pattern(variances: np.ndarray, state: np.ndarray, row: Any, block: int) -> tuple[Any, Any, Any]:
    """What the row's slots add, and the variances of the coarse and of the fine one at this visit."""
    coarse = _FIRST_SLOT + 2 * row.coarse
    fine = _FIRST_SLOT + 2 * row.fine
    coarse_shock = _get(variances, _COARSE_SHOCK, block) * (0.0 if row.coarse == NO_SLOT else 1.0)
    fine_shock = _get(variances, _FINE_SHOCK, block) * (0.0 if row.fine == NO_SLOT else 1.0)
    value = _get(state, coarse, block) + _get(state, fine, block)
    return value, _get(state, coarse + 1, block) + coarse_shock, _get(state, fine + 1, block) + fine_shock


@subroutine
def _mixture(
    variances: np.ndarray, state: np.ndarray, advanced: np.ndarray, row: Any
) -> tuple[float, float, float, float, float]:
    """The filters' weighted means of the level, the swing and the pattern; the variance of y; and that of its noise."""
    least = math.inf
    for deviance in state[_DEVIANCE]:
        least = min(least, deviance)
    mass = levels = swings = patterns = squares = log_variances = noises = 0.0
    for block in range(_BLOCKS):
        weight = exp((least - _get(state, _DEVIANCE, block)) / _TEMPERATURE)
        pattern, coarse_variance, fine_variance = _pattern(variances, state, row, block)
        level = _get(advanced, _LEVEL, block)
        swing = _get(advanced, _SWING, block)
        doubt = _get(advanced, _LEVEL_LEVEL, block) + 2.0 * _get(advanced, _LEVEL_SWING, block)
        doubt += _get(advanced, _SWING_SWING, block) + coarse_variance + fine_variance
        scale = _get(state, _SCALE, block)
        noise = _get(variances, _NOISE, block)
        mean = level + swing + pattern
        mass += total(weight)
        levels += total(weight * level)
        swings += total(weight * swing)
        patterns += total(weight * pattern)
        squares += total(weight * mean * mean)
        log_variances += total(weight * log(scale * (doubt + noise) + _LEAST_SCALE))
        noises += total(weight * scale * noise)
    disagreement = max(squares / mass - ((levels + swings + patterns) / mass) ** 2, 0.0)
    # By their geometric mean, since far ahead a filter with a trend would decide the plain mean even with no weight.
    variance = math.exp(log_variances / mass) + disagreement
    return levels / mass, swings / mass, patterns / mass, variance, noises / mass


@inline
def _bias(bank: Bank, tally: np.ndarray) -> float:
    """The filters follow the bulk of the rows, and in logs their median. This takes a forecast to the mean."""
    rows = tally[_CHECKED_ROWS]
    if not rows:
        return 0.0
    share = rows / (rows + _UNBIASED_ROWS)
    if bank.log_unit:
        return math.log(1.0 - share + share * tally[_SUM_OF_Y] / tally[_SUM_OF_FORECASTS]) / bank.log_unit
    return share * (tally[_SUM_OF_Y] - tally[_SUM_OF_FORECASTS]) / rows


@inline
def _note_bias(bank: Bank, tally: np.ndarray, response: float, forecast: float) -> None:
    if bank.log_unit:
        response = math.exp(min(max(bank.log_unit * response, -_LARGEST_LOG), _LARGEST_LOG))
        forecast = math.exp(min(max(bank.log_unit * forecast, -_LARGEST_LOG), _LARGEST_LOG))
    kept = 1.0 - 1.0 / _BIAS_WINDOW
    tally[_CHECKED_ROWS] = kept * tally[_CHECKED_ROWS] + 1.0
    tally[_SUM_OF_Y] = kept * tally[_SUM_OF_Y] + response
    tally[_SUM_OF_FORECASTS] = kept * tally[_SUM_OF_FORECASTS] + forecast


@subroutine
def _forecast(bank: Bank, row: Any, workspace: np.ndarray, out: np.ndarray) -> None:
    """It is NaN for a row without a time, in a slot that is still unknown, or of a task with too few rows."""
    out[MEAN] = out[VARIANCE] = math.nan
    out[IS_CLOSED] = 0.0
    if row.task < 0 or math.isnan(row.time):
        return
    state = bank.states[row.task]
    tally = bank.tallies[row.task]
    is_closed = tally[_FIRST_RUN + row.fine] >= _CLOSING_ZEROS
    if tally[_SCALED_ROWS] < _FEWEST_ROWS or not (is_closed or tally[_learned_at(tally, row.fine)]):
        return
    _advance(bank.variances, state, abs(row.time - tally[_LAST_TIME]), workspace)
    level, swing, pattern, variance, noise = _mixture(bank.variances, state, workspace, row)
    if not math.isnan(row.past_level):
        level = row.past_level
        swing = 0.0
    out[MEAN] = level + swing + pattern + row.offset + _bias(bank, tally)
    out[VARIANCE] = noise if is_closed else variance
    out[IS_CLOSED] = is_closed


@subroutine
def _condition(variances: np.ndarray, state: np.ndarray, row: Any, scaled_rows: float, is_known_slot: bool) -> None:
    """On a row at the state's own time. The first visit to a slot says nothing of the scale or of the filters."""
    coarse = _FIRST_SLOT + 2 * row.coarse
    fine = _FIRST_SLOT + 2 * row.fine
    for block in range(_BLOCKS):
        pattern, with_coarse, with_fine = _pattern(variances, state, row, block)
        # Each part's covariance with the response.
        with_level = _get(state, _LEVEL_LEVEL, block) + _get(state, _LEVEL_SWING, block)
        with_trend = _get(state, _LEVEL_TREND, block) + _get(state, _TREND_SWING, block)
        with_swing = _get(state, _LEVEL_SWING, block) + _get(state, _SWING_SWING, block)
        variance = with_level + with_swing + with_coarse + with_fine + _get(variances, _NOISE, block) / row.weight
        error = (row.response - row.offset) - _get(state, _LEVEL, block) - _get(state, _SWING, block) - pattern

        if is_known_slot:
            scale = _get(state, _SCALE, block)
            square = error * error / variance
            if scaled_rows >= _FEWEST_ROWS:
                deviance = log(variance * scale) + (_DOF + 1.0) * log(1.0 + square / (_DOF * scale))
                _set(state, _DEVIANCE, block, (1.0 - 1.0 / _DEVIANCE_WINDOW) * _get(state, _DEVIANCE, block) + deviance)
                variance *= exp(0.5 * log(maximum(square / (_HUBER**2 * scale), full(state, 1.0))))
                square = minimum(square, _LARGEST_SCORE**2 * scale)
            scale += (square - scale) / min(scaled_rows + 1.0, _SCALE_WINDOW)
            _set(state, _SCALE, block, maximum(scale, full(state, _LEAST_SCALE)))

        for place, covariance in (
            (_LEVEL, with_level),
            (_TREND, with_trend),
            (_SWING, with_swing),
        ):
            _set(state, place, block, _get(state, place, block) + covariance * error / variance)
        for place, product_of_two in (
            (_LEVEL_LEVEL, with_level * with_level),
            (_LEVEL_TREND, with_level * with_trend),
            (_LEVEL_SWING, with_level * with_swing),
            (_TREND_TREND, with_trend * with_trend),
            (_TREND_SWING, with_trend * with_swing),
            (_SWING_SWING, with_swing * with_swing),
        ):
            _set(state, place, block, _get(state, place, block) - product_of_two / variance)
        for place, prior in ((coarse, with_coarse), (fine, with_fine)):
            _set(state, place, block, _get(state, place, block) + prior * error / variance)
            _set(state, place + 1, block, prior - prior * prior / variance)


@subroutine
def _learn(bank: Bank, row: Any) -> float:
    """Returns the task's level just before the row, or NaN if the row is passed over.

    A closed slot says nothing of the level. An outlier is passed over only where no scale can yet limit its pull.
    """
    if math.isnan(row.time):
        return math.nan
    state = bank.states[row.task]
    tally = bank.tallies[row.task]
    tally[_FIRST_RUN + row.fine] = tally[_FIRST_RUN + row.fine] + 1.0 if row.is_zero else 0.0
    is_known_slot = tally[_learned_at(tally, row.fine)] > 0.0
    has_forecast = is_known_slot and tally[_SCALED_ROWS] >= _FEWEST_ROWS
    if tally[_FIRST_RUN + row.fine] >= _CLOSING_ZEROS or not (row.is_trusted or has_forecast):
        return math.nan
    if math.isnan(tally[_LAST_TIME]):
        state[_LEVEL] = row.response - row.offset
    else:
        _advance(bank.variances, state, abs(row.time - tally[_LAST_TIME]), state)
    level, swing, pattern, _, _ = _mixture(bank.variances, state, state, row)
    if has_forecast and row.is_trusted:
        _note_bias(bank, tally, row.response, level + swing + pattern + row.offset)
    _condition(bank.variances, state, row, tally[_SCALED_ROWS], is_known_slot)
    tally[_LAST_TIME] = row.time
    tally[_SCALED_ROWS] += is_known_slot
    tally[_learned_at(tally, row.fine)] = 1.0
    return level


@lean_kernel
def run_rows(bank: Bank, rows: np.ndarray, workspace: np.ndarray, forecasts: np.ndarray, levels: np.ndarray) -> None:
    """Forecast the rows of each date, and then learn them. Empty `forecasts` or `levels` leave that half out."""
    forecast_until = 0
    for i in range(len(rows)):
        if len(forecasts) and i >= forecast_until:
            forecast_until = rows[i].date_end
            for k in range(i, forecast_until):
                _forecast(bank, rows[k], workspace, forecasts[k])
        if len(levels):
            levels[i] = _learn(bank, rows[i])
