"""A trial of independent proposals from a shape. It says how well they would serve, and yields draws to start from."""

from typing import NamedTuple

import numpy as np

from samplers.losses.energy import Energy
from samplers.moves.base import Walkers, room_like
from samplers.moves.metropolis import JUMP, propose_all
from samplers.moves.shape import Shape
from samplers.moves.student import StudentMetropolis
from samplers.priors.base import Prior
from samplers.smc.weights import resample

_TRIALS = 512  # they measure an acceptance rate to about 0.03
_SUFFICIENT = 0.5  # an acceptance rate at which no other move is quicker, and no tuning would gain much
_USABLE = 0.2  # and one at which the resampled trials still follow the target
_CORRELATION = 0.3  # between thinned draws
_MAX_THIN = 20
_STRIDE = 197  # coprime to the trials: it parts the copies that resampling leaves side by side


class Jumps(NamedTuple):
    acceptance: float
    thin: int
    points: np.ndarray  # resampled by their importance weights, in random order
    energy: np.ndarray

    @property
    def suffice(self) -> bool:
        return self.acceptance >= _SUFFICIENT

    @property
    def usable(self) -> bool:
        return self.acceptance >= _USABLE


def try_jumps(prior: Prior, energy: Energy, shape: Shape, stream: np.ndarray, threads: int) -> Jumps:
    position = np.zeros((1, len(shape.mean)))
    nowhere = Walkers(np.zeros((1, prior.dim)), position, position, np.zeros(1), np.zeros(1), np.zeros(1))
    asked = room_like(nowhere, _TRIALS)
    inside = propose_all(
        StudentMetropolis(prior).target(shape), nowhere, asked, np.empty(_TRIALS, np.int64), JUMP, stream
    )
    points = asked.points[:inside]
    values = energy.evaluate_many(points, threads)
    log_weights = asked.log_base[:inside] - values
    if not np.isfinite(log_weights).any():
        return Jumps(0.0, _MAX_THIN, points[:0], values[:0])
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    order = np.argsort(weights)[np.count_nonzero(weights == 0) :]
    ranked = weights[order]
    # From a state of weight w, a jump to one of weight w' is taken with the probability min(1, w'/w).
    leaving = (np.cumsum(ranked) / ranked + np.arange(len(ranked))[::-1]) / _TRIALS
    variances = ranked * (asked.white[order] ** 2).sum(axis=1)  # a state that stays counts by its share of these
    staying = (1 - leaving) ** np.arange(1, _MAX_THIN + 1)[:, None] @ variances / variances.sum()
    thin = min(1 + int(np.count_nonzero(staying > _CORRELATION)), _MAX_THIN)
    chosen = resample(weights, _TRIALS, stream)  # the trials are independent, so their order is random
    chosen = chosen[np.arange(_TRIALS) * _STRIDE % _TRIALS]
    return Jumps(float(ranked @ leaving), thin, points[chosen], values[chosen])
