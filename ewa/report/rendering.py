"""A report as one HTML file that fetches nothing."""

import base64
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from ewa.tables.messages import printable
from samplers.storage.atomic import atomic_file

HALF, FULL = 5.4, 11.0  # a picture's width in inches


def write_page(path: Path, template: str, **values: Any) -> None:
    templates = Environment(loader=PackageLoader("ewa.report", "."), autoescape=True, undefined=StrictUndefined)
    templates.filters |= {"figure": _figure, "printable": lambda text: printable(str(text))}
    with atomic_file(path, text=True) as stream:
        stream.writelines(templates.get_template(template).generate(**values))


def _figure(value: float) -> str:
    if not np.isfinite(value):
        return "n/a"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def picture(draw: Callable[..., Any], *, width: float = HALF, height: float = 3.4) -> str:
    """As the address of an SVG image, in which nothing can run. Text is left to the browser's fonts."""
    figure = Figure(figsize=(width, height), layout="constrained")
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ewa"}), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of glyphs that Matplotlib's own font lacks
        ax = figure.subplots()
        ax.spines[["top", "right"]].set_visible(False)
        draw(ax=ax)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
