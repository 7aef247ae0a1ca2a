"""What the regressor and the classifier tell about their forecasts and their single index."""

from collections.abc import Callable, Hashable
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin

from ewa.estimators.base import whole
from ewa.estimators.forecaster import Forecaster
from ewa.estimators.frames import as_pandas
from ewa.estimators.labels import as_label
from ewa.estimators.reader import InputRows
from ewa.estimators.shapley import shapley_effects
from ewa.model import description
from ewa.model.intervals import NO_LEVELS
from ewa.model.model import Model
from ewa.tables import Dataset
from ewa.tables.messages import printable
from samplers import GibbsPosterior
from samplers.toolkit import as_count

_SUMMARY_FEATURES, _SUMMARY_WIDTH = 30, 40  # what fits a terminal


class SingleIndexModel(TransformerMixin, Forecaster):
    # With scikit-learn's metadata routing on, `tasks` reaches every method without being asked for.
    __metadata_request__fit: ClassVar = {"tasks": True}
    __metadata_request__partial_fit: ClassVar = {"tasks": True}
    __metadata_request__predict: ClassVar = {"tasks": True}
    __metadata_request__score: ClassVar = {"tasks": True}

    @whole
    def explain(self, X: ArrayLike, *, tasks: ArrayLike | None = None) -> pd.DataFrame:
        """What each column of X adds to each prediction: its Shapley value against the average row.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            The rows.
        tasks : array of shape (n,), or one label, optional
            Each row's task, if X has no `task_column`.

        Returns
        -------
        DataFrame
            In y's units, or as a probability of `classes_[1]`. A row sums to its prediction. `base` is the forecast for
            the average row of the task; or, if X has the task column, the mean of that over the learned rows' tasks,
            and the task column then has the difference.

        Examples
        --------
        >>> from ewa import SingleIndexRegressor
        >>> X = pd.DataFrame({"price": np.arange(41.0) % 5, "sky": ["sun", "rain"] * 20 + ["sun"]})[1:]
        >>> model = SingleIndexRegressor(random_state=0).fit(X, 50 - 3 * X.price + 8 * (X.sky == "sun"))
        >>> model.explain(X[:1]).round().to_dict("records")
        [{'base': 48.0, 'price': 3.0, 'sky': -4.0}]
        """
        model = self._only_model("explain")
        schema = self._state.schema

        def forecast(features: np.ndarray, labels: list[Hashable], times: Any = None) -> np.ndarray:
            batch = InputRows(features, labels, times=times).as_batch()
            return self._state.combined([model.predict(batch, NO_LEVELS).predictions])

        def forecast_for(features: np.ndarray, which: np.ndarray) -> np.ndarray:
            labels = [rows.labels[row] for row in which.tolist()]
            times = None if rows.times is None else rows.times[which]
            trend = model.clock.feature
            if trend >= 0 and times is not None:  # the season and the distance belong to the time's column
                times = np.where(features[:, trend] == rows.X[which, trend], times, np.nan)
            return forecast(features, labels, times)

        X = as_pandas(X)
        rows = self._rows_to_predict(X, tasks)
        average = self._state.present_means().values
        given = list(X.columns) if isinstance(X, pd.DataFrame) and rows.schema is not None else []
        spans = {name: slice(j, j + 1) for j, name in enumerate(self._names())}
        if schema is not None and not (rows.schema is None or set(spans) <= set(given)):
            spans = schema.spans
        effects = shapley_effects(forecast_for, rows.X, average, list(spans.values()))
        columns = dict(zip(spans, effects.T, strict=True))
        base = forecast_for(np.tile(average, (len(rows.X), 1)), np.arange(len(rows.X)))
        task_columns = schema.task_columns if schema else ()
        if task_columns and (task_columns[0] in given or isinstance(X, Dataset)):
            history = model.history
            by_task = forecast(np.tile(average, (len(history.codes), 1)), list(history.codes))
            common = np.average(by_task, weights=history.counts)
            columns |= {name: (base - common) / len(task_columns) for name in task_columns}
            base = np.repeat(common, len(base))
        unused = schema.unused if schema else ()
        columns = {name: 0.0 for name in given if name in columns or name in unused} | columns
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame({"(base)" if "base" in columns else "base": base, **columns}, index=index)

    @whole
    def transform(self, X: ArrayLike) -> np.ndarray:
        """The index of each row: its standardised features times `index_`.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            The rows.

        Returns
        -------
        array of shape (n, 1), or (n, classes) for more than two
            The indices.
        """
        X = self._rows_to_predict(X, None, need_tasks=False).X
        columns = [
            (model.scaling.standardised(X) * index[model.scaling.x.columns]).sum(axis=1)
            for model, index in zip(self._models(), np.atleast_2d(self.index_), strict=True)
        ]
        return np.column_stack(columns)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : list of str, optional
            If given, they must be `feature_names_in_`.

        Returns
        -------
        array
            "index"; or for more than two classes "index_0", "index_1" and so on.
        """
        count = len(self._models())
        if input_features is not None:
            if hasattr(self, "feature_names_in_") and list(input_features) != list(self.feature_names_in_):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to the number of features ({self.n_features_in_}), "
                    f"got {len(input_features)}"
                )
        return np.array([f"index_{k}" for k in range(count)] if count > 1 else ["index"], dtype=object)

    @property
    @whole
    def index_(self) -> np.ndarray:
        """The single index's posterior mean on standardised features: l1 norm 1, with its largest weight positive.

        More than two classes have a row each, here and in `index_std_` and `inclusion_`.
        """
        return self._of_each_model(lambda model: description.read_index(model, self._resources()).weight)

    @property
    @whole
    def index_std_(self) -> np.ndarray:
        """The posterior standard deviations of `index_`."""
        return self._of_each_model(lambda model: description.read_index(model, self._resources()).std)

    @property
    @whole
    def inclusion_(self) -> np.ndarray:
        """Each feature's probability of being in the sparse structure's index."""
        return self._of_each_model(lambda model: description.read_inclusion(model, self._resources()))

    @property
    @whole
    def structure_weights_(self) -> dict[str, float]:
        """The weight that EWA now gives each structure; for more than two classes, its mean over them."""
        return pd.DataFrame([model.weights() for model in self._models()]).mean().to_dict()

    @whole
    def index_posterior(self) -> GibbsPosterior:
        """The law that `index_` is the mean of, given the rows up to the last refresh.

        Returns
        -------
        samplers.GibbsPosterior
            Over the features that are no linear function of earlier ones.
        """
        return description.index_posterior(self._only_model("index_posterior"), self._names())

    @whole
    def describe(self) -> description.Description:
        """What the model has learned, as tables.

        Returns
        -------
        Description
            The index, the structures, the tasks and the outliers.
        """
        return description.describe(self._only_model("describe"), self._names(), self._resources())

    @whole
    def links(self, tasks: Any, points: int = 60) -> list[description.Link]:
        """Each task's link: the mean of y as a function of the index.

        Parameters
        ----------
        tasks : list or tuple of labels, or one label
            The tasks.
        points : int
            In each grid.

        Returns
        -------
        list of Link
            One for each task.
        """
        several = tasks if pd.api.types.is_list_like(tasks) else [tasks]
        labels = self._reader().own_tasks([as_label(task) for task in several])
        found = description.read_links(
            self._only_model("links"), labels, as_count("points", points, 2), self._resources()
        )
        links = []
        for link in found:
            mean, *ends, y = (self._state.combined([part]) for part in (link.mean, link.lower, link.upper, link.y))
            links.append(link._replace(mean=mean, lower=np.minimum(*ends), upper=np.maximum(*ends), y=y))
        return links

    def summary(self) -> str:
        """Describe the model in a few lines.

        Returns
        -------
        str
            The structures' weights, and the index.
        """
        if len(self._models()) > 1:
            pairs = zip(self.classes_, self.estimators_, strict=True)
            return "\n".join(f"Class {printable(str(label))}. {one.summary()}" for label, one in pairs)
        described = self.describe()
        lines = [f"Structure with the most weight: {described.structures.index[0]}"]
        lines += [f"  {row.weight:4.0%}  {row.Index:<14}{row.meaning}" for row in described.structures.itertuples()]
        share = described.structures.weight[described.index_structure]
        lines.append(f"The index of {described.index_structure}, which makes {share:.0%} of the forecast,")
        lines.append("on standardised features (posterior mean +- standard deviation):")
        features = described.features.sort_values("weight", key=lambda weights: -weights.abs(), kind="stable")
        shown = features[:_SUMMARY_FEATURES].rename(index=printable)
        width = min(max(map(len, shown.index)), _SUMMARY_WIDTH)
        for name, row in shown.iterrows():
            is_unused = not (row["weight"] or row["std"]) and described.index_structure == "single"
            weight = "constant, or implied by others" if is_unused else f"{row['weight']:+.3f} +- {row['std']:.3f}"
            lines.append(f"  {name:<{width}}  {weight}")
        if len(features) > len(shown):
            lines.append(f"  and {len(features) - len(shown)} smaller weights")
        return "\n".join(lines)

    def _models(self) -> list[Model]:
        """In the order of the sorted classes."""
        state = self._fitted()
        if state.classes is None or len(state.models) == 1:
            return [state.model]
        return [state.models[code] for code in np.argsort(state.classes.positions(state.classes.seen))]

    def _of_each_model(self, read: Callable[[Model], np.ndarray]) -> np.ndarray:
        rows = [read(model) for model in self._models()]
        return rows[0] if len(rows) == 1 else np.array(rows)

    def _only_model(self, method: str) -> Model:
        if len(self._models()) > 1:
            raise ValueError(f"each of more than two classes has its own index: call {method} on one of estimators_")
        return self._state.model
