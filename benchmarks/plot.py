"""Draw the saved results on a log scale: a dot for each median ratio, a bar for its range, a tick for its bound.

Speed-ups, where more is better, are drawn apart from growth in cost, where less is.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.registry import WORKLOADS
from benchmarks.rows import RESULTS, Row, load
from benchmarks.table import number

IMAGE = Path(__file__).parent.parent / "docs" / "images" / "speed.png"
_TITLES = {False: "Times faster than the peer (more is better)", True: "Cost over the reference's (less is better)"}
_GOOD, _BAD = "#1f6fb2", "#c8451d"
_BOUND = {"marker": "|", "markersize": 13, "markeredgewidth": 2, "color": "0.15", "linestyle": ""}


def draw(results: dict[str, list[Row]], processors: list[str]) -> Figure:
    named = [(name, row) for name in WORKLOADS for row in results.get(name, []) if row.peer_costs]
    groups = {title: [pair for pair in named if pair[1].target.at_most == kind] for kind, title in _TITLES.items()}
    groups = {title: rows for title, rows in groups.items() if rows}
    figure = Figure(figsize=(11, 1.8 + 0.28 * len(named)), layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=[len(rows) for rows in groups.values()])
    for axes, (title, rows) in zip(panels[:, 0], groups.items(), strict=True):
        _panel(axes, title, rows)
    keys = [
        Line2D([], [], marker="o", color=_GOOD, label="median and range"),
        Line2D([], [], marker="o", color=_BAD, label="bound missed"),
        Line2D([], [], label="must reach", **_BOUND),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False, title=", ".join(processors))
    return figure


def _panel(axes, title: str, rows: list[tuple[str, Row]]) -> None:
    for y, (_, row) in enumerate(rows):
        colour = _BAD if row.verdict in ("MISSED", "DISAGREE") else _GOOD
        axes.plot([min(row.ratios), max(row.ratios)], [y, y], color=colour, linewidth=2)
        axes.plot(row.ratio, y, "o", color=colour, markersize=5, zorder=3)
        if row.target.must is not None:
            axes.plot(row.target.must, y, **_BOUND)
        text = f"{number(row.ratio)}x" if row.agrees else "sides disagree"
        axes.text(1.01, y, text, color=colour, va="center", fontsize=9, transform=axes.get_yaxis_transform())
    axes.axvline(1, color="0.6", linewidth=1, zorder=1)
    axes.set(xscale="log", ylim=(len(rows) - 0.4, -0.6))
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_yticks(range(len(rows)), [f"{name}: {row.label} / {row.peer}" for name, row in rows], fontsize=9)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(color="0.92")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plot", description="Draw the saved results.")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--out", type=Path, default=IMAGE)
    options = parser.parse_args()
    if not options.results.exists():
        parser.error(f"{options.results} does not exist: run `python -m benchmarks` first")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    draw(*load(options.results)).savefig(options.out, dpi=130)
    print(options.out)


if __name__ == "__main__":
    main()
