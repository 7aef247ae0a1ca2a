"""Saved fields, each declared once. A declaration writes its value into a state, and checks it on the way back.

Kernels check no bounds, so every array's shape is checked before a model is built on it. An axis is a number, or a name
for a length that must be the same wherever it recurs.

>>> from typing import NamedTuple
>>> class Line(NamedTuple):
...     slopes: np.ndarray
...     errors: np.ndarray
>>> LINE = Record(Line, slopes=Array("features"), errors=Array("features"))
>>> state = LINE.write(Line(np.zeros(2), np.ones(2)))
>>> LINE.read(state, {}).errors
array([1., 1.])
>>> LINE.read(state, {"features": 3})
Traceback (most recent call last):
ValueError: slopes: an array has the shape (2,) where (3,) is needed
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from samplers.checks import as_count, as_positive
from samplers.storage.errors import ModelFileError

Lengths = dict[str, int]  # of the named axes. Reading an axis for the first time adds it
Axis = int | str


class Field:
    """A value that is saved as it is: text, a label, or lists and dicts of them."""

    key: str | None = None  # in the file, if that is not the attribute's name
    is_inline = False

    def write(self, value: Any) -> Any:
        return value

    def read(self, saved: Any, lengths: Lengths) -> Any:
        return saved

    def saved_as(self, key: str) -> Self:
        """The same field under another key, so that an attribute can be renamed while the format stays."""
        field = copy.copy(self)
        field.key = key
        return field

    def inline(self) -> Self:
        """The same field with its own keys among those of the record that holds it."""
        field = copy.copy(self)
        field.is_inline = True
        return field


class Converted(Field):
    """A value that becomes another field's value by `to_saved`, and comes back by `from_saved`."""

    def __init__(self, field: Field, to_saved: Callable[[Any], Any], from_saved: Callable[[Any], Any]) -> None:
        self._field = field
        self._to_saved = to_saved
        self._from_saved = from_saved

    def write(self, value: Any) -> Any:
        return self._field.write(self._to_saved(value))

    def read(self, saved: Any, lengths: Lengths) -> Any:
        return self._from_saved(self._field.read(saved, lengths))


ANY = Field()
NUMBER = Converted(ANY, float, float)
INTEGER = Converted(ANY, int, int)
FLAG = Converted(ANY, bool, bool)
COUNT = Converted(ANY, int, lambda saved: as_count("a count", saved, 0))
POSITIVE = Converted(ANY, float, lambda saved: as_positive("a number", saved))
NOT_NEGATIVE = Converted(ANY, float, lambda saved: as_positive("a number", saved, zero=True))


class Array(Field):
    def __init__(self, *axes: Axis, dtype: Any = np.float64) -> None:
        self._axes = axes
        self._dtype = dtype

    def read(self, saved: Any, lengths: Lengths) -> np.ndarray:
        if not isinstance(saved, np.ndarray) or saved.dtype != self._dtype or saved.ndim != len(self._axes):
            raise ValueError(f"an array of {np.dtype(self._dtype)} with {len(self._axes)} axes is missing")
        needed = tuple(_length(axis, found, lengths) for axis, found in zip(self._axes, saved.shape, strict=True))
        if saved.shape != needed:
            raise ValueError(f"an array has the shape {saved.shape} where {needed} is needed")
        return np.ascontiguousarray(saved)


class Positions(Array):
    """Whole numbers that will be used as indices into `below` things."""

    def __init__(self, axis: Axis, *, below: Axis) -> None:
        super().__init__(axis, dtype=np.int64)
        self._below = below

    def read(self, saved: Any, lengths: Lengths) -> np.ndarray:
        positions = super().read(saved, lengths)
        below = lengths[self._below] if isinstance(self._below, str) else self._below
        if positions.size and not 0 <= positions.min() <= positions.max() < below:
            raise ValueError(f"an array points outside the {below} things that it numbers")
        return positions


class Columns(Field):
    """An array of records, which is saved as one plain array for each of its fields, or for those that are named."""

    def __init__(self, dtype: np.dtype, axis: Axis, names: tuple[str, ...] | None = None) -> None:
        self._dtype = dtype
        self._columns = Record(dict, **{name: Array(axis, dtype=dtype[name]) for name in names or dtype.names or ()})

    def write(self, value: np.ndarray) -> Any:
        return self._columns.write({name: value[name] for name in self._dtype.names or ()})

    def read(self, saved: Any, lengths: Lengths) -> np.ndarray:
        columns = self._columns.read(saved, lengths)
        records = np.zeros(len(next(iter(columns.values()))), self._dtype)
        for name, column in columns.items():
            records[name] = column
        return records


class OrNone(Field):
    def __init__(self, field: Field) -> None:
        self._field = field

    def write(self, value: Any) -> Any:
        return None if value is None else self._field.write(value)

    def read(self, saved: Any, lengths: Lengths) -> Any:
        return None if saved is None else self._field.read(saved, lengths)


class Items(Field):
    """A list or a tuple of one field's values, whose number may be an axis."""

    def __init__(self, field: Field, axis: Axis | None = None, kind: Callable[[Any], Any] = list) -> None:
        self._field = field
        self._axis = axis
        self._kind = kind

    def write(self, value: Any) -> list[Any]:
        return [self._field.write(item) for item in value]

    def read(self, saved: Any, lengths: Lengths) -> Any:
        if self._axis is not None and len(saved) != (needed := _length(self._axis, len(saved), lengths)):
            raise ValueError(f"a list has {len(saved)} items where {needed} are needed")
        return self._kind([self._field.read(item, lengths) for item in saved])


class Named(Field):
    """A dict of one field's values. An axis that is first read in one of them is that one's own."""

    def __init__(self, field: Field) -> None:
        self._field = field

    def write(self, value: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._field.write(item) for name, item in value.items()}

    def read(self, saved: Any, lengths: Lengths) -> dict[str, Any]:
        return {name: self._field.read(item, dict(lengths)) for name, item in saved.items()}


class Record(Field):
    """An object's attributes, or a dict's items. They are read in this order, and given to `build` by name."""

    def __init__(self, build: Callable[..., Any], /, **fields: Field) -> None:
        self._build = build
        self._fields = fields

    def write(self, value: Any) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for name, field in self._fields.items():
            saved = field.write(value if isinstance(field, Group) else _part(value, name))
            state |= saved if field.is_inline else {field.key or name: saved}
        return state

    def read(self, saved: Any, lengths: Lengths) -> Any:
        values: dict[str, Any] = {}
        for name, field in self._fields.items():
            try:
                value = field.read(saved if field.is_inline else saved[field.key or name], lengths)
            except ModelFileError:
                raise
            except ValueError as error:
                raise ValueError(f"{field.key or name}: {error}") from None
            values |= value if isinstance(field, Group) else {name: value}
        return self._build(**values)


class Group(Record):
    """Some of a record's own attributes, which are saved together under one key."""

    def __init__(self, **fields: Field) -> None:
        super().__init__(dict, **fields)


def _part(value: Any, name: str) -> Any:
    return value[name] if isinstance(value, Mapping) else getattr(value, name)


def _length(axis: Axis, found: int, lengths: Lengths) -> int:
    return lengths.setdefault(axis, found) if isinstance(axis, str) else axis
