"""tables and million: the whole of `ewa run --out`, from start-up to the report, as a process of its own.

`tables` runs the public tables beside the `baselines.py` that comes with them. The two sides are different models, so
they need not agree: the note gives both scores.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.measure import Settings
from benchmarks.rows import Row, Target
from benchmarks.stream import simulate

DATA = Path(os.environ.get("EWA_DATA", Path(__file__).parents[3] / "shared" / "data"))
_TABLES = ("bike_hourly", "parkinsons", "beijing_ozone", "school_ilea", "landmine")


class Process(NamedTuple):
    seconds: float
    megabytes: float
    printed: str


def public_tables(settings: Settings):
    if not DATA.is_dir():
        print("Skipping tables: set EWA_DATA to the folder of the public data", file=sys.stderr)
        return
    for name in settings.size(_TABLES, _TABLES[1:2]):
        path = DATA / "tables" / f"{name}.csv"
        _ewa_run(path)  # compiles
        pairs = [(_ewa_run(path), _python(DATA / "baselines.py", path)) for _ in range(settings.repeats)]
        ours, peer = (Process(*map(list, zip(*runs, strict=True))) for runs in zip(*pairs, strict=True))
        result, best = json.loads(ours.printed[0]), min(map(float, peer.printed[0].splitlines()[-1].split("|")[1:]))
        note = f"score {result['score']:.4f} against the best baseline's {best:.4f}"
        note += f"; coverage {result['coverage']:.1%}" if result["coverage"] else ""
        note += f"; peak memory {median(ours.megabytes):.0f} MB against {median(peer.megabytes):.0f}"
        yield Row(name, "five baselines", "s", ours.seconds, peer.seconds, None, Target(10, at_most=True), note=note)


def million_rows(settings: Settings):
    tasks = settings.size(1000, 20)
    with tempfile.TemporaryDirectory() as folder:
        warm_up, *paths = (_write_stream(Path(folder), count) for count in (20, 10 * tasks, tasks))
        _ewa_run(warm_up)
        runs = [[_ewa_run(path) for path in paths] for _ in range(settings.repeats)]
    large, small = (Process(*map(list, zip(*column, strict=True))) for column in zip(*runs, strict=True))
    label, peer = f"ewa run, {1000 * tasks:,} rows", f"{100 * tasks:,} rows"
    note = "mean loss {:.4f} and {:.4f}".format(*(json.loads(side.printed[0])["loss"] for side in (large, small)))
    yield Row(f"{label}, time", peer, "s", large.seconds, small.seconds, None, Target(13, 10, True), note=note)
    yield Row(f"{label}, memory", peer, "MB", large.megabytes, small.megabytes, None, Target(11, 10, True))


def _write_stream(folder: Path, tasks: int) -> Path:
    X, y = simulate(tasks, 100, 10).arrays()
    table = pd.DataFrame(X.reshape(-1, 10)).add_prefix("x").assign(task=np.repeat(np.arange(tasks), 100), y=y.ravel())
    table.round(5).to_csv(path := folder / f"{tasks}.csv", index=False)
    return path


def _ewa_run(table: Path) -> Process:
    with tempfile.TemporaryDirectory() as out:
        return _python("-m", "ewa", "run", table, "--task", "task", "--target", "y", "--out", out, "--json")


def _python(*arguments) -> Process:
    """A child's peak memory starts from its parent's, so a small process stands in between and reports it."""
    relay = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC")}
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", relay, sys.executable, *arguments], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    printed, _, kilobytes = done.stdout.rstrip().rpartition("\n")
    return Process(time.perf_counter() - start, int(kilobytes) * 1024 / 1e6, printed)
