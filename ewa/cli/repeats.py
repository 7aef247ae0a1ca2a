"""Which of a table's rows a model has learned already.

Two rows that are alike in every column may still be two events, as in a survey of yes and no. So rows count as repeats
only if they have dates, if they are a whole earlier table, or if more of them match than chance explains.
"""

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ewa.cli.journal import Entries, Journal
from ewa.tables import Dataset

_BY_CHANCE = 1e-4  # the probability at which chance is ruled out: wrongly, once in thirty years of daily tables


def repeated_rows(journal: Journal, entries: Entries, dataset: Dataset) -> np.ndarray:
    """A flag for each row. All of them have a y."""
    known, new = journal.entries.fingerprints, entries.fingerprints
    matched = _matched(known, new)
    if not matched.any():
        return matched
    if not np.isnat(entries.dates[matched]).any():
        return matched
    chance = _chance_of_a_match(known, dataset)
    if bdtrc(matched.sum() - 1, len(new), chance) < _BY_CHANCE:
        return matched
    for start, end in zip([0, *journal.ends], journal.ends, strict=False):
        if np.array_equal(new, known[start:end]):
            return matched
    starts_with_all = np.array_equal(new[: len(known)], known)
    return np.arange(len(new)) < (len(known) if starts_with_all else 0)


def _matched(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A row that was learned twice accounts for two of the new ones, and no more."""
    times = pd.Series(known[np.isin(known, new)]).value_counts().reindex(new, fill_value=0).to_numpy()
    return pd.Series(new).groupby(new).cumcount().to_numpy() < times


def _chance_of_a_match(known: np.ndarray, dataset: Dataset) -> float:
    """That a new event equals some learned row: as often as learned rows did, or as independent columns would."""
    assert dataset.schema is not None
    pairs = len(dataset) * (len(dataset) - 1)
    equal = 1.0  # the chance that two rows are
    for values in (dataset.y[:, None], *(dataset.X[:, span] for span in dataset.schema.spans.values())):
        counts = np.unique(np.nan_to_num(values), axis=0, return_counts=True)[1]
        equal *= (int(counts @ (counts - 1)) + 1) / (pairs + 1)  # as if one more pair had been equal
    later_half = pd.Series(known).duplicated()[len(known) // 2 :]
    return min(max(float(later_half.mean()), len(known) * equal), 1.0)
