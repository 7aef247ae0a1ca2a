"""A compiled round whose weights collapse: temper towards its law, and renew the particles at each stage.

A renewal fits a Student-t to the weighted particles, in the prior's free coordinates. It first tries importance
sampling: fresh mirrored draws from that t, weighted by one replay of the past. If their weights are poor, it resamples
the old particles instead, and moves them by preconditioned Crank-Nicolson (pCN) steps that are reversible for the t.
The longest such step is an independence proposal.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import allocating, inline, kernel, subroutine
from samplers._numba.lanes import LANES, any_lane, full, largest_lane, total, view, where
from samplers._numba.maths import exp, log, maximum
from samplers._numba.pointers import call_at, call_python, table_at
from samplers.kernels.blocks import Points, combine, set_offsets
from samplers.kernels.linalg import cholesky, copy_into
from samplers.kernels.random import fill_gamma, fill_normal, uniforms
from samplers.online.past import replay
from samplers.online.state import (
    CHECK_SIGNALS,
    LEAST_ESS,
    MOST_STAGES,
    STALE,
    Learners,
    Model,
    Room,
    needs_search,
)
from samplers.smc.weights import fill_resampled, reweight

_STAGE_SHARE = 0.3  # of the particles: the ESS at which a stage of tempering ends. It still fits a covariance
_GOOD_WEIGHTS = 0.6  # the ESS's share from which fresh draws replace the particles, and last some rounds
_WORTH_TRYING = 0.45  # the acceptance rate of independent proposals that goes with such weights, less a margin
_ACCEPTANCE = 0.25  # what the pCN step is tuned to
_GAIN = 3.0  # of the log step. A whole population's acceptance rate is nearly exact
_DECORRELATED = 0.1  # the correlation with their starts at which particles have moved enough
_ENERGY_DECORRELATED = 0.25  # the same for the energy, whose one correlation is noisier than the mean of many
_UNMIXED = 0.3  # a correlation at which particles that ran out of moves go to the general loop
_SPREADING = 0.3  # by which moves raise the variance in one dimension, if the fit was made to a part of the law
_MOST_MOVES = 60  # by when the general loop's other moves would have been quicker
_MOVES_BETWEEN_SIGNALS = 8
_VARIANCE_FLOOR = 1e-4  # of the last fit's, so that copies of one particle cannot flatten the t
_SHORTEST_STEP = 1e-12


class _Cloud(NamedTuple):
    """Particles in the middle of a round. Their energy is kept * past + level * new."""

    free: np.ndarray  # the points' free coordinates
    white: np.ndarray  # and those in the t's standard coordinates
    points: Points
    past: np.ndarray  # the energy before this round
    new: np.ndarray  # and that of its rows
    log_base: np.ndarray  # the log of the prior's density over the t's


class _Stage(NamedTuple):
    """The target of one stage, and the Student-t that is fitted to it."""

    past_rows: np.ndarray
    new_rows: np.ndarray
    past_scale: float
    new_scale: float
    kept: float
    level: float
    tuning: np.ndarray
    mean: np.ndarray
    factor: np.ndarray
    dof: float


@allocating
def _empty_cloud(like: np.ndarray) -> _Cloud:
    count, dim = len(like) * LANES, like.shape[1]
    points = Points(np.empty(like.shape), np.empty(like.shape, np.float32), np.empty((2, dim)))
    return _Cloud(np.empty(like.shape), np.empty(like.shape), points, np.empty(count), np.empty(count), np.empty(count))


@subroutine
def _copy_cloud(target: _Cloud, source: _Cloud) -> None:
    copy_into(target.points.blocks, source.points.blocks)
    copy_into(target.past, source.past)
    copy_into(target.new, source.new)


@inline
def _energy(cloud: _Cloud, stage: _Stage, k: int) -> np.ndarray:
    return stage.kept * view(cloud.past, 0)[k] + stage.level * view(cloud.new, 0)[k]


@subroutine
def _fill_mean(blocks: np.ndarray, weights: np.ndarray, mean: np.ndarray) -> None:
    for j in range(len(mean)):
        sums = full(mean, 0.0)
        for k in range(len(blocks)):
            sums += view(weights, 0)[k] * view(blocks[k], 0)[j]
        mean[j] = total(sums)


@subroutine
def _whiten(free: np.ndarray, mean: np.ndarray, factor: np.ndarray, white: np.ndarray) -> None:
    for k in range(len(free)):
        for j in range(len(mean)):
            centred = view(free[k], 0)[j] - mean[j]
            view(white[k], 0)[j] = (centred - combine(white[k], factor[j, :j])) * (1.0 / factor[j, j])


@subroutine
def _refit_factor(white: np.ndarray, weights: np.ndarray, ess: float, scatter: np.ndarray, factor: np.ndarray) -> None:
    """Multiply the factor by that of the covariance of `white`, which it whitened.

    That covariance is shrunk towards a multiple of the identity by the share of its departure that is noise. A shape
    that only narrows, as in a long stream, is so averaged over many fits.
    """
    dim, size, departure = len(factor), 0.0, 1e-300
    for j in range(dim):
        for i in range(j + 1):
            sums = full(weights, 0.0)
            for k in range(len(white)):
                sums += view(weights, 0)[k] * view(white[k], 0)[j] * view(white[k], 0)[i]
            scatter[j, i] = scatter[i, j] = total(sums)
        size += scatter[j, j] / dim
    for j in range(dim):
        for i in range(dim):
            departure += (scatter[j, i] - size * (i == j)) ** 2
    shrinkage = min(size * size * dim * (dim + 1) / ess / departure, 1.0)
    for j in range(dim):
        for i in range(dim):
            scatter[j, i] *= 1.0 - shrinkage
        scatter[j, j] += shrinkage * size + _VARIANCE_FLOOR
    cholesky(scatter)
    for j in range(dim):
        for i in range(j + 1):
            entry = 0.0
            for m in range(i, j + 1):
                entry += factor[j, m] * scatter[m, i]
            factor[j, i] = entry


@subroutine
def _place(model: Model, stage: _Stage, cloud: _Cloud) -> None:
    """Set the points and `log_base` from the free and the standard coordinates."""
    call_at(model.to_points, (model.prior_parameters, stage.tuning, cloud.free, cloud.points.blocks, cloud.log_base))
    for k in range(len(cloud.white)):
        z, squares = view(cloud.white[k], 0), full(cloud.white, stage.dof)
        for j in range(len(stage.mean)):
            squares += z[j] * z[j]
        view(cloud.log_base, 0)[k] = view(cloud.log_base, 0)[k] + 0.5 * (stage.dof + len(stage.mean)) * log(squares)


@subroutine
def _evaluate(model: Model, stage: _Stage, trial: _Cloud, inside: _Cloud) -> bool:
    """Complete proposals from their standard coordinates. False if a loss is NaN or -inf.

    The loss is never asked outside the support, so a proposal that lies there borrows a point from `inside`.
    """
    for k in range(len(trial.white)):
        for j in range(len(stage.mean)):
            view(trial.free[k], 0)[j] = stage.mean[j] + combine(trial.white[k], stage.factor[j, : j + 1])
    _place(model, stage, trial)
    for k in range(len(trial.white)):
        is_inside = view(trial.log_base, 0)[k] > -math.inf
        if any_lane(is_inside ^ True):
            x = view(trial.points.blocks[k], 0)
            for j in range(len(stage.mean)):
                x[j] = where(is_inside, x[j], view(inside.points.blocks[k], 0)[j])
    set_offsets(trial.points)
    replay(model, stage.past_rows, stage.past_scale, trial.points, trial.past)
    replay(model, stage.new_rows, stage.new_scale, trial.points, trial.new)
    for k in range(len(trial.white)):
        if any_lane((view(trial.past, 0)[k] + view(trial.new, 0)[k] > -math.inf) ^ True):
            return False
    return True


@subroutine
def _draw_mirrored(stage: _Stage, white: np.ndarray, gammas: np.ndarray, stream: np.ndarray) -> None:
    """Draws from the t, each block followed by its mirror image. That halves their cost, and most of a mean's error."""
    fill_gamma(stream, 0.5 * stage.dof, gammas[: len(gammas) // 2])
    half = len(white) // 2
    fill_normal(stream, white[half:])
    for k in range(half):
        stretch = math.sqrt(0.5 * stage.dof / view(gammas, 0)[k])
        for j in range(len(stage.mean)):
            z = stretch * view(white[half + k], 0)[j]
            view(white[2 * k], 0)[j], view(white[2 * k + 1], 0)[j] = z, -z


@subroutine
def _normalise(log_weights: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Make both sum to 1. Returns the log of their sum before, and the ESS, which is NaN if no particle has weight."""
    logs, tops = view(log_weights, 0), full(weights, -math.inf)
    for k in range(len(weights) // LANES):
        tops = maximum(logs[k], tops)
    top = largest_lane(tops)
    mass = squares = full(weights, 0.0)
    for k in range(len(weights) // LANES):
        weight = view(weights, 0)[k] = exp(logs[k] - top)
        mass += weight
        squares += weight * weight
    inverse, log_mass = 1.0 / total(mass), top + math.log(total(mass))
    for k in range(len(weights) // LANES):
        view(weights, 0)[k], logs[k] = inverse * view(weights, 0)[k], logs[k] - log_mass
    return log_mass, total(mass) ** 2 / total(squares)


@subroutine
def _resample(source: _Cloud, weights: np.ndarray, chosen: np.ndarray, target: _Cloud, stream: np.ndarray) -> None:
    fill_resampled(weights, stream, chosen)
    for i in range(len(weights)):
        parent = chosen[min(i, len(chosen) - 1)]
        target.past[i], target.new[i] = source.past[parent], source.new[parent]
        for j in range(source.free.shape[1]):
            target.free[i >> 4, j, i & 15] = source.free[parent >> 4, j, parent & 15]


@subroutine
def _propose_pcn(
    stage: _Stage, white: np.ndarray, step: float, new: np.ndarray, gammas: np.ndarray, stream: np.ndarray
) -> None:
    """z' = sqrt(1 - step^2) z + step sqrt(S) e, with the t's scale S drawn given z (Kamatani 2017)."""
    is_independent = step == 1.0
    fill_gamma(stream, 0.5 * (stage.dof if is_independent else stage.dof + len(stage.mean)), gammas)
    fill_normal(stream, new)
    for k in range(len(white)):
        z, squares = view(white[k], 0), full(white, stage.dof)
        for j in range(0 if is_independent else len(stage.mean)):
            squares += z[j] * z[j]
        stretch = step * math.sqrt(0.5 * squares / view(gammas, 0)[k])
        for j in range(len(stage.mean)):
            view(new[k], 0)[j] = math.sqrt(1.0 - step * step) * z[j] + stretch * view(new[k], 0)[j]


@subroutine
def _accept(stage: _Stage, cloud: _Cloud, trial: _Cloud, stream: np.ndarray) -> float:
    """Metropolis's test for each particle. Returns the acceptance rate."""
    accepted = full(cloud.past, 0.0)
    for k in range(len(cloud.white)):
        log_ratio = (_energy(cloud, stage, k) - _energy(trial, stage, k)) + (
            view(trial.log_base, 0)[k] - view(cloud.log_base, 0)[k]
        )
        moves = log(uniforms(view(stream, 0))) < log_ratio
        accepted += where(moves, 1.0, full(accepted, 0.0))
        for now, proposed in ((cloud.past, trial.past), (cloud.new, trial.new), (cloud.log_base, trial.log_base)):
            view(now, 0)[k] = where(moves, view(proposed, 0)[k], view(now, 0)[k])
        for old, new in (
            (cloud.white, trial.white),
            (cloud.points.blocks, trial.points.blocks),
        ):
            for j in range(len(stage.mean)):
                view(old[k], 0)[j] = where(moves, view(new[k], 0)[j], view(old[k], 0)[j])
    return total(accepted) / len(cloud.past)


@subroutine
def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Between two contiguous arrays of one size. One that does not vary has none."""
    origin = first.flat[0]
    a = b = aa = bb = ab = full(first, 0.0)
    for k in range(first.size // LANES):
        u, v = view(first, 0)[k] - origin, view(second, 0)[k] - origin
        a, b, aa, bb, ab = a + u, b + v, aa + u * u, bb + v * v, ab + u * v
    n = first.size
    spreads = (n * total(aa) - total(a) ** 2) * (n * total(bb) - total(b) ** 2)
    return (n * total(ab) - total(a) * total(b)) / math.sqrt(spreads) if spreads > 0.0 else 0.0


@subroutine
def _mean_square(blocks: np.ndarray) -> float:
    squares = full(blocks, 0.0)
    for k in range(blocks.size // LANES):
        squares += view(blocks, 0)[k] * view(blocks, 0)[k]
    return total(squares) / blocks.size


@allocating
def _move(model: Model, stage: _Stage, cloud: _Cloud, trial: _Cloud, numbers: np.ndarray, stream: np.ndarray) -> int:
    """Move equally weighted particles until they are decorrelated. Returns the moves, or 0 if they fail."""
    own = numbers[0]
    _whiten(cloud.free, stage.mean, stage.factor, cloud.white)
    _place(model, stage, cloud)
    start, start_energy = cloud.white.copy(), np.empty(len(cloud.past))
    energy, gammas = np.empty(len(cloud.past)), np.empty(len(cloud.past))
    for k in range(len(start)):
        view(start_energy, 0)[k] = _energy(cloud, stage, k)
    step, limit, memory = min(2.0 * own.step, 1.0), model.max_moves or _MOST_MOVES, 1.0
    for moves in range(1, limit + 1):
        _propose_pcn(stage, cloud.white, step, trial.white, gammas, stream)
        if not _evaluate(model, stage, trial, cloud):
            return 0
        acceptance = _accept(stage, cloud, trial, stream)
        if moves == 1:
            own.acceptance = acceptance if step == 1.0 else 0.0
        own.step = step = min(max(step * math.exp(_GAIN * (acceptance - _ACCEPTANCE)), _SHORTEST_STEP), 1.0)
        for k in range(len(start)):
            view(energy, 0)[k] = _energy(cloud, stage, k)
        in_position, in_energy = _correlation(start, cloud.white), _correlation(start_energy, energy)
        if in_position < _DECORRELATED and in_energy < _ENERGY_DECORRELATED:
            return moves
        memory = max(in_position, in_energy)
        if moves % _MOVES_BETWEEN_SIGNALS == 0:
            call_python(model.owner, (CHECK_SIGNALS, 0))
    if memory > _UNMIXED and not model.max_moves:
        return 0
    own.unmixed += memory > _UNMIXED
    return limit


@allocating
def _weigh_fresh_draws(
    model: Model, stage: _Stage, trial: _Cloud, cloud: _Cloud, log_weights: np.ndarray, stream: np.ndarray
) -> float:
    """Fill `trial` by importance sampling, and write its log weights. Returns the log evidence, or NaN if it fails.

    That estimate starts afresh, and so clears the errors that a long product of rounds has gathered.
    """
    room, dim = np.empty(len(log_weights)), len(stage.mean)
    _draw_mirrored(stage, trial.white, room, stream)
    if not _evaluate(model, stage, trial, cloud):
        return math.nan
    for k in range(len(trial.white)):
        view(log_weights, 0)[k] = view(trial.log_base, 0)[k] - _energy(trial, stage, k)
    for i in range(model.particles, len(log_weights)):
        log_weights[i] = -math.inf
    log_mass, ess = _normalise(log_weights, room)
    log_volume = 0.5 * (dim * math.log(math.pi) - stage.dof * math.log(stage.dof))  # of the t, as `_place` leaves it
    log_volume += math.lgamma(0.5 * stage.dof) - math.lgamma(0.5 * (stage.dof + dim))
    for j in range(dim):
        log_volume += math.log(stage.factor[j, j])
    return log_mass - math.log(model.particles) + log_volume if ess >= _GOOD_WEIGHTS * model.particles else math.nan


@kernel
def temper(learners: Learners, model: Model, room: Room, k: int, added: int, kept: float, freshness: float) -> int:
    """Carry learner k to the law kept * its energy + room.losses, which are those of the table's `added` newest rows.

    Returns 0, having changed nothing, if the general loop must do it.
    """
    numbers, stream, factor = learners.numbers[k : k + 1].copy(), learners.stream[k].copy(), learners.factor[k].copy()
    tuning = learners.tuning[k].copy()
    own, count, dim, size = numbers[0], model.particles, len(factor), len(room.losses)
    cloud, trial = _empty_cloud(learners.points[k]), _empty_cloud(learners.points[k])
    copy_into(cloud.points.blocks, learners.points[k])
    copy_into(cloud.past, learners.energy[k])
    copy_into(cloud.new, room.losses)
    log_weights, weights, change = np.empty(size), np.empty(size), np.empty(size)
    for i in range(size):
        weights[i] = learners.weights[k, i]
    for block in range(size // LANES):
        weight = view(weights, 0)[block]
        view(log_weights, 0)[block] = where(weight > 0.0, log(weight), -math.inf)
    _normalise(log_weights, weights)
    mean, scatter, chosen = np.empty(dim), np.empty((dim, dim)), np.empty(count, np.int64)
    table, stages = table_at(own.table, own.capacity, model.width), np.zeros((MOST_STAGES, 3))
    past_rows, new_rows = table[: own.rows], table[own.rows : own.rows + added]

    level, done, is_spreading = 0.0, 0, False
    while level < 1.0 or is_spreading:
        if done == MOST_STAGES:
            return 0
        for i in range(count):
            change[i] = cloud.new[i] + (kept - 1.0) * cloud.past[i] if cloud.past[i] < math.inf else math.inf
            if not change[i] > -math.inf:
                return 0
        reach = 1.0 - level
        if kept < 1.0:  # the weights do not show how far a wider law reaches, so one stage may widen it only so far
            reach = min(reach, (1.0 - STALE) * (1.0 / (1.0 - kept) - level))
        advance, log_factor, ess = reweight(log_weights[:count], change[:count], reach, _STAGE_SHARE, _STAGE_SHARE)
        if not ess > 2.0:
            return 0
        level = 1.0 if advance == 1.0 - level else level + advance
        own.log_evidence += log_factor
        stages[done, 0], stages[done, 1] = level, ess
        done += 1
        own.freshness = freshness if done == 1 else 1.0
        # A row that took several stages may have flattened a tail in which no particle lies. Only moves find that.
        if done == 1 and level == 1.0 and ess >= LEAST_ESS * count and own.freshness >= STALE:
            break

        own.freshness, is_spreading = 1.0, False
        _normalise(log_weights, weights)
        call_at(
            model.to_free, (model.prior_parameters, tuning, np.bool_(True), cloud.points.blocks, cloud.free, stream)
        )
        _fill_mean(cloud.free, weights, mean)
        _whiten(cloud.free, mean, factor, cloud.white)
        _refit_factor(cloud.white, weights, ess, scatter, factor)
        share, dof = 1.0 + level * (kept - 1.0), 4.0 * dim + 10.0  # a Gaussian's distances then vary a little less
        stage = _Stage(past_rows, new_rows, own.scale, own.scale * kept, share, level, tuning, mean, factor, dof)

        log_evidence = math.nan
        if own.acceptance >= _WORTH_TRYING:
            log_evidence = _weigh_fresh_draws(model, stage, trial, cloud, change, stream)
        if not math.isnan(log_evidence):
            own.log_evidence = log_evidence
            _copy_cloud(cloud, trial)
            copy_into(log_weights, change)
            stages[done - 1, 2] = 1
            continue
        _resample(cloud, weights, chosen, trial, stream)
        cloud, trial = trial, cloud
        stages[done - 1, 2] = _move(model, stage, cloud, trial, numbers, stream)
        if stages[done - 1, 2] == 0:
            return 0
        is_spreading = _mean_square(cloud.white) > 1.0 + _SPREADING / math.sqrt(dim)
        for i in range(size):
            log_weights[i] = -math.log(count) if i < count else -math.inf

    if needs_search(learners, room, k, kept, own.log_evidence):
        return 0
    _normalise(log_weights, weights)
    for i in range(size):
        learners.energy[k, i] = kept * cloud.past[i] + cloud.new[i]
        learners.weights[k, i] = weights[i]
    copy_into(learners.points[k], cloud.points.blocks)
    set_offsets(Points(learners.points[k], learners.offsets[k], learners.frame[k]))
    copy_into(learners.tuning[k], tuning)
    copy_into(learners.factor[k], factor)
    copy_into(learners.stages[k], stages)
    for row in range(len(stream)):
        view(learners.stream[k], 0)[row] = view(stream, 0)[row]
    own.stages = done
    learners.numbers[k] = own
    return 1
