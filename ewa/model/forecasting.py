"""Forecasting and learning row by row, between two refreshes."""

import math
from typing import Any, NamedTuple

import numpy as np

from ewa.model.features import Design, doubt_beyond, extend, fill_clipped
from ewa.model.history import KEPT, Lists
from ewa.model.kalman import (
    FALL,
    JUMP,
    LAST_SCORE,
    RESPONSE,
    RISE,
    ROWS,
    SIZE,
    SQUARES,
    TRUST,
    VOLATILITY,
    WEIGHT,
    Filter,
    Workspace,
    advance,
    condition,
    drift_kept,
    noise_scale,
    read,
    rebuild,
    task_size,
)
from ewa.model.likelihoods.base import forecast, site
from ewa.model.outliers import COUNTS_AS
from samplers.toolkit import add_scaled, dot, inline, lean_kernel, subroutine

# A step is found by Page's CUSUM of the errors, in standard deviations. Each adds what it has above the allowance, and
# 3.5 at most: so a large step takes three rows, and two outliers in a row are no step.
_ALLOWANCE = 1.5
_MOST_ADDED = 3.5
_ALARM = 8.0
_LONGEST_JUMP = 1e10  # a variance in units of the noise. With more, the state loses its precision
_VOLATILITY_ROWS = (
    20  # that a task's recent noise is averaged over. Noise that grows tenfold is ordinary within as many
)
_SIZED_ROWS = 2  # before which a structure that needs a task's size gives no forecast


class Queries(NamedTuple):
    """Rows to forecast."""

    X: np.ndarray
    times: np.ndarray  # NaN if unknown
    tasks: np.ndarray
    counts: np.ndarray  # of the rows that each one's task has had
    elapsed: np.ndarray  # since the last of those


class Arrivals(NamedTuple):
    """The history's last rows, which are about to be learned."""

    queries: Queries  # each as it stands before any row of its date is learned
    date_ends: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    is_rare: np.ndarray  # whether a rare value of a feature explains a y that would else be an outlier


@subroutine
def _signal(model: Filter, state: np.ndarray, workspace: Workspace, kept: float) -> tuple[float, float, float, float]:
    """The means and then the variances of the signal's two parts: the task's own, and m's. Writes the gain for m."""
    gain = workspace.gain
    own = read(state, workspace.features, kept, workspace.line)
    row = workspace.line[len(state) : len(state) + len(gain)]
    for j in range(len(gain)):
        gain[j] = dot(row, model.covariance[j])
    return workspace.line[len(state) + len(gain)], dot(row, model.mean), own, max(dot(row, gain), 0.0)


@inline
def _write_forecast(
    rule: Any, model: Filter, task: int, rows: int, signal: tuple[float, ...], doubt: float, out: np.ndarray
) -> None:
    own_mean, common_mean, own, common = signal
    size = task_size(model, task, rows)
    noisy = model.noise * (noise_scale(model, task) * (1.0 + own) + common) + doubt * doubt
    out[0], out[1] = forecast(rule, own_mean + size * common_mean, own + common, size * size * noisy)
    if model.least_size and rows < _SIZED_ROWS:
        out[0] = out[1] = math.nan


@subroutine
def _forecast_rows(
    rule: Any,
    design: Design,
    model: Filter,
    lists: Lists,
    workspace: Workspace,
    queries: Queries,
    rows: tuple[int, int],
    out: np.ndarray,
) -> None:
    for k in range(rows[0], rows[1]):
        task = queries.tasks[k]
        count = queries.counts[k]
        state = model.states[lists.tasks[task].slot] if count >= KEPT else workspace.state
        if count < KEPT and (k == rows[0] or task != queries.tasks[k - 1]):
            rebuild(design, lists, model.sites, task, count, workspace, state)
        kept = drift_kept(design, queries.elapsed[k])
        doubt = 0.0
        is_beyond = fill_clipped(design, queries.X[k], queries.times[k], workspace.x, workspace.features)
        signal = clipped = _signal(model, state, workspace, kept)
        if is_beyond:
            extend(design, queries.X[k], workspace.features, np.bool_(True))
            signal = _signal(model, state, workspace, kept)
            effect = (signal[0] - clipped[0]) / task_size(model, task, count) + signal[1] - clipped[1]
            doubt = doubt_beyond(design, queries.X[k], effect)
        own = signal[2] + (1.0 - kept * kept) * design.drift.variance
        _write_forecast(rule, model, task, count, (signal[0], signal[1], own, signal[3]), doubt, out[k])


@lean_kernel
def predict_rows(
    rule: Any, design: Design, model: Filter, lists: Lists, workspace: Workspace, queries: Queries, out: np.ndarray
) -> None:
    """Write the means and variances of rows that are not learned."""
    _forecast_rows(rule, design, model, lists, workspace, queries, (np.int64(0), len(out)), out)


