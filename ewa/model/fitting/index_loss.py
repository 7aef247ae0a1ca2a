"""The single index's posterior: minus the log evidence of all rows, with every link integrated out.

Task t has the coefficients m + u_t. With G_t, b_t its weighted Gram matrix and vector, D the deviations' ridge and
K_t = (G_t + D)^-1, it gives the common link m the precision D - D K_t D, the vector D K_t b_t, and the constant
-b_t'K_t b_t + noise log det(I + D^-1 G_t). These *statistics* add up over tasks, and one more factorisation finishes.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ewa.cluster import Spread
from ewa.kernels.chebyshev import FLOAT32_ROUNDING, RUN, chebyshev_system
from ewa.kernels.factorisation import eliminate
from ewa.model import schedule
from ewa.model.features import DEGREE
from ewa.model.kalman import JUMP, RESPONSE, WEIGHT
from ewa.model.structure import Past, Structure
from ewa.model.variances import LINK_DECAY
from samplers.toolkit import LANES, LaneArray, dot, full, in_blocks, inline, lean_kernel, scratch, view

# While the index is still wrong the links look flat, and flat links would never find it. So in a search their
# variances have floors, in units of the noise. The common floor lets a link explain all that now passes for noise: at
# 0.3, a parabola in 2 of 20 features was found from 42 rows in 10 runs of 30, and at 6 in 24.
_TASK_FLOOR = 0.02
_COMMON_FLOOR = 6.0
_ROUNDING_BUDGET = 0.05  # nats that float32 may be off by; otherwise float64 is used

_SIZE = (0,) * (DEGREE + 1)
_S = len(_SIZE)
# The statistics are a matrix, then a vector, then a constant.
_VECTOR = _S * _S
_CONSTANT = _VECTOR + _S
_STATISTICS = _CONSTANT + 1


class SortedRows(NamedTuple):
    """Standardised rows and their sites, task after task."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    counts: np.ndarray  # of each task's rows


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
def _sum_tasks(thetas: np.ndarray, rows: SortedRows, ridge: np.ndarray, noise: float, out: np.ndarray) -> None:
    X, y, weights, counts = rows
    gram = scratch(out, _SIZE, _SIZE)
    vector = scratch(out, _SIZE, 1)
    for block in range(len(thetas)):
        sums = view(out[block], 0)
        first = 0
        for count in counts:
            last = first + count
            chebyshev_system(_SIZE, thetas[block], X[first:last], y[first:last], weights[first:last], gram, vector)
            explained, log_det = eliminate(_SIZE, ridge, gram, vector)
            _add_inverse(gram, vector, sums)
            sums[_CONSTANT] = sums[_CONSTANT] + noise * log_det - explained
            first = last


@lean_kernel
def _finish(
    statistics: np.ndarray, tasks: int, ridge: np.ndarray, common_ridge: np.ndarray, noise: float, out: np.ndarray
) -> None:
    gram = scratch(out, _SIZE, _SIZE)
    vector = scratch(out, _SIZE, 1)
    for block in range(len(statistics)):
        sums = view(statistics[block], 0)
        for j in range(_S):
            vector[j] = ridge[j] * sums[_VECTOR + j]
            for k in range(j + 1):
                gram[j * _S + k] = full(out, tasks * ridge[j] * (j == k)) - ridge[j] * ridge[k] * sums[j * _S + k]
        explained, log_det = eliminate(_SIZE, common_ridge, gram, vector)
        view(out, 0)[block] = 0.5 * ((sums[_CONSTANT] - explained) / noise + log_det)


@lean_kernel
def _to_unit_variance(points: np.ndarray, covariance: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(points)):
        variance = 0.0
        for j in range(points.shape[1]):
            if points[i, j] != 0.0:
                variance += points[i, j] * dot(points[i], covariance[j])
        deviation = math.sqrt(max(variance, 1e-20))
        for j in range(points.shape[1]):
            out[i, j] = points[i, j] / deviation


def _costs(counts: np.ndarray, dim: int) -> np.ndarray:
    """Each task's rough seconds a point: for its rows' polynomials and indices, and for its factorisation."""
    return 1e-9 * (1 + dim / 30) * counts + 6e-8


