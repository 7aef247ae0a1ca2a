"""`dcml run`."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dcml_bridge import DCML
from dcml_bridge.experiments.pictures import plot_run
from dcml_bridge.experiments.runs import Trace, plane
from dcml_bridge.experiments.setups import base_learner
from ewa.cli.inputs import filled
from ewa.cli.shell import print_json, say, warn
from ewa.tables import Schema, Table, encode, write_csv
from samplers import Loss
from samplers.toolkit import progress_bar

_TASKS_FILE = "tasks.csv"
_PLOT_FILE = "run.png"
FILES = (_TASKS_FILE, _PLOT_FILE)


class _Tasks(NamedTuple):
    """The table as the learners see it: X is a column of ones and (x - centre)/scale, and y is less its level."""

    X: np.ndarray
    y: np.ndarray
    labels: np.ndarray
    rows: list[np.ndarray]  # of each task
    centre: np.ndarray
    scale: np.ndarray
    level: float


class _Run(NamedTuple):
    """Arrays over the tasks."""

    losses: np.ndarray  # NaN for a task of one row, which has no second half
    weights: np.ndarray
    phis: np.ndarray
    strengths: np.ndarray
    hops: np.ndarray


def run_table(table: Table, schema: Schema, learner: str, seed: int, out: Path | None, as_json: bool) -> None:
    tasks = _tasks_of(table, schema)
    loss = "logistic" if schema.classes else "squared"
    measure = "log loss" if schema.classes else "squared error"
    base = base_learner(learner, loss)
    with progress_bar(True, "Learning", 2 * len(tasks.rows)) as report:
        alone = _run(DCML(base, memory=0, rng=seed), tasks, Loss(loss), report)
        default = _run(DCML(base, rng=seed), tasks, Loss(loss), report)

    if out is not None:
        _write_tasks(out / _TASKS_FILE, tasks, schema, default, alone)
        _plot(out / _PLOT_FILE, default, alone, measure)
        say(f"Wrote {_TASKS_FILE} and {_PLOT_FILE} in {out}")
    mean_loss = float(_judged_losses(default).mean())
    mean_alone = float(_judged_losses(alone).mean())
    hops = int(default.hops.sum())
    if as_json:
        sizes = {"rows": len(tasks.y), "tasks": len(tasks.rows)}
        print_json({**sizes, "measure": measure, "loss": mean_loss, "alone": mean_alone, "hops": hops})
        return
    print(f"{len(tasks.y):,} rows in {len(tasks.rows):,} tasks: {schema.describe()}")
    print(f"Mean {measure} on each task's second half: {mean_loss:.4g} (each task alone: {mean_alone:.4g})")
    print(f"Hops between environments: {hops:,}")


def _tasks_of(table: Table, schema: Schema) -> _Tasks:
    dataset = encode(table, schema)
    warn(*dataset.warnings)
    known = ~np.isnan(dataset.y)
    if not known.all():
        warn(f"{np.count_nonzero(~known):,} rows have no target, and are left out.")
    X = filled(dataset.X, schema).X[known]
    y = dataset.y[known]

    assert dataset.tasks is not None
    codes, labels = pd.factorize(dataset.tasks[known])
    ends = np.cumsum(np.bincount(codes))
    rows = np.split(np.argsort(codes, kind="stable"), ends[:-1])
    if max(map(len, rows)) < 2:
        raise ValueError("every task has a single row, so none can be judged. Choose another --task.")

    # phi must keep its meaning, so x is scaled once, by the whole table. y is shifted by its first value alone.
    centre = X.mean(axis=0)
    scale = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
    level = 0.0 if schema.classes else y[0]
    return _Tasks(
        X=np.column_stack([np.ones(len(X)), (X - centre) / scale]),
        y=2 * y - 1 if schema.classes else y - level,
        labels=labels,
        rows=rows,
        centre=centre,
        scale=scale,
        level=level,
    )


def _run(meta: DCML, tasks: _Tasks, loss: Loss, report: Callable[[float], None]) -> _Run:
    losses = []
    steps = []
    phis = []
    for rows in tasks.rows:
        losses.append(_held_out_loss(meta, tasks.X[rows], tasks.y[rows], loss))
        steps.append(meta.learn_task(tasks.X[rows], tasks.y[rows]))
        phis.append(meta.phi)
        report(1)
    return _Run(
        losses=np.array(losses),
        weights=np.array([step.weights for step in steps]),
        phis=np.array(phis),
        strengths=np.array([step.strength for step in steps]),
        hops=np.array([step.hopped for step in steps]),
    )


def _held_out_loss(meta: DCML, X: np.ndarray, y: np.ndarray, loss: Loss) -> float:
    """A copy of the meta-learner learns the task's first half, and is judged on the second."""
    if len(y) == 1:
        return np.nan
    half = (len(y) + 1) // 2
    weights = copy.copy(meta).learn_task(X[:half], y[:half]).weights
    return float(loss(X[half:] @ weights, y[half:]).mean())


def _judged_losses(run: _Run) -> np.ndarray:
    return run.losses[~np.isnan(run.losses)]


def _write_tasks(path: Path, tasks: _Tasks, schema: Schema, default: _Run, alone: _Run) -> None:
    """Each task's model, in the table's own units."""
    slopes = default.weights[:, 1:] / tasks.scale
    columns = {
        "task": tasks.labels,
        "rows": np.array([len(rows) for rows in tasks.rows]),
        "loss": default.losses,
        "alone": alone.losses,
        "hopped": default.hops.astype(int),
        "strength": default.strengths,
        "intercept": tasks.level + default.weights[:, 0] - slopes @ tasks.centre,
    }
    for name, slope in zip(schema.feature_names, slopes.T, strict=True):
        columns[f"w:{name}"] = slope
    write_csv(path, columns)


def _plot(path: Path, default: _Run, alone: _Run, measure: str) -> None:
    unknown = np.zeros(len(default.hops), bool)  # a table names neither its environments nor its changes
    traces = {
        "alone": Trace(_judged_losses(alone), environments=unknown, changes=unknown),
        "default": Trace(
            _judged_losses(default),
            environments=unknown,
            changes=unknown,
            path=default.phis @ plane(default.phis.shape[1]),
            betas=default.strengths,
            hops=default.hops,
        ),
    }
    plot_run(path, traces, f"held-out {measure}")
