"""What moves the forecast, from `explain` on a sample of the rows."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ewa.plots import COLOURS, short_label
from ewa.tables.matching import spelling
from ewa.tables.schema import Feature

_CELLS = 6000  # rows times columns that are explained: each costs eight forecasts
_FEWEST_ROWS = 30
_MOST_ROWS = 600
_ONE_WAY = 0.6  # a rank correlation between value and effect, from which a direction is named
_MOST_LEVELS = 12  # in a picture
_YEAR = np.timedelta64(31_556_952, "s")


class Driver(NamedTuple):
    name: str
    type: str  # a feature's, or "task"
    values: Any
    effects: np.ndarray

    @property
    def size(self) -> float:
        return float(np.abs(self.effects).mean())

    @property
    def direction(self) -> str:
        if not self.effects.any():
            return "no effect"
        if self.type in ("category", "task"):
            means = self._level_means()
            return f"highest for {short_label(means.index[-1])}, lowest for {short_label(means.index[0])}"
        if self.type in ("date", "datetime", "time"):
            return "follows the time of day" if self.type == "time" else "follows the calendar"
        ranks = pd.DataFrame({"value": self.values, "effect": self.effects}).rank().corr().iloc[0, 1]
        if not abs(ranks) >= _ONE_WAY:
            return "up or down, by task or by range"
        return "more raises it" if ranks > 0 else "more lowers it"

    def draw(self, unit: str, *, ax: Axes) -> None:
        if self.type in ("category", "task"):
            means = self._level_means()
            if len(means) > _MOST_LEVELS:
                means = pd.concat([means.iloc[: _MOST_LEVELS // 2], means.iloc[-_MOST_LEVELS // 2 :]])
            ax.barh(range(len(means)), means, color=COLOURS[0])
            ax.set_yticks(range(len(means)), map(short_label, means.index), parse_math=False)
            ax.axvline(0, color=COLOURS[2], linewidth=0.8)
            ax.set_xlabel(f"mean effect on {short_label(unit)}", parse_math=False)
            ax.set_ylabel(short_label(self.name), parse_math=False)
            return
        ax.axhline(0, color=COLOURS[2], linewidth=0.8)
        ax.plot(self.values, self.effects, ".", color=COLOURS[0], markersize=4, alpha=0.6)
        ax.set_xlabel(short_label(self.name) + ", hour" * (self.type == "time"), parse_math=False)
        ax.set_ylabel(f"effect on {short_label(unit)}", parse_math=False)
        ax.tick_params(axis="x", labelrotation=30 * (self.type in ("date", "datetime")))

    def _level_means(self) -> pd.Series:
        return pd.Series(self.effects).groupby(self.values).mean().sort_values(kind="stable")


def drivers(model: Any, sign: float = 1.0) -> list[Driver]:
    """The largest first."""
    rows = model.remembered()
    schema = rows.schema
    count = min(len(rows), int(np.clip(_CELLS // len(schema.features), _FEWEST_ROWS, _MOST_ROWS)))
    rows = rows[np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))]
    effects = sign * model.explain(rows)
    spans = schema.spans
    found = [
        Driver(one.name, one.type, _values(one, rows.X[:, spans[one.name]]), effects[one.name].to_numpy())
        for one in schema.features
    ]
    if schema.task_columns and len(model.tasks_) > 1:
        names = np.array(list(map(spelling, rows.tasks)))
        of_tasks = effects[list(schema.task_columns)].sum(axis=1)
        found.append(Driver(spelling(schema.task), "task", names, of_tasks.to_numpy()))
    return sorted(found, key=lambda driver: -driver.size)


def _values(feature: Feature, X: np.ndarray) -> np.ndarray:
    """A column as the table had it, from its features."""
    if feature.type == "category":
        return np.where(X.max(axis=1) == 1, np.array(feature.levels)[X.argmax(axis=1)], "(missing)")
    if feature.type == "time":
        return np.arctan2(X[:, 0], X[:, 1]) % (2 * np.pi) * 24 / (2 * np.pi)
    if feature.type in ("date", "datetime"):
        return np.datetime64("2000-01-01T00:00:00") + X[:, 0] * _YEAR
    return X[:, 0]
