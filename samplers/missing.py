"""Missing values, in each form that NumPy and pandas mark them: NaN, None, NaT, `pandas.NA` and masks."""

from typing import Any

import numpy as np


def is_missing(value: Any) -> bool:
    """Whether one value stands for no value. All but None are unequal to themselves, or refuse to say."""
    if value is None or value is np.ma.masked:
        return True
    same = value == value
    return not isinstance(same, bool | np.bool_) or not same


def unmasked(values: Any) -> np.ndarray:
    """The values as a plain array. What a mask hid becomes NaN among numbers, and None among anything else."""
    if isinstance(values, list | tuple) and any(isinstance(item, np.ma.MaskedArray) for item in values):
        values = np.ma.stack([np.ma.asarray(item) for item in values])
    if not np.ma.is_masked(values):
        return np.asarray(values)
    numeric = values.dtype.kind in "biuf"
    plain = values.data.astype(np.float64 if numeric else object)
    plain[np.ma.getmaskarray(values)] = np.nan if numeric else None
    return plain


def as_floats(values: Any) -> np.ndarray:
    """A new, contiguous float64 array, with NaN wherever a value is missing."""
    array = values if type(values) is np.ndarray else unmasked(values)
    if array.dtype.kind == "c":
        raise TypeError("complex numbers are not supported")
    if array.dtype.kind == "O":
        cells = [np.nan if np.ndim(cell) == 0 and is_missing(cell) else cell for cell in array.flat]
        return np.array(cells, dtype=np.float64).reshape(array.shape)
    floats = array.astype(np.float64, order="C")
    if array.dtype.kind in "mM":
        floats[np.isnat(array)] = np.nan
    return floats
