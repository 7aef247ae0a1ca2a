"""Which column of a table is its time, and each row's time as a number."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from ewa.tables.inference import infer_features, moment_type
from ewa.tables.labels import cell_labels
from ewa.tables.messages import TableError, listed, quoted
from ewa.tables.schema import Feature, Schema
from ewa.tables.table import Table

_DATED_SHARE = 0.5  # of the rows, without which a column is the date of something that only some rows have
# Of a column that says when a row was copied, and not when it happened.
STAMP_NAME = re.compile(
    r"(^|[\W_]|last)(export|extract|import|(up|down)?load|ingest|updat|modifi|sync|refresh|fetch)(ed|ion|e)?"
    r"([\W_]?(at|on|date|time|timestamp|ts|dt))?$|snapshot|(^|[\W_])as[\W_]?of",
    re.IGNORECASE,
)
_PLAIN_NAME = re.compile(r"date|day|time|datetime|timestamp|week|month|ds", re.IGNORECASE)


def with_time(
    table: Table, schema: Schema, name: str | None, tasks: np.ndarray | None = None, key: Sequence[str] = ()
) -> Schema:
    """The first table's schema, with its time: the column of this name, the one that "auto" finds, or none.

    `tasks` are the rows' labels, if the schema has no task column. A date in the `key` comes before any other. A
    doubt about the choice goes to `table.warn`.
    """
    if name is None:
        return schema
    if name != "auto":
        (found,) = _readings(table, schema, [table.name_of(name, "the time")]) or (None,)
        if found is None or found.type not in ("date", "datetime", "number", "duration"):
            raise TableError(f"{table.name}, column {quoted(name)} holds neither dates nor numbers, so it is no time.")
    else:
        codes = [cell_labels(table.column(one, "the task"))[0] for one in schema.task_columns]
        found = _likeliest_time(table, schema, codes or [np.zeros(len(table)) if tasks is None else tasks], key)
    if found is None:
        return schema
    clocks = [one for one in schema.features if one.type == "time" and one.name not in schema.task_columns]
    schema = replace(schema, time=(found, *clocks) if found.type == "date" and len(clocks) == 1 else (found,))
    return schema.with_levels_in_time_order(table, [0] * len(schema.features))


def placed_times(times: np.ndarray, otherwise: float) -> np.ndarray:
    """With each missing time replaced by that of the row before, or else of the row after."""
    return pd.Series(times).ffill().bfill().fillna(otherwise).to_numpy() if np.isnan(times).any() else times


def _readings(table: Table, schema: Schema, names: list[str]) -> list[Feature]:
    """These columns as features, whether or not the model predicts from them."""
    known = {feature.name: feature for feature in schema.features}
    others = infer_features(table, [table.data[name] for name in names if name not in known])[0]
    return [known[name] for name in names if name in known] + list(others)


def _likeliest_time(table: Table, schema: Schema, tasks: list[np.ndarray], key: Sequence[str]) -> Feature | None:
    times = {}
    for name, column in table.data.items():
        is_feature = name in schema.spans
        if name not in (schema.target, *schema.task_columns) and (is_feature or moment_type(table, column) == "date"):
            try:
                features = _readings(table, schema, [name])
            except TableError:  # in a column that the model does not use, and that so need not be right
                continue
            if features and features[0].type in ("date", "datetime"):
                values = replace(schema, time=(features[0],)).times(table)
                if _could_be_the_time(values, tasks):
                    times[features[0]] = values
    in_key = {feature for feature in times if table.data[feature.name] in map(table.find, key)}
    likely = in_key or {feature for feature in times if not STAMP_NAME.search(feature.name)} or set(times)
    times = {feature: values for feature, values in times.items() if feature in likely}
    finest_first = sorted(
        times,
        key=lambda feature: (-len(np.unique(times[feature])), not _PLAIN_NAME.fullmatch(feature.name), feature.name),
    )
    if all(_agree(first, second) for first, second in combinations(times.values(), 2)):
        return finest_first[0] if finest_first else None
    in_order = [feature for feature in finest_first if _agree(times[feature], np.arange(len(table)))]
    in_order = in_order or [feature for feature in finest_first if _agree(-times[feature], np.arange(len(table)))]
    outcome = f"The rows are sorted by {quoted(in_order[0].name)}, so that is used" if in_order else "None is used"
    table.warn(
        f"The columns {listed([feature.name for feature in times])} could each be the time, and put the rows in "
        f"different orders. {outcome}. Name the time with --time, or time_column= in Python."
    )
    return in_order[0] if in_order else None


def _could_be_the_time(values: np.ndarray, tasks: list[np.ndarray]) -> bool:
    """Not if it is mostly missing, or belongs to the task, as a patient's date of birth does."""
    if np.mean(~np.isnan(values)) <= _DATED_SHARE:
        return False
    by_task = pd.Series(values).groupby([pd.factorize(column, use_na_sentinel=False)[0] for column in tasks]).nunique()
    return bool(by_task.max() > 1 or len(by_task) == len(values) or np.nanmin(values) == np.nanmax(values))


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether no row is earlier than another by one, and later by the other."""
    known = ~(np.isnan(first) | np.isnan(second))
    first = first[known]
    second = second[known]
    return bool((np.diff(second[np.lexsort((second, first))]) >= 0).all())
