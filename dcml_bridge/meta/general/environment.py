"""What the general rule knows of one environment: its phi, its strengths, and how well phi usually fits its tasks."""

import math
from typing import NamedTuple

import numpy as np

from dcml_bridge.meta.general.strength import Strengths
from dcml_bridge.meta.steps import towards

# All of these were set by hand, on curves and images.
_EAGER_TASKS = 3  # a network needs many fits, so phi's share falls as the root of the tasks only after so many
_LEAST_SHARE = 0.1  # so that phi follows an environment that drifts
_RECENT_TASKS = 10  # the usual loss is a mean over about so many, since it falls while phi is learned
_FADING_TASKS = 100  # after so many out of use, an environment is worth half as much
_MOST_CANDIDATE_TASKS = 20  # it counts no more, so that it stays quick to follow a new environment
_TAIL = 8  # degrees of freedom of the log loss about its usual value
# In nats. An environment earns what it gains on its tasks over the older ones, less a toll for what luck would gain.
_FIRST_CREDIT = 5.0
_MOST_CREDIT = 30.0
_TOLL = 2.0


class Environment(NamedTuple):
    phi: np.ndarray
    strengths: Strengths
    tasks: int  # that it has learned
    wins: int  # those of them for which it was the likeliest
    last_task: int
    usual: float  # the mean log loss of its tasks at phi, before phi saw them
    variance: float  # of that log loss
    credit: float  # without any it only repeats an older environment, and is forgotten
    is_candidate: bool = False
    probability: float = 0.0  # that the last task came from it

    @classmethod
    def begun(cls, weights: np.ndarray, strengths: Strengths, log_loss: float, t: int) -> "Environment":
        """By a task that had this log loss before it was learned."""
        return cls(weights, strengths, tasks=1, wins=0, last_task=t, usual=log_loss, variance=1.0, credit=_FIRST_CREDIT)

    def surprise(self, log_loss: float) -> float:
        """Minus a Student-t log density, which is 0 for a loss at or below the usual one."""
        excess = max(log_loss - self.usual, 0.0)
        return (_TAIL + 1) / 2 * math.log1p(excess**2 / (_TAIL * self.variance))

    def worth(self, t: int) -> float:
        """Of remembering it: the logarithm of its wins, which fade while it is not used."""
        return math.log1p(self.wins) / (1 + (t - self.last_task) / _FADING_TASKS)

    @property
    def share(self) -> float:
        """Of the way to its next task's weights that phi moves."""
        return max(1 / math.sqrt(2 + self.tasks / _EAGER_TASKS), _LEAST_SHARE)

    def after(
        self, weights: np.ndarray, strengths: Strengths, log_loss: float, gain: float, rows: int, t: int
    ) -> "Environment":
        count = min(self.tasks + 1, _RECENT_TASKS)
        deviation = log_loss - self.usual
        least_variance = 2 / rows  # that of the logarithm of a mean of squared errors
        return Environment(
            phi=towards(self.phi, weights, self.share),
            strengths=strengths,
            tasks=self.tasks + 1,
            wins=self.wins + 1,
            last_task=t,
            usual=self.usual + deviation / count,
            variance=max(self.variance + (deviation**2 - self.variance) / count, least_variance),
            credit=min(self.credit + gain - _TOLL, _MOST_CREDIT),
        )

    def as_candidate(self) -> "Environment":
        tasks = min(self.tasks, _MOST_CANDIDATE_TASKS)
        return self._replace(is_candidate=True, tasks=tasks, wins=0, credit=_FIRST_CREDIT)
