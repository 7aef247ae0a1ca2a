"""An estimator as the commands use it: on a table's rows, whether it predicts numbers, two classes or more."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ewa
from ewa.cli.shell import warn
from ewa.one_vs_rest import OneVsRest
from ewa.tables import Dataset, Schema, Table
from ewa.tables.matching import spelling, unknown_labels
from ewa.tables.messages import listed, quoted
from ewa.tables.numbers import is_number
from samplers.toolkit import progress_bar

_BLOCK_SECONDS = 0.3  # between two looks at the clock. A call's own cost, a few milliseconds, is then about 1%
_FIRST_BLOCK = 16  # rows


class Block(NamedTuple):
    rows: slice
    forecasts: np.ndarray
    set_aside: np.ndarray  # among all rows


@dataclass
class Learner:
    """A forecast is a row of numbers: the prediction and its interval's ends; or the probability of the schema's second
    class and two NaN; or, for more classes, the probability of each.
    """

    model: Any
    classes: list[Any]  # as the model has them, in the schema's order

    @classmethod
    def new(cls, schema: Schema, **settings: Any) -> "Learner":
        if not schema.classes:
            return cls(ewa.SingleIndexRegressor(task_column=schema.task, **settings), [])
        classes: list[Any] = list(schema.classes)
        if all(map(is_number, classes)):
            classes = [float(name) for name in classes]
        estimators = [ewa.SingleIndexClassifier(task_column=schema.task, **settings) for _ in classes]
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
        roles = [table.name_of(name, flag) for name, flag in ((task, "--task"), (target, "--target")) if name]
        schema = self.first.schema_ or Schema.of_numbers(name for name in table.columns if name not in roles)
        if len(schema.feature_names) != self.first.n_features_in_:
            raise ValueError(
                f"the model has {self.first.n_features_in_} features without names, so {quoted(table.name)} must hold "
                f"just those, in order. It has {len(schema.features)}."
            )
        if self.classes and not schema.classes:
            names = tuple(map(spelling, self.classes))
            schema = replace(schema, kind="classification", classes=names)
        return replace(schema, task=task or schema.task, target=target or schema.target)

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
        """Predict and learn the rows from this one on, a block at a time."""
        with progress_bar(True, "Learning", len(dataset) - first) as report:
            for rows in _blocks(first, len(dataset)):
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "a y far from its forecast")  # they are named by their lines
                    forecasts, wild = self._learn_block(dataset[rows])
                report(rows.stop - rows.start)
                yield Block(rows, forecasts, rows.start + wild)

    def _learn_block(self, block: Dataset) -> tuple[np.ndarray, np.ndarray]:
        if not self.classes:
            result = self.model.learn_rows(block, block.y)
            return np.column_stack([result.predictions, result.intervals]), result.set_aside
        positions = np.nan_to_num(block.y, nan=-1).astype(int)
        if len(self.classes) == 2:
            targets = [(np.array([*self.classes, None], dtype=object)[positions], self.classes)]
        else:
            targets = [(np.where(positions < 0, None, 1 * (positions == k)), [0, 1]) for k in range(self.width)]
        results = [
            one.learn_rows(block, y, classes=classes)
            for one, (y, classes) in zip(self.estimators, targets, strict=True)
        ]
        return self._of_classes([result.predictions for result in results]), np.empty(0, np.int64)

    def _of_classes(self, probabilities: list[np.ndarray]) -> np.ndarray:
        """From each estimator's probability of its last class."""
        forecasts = np.column_stack(probabilities)
        if len(self.classes) > 2:
            return forecasts / forecasts.sum(axis=1, keepdims=True)
        second = forecasts if self.classes == sorted(self.classes) else 1 - forecasts
        return np.column_stack([second, np.full((len(second), 2), np.nan)])


def _blocks(first: int, end: int) -> Iterator[slice]:
    """Runs of rows that take about the same time each, however wide the table is."""
    size = _FIRST_BLOCK
    while first < end:
        start, rows = time.monotonic(), slice(first, min(first + size, end))
        yield rows
        first = rows.stop
        size = 2 * size if time.monotonic() - start < _BLOCK_SECONDS else max(size // 2, 1)
