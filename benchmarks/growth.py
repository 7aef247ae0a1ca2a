"""A job against itself at ten times the size, each run in a process of its own.

Memory is the resident peak above the level after imports and compilation, so it counts the job's data.
"""

import mmap
from typing import NamedTuple

from benchmarks.processes import isolated, peak_memory, reset_peak_memory
from benchmarks.rows import Row, Target

_TIME, _MEMORY = Target(13, at_most=True), Target(11, at_most=True)  # linear growth, and a margin for noise


class Usage(NamedTuple):
    seconds: list[float]
    megabytes: list[float]
    gaps: list[float]


def tenfold(job, size: int, what: str, seeds: range, time: Target = _TIME) -> tuple[Row, Row]:
    """The rows of time and of memory. `job(size, seed)` returns its seconds, and its distance from the truth."""
    runs = [[isolated(_use, job, size, n, seed, default_allocator=True) for n in (10 * size, size)] for seed in seeds]
    large, small = (Usage(*map(list, zip(*column, strict=True))) for column in zip(*runs, strict=True))
    peer, gap = f"{size:,} {what}", max(large.gaps + small.gaps)
    return (
        Row(f"10x the {what}, time", peer, "s", large.seconds, small.seconds, gap, time),
        Row(f"10x the {what}, memory", peer, "MB", large.megabytes, small.megabytes, gap, _MEMORY),
    )


def _use(job, warm_up_size: int, size: int, seed: int) -> tuple[float, float, float]:
    job(warm_up_size, seed)
    baseline = reset_peak_memory()
    seconds, gap = job(size, seed)
    return seconds, max(peak_memory() - baseline, mmap.PAGESIZE) / 1e6, gap
