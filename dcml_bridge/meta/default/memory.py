"""The environments that the default rule has met, and its belief about which of them the next task comes from.

A *hypothesis* is a guess at the present environment, with its probability. From one task to the next there are three
transitions: to stay, to return to a remembered environment, or to start a new one from the blank environment.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dcml_bridge.meta.default.environment import FORGETTING, Environment

BLANK = 0  # the blank environment's place among the candidates

# Transitions are counted apart after an environment's first task, and after its later ones.
AGES = 2
TRANSITIONS = 3
_STAY, _RETURN, _NEW = range(TRANSITIONS)

# The grids of spreads, as the variance of a prediction over the noise. Log odds that vary by more than 64 mean nothing.
_REGRESSION_RATIOS = 2.0 ** np.arange(-16, 40)
_CLASSIFIER_RATIOS = 2.0 ** np.arange(-16, 12.5, 0.5)

# All of these were set by hand.
# With no more rows than weights, every large spread fits alike. A prior that falls beyond this ratio keeps their
# number from deciding.
_LARGE_RATIO = 256
_PRIOR_COUNTS = (1.0, 0.5, 0.5)  # of stays, returns and new starts: at first a change is as likely as none
_MOST_FAMILIAR = 20  # a return goes to an environment in proportion to its tasks, up to this many
_FLAT_SHARE = 0.1  # the weight of a flat law in a new environment's prior on the spread, against the usual spreads
_SURE = 0.5  # the likeliest hypothesis is remembered once its probability is above this


class Candidates(NamedTuple):
    """Where the next task may come from: the blank environment, the hypotheses, and the other remembered ones."""

    environments: list[Environment]
    priors: np.ndarray
    priors_by_transition: np.ndarray  # (ages, transitions, candidates), which sums to the priors


@dataclass(frozen=True, eq=False)
class Memory:
    spreads: np.ndarray  # the grid
    spread_counts: np.ndarray  # how much weight each spread has had in recent tasks
    blank: Environment
    hypotheses: tuple[Environment, ...]  # the likeliest first
    probabilities: np.ndarray  # of the hypotheses
    remembered: tuple[Environment, ...]  # the one longest out of use last
    transition_counts: np.ndarray  # (ages, transitions), in recent tasks

    @classmethod
    def empty(cls, X: np.ndarray, shape: tuple[int, ...], classifies: bool) -> "Memory":
        """The first task's X gives the spreads their unit."""
        ratios = _CLASSIFIER_RATIOS if classifies else _REGRESSION_RATIOS
        prior = 1 / np.sqrt(1 + ratios / _LARGE_RATIO)
        mean_squared_row = (X**2).sum() / len(X) or 1.0
        blank = Environment(
            phi=np.zeros(shape).reshape(X.shape[1], -1),
            phi_variance=np.zeros(len(ratios)),
            log_weights=np.log(prior / prior.sum()),
            misfit=np.zeros(len(ratios)),
            values=0.0,
            tasks=0,
            first_task=0,
        )
        return cls(
            spreads=ratios / mean_squared_row,
            spread_counts=np.zeros(len(ratios)),
            blank=blank,
            hypotheses=(),
            probabilities=np.empty(0),
            remembered=(),
            transition_counts=np.zeros((AGES, TRANSITIONS)),
        )

    def candidates(self) -> Candidates:
        if not self.hypotheses:
            return Candidates([self.blank], np.ones(1), np.zeros((AGES, TRANSITIONS, 1)))
        others = _without(self.remembered, self.hypotheses[0])
        environments = [self.blank, *self.hypotheses, *others]
        first_other = 1 + len(self.hypotheses)

        transition_odds = self.transition_counts + _PRIOR_COUNTS
        if not others:
            transition_odds[:, _RETURN] = 0.0
        transition_probabilities = transition_odds / transition_odds.sum(axis=1, keepdims=True)

        is_old = np.array([hypothesis.tasks > 1 for hypothesis in self.hypotheses])
        by_age = self.probabilities * np.array([~is_old, is_old])
        age_probabilities = by_age.sum(axis=1)
        familiarity = np.array([min(other.tasks, _MOST_FAMILIAR) for other in others])

        priors = np.zeros((AGES, TRANSITIONS, len(environments)))
        priors[:, _NEW, BLANK] = age_probabilities
        priors[:, _STAY, 1:first_other] = by_age
        priors[:, _RETURN, first_other:] = np.outer(age_probabilities, familiarity / max(familiarity.sum(), 1))
        priors *= transition_probabilities[:, :, None]
        return Candidates(environments, priors.sum(axis=(0, 1)), priors)

    def spread_prior(self) -> np.ndarray:
        """For a new environment."""
        weights = self.spread_counts + (1 + _FLAT_SHARE * self.spread_counts.sum()) / len(self.spreads)
        return weights / weights.sum()

    def following(
        self, hypotheses: list[Environment], probabilities: np.ndarray, transitions: np.ndarray, capacity: int
    ) -> "Memory":
        """After a task that left these hypotheses, and that made each transition with this probability."""
        present = hypotheses[0]
        spread_counts = FORGETTING * self.spread_counts
        if present.tasks > 1:  # one task says nothing of the spread
            spread_counts += np.exp(present.log_weights)
        return replace(
            self,
            spread_counts=spread_counts,
            hypotheses=tuple(hypotheses),
            probabilities=probabilities / probabilities.sum(),
            remembered=self._remembering(present, capacity) if probabilities[0] > _SURE else self.remembered,
            transition_counts=FORGETTING * self.transition_counts + transitions,
        )

    def _remembering(self, present: Environment, capacity: int) -> tuple[Environment, ...]:
        """A full memory forgets the oldest environment that had a single task, or else the one longest out of use."""
        others = _without(self.remembered, present)
        if len(others) == capacity:
            singles = [k for k, other in enumerate(others) if other.tasks == 1]
            del others[singles[-1] if singles else -1]
        return (present, *others)


def _without(environments: tuple[Environment, ...], unwanted: Environment) -> list[Environment]:
    return [environment for environment in environments if environment.first_task != unwanted.first_task]
