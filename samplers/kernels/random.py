"""xoshiro256++ (Blackman and Vigna 2021), one generator in each lane.

A stream is a (4, LANES) uint64 array. Vector draws advance every lane; scalar draws advance lane 0.
"""

import math

import numpy as np

from samplers._numba.jit import inline, lean_kernel
from samplers._numba.lanes import LANES, LaneArray, Lanes, any_lane, full, reinterpret, store_first, view, where
from samplers._numba.maths import log, maximum, sin_cos_pi

_ONE = 0x3FF0000000000000  # the bits of 1.0
_U = np.uint64


def seed_words(rng: np.random.Generator) -> np.ndarray:
    return rng.bit_generator.random_raw(8)


def new_stream(rng: np.random.Generator) -> np.ndarray:
    """A stream seeded from the caller's generator."""
    stream = np.empty((4, LANES), np.uint64)
    seed_stream(seed_words(rng), stream)
    return stream


def new_streams(rng: np.random.Generator, count: int) -> np.ndarray:
    streams = np.empty((count, 4, LANES), np.uint64)
    for stream, words in zip(streams, rng.bit_generator.random_raw((count, 8)), strict=True):
        seed_stream(words, stream)
    return streams


@lean_kernel
def seed_stream(words: np.ndarray, stream: np.ndarray) -> None:
    """Spread eight words over the lanes with SplitMix64. Words are paired since some generators give 32 bits."""
    for row in range(4):
        z0 = words[2 * row] ^ _rotate(words[2 * row + 1], _U(32))
        for lane in range(LANES):
            z = z0 + _U(1 + row * LANES + lane) * _U(0x9E3779B97F4A7C15)
            z = (z ^ (z >> _U(30))) * _U(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> _U(27))) * _U(0x94D049BB133111EB)
            stream[row, lane] = z ^ (z >> _U(31))


@inline
def _rotate(x: Lanes, bits: np.uint64) -> Lanes:
    return (x << bits) | (x >> (_U(64) - bits))


@inline
def next_bits(state: LaneArray) -> Lanes:
    """64 random bits a lane from `view(stream, 0)`, or 64 bits from one lane's column."""
    a = state[0]
    b = state[1]
    c = state[2]
    d = state[3]
    result = _rotate(a + d, _U(23)) + a
    c = c ^ a
    d = d ^ b
    state[0], state[1], state[2], state[3] = a ^ d, b ^ c, c ^ (b << _U(17)), _rotate(d, _U(45))
    return result


@inline
def _to_uniform(bits: Lanes) -> Lanes:
    return reinterpret((bits >> 12) | _ONE) - (1.0 - 2.0**-53)


@inline
def uniforms(state: LaneArray) -> Lanes:
    """Uniform on the open interval (0, 1)."""
    return _to_uniform(next_bits(state))


@inline
def laplaces(state: LaneArray) -> Lanes:
    """Standard exponentials with fair signs."""
    bits = next_bits(state)
    return reinterpret(reinterpret(log(_to_uniform(bits))) ^ (bits << 63))


@inline
def normal_lanes(state: LaneArray) -> Lanes:
    return math.sqrt(-2.0 * log(uniforms(state))) * sin_cos_pi(2.0 * uniforms(state) - 1.0)[1]


@lean_kernel
def fill_normal(stream: np.ndarray, out: np.ndarray) -> None:
    """Fill a contiguous array with standard normals, by the Box-Muller transform."""
    state = view(stream, 0)
    for start in range(0, out.size, 2 * LANES):
        radius = math.sqrt(-2.0 * log(uniforms(state)))
        sine, cosine = sin_cos_pi(2.0 * uniforms(state) - 1.0)
        store_first(view(out, start), out.size - start, radius * sine)
        store_first(view(out, start + LANES), out.size - start - LANES, radius * cosine)


@lean_kernel
def fill_gamma(stream: np.ndarray, shape: float, out: np.ndarray) -> None:
    """Gamma(shape, 1) for shape >= 1 (Marsaglia and Tsang 2000)."""
    state = view(stream, 0)
    d = shape - 1.0 / 3.0
    for start in range(0, len(out), LANES):
        found = full(out, 0.0)
        while any_lane(found <= 0.0):
            x = normal_lanes(state)
            root = maximum(1.0 + x * (1.0 / math.sqrt(9.0 * d)), 1e-100)  # at 0 or below, it is then refused
            v = root * root * root
            trial = where(log(uniforms(state)) < 0.5 * x * x + d * (1.0 - v + log(v)), d * v, 0.0)
            found = where(found > 0.0, found, trial)
        store_first(view(out, start), len(out) - start, found)


def normals(stream: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A new array of standard normals."""
    out = np.empty(shape)
    fill_normal(stream, out.reshape(1, -1))  # always two axes, so that one compiled version serves
    return out


@inline
def uniform(stream: np.ndarray) -> float:
    return (np.int64(next_bits(stream[:, 0]) >> _U(12)) + 0.5) * 2.0**-52


@inline
def below(stream: np.ndarray, count: int) -> int:
    """Uniform on 0 .. count - 1."""
    return min(int(uniform(stream) * count), count - 1)


@inline
def normal(stream: np.ndarray) -> float:
    return math.sqrt(-2.0 * math.log(uniform(stream))) * math.cos(2.0 * math.pi * uniform(stream))


@inline
def gamma(stream: np.ndarray, shape: float) -> float:
    """One draw of what `fill_gamma` draws."""
    d = shape - 1.0 / 3.0
    while True:
        x = normal(stream)
        v = (1.0 + x / math.sqrt(9.0 * d)) ** 3
        if v > 0.0 and math.log(uniform(stream)) < 0.5 * x * x + d * (1.0 - v + math.log(v)):
            return d * v
