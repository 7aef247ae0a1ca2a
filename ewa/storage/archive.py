"""Format 2: a zip archive of `model.json` and NumPy arrays, with no pickle. docs/saved-models.md describes it.

A *state* is a tree of dicts with text keys, lists, numbers, text, None, arrays and labels.
"""

import json
import math
import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ewa.storage import format_1
from ewa.storage.arrays import read_array
from ewa.storage.atomic import atomic_file
from ewa.storage.errors import ModelFileError
from ewa.storage.labels import LABEL_TYPES

FORMAT = 2
_MANIFEST = "model.json"

State = dict[str, Any]


def write_model(path: str | Path, kind: str, state: State) -> None:
    """`kind` names the class that can be built from the state."""
    arrays: list[np.ndarray] = []
    manifest = {"program": "ewa-engine", "format": FORMAT, "kind": kind, "state": _encode(state, arrays)}
    with atomic_file(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.save(member, np.asarray(array, order="C"), allow_pickle=False)


def read_model(path: str | Path, builders: Mapping[str, Callable[[State], Any]]) -> Any:
    """The model that its kind's builder makes of the saved state. Whatever a builder cannot use counts as damage."""
    with Path(path).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                manifest = json.loads(archive.read(_MANIFEST))
                _check_manifest(path, manifest, builders)
                file_size = os.fstat(stream.fileno()).st_size

                def array(name: str) -> np.ndarray:
                    return read_array(archive, name, file_size)

                if manifest["format"] == 1:
                    state = format_1.read_state(manifest, array)
                else:
                    state = _decode(manifest["state"], array)
            return builders[manifest["kind"]](state)
        except (ModelFileError, MemoryError):
            raise
        except Exception as error:  # zipfile, JSON and NumPy each fail in their own ways
            cause = f"{type(error).__name__}: {error}"
            raise ModelFileError(f"{path} is damaged, or is not a saved model ({cause})") from error


def can_save(value: Any) -> bool:
    """Whether a state may hold this value."""
    try:
        _encode(value, [])
    except (TypeError, RecursionError):
        return False
    return True


def _check_manifest(path: str | Path, manifest: dict[str, Any], builders: Mapping[str, Any]) -> None:
    if manifest["format"] > FORMAT:
        raise ModelFileError(
            f"{path} has format {manifest['format']}, and is newer than this ewa-engine, which reads up to "
            f"{FORMAT}. Upgrade to open it"
        )
    if manifest["kind"] not in builders:
        package = "dcml_bridge" if manifest["kind"] == "DCML" else "ewa"
        raise ModelFileError(f"{path} holds a {manifest['kind']}: open it with {package}.load")


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """The value as JSON. Its arrays are appended to `arrays`."""
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64 | np.timedelta64):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, dict):
        if odd := [key for key in value if not isinstance(key, str) or key.startswith("$")]:
            raise TypeError(f"cannot save the key {odd[0]!r}: a key must be text that does not start with $")
        return {key: _encode(item, arrays) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"$objects": _encode(value.tolist(), arrays)}
        arrays.append(value)
        return {"$array": {"member": f"{len(arrays) - 1}.npy", "dtype": value.dtype.str, "shape": list(value.shape)}}
    for tag, label_type in LABEL_TYPES.items():
        if isinstance(value, label_type.kind):
            return {tag: _encode(label_type.parts(value), arrays)}
    raise TypeError(f"cannot save {value!r}: a label must be text, a number, a date, a range or a tuple of them")


def _decode(node: Any, array: Callable[[str], np.ndarray]) -> Any:
    if isinstance(node, list):
        return [_decode(item, array) for item in node]
    if not isinstance(node, dict):
        return node
    items = {key: _decode(item, array) for key, item in node.items()}
    if not any(key.startswith("$") for key in items):
        return items
    ((tag, body),) = items.items()
    if tag == "$float":
        return float(body)
    if tag == "$objects":
        return np.fromiter(body, dtype=object, count=len(body))
    if tag == "$array":
        found = array(body["member"])
        if found.dtype.str != body["dtype"] or list(found.shape) != body["shape"]:
            raise ValueError(f"{body['member']} is not the array that was saved")
        return found
    return LABEL_TYPES[tag].rebuilt(body)
