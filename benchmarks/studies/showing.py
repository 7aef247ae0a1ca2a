"""A study's tables and figures."""

from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib.figure import Figure

from benchmarks.plot import IMAGE


@contextmanager
def panels(name: str, count: int, height: float = 4.2) -> Iterator[list]:
    """Axes side by side, which are saved under this name."""
    figure = Figure(figsize=(1.5 + 4.5 * count, height), layout="constrained")
    row = figure.subplots(1, count, squeeze=False)[0]
    yield row
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.93")
    if (keys := row[0].get_legend_handles_labels())[0]:
        figure.legend(*keys, loc="outside lower center", ncols=2 if count == 1 else 6, frameon=False)
    figure.savefig(IMAGE.with_name(f"{name}.png"), dpi=110)


def curves(axes, x_name: str, y_name: str, points: dict[float, dict[str, float]], references=()) -> None:
    """Print and draw each series of `points` against x, on log scales. The `references` are dashed."""
    names = list(next(iter(points.values())))
    print(f"\n| {x_name} | {' | '.join(names)} |")
    for x, values in points.items():
        print(f"| {x:,} | {' | '.join(f'{value:.3g}' for value in values.values())} |")
    for name in names:
        style = "--" if name in references else "o-"
        axes.loglog(list(points), [values[name] for values in points.values()], style, label=name)
    axes.set(xlabel=x_name, ylabel=y_name)
