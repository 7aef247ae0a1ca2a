"""Forecasting and learning row by row, between two refreshes."""

import math
from typing import Any

import numpy as np

from ewa.model.features import Design, doubt_beyond, extend, fill_clipped
from ewa.model.history import KEPT, NONE, Lists
from ewa.model.kalman import (
    FALL,
    JUMP,
    LAST_SCORE,
    LOUDNESS,
    RESPONSE,
    RISE,
    ROWS,
    SIZE,
    SQUARES,
    TRUST,
    WEIGHT,
    Filter,
    Room,
    condition,
    noise_scale,
    read,
    rebuild,
    task_size,
)
from ewa.model.likelihoods.base import forecast, site
from ewa.model.outliers import COUNTS_AS
from samplers.toolkit import add_scaled, dot, inline, lean_kernel, subroutine

# A step is found by Page's CUSUM of the errors, in standard deviations. Each adds what it has above the allowance, and
# 3.5 at most: so a large step takes three rows, and two wild rows in a row are no step.
_ALLOWANCE, _MOST_ADDED, _ALARM = 1.5, 3.5, 8.0
_LONGEST_JUMP = 1e10  # a variance in units of the noise. With more, the state loses its precision
_LOUDNESS_ROWS = 20  # that a task's recent noise is averaged over. Noise that grows tenfold is ordinary within as many
_SIZED_ROWS = 2  # before which a structure that needs a task's size gives no forecast


@subroutine
def _signal(model: Filter, state: np.ndarray, room: Room) -> tuple[float, float, float, float]:
    """The means and then the variances of the signal's two parts: the task's own, and m's. Writes the gain for m."""
    gain = room.gain
    own = read(state, room.features, room.line)
    row = room.line[len(state) : len(state) + len(gain)]
    for j in range(len(gain)):
        gain[j] = dot(row, model.covariance[j])
    return room.line[len(state) + len(gain)], dot(row, model.mean), own, max(dot(row, gain), 0.0)


@inline
def _signal_and_doubt(
    design: Design, model: Filter, state: np.ndarray, room: Room, row: np.ndarray, size: float
) -> tuple[tuple[float, float, float, float], float]:
    beyond = fill_clipped(design, row, room.x, room.features)
    signal = clipped = _signal(model, state, room)
    doubt = 0.0
    if beyond:
        extend(design, row, room.features)
        signal = _signal(model, state, room)
        doubt = doubt_beyond(design, row, (signal[0] - clipped[0]) / size + signal[1] - clipped[1])
    return signal, doubt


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


@inline
def _watch(tally: np.ndarray, score: float) -> bool:
    """Follow a task's errors, in standard deviations. Returns whether its level has made a step.

    Its loudness is the variance of its recent errors, less 1. Taken from successive differences, it ignores a step.
    """
    loudness = 1.0 + max(tally[LOUDNESS], 0.0)
    change = min((score - tally[LAST_SCORE]) ** 2 / 2, COUNTS_AS**2 * loudness)
    tally[LOUDNESS] += (change - 1.0 - tally[LOUDNESS]) / _LOUDNESS_ROWS
    tally[LAST_SCORE] = score
    score /= math.sqrt(loudness)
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
    loudness = 1.0 + max(tally[LOUDNESS], 0.0)
    score = error / max(math.sqrt(variance), grain)
    if _watch(tally, score):
        return 1.0, min(error * error / noise, _LONGEST_JUMP)
    if score * score > model.fence**2 * loudness:
        return COUNTS_AS**2 * loudness * noise / (error * error), 0.0
    return 1.0, 0.0


@lean_kernel
def learn_rows(
    rule: Any, design: Design, model: Filter, lists: Lists, room: Room, y: np.ndarray, out: np.ndarray
) -> None:
    """Forecast and then learn the last len(y) rows of the history. `out` receives their means and variances."""
    gain = room.gain
    for k in range(len(y)):
        i = len(lists.X) - len(y) + k
        task, rank = lists.rows[i].task, lists.rows[i].rank
        state = model.states[lists.tasks[task].slot] if rank >= KEPT - 1 else room.state
        if rank < KEPT:
            rebuild(design, lists, model.sites, task, rank, room, state)
        scale, size = noise_scale(model, task), task_size(model, task, rank)
        signal, doubt = _signal_and_doubt(design, model, state, room, lists.X[i], size)
        _write_forecast(rule, model, task, rank, signal, doubt, out[k])

        own_mean, common_mean, own, common = signal
        response, weight = site(rule, own_mean + common_mean, own + common, y[k])
        trust, jump = 1.0, 0.0
        if model.fence < math.inf and not math.isnan(out[k, 0]):
            variance = model.noise * (scale * (1.0 + own) + common)
            trust, jump = _judge(model, task, (response - out[k, 0]) / size, variance, model.grain / size)
        if jump:
            state[0, 0] += jump
            own_mean, common_mean, own, common = _signal(model, state, room)
        model.tallies[task, SIZE] += (abs(response) if trust == 1.0 else size) + (0.0 if rank else model.least_size)
        weight *= trust
        model.sites[i, RESPONSE] = response
        model.sites[i, WEIGHT] = weight
        model.sites[i, JUMP] = jump
        model.sites[i, TRUST] = trust

        condition(design, state, room, response, own + 1.0 / weight)
        error = (response - own_mean) / task_size(model, task, rank + 1) - common_mean
        variance = scale * (own + 1.0 / weight) + common
        add_scaled(model.mean, error / variance, gain)
        for j in range(len(gain)):
            add_scaled(model.covariance[j], -gain[j] / variance, gain)
        model.tallies[task, SQUARES] += scale * (error * error) / (variance * model.noise)
        model.tallies[task, ROWS] += 1.0


@lean_kernel
def predict_rows(
    rule: Any,
    design: Design,
    model: Filter,
    lists: Lists,
    room: Room,
    X: np.ndarray,
    tasks: np.ndarray,
    out: np.ndarray,
) -> None:
    """The means and variances of new rows, each as the next of its task."""
    for k in range(len(X)):
        task = tasks[k]
        count = 0 if task == NONE else lists.tasks[task]["count"]
        state = model.states[lists.tasks[task].slot] if count >= KEPT else room.state
        if count < KEPT and (k == 0 or task != tasks[k - 1]):
            rebuild(design, lists, model.sites, task, count, room, state)
        signal, doubt = _signal_and_doubt(design, model, state, room, X[k], task_size(model, task, count))
        _write_forecast(rule, model, task, count, signal, doubt, out[k])
