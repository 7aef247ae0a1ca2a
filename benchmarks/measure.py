"""Timing two sides fairly.

A machine's speed drifts, so each repeat runs our side and then each peer, and ratios are taken within a repeat. A peer
runs with each of its settings, and the row reports the fastest that agrees with us. A setting that is far behind after
the first repeat is not run again. Compilation happens beforehand.
"""

import gc
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

from benchmarks.agreement import Estimate, gap
from benchmarks.rows import AGREEMENT_LIMIT, NO_TARGET, Row, Target

_OUT_OF_THE_RACE = 1.5  # times the cost of a peer's best setting; more than the drift between neighbouring runs


class Settings(NamedTuple):
    quick: bool  # small sizes, which show that a row works but not how fast it is
    repeats: int
    peers: bool = True  # False times only our side
    first_seed: int = 0

    @property
    def seeds(self) -> range:
        """One for each repeat."""
        return range(self.first_seed, self.first_seed + self.repeats)

    def size(self, full, quick):
        return quick if self.quick else full


class Run(NamedTuple):
    cost: float  # less is better
    estimate: Estimate


class Side(NamedTuple):
    name: str
    run: Callable[[int], Run]  # given a seed
    compilation: float = 0.0  # seconds


class Peer(NamedTuple):
    sides: list[Side]  # one for each setting that may be its best
    target: Target = NO_TARGET
    once: bool = False  # for a slow peer that is far behind the best one, so that its spread is of no interest


def timed(function, *arguments, **options):
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def compilation(call) -> float:
    """Make a small call twice. What the first takes longer went on compiling, or on loading from the disk cache."""
    seconds = max(timed(call)[0] - timed(call)[0], 0.0)
    gc.collect()  # the compiler's objects would otherwise be searched during whichever timed run came next
    return seconds


def compare(label: str, unit: str, ours: Side, peers: list[Peer], settings: Settings) -> Iterator[Row]:
    """One row for each peer; or, where there is none or the settings leave them out, one for our side alone."""
    peers = peers if settings.peers else []
    sides = [ours] + [side for peer in peers for side in peer.sides]
    runs = {side: [] for side in sides}
    racing = sides
    for seed in settings.seeds:
        for side in racing:
            runs[side].append(side.run(1 + seed * len(sides) + sides.index(side)))
        racing = [ours] + [side for peer in peers for side in _contenders(peer, runs, runs[ours][0])]

    def row(side: Side, target: Target) -> Row:
        pairs = list(zip(runs[ours], runs[side], strict=False))
        costs = [[float(run.cost) for run in column] for column in zip(*pairs, strict=True)]
        largest = max(gap(mine.estimate, theirs.estimate) for mine, theirs in pairs)
        seconds = {each.name: each.compilation for each in (ours, side) if each.compilation}
        return Row(label, side.name, unit, *costs, largest, target, seconds)

    if not peers:
        yield Row.alone(label, unit, [float(run.cost) for run in runs[ours]])
    for peer in peers:
        rows = [row(side, peer.target) for side in peer.sides]
        best = min(rows, key=lambda each: (not each.agrees, -len(each.peer_costs), median(each.peer_costs)))
        best.note = "; ".join(f"{each.peer}: {_summary(each)}" for each in rows if each is not best)
        yield best


def _contenders(peer: Peer, runs: dict[Side, list[Run]], ours: Run) -> list[Side]:
    """The settings of a peer that are worth running again, judged by the first repeat."""
    if peer.once:
        return []
    agreeing = [side for side in peer.sides if gap(ours.estimate, runs[side][0].estimate) <= AGREEMENT_LIMIT]
    costs = {side: runs[side][0].cost for side in agreeing}
    return [side for side in agreeing if costs[side] <= _OUT_OF_THE_RACE * min(costs.values())]


def _summary(row: Row) -> str:
    return f"{row.ratio:.3g}x" + ("" if row.agrees else f", DISAGREES by {row.gap:.1f} standard errors")
