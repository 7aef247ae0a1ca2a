"""Intervals beyond a task's next row, checked against the model's own past errors at the same distance.

The filter's variance grows with the distance as its drift says. Real series also have momentum, trends that bend and
shocks in common. So the first time that a far interval is asked for, a twin of the model learns the remembered rows
again, and forecasts the later ones from several origins. Its errors, in units of its own 90% intervals, then set the
width at each distance. The twin sees the rows up to the last refresh, so the result does not depend on when it is made.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ewa.model.clock import Dates
from ewa.model.fitting.index_search import Resources
from ewa.model.history import Batch
from ewa.model.model import Forecasts, Model

_LEVELS = np.array([0.05, 0.5, 0.95])
_MASSES = np.array([0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98])  # of the central intervals whose widths are measured
_GAUSSIAN = ndtri(0.5 + _MASSES / 2) / ndtri(_LEVELS[-1])  # those widths, over that of the 90% interval
_FIRST_ORIGIN = 0.5  # the share of the rows before it. Earlier errors come from a much poorer model
_ORIGINS = 24
_MOST_ROWS = 30_000  # that the twin learns, which takes a second or two
_FEWEST_TASKS = 20  # that it keeps of a larger table, even if it then has only their latest rows
_ROWS_A_DISTANCE = 400  # that are forecast from one origin, for each doubling of the distance
_LAST_STRETCH = 1.4  # from the middle of the last doubling to its end
_FEWEST_ERRORS = 10  # at one distance, from which a width is read
_PRIOR_ERRORS = 10.0  # independent errors that the filter's own width counts for, against a narrower one
_RANDOM_STREAM = 2  # keeps these draws apart from the others that the same seed and row count give


class Widths(NamedTuple):
    log_distances: np.ndarray  # in increasing order
    factors: np.ndarray  # (distances, masses), by which the sides of the filter's 90% interval are multiplied

    def at(self, distances: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """(distances, levels). Beyond the largest mass the factors go on as a Gaussian's do.

        Beyond the longest distance that was checked, they grow as a random walk's spread does.
        """
        places = np.abs(ndtri(levels)) / ndtri(_LEVELS[-1])
        by_level = np.array([np.interp(places, [0, *_GAUSSIAN], [0, *row]) for row in self.factors])
        by_level *= np.maximum(places / _GAUSSIAN[-1], 1.0)
        logs = np.log(distances)
        unchecked = np.maximum(logs - self.log_distances[-1] - np.log(_LAST_STRETCH), 0.0)
        factors = np.column_stack([np.interp(logs, self.log_distances, column) for column in by_level.T])
        return factors * np.exp(unchecked / 2)[:, None]


def forecast(model: Model, rows: Batch, levels: np.ndarray, resources: Resources) -> Forecasts:
    """`Model.predict`, with checked quantiles for the rows that lie further ahead than a task's next usually does."""
    found = model.predict(rows, levels)
    if not (len(levels) and model.clock.step):
        return found
    distances = _distances(model, rows)
    far = np.flatnonzero(distances > model.clock.next_row)
    if len(far) and model.far_widths is None:
        model.far_widths = _measured_widths(model, resources)
    if len(far) and len(model.far_widths.log_distances):
        lower, median, upper = model.predict(rows[far], _LEVELS).quantiles.T[..., None]
        sides = np.where(levels < 0.5, lower, upper) - median
        found.quantiles[far] = np.maximum(median + sides * model.far_widths.at(distances[far], levels), model.floor)
    return found


def _distances(model: Model, rows: Batch) -> np.ndarray:
    return model.history.time_since_last_row(model.history.codes_of(rows.labels), rows.times)


def _doublings(model: Model, distances: np.ndarray) -> np.ndarray:
    """How often the usual time to a task's next row doubles within each distance."""
    return np.floor(np.log2(distances / model.clock.next_row))


def _measured_widths(model: Model, resources: Resources) -> Widths:
    distances, errors, tasks, times = _past_errors(model, resources)
    doublings = _doublings(model, distances)
    log_distances = []
    factors = []
    for doubling in np.unique(doublings):
        chosen = doublings == doubling
        if chosen.sum() < _FEWEST_ERRORS:
            continue
        distance = np.exp(np.log(distances[chosen]).mean())
        independent = _independent_errors(errors[chosen], tasks[chosen], times[chosen] // distance)
        # Few errors understate a quantile, so up to half the tail is added.
        measured = np.quantile(errors[chosen], np.minimum(_MASSES * (1 + 1 / independent), (1 + _MASSES) / 2))
        credit = independent / (independent + _PRIOR_ERRORS)
        factors.append(np.maximum(measured, credit * measured + (1 - credit) * _GAUSSIAN))
        log_distances.append(np.log(distance))
    return Widths(np.array(log_distances), np.array(factors))


def _independent_errors(errors: np.ndarray, tasks: np.ndarray, stretches: np.ndarray) -> float:
    """How many independent errors these are worth, by the method of batch means.

    A batch is a stretch of one task, within which forecasts overlap. If they share their error, it is worth one.
    If most of it is each row's own noise, it is worth many. One imagined batch of the first kind keeps this cautious.
    """
    batches = np.unique(np.column_stack([tasks, stretches]), axis=0, return_inverse=True)[1].ravel()
    sizes = np.bincount(batches)
    ranks = errors.argsort().argsort()  # which an outlier does not sway
    means = np.bincount(batches, ranks) / sizes
    between = np.average((means - ranks.mean()) ** 2, weights=sizes)
    return len(sizes) / min(between / ranks.var() + 1 / len(sizes), 1.0)


def _past_errors(model: Model, resources: Resources) -> np.ndarray:
    """Each forecast's distance, its error over its side of the 90% interval, its task's code, and its row's time."""
    rng = np.random.default_rng([model.seed, model.rows_at.refresh, _RANDOM_STREAM])
    rows = _affordable_rows(model, rng)
    places = (np.linspace(_FIRST_ORIGIN, 1, _ORIGINS, endpoint=False) * len(rows)).astype(int)
    origins = np.unique(Dates.of(rows.times).firsts[places])
    origins = origins[origins > 0]
    found = [np.empty((4, 0))]
    learned = 0
    twin = model.restarted(fit_rows=int(origins[0]) if len(origins) else 0)
    for origin in origins.tolist():
        twin.learn(rows[learned:origin], resources)
        learned = origin
        later = rows[origin:]
        distances = _distances(twin, later)
        far = rng.permutation(np.flatnonzero(distances > model.clock.next_row))
        doublings = _doublings(model, distances[far])
        far = np.concatenate([far[:0], *(far[doublings == one][:_ROWS_A_DISTANCE] for one in np.unique(doublings))])
        asked = later[far]
        lower, median, upper = twin.predict(asked, _LEVELS).quantiles.T
        sides = np.where(asked.y < median, median - lower, upper - median)
        errors = np.divide(np.abs(asked.y - median), sides, out=np.zeros(len(far)), where=sides > 0)
        entries = np.array([distances[far], errors, twin.history.codes_of(asked.labels), asked.times])
        found.append(entries[:, ~twin.is_closed(asked)])
    return np.hstack(found)


def _affordable_rows(model: Model, rng: np.random.Generator) -> Batch:
    """Those up to the last refresh; or of a large table, the latest rows of some tasks."""
    tasks = model.history.tasks[: model.refreshed_rows]
    count = int(tasks.max()) + 1
    kept = rng.permutation(count) < max(count * _MOST_ROWS / len(tasks), _FEWEST_TASKS)
    return model.history.batch(np.flatnonzero(kept[tasks])[-_MOST_ROWS:])
