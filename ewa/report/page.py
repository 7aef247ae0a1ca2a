"""report.html: one file that fetches nothing. What a manager needs comes first, and the model's insides last."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from ewa import plots
from ewa.report import accuracy, links
from ewa.report.drivers import drivers
from ewa.scores import Record
from ewa.tables.messages import printable
from samplers.storage.atomic import atomic_file

# How many of each a reader takes in.
_WORST_TASKS, _DRAWN_TASKS = 10, 2
_LISTED_DRIVERS, _DRAWN_DRIVERS = 15, 4
_WRONG_ROWS = 50
_CLASSES = 6  # of more than two, the commonest get their own parts
_HALF, _FULL = 5.4, 11.0  # a picture's width in inches


class Subject(NamedTuple):
    """What is forecast: y, or the probability of a class."""

    model: Any
    name: str
    of_class: int = 1
    sign: float = 1.0  # that turns the model's effects into this class's


def write_report(path: Path, title: str, estimators: list[Any], schema: Any, record: Record) -> None:
    """`record` has each row that was learned. There is one estimator; or, for more than two classes, one for each."""
    described = estimators[0].describe()
    wild = described.set_aside.index.to_numpy()
    judged = record.only(np.delete(np.arange(len(record.y)), wild)).learned()
    subjects = _subjects(estimators, schema, judged)
    templates = Environment(loader=PackageLoader("ewa.report", "."), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"figure": _figure, "printable": lambda text: printable(str(text))}
    page = templates.get_template("page.html.jinja").generate(
        title=title,
        description=schema.describe(),
        target=schema.target,
        rows=len(record.y),
        tasks=len(described.task_rows),
        log_loss=record.log_loss,
        scores=_scores(judged, subjects) if len(judged.scored) else None,
        wrong=_wrong_rows(record, described.set_aside),
        wrong_count=len(wild),
        parts=[_part(subject, len(estimators) == 1) for subject in subjects],
        most_tasks=links.MOST_TASKS,
        panels=links.link_panels(estimators[0], described.task_rows) if len(estimators) == 1 else None,
        size=(links.WIDTH, links.HEIGHT),
    )
    with atomic_file(path, text=True) as stream:
        stream.writelines(page)


def _subjects(estimators: list[Any], schema: Any, record: Record) -> list[Subject]:
    if not schema.classes:
        return [Subject(estimators[0], schema.target)]
    if len(estimators) == 1:
        is_last = not isinstance(estimators[0].classes_[1], str) or estimators[0].classes_[1] == schema.classes[1]
        return [Subject(estimators[0], f"P({schema.classes[1]})", sign=1.0 if is_last else -1.0)]
    commonest = np.argsort(-np.bincount(record.y.astype(int), minlength=len(estimators)), kind="stable")[:_CLASSES]
    return [Subject(estimators[k], f"P({schema.classes[k]})", k) for k in commonest]


def _scores(record: Record, subjects: list[Subject]) -> dict[str, Any]:
    overall, tasks = accuracy.overall(record), accuracy.by_task(record)
    unit, of_class = subjects[0].name, subjects[0].of_class
    width = _FULL if len(subjects) == 1 else _HALF
    drawn = tasks[:_DRAWN_TASKS] if len(tasks) > 1 else tasks[:0]
    checks = {"Learning curve": _picture(partial(plots.losses_so_far, record))}
    y, predictions = record.y[record.scored], record.predictions[record.scored]
    if predictions.ndim == 1:
        checks["Calibration: honest forecasts lie on the line"] = _picture(partial(plots.calibration, y, predictions))
    if record.intervals is not None:
        checks["The 90% intervals"] = _picture(partial(plots.coverage, y, record.intervals[record.scored]))
    return {
        "overall": list(overall.itertuples()),
        "gain": float(accuracy.gain(*overall.error.iloc[:2])),
        "coverage": record.figures()["coverage"],
        "rows": len(record.scored),
        "ahead": int((tasks.gain > 0).sum()),
        "tasks": list(tasks[: links.MOST_TASKS].itertuples()),
        "task_count": len(tasks),
        "worst": _WORST_TASKS,
        "over_time": [
            _picture(partial(accuracy.over_time, record, one.name, None, one.of_class), width=width) for one in subjects
        ],
        "worst_over_time": [
            (task.name, _picture(partial(accuracy.over_time, record, unit, task.Index, of_class), height=2.8))
            for task in drawn.itertuples()
        ],
        "checks": checks,
    }


def _part(subject: Subject, alone: bool) -> dict[str, Any]:
    model, unit = subject.model, subject.name
    described, found = model.describe(), drivers(model, subject.sign)
    drawn = [driver for driver in found if driver.size][: _DRAWN_DRIVERS if alone else _DRAWN_DRIVERS // 2]
    part = {
        "unit": unit,
        "drivers": found[:_LISTED_DRIVERS],
        "more_drivers": max(len(found) - _LISTED_DRIVERS, 0),
        "effects": [(driver.name, _picture(partial(driver.draw, unit), height=2.8)) for driver in drawn],
        "structures": list(described.structures.itertuples()),
        "index_structure": described.index_structure,
        "share": described.structures.weight[described.index_structure],
        "index": _picture(partial(plots.index, model), height=max(3.4, 0.8 + 0.2 * min(model.n_features_in_, 25))),
    }
    return part | {"health": None if described.particles is None else _picture(partial(plots.sampler_health, model))}


def _wrong_rows(record: Record, set_aside: pd.DataFrame) -> list[Any]:
    """The furthest off first."""
    rows = set_aside.index.to_numpy()
    if not len(rows):
        return []
    dates = pd.Series(np.full(len(rows), np.datetime64("NaT", "s")) if record.dates is None else record.dates[rows])
    table = set_aside.assign(forecast=record.predictions[rows], date=dates.astype(str).where(dates.notna(), "").array)
    order = np.argsort(-np.abs(table.y - table.forecast).to_numpy(), kind="stable")
    return list(table.iloc[order[:_WRONG_ROWS]].itertuples())


def _figure(value: float) -> str:
    if not np.isfinite(value):
        return "n/a"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def _picture(draw: Callable[..., Any], *, width: float = _HALF, height: float = 3.4) -> str:
    """As the address of an SVG image, in which nothing can run. Text is left to the browser's fonts."""
    figure, buffer = Figure(figsize=(width, height), layout="constrained"), io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ewa"}), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of glyphs that Matplotlib's own font lacks
        ax = figure.subplots()
        ax.spines[["top", "right"]].set_visible(False)
        draw(ax=ax)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
