"""`dcml run`."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from dcml_bridge import DCML
from dcml_bridge.cli.scaling import METADATA_KEY, SCALING, Scaling, rows_by_task
from dcml_bridge.experiments.pictures import plot_run
from dcml_bridge.experiments.runs import Trace, plane
from dcml_bridge.experiments.setups import base_learner
from ewa.cli.inputs import warn_of_gaps
from ewa.cli.outputs import keep_aside
from ewa.cli.results import MODEL, PREDICTIONS
from ewa.cli.shell import print_json, say, warn
from ewa.tables import Dataset, Schema, Table, encode, fill_from_past, write_csv
from samplers import Loss
from samplers.toolkit import progress_bar

_TASKS_FILE = "tasks.csv"
_PLOT_FILE = "run.png"
FILES = (MODEL, PREDICTIONS, _TASKS_FILE, _PLOT_FILE)


class _Tasks(NamedTuple):
    """The table as the learners see it."""

    X: np.ndarray
    y: np.ndarray  # NaN where there is no target
    rows: dict[str, np.ndarray]  # of each task, with a target
    scaling: Scaling


class _Run(NamedTuple):
    """Arrays over the tasks, but for the last."""

    losses: np.ndarray  # NaN for a task of one row, which has no second half
    weights: np.ndarray
    phis: np.ndarray
    strengths: np.ndarray
    hops: np.ndarray
    outputs: np.ndarray  # for each row of the table


def run_table(table: Table, schema: Schema, learner: str, seed: int, out: Path | None, as_json: bool) -> None:
    dataset = encode(table, schema)
    tasks = _tasks_of(dataset, schema)
    measure = "log loss" if schema.classes else "squared error"
    classes = {"classes": len(schema.classes or ())} if tasks.scaling.loss == "softmax" else {}
    base = base_learner(learner, tasks.scaling.loss, **{learner: classes})
    meta = DCML(base, rng=seed)
    with progress_bar(True, "Learning", 2 * len(tasks.rows)) as report:
        alone = _run(DCML(base, memory=0, rng=seed), tasks, report)
        default = _run(meta, tasks, report)

    if out is not None:
        scaling = SCALING.write(tasks.scaling)
        meta.metadata_[METADATA_KEY] = {"scaling": scaling, "tasks": list(tasks.rows), "weights": default.weights}
        _write_tasks(out / _TASKS_FILE, tasks, default, alone)
        _plot(out / _PLOT_FILE, default, alone, measure)
        keep_aside(out, [MODEL, PREDICTIONS])
        meta.save(out / MODEL)
        columns = tasks.scaling.columns(table, dataset, default.outputs)
        write_csv(out / PREDICTIONS, columns | {"held_out": _held_out(tasks).astype(int)})
        say(f"Wrote {', '.join(FILES)} in {out}")
    mean_loss = float(_judged_losses(default).mean())
    mean_alone = float(_judged_losses(alone).mean())
    hops = int(default.hops.sum())
    rows = int(np.count_nonzero(~np.isnan(tasks.y)))
    if as_json:
        sizes = {"rows": rows, "tasks": len(tasks.rows)}
        print_json({**sizes, "measure": measure, "loss": mean_loss, "alone": mean_alone, "hops": hops})
        return
    print(f"{rows:,} rows in {len(tasks.rows):,} tasks: {schema.describe()}")
    print(f"Mean {measure} on each task's second half: {mean_loss:.4g} (each task alone: {mean_alone:.4g})")
    print(f"Hops between environments: {hops:,}")


def _tasks_of(dataset: Dataset, schema: Schema) -> _Tasks:
    warn(*dataset.warnings)
    known = np.flatnonzero(~np.isnan(dataset.y))
    if len(known) < len(dataset):
        warn(f"{len(dataset) - len(known):,} rows have no target, and are left out. `dcml predict` predicts them.")
    warn_of_gaps(dataset)
    assert dataset.tasks is not None
    rows = {task: known[places] for task, places in rows_by_task(dataset.tasks[known]).items()}
    if max(map(len, rows.values())) < 2:
        raise ValueError("every task has a single row, so none can be judged. Choose another --task.")
    filled = fill_from_past(dataset.X)
    scaling = Scaling.of(schema, filled.X[known], dataset.y[known], filled.means)
    return _Tasks(scaling.inputs(filled.X), scaling.labels(dataset.y), rows, scaling)


def _halves(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, [(len(rows) + 1) // 2])


def _held_out(tasks: _Tasks) -> np.ndarray:
    return np.isin(np.arange(len(tasks.y)), np.concatenate([_halves(rows)[1] for rows in tasks.rows.values()]))


def _run(meta: DCML, tasks: _Tasks, report: Callable[[float], None]) -> _Run:
    """phi predicts a task's first half. A copy of the meta-learner learns that half, and predicts the second."""
    X, y, _, scaling = tasks
    outputs = np.full((len(y), len(scaling.schema.classes or ())) if scaling.loss == "softmax" else len(y), np.nan)
    losses = []
    steps = []
    phis = []
    for rows in tasks.rows.values():
        first, second = _halves(rows)
        if meta.phi is not None:
            outputs[first] = X[first] @ meta.phi
        if len(second):
            outputs[second] = copy.copy(meta).learn_task(X[first], y[first]).predict(X[second])
        losses.append(_mean_loss(scaling.loss, outputs[second], y[second]) if len(second) else np.nan)
        steps.append(meta.learn_task(X[rows], y[rows]))
        phis.append(meta.phi)
        report(1)
    return _Run(
        losses=np.array(losses),
        weights=np.array([step.weights for step in steps]),
        phis=np.array(phis),
        strengths=np.array([step.strength for step in steps]),
        hops=np.array([step.hopped for step in steps]),
        outputs=outputs,
    )


