"""Placed rows through the models. A correction, a late row or a removal makes them learn their rows again, in order."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ewa.estimators.ordering import time_order
from ewa.estimators.placing import NO_Y, Placement
from ewa.estimators.state import State, order_by_name
from ewa.model import distances
from ewa.model.clock import Dates
from ewa.model.fitting.index_search import Resources
from ewa.model.history import NONE, Batch
from ewa.model.intervals import ENDS
from ewa.model.model import Forecasts, Model
from ewa.model.schedule import RowCounts
from ewa.results import TaskResult, row_losses
from ewa.tables.filling import RunningMeans

_MOST_STRAGGLERS = 10  # still to come. With more, the date is just arriving, and each call would learn all rows again
_NO_ROWS = np.empty(0, np.int64)


class Learned(NamedTuple):
    state: State
    forecasts: list[Forecasts]  # each model's. NaN for a row that is passed over, or has no y and lies in the past
    first_changed: int  # the position in the history before which no row is this call's


def number_rows(state: State, rows: Batch, placement: Placement) -> None:
    """Number the rows that will be learned on from the model's, in the order in which they were given.

    One that replaces another takes over its number. The others get NONE.
    """
    history = state.history
    is_learned = placement.is_learned
    takes_over = is_learned & _is_in_history(state, placement.replaced)
    is_added = is_learned & ~takes_over
    gone = np.sort(history.details["number"][_dropped(state, placement)])
    numbers = np.full(len(rows), NONE)
    numbers[is_added] = state.model.rows_at.now - len(gone) + rows.details["number"][is_added].argsort().argsort()
    numbers[takes_over] = _closed_up(history.details["number"][placement.replaced[takes_over]], gone)
    rows.details["number"] = numbers


def learn(state: State, rows: Batch, placement: Placement, resources: Resources) -> Learned:
    """Numbered rows in time order. Unless they change the past, the models learn them in place."""
    if _changes_the_past(state, rows, placement):
        learned = _relearned(state, rows, placement, _dropped(state, placement), resources)
    else:
        learned = _appended(state, rows, placement, resources)
    leaving = rows[np.flatnonzero(placement.is_left_out if state.schema is not None else [])]
    return learned._replace(state=replace(learned.state, left_out=_left_out(state, placement.replaced, leaving)))


def without_rows(state: State, positions: np.ndarray, resources: Resources) -> State:
    """As it would be if these known rows had never come."""
    nothing = state.history.as_given(_NO_ROWS)
    dropped = positions[_is_in_history(state, positions)]
    left_out = _left_out(state, positions, nothing)
    if len(dropped):
        state = _relearned(state, nothing, Placement.all_new(nothing), dropped, resources).state
    return replace(state, left_out=left_out)


def _is_in_history(state: State, positions: np.ndarray) -> np.ndarray:
    return (positions != NONE) & (positions < len(state.history))


def _dropped(state: State, placement: Placement) -> np.ndarray:
    """The positions of the learned rows that are replaced by rows with no weight."""
    return placement.replaced[_is_in_history(state, placement.replaced) & ~placement.is_learned]


def _closed_up(numbers: np.ndarray, gone: np.ndarray) -> np.ndarray:
    """Rows' numbers once those sorted ones are gone."""
    return numbers - gone.searchsorted(numbers)


def _left_out(state: State, gone: np.ndarray, coming: Batch) -> Batch | None:
    """The rows with no weight, less those at these known positions, and with those that are coming."""
    if state.left_out is not None:
        coming = state.left_out[np.setdiff1d(np.arange(len(state.left_out)), gone - len(state.history))] + coming
    return coming if len(coming) else None


