"""How well a stream of rows was predicted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ewa import baselines
from ewa.results import row_losses
from ewa.tables import Dataset
from ewa.tables.matching import spelling

MODEL = "model"
_FIRST_ROWS = 3  # of a task, from which the model learns its size
_UNITS = (
    ("year", 31_556_952),
    ("month", 2_629_746),
    ("week", 604_800),
    ("day", 86_400),
    ("hour", 3600),
    ("minute", 60),
    ("second", 1),
)
_FIGURES = ("loss", "baseline_loss", "score", "baseline_score", "coverage", "best_baseline", "best_baseline_loss")


@dataclass(frozen=True, eq=False)
class Record:
    """Rows, each with what was predicted before its y, or NaN if that is not known.

    A classifier has no intervals. Its y is the class's position, and beyond two classes it predicts (n, classes).
    """

    y: np.ndarray
    predictions: np.ndarray
    tasks: np.ndarray | None = None
    intervals: np.ndarray | None = None
    log_loss: bool = False
    times: np.ndarray | None = None
    dates: np.ndarray | None = None  # the same on the local clock, if they are dates
    counts: np.ndarray | None = None  # whether each row is to be scored. The others only inform the baselines

    @classmethod
    def of(cls, rows: Dataset, forecasts: np.ndarray, numbers: np.ndarray, total: int) -> "Record":
        """With each row at its number among so many, and no y elsewhere. A row with a negative number is left out.

        A forecast is the prediction and its interval's ends, or for more than two classes each one's probability.
        """
        assert rows.schema is not None

        def placed(values: np.ndarray, otherwise: Any = np.nan) -> np.ndarray:
            whole = np.full((total, *values.shape[1:]), otherwise, values.dtype)
            whole[numbers[numbers >= 0]] = values[numbers >= 0]
            return whole

        classes = len(rows.schema.classes or ())
        forecasts = placed(forecasts)
        codes, labels = pd.factorize(np.full(len(rows), None) if rows.tasks is None else rows.tasks)
        tasks = placed(np.array([*map(spelling, labels), ""], object)[codes], "") if len(labels) else None
        predictions = forecasts if classes > 2 else forecasts[:, 0]
        intervals = None if classes else forecasts[:, 1:]
        record = cls(placed(rows.y), predictions, tasks, intervals, bool(classes))
        if rows.times is None or np.isnan(rows.times).all():
            return record
        times = placed(rows.times)
        dates = rows.schema.shown_times(times).tz_localize(None).to_numpy() if rows.schema.has_calendar else None
        return replace(record, times=times, dates=dates)

    def only(self, rows: np.ndarray) -> "Record":
        names = ("y", "predictions", "tasks", "intervals", "times", "dates", "counts")
        return replace(self, **{name: part[rows] for name in names if (part := getattr(self, name)) is not None})

    def learned(self) -> "Record":
        """The rows that have a y, in time order. The figures are for such a record."""
        record = self.only(~np.isnan(self.y))
        return record if record.times is None else record.only(np.argsort(record.times, kind="stable"))

    def scoring(self, rows: np.ndarray) -> "Record":
        """In which only these rows are scored."""
        return replace(self, counts=np.isin(np.arange(len(self.y)), rows))

    def past_the_start(self) -> "Record":
        """In which a task's first few rows are not scored. A few forecasts made blind would outweigh all the others."""
        positions = pd.Series(self.codes).groupby(self.codes).cumcount().to_numpy()[self.date_starts[1]]
        first_judged = np.minimum(_FIRST_ROWS, np.bincount(self.codes) // 2)
        rows = self.scored[(positions >= first_judged[self.codes])[self.scored]]
        return self.scoring(rows) if len(rows) else self

    @cached_property
    def date_starts(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the first row of its date; and the first of its task on that date."""
        rows = pd.Series(np.arange(len(self.y)))
        if self.times is None:
            return rows.to_numpy(), rows.to_numpy()
        dates = np.cumsum(np.diff(self.times, prepend=np.nan) != 0)
        return rows.groupby(dates).transform("min").to_numpy(), rows.groupby([dates, self.codes]).transform(
            "min"
        ).to_numpy()

    @property
    def distance(self) -> str:
        """How far ahead the predictions were made, in words."""
        if self.dates is None:
            return "one row ahead" if self.times is None else "one step ahead"
        gaps = pd.Series(self.dates).groupby(self.codes).diff().dt.total_seconds()
        seconds = gaps[gaps > 0].median()
        name, length = next((unit for unit in _UNITS if seconds >= 0.9 * unit[1]), _UNITS[-1])
        count = max(round(seconds / length), 1) if seconds > 0 else 0
        return {0: "one step ahead", 1: f"one {name} ahead"}.get(count, f"{count} {name}s ahead")

    @cached_property
    def codes(self) -> np.ndarray:
        if self.tasks is None:
            return np.zeros(len(self.y), np.int64)
        return pd.factorize(self.tasks, use_na_sentinel=False)[0]

    @cached_property
    def scored(self) -> np.ndarray:
        known = ~np.isnan(self.predictions.reshape(len(self.y), -1)[:, 0])
        has_past = self.date_starts[0] > 0  # the first date has nothing to be predicted from
        return np.flatnonzero(known & has_past & (True if self.counts is None else self.counts))

    @cached_property
    def forecasts(self) -> dict[str, np.ndarray]:
        """Of the scored rows: the model's, then the baselines'."""
        if not self.log_loss:
            simple = baselines.for_numbers(self.y, self.codes, self.dates, self.date_starts)
        elif self.predictions.ndim == 1:
            simple = baselines.for_a_class(self.y, self.codes, 2, self.date_starts)
        else:
            classes = self.predictions.shape[1]
            each = [
                baselines.for_a_class(1.0 * (self.y == k), self.codes, classes, self.date_starts)
                for k in range(classes)
            ]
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
        means = self.losses.mean()
        covered = self.covered()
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
