"""A task's evidence under several priors N(phi, spread * noise * I), for the likelihood exp(-summed loss/noise).

Near a prior's posterior mode, the summed loss is replaced by the round bowl h |predictions - r|^2/2 that has its value
and slope there, and whose least value is 0. That needs only gradients, and is exact for the squared loss. One singular
value decomposition of X then gives the evidence at every spread.
"""

from typing import NamedTuple

import numpy as np

from dcml_bridge.learners.losses import ModelLoss

_STEPS = 5


class Evidence(NamedTuple):
    """Arrays (priors, spreads). Minus the log evidence is misfit/noise + complexity."""

    misfit: np.ndarray
    complexity: np.ndarray
    determined: np.ndarray  # the share of the prior's variance that the task removes


class Bowls:
    """One bowl for each of the phis (priors, features, outputs)."""

    def __init__(self, loss: ModelLoss, X: np.ndarray, y: np.ndarray, phis: np.ndarray) -> None:
        self._loss, self._y, self._phis, self._start = loss, y, phis, X @ phis
        self._left, self._values, self._right = np.linalg.svd(X, full_matrices=False)
        self._shifts = np.zeros((len(phis), len(self._values), phis.shape[2]))  # from phi, along the right vectors
        self._sums, self._slopes = loss.terms(self._start, y)
        self._place()

    def descend(self, spreads: np.ndarray) -> None:
        """Move each bowl towards its prior's mode, by steps that shorten where they fail."""
        lengths = np.ones((len(spreads), 1, 1))
        for _ in range(0 if self._loss.name == "squared" else _STEPS):
            shifts = self._shifts + lengths * (self._modes(spreads) - self._shifts)
            sums, slopes = self._loss.terms(self._start + self._left @ (self._values[:, None] * shifts), self._y)
            better = sums - self._sums < (_squares(self._shifts) - _squares(shifts)) / (2 * spreads)
            self._shifts[better], self._sums[better], self._slopes[better] = (
                shifts[better],
                sums[better],
                slopes[better],
            )
            lengths[~better] /= 3
            self._place()

    def evidence(self, spreads: np.ndarray) -> Evidence:
        ratios = (self.curvatures[:, None] * spreads)[:, :, None] * self._values**2
        inside = ((self._targets**2).sum(axis=2)[:, None] / (1 + ratios)).sum(axis=2)
        misfit = self.curvatures[:, None] * inside / 2 + self._unreachable[:, None]
        outputs = self._phis.shape[2] - (self._loss.name == "softmax")
        if self._loss.name in ("softmax", "logistic"):  # the volume takes their true mean curvature, p (1 - p)
            wrong = np.abs(self._slopes)
            curvatures = (wrong * (1 - wrong)).sum(axis=(1, 2)) / (len(self._y) * outputs)
            ratios *= (curvatures / self.curvatures)[:, None, None]
        determined = (ratios / (1 + ratios)).sum(axis=2) / self._phis.shape[1]
        return Evidence(misfit, outputs * np.log1p(ratios).sum(axis=2) / 2, determined)

    def mode(self, prior: int, spread: float) -> np.ndarray:
        shifts = self._modes(np.array(spread)) if self._loss.name == "squared" else self._shifts
        return self._phis[prior] + self._right.T @ shifts[prior]

    def _modes(self, spreads: np.ndarray) -> np.ndarray:
        pulls = (self.curvatures * spreads)[:, None]
        return (pulls * self._values / (1 + pulls * self._values**2))[:, :, None] * self._targets

    def _place(self) -> None:
        if self._sums.min() < 0:
            raise ValueError("the default DCML needs a loss that is never negative: add a constant to yours")
        steepness = _squares(self._slopes)
        flat = (steepness <= 1e-290) | (self._sums <= 1e-290)
        self.curvatures = np.where(
            flat, 2.0 * (self._loss.name == "squared") + 1e-9, steepness / (2 * self._sums + flat)
        )
        along = self._left.T @ self._slopes
        self._targets = self._values[:, None] * self._shifts - along / self.curvatures[:, None, None]
        self._unreachable = _squares(self._slopes - self._left @ along) / (2 * self.curvatures) + flat * self._sums


def _squares(arrays: np.ndarray) -> np.ndarray:
    return np.einsum("ijk,ijk->i", arrays, arrays)
