"""All that an estimator has learned, as one value. A call replaces it in one assignment, or not at all."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ewa.estimators.classes import Classes
from ewa.model.history import Batch, History
from ewa.model.model import Model
from ewa.model.new_features import widened, widened_means
from ewa.tables import Schema
from ewa.tables.filling import RunningMeans


def order_by_name(names: Any, features: int) -> np.ndarray:
    """The order in which a model takes its features. Without names they stay as they are."""
    return np.arange(features) if names is None else np.argsort(np.asarray(names, object), kind="stable")


@dataclass(frozen=True, eq=False)
class State:
    """Its models learn in place, and `Snapshot` undoes that. They all hold the same rows."""

    models: tuple[Model, ...]  # one; or for more than two classes, one for each code
    classes: Classes | None  # of a classifier
    columns: Any  # the first input's own: their names, or their number if they have none
    feature_names: np.ndarray | None  # after encoding
    schema: Schema | None  # once it has been given a table
    means: RunningMeans | None  # of the features, from then on
    left_out: Batch | None = None  # the rows of a table that have the weight 0, so that they keep it when sent again
    tables: np.ndarray | None = None  # (tables, 2): the number of rows and the hash of each that it has learned

    @property
    def model(self) -> Model:
        """The one that speaks for all about the rows and the tasks."""
        return self.models[0]

    @property
    def history(self) -> History:
        return self.model.history

    @property
    def forgotten(self) -> int:
        """The rows that `half_life` has dropped."""
        return self.model.rows_at.now - len(self.history)

    def present_means(self) -> RunningMeans:
        """A model that was given only arrays has kept none, and takes them from its rows."""
        if self.means is not None:
            return self.means
        X = self.history.X
        return RunningMeans.of_nothing(X.shape[1]).fill(X, np.ones(len(X), bool))

    def shown(self, targets: np.ndarray) -> np.ndarray:
        """The rows' targets as users see them: a class is its position."""
        return targets if self.classes is None else self.classes.decoded(targets)

    def combined(self, predictions: list[np.ndarray]) -> np.ndarray:
        """The models' predictions as users see them."""
        return predictions[0] if self.classes is None else self.classes.probabilities(predictions)

    def rows_for(self, k: int, rows: Batch) -> Batch:
        """With the y that model k learns, where they have their targets."""
        return rows if self.classes is None else replace(rows, y=np.where(np.isnan(rows.y), np.nan, rows.y != k))

    def with_schema(self, schema: Schema) -> "State":
        """For rows of a table, which may bring new levels of a category."""
        names = np.asarray(schema.feature_names, object)
        state = replace(self, schema=schema, feature_names=names, means=self.present_means())
        if len(names) == self.history.X.shape[1]:
            return state
        assert self.schema is not None
        places = schema.places_of(self.schema)
        return replace(
            state,
            models=tuple(widened(model, places, order_by_name(names, len(names))) for model in self.models),
            means=widened_means(self.present_means(), schema, places),
            left_out=None if self.left_out is None else self.left_out.widened(places, len(names)),
        )
