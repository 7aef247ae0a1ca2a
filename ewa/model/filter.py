"""Exact Bayes for y = f'm + g'u_task + noise, where g is the leading part of the features f.

Given the common coefficients m, a task's deviation u is Gaussian with a mean a + B m and a covariance P, and these
depend on that task's rows alone. Its *state* is the matrix [P | B | a]. Passing a row through the state leaves an
ordinary regression row for m, so tasks may interleave freely. Variances are in units of the noise.

A row enters as a *site*: a response and a weight. For a 0/1 target that is the Laplace approximation of its likelihood.
"""

import math
from typing import NamedTuple

import numpy as np

from ewa.model.design import Design, feature_count, fill_features, fill_tangents
from ewa.model.history import COUNT, FIRST, KEPT, NEXT, RANK, SLOT, TASK, Rows
from samplers.toolkit import LANES, add_scaled, copy_into, dot, full, inline, kernel, lean_kernel, view

_BATCH = 128  # rows handed to BLAS at a time


class Filter(NamedTuple):
    sites: np.ndarray  # (rows, 2)
    states: np.ndarray  # (slots, local features, padded width)
    mean: np.ndarray  # of m
    covariance: np.ndarray
    misfits: np.ndarray  # (tasks, 2): each task's squared errors in units of the noise, and its rows
    dof: float  # of the prior on a task's own noise scale; inf for one noise level
    noise: float
    binary: bool


class _Room(NamedTuple):
    x: np.ndarray
    features: np.ndarray
    line: np.ndarray
    state: np.ndarray


