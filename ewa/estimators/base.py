"""How the regressor and the classifier take a call: validate it, learn its rows, and commit the new state."""

import copy
import threading
import warnings
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ewa.estimators import learning, lessons
from ewa.estimators.checks import checked_target, checked_weights, warn, warn_of_lookalike_tasks
from ewa.estimators.classes import Classes
from ewa.estimators.keys import key_columns
from ewa.estimators.known_rows import KnownRows
from ewa.estimators.labels import as_label
from ewa.estimators.lessons import Lesson
from ewa.estimators.placing import Rules
from ewa.estimators.reader import InputRows, OneTask, Reader
from ewa.estimators.removal import positions_to_remove
from ewa.estimators.saving import STATE
from ewa.estimators.state import State, order_by_name
from ewa.limits import MAX_FEATURES
from ewa.model.clock import Clock
from ewa.model.fitting.index_search import Resources
from ewa.model.likelihoods import Likelihood
from ewa.model.model import Model
from ewa.model.undo import Snapshot
from ewa.results import TaskResult
from ewa.tables import Dataset, Schema
from ewa.tables.filling import RunningMeans
from samplers.storage.archive import can_save, check_metadata, write_model
from samplers.toolkit import as_choice, as_count, as_generator, as_positive, as_threads, unmasked

_FEWEST_PARTICLES = 16
_MOST_PARTICLES = 65_536
_MOST_JOBS = 256
_SAVED_SETTINGS = ("structure", "half_life", "particles", "n_jobs", "task_column", "time_column", "key")

Method = TypeVar("Method", bound=Callable[..., Any])


def whole(method: Method) -> Method:
    """The method sees a whole model: no other thread is in the middle of learning, and no interrupted call lingers."""

    @wraps(method)
    def run(self: "ContinualEstimator", *arguments: Any, **options: Any) -> Any:
        with self.__dict__.get("_lock") or self.__dict__.setdefault("_lock", threading.RLock()):
            if snapshots := self.__dict__.get("_unfinished"):
                models = tuple(snapshot.restored() for snapshot in snapshots)
                self.__dict__.update(_state=replace(self._state, models=models), _unfinished=None)
            return method(self, *arguments, **options)

    return run  # type: ignore[return-value]


