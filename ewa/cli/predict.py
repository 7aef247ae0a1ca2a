"""`ewa predict`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ewa.cli.inputs import filled
from ewa.cli.run import prediction_columns
from ewa.cli.shell import make_folder, warn
from ewa.estimators.base import SingleIndexModel
from ewa.estimators.inputs import checked_numbers
from ewa.storage.models import load
from ewa.tables import Schema, Table, encode, write_csv
from ewa.tables.messages import listed, quoted
from ewa.tables.schema import Feature


def predict_table(path: Path, table: Table, task: str | None, level: float, out: Path | None) -> None:
    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, not {level}.")
    model = load(path)
    if not isinstance(model, SingleIndexModel):
        raise ValueError(f"{path} holds an EWALL, which predicts only inside a task. Use it from Python.")
    schema, history = _schema(model, table, task), model._engine.history
    dataset = encode(table, schema, need_target=False)
    warn(*dataset.warnings)
    X = checked_numbers("a feature", filled(dataset.X, schema, history.X.values.mean(axis=0)).X)
    labels: list[Any] = [None] * len(X)
    if dataset.tasks is not None:
        known = {str(label): label for label in history.codes}
        labels = [known.get(label, label) for label in dataset.tasks]
        if unseen := [label for label in dict.fromkeys(dataset.tasks) if label not in known]:
            warn(f"The model has not seen the task {listed(unseen)}; such rows get what all tasks have in common.")
    elif None not in history.codes:
        warn("There is no task column, so every row gets what all tasks have in common. Name one with --task.")
    predictions, half_widths = model._engine.predict(X, labels, level)
    columns = prediction_columns(dataset, model._oriented(predictions), half_widths * (np.nan if model._binary else 1))
    if out is not None and out.suffix.lower() != ".csv":
        out = make_folder(out) / "predictions.csv"
    write_csv(out or sys.stdout, columns)


def _schema(model: SingleIndexModel, table: Table, task: str | None) -> Schema:
    """That of `ewa run`; for a model fitted in Python, its features as numeric columns."""
    if hasattr(model, "_run"):
        schema = Schema.from_dict(model._run["schema"])
        return replace(schema, task=task or (schema.task if schema.task and table.find(schema.task) else None))
    others = [name for name in table.columns if task is None or table.data[name] is not table.column(task, "--task")]
    names = list(getattr(model, "feature_names_in_", others))
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"the model has {model.n_features_in_} features without names, so {quoted(table.name)} must hold just "
            f"those, in order. It has {len(names)}."
        )
    return Schema("", task, "regression", None, tuple(Feature(name, "number") for name in names))
