"""A smooth, deterministic twin of `BallEWA` for the squared loss, which stands in where many indices need it at once.

Particles take milliseconds for one index and task, and leave noise in its loss, on which pi_t cannot be carried.
"""

import math
from typing import Any

import numpy as np

from ewa.paper.mix_loss import fill_system
from ewa.paper.propagation import BallRule, first_state, log_integral
from ewa.paper.recursive import Recursive
from ewa.paper.within_task import Tasks
from samplers.toolkit import LANES, aligned_empty, in_blocks, lean_kernel, scratch, view


@lean_kernel
def _log_integrals(
    rule: BallRule,
    basis: Any,
    start: np.ndarray,
    thetas: np.ndarray,
    tasks: Any,
    workspace: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = the sum over tasks of weight * log_integral. `workspace` holds a system, and under it that one's result."""
    S = len(basis.size)
    gram = scratch(out, basis.size, basis.size)
    vector = scratch(out, basis.size, 1)
    system = view(workspace, 0)
    for block in range(len(thetas)):
        view(out, 0)[block] = 0.0
        first = 0
        for task in tasks.table:
            rows = slice(first, first + task.rows)
            fill_system(basis, thetas[block], tasks.X[rows], tasks.y[rows], (block, first), gram, vector)
            for j in range(S):
                system[j] = 2.0 * rule.zeta * vector[j]
                for k in range(j + 1):
                    system[S + j * S + k] = 2.0 * rule.zeta * gram[j * S + k]
            log_integral(basis.size, rule.radius, start, workspace, workspace[S + S * S])
            view(out, 0)[block] = view(out, 0)[block] + task.weight * system[S + S * S]
            first += task.rows


class BallTwin(Recursive):
    def __init__(self, dictionary: Any, radius: float, zeta: float) -> None:
        super().__init__(dictionary, "squared")
        size = self.dictionary.size
        log_volume = size * math.log(2 * radius) - 2 * math.lgamma(size + 1)
        self.rule = BallRule(self.loss.formula, radius, zeta, log_volume)
        self.has_gradient = self._compiled
        self.first_state = first_state(size, radius)

    def task_losses(self, thetas: np.ndarray, tasks: Tasks, mix: bool) -> np.ndarray:
        if not mix:  # the recursion needs float64, whatever the rows are stored in
            wide = Tasks(tasks.X.astype(np.float64, copy=False), tasks.y.astype(np.float64, copy=False), tasks.table)
            return super().task_losses(thetas, wide, mix)
        integrals = self._in_kernel(thetas, tasks) if self._compiled else self._from_features(thetas, tasks)
        weights = tasks.table["weight"]
        zeta = self.rule.zeta
        return (weights * tasks.table["squares"]).sum() + (weights.sum() * self.rule.log_volume - integrals) / zeta

    def row_cost(self, mix: bool) -> float | None:
        size = self.dictionary.size
        return (2e-10 if mix else 2e-9) * size**2 if self._compiled else None

    def _in_kernel(self, thetas: np.ndarray, tasks: Tasks) -> np.ndarray:
        size = self.dictionary.size
        basis, blocks, X = self.dictionary.in_lanes(thetas, in_blocks(thetas, tasks.X.dtype), tasks.X)
        workspace = aligned_empty((size + size * size + 1, LANES))
        out = np.empty(len(blocks) * LANES)
        _log_integrals(self.rule, basis, self.first_state, blocks, tasks._replace(X=X), workspace, out)
        return out[: len(thetas)]

    def _from_features(self, thetas: np.ndarray, tasks: Tasks) -> np.ndarray:
        """For a dictionary that only Python can evaluate."""
        size = (0,) * self.dictionary.size
        sums = np.zeros(len(thetas))
        out = np.empty(LANES)
        ends = np.cumsum(tasks.table["rows"])[:-1]
        for X, y, weight in zip(np.split(tasks.X, ends), np.split(tasks.y, ends), tasks.table["weight"], strict=True):
            for first in range(0, len(thetas), LANES):
                features = self.dictionary.at(thetas[first : first + LANES], X)
                grams = features.transpose(0, 2, 1) @ features
                system = 2 * self.rule.zeta * np.hstack([y @ features, grams.reshape(len(grams), -1)])
                log_integral(size, self.rule.radius, self.first_state, in_blocks(system)[0], out)
                sums[first : first + LANES] += weight * out[: len(grams)]
        return sums
