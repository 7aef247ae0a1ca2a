"""This checkout against another: the same workload, on each one's packages by turns, and no peers.

Every run is a fresh process. The benchmarks' own code always comes from this checkout.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks.measure import Settings
from benchmarks.processes import isolated
from benchmarks.registry import Workload
from benchmarks.rows import Row

HERE = Path(__file__).resolve().parent.parent
PACKAGES = ("samplers", "ewa", "dcml_bridge")


def against(other: Path, workload: Workload, settings: Settings) -> list[Row]:
    """The workload's rows, with the other checkout as their peer. A ratio above 1 means that this one is faster."""
    ours, theirs = [], []
    for seed in settings.seeds:
        one_repeat = settings._replace(repeats=1, peers=False, first_seed=seed)
        turns = [(HERE, ours), (other.resolve(), theirs)]
        if seed % 2:  # neither always goes first, so a steady drift of the machine favours neither
            turns.reverse()
        for checkout, repeats in turns:
            repeats.append(isolated(_run_on, checkout, workload, one_repeat, cores=workload.cores))
    return [
        Row(row.label, str(other), row.unit, _costs(ours, k), _costs(theirs, k), None) for k, row in enumerate(ours[0])
    ]


def _costs(repeats: list[list[Row]], position: int) -> list[float]:
    return [rows[position].our_costs[0] for rows in repeats]


def _run_on(checkout: Path, workload: Workload, settings: Settings) -> list[Row]:
    sys.path.insert(0, str(checkout))
    for package in PACKAGES:
        origin = Path(find_spec(package).origin)
        if origin.parent != checkout / package:
            raise RuntimeError(f"{package} comes from {origin}, and not from {checkout}")
    return workload.run(settings)
