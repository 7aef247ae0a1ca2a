"""From a command's arguments to arrays."""

from typing import Any

import numpy as np

from ewa.cli.shell import warn
from ewa.tables import Filled, Schema, Table, fill_from_past, infer_schema
from ewa.tables.messages import listed


def column_names(table: Table, given: list[str] | None) -> list[str]:
    """Names are split at commas, unless a column has that very name."""
    return [name for text in given or () for name in ([text] if table.find(text) else text.split(",")) if name.strip()]


def new_schema(table: Table, features: list[str] | None, drop: list[str] | None, **roles: Any) -> Schema:
    schema = infer_schema(
        table, features=column_names(table, features) or None, drop=column_names(table, drop), **roles
    )
    warn(*schema.warnings)
    return schema


def filled(X: np.ndarray, schema: Schema, start: np.ndarray | None = None) -> Filled:
    """Fill the missing features, and say how many there were."""
    result = fill_from_past(X, start=start)
    firsts = np.cumsum([0] + [len(feature.names) for feature in schema.features[:-1]])
    names = [feature.name for feature, j in zip(schema.features, firsts, strict=True) if result.counts[j]]
    if names:
        leading = int(result.leading[firsts].sum())
        warn(
            f"Filled {result.counts[firsts].sum():,} missing values with the mean of earlier rows, in {listed(names)}."
            + f" {leading:,} had no earlier value, and became 0." * bool(leading)
        )
    return result
