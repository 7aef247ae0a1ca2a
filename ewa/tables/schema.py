"""How a table's columns become features. A schema is saved with a model, so that later tables are read alike."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from ewa import limits
from ewa.tables.dates import PARTS, Moments, instants_of, read_moments
from ewa.tables.durations import read_durations
from ewa.tables.labels import read_flags, read_labels
from ewa.tables.messages import TableError, printable, quoted
from ewa.tables.numbers import Numbers, check_unit, read_numbers, require_numbers
from ewa.tables.table import Column, Table
from ewa.tables.zones import timestamps

_VERSION = 1
_LISTS_OF_FEATURES = ("features", "time", "identifiers")


@dataclass(frozen=True)
class Feature:
    """One column of the table, which becomes one or more columns of X."""

    name: str
    type: str  # number, duration, category, date, time or datetime
    levels: tuple[str, ...] = ()
    spelling: str | None = None  # a number's decimal mark, or a date's order of day and month
    unit: str | None = None  # of a number, as its first table had it; None if that is not known
    zone: str | None = None  # on whose clock a date is read; None for times as they are written

    @property
    def names(self) -> list[str]:
        if self.type == "category":
            return [f"{self.name}={level}" for level in self.levels]
        return [f"{self.name}:{part}" for part in PARTS[self.type]] if self.type in PARTS else [self.name]

    def numbers(self, table: Table, column: Column, markers: tuple[str, ...]) -> Numbers:
        """The values of a number or a duration."""
        if self.type == "number" and column.cells.dtype.kind != "m":
            if (flags := read_flags(column, markers)) is not None:
                return Numbers(flags, np.zeros(len(flags), bool))
            numbers = read_numbers(table, column, markers, self.spelling)
            check_unit(table, column, numbers, self.unit)
            return numbers
        if self.type == "number" and isinstance(column.cells.dtype, pd.ArrowDtype):
            # A model that has a Parquet duration as a number learned the counts that the file stores.
            unit = column.cells.dtype.pyarrow_dtype.unit
            table.warn(f"Column {quoted(column.name)} is read in {unit}. If the model has another unit, train again.")
            return read_numbers(table, Column(column.name, column.cells.astype("int64[pyarrow]")), markers)
        if self.type == "number":
            table.warn(f"Column {quoted(column.name)} is read as seconds. If the model has another unit, train again.")
        return read_durations(table, column, markers)

    def moments(self, table: Table, column: Column, markers: tuple[str, ...]) -> Moments:
        """The values of a date or a time of day."""
        return read_moments(table, column, markers, clock_only=self.type == "time", saved=self.spelling, zone=self.zone)

    def read(self, table: Table, markers: tuple[str, ...]) -> tuple["Feature", np.ndarray]:
        """The feature with the levels or spelling that ``table`` adds, and its columns of X or a category's codes."""
        column = table.column(self.name, "a feature of the model")
        if self.type == "category":
            codes, labels = read_labels(column, markers, self.levels)
            return replace(self, levels=tuple(labels)), codes
        if self.type in PARTS:
            moments = self.moments(table, column, markers)
            return replace(self, spelling=moments.order or self.spelling), np.column_stack(moments.features(self.type))
        numbers = self.numbers(table, column, markers)
        return replace(self, spelling=numbers.decimal or self.spelling), require_numbers(table, column, numbers)


