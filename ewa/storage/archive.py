"""The file format: a zip archive of `model.json` and NumPy arrays, with no pickle. See docs/saved-models.md."""

import dataclasses
import datetime
import io
import json
import math
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ewa.growing import Growing
from ewa.storage.atomic import atomic_file

FORMAT = 1
_MANIFEST = "model.json"


class ModelFileError(ValueError):
    """A file that is no model, is damaged, is newer than this program, or needs a part that was not given."""


def _fields(record: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(record):
        return dict(record._asdict())
    return {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if f.metadata.get("saved", True)}


def _encode(value: Any, arrays: list[np.ndarray], records: tuple[type, ...]) -> Any:
    def each(values: Iterable[Any]) -> list[Any]:
        return [_encode(item, arrays, records) for item in values]

    if isinstance(value, np.datetime64):
        return {"datetime64": str(value)}
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Growing):
        return {"growing": _encode(value.values, arrays, records)}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"objects": each(value.tolist())}
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if type(value) in records:
        fields = _fields(value)
        return {"record": [type(value).__name__, dict(zip(fields, each(fields.values()), strict=True))]}
    if isinstance(value, dict):
        return {"dict": [each(value), each(value.values())]}
    if isinstance(value, list | tuple):
        return each(value) if isinstance(value, list) else {"tuple": each(value)}
    if isinstance(value, datetime.date):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    raise TypeError(f"cannot save {value!r}: a label must be text, a number, a date or a tuple of them")


def _decode(node: Any, archive: zipfile.ZipFile, records: dict[str, type]) -> Any:
    def inner(item: Any) -> Any:
        return _decode(item, archive, records)

    if not isinstance(node, dict):
        return [inner(item) for item in node] if isinstance(node, list) else node
    ((tag, body),) = node.items()
    readers: dict[str, Callable[[Any], Any]] = {
        "float": float,
        "date": datetime.date.fromisoformat,
        "datetime": datetime.datetime.fromisoformat,
        "datetime64": np.datetime64,
        "tuple": lambda items: tuple(inner(items)),
        "dict": lambda pair: dict(zip(*inner(pair), strict=True)),
        "objects": lambda items: np.fromiter(inner(items), dtype=object, count=len(items)),
        "growing": lambda array: Growing(inner(array)),
        "array": lambda number: np.load(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False),
        "record": lambda pair: records[pair[0]](**{name: inner(item) for name, item in pair[1].items()}),
    }
    return readers[tag](body)


def write_model(path: str | Path, kind: str, state: Any, records: tuple[type, ...] = ()) -> None:
    """`records` lists the dataclasses and named tuples that `state` may hold. Their field names are the format."""
    arrays: list[np.ndarray] = []
    manifest = {"program": "ewa-engine", "format": FORMAT, "kind": kind, "state": _encode(state, arrays, records)}
    with atomic_file(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.save(member, np.ascontiguousarray(array), allow_pickle=False)


def read_model(path: str | Path, builders: dict[str, Callable[[Any], Any]], records: tuple[type, ...] = ()) -> Any:
    """The model that its kind's builder makes of the saved state."""
    with Path(path).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["format"] > FORMAT:
                    raise ModelFileError(
                        f"{path} has format {manifest['format']}, and is newer than this ewa-engine, which reads up to "
                        f"{FORMAT}. Upgrade to open it"
                    )
                if (kind := manifest["kind"]) not in builders:
                    raise ModelFileError(
                        f"{path} holds a {kind}: open it with {'dcml_bridge' if kind == 'DCML' else 'ewa'}.load"
                    )
                return builders[kind](
                    _decode(manifest["state"], archive, {record.__name__: record for record in records})
                )
        except (ModelFileError, MemoryError):
            raise
        except Exception as error:  # zipfile, JSON and NumPy each fail in their own ways
            raise ModelFileError(
                f"{path} is damaged, or is not a saved model ({type(error).__name__}: {error})"
            ) from error


class OwnParts:
    """The user's own objects, which a file only numbers, in order of first use, and which `load` is given again."""

    def __init__(self, **given: Any) -> None:
        self._parts = {role: part for role, part in given.items() if part is not None}
        self._numbered: dict[str, list[Any]] = {}

    def refer(self, role: str, part: Any) -> dict[str, Any]:
        seen = self._numbered.setdefault(role, [])
        if not any(part is other for other in seen):
            seen.append(part)
        number = next(k for k, other in enumerate(seen) if other is part)
        return {"own": role, "number": number, "name": getattr(part, "__name__", type(part).__name__)}

    def find(self, reference: dict[str, Any]) -> Any:
        """Several parts of one role are given as a dict from their numbers."""
        role, number = reference["own"], reference["number"]
        given = self._parts.get(role)
        parts = given if isinstance(given, dict) else {0: given}
        if parts.get(number) is None:
            how = f"{role}=..." if number == 0 else f"{role}={{0: ..., {number}: ...}}, numbered in order of first use"
            raise ModelFileError(
                f"this model used your own {role} ({reference['name']}), which is not stored: pass {how} to load"
            )
        return parts[number]
