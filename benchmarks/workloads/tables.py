"""million and daily: the whole of `ewa run --out` and `ewa update`, from start-up on, as processes of their own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.measure import Settings
from benchmarks.rows import Row, Target
from benchmarks.stream import simulate


class Process(NamedTuple):
    seconds: float
    megabytes: float
    printed: str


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


def daily_update(settings: Settings):
    """Each of the shops has one row a day. The update learns the next day, and the peer learns all days again."""
    shops, days = 100, settings.size(1000, 20)
    X, y = simulate(shops, days + 1, 10).arrays()
    table = pd.DataFrame(X.transpose(1, 0, 2).reshape(-1, 10)).add_prefix("x").round(5)
    dates = pd.date_range("2020-01-01", periods=days + 1).repeat(shops)
    table = table.assign(date=dates, task=np.tile(np.arange(shops), days + 1), y=y.T.ravel().round(5))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, rows in {"past": table[:-shops], "today": table[-shops:], "all": table}.items():
            rows.to_csv(folder / f"{file}.csv", index=False)
        _python("-m", "ewa", "run", folder / "past.csv", "--task", "task", "--target", "y", "--out", folder / "past")

        def update(*options) -> float:
            model = shutil.copy(folder / "past" / "model.ewa", folder / "model.ewa")
            return _python("-m", "ewa", "update", model, folder / "today.csv", *options).seconds

        update()  # compiles
        again = [_ewa_run(folder / "all.csv").seconds for _ in range(settings.repeats)]
        label = f"ewa update, a day after {shops * days:,} rows"
        yield Row(label, "ewa run", "s", [update() for _ in again], again, None, Target(5))
        reporting = [update("--out", folder / "out") for _ in again]
        yield Row(f"{label}, with a report", "ewa run", "s", reporting, again, None)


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
