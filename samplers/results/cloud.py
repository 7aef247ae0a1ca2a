"""Weighted particles."""

from functools import cached_property
from typing import Any

import numpy as np

from samplers.moves.shape import folding_axis


def fold(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Replace x by -x, in place, wherever it points away from the points' principal axis."""
    points = values.reshape(-1, values.shape[-1])
    axis = folding_axis(points, np.ones(len(points)) if weights is None else weights)
    points *= np.where(np.einsum("ij,j->i", points, axis) < 0, -1.0, 1.0)[:, None]
    points += 0.0  # no negative zeros
    return values


class Cloud:
    """`values` (particles, dim) with `weights` that sum to 1, and their `energy`, which is rate * loss.

    `log_evidence` estimates log E_prior exp(-rate * loss). `stages` lists the last change of target's tempering.
    """

    def __init__(
        self,
        points: np.ndarray,
        weights: np.ndarray,
        log_evidence: float,
        symmetric: bool,
        stages: tuple[Any, ...],
        energy: np.ndarray | None = None,
    ) -> None:
        self._points = points
        self._symmetric = symmetric
        self.weights = weights
        self.log_evidence = log_evidence
        self.stages = stages
        self.energy = np.zeros(len(weights)) if energy is None else energy

    @cached_property
    def values(self) -> np.ndarray:
        return fold(self._points.copy(), self.weights) if self._symmetric else self._points.copy()

    def mean(self) -> np.ndarray:
        return np.einsum("i,ij->j", self.weights, self.values)

    def std(self) -> np.ndarray:
        return np.sqrt(np.einsum("i,ij->j", self.weights, (self.values - self.mean()) ** 2))

    def inclusion(self) -> np.ndarray:
        """Each coordinate's probability of not being 0, which tells something under `SparseL1Sphere`."""
        return np.minimum(np.einsum("i,ij->j", self.weights, self._points != 0), 1.0)

    def __repr__(self) -> str:
        return f"<Cloud of {len(self.weights)} particles, log evidence {self.log_evidence:.6g}>"
