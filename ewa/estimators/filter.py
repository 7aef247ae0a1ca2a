"""Exact Bayes for y = f'm + g'u_task + noise, where g is the leading part of the features f.

Given the common coefficients m, a task's deviation u is Gaussian with a mean a + B m and a covariance P, and these
depend on that task's rows alone. Its *state* is the matrix [P | B | a]. Passing a row through the state leaves an
ordinary regression row for m, so tasks may interleave freely. Variances are in units of the noise.

A row enters as the site that its likelihood gives it: a response and a weight.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ewa.estimators.design import Design, feature_count, fill_features, fill_tangents
from ewa.estimators.history import KEPT, NONE, Lists
from ewa.estimators.likelihoods.base import forecast, site
from samplers.toolkit import LANES, add_scaled, copy_into, dot, full, inline, kernel, lean_kernel, view

RESPONSE, WEIGHT = range(2)  # the columns of the sites
SQUARES, ROWS = range(2)  # and of the misfits
_BATCH = 128  # rows handed to BLAS at a time
_FEW_TASKS = 200  # among more, what one task's deviation inherits from the doubt about m is not worth its cost


class Filter(NamedTuple):
    sites: np.ndarray  # (rows, 2)
    states: np.ndarray  # (slots, deviations, padded width)
    mean: np.ndarray  # of m
    covariance: np.ndarray
    misfits: np.ndarray  # (tasks, 2): each task's squared errors in units of the noise, and its rows
    noise_dof: float  # of the prior on a task's own noise scale; inf for one noise level
    noise: float


class Room(NamedTuple):
    """A kernel's working arrays."""

    x: np.ndarray
    features: np.ndarray
    gain: np.ndarray  # for m
    line: np.ndarray
    state: np.ndarray


class Deviations(NamedTuple):
    """The posterior of the tasks' deviations. Sums are over tasks, each in units of its noise scale."""

    coefficients: np.ndarray  # (tasks, deviations): common plus deviation
    fitted: np.ndarray  # (rows,)
    squares: np.ndarray  # the sum of the squared posterior means
    determined: np.ndarray  # the sum of 1 - posterior variance/prior variance
    residuals: np.ndarray  # (tasks,) weighted squared residuals
    penalties: np.ndarray  # (tasks,) u'V^-1 u, in the same units


