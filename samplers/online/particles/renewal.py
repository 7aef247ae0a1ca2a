"""A compiled round whose weights collapse: temper towards its law, and renew the particles at each stage.

A renewal fits a Student-t to the weighted particles, in the prior's free coordinates. It first tries importance
sampling: fresh mirrored draws from that t, weighted by one replay of the past. If their weights are poor, it resamples
the old particles instead, and moves them by the steps of `pcn.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import allocating, inline, kernel, subroutine
from samplers._numba.lanes import LANES, convert, full, largest_lane, total, view, where
from samplers._numba.maths import exp, log, maximum
from samplers.kernels.blocks import Points, set_offsets
from samplers.kernels.linalg import copy_into
from samplers.kernels.random import fill_gamma, fill_normal
from samplers.moves.fit import lightest_dof
from samplers.online.particles.pcn import move
from samplers.online.particles.stage import RoundCloud, RoundStage, empty_cloud, evaluate, fit_student, stage_energy
from samplers.online.particles.state import (
    ESS,
    FRESH_DRAWS,
    LEAST_ESS,
    LEVEL,
    MOST_STAGES,
    MOST_STALENESS,
    MOVES,
    PCN_STEPS,
    Learners,
    Model,
    State,
    Workspace,
    needs_search,
)
from samplers.online.past import tables_of
from samplers.smc.weights import fill_resampled, reweight

_STAGE_SHARE = 0.3  # of the particles: the ESS at which a stage of tempering ends. It still fits a covariance
_SPREADING = 0.3  # by which moves raise the variance in one dimension, if the fit was made to a part of the law

_lightest_dof = inline(lightest_dof)


class _Draft(NamedTuple):
    """A copy of one learner, on which the round works until it has succeeded. `Learners` describes the arrays."""

    numbers: np.ndarray
    stream: np.ndarray
    tuning: np.ndarray
    factor: np.ndarray
    stages: np.ndarray
    log_weights: np.ndarray
    weights: np.ndarray
    cloud: RoundCloud


@kernel
def temper(state: State, k: int, added: int, kept: float, staleness: float) -> int:
    """Carry learner k to the law kept * its energy + workspace.losses, those of the table's `added` newest rows.

    Returns 0, having changed nothing, if the general loop must do it.
    """
    entry = state.ledger[k]
    learners = state.learners
    model = state.model
    workspace = state.workspace
    draft = _draft_of(learners, workspace, k)
    trial = empty_cloud(learners.points[k])
    own = draft.numbers[0]
    dim = len(draft.factor)
    table = tables_of(entry)[0]
    rows = table[: entry.rows], table[entry.rows : entry.rows + added], entry.scale, entry.scale * kept
    student = draft.tuning, np.empty(dim), draft.factor, _lightest_dof(dim)
    level = 0.0
    is_spreading = False
    own.stage_count = 0
    own.staleness = staleness
    while level < 1.0 or is_spreading:
        level, ess = _reweight_a_stage(draft, model.particles, kept, level)
        if not ess > 2.0 or own.stage_count == MOST_STAGES:
            return 0
        record = draft.stages[own.stage_count]
        record[LEVEL] = level
        record[ESS] = ess
        own.stage_count += 1
        # A row that took several stages may have flattened a tail in which no particle lies. Only moves find that.
        if own.stage_count == 1 and level == 1.0 and ess >= LEAST_ESS * model.particles and staleness <= MOST_STALENESS:
            break
        stage = RoundStage(*rows, 1.0 + level * (kept - 1.0), level, *student)
        _normalise(draft.log_weights, draft.weights)
        fit_student(model, stage, draft.cloud, draft.weights, ess, draft.stream)
        own.staleness = 0.0
        own.last_move = FRESH_DRAWS
        record[MOVES] = 1
        is_spreading = False
        if not _renew_by_fresh_draws(model, stage, draft, trial):
            own.last_move = PCN_STEPS
            _resample(draft, trial, model.particles)
            record[MOVES] = move(model, stage, draft.cloud, trial, draft.numbers, draft.stream)
            if record[MOVES] == 0:
                return 0
            is_spreading = _mean_of_squares(draft.cloud.white) > 1.0 + _SPREADING / math.sqrt(dim)
    if needs_search(learners, workspace, k, kept, own.log_evidence):
        return 0
    _commit(draft, learners, k, kept)
    return 1


@allocating
def _draft_of(learners: Learners, workspace: Workspace, k: int) -> _Draft:
    cloud = empty_cloud(learners.points[k])
    size = len(workspace.losses)
    copy_into(cloud.points.blocks, learners.points[k])
    copy_into(cloud.past, learners.energy[k])
    copy_into(cloud.new, workspace.losses)
    log_weights = np.empty(size)
    weights = np.empty(size)
    for block in range(size // LANES):
        weight = convert(view(learners.weights[k], 0)[block], weights)
        view(log_weights, 0)[block] = where(weight > 0.0, log(weight), -math.inf)
    _normalise(log_weights, weights)
    numbers = learners.numbers[k : k + 1].copy()
    stream = learners.stream[k].copy()
    tuning = learners.tuning[k].copy()
    factor = learners.factor[k].copy()
    return _Draft(numbers, stream, tuning, factor, np.zeros((MOST_STAGES, 3)), log_weights, weights, cloud)


@subroutine
def _commit(draft: _Draft, learners: Learners, k: int, kept: float) -> None:
    _normalise(draft.log_weights, draft.weights)
    for i in range(len(draft.weights)):
        learners.energy[k, i] = kept * draft.cloud.past[i] + draft.cloud.new[i]
        learners.weights[k, i] = draft.weights[i]
    copy_into(learners.points[k], draft.cloud.points.blocks)
    set_offsets(Points(learners.points[k], learners.offsets[k], learners.frame[k]))
    copy_into(learners.tuning[k], draft.tuning)
    copy_into(learners.factor[k], draft.factor)
    copy_into(learners.stages[k], draft.stages)
    for row in range(len(draft.stream)):
        view(learners.stream[k], 0)[row] = view(draft.stream, 0)[row]
    learners.numbers[k] = draft.numbers[0]


@allocating
def _reweight_a_stage(draft: _Draft, count: int, kept: float, level: float) -> tuple[float, float]:
    """Raise the level as far as the weights allow. Returns it, and the ESS, which is 0 if a loss is NaN or -inf."""
    past = draft.cloud.past
    new = draft.cloud.new
    change = np.empty(count)
    for i in range(count):
        change[i] = new[i] + (kept - 1.0) * past[i] if past[i] < math.inf else math.inf
        if not change[i] > -math.inf:
            return level, 0.0
    reach = 1.0 - level
    if kept < 1.0:  # the weights do not show how far a wider law reaches, so one stage may widen it only so far
        reach = min(reach, (1.0 - MOST_STALENESS) * (1.0 / (1.0 - kept) - level))
    advance, log_factor, ess = reweight(draft.log_weights[:count], change, reach, _STAGE_SHARE)
    draft.numbers[0].log_evidence += log_factor
    return 1.0 if advance == 1.0 - level else level + advance, ess


@allocating
def _renew_by_fresh_draws(model: Model, stage: RoundStage, draft: _Draft, trial: RoundCloud) -> bool:
    """Importance sampling from the Student-t. False, having changed no particle, if the weights are poor.

    Its estimate of the evidence starts afresh, and so clears the errors that a long product of rounds has gathered.
    """
    log_weights = np.empty(len(draft.weights))
    workspace = np.empty(len(draft.weights))
    dim = len(stage.mean)
    _draw_mirrored(stage, trial.white, workspace, draft.stream)
    if not evaluate(model, stage, trial, draft.cloud):
        return False
    for k in range(len(trial.white)):
        view(log_weights, 0)[k] = view(trial.log_base, 0)[k] - stage_energy(trial, stage, k)
    for i in range(model.particles, len(log_weights)):
        log_weights[i] = -math.inf
    log_mass, ess = _normalise(log_weights, workspace)
    if not ess >= model.good_ess:
        return False
    log_volume = 0.5 * (dim * math.log(math.pi) - stage.dof * math.log(stage.dof))  # of the t, as `place` leaves it
    log_volume += math.lgamma(0.5 * stage.dof) - math.lgamma(0.5 * (stage.dof + dim))
    for j in range(dim):
        log_volume += math.log(stage.factor[j, j])
    draft.numbers[0].log_evidence = log_mass - math.log(model.particles) + log_volume
    copy_into(draft.cloud.points.blocks, trial.points.blocks)
    copy_into(draft.cloud.past, trial.past)
    copy_into(draft.cloud.new, trial.new)
    copy_into(draft.log_weights, log_weights)
    return True


@allocating
def _resample(draft: _Draft, spare: RoundCloud, count: int) -> None:
    """The particles' free coordinates and energies, by way of a spare cloud."""
    cloud = draft.cloud
    chosen = np.empty(count, np.int64)
    fill_resampled(draft.weights, draft.stream, chosen)
    copy_into(spare.free, cloud.free)
    copy_into(spare.past, cloud.past)
    copy_into(spare.new, cloud.new)
    for i in range(len(draft.weights)):
        parent = chosen[min(i, count - 1)]
        cloud.past[i] = spare.past[parent]
        cloud.new[i] = spare.new[parent]
        draft.log_weights[i] = -math.log(count) if i < count else -math.inf
        for j in range(cloud.free.shape[1]):
            cloud.free[i // LANES, j, i % LANES] = spare.free[parent // LANES, j, parent % LANES]


@subroutine
def _draw_mirrored(stage: RoundStage, white: np.ndarray, gammas: np.ndarray, stream: np.ndarray) -> None:
    """Draws from the t, each block followed by its mirror image. That halves their cost, and most of a mean's error."""
    fill_gamma(stream, 0.5 * stage.dof, gammas[: len(gammas) // 2])
    half = len(white) // 2
    fill_normal(stream, white[half:])
    for k in range(half):
        stretch = math.sqrt(0.5 * stage.dof / view(gammas, 0)[k])
        for j in range(len(stage.mean)):
            z = stretch * view(white[half + k], 0)[j]
            view(white[2 * k], 0)[j] = z
            view(white[2 * k + 1], 0)[j] = -z


@subroutine
def _normalise(log_weights: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Make both sum to 1. Returns the log of their sum before, and the ESS, which is NaN if no particle has weight."""
    logs = view(log_weights, 0)
    tops = full(weights, -math.inf)
    for k in range(len(weights) // LANES):
        tops = maximum(logs[k], tops)
    top = largest_lane(tops)
    mass = squares = full(weights, 0.0)
    for k in range(len(weights) // LANES):
        weight = view(weights, 0)[k] = exp(logs[k] - top)
        mass += weight
        squares += weight * weight
    inverse = 1.0 / total(mass)
    log_mass = top + math.log(total(mass))
    for k in range(len(weights) // LANES):
        view(weights, 0)[k] = inverse * view(weights, 0)[k]
        logs[k] = logs[k] - log_mass
    return log_mass, total(mass) ** 2 / total(squares)


@subroutine
def _mean_of_squares(blocks: np.ndarray) -> float:
    squares = full(blocks, 0.0)
    for k in range(blocks.size // LANES):
        squares += view(blocks, 0)[k] * view(blocks, 0)[k]
    return total(squares) / blocks.size
