"""The compiled round: draw, predict, and update.

An update has three ways, each of which either changes the learner wholly or leaves it to the next. Nearly every round
only reweights the particles. One whose weights collapse renews them, in `renewal.py`. One that needs other moves or a
search for a new leader, or that meets a bad loss, calls back into Python for the general loop.
"""

import math

import numpy as np

from samplers._numba.jit import inline, lean_kernel, subroutine
from samplers._numba.lanes import LANES, any_lane, convert, full, total, view, where
from samplers._numba.maths import exp, minimum
from samplers._numba.pinned import value_at
from samplers._numba.pointers import call_at, call_python
from samplers.kernels.blocks import Points, fill_block, set_offsets
from samplers.kernels.linalg import copy_into
from samplers.kernels.random import uniform
from samplers.online.carrier import LEARNED
from samplers.online.particles.pilots import ENERGY
from samplers.online.particles.replay import replay
from samplers.online.particles.state import (
    ESS,
    LEAST_ESS,
    LEVEL,
    MOST_STALENESS,
    MOVES,
    Learners,
    Model,
    Workspace,
    compiled_staleness_after,
    needs_search,
)
from samplers.online.past import close_round, open_round, tables_of

_LARGEST_LOG_FACTOR = 40.0  # of a weight. Its square fits in float32, and the slower way takes any larger one
SMALLEST_WEIGHT = 1e-18  # whose square is still a normal float32. Smaller numbers would slow the processor


@inline
def _draw_one(points: np.ndarray, weights: np.ndarray, streams: np.ndarray, k: int, out: np.ndarray) -> None:
    """One of learner k's particles, chosen by weight."""
    own = view(weights[k], 0)
    block = 0
    lane = 0
    left = uniform(streams[k])
    while block < points.shape[1] - 1 and left >= total(own[block]):
        left -= total(own[block])
        block += 1
    while lane < LANES - 1 and left >= weights[k, block * LANES + lane]:
        left -= weights[k, block * LANES + lane]
        lane += 1
    chosen = block * LANES + lane
    while weights[k, chosen] == 0.0:  # rounding left a little over
        chosen = (chosen + 1) % weights.shape[1]
    for j in range(len(out)):
        out[j] = points[k, chosen // LANES, j, chosen % LANES]


@subroutine
def _predict(learners: Learners, k: int, x: np.ndarray) -> float:
    """The posterior mean of x . theta."""
    offsets = learners.offsets[k]
    frame = learners.frame[k]
    weights = view(learners.weights[k], 0)
    prediction = 0.0
    for j in range(len(x)):
        even = odd = full(offsets, 0.0)  # two sums hide each other's latency
        for block in range(0, len(offsets), 2):
            even += weights[block] * view(offsets[block], 0)[j]
            odd += weights[block + 1] * view(offsets[block + 1], 0)[j]
        prediction += x[j] * (frame[0, j] + frame[1, j] * total(even + odd))
    return prediction


@subroutine
def _reweight(learners: Learners, model: Model, workspace: Workspace, k: int, kept: float) -> bool:
    """The round by reweighting alone. False, having changed nothing, if that will not do."""
    numbers = learners.numbers[k]
    blocks = len(workspace.losses) // LANES
    energy = view(learners.energy[k], 0)
    losses = view(workspace.losses, 0)
    weights = view(learners.weights[k], 0)
    new_weights = view(workspace.weights, 0)
    shift = workspace.losses[0] + (kept - 1.0) * learners.energy[k, 0]
    mass = squares = full(weights, 0.0)
    is_plain = mass <= 0.0
    for block in range(blocks):
        change = losses[block] + (kept - 1.0) * energy[block] if kept != 1.0 else losses[block]
        log_factor = convert(shift - change, weights)
        is_plain &= log_factor < _LARGEST_LOG_FACTOR  # which a NaN fails too
        weight = new_weights[block] = weights[block] * exp(minimum(log_factor, _LARGEST_LOG_FACTOR))
        mass += weight
        squares += weight * weight
    whole = np.float64(total(mass))
    ess = whole * whole / total(squares)
    if any_lane(is_plain ^ True) or not (whole > 1e-9 and ess >= LEAST_ESS * model.particles):
        return False
    log_evidence = numbers.log_evidence + (math.log(whole) - shift)
    if needs_search(learners, workspace, k, kept, log_evidence):
        return False
    for block in range(blocks):
        weight = new_weights[block] * (1.0 / whole)
        weights[block] = where(weight > SMALLEST_WEIGHT, weight, 0.0)
        energy[block] = kept * energy[block] + losses[block]
    numbers.log_evidence = log_evidence
    numbers.stage_count = 1
    stage = learners.stages[k, 0]
    stage[LEVEL] = 1.0
    stage[ESS] = ess
    stage[MOVES] = 0.0
    return True


@lean_kernel
def learn(pointer: int, k: int, rows: np.ndarray, rate: float) -> int:
    state = value_at(pointer)
    entry = state.ledger[k]
    learners = state.learners
    model = state.model
    workspace = state.workspace
    numbers = learners.numbers[k]
    added, kept = open_round(entry, rows, rate)
    new_rows = tables_of(entry)[0][entry.rows : entry.rows + added]
    scale = entry.scale * kept
    replay(model, new_rows, scale, Points(learners.points[k], learners.offsets[k], learners.frame[k]), workspace.losses)
    is_valid = True
    if learners.pilots.shape[1]:
        pilots = Points(learners.pilots[k], learners.offsets[k, :0], learners.frame[k])
        energy = workspace.record[ENERGY]
        replay(model, new_rows, scale, pilots, energy)
        for j in range(len(energy)):
            energy[j] += kept * learners.record[k, ENERGY, j]
            is_valid &= energy[j] > -math.inf

    staleness = compiled_staleness_after(numbers.staleness, kept, entry.rounds, model.has_far_modes)
    if is_valid and staleness <= MOST_STALENESS and _reweight(learners, model, workspace, k, kept):
        numbers.staleness = staleness
    elif not (is_valid and model.renew and call_at(model.renew, (state, k, added, kept, staleness))):
        call_python(model.general_round, (k, added, kept, rate))
        return LEARNED
    copy_into(learners.record[k], workspace.record)
    close_round(entry, added, kept, rate)
    return LEARNED


@lean_kernel
def draw(pointer: int, k: int, out: np.ndarray) -> None:
    state = value_at(pointer)
    for i in range(len(out)):
        _draw_one(state.learners.points, state.learners.weights, state.draw_streams, k, out[i])


@lean_kernel
def predict(pointer: int, k: int, X: np.ndarray, out: np.ndarray) -> None:
    state = value_at(pointer)
    for i in range(len(X)):
        out[i] = _predict(state.learners, k, X[i])


@lean_kernel
def fill_from_rows(rows: np.ndarray, mirrored: bool, blocks: np.ndarray) -> None:
    """Lay rows (learners, count, dim) into their blocks. If `mirrored`, each block is followed by its mirror image."""
    for k in range(len(blocks)):
        for block in range(0, blocks.shape[1], 2 if mirrored else 1):
            fill_block(rows[k], LANES * (block // 2 if mirrored else block), blocks[k, block])
            for j in range(blocks.shape[2] if mirrored else 0):
                view(blocks[k, block + 1], 0)[j] = -view(blocks[k, block], 0)[j]


@lean_kernel
def set_all_offsets(points: np.ndarray, offsets: np.ndarray, frames: np.ndarray) -> None:
    for k in range(len(points)):
        set_offsets(Points(points[k], offsets[k], frames[k]))
