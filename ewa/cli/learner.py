"""An estimator as the commands use it: a table's classes become its labels, and its results become a file's columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ewa
from ewa.cli.inputs import column_names
from ewa.cli.shell import warn
from ewa.results import TaskResult
from ewa.scores import Record
from ewa.tables import Dataset, Schema, Table
from ewa.tables.matching import spelling, unknown_labels
from ewa.tables.messages import listed, quoted
from ewa.tables.numbers import is_number
from ewa.tables.schema import as_task
from samplers.toolkit import progress_bar


class Outcome(NamedTuple):
    """Arrays over a table's rows, as in `TaskResult`."""

    forecasts: np.ndarray
    status: np.ndarray
    numbers: np.ndarray  # among all rows learned, or -1
    earlier_y: np.ndarray
    is_set_aside: np.ndarray


@dataclass
class Learner:
    """A forecast is a row of numbers: the prediction and its interval's ends; or the probability of the schema's second
    class and two NaN; or, for more classes, the probability of each.
    """

    model: Any
    classes: list[Any]  # as the model has them, in the schema's order

    @classmethod
    def new(cls, schema: Schema, **settings: Any) -> "Learner":
        settings["task_column"] = list(schema.task) if isinstance(schema.task, tuple) else schema.task
        if not schema.classes:
            return cls(ewa.SingleIndexRegressor(**settings), [])
        classes: list[Any] = list(schema.classes)
        if all(map(is_number, classes)):
            classes = [float(name) for name in classes]
        if len(classes) > 2 and isinstance(classes[0], float):  # scikit-learn takes no fractions for classes
            classes = [int(one) for one in classes] if all(one % 1 == 0 for one in classes) else list(schema.classes)
        return cls(ewa.SingleIndexClassifier(**settings), classes)

    @classmethod
    def open(cls, path: Path, client: Any = None) -> "Learner":
        model = ewa.load(path, client=client)
        if not hasattr(model, "fit"):
            raise ValueError(f"{path} holds an EWALL, which learns and predicts a task at a time. Use it from Python.")
        classes = list(getattr(model, "classes_", ()))
        schema = model.schema_
        if schema is None or not schema.classes or len(schema.classes) != len(classes):
            return cls(model, classes)
        as_number = not isinstance(classes[0], str)
        kept = {float(one) if as_number else str(one): one for one in classes}
        return cls(model, [kept[float(name) if as_number else name] for name in schema.classes])

    @cached_property
    def estimators(self) -> list[Any]:
        """The model itself; or for more than two classes a copy of each one's, in the schema's order."""
        if len(self.classes) <= 2:
            return [self.model]
        estimators = self.model.estimators_
        return [estimators[position] for position in self._positions]

    @property
    def width(self) -> int:
        return max(len(self.classes), 3)

    @property
    def _positions(self) -> np.ndarray:
        """Of the schema's classes among the model's, which are sorted."""
        return np.array([sorted(self.classes).index(one) for one in self.classes], int)

    def schema_for(self, table: Table, task: str | None = None, target: str | None = None) -> Schema:
        """The model's, with what a model from Python may not know: its columns' names and roles."""
        tasks = [table.name_of(name, "--task") for name in column_names(table, [task] if task else [])]
        roles = [*tasks, *([table.name_of(target, "--target")] if target else [])]
        schema = self.model.schema_
        if schema is None:
            schema = Schema.of_numbers(name for name in table.columns if name not in roles)
            features = self.model.remembered().X.shape[1]
            if len(schema.features) != features:
                raise ValueError(
                    f"the model has {features} features without names, so {quoted(table.name)} must hold just those, "
                    f"in order. It has {len(schema.features)}."
                )
        return replace(self.with_classes(schema), task=as_task(tasks) or schema.task, target=target or schema.target)

    def with_classes(self, schema: Schema) -> Schema:
        if len(self.classes) != len(schema.classes or ()):
            return replace(schema, kind="classification", classes=tuple(map(spelling, self.classes)))
        return schema

    def warn_of_unknown_tasks(self, dataset: Dataset, consequence: str) -> None:
        if dataset.tasks is None:
            if None not in self.model.tasks_:
                warn("There is no task column, so every row gets what all tasks have in common. Name one with --task.")
        elif unknown := unknown_labels(dataset.tasks.tolist(), self.model.tasks_):
            warn(f"The model has not seen the task {listed(unknown)}; {consequence}.")

    def targets(self, dataset: Dataset) -> np.ndarray:
        """As the model takes them."""
        if not self.classes:
            return dataset.y
        return np.array([*self.classes, None], dtype=object)[np.nan_to_num(dataset.y, nan=-1).astype(int)]

    def predict(self, dataset: Dataset, level: float) -> np.ndarray:
        if not self.classes:
            return np.column_stack([self.model.predict(dataset), self.model.predict_interval(dataset, level=level)])
        probabilities = self.model.predict_proba(dataset)
        return self._forecasts(TaskResult(probabilities if len(self.classes) > 2 else probabilities[:, -1], np.nan))

    def learn(
        self, dataset: Dataset, on_block: Callable[[Outcome, int], None] = lambda *_: None, **options: bool
    ) -> Outcome:
        """Predict and learn the rows. `on_block` is given the outcome so far, and the number of rows that are done."""
        count = len(dataset)
        done = 0
        forecasts = np.full((count, self.width), np.nan)
        status = np.empty(count, object)
        outcome = Outcome(forecasts, status, np.full(count, -1), np.full(count, np.nan), np.zeros(count, bool))

        def note(rows: np.ndarray, result: TaskResult) -> None:
            nonlocal done
            forecasts[rows] = self._forecasts(result)
            status[rows] = result.status
            outcome.numbers[rows] = result.rows
            outcome.earlier_y[rows] = self._in_schemas_order(result.earlier_y)
            outcome.is_set_aside[rows[[] if result.set_aside is None else result.set_aside]] = True
            done += len(rows)
            report(len(rows))
            on_block(outcome, done)

        with progress_bar(True, "Learning", count) as report:
            if count:
                self.model.learn_in_blocks(
                    dataset, self.targets(dataset), note, classes=self.classes or None, **options
                )
        return outcome

    def record(self) -> Record:
        """Of the rows that the model remembers, by their numbers, each with the forecast from before its y."""
        rows = self.model.remembered()
        rows = replace(rows, y=self._in_schemas_order(rows.y), schema=self.with_classes(rows.schema))
        forecasts = self._forecasts(self.model.remembered_forecasts())
        return Record.of(rows, forecasts, rows.lines, self.model.n_samples_seen_)

    def _in_schemas_order(self, y: Any) -> np.ndarray:
        """From the positions of classes among the model's."""
        if not self.classes:
            return y
        return np.append(np.argsort(self._positions), np.nan)[np.nan_to_num(y, nan=-1).astype(int)]

    def _forecasts(self, result: TaskResult) -> np.ndarray:
        if result.intervals is not None:
            return np.column_stack([result.predictions, result.intervals])
        if len(self.classes) > 2:
            return result.predictions[:, self._positions]
        second = result.predictions if self.classes == sorted(self.classes) else 1 - result.predictions
        return np.column_stack([second, np.full((len(second), 2), np.nan)])
