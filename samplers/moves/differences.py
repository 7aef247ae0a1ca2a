"""Slopes and Hessians by finite differences, with all the points that they need evaluated together."""

from collections.abc import Callable

import numpy as np

_NUMBERS_A_CALL = 2**21  # in the points that are evaluated at a time: 16 MB

Heights = Callable[[np.ndarray], np.ndarray]


def differences(
    heights: Heights, centres: np.ndarray, steps: np.ndarray, middles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes and Hessians at each centre, in units of its steps, which are the rows of (centres, dim, dim)."""
    count, dim = centres.shape
    centres = centres[:, None]
    middles = middles[:, None]
    ahead, behind = np.split(heights(centres + np.concatenate([steps, -steps], axis=1)) - middles, 2, axis=1)
    hessians = np.zeros((count, dim, dim))
    first, second = np.tril_indices(dim, -1)
    at_once = 1 + _NUMBERS_A_CALL // (count * dim)
    with np.errstate(invalid="ignore"):
        for start in range(0, len(first), at_once):
            i = first[start : start + at_once]
            j = second[start : start + at_once]
            together = heights(centres + steps[:, i] + steps[:, j]) - middles
            hessians[:, i, j] = hessians[:, j, i] = together - ahead[:, i] - ahead[:, j]
        hessians[:, np.arange(dim), np.arange(dim)] = ahead + behind
        return (ahead - behind) / 2, hessians
