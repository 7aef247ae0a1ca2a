"""The within-task learners that are a recursion on a small state: `GaussianEWA` and `OnlineGradient`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ewa.links.base import Bank, Tasks, WithinTask, loss_key, project
from ewa.links.dictionaries import TableBasis, as_dictionary
from ewa.links.evidence import RUN, mix_losses
from ewa.links.rules import GradientRule, KalmanRule, LaplaceRule, prequential_losses, run_rows
from samplers.toolkit import LANES, Formula, as_array, as_loss, as_positive, in_blocks

_EPSILON = 6e-8  # float32's rounding


class _Recursive(WithinTask):
    _rule: Any
    _start: np.ndarray  # a task's first state
    _well_conditioned = False  # whether float32 can carry the recursion

    def __init__(self, dictionary: Any, loss: Any) -> None:
        self.dictionary, self.loss = as_dictionary(dictionary), as_loss(loss)
        self._symmetric = self.dictionary.symmetric
        self._compiled = self.dictionary._basis is not None and self.loss.formula is not None

    def _bank(self, thetas: np.ndarray, seed: int, *, rough: bool = False, mix: bool = False) -> Bank:
        narrow = rough and self._compiled and self._well_conditioned
        return _LaneBank(self, thetas, np.float32 if narrow else np.float64, mix)

    def _losses(self, thetas: np.ndarray, tasks: Tasks, mix: bool) -> np.ndarray:
        if not self._compiled:
            return super()._losses(thetas, tasks, mix)
        blocks = in_blocks(thetas, tasks.X.dtype)
        out = np.empty(len(blocks) * LANES)
        self._kernel(blocks, tasks, mix, out)
        return out[: len(thetas)]

    def _kernel(self, blocks: np.ndarray, tasks: Tasks, mix: bool, out: np.ndarray) -> None:
        prequential_losses(self._rule, self.dictionary._basis, blocks, tasks, self._start, out)

    def _row_cost(self, mix: bool) -> float | None:
        size = self.dictionary.size
        return (1e-10 * size if mix else 5e-11 * size**2) if self._compiled else None


class _LaneBank(Bank):
    def __init__(self, learner: _Recursive, thetas: np.ndarray, dtype: Any, mix: bool) -> None:
        self._learner, self._thetas, self._blocks = learner, thetas, in_blocks(thetas, dtype)
        self._states = np.empty((len(self._blocks), len(learner._start), LANES), dtype)
        self._states[:] = learner._start.astype(dtype)[:, None]
        self._mix = np.zeros(len(thetas)) if mix else None

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self._run(self._learner._rule, x[None], np.ones(1), self._states.copy())[0]

    def learn(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        learner, rule = self._learner, self._learner._rule
        if learner.loss.formula is None:
            return np.array([self._learn_by_slope(x, target) for x, target in zip(X, y, strict=True)])
        out = self._run(rule, X, y, self._states)
        if self._mix is not None:
            predictions, variances = np.ascontiguousarray(out[: len(y)].T), np.ascontiguousarray(out[len(y) :].T)
            self._mix += ((predictions - y) ** 2 / variances + np.log(variances) / (2 * rule.zeta)).sum(axis=1)
        return out[: len(y)]

    def mix_loss(self) -> np.ndarray:
        assert self._mix is not None
        return self._mix

    def _learn_by_slope(self, x: np.ndarray, y: float) -> np.ndarray:
        """One gradient step on the user's own loss, whose derivative only Python can compute."""
        slopes = in_blocks(self._learner.loss.derivative(self.predict(x), y)[:, None]).ravel()
        return self._run(self._learner._rule._replace(slopes=slopes), x[None], np.ones(1), self._states)[0]

    def _run(self, rule: Any, X: np.ndarray, y: np.ndarray, states: np.ndarray) -> np.ndarray:
        dictionary, dtype = self._learner.dictionary, states.dtype
        basis = dictionary._basis
        if basis is None:
            values = dictionary(project(self._thetas[:, None], X)).reshape(len(self._thetas), -1)
            basis = TableBasis((0,) * dictionary.size, in_blocks(values).reshape(len(states), len(y), -1, LANES))
        out = np.empty((len(y) * (1 if self._mix is None else 2), len(states) * LANES), dtype)
        run_rows(rule, basis, self._blocks, X.astype(dtype, order="C"), y.astype(dtype), states, out)
        return out[:, : len(self._thetas)]


