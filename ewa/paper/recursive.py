"""What the within-task learners share that are a recursion on a small state."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from ewa.paper.additive import Additive
from ewa.paper.dictionaries import TableBasis, as_dictionary
from ewa.paper.representations import Indices
from ewa.paper.rules import prequential_losses, run_rows
from ewa.paper.slopes import mix_slopes, prequential_slopes
from ewa.paper.within_task import Runs, Tasks, WithinTask
from samplers.toolkit import LANES, as_loss, in_blocks


class Recursive(WithinTask):
    rule: Any  # one of those in rules.py
    first_state: np.ndarray
    well_conditioned = False  # whether float32 can carry the recursion

    def __init__(self, dictionary: Any, loss: Any) -> None:
        self.dictionary = as_dictionary(dictionary)
        self.loss = as_loss(loss)
        self.mirrors = self.dictionary.symmetric
        self._compiled = self.dictionary.basis is not None and self.loss.formula is not None

    def runs(self, thetas: np.ndarray, seed: int, *, rough: bool = False, mix: bool = False) -> Runs:
        narrow = rough and self._compiled and self.well_conditioned
        return _LaneRuns(self, thetas, np.float32 if narrow else np.float64, mix)

    def task_losses(self, thetas: np.ndarray, tasks: Tasks, mix: bool) -> np.ndarray:
        if not self._compiled:
            return super().task_losses(thetas, tasks, mix)
        basis, blocks, X = self.dictionary.in_lanes(thetas, in_blocks(thetas, tasks.X.dtype), tasks.X)
        out = np.empty(len(blocks) * LANES)
        self._fill_losses(basis, blocks, tasks._replace(X=X), mix, out)
        return out[: len(thetas)]

    def task_gradients(self, thetas: np.ndarray, tasks: Tasks, mix: bool) -> np.ndarray:
        basis = self._additive.basis_at(thetas, tasks.X)
        kept_rows = 1 if mix else tasks.table["rows"].max()
        workspace = np.empty((kept_rows, 2 * self.dictionary.size + 1, LANES), tasks.X.dtype)
        losses = np.zeros(len(basis.features) * LANES)
        (mix_slopes if mix else prequential_slopes)(self.rule, basis, self.first_state, tasks, workspace, losses)
        gradients = self._additive.representation.pulled_back(thetas, tasks.X, basis.features)
        return np.column_stack([losses[: len(thetas)], gradients])

    @cached_property
    def _additive(self) -> Additive:
        return self.dictionary if isinstance(self.dictionary, Additive) else Additive(self.dictionary, Indices(1))

    def _fill_losses(self, basis: Any, blocks: np.ndarray, tasks: Tasks, mix: bool, out: np.ndarray) -> None:
        prequential_losses(self.rule, basis, blocks, tasks, self.first_state, out)

    def row_cost(self, mix: bool) -> float | None:
        if not self._compiled:
            return None
        size = self.dictionary.size
        return 1e-10 * size if mix else 5e-11 * size**2  # sums of moments, or an update of a covariance


class _LaneRuns(Runs):
    def __init__(self, learner: Recursive, thetas: np.ndarray, dtype: Any, mix: bool) -> None:
        self._learner = learner
        self._thetas = thetas
        self._blocks = in_blocks(thetas, dtype)
        self._states = np.empty((len(self._blocks), len(learner.first_state), LANES), dtype)
        self._states[:] = learner.first_state.astype(dtype)[:, None]
        self._mix = np.zeros(len(thetas)) if mix else None

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self._run(self._learner.rule, x[None], np.ones(1), self._states.copy())[0]

    def after(self, X: np.ndarray, y: np.ndarray) -> tuple[Runs, np.ndarray]:
        following = copy.copy(self)
        following._states = self._states.copy()
        return following, following._learn(X, y)

    def mix_loss(self) -> np.ndarray:
        assert self._mix is not None
        return self._mix

    def _learn(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        rule = self._learner.rule
        if self._learner.loss.formula is None:
            return np.array([self._learn_by_slope(x, target) for x, target in zip(X, y, strict=True)])
        out = self._run(rule, X, y, self._states)
        if self._mix is not None:
            predictions = np.ascontiguousarray(out[: len(y)].T)
            variances = np.ascontiguousarray(out[len(y) :].T)
            losses = (predictions - y) ** 2 / variances + np.log(variances) / (2 * rule.zeta)
            self._mix = self._mix + losses.sum(axis=1)
        return out[: len(y)]

    def _learn_by_slope(self, x: np.ndarray, y: float) -> np.ndarray:
        """One gradient step on the user's own loss, whose derivative only Python can compute."""
        slopes = in_blocks(self._learner.loss.derivative(self.predict(x), y)[:, None]).ravel()
        return self._run(self._learner.rule._replace(slopes=slopes), x[None], np.ones(1), self._states)[0]

    def _run(self, rule: Any, X: np.ndarray, y: np.ndarray, states: np.ndarray) -> np.ndarray:
        dictionary = self._learner.dictionary
        dtype = states.dtype
        blocks = self._blocks
        X = X.astype(dtype, order="C")
        if dictionary.basis is not None:
            basis, blocks, X = dictionary.in_lanes(self._thetas, blocks, X)
        else:
            values = dictionary.at(self._thetas, X).reshape(len(self._thetas), -1)
            X = X[:, :0].copy()
            basis = TableBasis((0,) * dictionary.size, in_blocks(values).reshape(len(states), len(y), -1, LANES))
        out = np.empty((len(y) * (1 if self._mix is None else 2), len(states) * LANES), dtype)
        run_rows(rule, basis, blocks, X, y.astype(dtype), states, out)
        return out[:, : len(self._thetas)]
