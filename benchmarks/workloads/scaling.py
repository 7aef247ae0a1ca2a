"""F and G: the engine against itself, on ten times the data and on two threads.

In F each size runs in a process of its own. Memory is the resident peak above the level after imports and compilation,
so it counts the stream; a note gives the learner's part. Sizes have different posteriors: each must cover the truth.
"""

from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks.agreement import folded
from benchmarks.chains import UNIT, our_side
from benchmarks.measure import Peer, Settings, compare, timed
from benchmarks.processes import isolated, peak_memory, reset_peak_memory
from benchmarks.rows import Row, Target
from benchmarks.stream import compile_learner, learn, learning_side, simulate

_TWO_THREADS = Target(1, 1.9)  # a second thread must never slow us down


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    learner_megabytes: float
    gap: float
    compilation: float


def sizes(settings: Settings):
    tasks, rows = settings.size(1000, 50), 100
    shapes = {"tasks": (10 * tasks, rows), "base": (tasks, rows), "rows": (tasks, 10 * rows)}
    usages = {name: [] for name in shapes}
    for seed in range(settings.repeats):
        for name, shape in shapes.items():
            usages[name].append(isolated(_usage, *shape, seed, default_allocator=True))
    columns = {name: Usage(*map(list, zip(*runs, strict=True))) for name, runs in usages.items()}
    base, peer = columns.pop("base"), f"{tasks:,} tasks of {rows} rows"
    for name, large in columns.items():
        gap, compiled = max(large.gap + base.gap), {"ours": median(large.compilation)}
        note = f"without the stream, {median(large.learner_megabytes):.1f} MB to {median(base.learner_megabytes):.1f}"
        label, time, memory = f"10x the {name}", Target(13, at_most=True), Target(11, 10, at_most=True)
        yield Row(f"{label}, time", peer, "s", large.seconds, base.seconds, gap, time, compiled)
        yield Row(f"{label}, memory", peer, "MB", large.megabytes, base.megabytes, gap, memory, note=note)


def _usage(tasks: int, rows: int, seed: int) -> Usage:
    compiled = compile_learner()
    baseline = reset_peak_memory()
    stream = simulate(tasks, rows, 10)
    with_stream = peak_memory()
    seconds, (learner, _) = timed(learn, stream, seed)
    peak = peak_memory()
    return Usage(
        seconds, (peak - baseline) / 1e6, (peak - with_stream) / 1e6, stream.truth_gap(learner.cloud), compiled
    )


def threads(settings: Settings):
    short = simulate(settings.size(100, 20), 100, 10)
    posterior, counts = learn(short, 0)[0].posterior, {"ours": 2, "one thread": 1}
    view = partial(folded, axis=short.theta)
    sampling = [our_side(posterior, settings, threads=n, view=view, name=name) for name, n in counts.items()]
    yield from compare("D on two threads", UNIT, sampling[0], [Peer(sampling[1:], _TWO_THREADS)], settings)
    for label, rows, target in (
        ("E on two threads", 100, _TWO_THREADS),
        ("E, 10x the rows", 1000, Target(_TWO_THREADS.must)),
    ):
        stream = simulate(settings.size(1000, 100), rows, 10)
        two, one = (learning_side(stream, n, name) for name, n in counts.items())
        yield from compare(label, "s", two, [Peer([one], target)], settings)
