"""The estimators' defaults on ten public tables, beside strong peers. Each row is predicted before its y.

The score is the squared error over y's variance, or the log loss, pooled over the rows after the first 5%.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import timed
from benchmarks.peers.strong import DATA, strong_peers
from ewa import SingleIndexClassifier, SingleIndexRegressor

RESULTS = Path(__file__).with_name("accuracy.json")
TABLES = "cigar docvis egsingle txhousing verbagg bike_hourly parkinsons beijing_ozone school_ilea landmine".split()  # noqa: SIM905
_LARGE_TASK = 200  # rows, from which a task's own coverage is read


def our_figures(X: np.ndarray, y: np.ndarray, tasks: np.ndarray, binary: bool) -> dict:
    kind = SingleIndexClassifier if binary else SingleIndexRegressor
    kind(random_state=0).learn_rows(X[:500], y[:500], tasks=tasks[:500])  # compiles
    seconds, result = timed(kind(random_state=0).learn_rows, X, y, tasks=tasks)
    figures = {"score": float(strong_peers().score(result.predictions, y, binary)), "seconds": seconds}
    if not binary:
        covered = pd.Series(y).between(*result.intervals.T)
        by_task = covered.groupby(tasks).mean()[np.bincount(tasks) >= _LARGE_TASK]
        figures["coverage"] = float(covered.mean())
        figures["coverage by task"] = [float(by_task.min()), float(by_task.max())] if len(by_task) else None
    return figures


def peer_figures(X: np.ndarray, y: np.ndarray, tasks: np.ndarray, binary: bool) -> dict:
    runs = {name: timed(run) for name, run in strong_peers().peers(X, y, tasks, binary).items()}
    return {
        name: {"score": float(strong_peers().score(predictions, y, binary)), "seconds": seconds}
        for name, (seconds, predictions) in runs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--peers", action="store_true", help="run the peers again, which takes much longer than we do")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.tables or TABLES:
        table = strong_peers().load(DATA / "tables" / f"{name}.csv")
        saved = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        peers = peer_figures(*table) if options.peers or name not in saved else saved[name]["peers"]
        saved[name] = {"ours": our_figures(*table), "peers": peers}
        RESULTS.write_text(json.dumps(saved, indent=1) + "\n")
        best = min(peers, key=lambda peer: peers[peer]["score"])
        print(name, saved[name]["ours"], best, peers[best], flush=True)


if __name__ == "__main__":
    main()
