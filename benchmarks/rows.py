"""A row of results, and the file that keeps the latest rows of each workload with the machine that made them."""

import json
import platform
import re
from dataclasses import asdict, dataclass, field
from datetime import date
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.processes import available_cores

RESULTS = Path(__file__).with_name("results.json")
AGREEMENT_LIMIT = 5.0  # standard errors; a run compares some thousands of numbers, and the errors are estimates too
_LIBRARIES = ("ewa-engine", "numpy", "numba", "scipy", "arviz", "emcee", "hopsy", "blackjax", "jax")


class Target(NamedTuple):
    """Lower bounds on a speed-up, peer/ours; or with `at_most`, upper bounds on a cost, ours/peer."""

    must: float | None = None
    aim: float | None = None
    at_most: bool = False


NO_TARGET = Target()


@dataclass
class Row:
    """The costs of two sides in `unit`, one pair for each repeat. Work that has no peer has only our costs."""

    label: str
    peer: str
    unit: str
    our_costs: list[float]
    peer_costs: list[float]
    gap: float | None  # the largest difference between the sides' answers, in standard errors, where they share one
    target: Target = NO_TARGET
    compilation: dict[str, float] = field(default_factory=dict)  # seconds, for each side
    note: str = ""

    @classmethod
    def alone(cls, label: str, unit: str, costs: list[float], note: str = "") -> "Row":
        return cls(label, "", unit, costs, [], None, note=note)

    @property
    def ratios(self) -> list[float]:
        if not self.peer_costs:
            return []
        pairs = zip(self.our_costs, self.peer_costs, strict=True)
        return [ours / peer if self.target.at_most else peer / ours for ours, peer in pairs]

    @property
    def ratio(self) -> float:
        return median(self.ratios)

    @property
    def agrees(self) -> bool:
        return self.gap is None or self.gap <= AGREEMENT_LIMIT

    @property
    def verdict(self) -> str:
        if not self.agrees:
            return "DISAGREE"
        must, aim, at_most = self.target
        for word, bound in (("aim", aim), ("reached", must)):
            if bound is not None and (self.ratio <= bound if at_most else self.ratio >= bound):
                return word
        return "" if must is None else "MISSED"


def save(workload: str, rows: list[Row], path: Path = RESULTS) -> None:
    """Replace one workload's rows, and keep the others."""
    results = json.loads(path.read_text()) if path.exists() else {}
    records = [asdict(row) | {"target": row.target._asdict(), "ratios": row.ratios} for row in rows]
    results[workload] = {"date": date.today().isoformat(), "machine": _machine(), "rows": records}
    path.write_text(json.dumps(results, indent=1) + "\n")


def load(path: Path = RESULTS) -> tuple[dict[str, list[Row]], list[str]]:
    """Each workload's rows, and the processors that they ran on."""
    results = json.loads(path.read_text())
    rows = {name: [_as_row(**record) for record in entry["rows"]] for name, entry in results.items()}
    return rows, sorted({entry["machine"]["cpu"] for entry in results.values()})


def _as_row(*, target: dict, ratios: list[float], **fields) -> Row:
    return Row(target=Target(**target), **fields)


def _machine() -> dict:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(available_cores()),
        "python": platform.python_version(),
        "libraries": {name: _version(name) for name in _LIBRARIES},
    }


def _version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None
