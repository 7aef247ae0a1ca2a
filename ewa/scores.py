"""How well a stream of rows was predicted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ewa import baselines
from ewa.results import row_losses

MODEL = "model"
_FIGURES = ("loss", "baseline_loss", "score", "baseline_score", "coverage", "best_baseline", "best_baseline_loss")


@dataclass(frozen=True, eq=False)
class Record:
    """Rows in the order of learning, each with what was predicted before its y, or NaN if that is not known.

    A classifier has no intervals. Its y is the class's position, and beyond two classes it predicts (n, classes).
    """

    y: np.ndarray
    predictions: np.ndarray
    tasks: np.ndarray | None = None
    intervals: np.ndarray | None = None
    log_loss: bool = False
    dates: np.ndarray | None = None
    since: int = 1  # earlier rows only inform the baselines. The very first has nothing to be predicted from

    def only(self, rows: np.ndarray) -> "Record":
        parts = {name: getattr(self, name) for name in ("y", "predictions", "tasks", "intervals", "dates")}
        return replace(self, **{name: part[rows] for name, part in parts.items() if part is not None})

    def learned(self) -> "Record":
        """Without the rows that have no y."""
        return self.only(~np.isnan(self.y))

    def from_the_last(self, rows: int) -> "Record":
        """In which only the last rows are scored."""
        return replace(self, since=max(len(self.y) - rows, 1))

    @cached_property
    def codes(self) -> np.ndarray:
        if self.tasks is None:
            return np.zeros(len(self.y), np.int64)
        return pd.factorize(self.tasks, use_na_sentinel=False)[0]

    @cached_property
    def scored(self) -> np.ndarray:
        known = ~np.isnan(self.predictions.reshape(len(self.y), -1)[:, 0])
        return np.flatnonzero(known & (np.arange(len(self.y)) >= self.since))

    @cached_property
    def forecasts(self) -> dict[str, np.ndarray]:
        """Of the scored rows: the model's, then the baselines'."""
        if not self.log_loss:
            simple = baselines.for_numbers(self.y, self.codes, self.dates)
        elif self.predictions.ndim == 1:
            simple = baselines.for_a_class(self.y, self.codes, 2)
        else:
            classes = self.predictions.shape[1]
            each = [baselines.for_a_class(1.0 * (self.y == k), self.codes, classes) for k in range(classes)]
            simple = {name: np.column_stack([one[name] for one in each]) for name in each[0]}
        return {name: values[self.scored] for name, values in {MODEL: self.predictions, **simple}.items()}

    @cached_property
    def losses(self) -> pd.DataFrame:
        """Each scored row's loss under each forecast."""
        y = self.y[self.scored]

        def losses_of(values: np.ndarray) -> np.ndarray:
            if values.ndim == 1:
                return row_losses(values, y, self.log_loss)
            return row_losses(values[np.arange(len(y)), y.astype(int)], np.ones(len(y)), log_loss=True)

        return pd.DataFrame({name: losses_of(values) for name, values in self.forecasts.items()})

    @property
    def best_baseline(self) -> str:
        return str(self.losses.drop(columns=MODEL).mean().idxmin())

    def covered(self) -> np.ndarray | None:
        if self.intervals is None:
            return None
        lower, upper = self.intervals.T
        return ((lower <= self.y) & (self.y <= upper))[self.scored]

    def figures(self) -> dict[str, Any]:
        """Mean losses over rows; and scores, which are means over tasks, as a share of y's variance if squared."""
        if not len(self.y) or not len(self.scored):
            return dict.fromkeys(_FIGURES)
        means, covered = self.losses.mean(), self.covered()
        unit = 1.0 if self.log_loss else float(self.y.var())
        scores = self.losses.groupby(self.codes[self.scored]).mean().mean()
        return {
            "loss": float(means[MODEL]),
            "baseline_loss": float(means[baselines.TASK_MEAN]),
            "score": float(scores[MODEL]) / unit if unit else None,
            "baseline_score": float(scores[baselines.TASK_MEAN]) / unit if unit else None,
            "coverage": None if covered is None else float(covered.mean()),
            "best_baseline": self.best_baseline,
            "best_baseline_loss": float(means[self.best_baseline]),
        }
