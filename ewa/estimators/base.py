"""What the regressor and the classifier share."""

import copy
import warnings
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from ewa.estimators.inputs import as_label, as_labels, by_name, checked_numbers, named_row
from ewa.limits import MAX_FEATURES
from ewa.model import readout
from ewa.model.engine import Engine, Forecasts
from ewa.model.sampled import Resources
from ewa.model.structure import FORMS
from ewa.results import TaskResult, row_losses
from samplers import GibbsPosterior
from samplers.toolkit import as_array, as_choice, as_count, as_generator, as_positive, as_threads

MAX_INDEX_PARTICLES = 65_536


class SingleIndexModel(TransformerMixin, BaseEstimator):
    """The state depends on the rows so far, in their order, and never on how they were cut into calls.

    Rows with no task label all belong to one task.
    """

    _binary: ClassVar[bool]
    _engine: Engine
    _run: dict[str, Any]  # set by `ewa run`, and saved with the model
    # With scikit-learn's metadata routing on, `tasks` reaches every method without being asked for.
    __metadata_request__fit: ClassVar = {"tasks": True}
    __metadata_request__partial_fit: ClassVar = {"tasks": True}
    __metadata_request__predict: ClassVar = {"tasks": True}
    __metadata_request__score: ClassVar = {"tasks": True}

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
        self.structure, self.half_life, self.particles = structure, half_life, particles
        self.n_jobs, self.random_state, self.client = n_jobs, random_state, client

    def fit(self, X: ArrayLike, y: ArrayLike, *, tasks: ArrayLike | None = None) -> Self:
        """Learn the rows in order from scratch, then refresh once more."""
        fresh = clone(self)
        fresh._check_fit_target(y)
        fresh._learn_table(X, y, tasks)
        fresh._engine.refresh(fresh._resources(), final=True)
        learned = {name: value for name, value in vars(fresh).items() if _is_state(name)}
        self.__dict__ = {name: value for name, value in vars(self).items() if not _is_state(name)} | learned
        return self

    def learn_task(self, X: ArrayLike, y: ArrayLike, *, task: Hashable = None) -> TaskResult:
        """Predict each row of one task before its y, and learn it. A task may come back."""
        if task is None and self.__sklearn_is_fitted__() and None in self._engine.history.codes:
            message = "learn_task without a label goes on with the one unnamed task; pass task= to keep tasks apart"
            warnings.warn(message, stacklevel=2)
        coded, (predictions, _) = self._learn_table(X, y, as_label(task), one_task=True)
        return TaskResult(self._oriented(predictions), float(row_losses(predictions, coded, self._binary).mean()))

    def learn_one(self, x: Any, y: Any, *, task: Hashable = None) -> None:
        """Learn one row: a sequence of numbers, or a dict or Series by feature name."""
        row, names = self._row(x)
        if np.ndim(y):
            raise ValueError(f"y must be one value, not {y!r}")
        self._learn(row, np.array([y]), [as_label(task)], names)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The index of each row, (n, 1): its standardised features times `index_`."""
        X, scaling = self._table(X), self._engine.scaling
        return (scaling.standardised(X) * self.index_[scaling.columns]).sum(axis=1, keepdims=True)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array(["index"], dtype=object)

    @property
    def index_(self) -> np.ndarray:
        """The single index's posterior mean on standardised features: l1 norm 1, with its largest weight positive."""
        return readout.read_index(self._fitted()).weights

    @property
    def index_std_(self) -> np.ndarray:
        """The posterior standard deviations of `index_`."""
        return readout.read_index(self._fitted()).deviations

    @property
    def inclusion_(self) -> np.ndarray:
        """Each feature's probability of being in the sparse structure's index."""
        return readout.read_inclusion(self._fitted())

    @property
    def structure_weights_(self) -> dict[str, float]:
        """The weight that EWA now gives each structure."""
        return self._fitted().weights()

    def index_posterior(self) -> GibbsPosterior:
        """The single index's posterior given all remembered rows, over the features that can enter an index."""
        return readout.index_posterior(self._fitted(), self._names())

    def summary(self) -> str:
        """The structures' weights and the index, as text."""
        from ewa.tables.messages import printable

        weights, index = self.structure_weights_, readout.read_index(self._fitted())
        ranked, names = sorted(weights, key=lambda name: -weights[name]), [printable(name) for name in self._names()]
        lines = [f"Structure with the most weight: {ranked[0]}"]
        lines += [f"  {weights[name]:4.0%}  {name:<12}{FORMS[name].description}" for name in ranked]
        lines.append("Single index on standardised features (posterior mean +- standard deviation):")
        order = np.argsort(-np.abs(index.weights), kind="stable")
        width = min(max(len(names[j]) for j in order[:30]), 40)
        lines += [f"  {names[j]:<{width}}  {index.weights[j]:+.3f} +- {index.deviations[j]:.3f}" for j in order[:30]]
        return "\n".join(lines + [f"  and {len(order) - 30} smaller weights"] * (len(order) > 30))

    def save(self, path: str | Path) -> None:
        """Write the model, with the training rows that it remembers, for `ewa.load`."""
        from ewa.storage.models import save

        self._fitted()
        save(self, path)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_engine")

    def __sklearn_clone__(self) -> Self:
        detached = copy.copy(self)
        detached.client = None  # a connection is shared, not copied
        twin = BaseEstimator.__sklearn_clone__(detached)
        twin.client = self.client
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():  # joblib may hand over read-only memory maps, which kernels cannot write
            self._engine = copy.deepcopy(self._engine)

    def _check_fit_target(self, y: Any) -> None:
        """A hook for refusals that only `fit` can make."""

    def _coded(self, y: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """y as the engine takes it, and the attributes to set once it is learned."""
        raise NotImplementedError

    def _oriented(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def _links(self, labels: Iterable[Hashable], points: int = 60) -> Iterator[readout.Link]:
        for link in readout.read_links(self._fitted(), labels, points):
            yield link._replace(**{part: self._oriented(getattr(link, part)) for part in ("mean", "low", "high", "y")})

    def _fitted(self) -> Engine:
        check_is_fitted(self)
        return self._engine

    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)]))

    def _resources(self) -> Resources:
        jobs = 1 if self.n_jobs is None else as_count("n_jobs", self.n_jobs, -256, 256)
        threads = as_threads(jobs) if jobs >= 0 else max(as_threads(None) + 1 + jobs, 1)
        return Resources(as_count("particles", self.particles, 16, MAX_INDEX_PARTICLES), threads, self.client)

    def _row(self, x: Any) -> tuple[np.ndarray, np.ndarray | None]:
        values, names = named_row(x, getattr(self, "feature_names_in_", None))
        return checked_numbers("x", as_array("x", values, (getattr(self, "n_features_in_", None),))[None]), names

    def _table(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        return checked_numbers("X", validate_data(self, by_name(X, names), reset=False, ensure_all_finite=False), names)

    def _forecast(self, X: ArrayLike, tasks: Any, level: float = 0.9) -> Forecasts:
        X = self._table(X)
        return self._engine.predict(X, as_labels(tasks, len(X)), level)

    def _forecast_one(self, x: Any, task: Hashable, default: float) -> float:
        row, label = self._row(x)[0], as_label(task)
        return float(self._engine.predict(row, [label]).predictions[0]) if self.__sklearn_is_fitted__() else default

    def _learn_table(self, X: Any, y: Any, tasks: Any, *, one_task: bool = False) -> tuple[np.ndarray, Forecasts]:
        probe = copy.copy(self)  # scikit-learn's check records the columns, and a later check may still fail
        X = by_name(X, getattr(self, "feature_names_in_", None))
        if (target := np.asarray(y)).ndim == 1 and target.dtype.kind == "f":
            checked_numbers("y", target)
        X, y = validate_data(probe, X, y, reset=not self.__sklearn_is_fitted__(), ensure_all_finite=False)
        names = getattr(probe, "feature_names_in_", None)
        labels = [tasks] * len(X) if one_task else as_labels(tasks, len(X))
        return self._learn(checked_numbers("X", X, names), y, labels, names)

    def _learn(self, X: np.ndarray, y: np.ndarray, labels: list[Hashable], names: Any) -> tuple[np.ndarray, Forecasts]:
        """Returns y as coded, and its forecasts."""
        (coded, attributes), resources = self._coded(y), self._resources()
        if not self.__sklearn_is_fitted__():
            self._start(X.shape[1], names)
        self.__dict__.update(attributes)
        return coded, self._engine.learn(X, coded, labels, resources)

    def _start(self, features: int, names: Any) -> None:
        single = as_choice("structure", self.structure, ("auto", "single")) == "single"
        half_life = None if self.half_life is None else as_positive("half_life", self.half_life)
        as_count("the number of features", features, 1, MAX_FEATURES)
        state = self.random_state
        seed = as_generator(state.randint(2**31) if isinstance(state, np.random.RandomState) else state).integers(2**62)
        self._engine = Engine.start(features, self._binary, single, half_life, int(seed))
        self.n_features_in_ = features
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)


def _is_state(name: str) -> bool:
    return name.endswith("_") or name in ("_engine", "_labels", "_run")