class GaussianEWA(_Recursive):
    """Algorithm 2 with the prior N(0, diag(scale^2)) on the link's coefficients.

    For the squared loss this is exact: online ridge regression with the noise variance 1/(2 zeta). For the logistic
    loss it is an approximation, which replaces each posterior by its Laplace fit, and has no mix loss.

    >>> from ewa import Chebyshev
    >>> GaussianEWA(Chebyshev(2), scale=1.0, zeta=0.5).run([0.0, 0.0, 0.0], [3.0, 3.0, 3.0])
    array([0. , 1.5, 2. ])
    """

    def __init__(self, dictionary: Any, *, scale: ArrayLike, zeta: float, loss: Any = "squared") -> None:
        super().__init__(dictionary, loss)
        if self.loss.name not in ("squared", "logistic"):
            raise ValueError(f"GaussianEWA takes the squared or the logistic loss; for {self.loss!r} use BallEWA")
        size = self.dictionary.size
        self.scale = as_array("scale", scale if np.ndim(scale) else np.full(size, scale), (size,))
        self.zeta = as_positive("zeta", zeta)
        if self.scale.min() <= 0:
            raise ValueError(f"scale[{self.scale.argmin()}] is {self.scale.min()}; each must be above 0")
        self._has_mix_loss = self.loss.name == "squared"
        assert self.loss.formula is not None
        self._rule = (KalmanRule if self._has_mix_loss else LaplaceRule)(self.loss.formula, self.scale**2, self.zeta)
        self._start = np.concatenate([np.zeros(size), np.diag(self.scale**2).ravel()])
        self._ridge, self._variance = 1 / (2 * self.zeta * self.scale**2), float((self.scale**2).sum())
        in_range = 1e-12 < self._variance < 1e12 and self._ridge.max() < 1e12
        self._well_conditioned = in_range and self.zeta * self._variance < 300

    def _kernel(self, blocks: np.ndarray, tasks: Tasks, mix: bool, out: np.ndarray) -> None:
        if mix:
            mix_losses(self.dictionary._basis, self._ridge, self.zeta, blocks, tasks, out)
        else:
            super()._kernel(blocks, tasks, mix, out)

    def _plan(self, y: np.ndarray, mix: bool) -> tuple[float, float]:
        if not self._compiled:
            return 0.0, math.inf
        n = len(y)
        shift = float(y.sum()) / n if self._has_mix_loss else 0.0
        if not self._well_conditioned:
            return shift, math.inf
        # Where y is far outside the prior, the coefficients that the rounding multiplies are as large as y.
        size = float(y @ y) / n + self._variance
        if mix:
            return shift, 2 * _EPSILON * (size * math.sqrt(n * min(n, RUN)) + self._ridge[0] * shift**2)
        return shift, _EPSILON * size * n * (1 + self.zeta * self._variance / 10)

    def _key(self) -> tuple[Any, ...]:
        return GaussianEWA, self.dictionary._key(), loss_key(self.loss), self.scale.tobytes(), self.zeta


class OnlineGradient(_Recursive):
    """Online gradient descent from 0 with a fixed step, projected on {sum_j j |beta_j| <= radius} (Zinkevich 2003).

    >>> from ewa import Chebyshev
    >>> OnlineGradient(Chebyshev(1), radius=1.5, step=0.25).run([0.0, 0.0, 0.0], [2.0, 2.0, 2.0])
    array([0. , 1. , 1.5])
    """

    def __init__(self, dictionary: Any, *, radius: float, step: float, loss: Any = "squared") -> None:
        super().__init__(dictionary, loss)
        self.radius, self.step = as_positive("radius", radius), as_positive("step", step)
        self._rule = GradientRule(self.loss.formula or Formula(0, 0.0), self.radius, self.step, np.empty(0))
        self._start = np.zeros(self.dictionary.size)

    def _key(self) -> tuple[Any, ...]:
        return OnlineGradient, self.dictionary._key(), loss_key(self.loss), self.radius, self.step
