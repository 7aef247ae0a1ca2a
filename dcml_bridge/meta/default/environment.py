"""What is known of one environment: its tasks' weights are N(phi, spread * noise * I), with phi itself uncertain.

The spread is unknown, so each array but phi runs over a grid of spreads. Given the spread, phi follows a Kalman filter
whose covariance is kept round, and the noise has a conjugate law. The *blank* environment has phi = 0 exactly, and
stands for all those that have not been met.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from dcml_bridge.meta.default.evidence import TINY, Evidence
from dcml_bridge.meta.steps import towards

# All three were set by hand.
FORGETTING = 0.99  # the share that each task keeps of what earlier ones said about the spread and the noise
_LEAST_LOG_WEIGHT = -30.0  # so that a spread that was ruled out can come back
_BORROWED_VALUES = 8.0  # the noise of other environments is worth this many values of y to a new one

_LEAST_NOISE = 1e-200  # keeps the rate finite when the tasks are fitted exactly


class Environment(NamedTuple):
    phi: np.ndarray  # (features, outputs)
    phi_variance: np.ndarray  # in units of the noise
    log_weights: np.ndarray  # of the spreads
    misfit: np.ndarray  # the noise is inverse-gamma with this scale, and the shape values/2
    values: float  # of y
    tasks: int
    first_task: int  # counted from 1. It tells one environment from another
    log_bayes_factor: float = 0.0  # against the blank environment, over its tasks
    offset: np.ndarray | None = None  # from the linear model's modes to the weights of the user's own learner

    def log_joint(self, evidence: Evidence, values: int, learns_noise: bool) -> np.ndarray:
        """Of each spread and a task with so many values of y. The noise is integrated out, or else is 1."""
        if not learns_noise:
            return self.log_weights - evidence.complexity - evidence.misfit
        prior_shape = self.values / 2
        shape = (self.values + values) / 2
        log_joint = self.log_weights - evidence.complexity - shape * np.log(self.misfit + evidence.misfit + TINY)
        log_joint += gammaln(shape)
        if prior_shape:  # before any task, the noise's prior is improper
            log_joint += prior_shape * np.log(self.misfit + TINY) - gammaln(prior_shape)
        return log_joint

    def noise(self) -> float:
        """Its estimate at the likeliest spread."""
        return max(2 * float(self.misfit[self.log_weights.argmax()]) / self.values, _LEAST_NOISE)

    def weighed(self, evidence: Evidence, values: int, log_joint: np.ndarray, share: float = 1.0) -> "Environment":
        """After a task that counts for this share of one, with phi left where it was."""
        log_weights = towards(self.log_weights, log_joint, share)
        log_weights = np.maximum(FORGETTING**share * (log_weights - log_weights.max()), _LEAST_LOG_WEIGHT)
        return self._replace(
            log_weights=log_weights - np.logaddexp.reduce(log_weights),
            misfit=FORGETTING * self.misfit + share * evidence.misfit,
            values=FORGETTING * self.values + share * values,
            tasks=self.tasks + 1,
        )

    def moved(self, spreads: np.ndarray, evidence: Evidence, mode: np.ndarray) -> tuple["Environment", float]:
        """With phi moved towards a task's mode, and the share of the way that it went: the mean Kalman gain."""
        gains = self.phi_variance / (self.phi_variance + spreads)
        share = float(np.exp(self.log_weights) @ gains)
        phi_variance = self.phi_variance * (1 - gains * evidence.determined)
        return self._replace(phi=towards(self.phi, mode, share), phi_variance=phi_variance), share

    def centre(self) -> np.ndarray:
        """The phi that the base learner is given."""
        return self.phi if self.offset is None else self.phi + self.offset

    def with_offset_towards(self, offset: np.ndarray, share: float) -> "Environment":
        return self._replace(offset=share * offset if self.offset is None else towards(self.offset, offset, share))

    def with_borrowed_noise(self, present: "Environment") -> "Environment":
        """With a weak belief in the present environment's noise, or in its own if that one has only just begun."""
        if present.tasks == 1:
            misfit_per_value = self.misfit / self.values
        else:
            misfit_per_value = np.full(len(self.misfit), present.noise() / 2)
        return self._replace(misfit=_BORROWED_VALUES * misfit_per_value, values=_BORROWED_VALUES)

    def offspring(self, spreads: np.ndarray, evidence: Evidence, mode: np.ndarray, prior: np.ndarray) -> "Environment":
        """The environment that begins with the task that this blank one has just weighed."""
        likeliest = self.log_weights.argmax()
        variance_of_mode = spreads[likeliest] * (1 - evidence.determined[likeliest])
        values = min(self.values, _BORROWED_VALUES)
        return Environment(
            phi=mode,
            phi_variance=variance_of_mode + spreads,
            log_weights=np.log(prior),
            misfit=np.full(len(spreads), values * self.noise() / 2),
            values=values,
            tasks=1,
            first_task=self.tasks,
        )
