"""What the regressor and the classifier tell about their forecasts and their single index."""

from collections.abc import Hashable
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin

from ewa.estimators.base import ContinualEstimator, whole
from ewa.estimators.frames import as_pandas
from ewa.estimators.labels import as_label
from ewa.estimators.reader import InputRows
from ewa.estimators.shapley import shapley_effects
from ewa.model import description
from ewa.model.intervals import NO_LEVELS
from ewa.tables import Dataset, Schema
from ewa.tables.messages import printable
from samplers import GibbsPosterior
from samplers.toolkit import as_count

_SUMMARY_FEATURES, _SUMMARY_WIDTH = 30, 40  # what fits a terminal


class SingleIndexModel(TransformerMixin, ContinualEstimator):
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

        def forecast(features: np.ndarray, labels: list[Hashable], times: Any = None) -> np.ndarray:
            batch = InputRows(features, labels, times=times).as_batch()
            return self._oriented(self._model.predict(batch, NO_LEVELS).predictions, self.__dict__)

        def forecast_for(features: np.ndarray, which: np.ndarray) -> np.ndarray:
            labels = [rows.labels[row] for row in which.tolist()]
            times, trend = None if rows.times is None else rows.times[which], self._model.clock.feature
            if trend >= 0 and times is not None:  # the season and the distance belong to the time's column
                times = np.where(features[:, trend] == rows.X[which, trend], times, np.nan)
            return forecast(features, labels, times)

        X = as_pandas(X)
        rows, average = self._rows_to_predict(X, tasks), self._present_means().values
        given = list(X.columns) if isinstance(X, pd.DataFrame) and rows.schema is not None else []
        spans = {name: slice(j, j + 1) for j, name in enumerate(self._names())}
        if self._schema is not None and not (rows.schema is None or set(spans) <= set(given)):
            spans = self._schema.spans
        effects = shapley_effects(forecast_for, rows.X, average, list(spans.values()))
        columns = dict(zip(spans, effects.T, strict=True))
        base = forecast_for(np.tile(average, (len(rows.X), 1)), np.arange(len(rows.X)))
        task_columns = self._schema.task_columns if self._schema else ()
        if task_columns and (task_columns[0] in given or isinstance(X, Dataset)):
            history = self._model.history
            by_task = forecast(np.tile(average, (len(history.codes), 1)), list(history.codes))
            common = np.average(by_task, weights=history.counts)
            columns |= {name: (base - common) / len(task_columns) for name in task_columns}
            base = np.repeat(common, len(base))
        unused = self._schema.unused if self._schema else ()
        columns = {name: 0.0 for name in given if name in columns or name in unused} | columns
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame({"(base)" if "base" in columns else "base": base, **columns}, index=index)

    @whole
    def remembered(self, *, filled: bool = True) -> Dataset:
        """The rows that the model holds, in the order of learning.

        Parameters
        ----------
        filled : bool
            Whether a missing feature has the value that the model gave it, or NaN.

        Returns
        -------
        Dataset
            The encoded `X`, `y`, `tasks` and `times`, and in `lines` each row's number among all rows learned.
        """
        history, labels = self._fitted().history, np.fromiter(self.tasks_, object)
        X = history.X.copy() if filled else np.where(history.missing, np.nan, history.X)
        y = self._oriented(history.y.copy(), self.__dict__)
        schema = self.schema_ or Schema.of_numbers(self._names())
        times = np.where(history.details["is_dated"], history.details["time"], np.nan) if schema.time else None
        return Dataset(X, y, labels[history.tasks], history.details["number"].copy(), [], schema, times)

    @whole
    def transform(self, X: ArrayLike) -> np.ndarray:
        """The index of each row: its standardised features times `index_`.

        Parameters
        ----------
        X : DataFrame or array of shape (n, d)
            The rows.

        Returns
        -------
        array of shape (n, 1)
            The indices.
        """
        X, scaling = self._rows_to_predict(X, None, need_tasks=False).X, self._model.scaling
        return (scaling.standardised(X) * self.index_[scaling.x.columns]).sum(axis=1, keepdims=True)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The name of the one column that `transform` gives.

        Parameters
        ----------
        input_features : list of str, optional
            If given, they must be `feature_names_in_`.

        Returns
        -------
        array of shape (1,)
            The name "index".
        """
        self._fitted()
        if input_features is not None:
            if hasattr(self, "feature_names_in_") and list(input_features) != list(self.feature_names_in_):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to the number of features ({self.n_features_in_}), "
                    f"got {len(input_features)}"
                )
        return np.array(["index"], dtype=object)

    @property
    @whole
    def index_(self) -> np.ndarray:
        """The single index's posterior mean on standardised features: l1 norm 1, with its largest weight positive."""
        return description.read_index(self._fitted(), self._resources()).weight

    @property
    @whole
    def index_std_(self) -> np.ndarray:
        """The posterior standard deviations of `index_`."""
        return description.read_index(self._fitted(), self._resources()).std

    @property
    @whole
    def inclusion_(self) -> np.ndarray:
        """Each feature's probability of being in the sparse structure's index."""
        return description.read_inclusion(self._fitted(), self._resources())

    @property
    @whole
    def structure_weights_(self) -> dict[str, float]:
        """The weight that EWA now gives each structure."""
        return self._fitted().weights()

    @whole
    def index_posterior(self) -> GibbsPosterior:
        """The law that `index_` is the mean of, given the rows up to the last refresh.

        Returns
        -------
        samplers.GibbsPosterior
            Over the features that are no linear function of earlier ones.
        """
        return description.index_posterior(self._fitted(), self._names())

    @whole
    def describe(self) -> description.Description:
        """What the model has learned, as tables.

        Returns
        -------
        Description
            The index, the structures, the tasks and the outliers.
        """
        return description.describe(self._fitted(), self._names(), self._resources())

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
        found = description.read_links(self._fitted(), labels, as_count("points", points, 2), self._resources())
        links = []
        for link in found:
            mean, *ends, y = (
                self._oriented(part, self.__dict__) for part in (link.mean, link.lower, link.upper, link.y)
            )
            links.append(link._replace(mean=mean, lower=np.minimum(*ends), upper=np.maximum(*ends), y=y))
        return links

    def summary(self) -> str:
        """Describe the model in a few lines.

        Returns
        -------
        str
            The structures' weights, and the index.
        """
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
