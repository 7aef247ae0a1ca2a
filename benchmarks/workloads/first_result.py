"""L: the wait for a first result, in a fresh process with an empty compile cache.

The jobs are the README's posterior and `ewa demo`. The only peer is another commit, by `--against`.
"""

import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks.measure import Settings, timed
from benchmarks.rows import Row

_README = Path(__file__).parents[2] / "README.md"


def empty_cache(settings: Settings):
    example = re.search(r"^```python\n(from samplers .*?)^```", _README.read_text(), re.DOTALL | re.MULTILINE)[1]
    jobs = (("the README's posterior", ["-c", example], 2), ("ewa demo", ["-m", "ewa", "demo"], 10))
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
