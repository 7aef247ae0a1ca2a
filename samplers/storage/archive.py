"""A saved model: a zip archive of `model.json` and NumPy arrays, with no pickle. docs/saved-models.md describes it.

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

from samplers.storage.atomic import atomic_file
from samplers.storage.errors import ModelFileError
from samplers.storage.labels import LABEL_TYPES
from samplers.storage.members import MANIFEST, Members

FORMAT = 4
_LONGEST_DTYPE = 9000  # characters: NumPy reads no .npy header of over 10,000, and the shape is in there too
_VIEWS = {"$matrix": np.matrix, "$recarray": np.recarray}  # subclasses that hold no more than a plain array

State = dict[str, Any]
OlderReader = Callable[[dict[str, Any], Callable[[str], np.ndarray]], State]  # of a manifest and its arrays by name
_PACKAGES = {"DCML": "dcml_bridge", "OnlineEWA": "samplers"}  # whose `load` opens a kind; the rest are ewa's


def write_model(path: str | Path, kind: str, state: State) -> None:
    """`kind` names the class that can be built from the state."""
    arrays: list[np.ndarray] = []
    manifest = {"program": "ewa-engine", "format": FORMAT, "kind": kind, "state": _encode(state, arrays)}
    with atomic_file(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.save(member, np.asarray(array, order="C"), allow_pickle=False)


def read_model(
    path: str | Path,
    builders: Mapping[str, Callable[[State], Any]],
    older: OlderReader | None = None,
    older_kinds: Mapping[str, str] | None = None,
) -> Any:
    """The model that its kind's builder makes of the saved state. Whatever a builder cannot use counts as damage.

    `older` reads an earlier format, and `older_kinds` has the present kind for each that is written no more.
    """
    with Path(path).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                members = Members(path, archive, os.fstat(stream.fileno()).st_size)
                manifest = members.manifest()
                _check_format(path, manifest["format"])
                kind = (older_kinds or {}).get(manifest["kind"], manifest["kind"])
                _check_kind(path, kind, builders)
                is_older = manifest["format"] < FORMAT
                state = (
                    older(manifest, members.array) if older and is_older else decode(manifest["state"], members.array)
                )
            return builders[kind](state)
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


def check_metadata(metadata: Any) -> None:
    """Name the entry of a model's `metadata_` that cannot be saved, and say why."""
    if not isinstance(metadata, dict):
        raise TypeError(f"metadata_ must be a dict, not {type(metadata).__name__}")
    for key, value in metadata.items():
        try:
            _encode({key: value}, [])
        except (TypeError, RecursionError) as error:
            raise TypeError(
                f"cannot save metadata_[{key!r}] ({error}). It may hold None, numbers, text, dates, NumPy arrays, and "
                "lists, tuples and dicts of them"
            ) from None


def _check_format(path: str | Path, version: int) -> None:
    if version > FORMAT:
        raise ModelFileError(
            f"{path} has format {version}, and is newer than this ewa-engine, which reads up to {FORMAT}. "
            "Upgrade to open it"
        )


def _check_kind(path: str | Path, kind: str, builders: Mapping[str, Any]) -> None:
    if kind not in builders:
        raise ModelFileError(f"{path} holds a model of the kind {kind}: open it with {_PACKAGES.get(kind, 'ewa')}.load")


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """The value as JSON. Its arrays are appended to `arrays`."""
    if isinstance(value, np.void):  # `item` would drop the names of its fields
        return {"$scalar": _encode(np.asarray(value), arrays)}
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
        return _encode_array(value, arrays)
    for tag, label_type in LABEL_TYPES.items():
        if isinstance(value, label_type.kind):
            return {tag: _encode(label_type.parts(value), arrays)}
    raise TypeError(f"cannot save {value!r}: a label must be text, a number, a date, a range or a tuple of them")


def _encode_array(array: np.ndarray, arrays: list[np.ndarray]) -> dict[str, Any]:
    kind = type(array)
    if kind is np.ma.MaskedArray:
        assert isinstance(array, np.ma.MaskedArray)
        fill = np.asarray(array.fill_value, dtype=object if array.dtype == object else None)
        is_default = np.array_equal(fill, np.ma.masked_all(0, array.dtype).fill_value)  # which may not fit the dtype
        parts = [array.data, np.ma.getmaskarray(array), None if is_default else fill, array.hardmask]
        return {"$masked": _encode(parts, arrays)}
    for tag, view in _VIEWS.items():
        if kind is view:
            return {tag: _encode_array(np.asarray(array), arrays)}
    if kind not in (np.ndarray, np.memmap):
        raise TypeError(f"a {kind.__name__} would come back as a plain array: save np.asarray of it, if that will do")
    if array.dtype == object:
        items = {"$objects": _encode(array.ravel().tolist(), arrays)}
        return items if array.ndim == 1 else {"$shaped": [items, list(array.shape)]}
    if array.dtype.hasobject:
        raise TypeError(f"an array of {array.dtype} needs pickle: use the dtype object, or fields of a fixed size")
    if len(repr(np.lib.format.dtype_to_descr(array.dtype))) > _LONGEST_DTYPE:
        raise TypeError("an array's dtype has too many fields for NumPy to read back: use a dict of arrays")
    arrays.append(array)
    return {"$array": {"member": f"{len(arrays) - 1}.npy", "dtype": array.dtype.str, "shape": list(array.shape)}}


def decode(node: Any, array: Callable[[str], np.ndarray]) -> Any:
    if isinstance(node, list):
        return [decode(item, array) for item in node]
    if not isinstance(node, dict):
        return node
    items = {key: decode(item, array) for key, item in node.items()}
    if not any(key.startswith("$") for key in items):
        return items
    ((tag, body),) = items.items()
    if tag == "$float":
        return float(body)
    if tag == "$objects":
        return np.fromiter(body, dtype=object, count=len(body))
    if tag == "$shaped":
        return body[0].reshape(body[1])
    if tag == "$masked":
        data, mask, fill, is_hard = body
        return np.ma.MaskedArray(data, mask, fill_value=None if fill is None else fill[()], hard_mask=is_hard)
    if tag == "$scalar":
        return body[()]
    if tag in _VIEWS:
        return body.view(_VIEWS[tag])
    if tag == "$array":
        found = array(body["member"])
        if found.dtype.str != body["dtype"] or list(found.shape) != body["shape"]:
            raise ValueError(f"{body['member']} is not the array that was saved")
        return found
    return LABEL_TYPES[tag].rebuilt(body)
