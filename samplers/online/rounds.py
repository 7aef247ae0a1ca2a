"""The compiled round: draw, predict, and update.

An update has three ways, each of which either changes the learner wholly or leaves it to the next. Nearly every round
only reweights the particles. One whose weights collapse renews them, in `renewal.py`. One that needs other moves or a
search for a new leader, or that meets a bad loss, calls back into Python for the general loop.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import inline, lean_kernel, subroutine
from samplers._numba.lanes import LANES, any_lane, convert, full, total, view, where
from samplers._numba.maths import exp, minimum
from samplers._numba.pointers import call_at, call_python, table_at
from samplers.kernels.blocks import Points, fill_block, set_offsets
from samplers.kernels.linalg import copy_into
from samplers.kernels.random import uniform
from samplers.losses.table import COUNTS, SIGNS
from samplers.online.past import compact_if_due, replay
from samplers.online.pilots import ENERGY
from samplers.online.state import (
    GENERAL_ROUND,
    LEAST_ESS,
    STALE,
    Learners,
    Model,
    Room,
    compiled_freshness_after,
    needs_search,
)

LEARNED, BAD_ROW, NO_ROOM = range(3)  # what an update returns
_LARGEST_LOG_FACTOR = 40.0  # of a weight. Its square fits in float32, and the slower way takes any larger one
_SMALLEST_WEIGHT = 1e-18  # whose square is still a normal float32


@lean_kernel
def draw_one(points: np.ndarray, weights: np.ndarray, streams: np.ndarray, k: int, out: np.ndarray) -> None:
    """One of learner k's particles, chosen by weight."""
    own, block, lane = view(weights[k], 0), 0, 0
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
    offsets, frame, weights = learners.offsets[k], learners.frame[k], view(learners.weights[k], 0)
    prediction = 0.0
    for j in range(len(x)):
        even = odd = full(offsets, 0.0)  # two sums hide each other's latency
        for block in range(0, len(offsets), 2):
            even += weights[block] * view(offsets[block], 0)[j]
            odd += weights[block + 1] * view(offsets[block + 1], 0)[j]
        prediction += x[j] * (frame[0, j] + frame[1, j] * total(even + odd))
    return prediction


@subroutine
def _reweight(learners: Learners, model: Model, room: Room, k: int, kept: float) -> bool:
    """The round by reweighting alone. False, having changed nothing, if that will not do."""
    numbers, blocks = learners.numbers[k], len(room.losses) // LANES
    energy, losses = view(learners.energy[k], 0), view(room.losses, 0)
    weights, new_weights = view(learners.weights[k], 0), view(room.weights, 0)
    shift = room.losses[0] + (kept - 1.0) * learners.energy[k, 0]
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
    if needs_search(learners, room, k, kept, log_evidence):
        return False
    for block in range(blocks):
        weight = new_weights[block] * (1.0 / whole)
        weights[block] = where(weight > _SMALLEST_WEIGHT, weight, 0.0)
        energy[block] = kept * energy[block] + losses[block]
    numbers.log_evidence, numbers.stages = log_evidence, 1
    learners.stages[k, 0, 0], learners.stages[k, 0, 1], learners.stages[k, 0, 2] = 1.0, ess, 0.0
    return True


