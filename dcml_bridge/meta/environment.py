"""What is known of one environment: its tasks' weights are N(phi, spread * noise * I), with phi itself in doubt.

The spread is unknown, so each array runs over a grid of spreads. Given the spread, phi follows a Kalman filter whose
covariance is kept round, and the noise has a conjugate law.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from dcml_bridge.meta.evidence import Evidence
from dcml_bridge.meta.steps import towards

FADING = 0.99  # of what an environment's earlier tasks said about its spread and noise
_LEAST_LOG_WEIGHT = -30.0  # so that a spread that was ruled out can come back
_FIRST_ROWS = 8.0  # what the noise of other environments is worth to a new one


class Environment(NamedTuple):
    phi: np.ndarray  # (features, outputs)
    doubt: np.ndarray  # phi's variance, in units of the noise
    log_weights: np.ndarray
    misfit: np.ndarray
    rows: float
    tasks: int
    number: int  # the task with which it began, counted from 1
    merit: float = 0.0  # the log Bayes factor against the blank environment, over its tasks

    def log_joint(self, evidence: Evidence, rows: int, learns_noise: bool) -> np.ndarray:
        """Of a task of `rows` values, and of each spread."""
        if not learns_noise:
            return self.log_weights - evidence.complexity - evidence.misfit
        before, after = self.rows / 2, (self.rows + rows) / 2
        log_joint = self.log_weights - evidence.complexity - after * np.log(self.misfit + evidence.misfit + 1e-290)
        return log_joint + gammaln(after) + (before * np.log(self.misfit + 1e-290) - gammaln(before) if before else 0.0)

    def noise(self) -> float:
        return max(2 * float(self.misfit[self.log_weights.argmax()]) / self.rows, 1e-200)

    def weighed(self, evidence: Evidence, rows: int, log_joint: np.ndarray, share: float = 1.0) -> "Environment":
        """After a task that counts for this share of one, with phi left where it was."""
        log_weights = towards(self.log_weights, log_joint, share)
        log_weights = np.maximum(FADING**share * (log_weights - log_weights.max()), _LEAST_LOG_WEIGHT)
        return self._replace(
            log_weights=log_weights - np.logaddexp.reduce(log_weights),
            misfit=FADING * self.misfit + share * evidence.misfit,
            rows=FADING * self.rows + share * rows,
            tasks=self.tasks + 1,
        )

    def moved(self, grid: np.ndarray, determined: np.ndarray, mode: np.ndarray) -> tuple["Environment", float]:
        """With phi moved towards a task's mode, and the share of the way that it went."""
        gains = self.doubt / (self.doubt + grid)
        share = float(np.exp(self.log_weights) @ gains)
        return self._replace(phi=towards(self.phi, mode, share), doubt=self.doubt * (1 - gains * determined)), share

    def as_blank(self, present: "Environment") -> "Environment":
        """With a weak belief in the present environment's noise, or in its own if that one has only just begun."""
        misfit = self.misfit / self.rows if present.tasks == 1 else np.full(len(self.misfit), present.noise() / 2)
        return self._replace(misfit=_FIRST_ROWS * misfit, rows=_FIRST_ROWS)

    def offspring(self, grid: np.ndarray, determined: np.ndarray, mode: np.ndarray, prior: np.ndarray) -> "Environment":
        """The environment that begins with the task that this blank one has just weighed."""
        best, rows = self.log_weights.argmax(), min(self.rows, _FIRST_ROWS)
        doubt, misfit = grid[best] * (1 - determined[best]) + grid, np.full(len(grid), rows * self.noise() / 2)
        return Environment(mode, doubt, np.log(prior), misfit, rows, 1, self.tasks)
