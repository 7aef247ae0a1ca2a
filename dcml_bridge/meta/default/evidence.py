"""A task's evidence under several priors N(phi, spread * noise * I), for the likelihood exp(-summed loss/noise).

Near a prior's posterior mode, the summed loss is replaced by the quadratic h |predictions - r|^2/2 that has its value
and slope there, and whose least value is 0. That needs only gradients, and is exact for the squared loss. One singular
value decomposition of X then gives the evidence at every spread.
"""

from typing import NamedTuple

import numpy as np

from dcml_bridge.learners.losses import LinearLoss

# All three were set by hand.
_STEPS = 5  # towards the modes, in one descent
_SHORTENING = 3  # a step that fails is divided by this
_LEAST_CURVATURE = 1e-9  # stands in for h where the loss has no slope

TINY = 1e-290  # a sum below it counts as 0


class Evidence(NamedTuple):
    """One prior's, as arrays over the spreads. Minus the log evidence is misfit/noise + complexity."""

    misfit: np.ndarray
    complexity: np.ndarray
    determined: np.ndarray  # the share of the prior's variance that the task removes


class QuadraticApproximations:
    """One for each of the phis (priors, features, outputs). Each starts at its phi, and `descend` moves them.

    `curvatures` holds each one's h.
    """

    def __init__(self, loss: LinearLoss, X: np.ndarray, y: np.ndarray, phis: np.ndarray) -> None:
        self._loss = loss
        self._y = y
        self._phis = phis
        self._predictions_at_phi = X @ phis
        self._left, self._singular_values, self._right = np.linalg.svd(X, full_matrices=False)
        priors, self._features, self._outputs = phis.shape
        # From phi to where the loss is approximated, along the right singular vectors.
        self._shifts = np.zeros((priors, len(self._singular_values), self._outputs))
        self._sums, self._slopes = loss.sums_and_slopes(self._predictions_at_phi, y)
        self._match_loss()

    def descend(self, spreads: np.ndarray) -> None:
        """Move each approximation towards the mode at its spread, by steps that shorten where they fail."""
        lengths = np.ones((len(spreads), 1, 1))
        for _ in range(_STEPS):
            shifts = self._shifts + lengths * (self._shifts_to_modes(spreads) - self._shifts)
            predictions = self._predictions_at_phi + self._left @ (self._singular_values[:, None] * shifts)
            sums, slopes = self._loss.sums_and_slopes(predictions, self._y)
            penalty_saved = (_squared_norms(self._shifts) - _squared_norms(shifts)) / (2 * spreads)
            better = sums - self._sums < penalty_saved
            self._shifts[better] = shifts[better]
            self._sums[better] = sums[better]
            self._slopes[better] = slopes[better]
            lengths[~better] /= _SHORTENING
            self._match_loss()

    def evidences(self, spreads: np.ndarray) -> list[Evidence]:
        """For each prior, at its row of the spreads (priors, grid)."""
        # The task's precision over the prior's, along each singular vector: (priors, grid, rank).
        ratios = (self.curvatures[:, None] * spreads)[:, :, None] * self._singular_values**2
        shrunk_targets = ((self._targets**2).sum(axis=2)[:, None] / (1 + ratios)).sum(axis=2)
        misfit = self.curvatures[:, None] * shrunk_targets / 2 + self._unreachable[:, None]

        outputs = self._outputs - self._loss.idle_outputs
        if self._loss.is_log_odds:  # the volume takes the true mean curvature, p (1 - p)
            errors = np.abs(self._slopes)
            true_curvatures = (errors * (1 - errors)).sum(axis=(1, 2)) / (len(self._y) * outputs)
            ratios *= (true_curvatures / self.curvatures)[:, None, None]
        complexity = outputs * np.log1p(ratios).sum(axis=2) / 2
        determined = (ratios / (1 + ratios)).sum(axis=2) / self._features
        return [Evidence(misfit[k], complexity[k], determined[k]) for k in range(len(spreads))]

    def mode(self, prior: int, spread: float) -> np.ndarray:
        """The posterior's mode: exact for the squared loss, and otherwise where the descent has come to."""
        shifts = self._shifts_to_modes(np.array(spread)) if self._loss.is_squared else self._shifts
        return self._phis[prior] + self._right.T @ shifts[prior]

    def _shifts_to_modes(self, spreads: np.ndarray) -> np.ndarray:
        pulls = (self.curvatures * spreads)[:, None]
        gains = pulls * self._singular_values / (1 + pulls * self._singular_values**2)
        return gains[:, :, None] * self._targets

    def _match_loss(self) -> None:
        """Choose h and r for the present values and slopes: h = |slopes|^2/(2 sum), r = predictions - slopes/h."""
        if self._sums.min() < 0:
            raise ValueError("the default DCML needs a loss that is never negative: add a constant to yours")
        squared_slopes = _squared_norms(self._slopes)
        flat = (squared_slopes <= TINY) | (self._sums <= TINY)
        curvature_if_flat = (2.0 if self._loss.is_squared else 0.0) + _LEAST_CURVATURE
        self.curvatures = np.where(flat, curvature_if_flat, squared_slopes / np.where(flat, 1.0, 2 * self._sums))

        # The targets are r - X @ phi along the left singular vectors. No weights can reach the rest of r.
        slopes_along = self._left.T @ self._slopes
        slopes_across = self._slopes - self._left @ slopes_along
        self._targets = self._singular_values[:, None] * self._shifts - slopes_along / self.curvatures[:, None, None]
        self._unreachable = _squared_norms(slopes_across) / (2 * self.curvatures) + flat * self._sums


def _squared_norms(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("ijk,ijk->i", matrices, matrices)
