"""A call's rows, checked and placed, before any of them is learned; and what the user is told afterwards."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ewa.estimators.checks import named_rows, warn
from ewa.estimators.known_rows import KnownRows
from ewa.estimators.learning import number_rows
from ewa.estimators.ordering import check_for_a_leap, time_order
from ewa.estimators.placing import REPLACED, TOO_OLD, UNCHANGED, Placement, Rules, place
from ewa.estimators.reader import InputRows
from ewa.estimators.repeats import with_table
from ewa.estimators.state import State
from ewa.model.history import NONE, Batch
from ewa.results import TaskResult
from ewa.tables.matching import spelling

_BLOCK_SECONDS = 0.3  # between two looks at the clock. A block's own cost, a few milliseconds, is then about 1%
_FIRST_BLOCK = 16  # rows
_RECENT_WEIGHTS = 100  # that show the scale of the learned weights


class Lesson(NamedTuple):
    """All but `given` are in the order of learning."""

    state: State  # that is to learn, with room for the rows' new levels and classes
    given: InputRows
    order: np.ndarray  # the rows' positions as they were given
    rows: Batch
    placement: Placement
    earlier_y: np.ndarray  # of the rows that they replace


def prepared(state: State, given: InputRows, y: np.ndarray, rules: Rules, *, allow_gap: bool) -> Lesson:
    """`y` is as users see it. This raises whatever the call can be refused for, and changes nothing."""
    history = state.history
    rows = given.as_batch(y, history.latest_time if len(history) else 0.0, history.ids.shape[1])
    order = time_order(rows, y, state.schema)
    if given.times is not None:
        rows = rows[order]
    if state.classes is not None:
        classes = state.classes.with_codes(rows.y)
        state = replace(state, classes=classes)
        rows = replace(rows, y=classes.coded(rows.y))
    rows.details["target"] = rows.y

    def name_of(row: int) -> str:
        return given.name_of(int(order[row]))

    placement = place(state, rows, rules, name_of)
    if not (placement.weights.any() or (placement.status == REPLACED).any() or (len(history) and state.schema)):
        raise ValueError("sample_weight is zero in every row, so there is nothing to learn")
    earlier_y = np.full(len(rows), np.nan)
    replaces = placement.replaced != NONE
    if state.schema is not None:
        known = KnownRows(history, state.left_out, state.schema)
        has_y = np.flatnonzero(~np.isnan(rows.y))
        if state.schema.time and not allow_gap:
            check_for_a_leap(history, np.where(placement.is_learned, rows.times, np.nan), state.schema, name_of)
        if replaces.any():
            earlier_y[replaces] = state.shown(known.at(placement.replaced[replaces]).y)
        if rules.is_table and (placement.status[has_y] != UNCHANGED).any() and _may_hold_events(state, rows):
            state = replace(state, tables=with_table(state.tables, known, rows[has_y]))
    rows.details["weight"] = placement.weights
    number_rows(state, rows, placement)
    return Lesson(state, given, order, rows, placement, earlier_y)


def _may_hold_events(state: State, rows: Batch) -> bool:
    """False where each task has one row at each time so far. No hash of such a table will be asked for."""
    if not rows.details["is_dated"].all() or not state.history.elapsed.all():
        return True
    times = rows.details["time"].tolist()
    labels = rows.labels
    return len(set(zip(times, labels, strict=True))) < len(rows) or times[0] <= state.history.latest_time


def blocks(lesson: Lesson) -> Iterator[slice]:
    """Runs of whole dates that take about the same time each, however wide the table is.

    The first holds all the rows that may make the model learn its own again.
    """
    rows = lesson.rows
    first = 0
    size = _FIRST_BLOCK
    times = np.arange(len(rows)) if lesson.given.times is None else rows.details["time"]
    is_past = (rows.times <= lesson.state.history.latest_time) | (lesson.placement.replaced != NONE)
    past = int(np.flatnonzero(is_past).max(initial=-1)) + 1
    while first < len(rows):
        last = min(max(first + size, past), len(rows)) - 1
        start = time.monotonic()
        block = slice(first, int(times.searchsorted(times[last], "right")))
        yield block
        first = block.stop
        size = 2 * size if time.monotonic() - start < _BLOCK_SECONDS else max(size // 2, 1)


def warn_of_passed_over_rows(lesson: Lesson) -> None:
    placement = lesson.placement

    def warn_of(flags: np.ndarray, what: str, advice: str = "") -> None:
        if flags.any():
            warn(f"{what}: {lesson.given.names_of(np.sort(lesson.order[flags]))}{advice}")

    as_events = ". If they are further events, give key=None in Python, or --key none or --again"
    warn_of(placement.is_copy, "copies of another line of the table count once", as_events)
    warn_of(placement.is_repeat, "rows that the model has already learned are passed over", as_events)
    warn_of(
        placement.may_repeat,
        "rows that are just like earlier ones are learned as further events",
        ". If they were sent twice, remove them",
    )
    warn_of(placement.is_stray, "rows that have the key of another, but other values, are learned beside it")
    warn_of(placement.status == TOO_OLD, "rows from before all that half_life has kept are too old to learn")


def warn_of_missing_weights(lesson: Lesson) -> None:
    weights = lesson.state.history.details["weight"][-_RECENT_WEIGHTS:]
    if lesson.given.weights is None and len(weights) and not weights.min() <= 1 <= weights.max():
        warn(f"rows with no sample_weight have the weight 1, beside learned ones of about {np.median(weights):.3g}")


def warn_of_replaced_rows(lesson: Lesson) -> None:
    rows = lesson.rows
    schema = lesson.state.schema
    replaced = np.flatnonzero(lesson.placement.status == REPLACED)
    if not len(replaced):
        return
    assert schema is not None

    def described(row: int) -> str:
        facts = [] if rows.labels[row] is None else [spelling(rows.labels[row])]
        facts += schema.shown_times(rows.times[[row]]).astype(str).tolist() if rows.details["is_dated"][row] else []
        facts += [f"whose y was {lesson.earlier_y[row]:g}"] if lesson.state.classes is None else []
        return f"{lesson.given.name_of(int(lesson.order[row]))} ({', '.join(facts)})"

    warn(f"rows replaced learned ones: {len(replaced):,} of {len(rows):,}, namely {named_rows(replaced, described)}")


def warn_of_outliers(result: TaskResult, lesson: Lesson) -> None:
    if result.set_aside is not None and len(result.set_aside):
        y = lesson.rows.y[np.argsort(lesson.order)]
        named = named_rows(result.set_aside, lambda row: f"{row} (y = {y[row]:g})")
        warn(
            f"a y far from its forecast was set aside: row{'s' * (len(result.set_aside) > 1)} {named}. A change that "
            "lasts is still followed, and so are large values that keep coming. describe().set_aside lists them all"
        )
