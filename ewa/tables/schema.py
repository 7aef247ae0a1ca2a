"""How a table's columns become features. A schema is saved with a model, so that later tables are read alike."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from ewa import limits
from ewa.tables.dates import PARTS, read_moments
from ewa.tables.durations import read_durations
from ewa.tables.labels import read_labels
from ewa.tables.messages import TableError, printable, quoted
from ewa.tables.numbers import Numbers, read_numbers, require_numbers
from ewa.tables.table import Column, Table

_VERSION = 1


@dataclass(frozen=True)
class Feature:
    """One column of the table, which becomes one or more columns of X."""

    name: str
    type: str  # number, duration, category, date, time or datetime
    levels: tuple[str, ...] = ()
    spelling: str | None = None  # a number's decimal mark, or a date's order of day and month

    @property
    def names(self) -> list[str]:
        if self.type == "category":
            return [f"{self.name}={level}" for level in self.levels]
        return [f"{self.name}:{part}" for part in PARTS[self.type]] if self.type in PARTS else [self.name]

    def numbers(self, table: Table, column: Column, markers: tuple[str, ...]) -> Numbers:
        """The values of a number or a duration."""
        if self.type == "number" and column.cells.dtype.kind != "m":
            return read_numbers(table, column, markers, self.spelling)
        if self.type == "number" and isinstance(column.cells.dtype, pd.ArrowDtype):
            # A model that has a Parquet duration as a number learned the counts that the file stores.
            unit = column.cells.dtype.pyarrow_dtype.unit
            table.warn(f"Column {quoted(column.name)} is read in {unit}. If the model has another unit, train again.")
            return read_numbers(table, Column(column.name, column.cells.astype("int64[pyarrow]")), markers)
        if self.type == "number":
            table.warn(f"Column {quoted(column.name)} is read as seconds. If the model has another unit, train again.")
        return read_durations(table, column, markers)

    def read(self, table: Table, markers: tuple[str, ...]) -> tuple["Feature", np.ndarray]:
        """The feature with the levels or spelling that ``table`` adds, and its columns of X or a category's codes."""
        column = table.column(self.name, "a feature of the model")
        if self.type == "category":
            codes, labels = read_labels(column, markers, self.levels)
            return replace(self, levels=tuple(labels)), codes
        if self.type in PARTS:
            moments = read_moments(table, column, markers, clock_only=self.type == "time", saved=self.spelling)
            return replace(self, spelling=moments.order or self.spelling), np.column_stack(moments.features(self.type))
        numbers = self.numbers(table, column, markers)
        return replace(self, spelling=numbers.decimal or self.spelling), require_numbers(table, column, numbers)