def state_shape(deviations: int, features: int) -> tuple[int, int]:
    return deviations, -(-(deviations + features + 1) // LANES) * LANES


def new_room(design: Design, features: int) -> Room:
    shape = state_shape(len(design.deviation_variances), features)
    return Room(
        np.zeros(len(design.clipping.columns)),
        np.zeros(features),
        np.zeros(features),
        np.zeros(shape[1]),
        np.zeros(shape),
    )


@inline
def _reset(design: Design, state: np.ndarray) -> None:
    for k in range(state.size // LANES):
        view(state, 0)[k] = 0.0
    for j in range(len(state)):
        state[j, j] = design.deviation_variances[j]


@lean_kernel
def _read(state: np.ndarray, features: np.ndarray, line: np.ndarray) -> float:
    """line = [P g | f + B'g | a'g]: the gain, the row for m, and the task's own part of the forecast. Returns g'P g."""
    deviations, width = state.shape
    for k in range(width // LANES):
        even = full(state, 0.0)
        odd = full(state, 0.0)
        for j in range(0, deviations - 1, 2):
            even += features[j] * view(state, j * width)[k]
            odd += features[j + 1] * view(state, (j + 1) * width)[k]
        if deviations % 2:
            even += features[deviations - 1] * view(state, (deviations - 1) * width)[k]
        view(line, 0)[k] = even + odd
    add_scaled(line[deviations : deviations + len(features)], 1.0, features)
    return max(dot(features[:deviations], line), 0.0)


@lean_kernel
def _condition(state: np.ndarray, line: np.ndarray, features: int, response: float, variance: float) -> None:
    """On the row that `_read` left in `line`, whose last entry becomes minus the task's own residual."""
    line[len(state) + features] -= response
    for j in range(len(state)):
        add_scaled(state[j], -line[j] / variance, line)


@lean_kernel
def _rebuild(
    design: Design, lists: Lists, sites: np.ndarray, task: int, count: int, room: Room, state: np.ndarray
) -> None:
    """The state after a task's first `count` rows."""
    _reset(design, state)
    i = lists.tasks[task].first if count else NONE
    for _ in range(count):
        fill_features(design, lists.X[i], room.x, room.features)
        variance = _read(state, room.features, room.line) + 1.0 / sites[i, WEIGHT]
        _condition(state, room.line, len(room.features), sites[i, RESPONSE], variance)
        i = lists.rows[i].next


@inline
def _noise_scale(model: Filter, task: int) -> float:
    if task == NONE or model.noise_dof == math.inf:
        return 1.0
    return (model.noise_dof + model.misfits[task, SQUARES]) / (model.noise_dof + model.misfits[task, ROWS])


@lean_kernel
def _signal(model: Filter, state: np.ndarray, room: Room) -> tuple[float, float, float]:
    """The mean of the row's signal, and its variances from the task's deviation and from m. Writes the gain for m."""
    gain = room.gain
    own = _read(state, room.features, room.line)
    row = room.line[len(state) : len(state) + len(gain)]
    for j in range(len(gain)):
        gain[j] = dot(row, model.covariance[j])
    return room.line[len(state) + len(gain)] + dot(row, model.mean), own, max(dot(row, gain), 0.0)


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
            _rebuild(design, lists, model.sites, task, rank, room, state)
        fill_features(design, lists.X[i], room.x, room.features)
        mean, own, common = _signal(model, state, room)
        scale = _noise_scale(model, task)
        out[k, 0], out[k, 1] = forecast(rule, mean, own + common, model.noise * (scale * (1.0 + own) + common))

        response, weight = site(rule, mean, own + common, y[k])
        model.sites[i, RESPONSE] = response
        model.sites[i, WEIGHT] = weight
        _condition(state, room.line, len(gain), response, own + 1.0 / weight)
        error = response - mean
        variance = scale * (own + 1.0 / weight) + common
        add_scaled(model.mean, error / variance, gain)
        for j in range(len(gain)):
            add_scaled(model.covariance[j], -gain[j] / variance, gain)
        model.misfits[task, SQUARES] += scale * (error * error) / (variance * model.noise)
        model.misfits[task, ROWS] += 1.0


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
    """The means and variances of new rows of these tasks."""
    for k in range(len(X)):
        task = tasks[k]
        count = 0 if task == NONE else lists.tasks[task]["count"]
        state = model.states[lists.tasks[task].slot] if count >= KEPT else room.state
        if count < KEPT and (k == 0 or task != tasks[k - 1]):
            _rebuild(design, lists, model.sites, task, count, room, state)
        fill_features(design, X[k], room.x, room.features)
        mean, own, common = _signal(model, state, room)
        scale = _noise_scale(model, task)
        out[k, 0], out[k, 1] = forecast(rule, mean, own + common, model.noise * (scale * (1.0 + own) + common))


def common_system(
    design: Design, model: Filter, lists: Lists, coefficients: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """With every task's deviation integrated out: the Gram matrix of [rows for m, -residual], and the log determinant.

    With each task's `coefficients`, the tangents in theta join the common features. Without, the states are kept.
    """
    size = feature_count.py_func(design) + (0 if coefficients is None else design.thetas.size)
    gram = np.zeros((size + 1, size + 1))
    coefficients = np.empty((0, 0)) if coefficients is None else coefficients
    batch = np.zeros((_BATCH, size + 1))
    return gram, _add_rows(design, model, lists, coefficients, new_room(design, size), batch, gram)


@kernel
def _add_rows(
    design: Design,
    model: Filter,
    lists: Lists,
    coefficients: np.ndarray,
    room: Room,
    batch: np.ndarray,
    gram: np.ndarray,
) -> float:
    deviations, size = len(room.state), len(room.features)
    log_det = 0.0
    filled = 0
    for task in range(len(lists.tasks)):
        _reset(design, room.state)
        scale = _noise_scale(model, task)
        i = lists.tasks[task].first
        while i != NONE:
            fill_features(design, lists.X[i], room.x, room.features)
            if len(coefficients):
                fill_tangents(design, room.x, coefficients[task], room.features)
            variance = _read(room.state, room.features, room.line) + 1.0 / model.sites[i, WEIGHT]
            _condition(room.state, room.line, size, model.sites[i, RESPONSE], variance)
            log_det += math.log(variance * model.sites[i, WEIGHT])
            root = 1.0 / math.sqrt(scale * variance)
            for j in range(size + 1):
                batch[filled, j] = root * room.line[deviations + j]
            filled += 1
            i = lists.rows[i].next
            if filled == _BATCH or (i == NONE and task == len(lists.tasks) - 1):
                product = np.dot(batch[:filled].T, batch[:filled])
                for j in range(size + 1):
                    add_scaled(gram[j], 1.0, product[j])
                filled = 0
        if not len(coefficients) and lists.tasks[task].slot != NONE:
            copy_into(model.states[lists.tasks[task].slot], room.state)
    return log_det


def deviations(design: Design, model: Filter, lists: Lists) -> Deviations:
    size, tasks = len(design.deviation_variances), len(lists.tasks)
    found = Deviations(
        coefficients=np.empty((tasks, size)),
        fitted=np.empty(len(lists.X)),
        squares=np.zeros(size),
        determined=np.zeros(size),
        residuals=np.zeros(tasks),
        penalties=np.zeros(tasks),
    )
    _fill_deviations(design, model, lists, new_room(design, len(model.mean)), np.empty(size), found)
    return found


@kernel
def _fill_deviations(
    design: Design, model: Filter, lists: Lists, room: Room, deviation: np.ndarray, found: Deviations
) -> None:
    start, end = len(deviation), len(deviation) + len(model.mean)  # of B within a state
    few_tasks = len(lists.tasks) <= _FEW_TASKS
    coupling = np.empty((len(deviation), len(model.mean)))
    spread = np.empty((len(deviation), len(model.mean)))
    for task in range(len(lists.tasks)):
        count = lists.tasks[task]["count"]
        scale = _noise_scale(model, task)
        state = model.states[lists.tasks[task].slot] if count >= KEPT else room.state
        if count < KEPT:
            _rebuild(design, lists, model.sites, task, count, room, state)
        if few_tasks:
            for j in range(len(deviation)):
                copy_into(coupling[j], state[j, start:end])
            np.dot(coupling, model.covariance, spread)
        for j in range(len(deviation)):
            prior_variance = design.deviation_variances[j]
            variance = state[j, j]
            if few_tasks:
                variance += dot(spread[j], coupling[j]) / scale
            deviation[j] = state[j, end] + dot(model.mean, state[j, start:])
            found.coefficients[task, j] = model.mean[j] + deviation[j]
            found.squares[j] += deviation[j] * deviation[j] / scale
            found.determined[j] += max(1.0 - variance / prior_variance, 0.0)
            found.penalties[task] += deviation[j] * deviation[j] / prior_variance
        i = lists.tasks[task].first
        while i != NONE:
            fill_features(design, lists.X[i], room.x, room.features)
            found.fitted[i] = dot(model.mean, room.features) + dot(deviation, room.features)
            residual = model.sites[i, RESPONSE] - found.fitted[i]
            found.residuals[task] += model.sites[i, WEIGHT] * residual * residual
            i = lists.rows[i].next
