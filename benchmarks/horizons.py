"""Forecasts several steps ahead on two public panels, beside the peers that come with the data.

There are ten origins. Each series' errors are divided by the root mean square of its seasonal differences before the
first origin, and the score is the root mean square over all series, origins and steps.
"""

import json
import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import ewa
from benchmarks.peers.strong import DATA

RESULTS = Path(__file__).with_name("horizons.json")
PANELS = {"employment": (12, 12), "chicago": (7, 14)}  # each one's season and horizon


def our_figures(panel: pd.DataFrame, season: int, horizon: int) -> dict:
    model = ewa.SingleIndexRegressor(task_column="series", random_state=0)
    found = ewa.backtest(model, panel.drop(columns="y"), panel.y, horizon=horizon)
    before = panel.pivot(index="date", columns="series", values="y")[: found.origin.min()]
    scaled = (found.prediction - found.y) / found.task.map(np.sqrt((before.diff(season) ** 2).mean()))
    covered = found.y.between(found.lower, found.upper)
    return {
        "score": float(np.sqrt(np.mean(scaled**2))),
        "coverage, first third": float(covered[found.step <= horizon / 3].mean()),
        "coverage, last third": float(covered[found.step > 2 * horizon / 3].mean()),
        "coverage, worst weekday": float(covered.groupby(found.time.dt.day_of_week).mean().min()),
    }


def main() -> None:
    warnings.simplefilter("ignore")
    peers, results = runpy.run_path(str(DATA / "horizon_peers.py"))["peers"], {}
    for name, settings in PANELS.items():
        panel = pd.read_csv(DATA / "panels" / f"{name}.csv", parse_dates=["date"])
        results[name] = {"ours": our_figures(panel, *settings), "peers": peers(panel, *settings)}
        print(name, results[name], flush=True)
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
