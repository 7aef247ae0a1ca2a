"""One call's rows through the model. A correction or a late row makes it learn its remembered rows again, in order."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ewa.estimators.placing import Placement, has_keys, time_order
from ewa.model import distances
from ewa.model.clock import Dates
from ewa.model.fitting.index_search import Resources
from ewa.model.history import NONE, Batch
from ewa.model.intervals import ENDS
from ewa.model.model import Forecasts, Model
from ewa.model.schedule import RowCounts
from ewa.results import TaskResult
from ewa.tables.filling import RunningMeans

_MOST_STRAGGLERS = 10  # still to come. With more, the date is just arriving, and each call would learn all rows again


class Learned(NamedTuple):
    model: Model
    means: RunningMeans | None
    forecasts: Forecasts  # NaN for a row that the model had already, or that has no y and lies in its past
    numbers: np.ndarray  # of the rows among all that were learned; NONE for one that this call did not learn
    first_changed: int  # the position in the history before which no row is this call's


def changes_the_past(model: Model, rows: Batch, placement: Placement) -> bool:
    is_learned = ~np.isnan(rows.y) & ~placement.is_unchanged
    times, latest = rows.details["time"][is_learned], model.history.latest_time
    if not len(times):
        return False
    if not model.in_time_order or times.min() < latest or (placement.replaced != NONE).any():
        return True
    # A straggler of the last date of a `fit` would have entered its last refresh.
    stragglers = np.count_nonzero(rows.details["has_key"][is_learned] & (times == latest))
    if not (stragglers and model.fit_rows == model.rows_at.now and has_keys(model)):
        return False
    present = np.count_nonzero(model.history.details["time"] == latest)
    return bool(len(model.history.codes) - present - stragglers < _MOST_STRAGGLERS)


def appended(
    model: Model, means: RunningMeans | None, rows: Batch, placement: Placement, resources: Resources
) -> Learned:
    """Rows in time order that change nothing of the past. The model learns them in place."""
    numbers = _numbered(model, rows, placement)
    is_used = ~placement.is_unchanged & ((rows.details["time"] >= model.history.latest_time) | (numbers != NONE))
    used = rows if is_used.all() else rows[np.flatnonzero(is_used)]
    if means is not None:
        means = means.fill(used.X, ~np.isnan(used.y), Dates.of(used.times).firsts)
    forecasts = _no_forecasts(len(rows))
    forecasts.predictions[is_used], forecasts.quantiles[is_used] = _predict_and_learn(model, used, resources)
    return Learned(model, means, forecasts, numbers, max(len(model.history) - int((numbers != NONE).sum()), 0))


def relearned(
    model: Model, rows: Batch, placement: Placement, oriented: Callable[[np.ndarray], np.ndarray], resources: Resources
) -> Learned:
    """A new model, as it would be if these rows had been there from the start. `oriented` gives y as users see it."""
    history, numbers = model.history, _numbered(model, rows, placement)
    old = history.batch(np.delete(np.arange(len(history)), placement.replaced[placement.replaced != NONE]))
    old.X[old.missing] = np.nan
    new = np.flatnonzero(~placement.is_unchanged)
    merged = old + rows[new]
    order = time_order(merged, oriented(merged.y))
    merged, forgotten = merged[order], model.rows_at.now - len(history)
    fit_rows = max(model.fit_rows - forgotten, 0)
    if fit_rows:  # the `fit` takes in the new rows of its own dates
        is_added = (numbers != NONE) & (placement.replaced == NONE)
        fit_rows += int((is_added & (rows.details["time"] <= history.details["time"][fit_rows - 1])).sum())
    fresh = model.restarted(fit_rows)
    means = RunningMeans.of_nothing(merged.X.shape[1]).fill(
        merged.X, ~np.isnan(merged.y), Dates.of(merged.times).firsts
    )
    found, places = _predict_and_learn(fresh, merged, resources), np.argsort(order)[len(old) :]
    forecasts = _no_forecasts(len(rows))
    forecasts.predictions[new], forecasts.quantiles[new] = found.predictions[places], found.quantiles[places]
    counts = RowCounts(*(count + forgotten for count in fresh.rows_at))
    fresh = replace(fresh, rows_at=counts, fit_rows=fit_rows + forgotten if fit_rows else 0)
    return Learned(fresh, means, forecasts, numbers, 0)


def result_of(
    learned: Learned, placement: Placement, y: np.ndarray, oriented: Callable[[np.ndarray], np.ndarray]
) -> TaskResult:
    """For the rows in the order of learning."""
    model, (predictions, intervals), is_learned = learned.model, learned.forecasts, learned.numbers != NONE
    losses = model.likelihood.losses(predictions[is_learned], y[is_learned])
    loss = float(losses.sum()) / len(losses) if len(losses) else np.nan
    status = np.where(placement.is_unchanged, "unchanged", "new")
    status[placement.replaced != NONE] = "replaced"
    status[np.isnan(y)] = "no y"
    if not model.likelihood.has_noise:
        return TaskResult(oriented(predictions), loss, None, None, status, learned.numbers)
    outliers = model.history.details["number"][model.set_aside(learned.first_changed)]
    set_aside = np.flatnonzero(np.isin(learned.numbers, outliers)) if len(outliers) else outliers
    return TaskResult(predictions, loss, intervals, set_aside, status, learned.numbers)


def as_given(result: TaskResult, order: np.ndarray, rows: int) -> TaskResult:
    """For so many rows as they were given, of which those in `order` were learned in that order."""

    def placed(values: Any, otherwise: Any) -> Any:
        given = np.full((rows, *values.shape[1:]), otherwise, values.dtype)
        given[order] = values
        return given

    return TaskResult(
        predictions=placed(result.predictions, np.nan),
        loss=result.loss,
        intervals=None if result.intervals is None else placed(result.intervals, np.nan),
        set_aside=None if result.set_aside is None else np.sort(order[result.set_aside]),
        status=placed(result.status, "no y"),
        rows=placed(result.rows, NONE),
    )


def _numbered(model: Model, rows: Batch, placement: Placement) -> np.ndarray:
    """Number the rows on from the model's, in the order in which they were given.

    One that replaces another takes over its number.
    """
    replaces = placement.replaced != NONE
    is_new = ~(np.isnan(rows.y) | placement.is_unchanged | replaces)
    numbers = np.full(len(rows), NONE)
    numbers[is_new] = model.rows_at.now + rows.details["number"][is_new].argsort().argsort()
    numbers[replaces] = model.history.details["number"][placement.replaced[replaces]]
    rows.details["number"] = numbers
    return numbers


def _no_forecasts(rows: int) -> Forecasts:
    return Forecasts(np.full(rows, np.nan), np.full((rows, len(ENDS)), np.nan))


def _predict_and_learn(model: Model, rows: Batch, resources: Resources) -> Forecasts:
    """A row whose y is NaN is only predicted, and gets NaN before any row is learned."""
    known = ~np.isnan(rows.y)
    if len(rows) and known.all():
        return model.learn(rows, resources)
    out = _no_forecasts(len(rows))
    for first, end in pairwise([0, *(np.flatnonzero(np.diff(known)) + 1), len(rows)] if len(rows) else ()):
        run = slice(first, end)
        if known[first]:
            out.predictions[run], out.quantiles[run] = model.learn(rows[run], resources)
        elif model.rows_at.now and end == len(rows):  # the future, as a rule
            out.predictions[run], out.quantiles[run] = distances.forecast(model, rows[run], ENDS, resources)
        elif model.rows_at.now:
            out.predictions[run], out.quantiles[run] = model.predict(rows[run])
    return out
