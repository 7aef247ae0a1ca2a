"""The columns that tell which row is which: dates, IDs, and text that the model does not use."""

import numpy as np

from ewa.tables.dates import PARTS
from ewa.tables.inference import moment_type
from ewa.tables.messages import TableError
from ewa.tables.numbers import read_numbers
from ewa.tables.schema import Schema
from ewa.tables.suspects import ID_NAME
from ewa.tables.table import Column, Table


def identifying_columns(table: Table, schema: Schema) -> list[Column]:
    types = {table.find(feature.name): feature.type for feature in schema.features}
    roles = {table.find(name) for name in (schema.target, *schema.task_columns) if name}

    def identifies(column: Column) -> bool:
        if ID_NAME.search(column.name) or any(one.name == column.name for one in schema.time):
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
