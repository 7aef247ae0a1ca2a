"""A run's results, as columns of a file and as text."""

from typing import Any

import numpy as np

from ewa.cli.shell import print_json
from ewa.scores import Record
from ewa.tables import Dataset, Schema


def prediction_columns(dataset: Dataset, forecasts: np.ndarray) -> dict[str, Any]:
    """`forecasts` (rows, 3) holds each row's prediction, and its interval's ends."""
    return {
        "row": np.arange(len(forecasts)),
        "task": [None] * len(forecasts) if dataset.tasks is None else dataset.tasks,
        "y": dataset.y,
        "prediction": forecasts[:, 0],
        "lower": forecasts[:, 1],
        "upper": forecasts[:, 2],
    }


def print_result(model: Any, schema: Schema, record: Record, as_json: bool) -> None:
    figures = record.figures()
    rows = len(record.y)
    tasks = 1 if record.tasks is None else len(set(record.tasks))
    if as_json:
        index = model.describe().features[["weight", "std", "lower", "upper"]].to_dict("index")
        facts = {"rows": rows, "tasks": tasks, "kind": schema.kind, "classes": schema.classes}
        columns = {feature.name: feature.type for feature in schema.features}
        print_json(facts | {"columns": columns, **figures, "structures": model.structure_weights_, "index": index})
        return
    print(f"{_counted(rows, 'row')} in {_counted(tasks, 'task')}: {schema.describe()}")
    measures = {
        "loss": "Mean log loss" if record.log_loss else "Mean squared error",
        "score": "Mean over tasks" if record.log_loss else "Mean over tasks, as a share of y's variance",
    }
    for key, label in measures.items():
        if figures[key] is not None:
            print(f"{label}: {figures[key]:.4g} (running task mean: {figures['baseline_' + key]:.4g})")
    if figures["coverage"] is not None:
        print(f"Inside the 90% intervals: {figures['coverage']:.1%}")
    print(model.summary())


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