def _affordable(counts: np.ndarray, dim: int) -> np.ndarray:
    """Which of the sorted rows a search can pay for: the largest tasks, and of the last of them its latest rows."""
    by_size = np.argsort(-counts, kind="stable")
    costs = _costs(counts[by_size], dim)
    shares = np.clip((schedule.SEARCH_COST - (np.cumsum(costs) - costs)) / costs, 0.0, 1.0)
    left_out = np.empty(len(counts))
    left_out[by_size] = (1 - shares) * counts[by_size]
    return np.arange(counts.sum()) >= np.repeat(np.cumsum(counts) - counts + left_out, counts)


@dataclass(frozen=True, eq=False)
class IndexLoss:
    """A batch loss for `samplers`, at rate 1. Only theta's direction counts."""

    rows: SortedRows
    covariance: np.ndarray
    task_ridge: np.ndarray
    common_ridge: np.ndarray
    noise: float
    spread: Spread | None = None
    symmetric = True

    @classmethod
    def of(cls, structure: Structure, past: Past, columns: np.ndarray, *, searching: bool = False) -> "IndexLoss":
        """Over these standardised columns. A task whose level has jumped counts as a new task from there on."""
        scaling = past.scaling
        history = past.history
        noise = structure.noise
        order = np.argsort(history.tasks, kind="stable")
        if searching:
            order = order[_affordable(history.counts, len(columns))]
        y, weights, jumps = structure.sites.values[order][:, [RESPONSE, WEIGHT, JUMP]].T
        firsts = np.flatnonzero((np.diff(history.tasks[order], prepend=-1) != 0) | (jumps > 0))
        no_slopes = np.empty(0, np.int64)
        floor = searching * noise / np.maximum(np.arange(_S), 1.0) ** LINK_DECAY
        task_variances = noise * structure.deviation_variances(past, no_slopes) + _TASK_FLOOR * floor
        common_variances = structure.common_variances.values(no_slopes) + _COMMON_FLOOR * floor
        size = weights @ y**2 / len(y) + weights.mean() * (task_variances + common_variances).sum()
        rounding = FLOAT32_ROUNDING * size * math.sqrt(RUN * len(y)) / noise
        dtype = np.float32 if rounding < _ROUNDING_BUDGET else np.float64
        X = np.ascontiguousarray(scaling.standardised(history.X[order])[:, columns], dtype)
        rows = SortedRows(X, y.astype(dtype), weights.astype(dtype), np.diff(firsts, append=len(y)))
        covariance = scaling.covariance[np.ix_(columns, columns)]
        return cls(rows, covariance, noise / task_variances, noise / common_variances, noise)

    def on(self, client: Any) -> "IndexLoss":
        """The same loss, with its tasks on a Dask client's workers if there is one."""
        return self if client is None or self.spread is not None else replace(self, spread=Spread(client))

    @property
    def cost(self) -> float | None:
        return None if self.spread else float(_costs(self.rows.counts, self.rows.X.shape[1]).sum())

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        counts = self.rows.counts
        statistics = self.spread.total(self._cut, counts, points) if self.spread else self.statistics(points)
        out = np.empty(len(statistics) * LANES)
        _finish(statistics, len(counts), self.task_ridge, self.common_ridge, self.noise, out)
        return out[: len(points)]

    def statistics(self, points: np.ndarray) -> np.ndarray:
        thetas = np.empty(points.shape)
        _to_unit_variance(points, self.covariance, thetas)
        blocks = in_blocks(thetas, self.rows.X.dtype)
        out = np.zeros((len(blocks), _STATISTICS, LANES))
        _sum_tasks(blocks, self.rows, self.task_ridge, self.noise, out)
        return out

    def _cut(self, first: int, end: int) -> "IndexLoss":
        X, y, weights, counts = self.rows
        rows = slice(counts[:first].sum(), counts[:end].sum())
        return replace(self, rows=SortedRows(X[rows], y[rows], weights[rows], counts[first:end]), spread=None)