def _changes_the_past(state: State, rows: Batch, placement: Placement) -> bool:
    model = state.model
    history = state.history
    has_new_class = state.classes is not None and state.classes.models != len(state.models)
    if has_new_class or _is_in_history(state, placement.replaced).any():
        return True
    times = rows.details["time"][placement.is_learned]
    latest = history.latest_time
    if not len(times):
        return False
    if model.must_relearn or times.min() < latest:
        return True
    # In a panel, a straggler of the last date of a `fit` would have entered its last refresh.
    stragglers = np.count_nonzero(rows.times[placement.is_learned] == latest)
    if not (stragglers and model.fit_rows == model.rows_at.now):
        return False
    present = history.details["time"] == latest
    return bool(len(history.codes) - present.sum() - stragglers < _MOST_STRAGGLERS and history.elapsed[present].all())


def _appended(state: State, rows: Batch, placement: Placement, resources: Resources) -> Learned:
    is_coming = (placement.status == NO_Y) & (rows.details["time"] >= state.history.latest_time)
    is_used = placement.is_learned | is_coming
    used = rows if is_used.all() else rows[np.flatnonzero(is_used)]
    means = state.means
    if means is not None:
        means = means.fill(used.X, ~np.isnan(used.y), Dates.of(used.times).firsts)
    forecasts = [
        _spread_over(is_used, _predict_and_learn(model, state.rows_for(k, used), resources))
        for k, model in enumerate(state.models)
    ]
    return Learned(replace(state, means=means), forecasts, max(len(state.history) - int(placement.is_learned.sum()), 0))


def _relearned(state: State, rows: Batch, placement: Placement, dropped: np.ndarray, resources: Resources) -> Learned:
    """New models, as they would be if these rows had been there from the start, and the dropped ones had not."""
    history = state.history
    forgotten = state.forgotten
    is_used = placement.is_learned | (placement.status == NO_Y)
    both = history.as_given(np.arange(len(history))) + rows
    both.details["number"][: len(history)] = _closed_up(
        history.details["number"], np.sort(history.details["number"][dropped])
    )
    # A row takes the place of the one that it replaces, which decides the order where there is no time.
    takes_over = placement.is_learned & _is_in_history(state, placement.replaced)
    kept = np.arange(len(history))
    kept[placement.replaced[takes_over]] = len(history) + np.flatnonzero(takes_over)
    sources = np.append(np.delete(kept, dropped), len(history) + np.flatnonzero(is_used & ~takes_over))
    sources = sources[time_order(both[sources], state.shown(both.y[sources]), state.schema)]
    merged = both[sources]
    if np.isnan(merged.y).all():
        raise ValueError("that would leave the model with no rows. Nothing was changed. Fit a new one instead")

    fit_rows = _rows_of_the_fit(state, rows, placement.is_learned & ~takes_over, dropped)
    features = merged.X.shape[1]
    means = RunningMeans.of_nothing(features).fill(merged.X, ~np.isnan(merged.y), Dates.of(merged.times).firsts)
    template = replace(state.model, feature_order=order_by_name(state.feature_names, features))
    models = []
    forecasts = []
    is_old = sources < len(history)
    for k in range(1 if state.classes is None else state.classes.models):
        if k:  # the rows hold the first model's forecasts
            merged.details["prediction"][is_old] = _past_predictions(state, k)[sources[is_old]]
        fresh = template.restarted(fit_rows)
        found = _predict_and_learn(fresh, state.rows_for(k, merged), resources)
        in_order = np.flatnonzero(~is_old)[np.argsort(sources[~is_old])]
        forecasts.append(_spread_over(is_used, Forecasts(found.predictions[in_order], found.quantiles[in_order])))
        counts = RowCounts(*(count + forgotten for count in fresh.rows_at))
        models.append(replace(fresh, rows_at=counts, fit_rows=fit_rows + forgotten if fit_rows else 0))
    return Learned(replace(state, models=tuple(models), means=state.means and means), forecasts, 0)


def _rows_of_the_fit(state: State, rows: Batch, is_added: np.ndarray, dropped: np.ndarray) -> int:
    """Among the remembered ones. A `fit` takes in the new rows of its own dates."""
    fit_rows = max(state.model.fit_rows - state.forgotten, 0)
    if not fit_rows or not len(state.history):
        return fit_rows
    late = np.count_nonzero(is_added & (rows.times <= state.history.details["time"][fit_rows - 1]))
    return fit_rows + int(late) - int(np.count_nonzero(dropped < fit_rows))


