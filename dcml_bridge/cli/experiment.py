"""Run an experiment, and write its table and plots."""

from pathlib import Path
from typing import Any

import numpy as np

from dcml_bridge.experiments import setups
from dcml_bridge.experiments.pictures import plot_accuracies, plot_accuracy_against_p, plot_against_p, plot_run
from dcml_bridge.experiments.runs import Trace, error_rate
from ewa.blas import one_blas_thread
from ewa.cli.shell import print_json, say
from ewa.tables import write_csv
from samplers.toolkit import as_choice, progress_bar

_COLUMN_WIDTH = 15


def run_experiment(
    setup: setups.Setup,
    ps: list[float],
    tasks: int,
    methods: list[str] | None,
    seed: int,
    out: Path | None,
    as_json: bool,
) -> None:
    chosen = [as_choice("--method", method, setups.METHODS) for method in dict.fromkeys(methods or setups.METHODS)]
    ps = sorted(set(ps))
    results = {}
    with progress_bar(True, "Learning", len(ps) * len(chosen) * tasks) as report, one_blas_thread():
        for p in ps:
            results[p] = {method: setups.run_method(setup, method, tasks, p, seed, report) for method in chosen}
    rows = [_row(p, method, results[p]) for p in ps for method in chosen]
    names = list(dict.fromkeys(name for row in rows for name in row))
    if out is not None:
        write_csv(out / "results.csv", {name: [row.get(name) for row in rows] for name in names})
        for p, traces in results.items():
            plot_run(out / f"run_p{p:g}.png", traces, setup.measure, f"p = {p:g}")
        plot_against_p(out / "loss_against_p.png", results, setup.measure)
        if setup.judge is error_rate:
            for p, traces in results.items():
                plot_accuracies(out / f"accuracy_p{p:g}.png", traces, f"p = {p:g}")
            plot_accuracy_against_p(out / "accuracy_against_p.png", results)
        say(f"Wrote results.csv and plots in {out}")
    if as_json:
        print_json({"measure": setup.measure, "tasks": tasks, "results": rows})
        return
    print(f"Mean {setup.measure} over {tasks:,} tasks")
    print(_line(names))
    for row in rows:
        print(_line([row.get(name) for name in names]))


def _line(cells: list[Any]) -> str:
    return "".join(_shown(cell).ljust(_COLUMN_WIDTH) for cell in cells).rstrip()


def _shown(cell: Any) -> str:
    if cell is None:
        return ""
    return f"{cell:.4g}" if isinstance(cell, float) else str(cell)


def _row(p: float, method: str, traces: dict[str, Trace]) -> dict[str, Any]:
    trace = traces[method]
    row: dict[str, Any] = {"p": p, "method": method, "loss": float(trace.losses.mean())}
    if "alone" in traces and traces["alone"].losses.any():
        row["share_of_alone"] = row["loss"] / float(traces["alone"].losses.mean())
    row["hops"] = None if trace.hops is None else int(trace.hops.sum())
    names = [str(name) for name in np.unique(trace.environments) if name]
    return row | {name: float(trace.losses[trace.environments == name].mean()) for name in names}