@inline
def _watch(tally: np.ndarray, score: float) -> bool:
    """Follow a task's errors, in standard deviations. Returns whether its level has made a step.

    Its volatility is the variance of its recent errors, less 1. Taken from successive differences, it ignores a step.
    """
    volatility = 1.0 + max(tally[VOLATILITY], 0.0)
    change = min((score - tally[LAST_SCORE]) ** 2 / 2, COUNTS_AS**2 * volatility)
    tally[VOLATILITY] += (change - 1.0 - tally[VOLATILITY]) / _VOLATILITY_ROWS
    tally[LAST_SCORE] = score
    score /= math.sqrt(volatility)
    tally[RISE] = max(tally[RISE] + min(score - _ALLOWANCE, _MOST_ADDED), 0.0)
    tally[FALL] = max(tally[FALL] + min(-score - _ALLOWANCE, _MOST_ADDED), 0.0)
    if max(tally[RISE], tally[FALL]) < _ALARM:
        return False
    tally[RISE] = tally[FALL] = tally[LAST_SCORE] = 0.0
    return True


@inline
def _judge(model: Filter, task: int, error: float, variance: float, grain: float) -> tuple[float, float]:
    """A new row's trust and jump, from its error and the variance that was forecast."""
    tally = model.tallies[task]
    noise = model.noise * noise_scale(model, task)
    volatility = 1.0 + max(tally[VOLATILITY], 0.0)
    score = error / max(math.sqrt(variance), grain)
    if _watch(tally, score):
        return 1.0, min(error * error / noise, _LONGEST_JUMP)
    if score * score > model.threshold**2 * volatility:
        return COUNTS_AS**2 * volatility * noise / (error * error), 0.0
    return 1.0, 0.0


@lean_kernel
def learn_rows(
    rule: Any, design: Design, model: Filter, lists: Lists, workspace: Workspace, new: Arrivals, out: np.ndarray
) -> None:
    """Forecast the rows of each date, and then learn them. `out` receives their means and variances."""
    gain = workspace.gain
    forecast_until = 0
    for k in range(len(new.y)):
        i = len(lists.X) - len(new.y) + k
        task = lists.rows[i].task
        rank = lists.rows[i].rank
        is_beyond = fill_clipped(design, lists.X[i], lists.rows[i].time, workspace.x, workspace.features)
        # A row that is alone in its date, and within the range, gets its forecast from the work of learning it.
        uses_workspace = k >= forecast_until and (is_beyond or new.date_ends[k] > k + 1)
        if uses_workspace:
            forecast_until = new.date_ends[k]
            _forecast_rows(rule, design, model, lists, workspace, new.queries, (k, forecast_until), out)
        state = model.states[lists.tasks[task].slot] if rank >= KEPT - 1 else workspace.state
        if rank < KEPT:
            rebuild(design, lists, model.sites, task, rank, workspace, state)
        if uses_workspace or rank < KEPT:
            fill_clipped(design, lists.X[i], lists.rows[i].time, workspace.x, workspace.features)
        if is_beyond:
            extend(design, lists.X[i], workspace.features, np.bool_(False))
        advance(design, state, lists.rows[i].elapsed)
        signal = own_mean, common_mean, own, common = _signal(model, state, workspace, 1.0)
        if k >= forecast_until:
            _write_forecast(rule, model, task, rank, signal, 0.0, out[k])

        scale = noise_scale(model, task)
        size = task_size(model, task, rank)
        response, weight = site(rule, own_mean + common_mean, (own + common) * new.weights[k], new.y[k])
        trust = 1.0
        jump = 0.0
        if model.threshold < math.inf and not (new.is_rare[k] or (model.least_size and rank < _SIZED_ROWS)):
            variance = model.noise * (scale * (1.0 / min(new.weights[k], 1.0) + own) + common)
            error = (response - own_mean) / size - common_mean
            trust, jump = _judge(model, task, error, variance, model.grain / size)
        if jump:
            state[0, 0] += jump
            own_mean, common_mean, own, common = _signal(model, state, workspace, 1.0)
        model.tallies[task, SIZE] += (abs(response) if trust == 1.0 else size) + (0.0 if rank else model.least_size)
        weight *= trust * new.weights[k]
        model.sites[i, RESPONSE] = response
        model.sites[i, WEIGHT] = weight
        model.sites[i, JUMP] = jump
        model.sites[i, TRUST] = trust

        condition(state, workspace, response, own + 1.0 / weight)
        error = (response - own_mean) / task_size(model, task, rank + 1) - common_mean
        variance = scale * (own + 1.0 / weight) + common
        add_scaled(model.mean, error / variance, gain)
        for j in range(len(gain)):
            add_scaled(model.covariance[j], -gain[j] / variance, gain)
        model.tallies[task, SQUARES] += scale * (error * error) / (variance * model.noise)
        model.tallies[task, ROWS] += new.weights[k]
