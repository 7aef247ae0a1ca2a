"""How the regressor and the classifier learn, and keep their state whole."""

import copy
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ewa.estimators.checks import (
    checked_weights,
    warn,
    warn_of_a_leap,
    warn_of_doubled_keys,
    warn_of_far_values,
    warn_of_outliers,
    warn_of_replaced_rows,
)
from ewa.estimators.labels import as_label
from ewa.estimators.learning import appended, as_given, changes_the_past, relearned, result_of
from ewa.estimators.placing import has_keys, place, time_order
from ewa.estimators.reader import InputRows, OneTask, Reader, is_named
from ewa.limits import MAX_FEATURES
from ewa.model import distances, saving, schedule
from ewa.model.clock import Clock
from ewa.model.fitting.index_search import Resources
from ewa.model.history import NONE, Batch
from ewa.model.intervals import NO_LEVELS
from ewa.model.likelihoods import Likelihood
from ewa.model.model import Forecasts, Model
from ewa.model.new_features import widened, widened_means
from ewa.model.undo import Snapshot
from ewa.results import TaskResult
from ewa.tables import Schema
from ewa.tables.filling import RunningMeans
from samplers.storage.archive import State, can_save, check_metadata, write_model
from samplers.storage.arrays import Sizes
from samplers.toolkit import as_choice, as_count, as_generator, as_positive, as_threads, unmasked

_FEWEST_PARTICLES, _MOST_PARTICLES = 16, 65_536
_MOST_JOBS = 256
_LEARNED = ("_model", "_unfinished", "_schema", "_means", "_seen_classes", "_feature_names")
_MEANS = ("first", "total", "rows")  # as a file names them

Method = TypeVar("Method", bound=Callable[..., Any])


def whole(method: Method) -> Method:
    """The method sees a whole model: no other thread is in the middle of learning, and no interrupted call lingers."""

    @wraps(method)
    def run(self: "ContinualEstimator", *arguments: Any, **options: Any) -> Any:
        with self.__dict__.get("_lock") or self.__dict__.setdefault("_lock", threading.RLock()):
            snapshot = self.__dict__.get("_unfinished")
            if snapshot is not None:
                self.__dict__.update(_model=snapshot.restored(), _unfinished=None)
            return method(self, *arguments, **options)

    return run  # type: ignore[return-value]


