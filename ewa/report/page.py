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
from ewa.scores import Record
from ewa.storage.atomic import atomic_file
from ewa.tables.messages import printable

# These keep the page to a few megabytes, which a browser opens at once.
MOST_TASKS = 2000
_DOTS_IN_ALL, _DOTS_A_PANEL = 60_000, 400
_POINTS_A_CURVE = 30
_WIDTH, _HEIGHT = 400, 250  # of a link's panel


def write_report(path: Path, title: str, description: str, model: Any, record: Record) -> None:
    """`record` holds the rows that have a y."""
    y, predictions, tasks, intervals, log_loss = record
    pictures = {
        "curve": _picture(partial(plots.learning_curve, y, predictions, tasks, log_loss=log_loss)),
        "index": _picture(partial(plots.index, model), max(3.4, 0.8 + 0.2 * min(model.n_features_in_, 25))),
        "calibration": _picture(partial(plots.calibration, y, predictions)),
        "health": _picture(partial(plots.sampler_health, model)),
    }
    if intervals is not None:
        pictures["coverage"] = _picture(partial(plots.coverage, y, intervals))
    described = model.describe()
    templates = Environment(loader=PackageLoader("ewa.report", "."), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("page.html.jinja").generate(
        title=printable(title),
        description=description,
        rows=len(y),
        tasks=len(described.task_rows),
        most_tasks=MOST_TASKS,
        log_loss=log_loss,
        figures=record.figures(),
        structures=list(described.structures.itertuples()),
        pictures=pictures,
        panels=_panels(model, described.task_rows),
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


def _panels(model: Any, task_rows: dict[Any, int]) -> Iterator[dict[str, Any]]:
    """Thousands of Matplotlib axes would take minutes, so the links are drawn as plain SVG paths."""
    largest = set(sorted(task_rows, key=lambda label: -task_rows[label])[:MOST_TASKS])
    chosen = [label for label in task_rows if label in largest]
    dots = min(_DOTS_IN_ALL // len(chosen), _DOTS_A_PANEL)
    for label, link in zip(chosen, model.links(chosen, _POINTS_A_CURVE), strict=True):
        yield {
            "name": "all rows" if label is None else printable(str(label)),
            "rows": len(link.y),
            **_paths(link, dots),
        }


def _paths(link: Any, dots: int) -> dict[str, Any]:
    (left, right), values = np.sort(link.grid[[0, -1]]), np.concatenate([link.y, link.lower, link.upper])
    bottom, top = values.min(), values.max()

    def points(x: np.ndarray, y: np.ndarray) -> list[str]:
        across, up = (x - left) / (right - left), (y - bottom) / ((top - bottom) or 1.0)
        return [
            f"{6 + a * (_WIDTH - 12):.0f} {_HEIGHT - 6 - b * (_HEIGHT - 12):.0f}"
            for a, b in zip(across, up, strict=True)
        ]

    shown = slice(None, None, -(-len(link.y) // dots))
    return {
        "band": "M" + "L".join(points(link.grid, link.lower) + points(link.grid, link.upper)[::-1]) + "Z",
        "line": "M" + "L".join(points(link.grid, link.mean)),
        "dots": "".join(f"M{point}h0" for point in points(link.indices[shown], link.y[shown])),
        "ranges": f"index {left:.1f} to {right:.1f}, y {bottom:.3g} to {top:.3g}",
    }
