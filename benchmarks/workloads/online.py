"""I: online EWA on the l1 ball, a `draw` and an `update` with one row in each of 3,000 rounds, against SMC in NumPy.

There are 10 features and 1,024 particles, and the peer is tuned by hand in float32. The losses are the logistic, the
absolute, and the logistic as a user's Numba function with `data=`. The last clouds must agree.
"""

import math
from functools import partial

import numba
import numpy as np

from benchmarks.agreement import of_particles
from benchmarks.growth import tenfold
from benchmarks.measure import Peer, Run, Settings, Side, compare, compilation, timed
from benchmarks.peers import linear_models, online_smc
from benchmarks.regression import Regression, logistic_regression, median_regression
from benchmarks.rows import Target
from samplers import SMC, EmpiricalRisk, L1Ball

_DIM, _PARTICLES = 10, 1024


@numba.njit(fastmath=True)
def row_loss(x, data):
    features, label = data
    margin = 0.0
    for j in range(len(x)):
        margin += label * features[j] * x[j]
    return max(-margin, 0.0) + math.log1p(math.exp(-abs(margin)))


def online_ewa(settings: Settings):
    rounds = settings.size(3000, 100)
    labels, responses = logistic_regression(rounds, _DIM), median_regression(rounds, _DIM)

    tuned = Peer([numpy_side(labels, linear_models.tuned_logistic)], Target(1.5, 4))
    absolute = Peer([numpy_side(responses, linear_models.absolute)], Target(1.5, 4))
    for label, problem, update, peers in (
        ("logistic", labels, partial(_update_by_name, "logistic"), [tuned]),
        ("absolute", responses, partial(_update_by_name, "absolute"), [absolute]),
        ("Numba logistic with data=", labels, _update_by_function, [tuned]),
    ):
        yield from compare(f"{rounds:,} rounds, {label}", "s", _our_side(problem, update), peers, settings)
    if settings.peers:
        yield from tenfold(_logistic_run, rounds, "rounds", settings.seeds)


def _update_by_name(loss: str, smc: SMC, problem: Regression, t: int) -> None:
    smc.update(EmpiricalRisk(problem.X[t : t + 1], problem.y[t : t + 1], loss))


def _update_by_function(smc: SMC, problem: Regression, t: int) -> None:
    smc.update(row_loss, data=(problem.X[t], problem.y[t]))


def _play(problem: Regression, update, seed: int):
    smc = SMC(L1Ball(_DIM, problem.radius), _PARTICLES, rng=seed, threads=1)
    for t in range(len(problem.y)):
        smc.draw()
        update(smc, problem, t)
    return smc.cloud


def _our_side(problem: Regression, update) -> Side:
    def run(seed: int) -> Run:
        seconds, cloud = timed(_play, problem, update, seed)
        return Run(seconds, of_particles(cloud.values, cloud.weights))

    first_tenth = slice(len(problem.y) // 10)  # holds most of the moves, and so reaches their kernels
    short = problem._replace(X=problem.X[first_tenth], y=problem.y[first_tenth])
    return Side("ours", run, compilation(lambda: _play(short, update, 0)))


def numpy_side(problem: Regression, loss) -> Side:
    X, y = problem.X.astype(np.float32), problem.y.astype(np.float32)
    ball = online_smc.Ball(problem.radius)

    def run(seed: int) -> Run:
        seconds, (points, weights) = timed(online_smc.play, loss, X, y, ball, _PARTICLES, seed)
        return Run(seconds, of_particles(points, weights))

    return Side("NumPy SMC, tuned in float32", run)


def _logistic_run(rounds: int, seed: int) -> tuple[float, float]:
    """The seconds, and how far the truth is from the posterior mean, in posterior standard deviations."""
    problem = logistic_regression(rounds, _DIM)
    seconds, cloud = timed(_play, problem, partial(_update_by_name, "logistic"), seed)
    return seconds, float(np.max(np.abs(cloud.mean() - problem.truth) / cloud.std()))
