"""The single index's posterior: minus the log evidence of all rows, with every link integrated out.

Task t has the coefficients m + u_t. With G_t, b_t its weighted Gram matrix and vector, D the deviations' ridge and
K_t = (G_t + D)^-1, it gives the common link m the precision D - D K_t D, the vector D K_t b_t, and the constant
-b_t'K_t b_t + noise log det(I + D^-1 G_t). These *statistics* add up over tasks, and one more factorisation finishes.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ewa.cluster import Spread
from ewa.links.evidence import RUN, chebyshev_system, eliminate
from ewa.model.design import DEGREE
from ewa.model.history import COUNT, TASK
from ewa.model.structure import Past, Structure
from samplers.toolkit import LANES, LaneArray, dot, full, in_blocks, inline, kernel, lean_kernel, scratch, view

_SIZE = (0,) * (DEGREE + 1)
_S = len(_SIZE)
_VECTOR, _CONSTANT, _STATISTICS = _S * _S, _S * _S + _S, _S * _S + _S + 1


@inline
def _add_inverse(gram: LaneArray, vector: LaneArray, sums: LaneArray) -> None:
    """From what `eliminate` left, add K and K b to the sums."""
    lower = scratch(gram, _SIZE, _SIZE)  # L^-1
    for i in range(_S):
        for j in range(_S):
            if j < i:
                entry = -gram[i * _S + j]
                for k in range(_S):
                    if j < k < i:
                        entry -= gram[i * _S + k] * lower[k * _S + j]
                lower[i * _S + j] = entry
        lower[i * _S + i] = 1.0
        for j in range(_S):
            if j <= i:
                scaled = lower[i * _S + j] * gram[i * _S + i]
                sums[_VECTOR + j] = sums[_VECTOR + j] + scaled * vector[i]
                for k in range(_S):
                    if k <= j:
                        sums[j * _S + k] = sums[j * _S + k] + scaled * lower[i * _S + k]


@lean_kernel
def _sum_tasks(thetas: np.ndarray, data: Any, ridge: np.ndarray, noise: float, out: np.ndarray) -> None:
    X, y, weights, counts = data
    gram, vector = scratch(out, _SIZE, _SIZE), scratch(out, _SIZE, 1)
    for block in range(len(thetas)):
        sums, first = view(out[block], 0), 0
        for count in counts:
            last = first + count
            chebyshev_system(_SIZE, thetas[block], X[first:last], y[first:last], weights[first:last], gram, vector)
            explained, log_det = eliminate(_SIZE, ridge, gram, vector)
            _add_inverse(gram, vector, sums)
            sums[_CONSTANT], first = sums[_CONSTANT] + noise * log_det - explained, last


@lean_kernel
def _finish(
    statistics: np.ndarray, tasks: int, local: np.ndarray, common: np.ndarray, noise: float, out: np.ndarray
) -> None:
    gram, vector = scratch(out, _SIZE, _SIZE), scratch(out, _SIZE, 1)
    for block in range(len(statistics)):
        sums = view(statistics[block], 0)
        for j in range(_S):
            vector[j] = local[j] * sums[_VECTOR + j]
            for k in range(j + 1):
                gram[j * _S + k] = full(out, tasks * local[j] * (j == k)) - local[j] * local[k] * sums[j * _S + k]
        explained, log_det = eliminate(_SIZE, common, gram, vector)
        view(out, 0)[block] = 0.5 * ((sums[_CONSTANT] - explained) / noise + log_det)


@kernel
def _unit_variance(points: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    out = np.empty(points.shape)
    for i in range(len(points)):
        variance = 1e-20
        for j in range(points.shape[1]):
            if points[i, j] != 0.0:
                variance += points[i, j] * dot(points[i], covariance[j])
        for j in range(points.shape[1]):
            out[i, j] = points[i, j] / math.sqrt(max(variance, 1e-20))
    return out


@dataclass
class IndexLoss:
    """A batch loss for `samplers`, at rate 1. Only theta's direction counts."""

    X: np.ndarray  # standardised, task after task
    y: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    covariance: np.ndarray
    local: np.ndarray  # ridges
    common: np.ndarray
    noise: float
    spread: Spread | None = field(default=None, metadata={"saved": False})
    symmetric = True

    @classmethod
    def of(cls, structure: Structure, past: Past, client: Any = None) -> "IndexLoss":
        scaling, order = past.scaling, np.argsort(past.history.links.values[:, TASK], kind="stable")
        y, weights = structure.sites.values[order].T
        none, noise = scaling.columns[:0], structure.noise
        # While the index is still wrong the links look flat, and flat links would never find it. So they have a floor.
        floor = noise / np.maximum(np.arange(_S), 1.0) ** 3
        local, common = structure.local.values(none) + 0.02 * floor, structure.common.values(none) + 0.3 * floor
        rounding = 6e-8 * (weights @ y**2 / len(y) + weights.mean() * (local + common).sum()) * math.sqrt(RUN * len(y))
        dtype = np.float32 if rounding < 0.05 * noise else np.float64
        X = scaling.standardised(past.history.X.values)[:, scaling.indexed].astype(dtype)[order]
        counts, covariance = (
            past.history.tasks.values[:, COUNT].copy(),
            scaling.covariance[np.ix_(*[scaling.indexed] * 2)],
        )
        data = (np.ascontiguousarray(X), y.astype(dtype), weights.astype(dtype), counts)
        return cls(*data, covariance, noise / local, noise / common, noise, None if client is None else Spread(client))

    @property
    def cost(self) -> float | None:
        return None if self.spread else 1e-9 * len(self.y) * (1 + self.X.shape[1] / 30) + 6e-8 * len(self.counts)

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        statistics = self.spread.total(self._cut, self.counts, points) if self.spread else self.statistics(points)
        out = np.empty(len(statistics) * LANES)
        _finish(statistics, len(self.counts), self.local, self.common, self.noise, out)
        return out[: len(points)]

    def statistics(self, points: np.ndarray) -> np.ndarray:
        blocks = in_blocks(_unit_variance(points, self.covariance), self.X.dtype)
        out = np.zeros((len(blocks), _STATISTICS, LANES))
        _sum_tasks(blocks, (self.X, self.y, self.weights, self.counts), self.local, self.noise, out)
        return out

    def _cut(self, first: int, end: int) -> "IndexLoss":
        rows = slice(self.counts[:first].sum(), self.counts[:end].sum())
        data = (self.X[rows], self.y[rows], self.weights[rows], self.counts[first:end])
        return IndexLoss(*data, self.covariance, self.local, self.common, self.noise)
