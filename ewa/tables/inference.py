"""Decide the kind of problem and each column's type: the only things that are read ahead."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ewa.limits import MAX_CLASSES
from ewa.tables.cells import is_missing, label, plain
from ewa.tables.dates import is_clock, is_date, read_moments
from ewa.tables.durations import holds_durations, read_durations
from ewa.tables.labels import read_labels
from ewa.tables.messages import TableError, listed, quoted
from ewa.tables.numbers import Numbers, is_number, parse_number, read_numbers, require_numbers
from ewa.tables.schema import Feature, Schema, as_task
from ewa.tables.suspects import suspect_columns
from ewa.tables.table import Column, Table

_SAMPLE = 500  # cells that suggest a column's type; all of its cells are then held to that type
_FEW_CELLS = 20  # too few to suggest a type, or to call text an ID
_FEW_LEVELS = 12  # as many as a list of bands or choices has
_DATE_NAME = re.compile(r"(^|[\W_])(date|datetime|timestamp|when|datum|fecha)($|[\W_])", re.IGNORECASE)
_TIME_NAME = re.compile(r"time|hour|zeit|hora|heure", re.IGNORECASE)
_ROW_LABELS_NAME = re.compile(r"column_1|Unnamed: 0(\.\d)?|index|level_0")  # the first is an empty title
_BAND = re.compile(r"[<>]=? ?\d.*|\d+ ?(\+|-\d+|more).*")


def infer_schema(
    table: Table,
    *,
    target: str,
    task: str | Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    kind: str = "auto",
    numeric_only: bool = False,
) -> Schema:
    """Choose the features, by default every other column, and their types.

    ``kind="auto"`` classifies a target of words, or of exactly two numbers. ``numeric_only`` leaves out text and dates.
    """
    if kind not in ("auto", "regression", "classification"):
        raise TableError(f"--kind takes auto, regression or classification but got {quoted(kind)}.")
    target_column = table.column(target, "--target")
    tasks = [table.column(name, "--task") for name in ([task] if isinstance(task, str) else task or ())]
    if target_column in tasks:
        raise TableError(f"{quoted(target_column.name)} is both --target and --task. Choose two different columns.")
    dropped = {table.column(name, "--drop") for name in drop}
    if features is None:
        columns = [column for column in table.data.values() if column not in (target_column, *tasks)]
    else:
        columns = list(dict.fromkeys(table.column(name, "--features") for name in features))
        if target_column in columns:
            raise TableError(f"{quoted(target_column.name)} is the target. Take it out of --features.")
    markers = table.options.missing
    is_duration = holds_durations(target_column, _sample(target_column, markers))
    numbers = (read_durations if is_duration else read_numbers)(table, target_column, markers)
    classes, y = _target(table, target_column, numbers, kind)

    chosen, notes = infer_features(
        table, [one for one in columns if one not in dropped], named=features is not None, numeric_only=numeric_only
    )
    used = {column.name for column in (target_column, *tasks)} | {feature.name for feature in chosen}
    if not chosen:
        raise TableError(
            " ".join([f"{table.name} has no column to predict {quoted(target_column.name)} from.", *notes])
        )
    schema = Schema(
        target=target_column.name,
        task=as_task([column.name for column in tasks]),
        kind="classification" if classes else "regression",
        classes=classes,
        features=chosen,
        missing=markers,
        target_decimal=None if numbers.stray.any() else numbers.decimal,
        target_unit=None if classes or is_duration else numbers.unit,
        target_type="duration" if is_duration else "number",
        unused=tuple(name for name in table.columns if name not in used),
    )
    schema.check_size(table)
    schema.warnings.extend([*table.warnings, *notes, *suspect_columns(table, schema, y)])
    return schema


def infer_features(
    table: Table, columns: Sequence[Column], *, named: bool = False, numeric_only: bool = False
) -> tuple[tuple[Feature, ...], list[str]]:
    """The features that these columns give, and notes on those that give none."""
    chosen: list[Feature] = []
    left_out: dict[str, list[str]] = {}
    for column in columns:
        found = _feature(table, column, named=named, numeric_only=numeric_only)
        if isinstance(found, Feature):
            chosen.append(found)
        else:
            left_out.setdefault(found, []).append(column.name)
    return tuple(chosen), [f"Left out for {reason}: {listed(names)}." for reason, names in left_out.items()]


def _target(table: Table, column: Column, numbers: Numbers, kind: str) -> tuple[tuple[str, ...] | None, np.ndarray]:
    """The classes if there are any, and the target as numbers."""
    where = f"{table.name}, column {quoted(column.name)}"
    if kind != "regression" and numbers.stray.any():
        codes, labels = read_labels(column, table.options.missing, is_target=True)
        are_words = not any(map(is_number, labels)) or (kind == "classification" and len(labels) > 2)
        if 2 <= len(labels) <= MAX_CLASSES and are_words:
            counts = np.bincount(codes[codes >= 0])
            if kind == "auto" and len(labels) > 2 and counts.min() == 1:
                advice = "If it is a typo, correct it; otherwise add --kind classification."
                raise table.refusal(column, codes == counts.argmin(), f"is the only row of its class. {advice}")
            return tuple(sorted(labels, key=str.casefold)), np.where(codes < 0, np.nan, codes)
        if np.isnan(numbers.values).all():
            rarest = int(np.argmin(np.bincount(codes[codes >= 0], minlength=1)))
            raise table.refusal(
                column,
                codes == rarest,
                f"is not a number, and the target has {len(labels):,} different values ({listed(labels, 4)}). "
                f"A target holds numbers, or from 2 to {MAX_CLASSES} labels.",
            )
    y = require_numbers(table, column, numbers, is_target=True)
    values = np.unique(y[~np.isnan(y)])
    if not len(values):
        raise TableError(f"{where} has no values, so there is nothing to learn. Choose another --target.")
    if kind == "classification" and not 2 <= len(values) <= MAX_CLASSES:
        raise TableError(
            f"{where}: classification needs from 2 to {MAX_CLASSES} different values, not {len(values):,}. "
            "Change --kind."
        )
    if kind == "regression" or (kind == "auto" and len(values) != 2):
        return None, y
    return tuple(repr(value + 0.0).removesuffix(".0") for value in values.tolist()), y


def _sample(column: Column, markers: tuple[str, ...]) -> list[Any]:
    """Some plain cells that hold a value, from all along the column."""
    step = max(1, len(column.cells) // _SAMPLE)
    found = [cell for cell in map(plain, column.cells.iloc[::step]) if not is_missing(cell, markers)]
    if len(found) < _FEW_CELLS and step > 1:
        found = [cell for cell in column.distinct[1] if not is_missing(cell, markers)]
    return found[: 2 * _SAMPLE]


def _feature(table: Table, column: Column, *, named: bool, numeric_only: bool) -> Feature | str:
    """The feature that a column gives, or the reason why it gives none."""
    markers = table.options.missing
    sample = _sample(column, markers)
    is_categorical = isinstance(column.cells.dtype, pd.CategoricalDtype)
    if not sample:
        return "having no values"
    if not named and holds_row_labels(table, column):
        return "being the row labels that pandas writes"
    if not is_categorical and holds_durations(column, sample):
        read_durations(table, column, markers)  # refuses a cell that is none
        return Feature(column.name, "duration")
    moment = None if is_categorical else _moment_type(column, sample)
    if not is_categorical and moment is None and any(map(is_number, sample)) and not _are_numbered_labels(sample):
        numbers = read_numbers(table, column, markers)
        if not numbers.stray.any() or _is_numeric_with_strays(column, numbers.values, numbers.stray):
            if np.isnan(require_numbers(table, column, numbers)).all():
                return "having no values"
            return Feature(column.name, "number", spelling=numbers.decimal, unit=numbers.unit)
    if numeric_only:
        if named:
            raise TableError(f"{table.name}, column {quoted(column.name)} is not numeric. Take it out of --features.")
        return "not being numeric"
    if moment is not None:
        moments = read_moments(table, column, markers, clock_only=moment == "time")
        has_times = moment == "date" and bool((moments.seconds > 0).any())
        return Feature(column.name, "datetime" if has_times else moment, spelling=moments.order, zone=moments.zone)
    codes, levels = read_labels(column, markers)
    if not (named or is_categorical) and len(levels) >= max(_FEW_CELLS, 0.9 * np.count_nonzero(codes >= 0)):
        return "being text that differs in nearly every row, like an ID"
    return Feature(column.name, "category", tuple(levels))


def holds_row_labels(table: Table, column: Column) -> bool:
    """Whether this is a DataFrame's index: distinct whole numbers, under a name that pandas gives it."""
    if not _ROW_LABELS_NAME.fullmatch(column.name) or len(table.columns) < 2:
        return False
    values = read_numbers(table, column, ()).values
    return bool((values % 1 == 0).all() and len(np.unique(values)) == len(values))


