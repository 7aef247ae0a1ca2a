"""Independent Gaussian coordinates. The free coordinates are their normal scores."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers._numba.jit import implements, lean_kernel
from samplers._numba.lanes import full, view, where
from samplers._numba.maths import log
from samplers.checks import as_array, as_positive_array
from samplers.kernels.random import fill_normal, normal_lanes, uniforms
from samplers.priors.base import Prior, fill_draws
from samplers.priors.free import FreeMap, first_tuning
from samplers.priors.lines import sweep, try_step

_STEP = 2.4  # in widths: the best for a Gaussian (Gelman, Roberts and Gilks 1996)


class GaussianGeometry(NamedTuple):
    mean: np.ndarray
    scale: np.ndarray


@implements(fill_draws, GaussianGeometry)
def _fill_draws(gaussian: GaussianGeometry, stream: np.ndarray, rows: np.ndarray) -> None:
    fill_normal(stream, rows)
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            rows[i, j] = gaussian.mean[j] + gaussian.scale[j] * rows[i, j]


@lean_kernel
def _to_points(
    parameters: np.ndarray, tuning: np.ndarray, free: np.ndarray, points: np.ndarray, out: np.ndarray
) -> None:
    for k in range(len(free)):
        z = view(free[k], 0)
        squares = full(out, 0.0)
        for j in range(free.shape[1]):
            view(points[k], 0)[j] = parameters[0, j] + parameters[1, j] * z[j]
            squares += z[j] * z[j]
        view(out, 0)[k] = -0.5 * (squares + free.shape[1] * math.log(2.0 * math.pi))


@lean_kernel
def _to_free(
    parameters: np.ndarray, tuning: np.ndarray, retune: bool, points: np.ndarray, free: np.ndarray, stream: np.ndarray
) -> None:
    for j in range(free.shape[1]):
        for k in range(len(free)):
            view(free[k], 0)[j] = (view(points[k], 0)[j] - parameters[0, j]) * (1.0 / parameters[1, j])


@implements(sweep, GaussianGeometry)
def _sweep(gaussian: GaussianGeometry, model: Any, block: np.ndarray, stream: np.ndarray) -> None:
    """By Crank-Nicolson steps, which are reversible for the prior."""
    x = view(block, 0)
    generator = view(stream, 0)
    for j in range(len(block)):
        step = min(_STEP * model.widths[j] / gaussian.scale[j], 1.0)
        kept = math.sqrt(1.0 - step * step) * (x[j] - gaussian.mean[j])
        new = gaussian.mean[j] + kept + step * gaussian.scale[j] * normal_lanes(generator)
        x[j] = where(try_step(model, j, new - x[j], j, 0.0 * new, -log(uniforms(generator))), new, x[j])


class Gaussian(Prior):
    """The Gaussian law with independent coordinates, `N(mean, diag(scale^2))`.

    A single number serves all coordinates, and two single numbers give one coordinate.

    Parameters
    ----------
    mean : float or array_like
        Shape (dim,). Each coordinate's mean.
    scale : float or array_like
        Shape (dim,). Each coordinate's standard deviation, above 0.

    Attributes
    ----------
    mean, scale : ndarray
        Shape (dim,). The means and the standard deviations.

    Examples
    --------
    >>> Gaussian([0.0, 5.0], 0.1).sample(4, rng=0).shape
    (4, 2)
    """

    log_concave = has_sweep = True

    def __init__(self, mean: ArrayLike, scale: ArrayLike) -> None:
        dim = np.size(mean) if np.ndim(mean) else np.size(scale)
        self.mean = as_array("mean", mean if np.ndim(mean) else np.full(dim, mean), (dim,))
        self.scale = as_positive_array("scale", scale if np.ndim(scale) else np.full(dim, scale), (dim,))
        super().__init__(dim)
        self.centre = self.mean.copy()
        self.spread = self.scale.copy()
        self.symmetric = not self.centre.any()
        self.free_map = FreeMap(np.array([self.centre, self.spread]), _to_points, _to_free)
        self.linear_map = first_tuning(dim), self.spread
        self.geometry = GaussianGeometry(self.centre, self.spread)

    @property
    def precision(self) -> np.ndarray:  # type: ignore[override]
        return self.spread**-2.0

    @cached_property
    def usual_reach(self) -> np.ndarray:  # type: ignore[override]
        return self.dim * (np.abs(self.centre) + 2 * self.spread)

    def arguments(self) -> dict[str, Any]:
        return {"mean": self.mean, "scale": self.scale}

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.isfinite(points).all(axis=-1)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return -0.5 * (((points - self.centre) / self.spread) ** 2).sum(axis=-1)

    # These three need no compiler. The kernels above serve online rounds.

    def to_points(self, free: np.ndarray, tuning: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_density = -0.5 * (np.einsum("ij,ij->i", free, free) + self.dim * math.log(2 * math.pi))
        return self.centre + self.spread * free, np.where(log_density > -np.inf, log_density, -np.inf)

    def to_free(
        self, points: np.ndarray, tuning: np.ndarray, rng: np.random.Generator, *, retune: bool = False
    ) -> np.ndarray:
        return (points - self.centre) / self.spread

    def pull_back(self, free: np.ndarray, tuning: np.ndarray, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        return self.spread * gradients + free
