"""`dcml run`."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcml_bridge.experiments.pictures import plot_run
from dcml_bridge.experiments.runs import Trace, plane
from dcml_bridge.experiments.setups import base_learner
from dcml_bridge.meta.dcml import DCML
from ewa.cli.inputs import filled
from ewa.cli.shell import make_folder, print_json, say, warn
from ewa.tables import Schema, Table, encode, write_csv
from samplers import Loss
from samplers.toolkit import progress_bar


def run_table(table: Table, schema: Schema, learner: str, seed: int, out: Path | None, as_json: bool) -> None:
    dataset = encode(table, schema)
    warn(*dataset.warnings)
    known, loss = ~np.isnan(dataset.y), "logistic" if schema.classes else "squared"
    if not known.all():
        warn(f"{np.count_nonzero(~known):,} rows have no target, and are left out.")
    assert dataset.tasks is not None
    X, y, (codes, labels) = filled(dataset.X, schema).X[known], dataset.y[known], pd.factorize(dataset.tasks[known])
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    if max(map(len, groups)) < 2:
        raise ValueError("every task has a single row, so none can be judged. Choose another --task.")
    if out is not None:
        make_folder(out)
    # phi must keep its meaning, so x is scaled once, by the whole table. y is shifted by its first value alone.
    centre, scale, level = (
        X.mean(axis=0),
        np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0),
        0.0 if schema.classes else y[0],
    )
    X, y = np.column_stack([np.ones(len(X)), (X - centre) / scale]), 2 * y - 1 if schema.classes else y - level

    metas = {
        "alone": DCML(base_learner(learner, loss), memory=0, rng=seed),
        "default": DCML(base_learner(learner, loss), rng=seed),
    }
    with progress_bar(True, "Learning", 2 * len(groups)) as report:
        runs = {name: [_learn(meta, X[rows], y[rows], loss, report) for rows in groups] for name, meta in metas.items()}
    losses = {name: np.array([row[0] for row in rows]) for name, rows in runs.items()}
    _, weights, phis, betas, hops = map(np.array, zip(*runs["default"], strict=True))
    measure, judged = "log loss" if schema.classes else "squared error", ~np.isnan(losses["alone"])

    if out is not None:
        slopes = weights[:, 1:] / scale
        columns = {"task": labels, "rows": np.bincount(codes), "loss": losses["default"], "alone": losses["alone"]}
        columns |= {"hopped": hops.astype(int), "strength": betas, "intercept": level + weights[:, 0] - slopes @ centre}
        write_csv(
            out / "tasks.csv",
            columns | {f"w:{name}": w for name, w in zip(schema.feature_names, slopes.T, strict=True)},
        )
        unknown = np.zeros(len(groups), bool)
        traces = {name: Trace(values[judged], unknown, unknown) for name, values in losses.items()}
        traces["default"] = traces["default"]._replace(path=phis @ plane(X.shape[1]), betas=betas, hops=hops)
        plot_run(out / "run.png", traces, f"held-out {measure}")
        say(f"Wrote tasks.csv and run.png in {out}")
    ours, alone = (float(losses[name][judged].mean()) for name in ("default", "alone"))
    if as_json:
        print_json(
            {
                "rows": len(y),
                "tasks": len(groups),
                "measure": measure,
                "loss": ours,
                "alone": alone,
                "hops": int(hops.sum()),
            }
        )
        return
    print(f"{len(y):,} rows in {len(groups):,} tasks: {schema.describe()}")
    print(f"Mean {measure} on each task's second half: {ours:.4g} (each task alone: {alone:.4g})")
    print(f"Hops between environments: {hops.sum():,}")


def _learn(meta: DCML, X: np.ndarray, y: np.ndarray, loss: str, report: Callable[[float], None]) -> tuple[Any, ...]:
    """A copy learns the first half and is judged on the second. Then the meta-learner itself learns all rows."""
    half, held_out = (len(y) + 1) // 2, np.nan
    if half < len(y):
        weights = copy.copy(meta).learn_task(X[:half], y[:half]).weights
        held_out = Loss(loss)(X[half:] @ weights, y[half:]).mean()
    step = meta.learn_task(X, y)
    report(1)
    return held_out, step.weights, meta.phi, step.beta, step.hopped
