"""From a command's arguments to arrays."""

from typing import Any

import numpy as np

from ewa.cli.shell import warn
from ewa.limits import LARGEST_VALUE
from ewa.tables import Dataset, Schema, Table, encode, infer_schema
from ewa.tables.messages import listed, quoted
from ewa.tables.times import placed_times


def column_names(table: Table, given: list[str] | None) -> list[str]:
    """Names are split at commas, unless a column has that very name."""
    return [name for text in given or () for name in ([text] if table.find(text) else text.split(",")) if name.strip()]


def as_key(table: Table, given: list[str] | None) -> list[str] | str | None:
    """An estimator's `key`, from what --key was given."""
    if not given or (given == ["auto"] and not table.find("auto")):
        return "auto"
    if given == ["none"] and not table.find("none"):
        return None
    return [table.name_of(name, "--key") for name in column_names(table, given)]


def new_schema(table: Table, features: list[str] | None, drop: list[str] | None, **roles: Any) -> Schema:
    schema = infer_schema(
        table, features=column_names(table, features) or None, drop=column_names(table, drop), **roles
    )
    warn(*schema.warnings)
    return schema


def time_order(dataset: Dataset) -> np.ndarray:
    """The rows by their times, and otherwise as they are."""
    if dataset.times is None:
        return np.arange(len(dataset))
    return np.argsort(placed_times(dataset.times, 0.0), kind="stable")


def encoded(table: Table, schema: Schema, *, need_target: bool = True) -> Dataset:
    """The table as arrays, with its warnings shown. A value that no model can take is refused before any work."""
    dataset = encode(table, schema, need_target=need_target)
    warn(*dataset.warnings)
    for name, values in zip([*schema.feature_names, schema.target], [*dataset.X.T, dataset.y], strict=True):
        too_large = np.abs(values) >= LARGEST_VALUE
        if too_large.any():
            place = f"{table.name}, line {dataset.lines[too_large.argmax()]}, column {quoted(name)}"
            raise ValueError(
                f"{place}: values must stay below {LARGEST_VALUE:g}. Correct it, or name it with --missing."
            )
    return dataset


def warn_of_gaps(dataset: Dataset) -> None:
    assert dataset.schema is not None
    gaps = {name: int(np.isnan(dataset.X[:, span][:, :1]).sum()) for name, span in dataset.schema.spans.items()}
    if names := [name for name, count in gaps.items() if count]:
        warn(f"Filled {sum(gaps.values()):,} missing values with the mean of earlier rows, in {listed(names)}.")


def warn_of_unknown_columns(table: Table, schema: Schema) -> None:
    if unknown := schema.unknown_columns(table):
        warn(f"The model does not know the column {listed(unknown)}, and does not use it.")
