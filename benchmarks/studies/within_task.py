"""Each within-task learner's loss against its cost, on the true index of 200 simulated tasks of 100 rows.

The radius holds nine in ten of the true links. The gradient's step is the best of five on a pilot stream.
"""

import numpy as np

from benchmarks.measure import timed
from benchmarks.stream import SIZE, ZETA, Stream, within_task
from benchmarks.studies.showing import panels
from ewa import BallEWA, Chebyshev, OnlineGradient, simulate, theory

_RADIUS, _ROWS = 9.0, 100


def run() -> None:
    stream, pilot = (Stream(*simulate(200, _ROWS, 10, rng=seed)) for seed in (0, 1))
    max_y = np.abs(stream.arrays()[1]).max()
    zeta, ball = theory.paper_rates((_RADIUS + max_y) ** 2, 1, _ROWS, SIZE).zeta, {"radius": _RADIUS}
    gradients = [OnlineGradient(Chebyshev(SIZE), **ball, step=step) for step in (0.005, 0.01, 0.02, 0.05, 0.1)]
    learners = {
        "GaussianEWA": within_task(),
        "OnlineGradient": min(gradients, key=lambda learner: _loss(learner, pilot)),
        "BallEWA, the theorem's zeta": BallEWA(Chebyshev(SIZE), **ball, zeta=zeta),
        "BallEWA, zeta = 1/(2 noise)": BallEWA(Chebyshev(SIZE), **ball, zeta=ZETA),
        "the same, 256 links": BallEWA(Chebyshev(SIZE), **ball, zeta=ZETA, particles=256),
    }
    print("\n| learner | mean loss | us a task |")
    with panels("within_task", 1) as (axes,):
        for name, learner in learners.items():
            _loss(learner, pilot)  # compiles
            seconds, loss = timed(_loss, learner, stream)
            print(f"| {name} | {loss:.3f} | {(cost := 1e6 * seconds / len(stream.tasks)):,.0f} |")
            axes.semilogx(cost, loss, "o", label=name)
        axes.axhline(0.09, color="0.5", linestyle="--", label="the noise")
        axes.set(xlabel="microseconds a task", ylabel="mean loss", ylim=(0, None))


def _loss(learner, stream: Stream) -> float:
    return np.mean([(learner.run(X @ stream.theta, y, rng=t) - y) ** 2 for t, (X, y) in enumerate(stream.tasks)])
