"""Task losses under the squared loss, with their slopes in each row's features. Each lane has its own theta.

A state holds the coefficients' mean beta and the lower triangle of their covariance P. With the noise variance
1/(2 zeta), and phi_i the dictionary's values at row i:

- n times the mix loss has the slope 2 P phi_i - 2 (y_i - beta . phi_i) beta in phi_i, under the law after all the rows.
- Row j's prediction beta_j . phi_j has the slope g_j (y_i - beta_j . phi_i) - beta_j (g_j . phi_i) in an earlier phi_i,
  where g_j = 2 zeta P_j phi_j. So one pass backwards sums what all later rows make of each.

For a ball, beta and P are those of its Gaussian fit, and the slopes are only near. That is enough to steer by
under the mix loss. Under the prequential one they can be far off where the ball binds.
"""

from typing import Any

import numpy as np

from ewa.kernels.factorisation import eliminate, fill_inverse
from ewa.paper.additive import AdditiveBasis, to_feature_slopes
from ewa.paper.dictionaries import fill_basis
from ewa.paper.mix_loss import fill_system
from ewa.paper.propagation import BallRule, fit_ball
from ewa.paper.rules import OTHER_PARTS, KalmanRule, spread, update
from samplers.toolkit import LaneArray, Lanes, convert, dispatched, full, implements, lean_kernel, scratch, view


@dispatched
def _fit_links(rule: Any, size: Any, start: np.ndarray, shift: float, system: LaneArray, state: LaneArray) -> Lanes:
    """Write the state after a task whose b and G are in `system`. Returns n times its mix loss, less y'y."""


@implements(_fit_links, KalmanRule)
def _fit_gaussian(rule: Any, size: Any, start: np.ndarray, shift: float, system: LaneArray, state: LaneArray) -> Lanes:
    S = len(size)
    noise = 0.5 / rule.zeta
    gram = scratch(system, size, size)
    vector = scratch(system, size, 1)
    for j in range(S):
        vector[j] = system[j]
        for k in range(j + 1):
            gram[j * S + k] = system[S + j * S + k]
    vector[0] = vector[0] - rule.ridge[0] * shift
    explained, log_det = eliminate(size, rule.ridge, gram, vector)
    fill_inverse(size, gram, vector, noise, state)
    return rule.ridge[0] * shift**2 - explained + log_det * noise


@implements(_fit_links, BallRule)
def _fit_in_ball(rule: Any, size: Any, start: np.ndarray, shift: float, system: LaneArray, state: LaneArray) -> Lanes:
    S = len(size)
    for j in range(S):
        system[j] = 2.0 * rule.zeta * system[j]
        for k in range(j + 1):
            system[S + j * S + k] = 2.0 * rule.zeta * system[S + j * S + k]
    return (rule.log_volume - fit_ball(size, rule.radius, start, system, state)) * (1.0 / rule.zeta)


@lean_kernel
def mix_slopes(
    rule: Any, basis: AdditiveBasis, start: np.ndarray, tasks: Any, workspace: np.ndarray, out: np.ndarray
) -> None:
    """Add the tasks' weighted losses to `out`, and replace the basis's features by their slopes."""
    S = len(basis.size)
    narrow_like = basis.features
    gram = scratch(out, basis.size, basis.size)
    vector = scratch(out, basis.size, 1)
    system = scratch(out, basis.size + (0,), basis.size)
    state = scratch(out, basis.size + OTHER_PARTS, basis.size)
    narrow = scratch(narrow_like, basis.size + (0,), basis.size)
    phi = scratch(narrow_like, basis.size, 1)
    pulls = scratch(narrow_like, basis.size, 1)
    for block in range(len(basis.features)):
        first = 0
        for task in tasks.table:
            rows = slice(first, first + task.rows)
            fill_system(basis, workspace[0, :0], tasks.X[rows], tasks.y[rows], (block, first), gram, vector)
            for j in range(S):
                system[j] = vector[j]
                for k in range(j + 1):
                    system[S + j * S + k] = gram[j * S + k]
            loss = task.squares + _fit_links(rule, basis.size, start, task.shift, system, state)
            view(out, 0)[block] = view(out, 0)[block] + task.weight * loss
            for j in range(S):
                narrow[j] = convert(state[j], narrow)
                for k in range(j + 1):
                    narrow[S + j * S + k] = convert(state[S + j * S + k], narrow)
            for i in range(first, first + task.rows):
                residual = full(phi, tasks.y[i])
                fill_basis(basis, residual, block, i, phi)
                spread(basis.size, narrow, phi, pulls)
                for j in range(S):
                    residual -= narrow[j] * phi[j]
                for j in range(S):
                    pulls[j] = pulls[j] - residual * narrow[j]
                to_feature_slopes(basis, block, i, pulls, 2.0 * task.weight)
            first += task.rows


@lean_kernel
def prequential_slopes(
    rule: Any, basis: AdditiveBasis, start: np.ndarray, tasks: Any, workspace: np.ndarray, out: np.ndarray
) -> None:
    """As `mix_slopes`. `workspace` (rows, 2 size + 1, LANES) keeps each row's beta, its P phi and its error."""
    S = len(basis.size)
    like = basis.features
    state = scratch(like, basis.size + OTHER_PARTS, basis.size)
    later = scratch(like, basis.size + (0,), basis.size)  # sums over later rows: of e g, and of e (g beta' + beta g')
    phi = scratch(like, basis.size, 1)
    pulls = scratch(like, basis.size, 1)
    for block in range(len(basis.features)):
        first = 0
        for task in tasks.table:
            for k in range(len(start)):
                state[k] = start[k]
            state[0] = -task.shift
            losses = full(out, 0.0)
            for i in range(task.rows):
                kept = view(workspace[i], 0)
                y = full(phi, tasks.y[first + i])
                prediction = full(phi, 0.0)
                fill_basis(basis, y, block, first + i, phi)
                spread(basis.size, state, phi, pulls)
                for j in range(S):
                    kept[j] = state[j]
                    kept[S + j] = pulls[j]
                    prediction += state[j] * phi[j]
                kept[2 * S] = error = y - prediction
                losses += convert(error * error, out)
                update(rule, basis.size, state, phi, prediction, y, block)
            view(out, 0)[block] = view(out, 0)[block] + task.weight * losses
            for k in range(S + S * S):
                later[k] = 0.0
            for i in range(task.rows - 1, -1, -1):
                kept = view(workspace[i], 0)
                y = full(phi, tasks.y[first + i])
                fill_basis(basis, y, block, first + i, phi)
                spread(basis.size, later, phi, pulls)
                for j in range(S):
                    pulls[j] = pulls[j] - y * later[j] - kept[2 * S] * kept[j]
                to_feature_slopes(basis, block, first + i, pulls, 2.0 * task.weight)
                for j in range(S):
                    phi[j] = (2.0 * rule.zeta) * kept[2 * S] * kept[S + j]
                for j in range(S):
                    later[j] = later[j] + phi[j]
                    for k in range(S):
                        if k <= j:
                            later[S + j * S + k] = later[S + j * S + k] + phi[j] * kept[k] + phi[k] * kept[j]
            first += task.rows
