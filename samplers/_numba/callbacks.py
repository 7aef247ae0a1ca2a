"""A user's log density and its gradient, in Python or in Numba, as functions that kernels call by address."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numba
import numpy as np
from numba.core import errors

from samplers._numba.interrupts import uninterrupted
from samplers._numba.native import INTEGER, POINT, REAL, address_of, caller, version

_DENSITY = REAL(INTEGER, POINT)  # of a key and a point. The key tells a Python function which prior is asking
_SLOPE = REAL(INTEGER, POINT, POINT)  # which subtracts the gradient from its last argument
call_density, call_slope = caller(_DENSITY), caller(_SLOPE)


@uninterrupted
def _address(function: Callable[..., Any], signature: Any, demand: str) -> int:
    try:
        return address_of(numba.njit(signature)(function).overloads[signature.args])
    except errors.TypingError as error:
        raise TypeError(f"the prior's {demand} for one point x, and Numba could not compile it so") from error


@cache
def python_density(function: Callable[[int, np.ndarray], float]) -> int:
    def density(key: int, x: np.ndarray) -> float:
        with numba.objmode(value="float64"):
            value = function(key, x)
        return value

    return _address(density, _DENSITY, "log_density must return one number")


@cache
def python_slope(function: Callable[[int, np.ndarray, np.ndarray], None]) -> int:
    def slope(key: int, x: np.ndarray, out: np.ndarray) -> float:
        with numba.objmode():
            function(key, x, out)
        return 0.0

    return _address(slope, _SLOPE, "gradient must return an array")


def numba_density(function: Any) -> int:
    return _numba_density(function, version(function))


def numba_slope(function: Any) -> int:
    return _numba_slope(function, version(function))


@lru_cache(maxsize=256)
def _numba_density(function: Any, _version: Any) -> int:
    return _address(lambda key, x: float(function(x)), _DENSITY, "log_density must return one number")


@lru_cache(maxsize=256)
def _numba_slope(function: Any, _version: Any) -> int:
    def slope(key: int, x: np.ndarray, out: np.ndarray) -> float:
        gradient = function(x.copy())
        if len(gradient) != len(out):
            raise ValueError("the prior's gradient must return one number for each coordinate")
        for j in range(len(out)):
            out[j] -= gradient[j]
        return 0.0

    return _address(slope, _SLOPE, "gradient must return an array")