class ContinualEstimator(BaseEstimator):
    """The state depends on the rows so far, in their order, and never on how they were cut into calls between dates.

    Rows with no task label all belong to one task. A call that fails, or that Ctrl-C stops, learns nothing.
    """

    _kind: ClassVar[str]  # in a saved file
    _likelihood: ClassVar[Likelihood]
    _state: State
    _unfinished: list[Snapshot] | None  # the models before a call that has not ended
    metadata_: dict[str, Any]

    def __init__(
        self,
        *,
        structure: str = "auto",
        half_life: float | None = None,
        particles: int = 256,
        n_jobs: int | None = None,
        random_state: Any = None,
        client: Any = None,
        task_column: str | int | list[str | int] | None = None,
        time_column: str | None = "auto",
        key: str | list[str] | None = "auto",
    ) -> None:
        self.structure = structure
        self.half_life = half_life
        self.particles = particles
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.client = client
        self.task_column = task_column
        self.time_column = time_column
        self.key = key

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        tasks: ArrayLike | None = None,
        allow_gap: bool = False,
    ) -> Self:
        """Learn the rows from scratch, with fewer refreshes than a stream has, and one after the last row.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            A pandas or polars frame may hold categories, dates and missing values. An array holds finite numbers.
        y : array of shape (n,)
            The targets.
        sample_weight : array of shape (n,), optional
            Each row's precision. Only the ratios count, and 0 leaves a row out.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.
        allow_gap : bool
            Whether to take a time that is far from all others, which is otherwise refused as a mistake.

        Returns
        -------
        self
            The estimator.
        """
        fresh = clone(self)
        if not self.__sklearn_is_fitted__():  # else it describes the model that is being replaced
            fresh.metadata_ = getattr(self, "metadata_", {})
        fresh._learn_table(X, y, tasks, sample_weight, allow_gap=allow_gap, as_fit=True)
        self._take_over(fresh)
        return self

    @whole
    def learn_task(self, X: ArrayLike, y: ArrayLike, *, task: Hashable = None) -> TaskResult:
        """Predict each row of one task before its y, and learn it. A task may come back.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            A pandas or polars frame may hold categories, dates and missing values. An array holds finite numbers.
        y : array of shape (n,)
            The targets.
        task : hashable, optional
            The label of all the rows, if X has no `task_column`.

        Returns
        -------
        TaskResult
            Each row's prediction from before its y, and their mean loss.
        """
        if task is None and self.task_column is None and self._knows_unnamed_task():
            message = "learn_task without a label goes on with the one unnamed task; pass task= to keep tasks apart"
            warnings.warn(message, stacklevel=3)
        label = as_label(task)
        return self._learn(*self._reader().table_and_target(X, y, None if label is None else OneTask(label)))

    @whole
    def learn_one(self, x: Any, y: Any, *, task: Hashable = None) -> None:
        """Learn one row.

        Parameters
        ----------
        x : sequence of numbers, dict or Series
            One row.
        y : number or label
            Its target.
        task : hashable, optional
            The task's label, if the row has no `task_column`.
        """
        rows = self._reader().row(x, task, learning=True)
        if np.ndim(y):
            raise ValueError(f"y must be one value, not {y!r}")
        self._learn(rows, unmasked([y]), is_table=False)

    @whole
    def remove(self, X: ArrayLike, y: ArrayLike | None = None, *, tasks: ArrayLike | None = None) -> Self:
        """Take rows back. The model becomes the one that it would have been without them.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            The rows. A DataFrame needs only the columns that identify them, such as the task and the date.
        y : array of shape (n,), optional
            Their targets, where rows differ in nothing else.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.

        Returns
        -------
        self
            The estimator.

        Examples
        --------
        >>> import pandas as pd
        >>> from ewa import SingleIndexRegressor
        >>> X = pd.DataFrame({"date": pd.date_range("2025-01-01", periods=30), "price": np.arange(30) % 4})
        >>> SingleIndexRegressor().fit(X, 9.0 - X.price).remove(X[["date"]][-2:]).n_samples_seen_
        28
        """
        state = self._fitted()
        resources = self._resources()
        given = self._reader().rows_to_find(X, tasks)
        targets = np.full(len(given.X), np.nan)
        if y is not None:
            shown, classes = self._targets(checked_target(y, len(given.X)), state.classes, None)
            targets = shown if classes is None else classes.with_codes(shown).coded(shown)
        rows = given.as_batch(targets, identifiers=state.history.ids.shape[1])
        known = KnownRows(state.history, state.left_out, state.schema or Schema.of_numbers(self._names()))
        positions = positions_to_remove(known, rows, self._rules(), given.name_of)
        self._commit(learning.without_rows(state, positions, resources))
        return self

    @whole
    def learn_in_blocks(
        self, rows: Dataset, y: Any, on_block: Callable[[np.ndarray, TaskResult], None], *, again: bool, **options: Any
    ) -> None:
        """`learn_rows` for the commands, which show progress and save checkpoints.

        The whole table is checked first. Each block is then committed, and `on_block` gets its positions and its
        result. With `again`, every row is new.
        """
        given, target = self._reader().table_and_target(rows, y, None)
        lesson = self._validated(given._replace(has_key=not again), target, gaps=True, **options)
        state = lesson.state
        resources = self._resources()
        for block in lessons.blocks(lesson):
            state, result = self._learned(state, lesson, block, resources)
            self._commit(state)
            on_block(lesson.order[block], result)

    @property
    @whole
    def n_samples_seen_(self) -> int:
        """The rows learned so far, forgotten ones included."""
        return self._fitted().model.rows_at.now

    @property
    @whole
    def tasks_(self) -> list[Hashable]:
        """The labels of the tasks that it remembers, in order of first appearance."""
        return list(self._fitted().history.codes)

    @property
    @whole
    def schema_(self) -> Schema | None:
        """How a table's columns become the features. None for a model that knows no names."""
        self._fitted()
        return self._reader().known_schema()

    @whole
    def latest_time(self) -> float:
        """Of the rows learned, as `Dataset.times` counts it."""
        return self._fitted().history.latest_time

    @whole
    def save(self, path: str | Path) -> None:
        """Write the model, with the training rows that it remembers and its `metadata_`, for `ewa.load`.

        Parameters
        ----------
        path : str or Path
            The file, which is replaced in one step.
        """
        state = self._fitted()
        check_metadata(self.metadata_)
        settings = {name: getattr(self, name) for name in _SAVED_SETTINGS}
        settings["random_state"] = self.random_state if isinstance(self.random_state, int | np.integer) else None
        write_model(path, self._kind, {"settings": settings, "metadata": self.metadata_} | STATE.write(state))

    @classmethod
    def from_saved(cls, saved: dict[str, Any], client: Any) -> Self:
        """For `ewa.load`."""
        estimator = cls(**saved["settings"], client=client)
        estimator._commit(STATE.read(saved, {}))
        estimator.metadata_ = dict(saved["metadata"])
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    def __sklearn_clone__(self) -> Self:
        detached = object.__new__(type(self))
        detached.__dict__.update(self.__dict__, client=None)  # a connection is shared, not copied
        twin = BaseEstimator.__sklearn_clone__(detached)
        twin.client = self.client
        return twin

    @whole
    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "client": None}
        del state["_lock"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():  # joblib may hand over read-only memory maps, which kernels cannot write
            self._state = copy.deepcopy(self._state)

    def __copy__(self) -> Self:
        """A copy learns apart from its original, on the same cluster."""
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        if hasattr(self, "metadata_"):
            twin.metadata_ = copy.deepcopy(self.metadata_)
        twin.client = self.client
        return twin

    def _targets(self, y: np.ndarray, classes: Classes | None, declared: Any) -> tuple[np.ndarray, Classes | None]:
        """y as numbers, with NaN where it is missing; and a classifier's classes, with those of y and the declared."""
        raise NotImplementedError

    def _fitted(self) -> State:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._state

    def _knows_unnamed_task(self) -> bool:
        return self.__sklearn_is_fitted__() and None in self._state.history.codes

    def _names(self) -> list[str]:
        if self._state.feature_names is None:
            return [f"x{j}" for j in range(self._state.history.X.shape[1])]
        return list(self._state.feature_names)

    def _resources(self) -> Resources:
        jobs = 1 if self.n_jobs is None else as_count("n_jobs", self.n_jobs, -_MOST_JOBS, _MOST_JOBS)
        threads = as_threads(jobs) if jobs >= 0 else max(as_threads(None) + 1 + jobs, 1)
        return Resources(
            as_count("particles", self.particles, _FEWEST_PARTICLES, _MOST_PARTICLES), threads, self.client
        )

    def _reader(self) -> Reader:
        if not self.__sklearn_is_fitted__():
            return Reader(self)
        return Reader(self, self._state.model, self._state.schema, self._state.feature_names)

    def _rules(self, *, is_table: bool = True) -> Rules:
        key_columns(self.key)  # which refuses a key that is none
        return Rules(self.key, self.time_column not in ("auto", None), is_table)

    @whole
    def _learn_table(self, X: Any, y: Any, tasks: Any, sample_weight: Any = None, **options: Any) -> TaskResult:
        rows, target = self._reader().table_and_target(X, y, tasks)
        if sample_weight is not None:
            rows = rows._replace(weights=checked_weights(sample_weight, len(target)))
        return self._learn(rows, target, **options)

    def _learn(self, rows: InputRows, y: np.ndarray, **options: Any) -> TaskResult:
        """Warnings come before the commit, so that one that is raised as an error leaves the model as it was."""
        resources = self._resources()
        lesson = self._validated(rows, y, **options)
        lessons.warn_of_replaced_rows(lesson)
        state, result = self._learned(lesson.state, lesson, slice(None), resources)
        result = learning.as_given(result, lesson.order)
        lessons.warn_of_outliers(result, lesson)
        self._commit(state)
        return result

    def _validated(
        self,
        rows: InputRows,
        y: np.ndarray,
        *,
        classes: Any = None,
        gaps: bool = False,
        allow_gap: bool = False,
        as_fit: bool = False,
        is_table: bool = True,
    ) -> Lesson:
        """Every refusal comes from here, and nothing changes. `gaps` allows rows without a y."""
        before = self._state if self.__sklearn_is_fitted__() else None
        targets, known_classes = self._targets(y, None if before is None else before.classes, classes)
        if not gaps and np.isnan(targets).any():
            raise ValueError(f"y is NaN or missing in row {np.isnan(targets).argmax()}. Fill or drop it")
        if before is None:
            state = self._first_state(rows, known_classes)
        else:
            self._warn_of_changed_settings()
            state = replace(before if rows.schema is None else before.with_schema(rows.schema), classes=known_classes)
        self._warn_of_labels(rows, state, before)
        lesson = lessons.prepared(state, rows, targets, self._rules(is_table=is_table), allow_gap=allow_gap)
        lessons.warn_of_passed_over_rows(lesson)
        lessons.warn_of_missing_weights(lesson)
        for model in state.models if as_fit else ():
            model.fit_rows = int(lesson.placement.is_learned.sum())
        return lesson

    def _learned(self, state: State, lesson: Lesson, block: slice, resources: Resources) -> tuple[State, TaskResult]:
        """The models may learn in place, so until the commit the estimator keeps a way back."""
        rows = lesson.rows[block]
        placement = lesson.placement.of(block)
        if self.__sklearn_is_fitted__():
            self._unfinished = [Snapshot(model, rows.labels) for model in self._state.models]
        learned = learning.learn(state, rows, placement, resources)
        return learned.state, learning.result_of(learned, placement, rows, lesson.earlier_y[block])

    def _commit(self, state: State) -> None:
        """In one step. A model that has learned no row stays unfitted."""
        if state.model.rows_at.now:
            attributes = {"_state": state, "_unfinished": None, "metadata_": getattr(self, "metadata_", {})}
            self.__dict__.update(attributes | _scikit_learn_attributes(state))

    def _first_state(self, rows: InputRows, classes: Classes | None) -> State:
        single = as_choice("structure", self.structure, ("auto", "single")) == "single"
        half_life = None if self.half_life is None else as_positive("half_life", self.half_life)
        features = as_count("the number of features", rows.X.shape[1], 1, MAX_FEATURES)
        schema = rows.schema
        random_state = self.random_state
        if random_state is None or isinstance(random_state, np.random.RandomState):
            random_state = check_random_state(random_state).randint(2**31)
        seed = int(as_generator(random_state).integers(2**62))
        order = order_by_name(rows.names, features)
        clock = Clock() if schema is None else Clock.of(schema)
        count = 1 if classes is None else classes.models
        return State(
            models=tuple(Model.start(order, self._likelihood, single, half_life, seed, clock) for _ in range(count)),
            classes=classes,
            columns=rows.columns if isinstance(rows.columns, int) else list(rows.columns),
            feature_names=None if rows.names is None else np.asarray(rows.names, object),
            schema=schema,
            means=None if schema is None else RunningMeans.of_nothing(features),
        )

    def _warn_of_changed_settings(self) -> None:
        model = self._state.model
        in_use = {"structure": "single" if model.names == ["single"] else "auto", "half_life": model.half_life}
        for name, value in in_use.items():
            if getattr(self, name) != value:
                warn(
                    f"{name}={getattr(self, name)!r} takes effect at the next fit. "
                    f"Until then the model goes on learning with {name}={value!r}"
                )

    def _warn_of_labels(self, rows: InputRows, state: State, before: State | None) -> None:
        new = [task for task in dict.fromkeys(rows.labels) if task not in state.history.codes]
        if rows.file is None or before is not None:  # a first file's own reader has said so
            warn_of_lookalike_tasks(new, state.history.codes)
        if state.classes is not None:
            new_classes = state.classes.without_codes()
            new.extend(new_classes)
            if before is not None and new_classes and len(state.classes.sorted) > 2:
                warn(f"y has the new class {new_classes[0]!r}, which is added to the model")
        if unsavable := [label for label in new if not can_save(label)]:
            warn(f"a model with the label {unsavable[0]!r} cannot be saved. To save it, use text, numbers or dates")

    @whole
    def _take_over(self, fitted: Self) -> None:
        kept = {name: value for name, value in self.__dict__.items() if not _is_learned(name)}
        self.__dict__ = kept | {name: value for name, value in vars(fitted).items() if _is_learned(name)}


def _scikit_learn_attributes(state: State) -> dict[str, Any]:
    attributes: dict[str, Any] = {} if state.classes is None else {"classes_": state.classes.sorted}
    if isinstance(state.columns, int):
        return attributes | {"n_features_in_": state.columns}
    return attributes | {"n_features_in_": len(state.columns), "feature_names_in_": np.array(state.columns, object)}


def _is_learned(name: str) -> bool:
    return name.endswith("_") or name in ("_state", "_unfinished")
