"""The reader of format 2, which turns its states into those of format 3.

Its `EWALL` has no discount and no pilots. Its estimators have no clock, no row weights and no record of missing values.
"""

from typing import Any

import numpy as np
import pandas as pd

from samplers import Flat
from samplers.storage.fields import Array, Record
from samplers.toolkit import Preconditioner

Saved = dict[str, Any]

_WIDTHS = {"date": 5, "datetime": 7, "time": 2}  # the features of a column. A date's first is its years since 2000
_YEAR, _DAY, _YEAR_2000 = 31_556_952, 86_400, 946_684_800  # in seconds
_SEASONS = 12
_RECORD_COLUMNS = 5


def as_format_3(kind: str, state: Saved) -> Saved:
    if kind == "OneVsRest":
        return state | {"estimators": [_estimator(one) for one in state["estimators"]]}
    if kind == "EWALL":
        return _ewall(state)
    return _estimator(state) if kind.startswith("SingleIndex") else state


def _ewall(state: Saved) -> Saved:
    """The next task draws the pilots. The particles' tuning was in other coordinates, and is fitted anew."""
    dim = state["particles"]["points"].shape[1]
    tuning = state["particles"]["tuning"]
    factor = Array(1 if len(tuning["factor"]) == 1 else dim, dim)
    Record(dict, mean=Array(dim), axis=Array(dim), factor=factor).read(tuning, {})  # to refuse a damaged file
    first = Preconditioner.first(Flat(dim))  # whose tuning is that of every prior that format 2 knew
    particles = state["particles"] | {"tuning": {"step": 1.0, "map": first.tuning, "factor": first.factor}}
    if state.get("stale_energy"):  # that of BallEWA's particles, where its smooth twin gives it now
        particles["energy"] = None
    past = [run | {"rate": 1.0, "faded": 1.0} for run in state["past"]]
    later = {"settings": state["settings"] | {"discount": 1.0}, "pilots": None, "freshness": 1.0}
    return state | later | {"particles": particles, "past": past}


def _estimator(state: Saved) -> Saved:
    """If its features hold one date, that is its time. It forecasts as before, until it learns again in time order."""
    model = state["model"]
    schema = state["schema"]
    metadata = dict(state["metadata"])
    rows = model["rows"]
    X = Array("rows", "features").read(rows["X"], {})
    tasks = Array(len(X), dtype=np.int64).read(rows["task"], {})
    run = metadata.get("ewa run")
    by_task = run is not None and run["options"]["order"] == "tasks"
    no_time: tuple[list[Saved], int, np.ndarray] = [], -1, np.full(len(X), np.nan)
    time, feature, times = (None if schema is None or by_task else _time(schema["features"], X, tasks)) or no_time
    is_dated = ~np.isnan(times)
    details = {
        "time": pd.Series(times).ffill().bfill().fillna(0.0).to_numpy(copy=True),
        "weight": np.ones(len(X)),
        "number": np.arange(model["rows_at"]["now"] - len(X), model["rows_at"]["now"]),
        "is_dated": is_dated,
        "has_key": is_dated,
        "missing": np.empty(0, np.int64),
    }
    later = {
        "rows": rows | details,
        "clock": {"is_calendar": bool(time), "feature": feature, "step": 0.0, "next_row": 0.0},
        "in_time_order": not time,
        "fit_rows": 0,
        "vague_beyond": 2.0 if model["discounts_vague"] else np.inf,
        "weights": model["weights"] | {"rounds": model["weights"]["rows"], "round_rows": 1.0},
        "structures": {name: one | {"harmonics": np.empty(0, np.int64)} for name, one in model["structures"].items()},
        "mean_weight": 1.0,
        "rare_values": {"features": np.empty(0, np.int64), "signs": np.empty(0), "thresholds": np.empty(0)},
        "intervals": model["intervals"] | {"seasons": np.zeros((_SEASONS, _RECORD_COLUMNS))},
    }
    if run is not None:
        numbers = np.full(len(run["forecasts"]), -1)  # they were not kept, and only serve to name an outlier's line
        metadata["ewa run"] = run | {"options": run["options"] | {"time": "auto"}, "numbers": numbers}
    return state | {
        "settings": state["settings"] | {"time_column": "auto"},
        "columns": _columns(state, X.shape[1]),
        "schema": schema and schema | {"time": time},
        "metadata": metadata,
        "model": model | later,
    }


def _columns(state: Saved, features: int) -> Any:
    """The input's own names were not kept, nor their order."""
    schema = state["schema"]
    task = state["settings"]["task_column"]
    if schema is not None:
        return [*filter(None, [schema["task"]]), *(feature["name"] for feature in schema["features"])]
    return features + isinstance(task, int) if state["feature_names"] is None else list(state["feature_names"])


def _time(features: list[Saved], X: np.ndarray, tasks: np.ndarray) -> tuple[list[Saved], int, np.ndarray] | None:
    """The time's columns, the place of its first feature, and each row's seconds since 1970."""
    widths = [len(one["levels"]) if one["type"] == "category" else _WIDTHS.get(one["type"], 1) for one in features]
    if sum(widths) != X.shape[1]:
        raise ValueError("the columns do not match the rows")
    dates = []
    clocks = []
    for feature, start in zip(features, np.cumsum([0, *widths]), strict=False):
        if feature["type"] in ("date", "datetime"):
            seconds = np.round(X[:, start] * _YEAR, 3) + _YEAR_2000
            seconds[np.hypot(X[:, start + 3], X[:, start + 4]) < 1 - 1e-9] = np.nan  # a mean that filled a gap
            if pd.Series(seconds).groupby(tasks).nunique().max() > 1:
                dates.append((feature, seconds))
                place = int(start)
        elif feature["type"] == "time":
            clocks.append((feature, np.round(np.arctan2(X[:, start], X[:, start + 1]) / (2 * np.pi) * _DAY, 3) % _DAY))
    if len(dates) != 1:
        return None
    parts = dates + clocks if dates[0][0]["type"] == "date" and len(clocks) == 1 else dates
    return [feature for feature, _ in parts], place, np.sum([seconds for _, seconds in parts], axis=0)