def moment_type(table: Table, column: Column) -> str | None:
    """Whether a column holds a "date" or a "time", judged from a sample."""
    sample = _sample(column, table.options.missing)
    return _moment_type(column, sample) if sample else None


def _moment_type(column: Column, sample: list[Any]) -> str | None:
    numbered = bool(_DATE_NAME.search(column.name)) and all(is_date(cell, numbered=True) for cell in sample)
    if numbered:
        return "date"
    dates = sum(map(is_date, sample))
    clocks = sum(map(is_clock, sample))
    if 3 * max(dates, clocks) < 2 * len(sample):
        return None
    # 10.03.04 is both, so the name breaks a tie.
    return "time" if clocks > dates or (clocks == dates and _TIME_NAME.search(column.name)) else "date"


def _are_numbered_labels(sample: list[Any]) -> bool:
    """Tell labels like "1 year" and "2 years", or addresses, from measurements in a few mixed units."""
    units = {number[1] for cell in sample if (number := parse_number(cell, ".") or parse_number(cell, ","))}
    return "" not in units and len(units) > (1 if len(set(sample)) <= _FEW_LEVELS else 3)


def _is_numeric_with_strays(column: Column, values: np.ndarray, stray: np.ndarray) -> bool:
    """Tell numbers with a few faults, which are refused, from labels of which some are digits."""
    words = {label(plain(cell)) for cell in column.cells[stray]}
    numbers = values[~np.isnan(values)]
    distinct = len(np.unique(numbers))
    if distinct <= _FEW_LEVELS and any(_BAND.fullmatch(word) for word in words):
        return False
    share = len(numbers) / (len(numbers) + stray.sum())
    return share >= 0.9 or all(map(is_number, words)) or (len(words) <= 3 and (share >= 0.5 or distinct >= 10))
