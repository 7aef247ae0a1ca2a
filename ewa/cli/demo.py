"""`ewa demo`: made-up sales of ice-cream shops, whose true index is known."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ewa.cli.outputs import claimed, keep_aside
from ewa.cli.run import EARLIER_FILES, Options, run_table
from ewa.cli.shell import say
from ewa.report.sampler import sampler_section
from ewa.tables import read_table, write_csv

_TOWNS = "Bath Brighton Bristol Cardiff Dover Exeter Hull Leeds Norwich Oxford Whitby York".split()  # noqa: SIM905
_FIRST_DAY = "2025-05-05"
_DAYS = 112
_EFFECTS = {
    "temperature": 0.12,
    "price": -1.1,
    "footfall": 0.0012,
    "advertising": 0.006,
    "rain_mm": -0.05,
    "staff": 0.0,
}
_WEEK = np.array([0.85, 0.85, 0.9, 0.95, 1.1, 1.3, 1.1])  # of the footfall, from Monday


def made_up_shops(seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """A row for each day and shop; and the true index, as `index_` gives it.

    Each shop's sales rise along its own S-shaped curve of the index, around a level that wanders a little.
    """
    rng = np.random.default_rng(seed)
    shape = (_DAYS + 1, len(_TOWNS))
    days = pd.date_range(_FIRST_DAY, periods=shape[0])
    columns = {
        "temperature": (19 + rng.normal(0, 3, (shape[0], 1)) + rng.normal(0, 3, shape)).round(1),
        "price": rng.choice([2.2, 2.5, 2.8, 3.1], shape),
        "footfall": (_WEEK[days.day_of_week, None] * rng.normal(1200, 150, shape)).round().astype(int),
        "advertising": rng.choice([0, 0, 25, 50, 100], shape),
        "rain_mm": (rng.exponential(4, shape) * (rng.random(shape) < 0.35)).round(1),
        "staff": rng.integers(2, 6, shape),
    }
    index = sum(_EFFECTS[name] * (values - values.mean()) for name, values in columns.items())
    most, middle, steepness = (rng.uniform(low, high, shape[1]) for low, high in ((180, 320), (-0.5, 0.7), (1.2, 2.4)))
    level = np.exp(rng.normal(0, 0.004, shape).cumsum(axis=0))
    sales = rng.poisson(level * (30 + most / (1 + np.exp(-steepness * (index - middle)))))
    table = pd.DataFrame({"date": days.astype(str).repeat(shape[1]), "shop": _TOWNS * shape[0], "sales": sales.ravel()})
    truth = pd.Series({name: _EFFECTS[name] * values.std() for name, values in columns.items()})
    return table.assign(**{name: values.ravel() for name, values in columns.items()}), truth / truth.abs().sum()


def run_demo(out: Path, seed: int) -> None:
    table, truth = made_up_shops(seed)
    path = out / "shops.csv"
    tomorrow = out / "tomorrow.csv"
    with claimed(out):
        keep_aside(out, [path.name, tomorrow.name, *EARLIER_FILES])
        for file, rows in ((path, table[: -len(_TOWNS)]), (tomorrow, table[-len(_TOWNS) :])):
            write_csv(file, {name: rows[name].to_numpy() for name in rows})
    say(f"Made up {len(_TOWNS)} ice-cream shops. Running: ewa run {path} --task shop --target sales --out {out}")
    run_table(read_table(path), Options("sales", "shop", seed=seed), out, sampler=partial(sampler_section, truth=truth))
    print("The true index:", ", ".join(f"{name} {truth[name]:+.3f}" for name in truth.abs().sort_values().index[::-1]))
