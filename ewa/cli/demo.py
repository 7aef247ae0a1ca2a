"""`ewa demo`."""

from pathlib import Path

import numpy as np

from ewa import simulate
from ewa.cli.outputs import claimed, keep_aside
from ewa.cli.run import EARLIER_FILES, Options, run_table
from ewa.cli.shell import say
from ewa.tables import read_table, write_csv

_FEATURES = ("price", "weather", "advertising", "footfall", "stock")
_SHOPS, _DAYS = 40, 80


def run_demo(out: Path, seed: int) -> None:
    theta, tasks = simulate(_SHOPS, _DAYS + 1, len(_FEATURES), rng=seed)
    X, y = map(np.concatenate, zip(*tasks, strict=True))
    shops, days = np.divmod(np.arange(len(y)), _DAYS + 1)
    columns = {
        "shop": np.array([f"shop {1 + shop}" for shop in shops], dtype=object),
        "sales": y.round(4),
        **dict(zip(_FEATURES, X.T.round(4), strict=True)),
    }
    path, tomorrow = out / "shops.csv", out / "tomorrow.csv"
    with claimed(out):
        keep_aside(out, [path.name, tomorrow.name, *EARLIER_FILES])
        for file, rows in ((path, days < _DAYS), (tomorrow, days == _DAYS)):
            write_csv(file, {name: column[rows] for name, column in columns.items()})
    say(f"Simulated {_SHOPS} shops. Running: ewa run {path} --task shop --target sales --out {out}")
    run_table(read_table(path), Options("sales", "shop", seed=seed), out)
    order = np.argsort(-np.abs(theta))
    print("The true index:", ", ".join(f"{_FEATURES[j]} {theta[j] * np.sign(theta[order[0]]):+.3f}" for j in order))
