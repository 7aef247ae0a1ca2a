"""S: `EWALL` on 100 tasks of 100 rows with 50 and 200 features, on a dense index and on a sparse one with wavy links.

No library does this, so the rows give the time of a task. The sides of a row on growth have different posteriors.
"""

from functools import partial

import numpy as np

import ewa
from benchmarks.hard_streams import wavy
from benchmarks.measure import Settings, timed
from benchmarks.processes import isolated, peak_memory, reset_peak_memory
from benchmarks.rows import Row, Target
from benchmarks.stream import SIZE, ZETA, Stream, simulate, within_task
from samplers import L1Sphere

_ROWS = 100


def _learn(stream: Stream, links, task_loss: str, seed: int) -> float:
    """The mean loss."""
    options = {"task_loss": task_loss, "predict": "average", "rng": seed, "threads": 1}
    learner = ewa.EWALL(L1Sphere(len(stream.theta)), links, eta=ZETA * _ROWS, **options)
    return float(np.mean([learner.learn_task(X, y).loss for X, y in stream.tasks]))


def many_features(settings: Settings):
    tasks, ball = settings.size(100, 5), ewa.BallEWA(ewa.Chebyshev(SIZE), radius=9.0, zeta=ZETA)
    cases = {
        f"{name}, d = {dim}": (make(tasks, _ROWS, dim), within_task(), "mix")
        for dim in settings.size((50, 200), (50,))
        for name, make in (("dense", simulate), ("wavy", wavy))
    }
    if not settings.quick:
        cases["prequential loss, d = 50"] = simulate(tasks, _ROWS, 50), within_task(), "prequential"
        cases["BallEWA, d = 50"] = simulate(tasks, _ROWS, 50), ball, "mix"
    for label, (stream, links, task_loss) in cases.items():
        _learn(simulate(3, _ROWS, 20), links, task_loss, 0)  # compiles
        seconds, losses = np.transpose([timed(_learn, stream, links, task_loss, seed) for seed in settings.seeds])
        told = np.mean([(within_task().run(X @ stream.theta, y) - y) ** 2 for X, y in stream.tasks])
        note = f"mean loss {losses.mean():.4f}, and {told:.4f} when told the index"
        yield Row.alone(label, "ms a task", (1e3 * seconds / tasks).tolist(), note)


def growth(settings: Settings):
    tasks = settings.size(100, 5)
    usage = partial(isolated, _usage, default_allocator=True)
    base, peer = usage(tasks, 20), f"{tasks} tasks of 20 features"
    for name, large in ("tasks", usage(10 * tasks, 20)), ("features", usage(tasks, 200)):
        yield Row(f"10x the {name}, time", peer, "s", [large[0]], [base[0]], None, Target(15, at_most=True))
        yield Row(f"10x the {name}, memory", peer, "MB", [large[1]], [base[1]], None, Target(11, at_most=True))


def _usage(tasks: int, dim: int) -> tuple[float, float]:
    """Seconds, and the megabytes at the peak with the stream."""
    stream = simulate(3, _ROWS, 20)
    stream.tasks.append((0 * stream.tasks[0][0], stream.tasks[0][1] + 1e4))  # so that float64 is compiled too
    _learn(stream, within_task(), "mix", 0)
    baseline = reset_peak_memory()
    seconds, _ = timed(_learn, simulate(tasks, _ROWS, dim), within_task(), "mix", 0)
    return seconds, (peak_memory() - baseline) / 1e6
