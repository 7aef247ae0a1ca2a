"""The arrays inside a loss's `data`, which may be nested in tuples, lists and dicts."""

from typing import Any

import numpy as np


def copy_arrays(data: Any) -> Any:
    """The data with its own copy of each writable array. Anything else is shared."""
    if isinstance(data, np.ndarray):
        return data.copy(order="K") if data.flags.writeable else data
    if isinstance(data, tuple):
        items = map(copy_arrays, data)
        return type(data)(*items) if hasattr(data, "_fields") else tuple(items)
    if type(data) is list:
        return list(map(copy_arrays, data))
    if type(data) is dict:
        return {key: copy_arrays(item) for key, item in data.items()}
    return data


def same_arrays(copy: Any, data: Any) -> bool:
    """Whether what `copy_arrays` made is still as it was."""
    if copy is data:
        return True
    if isinstance(data, np.ndarray):
        return isinstance(copy, np.ndarray) and copy.shape == data.shape and copy.tobytes() == data.tobytes()
    if type(data) is dict:
        return all(key in copy and same_arrays(copy[key], item) for key, item in data.items())
    return isinstance(data, tuple | list) and len(copy) == len(data) and all(map(same_arrays, copy, data))
