"""What the regressor and the classifier tell about their single index."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin

from ewa.estimators import readout
from ewa.estimators.base import ContinualEstimator, whole
from ewa.estimators.inputs import as_label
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
    def transform(self, X: ArrayLike) -> np.ndarray:
        """The index of each row, (n, 1): its standardised features times `index_`."""
        X, scaling = self._table(X), self._model.scaling
        return (scaling.standardised(X) * self.index_[scaling.x.columns]).sum(axis=1, keepdims=True)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The name of `transform`'s one column. `input_features`, if given, must be those that were learned."""
        self._fitted()
        if input_features is not None:
            if hasattr(self, "feature_names_in_") and list(input_features) != self._names():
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
        return readout.read_index(self._fitted()).weight

    @property
    @whole
    def index_std_(self) -> np.ndarray:
        """The posterior standard deviations of `index_`."""
        return readout.read_index(self._fitted()).std

    @property
    @whole
    def inclusion_(self) -> np.ndarray:
        """Each feature's probability of being in the sparse structure's index."""
        return readout.read_inclusion(self._fitted())

    @property
    @whole
    def structure_weights_(self) -> dict[str, float]:
        """The weight that EWA now gives each structure."""
        return self._fitted().weights()

    @whole
    def index_posterior(self) -> GibbsPosterior:
        """The single index's posterior given all remembered rows, over the features that can enter an index."""
        return readout.index_posterior(self._fitted(), self._names())

    @whole
    def describe(self) -> readout.Description:
        """The `features`, `structures`, `task_rows` and `particles`, as tables."""
        return readout.describe(self._fitted(), self._names())

    @whole
    def links(self, tasks: Any, points: int = 60) -> list[readout.Link]:
        """Each task's link: its `mean`, `lower` and `upper` on a `grid`, and its rows' `indices` and `y`.

        A single label that is no tuple stands for one task.
        """
        several = tasks if pd.api.types.is_list_like(tasks) else [tasks]
        labels = self._own_tasks([as_label(task) for task in several])
        found = readout.read_links(self._fitted(), labels, as_count("points", points, 2))
        links = []
        for link in found:
            mean, *ends, y = (
                self._oriented(part, self.__dict__) for part in (link.mean, link.lower, link.upper, link.y)
            )
            links.append(link._replace(mean=mean, lower=np.minimum(*ends), upper=np.maximum(*ends), y=y))
        return links

    def summary(self) -> str:
        """The structures' weights and the index, as text."""
        described = self.describe()
        lines = [f"Structure with the most weight: {described.structures.index[0]}"]
        lines += [f"  {row.weight:4.0%}  {row.Index:<12}{row.meaning}" for row in described.structures.itertuples()]
        lines.append("Single index on standardised features (posterior mean +- standard deviation):")
        features = described.features.sort_values("weight", key=lambda weights: -weights.abs(), kind="stable")
        shown = features[:_SUMMARY_FEATURES].rename(index=printable)
        width = min(max(map(len, shown.index)), _SUMMARY_WIDTH)
        lines += [f"  {name:<{width}}  {row['weight']:+.3f} +- {row['std']:.3f}" for name, row in shown.iterrows()]
        if len(features) > len(shown):
            lines.append(f"  and {len(features) - len(shown)} smaller weights")
        return "\n".join(lines)
