"""Each task's link as plain SVG, since thousands of Matplotlib axes would take minutes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ewa.tables.messages import printable

# These keep the page to a few megabytes, which a browser opens at once.
MOST_TASKS = 2000
_DOTS_IN_ALL = 60_000
_DOTS_A_PANEL = 400
_POINTS_A_CURVE = 30
WIDTH, HEIGHT = 400, 250  # of a panel, within its axes


def link_panels(model: Any, task_rows: dict[Any, int]) -> Iterator[dict[str, Any]]:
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
    left, right = np.sort(link.grid[[0, -1]])
    values = np.concatenate([link.y, link.lower, link.upper])
    bottom = values.min()
    top = values.max()

    def points(x: np.ndarray, y: np.ndarray) -> list[str]:
        across = (x - left) / (right - left)
        up = (y - bottom) / ((top - bottom) or 1.0)
        return [
            f"{6 + a * (WIDTH - 12):.0f} {HEIGHT - 6 - b * (HEIGHT - 12):.0f}" for a, b in zip(across, up, strict=True)
        ]

    shown = slice(None, None, -(-len(link.y) // dots))
    return {
        "band": "M" + "L".join(points(link.grid, link.lower) + points(link.grid, link.upper)[::-1]) + "Z",
        "line": "M" + "L".join(points(link.grid, link.mean)),
        "dots": "".join(f"M{point}h0" for point in points(link.indices[shown], link.y[shown])),
        "across": (f"{left:.1f}", f"{right:.1f}"),
        "up": (f"{bottom:.3g}", f"{top:.3g}"),
    }
