"""The columns that tell which row is which: dates, IDs, and text that the model does not use."""

import numpy as np

from ewa.tables.dates import PARTS, read_moments
from ewa.tables.inference import moment_type
from ewa.tables.messages import TableError
from ewa.tables.numbers import read_numbers
from ewa.tables.schema import Schema
from ewa.tables.suspects import ID_NAME
from ewa.tables.table import Column, Table


def identifying_columns(table: Table, schema: Schema) -> list[Column]:
    types = {table.find(feature.name): feature.type for feature in schema.features}
    roles = {table.find(name) for name in (schema.target, schema.task) if name}

    def identifies(column: Column) -> bool:
        if ID_NAME.search(column.name):
            return True
        if column in types:
            return types[column] in PARTS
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


def row_dates(table: Table, schema: Schema, columns: list[Column]) -> np.ndarray:
    """From the first of these columns that holds dates; NaT where there is none."""
    orders = {table.find(feature.name): feature.spelling for feature in schema.features if feature.type in PARTS}
    for column in columns:
        if moment_type(table, column) == "date":
            try:
                moments = read_moments(table, column, schema.markers(table), clock_only=False, saved=orders.get(column))
            except TableError:  # in a column that the model does not use, and that so need not be right
                continue
            return moments.timestamps
    return np.full(len(table), np.datetime64("NaT", "s"))
