"""Which rows of a table were sent before, where no task and time identify a row.

Two rows that are alike in every column may be two events, as in a survey of yes and no. So rows count as sent again
only where chance is ruled out: if they are too distinctive to recur, or if they repeat whole earlier tables.
"""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ewa.cli.journal import Entries, Journal
from ewa.tables import Dataset
from ewa.tables.suspects import ID_NAME

_BY_CHANCE = 1e-6  # the probability at which chance is ruled out: wrongly, once in a century of hourly tables
_DISTINCTIVE = 1e-3  # the chance that a new event equals some learned row, under which a match may be a repeat
_SAMPLE = 5000  # learned rows, which show how often a column's values recur


def repeated_rows(journal: Journal, new: Entries, learned: Dataset) -> np.ndarray:
    """A flag for each new row, all of which have a y. `learned` has the rows that the model remembers."""
    known = journal.entries.fingerprints
    matched = _matched(known, new.fingerprints)
    chance = _chance_of_a_match(journal, learned[-_SAMPLE:])
    if chance < _DISTINCTIVE and bdtrc(matched.sum() - 1, len(matched), chance) < _BY_CHANCE:
        return matched
    count = _rows_of_earlier_tables(journal, new.fingerprints)
    is_certain = _surprise(new.y[:count], journal.entries.y) > np.log(len(journal.ends) / _BY_CHANCE)
    return np.arange(len(new)) < count * is_certain


def _matched(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A row that was learned twice accounts for two of the new ones, and no more."""
    times = pd.Series(known[np.isin(known, new)]).value_counts().reindex(new, fill_value=0).to_numpy()
    return pd.Series(new).groupby(new).cumcount().to_numpy() < times


def _chance_of_a_match(journal: Journal, learned: Dataset) -> float:
    """That a new event equals some learned row: as often as learned rows did, or as independent columns would."""
    known, schema = journal.entries.fingerprints[~np.isnan(journal.entries.y)], learned.schema
    assert schema is not None
    seen = float(pd.Series(known).duplicated()[len(known) // 2 :].mean())
    if any(map(ID_NAME.search, journal.identifying)) and not seen and len(known) > 1 / np.sqrt(_DISTINCTIVE):
        return 0.0
    spans = [span for name, span in schema.spans.items() if name not in [time.name for time in schema.time]]
    pairs, equal = len(learned) * (len(learned) - 1), 1.0  # the chance that two rows are
    for values in (learned.y[:, None], *(learned.X[:, span] for span in spans)):
        counts = np.unique(np.nan_to_num(values), axis=0, return_counts=True)[1]
        equal *= (int(counts @ (counts - 1)) + 1) / (pairs + 1)  # as if one more pair had been equal
    return max(seen, len(known) * equal)


def _rows_of_earlier_tables(journal: Journal, new: np.ndarray) -> int:
    """How many rows at the start repeat an earlier table, or several in turn, as those of a growing file do."""
    known, longest = journal.entries.fingerprints, 0
    for first, end in pairwise([0, *journal.ends]):
        if first + longest < len(known) and np.array_equal(known[first:end], new[: end - first]):
            same = np.append(known[first : first + len(new)] == new[: len(known) - first], False).argmin()
            longest = max(longest, *(end - first for end in journal.ends if end <= first + same))
    return longest


def _surprise(y: np.ndarray, known: np.ndarray) -> float:
    """Minus the log of the chance that new events would have these y in this order.

    The features give no evidence, since a table may list the same ones every day. Nor does a run of one value.
    """
    changes = y[np.diff(y, prepend=np.nan) != 0]
    return float(-np.log(pd.Series(known).value_counts(normalize=True).reindex(changes).to_numpy()).sum())
