"""The user's own prior. A position is its own point, and kernels call the user's functions by address."""

import math
import weakref
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.callbacks import call_density, call_slope, numba_density, numba_slope, python_density, python_slope
from samplers._numba.jit import implements
from samplers._numba.native import is_jitted
from samplers.checks import Seed, as_array, as_generator
from samplers.kernels.linalg import copy_into
from samplers.priors.base import Prior, Source, place, place_all, pull_back

_PILOT = 512  # draws that test the functions, and tell the prior's centre and spread
_QUARTILES_APART = 1.35  # a Gaussian's standard deviations
_STREAM_BATCH = 256

_keys = count()
_priors: "weakref.WeakValueDictionary[int, CustomPrior]" = weakref.WeakValueDictionary()


class CustomGeometry(NamedTuple):
    key: int
    density: int  # addresses
    slope: int


@implements(place, CustomGeometry)
def _place(custom: CustomGeometry, position: np.ndarray, point: np.ndarray) -> float:
    for value in position:
        if not abs(value) < math.inf:
            return -math.inf
    copy_into(point, position)
    log_density = call_density(custom.density, (custom.key, point))
    copy_into(point, position)  # the user's function may have written there
    if not log_density < math.inf:
        raise ValueError("the prior's log_density returned NaN or +inf; return -inf outside its support")
    return log_density


@implements(pull_back, CustomGeometry)
def _pull_back(custom: CustomGeometry, position: np.ndarray, gradient: np.ndarray) -> None:
    call_slope(custom.slope, (custom.key, position, gradient))


def _python_density(key: int, x: np.ndarray) -> float:
    value = _priors[key].functions[0](x.copy())
    if np.ndim(value) or value is None:
        raise TypeError(f"the prior's log_density must return one number, not {value!r}")
    return float(value)


def _python_slope(key: int, x: np.ndarray, out: np.ndarray) -> None:
    out -= as_array("the prior's gradient", _priors[key].functions[2](x.copy()), x.shape)


class CustomPrior(Prior):
    """Your own prior on R^dim. It is not multiplied by the rate, as it would be inside the loss.

    `log_density(x)` is needed up to a constant, and is -inf outside the support. `sample(size, rng)` returns exact
    draws (size, dim) from a NumPy generator. `gradient(x)`, of the log density, allows HMC. The density and its
    gradient are Python or Numba functions.

    >>> laplace = CustomPrior(2, lambda x: -abs(x).sum(), lambda size, rng: rng.laplace(size=(size, 2)))
    >>> laplace.sample(3, rng=0).shape
    (3, 2)
    """

    usual_reach = None  # type: ignore[assignment]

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
        self.functions: tuple[Any, Any, Any] = log_density, sample, gradient
        self.differentiable = gradient is not None
        self.thread_safe = is_jitted(log_density) and (gradient is None or is_jitted(gradient))
        self._key = next(_keys)
        _priors[self._key] = self
        self._pilot = self.sample(_PILOT, rng=0)
        lower, self.centre, upper = np.quantile(self._pilot, [0.25, 0.5, 0.75], axis=0)
        self.spread = (upper - lower) / _QUARTILES_APART
        if not self.spread.all():
            raise ValueError(f"the prior needs a density, but most of its draws of x[{self.spread.argmin()}] are equal")

    @property
    def geometry(self) -> CustomGeometry:  # type: ignore[override]
        """It follows Numba functions that are compiled afresh."""
        log_density, _, gradient = self.functions
        density = numba_density(log_density) if is_jitted(log_density) else python_density(_python_density)
        if gradient is None:
            return CustomGeometry(self._key, density, 0)
        slope = numba_slope(gradient) if is_jitted(gradient) else python_slope(_python_slope)
        return CustomGeometry(self._key, density, slope)

    def arguments(self) -> dict[str, Any]:
        return {"dim": self.dim, **dict(zip(("log_density", "sample", "gradient"), self.functions, strict=True))}

    @cached_property
    def symmetric(self) -> bool:  # type: ignore[override]
        return bool(np.allclose(self.log_density(self._pilot), self.log_density(-self._pilot)))

    def holds(self, points: np.ndarray) -> np.ndarray:
        return self.log_density(points) > -np.inf

    def log_density(self, points: np.ndarray) -> np.ndarray:
        rows = np.array(points.reshape(-1, self.dim), np.float64, order="C")
        found = np.empty(len(rows))
        place_all(self.geometry, rows, np.empty(rows.shape), found)
        return found.reshape(points.shape[:-1])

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

    def stream(self, rng: Seed = None) -> Iterator[np.ndarray]:
        generator = as_generator(rng)
        return chain.from_iterable(self.sample(_STREAM_BATCH, rng=generator) for _ in count())

    def source(self, rng: Seed = None) -> Source:
        raise TypeError("a CustomPrior cannot be drawn inside @njit: pass an array of its draws, from sample(size)")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CustomPrior) and self.arguments() == other.arguments()

    __hash__ = Prior.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.arguments(),)  # an address means nothing elsewhere


def _rebuilt(arguments: dict[str, Any]) -> CustomPrior:
    return CustomPrior(**arguments)
