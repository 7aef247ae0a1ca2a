"""The improper flat prior. A point is its own free coordinates."""

from typing import Any

import numpy as np

from samplers.priors.base import Prior


class Flat(Prior):
    """A constant density on all of R^dim, for a loss that holds its own prior or needs none.

    It is improper: it has no exact draws and no evidence. It serves `GibbsPosterior.sample` and
    `GibbsPosterior.stream`, while `sample_smc`, `SMC`, `OnlineEWA` and `certify` refuse it.

    Parameters
    ----------
    dim : int
        The number of coordinates.

    Examples
    --------
    >>> from samplers import GibbsPosterior
    >>> draws = GibbsPosterior(Flat(1), lambda x: abs(x[0] - 100.0)).sample(rng=0)
    >>> round(float(draws.mean()[0]))
    100
    """

    proper = False
    symmetric = log_concave = True

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.spread = np.full(self.dim, np.inf)
        self.precision = np.zeros(self.dim)  # it is the limit of Gaussians

    def arguments(self) -> dict[str, Any]:
        return {"dim": self.dim}

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.isfinite(points).all(axis=-1)

    def to_points(self, free: np.ndarray, tuning: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return free, np.where(np.isfinite(free @ np.ones(self.dim)), 0.0, -np.inf)

    def to_free(
        self, points: np.ndarray, tuning: np.ndarray, rng: np.random.Generator, *, retune: bool = False
    ) -> np.ndarray:
        return points

    def pull_back(self, free: np.ndarray, tuning: np.ndarray, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        return gradients
