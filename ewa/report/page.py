"""report.html: one file that fetches nothing."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from ewa import plots
from ewa.model.history import COUNT
from ewa.model.readout import Link
from ewa.model.structure import FORMS
from ewa.scores import Record
from ewa.storage.atomic import atomic_file
from ewa.tables.messages import printable

MOST_TASKS = 2000
_DOTS_IN_ALL = 60_000
_WIDTH, _HEIGHT = 400, 250  # of a link's panel


def write_report(path: Path, title: str, description: str, model: Any, record: Record) -> None:
    """`record` holds the rows that have a y."""
    y, predictions, tasks, half_widths, log_loss = record
    pictures = {
        "curve": _picture(partial(plots.learning_curve, y, predictions, tasks, log_loss=log_loss)),
        "index": _picture(partial(plots.index, model), max(3.4, 0.8 + 0.2 * min(model.n_features_in_, 25))),
        "calibration": _picture(partial(plots.calibration, y, predictions)),
        "health": _picture(partial(plots.sampler_health, model)),
    }
    if half_widths is not None:
        intervals = np.column_stack([predictions - half_widths, predictions + half_widths])
        pictures["coverage"] = _picture(partial(plots.coverage, y, intervals))
    history, weights = model._engine.history, model.structure_weights_
    templates = Environment(loader=PackageLoader("ewa.report", "."), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("page.html.jinja").generate(
        title=printable(title),
        description=description,
        rows=len(y),
        tasks=len(history.codes),
        most_tasks=MOST_TASKS,
        log_loss=log_loss,
        figures=record.figures(),
        structures=[
            (name, weights[name], FORMS[name].description) for name in sorted(weights, key=lambda k: -weights[k])
        ],
        pictures=pictures,
        panels=_panels(model),
        size=(_WIDTH, _HEIGHT),
    )
    with atomic_file(path, text=True) as stream:
        stream.writelines(page)


def _picture(draw: Callable[..., Any], height: float = 3.4) -> str:
    """As the address of an SVG image, in which nothing can run. Text is left to the browser's fonts."""
    figure, buffer = Figure(figsize=(5.4, height), layout="constrained"), io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ewa"}), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of glyphs that Matplotlib's own font lacks
        draw(ax=figure.subplots())
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _panels(model: Any) -> Iterator[dict[str, Any]]:
    """Thousands of Matplotlib axes would take minutes, so the links are drawn as plain SVG paths."""
    history = model._engine.history
    codes = np.sort(np.argsort(-history.tasks.values[:, COUNT], kind="stable")[:MOST_TASKS])
    labels, dots = list(history.codes), min(_DOTS_IN_ALL // len(codes), 400)
    chosen = [labels[code] for code in codes]
    for label, link in zip(chosen, model._links(chosen, 30), strict=True):
        yield {
            "name": "all rows" if label is None else printable(str(label)),
            "rows": len(link.y),
            **_paths(link, dots),
        }


def _paths(link: Link, dots: int) -> dict[str, Any]:
    (left, right), values = np.sort(link.grid[[0, -1]]), np.concatenate([link.y, link.low, link.high])
    bottom, top = values.min(), values.max()

    def points(x: np.ndarray, y: np.ndarray) -> list[str]:
        across, up = (x - left) / (right - left), (y - bottom) / ((top - bottom) or 1.0)
        return [
            f"{6 + a * (_WIDTH - 12):.0f} {_HEIGHT - 6 - b * (_HEIGHT - 12):.0f}"
            for a, b in zip(across, up, strict=True)
        ]

    shown = slice(None, None, -(-len(link.y) // dots))
    return {
        "band": "M" + "L".join(points(link.grid, link.low) + points(link.grid, link.high)[::-1]) + "Z",
        "line": "M" + "L".join(points(link.grid, link.mean)),
        "dots": "".join(f"M{point}h0" for point in points(link.indices[shown], link.y[shown])),
        "ranges": f"index {left:.1f} to {right:.1f}, y {bottom:.3g} to {top:.3g}",
    }