@dataclass(frozen=True)
class Schema:
    """The target, the task column and the features. Warnings concern one table, and are neither saved nor compared."""

    target: str
    task: str | None
    kind: str
    classes: tuple[str, ...] | None
    features: tuple[Feature, ...]
    missing: tuple[str, ...] = ()
    target_decimal: str | None = None
    warnings: list[str] = field(default_factory=list, compare=False)
    target_type: str = "number"  # or duration
    unused: tuple[str, ...] = ()  # the first table's other columns

    @classmethod
    def of_numbers(cls, names: Iterable[str]) -> "Schema":
        """For columns that are features as they stand."""
        return cls("", None, "regression", None, tuple(Feature(name, "number") for name in names))

    @property
    def target_feature(self) -> Feature:
        """How the target is read, unless its classes are words."""
        return Feature(self.target, self.target_type, spelling=self.target_decimal)

    @property
    def feature_names(self) -> list[str]:
        return [name for feature in self.features for name in feature.names]

    @property
    def spans(self) -> dict[str, slice]:
        """The columns of X that each of the table's columns becomes."""
        ends = accumulate(len(feature.names) for feature in self.features)
        return {one.name: slice(end - len(one.names), end) for one, end in zip(self.features, ends, strict=True)}

    def places_of(self, earlier: "Schema") -> np.ndarray:
        """Where the features stand that there were before categories got more levels."""
        pairs = zip(self.spans.values(), earlier.features, strict=True)
        return np.concatenate([span.start + np.arange(len(feature.names)) for span, feature in pairs])

    def describe(self) -> str:
        """One line on the columns' types."""
        groups = []
        for kind, count in Counter(feature.type for feature in self.features).items():
            if kind == "number":
                groups.append(f"{count} numeric")
            else:
                names = [feature.name for feature in self.features if feature.type == kind]
                what = "duration in seconds" if kind == "duration" else kind
                groups.append(f"{count} {what} ({', '.join(names[:4])}{', ...' if count > 4 else ''})")
        unit = " in seconds" if self.target_type == "duration" else ""
        classes = f" ({' or '.join(self.classes)})" if self.classes else ""
        width = len(self.feature_names)
        return printable(
            f"{self.kind} of {self.target}{unit}{classes} on {width} feature{'s' * (width != 1)}; "
            f"columns: {', '.join(groups) or 'none'}"
        )

    def unknown_columns(self, table: Table) -> list[str]:
        """Those that the first table did not have."""
        known = {table.find(name) for name in (*self.spans, *self.unused, self.target, self.task) if name}
        return [name for name, column in table.data.items() if column not in known]

    def markers(self, table: Table) -> tuple[str, ...]:
        """The saved markers of a missing value, with those given for this table."""
        return tuple(sorted({*self.missing, *table.options.missing}))

    def extended(self, table: Table) -> "Schema":
        """The same columns and types, with the category levels that ``table`` adds."""
        markers = self.markers(table)
        decimal = self.target_decimal
        if self.target and (target := table.find(self.target)):
            decimal = self.target_feature.numbers(table, target, markers).decimal or decimal
        features = tuple(feature.read(table, markers)[0] for feature in self.features)
        schema = replace(self, features=features, missing=markers, target_decimal=decimal, warnings=[])
        schema.check_size(table)
        return schema

    def check_size(self, table: Table) -> None:
        for feature in self.features:
            if len(feature.levels) > limits.MAX_LEVELS:
                raise TableError(
                    f"{table.name}, column {quoted(feature.name)} has {len(feature.levels):,} categories; the limit is "
                    f"{limits.MAX_LEVELS:,}. Leave it out with --drop, or make it the --task column."
                )
        width = len(self.feature_names)
        if width > limits.MAX_FEATURES:
            raise TableError(
                f"{table.name} gives {width:,} features, counting one for each category; the limit is "
                f"{limits.MAX_FEATURES:,}. Choose columns with --features or --drop."
            )
        if width * len(table) > limits.MAX_CELLS:
            raise TableError(
                f"{table.name} gives {len(table):,} rows of {width:,} features; the limit is {limits.MAX_CELLS:,} "
                "values. Keep fewer rows, or choose columns with --features or --drop."
            )

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, which every later version can read."""
        saved = json.loads(json.dumps(asdict(self)))  # which makes lists of the tuples
        del saved["warnings"]
        if self.target_type == "number":
            del saved["target_type"]
        if not self.unused:
            del saved["unused"]
        return {"version": _VERSION, **saved}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Schema":
        try:
            if saved["version"] > _VERSION:
                raise TableError("The model's columns were saved by a newer ewa-engine. Upgrade to read it.")
            features = tuple(
                Feature(item["name"], item["type"], tuple(item["levels"]), item["spelling"])
                for item in saved["features"]
            )
            for feature in features:
                if feature.type not in ("number", "duration", "category", *PARTS):
                    raise KeyError(feature.type)
            return cls(
                target=saved["target"],
                task=saved["task"],
                kind=saved["kind"],
                classes=tuple(saved["classes"]) if saved["classes"] else None,
                features=features,
                missing=tuple(saved["missing"]),
                target_decimal=saved["target_decimal"],
                target_type=saved.get("target_type", "number"),
                unused=tuple(saved.get("unused", ())),
            )
        except (LookupError, TypeError) as error:
            raise TableError(f"The model's record of its columns is damaged ({error!r}). Train it again.") from None
