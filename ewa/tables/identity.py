"""The columns that tell which row is which: dates, IDs, and text that the model does not use."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ewa.tables.dates import PARTS
from ewa.tables.inference import holds_row_labels, infer_features, moment_type
from ewa.tables.labels import cell_labels
from ewa.tables.messages import TableError
from ewa.tables.numbers import read_numbers
from ewa.tables.schema import Feature, Schema
from ewa.tables.suspects import ID_NAME, counts_rows
from ewa.tables.table import Column, Table
from ewa.tables.times import STAMP_NAME

_REFERENCE_NAME = re.compile(r"(^|[\W_])(no|nr|num|number|ref|reference|uuid|guid|key)\W?$", re.IGNORECASE)
_POSITION_NAME = re.compile(r"index|row|unnamed: 0", re.IGNORECASE)  # a row's place in one file, and not in the next
_DISTINCT = 0.9  # the share of a column's cells that differ, from which it can only be a label of the row
_FEWEST_DISTINCT = 0.9 / 2  # the same for a column that may be an ID, in a file that may hold each line twice
_PADDED_NUMBER = re.compile(r"0*(\d+?)(\.0)?")
UNKNOWN = 0  # the hash of a cell that is empty, or whose column the table lacks


def identifying_columns(table: Table, schema: Schema) -> list[Column]:
    """Those that a file of predictions repeats."""
    types = {table.find(feature.name): feature.type for feature in schema.features}
    roles = {table.find(name) for name in (schema.target, schema.weight, *schema.task_columns) if name}
    named = {one.name for one in (*schema.time, *schema.identifiers)}

    def identifies(column: Column) -> bool:
        if ID_NAME.search(column.name) or (column.name in named and column not in types):
            return True
        if column in types:
            return types[column] in PARTS or any(one.name == column.name for one in schema.time)
        return moment_type(table, column) is not None or not _is_measurement(table, column)

    return [column for column in table.data.values() if column not in roles and identifies(column)]


def _is_measurement(table: Table, column: Column) -> bool:
    """Numbers, but not whole ones that differ in every row."""
    try:
        numbers = read_numbers(table, column, table.options.missing)
    except TableError:
        return False
    values = numbers.values
    return not numbers.stray.any() and not ((values % 1 == 0).all() and len(np.unique(values)) == len(values))


def only_labels(table: Table, key: Sequence[str], time: str | None) -> list[str]:
    """The key's columns that label each row by themselves, and so are no features."""
    columns = [column for name in key if (column := table.find(name)) and column is not table.find(time or "")]
    return [
        column.name
        for column in columns
        if moment_type(table, column) is None and len(column.distinct[1]) > max(_DISTINCT * len(table), 1)
    ]


def with_identifiers(table: Table, schema: Schema, key: Sequence[str] = ()) -> Schema:
    """The first table's schema, with the columns that may identify a row beside its task, its time and its features."""
    roles = {schema.target, schema.weight, *schema.task_columns, *(one.name for one in schema.time)}
    declared = {table.name_of(name, "the key") for name in key if table.find(name) or name not in roles}
    types = {feature.name: feature.type for feature in schema.features}
    identifiers: list[Feature] = []
    for name, column in table.data.items():
        if name in roles or types.get(name) in PARTS:
            continue
        if name not in types and moment_type(table, column) == "date":
            if name in declared or not STAMP_NAME.search(name):
                identifiers += _as_date(table, column)
        elif name in declared or _may_be_an_id(table, column, types.get(name)):
            identifiers.append(Feature(name, "category"))
    return replace(schema, identifiers=tuple(identifiers))


def _as_date(table: Table, column: Column) -> tuple[Feature, ...]:
    try:
        return infer_features(table, [column])[0]
    except TableError:  # the model does not use the column, and so it need not be right
        return (Feature(column.name, "category"),)


def _may_be_an_id(table: Table, column: Column, feature_type: str | None) -> bool:
    """By its name; or whole numbers that count the rows; or words without spaces that nearly all differ."""
    if _POSITION_NAME.fullmatch(column.name) or STAMP_NAME.search(column.name) or holds_row_labels(table, column):
        return False
    if ID_NAME.search(column.name) or _REFERENCE_NAME.search(column.name):
        return True
    if feature_type == "category" or feature_type == "duration":
        return False
    try:
        numbers = read_numbers(table, column, table.options.missing)
    except TableError:
        return False
    if not numbers.stray.any():
        return counts_rows(distinct := np.unique(numbers.values)) and len(distinct) > _FEWEST_DISTINCT * len(table)
    labels = cell_labels(column)[1]
    return feature_type is None and sum(" " not in label for label in labels) > _FEWEST_DISTINCT * len(table)


def identifier_hashes(table: Table, schema: Schema) -> np.ndarray:
    """(rows, identifiers). A file's 007 and the 7 that pandas makes of it have one hash."""
    hashes = np.full((len(table), len(schema.identifiers)), UNKNOWN, np.uint64)
    for out, feature in zip(hashes.T, schema.identifiers, strict=True):
        if (column := table.find(feature.name)) is None:
            continue
        if feature.type in PARTS:
            instants = feature.moments(table, column, schema.markers(table)).instants
            out[:] = np.where(np.isnan(instants), np.uint64(UNKNOWN), pd.util.hash_array(instants) | np.uint64(1))
        else:
            codes, labels = cell_labels(column)
            texts = np.array([match[1] if (match := _PADDED_NUMBER.fullmatch(one)) else one for one in labels], object)
            out[:] = np.where(texts == "", np.uint64(UNKNOWN), pd.util.hash_array(texts))[codes]
    return hashes