def _mean_loss(loss: str, outputs: np.ndarray, y: np.ndarray) -> float:
    if loss == "softmax":
        return float(-log_softmax(outputs, axis=1)[np.arange(len(y)), y.astype(int)].mean())
    return float(Loss(loss)(outputs, y).mean())


def _judged_losses(run: _Run) -> np.ndarray:
    return run.losses[~np.isnan(run.losses)]


def _write_tasks(path: Path, tasks: _Tasks, default: _Run, alone: _Run) -> None:
    """Each task's model, in the table's own units. With more than two classes, each has its own weights."""
    schema, _, centre, scale, level = tasks.scaling
    columns = {
        "task": np.array(list(tasks.rows), dtype=object),
        "rows": np.array([len(rows) for rows in tasks.rows.values()]),
        "loss": default.losses,
        "alone": alone.losses,
        "hopped": default.hops.astype(int),
        "strength": default.strengths,
    }
    suffixes = [f":{name}" for name in schema.classes or ()] if tasks.scaling.loss == "softmax" else [""]
    for suffix, weights in zip(suffixes, np.moveaxis(np.atleast_3d(default.weights), 2, 0), strict=True):
        slopes = weights[:, 1:] / scale
        columns[f"intercept{suffix}"] = level + weights[:, 0] - slopes @ centre
        for name, slope in zip(schema.feature_names, slopes.T, strict=True):
            columns[f"w:{name}{suffix}"] = slope
    write_csv(path, columns)


def _plot(path: Path, default: _Run, alone: _Run, measure: str) -> None:
    unknown = np.zeros(len(default.hops), bool)  # a table names neither its environments nor its changes
    phis = default.phis.reshape(len(default.phis), -1)
    traces = {
        "alone": Trace(_judged_losses(alone), environments=unknown, changes=unknown),
        "default": Trace(
            _judged_losses(default),
            environments=unknown,
            changes=unknown,
            path=phis @ plane(phis.shape[1]),
            betas=default.strengths,
            hops=default.hops,
        ),
    }
    plot_run(path, traces, f"held-out {measure}")
