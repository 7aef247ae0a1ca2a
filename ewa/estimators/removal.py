"""Finding the learned rows that the user takes back."""

import numpy as np
import pandas as pd

from ewa.estimators import keys
from ewa.estimators.known_rows import TARGET, TASK, Key, KnownRows
from ewa.estimators.placing import RowName, Rules
from ewa.model.history import NONE, Batch


def positions_to_remove(known: KnownRows, rows: Batch, rules: Rules, name_of: RowName) -> np.ndarray:
    """Among the known rows. A row is found by all the columns that it comes with, or else by its key alone."""
    given = _given_columns(known, rows)
    if not given:
        raise ValueError(f"the rows to remove have none of the model's columns, {keys.choices(known.schema)[:8]}")
    key = _key_among(given, known, rules)
    positions = known.alike(rows, given)
    found = [positions[positions != NONE]]
    is_found = np.isin(known.hashes(rows, given), known.hashes(rows, given)[positions != NONE])  # or a copy of it is
    if key is not None:  # then a row stands for all that have its key, unless its other values pick one
        by_key = np.flatnonzero(~is_found | (set(given) <= set(key)))
        pairs = known.pairs(rows[by_key], key)
        found.append(pairs.old.to_numpy())
        is_found[by_key[pairs.new]] = True
    if not is_found.all():
        raise ValueError(f"{name_of(int(is_found.argmin()))} is no row that the model remembers. Nothing was removed")
    removed = np.unique(np.concatenate(found))
    _check_choice(known, rows, given, removed, name_of)
    return removed


def _given_columns(known: KnownRows, rows: Batch) -> Key:
    """Those in which any of the rows has a value."""

    def is_given(name: str) -> bool:
        if name == TASK:
            return rows.labels[0] is not None or None in known.history.codes
        return bool((~np.isnan(rows.y) if name == TARGET else keys.has_column(known, rows, name)).any())

    return tuple(filter(is_given, known.whole_row))


def _key_among(given: Key, known: KnownRows, rules: Rules) -> Key | None:
    """The declared key, or the one that the learned rows show, if the rows come with its columns."""
    if names := keys.key_columns(rules.key):
        key: Key | None = keys.declared_key(names, known.schema)
    elif rules.key is None:
        key = None
    else:
        latest = known.at(np.array([len(known.history) - 1]))
        shown = keys.shown_key(known, latest, time_is_named=rules.time_is_named)
        key = shown.columns if shown is not None and shown.is_certain else None
    return key if key is not None and set(key) <= set(given) else None


def _check_choice(known: KnownRows, rows: Batch, given: Key, removed: np.ndarray, name_of: RowName) -> None:
    """Refuse a row that fits another learned row as well as the one that it took, unless the two are alike."""
    taken = known.at(removed)
    others = known.at(np.setdiff1d(known.near(rows, given), removed))
    fitting = pd.DataFrame({"given": known.hashes(others, given), "row": known.hashes(others, known.whole_row)})
    fitting = fitting[~fitting.row.isin(known.hashes(taken, known.whole_row))]
    if (is_unclear := np.isin(known.hashes(rows, given), fitting.given)).any():
        raise ValueError(
            f"{name_of(int(is_unclear.argmax()))} fits several learned rows. Give more of its columns, or its y. "
            "Nothing was removed"
        )
