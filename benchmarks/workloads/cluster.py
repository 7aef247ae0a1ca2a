"""dask: one move of 256 particles on pi_T, with the tasks on two worker processes and in this process on one thread.

Sending the tasks out happens once, and is left out. Both sides must give the same losses.
"""

import numpy as np
from distributed import LocalCluster

from benchmarks.agreement import Estimate
from benchmarks.measure import Peer, Run, Settings, Side, compare, timed
from benchmarks.stream import PARTICLES, ZETA, simulate, within_task
from ewa import EWALL
from samplers import L1Sphere

_ROWS, _MOVES = 1000, 8


def moves(settings: Settings):
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, cluster.get_client() as client:
        for tasks in settings.size((10, 100, 300, 1000, 4000), (10,)):
            stream = simulate(tasks, _ROWS, 10)
            ours, alone = _side("ours", stream, client), _side("one process", stream, None)
            yield from compare(f"two workers, {tasks * _ROWS:,} rows", "ms/move", ours, [Peer([alone])], settings)


def _side(name: str, stream, client) -> Side:
    """The rate is too small to move the particles, which spares the set-up and leaves a move's work as it is."""
    learner = EWALL(L1Sphere(10), within_task(), eta=1e-9 * ZETA, task_loss="mix", rng=0, threads=1, client=client)
    for X, y in stream.tasks:
        learner.learn_task(X, y)
    evaluate, points = learner.posterior.loss.evaluate_many, L1Sphere(10).sample(PARTICLES, rng=0)
    evaluate(points)

    def run(seed: int) -> Run:
        seconds, values = timed(lambda: [evaluate(points) for _ in range(_MOVES)])
        return Run(1e3 * seconds / _MOVES, Estimate(values[-1], 1e-10 * np.abs(values[-1])))

    return Side(name, run)
