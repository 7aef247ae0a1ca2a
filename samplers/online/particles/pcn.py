"""The compiled round's pCN steps. They are those of `moves/pcn.py`, on particles that stay in the lanes."""

import math

import numpy as np

from samplers._numba.jit import allocating, subroutine
from samplers._numba.lanes import LANES, full, total, view, where
from samplers._numba.maths import log
from samplers._numba.pointers import call_python
from samplers.kernels.random import fill_gamma, fill_normal, uniforms
from samplers.online.particles.stage import RoundCloud, RoundStage, evaluate, place, stage_energy, whiten
from samplers.online.particles.state import Model

_ACCEPTANCE = 0.25  # what the pCN step is tuned to
_GAIN = 3.0  # of the log step. A whole population's acceptance rate is nearly exact
_DECORRELATED = 0.1  # the correlation with their starts at which particles have moved enough
_ENERGY_DECORRELATED = 0.25  # the same for the energy, whose one correlation is noisier than the mean of many
_UNMIXED = 0.3  # a correlation at which particles that ran out of moves go to the general loop
_MOST_MOVES = 60  # by when the general loop's other moves would have been quicker
_MOVES_BETWEEN_SIGNALS = 8  # at which Ctrl-C is heard
_SHORTEST_STEP = 1e-12  # which float64 can still add to a white coordinate


@subroutine
def _propose_pcn(
    stage: RoundStage, white: np.ndarray, step: float, new: np.ndarray, gammas: np.ndarray, stream: np.ndarray
) -> None:
    """z' = sqrt(1 - step^2) z + step sqrt(S) e, with the t's scale S drawn given z (Kamatani 2017)."""
    is_independent = step == 1.0
    fill_gamma(stream, 0.5 * (stage.dof if is_independent else stage.dof + len(stage.mean)), gammas)
    fill_normal(stream, new)
    for k in range(len(white)):
        z = view(white[k], 0)
        squares = full(white, stage.dof)
        for j in range(0 if is_independent else len(stage.mean)):
            squares += z[j] * z[j]
        stretch = step * math.sqrt(0.5 * squares / view(gammas, 0)[k])
        for j in range(len(stage.mean)):
            view(new[k], 0)[j] = math.sqrt(1.0 - step * step) * z[j] + stretch * view(new[k], 0)[j]


@subroutine
def _accept(stage: RoundStage, cloud: RoundCloud, trial: RoundCloud, stream: np.ndarray) -> float:
    """Metropolis's test for each particle. Returns the acceptance rate."""
    accepted = full(cloud.past, 0.0)
    for k in range(len(cloud.white)):
        log_ratio = (stage_energy(cloud, stage, k) - stage_energy(trial, stage, k)) + (
            view(trial.log_base, 0)[k] - view(cloud.log_base, 0)[k]
        )
        moves = log(uniforms(view(stream, 0))) < log_ratio
        accepted += where(moves, 1.0, full(accepted, 0.0))
        for now, proposed in ((cloud.past, trial.past), (cloud.new, trial.new), (cloud.log_base, trial.log_base)):
            view(now, 0)[k] = where(moves, view(proposed, 0)[k], view(now, 0)[k])
        for old, new in ((cloud.white, trial.white), (cloud.points.blocks, trial.points.blocks)):
            for j in range(len(stage.mean)):
                view(old[k], 0)[j] = where(moves, view(new[k], 0)[j], view(old[k], 0)[j])
    return total(accepted) / len(cloud.past)


@subroutine
def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Between two contiguous arrays of one size. One that does not vary has none."""
    origin = first.flat[0]
    a = b = aa = bb = ab = full(first, 0.0)
    for k in range(first.size // LANES):
        u = view(first, 0)[k] - origin
        v = view(second, 0)[k] - origin
        a = a + u
        b = b + v
        aa = aa + u * u
        bb = bb + v * v
        ab = ab + u * v
    n = first.size
    spreads = (n * total(aa) - total(a) ** 2) * (n * total(bb) - total(b) ** 2)
    return (n * total(ab) - total(a) * total(b)) / math.sqrt(spreads) if spreads > 0.0 else 0.0


@allocating
def move(
    model: Model, stage: RoundStage, cloud: RoundCloud, trial: RoundCloud, numbers: np.ndarray, stream: np.ndarray
) -> int:
    """Move equally weighted particles until they are decorrelated. Returns the moves, or 0 if they fail."""
    own = numbers[0]
    whiten(stage, cloud)
    place(model, stage, cloud)
    start = cloud.white.copy()
    start_energy = np.empty(len(cloud.past))
    energy = np.empty(len(cloud.past))
    gammas = np.empty(len(cloud.past))
    for k in range(len(start)):
        view(start_energy, 0)[k] = stage_energy(cloud, stage, k)
    step = min(2.0 * own.step, 1.0)
    limit = model.max_moves or _MOST_MOVES
    correlation = 1.0
    for moves in range(1, limit + 1):
        _propose_pcn(stage, cloud.white, step, trial.white, gammas, stream)
        if not evaluate(model, stage, trial, cloud):
            return 0
        acceptance = _accept(stage, cloud, trial, stream)
        own.step = step = min(max(step * math.exp(_GAIN * (acceptance - _ACCEPTANCE)), _SHORTEST_STEP), 1.0)
        for k in range(len(start)):
            view(energy, 0)[k] = stage_energy(cloud, stage, k)
        in_position = _correlation(start, cloud.white)
        in_energy = _correlation(start_energy, energy)
        if in_position < _DECORRELATED and in_energy < _ENERGY_DECORRELATED:
            return moves
        correlation = max(in_position, in_energy)
        if moves % _MOVES_BETWEEN_SIGNALS == 0:
            call_python(model.signal_check, ())
    if correlation > _UNMIXED and not model.max_moves:
        return 0
    own.unmixed += correlation > _UNMIXED
    return limit
