"""The passes over all rows that a refresh makes."""

import math
from typing import NamedTuple

import numpy as np

from ewa.model.features import Design, feature_count, fill_features, fill_tangents
from ewa.model.history import KEPT, NONE, Lists
from ewa.model.kalman import (
    RESPONSE,
    WEIGHT,
    Filter,
    Workspace,
    new_workspace,
    noise_scale,
    pass_row,
    rebuild,
    reset,
    task_size,
)
from samplers.toolkit import add_scaled, allocating, copy_into, dot, inline, lean_kernel

_BATCH = 256  # rows handed to BLAS at a time
_FEW_TASKS = 200  # among more, what one task's deviation inherits from the doubt about m is not worth its cost


class Deviations(NamedTuple):
    """The posterior of the tasks' deviations. Sums are over tasks, each in units of its noise scale and its size."""

    coefficients: np.ndarray  # (tasks, deviations): common plus deviation
    levels: np.ndarray  # (tasks,): the constant's deviation
    residuals: np.ndarray  # (rows,): the response less the signal, but with the task's level and drift left in
    squares: np.ndarray  # the sum of the squared posterior means
    determined: np.ndarray  # the sum of 1 - posterior variance/prior variance
    penalties: np.ndarray  # (tasks,) u'V^-1 u without the level


def common_system(
    design: Design, model: Filter, lists: Lists, coefficients: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """With every task's deviation integrated out: the Gram matrix of [rows for m, -residual], and the log determinant.

    With each task's `coefficients`, the tangents in theta join the common features. Without, the states are kept.
    """
    size = feature_count.py_func(design) + (0 if coefficients is None else design.thetas.size)
    gram = np.zeros((size + 1, size + 1))
    coefficients = np.empty((0, 0)) if coefficients is None else coefficients
    batch = np.empty((max(_BATCH, size), size + 1))
    workspace = new_workspace(design, size)
    return gram, _add_rows(design, model, lists, coefficients, workspace, batch, np.empty_like(gram), gram)


@allocating
def _multiply(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    """Numba's `dot` needs reference counts. Kept apart here, it does not make the loops over the rows pay for them."""
    np.dot(first, second, out)


@lean_kernel
def _add_rows(
    design: Design,
    model: Filter,
    lists: Lists,
    coefficients: np.ndarray,
    workspace: Workspace,
    batch: np.ndarray,
    product: np.ndarray,
    gram: np.ndarray,
) -> float:
    height = len(workspace.state)
    width = len(gram)
    log_det = 0.0
    filled = 0
    for task in range(len(lists.tasks)):
        reset(design, workspace.state)
        scale = noise_scale(model, task)
        size = task_size(model, task, lists.tasks[task]["count"])
        i = lists.tasks[task].first
        while i != NONE:
            fill_features(design, lists.X[i], lists.rows[i].time, workspace.x, workspace.features)
            if len(coefficients):
                fill_tangents(design, workspace.x, coefficients[task], workspace.features)
            variance = pass_row(design, lists, model.sites, i, workspace, workspace.state)
            log_det += math.log(variance * model.sites[i, WEIGHT])
            root = 1.0 / math.sqrt(scale * variance)
            for j in range(width):
                batch[filled, j] = root * workspace.line[height + j]
            batch[filled, width - 1] /= size
            filled += 1
            i = lists.rows[i].next
            if filled == len(batch) or (i == NONE and task == len(lists.tasks) - 1):
                _multiply(batch[:filled].T, batch[:filled], product)
                for j in range(width):
                    add_scaled(gram[j], 1.0, product[j])
                filled = 0
        if not len(coefficients) and lists.tasks[task].slot != NONE:
            copy_into(model.states[lists.tasks[task].slot], workspace.state)
    return log_det


def deviations(design: Design, model: Filter, lists: Lists) -> Deviations:
    size = len(design.deviation_variances)
    tasks = len(lists.tasks)
    found = Deviations(
        coefficients=np.empty((tasks, size)),
        levels=np.empty(tasks),
        residuals=np.empty(len(lists.X)),
        squares=np.zeros(size),
        determined=np.zeros(size),
        penalties=np.zeros(tasks),
    )
    workspace = new_workspace(design, len(model.mean))
    coupling, spread = np.empty((2, size, len(model.mean)))
    _fill_deviations(design, model, lists, workspace, coupling, spread, np.empty(size), found)
    return found


@lean_kernel
def _fill_deviations(
    design: Design,
    model: Filter,
    lists: Lists,
    workspace: Workspace,
    coupling: np.ndarray,
    spread: np.ndarray,
    deviation: np.ndarray,
    found: Deviations,
) -> None:
    start, end = len(workspace.state), len(workspace.state) + len(model.mean)  # of B within a state
    few_tasks = len(lists.tasks) <= _FEW_TASKS
    for task in range(len(lists.tasks)):
        count = lists.tasks[task]["count"]
        scale = noise_scale(model, task)
        size = task_size(model, task, count)
        state = model.states[lists.tasks[task].slot] if count >= KEPT else workspace.state
        if count < KEPT:
            rebuild(design, lists, model.sites, task, count, workspace, state)
        if few_tasks:
            for j in range(len(deviation)):
                copy_into(coupling[j], state[j, start:end])
            _multiply(coupling, model.covariance, spread)
        for j in range(len(deviation)):
            prior_variance = design.deviation_variances[j]
            variance = state[j, j]
            if few_tasks:
                variance += dot(spread[j], coupling[j]) / scale
            deviation[j] = state[j, end] / size + dot(model.mean, state[j, start:])
            found.coefficients[task, j] = model.mean[j] + deviation[j]
            found.squares[j] += deviation[j] * deviation[j] / scale
            found.determined[j] += max(1.0 - variance / prior_variance, 0.0)
            if j:
                found.penalties[task] += deviation[j] * deviation[j] / prior_variance
        found.levels[task] = deviation[0]
        deviation[0] = 0.0
        _fill_residuals(design, model, lists, workspace, task, deviation, found.residuals)


@inline
def _fill_residuals(
    design: Design,
    model: Filter,
    lists: Lists,
    workspace: Workspace,
    task: int,
    deviation: np.ndarray,
    residuals: np.ndarray,
) -> None:
    size = task_size(model, task, lists.tasks[task]["count"])
    i = lists.tasks[task].first
    while i != NONE:
        fill_features(design, lists.X[i], lists.rows[i].time, workspace.x, workspace.features)
        signal = dot(model.mean, workspace.features) + dot(deviation, workspace.features)
        residuals[i] = model.sites[i, RESPONSE] / size - signal
        i = lists.rows[i].next
