"""An estimator as the commands use it: on a table's rows, whether it predicts numbers, two classes or more."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ewa
from ewa.cli.inputs import column_names
from ewa.cli.shell import warn
from ewa.one_vs_rest import OneVsRest
from ewa.tables import Dataset, Schema, Table
from ewa.tables.matching import spelling, unknown_labels
from ewa.tables.messages import listed, quoted
from ewa.tables.numbers import is_number
from ewa.tables.schema import as_task
from ewa.tables.times import placed_times
from samplers.toolkit import progress_bar

_BLOCK_SECONDS = 0.3  # between two looks at the clock. A call's own cost, a few milliseconds, is then about 1%
_FIRST_BLOCK = 16  # rows


class Block(NamedTuple):
    rows: slice
    forecasts: np.ndarray
    set_aside: np.ndarray  # among all rows
    status: np.ndarray
    numbers: np.ndarray  # among all rows learned, or -1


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
        estimators = [ewa.SingleIndexClassifier(**settings) for _ in classes]
        if len(classes) == 2:
            return cls(estimators[0], classes)
        if all(isinstance(one, float) for one in classes):  # scikit-learn takes no fractions for classes
            classes = [int(one) for one in classes] if all(one % 1 == 0 for one in classes) else list(schema.classes)
        return cls(OneVsRest.of(sorted(classes), estimators), classes)

    @classmethod
    def open(cls, path: Path, client: Any = None) -> "Learner":
        model = ewa.load(path, client=client)
        if not hasattr(model, "fit"):
            raise ValueError(f"{path} holds an EWALL, which learns and predicts a task at a time. Use it from Python.")
        learner = cls(model, list(getattr(model, "classes_", ())))
        schema = learner.first.schema_
        if schema is not None and schema.classes:
            as_number = not isinstance(learner.classes[0], str)
            kept = {float(one) if as_number else str(one): one for one in learner.classes}
            learner.classes = [kept[float(name) if as_number else name] for name in schema.classes]
        return learner

    @property
    def estimators(self) -> list[Any]:
        """One; or for more than two classes one each, in the schema's order."""
        if len(self.classes) <= 2:
            return [self.model]
        return [self.model.estimators_[list(self.model.classes_).index(one)] for one in self.classes]

    @property
    def first(self) -> Any:
        """The estimator that speaks for all about rows and tasks, and that keeps the commands' records."""
        return getattr(self.model, "estimators_", [self.model])[0]

    @property
    def width(self) -> int:
        return max(len(self.classes), 3)

    def schema_for(self, table: Table, task: str | None = None, target: str | None = None) -> Schema:
        """The model's, with what a model from Python may not know: its columns' names and roles."""
        tasks = [table.name_of(name, "--task") for name in column_names(table, [task] if task else [])]
        roles = [*tasks, *([table.name_of(target, "--target")] if target else [])]
        schema = self.first.schema_
        if schema is None:
            schema = Schema.of_numbers(name for name in table.columns if name not in roles)
            features = self.first.remembered().X.shape[1]
            if len(schema.features) != features:
                raise ValueError(
                    f"the model has {features} features without names, so {quoted(table.name)} must hold just those, "
                    f"in order. It has {len(schema.features)}."
                )
        return replace(self.with_classes(schema), task=as_task(tasks) or schema.task, target=target or schema.target)

    def with_classes(self, schema: Schema) -> Schema:
        if self.classes and not schema.classes:
            return replace(schema, kind="classification", classes=tuple(map(spelling, self.classes)))
        return schema

    @property
    def latest_time(self) -> float:
        return self.first.latest_time() if hasattr(self.first, "n_features_in_") else -np.inf

    def warn_of_unknown_tasks(self, dataset: Dataset, consequence: str) -> None:
        if dataset.tasks is None:
            if None not in self.first.tasks_:
                warn("There is no task column, so every row gets what all tasks have in common. Name one with --task.")
        elif unknown := unknown_labels(dataset.tasks.tolist(), self.first.tasks_):
            warn(f"The model has not seen the task {listed(unknown)}; {consequence}.")

    def predict(self, dataset: Dataset, level: float) -> np.ndarray:
        if not self.classes:
            return np.column_stack([self.model.predict(dataset), self.model.predict_interval(dataset, level=level)])
        return self._of_classes([one.predict_proba(dataset)[:, -1] for one in self.estimators])

    def learn(self, dataset: Dataset, first: int = 0) -> Iterator[Block]:
        """Predict and learn the rows from this one on, a block at a time. They are in time order."""
        times = np.arange(len(dataset)) if dataset.times is None else placed_times(dataset.times, np.inf)
        past = 0 if dataset.times is None else int(times.searchsorted(self.latest_time, "right"))
        with progress_bar(True, "Learning", len(dataset) - first) as report:
            for rows in _blocks(times, first, past):
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "a y far from its forecast|rows replaced")  # the commands say so
                    forecasts, results = self._learn_block(dataset[rows])
                report(rows.stop - rows.start)
                outliers = rows.start + results[0].set_aside if not self.classes else np.empty(0, np.int64)
                # A corrected class changes the row for two of the classes' estimators only.
                is_replaced = np.any([result.status == "replaced" for result in results], axis=0)
                numbers = np.max([result.rows for result in results], axis=0)
                yield Block(rows, forecasts, outliers, np.where(is_replaced, "replaced", results[0].status), numbers)

    def _learn_block(self, block: Dataset) -> tuple[np.ndarray, list[Any]]:
        """The forecasts, and each estimator's result."""
        if not self.classes:
            result = self.model.learn_rows(block, block.y)
            return np.column_stack([result.predictions, result.intervals]), [result]
        positions = np.nan_to_num(block.y, nan=-1).astype(int)
        if len(self.classes) == 2:
            targets = [(np.array([*self.classes, None], dtype=object)[positions], self.classes)]
        else:
            targets = [(np.where(positions < 0, None, 1 * (positions == k)), [0, 1]) for k in range(self.width)]
        results = [
            one.learn_rows(block, y, classes=classes)
            for one, (y, classes) in zip(self.estimators, targets, strict=True)
        ]
        return self._of_classes([result.predictions for result in results]), results

    def _of_classes(self, probabilities: list[np.ndarray]) -> np.ndarray:
        """From each estimator's probability of its last class."""
        forecasts = np.column_stack(probabilities)
        if len(self.classes) > 2:
            return forecasts / forecasts.sum(axis=1, keepdims=True)
        second = forecasts if self.classes == sorted(self.classes) else 1 - forecasts
        return np.column_stack([second, np.full((len(second), 2), np.nan)])


def _blocks(times: np.ndarray, first: int, past: int) -> Iterator[slice]:
    """Runs of whole dates that take about the same time each, however wide the table is.

    The first holds all the `past` rows, which may make the model learn its own again.
    """
    size = _FIRST_BLOCK
    while first < len(times):
        last = min(max(first + size, past), len(times)) - 1
        start, rows = time.monotonic(), slice(first, int(times.searchsorted(times[last], "right")))
        yield rows
        first = rows.stop
        size = 2 * size if time.monotonic() - start < _BLOCK_SECONDS else max(size // 2, 1)
