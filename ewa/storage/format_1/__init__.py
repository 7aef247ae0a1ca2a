"""The reader of format 1, which turns its files into the states of format 2. It is frozen, like those files.

Format 1 is the same zip archive. In its `state`, JSON's scalars and lists stand for themselves, and an object has one
key that says what it is. A `record` is a class of the first release with its fields, and is read here as a dict.
"""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np

from ewa.storage.format_1.dcml import dcml_state
from ewa.storage.format_1.single_index import estimator_state, ewall_state

_MIGRATIONS = {
    "DCML": dcml_state,
    "EWALL": ewall_state,
    "SingleIndexClassifier": estimator_state,
    "SingleIndexRegressor": estimator_state,
}


def read_state(manifest: dict[str, Any], array: Callable[[str], np.ndarray]) -> dict[str, Any]:
    """`array` reads a member of the archive."""
    return _MIGRATIONS[manifest["kind"]](_decode(manifest["state"], array))


def _decode(node: Any, array: Callable[[str], np.ndarray]) -> Any:
    def inner(item: Any) -> Any:
        return _decode(item, array)

    if isinstance(node, list):
        return [inner(item) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, body),) = node.items()
    readers: dict[str, Callable[[Any], Any]] = {
        "float": float,
        "date": datetime.date.fromisoformat,
        "datetime": datetime.datetime.fromisoformat,
        "datetime64": np.datetime64,
        "tuple": lambda items: tuple(inner(items)),
        "dict": lambda pair: dict(zip(*inner(pair), strict=True)),
        "objects": lambda items: np.fromiter(inner(items), dtype=object, count=len(items)),
        "growing": inner,
        "array": lambda number: array(f"{number}.npy"),
        "record": lambda pair: {"record": pair[0]} | {name: inner(item) for name, item in pair[1].items()},
    }
    return readers[tag](body)
