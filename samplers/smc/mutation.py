"""Moving resampled particles until they are decorrelated from where they were."""

import math
from typing import Any

import numpy as np

from samplers import plan
from samplers.moves.base import Sample, mean_correlation
from samplers.moves.fit import folding_axis
from samplers.moves.target import folded

_ENERGY_FORGOTTEN = 0.25  # the energy's correlation at which it has mixed. It is noisier than the mean of many
_QUICK = 10  # steps; particles that need more lag behind the target, and must lose all correlation in the energy
_UNMIXED = 0.3  # a correlation with their starts at which particles that ran out of moves are reported
_OVERTIME = 3  # times the usual limit, while the energy alone is still correlated
_DRIFT = 2.0  # standard errors


class Mutation:
    """One stage's moves, as `plan.for_particles` chooses them. The result is `sample`."""

    def __init__(self, sample: Sample, max_moves: int | None, *, is_read: bool) -> None:
        self.sample = sample
        self.is_capped, self.is_read = max_moves is not None, is_read
        self.mixed = self.drifted = self.is_rough = False
        self.moves = 0
        self._max_moves = max_moves
        self._axis = (
            folding_axis(sample.points, np.ones(len(sample.points))) if sample.target.energy.symmetric else None
        )

    def run(self, method: Any, step_size: float, rng: np.random.Generator) -> float:
        """Returns the step size for the next stage's random walk."""
        for choice in plan.for_particles(self, method, step_size, rng):
            self._move(choice, rng)
            self.move, self.reason = choice.move.name, choice.reason
            step_size = choice.move.handed_on(step_size)
        return step_size

    def _move(self, choice: plan.Choice, rng: np.random.Generator) -> None:
        move, before = choice.move, self.sample
        move.tune(before, rng)
        move.start(before.points, before.energy, rng)
        start = folded(before.points, self._axis)
        usual = choice.most or min(30 + 5 * start.shape[1], 400)  # a random walk needs steps as the dimension grows
        limit = self._max_moves or usual * (1 if choice.most or choice.in_full else _OVERTIME)

        def memories() -> tuple[float, float]:
            in_energy = mean_correlation(before.energy[:, None], move.energy[:, None])
            return move.memory(start, folded(move.points, self._axis)), in_energy

        self.mixed, unmoved, steps = False, 1.0, 0
        while steps < limit and not self.mixed:
            move.step(rng)
            steps, unmoved = steps + 1, unmoved * (1 - move.acceptance)
            if steps == 1 and move.acceptance < choice.needed:
                break
            if not choice.in_full and unmoved < move.forgotten:  # until then there is no need to look
                in_points, in_energy = memories()
                is_decorrelated = in_points < move.forgotten or steps >= usual
                self.mixed = is_decorrelated and in_energy < (_ENERGY_FORGOTTEN if steps <= _QUICK else 0.0)
        if steps >= min(usual, limit):
            self.mixed = max(memories()) <= _UNMIXED
        self.moves += steps
        self.sample = before.moved_to(move.points, move.energy)
        changes = abs(move.energy.mean() - before.energy.mean()), abs(move.energy.std() - before.energy.std())
        self.drifted = bool(max(changes) > _DRIFT * move.energy.std() * math.sqrt(2 / len(start)))