def _past_predictions(state: State, k: int) -> np.ndarray:
    """Those of model k, for the rows in the first model's order. NaN if it is the model of a new class."""
    numbers = state.history.details["number"]
    if k >= len(state.models):
        return np.full(len(numbers), np.nan)
    details = state.models[k].history.details
    order = np.argsort(details["number"])
    return details["prediction"][order[details["number"][order].searchsorted(numbers).clip(max=len(order) - 1)]]


def remembered_forecasts(state: State) -> TaskResult:
    """What was predicted for each remembered row when it was first learned."""
    details = state.history.details
    predictions = state.combined([_past_predictions(state, k) for k in range(len(state.models))])
    intervals = np.column_stack([details["lower"], details["upper"]]) if state.classes is None else None
    return TaskResult(predictions, np.nan, intervals, rows=details["number"].copy())


def result_of(learned: Learned, placement: Placement, rows: Batch, earlier_y: np.ndarray) -> TaskResult:
    """For the rows in the order of learning."""
    state = learned.state
    is_learned = placement.is_learned
    numbers = rows.details["number"]
    predictions = state.combined([one.predictions for one in learned.forecasts])
    y = state.shown(rows.y)[is_learned]
    if predictions.ndim == 1:
        losses = state.model.likelihood.losses(predictions[is_learned], y)
    else:
        losses = row_losses(predictions[is_learned, y.astype(int)], np.ones(len(y)), log_loss=True)
    loss = float(losses.sum()) / len(losses) if len(losses) else np.nan
    result = TaskResult(predictions, loss, status=placement.status, rows=numbers, earlier_y=earlier_y)
    if state.classes is not None:
        return result
    outliers = state.history.details["number"][state.model.set_aside(learned.first_changed)]
    set_aside = np.flatnonzero(np.isin(numbers, outliers)) if len(outliers) else outliers
    return replace(result, intervals=learned.forecasts[0].quantiles, set_aside=set_aside)


def as_given(result: TaskResult, order: np.ndarray) -> TaskResult:
    """For the rows as they were given, which were learned in this order."""
    places = np.argsort(order)
    names = ("predictions", "intervals", "status", "rows", "earlier_y")
    parts: dict[str, Any] = {name: part[places] for name in names if (part := getattr(result, name)) is not None}
    return replace(result, **parts, set_aside=None if result.set_aside is None else np.sort(order[result.set_aside]))


def _no_forecasts(rows: int) -> Forecasts:
    return Forecasts(np.full(rows, np.nan), np.full((rows, len(ENDS)), np.nan))


def _spread_over(is_used: np.ndarray, found: Forecasts) -> Forecasts:
    forecasts = _no_forecasts(len(is_used))
    forecasts.predictions[is_used], forecasts.quantiles[is_used] = found
    return forecasts


def _predict_and_learn(model: Model, rows: Batch, resources: Resources) -> Forecasts:
    """A row whose y is NaN is only predicted. Before any row is learned, it gets the blind guess and no interval."""
    known = ~np.isnan(rows.y)
    if len(rows) and known.all():
        return model.learn(rows, resources)
    out = _no_forecasts(len(rows))
    for first, end in pairwise([0, *(np.flatnonzero(np.diff(known)) + 1), len(rows)] if len(rows) else ()):
        run = slice(first, end)
        if known[first]:
            out.predictions[run], out.quantiles[run] = model.learn(rows[run], resources)
        elif not model.rows_at.now:
            out.predictions[run] = model.likelihood.mean(np.zeros(1))
        elif end == len(rows):  # the future, as a rule
            out.predictions[run], out.quantiles[run] = distances.forecast(model, rows[run], ENDS, resources)
        else:
            out.predictions[run], out.quantiles[run] = model.predict(rows[run])
    return out
