"""Timing two sides fairly.

A machine's speed drifts, so each repeat runs our side and then each peer, and ratios are taken within a repeat. A peer
runs with each of its settings, and the row reports the fastest that agrees with us. Compilation happens beforehand.
"""

import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

from benchmarks.agreement import Estimate, gap
from benchmarks.rows import NO_TARGET, Row, Target


class Settings(NamedTuple):
    quick: bool  # small sizes, which show that a row works but not how fast it is
    repeats: int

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


def timed(function, *arguments, **options):
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def compilation(call) -> float:
    """Make a small call twice. What the first takes longer went on compiling, or on loading from the disk cache."""
    return max(timed(call)[0] - timed(call)[0], 0.0)


def compare(label: str, unit: str, ours: Side, peers: list[Peer], settings: Settings) -> Iterator[Row]:
    """One row for each peer."""
    sides = [ours] + [side for peer in peers for side in peer.sides]
    runs = {side: [] for side in sides}
    for repeat in range(settings.repeats):
        for k, side in enumerate(sides):
            runs[side].append(side.run(1 + repeat * len(sides) + k))

    def row(side: Side, target: Target) -> Row:
        pairs = list(zip(runs[ours], runs[side], strict=True))
        costs = [[float(run.cost) for run in column] for column in zip(*pairs, strict=True)]
        largest = max(gap(mine.estimate, theirs.estimate) for mine, theirs in pairs)
        seconds = {each.name: each.compilation for each in (ours, side) if each.compilation}
        return Row(label, side.name, unit, *costs, largest, target, seconds)

    for peer in peers:
        rows = [row(side, peer.target) for side in peer.sides]
        best = min(rows, key=lambda each: (not each.agrees, median(each.peer_costs)))
        best.note = "; ".join(f"{each.peer}: {_summary(each)}" for each in rows if each is not best)
        yield best


def _summary(row: Row) -> str:
    return f"{row.ratio:.3g}x" + ("" if row.agrees else f", DISAGREES by {row.gap:.1f} standard errors")
