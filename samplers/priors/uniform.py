"""Exact uniform draws from a weighted l1 ball or from its sphere.

With independent Laplace g and an exponential e, R g/(|g|_1 + e) is uniform on the l1 ball, and R g/|g|_1 on its
sphere. So are the gaps between sorted uniforms on [0, R], with fair signs.
"""

import numpy as np

from samplers._numba.jit import inline
from samplers._numba.lanes import (
    LANES,
    LaneArray,
    full,
    get_lane,
    load_first,
    reinterpret,
    scratch,
    set_lane,
    store_first,
    store_strided,
    total,
    view,
)
from samplers._numba.maths import maximum, minimum
from samplers.kernels.random import laplaces, next_bits, uniforms

_SHORT = 16  # coordinates up to which sorting uniforms is faster than taking their logarithms


@inline
def fill_uniform(reach: np.ndarray, solid: bool, stream: np.ndarray, rows: np.ndarray) -> None:
    """Draws from the ball if `solid`, else from its sphere. `reach` is radius/weights, the largest |x_j|."""
    stored = view(stream, 0)
    state = scratch(stream, 4, 1)  # a copy that stays in registers
    for k in range(4):
        state[k] = stored[k]
    for first in range(0, len(rows), LANES):
        if rows.shape[1] <= _SHORT and first + LANES <= len(rows):
            _by_sorting(reach, solid, state, rows[first : first + LANES])
        else:
            _by_exponentials(reach, solid, state, rows[first : first + LANES])
    for k in range(4):
        stored[k] = state[k]


@inline
def _by_sorting(reach: np.ndarray, solid: bool, state: LaneArray, rows: np.ndarray) -> None:
    """LANES rows, one in each lane."""
    dim = rows.shape[1]
    cuts = scratch(rows, _SHORT, 1)
    for j in range(dim):
        cut = uniforms(state) if solid or j < dim - 1 else full(rows, 1.0)
        for k in range(j):  # insertion sort
            cuts[k], cut = minimum(cuts[k], cut), maximum(cuts[k], cut)
        cuts[j] = cut
    signs = next_bits(state)
    last = full(rows, 0.0)
    for j in range(dim):
        length = (cuts[j] - last) * reach[j]
        store_strided(view(rows, j), dim, reinterpret(reinterpret(length) | (signs << 63)))
        signs = signs >> 1
        last = cuts[j]


@inline
def _by_exponentials(reach: np.ndarray, solid: bool, state: LaneArray, rows: np.ndarray) -> None:
    """Up to LANES rows, which stay in the cache between the three passes."""
    count, dim = rows.shape
    flat = view(rows, 0)
    whole = rows.size // LANES
    for k in range(whole):
        flat[k] = laplaces(state)
    if whole * LANES < rows.size:
        store_first(view(rows, whole * LANES), rows.size - whole * LANES, laplaces(state))
    norms = scratch(rows, 1, 1)  # one for each row
    norms[0] = 1.0
    for i in range(count):
        sizes = full(rows, 0.0)
        for j in range(0, dim, LANES):
            sizes += abs(load_first(view(rows, i * dim + j), dim - j))
        set_lane(norms, i, total(sizes))
    slack = abs(laplaces(state)) if solid else full(rows, 0.0)
    norms[0] = 1.0 / (norms[0] + slack)
    for i in range(count):
        row = rows[i]
        factor = get_lane(norms, i)
        for j in range(dim):
            row[j] *= factor * reach[j]
