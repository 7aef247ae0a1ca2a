"""Moving resampled particles until they are decorrelated from where they were."""

import math
from typing import Any

import numpy as np

from samplers import plan
from samplers.folding import folded, principal_axis
from samplers.moves.base import Sample, mean_correlation

_ENERGY_CORRELATION = 0.25  # at which the energy has mixed. One correlation is noisier than the mean of many
_UNMIXED = 0.3  # a correlation with their starts at which particles that ran out of moves are reported
_DRIFT = 2.0  # standard errors


class Mutation:
    """One stage's moves, as `plan.for_particles` chooses them. The result is `sample`."""

    def __init__(self, sample: Sample, step_size: float, max_moves: int | None, *, is_final: bool) -> None:
        self.sample = sample
        self.step_size = step_size
        self.is_capped = max_moves is not None
        self.is_final = is_final
        self.mixed = self.drifted = self.is_irregular = False
        self.moves = 0
        self._max_moves = max_moves
        self._axis = principal_axis(sample.points) if sample.target.energy.symmetric else None

    def run(self, method: Any, rng: np.random.Generator) -> None:
        for choice in plan.for_particles(self, method, rng):
            self._move(choice, rng)
            self.last_move = choice.move.name, choice.reason

    def _move(self, choice: plan.Choice, rng: np.random.Generator) -> None:
        move, before = choice.move, self.sample
        move.tune(before, rng)
        move.start(before.points, before.energy, rng)
        start = folded(before.points, self._axis)
        count, dim = start.shape

        def correlations() -> tuple[float, float]:
            in_energy = mean_correlation(before.energy[:, None], move.energy[:, None])
            return move.correlation(start, folded(move.points, self._axis)), in_energy

        self.mixed, unmoved_share = False, 1.0
        # A random walk needs more steps as the dimension grows.
        for step in range(self._max_moves or choice.most_steps or min(30 + 5 * dim, 400)):
            move.step(rng)
            self.moves += 1
            unmoved_share *= 1 - move.acceptance
            if step == 0 and move.acceptance < choice.least_acceptance:
                break
            if not choice.takes_all_steps and unmoved_share < move.particle_correlation:
                in_points, in_energy = correlations()
                if in_points < move.particle_correlation and in_energy < _ENERGY_CORRELATION:
                    self.mixed = True
                    break
        else:
            self.mixed = max(correlations()) <= _UNMIXED
        self.sample = before.moved_to(move.points, move.energy)
        changes = abs(move.energy.mean() - before.energy.mean()), abs(move.energy.std() - before.energy.std())
        self.drifted = bool(max(changes) > _DRIFT * move.energy.std() * math.sqrt(2 / count))
