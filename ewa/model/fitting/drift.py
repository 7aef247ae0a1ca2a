"""What is left of a task's rows once the features are explained: residual = level + drift + noise.

A Kalman filter on the level and the drift gives each row's error, and with 16 drifts in its lanes finds the likeliest.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ewa.model.features import Drift
from ewa.model.history import NONE, Lists
from ewa.model.kalman import JUMP, WEIGHT
from samplers.toolkit import LANES, exp, full, inline, lean_kernel, log, view

# A drift is searched for by its log memory, which is 1/(1 - persistence) steps, and its log shock, the variance that
# one step adds in units of the noise.
_FIRST_GRID = np.log([(memory, shock) for memory in (2.5, 15, 300) for shock in (0.002, 0.02, 0.15, 1.0, 8.0)])
_AROUND = np.array([(memory, shock) for memory in (-1.0, 0, 1) for shock in (-1.0, -0.4, 0, 0.4, 1)])
_ZOOMS = (1.0, 0.35)  # the sizes of the grids that are laid around the best so far
_LOWEST, _HIGHEST = np.log([1.5, 1e-5]), np.log([3000, 30])  # a shorter memory cannot be told from the noise
_WORTH_A_DRIFT = 10.0  # in deviance. Its two parameters gain as much by chance once in 150 tries


class Residuals(NamedTuple):
    values: np.ndarray
    sites: np.ndarray
    steps: np.ndarray  # of the clock, since the last row of each row's task
    scales: np.ndarray  # of each task's noise
    level_variance: float  # of a new task, in units of the noise


@inline
def _step(state: tuple[Any, ...], kept: Any, stationary: Any, value: float, weight: float, jump: float) -> Any:
    """One row, on numbers or on lanes. Returns the filter's new state, and the row's error and its variance."""
    level, drift, level_variance, covariance, drift_variance = state
    drift = kept * drift
    covariance = kept * covariance
    drift_variance = stationary + kept * kept * (drift_variance - stationary)
    level_variance = level_variance + jump
    with_level = level_variance + covariance
    with_drift = covariance + drift_variance
    error = value - level - drift
    variance = with_level + with_drift + 1.0 / weight
    level_gain = with_level / variance
    drift_gain = with_drift / variance
    state = (
        level + level_gain * error,
        drift + drift_gain * error,
        level_variance - level_gain * with_level,
        covariance - level_gain * with_drift,
        drift_variance - drift_gain * with_drift,
    )
    return state, error, variance


@lean_kernel
def fill_errors(drift: Drift, residuals: Residuals, lists: Lists, errors: np.ndarray, variances: np.ndarray) -> None:
    """Each row's error given its task's earlier rows, and the variance of that, in units of the task's noise."""
    values = residuals.values
    sites = residuals.sites
    for task in range(len(lists.tasks)):
        state = (0.0, 0.0, residuals.level_variance, 0.0, drift.variance)
        i = lists.tasks[task].first
        while i != NONE:
            kept = drift.persistence if residuals.steps[i] == 1.0 else drift.persistence ** residuals.steps[i]
            state, errors[i], variances[i] = _step(
                state, kept, drift.variance, values[i], sites[i, WEIGHT], sites[i, JUMP]
            )
            i = lists.rows[i].next


@lean_kernel
def _sum_errors(drifts: np.ndarray, residuals: Residuals, lists: Lists, out: np.ndarray) -> None:
    """The weighted squared errors and log determinant, at each lane's persistence, variance and level variance."""
    values = residuals.values
    sites = residuals.sites
    persistence = view(drifts, 0)[0]
    stationary = view(drifts, 0)[1]
    log_persistence = log(persistence + 1e-300)
    zero = full(drifts, 0.0)
    squares = log_det = zero
    for task in range(len(lists.tasks)):
        state = (zero, zero, view(drifts, 0)[2], zero, stationary)
        i = lists.tasks[task].first
        while i != NONE:
            kept = persistence if residuals.steps[i] == 1.0 else exp(residuals.steps[i] * log_persistence)
            state, error, variance = _step(state, kept, stationary, values[i], sites[i, WEIGHT], sites[i, JUMP])
            squares += error * error / (variance * residuals.scales[task])
            log_det += log(variance * sites[i, WEIGHT])
            i = lists.rows[i].next
    view(out, 0)[0] = squares
    view(out, 0)[1] = log_det


def likeliest_drift(present: Drift, residuals: Residuals, lists: Lists, rows: float) -> Drift:
    """Near the present one, if there is one. The noise is profiled out, and the last lane has no drift."""

    def best_of(grid: np.ndarray) -> tuple[np.ndarray, float]:
        grid = np.clip(grid, _LOWEST, _HIGHEST)
        drifts = np.zeros((3, LANES))
        sums = np.empty((2, LANES))
        drifts[:2, :-1] = _as_drift(grid.T)
        drifts[2] = residuals.level_variance * error_variance(*drifts[:2]) / error_variance(*present)
        _sum_errors(drifts, residuals, lists, sums)
        deviances = rows * np.log(sums[0] + 1e-300) + sums[1]
        best = int(deviances[:-1].argmin())
        return grid[best], deviances[-1] - deviances[best]

    if present.variance:
        shock = (1 - present.persistence**2) * present.variance
        best = np.array([-math.log(1 - present.persistence), math.log(shock)])
    else:
        best, gain = best_of(_FIRST_GRID)
        if not gain > _WORTH_A_DRIFT / 2:
            return Drift()
    for zoom in _ZOOMS:
        best, gain = best_of(best + zoom * _AROUND)
    return Drift(*map(float, _as_drift(best))) if gain > _WORTH_A_DRIFT else Drift()


def error_variance(persistence: Any, variance: Any) -> Any:
    """That of a row late in a task, in units of the noise. The rows fix it in y's units, whatever the drift."""
    shock = (1 - persistence**2) * variance
    half = (1 - persistence**2 - shock) / 2
    return 1 + np.sqrt(half**2 + shock) - half


def _as_drift(place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    log_memory, log_shock = place
    persistence = 1 - np.exp(-log_memory)
    return persistence, np.exp(log_shock) / (1 - persistence**2)