class ContinualEstimator(BaseEstimator):
    """The state depends on the rows so far, in their order, and never on how they were cut into calls between dates.

    Rows with no task label all belong to one task. A call that fails, or that Ctrl-C stops, learns nothing.
    """

    _kind: ClassVar[str]  # in a saved file
    _likelihood: ClassVar[Likelihood]
    _first_prediction: ClassVar[float]
    _model: Model
    _unfinished: Snapshot | None  # the model before a call that has not ended
    _feature_names: np.ndarray | None = None  # after encoding
    _schema: Schema | None = None  # once it has been given a table
    _means: RunningMeans | None = None  # of the features, from then on
    task_column: Any = None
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
    ) -> None:
        self.structure = structure
        self.half_life = half_life
        self.particles = particles
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.client = client
        self.task_column = task_column
        self.time_column = time_column

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, tasks: ArrayLike | None = None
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

        Returns
        -------
        self
            The estimator.
        """
        fresh = clone(self)
        if not self.__sklearn_is_fitted__():  # else it describes the model that is being replaced
            fresh.metadata_ = getattr(self, "metadata_", {})
        fresh._check_fit_target(y)
        fresh._learn_table(X, y, tasks, sample_weight, as_fit=True)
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
        self._learn(rows, unmasked([y]))

    @property
    @whole
    def n_samples_seen_(self) -> int:
        """The rows learned so far, forgotten ones included."""
        return self._fitted().rows_at.now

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
    def knows_rows_by_time(self) -> bool:
        """Whether a row with a known task and time replaces that one."""
        return bool(self._schema and self._schema.time) and has_keys(self._fitted())

    @whole
    def save(self, path: str | Path) -> None:
        """Write the model, with the training rows that it remembers and its `metadata_`, for `ewa.load`.

        Parameters
        ----------
        path : str or Path
            The file, which is replaced in one step.
        """
        write_model(path, self._kind, self.to_state())

    @whole
    def to_state(self) -> State:
        """What `from_state` reads."""
        model = self._fitted()
        check_metadata(self.metadata_)
        settings = {name: getattr(self, name) for name in ("structure", "half_life", "particles", "n_jobs")}
        settings |= {"task_column": self.task_column, "time_column": self.time_column}
        settings["random_state"] = self.random_state if isinstance(self.random_state, int | np.integer) else None
        return {
            "settings": settings,
            "feature_names": self._feature_names,
            "columns": list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else self.n_features_in_,
            "schema": None if self._schema is None else self._schema.to_dict(),
            "means": None if self._means is None else self._means._asdict(),
            "classes": self._classes_state(),
            "metadata": self.metadata_,
            "model": saving.model_state(model),
        }

    @classmethod
    def from_state(cls, state: State, client: Any) -> Self:
        """For `ewa.load`."""
        estimator = cls(**state["settings"], client=client)
        model = saving.model_from(state["model"])
        features, names = model.history.X.shape[1], state["feature_names"]
        if names is not None and len(names) != features:
            raise ValueError("the features' names do not match the rows")
        estimator.__dict__.update(
            _attributes(model, names) | _input_attributes(state["columns"]), **cls._classes_from(state["classes"])
        )
        if state["schema"] is not None:
            estimator._schema = Schema.from_dict(state["schema"])
            if len(estimator._schema.feature_names) != features:
                raise ValueError("the columns do not match the rows")
        if state["means"] is not None:
            estimator._means = RunningMeans(*(Sizes().floats(state["means"][key], features) for key in _MEANS))
        estimator.metadata_ = dict(state["metadata"])
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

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
            self._model = copy.deepcopy(self._model)

    def __copy__(self) -> Self:
        """A copy learns apart from its original, on the same cluster."""
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        if hasattr(self, "metadata_"):
            twin.metadata_ = copy.deepcopy(self.metadata_)
        twin.client = self.client
        return twin

    def _check_fit_target(self, y: Any) -> None:
        """A hook for refusals that only `fit` can make."""

    def _coded(self, y: np.ndarray, classes: Any) -> tuple[np.ndarray, dict[str, Any]]:
        """y as the model takes it, with NaN where it is missing; and the attributes to set once it is learned."""
        raise NotImplementedError

    def _oriented(self, predictions: np.ndarray, attributes: dict[str, Any]) -> np.ndarray:
        """The model's predictions as the user gets them from an estimator with these attributes."""
        return predictions

    def _classes_state(self) -> State | None:
        return None

    @classmethod
    def _classes_from(cls, state: State | None) -> dict[str, Any]:
        return {}

    def _fitted(self) -> Model:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._model

    def _knows_unnamed_task(self) -> bool:
        return self.__sklearn_is_fitted__() and None in self._model.history.codes

    def _names(self) -> list[str]:
        if self._feature_names is None:
            return [f"x{j}" for j in range(self._model.history.X.shape[1])]
        return list(self._feature_names)

    def _resources(self) -> Resources:
        jobs = 1 if self.n_jobs is None else as_count("n_jobs", self.n_jobs, -_MOST_JOBS, _MOST_JOBS)
        threads = as_threads(jobs) if jobs >= 0 else max(as_threads(None) + 1 + jobs, 1)
        return Resources(
            as_count("particles", self.particles, _FEWEST_PARTICLES, _MOST_PARTICLES), threads, self.client
        )

    def _reader(self) -> Reader:
        return Reader(self, self.__dict__.get("_model"), self._schema, self._feature_names)

    def _present_means(self) -> RunningMeans:
        """A model that was given only arrays has kept none, and takes them from its rows."""
        if self._means is not None:
            return self._means
        X = self._model.history.X
        return RunningMeans.of_nothing(X.shape[1]).fill(X, np.ones(len(X), bool))

    def _rows_to_predict(self, X: Any, tasks: Any, *, need_tasks: bool = True) -> InputRows:
        self._fitted()
        return self._filled(self._reader().table(X, tasks, need_tasks=need_tasks))

    def _filled(self, rows: InputRows) -> InputRows:
        if rows.schema is not None and np.isnan(rows.X).any():
            np.copyto(rows.X, self._present_means().values, where=np.isnan(rows.X))
        return rows

    @whole
    def _forecast(self, X: ArrayLike, tasks: Any, levels: np.ndarray = NO_LEVELS) -> Forecasts:
        rows = self._rows_to_predict(X, tasks)
        model, seen = self._model, self._model.scaling.x
        if self._likelihood.extrapolates and model.structures["single"].design.reach == schedule.FURTHEST_REACH:
            warn_of_far_values(rows.X, self._names(), seen, schedule.FURTHEST_REACH)
        predictions, quantiles = distances.forecast(model, rows.as_batch(), levels, self._resources())
        return Forecasts(self._oriented(predictions, self.__dict__), quantiles)

    @whole
    def _forecast_one(self, x: Any, task: Hashable) -> float:
        if not self.__sklearn_is_fitted__():
            if not is_named(x):
                self._reader().row(x, task, learning=False)
            return self._first_prediction
        rows = self._filled(self._reader().row(x, task, learning=False))
        predictions = self._model.predict(rows.as_batch(), NO_LEVELS).predictions
        return float(self._oriented(predictions, self.__dict__)[0])

    @whole
    def _learn_table(self, X: Any, y: Any, tasks: Any, sample_weight: Any = None, **options: Any) -> TaskResult:
        rows, target = self._reader().table_and_target(X, y, tasks)
        weights = None if sample_weight is None else checked_weights(sample_weight, len(target))
        return self._learn(rows, target, weights, **options)

    def _learn(
        self,
        rows: InputRows,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        classes: Any = None,
        gaps: bool = False,
        as_fit: bool = False,
    ) -> TaskResult:
        """Only the last step changes what the estimator is seen to have learned. `gaps` allows rows without a y."""
        coded, attributes = self._coded(y, classes)
        if not gaps and np.isnan(coded).any():
            raise ValueError(f"y is NaN or missing in row {np.isnan(coded).argmax()}. Fill or drop it")
        resources, is_fitted = self._resources(), self.__sklearn_is_fitted__()
        self._warn_of_unsavable_labels(rows.labels, attributes.get("classes_", ()))
        if is_fitted:
            self._warn_of_changed_settings()
        model, means = self._model_for(rows)
        batch = rows.as_batch(
            coded, 1.0 if weights is None else weights, model.history.latest_time if is_fitted else 0.0
        )

        order = np.arange(len(y))
        if rows.times is not None:  # a classifier's 0 is the first label in this order
            order = time_order(batch, self._oriented(coded, self.__dict__ | attributes))
        if weights is not None:
            order = _without_weightless(order, weights, batch, model.history.latest_time)
        if rows.times is not None or weights is not None:
            batch = batch[order]
            batch.y[:], attributes = self._coded(y[order], classes)
        oriented = partial(self._oriented, attributes=self.__dict__ | attributes)

        placement, had_keys = place(model, batch), rows.times is not None and has_keys(model)
        warn_of_a_leap(model, batch, rows.schema)
        doubled_before = model.doubled_keys
        if changes_the_past(model, batch, placement):
            learned = relearned(model, batch, placement, oriented, resources)
        else:
            if is_fitted:
                self._unfinished = Snapshot(self._model, batch.labels)
            elif as_fit:
                model.fit_rows = len(batch)
            learned = appended(model, means, batch, placement, resources)
        result = as_given(result_of(learned, placement, batch.y, oriented), order, len(y))
        if not is_fitted:  # a row without a y may have come before any that had one
            result.predictions[np.isnan(result.predictions)] = self._first_prediction
        warn_of_outliers(result.set_aside if result.set_aside is not None else order[:0], coded)
        warn_of_replaced_rows(int(np.count_nonzero(placement.replaced != NONE)), len(y))
        if had_keys and (doubled := learned.model.doubled_keys - doubled_before) > 0:
            warn_of_doubled_keys(doubled, has_keys(learned.model))
        if not is_fitted:
            attributes |= _input_attributes(rows.columns) | {"metadata_": getattr(self, "metadata_", {})}
        attributes |= _attributes(learned.model, rows.names if rows.schema or not is_fitted else self._feature_names)
        if learned.model.rows_at.now:
            self.__dict__.update(attributes, _means=learned.means, _schema=rows.schema or self._schema)
        return result

    def _model_for(self, rows: InputRows) -> tuple[Model, RunningMeans | None]:
        """The model that is to learn these rows, which is wider if they bring new levels; and its features' means."""
        features = rows.X.shape[1]
        if not self.__sklearn_is_fitted__():
            means = None if rows.schema is None else RunningMeans.of_nothing(features)
            return self._new_model(features, rows.schema), means
        if rows.schema is None:
            return self._model, self._means
        if features == self._model.history.X.shape[1]:
            return self._model, self._present_means()
        assert self._schema is not None
        places = rows.schema.places_of(self._schema)
        return widened(self._model, places, features), widened_means(self._present_means(), rows.schema, places)

    def _warn_of_changed_settings(self) -> None:
        model = self._model
        in_use = {"structure": "single" if model.names == ["single"] else "auto", "half_life": model.half_life}
        for name, value in in_use.items():
            if getattr(self, name) != value:
                warn(
                    f"{name}={getattr(self, name)!r} takes effect at the next fit. "
                    f"Until then the model goes on learning with {name}={value!r}"
                )

    def _warn_of_unsavable_labels(self, tasks: list[Hashable], classes: Sequence[Hashable]) -> None:
        known = self._model.history.codes if self.__sklearn_is_fitted__() else {}
        new = [task for task in dict.fromkeys(tasks) if task not in known]
        if len(classes) > len(getattr(self, "classes_", ())):
            new.extend(classes)
        if unsavable := [label for label in new if not can_save(label)]:
            warn(f"a model with the label {unsavable[0]!r} cannot be saved. To save it, use text, numbers or dates")

    def _new_model(self, features: int, schema: Schema | None) -> Model:
        single = as_choice("structure", self.structure, ("auto", "single")) == "single"
        half_life = None if self.half_life is None else as_positive("half_life", self.half_life)
        as_count("the number of features", features, 1, MAX_FEATURES)
        state = self.random_state
        if state is None or isinstance(state, np.random.RandomState):
            state = check_random_state(state).randint(2**31)
        clock = Clock()
        if schema is not None and schema.time:
            clock = Clock(schema.has_calendar, schema.spans.get(schema.time[0].name, slice(-1, 0)).start)
        seed = int(as_generator(state).integers(2**62))
        return Model.start(features, self._likelihood, single, half_life, seed, clock)

    @whole
    def _take_over(self, fitted: Self) -> None:
        kept = {name: value for name, value in self.__dict__.items() if not _is_learned(name)}
        self.__dict__ = kept | {name: value for name, value in vars(fitted).items() if _is_learned(name)}


def _without_weightless(order: np.ndarray, weights: np.ndarray, batch: Batch, latest_time: float) -> np.ndarray:
    """A row of weight 0 is left out, unless it may replace a learned row."""
    can_replace = batch.details["has_key"] & (batch.details["time"] <= latest_time)
    counts = (weights > 0) | can_replace
    if not counts.any():
        raise ValueError("sample_weight is zero in every row, so there is nothing to learn")
    return order[counts[order]]


def _attributes(model: Model, names: Any) -> dict[str, Any]:
    return {
        "_model": model,
        "_unfinished": None,
        "_feature_names": None if names is None else np.asarray(names, object),
    }


def _input_attributes(columns: Any) -> dict[str, Any]:
    """As scikit-learn defines them, from the names or the number of X's own columns."""
    if isinstance(columns, int):
        return {"n_features_in_": columns}
    return {"n_features_in_": len(columns), "feature_names_in_": np.array(columns, dtype=object)}


def _is_learned(name: str) -> bool:
    return name.endswith("_") or name in _LEARNED
