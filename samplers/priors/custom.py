"""The user's own prior. A position is its own point, and kernels call the user's functions by address."""

import math
import weakref
from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import chain, count
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import errors, types
from numba.extending import is_jitted

from samplers.checks import Seed, as_array, as_generator
from samplers.kernels.addresses import address_of, caller
from samplers.kernels.jit import implements
from samplers.kernels.linalg import copy_into
from samplers.priors.base import Prior, Source, place, place_all, pull_back

_PILOT = 512  # draws that test the functions, and tell the prior's centre and spread
_QUARTILES_APART = 1.35  # a Gaussian's standard deviations
_STREAM_BATCH = 256

_POINT = types.float64[::1]
_DENSITY = types.float64(types.int64, _POINT)  # of a prior's key and a point
_SLOPE = types.float64(types.int64, _POINT, _POINT)  # which subtracts the gradient from its last argument
_call_density, _call_slope = caller(_DENSITY), caller(_SLOPE)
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
    log_density = _call_density(custom.density, (custom.key, point))
    copy_into(point, position)  # the user's function may have written there
    if not log_density < math.inf:
        raise ValueError("the prior's log_density returned NaN or +inf; return -inf outside its support")
    return log_density


@implements(pull_back, CustomGeometry)
def _pull_back(custom: CustomGeometry, position: np.ndarray, gradient: np.ndarray) -> None:
    _call_slope(custom.slope, (custom.key, position, gradient))


def _python_density(key: int, x: np.ndarray) -> float:
    value = _priors[key].functions[0](x.copy())
    if np.ndim(value) or value is None:
        raise TypeError(f"the prior's log_density must return one number, not {value!r}")
    return float(value)


def _python_slope(key: int, x: np.ndarray, out: np.ndarray) -> None:
    out -= as_array("the prior's gradient", _priors[key].functions[2](x.copy()), x.shape)


@cache
def _through_python() -> tuple[Any, Any]:
    def density(key: int, x: np.ndarray) -> float:
        with numba.objmode(value="float64"):
            value = _python_density(key, x)
        return value

    def slope(key: int, x: np.ndarray, out: np.ndarray) -> float:
        with numba.objmode():
            _python_slope(key, x, out)
        return 0.0

    return numba.njit(density), numba.njit(slope)


@lru_cache(maxsize=256)
def _compiled(function: Any) -> tuple[Any, Any]:
    """The function as a density, and as a gradient. Only the one that is used gets compiled."""

    def slope(key: int, x: np.ndarray, out: np.ndarray) -> float:
        gradient = function(x.copy())
        if len(gradient) != len(out):
            raise ValueError("the prior's gradient must return one number for each coordinate")
        for j in range(len(out)):
            out[j] -= gradient[j]
        return 0.0

    return numba.njit(lambda key, x: float(function(x))), numba.njit(slope)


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
        key = next(_keys)
        _priors[key] = self
        self._wrappers: list[Any] = []  # whose code must outlive the cache that made them
        slope = 0 if gradient is None else self._address(gradient, 1, _SLOPE, "gradient must return an array")
        density = self._address(log_density, 0, _DENSITY, "log_density must return one number")
        self.geometry = CustomGeometry(key, density, slope)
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

    def _address(self, function: Any, role: int, signature: Any, demand: str) -> int:
        self._wrappers.append((_compiled(function) if is_jitted(function) else _through_python())[role])
        try:
            return address_of(self._wrappers[-1], signature)
        except errors.TypingError as error:
            raise TypeError(f"the prior's {demand} for one point x, and Numba could not compile it so") from error


def _rebuilt(arguments: dict[str, Any]) -> CustomPrior:
    return CustomPrior(**arguments)
