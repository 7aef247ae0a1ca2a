"""Arrays in a model file. Kernels check no bounds, so every size is checked before a model is built on it."""

from typing import Any

import numpy as np


class Sizes:
    """Checks that the arrays of one state fit together. An axis is a number, or a name for a length that must recur.

    >>> sizes = Sizes(features=2)
    >>> X = sizes.floats(np.zeros((5, 2)), "rows", "features")
    >>> sizes.floats(np.zeros(4), "rows")
    Traceback (most recent call last):
    ValueError: an array has the shape (4,) where (5,) is needed
    """

    def __init__(self, **lengths: int) -> None:
        self.lengths = lengths

    def floats(self, array: Any, *axes: int | str) -> np.ndarray:
        return self.checked(array, np.float64, *axes)

    def positions(self, array: Any, length: int | str, *, below: int) -> np.ndarray:
        """Whole numbers that will be used as indices into `below` things."""
        array = self.checked(array, np.int64, length)
        if array.size and not 0 <= array.min() <= array.max() < below:
            raise ValueError(f"an array points outside the {below} things that it numbers")
        return array

    def checked(self, array: Any, dtype: Any, *axes: int | str) -> np.ndarray:
        if not isinstance(array, np.ndarray) or array.dtype != dtype or array.ndim != len(axes):
            raise ValueError(f"an array of {np.dtype(dtype)} with {len(axes)} axes is missing")
        needed = tuple(
            self.lengths.setdefault(axis, length) if isinstance(axis, str) else axis
            for axis, length in zip(axes, array.shape, strict=True)
        )
        if array.shape != needed:
            raise ValueError(f"an array has the shape {array.shape} where {needed} is needed")
        return np.ascontiguousarray(array)
