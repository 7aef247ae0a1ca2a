"""LightGBM, mixed models and simple lags, each given a task's past. Their code comes with the public data."""

import os
import runpy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

DATA = Path(os.environ.get("EWA_DATA", Path(__file__).parents[3] / "shared" / "data"))


@cache
def strong_peers() -> SimpleNamespace:
    return SimpleNamespace(**runpy.run_path(str(DATA / "peers.py")))
