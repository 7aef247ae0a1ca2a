"""The simulated regressions that I and J share. The true weights have an l2 norm near 2."""

from typing import NamedTuple

import numpy as np


class Regression(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    truth: np.ndarray

    @property
    def radius(self) -> float:
        """Twice the true l1 norm, which leaves the boundary out of the posterior's reach."""
        return 2 * float(np.abs(self.truth).sum())


def logistic_regression(rows: int, dim: int) -> Regression:
    """y is -1 or 1."""
    X, truth, rng = _design(rows, dim)
    return Regression(X, np.where(rng.logistic(size=rows) < X @ truth, 1.0, -1.0), truth)


def median_regression(rows: int, dim: int) -> Regression:
    """The noise is Laplace, so the absolute loss is the negative log likelihood."""
    X, truth, rng = _design(rows, dim)
    return Regression(X, X @ truth + rng.laplace(size=rows), truth)


def _design(rows: int, dim: int):
    rng = np.random.default_rng(0)
    truth = 2 * rng.normal(size=dim) / dim**0.5  # drawn first, so that it is the same for any number of rows
    return rng.normal(size=(rows, dim)), truth, rng