@dataclass(frozen=True)
class Schema:
    """The target, the task column and the features. Warnings concern one table, and are neither saved nor compared."""

    target: str
    task: str | tuple[str, ...] | None  # several columns make a tuple of each row's label
    kind: str
    classes: tuple[str, ...] | None
    features: tuple[Feature, ...]
    missing: tuple[str, ...] = ()
    target_decimal: str | None = None
    warnings: list[str] = field(default_factory=list, compare=False)
    target_type: str = "number"  # or duration
    unused: tuple[str, ...] = ()  # the first table's other columns
    target_unit: str | None = None
    time: tuple[Feature, ...] = ()  # a date, a date and a time of day, or a number. They need not be features
    identifiers: tuple[Feature, ...] = ()  # further columns that may tell which row is which: IDs, and other dates
    weight: str | None = None  # the column of the rows' weights

    @classmethod
    def of_numbers(cls, names: Iterable[str]) -> "Schema":
        """For columns that are features as they stand."""
        return cls("", None, "regression", None, tuple(Feature(name, "number", unit="") for name in names))

    @property
    def target_feature(self) -> Feature:
        """How the target is read, unless its classes are words."""
        return Feature(self.target, self.target_type, spelling=self.target_decimal, unit=self.target_unit)

    @property
    def task_columns(self) -> tuple[str, ...]:
        return (self.task,) if isinstance(self.task, str) else self.task or ()

    @property
    def input_columns(self) -> list[str]:
        """Those that a table to predict needs."""
        return list(dict.fromkeys([*self.task_columns, *(feature.name for feature in (*self.features, *self.time))]))

    @property
    def has_calendar(self) -> bool:
        """Whether its times are dates, as seconds since 1970."""
        return bool(self.time) and self.time[0].type in PARTS

    @property
    def keeps_numbers(self) -> bool:
        """Whether a plain number in a feature's column needs no reading: it is no marker, and has no doubtful unit."""
        return not self.missing and all(feature.unit != "%" for feature in self.features)

    def times(self, table: Table) -> np.ndarray:
        """Each row's time. It is NaN where that is missing, or where the table lacks the column."""
        times = np.zeros(len(table))
        markers = self.markers(table)
        for feature in self.time:
            if (column := table.find(feature.name)) is None:
                return np.full(len(table), np.nan)
            if feature.type == "time":
                times += np.nan_to_num(feature.moments(table, column, markers).seconds)
            elif feature.type in PARTS:
                times += feature.moments(table, column, markers).instants
            else:
                times += require_numbers(table, column, feature.numbers(table, column, markers))
        return times

    def times_in(self, X: np.ndarray) -> np.ndarray | None:
        """The times of rows that are encoded already: NaN unless the time is one of their features."""
        if not self.time:
            return None
        span = self.spans.get(self.time[0].name) if len(self.time) == 1 and self.time[0].zone is None else None
        if span is None:
            return np.full(len(X), np.nan)
        return instants_of(X[:, span.start]) if self.has_calendar else X[:, span.start].copy()

    def shown_times(self, times: np.ndarray) -> pd.Index:
        """As dates in the time column's zone, or as the numbers that they are."""
        if self.has_calendar:
            return timestamps(times, self.time[0].zone)
        are_whole = ((times % 1 == 0) & (np.abs(times) < 2**53)).all()
        return pd.Index(times.astype(np.int64) if are_whole else times)

    def with_levels_in_time_order(self, table: Table, known: list[int]) -> "Schema":
        """So that the order of a dated table's rows decides nothing. Each feature's first `known` levels stay."""
        features = list(self.features)
        for k, feature in enumerate(features if self.time else ()):
            if len(feature.levels) > known[k] + 1:
                first_times = pd.Series(self.times(table)).groupby(feature.read(table, self.markers(table))[1]).min()
                new = sorted(
                    (first_times.fillna(np.inf)[j], feature.levels[j]) for j in range(known[k], len(feature.levels))
                )
                features[k] = replace(feature, levels=feature.levels[: known[k]] + tuple(level for _, level in new))
        return replace(self, features=tuple(features))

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
        names = (*self.spans, *self.unused, self.target, self.weight, *self.task_columns)
        names += tuple(one.name for one in (*self.time, *self.identifiers))
        known = {table.find(name) for name in names if name}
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
        read = {feature.name: feature for feature in features}  # a date's order may be settled only now
        time = tuple(read.get(one.name, one) for one in self.time)
        schema = replace(self, features=features, time=time, missing=markers, target_decimal=decimal, warnings=[])
        schema.check_size(table)
        return schema.with_levels_in_time_order(table, [len(feature.levels) for feature in self.features])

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
        return {"version": _VERSION, **saved}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Schema":
        try:
            if saved["version"] > _VERSION:
                raise TableError("The model's columns were saved by a newer ewa-engine. Upgrade to read it.")
            fields: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()
            }
            del fields["version"]
            fields |= {name: tuple(map(_feature_from, fields.get(name, ()))) for name in _LISTS_OF_FEATURES}
            return cls(**fields)
        except (LookupError, TypeError) as error:
            raise TableError(f"The model's record of its columns is damaged ({error!r}). Train it again.") from None


def as_task(names: Sequence[str]) -> str | tuple[str, ...] | None:
    """A schema's `task`, from the names of its columns."""
    return tuple(names) if len(names) > 1 else next(iter(names), None)


def _feature_from(saved: Mapping[str, Any]) -> Feature:
    if saved["type"] not in ("number", "duration", "category", *PARTS):
        raise KeyError(saved["type"])
    return Feature(**{**saved, "levels": tuple(saved["levels"])})
