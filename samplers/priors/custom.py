"""The user's own prior. Its free coordinates are its points, centred and scaled."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from samplers.calls.function import FunctionLoss
from samplers.checks import as_array
from samplers.priors.base import Prior

_PILOT = 512  # draws that test the functions, and tell the prior's centre and spread
_QUARTILES_APART = 1.35  # a Gaussian's standard deviations


class CustomPrior(Prior):
    """Your own prior on R^dim. It is not multiplied by the rate, as it would be inside the loss.

    Draws outside the density's support are refused. Beyond that, nothing checks that the two functions describe one
    law. It has no `source`, and so cannot be drawn in `@njit` code.

    Parameters
    ----------
    dim : int
        The number of coordinates.
    log_density : callable
        A Python or Numba function of x (dim,): the log density up to a constant, and `-inf` outside the support.
    sample : callable
        `sample(size, rng)` returns exact draws (size, dim) from a NumPy generator.
    gradient : callable, optional
        A Python or Numba function of x: the gradient (dim,) of the log density. It allows HMC.

    Examples
    --------
    >>> laplace = CustomPrior(2, lambda x: -abs(x).sum(), lambda size, rng: rng.laplace(size=(size, 2)))
    >>> laplace.sample(3, rng=0).shape
    (3, 2)
    """

    thread_safe = False
    is_users_code = True

    def __init__(
        self,
        dim: int,
        log_density: Callable[..., Any],
        sample: Callable[..., Any],
        *,
        gradient: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(dim)
        for name, function in {"log_density": log_density, "sample": sample, "gradient": gradient or sample}.items():
            if not callable(function):
                raise TypeError(f"{name} must be a function, not {function!r}")
        self.functions = log_density, sample, gradient
        self.differentiable = gradient is not None
        self._density = FunctionLoss(log_density, None, gradient, role="the prior's log_density")
        self._pilot = self.sample(_PILOT, rng=0)
        lower, self.centre, upper = np.quantile(self._pilot, [0.25, 0.5, 0.75], axis=0)
        self.spread = (upper - lower) / _QUARTILES_APART
        if not self.spread.all():
            raise ValueError(f"the prior needs a density, but most of its draws of x[{self.spread.argmin()}] are equal")

    def arguments(self) -> dict[str, Any]:
        return {"dim": self.dim, **dict(zip(("log_density", "sample", "gradient"), self.functions, strict=True))}

    @cached_property
    def symmetric(self) -> bool:  # type: ignore[override]
        return bool(np.allclose(self.log_density(self._pilot), self.log_density(-self._pilot)))

    def holds(self, points: np.ndarray) -> np.ndarray:
        return self.log_density(points) > -np.inf

    def log_density(self, points: np.ndarray) -> np.ndarray:
        rows = np.array(points.reshape(-1, self.dim), np.float64, order="C")
        found = np.full(len(rows), -np.inf)
        finite = np.isfinite(rows).all(axis=1)
        found[finite] = self._density.evaluate_many(rows[finite])
        if not (found < np.inf).all():
            raise ValueError("the prior's log_density returned NaN or +inf; return -inf outside its support")
        return found.reshape(points.shape[:-1])

    def to_points(self, free: np.ndarray, tuning: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = self.centre + self.spread * free
        return points, self.log_density(points)

    def to_free(
        self, points: np.ndarray, tuning: np.ndarray, rng: np.random.Generator, *, retune: bool = False
    ) -> np.ndarray:
        return (points - self.centre) / self.spread

    def pull_back(self, free: np.ndarray, tuning: np.ndarray, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        return self.spread * (gradients - self._density.gradient_many(points)[1])

    def fill(self, rng: np.random.Generator, rows: np.ndarray) -> None:
        if len(rows):
            try:
                draws = self.functions[1](len(rows), rng)
            except Exception as error:
                error.add_note("The prior's sample is called as sample(size, rng), with a NumPy generator.")
                raise
            draws = np.reshape(draws, (-1, 1)) if self.dim == np.ndim(draws) == 1 else draws
            draws = as_array("what the prior's sample(size, rng) returns", draws, rows.shape)
            if not (inside := self.holds(draws)).all():
                shown = np.array2string(draws[inside.argmin()], precision=6, threshold=10)
                raise ValueError(f"the prior's sample left its own support: log_density is -inf at its draw {shown}")
            rows[:] = draws
