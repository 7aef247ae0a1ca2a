"""pi_t as the computer holds it: particles, the past tasks, and what moving them may cost.

With a gradient, a few particles serve many dimensions as well as hundreds do: each is nearly a draw again after one
trajectory of HMC. The first tasks keep more, since only many can weigh the modes of a law that has not yet settled.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ewa.paper.long_runs import long_update
from ewa.paper.representations import Representation
from ewa.paper.task_loss import TaskLoss
from ewa.paper.within_task import TASK, Tasks, WithinTask
from samplers import GibbsPosterior
from samplers.toolkit import LANES, Cloud, Effort, Expanded, Population, Prior, Term, Tracker, posterior_of

_ROUNDING_BUDGET = 0.05  # a bound on float32's error in log pi_t; tasks that would pass it are kept in float64
_FEW_DIMENSIONS = 6  # in which proposals from a fitted Student-t move all the particles as quickly
_FEW_FOR_A_ROUGH_GRADIENT = 12  # the same, beside HMC whose force is off and whose steps are short
_FEWEST = 2 * LANES  # particles. Their mean prediction then has 3% more excess loss than pi_t's own
_EARLY = 256  # particles times the tasks so far, while that is more
_TRAJECTORIES = 1  # in each stage of tempering


class IndexPosterior(NamedTuple):
    """All that a task changes. One assignment commits it, so Ctrl-C leaves a task learned wholly or not at all."""

    tracker: Tracker
    representation: Representation
    particles: int  # of a cloud
    seed: int
    rounding: float = 0.0  # the bound so far on float32's error

    @classmethod
    def at_prior(
        cls, prior: Prior, representation: Representation, particles: int, rng: np.random.Generator
    ) -> "IndexPosterior":
        tracker = Tracker(Population.from_prior(prior, particles, rng))
        return cls(tracker, representation, particles, int(rng.integers(2**61)))

    @property
    def pi(self) -> Population:
        return self.tracker.population

    @property
    def next_seed(self) -> int:
        """Of the next task's within-task learner."""
        return self.seed + self.pi.rounds

    def cloud(self) -> Cloud:
        is_thin = len(self.pi.points) < self.particles or self._follows_gradient(self.pi.energy.terms)
        if is_thin and self.pi.rounds and self.particles > _FEWEST:
            return Cloud(Expanded(self.pi, self.particles))  # type: ignore[arg-type]
        return Cloud(self.pi)

    def posterior(self) -> GibbsPosterior:
        return posterior_of(self.pi)

    def task_loss(
        self, learner: WithinTask, mix: bool, eta: float, X: np.ndarray, y: np.ndarray, discount: float, client: Any
    ) -> tuple[TaskLoss, float]:
        """eta L_t, in float32 while the budget for rounding lasts; and how much of that budget is then spent."""
        weight = eta / len(y)
        so_far = discount * self.rounding
        shift, error = learner.over(self.representation).rounding(y, mix)
        rounding = math.hypot(so_far, weight * error) if error < math.inf else math.inf
        dtype: Any = np.float32
        if rounding >= _ROUNDING_BUDGET:
            dtype = np.float64
            rounding = so_far
        shifted = (y - shift).astype(dtype)
        squares = float(np.square(shifted, dtype=np.float64).sum())
        tasks = Tasks(X.astype(dtype), shifted, np.array([(len(y), self.next_seed, weight, shift, squares)], TASK))
        return TaskLoss.of(learner, self.representation, mix, self.seed, tasks, client), rounding

    def times_exp_of_minus(self, loss: TaskLoss, discount: float, threads: int) -> "IndexPosterior":
        """pi_t to the power of the discount, times exp(-loss)."""
        pi = self.pi
        effort = Effort(threads)
        term = Term(loss, 1.0, loss.symmetric and pi.prior.symmetric)
        if self._follows_gradient((*pi.energy.terms, term)):
            effort = Effort(threads, _TRAJECTORIES, method="hmc")
            whole_blocks = _EARLY // (pi.rounds + 1) // LANES
            needed = max(whole_blocks * LANES, _FEWEST)
            pi = pi.resampled(min(needed, self.particles))
        else:
            pi = pi.resampled(self.particles)
        seconds = loss.learner.row_seconds(loss.mix) * len(loss.tasks.y) * len(pi.points)
        with long_update(seconds, pi.rounds, effort) as effort:
            return self._replace(tracker=self.tracker._replace(population=pi).updated(term, effort, discount))

    def _follows_gradient(self, terms: tuple[Term, ...]) -> bool:
        prior = self.pi.prior
        has_gradient = prior.connected and prior.differentiable and all(term.loss.has_gradient for term in terms)
        is_rough = any(term.loss.learner.has_rough_gradient and not term.loss.mix for term in terms)
        return has_gradient and prior.dim > (_FEW_FOR_A_ROUGH_GRADIENT if is_rough else _FEW_DIMENSIONS)
