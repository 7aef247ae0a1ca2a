"""`dcml predict`."""

import copy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from dcml_bridge import DCML, load
from dcml_bridge.cli.scaling import METADATA_KEY, SCALING, rows_by_task
from ewa.cli.inputs import encoded, warn_of_gaps, warn_of_unknown_columns
from ewa.cli.shell import warn
from ewa.tables import Table, fill_from_past, write_csv
from ewa.tables.messages import listed


def predict_table(path: Path, table: Table, task_column: str | None, file: Path | None) -> None:
    meta = load(path)
    saved = meta.metadata_.pop(METADATA_KEY, None)
    if saved is None:
        raise ValueError(f"{path} was not written by `dcml run`, so it knows no columns. Use it from Python.")
    scaling = SCALING.read(saved["scaling"], {})
    schema = replace(scaling.schema, task=task_column or scaling.schema.task)
    dataset = encoded(table, schema, need_target=False)
    warn_of_unknown_columns(table, schema)
    warn_of_gaps(dataset)
    X = scaling.inputs(fill_from_past(dataset.X, start=scaling.means).X)
    y = scaling.labels(dataset.y)

    assert dataset.tasks is not None
    tasks = rows_by_task(dataset.tasks)
    weights = dict(zip(saved["tasks"], saved["weights"], strict=True))
    outputs = np.empty((len(X), *saved["weights"].shape[2:]))
    for task, rows in tasks.items():
        outputs[rows] = X[rows] @ weights[task] if task in weights else _for_a_new_task(meta, X[rows], y[rows])
    if new := [task for task in tasks if task not in weights]:
        warn(
            f"The model does not know the task {listed(new)}. Such a task is learned from its rows above its first "
            "empty target; until then it gets the last environment's weights."
        )
    write_csv(file or sys.stdout, scaling.columns(table, dataset, outputs))


def _for_a_new_task(meta: DCML, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """No row's output depends on its own y, a later one, or another new task."""
    outputs = X @ meta.phi
    first_gap = int(np.isnan(y).argmax())
    if first_gap > 0:
        outputs[first_gap:] = copy.copy(meta).learn_task(X[:first_gap], y[:first_gap]).predict(X[first_gap:])
    return outputs
