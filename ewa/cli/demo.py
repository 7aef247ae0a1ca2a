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
    theta, tasks = simulate(_SHOPS, _DAYS, len(_FEATURES), rng=seed)
    X, y = map(np.concatenate, zip(*tasks, strict=True))
    shops = [f"shop {1 + row // _DAYS}" for row in range(len(y))]
    path = out / "shops.csv"
    with claimed(out):
        keep_aside(out, [path.name, *EARLIER_FILES])
        write_csv(path, {"shop": shops, "sales": y.round(4), **dict(zip(_FEATURES, X.T.round(4), strict=True))})
    say(f"Simulated {_SHOPS} shops. Running: ewa run {path} --task shop --target sales --out {out}")
    run_table(read_table(path), Options("sales", "shop", seed=seed), out)
    order = np.argsort(-np.abs(theta))
    print("The true index:", ", ".join(f"{_FEATURES[j]} {theta[j] * np.sign(theta[order[0]]):+.3f}" for j in order))
