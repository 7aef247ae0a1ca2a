"""Rows times several indices, and back again, with one theta in each lane.

Indices lie in blocks (blocks, indices, dim, LANES), and their values at the rows in blocks (blocks, rows, indices,
LANES).
"""

import numpy as np

from samplers.toolkit import lean_kernel, scratch, view

_TOGETHER = 4  # rows that share each load of an index, or of its sums


@lean_kernel
def fill_indices(thetas: np.ndarray, X: np.ndarray, out: np.ndarray) -> None:
    count = thetas.shape[1]
    last = len(X) - 1
    sums = scratch(out, _TOGETHER, 1)
    for block in range(len(thetas)):
        values = view(out[block], 0)
        for m in range(count):
            index = view(thetas[block, m], 0)
            for i in range(0, len(X), _TOGETHER):
                for k in range(_TOGETHER):
                    sums[k] = 0.0
                for j in range(X.shape[1]):
                    for k in range(_TOGETHER):
                        sums[k] = sums[k] + X[np.uint64(min(i + k, last)), j] * index[j]
                for k in range(_TOGETHER):
                    values[min(i + k, last) * count + m] = sums[k]


@lean_kernel
def add_pulled_back(slopes: np.ndarray, X: np.ndarray, out: np.ndarray) -> None:
    """out += the sum over the rows of each one's slopes times its x."""
    count = out.shape[1]
    last = len(X) - 1
    factors = scratch(out, _TOGETHER, 1)
    for block in range(len(out)):
        values = view(slopes[block], 0)
        for m in range(count):
            sums = view(out[block, m], 0)
            for i in range(0, len(X), _TOGETHER):
                for k in range(_TOGETHER):
                    factors[k] = values[min(i + k, last) * count + m] * (1.0 if i + k <= last else 0.0)
                for j in range(X.shape[1]):
                    total = sums[j]
                    for k in range(_TOGETHER):
                        total += X[np.uint64(min(i + k, last)), j] * factors[k]
                    sums[j] = total
