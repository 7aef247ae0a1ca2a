"""Elementary functions on lanes, to the precision of their type. Numba ships no vector exp or log."""

import math
from typing import Any

import numpy as np

from samplers._numba.jit import inline, specialise
from samplers._numba.lanes import Lanes, nearest_integer, polynomial, reinterpret, where

_LOG_2_HIGH = 0.693359375  # few bits, so that an exponent times it is exact
_LOG_2_LOW = -2.121944400546905827679e-4


def _format(x: Any) -> tuple[bool, int, int]:
    """Whether the lanes are float64, their mantissa's bits, and their exponent's bias."""
    return (True, 52, 1023) if x.dtype.bitwidth == 64 else (False, 23, 127)


@inline
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return where(a > b, a, b)


@inline
def minimum(a: Lanes, b: Lanes) -> Lanes:
    return where(a < b, a, b)


def exp(x: Lanes) -> Lanes:
    """e^x for x below the overflow threshold. Results under the smallest normal number become 0."""
    raise TypeError("exp runs in kernels only")


@specialise(exp)
def _exp(x: Any) -> Any:
    double, mantissa, bias = _format(x)
    series = tuple(1 / math.factorial(k) for k in range(14 if double else 7))
    even = series[::2]
    odd = series[1::2]
    lowest = -bias * math.log(2)
    magic = float(2**mantissa + bias)

    def body(x: Lanes) -> Lanes:
        x = maximum(lowest, x)
        power = nearest_integer(x * (1 / math.log(2)))
        rest = x - power * _LOG_2_HIGH - power * _LOG_2_LOW
        square = rest * rest  # odd and even terms make two short chains, which the CPU overlaps
        return (polynomial(square, even) + rest * polynomial(square, odd)) * reinterpret(
            reinterpret(power + magic) << mantissa
        )

    return body


def interpolating_series(function: Any, degree: int, low: float, high: float) -> tuple[float, ...]:
    """A polynomial near the best on an interval, with its constant first. Rounded, to be the same on every CPU."""
    fit = np.polynomial.Chebyshev.interpolate(function, degree, domain=[low, high])
    return tuple(round(float(c), 9) for c in fit.convert(kind=np.polynomial.Polynomial).coef)


def log(x: Lanes) -> Lanes:
    """The natural logarithm of positive, normal, finite numbers."""
    raise TypeError("log runs in kernels only")


@specialise(log)
def _log(x: Any) -> Any:
    double, mantissa, bias = _format(x)
    series = tuple(2 / (2 * k + 1) for k in range(10 if double else 5))
    even = series[::2]
    odd = series[1::2]
    real, whole = (np.float64, np.int64) if double else (np.float32, np.int32)
    root_half, one, big = (int(real(value).view(whole)) for value in (math.sqrt(0.5), 1.0, 2.0**mantissa))
    fraction = (1 << mantissa) - 1
    offset = float(2**mantissa + bias)

    def body(x: Lanes) -> Lanes:
        # x = 2^power * m with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1)/(m + 1)).
        bits = reinterpret(x) + (one - root_half)
        power = reinterpret((bits >> mantissa) | big) - offset
        m = reinterpret((bits & fraction) + root_half)
        ratio = (m - 1.0) / (m + 1.0)
        square = ratio * ratio  # odd and even terms make two short chains, which the CPU overlaps
        fourth = square * square
        return power * math.log(2) + ratio * (polynomial(fourth, even) + square * polynomial(fourth, odd))

    return body


@inline
def log1p(x: Lanes) -> Lanes:
    """For x >= 0. What rounding takes from 1 + x is added back."""
    return log(1.0 + x) + (x - ((1.0 + x) - 1.0)) / (1.0 + x)


def sin_cos_pi(x: Lanes) -> tuple[Lanes, Lanes]:
    """sin(pi x) and cos(pi x) for x in [-1, 1]."""
    raise TypeError("sin_cos_pi runs in kernels only")


@specialise(sin_cos_pi)
def _sin_cos_pi(x: Any) -> Any:
    terms = range(11 if _format(x)[0] else 7)
    sine = tuple((-1) ** k / math.factorial(2 * k + 1) for k in terms)
    cosine = tuple((-1) ** k / math.factorial(2 * k) for k in terms)

    def body(x: Lanes) -> tuple[Lanes, Lanes]:
        half = x * (math.pi / 2)
        s = half * polynomial(half * half, sine)
        c = polynomial(half * half, cosine)
        return 2.0 * s * c, c * c - s * s

    return body


def softplus(x: Lanes) -> Lanes:
    """log(1 + e^x)."""
    raise TypeError("softplus runs in kernels only")


@specialise(softplus)
def _softplus(x: Any) -> Any:
    # log(1 + e)/e on [0, 1]. At float32's precision a polynomial is shorter than the logarithm, and has no division.
    series = interpolating_series(lambda e: np.log1p(e) / e, 8, 0.0, 1.0)

    def in_float32(x: Lanes) -> Lanes:
        small = exp(-abs(x))
        return maximum(x, 0.0) + small * polynomial(small, series)

    def in_float64(x: Lanes) -> Lanes:
        return maximum(x, 0.0) + log(1.0 + exp(-abs(x)))

    return in_float64 if _format(x)[0] else in_float32


@inline
def sigmoid(x: Lanes) -> Lanes:
    small = exp(-abs(x))
    return where(x > 0.0, 1.0, small) / (1.0 + small)


@inline
def log_add_exp(a: Lanes, b: Lanes) -> Lanes:
    return a + softplus(b - a)


@inline
def wide_exp(x: Lanes) -> Lanes:
    """e^x, which overflows to +inf. It is the sixteenth power of one that cannot."""
    root = exp(minimum(x * 0.0625, 80.0))
    for _ in range(4):
        root = root * root
    return root
