"""How the regressor and the classifier learn, and keep their state whole."""

import copy
import inspect
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ewa.estimators import states
from ewa.estimators.inputs import (
    as_label,
    as_labels,
    checked_numbers,
    feature_places,
    for_scikit_learn,
    format_1_task,
    named_row,
    with_gaps,
)
from ewa.estimators.likelihoods import Likelihood
from ewa.estimators.model import LEVEL, Forecasts, Model
from ewa.estimators.sampled import Resources
from ewa.estimators.snapshot import Snapshot
from ewa.estimators.widening import widened
from ewa.limits import MAX_FEATURES
from ewa.results import TaskResult
from ewa.storage.archive import State, can_save, write_model
from samplers.toolkit import as_array, as_choice, as_count, as_generator, as_positive, as_threads, unmasked

_FEWEST_PARTICLES, _MOST_PARTICLES = 16, 65_536
_MOST_JOBS = 256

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
    """The state depends on the rows so far, in their order, and never on how they were cut into calls.

    Rows with no task label all belong to one task. A call that fails, or that Ctrl-C stops, learns nothing.
    """

    _kind: ClassVar[str]  # in a saved file
    _likelihood: ClassVar[Likelihood]
    _first_prediction: ClassVar[float]
    _model: Model
    _unfinished: Snapshot | None  # the model before a call that has not ended
    _format_1_labels = False  # whether it began in format 1, which holds some of NumPy's times as dates or integers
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
    ) -> None:
        self.structure = structure
        self.half_life = half_life
        self.particles = particles
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.client = client

    def fit(self, X: ArrayLike, y: ArrayLike, *, tasks: ArrayLike | None = None) -> Self:
        """Learn the rows in order from scratch, then refresh once more."""
        fresh = clone(self)
        if not self.__sklearn_is_fitted__():  # else it describes the model that is being replaced
            fresh.metadata_ = getattr(self, "metadata_", {})
        fresh._check_fit_target(y)
        fresh._learn_table(X, y, tasks)
        fresh._model.refresh(fresh._resources(), final=True)
        self._take_over(fresh)
        return self

    @whole
    def learn_task(self, X: ArrayLike, y: ArrayLike, *, task: Hashable = None) -> TaskResult:
        """Predict each row of one task before its y, and learn it. A task may come back."""
        if task is None and self.__sklearn_is_fitted__() and None in self._model.history.codes:
            message = "learn_task without a label goes on with the one unnamed task; pass task= to keep tasks apart"
            warnings.warn(message, stacklevel=3)
        label = as_label(task)
        X, y, names = self._checked_table(X, y)
        return self._learn(X, y, [label] * len(X), names)

    @whole
    def learn_one(self, x: Any, y: Any, *, task: Hashable = None) -> None:
        """Learn one row: a sequence of numbers, or a dict or Series by feature name."""
        row, names = self._row(x)
        if np.ndim(y):
            raise ValueError(f"y must be one value, not {y!r}")
        self._learn(row, unmasked([y]), [as_label(task)], names)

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

    @whole
    def add_features(self, names: Sequence[str]) -> None:
        """Take these features from now on: the present ones, in their order, and others that were 0 in every row."""
        model = self._fitted()
        wider = widened(model, feature_places(self._names(), names), len(names))
        self.__dict__.update(_model=wider, n_features_in_=len(names), feature_names_in_=np.array(names, dtype=object))

    @whole
    def save(self, path: str | Path) -> None:
        """Write the model, with the training rows that it remembers and its `metadata_`, for `ewa.load`."""
        model = self._fitted()
        _check_metadata(self.metadata_)
        settings = {name: getattr(self, name) for name in ("structure", "half_life", "particles", "n_jobs")}
        settings["random_state"] = self.random_state if isinstance(self.random_state, int | np.integer) else None
        state = {
            "settings": settings,
            "feature_names": getattr(self, "feature_names_in_", None),
            "classes": self._classes_state(),
            "format_1_labels": self._format_1_labels,
            "metadata": self.metadata_,
            "model": states.model_state(model),
        }
        write_model(path, self._kind, state)

    @classmethod
    def from_state(cls, state: State, client: Any) -> Self:
        """For `ewa.load`."""
        estimator = cls(**state["settings"], client=client)
        model = states.model_from(state["model"])
        features, names = model.history.X.shape[1], state["feature_names"]
        if names is not None and len(names) != features:
            raise ValueError("the features' names do not match the rows")
        estimator.__dict__.update(_first_attributes(model, names), **cls._classes_from(state["classes"]))
        estimator._format_1_labels = bool(state.get("format_1_labels"))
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

    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)]))

    def _own_tasks(self, labels: list[Hashable]) -> list[Hashable]:
        """The labels under which the model knows these tasks."""
        if not self._format_1_labels:
            return labels
        known = self._model.history.codes
        return [
            format_1_task(label) if label not in known and format_1_task(label) in known else label for label in labels
        ]

    def _resources(self) -> Resources:
        jobs = 1 if self.n_jobs is None else as_count("n_jobs", self.n_jobs, -_MOST_JOBS, _MOST_JOBS)
        threads = as_threads(jobs) if jobs >= 0 else max(as_threads(None) + 1 + jobs, 1)
        return Resources(
            as_count("particles", self.particles, _FEWEST_PARTICLES, _MOST_PARTICLES), threads, self.client
        )

    def _row(self, x: Any) -> tuple[np.ndarray, np.ndarray | None]:
        values, names = named_row(x, getattr(self, "feature_names_in_", None))
        return checked_numbers("x", as_array("x", values, (getattr(self, "n_features_in_", None),))[None]), names

    def _table(self, X: ArrayLike) -> np.ndarray:
        self._fitted()
        names = getattr(self, "feature_names_in_", None)
        table = validate_data(self, for_scikit_learn(X, names), reset=False, ensure_all_finite=False)
        return checked_numbers("X", table, names)

    @whole
    def _forecast(self, X: ArrayLike, tasks: Any, level: float = LEVEL) -> Forecasts:
        X = self._table(X)
        predictions, half_widths = self._model.predict(X, self._own_tasks(as_labels(tasks, len(X))), level)
        return Forecasts(self._oriented(predictions, self.__dict__), half_widths)

    @whole
    def _forecast_one(self, x: Any, task: Hashable) -> float:
        row, label = self._row(x)[0], as_label(task)
        if not self.__sklearn_is_fitted__():
            return self._first_prediction
        predictions = self._model.predict(row, self._own_tasks([label])).predictions
        return float(self._oriented(predictions, self.__dict__)[0])

    def _checked_table(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """X, y and the features' names."""
        fitted = self.__sklearn_is_fitted__()
        probe = self if fitted else clone(self)  # scikit-learn's check records the columns, and a later one may fail
        X = for_scikit_learn(X, getattr(self, "feature_names_in_", None))
        target = None if y is None else with_gaps(y)
        if target is not None and target.ndim and pd.isna(target).any():
            y = np.zeros(target.shape)  # only its shape is checked here
        X, y = validate_data(probe, X, y, reset=not fitted, ensure_all_finite=False)
        names = getattr(probe, "feature_names_in_", None)
        assert target is not None
        return checked_numbers("X", X, names), target.ravel(), names

    @whole
    def _learn_table(self, X: Any, y: Any, tasks: Any, *, classes: Any = None, gaps: bool = False) -> TaskResult:
        X, y, names = self._checked_table(X, y)
        return self._learn(X, y, as_labels(tasks, len(X)), names, classes=classes, gaps=gaps)

    def _learn(
        self,
        X: np.ndarray,
        y: np.ndarray,
        labels: list[Hashable],
        names: Any,
        *,
        classes: Any = None,
        gaps: bool = False,
    ) -> TaskResult:
        """Only the last step changes what the estimator is seen to have learned. `gaps` allows rows without a y."""
        coded, attributes = self._coded(y, classes)
        known = ~np.isnan(coded)
        if not gaps and not known.all():
            raise ValueError(f"y is NaN or missing in row {known.argmin()}. Fill or drop it")
        resources = self._resources()
        labels = self._own_tasks(labels)
        self._warn_of_unsavable_labels(labels, attributes.get("classes_", ()))
        if self.__sklearn_is_fitted__():
            model = self._model
            self._warn_of_changed_settings()
            self._unfinished = Snapshot(model, labels)
        else:
            model = self._new_model(X.shape[1])
            attributes |= _first_attributes(model, names) | {"metadata_": getattr(self, "metadata_", {})}
        predictions, half_widths = _predict_and_learn(model, X, coded, labels, resources)
        losses = self._likelihood.losses(predictions[known], coded[known])
        predictions = self._oriented(predictions, self.__dict__ | attributes)
        predictions[np.isnan(predictions)] = self._first_prediction
        loss = float(losses.sum()) / len(losses) if len(losses) else np.nan
        result = TaskResult(predictions, loss, self._likelihood.intervals(predictions, half_widths))
        if model.rows_at.now:
            self.__dict__.update(attributes, _unfinished=None)
        return result

    def _warn_of_changed_settings(self) -> None:
        model = self._model
        in_use = {"structure": "single" if model.names == ["single"] else "auto", "half_life": model.half_life}
        for name, value in in_use.items():
            if getattr(self, name) != value:
                _warn(
                    f"{name}={getattr(self, name)!r} takes effect at the next fit. "
                    f"Until then the model goes on learning with {name}={value!r}"
                )

    def _warn_of_unsavable_labels(self, tasks: list[Hashable], classes: Sequence[Hashable]) -> None:
        known = self._model.history.codes if self.__sklearn_is_fitted__() else {}
        new = [task for task in dict.fromkeys(tasks) if task not in known]
        if len(classes) > len(getattr(self, "classes_", ())):
            new.extend(classes)
        if unsavable := [label for label in new if not can_save(label)]:
            _warn(f"a model with the label {unsavable[0]!r} cannot be saved. To save it, use text, numbers or dates")

    def _new_model(self, features: int) -> Model:
        single = as_choice("structure", self.structure, ("auto", "single")) == "single"
        half_life = None if self.half_life is None else as_positive("half_life", self.half_life)
        as_count("the number of features", features, 1, MAX_FEATURES)
        state = self.random_state
        if state is None or isinstance(state, np.random.RandomState):
            state = check_random_state(state).randint(2**31)
        return Model.start(features, self._likelihood, single, half_life, int(as_generator(state).integers(2**62)))

    @whole
    def _take_over(self, fitted: Self) -> None:
        kept = {name: value for name, value in self.__dict__.items() if not _is_learned(name)}
        self.__dict__ = kept | {name: value for name, value in vars(fitted).items() if _is_learned(name)}


def _predict_and_learn(
    model: Model, X: np.ndarray, y: np.ndarray, labels: list[Hashable], resources: Resources
) -> Forecasts:
    """A row whose y is NaN is only predicted, and gets NaN before any row is learned."""
    known = ~np.isnan(y)
    if known.all():
        return model.learn(X, y, labels, resources)
    out = np.full((2, len(y)), np.nan)
    for first, end in pairwise([0, *(np.flatnonzero(np.diff(known)) + 1), len(y)]):
        rows = slice(first, end)
        if known[first]:
            out[:, rows] = model.learn(X[rows], y[rows], labels[rows], resources)
        elif model.rows_at.now:
            out[:, rows] = model.predict(X[rows], labels[rows])
    return Forecasts(*out)


def _warn(message: str) -> None:
    """Warn at the line that called the estimator."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _check_metadata(metadata: Any) -> None:
    if not isinstance(metadata, dict):
        raise TypeError(f"metadata_ must be a dict, not {type(metadata).__name__}")
    for key, value in metadata.items():
        if not can_save({key: value}):
            raise TypeError(
                f"cannot save metadata_[{key!r}]. It may hold None, numbers, text, dates, NumPy arrays, and lists, "
                "tuples and dicts of them. Keys must be text that does not start with $"
            )


def _first_attributes(model: Model, names: Any) -> dict[str, Any]:
    attributes = {"_model": model, "_unfinished": None, "n_features_in_": model.history.X.shape[1]}
    return attributes if names is None else attributes | {"feature_names_in_": np.array(names, dtype=object)}


def _is_learned(name: str) -> bool:
    return name.endswith("_") or name in ("_model", "_unfinished", "_seen_classes", "_format_1_labels")
