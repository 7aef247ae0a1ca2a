"""One call's rows through the model: those that have no y, and those that it sets aside."""

from collections.abc import Hashable
from itertools import pairwise

import numpy as np

from ewa.estimators.checks import warn
from ewa.model.fitting.index_search import Resources
from ewa.model.intervals import ENDS
from ewa.model.model import Forecasts, Model

_NAMED_ROWS = 10  # in a warning
WILD_ROWS = "a y far from its forecast was set aside"


def predict_and_learn(
    model: Model, X: np.ndarray, y: np.ndarray, labels: list[Hashable], resources: Resources, as_fit: bool
) -> Forecasts:
    """A row whose y is NaN is only predicted, and gets NaN before any row is learned."""
    known = ~np.isnan(y)
    if known.all():
        return model.learn(X, y, labels, resources, as_fit=as_fit)
    out = Forecasts(np.full(len(y), np.nan), np.full((len(y), len(ENDS)), np.nan))
    for first, end in pairwise([0, *(np.flatnonzero(np.diff(known)) + 1), len(y)]):
        rows = slice(first, end)
        if known[first]:
            out.predictions[rows], out.quantiles[rows] = model.learn(X[rows], y[rows], labels[rows], resources)
        elif model.rows_at.now:
            out.predictions[rows], out.quantiles[rows] = model.predict(X[rows], labels[rows])
    return out


def wild_rows(model: Model, learned: np.ndarray, y: np.ndarray) -> np.ndarray:
    """This call's rows that were set aside, with a warning. `learned` places the model's last rows in the call."""
    first = len(model.history) - len(learned)
    wild = learned[model.set_aside(max(first, 0)) - first]
    if len(wild):
        named = ", ".join(f"{row} (y = {y[row]:g})" for row in wild[:_NAMED_ROWS])
        more = f" and {len(wild) - _NAMED_ROWS:,} more" if len(wild) > _NAMED_ROWS else ""
        warn(
            f"{WILD_ROWS}: row{'s' * (len(wild) > 1)} {named}{more}. A change that lasts is still followed. "
            "describe().set_aside lists all such rows"
        )
    return wild
