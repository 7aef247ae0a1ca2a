"""K: `EWALL` with `BallEWA` inside, on 100 tasks of 100 rows, as a multiple of the same run with `GaussianEWA`.

The rates are the stream's own, zeta = 5.56 and eta = 556. The two priors on links differ, so the posteriors need not
agree. The ball of radius 9 holds nearly every true link, so there the posterior must cover the true index. That of
radius 3 holds few, and the note only says how far off the index is.
"""

from functools import partial
from itertools import product

import ewa
from benchmarks.growth import tenfold
from benchmarks.measure import Settings, timed
from benchmarks.rows import Row, Target
from benchmarks.stream import PARTICLES, SIZE, ZETA, simulate, within_task
from samplers import L1Sphere

_DIM = 10
_WIDE, _NARROW = 9.0, 3.0
_TARGETS = {"mix": Target(15, 5, at_most=True), "prequential": Target(60, 20, at_most=True)}


def ball_inside(settings: Settings):
    tasks = settings.size(100, 1)
    learn = partial(_learn, rows=settings.size(100, 3), particles=settings.size(PARTICLES, 16))
    for (task_loss, target), radius in product(_TARGETS.items(), (_WIDE, _NARROW)):
        sides = partial(learn, _ball(radius), task_loss), partial(learn, within_task(), task_loss)
        for side in sides:
            side(max(tasks // 10, 1), 0)  # compiles
        runs = [[side(tasks, seed) for side in sides] for seed in settings.seeds]
        ours = [seconds for (seconds, _), _ in runs]
        gaussian = [seconds for _, (seconds, _) in runs]
        gap = max(gap for pair in runs for _, gap in pair)
        row = Row(f"{task_loss}, radius {radius:g}", "GaussianEWA", "s", ours, gaussian, gap, target)
        if radius == _NARROW:
            row.gap, row.note = None, f"the true index is {gap:.1f} posterior standard deviations off"
        yield row
    # One repeat, since the long run is slow and its memory hardly varies.
    _, memory = tenfold(partial(learn, _ball(_WIDE), "mix"), tasks, "tasks", settings.seeds[:1])
    yield memory


def _ball(radius: float):
    return ewa.BallEWA(ewa.Chebyshev(SIZE), radius=radius, zeta=ZETA)


def _learn(links, task_loss: str, tasks: int, seed: int, *, rows: int, particles: int) -> tuple[float, float]:
    """The seconds, and how far the true index is from the posterior mean, in posterior standard deviations."""
    stream = simulate(tasks, rows, _DIM)

    def learn():
        learner = ewa.EWALL(
            L1Sphere(_DIM), links, eta=ZETA * rows, task_loss=task_loss, particles=particles, rng=seed, threads=1
        )
        for X, y in stream.tasks:
            learner.learn_task(X, y)
        return learner.cloud

    seconds, cloud = timed(learn)
    return seconds, stream.truth_gap(cloud)
