"""L: the wait for a first result, in a fresh process with an empty compile cache.

The jobs are a posterior of a Python loss, one of a logistic risk, and `ewa demo`.
The only peer is another commit, by `--against`.
"""

import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks.measure import Settings, timed
from benchmarks.rows import Row

_PYTHON_LOSS = """
from samplers import GibbsPosterior, L1Ball
print(GibbsPosterior(L1Ball(3), lambda x: abs(x[0] + x[1] - 0.5), rate=20).sample(rng=0).values.mean())
"""
_LOGISTIC_RISK = """
import numpy as np
from samplers import EmpiricalRisk, Gaussian, GibbsPosterior
rng = np.random.default_rng(0)
X = rng.normal(size=(200, 10))
risk = EmpiricalRisk(X, np.sign(X[:, 0] + rng.logistic(size=200)), "logistic")
print(GibbsPosterior(Gaussian(np.zeros(10), 2.0), risk, rate=200).sample(rng=0).values.mean())
"""


def empty_cache(settings: Settings):
    jobs = (
        ("a Python loss", ["-c", _PYTHON_LOSS], 2),
        ("a logistic risk", ["-c", _LOGISTIC_RISK], 2),
        ("ewa demo", ["-m", "ewa", "demo"], 10),
    )
    for label, arguments, aim in settings.size(jobs, jobs[:1]):
        seconds = [_first_run(arguments) for _ in settings.seeds]
        yield Row.alone(label, "s", seconds, note=f"the aim is {aim} s")


def _first_run(arguments: list[str]) -> float:
    checkout = Path(find_spec("samplers").origin).parents[1]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC")}
    with tempfile.TemporaryDirectory() as folder:
        environment |= {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": str(Path(folder, "cache"))}
        command = [sys.executable, *arguments]
        seconds, done = timed(subprocess.run, command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return seconds
