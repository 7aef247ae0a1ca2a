"""The uniform law on a weighted l1 ball, {x : sum_j weights_j |x_j| <= radius}. A position is its own point."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers._numba.jit import implements
from samplers.checks import as_positive, as_positive_array
from samplers.kernels.linalg import copy_into, weighted_l1
from samplers.kernels.random import uniform
from samplers.priors.base import ROUNDING, Prior, fill_draws, place, pull_back
from samplers.priors.diamonds import norms, step_around, step_inside
from samplers.priors.lines import sweep
from samplers.priors.uniform import fill_uniform

_PAIRED_SHARE = 0.5  # of a sweep's steps. Either kind alone is then at most twice as quick


class BallGeometry(NamedTuple):
    reach: np.ndarray  # radius/weights
    wall: np.ndarray  # weights/radius


@implements(fill_draws, BallGeometry)
def _fill_draws(ball: BallGeometry, stream: np.ndarray, rows: np.ndarray) -> None:
    fill_uniform(ball.reach, True, stream, rows)


@implements(place, BallGeometry)
def _place(ball: BallGeometry, position: np.ndarray, point: np.ndarray) -> float:
    copy_into(point, position)
    return 0.0 if weighted_l1(position, ball.wall) <= 1.0 else -math.inf


@implements(pull_back, BallGeometry)
def _pull_back(ball: BallGeometry, position: np.ndarray, gradient: np.ndarray) -> None:
    pass  # the density is flat


@implements(sweep, BallGeometry)
def _sweep(ball: BallGeometry, model: Any, block: np.ndarray, stream: np.ndarray) -> None:
    """Steps of one coordinate change the norm, and those of two still move where the wall leaves no room."""
    norm = norms(ball.reach, block)
    for j in range(len(block)):
        if len(block) > 1 and uniform(stream) < _PAIRED_SHARE:
            step_around(ball.reach, model, j, block, stream)
        else:
            norm = step_inside(ball.reach, model, j, norm, block, stream)


class _Ball:
    """What the two balls share."""

    dim: int
    uniform = log_concave = has_sweep = True

    def _set_wall(self, weights: np.ndarray, radius: float) -> None:
        self.radius = as_positive("radius", radius)
        self.reach = self.radius / weights
        self.wall = weights / self.radius
        self.geometry = BallGeometry(self.reach, self.wall)
        self.centre = np.zeros(self.dim)
        self.spread = self.reach * math.sqrt(2 / ((self.dim + 1) * (self.dim + 2)))  # |x_j|/reach_j is Beta(1, d)

    def holds(self, points: np.ndarray) -> np.ndarray:
        return (np.abs(points) * self.wall).sum(axis=-1) <= 1 + ROUNDING


class L1Ball(_Ball, Prior):  # type: ignore[misc]
    """Uniform on {x : sum |x_j| <= radius}.

    >>> ball = L1Ball(3, radius=2.0)
    >>> bool(ball.contains(ball.sample(100, rng=0)).all())
    True
    """

    def __init__(self, dim: int, radius: float = 1.0) -> None:
        super().__init__(dim)
        self._set_wall(np.ones(self.dim), radius)

    def arguments(self) -> dict[str, Any]:
        return {"dim": self.dim, "radius": self.radius}


class WeightedL1Ball(_Ball, Prior):  # type: ignore[misc]
    """Uniform on {x : sum weights_j |x_j| <= radius}.

    >>> WeightedL1Ball([1, 2, 3]).contains([0.0, 0.6, 0.0])
    False
    """

    def __init__(self, weights: ArrayLike, radius: float = 1.0) -> None:
        self.weights = as_positive_array("weights", weights, (None,))
        super().__init__(len(self.weights))
        self._set_wall(self.weights, radius)

    def arguments(self) -> dict[str, Any]:
        return {"weights": self.weights, "radius": self.radius}
