"""Plots of runs."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from dcml_bridge.experiments.runs import Trace
from samplers.storage.atomic import atomic_file

_SHOWN = 200  # tasks in the close views
_SKIPPED_SHARE = 100  # the running mean starts after one task in this many, so that its extreme start sets no scale
_LEGENDS = {
    "alone": "no meta-learning",
    "default": "default",
    "paper-true": "poster, true boundaries",
    "paper-none": "poster, static",
    "paper-window": "poster, window",
    "paper-bocpd": "poster, BOCPD",
}


def plot_run(path: Path, traces: dict[str, Trace], measure: str, title: str = "") -> None:
    """The running loss; then phi's path, beta and the hops over the first tasks."""
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    (running, moving), (betas, hops) = figure.subplots(2, 2)
    first = next(iter(traces.values()))
    rows = {"true changes": (first.changes, "0.3")} if first.changes.any() else {}
    for k, (name, trace) in enumerate(traces.items()):
        style = {"color": f"C{k}", "linewidth": 2.0 if name == "default" else 1.0}
        count = np.arange(1, len(trace.losses) + 1)
        running_mean = trace.losses.cumsum() / count
        skipped = len(count) // _SKIPPED_SHARE
        running.plot(count[skipped:], running_mean[skipped:], label=name, **style)
        if trace.path is not None and trace.betas is not None and trace.hops is not None:
            moving.plot(*trace.path[:_SHOWN].T, ".-", color=f"C{k}", linewidth=0.7, markersize=3)
            betas.plot(trace.betas[:_SHOWN], **style)
            rows[name] = (trace.hops, f"C{k}")
    for k, (flags, colour) in enumerate(rows.values()):
        hops.vlines(np.flatnonzero(flags[:_SHOWN]), k - 0.35, k + 0.35, color=colour, linewidth=1)
    shown = min(_SHOWN, len(first.losses))
    running.set(title="Running mean loss", xlabel="task", ylabel=measure)
    moving.set(title=f"phi's path over {shown} tasks, in two dimensions")
    betas.set(title="beta (for the default, the strength)", xlabel="task", yscale="log")
    hops.set(title="Hops", xlabel="task", xlim=(-1, shown), ylim=(max(len(rows), 1) - 0.5, -0.5))
    hops.set_yticks(range(len(rows)), list(rows))
    figure.legend(loc="outside lower center", ncols=len(traces), frameon=False)
    figure.suptitle(title, parse_math=False)
    _save(figure, path)


def plot_against_p(path: Path, results: dict[float, dict[str, Trace]], measure: str) -> None:
    losses = {p: {name: one.losses.mean() for name, one in results[p].items()} for p in results}
    _plot_lines_over_p(path, losses, f"mean {measure}")


def plot_accuracies(path: Path, traces: dict[str, Trace], title: str) -> None:
    """For traces of error rates: the running accuracy over all tasks, and over those of each environment."""
    environments = next(iter(traces.values())).environments
    panels = {"all": np.ones(len(environments), bool)} | {
        name: environments == name for name in np.unique(environments)
    }
    figure = Figure(figsize=(3.2 * len(panels), 4), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (panel, chosen) in zip(row, panels.items(), strict=True):
        tasks = np.flatnonzero(chosen) + 1
        skipped = len(tasks) // _SKIPPED_SHARE
        for name, trace in traces.items():
            accuracy = 100 * (1 - trace.losses[chosen].cumsum() / np.arange(1, len(tasks) + 1))
            axes.plot(
                tasks[skipped:], accuracy[skipped:], label=_LEGENDS[name], linewidth=2 if name == "default" else 1
            )
        axes.set(title=panel, xlabel="task")
    row[0].set(ylabel="running accuracy, %")
    figure.legend(handles=row[0].lines, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(title)
    _save(figure, path)


def plot_accuracy_against_p(path: Path, results: dict[float, dict[str, Trace]]) -> None:
    accuracies = {p: {name: 100 * (1 - one.losses.mean()) for name, one in results[p].items()} for p in results}
    _plot_lines_over_p(path, accuracies, "final accuracy, %")


def _plot_lines_over_p(path: Path, figures: dict[float, dict[str, float]], label: str) -> None:
    ps = sorted(figures)
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name in figures[ps[0]]:
        axes.plot(ps, [figures[p][name] for p in ps], "o-", markersize=4, label=_LEGENDS[name])
    axes.set(xlabel="p, the chance of a change before each task", ylabel=label)
    figure.legend(loc="outside right upper", frameon=False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with atomic_file(path) as stream:
        figure.savefig(stream, format="png", dpi=100)
