"""The report of a run. What a manager needs comes first, and the model's insides last."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ewa import plots
from ewa.report import accuracy, links
from ewa.report.drivers import drivers
from ewa.report.rendering import FULL, HALF, picture, write_page
from ewa.scores import Record

# How many of each a reader takes in.
_WORST_TASKS = 10
_DRAWN_TASKS = 2
_LISTED_DRIVERS = 15
_DRAWN_DRIVERS = 4
_WRONG_ROWS = 50
_CLASSES = 6  # of more than two, the commonest get their own parts


class Subject(NamedTuple):
    """What is forecast: y, or the probability of a class."""

    model: Any
    name: str
    of_class: int = 1
    sign: float = 1.0  # that turns the model's effects into this class's


def write_report(
    path: Path, title: str, estimators: list[Any], schema: Any, record: Record, sampler: Any = None
) -> None:
    """`record` has each row that was learned. There is one estimator; or, for more than two classes, one for each."""
    described = estimators[0].describe()
    outliers = described.set_aside.index.to_numpy()
    judged = record.only(np.delete(np.arange(len(record.y)), outliers)).learned()
    subjects = _subjects(estimators, schema, judged)
    write_page(
        path,
        "page.html.jinja",
        title=title,
        sampler=sampler,
        description=schema.describe(),
        target=schema.target,
        rows=len(record.y),
        tasks=len(described.task_rows),
        log_loss=record.log_loss,
        scores=_scores(judged, subjects) if len(judged.scored) else None,
        wrong=_wrong_rows(record, described.set_aside),
        wrong_count=len(outliers),
        parts=[_part(subject, len(estimators) == 1) for subject in subjects],
        most_tasks=links.MOST_TASKS,
        panels=links.link_panels(estimators[0], described.task_rows) if len(estimators) == 1 else None,
        size=(links.WIDTH, links.HEIGHT),
    )


def _subjects(estimators: list[Any], schema: Any, record: Record) -> list[Subject]:
    if not schema.classes:
        return [Subject(estimators[0], schema.target)]
    if len(estimators) == 1:
        is_last = not isinstance(estimators[0].classes_[1], str) or estimators[0].classes_[1] == schema.classes[1]
        return [Subject(estimators[0], f"P({schema.classes[1]})", sign=1.0 if is_last else -1.0)]
    commonest = np.argsort(-np.bincount(record.y.astype(int), minlength=len(estimators)), kind="stable")[:_CLASSES]
    return [Subject(estimators[k], f"P({schema.classes[k]})", k) for k in commonest]


def _scores(record: Record, subjects: list[Subject]) -> dict[str, Any]:
    settled = record.past_the_start()
    overall = accuracy.overall(settled)
    tasks = accuracy.by_task(settled)
    unit = subjects[0].name
    of_class = subjects[0].of_class
    width = FULL if len(subjects) == 1 else HALF
    drawn = tasks[:_DRAWN_TASKS] if len(tasks) > 1 else tasks[:0]
    checks = {"Learning curve": picture(partial(plots.losses_so_far, record))}
    y = record.y[record.scored]
    predictions = record.predictions[record.scored]
    if predictions.ndim == 1:
        checks["Calibration: honest forecasts lie on the line"] = picture(partial(plots.calibration, y, predictions))
    if record.intervals is not None:
        checks["The 90% intervals"] = picture(partial(plots.coverage, y, record.intervals[record.scored]))
    return {
        "overall": list(overall.itertuples()),
        "gain": float(accuracy.gain(*overall.error.iloc[:2])),
        "coverage": settled.figures()["coverage"],
        "rows": len(settled.scored),
        "first_rows": len(record.y) - len(settled.scored),
        "distance": record.distance,
        "ahead": int((tasks.gain > 0).sum()),
        "tasks": list(tasks[: links.MOST_TASKS].itertuples()),
        "task_count": len(tasks),
        "worst": _WORST_TASKS,
        "over_time": [
            picture(partial(accuracy.over_time, settled, one.name, None, one.of_class), width=width) for one in subjects
        ],
        "worst_over_time": [
            (task.name, picture(partial(accuracy.over_time, settled, unit, task.Index, of_class), height=2.8))
            for task in drawn.itertuples()
        ],
        "checks": checks,
    }


def _part(subject: Subject, alone: bool) -> dict[str, Any]:
    model = subject.model
    unit = subject.name
    described = model.describe()
    found = drivers(model, subject.sign)
    drawn = [driver for driver in found if driver.size][: _DRAWN_DRIVERS if alone else _DRAWN_DRIVERS // 2]
    part = {
        "unit": unit,
        "drivers": found[:_LISTED_DRIVERS],
        "more_drivers": max(len(found) - _LISTED_DRIVERS, 0),
        "effects": [(driver.name, picture(partial(driver.draw, unit), height=2.8)) for driver in drawn],
        "structures": list(described.structures.itertuples()),
        "index_structure": described.index_structure,
        "share": described.structures.weight[described.index_structure],
        "index": picture(partial(plots.index, model), height=max(3.4, 0.8 + 0.2 * min(len(described.features), 25))),
    }
    return part | {"health": None if described.particles is None else picture(partial(plots.sampler_health, model))}


def _wrong_rows(record: Record, set_aside: pd.DataFrame) -> list[Any]:
    """The furthest off first."""
    rows = set_aside.index.to_numpy()
    if not len(rows):
        return []
    dates = pd.Series(np.full(len(rows), np.datetime64("NaT", "s")) if record.dates is None else record.dates[rows])
    table = set_aside.assign(forecast=record.predictions[rows], date=dates.astype(str).where(dates.notna(), "").array)
    order = np.argsort(-np.abs(table.y - table.forecast).to_numpy(), kind="stable")
    return list(table.iloc[order[:_WRONG_ROWS]].itertuples())
