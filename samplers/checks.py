"""Checks of arguments, and the limits past which the engine refuses before it allocates."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from samplers.kernels.threads import available_cores
from samplers.missing import as_floats

MAX_DIM = 1_000_000
MAX_PARTICLES = 1_000_000
MAX_CHAINS = 4096
MAX_THREADS = 256
MAX_NUMBERS = 2_000_000_000  # in one array of draws: 16 GB
WORKING_COPIES = 8  # of the particles, while they move

Seed = int | np.random.Generator | None


def as_count(name: str, value: Any, low: int = 1, high: int = MAX_NUMBERS) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be at least {low} and at most the limit of {high:,}, not {value}")
    return int(value)


def as_positive(name: str, value: Any, *, zero: bool = False) -> float:
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (math.isfinite(value) and (float(value) > 0 or (zero and value == 0))):
        raise ValueError(f"{name} must be finite and {'at least' if zero else 'above'} 0, not {value}")
    return float(value)


def as_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def as_array(name: str, value: Any, shape: tuple[int | None, ...], *, missing: bool = False) -> np.ndarray:
    """A private, contiguous, finite, non-empty float64 copy. None in `shape` is any length; `missing` allows NaN."""
    try:
        array = as_floats(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None
    if not array.size or not _has_shape(array, shape):
        wanted = ", ".join("any" if length is None else str(length) for length in shape) + "," * (len(shape) == 1)
        raise ValueError(f"{name} must have the shape ({wanted}) and not be empty; it has the shape {array.shape}")
    if math.isfinite(np.vdot(array, array)):  # the quickest test, which only a huge value fails without cause
        return array
    fine = ~np.isinf(array) if missing else np.isfinite(array)
    if not fine.all():
        position = tuple(int(k) for k in np.argwhere(~fine)[0])
        place = f"{name}{list(position)}" if position else name
        found = "NaN or missing" if np.isnan(array[position]) else array[position]
        raise ValueError(f"{place} is {found}; every value must be finite")
    return array


def _has_shape(array: np.ndarray, shape: tuple[int | None, ...]) -> bool:
    if array.ndim != len(shape):
        return False
    for axis, wanted in enumerate(shape):  # noqa: SIM110  (a generator takes twice as long, in every round of a loop)
        if wanted is not None and wanted != array.shape[axis]:
            return False
    return True


def as_positive_array(name: str, value: Any, shape: tuple[int | None, ...]) -> np.ndarray:
    """As `as_array`, with every value large enough to have a finite inverse."""
    array = as_array(name, value, shape)
    if array.min() < 1e-300:
        raise ValueError(f"{name}[{array.argmin()}] is {array.min()}; each must be above 0")
    return array


def check_out(out: Any, shape: tuple[int, ...]) -> None:
    if not (isinstance(out, np.ndarray) and out.dtype == np.float64 and out.flags.c_contiguous and out.flags.writeable):
        raise ValueError("out must be a writable, C-contiguous float64 array")
    if out.shape != shape:
        raise ValueError(f"out must have the shape {shape}, not {out.shape}")


def as_generator(rng: Seed) -> np.random.Generator:
    if isinstance(rng, np.random.Generator):
        return rng
    if rng is None or (isinstance(rng, Integral) and int(rng) >= 0):
        return np.random.default_rng(rng)
    raise TypeError(f"rng must be None, a non-negative int or a numpy.random.Generator, not {rng!r}")


def as_threads(threads: int | None) -> int:
    return available_cores() if threads is None else as_count("threads", threads, 1, MAX_THREADS)


def check_memory(what: str, *sizes: int) -> None:
    if math.prod(sizes) > MAX_NUMBERS:
        raise ValueError(f"{what} would hold {math.prod(sizes):,} numbers, past the limit of {MAX_NUMBERS:,}")


def most_particles(dim: int) -> int:
    return min(MAX_PARTICLES, MAX_NUMBERS // (WORKING_COPIES * dim))


def as_discount(value: Any) -> float:
    if not 1e-100 <= as_positive("discount", value) <= 1:
        raise ValueError(f"discount is the share of the past that a round keeps, above 0 and at most 1, not {value}")
    return float(value)


def as_weights(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """One for each row, or one for all."""
    weights = as_array(name, value, shape if np.ndim(value) else ())
    if weights.min() < 0:
        raise ValueError(f"{name} must be at least 0, but holds {weights.min():g}")
    return np.broadcast_to(weights, shape).copy()
