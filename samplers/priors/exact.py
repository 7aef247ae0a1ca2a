"""Exact draws. With independent Laplace g and an exponential e, R g/(|g|_1 + e) is uniform on the l1 ball, and
R g/|g|_1 on its sphere. So are the gaps between sorted uniforms on [0, R], with fair signs.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers.kernels.jit import inline, kernel, lean_kernel
from samplers.kernels.lanes import (
    LANES,
    LaneArray,
    full,
    load_first,
    reinterpret,
    scratch,
    store_first,
    store_strided,
    total,
    view,
)
from samplers.kernels.maths import maximum, minimum
from samplers.kernels.random import below, fill_normal, laplaces, next_bits, seed_stream, uniform, uniforms
from samplers.priors.geometry import BALL, GAUSSIAN, SPARSE, SPARSITY, Geometry

_SHORT = 16  # coordinates


class Source(NamedTuple):
    """A prior with its own random stream, in a form that Numba can read. Use one source in one thread at a time."""

    geometry: Geometry
    stream: np.ndarray
    stretch: np.ndarray  # 1/weights
    sums: np.ndarray  # room for one norm a lane


@kernel
def draw(source: Source, out: np.ndarray) -> None:
    """Fill a contiguous float64 array of shape (dim,) or (size, dim) with exact draws. Callable in `@njit` code.

    >>> import numba, numpy as np, samplers
    >>> @numba.njit
    ... def mean_norm(source, count):
    ...     x, norms = np.empty(3), 0.0
    ...     for _ in range(count):
    ...         samplers.draw(source, x)
    ...         norms += np.abs(x).sum()
    ...     return norms / count
    >>> round(mean_norm(samplers.L1Ball(3).source(rng=0), 100_000), 2)
    0.75
    """
    dim = len(source.stretch)
    if out.shape[-1] != dim:
        raise ValueError("the last axis of out must have the prior's dimension")
    rows = out.reshape(out.size // dim, dim)
    if source.geometry.kind == GAUSSIAN:
        fill_normal(source.stream, rows)
        for i in range(len(rows)):
            for j in range(dim):
                rows[i, j] = source.geometry.centre[j] + source.stretch[j] * rows[i, j]
    elif source.geometry.kind == SPARSE:
        for i in range(len(rows)):
            _draw_sparse(source.stream, rows[i])
    else:
        _draw_uniform(source, rows)


@kernel
def seeded_source(geometry: Geometry, stretch: np.ndarray, words: np.ndarray) -> Source:
    source = Source(geometry, np.empty((4, LANES), np.uint64), stretch, np.ones(LANES))
    seed_stream(words, source.stream)
    return source


@kernel
def draw_seeded(
    kind: int, radius: float, centre: np.ndarray, stretch: np.ndarray, words: np.ndarray, out: np.ndarray
) -> None:
    """`draw` from a new source. Numba takes microseconds to unpack a `Source`, which is more than one draw costs."""
    draw(seeded_source(Geometry(kind, radius, 1.0 / stretch, centre), stretch, words), out)


@lean_kernel
def _draw_uniform(source: Source, rows: np.ndarray) -> None:
    stored, state = view(source.stream, 0), scratch(source.stream, 4, 1)
    for k in range(4):
        state[k] = stored[k]
    for first in range(0, len(rows), LANES):
        if rows.shape[1] <= _SHORT and first + LANES <= len(rows):
            _draw_short_rows(source, state, rows[first : first + LANES])
        else:
            _draw_block(source, state, rows[first : first + LANES])
    for k in range(4):
        stored[k] = state[k]


@inline
def _draw_short_rows(source: Source, state: LaneArray, rows: np.ndarray) -> None:
    """LANES rows, one in each lane. Sorting so few uniforms is faster than taking their logarithms."""
    dim, cuts = rows.shape[1], scratch(rows, _SHORT, 1)
    for j in range(dim):
        cut = uniforms(state) if j < dim - 1 or source.geometry.kind == BALL else full(rows, 1.0)
        for k in range(j):
            cuts[k], cut = minimum(cuts[k], cut), maximum(cuts[k], cut)
        cuts[j] = cut
    signs, last = next_bits(state), full(rows, 0.0)
    for j in range(dim):
        length = (cuts[j] - last) * (source.geometry.radius * source.stretch[j])
        store_strided(view(rows, j), dim, reinterpret(reinterpret(length) | (signs << 63)))
        signs, last = signs >> 1, cuts[j]


@inline
def _draw_block(source: Source, state: LaneArray, rows: np.ndarray) -> None:
    """Up to LANES rows, which stay in the cache between the three passes."""
    count, dim = rows.shape
    flat = view(rows, 0)
    whole = rows.size // LANES
    for k in range(whole):
        flat[k] = laplaces(state)
    if whole * LANES < rows.size:
        store_first(view(rows, whole * LANES), rows.size - whole * LANES, laplaces(state))
    for i in range(count):
        norms = full(rows, 0.0)
        for j in range(0, dim, LANES):
            norms += abs(load_first(view(rows, i * dim + j), dim - j))
        source.sums[i] = total(norms)
    sums = view(source.sums, 0)
    slack = abs(laplaces(state)) if source.geometry.kind == BALL else full(rows, 0.0)
    sums[0] = source.geometry.radius / (sums[0] + slack)
    for i in range(count):
        row, factor = rows[i], source.sums[i]
        for j in range(dim):
            row[j] *= factor * source.stretch[j]


@inline
def _draw_sparse(stream: np.ndarray, x: np.ndarray) -> None:
    size = 1
    while uniform(stream) < SPARSITY:
        size = size % len(x) + 1  # a geometric law wrapped on 1 .. d is the geometric law cut at d
    for j in range(len(x)):
        x[j] = 0.0
    norm = 0.0
    for _ in range(size):
        j = below(stream, len(x))
        while x[j] != 0.0:
            j = below(stream, len(x))
        x[j] = math.copysign(math.log(uniform(stream)), uniform(stream) - 0.5)
        norm += abs(x[j])
    for j in range(len(x)):
        x[j] /= norm
