"""Between a table's own units and those of the learners. `dcml run` saves it in the model's metadata."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from ewa.cli.results import prediction_columns
from ewa.tables import Dataset, Schema, Table
from samplers.storage.fields import ANY, NUMBER, Array, Converted, Record

METADATA_KEY = "dcml run"


class Scaling(NamedTuple):
    """The learners see a column of ones and (x - centre)/scale, and y less its level or as the labels of their loss."""

    schema: Schema
    means: np.ndarray  # which fill a missing x
    centre: np.ndarray
    scale: np.ndarray
    level: float

    @classmethod
    def of(cls, schema: Schema, X: np.ndarray, y: np.ndarray, means: np.ndarray) -> "Scaling":
        """phi must keep its meaning, so x is scaled once, by the whole table. y is shifted by its first value alone."""
        scale = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
        return cls(schema, means, X.mean(axis=0), scale, level=0.0 if schema.classes else float(y[0]))

    @property
    def loss(self) -> str:
        if not self.schema.classes:
            return "squared"
        return "softmax" if len(self.schema.classes) > 2 else "logistic"

    def inputs(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(X)), (X - self.centre) / self.scale])

    def labels(self, y: np.ndarray) -> np.ndarray:
        return 2 * y - 1 if self.loss == "logistic" else y - self.level

    def columns(self, table: Table, dataset: Dataset, outputs: np.ndarray) -> dict[str, Any]:
        """Of a file of predictions, from the model's outputs for each row. They are NaN where there is none."""
        if self.loss == "softmax":
            forecasts = softmax(outputs, axis=1)
        else:
            forecasts = np.full((len(outputs), 3), np.nan)  # with no interval
            forecasts[:, 0] = expit(outputs) if self.loss == "logistic" else outputs + self.level
        columns = prediction_columns(table, dataset, forecasts)
        return {name: column for name, column in columns.items() if name not in ("lower", "upper")}


SCALING = Record(
    Scaling,
    schema=Converted(ANY, Schema.to_dict, Schema.from_dict),
    means=Array("features"),
    centre=Array("features"),
    scale=Array("features"),
    level=NUMBER,
)


def rows_by_task(tasks: np.ndarray) -> dict[str, np.ndarray]:
    """In the order in which the tasks first appear."""
    rows: dict[str, list[int]] = {}
    for row, task in enumerate(tasks):
        rows.setdefault(task, []).append(row)
    return {task: np.array(found) for task, found in rows.items()}
