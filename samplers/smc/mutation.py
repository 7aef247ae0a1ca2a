"""Moving resampled particles until they are decorrelated from where they were."""

import math
from typing import Any

import numpy as np

from samplers import plan
from samplers.facts import SampleSurvey, TargetFacts
from samplers.folding import folded, principal_axis
from samplers.moves.base import Move, Sample, mean_correlation
from samplers.moves.cross_fitted import CrossFitted
from samplers.moves.hmc import HMC, Tuning
from samplers.moves.mixture import Mixture
from samplers.moves.pcn import PCN
from samplers.moves.registry import new_move

_ENERGY_CORRELATION = 0.25  # at which the energy has mixed. One correlation is noisier than the mean of many
_UNMIXED = 0.3  # a correlation with their starts at which particles that ran out of moves are reported
_DRIFT = 2.0  # standard errors


class Mutation:
    """One stage's moves, as `plan.for_particles` chooses them. The result is `sample`."""

    def __init__(
        self, sample: Sample, step_size: float, hmc: Tuning | None, max_moves: int | None, *, is_final: bool
    ) -> None:
        self.sample = sample
        self.step_size = step_size  # of the last pCN steps, which the next stage starts with
        self.hmc = hmc  # and the tuning of the last HMC
        self.mixed = self.is_irregular = False
        self.moves = 0
        self._progress = plan.Progress(len(sample.points), max_moves is not None, is_final)
        self._max_moves = max_moves
        self._axis = principal_axis(sample.points) if sample.target.energy.symmetric else None

    def run(self, method: Any, earlier: str, rng: np.random.Generator) -> None:
        """`earlier` names the last move of the stage before, if there was one."""
        facts = TargetFacts(self.sample.target)
        progress = self._progress
        survey = SampleSurvey(self.sample, rng)
        progress = progress._replace(earlier=earlier)
        while (choice := plan.for_particles(facts, method, progress, survey)) is not None:
            move = new_move(choice.move, self.sample.target, method)
            before = self.sample
            if isinstance(move, PCN | CrossFitted):  # a first step that is on trial is the longest
                move.step_size = 1.0 if choice.least_acceptance else self.step_size
            if isinstance(move, HMC) and self.hmc is not None:
                move.take_tuning(self.hmc)
            progress = progress._replace(moves=(*progress.moves, choice.move), mixed=self._mixes(move, choice, rng))
            if isinstance(move, PCN | CrossFitted):
                self.step_size = move.step_size
            if isinstance(move, Mixture):
                has_settled = progress.has_settled or not _has_drifted(before.energy, move.energy)
                progress = progress._replace(has_settled=has_settled, components=move.size)
            if isinstance(move, HMC):
                self.hmc = move.tuning()
            self.last_move = (move.name, choice.reason)
            survey = SampleSurvey(self.sample, rng)
        self.mixed = plan.has_mixed(facts, progress, survey)
        self.is_irregular = "mixture" in progress.moves

    def _mixes(self, move: Move, choice: plan.Choice, rng: np.random.Generator) -> bool:
        """Run the move, and say whether it has decorrelated the particles."""
        before = self.sample
        move.tune(before, rng)
        move.start(before.points, before.energy, rng)
        start = folded(before.points, self._axis)

        def correlations() -> tuple[float, float]:
            in_energy = mean_correlation(before.energy[:, None], move.energy[:, None])
            return move.correlation(start, folded(move.points, self._axis)), in_energy

        mixed = False
        unmoved_share = 1.0
        # A random walk needs more steps as the dimension grows.
        for step in range(self._max_moves or choice.most_steps or min(30 + 5 * start.shape[1], 400)):
            move.step(rng)
            self.moves += 1
            unmoved_share *= 1 - move.acceptance
            if step == 0 and move.acceptance < choice.least_acceptance:
                break
            if not choice.takes_all_steps and unmoved_share < move.particle_correlation:
                in_points, in_energy = correlations()
                if in_points < move.particle_correlation and in_energy < _ENERGY_CORRELATION:
                    mixed = True
                    break
        else:
            mixed = max(correlations()) <= _UNMIXED
        self.sample = before.moved_to(move.points, move.energy)
        return mixed


def _has_drifted(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether the energies have changed by more than chance does."""
    changes = abs(after.mean() - before.mean()), abs(after.std() - before.std())
    return bool(max(changes) > _DRIFT * after.std() * math.sqrt(2 / len(after)))
