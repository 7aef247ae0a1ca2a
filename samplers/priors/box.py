"""The uniform law on a box. A coordinate with two bounds is a logistic function of its free one, and one with a single
bound an exponential, so that a scale is sampled alike in any unit.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers._numba.jit import implements, inline, lean_kernel
from samplers._numba.lanes import LANES, full, store_first, view, where
from samplers._numba.maths import exp, log, maximum, minimum, sigmoid
from samplers.kernels.random import uniforms
from samplers.missing import as_floats
from samplers.priors.base import Prior, fill_draws
from samplers.priors.free import FreeMap

_LOGIT = 1.7  # times a normal score is nearly the logit of its probability
_NEAREST = 1e-300  # to a bound of 0
_FURTHEST_LOG = -math.log(_NEAREST)  # of the distance from a single bound. Heavy-tailed proposals go beyond float64


class BoxGeometry(NamedTuple):
    low: np.ndarray
    high: np.ndarray


@implements(fill_draws, BoxGeometry)
def _fill_draws(box: BoxGeometry, stream: np.ndarray, rows: np.ndarray) -> None:
    for start in range(0, rows.size, LANES):
        store_first(view(rows, start), rows.size - start, uniforms(view(stream, 0)))
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            rows[i, j] = min(box.low[j] + rows[i, j] * (box.high[j] - box.low[j]), box.high[j])


@inline
def _nearest(bound: float) -> float:
    """The distance at which a start that is on the bound is taken to lie: a few roundings."""
    return 1e-15 * abs(bound) + 10 * _NEAREST


@lean_kernel
def _to_points(
    parameters: np.ndarray, tuning: np.ndarray, free: np.ndarray, points: np.ndarray, out: np.ndarray
) -> None:
    for k in range(len(free)):
        x = view(points[k], 0)
        log_density = full(out, 0.0)
        for j in range(free.shape[1]):
            z = view(free[k], 0)[j]
            low = parameters[0, j]
            high = parameters[1, j]
            if high - low < math.inf:  # from the nearer bound, which keeps a small distance exact
                small = exp(-_LOGIT * abs(z))
                distance = (high - low) * small / (1.0 + small)
                x[j] = where(z < 0.0, low + distance, high - distance)
                log_density += math.log(_LOGIT) - _LOGIT * abs(z) - 2.0 * log(1.0 + small)
            elif low > -math.inf or high < math.inf:
                distance = exp(minimum(z, _FURTHEST_LOG))
                x[j] = low + distance if low > -math.inf else high - distance
                log_density = where(z < _FURTHEST_LOG, log_density + z, -math.inf)
            else:
                x[j] = z
            # A point that rounds onto a bound is left out, since a density that integrates may be infinite there.
            log_density = where((x[j] - low > _NEAREST) & (high - x[j] > _NEAREST), log_density, -math.inf)
        view(out, 0)[k] = log_density


@lean_kernel
def _to_free(
    parameters: np.ndarray, tuning: np.ndarray, retune: bool, points: np.ndarray, free: np.ndarray, stream: np.ndarray
) -> None:
    for k in range(len(free)):
        for j in range(free.shape[1]):
            x = view(points[k], 0)[j]
            low = parameters[0, j]
            high = parameters[1, j]
            if high - low < math.inf:
                x = (log(maximum(x - low, _nearest(low))) - log(maximum(high - x, _nearest(high)))) * (1.0 / _LOGIT)
            elif low > -math.inf or high < math.inf:
                distance = maximum(x - low, _nearest(low)) if low > -math.inf else maximum(high - x, _nearest(high))
                x = log(distance)
            view(free[k], 0)[j] = x


@lean_kernel
def _pull_back(
    parameters: np.ndarray, tuning: np.ndarray, free: np.ndarray, points: np.ndarray, gradients: np.ndarray
) -> None:
    for k in range(len(free)):
        gradient = view(gradients[k], 0)
        for j in range(free.shape[1]):
            z = view(free[k], 0)[j]
            low = parameters[0, j]
            high = parameters[1, j]
            if high - low < math.inf:
                above = sigmoid(_LOGIT * z)
                below = sigmoid(-_LOGIT * z)
                gradient[j] = _LOGIT * ((high - low) * above * below * gradient[j] + above - below)
            elif low > -math.inf or high < math.inf:
                distance = exp(minimum(z, _FURTHEST_LOG))
                gradient[j] = (distance if low > -math.inf else -distance) * gradient[j] - 1.0


class Box(Prior):
    """The uniform law on the box `{x : low <= x <= high}`.

    A bound may be infinite, as for the orthant `Box(np.zeros(dim), np.inf)`. The prior is then improper, like `Flat`.

    Parameters
    ----------
    low, high : float or array_like
        Shape (dim,). Each coordinate's bounds, with `low` below `high`. A single number serves all coordinates, and two
        single numbers give one coordinate.

    Attributes
    ----------
    low, high : ndarray
        Shape (dim,). The bounds.

    Examples
    --------
    >>> Box([0.0, -1.0], 2.0).contains([1.0, -2.0])
    False
    """

    uniform = log_concave = True

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        try:
            self.bounds = np.array(np.broadcast_arrays(np.atleast_1d(as_floats(low)), as_floats(high)))
        except (TypeError, ValueError) as error:
            raise ValueError(f"low and high must be numbers, or lists of as many numbers: {error}") from None
        if self.bounds.ndim != 2:
            raise ValueError(f"low and high must have one axis, not the shape {self.bounds.shape[1:]}")
        super().__init__(self.bounds.shape[1])
        self.low, self.high = self.bounds
        if not (is_ordered := self.low < self.high).all():
            j = is_ordered.argmin()
            raise ValueError(f"low[{j}] is {self.low[j]} and high[{j}] is {self.high[j]}; low must be below high")
        if np.abs(self.bounds[np.isfinite(self.bounds)]).max(initial=0) > 1e150:
            raise ValueError("a bound beyond 1e150 is lost to float64: give np.inf for none")
        is_bounded = np.isfinite(self.bounds).all(axis=0)
        self.proper = bool(is_bounded.all())
        self.symmetric = bool((self.low == -self.high).all())
        self.geometry = BoxGeometry(self.low, self.high)
        self.free_map = FreeMap(self.bounds, _to_points, _to_free, _pull_back)
        finite = np.where(is_bounded, self.bounds, 0.0)
        self.centre = np.where(is_bounded, finite.mean(axis=0), np.clip(0.0, self.low + 1, self.high - 1))
        self.spread = np.where(is_bounded, (finite[1] - finite[0]) / math.sqrt(12), 1.0)
        self.reach = np.abs(self.bounds).max(axis=0) if self.proper else None

    @property
    def usual_reach(self) -> np.ndarray | None:  # type: ignore[override]
        return None if self.reach is None else self.dim * self.reach

    def arguments(self) -> dict[str, Any]:
        return {"low": self.low, "high": self.high}

    def holds(self, points: np.ndarray) -> np.ndarray:
        return ((points >= self.low) & (points <= self.high) & np.isfinite(points)).all(axis=-1)

    def extremes(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ends = X[:, None] * self.bounds
        return ends.min(axis=1).sum(axis=1), ends.max(axis=1).sum(axis=1)

    def pulled_inside(self, points: np.ndarray) -> np.ndarray:
        """Around the point of the box that is nearest to 0, and reflected at the bounds."""
        points = points + np.clip(0.0, self.low, self.high)
        return np.where(
            points < self.low, 2 * self.low - points, np.where(points > self.high, 2 * self.high - points, points)
        )

    def clearance(self, centre: np.ndarray, steps: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.nanmin(np.minimum(centre - self.low, self.high - centre) / np.abs(steps), axis=1)
