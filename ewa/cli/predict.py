"""`ewa predict`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ewa import EWALL, load
from ewa.cli.checkpoints import saved_schema
from ewa.cli.inputs import encoded, filled
from ewa.cli.outputs import make_folder, refuse_to_replace
from ewa.cli.results import prediction_columns
from ewa.cli.shell import warn
from ewa.tables import Schema, Table, write_csv
from ewa.tables.messages import listed, quoted
from ewa.tables.schema import Feature


def output_file(out: Path, sources: list[str | Path]) -> Path:
    """`out` if it names a CSV file, and else a file in that folder."""
    file = out if out.suffix.lower() == ".csv" else out / "predictions.csv"
    for source in sources:
        refuse_to_replace(source, out.parent, [out.name])
        refuse_to_replace(source, file.parent, [file.name])
    if file != out:
        make_folder(out)
    return file


def predict_table(path: Path, table: Table, task: str | None, level: float, file: Path | None) -> None:
    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, not {level}.")
    model = load(path)
    if isinstance(model, EWALL):
        raise ValueError(f"{path} holds an EWALL, which predicts only inside a task. Use it from Python.")
    schema = _schema(model, table, task)
    dataset = encoded(table, schema, need_target=False)
    X: Any = filled(dataset.X, schema, model.describe().features["mean"].to_numpy()).X
    if hasattr(model, "feature_names_in_"):
        X = pd.DataFrame(X, columns=model.feature_names_in_, copy=False)
    tasks = _known_labels(model, dataset.tasks)
    forecasts = np.full((len(X), 3), np.nan)
    if hasattr(model, "classes_"):
        forecasts[:, 0] = model.predict_proba(X, tasks=tasks)[:, -1]
    else:
        forecasts[:, 0] = model.predict(X, tasks=tasks)
        forecasts[:, 1:] = model.predict_interval(X, tasks=tasks, level=level)
    write_csv(file or sys.stdout, prediction_columns(dataset, forecasts))


def _known_labels(model: Any, typed: np.ndarray | None) -> list[Any] | None:
    """The model's own label for each task that the table spells out."""
    if typed is None:
        if None not in model.tasks_:
            warn("There is no task column, so every row gets what all tasks have in common. Name one with --task.")
        return None
    known = {str(label): label for label in model.tasks_}
    if unseen := [label for label in dict.fromkeys(typed) if label not in known]:
        warn(f"The model has not seen the task {listed(unseen)}; such rows get what all tasks have in common.")
    return [known.get(label, label) for label in typed]


def _schema(model: Any, table: Table, task: str | None) -> Schema:
    """That of `ewa run`; for a model fitted in Python, its features as numeric columns."""
    schema = saved_schema(model)
    if schema is not None:
        return replace(schema, task=task or (schema.task if schema.task and table.find(schema.task) else None))
    task_column = None if task is None else table.name_of(task, "--task")
    names = list(getattr(model, "feature_names_in_", [name for name in table.columns if name != task_column]))
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"the model has {model.n_features_in_} features without names, so {quoted(table.name)} must hold just "
            f"those, in order. It has {len(names)}."
        )
    return Schema("", task, "regression", None, tuple(Feature(name, "number") for name in names))
