"""How well a stream of rows was predicted."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ewa.results import row_losses


class Record(NamedTuple):
    """Rows in the order of learning, each with what was predicted before its y. A classifier has no intervals."""

    y: np.ndarray
    predictions: np.ndarray
    tasks: np.ndarray | None = None
    intervals: np.ndarray | None = None
    log_loss: bool = False

    def learned(self) -> "Record":
        """Without the rows that have no y."""
        kept = ~np.isnan(self.y)
        tasks = None if self.tasks is None else self.tasks[kept]
        intervals = None if self.intervals is None else self.intervals[kept]
        return Record(self.y[kept], self.predictions[kept], tasks, intervals, self.log_loss)

    def losses(self) -> dict[str, np.ndarray]:
        """Each row's loss, from the second row on, for the model and two baselines."""
        forecasts = {"model": self.predictions, "running task mean": running_means(self.y, self.tasks, self.log_loss)}
        forecasts["running overall mean"] = running_means(self.y, None, self.log_loss)
        return {name: row_losses(values, self.y, self.log_loss)[1:] for name, values in forecasts.items()}

    def covered(self) -> np.ndarray | None:
        if self.intervals is None:
            return None
        lower, upper = self.intervals.T
        return ((lower <= self.y) & (self.y <= upper))[1:]

    def figures(self) -> dict[str, float | None]:
        """Mean losses over rows; and scores, which are means over tasks, as a share of y's variance if squared."""
        if len(self.y) < 2:
            return dict.fromkeys(("loss", "baseline_loss", "score", "baseline_score", "coverage"))
        ours, baseline, _ = self.losses().values()
        covered = self.covered()
        codes = _codes(self.tasks, len(self.y))[1:]
        unit = 1.0 if self.log_loss else float(self.y.var())
        scores = [
            float(pd.Series(losses).groupby(codes).mean().mean()) / unit if unit else None
            for losses in (ours, baseline)
        ]
        return {
            "loss": float(ours.mean()),
            "baseline_loss": float(baseline.mean()),
            "score": scores[0],
            "baseline_score": scores[1],
            "coverage": None if covered is None else float(covered.mean()),
        }


def _codes(tasks: np.ndarray | None, rows: int) -> np.ndarray:
    return np.zeros(rows, np.int64) if tasks is None else pd.factorize(tasks, use_na_sentinel=False)[0]


def running_means(y: np.ndarray, tasks: np.ndarray | None, log_loss: bool) -> np.ndarray:
    """The baseline: the mean of a task's earlier y, in which the mean of all rows before the task counts as one."""
    codes = _codes(tasks, len(y))
    centre = 0.5 if log_loss else y[0]
    centred, groups = y - centre, pd.Series(y - centre).groupby(codes)
    pooled = (np.cumsum(centred) - centred) / np.maximum(np.arange(len(y)) + log_loss, 1)
    before = pooled[np.unique(codes, return_index=True)[1]][codes]
    return centre + (before + groups.cumsum().to_numpy() - centred) / (groups.cumcount().to_numpy() + 1)