@lean_kernel
def learn(learners: Learners, model: Model, room: Room, k: int, rows: np.ndarray, rate: float) -> int:
    """One round of learner k. `rows` are in the table's form, and `rate` scales the whole sum from now on."""
    numbers = learners.numbers[k]
    compact_if_due(learners, model, k)
    if numbers.rows + len(rows) > numbers.capacity:
        return NO_ROOM
    kept = model.discount * (rate / numbers.rate if numbers.rounds else 1.0)
    table, scale, added = table_at(numbers.table, numbers.capacity, model.width), numbers.scale * kept, 0
    for i in range(len(rows)):
        if rows[i, model.width - 1] > 0.0:
            copy_into(table[numbers.rows + added], rows[i])
            table[numbers.rows + added, model.width - 1] *= rate / scale
            added += 1
    new_rows = table[numbers.rows : numbers.rows + added]
    replay(model, new_rows, scale, Points(learners.points[k], learners.offsets[k], learners.frame[k]), room.losses)
    is_valid = True
    if learners.pilots.shape[1]:
        pilots, energy = Points(learners.pilots[k], learners.offsets[k, :0], learners.frame[k]), room.record[ENERGY]
        replay(model, new_rows, scale, pilots, energy)
        for j in range(len(energy)):
            energy[j] += kept * learners.record[k, ENERGY, j]
            is_valid &= energy[j] > -math.inf

    freshness = compiled_freshness_after(numbers.freshness, kept, numbers.rounds, model.has_far_modes)
    if is_valid and freshness >= STALE and _reweight(learners, model, room, k, kept):
        numbers.freshness = freshness
    elif not (is_valid and model.renew and call_at(model.renew, (learners, model, room, k, added, kept, freshness))):
        call_python(model.owner, (GENERAL_ROUND, k, added, kept, rate))
        return LEARNED
    copy_into(learners.record[k], room.record)
    numbers.rounds += 1
    numbers.rows += added
    numbers.scale, numbers.rate = scale, rate
    return LEARNED


@inline
def _is_good_row(model: Model, x: np.ndarray, y: float, weight: float) -> bool:
    is_good = len(x) == model.width - 2 and abs(y) < math.inf and 0.0 <= weight < math.inf
    for value in x:
        is_good &= abs(value) < math.inf
    return is_good and (abs(y) == 1.0 if model.labels == SIGNS else y >= 0.0 or model.labels != COUNTS)


@lean_kernel
def learn_row(
    learners: Learners, model: Model, room: Room, k: int, x: np.ndarray, y: float, weight: float, rate: float
) -> int:
    if not _is_good_row(model, x, y, weight):
        return BAD_ROW
    row = room.row[0]
    for j in range(len(x)):
        row[j] = x[j]
    row[len(x)], row[len(x) + 1] = y, weight
    return learn(learners, model, room, k, room.row, rate)


class Stream(NamedTuple):
    """Checked rows for several learners, (learners, rounds, ...), and room for what is said before each."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    rates: np.ndarray
    predictions: np.ndarray  # this and the draws are filled unless they have no rounds
    draws: np.ndarray


@lean_kernel
def run_stream(
    learners: Learners,
    model: Model,
    room: Room,
    draw_streams: np.ndarray,
    which: np.ndarray,
    stream: Stream,
    first: int,
    end: int,
) -> None:
    """The rounds first .. end - 1 of these learners, whose tables have room for them."""
    for i in range(len(which)):
        for t in range(first, end):
            if stream.predictions.shape[1]:
                stream.predictions[i, t] = _predict(learners, which[i], stream.X[i, t])
            if stream.draws.shape[1]:
                draw_one(learners.points, learners.weights, draw_streams, which[i], stream.draws[i, t])
            x, y, weight = stream.X[i, t], stream.y[i, t], stream.weights[i, t]
            learn_row(learners, model, room, which[i], x, y, weight, stream.rates[i, t])


@lean_kernel
def draw_each(points: np.ndarray, weights: np.ndarray, streams: np.ndarray, which: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(which)):
        draw_one(points, weights, streams, which[i], out[i])


@lean_kernel
def predict_each(learners: Learners, which: np.ndarray, X: np.ndarray, out: np.ndarray) -> None:
    """X is (learners, rows, dim)."""
    for i in range(len(which)):
        for row in range(X.shape[1]):
            out[i, row] = _predict(learners, which[i], X[i, row])


@lean_kernel
def fill_from_rows(rows: np.ndarray, mirrored: bool, blocks: np.ndarray) -> None:
    """Lay rows (learners, count, dim) into their blocks. If `mirrored`, each block is followed by its mirror image."""
    for k in range(len(blocks)):
        for block in range(0, blocks.shape[1], 2 if mirrored else 1):
            fill_block(rows[k], LANES * (block // 2 if mirrored else block), blocks[k, block])
            for j in range(blocks.shape[2] if mirrored else 0):
                view(blocks[k, block + 1], 0)[j] = -view(blocks[k, block], 0)[j]


@lean_kernel
def set_all_offsets(learners: Learners) -> None:
    for k in range(len(learners.points)):
        set_offsets(Points(learners.points[k], learners.offsets[k], learners.frame[k]))
