"""The environments that the general rule has met, and a hidden Markov filter over which of them a task comes from.

Besides those there is the *blank* environment, whose phi is the learner's first weights. One task of a few rows seldom
gives a better phi than that, so the tasks that the blank one wins train a *candidate*, until it wins a task itself.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from dcml_bridge.meta.general.environment import Environment

# All of these were set by hand, on curves and images.
_BRANCHING_SURPRISE = 2.5  # in nats: a loss about 2.4 standard deviations above the usual one
_MOST_FAMILIAR = 20  # a change goes to an environment in proportion to its tasks, up to this many
_BLANK_FAMILIARITY = 10
_LEAST_CHANGE = 0.1  # an environment that has swallowed another sees no changes, and must still be split
_CHANGE_TASKS = 50  # the chance of a change is a mean over about so many


class Weighing(NamedTuple):
    """Of one task. The arrays run over the environments, and end with the blank one."""

    log_losses: np.ndarray
    log_likelihoods: np.ndarray
    probabilities: np.ndarray
    changed: float  # the probability that the environment was drawn again
    likeliest: int | None  # None is the blank one
    branches: bool  # the loss is so far above the usual one that the task begins a new environment


@dataclass(frozen=True, eq=False)
class Memory:
    environments: tuple[Environment, ...] = ()  # the one that learned the last task first
    change: float = 0.5  # the chance that the environment is drawn again before a task

    def weighed(self, log_loss_at: Callable[[np.ndarray], float], first_phi: np.ndarray, rows: int) -> Weighing:
        """A mean loss L has the likelihood L^(-rows/2), as squared errors do when the noise is not known."""
        environments = self.environments
        log_losses = np.array([log_loss_at(phi) for phi in (*(one.phi for one in environments), first_phi)])
        log_likelihoods = -rows / 2 * log_losses
        surprises = [one.surprise(log_loss) for one, log_loss in zip(environments, log_losses, strict=False)]

        previous = [one.probability for one in environments]
        familiarity = np.array([*(min(one.tasks, _MOST_FAMILIAR) for one in environments), _BLANK_FAMILIARITY])
        change = max(self.change, _LEAST_CHANGE)
        by_change = change * familiarity / familiarity.sum()
        priors = by_change + (1 - change) * np.array([*previous, max(1 - sum(previous), 0.0)])
        probabilities = softmax(np.log(priors) + log_likelihoods - np.minimum([*surprises, 0], _BRANCHING_SURPRISE))

        k = int(probabilities.argmax())
        is_blank = k == len(environments)
        return Weighing(
            log_losses=log_losses,
            log_likelihoods=log_likelihoods,
            probabilities=probabilities,
            changed=float(probabilities @ (by_change / priors)),
            likeliest=None if is_blank else k,
            branches=not is_blank and surprises[k] > _BRANCHING_SURPRISE,
        )

    def to_update(self, weighing: Weighing) -> int | None:
        """The environment that learns the task: the likeliest, or else the candidate, if there is one yet."""
        if weighing.likeliest is not None:
            return weighing.likeliest
        return next((k for k, one in enumerate(self.environments) if one.is_candidate), None)

    def gain(self, weighing: Weighing, k: int) -> float:
        """By how many nats environment k explains the task better than any with more tasks."""
        tasks = self.environments[k].tasks
        older = [j for j, other in enumerate(self.environments) if other.tasks > tasks and not other.is_candidate]
        return float(weighing.log_likelihoods[k] - weighing.log_likelihoods[older].max(initial=-math.inf))

    def following(self, weighing: Weighing, learned: Environment, replaced: int | None, capacity: int) -> "Memory":
        """With the environment that has learned the task, in the place of its former self or as a new one."""
        probabilities = weighing.probabilities[:-1].tolist()
        if replaced is not None:
            learned = learned._replace(probability=probabilities[replaced])
        elif weighing.likeliest is not None:  # a branch shares its parent's probability
            probabilities[weighing.likeliest] /= 2
            learned = learned._replace(probability=probabilities[weighing.likeliest])
        others = [
            one._replace(probability=probabilities[k]) for k, one in enumerate(self.environments) if k != replaced
        ]
        if len(others) == capacity:
            del others[min(reversed(range(capacity)), key=lambda k: others[k].worth(learned.last_task))]
        if learned.credit > 0:
            environments = (learned, *others)
        else:  # it only repeats an older one, which is then the likeliest
            older, *rest = sorted(others, key=lambda other: -other.probability)
            environments = (older._replace(probability=older.probability + learned.probability), *rest)
        change = self.change + (weighing.changed - self.change) / _CHANGE_TASKS
        return replace(self, environments=environments, change=change)
