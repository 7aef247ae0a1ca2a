"""One task's Kalman filter for y = f'm + g'u + drift + noise, where g is the leading part of the features f.

Given the common coefficients m, a task's deviation u and its drift are Gaussian with a mean a + B m and a covariance P,
and these depend on that task's rows alone. Its *state* is the matrix [P | B | a], whose last row is the drift's.
The drift advances by the time that has elapsed before each row.
Passing a row through the state leaves an ordinary regression row for m, so tasks may interleave freely. Variances are
in units of the noise.

A row enters as its *site*: the response and the weight that its likelihood gives it, and the variance of a *jump* that
the task's level made just before it. The weight includes the *trust*, which is below 1 for an outlier.
"""

import math
from typing import NamedTuple

import numpy as np

from ewa.model.features import Design, fill_features
from ewa.model.history import NONE, Lists
from ewa.model.seasons import HARMONICS
from samplers.toolkit import LANES, add_scaled, dot, full, inline, lean_kernel, subroutine, view

RESPONSE, WEIGHT, JUMP, TRUST = range(SITE_COLUMNS := 4)
# A task's tallies: its squared errors in units of the noise, its rows, its summed |y|, and its watch for steps.
SQUARES, ROWS, SIZE, LAST_SCORE, VOLATILITY, RISE, FALL = range(TALLY_COLUMNS := 7)


class Filter(NamedTuple):
    sites: np.ndarray  # (rows, SITE_COLUMNS)
    states: np.ndarray  # (slots, deviations + 1, padded width)
    mean: np.ndarray  # of m
    covariance: np.ndarray
    tallies: np.ndarray  # (tasks, TALLY_COLUMNS)
    noise_dof: float  # of the prior on a task's own noise scale; inf for one noise level
    noise: float
    threshold: float  # standard deviations, beyond which a new row is an outlier; inf where none can be
    grain: float  # of the responses
    least_size: float  # of a new task; 0 where tasks have no size


class Workspace(NamedTuple):
    """A kernel's working arrays."""

    x: np.ndarray  # the standardised row. A seasonal structure, which has no index, first writes its harmonics there
    features: np.ndarray
    gain: np.ndarray  # for m
    line: np.ndarray
    state: np.ndarray


def state_shape(deviations: int, features: int) -> tuple[int, int]:
    return deviations + 1, -(-(deviations + 1 + features + 1) // LANES) * LANES


def new_workspace(design: Design, features: int) -> Workspace:
    shape = state_shape(len(design.deviation_variances), features)
    return Workspace(
        np.zeros(max(len(design.clipping.columns), HARMONICS if len(design.harmonics) else 0)),
        np.zeros(features),
        np.zeros(features),
        np.zeros(shape[1]),
        np.zeros(shape),
    )


@inline
def noise_scale(model: Filter, task: int) -> float:
    if task == NONE or model.noise_dof == math.inf:
        return 1.0
    return (model.noise_dof + model.tallies[task, SQUARES]) / (model.noise_dof + model.tallies[task, ROWS])


@inline
def task_size(model: Filter, task: int, rows: int) -> float:
    """What multiplies the signal and the noise of a task with this many rows."""
    return model.tallies[task, SIZE] / rows if model.least_size and rows else 1.0


@inline
def reset(design: Design, state: np.ndarray) -> None:
    for k in range(state.size // LANES):
        view(state, 0)[k] = 0.0
    last = len(state) - 1
    for j in range(last):
        state[j, j] = design.deviation_variances[j]
    state[last, last] = design.drift.variance


@lean_kernel
def read(state: np.ndarray, features: np.ndarray, kept: float, line: np.ndarray) -> float:
    """line = [P g | f + B'g | a'g]: the gain, the row for m, and the task's own part of the forecast. Returns g'P g.

    The drift's feature is `kept`, the share of it that lasts until the row.
    """
    height, width = state.shape
    deviations = height - 1
    for k in range(width // LANES):
        even = kept * view(state, deviations * width)[k]
        odd = full(state, 0.0)
        for j in range(0, deviations - 1, 2):
            even += features[j] * view(state, j * width)[k]
            odd += features[j + 1] * view(state, (j + 1) * width)[k]
        if deviations % 2:
            even += features[deviations - 1] * view(state, (deviations - 1) * width)[k]
        view(line, 0)[k] = even + odd
    add_scaled(line[height : height + len(features)], 1.0, features)
    return max(dot(features[:deviations], line) + kept * line[deviations], 0.0)


@inline
def drift_kept(design: Design, elapsed: float) -> float:
    """The share of the drift that lasts so long. Without a clock or a time, a row is one step after the last."""
    if not (design.drift.variance and design.step) or math.isnan(elapsed):
        return design.drift.persistence
    return design.drift.persistence ** (abs(elapsed) / design.step)


@inline
def advance(design: Design, state: np.ndarray, elapsed: float) -> None:
    """Let the drift run for this time."""
    if design.drift.variance:
        kept = drift_kept(design, elapsed)
        last = len(state) - 1
        for k in range(state.shape[1] // LANES):
            view(state[last], 0)[k] = kept * view(state[last], 0)[k]
        for j in range(len(state)):
            state[j, last] *= kept
        state[last, last] += (1.0 - kept * kept) * design.drift.variance


@subroutine
def condition(state: np.ndarray, workspace: Workspace, response: float, variance: float) -> None:
    """On the row that `read` left in the line, whose last entry becomes minus the task's own residual."""
    line = workspace.line
    inverse = 1.0 / variance
    line[len(state) + len(workspace.features)] -= response
    for j in range(len(state)):
        add_scaled(state[j], -line[j] * inverse, line)


@inline
def pass_row(design: Design, lists: Lists, sites: np.ndarray, i: int, workspace: Workspace, state: np.ndarray) -> float:
    """Condition on row i, whose features are in the workspace. Returns its variance."""
    advance(design, state, lists.rows[i].elapsed)
    state[0, 0] += sites[i, JUMP]
    variance = read(state, workspace.features, 1.0, workspace.line) + 1.0 / sites[i, WEIGHT]
    condition(state, workspace, sites[i, RESPONSE], variance)
    return variance


@subroutine
def rebuild(
    design: Design, lists: Lists, sites: np.ndarray, task: int, count: int, workspace: Workspace, state: np.ndarray
) -> None:
    """The state after a task's first `count` rows."""
    reset(design, state)
    i = lists.tasks[task].first if count else NONE
    for _ in range(count):
        fill_features(design, lists.X[i], lists.rows[i].time, workspace.x, workspace.features)
        pass_row(design, lists, sites, i, workspace, state)
        i = lists.rows[i].next
