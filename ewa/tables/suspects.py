"""Warnings about columns that are probably not what the user means. Nothing here changes what is encoded."""

import re

import numpy as np
import pandas as pd

from ewa.tables.labels import cell_labels, lookalike_warnings, read_labels
from ewa.tables.messages import listed, quoted
from ewa.tables.schema import Schema
from ewa.tables.table import Table

ID_NAME = re.compile(r"(?i:(^|[\W_])id$|^id[\W_]|^(index|row|unnamed: 0)$)|[a-z]I[dD]$")
_SAMPLE = 5000  # rows; an exact relation shows in a sample as well as in the whole
_MIN_ROWS = 10  # with fewer, coincidences are common
_UNEXPLAINED = 1e-6  # share of the target's variance; leaves room for rounded cells


def suspect_columns(table: Table, schema: Schema, y: np.ndarray) -> list[str]:
    rows = np.flatnonzero(~np.isnan(y))
    if len(rows) > _SAMPLE:
        rows = np.sort(np.random.default_rng(0).choice(rows, _SAMPLE, replace=False))
    y = y[rows]
    ids = []
    leaks = []
    numeric = {}
    for feature in schema.features:
        column = table.data[feature.name]
        if feature.type in ("number", "duration"):
            values = feature.numbers(table, column, schema.missing).values
            if _is_id(feature.name, values):
                ids.append(feature.name)
            if _orders_target(values[rows], y):
                leaks.append(feature.name)
            else:
                numeric[feature.name] = values[rows]
        elif feature.type == "category" and _names_target(read_labels(column, schema.missing)[0][rows], y):
            leaks.append(feature.name)

    advice = "If that is not known when predicting, the scores mislead: use --drop."
    target = quoted(schema.target)
    warnings = [f"Column {quoted(name)} looks like an ID or a row number. If it is, use --drop." for name in ids]
    warnings += [f"Column {quoted(name)} gives the target {target} away. {advice}" for name in leaks]
    if terms := _linear_terms(numeric, y):
        warnings.append(f"A linear combination of {listed(terms)} gives the target {target} away. {advice}")
    warnings += lookalike_warnings(schema.target, schema.classes or ())
    for name in schema.task_columns:
        warnings += lookalike_warnings(name, cell_labels(table.data[name])[1])
    for feature in schema.features:
        warnings += lookalike_warnings(feature.name, feature.levels)
    return warnings


def _is_id(name: str, values: np.ndarray) -> bool:
    values = values[~np.isnan(values)]
    if (values != np.round(values)).any():
        return False
    return bool(ID_NAME.search(name)) or counts_rows(values)


def counts_rows(values: np.ndarray) -> bool:
    """Whether these are distinct whole numbers, nearly all of which follow one another."""
    if len(values) < _MIN_ROWS or (values % 1 != 0).any():
        return False
    steps = np.diff(np.sort(values))
    return bool(steps.min() == 1 and np.mean(steps == 1) >= 0.9)


def _orders_target(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether the target is a monotone function of x: a copy, a logarithm, or a threshold for two classes."""
    x, y = x[~np.isnan(x)], y[~np.isnan(x)]
    counts = np.unique(y, return_counts=True)[1]
    if len(counts) < 2 or len(y) < (2 * _MIN_ROWS if len(counts) == 2 else _MIN_ROWS) or len(y) - counts.max() < 5:
        return False
    order = np.argsort(x)
    steps = np.diff(y[order])
    return not steps[np.diff(x[order]) == 0].any() and bool((steps >= 0).all() or (steps <= 0).all())


def _names_target(codes: np.ndarray, y: np.ndarray) -> bool:
    """Whether each level, seen several times, goes with one value of the target."""
    groups = pd.Series(y[codes >= 0]).groupby(codes[codes >= 0])
    enough = np.count_nonzero(codes >= 0) >= max(2 * _MIN_ROWS, 5 * groups.ngroups)
    return bool(enough and groups.first().nunique() > 1 and groups.nunique().max() == 1)


def _linear_terms(numeric: dict[str, np.ndarray], y: np.ndarray) -> list[str]:
    """The columns of a linear combination that equals the target, if there is one."""
    # Fullest first, and only while enough complete rows remain for an exact fit to mean something.
    names: list[str] = []
    complete = np.ones(len(y), dtype=bool)
    for name in sorted(numeric, key=lambda name: np.isnan(numeric[name]).sum())[:500]:
        remaining = complete & ~np.isnan(numeric[name])
        if remaining.sum() >= len(names) + _MIN_ROWS:
            names.append(name)
            complete = remaining
    if not names:
        return []
    data = np.column_stack([*(numeric[name] for name in names), y])[complete]
    data /= np.maximum(np.abs(data).max(axis=0), np.finfo(float).tiny)  # so that squares cannot overflow
    data -= data[0]  # so that a constant column is exactly zero
    data -= data.mean(axis=0)
    data /= np.maximum(data.std(axis=0), np.finfo(float).tiny)
    X = data[:, :-1]
    target = data[:, -1]
    weights = np.linalg.lstsq(X, target, rcond=1e-9)[0]
    if np.mean((target - X @ weights) ** 2) > _UNEXPLAINED:
        return []
    return [name for name, weight in zip(names, weights, strict=True) if abs(weight) > 1e-3]