@lean_kernel
def state_width(local: int, features: int) -> int:
    return -(-(local + features + 1) // LANES) * LANES


@kernel
def _room(design: Design, features: int) -> _Room:
    width = state_width(len(design.local), features)
    return _Room(
        np.zeros(len(design.columns)), np.zeros(features), np.zeros(width), np.zeros((len(design.local), width))
    )


@inline
def _reset(design: Design, state: np.ndarray) -> None:
    for k in range(state.size // LANES):
        view(state, 0)[k] = 0.0
    for j in range(len(state)):
        state[j, j] = design.local[j]


@lean_kernel
def _read(state: np.ndarray, features: np.ndarray, line: np.ndarray) -> float:
    """line = [P g | f + B'g | a'g]: the gain, the row for m, and the task's own part of the forecast. Returns g'P g."""
    local, width = state.shape
    for k in range(width // LANES):
        even, odd = full(state, 0.0), full(state, 0.0)
        for j in range(0, local - 1, 2):
            even += features[j] * view(state, j * width)[k]
            odd += features[j + 1] * view(state, (j + 1) * width)[k]
        if local % 2:
            even += features[local - 1] * view(state, (local - 1) * width)[k]
        view(line, 0)[k] = even + odd
    add_scaled(line[local : local + len(features)], 1.0, features)
    return max(dot(features[:local], line), 0.0)


@lean_kernel
def _write(state: np.ndarray, line: np.ndarray, last: int, response: float, variance: float) -> None:
    """Condition on the row that `_read` left in `line`, whose place `last` becomes minus the task's own residual."""
    line[last] -= response
    for j in range(len(state)):
        add_scaled(state[j], -line[j] / variance, line)


@lean_kernel
def _rebuild(
    design: Design, rows: Rows, sites: np.ndarray, task: int, count: int, room: _Room, state: np.ndarray
) -> None:
    """The state after a task's first `count` rows."""
    _reset(design, state)
    i = rows.tasks[task, FIRST] if count else 0
    for _ in range(count):
        fill_features(design, rows.X[i], room.x, room.features)
        variance = _read(state, room.features, room.line) + 1.0 / sites[i, 1]
        _write(state, room.line, len(state) + len(room.features), sites[i, 0], variance)
        i = rows.links[i, NEXT]


@inline
def _task_scale(model: Filter, task: int) -> float:
    if task < 0 or model.dof == math.inf:
        return 1.0
    return (model.dof + model.misfits[task, 0]) / (model.dof + model.misfits[task, 1])


@inline
def _forecast(model: Filter, state: np.ndarray, room: _Room, gain: np.ndarray) -> tuple[float, float, float]:
    """The mean of the row's signal, and its variances from the task's deviation and from m."""
    own = _read(state, room.features, room.line)
    row = room.line[len(state) : len(state) + len(gain)]
    for j in range(len(gain)):
        gain[j] = dot(row, model.covariance[j])
    return room.line[len(state) + len(gain)] + dot(row, model.mean), own, max(dot(row, gain), 0.0)


@inline
def _publish(model: Filter, mean: float, own: float, common: float, scale: float, out: np.ndarray) -> None:
    """A mean and variance of y, or a probability."""
    if model.binary:
        out[0], out[1] = 1.0 / (1.0 + math.exp(-mean / math.sqrt(1.0 + (own + common) * math.pi / 8.0))), 0.0
    else:
        out[0], out[1] = mean, model.noise * (scale * (1.0 + own) + common)


@inline
def logistic_site(signal: float, y: float) -> tuple[float, float]:
    """The response and weight of one Newton step. The weight's floor keeps a badly wrong row from overshooting."""
    p = 1.0 / (1.0 + math.exp(-signal))
    weight = max(p * (1.0 - p), 0.1 * abs(y - p), 1e-6)
    return signal + (y - p) / weight, weight


@inline
def _mode(mean: float, variance: float, y: float) -> float:
    """Of N(mean, variance) times a logistic likelihood. From 0, Newton's method is monotone."""
    signal = 0.0
    for _ in range(12):
        p = 1.0 / (1.0 + math.exp(-signal))
        signal -= (signal - mean - variance * (y - p)) / (1.0 + variance * p * (1.0 - p))
    return signal


@kernel
def learn_rows(design: Design, model: Filter, rows: Rows, y: np.ndarray, out: np.ndarray) -> None:
    """Forecast and then learn the last len(y) rows of the history."""
    room, gain = _room(design, len(model.mean)), np.empty(len(model.mean))
    for k in range(len(y)):
        i = len(rows.X) - len(y) + k
        task, rank = rows.links[i, TASK], rows.links[i, RANK]
        state = model.states[rows.tasks[task, SLOT]] if rank >= KEPT - 1 else room.state
        if rank < KEPT:
            _rebuild(design, rows, model.sites, task, rank, room, state)
        fill_features(design, rows.X[i], room.x, room.features)
        (mean, own, common), scale = _forecast(model, state, room, gain), _task_scale(model, task)
        _publish(model, mean, own, common, scale, out[k])
        response, weight = logistic_site(_mode(mean, own + common, y[k]), y[k]) if model.binary else (y[k], 1.0)
        model.sites[i, 0], model.sites[i, 1] = response, weight
        _write(state, room.line, len(state) + len(gain), response, own + 1.0 / weight)
        variance = scale * (own + 1.0 / weight) + common
        add_scaled(model.mean, (response - mean) / variance, gain)
        for j in range(len(gain)):
            add_scaled(model.covariance[j], -gain[j] / variance, gain)
        model.misfits[task, 0] += scale * (response - mean) ** 2 / (variance * model.noise)
        model.misfits[task, 1] += 1.0


@kernel
def predict_rows(design: Design, model: Filter, rows: Rows, X: np.ndarray, tasks: np.ndarray, out: np.ndarray) -> None:
    """Forecast new rows of these tasks, with -1 for a task never seen."""
    room, gain, built = _room(design, len(model.mean)), np.empty(len(model.mean)), -2
    for k in range(len(X)):
        task = tasks[k]
        count = rows.tasks[task, COUNT] if task >= 0 else 0
        state = model.states[rows.tasks[task, SLOT]] if count >= KEPT else room.state
        if count < KEPT and task != built:
            _rebuild(design, rows, model.sites, task, count, room, state)
            built = task
        fill_features(design, X[k], room.x, room.features)
        mean, own, common = _forecast(model, state, room, gain)
        _publish(model, mean, own, common, _task_scale(model, task), out[k])


@kernel
def common_system(design: Design, model: Filter, rows: Rows, coefficients: np.ndarray) -> tuple[np.ndarray, float]:
    """With every task's deviation integrated out: the Gram matrix of [rows for m, -residual], and the log determinant.

    With each task's `coefficients`, the tangents in theta join the common features. Without, the states are kept.
    """
    local, tangents = len(design.local), design.thetas.size if len(coefficients) else 0
    size = feature_count(design) + tangents
    room, gram, batch = _room(design, size), np.zeros((size + 1, size + 1)), np.zeros((_BATCH, size + 1))
    log_det, filled = 0.0, 0
    for task in range(len(rows.tasks)):
        _reset(design, room.state)
        i, scale = rows.tasks[task, FIRST], _task_scale(model, task)
        while i >= 0:
            fill_features(design, rows.X[i], room.x, room.features)
            if tangents:
                fill_tangents(design, room.x, coefficients[task], room.features)
            variance = _read(room.state, room.features, room.line) + 1.0 / model.sites[i, 1]
            _write(room.state, room.line, local + size, model.sites[i, 0], variance)
            log_det += math.log(variance * model.sites[i, 1])
            root = 1.0 / math.sqrt(scale * variance)
            for j in range(size + 1):
                batch[filled, j] = root * room.line[local + j]
            i, filled = rows.links[i, NEXT], filled + 1
            if filled == _BATCH or (i < 0 and task == len(rows.tasks) - 1):
                add_scaled(gram.ravel(), 1.0, np.dot(batch[:filled].T, batch[:filled]).ravel())
                filled = 0
        if not tangents and rows.tasks[task, SLOT] >= 0:
            copy_into(model.states[rows.tasks[task, SLOT]], room.state)
    return gram, log_det


class Deviations(NamedTuple):
    """The posterior of the tasks' deviations. Sums are over tasks, each in units of its noise scale."""

    coefficients: np.ndarray  # (tasks, local features): common plus deviation
    fitted: np.ndarray  # (rows,)
    squares: np.ndarray  # the sum of the squared posterior means
    determined: np.ndarray  # the sum of 1 - posterior variance/prior variance
    residuals: np.ndarray  # (tasks,) weighted squared residuals
    penalties: np.ndarray  # (tasks,) u'V^-1 u, in the same units


@kernel
def deviations(design: Design, model: Filter, rows: Rows) -> Deviations:
    local, size, tasks = len(design.local), len(model.mean), len(rows.tasks)
    room, deviation = _room(design, size), np.empty(local)
    found = Deviations(
        np.empty((tasks, local)),
        np.empty(len(rows.X)),
        np.zeros(local),
        np.zeros(local),
        np.zeros(tasks),
        np.zeros(tasks),
    )
    for task in range(tasks):
        count, scale = rows.tasks[task, COUNT], _task_scale(model, task)
        state = model.states[rows.tasks[task, SLOT]] if count >= KEPT else room.state
        if count < KEPT:
            _rebuild(design, rows, model.sites, task, count, room, state)
        # Among many tasks, what one task's deviation inherits from the doubt about m is not worth its cost.
        coupling = np.ascontiguousarray(state[:, local : local + size]) if tasks <= 200 else np.empty((0, size))
        spread = np.dot(coupling, model.covariance) if len(coupling) else coupling
        for j in range(local):
            deviation[j] = state[j, local + size] + dot(model.mean, state[j, local:])
            variance = state[j, j] + (dot(spread[j], coupling[j]) / scale if len(coupling) else 0.0)
            found.coefficients[task, j] = model.mean[j] + deviation[j]
            found.squares[j] += deviation[j] ** 2 / scale
            found.determined[j] += max(1.0 - variance / design.local[j], 0.0)
            found.penalties[task] += deviation[j] ** 2 / design.local[j]
        i = rows.tasks[task, FIRST]
        while i >= 0:
            fill_features(design, rows.X[i], room.x, room.features)
            found.fitted[i] = dot(model.mean, room.features) + dot(deviation, room.features)
            found.residuals[task] += model.sites[i, 1] * (model.sites[i, 0] - found.fitted[i]) ** 2
            i = rows.links[i, NEXT]
    return found


@lean_kernel
def logistic_sites(fitted: np.ndarray, y: np.ndarray, weights: np.ndarray, sites: np.ndarray) -> None:
    for i in range(len(y)):
        sites[i, 0], weight = logistic_site(fitted[i], y[i])
        sites[i, 1] = weight * weights[i]
