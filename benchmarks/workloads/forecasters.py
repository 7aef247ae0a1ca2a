"""simplex: online EWA over mixtures of 20 forecasters, a `draw` and an `update` in each of 1,000 rounds.

The forecasters see one signal through noise of different sizes, so the poor ones' weights end near a face. The peer is
the SMC of workload I, in float32 or float64, with its Gaussian fitted to log ratios or to cube roots.
"""

from functools import partial
from itertools import product

import numpy as np

from benchmarks.agreement import of_particles
from benchmarks.measure import Peer, Run, Settings, Side, compare, compilation, timed
from benchmarks.peers import linear_models, online_smc
from benchmarks.rows import Target
from samplers import SMC, EmpiricalRisk, Simplex

_FORECASTERS, _PARTICLES = 20, 1024


def convex_aggregation(settings: Settings):
    rng, rounds = np.random.default_rng(0), settings.size(1000, 100)
    signal = rng.normal(size=rounds)
    X = signal[:, None] + np.linspace(0.5, 3, _FORECASTERS) * rng.normal(size=(rounds, _FORECASTERS))
    y = signal + 0.5 * rng.normal(size=rounds)
    for loss in ("squared", "absolute"):
        ours = Side("ours", partial(_ours, loss, X, y), compilation(partial(_ours, loss, X, y, 0)))
        sides = [
            Side(f"NumPy SMC, {space.name}, {dtype}", partial(_numpy, loss, X.astype(dtype), y.astype(dtype), space))
            for space, dtype in product((online_smc.LogRatios(), online_smc.CubeRoots()), ("float32", "float64"))
        ]
        yield from compare(f"{rounds:,} rounds, {loss}", "s", ours, [Peer(sides, Target(1.5, 4))], settings)


def _ours(loss: str, X: np.ndarray, y: np.ndarray, seed: int) -> Run:
    def play():
        smc = SMC(Simplex(_FORECASTERS), _PARTICLES, rng=seed, threads=1)
        for t in range(len(y)):
            smc.draw()
            smc.update(EmpiricalRisk(X[t : t + 1], y[t : t + 1], loss))
        return smc.cloud

    seconds, cloud = timed(play)
    return Run(seconds, of_particles(cloud.values, cloud.weights))


def _numpy(loss: str, X: np.ndarray, y: np.ndarray, space, seed: int) -> Run:
    seconds, (points, weights) = timed(online_smc.play, getattr(linear_models, loss), X, y, space, _PARTICLES, seed)
    return Run(seconds, of_particles(points, weights))
